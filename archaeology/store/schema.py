"""The Arrow schemas of the store, and conversion between structs and tables.

Arrays are built from buffers because `pyarrow.array` imports pandas, which takes longer than most commands.
"""

from collections.abc import Iterable, Sequence, Sized
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from archaeology.sources.models import TOKEN_FIELDS, Message, ModelCall
from archaeology.store.models import SessionMetadata

TIMESTAMP_TYPE = pa.timestamp("us", "UTC")
_STRING, _STRINGS, _INTEGER, _BOOLEAN = pa.string(), pa.list_(pa.string()), pa.int64(), pa.bool_()
_MODEL_CALLS = pa.list_(pa.struct({"model": _STRING, **dict.fromkeys(TOKEN_FIELDS, _INTEGER)}))


def define_schema(*groups: tuple[pa.DataType, str]) -> pa.Schema:
    """Return a schema from `groups`, each a type and the space-separated names of consecutive columns."""
    return pa.schema([(name, data_type) for data_type, names in groups for name in names.split()])


MESSAGE_SCHEMA = define_schema(
    (_STRING, "role kind text"),
    (TIMESTAMP_TYPE, "timestamp"),
    (_STRING, "key speaker model tool action call_id target"),
    (_BOOLEAN, "is_error abandoned"),
    (_INTEGER, " ".join(TOKEN_FIELDS)),
    (_MODEL_CALLS, "model_calls"),
    (_STRING, "arguments patch change"),
    (_INTEGER, "exit_code"),
    (_BOOLEAN, "interrupted refused"),
    (pa.float64(), "duration_seconds"),
    (_STRING, "pull_request_url"),
)
PARTITION_SCHEMA = pa.schema([("session_id", _STRING), ("seq", _INTEGER), *MESSAGE_SCHEMA])
CATALOG_SCHEMA = define_schema(
    (_STRING, "session_id source path corpus project title"),
    (TIMESTAMP_TYPE, "started_at ended_at"),
    (_INTEGER, "messages"),
    (_STRING, "model branch cwd host parent_id forked_from provider chat_type conversation"),
    (_INTEGER, "input_tokens output_tokens cache_read_tokens cache_write_tokens"),
    (_STRINGS, "paths corpora aliases"),
    (_BOOLEAN, "derived mirrored secondary dated native_id"),
    (_INTEGER, "copied_messages"),
    (_STRING, "opening"),
    (_INTEGER, "reader_version masking_version revision"),
    (_STRING, "part"),
    (_INTEGER, "first_row rows characters cache_write_1h_tokens"),
    (_STRING, "repository repository_url"),
    (_STRINGS, "pull_request_urls"),
    (_BOOLEAN, "automated"),
    (_STRING, "recorded_project copied_from"),
    (_INTEGER, "format_version"),
)
# What a column holds for rows that were written before it existed. The default is null.
_VALUES_BEFORE_COLUMN_EXISTED = {
    **dict.fromkeys(("interrupted", "refused", "automated"), False),
    "cache_write_1h_tokens": 0,
    "pull_request_urls": (),
    "format_version": 1,
}


def _pack_bits(flags: Sequence[object]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(np.array(flags, bool), bitorder="little"))


def _build_validity_bitmap(column: Sequence[object]) -> pa.Buffer | None:
    return _pack_bits([value is not None for value in column]) if None in column else None


def _build_offsets(column: Iterable[Sized]) -> pa.Buffer:
    return pa.py_buffer(np.cumsum([0, *map(len, column)], dtype=np.int32))


def from_numbers(column: ArrayLike) -> pa.Array:
    """Return `column` as an int64 array without nulls."""
    array = np.ascontiguousarray(column, np.int64)
    return pa.Array.from_buffers(_INTEGER, len(array), [None, pa.py_buffer(array)])


def build_array(column: Sequence[Any], data_type: pa.DataType) -> pa.Array:
    """Return `column` as an array of `data_type`. None is null, and a timestamp is given in epoch seconds."""
    if column.count(None) == len(column):
        return pa.nulls(len(column), data_type)
    buffers, children = [_build_validity_bitmap(column)], None
    if data_type == _STRING:
        encoded = [text.encode() if text else b"" for text in column]
        buffers += [_build_offsets(encoded), pa.py_buffer(b"".join(encoded))]
    elif data_type == _BOOLEAN:
        buffers.append(_pack_bits(column))
    elif pa.types.is_list(data_type):
        buffers.append(_build_offsets([items or () for items in column]))
        children = [build_array([item for items in column if items for item in items], data_type.value_type)]
    elif pa.types.is_struct(data_type):
        children = _build_arrays(column, data_type)
    else:
        numbers = np.array([value or 0 for value in column], np.int64 if data_type == _INTEGER else float)
        is_timestamp = data_type == TIMESTAMP_TYPE
        buffers.append(pa.py_buffer(np.rint(numbers * 1e6).astype(np.int64) if is_timestamp else numbers))
    return pa.Array.from_buffers(data_type, len(column), buffers, children=children)


def _build_arrays(rows: Sequence[object], fields: Iterable[pa.Field]) -> list[pa.Array]:
    return [build_array(list(map(attrgetter(field.name), rows)), field.type) for field in fields]


def to_table(rows: Sequence[object], schema: pa.Schema) -> pa.Table:
    """Return a table of `schema`, whose columns are the attributes of `rows`."""
    return pa.Table.from_arrays(_build_arrays(rows, schema), schema=schema)


def add_missing_columns(table: pa.Table, schema: pa.Schema, names: Sequence[str] | None = None) -> pa.Table:
    """Return the columns `names` of `schema`, by default all, from a `table` of an earlier store format."""
    for field in map(schema.field, names := names or schema.names):
        if field.name not in table.schema.names:
            values = [_VALUES_BEFORE_COLUMN_EXISTED.get(field.name)] * len(table)
            table = table.append_column(field, build_array(values, field.type))
    return table.select(names)


def to_int64_array(column: pa.Array) -> NDArray[np.int64]:
    """Return a zero-copy view of `column`, whose values must be 64 bits wide."""
    if not len(column):
        return np.empty(0, np.int64)
    return np.frombuffer(column.buffers()[1], np.int64, len(column), column.offset * 8)


def get_byte_lengths(column: pa.ChunkedArray) -> NDArray[np.int32]:
    """Return the length in bytes of each string in `column`."""
    chunk_offsets = (
        np.frombuffer(chunk.buffers()[1], np.int32, len(chunk) + 1, chunk.offset * 4)
        for chunk in column.chunks
        if len(chunk)
    )
    return np.concatenate(list(map(np.diff, chunk_offsets)))


def to_python_value(scalar: pa.Scalar) -> Any:
    """Return `scalar` as a Python value. A timestamp, which must not be null, becomes epoch seconds."""
    return scalar.value / 1e6 if isinstance(scalar, pa.TimestampScalar) else scalar.as_py()


def to_python_values(column: pa.ChunkedArray) -> list[Any]:
    """Return `column` as Python values, with timestamps as epoch seconds."""
    if column.null_count == len(column):
        return [None] * len(column)
    if column.type == _MODEL_CALLS:
        return msgspec.convert(column.to_pylist(), list[list[ModelCall] | None])
    if column.type != TIMESTAMP_TYPE:
        python_values: list[Any] = column.to_pylist()
        return python_values
    microseconds = (value for chunk in column.chunks for value in chunk.view(pa.int64()).to_pylist())
    return [None if value is None else value / 1e6 for value in microseconds]


def to_messages(table: pa.Table) -> list[Message]:
    names, nulls = set(table.schema.names), [None] * len(table)
    columns = (
        to_python_values(table[name]) if name in names else nulls for name in Message.__struct_fields__
    )
    return list(map(Message, *columns, strict=True))


def to_session_metadata(table: pa.Table) -> list[SessionMetadata]:
    names = SessionMetadata.__struct_fields__
    rows = zip(*(to_python_values(table[name]) for name in names), strict=True)
    return [SessionMetadata(**dict(zip(names, row, strict=True))) for row in rows]
