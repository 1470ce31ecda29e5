"""The format of a memo: `memos/NAME.jsonl` in the store, with one event on each line.

Every logged search imports this module, so code that only reads a memo belongs in `memo_log`.
"""

import mmap
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from archaeology.errors import InputError
from archaeology.filters import FILTER_OPTIONS, SearchFilters
from archaeology.masking import mask
from archaeology.store.journals import append_to_journal
from archaeology.store.store import Store
from archaeology.text import strip_control_characters

DEFAULT_MEMO = "default"
_MEMO_NAME = re.compile(r"\w(?:[\w .-]{0,58}\w)?")


class LoggedResult(Struct, gc=False):
    """One hit of a logged search. `shares` holds each signal's contribution to `score`."""

    session_id: str
    score: float
    shares: dict[str, float] = field(default_factory=dict)


class _BaseEvent(Struct, kw_only=True, tag_field="event"):
    # A random id, because a writer would have to lock and read the whole file to assign a number.
    search: str = field(default_factory=lambda: os.urandom(8).hex())
    time: datetime = field(default_factory=lambda: datetime.now(UTC))


class SearchEvent(_BaseEvent, tag="searched"):
    query: str
    filters: dict[str, Any]
    limit: int
    results: list[LoggedResult]


class RerunEvent(_BaseEvent, tag="rerun"):
    results: list[LoggedResult]


class OpenEvent(_BaseEvent, tag="opened"):
    session_id: str


type MemoEvent = SearchEvent | RerunEvent | OpenEvent
_DECODER = msgspec.json.Decoder(MemoEvent)


def normalize_memo_name(name: str) -> str:
    """Return `name` in lower case, so that every file system agrees. Raise InputError if it is invalid."""
    if not _MEMO_NAME.fullmatch(name):
        raise InputError(
            f"A memo cannot be named {name!r}. Use up to 60 letters and digits, "
            "with hyphens, dots or spaces between them."
        )
    return name.lower()


def get_memo_path(store: Store, name: str) -> Path:
    return store.path / "memos" / f"{normalize_memo_name(name)}.jsonl"


def list_memo_paths(store: Store) -> list[Path]:
    return sorted(store.path.glob("memos/*.jsonl"))


def sanitize_input(text: str) -> str:
    """Strip control characters from `text`, then mask it. An ANSI escape sequence could hide a secret."""
    return mask("\n".join(map(strip_control_characters, text.splitlines())))


def _serialize_filter(name: str, value: Any) -> Any:
    match FILTER_OPTIONS[name].value_type:
        case "names":
            items = map(sanitize_input, value)
            # Other filters keep their case. An excluded `useEffect` is two tokens, and `useeffect` is one.
            ignores_case = FILTER_OPTIONS[name].ignores_case
            return sorted({item.lower().rstrip("/") if ignores_case else item for item in items})
        case "day":
            return value.isoformat()
        case "weights":
            return {signal: float(weight) for signal, weight in value.items()}
        case "flag" | "text":
            return value


def serialize_filters(
    filters: SearchFilters, dedup_threshold: float | None = None, keep_variants: bool = False
) -> dict[str, Any]:
    """Return the effective options as canonical JSON values, keyed by `ArchaeologyIndex.search` keyword.

    A `dedup_threshold` of None means that the search did not deduplicate.
    """
    arguments = {
        name: _serialize_filter(name, value)
        for name, value in filters.to_arguments().items()
        if value or FILTER_OPTIONS[name].value_type == "names"  # An empty list selects nothing.
    }
    if dedup_threshold is not None:
        arguments |= {"dedup": True, "dedup_threshold": float(dedup_threshold)}
        if keep_variants:
            arguments["keep_variants"] = True
    return dict(sorted(arguments.items()))


def append_event(store: Store, path: Path, event: MemoEvent) -> bool:
    """Append `event` to the memo at `path`. Return False on an I/O error, which must not fail a search."""
    try:
        append_to_journal(store, path, event)
    except OSError:
        return False
    return True


def _decode_event(line: bytes) -> MemoEvent | None:
    try:
        event: MemoEvent = _DECODER.decode(line.removeprefix(b"\xef\xbb\xbf"))
    except msgspec.DecodeError, UnicodeDecodeError:
        return None
    event.time = event.time.astimezone(UTC)
    return event


def read_events(path: Path) -> Iterator[MemoEvent | None]:
    """Yield the events of the memo at `path` in order, and None for each line that cannot be decoded."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        yield from map(_decode_event, filter(bytes.strip, file))


def find_latest_run(path: Path, session_id: str) -> SearchEvent | RerunEvent | None:
    """Return the latest search or rerun that returned `session_id`. Decode only the lines that contain it."""
    encoded_id = msgspec.json.encode(session_id)
    with (
        suppress(OSError, ValueError),  # An empty file cannot be mapped.
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        line_start = len(content)
        while (offset := content.rfind(encoded_id, 0, line_start)) >= 0:
            line_start = content.rfind(b"\n", 0, offset) + 1
            content.seek(line_start)
            if isinstance(event := _decode_event(content.readline()), SearchEvent | RerunEvent):
                return event
    return None
