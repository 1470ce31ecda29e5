"""OpenClaw's database: pi's entries, as rows or in compressed archives."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NoReturn

from archaeology.sources.compression import open_zstd
from archaeology.sources.database import Database
from archaeology.sources.io import ZSTD_MAGIC, UnreadableFileError, read_stream
from archaeology.sources.models import Session
from archaeology.sources.naming import build_session_id
from archaeology.sources.readers import openclaw, pi
from archaeology.sources.records import (
    MalformedRecordError,
    Record,
    get_first_value,
    require_integer,
    require_object,
    require_scalar,
    require_string,
)
from archaeology.sources.times import parse_time

_ARCHIVE_TABLE = "session_transcript_archives"
_COLD_ARCHIVE_TABLE = "session_transcript_cold_archives"
_COLD_ARCHIVE_NAME = re.compile(r"[0-9a-f]{64}\.jsonl\.zst")
# The table that each kind of record in a cold archive was moved from.
_TABLES_BY_KIND = {
    "event": "transcript_events",
    "active": "session_transcript_active_events",
    "index": "session_transcript_index_state",
}

type _RowsByKind = dict[str, list[Record]]


def read_sessions(database: Database) -> Iterator[Session]:
    windows = {row.get("session_id"): row for row in database.iter_rows("session_windows")}
    for archive in database.iter_rows(_ARCHIVE_TABLE):
        windows.setdefault(archive.get("session_id"), archive | {"archive_blob": None})
    for window in windows.values():
        with database.log.skip_malformed:
            node = database.find_row("session_nodes", "session_key", window.get("session_key"))
            chat = _read_chat_metadata(database, window, node)
            if openclaw.filter_chat(database.log, chat):
                yield openclaw.apply_chat_metadata(_build_session(database, window, node), chat)


def _read_chat_metadata(database: Database, window: Record, node: Record) -> openclaw.ChatMetadata:
    session_key, conversation_id = str(window.get("session_key")), window.get("primary_conversation_id")
    conversation = database.find_row("conversations", "conversation_id", conversation_id)
    # By default, all direct messages share the agent's `main` session.
    default_type = "direct" if session_key.endswith(":main") else None
    chat = openclaw.build_chat_metadata(
        session_key,
        chat_type=window.get("chat_type") or conversation.get("kind") or default_type,
        provider=window.get("channel") or conversation.get("channel"),
        conversation=get_first_value(conversation, ("label", "peer_id")) or conversation_id,
        title=get_first_value(node, ("label", "display_name")) or window.get("display_name"),
    )
    if parent_key := window.get("spawned_by"):
        parent_id = database.find_row("session_nodes", "session_key", parent_key).get("current_session_id")
        chat.parent_id = build_session_id(openclaw.SOURCE, parent_id)
    return chat


def _build_session(database: Database, window: Record, node: Record) -> Session:
    native_id = window.get("session_id")
    entries_by_seq = {}
    rows_by_kind = _read_cold_rows(database, native_id)
    for kind, table in _TABLES_BY_KIND.items():
        rows_by_kind[kind] += database.find_rows(table, "session_id", native_id)
    for row in rows_by_kind["event"]:
        with database.log.skip_malformed:
            entries_by_seq[require_integer(row.get("seq"))] = _decode_entry(database, row)
    entries = [entries_by_seq[seq] for seq in sorted(entries_by_seq)] or _iter_archived_entries(
        database, native_id
    )
    active_ids = _find_active_ids(rows_by_kind, entries_by_seq)
    session = pi.build_session(database.log, openclaw.SOURCE, entries, active_ids)
    session.session_id = build_session_id(openclaw.SOURCE, native_id)
    window_start = get_first_value(window, ("started_at", "created_at"))
    session.started_at = session.started_at or parse_time(window_start)
    if fork_source_id := node.get("fork_source_session_id"):
        session.forked_from = build_session_id(openclaw.SOURCE, fork_source_id)
    return session


def _decode_entry(database: Database, row: Record) -> Record:
    """Return the entry in `row`. An invalid one becomes a placeholder, which keeps its sequence number."""
    with database.log.skip_malformed:
        entry = database.decode_object(row.get("event_json") or _decompress_blob(row.get("event_zstd")))
        require_scalar(entry.get("id"))
        return {"id": f"seq{row.get('seq')}", "timestamp": row.get("created_at"), "type": "custom", **entry}
    return {"type": "custom"}


def _find_active_ids(rows_by_kind: _RowsByKind, entries_by_seq: dict[int, Record]) -> set[Any] | None:
    """Return the entry ids of the active branch, or None if the stored list is missing or stale."""
    state = next(reversed(rows_by_kind["index"]), {})
    max_seq = max(entries_by_seq, default=0)
    indexed_seq = state.get("indexed_seq", max_seq) or 0
    if state.get("needs_rebuild") or not isinstance(indexed_seq, int) or indexed_seq < max_seq:
        return None
    active_seqs = {require_scalar(row.get("event_seq")) for row in rows_by_kind["active"]}
    return {entry.get("id") for seq, entry in entries_by_seq.items() if seq in active_seqs} or None


def _iter_archived_entries(database: Database, native_id: Any) -> Iterator[Record]:
    for archive in database.find_rows(_ARCHIVE_TABLE, "session_id", native_id):
        yield from _decode_lines(database, archive.get("archive_blob"))


def _read_cold_rows(database: Database, native_id: Any) -> _RowsByKind:
    rows_by_kind: _RowsByKind = defaultdict(list)
    for archive in database.find_rows(_COLD_ARCHIVE_TABLE, "session_id", native_id):
        is_file = archive.get("storage") == "file"
        blob = (
            _read_cold_file(database, archive.get("archive_name")) if is_file else archive.get("archive_blob")
        )
        for record in _decode_lines(database, blob):
            with database.log.skip_malformed:
                if "row" in record:
                    rows_by_kind[str(record.get("kind", "event"))].append(require_object(record["row"]))
    return rows_by_kind


def _read_cold_file(database: Database, name: Any) -> bytes:
    """Return the cold archive `name`. If it is unreadable, report that and return no bytes."""
    if not _COLD_ARCHIVE_NAME.fullmatch(require_string(name)):  # The name must not select another directory.
        raise MalformedRecordError("archive_name is not the name of a cold archive")
    directory = database.log.path.absolute().parent
    path = (directory.parent if directory.name == "agent" else directory) / "sessions" / "cold" / name
    diagnostics = database.log.diagnostics
    try:
        if not path.is_file():
            raise UnreadableFileError("the file is missing")
        with path.open("rb") as stream:
            return read_stream(stream, "the file")
    except (OSError, UnreadableFileError) as error:
        diagnostics.skipped, diagnostics.retry = f"the archived session in {path} was not read: {error}", True
        return b""


def _decode_lines(database: Database, blob: object) -> Iterator[Record]:
    return filter(None, map(database.decode_object, _decompress_blob(blob).split(b"\n")))


def _decompress_blob(blob: object) -> bytes:
    """Return the content of `blob`, which may be zstd data, other bytes, text or null."""
    content = blob if isinstance(blob, bytes) else require_string(blob or "").encode()
    if not content.startswith(ZSTD_MAGIC):
        return content
    with open_zstd(io.BytesIO(content), len(content), _raise_malformed_blob) as stream:
        return read_stream(stream, "an archived transcript")


def _raise_malformed_blob(error: Exception) -> NoReturn:
    raise MalformedRecordError(f"invalid zstd blob: {error}") from error
