"""The research ledger, `.ai-memory/research.jsonl`: one finding on each line."""

from __future__ import annotations  # Jupyter cannot show a signature that names an unimported type.

import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from archaeology.errors import InputError
from archaeology.files import write_atomically
from archaeology.memory import editing
from archaeology.sources.decoding import decode_text
from archaeology.sources.records import Record, filter_objects
from archaeology.sources.supersession import find_replacements, get_superseded_ids
from archaeology.sources.times import parse_time
from archaeology.text import one_line

if TYPE_CHECKING:
    from archaeology.store.citations import Quote

LEDGER_PATH = Path(".ai-memory/research.jsonl")  # Relative to a project's root.
STALENESS_LEVELS = ("stable", "versioned", "volatile")
MAX_FINDING_TAGS = 5
MAX_LISTED_LINE_NUMBERS = 5
MAX_DEFAULT_TOPIC_CHARACTERS = 80
# Some readers split lines at these, and `json.dumps` leaves them unescaped.
_LINE_SEPARATOR_ESCAPES = {code_point: f"\\u{code_point:04x}" for code_point in (0x85, 0x2028, 0x2029)}
_JSON_DECODER = json.JSONDecoder(strict=False)
_VALUE_SEPARATOR = re.compile(r"[\s,\ufeff]*")


@dataclass(frozen=True)
class Finding:
    """One JSON object of a ledger. Any field of `record` may be missing, or of any type."""

    line: int  # The line number, from 1, in the ledger as JSON Lines.
    record: Record
    time: float | None  # In epoch seconds.
    # Time and line number. A ledger is appended to, so a finding without a time takes the previous one's.
    sort_key: tuple[float, int]

    def get_text(self, field: str) -> str:
        """Return the value of `field` as stripped text, which is empty if it is missing or null."""
        value = self.record.get(field)
        return "" if value is None else str(value).strip()

    @property
    def id(self) -> str:
        return self.get_text("id")

    @property
    def tags(self) -> list[str]:
        return editing.parse_tags(self.record.get("tags"))

    @property
    def supersedes(self) -> set[str]:
        """The ids of the findings that this one replaces."""
        return get_superseded_ids(self.record)


@dataclass(frozen=True)
class Ledger:
    """A ledger file as it was read."""

    path: Path
    content: bytes
    lines: list[bytes]  # As JSON Lines, with their line endings.
    findings: list[Finding]
    unreadable_lines: list[int]  # The numbers of the lines that are neither blank nor a finding.
    needs_conversion: bool  # Whether the file is a JSON array or pretty-printed, instead of JSON Lines.

    def describe_unreadable_lines(self) -> str:
        """Return a message that names the `unreadable_lines`."""
        numbers = ", ".join(map(str, self.unreadable_lines[:MAX_LISTED_LINE_NUMBERS]))
        ellipsis = ", ..." if len(self.unreadable_lines) > MAX_LISTED_LINE_NUMBERS else ""
        return (
            f"{self.path} has lines that are not JSON objects: {numbers}{ellipsis}. Correct or delete them."
        )

    def require_writable(self) -> None:
        """Raise InputError if a write would leave the project, or convert a file not named `*.jsonl`."""
        _require_inside_project(self.path)
        if self.needs_conversion and self.path.suffix != LEDGER_PATH.suffix:
            raise InputError(
                f"{self.path} is a JSON array or pretty-printed JSON, but a ledger is written as JSON Lines. "
                f"Rename it to *{LEDGER_PATH.suffix} to have it converted."
            )


def find_ledger(file: str | Path | None = None) -> Path:
    """Return the ledger path for `file`, which is a ledger, its directory or a project's root.

    By default, use the nearest project that contains the working directory.
    """
    if file is not None:
        path = Path(file)
        if not path.is_dir():
            return path
        return path / LEDGER_PATH.name if path.name == LEDGER_PATH.parent.name else path / LEDGER_PATH
    working_directory = Path.cwd()
    for directory in (working_directory, *working_directory.parents):
        if directory == Path.home():
            break
        if (directory / LEDGER_PATH.parent).is_dir() or (directory / ".git").exists():
            return directory / LEDGER_PATH
    return working_directory / LEDGER_PATH


def get_project_root(ledger_path: Path) -> Path:
    """Return the directory that contains the `.ai-memory` of `ledger_path`, or else its own directory."""
    directory = ledger_path.absolute().parent
    return directory.parent if directory.name == LEDGER_PATH.parent.name else directory


def _require_inside_project(path: Path) -> None:
    editing.require_inside(path, get_project_root(path), "To write there, give that path as the ledger.")


def _decode_content(content: bytes) -> str:
    """Return `content` as text. Encoding detection is slow, so it is skipped for UTF-8."""
    return content.decode("utf-8-sig") if editing.is_utf8(content) else decode_text(content)


def _parse_record(line: bytes) -> Record | None:
    try:
        value = _JSON_DECODER.decode(_decode_content(line).strip().removesuffix(","))
    except ValueError, RecursionError:
        return None
    return value if isinstance(value, dict) else None


def _parse_json_sequence(text: str) -> list[Record] | None:
    """Return the objects in `text`, or None unless it consists of JSON objects and arrays of them."""
    records: list[Any] = []
    offset = 0
    while (separator := _VALUE_SEPARATOR.match(text, offset)) and separator.end() < len(text):
        try:
            value, offset = _JSON_DECODER.raw_decode(text, separator.end())
        except ValueError, RecursionError:
            return None
        records += value if isinstance(value, list) else [value]
    return records if all(isinstance(record, dict) for record in records) else None


def _parse_lines(path: Path, content: bytes, lines: list[bytes], needs_conversion: bool) -> Ledger:
    findings: list[Finding] = []
    unreadable_lines = []
    previous_time = 0.0
    for number, line in enumerate(lines, 1):
        if record := _parse_record(line):
            time = parse_time(record.get("ts"))
            previous_time = time or previous_time
            findings.append(Finding(number, record, time, (previous_time, number)))
        elif record is None and _decode_content(line).strip():
            unreadable_lines.append(number)
    return Ledger(path, content, lines, findings, unreadable_lines, needs_conversion)


def read_ledger(file: str | Path | None = None) -> Ledger:
    """Read the ledger that `find_ledger(file)` returns. A missing file has no findings.

    It may be JSON Lines, a JSON array or pretty-printed objects. Findings nested in an object raise
    InputError.
    """
    path = find_ledger(file)
    content = editing.read_bytes(path)
    utf8_content = decode_text(content).encode() if editing.detect_wide_encoding(content) else content
    ledger = _parse_lines(path, content, utf8_content.splitlines(keepends=True), needs_conversion=False)
    if (
        ledger.unreadable_lines
        and (records := _parse_json_sequence(_decode_content(utf8_content))) is not None
    ):
        lines = [f"{serialize_record(record)}\n".encode() for record in records]
        ledger = _parse_lines(path, content, lines, needs_conversion=True)
    first_record = ledger.findings[0].record if ledger.findings else {}
    for name, value in () if first_record.keys() & {"id", "finding"} else first_record.items():
        if any("finding" in item for item in filter_objects(value if isinstance(value, list) else [value])):
            raise InputError(
                f"{path} nests its findings under the key {editing.sanitize_line(name)!r}. "
                "Save them as one JSON object on each line, or as a top-level array."
            )
    return ledger


def serialize_record(record: Record) -> str:
    """Return `record` as one line of JSON, with line separators and lone surrogates escaped."""
    line = json.dumps(record, ensure_ascii=False).translate(_LINE_SEPARATOR_ESCAPES)
    return line.encode(errors="backslashreplace").decode()


def add_finding(
    finding: str | Quote,
    file: str | Path | None = None,
    *,
    topic: str | None = None,
    tags: Sequence[str] = (),
    confidence: float = 0.9,
    staleness: str | None = None,
    supersedes: str | None = None,
    version_anchored: str | None = None,
) -> dict[str, Any]:
    """Append `finding`, as text or a quotation, to the ledger `file`, and return its masked record.

    `topic` defaults to the start of the text. `tags` takes up to five, and `confidence` is from 0 to 1.
    `staleness` is `stable`, `versioned` or `volatile`. It defaults to `versioned` if `version_anchored`
    gives the version for which the finding holds, else to `stable`. `supersedes` is the id of the
    finding that this one replaces. A ledger that is not JSON Lines is converted first, with a backup.
    """
    quote = None if isinstance(finding, str) else finding
    text = editing.sanitize_text(finding if isinstance(finding, str) else finding.text)
    path = find_ledger(file)
    staleness = staleness or ("versioned" if version_anchored else "stable")
    tags = editing.parse_tags(editing.sanitize_line(tags if isinstance(tags, str) else ", ".join(tags)))
    if not text:
        raise InputError("finding is empty. Give its text or a citation.")
    if not 0 <= confidence <= 1:
        raise InputError(f"confidence must be between 0 and 1, got {confidence}.")
    if staleness not in STALENESS_LEVELS:
        raise InputError(f"staleness must be one of {', '.join(STALENESS_LEVELS)}, got {staleness!r}.")
    if len(tags) > MAX_FINDING_TAGS:
        raise InputError(f"A finding takes at most {MAX_FINDING_TAGS} tags, got {len(tags)}. Remove some.")
    if supersedes and supersedes not in {existing.id for existing in read_ledger(path).findings}:
        raise InputError(f"supersedes is {supersedes!r}, but no finding in {path} has that id. Check the id.")
    source_context = f"{quote.title or 'Session'}, {quote.date}: {quote.uri}" if quote else ""
    record = {
        "id": os.urandom(4).hex(),
        "ts": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        # The session's title is not the default, because compaction would then merge its findings.
        "topic": editing.sanitize_line(topic or "") or one_line(text, MAX_DEFAULT_TOPIC_CHARACTERS),
        "tags": tags or editing.parse_tags(editing.sanitize_line(quote.kind if quote else "note")),
        "finding": text,
        "entities": [],
        "related_to": [],
        "source_tool": "manual",
        "source_context": editing.sanitize_line(source_context),
        "confidence": confidence,
        "staleness": staleness,
        "supersedes": supersedes or None,
        "version_anchored": editing.sanitize_line(version_anchored or "") or None,
    }
    _require_inside_project(path)  # Before the lock, which creates the directory.
    with editing.acquire_lock(path.parent):
        ledger = read_ledger(path)
        ledger.require_writable()
        if ledger.needs_conversion or editing.detect_wide_encoding(ledger.content):
            editing.create_backup(path)
            write_atomically(path, b"".join(ledger.lines))
        editing.append_lines(path, serialize_record(record))
    return record


def find_successors(findings: list[Finding]) -> dict[int, Finding]:
    """Map the line number of each superseded finding in `findings` to the finding that replaced it."""
    successor_indexes = find_replacements([finding.record for finding in findings])
    return {findings[older].line: findings[newer] for older, newer in successor_indexes.items()}


def sort_newest_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: finding.sort_key, reverse=True)
