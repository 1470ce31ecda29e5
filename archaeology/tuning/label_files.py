"""Parsing labels from JSON lines, a JSON array, a spreadsheet's CSV export or in-memory records."""

import ast
import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from archaeology.errors import InputError, StoreError
from archaeology.sources.decoding import decode_json, decode_text
from archaeology.text import strip_control_characters
from archaeology.text.markdown import find_code_blocks
from archaeology.text.tokenize import split_alphanumeric_runs

MAX_FILE_BYTES = 32 << 20
CSV_DELIMITERS = ",;\t|"
SUGGESTED_ERROR_STYLE, SUGGESTED_COMMIT_STYLE = "suggested-error", "suggested-commit"
SUGGESTED_STYLES = (SUGGESTED_ERROR_STYLE, SUGGESTED_COMMIT_STYLE)
_SCHEMA_HINT = "Each label needs `query` and `relevant`, and may have `style` and `any_of`."
# `relevant`, or one of several such columns: `Relevant 2`, or `relevant.1` as pandas renames a duplicate.
_RELEVANT_COLUMN = re.compile(r"relevant[ _.]?\d*")
_ANY_OF_COLUMN = re.compile(r"any[ _-]?of[ _.]?\d*")
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_COMMENT_LINE = re.compile(r"^[ \t]*(?:#|//).*", re.MULTILINE)
_JSON_START = re.compile(r"\s*(\{|\[\s*[{\]]|$)")


@dataclass(frozen=True)
class Label:
    """A query and the sessions that answer it."""

    query: str
    relevant: tuple[str, ...]  # Session ids or path suffixes. Any of them counts as a hit.
    style: str | None = None
    location: str = ""  # The file and line, for error messages.
    any_of: tuple[str, ...] = ()  # Fragments of the answer. An extraction that holds any of them is right.

    @property
    def is_suggested(self) -> bool:
        return self.style in SUGGESTED_STYLES


def _format_cell(value: Any) -> str:
    """Return `value` as text. The NaN or NA of an empty DataFrame cell becomes an empty string."""
    if isinstance(value, str) or value is None:
        return strip_control_characters(value or "").strip()
    import pandas as pd

    return "" if pd.isna(value) is True else str(value)


def _list_cell_values(value: Any) -> list[str]:
    """Return the non-empty strings in `value`, which is a scalar or an iterable."""
    is_collection = isinstance(value, Iterable) and not isinstance(value, str)
    return [text for text in map(_format_cell, value if is_collection else [value]) if text]


def _split_fragment_cell(cell: str) -> list[Any]:
    """Return the fragments in a CSV `cell`: a list literal, or text split at `;`, `|` and newlines."""
    if re.match(r"""\s*[\[(]\s*(?:["']|[\])])""", cell):
        for decode in (decode_json, ast.literal_eval):
            with suppress(ValueError, SyntaxError):
                return _list_cell_values(decode(cell.strip()))
    return re.split(r"[;|\n]", cell)


def _parse_fragments(cells: Iterable[tuple[str, Any]], location: str) -> tuple[str, ...]:
    values = (value for column, value in cells if _ANY_OF_COLUMN.fullmatch(column))
    fragments = tuple(dict.fromkeys(fragment for value in values for fragment in _list_cell_values(value)))
    for fragment in fragments:
        if not split_alphanumeric_runs(fragment):
            raise InputError(f"{location}: `any_of` has {fragment!r}, with no letter or digit. Remove it.")
    return fragments


def _parse_label(fields: Iterable[tuple[Any, Any]], location: str) -> Label | None:
    """Return the label in the (column, value) pairs of `fields`, or None if all values are empty."""
    cells = [(str(column).strip().casefold(), value) for column, value in fields]
    query, style = (_format_cell(dict(cells).get(name)).replace("\xa0", " ") for name in ("query", "style"))
    relevant_cells = [value for column, value in cells if _RELEVANT_COLUMN.fullmatch(column)]
    if query and relevant_cells:
        relevant = dict.fromkeys(name for cell in relevant_cells for name in _list_cell_values(cell))
        return Label(
            query, tuple(relevant), style.casefold() or None, location, _parse_fragments(cells, location)
        )
    if any(_list_cell_values(value) for _, value in cells):
        raise InputError(f"{location} has no `{'relevant' if query else 'query'}`. {_SCHEMA_HINT}")
    return None


def _parse_located_records(records: Iterable[tuple[str, Any]]) -> Iterator[Label]:
    for location, record in records:
        if not isinstance(record, Mapping):
            raise InputError(f"{location} is not an object. {_SCHEMA_HINT}")
        if label := _parse_label(record.items(), location):
            yield label


def parse_label_records(records: Iterable[Any]) -> list[Label]:
    """Return the labels in `records`, which are mappings with the fields of `Label`."""
    located_records = ((f"Label {number}", record) for number, record in enumerate(records, 1))
    return list(_parse_located_records(located_records))


def _iter_json_lines(text: str, file_name: str) -> Iterator[tuple[str, Any]]:
    for line_number, line in enumerate(text.split("\n"), 1):
        location = f"{file_name}, line {line_number}"
        try:
            if line.strip():
                yield location, decode_json(line)
        except ValueError as error:
            raise InputError(f"{location} is not JSON ({error}). Correct or remove the line.") from error


def _iter_json_records(text: str, file_name: str) -> Iterator[tuple[str, Any]]:
    """Return the location and value of each record in `text`: one JSON document, or else JSON lines."""
    try:
        document = decode_json(text)
    except ValueError:
        return _iter_json_lines(text, file_name)
    records = document if isinstance(document, list) else [document]
    return ((f"{file_name}, label {number}", record) for number, record in enumerate(records, 1))


def _find_csv_header(text: str, file_name: str) -> tuple[int, str, list[str]]:
    """Return the header's line number, delimiter and column names. Title lines may precede it."""
    for line_number, line in enumerate(text.split("\n"), 1):
        if "query" in line.casefold() and len(line) < csv.field_size_limit():
            for delimiter in CSV_DELIMITERS:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                columns = [cell.strip().casefold() for cell in cells]
                if "query" in columns and any(map(_RELEVANT_COLUMN.fullmatch, columns)):
                    return line_number, delimiter, columns
    raise InputError(f"{file_name} is neither JSON lines nor CSV with a header row. {_SCHEMA_HINT}")


def _parse_csv(text: str, file_name: str) -> Iterator[Label]:
    header_line_number, delimiter, columns = _find_csv_header(text, file_name)
    body = "\n".join(text.split("\n")[header_line_number:])
    reader = csv.reader(io.StringIO(body), delimiter=delimiter, skipinitialspace=True, strict=True)
    location = f"{file_name}, line {header_line_number + 1}"
    try:
        for cells in reader:
            if any(map(str.strip, cells[len(columns) :])):
                raise InputError(
                    f"{location} has more cells than the header. Quote text that contains {delimiter!r}."
                )
            is_repeated_header = [cell.strip().casefold() for cell in cells] == columns
            fields = (
                (column, _split_fragment_cell(cell) if _ANY_OF_COLUMN.fullmatch(column) else cell)
                for column, cell in zip(columns, cells + [""] * len(columns), strict=False)
            )
            if not is_repeated_header and (label := _parse_label(fields, location)):
                yield label
            location = f"{file_name}, line {header_line_number + reader.line_num + 1}"
    except csv.Error as error:
        raise InputError(f"{location} is not CSV ({error}). Check its quotation marks.") from error


def _strip_enclosing_fence(text: str) -> str:
    """Return the code of `text` if all of `text` is one fenced block. Line numbers are preserved."""
    block = next(find_code_blocks(text), None)
    if block is None or text[: block.start].strip() or text[block.end :].strip():
        return text
    return "\n" * text.count("\n", 0, block.code_start) + block.code


def read_label_file(path: Path) -> list[Label]:
    """Return the labels in the file at `path`. Its encoding and format are detected from the content."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise StoreError(f"Cannot read labels from {path}: {error.strerror}. Check the path.") from error
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path} is too large: a label file is at most {MAX_FILE_BYTES >> 20} MB. Split it.")
    if content.startswith(_WORKBOOK_SIGNATURES):
        raise InputError(f"{path} is a workbook or an archive. Save the sheet as CSV.")
    text = _strip_enclosing_fence(decode_text(content))
    # Comments are removed only from JSON, because a CSV row may begin with `#`.
    uncommented_text = _COMMENT_LINE.sub("", text)
    if _JSON_START.match(uncommented_text):
        return list(_parse_located_records(_iter_json_records(uncommented_text, path.name)))
    return list(_parse_csv(text, path.name))
