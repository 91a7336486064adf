"""CSV, JSON, JSON lines and parquet files, read into rows that know where they came from."""

import csv
import io
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import InputError
from .rows import Row, brief, field_name, located, unique

MAX_BYTES = 1 << 30
MAX_PARQUET_ROWS = 5_000_000

Rows = Iterator[tuple[str, Row]]

_LISTS_OF_QUESTIONS = ("qa", "questions", "data", "rows", "items", "records", "annotations")
_VALUE = re.compile(r"\S")
# Numbers keep their spelling, so that the option 1.50 is not shown as 1.5.
_AS_WRITTEN = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, object_pairs_hook=unique)


def read_rows(path: Path) -> Rows:
    """Yield each question's place in the file and its fields."""
    _check(path)
    match path.suffix.lower():
        case ".csv" | ".tsv" | ".txt":
            yield from _table(path)
        case ".json" | ".jsonl" | ".ndjson":
            values = list(_json_values(path, _AS_WRITTEN))
            for line, value in values:
                is_line = len(values) > 1 or path.suffix.lower() != ".json"
                yield from _flatten(value, f"{path}, line {line}" if is_line else str(path), {})
        case ".parquet":
            for number, value in enumerate(_parquet(path), 1):
                yield from _flatten(value, f"{path}, row {number}", {})
        case _:
            raise InputError(f"{path}: unknown kind of file; save it as .csv, .tsv, .json, .jsonl or .parquet")


def read_json_lines(path: str | Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each object with its line number, from 1. Blank lines are skipped; anything else raises `InputError`."""
    for line, value in _json_values(Path(path), json.JSONDecoder()):
        if not isinstance(value, dict):
            raise InputError(f"{path}, line {line}: expected one JSON object a line, got {brief(value)}")
        yield line, value


def read_mapping(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object, such as answers by id."""
    values = [value for _, value in _json_values(path, _AS_WRITTEN)]
    if len(values) != 1 or not isinstance(values[0], dict):
        raise InputError(f'{path}: expected one JSON object, like {{"some id": ...}}')
    return values[0]


def _check(path: Path) -> None:
    if not os.path.isfile(path):
        raise InputError(f"{path}: no such file; check the path")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: larger than {MAX_BYTES >> 20} MiB; split it into several files")


def _text(path: Path) -> str:
    _check(path)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8; save it as UTF-8 (in Excel, 'CSV UTF-8')") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check its permissions") from error


def _json_values(path: Path, decoder: json.JSONDecoder) -> Iterator[tuple[int, Any]]:
    """A JSON file is one value and a JSON lines file several, so one reader serves both, whatever the suffix."""
    text, line, start, end = _text(path), 1, 0, 0
    while following := _VALUE.search(text, end):
        line, start = line + text.count("\n", start, following.start()), following.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}) in the value that "
                f"starts on line {line}; look for a trailing comma, a comment, a wrong quote or a cut-off end"
            ) from error
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}, line {line}: {error}") from error
        yield line, value


def _flatten(value: Any, place: str, inherited: dict[str, Any], depth: int = 0) -> Rows:
    """Find the questions in lists, under ids, or listed under their video, whose fields they inherit."""
    if not isinstance(value, list | dict) or depth > 8:
        raise InputError(f"{place}: expected an object with a question, got {brief(value)}")
    if isinstance(value, list):
        for number, item in enumerate(value, 1):
            yield from _flatten(item, f"{place}, item {number}", inherited, depth + 1)
        return
    with located(place):
        row = Row.of(value.items())
    key = next((key for key in _LISTS_OF_QUESTIONS if isinstance(row.get(key), list | dict)), None)
    if "question" not in row and key:
        shared = {name: field for name, field in row.items() if name not in (key, "id")}
        yield from _flatten(row[key], f"{place}, {key}", inherited | shared, depth + 1)
    elif "question" not in row and row and all(isinstance(item, list | dict) for item in row.values()):
        for name, item in value.items():
            keys = (
                {"_key": name} if isinstance(item, dict) and "question" in map(field_name, item) else {"_group": name}
            )
            yield from _flatten(item, f"{place}, key {brief(name)}", inherited | keys, depth + 1)
    else:
        yield place, Row(inherited | row)


def _table(path: Path) -> Rows:
    text = _text(path)
    delimiter, header_line, header = _header(path, text)
    lines = io.StringIO(text).readlines()
    reader = csv.reader(lines[header_line:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for cells in reader:
            place, line = f"{path}, line {line}", header_line + reader.line_num + 1
            if cells == header or not any(map(str.strip, cells)):
                continue
            cut_off = line > len(lines) and not text.endswith("\n") and len(cells) < len(header)
            with located(place):
                if cut_off or any(map(str.strip, cells[len(header) :])):
                    raise InputError(
                        f"{len(cells)} cells under a header of {len(header)}; "
                        f"quote any text that holds {delimiter!r}, and check that the row is whole"
                    )
                row = Row.of(zip(header, cells))
            yield place, row
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: not valid CSV ({error}); check the row's quotes") from error


def _header(path: Path, text: str) -> tuple[str, int, list[str]]:
    """The header is the first line with a column named `question`, which also tells the delimiter."""
    for number, line in enumerate(text[: 1 << 16].split("\n"), 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if "question" in map(field_name, cells) and sum(map(bool, cells)) > 1:
                while not cells[-1].strip():
                    cells.pop()
                return delimiter, number, cells
    raise InputError(f"{path}: found no header with a column named question; add one, and save the file as UTF-8")


def _parquet(path: Path) -> list[dict[str, Any]]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            size = sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
            if size <= MAX_BYTES and file.metadata.num_rows <= MAX_PARQUET_ROWS:
                return file.read().to_pylist(maps_as_pydicts="strict")
    except (pyarrow.ArrowException, OSError, ValueError, KeyError) as error:
        raise InputError(f"{path}: not a readable parquet file ({error}); download or export it again") from error
    raise InputError(f"{path}: unpacks to over {MAX_BYTES >> 20} MiB or {MAX_PARQUET_ROWS:,} rows; split it")
