"""Cursor CLI's `store.db`: JSON messages stored by hash, and a protocol buffer that lists them in order."""

from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.database import Database
from archaeology.sources.decoding import decode_embedded_json
from archaeology.sources.models import Session
from archaeology.sources.naming import build_session_id, convert_uri_to_path
from archaeology.sources.readers.cursor_tools import format_answers
from archaeology.sources.readers.cursor_turns import add_user_turn, find_turn_time
from archaeology.sources.records import Record, extract_text, filter_objects, get_nested
from archaeology.sources.sidecars import read_sidecar_json
from archaeology.sources.times import parse_time

SOURCE = "cursor"

# Field numbers of the root blob. A summary archive lists its messages in field 1 too.
_MESSAGES_FIELD, _WORKSPACE_FIELD, _ARCHIVES_FIELD = 1, 9, 13
_FIXED_SIZE_BY_WIRE_TYPE = {1: 8, 5: 4}

type _Fields = dict[int, list[bytes]]


def read_sessions(database: Database) -> Iterator[Session]:
    header = _read_header(database)
    root = _read_fields(database, str(header.get("latestRootBlobId")))
    builder, timestamp = SessionBuilder(), None
    for key, message, is_abandoned in _order_messages(database, root):
        with database.log.skip_malformed:
            if message["role"] == "user":
                timestamp = find_turn_time(extract_text(message.get("content")))
            model = _find_model(message) or header.get("lastUsedModel")
            builder.start_record(key, timestamp, model, abandoned=is_abandoned)
            _add_message(builder, message)
    workspace_uri = root.get(_WORKSPACE_FIELD, [b""])[-1].decode(errors="replace")
    cwd = get_nested(read_sidecar_json(database.log.path.with_name("meta.json")), "cwd")
    yield Session(
        source=SOURCE,
        messages=builder.messages,
        session_id=build_session_id(SOURCE, header.get("agentId")),
        title=None if header.get("name") == "New Agent" else header.get("name"),
        cwd=cwd or convert_uri_to_path(workspace_uri),
        started_at=parse_time(header.get("createdAt")),
    )


def _read_header(database: Database) -> Record:
    """Return the session's metadata, which is stored as hex-encoded JSON."""
    cell = database.find_row("meta", "key", "0").get("value")
    if isinstance(cell, str | bytes):
        with suppress(ValueError):
            cell = bytes.fromhex(cell)
    return database.decode_object(cell)


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[offset : offset + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, offset + index + 1
    return 0, len(data)


def _read_fields(database: Database, blob_id: str) -> _Fields:
    """Return the length-delimited fields of the protocol buffer `blob_id`, by field number."""
    data = database.find_row("blobs", "id", blob_id).get("data")
    fields: _Fields = {}
    offset = 0
    while isinstance(data, bytes) and offset < len(data):
        tag, offset = _read_varint(data, offset)
        if (wire_type := tag & 7) not in (0, 2):
            offset += _FIXED_SIZE_BY_WIRE_TYPE.get(wire_type, len(data))
            continue
        value, offset = _read_varint(data, offset)
        if wire_type == 2:
            fields.setdefault(tag >> 3, []).append(data[offset : offset + value])
            offset += value
    return fields


def _get_option(value: Any, *keys: str) -> Any:
    return get_nested(value, "providerOptions", "cursor", *keys)


def _find_model(message: Record) -> Any:
    names = (_get_option(value, "modelName") for value in (message, *filter_objects(message.get("content"))))
    return next(filter(None, names), None)


def _order_messages(database: Database, root: _Fields) -> Iterator[tuple[str, Record, bool]]:
    """Yield the key of each message, the message, and whether it was rewound.

    Equal messages share a blob. A message that `root` does not list keeps its position in row order.
    """
    messages: dict[str, Record] = {}
    for row in database.run_query("SELECT id, data FROM blobs ORDER BY rowid"):
        with database.log.skip_malformed:
            if get_nested(message := decode_embedded_json(row["data"]), "role"):
                messages[str(row["id"])] = message
    listed_ids, archived_ids = (
        [
            blob_id
            for fields in lists
            for item in fields.get(_MESSAGES_FIELD, ())
            if (blob_id := item.hex()) in messages
        ]
        for lists in ([root], [_read_fields(database, item.hex()) for item in root.get(_ARCHIVES_FIELD, ())])
    )
    summary_indexes = [
        index for index, blob_id in enumerate(listed_ids) if _get_option(messages[blob_id], "isSummary")
    ]
    archive_index = summary_indexes[0] if summary_indexes else 0
    listed_ids[archive_index:archive_index] = archived_ids
    row_numbers = {blob_id: number for number, blob_id in enumerate(messages)}
    unlisted_ids = deque(sorted(messages.keys() - listed_ids, key=row_numbers.__getitem__))
    occurrence_counts: Counter[str] = Counter()
    for blob_id in listed_ids:
        while unlisted_ids and row_numbers[unlisted_ids[0]] < row_numbers[blob_id]:
            message = messages[unlisted_id := unlisted_ids.popleft()]
            # Without an archive, a summary may have replaced the message.
            is_replaced = (summary_indexes and not archived_ids) or _get_option(message, "isSummary")
            yield unlisted_id[:16], message, not is_replaced and message["role"] != "system"
        repeat_count = occurrence_counts[blob_id]
        occurrence_counts[blob_id] += 1
        yield blob_id[:16] + (f"-{repeat_count}" if repeat_count else ""), messages[blob_id], False
    yield from ((blob_id[:16], messages[blob_id], False) for blob_id in unlisted_ids)


def _add_message(builder: SessionBuilder, message: Record) -> None:
    if _get_option(message, "isSummary"):
        builder.add_summary(extract_text(message.get("content")))
    elif message["role"] == "user":
        add_user_turn(builder, message.get("content"))
    else:
        for block in filter_objects(message.get("content")) or [{"text": message.get("content")}]:
            if block.get("type") == "tool-call":
                builder.add_tool_call(block.get("toolName"), block.get("args"), block.get("toolCallId"))
            elif block.get("type") == "tool-result":
                _add_result(builder, block, _get_option(message, "highLevelToolCallResult"))
            else:
                builder.add_turn(message["role"], block)


def _add_result(builder: SessionBuilder, block: Record, status: Any) -> None:
    """Add the result `block`. The only key of `status["output"]` names the outcome."""
    call_id, outcomes = block.get("toolCallId"), get_nested(status, "output")
    success = get_nested(outcomes, "success")
    details = success or get_nested(outcomes, "failure")
    is_refused = any(get_nested(outcomes, name) is not None for name in ("rejected", "permissionDenied"))
    milliseconds = get_nested(details, "executionTime")
    calls = builder.get_calls(call_id)
    answers = format_answers(calls and decode_embedded_json(calls[-1].arguments), success)
    builder.record_patch(call_id, get_nested(success, "diffString"))
    builder.add_tool_result(
        "" if answers else block.get("result") or block.get("experimental_content"),
        call_id,
        is_error=block.get("isError") or get_nested(status, "isError") or get_nested(outcomes, "error"),
        tool=block.get("toolName"),
        exit_code=get_nested(details, "exitCode"),
        interrupted=get_nested(outcomes, "timeout") is not None or get_nested(details, "aborted"),
        refused=is_refused,
        duration_seconds=milliseconds / 1000 if type(milliseconds) is int and milliseconds < 2**53 else None,
    )
    builder.add_user_answer(answers)
