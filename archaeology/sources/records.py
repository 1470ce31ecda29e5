"""Accessors for decoded JSON, in which any value may have any type.

The `get_`, `filter_` and `extract_` functions return an empty value for an unexpected type. The
`require_` functions raise MalformedRecordError, the only exception for which a reader skips a record.
"""

from typing import Any

import msgspec

type Record = dict[str, Any]

MAX_TOKEN_COUNT = 2**31


class MalformedRecordError(Exception):
    """A record does not have the shape that its format specifies."""


def _build_type_error(expected: str, value: object) -> MalformedRecordError:
    return MalformedRecordError(f"expected {expected}, got {type(value).__name__}")


def require_object(value: object) -> Record:
    if isinstance(value, dict):
        return value
    raise _build_type_error("an object", value)


def require_array(value: object) -> list[Any]:
    if isinstance(value, list):
        return value
    raise _build_type_error("an array", value)


def require_string(value: object) -> str:
    if isinstance(value, str):
        return value
    raise _build_type_error("a string", value)


def require_integer(value: object) -> int:
    if isinstance(value, int):
        return value
    raise _build_type_error("an integer", value)


def require_scalar(value: object) -> Any:
    """Return `value` if it is hashable, as an id must be. None is accepted."""
    if isinstance(value, (dict, list)):
        raise _build_type_error("a scalar", value)
    return value


def get_nested(value: Any, *keys: str) -> Any:
    """Return the value at the path `keys`, or None if a step is missing or is not an object."""
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def get_first_value(record: Record, keys: tuple[str, ...]) -> Any:
    """Return the first non-empty value of `keys` in `record`, or None."""
    for key in keys:
        if value := record.get(key):
            return value
    return None


def filter_objects(value: Any) -> list[Record]:
    """Return the objects in the array `value`, or an empty list if it is not an array."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def extract_text(content: Any) -> str:
    """Return the text of a string, a content block or a list of blocks. Media blocks have none."""
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "\n".join(filter(None, map(extract_text, content)))
    if isinstance(content, dict):
        return extract_text(content.get("text") or content.get("content"))
    return ""


def to_text(value: Any) -> str:
    """Return `value` if it is a string, and otherwise its JSON encoding."""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def to_token_count(value: Any) -> int:
    """Return `value` as an integer, or 0 unless it is a number between 0 and MAX_TOKEN_COUNT."""
    return int(value) if isinstance(value, (int, float)) and 0 < value < MAX_TOKEN_COUNT else 0
