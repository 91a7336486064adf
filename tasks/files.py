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
"""Each question's place in its file, for error messages, and its fields."""

_MAX_MIB = MAX_BYTES // 2**20
_MAX_NESTING = 8
_HEADER_SEARCH_CHARACTERS = 65_536
_DELIMITERS = ",;\t|"
_LISTS_OF_QUESTIONS = ("qa", "questions", "data", "rows", "items", "records", "annotations")
"""The keys under which JSON files tend to list their questions."""
_NOT_SPACE = re.compile(r"\S")
_AS_WRITTEN = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, object_pairs_hook=unique)
"""A parser that keeps numbers as they are spelled, so that the option 1.50 is not shown as 1.5."""


def read_rows(path: Path) -> Rows:
    """Yield each question's place in the file and its fields."""
    _check_file(path)
    match path.suffix.lower():
        case ".csv" | ".tsv" | ".txt":
            yield from _csv_rows(path)
        case ".json" | ".jsonl" | ".ndjson":
            yield from _json_rows(path)
        case ".parquet":
            for number, value in enumerate(_read_parquet(path), 1):
                yield from _find_questions(value, f"{path}, row {number}", {})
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


def _check_file(path: Path) -> None:
    if not os.path.isfile(path):
        raise InputError(f"{path}: no such file; check the path")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: larger than {_MAX_MIB} MiB; split it into several files")


def _read_text(path: Path) -> str:
    _check_file(path)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not UTF-8; save it as UTF-8 (in Excel, 'CSV UTF-8')") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check its permissions") from error


def _json_rows(path: Path) -> Rows:
    values = list(_json_values(path, _AS_WRITTEN))
    is_one_document = len(values) == 1 and path.suffix.lower() == ".json"
    for line, value in values:
        place = str(path) if is_one_document else f"{path}, line {line}"
        yield from _find_questions(value, place, {})


def _json_values(path: Path, parser: json.JSONDecoder) -> Iterator[tuple[int, Any]]:
    """Yield each top-level value with the line on which it starts.

    A JSON file is one value and a JSON lines file several, so this serves both, whatever the suffix.
    """
    text = _read_text(path)
    line = 1
    start = 0
    end = 0
    while next_value := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, next_value.start())
        start = next_value.start()
        try:
            value, end = parser.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}) in the value that "
                f"starts on line {line}; look for a trailing comma, a comment, a wrong quote or a cut-off end"
            ) from error
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}, line {line}: {error}") from error
        yield line, value


def _find_questions(value: Any, place: str, inherited: dict[str, Any], depth: int = 0) -> Rows:
    """Find the questions in lists, under ids, or listed under their video, whose fields they inherit.

    A question that lies under a key of its own gets that key as the field `_key`. Questions that share a key get it
    as the field `_group`.
    """
    if not isinstance(value, list | dict) or depth > _MAX_NESTING:
        raise InputError(f"{place}: expected an object with a question, got {brief(value)}")
    if isinstance(value, list):
        for number, item in enumerate(value, 1):
            yield from _find_questions(item, f"{place}, item {number}", inherited, depth + 1)
        return

    with located(place):
        row = Row.of(value.items())
    is_question = "question" in row
    list_key = next((key for key in _LISTS_OF_QUESTIONS if isinstance(row.get(key), list | dict)), None)
    if not is_question and list_key:
        shared = {name: field for name, field in row.items() if name not in (list_key, "id")}
        yield from _find_questions(row[list_key], f"{place}, {list_key}", inherited | shared, depth + 1)
    elif not is_question and _holds_only_containers(row):
        for key, item in value.items():
            is_one_question = isinstance(item, dict) and "question" in map(field_name, item)
            key_field = "_key" if is_one_question else "_group"
            yield from _find_questions(item, f"{place}, key {brief(key)}", inherited | {key_field: key}, depth + 1)
    else:
        yield place, Row(inherited | row)


def _holds_only_containers(row: Row) -> bool:
    return len(row) > 0 and all(isinstance(value, list | dict) for value in row.values())


def _csv_rows(path: Path) -> Rows:
    text = _read_text(path)
    delimiter, header_line, header = _find_header(path, text)
    lines = io.StringIO(text).readlines()
    reader = csv.reader(lines[header_line:], delimiter=delimiter, skipinitialspace=True, strict=True)
    next_line = header_line + 1  # The line on which the next row starts. A quoted cell may span several lines.
    try:
        for cells in reader:
            place = f"{path}, line {next_line}"
            next_line = header_line + reader.line_num + 1
            if cells == header or _are_blank(cells):
                continue
            is_last_row = next_line > len(lines)
            is_cut_off = is_last_row and not text.endswith("\n") and len(cells) < len(header)
            has_extra_cells = not _are_blank(cells[len(header) :])
            with located(place):
                if is_cut_off or has_extra_cells:
                    raise InputError(
                        f"{len(cells)} cells under a header of {len(header)}; "
                        f"quote any text that holds {delimiter!r}, and check that the row is whole"
                    )
                row = Row.of(zip(header, cells))
            yield place, row
    except csv.Error as error:
        raise InputError(f"{path}, line {next_line}: not valid CSV ({error}); check the row's quotes") from error


def _are_blank(cells: list[str]) -> bool:
    return not any(cell.strip() for cell in cells)


def _find_header(path: Path, text: str) -> tuple[str, int, list[str]]:
    """Return the delimiter, the header's line number and the columns' names.

    The header is the first line that some delimiter splits into a column named `question` and at least one other.
    """
    first_lines = text[:_HEADER_SEARCH_CHARACTERS].split("\n")
    for number, line in enumerate(first_lines, 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [cell for cell in cells if cell]
            if len(names) > 1 and "question" in map(field_name, names):
                while not cells[-1].strip():
                    cells.pop()
                return delimiter, number, cells
    raise InputError(f"{path}: found no header with a column named question; add one, and save the file as UTF-8")


def _read_parquet(path: Path) -> list[dict[str, Any]]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
            unpacked_bytes = sum(group.total_byte_size for group in groups)
            if unpacked_bytes <= MAX_BYTES and file.metadata.num_rows <= MAX_PARQUET_ROWS:
                return file.read().to_pylist(maps_as_pydicts="strict")
    except (pyarrow.ArrowException, OSError, ValueError, KeyError) as error:
        raise InputError(f"{path}: not a readable parquet file ({error}); download or export it again") from error
    raise InputError(f"{path}: unpacks to over {_MAX_MIB} MiB or {MAX_PARQUET_ROWS:,} rows; split it")
