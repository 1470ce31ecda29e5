"""The SQLite file behind a running site, which is refreshed whenever the store changes."""

import shutil
import sqlite3
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from archaeology.artifacts.listing import EXTRACTOR_VERSION
from archaeology.clusters.analysis import Clusters
from archaeology.events import WORK_TABLE_NAMES
from archaeology.events.prices import PRICES_FILE
from archaeology.events.tables import get_table_version
from archaeology.files import compute_file_digest, get_file_fingerprint
from archaeology.memory.memo_file import list_memo_paths
from archaeology.progress import ProgressCallback
from archaeology.publishing.database import (
    DATABASE_FILE_NAME,
    SCHEMA_PATH,
    Tables,
    open_for_writing,
    open_read_only,
    replace_rows,
)
from archaeology.publishing.tables import (
    build_archive_tables,
    build_cluster_tables,
    build_memo_tables,
    build_tuning_tables,
)
from archaeology.publishing.work_tables import write_work_tables
from archaeology.store.cache import CachedFile, CacheKeys
from archaeology.store.store import Store
from archaeology.tuning import labels, reports

# One `forget` deletes the derived files twice, and each deletion can fail a concurrent refresh.
MAX_REFRESH_RETRIES = 2


@dataclass(frozen=True)
class _TableGroup:
    """Tables that are built from the same inputs, and are therefore invalidated together."""

    get_fingerprint: Callable[[Store], object]
    build_tables: Callable[[Store, ProgressCallback | None], Tables]


_TABLE_GROUPS = {
    "archive": _TableGroup(
        lambda store: (store.get_snapshot().version, EXTRACTOR_VERSION), build_archive_tables
    ),
    "clusters": _TableGroup(
        lambda store: Clusters(store).fingerprint,
        lambda store, _: build_cluster_tables(Clusters(store).list_with_members()),
    ),
    "memo": _TableGroup(
        lambda store: [get_file_fingerprint(path) for path in list_memo_paths(store)],
        lambda store, _: build_memo_tables(store),
    ),
    "tuning": _TableGroup(
        lambda store: [
            get_file_fingerprint(store.path / name)
            for name in (labels.LABELS_FILE_NAME, reports.REPORTS_FILE_NAME)
        ],
        lambda store, _: build_tuning_tables(store),
    ),
}


class LiveTables:
    """The tables of `store`, in a derived file of `cache_store`. The two differ if `store` is read-only.

    Each refresh replaces the whole file, so a reader never blocks and `forget` leaves no erased page behind.
    """

    def __init__(self, store: Store, cache_store: Store) -> None:
        self._store, self._cache = store, CachedFile(cache_store, DATABASE_FILE_NAME)
        self._cache_store = cache_store  # A temporary store is deleted when its last reference is dropped.
        self.path = self._cache.path
        self._schema_digest = compute_file_digest(SCHEMA_PATH)
        self._lock = threading.Lock()

    def connect(self) -> sqlite3.Connection:
        """Return a read-only connection to the current version of the file."""
        return open_read_only(self.path)

    def refresh(self, progress: ProgressCallback | None = None, *, work_tables: bool = True) -> object:
        """Rebuild the outdated tables, and return a fingerprint that changes whenever the file does.

        `progress` receives completed and total counts. If `work_tables` is false, those tables may be
        empty or outdated until the next refresh.
        """
        with self._lock:
            for _ in range(MAX_REFRESH_RETRIES):
                with suppress(OSError):  # `forget` deleted the staged file with the other derived files.
                    return self._rebuild_if_outdated(progress, work_tables)
            return self._rebuild_if_outdated(progress, work_tables)

    def _compute_cache_keys(self, work_tables: bool) -> CacheKeys:
        fingerprints = {name: group.get_fingerprint(self._store) for name, group in _TABLE_GROUPS.items()}
        if work_tables:
            prices_fingerprint = get_file_fingerprint(self._store.path / PRICES_FILE)
            versions = list(map(get_table_version, WORK_TABLE_NAMES))
            fingerprints["work"] = (fingerprints["archive"], versions, prices_fingerprint)
        return {name: f"{self._schema_digest} {fingerprint}" for name, fingerprint in fingerprints.items()}

    def _rebuild_if_outdated(self, progress: ProgressCallback | None, work_tables: bool) -> object:
        cached_keys = self._cache.read_keys()
        if not cached_keys.items() >= self._compute_cache_keys(work_tables).items():
            self._rebuild_file(cached_keys, progress, work_tables)
        return get_file_fingerprint(self.path)

    def _rebuild_file(
        self, cached_keys: CacheKeys, progress: ProgressCallback | None, work_tables: bool
    ) -> None:
        with self._cache.stage_replacement() as staged:
            keys = self._compute_cache_keys(work_tables)
            # Start from an empty file if the archive has changed, so that no free page holds erased text.
            reusable_keys = cached_keys if cached_keys.get("archive") == keys["archive"] else {}
            staged.keys = reusable_keys | keys
            if reusable_keys:
                shutil.copyfile(self.path, staged.path)
            with open_for_writing(staged.path) as connection:
                connection.execute("drop table messages")  # The site reads transcripts from the Parquet.
                for name, group in _TABLE_GROUPS.items():
                    if reusable_keys.get(name) != keys[name]:
                        for table, rows in group.build_tables(self._store, progress).items():
                            replace_rows(connection, table, rows)
                if reusable_keys.get("work") != staged.keys.get("work"):
                    has_same_schema = cached_keys.get("work", "").startswith(self._schema_digest)
                    previous_path = self.path if has_same_schema else None
                    write_work_tables(connection, self._store, self._cache_store, previous_path, progress)
