"""Transactions: write new partitions, then commit them with one atomic rename of the catalog."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from copy import copy
from typing import NamedTuple, Protocol

import msgspec
import pyarrow as pa

from archaeology.files import flush_to_disk
from archaeology.store.forks import update_copied_counts
from archaeology.store.models import (
    BATCH_CHARACTERS,
    FORMAT_VERSION,
    SessionMetadata,
    StoredSession,
    sort_by_storage_order,
    split_into_batches,
)
from archaeology.store.projects import resolve_projects
from archaeology.store.schema import to_python_values
from archaeology.store.snapshot import (
    ROW_OVERHEAD_BYTES,
    PartitionReader,
    Snapshot,
    iter_message_tables,
    write_catalog,
    write_partition,
)
from archaeology.store.store import Store
from archaeology.store.sweeping import TransactionIntent, sweep_store

SMALL_PARTITION_CHARACTERS = BATCH_CHARACTERS // 4
MAX_SMALL_PARTITIONS = 8


class TransactionListener(Protocol):
    """Derived data, such as the search index, that is updated with the archive in a two-phase commit."""

    def begin(self, snapshot: Snapshot) -> None:
        """Synchronize with `snapshot`, the state before the transaction."""

    def add(self, session: StoredSession, /) -> None:
        """Add a new revision of `session`."""

    def prepare(self) -> None:
        """Make the additions durable. The catalog is committed next."""

    def finish(self, snapshot: Snapshot) -> None:
        """Delete whatever the committed `snapshot` does not reference."""

    def close(self) -> None:
        """Release resources, whether or not the transaction was committed."""


class _RowRange(NamedTuple):
    partition_name: str
    start: int
    stop: int


def _estimate_size(metadata: SessionMetadata) -> int:
    return metadata.characters + metadata.rows * ROW_OVERHEAD_BYTES


def _coalesce_row_ranges(sessions: Sequence[SessionMetadata]) -> list[_RowRange]:
    """Return the row ranges of `sessions`, with adjacent ranges joined."""
    ranges: list[_RowRange] = []
    for metadata in sessions:
        start = metadata.first_row
        if ranges and (ranges[-1].partition_name, ranges[-1].stop) == (metadata.part, start):
            start = ranges.pop().start
        ranges.append(_RowRange(metadata.part, start, metadata.first_row + metadata.rows))
    return ranges


class Transaction:
    """Uncommitted changes to a store. `sessions` is the working copy of the catalog, by session id."""

    def __init__(
        self,
        store: Store,
        snapshot: Snapshot,
        listener: TransactionListener | None,
        executor: ThreadPoolExecutor,
    ) -> None:
        self._store, self._listener, self._executor = store, listener, executor
        self._intent = TransactionIntent(snapshot.version, sorted(set(snapshot.get_column("part"))))
        self._has_written_intent = False
        self._partition_count = 0
        self.sessions = {metadata.session_id: copy(metadata) for metadata in snapshot.sessions}
        self.has_masked_text = False  # If true, derived files may contain a secret that the commit masks.
        self._previous_sessions = snapshot.sessions
        self._next_revision = snapshot.next_revision
        self._partitions = PartitionReader(store.partition_directory)
        self._buffer: dict[str, StoredSession] = {}
        self._buffer_size = 0
        self._pending_write: Future[None] | None = None
        self._fragmented_partitions: set[str] = set()  # Those with rows of removed or replaced sessions.

    def get_session(self, session_id: str) -> StoredSession | None:
        """Return the current version of the session `session_id`, buffered or written, if there is one."""
        if session_id in self._buffer:
            return self._buffer[session_id]
        return self.read_session(self.sessions[session_id]) if session_id in self.sessions else None

    def read_session(self, metadata: SessionMetadata) -> StoredSession:
        """Read the session `metadata` from its partition."""
        self._wait_for_write()
        return self._partitions.read_session(metadata)

    def _read_timestamps(self, metadata: SessionMetadata) -> list[float | None]:
        if session := self._buffer.get(metadata.session_id):
            return [message.timestamp for message in session.messages]
        self._wait_for_write()
        table = self._partitions.read_session_rows(metadata, 0, metadata.messages, ("timestamp",))
        return to_python_values(table["timestamp"])

    def put_session(self, session: StoredSession, *, keep_revision: bool = False) -> None:
        """Store `session` as a new revision, or with `keep_revision` if what is indexed has not changed."""
        metadata = session.metadata
        if not keep_revision:
            metadata.revision, self._next_revision = self._next_revision, self._next_revision + 1
        metadata.messages, metadata.rows = len(session.messages), len(session.rows)
        metadata.characters = sum([len(message.text) for message in session.rows])
        session.update_token_counts()
        self.remove_session(metadata.session_id)
        if metadata.characters > BATCH_CHARACTERS:
            # A very large session gets a separate partition, so that changes to others never rewrite it.
            self._flush_buffer()
        self.sessions[metadata.session_id] = metadata
        self._buffer[metadata.session_id] = session
        self._buffer_size += _estimate_size(metadata)
        if self._buffer_size >= BATCH_CHARACTERS:
            self._flush_buffer()
        if self._listener and not keep_revision:
            self._listener.add(session)

    def remove_session(self, session_id: str) -> None:
        if (metadata := self.sessions.pop(session_id, None)) and not self._buffer.pop(session_id, None):
            self._fragmented_partitions.add(metadata.part)

    def supersede_partitions(self, names: Sequence[str]) -> None:
        """Have the commit delete the partitions `names`, which the catalog does not reference."""
        self._intent.replaceable_partitions += names
        self._has_written_intent = False
        self._write_intent()

    def _write_intent(self) -> None:
        if not self._has_written_intent:
            self._intent.write_file(self._store)
            self._has_written_intent = True

    def _wait_for_write(self) -> None:
        if self._pending_write:
            self._pending_write.result()

    def _submit_write(self, sessions: Sequence[SessionMetadata], tables: Iterable[pa.Table]) -> None:
        """Assign `sessions` to a new partition, and write their rows, `tables`, in the background."""
        self._write_intent()
        name, row = self._intent.format_partition_name(self._partition_count), 0
        self._partition_count += 1
        for metadata in sessions:
            metadata.part, metadata.first_row = name, row
            row += metadata.rows
        self._wait_for_write()
        path = self._store.partition_directory / name
        self._pending_write = self._executor.submit(
            write_partition, path, tables, msgspec.json.encode(sessions)
        )

    def _flush_buffer(self) -> None:
        sessions, self._buffer, self._buffer_size = list(self._buffer.values()), {}, 0
        if sessions:
            self._submit_write([session.metadata for session in sessions], iter_message_tables(sessions))

    def _compact_partitions(self) -> None:
        """Rewrite the fragmented partitions, and the small ones if they exceed `MAX_SMALL_PARTITIONS`."""
        written = [metadata for metadata in self.sessions.values() if metadata.session_id not in self._buffer]
        partition_sizes: Counter[str] = Counter()
        for metadata in written:
            partition_sizes[metadata.part] += _estimate_size(metadata)
        small = {name for name, size in partition_sizes.items() if size < SMALL_PARTITION_CHARACTERS}
        obsolete = self._fragmented_partitions | (small if len(small) > MAX_SMALL_PARTITIONS else set())
        relocated = sort_by_storage_order(metadata for metadata in written if metadata.part in obsolete)
        # Sessions that just changed will probably change again, so they get a separate partition.
        self._flush_buffer()
        self._wait_for_write()
        for batch in split_into_batches(list(map(_estimate_size, relocated)), BATCH_CHARACTERS):
            tables = [
                self._partitions.open_partition(name).read_rows(start, stop)
                for name, start, stop in _coalesce_row_ranges(relocated[batch])
            ]
            self._submit_write(relocated[batch], [pa.concat_tables(tables)])

    def commit_changes(self) -> None:
        """Write the remaining partitions and then the catalog, unless nothing has changed."""
        update_copied_counts(self.sessions, self._previous_sessions, self.get_session, self._read_timestamps)
        resolve_projects(self.sessions.values())
        self._compact_partitions()
        sessions = sorted(self.sessions.values(), key=lambda metadata: metadata.revision)
        if sessions == self._previous_sessions and self._intent.base_version and not self._has_written_intent:
            return
        self._write_intent()
        if self._listener:
            self._listener.prepare()
        self._wait_for_write()
        flush_to_disk(self._store.partition_directory)
        write_catalog(self._store.catalog_path, sessions, self._next_revision, self._intent.version)


@contextmanager
def open_transaction(
    store: Store, listener: TransactionListener | None = None, *, replace_catalog: bool = False
) -> Iterator[Transaction]:
    """Lock `store` and yield a transaction, which is committed if the block succeeds.

    With `replace_catalog`, it starts without sessions, in place of a catalog that cannot be read.
    """
    with store.acquire_lock():
        if store.format_version < FORMAT_VERSION:
            store.write_marker(is_migrating=True)
        if not replace_catalog and store.get_catalog_fingerprint() is None:
            write_catalog(store.catalog_path, [], next_revision=1, version=os.urandom(8).hex())
        store.partition_directory.mkdir(exist_ok=True)
        snapshot = Snapshot(None, store.partition_directory) if replace_catalog else store.get_snapshot()
        sweep_store(store)
        try:
            with ThreadPoolExecutor(1) as executor:
                if listener:
                    listener.begin(snapshot)
                transaction = Transaction(store, snapshot, listener, executor)
                yield transaction
                transaction.commit_changes()
            if listener:
                listener.finish(store.get_snapshot())
            if transaction.has_masked_text:
                store.delete_derived_files()
        finally:
            if listener:
                listener.close()
            sweep_store(store)
