"""The definition of a work table."""

from collections.abc import Callable
from dataclasses import dataclass

from duckdb import DuckDBPyConnection

from archaeology.store.snapshot import Snapshot
from archaeology.store.store import Store


@dataclass(frozen=True)
class WorkTable:
    """How to compute one table.

    Attributes:
        version: Increase it when `build_query` gives other rows, so that cached ones are rebuilt.
        build_query: Returns the SQL for the rows of the sessions in the tables that `batch.py` creates.
            The first columns are `session_id`, `uri`, `timestamp` and `seq`. The rows are cached, so
            they must depend on their own session alone.
        build_view: Wraps the SQL of the cached rows, to add what depends on settings or on `catalog`.
        build_final_query: Wraps the SQL of all rows whenever the cache is written, to set the columns that
            depend on other sessions. It must keep the rows without `seq`.
    """

    version: int
    build_query: Callable[[DuckDBPyConnection], str]
    build_view: Callable[[DuckDBPyConnection, Store, str], str] = lambda _connection, _store, rows: rows
    build_final_query: Callable[[DuckDBPyConnection, Snapshot, str], str] = lambda _connection, _, rows: rows
