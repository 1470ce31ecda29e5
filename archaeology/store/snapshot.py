"""The Parquet files of a store, and `Snapshot`, which reads one committed state of them.

A message partition is immutable, and contains only sessions that the catalog references.
"""

import threading
import time
from base64 import b64decode, b64encode
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from itertools import accumulate, groupby, pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from archaeology.errors import InputError, StoreError
from archaeology.files import flush_to_disk, replace_atomically
from archaeology.sources.models import Message
from archaeology.store.models import (
    BATCH_CHARACTERS,
    CITATION_SCHEME,
    REPAIR_REMEDY,
    SessionMetadata,
    StoredSession,
    sort_by_storage_order,
    split_into_batches,
)
from archaeology.store.schema import (
    CATALOG_SCHEMA,
    MESSAGE_SCHEMA,
    PARTITION_SCHEMA,
    TIMESTAMP_TYPE,
    add_missing_columns,
    build_array,
    from_numbers,
    get_byte_lengths,
    to_int64_array,
    to_messages,
    to_python_value,
    to_python_values,
    to_session_metadata,
    to_table,
)

# Small enough to fetch a hit's lines in under a millisecond, and large enough to compress well.
ROW_GROUP_BYTES = 160_000
ROW_OVERHEAD_BYTES = 100
MAX_OPEN_PARTITIONS = 128
_SESSIONS_KEY = b"archaeology:sessions"


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    """Convert a decoding error in the block to a StoreError that names `path`."""
    try:
        yield
    except FileNotFoundError, PermissionError:
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise StoreError(f"{path} is damaged ({' '.join(str(error).split())}). {REPAIR_REMEDY}") from error


def _build_message_table(
    messages: Sequence[Message], session_ids: Sequence[str], seqs: Sequence[int]
) -> pa.Table:
    columns = [
        build_array(session_ids, pa.string()),
        from_numbers(seqs),
        *to_table(messages, MESSAGE_SCHEMA).columns,
    ]
    return pa.Table.from_arrays(columns, schema=PARTITION_SCHEMA)


def build_empty_message_table() -> pa.Table:
    return _build_message_table([], [], [])


def iter_message_tables(sessions: Sequence[StoredSession]) -> Iterator[pa.Table]:
    """Yield the rows of `sessions` in batches, with the schema of a partition."""
    rows = [message for session in sessions for message in session.rows]
    session_ids: list[str] = []
    seqs: list[int] = []
    for session in sessions:
        session_ids += [session.metadata.session_id] * session.metadata.rows
        seqs += range(session.metadata.rows)
    row_sizes = [len(message.text) + ROW_OVERHEAD_BYTES for message in rows]
    for batch in split_into_batches(row_sizes, 2 * BATCH_CHARACTERS):
        yield _build_message_table(rows[batch], session_ids[batch], seqs[batch])


def write_partition(path: Path, tables: Iterable[pa.Table], encoded_sessions: bytes) -> None:
    """Write `tables`, and in the footer their sessions' metadata, from which a lost catalog is rebuilt."""
    from compression import zstd

    with (
        path.open("wb") as file,
        pq.ParquetWriter(
            file,
            PARTITION_SCHEMA,
            compression="zstd",
            compression_level=3,  # A sixth smaller than level -1 and as fast to write. Level 4 is slower.
            use_dictionary=["session_id", "role", "kind", "speaker", "model", "tool", "action"],
            write_statistics=["session_id", "timestamp"],
            write_page_checksum=True,
        ) as writer,
    ):
        writer.add_key_value_metadata({_SESSIONS_KEY: b64encode(zstd.compress(encoded_sessions))})
        for table in tables:
            row_sizes = (get_byte_lengths(table["text"]) + ROW_OVERHEAD_BYTES).tolist()
            for row_group in split_into_batches(row_sizes, ROW_GROUP_BYTES):
                writer.write_table(table[row_group])
    flush_to_disk(path)


def write_catalog(path: Path, sessions: Sequence[SessionMetadata], next_revision: int, version: str) -> None:
    """Atomically replace the catalog at `path`, which commits `sessions`."""
    commit_metadata = {
        "version": version,
        "committed_at": str(time.time()),
        "next_revision": str(next_revision),
    }
    table = to_table(sessions, CATALOG_SCHEMA).replace_schema_metadata(commit_metadata)
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        pq.write_table(table, file, compression="zstd", write_statistics=False, write_page_checksum=True)


class MessagePartition:
    """An open partition file. It stays readable after a writer has deleted the file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with _translate_read_errors(path):
            self._file = pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=False)
        row_groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
        self._row_group_starts = [0, *accumulate(row_group.num_rows for row_group in row_groups)]
        self._lock = threading.Lock()
        # Adjacent small sessions share a row group, and are often read consecutively.
        self._last_read: tuple[range, Sequence[str] | None, pa.Table] | None = None

    def read_row_ranges(self) -> list[tuple[str, int, int, SessionMetadata | None]]:
        """Return the id, first row, end row and metadata of each session. Format 1 has no metadata."""
        from compression import zstd

        if content := (self._file.metadata.metadata or {}).get(_SESSIONS_KEY):
            with suppress(ValueError, zstd.ZstdError):  # The footer has no checksum.
                sessions = msgspec.json.decode(
                    zstd.decompress(b64decode(content)), type=list[SessionMetadata]
                )
                return [
                    (metadata.session_id, metadata.first_row, metadata.first_row + metadata.rows, metadata)
                    for metadata in sessions
                ]
        session_ids = self.read_rows(0, self._row_group_starts[-1], ("session_id",))[0].to_pylist()
        row_counts = {session_id: len(list(rows)) for session_id, rows in groupby(session_ids)}
        bounds = pairwise([0, *accumulate(row_counts.values())])
        return [
            (session_id, start, stop, None)
            for session_id, (start, stop) in zip(row_counts, bounds, strict=True)
        ]

    def read_rows(self, start: int, stop: int, columns: Sequence[str] | None = None) -> pa.Table:
        """Return the rows in `range(start, stop)`, with `columns` or else all columns."""
        starts = self._row_group_starts
        row_groups = range(bisect_right(starts, start) - 1, bisect_left(starts, stop))
        with self._lock, _translate_read_errors(self._path):
            if self._last_read and self._last_read[:2] == (row_groups, columns):
                table = self._last_read[2]
            else:
                table = self._file.read_row_groups(row_groups, columns, use_threads=False)
                if table.num_columns < len(columns or PARTITION_SCHEMA):
                    table = add_missing_columns(table, PARTITION_SCHEMA, columns)
                self._last_read = (row_groups, columns, table) if table.nbytes < 2 * ROW_GROUP_BYTES else None
        return table.slice(start - starts[row_groups.start], stop - start)


class PartitionReader:
    """Reads the partitions in a directory, and keeps the most recently used ones open."""

    def __init__(self, directory: Path) -> None:
        self.open_partition = lru_cache(MAX_OPEN_PARTITIONS)(lambda name: MessagePartition(directory / name))

    def read_session_rows(
        self, metadata: SessionMetadata, start: int, stop: int, columns: Sequence[str] | None = None
    ) -> pa.Table:
        """Return the rows of the session `metadata` whose seq is in `range(start, stop)`."""
        partition = self.open_partition(metadata.part)
        return partition.read_rows(metadata.first_row + start, metadata.first_row + stop, columns)

    def read_session(self, metadata: SessionMetadata) -> StoredSession:
        rows = to_messages(self.read_session_rows(metadata, 0, metadata.rows))
        return StoredSession(metadata, rows[: metadata.messages], rows[metadata.messages :])


class Snapshot:
    """The catalog in memory, with access to the messages that it references. Rows are in revision order."""

    def __init__(self, catalog_path: Path | None, partition_directory: Path) -> None:
        if catalog_path is None:
            self.table = to_table([], CATALOG_SCHEMA)
        else:
            with (
                _translate_read_errors(catalog_path),
                pq.ParquetFile(catalog_path, page_checksum_verification=True) as file,
            ):
                self.table = file.read(use_threads=False).combine_chunks()
            if self.table.num_columns < len(CATALOG_SCHEMA):
                self.table = add_missing_columns(self.table, CATALOG_SCHEMA)
        commit_metadata = self.table.schema.metadata or {}  # Empty before the first commit.
        self.version: str = commit_metadata.get(b"version", b"").decode()  # Changes with every commit.
        self.committed_at = float(commit_metadata.get(b"committed_at", 0))
        self.next_revision = int(commit_metadata.get(b"next_revision", 1))
        self.partitions = PartitionReader(partition_directory)
        self._column_cache: dict[str, NDArray[Any]] = {}
        self._session_cache: dict[int, SessionMetadata] = {}

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def get_column(self, name: str) -> NDArray[Any]:
        """Return the catalog column `name`, with timestamps as epoch seconds."""
        if name not in self._column_cache:
            column = self.table[name]
            if column.type in (TIMESTAMP_TYPE, pa.int64()) and len(column):
                array = to_int64_array(column.chunk(0))
                self._column_cache[name] = array / 1e6 if column.type == TIMESTAMP_TYPE else array
            else:
                self._column_cache[name] = np.fromiter(to_python_values(column), object, len(column))
        return self._column_cache[name]

    @cached_property
    def row_by_session_id(self) -> dict[str, int]:
        return {session_id: row for row, session_id in enumerate(self.get_column("session_id"))}

    @cached_property
    def sessions(self) -> list[SessionMetadata]:
        return to_session_metadata(self.table)

    @cached_property
    def _array_by_field(self) -> dict[str, pa.Array]:
        return {name: self.table[name].chunk(0) for name in SessionMetadata.__struct_fields__}

    def get_session_at(self, row: int) -> SessionMetadata:
        """Return the session in catalog row `row`, without decoding the other rows."""
        if row not in self._session_cache:
            self._session_cache[row] = SessionMetadata(
                **{name: to_python_value(array[row]) for name, array in self._array_by_field.items()}
            )
        return self._session_cache[row]

    def get_session(self, session_id: str) -> SessionMetadata:
        """Return the session with exactly this `session_id`, or raise InputError."""
        if session_id not in self.row_by_session_id:
            raise InputError(f"No session {session_id!r} is in this store. Run a search to get session ids.")
        return self.get_session_at(self.row_by_session_id[session_id])

    @cached_property
    def _paths_by_file_name(self) -> dict[str, list[tuple[str, str]]]:
        """Pairs of a normalized path and its session id, by the last component of the path."""
        paths_by_name: dict[str, list[tuple[str, str]]] = {}
        for session_id, paths in zip(self.get_column("session_id"), self.get_column("paths"), strict=True):
            for path in (path.replace("\\", "/") for path in paths):
                paths_by_name.setdefault(path.rpartition("/")[2], []).append((f"/{path}", session_id))
        return paths_by_name

    @cached_property
    def _session_id_by_native_id(self) -> dict[str, str]:
        return {session_id.partition(":")[2]: session_id for session_id in self.row_by_session_id}

    @cached_property
    def _session_id_by_alias(self) -> dict[str, str]:
        return {alias: metadata.session_id for metadata in self.sessions for alias in metadata.aliases}

    def resolve_session_ids(self, reference: str) -> list[str]:
        """Return the ids that `reference` matches as a citation, id, native id, path suffix or alias."""
        if reference.startswith(CITATION_SCHEME):
            reference = reference.split("/")[2]
        if reference in self.row_by_session_id:
            return [reference]
        if reference in self._session_id_by_native_id:
            return [self._session_id_by_native_id[reference]]
        suffix = "/" + reference.replace("\\", "/").removeprefix("./").lstrip("/")
        candidates = self._paths_by_file_name.get(suffix.rpartition("/")[2], [])
        matches = dict.fromkeys(session_id for path, session_id in candidates if path.endswith(suffix))
        if not matches and reference in self._session_id_by_alias:
            return [self._session_id_by_alias[reference]]
        return list(matches)

    def read_columns(
        self, metadata: SessionMetadata, columns: Sequence[str], start: int = 0, stop: int | None = None
    ) -> pa.Table:
        """Return `columns` of the session's messages whose seq is in `range(start, stop)`.

        By default, `stop` excludes the retired messages.
        """
        stop = metadata.messages if stop is None else min(stop, metadata.rows)
        return self.partitions.read_session_rows(metadata, start, stop, columns)

    def read_messages(
        self,
        metadata: SessionMetadata,
        start: int = 0,
        stop: int | None = None,
        columns: Sequence[str] = Message.__struct_fields__,
    ) -> list[Message]:
        """Return the messages whose seq is in `range(start, stop)`. Fields not in `columns` are None."""
        if start >= (metadata.messages if stop is None else min(stop, metadata.rows)):
            return []
        return to_messages(self.read_columns(metadata, columns, start, stop))

    def iter_sessions(self, sessions: Sequence[SessionMetadata] | None = None) -> Iterator[StoredSession]:
        """Yield `sessions`, by default all, with their messages and in storage order."""
        for metadata in sort_by_storage_order(self.sessions if sessions is None else sessions):
            yield self.partitions.read_session(metadata)
