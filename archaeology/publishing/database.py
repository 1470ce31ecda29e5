"""The site's SQLite database: writing rows into `schema.sql`, and loading its Datasette metadata."""

import re
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec
import yaml

from archaeology.bundled import BUNDLED_DIRECTORY
from archaeology.errors import StoreError

DATABASE_NAME = "archaeology"
DATABASE_FILE_NAME = f"{DATABASE_NAME}.db"
METADATA_FILE_NAME = "metadata.yml"
SCHEMA_PATH = Path(__file__).with_name("schema.sql")
# The columns of each table that Datasette's search box covers.
FULL_TEXT_COLUMNS = {
    "sessions": ("title", "project"),
    "artifacts": ("text",),
    "clusters": ("label", "title", "preview"),
    "members": ("text",),
    "messages": ("text",),
    "commits": ("subject", "body"),
    "errors": ("message",),
    "user_corrections": ("text",),
}

type Row = Mapping[str, Any]
type Tables = Mapping[str, Iterable[Row]]


@contextmanager
def open_for_writing(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield a connection to `path`, with the schema. The caller discards it on failure: it has no journal."""
    try:
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.executescript("pragma journal_mode = off; pragma synchronous = off")
            connection.executescript(SCHEMA_PATH.read_text(encoding="utf-8"))
            yield connection
    except sqlite3.Error as error:
        raise StoreError(f"{path} cannot be written ({error}). Check the disk's free space.") from error


def open_read_only(path: Path) -> sqlite3.Connection:
    """Return a connection to `path` that takes no lock. The file must only ever be replaced, not modified."""
    uri = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
    return sqlite3.connect(uri, uri=True, check_same_thread=False)


def _to_sql_value(value: Any) -> Any:
    return msgspec.json.encode(value).decode() if isinstance(value, list | tuple | dict) else value


def replace_rows(
    connection: sqlite3.Connection,
    table: str,
    rows: Iterable[Row],
    convert: Callable[[str, Any], Any] = lambda _column, value: value,
) -> int:
    """Replace the content of `table` with `rows`, and return their count. Unknown keys are ignored.

    Each cell is stored as `convert(column, value)`.
    """
    columns = [name for (name,) in connection.execute("select name from pragma_table_info(?)", [table])]
    connection.execute(f"delete from {table}")
    parameters = ([_to_sql_value(convert(name, row.get(name))) for name in columns] for row in rows)
    placeholders = ", ".join("?" * len(columns))
    row_count = connection.executemany(f"insert into {table} values ({placeholders})", parameters).rowcount
    rebuild_full_text_index(connection, table)
    return row_count


def rebuild_full_text_index(connection: sqlite3.Connection, table: str) -> None:
    if table in FULL_TEXT_COLUMNS:
        connection.execute(
            f"create virtual table if not exists {table}_fts using fts5"
            f'({", ".join(FULL_TEXT_COLUMNS[table])}, content="{table}", tokenize="porter unicode61")'
        )
        connection.execute(f"insert into {table}_fts ({table}_fts) values ('rebuild')")


def drop_other_tables(connection: sqlite3.Connection, table_names: Collection[str]) -> None:
    """Drop every table and view that is not in `table_names`. Call it before any table is filled."""
    statement = "select type, name from sqlite_schema where type in ('table', 'view')"
    for object_type, name in connection.execute(statement).fetchall():
        if name not in table_names:
            connection.execute(f"drop {object_type} {name}")


def load_datasette_metadata(table_names: Collection[str] | None = None) -> dict[str, Any]:
    """Return the table descriptions and canned queries in `metadata.yml`.

    With `table_names`, omit every other table and each query that reads one.
    """
    metadata: dict[str, Any] = yaml.safe_load((BUNDLED_DIRECTORY / METADATA_FILE_NAME).read_bytes())
    if table_names is not None:
        database = metadata["databases"][DATABASE_NAME]
        omitted_names = set(database["tables"]).difference(table_names)
        database["tables"] = {
            name: table for name, table in database["tables"].items() if name in table_names
        }
        database["queries"] = {
            name: query
            for name, query in database["queries"].items()
            if omitted_names.isdisjoint(re.findall(r"\b(?:from|join) (\w+)", query["sql"]))
        }
    return metadata
