"""Other people's text stays text in a terminal, a spreadsheet, a table and a plot."""

import csv
import io
import json
from dataclasses import replace

import pytest
from foveate.env import EnvConfig
from foveate.evaluation import compare, comparison_table, evaluate, synopsis, transcript
from foveate.evaluation.ablation import write_ablation
from foveate.evaluation.markdown import markdown_table
from foveate.policy.trajectory import ServerError
from foveate.storage.records import read_records
from foveate.tasks import write_submission
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from scripted_policy import Scripted


@pytest.mark.parametrize("code", ["\x1b[2J\x1b]0;title\x07", "\x9b2J", "\r", "\u202e", "\ud835"])
def test_no_control_code_reaches_the_terminal(questions, tmp_path, code):
    asked = [replace(question, id=f"{question.id}{code}\naccuracy   100%") for question in questions[:2]]
    policy = Scripted(lambda r: f"{code}A" if "q0" in r.question_id else ServerError(code), EnvConfig(agent="blind"))
    results = evaluate(policy, asked, tmp_path)
    summary = synopsis(results, f"out{code}")
    [row] = compare([tmp_path])
    table = comparison_table([row | {"run": f"run{code}"}])
    turns = transcript(read_records(tmp_path / "trajectories.jsonl")[0])
    assert (summary + table + turns).replace("\n", "").isprintable() and "\naccuracy" not in summary


@pytest.mark.parametrize("uid", ["=1+1", "+1", "-1+1", "@SUM(1)", "\t=1", " =1", "\r=1", "a;=1+1", "\uff1d1+1"])
def test_no_formula_reaches_the_submission(questions, tmp_path, uid):
    hidden = [replace(questions[0], id=name, answer=None, benchmark="egoschema") for name in (uid, "0074f737-11cb")]
    assert uid in json.loads(write_submission(hidden, {uid: "B"}, tmp_path).read_text())
    text = (tmp_path / "submission.csv").read_bytes().decode()
    for delimiter in ",;\t":
        cells = [cell for row in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter) for cell in row]
        assert not [cell for cell in cells if cell.strip().startswith(tuple("=+-@\uff1d")) and cell != "-1"]
    assert text.endswith("\n0074f737-11cb,-1\r\n")


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from([*"|\\*_`<>[]()!~&;#$ \n\ra1é", "&lt;", "<b>", "__"]), max_size=12).map("".join))
def test_a_cell_is_rendered_as_its_own_text(text):
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown_table([["h", "h"], [text, "end"]]))
    _, _, cell, last = [token for token in tokens if token.type == "inline"]
    assert {child.type for child in cell.children} <= {"text"} and last.content == "end"
    assert "".join(child.content for child in cell.children) == " ".join(text.split())


def test_ordinary_names_are_not_escaped():
    assert r"| runs\no_summary & more |" in markdown_table([["run"], [r"runs\no_summary & more"]])


def test_the_plot_names_every_variant_as_it_is_written(questions, tmp_path, monkeypatch):
    evaluate(Scripted(lambda _: "A", EnvConfig(agent="blind")), questions, tmp_path / "run")
    save, labels = Figure.savefig, []

    def saving(figure, path):
        labels.extend(label.get_text() for label in figure.legends[0].get_texts())
        save(figure, path)

    monkeypatch.setattr(Figure, "savefig", saving)
    write_ablation(tmp_path, {name: [(tmp_path / "run", None)] for name in ("_draft", r"$\nope$")})
    assert labels == ["_draft", r"$\nope$"]
