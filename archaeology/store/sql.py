"""SQL over the archive: an in-memory DuckDB connection with views over one snapshot."""

import glob
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import partial
from itertools import chain, count, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from archaeology.errors import ArchaeologyError, InputError, StoreChangedError, StoreError
from archaeology.sources.models import TOKEN_FIELDS
from archaeology.store.integrity import find_damaged_partitions
from archaeology.store.models import CITATION_SCHEME
from archaeology.store.snapshot import Snapshot, build_empty_message_table
from archaeology.store.store import Store

if TYPE_CHECKING:
    import pandas as pd

type Parameters = Sequence[Any] | Mapping[str, Any] | None
# By lower-case name, the function that creates a view or registers a table.
type TableLoaders = Mapping[str, Callable[[duckdb.DuckDBPyConnection], object]]

ROWS_PER_BATCH = 1000
_STATEMENT_ERRORS = (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException)
_NON_JSON_TYPE = re.compile(
    r"\b(INTERVAL|BLOB|BIT|BIGNUM|UHUGEINT|TIME WITH|TIME_NS|TIMESTAMP_NS|VARIANT|GEOMETRY)\b"
)
_MISSING_TABLE_ERROR = re.compile(r'Catalog Error: (?:Table|View) with name "?(\w+)"? does not exist')
# The system schemas, views, functions and pragmas whose rows depend on which tables exist.
_CATALOG_OBJECTS = frozenset(
    {
        *("information_schema", "duckdb_tables", "duckdb_views", "duckdb_columns"),
        *("pg_tables", "pg_views", "pg_class", "pg_attribute", "show_tables", "show_tables_expanded"),
        *("sqlite_master", "sqlite_schema", "sqlite_temp_master", "sqlite_temp_schema"),
    }
)
_SHOW_KEYWORDS = ("show", "describe", "desc")
# COPY and read_csv can access local files. Installing an extension and reading a URL are disabled.
_RESTRICT_ACCESS = """
set TimeZone = 'UTC';
set enable_external_access = false;
set allowed_configs = ['TimeZone', 'memory_limit', 'threads'];
set lock_configuration = true;
"""
_CREATE_SESSIONS_VIEW = """
create or replace view sessions as select * exclude (
    secondary, native_id, opening, masking_version, revision, part, first_row, rows, format_version,
    recorded_project
) from catalog
"""
_CREATE_MESSAGES_VIEW = f"""
create or replace view messages as select
    m.session_id, seq, role, speaker, kind, timestamp, text, m.model, tool, action, call_id, target,
    is_error, abandoned, seq < copied_messages as copied,
    {", ".join(f"if(seq < copied_messages, 0, coalesce(m.{name}, 0)) as {name}" for name in TOKEN_FIELDS)},
    if(seq < copied_messages, null, model_calls) as model_calls, arguments, patch, change, exit_code,
    coalesce(interrupted, false) as interrupted, coalesce(refused, false) as refused, duration_seconds,
    pull_request_url,
    '{CITATION_SCHEME}' || m.session_id || '/' || key as uri
from parts m join catalog using (session_id) where seq < catalog.messages
"""


def _build_connection_config(store: Store) -> dict[str, Any]:
    spill_directory = ""  # DuckDB's default would spill private text into the working directory.
    if store.writable:
        with suppress(OSError):
            store.derived_directory.mkdir(exist_ok=True)
            spill_directory = str(store.derived_directory / f"spill-{os.urandom(4).hex()}")
    return {
        "temp_directory": spill_directory,
        "python_enable_replacements": False,  # Otherwise a table name could resolve to a Python variable.
        # All of DuckDB's network access is through extensions.
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        # `_execute_with_loaders` retries after a binder error, also inside an explicit transaction.
        "default_transaction_invalidation_policy": "SYNTACTIC_ERRORS_DO_NOT_INVALIDATE",
    }


def open_connection(store: Store, snapshot: Snapshot) -> duckdb.DuckDBPyConnection:
    """Return a connection without network access, with the table `catalog`. It spills into `store`."""
    connection = duckdb.connect(config=_build_connection_config(store))
    connection.execute("set allowed_directories = ?", [[store.path.anchor]]).execute(_RESTRICT_ACCESS)
    return connection.register("catalog", snapshot.table)


def format_parquet_scan(paths: Iterable[Path], union_by_name: bool = False) -> str:
    """Return the SQL that reads exactly the files `paths`, whatever characters they contain."""
    literals = ", ".join(str(duckdb.ConstantExpression(glob.escape(str(path)))) for path in paths)
    return f"read_parquet([{literals}], hive_partitioning = false, union_by_name = {union_by_name})"


def create_partition_view(
    connection: duckdb.DuckDBPyConnection, store: Store, names: Collection[str]
) -> None:
    """Create the view `parts` of the message partitions `names`."""
    paths = [store.partition_directory / name for name in sorted(names)]
    if paths and not store.needs_migration:
        query = f"from {format_parquet_scan(paths)}"
    else:  # A read-only store cannot be migrated. The columns that its partitions lack are null.
        connection.register("no_parts", build_empty_message_table())
        old_rows = f" union all by name from {format_parquet_scan(paths, True)}" if paths else ""
        query = f"from no_parts{old_rows}"
    connection.execute(f"create or replace view parts as {query}")


def build_archive_loaders(store: Store, snapshot: Snapshot) -> TableLoaders:
    def create_messages_view(connection: duckdb.DuckDBPyConnection) -> None:
        create_partition_view(connection, store, set(snapshot.get_column("part")))
        connection.execute(_CREATE_MESSAGES_VIEW)

    return {
        "sessions": lambda connection: connection.execute(_CREATE_SESSIONS_VIEW),
        "messages": create_messages_view,
    }


def _iter_tokens(statement: str) -> Iterator[tuple[str, int]]:
    """Yield DuckDB's tokens for `statement` with their end offsets in bytes, except comments and `;`."""
    utf8 = statement.encode()
    for (start, token_type), (stop, _) in pairwise([*duckdb.tokenize(statement), (len(utf8), None)]):
        token = utf8[start:stop].decode().strip()
        if token_type != duckdb.token_type.comment and token != ";":
            yield token, stop


def _strip_terminator(statement: str) -> str:
    """Remove trailing semicolons and comments, which are invalid once a relation nests `statement`."""
    end = max((stop for _, stop in _iter_tokens(statement)), default=0)
    return statement.encode()[:end].decode()


def _lists_tables(statement: str) -> bool:
    """Return whether `statement` lists the tables, with SHOW or through a system object."""
    tokens = [token.strip('"').lower() for token, _ in _iter_tokens(statement)]
    return (
        not _CATALOG_OBJECTS.isdisjoint(tokens)
        or (len(tokens) == 1 and tokens[0] in _SHOW_KEYWORDS)
        or any(first in _SHOW_KEYWORDS and second in ("tables", "all") for first, second in pairwise(tokens))
    )


def _execute_with_loaders[T](
    connection: duckdb.DuckDBPyConnection,
    statement: str,
    execute: Callable[[str], T],
    table_loaders: TableLoaders,
) -> T:
    """Return `execute(statement)` for a single statement, after registering the tables that it needs.

    The binder reports a missing table before the statement has any effect, so a retry is safe.
    """
    unregistered = dict(table_loaders)
    if _lists_tables(statement):
        for name in table_loaders:
            unregistered.pop(name)(connection)
    while True:
        try:
            return execute(statement)
        except duckdb.CatalogException as error:
            match = _MISSING_TABLE_ERROR.match(str(error))
            if not match or (name := match[1].lower()) not in unregistered:
                raise
        unregistered.pop(name)(connection)


@contextmanager
def translate_duckdb_errors(store: Store, snapshot: Snapshot) -> Iterator[None]:
    """Convert an error in the block to InputError if the statement caused it, and otherwise to StoreError."""
    try:
        yield
    except ArchaeologyError:
        raise
    except _STATEMENT_ERRORS as error:
        raise InputError(str(error)) from error
    except (duckdb.Error, OSError) as error:  # Arrow reports a failure during streaming as an OSError.
        if store.get_snapshot() is not snapshot and str(store.path) in str(error):
            raise FileNotFoundError(error) from error  # `Store.read_snapshot` retries.
        # DuckDB rarely names the file that it could not decode.
        if problems := find_damaged_partitions(store):
            raise StoreError("\n".join(problems.values())) from error
        is_io_error = isinstance(error, duckdb.IOException) or bool(getattr(error, "errno", None))
        raise (StoreError if is_io_error else InputError)(str(error)) from error


def _convert_decimals(value: Any) -> Any:
    """Return `value` with each nested Decimal, the type of DuckDB's sums, converted to int or float."""
    if isinstance(value, Decimal):
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    if isinstance(value, list | tuple):
        return list(map(_convert_decimals, value))
    if isinstance(value, dict):
        return {name: _convert_decimals(member) for name, member in value.items()}
    return value


def _deduplicate_column_names(names: Sequence[str]) -> list[str]:
    """Return `names` with a numeric suffix on each repeated name, as in a DataFrame."""
    unique_names: list[str] = []
    for name in names:
        suffixed = (f"{name}_{number}" for number in count(1))
        unused = (candidate for candidate in suffixed if candidate not in (*unique_names, *names))
        unique_names.append(next(unused) if name in unique_names else name)
    return unique_names


def _iter_row_batches(relation: duckdb.DuckDBPyRelation) -> Iterator[list[dict[str, Any]]]:
    """Yield the rows of `relation` as JSON types, dates and times. Other types are cast to text."""
    expressions = (
        f"#{position}::varchar" if _NON_JSON_TYPE.search(str(column_type)) else f"#{position}"
        for position, column_type in enumerate(relation.types, 1)
    )
    names = _deduplicate_column_names(relation.columns)
    for batch in relation.project(", ".join(expressions)).to_arrow_reader(ROWS_PER_BATCH):
        try:
            columns = [column.to_pylist() for column in batch.columns]
        except OverflowError as error:
            message = "A date in the result is out of range. Cast it to text with ::varchar."
            raise InputError(message) from error
        for index, column in enumerate(batch.columns):
            if "decimal" in str(column.type):
                columns[index] = _convert_decimals(columns[index])
        yield [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


@contextmanager
def _open_relation(
    store: Store, snapshot: Snapshot, statement: str, parameters: Parameters, loaders: TableLoaders
) -> Iterator[duckdb.DuckDBPyRelation]:
    """Run all but the last of the statements in `statement`, and yield the relation of the last."""
    if statement.encode(errors="ignore").decode() != statement:
        raise InputError("The SQL statement is not UTF-8. Check the terminal's encoding.")
    loaders = {**build_archive_loaders(store, snapshot), **loaders}
    with translate_duckdb_errors(store, snapshot), open_connection(store, snapshot) as connection:
        statements = [_strip_terminator(parsed.query) for parsed in connection.extract_statements(statement)]
        if not statements:
            raise InputError("The SQL statement is empty. Try: select * from sessions")
        for preceding_statement in statements[:-1]:
            _execute_with_loaders(connection, preceding_statement, connection.execute, loaders).complete()
        create_relation = partial(connection.sql, params=parameters)
        relation = _execute_with_loaders(connection, statements[-1], create_relation, loaders)
        yield connection.sql("select true as done") if relation is None else relation


def fetch_frame(store: Store, statement: str, parameters: Parameters, loaders: TableLoaders) -> pd.DataFrame:
    """Run `statement` on the last committed state, and return its result.

    If there are several statements, `parameters` and the result belong to the last. A loader in
    `loaders` is called only if a statement references its table or lists the tables.
    """

    def query_snapshot(snapshot: Snapshot) -> pd.DataFrame:
        with _open_relation(store, snapshot, statement, parameters, loaders) as relation:
            frame: pd.DataFrame = relation.df()
            return frame

    return store.read_snapshot(query_snapshot)


def iter_rows(
    store: Store, statement: str, parameters: Parameters, loaders: TableLoaders
) -> Iterator[dict[str, Any]]:
    """Run `statement` as `fetch_frame` does, up to its first rows, and fetch the rest on demand."""

    def iter_batches(snapshot: Snapshot) -> Iterator[list[dict[str, Any]]]:
        with _open_relation(store, snapshot, statement, parameters, loaders) as relation:
            yield from _iter_row_batches(relation)

    def iter_remaining_rows(batches: Iterator[list[dict[str, Any]]]) -> Iterator[dict[str, Any]]:
        try:
            yield from chain.from_iterable(batches)
        except FileNotFoundError as error:  # A retry would repeat the rows that the caller already has.
            message = "Another command changed the store while rows were being read. Run the statement again."
            raise StoreChangedError(message) from error

    def start_query(snapshot: Snapshot) -> Iterator[dict[str, Any]]:
        batches = iter_batches(snapshot)
        return chain(next(batches, []), iter_remaining_rows(batches))

    return store.read_snapshot(start_query)
