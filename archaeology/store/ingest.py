"""Adding sessions to a transaction: read, mask, assign an id, and reconcile with the archived version."""

import os
import platform
from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from itertools import count
from pathlib import Path
from typing import Literal

from archaeology.dates import get_day_bounds
from archaeology.masking import MASK
from archaeology.sources.discovery import SourceFile
from archaeology.sources.formats import get_reader_version
from archaeology.sources.models import TOKEN_FIELDS, Message, ReadDiagnostics, ReadOptions, Session
from archaeology.sources.reading import describe_deep_records, read_file
from archaeology.store.config import Source
from archaeology.store.forks import get_ancestor_ids
from archaeology.store.identity import (
    SessionIdAssigner,
    assign_keys,
    compute_digest,
    compute_opening_digest,
    iter_prefix_ids,
)
from archaeology.store.models import (
    MAX_TITLE_CHARACTERS,
    FileProblem,
    ScanReport,
    SessionMetadata,
    StoredSession,
)
from archaeology.store.reconciliation import reconcile_sessions
from archaeology.store.secrets import mask_path, mask_session
from archaeology.store.store import Store
from archaeology.store.tombstones import Tombstones
from archaeology.store.transaction import Transaction
from archaeology.text import one_line

type IngestOutcome = Literal["added", "updated", "unchanged", "forgotten"]
# Copied from a reader's `Session` to `SessionMetadata`.
_READER_FIELDS = (
    *("source", "parent_id", "forked_from", "provider", "chat_type", "secondary", "mirrored", "derived"),
    *("title", "project", "cwd", "branch", "conversation", "repository_url"),
)
# Set by the transaction when it stores a revision.
_STORAGE_FIELDS = ("revision", "part", "first_row", "rows", "messages", "characters", *TOKEN_FIELDS)


def _find_most_used_model(messages: Sequence[Message]) -> str | None:
    model_counts = Counter([message.model for message in messages if message.model])
    return model_counts.most_common(1)[0][0] if model_counts else None


def _to_stored_session(
    session: Session, file: SourceFile, path: str, corpus: str, host: str
) -> StoredSession:
    """Return `session` masked and with message keys. Its id stays empty if its format provides none."""
    messages = session.messages
    timestamps = [message.timestamp for message in messages if message.timestamp]
    timestamps += filter(None, (session.started_at, session.ended_at))
    created_urls = (message.pull_request_url for message in messages if message.pull_request_url)
    metadata = SessionMetadata(
        **{name: getattr(session, name) for name in _READER_FIELDS},
        session_id=session.session_id,
        native_id=bool(session.session_id),
        recorded_project=session.project or "",
        path=path,
        paths=[path],
        corpus=corpus,
        corpora=[corpus],
        host=host,
        started_at=round(min(timestamps, default=file.mtime), 6),
        ended_at=round(max(timestamps, default=file.mtime), 6),
        dated=bool(timestamps),
        automated=bool(session.automation),
        pull_request_urls=list(dict.fromkeys([*session.pull_request_urls, *created_urls])),
        model=_find_most_used_model(messages),
        reader_version=get_reader_version(session.source),
    )
    stored_session = StoredSession(metadata, messages)
    # Mask first: a truncated secret would not be recognized, and a hashed one could be brute-forced.
    mask_session(stored_session)
    metadata.title = metadata.title and one_line(metadata.title, MAX_TITLE_CHARACTERS)
    assign_keys(messages, is_note=metadata.mirrored)
    metadata.opening = compute_opening_digest(stored_session)
    return stored_session


def _has_same_content(first: StoredSession, second: StoredSession) -> bool:
    return (
        first.metadata.title == second.metadata.title
        and first.messages == second.messages
        and first.retired == second.retired
    )


def _has_new_masks(archived: StoredSession, reconciled: StoredSession) -> bool:
    """Return whether a new reader, which kept more context, revealed a secret in an archived message."""
    if archived.metadata.reader_version == reconciled.metadata.reader_version:
        return False
    mask_counts = {message.key: message.text.count(MASK) for message in archived.messages}
    return any(
        message.text.count(MASK) > mask_counts[message.key]
        for message in reconciled.messages
        if message.key in mask_counts
    )


class SessionIngester:
    """Adds sessions to `transaction`, except for what the tombstones of `store` exclude."""

    def __init__(self, store: Store, transaction: Transaction) -> None:
        self._transaction = transaction
        self._id_assigner = SessionIdAssigner(transaction.sessions, transaction.get_session)
        self._tombstones = Tombstones(store)
        self._id_by_alias = {
            alias: metadata.session_id
            for metadata in transaction.sessions.values()
            for alias in metadata.aliases
        }
        self._numbered_ids: dict[str, list[str]] = defaultdict(list)  # Of ledger entries, by unnumbered id.
        for metadata in transaction.sessions.values():
            if metadata.native_id and metadata.mirrored:
                self._numbered_ids[metadata.session_id.rpartition(":")[0]].append(metadata.session_id)

    def _resolve_ledger_entry_id(self, session: StoredSession) -> str:
        """Return the entry's id, with a number appended if another ledger's entry has the same id."""
        entry, sessions = session.metadata, self._transaction.sessions
        candidate_ids = [entry.session_id, *self._numbered_ids.get(entry.session_id, ())]
        for archived in filter(None, map(sessions.get, candidate_ids)):
            has_moved = archived.host != entry.host or not Path(archived.path).exists()
            if (
                entry.path in archived.paths
                or entry.opening == archived.opening
                or (has_moved and entry.project == archived.project)
            ):
                return archived.session_id
        for number in count(1):
            session_id = entry.session_id if number == 1 else f"{entry.session_id}:{number}"
            is_forgotten = self._tombstones.contains_id(session_id)
            if self._tombstones.contains_session(session) if is_forgotten else session_id not in sessions:
                break
        self._numbered_ids[entry.session_id].append(session_id)
        return session_id

    def _resolve_session_id(self, session: StoredSession) -> str:
        """Return the id that `session` has, or will have, in this store."""
        metadata = session.metadata
        if not metadata.session_id:
            metadata.session_id = self._id_assigner.assign_id(session)
            return self._id_by_alias.get(metadata.session_id, metadata.session_id)
        if metadata.native_id and metadata.mirrored:
            metadata.session_id = self._resolve_ledger_entry_id(session)
        if metadata.native_id or metadata.session_id in self._transaction.sessions:
            return metadata.session_id
        # Two stores that first read a growing file at different times derive different ids for it.
        return (
            self._id_by_alias.get(metadata.session_id)
            or self._id_assigner.find_duplicate_id(session)
            or metadata.session_id
        )

    def _generate_unused_id(self, session: StoredSession) -> str:
        """Return an id for a new `session` whose derived id is that of a forgotten one."""
        *_, content_id = iter_prefix_ids(session)
        new_ids = (f"{session.metadata.source}:{compute_digest(content_id, attempt)}" for attempt in count())
        sessions, tombstones = self._transaction.sessions, self._tombstones
        return next(key for key in new_ids if key not in sessions and not tombstones.contains_id(key))

    def ingest_session(self, session: StoredSession, *, is_from_file: bool) -> tuple[IngestOutcome, str]:
        """Archive `session`, and return the outcome and its id.

        `is_from_file` is true if it was just read from its file, and false if it is from another store.
        """
        session_id, tombstones = self._resolve_session_id(session), self._tombstones
        archived = self._transaction.get_session(session_id)
        if tombstones.excludes_version(session, archived):
            return "forgotten", session_id
        if not session.metadata.native_id and tombstones.contains_id(session.metadata.session_id):
            session.metadata.session_id = session_id = (
                session_id if archived else self._generate_unused_id(session)
            )
        ancestor_ids = get_ancestor_ids(session.metadata, self._transaction.sessions)
        tombstones.remove_forgotten_messages(session, ancestor_ids)
        tombstones.anonymize_origin(session.metadata)
        if not session.messages:
            return "forgotten", session_id
        reconciled = reconcile_sessions(archived, session, is_from_file=is_from_file) if archived else session
        self._id_assigner.register_session(reconciled.metadata)
        if archived is None or not _has_same_content(reconciled, archived):
            self._transaction.has_masked_text |= bool(archived and _has_new_masks(archived, reconciled))
            self._transaction.put_session(reconciled)
            return "updated" if archived else "added", session_id
        for name in SessionMetadata.__struct_fields__:
            if name not in _STORAGE_FIELDS:
                setattr(archived.metadata, name, getattr(reconciled.metadata, name))
        return "unchanged", session_id


def _is_deleted(path: str) -> bool:
    """Return whether `path` is missing from its directory. A missing directory may be an unmounted disk."""
    directory, name = os.path.split(path)
    try:
        return name not in os.listdir(directory) and MASK not in path  # noqa: PTH208
    except OSError:
        return False


class FileIngester:
    """Reads source files into `transaction`, and records the results in `report`."""

    def __init__(self, store: Store, transaction: Transaction, report: ScanReport) -> None:
        self._transaction, self._report = transaction, report
        self._session_ingester = SessionIngester(store, transaction)
        self._host = platform.node()
        self._added_ids: set[str] = set()
        self._updated_ids: set[str] = set()
        self._session_ids_by_path: dict[str, set[str]] = {}  # Only for files that were read completely.

    def ingest_file(self, file: SourceFile, path: str, source: Source, skip_plain: bool) -> ReadDiagnostics:
        """Archive the sessions of `file` under `path`. `ReadOptions` defines `skip_plain`."""
        report, diagnostics, path = self._report, ReadDiagnostics(), mask_path(path)
        read_options = ReadOptions(frozenset(source.chat_types) or ReadOptions().chat_types, skip_plain)
        start, end = get_day_bounds(source.after, source.before)
        session_ids, is_complete = set(), True
        for parsed_session in read_file(file.path, read_options, diagnostics):
            session = _to_stored_session(parsed_session, file, path, source.corpus, self._host)
            if session.metadata.ended_at < start or session.metadata.started_at >= end:
                report.outside_dates += 1
                is_complete = False
                continue
            outcome, session_id = self._session_ingester.ingest_session(session, is_from_file=True)
            session_ids.add(session_id)
            if outcome == "added":
                self._added_ids.add(session_id)
            elif outcome == "updated":
                self._updated_ids.add(session_id)
            report.forgotten += outcome == "forgotten"
        self._update_report(path, diagnostics)
        if is_complete and not (diagnostics.retry or diagnostics.bad_lines or diagnostics.plain_skipped):
            self._session_ids_by_path[path] = session_ids
        return diagnostics

    def _update_report(self, path: str, diagnostics: ReadDiagnostics) -> None:
        report = self._report
        report.files_read += not (diagnostics.plain_skipped and diagnostics.ignored)
        report.added, report.updated = len(self._added_ids), len(self._updated_ids - self._added_ids)
        report.bad_lines += diagnostics.bad_lines
        report.unknown_records += diagnostics.unknown_records
        report.direct_chats_left_out += diagnostics.direct_chats_left_out
        if diagnostics.skipped and not diagnostics.ignored:
            report.skipped.append(FileProblem(path, diagnostics.skipped))
        elif diagnostics.bad_lines:
            reason = f"unreadable lines: {diagnostics.bad_lines}{describe_deep_records(diagnostics)}"
            report.damaged.append(FileProblem(path, reason))

    def update_notes(self, missing_path_digests: Set[str], new_directories: tuple[str, ...]) -> None:
        """Apply to the archived notes the edits and deletions of their files.

        A note that an edit has replaced is removed, and so is a derived note whose file is deleted. Any
        other note outlives its file, and stops mirroring it. `new_directories` are scanned for the first
        time with their options, so `missing_path_digests` has nothing for them.
        """

        def is_replaced(path: str, note: SessionMetadata) -> bool:
            session_ids = self._session_ids_by_path.get(path)
            return (
                session_ids is not None
                and note.session_id not in session_ids
                and bool(session_ids or note.derived)
            )

        def is_deleted(path: str, note: SessionMetadata) -> bool:
            may_be_deleted = compute_digest(path) in missing_path_digests or (
                note.host == self._host and path.startswith(new_directories)
            )
            return may_be_deleted and path not in self._session_ids_by_path and _is_deleted(path)

        for note in [metadata for metadata in self._transaction.sessions.values() if metadata.mirrored]:
            paths = [path for path in note.paths if not is_replaced(path, note)]
            if existing_paths := [path for path in paths if not is_deleted(path, note)]:
                note.paths = existing_paths
            elif paths and not note.derived:
                note.paths, note.mirrored = paths, False
            else:
                self._transaction.remove_session(note.session_id)
                self._report.removed += 1
            note.path = note.path if note.path in note.paths else note.paths[0]
