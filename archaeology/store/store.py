"""`Store`: a store's directory layout, format version, write lock and current snapshot."""

import errno
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from archaeology.errors import InputError, StoreError
from archaeology.files import (
    TEMPORARY_SUFFIX,
    FileFingerprint,
    PathLike,
    get_file_fingerprint,
    write_atomically,
)
from archaeology.store.models import FORMAT_VERSION, REPAIR_REMEDY

if TYPE_CHECKING:
    from filelock import BaseFileLock

    from archaeology.sources.models import Message
    from archaeology.store.snapshot import Snapshot

MARKER_FILE = "archaeology-store.json"
WEIGHTS_FILE = "weights.json"
FINGERPRINTS_FILE = "seen.json"
PENDING_ERASURE_FILE = "forgetting.json"


class RetryReadError(Exception):
    """Derived data failed during a read and has been rebuilt. `Store.read_snapshot` retries the read."""


class _FormatMarker(msgspec.Struct, omit_defaults=True):
    format: int
    migrating: bool = False  # True while some sessions may still be in an earlier format.


def get_default_store_path() -> Path:
    """Return `$ARCHAEOLOGY_STORE` if it is set, else the platform's user data directory."""
    if configured_path := os.environ.get("ARCHAEOLOGY_STORE"):
        return Path(configured_path)
    import platformdirs

    return platformdirs.user_data_path("archaeology", appauthor=False)


class Store:
    """The store in the directory `path`. If there is none and `create` is true, it is created."""

    def __init__(self, path: PathLike, create: bool = True) -> None:
        self.path = Path(path).expanduser().resolve()
        self.catalog_path = self.path / "sessions.parquet"
        self.partition_directory = self.path / "messages"
        # Everything that can be rebuilt from the Parquet files. `forget` deletes it.
        self.derived_directory = self.path / "derived"
        self.quarantine_directory = self.path / "damaged"  # Damaged partitions that a repair removed.
        self._cached_snapshot: tuple[FileFingerprint | None, Snapshot] | None = None
        self._lock: BaseFileLock | None = None
        if re.search("[\ud800-\udfff]", str(self.path)):
            raise InputError(f"The store path {str(self.path)!a} is not UTF-8. Choose another directory.")
        if self.path.is_file():
            raise StoreError(
                f"{self.path} is a file, but a store is a directory. Pickled indexes are never read: "
                "create a store from the sessions with `archaeology index`."
            )
        if not (self.path / MARKER_FILE).exists():
            if not create:
                raise StoreError(f"There is no store at {self.path}. Create one with `archaeology index`.")
            self._initialize_directory()
        if (marker := self._read_marker()).format > FORMAT_VERSION:
            raise StoreError(
                f"{self.path} has store format {marker.format}, and this version reads formats up to "
                f"{FORMAT_VERSION}. Upgrade archaeology."
            )

    def _initialize_directory(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        has_files = any(child.suffix != TEMPORARY_SUFFIX for child in self.path.iterdir())
        if (self.path / MARKER_FILE).exists():
            return  # Another process created the store concurrently.
        if has_files:
            raise StoreError(f"{self.path} is not empty and is not a store. Choose a new or empty directory.")
        self.path.chmod(0o700)
        self.write_json(MARKER_FILE, _FormatMarker(FORMAT_VERSION))

    def _read_marker(self) -> _FormatMarker:
        return self.read_json(MARKER_FILE, _FormatMarker, _FormatMarker(FORMAT_VERSION))

    @property
    def format_version(self) -> int:
        return self._read_marker().format

    @property
    def needs_migration(self) -> bool:
        return self._read_marker() != _FormatMarker(FORMAT_VERSION)

    @property
    def has_pending_erasure(self) -> bool:
        """Whether a `forget` is running or was interrupted."""
        return (self.path / PENDING_ERASURE_FILE).exists()

    def write_marker(self, *, is_migrating: bool) -> None:
        """Declare the current format, so that earlier versions refuse the store. Hold the lock."""
        self.write_json(MARKER_FILE, _FormatMarker(FORMAT_VERSION, is_migrating))

    @property
    def writable(self) -> bool:
        return os.access(self.path, os.W_OK)

    def require_writable(self) -> None:
        if not self.writable:
            raise StoreError(f"{self.path} is read-only. Change its permissions, or work on a copy.")

    def read_json[T](self, name: str, value_type: type[T], default: T) -> T:
        """Decode the store's JSON file `name` as `value_type`, or return `default` if it does not exist."""
        try:
            return msgspec.json.decode((self.path / name).read_bytes(), type=value_type)
        except FileNotFoundError:
            return default
        except msgspec.DecodeError as error:
            raise StoreError(f"{self.path / name} is damaged ({error}). Repair or restore it.") from error

    def write_json(self, name: str, value: object) -> None:
        """Atomically write `value` to the store's file `name`, as indented JSON."""
        write_atomically(self.path / name, msgspec.json.format(msgspec.json.encode(value)) + b"\n")

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Block until the write lock is free, and hold it. It is reentrant, and readers do not need it."""
        self.require_writable()
        if self._lock is None:
            from filelock import FileLock

            self._lock = FileLock(self.path / "lock", mode=0o600)
        try:
            with self._lock:
                yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise StoreError(
                f"Cannot write to {self.path}: {os.strerror(error.errno)}. Nothing archived was lost. "
                "Free some space and run this again."
            ) from error

    def delete_derived_files(self) -> None:
        """Delete `derived_directory`. It is renamed first, so that readers see all of it or none."""
        trash_directory = self.path / f"derived{TEMPORARY_SUFFIX}"
        if trash_directory.exists():
            shutil.rmtree(trash_directory)
        if self.derived_directory.exists():
            shutil.rmtree(self.derived_directory.rename(trash_directory))

    def delete_text_copies(self) -> None:
        """Delete the derived files and quarantined partitions, which contain copies of archived text."""
        if self.quarantine_directory.exists():
            shutil.rmtree(self.quarantine_directory)
        self.delete_derived_files()

    def get_catalog_fingerprint(self) -> FileFingerprint | None:
        """Return a value that changes with every commit, or None before the first. Reads no file."""
        # A writer creates the partition directory after the first catalog, so check in the reverse order.
        has_partition_directory = self.partition_directory.exists()
        fingerprint = get_file_fingerprint(self.catalog_path)
        if fingerprint is None and has_partition_directory:
            raise StoreError(f"{self.catalog_path} is missing. {REPAIR_REMEDY}")
        return fingerprint

    def get_snapshot(self) -> Snapshot:
        """Return the last committed state. To read its messages, use `read_snapshot`."""
        from archaeology.store.snapshot import Snapshot

        fingerprint, cached = self.get_catalog_fingerprint(), self._cached_snapshot
        if cached is None or cached[0] != fingerprint:
            snapshot = Snapshot(self.catalog_path if fingerprint else None, self.partition_directory)
            cached = self._cached_snapshot = (fingerprint, snapshot)
        return cached[1]

    def read_snapshot[T](self, read: Callable[[Snapshot], T]) -> T:
        """Return `read(snapshot)` for the last commit, retrying if a writer deletes its partitions."""
        while True:
            snapshot = self.get_snapshot()
            try:
                return read(snapshot)
            except RetryReadError:
                continue
            except FileNotFoundError as error:
                if self.get_snapshot() is snapshot:
                    raise StoreError(f"{error}. Run `archaeology status --check`.") from error

    def read_messages(self, session_id: str, start: int, count: int) -> list[Message]:
        """Return `count` messages of a session from seq `start`, or none if it has been deleted."""

        def read_range(snapshot: Snapshot) -> list[Message]:
            if (row := snapshot.row_by_session_id.get(session_id)) is None:
                return []
            metadata = snapshot.get_session_at(row)
            return snapshot.read_messages(metadata, start, min(start + count, metadata.messages))

        return self.read_snapshot(read_range)
