"""Repairing a store: rebuilding its catalog, quarantining damaged partitions and adopting strays."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from archaeology.errors import StoreError
from archaeology.files import write_atomically
from archaeology.sources.models import Message
from archaeology.sources.titles import build_title
from archaeology.store.config import DEFAULT_CORPUS
from archaeology.store.identity import compute_opening_digest
from archaeology.store.ingest import SessionIngester
from archaeology.store.integrity import find_damaged_partitions
from archaeology.store.migrations import migrate_store, upgrade_session
from archaeology.store.models import MAX_TITLE_CHARACTERS, SessionMetadata, StoredSession
from archaeology.store.schema import to_messages
from archaeology.store.secrets import remask_session
from archaeology.store.snapshot import MessagePartition
from archaeology.store.store import FINGERPRINTS_FILE, Store
from archaeology.store.sweeping import find_stray_partitions
from archaeology.store.transaction import Transaction, TransactionListener, open_transaction
from archaeology.text import one_line

_DERIVED_ID = re.compile(r"[\w-]+:[0-9a-f]{16}")  # A digest of the opening messages.


def _infer_session(session_id: str, messages: list[Message], file_time: float) -> StoredSession:
    """Return the session of `messages` from a format 1 partition, which holds no session metadata."""
    timestamps = [message.timestamp for message in messages if message.timestamp]
    source = session_id.partition(":")[0]
    metadata = SessionMetadata(
        session_id=session_id,
        source="plain" if source == "research" else source,
        path="",
        corpus=DEFAULT_CORPUS,
        corpora=[DEFAULT_CORPUS],
        title=one_line(build_title(None, messages, None) or "", MAX_TITLE_CHARACTERS),
        started_at=min(timestamps, default=file_time),
        ended_at=max(timestamps, default=file_time),
        dated=bool(timestamps),
        native_id=not _DERIVED_ID.fullmatch(session_id),
        mirrored=all(message.kind == "note" for message in messages),
        derived=source == "research",
        format_version=1,
    )
    metadata.opening = compute_opening_digest(session := StoredSession(metadata, messages))
    return session


def _iter_partition_sessions(path: Path) -> Iterator[StoredSession | None]:
    """Yield each session of the partition at `path`, and None for any part of it that cannot be read."""
    try:
        partition = MessagePartition(path)
        row_ranges = partition.read_row_ranges()
    except StoreError:
        yield None
        return
    for session_id, start, stop, metadata in row_ranges:
        try:
            rows = to_messages(partition.read_rows(start, stop))
        except StoreError:
            yield None
            continue
        if metadata:
            yield StoredSession(metadata, rows[: metadata.messages], rows[metadata.messages :])
        else:
            yield _infer_session(session_id, rows, path.stat().st_mtime)


def _quarantine_file(store: Store, path: Path) -> None:
    store.quarantine_directory.mkdir(exist_ok=True)
    with suppress(FileNotFoundError):
        write_atomically(store.quarantine_directory / path.name, path.read_bytes())


def _invalidate_caches(store: Store) -> None:
    """Make the next scan read every file, and delete the derived data, whose revisions may be reused."""
    (store.path / FINGERPRINTS_FILE).unlink(missing_ok=True)
    store.delete_derived_files()


def adopt_stray_partitions(store: Store, transaction: Transaction) -> None:
    """Merge the sessions of the stray partitions into `transaction`, except those that were forgotten."""
    if not (names := find_stray_partitions(store)):
        return
    _invalidate_caches(store)
    transaction.supersede_partitions(names)
    ingester = SessionIngester(store, transaction)
    paths = [store.partition_directory / name for name in names]
    for path in sorted(paths, key=lambda path: path.stat().st_mtime):
        is_damaged = False
        for session in _iter_partition_sessions(path):
            if session:
                session.metadata.copied_messages = 0
                upgrade_session(session)
                remask_session(session)
                ingester.ingest_session(session, is_from_file=False)
            else:
                is_damaged = True
        if is_damaged:
            _quarantine_file(store, path)


def _remove_damaged_partitions(store: Store, transaction: Transaction) -> list[str]:
    """Quarantine the damaged partitions and keep their readable sessions. Return the ids of the others."""
    lost_ids = []
    for name in find_damaged_partitions(store):
        _invalidate_caches(store)
        _quarantine_file(store, store.partition_directory / name)
        for metadata in [metadata for metadata in transaction.sessions.values() if metadata.part == name]:
            try:
                session = transaction.read_session(metadata)
            except StoreError, FileNotFoundError:
                transaction.remove_session(metadata.session_id)
                lost_ids.append(metadata.session_id)
            else:
                transaction.put_session(session)
    return lost_ids


def repair_store(store: Store) -> list[str]:
    """Make the catalog match the readable partitions. Return the ids of the sessions that are lost.

    The next scan reads every file again, which restores the lost sessions whose files still exist.
    """
    with store.acquire_lock():
        try:
            has_catalog = store.get_snapshot() is not None
        except StoreError:
            has_catalog = False
            _invalidate_caches(store)
            _quarantine_file(store, store.catalog_path)
        with open_transaction(store, replace_catalog=not has_catalog) as transaction:
            lost_ids = _remove_damaged_partitions(store, transaction) if has_catalog else []
            adopt_stray_partitions(store, transaction)
        return [session_id for session_id in lost_ids if session_id not in transaction.sessions]


def upgrade_store(store: Store, create_listener: Callable[[], TransactionListener]) -> None:
    """Migrate `store`, and adopt the partitions that an interrupted run of an earlier version left."""
    with store.acquire_lock():
        migrate_store(store, create_listener)
        if find_stray_partitions(store):
            with open_transaction(store) as transaction:
                adopt_stray_partitions(store, transaction)
