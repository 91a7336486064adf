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
from .nesting import ASKING_FIELDS, Rows, find_questions
from .rows import Row, brief, field_name, field_names, unique

MAX_BYTES = 1 << 30
MAX_PARQUET_ROWS = 5_000_000

_MAX_MIB = MAX_BYTES // 2**20
_HEADER_SEARCH_CHARACTERS = 65_536
_DELIMITERS = ",;\t|"
_PARQUET_BATCH_ROWS = 2048
_CHARADES_LINE = re.compile(r"(\S+)\s+([\d.]+)\s+([\d.]+)\s*##(.*)")
_ARRAY_START = re.compile(r"\s*\[\s*(?=[^\s\]])")
_AFTER_ITEM = re.compile(r"\s*(?:(,)\s*|\]\s*\Z)")
_NOT_SPACE = re.compile(r"\S")
_AS_WRITTEN = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, object_pairs_hook=unique)
"""A parser that keeps numbers as they are spelled, so that the option 1.50 is not shown as 1.5."""


def read_rows(path: Path) -> Rows:
    """Return each question's place in the file and its fields, one at a time."""
    _check_file(path)
    match path.suffix.lower():
        case ".csv" | ".tsv" | ".txt":
            text = _read_text(path)
            is_charades = _CHARADES_LINE.match(text.lstrip())
            return _charades_rows(path, text) if is_charades else _csv_rows(path, text)
        case ".json" | ".jsonl" | ".ndjson":
            return _json_rows(path)
        case ".parquet":
            return _parquet_rows(path)
        case _:
            raise InputError(f"{path}: unknown kind of file; save it as .csv, .tsv, .json, .jsonl or .parquet")


def read_json_lines(path: str | Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each object with its line number, from 1. Blank lines are skipped; anything else raises `InputError`."""
    for line, value in _json_values(Path(path), _read_text(Path(path)), json.JSONDecoder()):
        if not isinstance(value, dict):
            raise InputError(f"{path}, line {line}: expected one JSON object a line, got {brief(value)}")
        yield line, value


def read_mapping(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object, such as answers by id."""
    values = [value for _, value in _json_values(path, _read_text(path), _AS_WRITTEN)]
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
    text = _read_text(path)
    is_json = path.suffix.lower() == ".json"
    name = str(path)
    if is_json and (array := _ARRAY_START.match(text)):
        for number, item in enumerate(_array_items(path, text, array.end()), 1):
            yield from find_questions(item, f"{name}, item {number}", {}, depth=1)
        return
    for line, value in _json_values(path, text, _AS_WRITTEN):
        place = name if is_json and line == 1 else f"{name}, line {line}"
        yield from find_questions(value, place, {})


def _array_items(path: Path, text: str, start: int) -> Iterator[Any]:
    """Parse a list one item at a time, so that a long file shows progress and is never in memory as objects."""
    while True:
        try:
            item, end = _AS_WRITTEN.raw_decode(text, start)
            following = _AFTER_ITEM.match(text, end)
            if not following:
                raise json.JSONDecodeError("Expecting ',' or the list's end, with nothing after it", text, end)
        except (ValueError, RecursionError) as error:
            raise _not_json(path, text.count("\n", 0, start) + 1, error) from error
        yield item
        if not following[1]:
            return
        start = following.end()


def _json_values(path: Path, text: str, parser: json.JSONDecoder) -> Iterator[tuple[int, Any]]:
    """Yield each top-level value with the line on which it starts.

    A JSON file is one value and a JSON lines file several, so this serves both, whatever the suffix.
    """
    line = 1
    start = 0
    end = 0
    while next_value := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, next_value.start())
        start = next_value.start()
        try:
            value, end = parser.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise _not_json(path, line, error) from error
        yield line, value


def _not_json(path: Path, first_line: int, error: Exception) -> InputError:
    if not isinstance(error, json.JSONDecodeError):
        return InputError(f"{path}, line {first_line}: {error}")
    return InputError(
        f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}) in the value that "
        f"starts on line {first_line}; look for a trailing comma, a comment, a wrong quote or a cut-off end"
    )


def _charades_rows(path: Path, text: str) -> Rows:
    """Read Charades-STA's lines into the fields that its copy on the hub has."""
    for number, line in enumerate(text.split("\n"), 1):
        if match := _CHARADES_LINE.fullmatch(line.strip()):
            video, start, end, caption = match.groups()
            yield f"{path}, line {number}", Row(video=video, timestamp=[start, end], caption=caption)
        elif line.strip():
            raise InputError(f"{path}, line {number}: expected VIDEO START END##SENTENCE, got {brief(line)}")


def _csv_rows(path: Path, text: str) -> Rows:
    delimiter, header_line, header = _find_header(path, text)
    names = field_names(tuple(header))
    lines = io.StringIO(text).readlines()
    reader = csv.reader(lines[header_line:], delimiter=delimiter, skipinitialspace=True, strict=True)
    file_name = str(path)
    next_line = header_line + 1  # The line on which the next row starts. A quoted cell may span several lines.
    place = file_name
    try:
        for cells in reader:
            place = f"{file_name}, line {next_line}"
            next_line = header_line + reader.line_num + 1
            if cells == header or _are_blank(cells):
                continue
            if len(cells) != len(header):
                is_last_row = next_line > len(lines)
                is_cut_off = is_last_row and not text.endswith("\n") and len(cells) < len(header)
                if is_cut_off or not _are_blank(cells[len(header) :]):
                    raise InputError(
                        f"{len(cells)} cells under a header of {len(header)}; "
                        f"quote any text that holds {delimiter!r}, and check that the row is whole"
                    )
            yield place, Row.from_cells(names, cells)
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
    except csv.Error as error:
        raise InputError(f"{path}, line {next_line}: not valid CSV ({error}); check the row's quotes") from error


def _are_blank(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))


def _find_header(path: Path, text: str) -> tuple[str, int, list[str]]:
    """Return the delimiter, the header's line number and the columns' names.

    The header is the first line that some delimiter splits into a column such as `question`, and at least one other.
    """
    first_lines = text[:_HEADER_SEARCH_CHARACTERS].split("\n")
    for number, line in enumerate(first_lines, 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [cell for cell in cells if cell]
            if len(names) > 1 and not ASKING_FIELDS.isdisjoint(map(field_name, names)):
                while not cells[-1].strip():
                    cells.pop()
                return delimiter, number, cells
    raise InputError(f"{path}: found no header with a column named question; add one, and save the file as UTF-8")


def _parquet_rows(path: Path) -> Rows:
    name = str(path)
    for number, value in enumerate(_parquet_values(path), 1):
        yield from find_questions(value, f"{name}, row {number}", {})


def _parquet_values(path: Path) -> Iterator[dict[str, Any]]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
            unpacked_bytes = sum(group.total_byte_size for group in groups)
            if unpacked_bytes <= MAX_BYTES and file.metadata.num_rows <= MAX_PARQUET_ROWS:
                for batch in file.iter_batches(_PARQUET_BATCH_ROWS):
                    yield from batch.to_pylist(maps_as_pydicts="strict")
                return
    except (pyarrow.ArrowException, OSError, ValueError, KeyError) as error:
        raise InputError(f"{path}: not a readable parquet file ({error}); download or export it again") from error
    raise InputError(f"{path}: unpacks to over {_MAX_MIB} MiB or {MAX_PARQUET_ROWS:,} rows; split it")
