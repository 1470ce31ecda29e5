"""Journals: JSONL files, such as labels and memos, whose lines contain queries and session ids."""

import codecs
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from archaeology.files import append_whole_lines, write_atomically
from archaeology.store.store import Store

type JournalEntry = dict[str, Any]


def find_journals(store: Store) -> list[Path]:
    return [path for path in store.path.rglob("*.jsonl") if not path.is_relative_to(store.derived_directory)]


def parse_entry(line: bytes) -> JournalEntry | None:
    """Return the JSON object on `line`, or None if it has none."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        return msgspec.json.decode(line.removeprefix(codecs.BOM_UTF8), type=dict[str, Any])
    return None


def rewrite_journal(path: Path, transform: Callable[[list[bytes]], Iterable[bytes]]) -> None:
    """Replace the lines of the journal at `path`, which keep their endings, with `transform(lines)`."""
    content = path.read_bytes()
    if (rewritten := b"".join(transform(content.splitlines(keepends=True)))) != content:
        write_atomically(path, rewritten)


def rewrite_queries(store: Store, transform: Callable[[str], str]) -> None:
    """Replace each query and answer fragment in the journals with `transform(text)`."""

    def rewrite_value(value: object) -> object:
        if isinstance(value, list):
            return list(map(rewrite_value, value))
        return transform(value) if isinstance(value, str) else value

    def rewrite_line(line: bytes) -> bytes:
        entry = parse_entry(line) or {}
        rewritten = entry | {
            name: rewrite_value(entry[name]) for name in ("query", "any_of") if name in entry
        }
        return line if rewritten == entry else msgspec.json.encode(rewritten) + b"\n"

    for path in find_journals(store):
        rewrite_journal(path, lambda lines: map(rewrite_line, lines))


def append_to_journal(store: Store, name: str | Path, value: object) -> None:
    """Append `value` as a JSON line to the journal `name`.

    This does not take the store's lock, so it never waits for an index run.
    """
    store.require_writable()
    path, line = store.path / name, msgspec.json.encode(value) + b"\n"
    path.parent.mkdir(mode=0o700, exist_ok=True)
    append_whole_lines(path, line)


def copy_journals(store: Store, target: Store) -> None:
    """Append to the journals of `target` the lines that only those of `store` contain."""
    for path in find_journals(store):
        target_path = target.path / path.relative_to(store.path)
        target_lines = target_path.read_bytes().splitlines() if target_path.exists() else []
        existing_lines = set(target_lines)
        if new_lines := [line for line in path.read_bytes().splitlines() if line not in existing_lines]:
            write_atomically(target_path, b"\n".join([*target_lines, *new_lines, b""]))
