"""Caching the work tables in Parquet, updating them for changed sessions, and exposing them to SQL."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from importlib import import_module

from duckdb import DuckDBPyConnection

from archaeology.events import WORK_TABLE_NAMES
from archaeology.events.batch import BATCH_VERSION, create_batch_tables
from archaeology.events.models import WorkTable
from archaeology.progress import ProgressCallback
from archaeology.store.cache import CachedFile, CacheKeys
from archaeology.store.models import BATCH_CHARACTERS, sort_by_storage_order, split_into_batches
from archaeology.store.snapshot import Snapshot
from archaeology.store.sql import TableLoaders, format_parquet_scan, open_connection, translate_duckdb_errors
from archaeology.store.store import RetryReadError, Store

BATCH_SIZE_CHARACTERS = 3 * BATCH_CHARACTERS
# Every cached row has its session's `state`. A row without `seq` records that the session was processed.
_CREATE_STATES = """
create temp table states as
select session_id, hash(session_id, revision, characters, masking_version, cwd) as state from catalog
"""


def _get_table(name: str) -> WorkTable:
    table: WorkTable = import_module(f"archaeology.events.{name}").TABLE
    return table


def _get_cached_file(store: Store, name: str) -> CachedFile:
    return CachedFile(store, f"{name}.parquet")


def get_table_version(name: str) -> str:
    return f"{BATCH_VERSION}.{_get_table(name).version}"


def _compute_keys(name: str, snapshot: Snapshot) -> CacheKeys:
    return {"version": get_table_version(name), "archive": snapshot.version}


class WorkTables:
    """The work tables of `store`. If it is read-only, they are cached in `get_scratch_store()`."""

    def __init__(self, store: Store, get_scratch_store: Callable[[], Store]) -> None:
        self._store, self._get_scratch_store = store, get_scratch_store

    @property
    def _cache_store(self) -> Store:
        return self._store if self._store.writable else self._get_scratch_store()

    def _find_current_file(self, name: str) -> CachedFile | None:
        keys = _compute_keys(name, self._store.get_snapshot())
        if (cached_file := _get_cached_file(self._store, name)).read_keys() == keys:
            return cached_file
        cached_file = _get_cached_file(self._cache_store, name)
        return cached_file if cached_file.read_keys() == keys else None

    def update(
        self, names: Iterable[str] = (*WORK_TABLE_NAMES, "prompts"), progress: ProgressCallback | None = None
    ) -> dict[str, CachedFile]:
        """Bring the tables `names` up to date, in one pass over the changed sessions. Return their files."""
        files = {name: self._find_current_file(name) for name in names}
        outdated = {name: _get_cached_file(self._cache_store, name) for name in files if not files[name]}
        if outdated:
            self._store.read_snapshot(lambda snapshot: self._rewrite_files(snapshot, outdated, progress))
        return {name: file or outdated[name] for name, file in files.items()}

    def _rewrite_files(
        self, snapshot: Snapshot, files: dict[str, CachedFile], progress: ProgressCallback | None
    ) -> None:
        with translate_duckdb_errors(self._store, snapshot), ExitStack() as stack:
            staged_files = {
                name: stack.enter_context(file.stage_replacement()) for name, file in files.items()
            }
            if self._store.get_snapshot() is not snapshot:  # A `forget` may have ended before the staging.
                raise RetryReadError
            connection = stack.enter_context(open_connection(self._cache_store, snapshot))
            connection.execute(_CREATE_STATES)
            reusable_scans = {
                name: format_parquet_scan([file.path])
                for name, file in files.items()
                if file.read_keys().get("version") == _compute_keys(name, snapshot)["version"]
            }
            stale_ids = {name: _list_stale_ids(connection, reusable_scans.get(name)) for name in files}
            self._compute_new_rows(connection, snapshot, stale_ids, progress)
            for name, staged in staged_files.items():
                queries = [f"from new_{name} join states using (session_id)", "from states"]
                if scan := reusable_scans.get(name):
                    queries.append(f"from {scan} semi join states using (state) where seq is not null")
                rows = _get_table(name).build_final_query(
                    connection, snapshot, " union all by name ".join(queries)
                )
                connection.execute(
                    f"copy ({rows}) to ? (format parquet, compression zstd)", [str(staged.path)]
                )
                staged.keys = _compute_keys(name, snapshot)

    def _compute_new_rows(
        self,
        connection: DuckDBPyConnection,
        snapshot: Snapshot,
        stale_ids: dict[str, set[str]],
        progress: ProgressCallback | None,
    ) -> None:
        """Create the table `new_<name>` with the rows of the sessions `stale_ids[name]`, for each name."""
        sessions = sort_by_storage_order(map(snapshot.get_session, set().union(*stale_ids.values())))
        sizes = [metadata.characters for metadata in sessions]
        # An empty batch still gives the tables their columns.
        for batch in list(split_into_batches(sizes, BATCH_SIZE_CHARACTERS)) or [slice(0, 0)]:
            create_batch_tables(connection, self._store, sessions[batch])
            for name in stale_ids:
                statement = f"insert into new_{name}" if batch.start else f"create temp table new_{name} as"
                connection.execute(
                    f"{statement} from ({_get_table(name).build_query(connection)}) "
                    "where session_id in (select unnest(?::varchar[]))",
                    [[item.session_id for item in sessions[batch] if item.session_id in stale_ids[name]]],
                )
            if progress:
                progress(sum(sizes[: batch.stop]), sum(sizes))

    def build_loaders(self, progress: ProgressCallback | None = None) -> TableLoaders:
        """Return the loaders with which `store.sql` updates and reads the tables that a statement names."""
        return {name: partial(self._create_view, name, progress) for name in WORK_TABLE_NAMES}

    def _create_view(
        self, name: str, progress: ProgressCallback | None, connection: DuckDBPyConnection
    ) -> None:
        """Create the view `name`. It omits the history that a fork copied, which counts for the original."""
        rows = f"""
            select session_id, uri, coalesce(timestamp, catalog.ended_at) as timestamp, catalog.project,
                cached.* exclude (session_id, uri, timestamp, state)
            from {format_parquet_scan([self.update([name], progress)[name].path])} cached
            join catalog using (session_id) where seq >= catalog.copied_messages
        """
        connection.execute(
            f"create or replace view {name} as {_get_table(name).build_view(connection, self._store, rows)}"
        )


def _list_stale_ids(connection: DuckDBPyConnection, cached_scan: str | None) -> set[str]:
    """Return the ids of the sessions that `cached_scan` lacks in their current state."""
    condition = f"anti join {cached_scan} using (state)" if cached_scan else ""
    return {row[0] for row in connection.execute(f"select session_id from states {condition}").fetchall()}
