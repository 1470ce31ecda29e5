"""The rows of the work tables, for the live site and for a publication."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from pathlib import Path

from archaeology.events import WORK_TABLE_NAMES
from archaeology.events.error_signatures import build_signature
from archaeology.events.tables import WorkTables
from archaeology.progress import ProgressCallback
from archaeology.publishing.database import Row, Tables, rebuild_full_text_index, replace_rows
from archaeology.store.sql import TableLoaders, iter_rows
from archaeology.store.store import Store

# The text columns that quote no message, command line or patch. Any other is published only with
# transcripts, so a new column is private until it is listed here.
_PUBLIC_TEXT_COLUMNS = frozenset(
    {
        *("session_id", "timestamp", "project", "tool", "action", "file", "change", "sha", "branch"),
        *("category", "model", "signals"),
        *("uri", "call_uri", "result_uri", "resolution_uri", "corrected_uri"),
    }
)
# The views also depend on the catalog and on prices, so a session's digest is that of its rows.
_SELECT_DIGESTS = "select session_id, sum(digest)::varchar as digest from ({}) group by session_id".format(
    " union all ".join(
        f"select session_id, hash(item) as digest from {name} item" for name in WORK_TABLE_NAMES
    )
)
_SELECT_UNCHANGED_IDS = "select session_id from main.work_digests natural join previous.work_digests"


def _update_cache(store: Store, cache_store: Store, progress: ProgressCallback | None) -> TableLoaders:
    work_tables = WorkTables(store, lambda: cache_store)
    work_tables.update(progress=progress)
    return work_tables.build_loaders()


def _iter_table_rows(store: Store, loaders: TableLoaders, name: str, session_ids: Set[str]) -> Iterator[Row]:
    statement = f"""
        select * replace (strftime(timestamp, '%Y-%m-%dT%H:%M:%SZ') as timestamp)
        from {name} where session_id in (select unnest(?::varchar[])) order by session_id, seq
    """
    if session_ids:
        yield from iter_rows(store, statement, [list(session_ids)], loaders)


def build_work_tables(
    store: Store, cache_store: Store, session_ids: Set[str], progress: ProgressCallback | None
) -> Tables:
    """Return the rows of `session_ids`. If `store` is read-only, they are cached in `cache_store`."""
    loaders = _update_cache(store, cache_store, progress)
    return {name: _iter_table_rows(store, loaders, name, session_ids) for name in WORK_TABLE_NAMES}


def write_work_tables(
    connection: sqlite3.Connection,
    store: Store,
    cache_store: Store,
    previous_path: Path | None,
    progress: ProgressCallback | None,
) -> None:
    """Write the rows of every session, copying those that are unchanged in the database `previous_path`."""
    loaders = _update_cache(store, cache_store, progress)
    digests = list(iter_rows(store, _SELECT_DIGESTS, None, loaders))
    replace_rows(connection, "work_digests", digests)
    changed_ids = {row["session_id"] for row in digests}
    if previous_path:
        connection.execute("attach ? as previous", [str(previous_path)])
        changed_ids -= {session_id for (session_id,) in connection.execute(_SELECT_UNCHANGED_IDS)}
    for name in WORK_TABLE_NAMES:
        replace_rows(connection, name, _iter_table_rows(store, loaders, name, changed_ids))
        if previous_path:
            unchanged_rows = f"select * from previous.{name} where session_id in ({_SELECT_UNCHANGED_IDS})"
            connection.execute(f"insert into {name} {unchanged_rows}")
            rebuild_full_text_index(connection, name)


def _drop_private_columns(row: Row) -> dict[str, object]:
    return {
        column: value
        for column, value in row.items()
        if column in _PUBLIC_TEXT_COLUMNS or isinstance(value, int | float)
    }


def _iter_public_errors(errors: list[Row], artifacts: Sequence[Row]) -> Iterator[Row]:
    """Yield `errors` with only the messages and signatures that `artifacts` already have."""
    texts_by_session = defaultdict(list)
    for artifact in artifacts:
        texts_by_session[artifact["session_id"]].append(artifact["text"])
    messages = {
        row["message"]
        for row in errors
        if row["message"] and any(row["message"] in text for text in texts_by_session[row["session_id"]])
    }
    # A row's own signature may also name its command.
    signatures = {*map(build_signature, messages), *(artifact["error"] for artifact in artifacts)}
    for row in errors:
        yield _drop_private_columns(row) | {
            "message": row["message"] if row["message"] in messages else None,
            "signature": row["signature"] if row["signature"] in signatures else None,
        }


def remove_transcript_text(tables: Tables, artifacts: Sequence[Row]) -> Tables:
    """Return the work `tables` without the text that the published `artifacts` do not have."""
    public_tables = {name: map(_drop_private_columns, rows) for name, rows in tables.items()}
    return {**public_tables, "errors": _iter_public_errors(list(tables["errors"]), artifacts)}
