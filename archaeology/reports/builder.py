"""Computing a report from one snapshot of the archive, on one DuckDB connection."""

import re
from datetime import date

import pyarrow as pa
from duckdb import DuckDBPyConnection

from archaeology.dates import get_day_bounds
from archaeology.errors import InputError
from archaeology.events.error_commands import CHECK_COMMANDS, LAUNCHER, READ_ONLY_COMMAND, split_steps
from archaeology.events.history import WorkHistory
from archaeology.events.tables import WorkTables
from archaeology.filters import SearchFilters
from archaeology.progress import ProgressCallback
from archaeology.reports import queries
from archaeology.reports.attribution import register_attributions
from archaeology.reports.models import Activity, Totals
from archaeology.reports.report import Report
from archaeology.store.schema import build_array
from archaeology.store.selection import describe_unknown_projects, select_sessions
from archaeology.store.snapshot import Snapshot
from archaeology.store.sql import (
    build_archive_loaders,
    create_partition_view,
    open_connection,
    translate_duckdb_errors,
)
from archaeology.store.store import Store

MAX_EPOCH_SECONDS = 1e12  # Replaces the infinite bound of an open period.


def validate_arguments(store: Store, filters: SearchFilters, top: int) -> None:
    """Raise InputError for a `top` under 1, and for an unknown project, which would understate the totals."""
    if top < 1:
        raise InputError(f"top must be at least 1, got {top}.")
    if notices := describe_unknown_projects(store.get_snapshot(), filters.project):
        raise InputError(" ".join(notices))


def _register_column(connection: DuckDBPyConnection, table: str, column: str, values: list[str]) -> None:
    connection.register(table, pa.table({column: build_array(values, pa.string())}))


def _create_scope(
    connection: DuckDBPyConnection, store: Store, snapshot: Snapshot, filters: SearchFilters
) -> None:
    selected = select_sessions(snapshot, SearchFilters(project=filters.project))
    _register_column(connection, "selection", "session_id", list(snapshot.get_column("session_id")[selected]))
    for name, seconds in zip(("start", "end"), get_day_bounds(filters.after, filters.before), strict=True):
        microseconds = round(min(max(seconds, -MAX_EPOCH_SECONDS), MAX_EPOCH_SECONDS) * 1e6)
        connection.execute(f'set variable "{name}" = make_timestamptz({microseconds})')
    connection.execute(queries.CREATE_SCOPE)
    # The `messages` view then scans only the partitions of the scope.
    rows = connection.execute(
        "select distinct part from catalog semi join scope using (session_id)"
    ).fetchall()
    create_partition_view(connection, store, [part for (part,) in rows])
    connection.execute(queries.CREATE_EVENTS)


def _create_errors(connection: DuckDBPyConnection) -> None:
    """Create `inspections`, the commands that only read, and the steps that can have resolved each error."""
    connection.execute(queries.CREATE_ERRORS)
    actions_by_command = {
        command: [
            step
            for step in (re.sub(LAUNCHER, "", step) for step in split_steps(command))
            if not re.match(READ_ONLY_COMMAND, step)
        ]
        for (command,) in connection.execute(queries.SELECT_COMMANDS).fetchall()
    }
    inspections = [command for command, actions in actions_by_command.items() if not actions]
    _register_column(connection, "inspections", "command", inspections)
    tests = [
        command
        for command, actions in actions_by_command.items()
        if all(re.match(CHECK_COMMANDS["test"], action) for action in actions)
    ]
    _register_column(connection, "tests_and_inspections", "command", tests)
    connection.execute(
        "delete from resolution_steps where action = 'run' and target in (from tests_and_inspections)"
    )


def _fetch_activity(connection: DuckDBPyConnection) -> dict[date, Activity]:
    """Return the activity of each local day that has any. DuckDB has no rules for the local time zone."""
    days: dict[date, Activity] = {}
    for epoch_seconds, *values in connection.execute(queries.SELECT_ACTIVITY).fetchall():
        day = date.fromtimestamp(epoch_seconds)
        days[day] = days.get(day, Activity()).add(Activity(*values))
    return days


def create_report(
    store: Store, work_tables: WorkTables, filters: SearchFilters, top: int, progress: ProgressCallback | None
) -> Report:
    """Return the report for the period and projects in `filters`, which lists `top` rows of each section."""

    def query_snapshot(snapshot: Snapshot) -> Report:
        work_tables.update(progress=progress)
        history = WorkHistory(store, snapshot, work_tables, progress)
        with translate_duckdb_errors(store, snapshot), open_connection(store, snapshot) as connection:
            for create_view in {
                **build_archive_loaders(store, snapshot),
                **work_tables.build_loaders(),
            }.values():
                create_view(connection)
            _create_scope(connection, store, snapshot, filters)
            register_attributions(connection, history)
            _create_errors(connection)
            tables = {}
            for name, query in queries.SECTION_QUERIES.items():
                connection.execute(f"create temp table report_{name} as {query}")
                tables[name] = connection.table(f"report_{name}").to_arrow_table()
            (totals,) = connection.sql(queries.SELECT_TOTALS).to_arrow_table().to_pylist()
            activity = _fetch_activity(connection)
        return Report(filters.after, filters.before, filters.project, top, Totals(**totals), tables, activity)

    return store.read_snapshot(query_snapshot)
