"""Reading another tool's SQLite database as one read-only snapshot that includes its write-ahead log."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from archaeology.sources.decoding import decode_embedded_json
from archaeology.sources.io import MAX_RECORD_BYTES, LogFile, UnreadableFileError
from archaeology.sources.records import Record, require_scalar

MAX_INTEGER_BITS = 63  # sqlite3 raises OverflowError for a larger parameter.

_TRANSIENT_ERRORS = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_CANTOPEN", "SQLITE_IOERR", "SQLITE_READONLY")

type _RowIdIndex = dict[Any, list[int]]


class Database:
    """Rows are dicts. Read them with `get`, because the columns differ between versions of a tool."""

    def __init__(self, log: LogFile, connection: sqlite3.Connection) -> None:
        self.log = log
        self._connection = connection
        self._indexes: dict[tuple[str, str], _RowIdIndex | None] = {}
        names = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        self.tables = frozenset(name for (name,) in names)

    def read_schema(self) -> frozenset[str]:
        """Return the table names, and the columns of each non-virtual table as `table.column`."""
        columns = self._connection.execute(
            "SELECT t.name || '.' || c.name FROM sqlite_master t, pragma_table_info(t.name) c"
            " WHERE t.type = 'table' AND t.rootpage > 0"
        )
        return self.tables.union(name for (name,) in columns)

    def run_query(self, query: str, *parameters: Any) -> Iterator[Record]:
        cursor = self._connection.execute(query, parameters)
        names = [column[0] for column in cursor.description]
        return (dict(zip(names, row, strict=True)) for row in cursor)

    def iter_rows(self, table: str) -> Iterator[Record]:
        """Yield all rows of `table`, or none if it does not exist."""
        return self.run_query(f"SELECT * FROM {table}") if table in self.tables else iter(())

    def find_rows(self, table: str, column: str, value: Any, order_by: str = "") -> list[Record]:
        """Return the rows of `table` whose `column` equals `value`, or none if it does not exist."""
        if table not in self.tables or require_scalar(value) is None:
            return []
        if isinstance(value, int) and value.bit_length() > MAX_INTEGER_BITS:
            return []
        if (table, column) not in self._indexes:
            self._indexes[table, column] = self._build_missing_index(table, column)
        condition = f"{column} = ?"
        if (index := self._indexes[table, column]) is not None:
            condition, value = "rowid IN (SELECT value FROM json_each(?))", str(index.get(value, []))
        ordering = f"ORDER BY {order_by}" if order_by else ""
        return list(self.run_query(f"SELECT * FROM {table} WHERE {condition} {ordering}", value))

    def find_row(self, table: str, column: str, value: Any) -> Record:
        """Return the first row of `table` whose `column` equals `value`, or an empty dict."""
        return next(iter(self.find_rows(table, column, value)), {})

    def _build_missing_index(self, table: str, column: str) -> _RowIdIndex | None:
        """Return row ids by value if `column` has no index, as a scan per session takes quadratic time."""
        plan = self.run_query(f"EXPLAIN QUERY PLAN SELECT * FROM {table} WHERE {column} = 0")
        if not any(step["detail"].startswith("SCAN") for step in plan):
            return None
        index: _RowIdIndex = {}
        with suppress(sqlite3.OperationalError):  # The table may be declared WITHOUT ROWID.
            for row_id, value in self._connection.execute(f"SELECT rowid, {column} FROM {table}"):
                index.setdefault(value, []).append(row_id)
            return index
        return None

    def decode_object(self, cell: Any) -> Record:
        """Return the JSON object in `cell`, or an empty dict. An invalid value counts as a bad line."""
        if isinstance(decoded := decode_embedded_json(cell), dict):
            return decoded
        self.log.diagnostics.bad_lines += bool(cell)
        return {}


@contextmanager
def open_database(log: LogFile) -> Iterator[Database]:
    """Yield the database at `log.path`. Raise UnreadableFileError if SQLite cannot read it."""
    uri = _build_uri(log.path.resolve())
    try:
        with closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as connection:
            connection.text_factory = lambda text: text.decode(errors="replace")
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_RECORD_BYTES)
            connection.execute("BEGIN")
            yield Database(log, connection)
    except sqlite3.ProgrammingError:
        raise  # A misuse of the API is a bug in the reader.
    except sqlite3.DatabaseError as error:
        log.diagnostics.retry = getattr(error, "sqlite_errorname", "").startswith(_TRANSIENT_ERRORS)
        raise UnreadableFileError(f"unreadable database: {error}") from error


def _build_uri(path: Path) -> str:
    # Reading a WAL database needs -wal and -shm files. If none exist or can be created, it has no writer.
    is_immutable = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
    return f"{path.as_uri()}?mode=ro" + ("&immutable=1" if is_immutable else "")
