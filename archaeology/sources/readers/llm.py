"""Simon Willison's llm: threads of shared messages from version 0.32, and rows of responses before it."""

from collections.abc import Iterator
from itertools import chain, islice, takewhile
from typing import Any

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.database import Database
from archaeology.sources.decoding import decode_embedded_json
from archaeology.sources.models import Session
from archaeology.sources.naming import build_session_id
from archaeology.sources.readers.provider_usage import record_provider_usage
from archaeology.sources.records import Record, extract_text, filter_objects, get_first_value, require_string
from archaeology.sources.trees import find_root_path

SOURCE = "llm"

_MODEL_KEYS = ("resolved_model", "model")


def read_sessions(database: Database) -> Iterator[Session]:
    turn_ids = _group_row_ids(database, "turns", "thread_id")
    response_ids = _group_row_ids(database, "responses", "conversation_id")
    migrated_ids = set(chain.from_iterable(turn_ids.values()))
    links = database.run_query("SELECT hash, parent_hash FROM messages") if turn_ids else ()
    parents = {row["hash"]: row["parent_hash"] for row in links}
    for native_id in response_ids | turn_ids:
        with database.log.skip_malformed:
            builder = SessionBuilder()
            thread = database.find_row("threads", "id", native_id)
            legacy_ids = [row_id for row_id in response_ids.get(native_id, ()) if row_id not in migrated_ids]
            _add_responses(database, builder, legacy_ids)
            if native_id in turn_ids:
                turns = [database.find_row("turns", "id", turn_id) for turn_id in turn_ids[native_id]]
                _add_thread(database, builder, thread, turns, parents)
            yield Session(
                source=SOURCE,
                messages=builder.messages,
                session_id=build_session_id(SOURCE, native_id),
                title=(thread or database.find_row("conversations", "id", native_id)).get("name"),
                forked_from=build_session_id(SOURCE, thread.get("forked_from")),
            )


def _group_row_ids(database: Database, table: str, column: str) -> dict[Any, list[Any]]:
    """Return the ids of `table` by `column`, oldest first. A row with a null `column` is its own group."""
    if table not in database.tables:
        return {}
    groups: dict[Any, list[Any]] = {}
    for row in database.run_query(f"SELECT id, {column} FROM {table} ORDER BY id"):
        groups.setdefault(row[column] or row["id"], []).append(row["id"])
    return groups


def _add_responses(database: Database, builder: SessionBuilder, response_ids: list[Any]) -> None:
    system_prompts = {""}  # Each response may repeat the system prompt.
    for response_id in response_ids:
        response = database.find_row("responses", "id", response_id)
        builder.start_record(
            response_id, response.get("datetime_utc"), get_first_value(response, _MODEL_KEYS)
        )
        system_fragments = _read_linked_fragments(database, "system_fragments", response_id)
        for text in (*system_fragments, extract_text(response.get("system"))):
            if text not in system_prompts:
                system_prompts.add(text)
                builder.add_context(text)
        for result in database.find_rows("tool_results", "response_id", response_id):
            _add_result(builder, result.get("name"), result)
        for text in _read_linked_fragments(database, "prompt_fragments", response_id):
            builder.add_message("system", "note", text)
        builder.add_turn("user", response.get("prompt"))
        builder.add_thinking(extract_text(response.get("reasoning")))
        builder.add_turn("assistant", response.get("response"))
        for call in database.find_rows("tool_calls", "response_id", response_id):
            builder.add_tool_call(call.get("name"), call.get("arguments"), call.get("tool_call_id"))
        _record_usage(builder, response)


def _add_result(builder: SessionBuilder, tool: Any, result: Record) -> None:
    output, exception = get_first_value(result, ("output", "exception", "text")), result.get("exception")
    call_id = result.get("tool_call_id") or _find_unanswered_call(builder, tool)
    is_refused = bool(exception) and extract_text(output).startswith("Cancelled: ")
    builder.add_tool_result(output, call_id, is_error=exception, tool=tool, refused=is_refused)


def _find_unanswered_call(builder: SessionBuilder, tool: Any) -> str | None:
    """Return the id of the latest reply's first call of `tool` without a result. Some plugins set no ids."""
    recent = list(takewhile(lambda message: message.kind == "tool_result", reversed(builder.messages)))
    answered_ids = {message.call_id for message in recent}
    calls = takewhile(
        lambda message: message.role == "assistant", islice(reversed(builder.messages), len(recent), None)
    )
    call_ids = [call.call_id for call in calls if call.tool == tool and call.call_id not in answered_ids]
    return call_ids[-1] if call_ids else None


def _record_usage(builder: SessionBuilder, row: Record) -> None:
    """Record the tokens of a turn or response. `token_details` holds the provider's own cache counts."""
    details = decode_embedded_json(row.get("token_details"))
    usage = (details if isinstance(details, dict) else {}) | row
    record_provider_usage(builder, usage, get_first_value(row, _MODEL_KEYS))


def _add_thread(
    database: Database, builder: SessionBuilder, thread: Record, turns: list[Record], parents: dict[Any, Any]
) -> None:
    leaf = thread.get("tip_message_hash") or turns[-1].get("tip_message_hash")
    active_hashes = set(find_root_path(parents, leaf))
    # A conversation started before 0.32 continues with its old messages replayed as history.
    history = find_root_path(parents, turns[0].get("parent_message_hash"))[:-1] if builder.messages else []
    seen_hashes = set(history)
    for turn in turns:
        timestamp, model = turn.get("datetime_utc"), get_first_value(turn, _MODEL_KEYS)
        for message_hash in find_root_path(parents, turn.get("tip_message_hash")):
            if message_hash in seen_hashes:
                continue
            seen_hashes.add(message_hash)
            key = require_string(message_hash)[-16:]
            builder.start_record(key, timestamp, model, abandoned=message_hash not in active_hashes)
            role = database.find_row("messages", "hash", message_hash).get("role")
            for part in database.find_rows("parts", "message_hash", message_hash, order_by="position"):
                with database.log.skip_malformed:
                    _add_part(database, builder, role, part)
        _record_usage(builder, turn)


def _add_part(database: Database, builder: SessionBuilder, role: Any, part: Record) -> None:
    part_type, tool = require_string(part.get("type")), part.get("tool_name")
    payload = database.decode_object(part.get("payload"))
    if part_type == "tool_call":
        builder.add_tool_call(tool, payload.get("arguments"), payload.get("tool_call_id"))
    elif part_type == "tool_result":
        _add_result(builder, tool, part | payload)
    elif references := filter_objects(payload.get("text_ref")):
        _add_referenced_text(database, builder, role, references)
    else:
        builder.add_turn(role, {"type": part_type, "text": part.get("text") or payload.get("text")})


def _add_referenced_text(
    database: Database, builder: SessionBuilder, role: Any, references: list[Record]
) -> None:
    """Add text that includes fragments. A fragment is an attached file or page, not the user's words."""
    literals = [extract_text(reference.get("literal")) for reference in references]
    builder.add_turn(role, "".join(literals))
    for reference in references:
        text = _read_fragment(database, reference.get("fragment"))
        builder.add_message("system", "note" if role == "user" else "context", text)


def _read_linked_fragments(database: Database, table: str, response_id: Any) -> list[str]:
    links = database.find_rows(table, "response_id", response_id, order_by="rowid")
    return [_read_fragment(database, link.get("fragment_id")) for link in links]


def _read_fragment(database: Database, fragment_id: Any) -> str:
    return extract_text(database.find_row("fragments", "id", fragment_id))
