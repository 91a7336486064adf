import json

import pyarrow
import pyarrow.parquet
import pytest
from foveate.tasks import load_questions, write_questions


@pytest.fixture
def write(tmp_path):
    def write(name, content=""):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".parquet":
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(content), path)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    return write


@pytest.fixture
def load(write, tmp_path):
    """Every load also checks that the questions survive our own format."""

    def load(name, content=None, **settings):
        questions = load_questions(tmp_path / name if content is None else write(name, content), **settings)
        write_questions(tmp_path / "again/own.jsonl", questions)
        assert load_questions(tmp_path / "again/own.jsonl") == questions
        return questions

    return load
