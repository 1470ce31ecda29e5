"""OpenCode: exports, the older storage directory and databases, which hold the same messages and parts."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.decoding import decode_embedded_json
from archaeology.sources.io import LogFile
from archaeology.sources.models import Change, Session
from archaeology.sources.naming import build_session_id
from archaeology.sources.records import (
    Record,
    extract_text,
    filter_objects,
    get_first_value,
    get_nested,
    require_object,
    to_token_count,
)
from archaeology.sources.sidecars import get_opencode_storage, read_sidecar_json
from archaeology.sources.times import parse_time
from archaeology.sources.tool_results import extract_output

if TYPE_CHECKING:
    from archaeology.sources.database import Database

SOURCE = "opencode"

_CHANGE_BY_TYPE: dict[str, Change] = {
    "add": "create",
    "added": "create",
    "delete": "delete",
    "deleted": "delete",
}
_REFUSAL = re.compile(r"(?:Error: )?The user (?:rejected permission|has specified a rule|dismissed)")
_REFUSAL_FEEDBACK = " with the following feedback: "
_INTERRUPTION = re.compile(
    r"\ATool execution (?:aborted|interrupted)"
    r"|<(?:bash|shell)_metadata>[^<]*(?:terminated command after|User aborted the command)"
)

type _Turn = tuple[Any, list[Record]]  # An unvalidated message, and its parts.


def read_sessions(source: Database | LogFile) -> Iterator[Session]:
    return _read_json(source) if isinstance(source, LogFile) else _read_database(source)


def _read_json(log: LogFile) -> Iterator[Session]:
    for record in log.iter_records():
        with log.skip_malformed:
            if "messages" in record:
                turns = (
                    (turn.get("info") or {}, filter_objects(turn.get("parts")))
                    for turn in filter_objects(record["messages"])
                )
                yield _build_session(log, require_object(record.get("info")), turns)
            elif storage_directory := get_opencode_storage(str(log.path.parent)):
                session = _build_session(
                    log, record, _iter_stored_turns(log, Path(storage_directory), record)
                )
                session.secondary = True  # An upgrade copies these files into the database and keeps them.
                yield session


def _iter_stored_turns(log: LogFile, storage_directory: Path, header: Record) -> Iterator[_Turn]:
    messages = _read_child_records(log, storage_directory / "message", header)
    messages.sort(key=lambda message: parse_time(get_nested(message, "time", "created")) or 0)
    for message in messages:
        yield message, _read_child_records(log, storage_directory / "part", message)


def _read_child_records(log: LogFile, directory: Path, parent: Record) -> list[Record]:
    """Return the JSON objects in the subdirectory of `directory` that is named by the id of `parent`."""
    # Only the id's last path component is used, which prevents traversal out of the storage directory.
    name = Path(str(parent.get("id")).replace("\0", "")).name
    paths = sorted((directory / name).glob("*.json"))
    records = filter_objects([read_sidecar_json(path) for path in paths])
    log.diagnostics.bad_lines += len(paths) - len(records)
    return records


def _read_database(database: Database) -> Iterator[Session]:
    """Yield the sessions of the 2.x tables, then those that only the 1.x tables hold."""
    seen_ids = set()
    for table, iter_turns in (("session_v2", _iter_v2_turns), ("session", _iter_v1_turns)):
        for row in database.iter_rows(table):
            with database.log.skip_malformed:
                if (native_id := row.get("id")) not in seen_ids:
                    header = {**row, "revert": decode_embedded_json(row.get("revert"))}
                    session = _build_session(database.log, header, iter_turns(database, native_id))
                    if session.messages:
                        seen_ids.add(native_id)
                    yield session


def _iter_v1_turns(database: Database, native_id: Any) -> Iterator[_Turn]:
    for row in database.find_rows("message", "session_id", native_id, order_by="time_created, id"):
        part_rows = database.find_rows("part", "message_id", row.get("id"), order_by="id")
        message = row | database.decode_object(row.get("data"))
        yield message, [database.decode_object(part_row.get("data")) for part_row in part_rows]


def _iter_v2_turns(database: Database, native_id: Any) -> Iterator[_Turn]:
    for row in database.find_rows("session_message", "session_id", native_id, order_by="seq"):
        data, message_type = database.decode_object(row.get("data")), row.get("type")
        if message_type == "assistant":
            parts = filter_objects(data.get("content"))
        elif message_type == "shell":
            state = {"input": data, "output": data.get("output"), "metadata": data}
            state |= {"status": data.get("status"), "time": data.get("time")}
            parts = [{"type": "tool", "tool": "shell", "state": state}]
        else:
            parts = [{"type": "text", "text": get_first_value(data, ("text", "summary"))}]
        yield data | row | {"role": message_type, "summary": message_type == "compaction"}, parts


def _build_session(log: LogFile, header: Record, turns: Iterable[_Turn]) -> Session:
    parent_id = get_first_value(header, ("parentID", "parent_id"))
    builder = SessionBuilder(prompt_role="agent" if parent_id else "user")
    first_reverted_id, is_reverted = get_nested(header, "revert", "messageID"), False
    for message, parts in turns:
        with log.skip_malformed:
            message_id = require_object(message).get("id")
            is_reverted = is_reverted or bool(first_reverted_id and message_id == first_reverted_id)
            _add_message(log, builder, message, parts, is_reverted=is_reverted)
    title = extract_text(header.get("title"))
    return Session(
        source=SOURCE,
        messages=builder.messages,
        session_id=build_session_id(SOURCE, header.get("id")),
        title=None if title.startswith(("New session - ", "Child session - ")) else title,
        cwd=header.get("directory"),
        parent_id=build_session_id(SOURCE, parent_id),
        forked_from=build_session_id(SOURCE, header.get("fork_session_id")),
        started_at=parse_time(get_nested(header, "time", "created") or header.get("time_created")),
    )


def _add_message(
    log: LogFile, builder: SessionBuilder, message: Record, parts: list[Record], *, is_reverted: bool
) -> None:
    timestamp = get_nested(message, "time", "created") or message.get("time_created")
    model = message.get("modelID") or get_nested(message, "model", "id")
    # The key is the message's id, because 2.x parts have none and a migration must preserve citations.
    builder.start_record(message.get("id"), timestamp, model, abandoned=is_reverted)
    for part in parts:
        with log.skip_malformed:
            _add_part(builder, message, part)
    if error := message.get("error"):
        error_message = get_nested(error, "data", "message") or get_nested(error, "message") or error
        builder.add_api_error(extract_text(error_message))
    is_summary = message.get("summary") is True
    summary = next(iter(builder.get_record_messages()), None) if is_summary else None
    # A message with several steps has the counts of only its last one.
    steps = [part for part in parts if part.get("type") == "step-finish" and part.get("tokens")]
    for step in steps if len(steps) > 1 else [message]:
        usage = _normalize_usage(require_object(step.get("tokens") or {}), message.get("providerID"))
        builder.record_usage(usage, ("input", "output", "read", "write"), message=summary, model=model)


def _normalize_usage(tokens: Record, provider: Any) -> Record:
    """Return the counts in `tokens` as one object, with reasoning counted once in `output`."""
    usage = tokens | require_object(tokens.get("cache") or {})
    # Before 1.4, `output` is the provider's count, which for OpenAI includes reasoning.
    if total := usage.get("total"):
        counts = (to_token_count(usage.get(key)) for key in ("input", "output", "read", "write"))
        includes_reasoning = total == sum(counts)
    else:
        includes_reasoning = provider == "openai"
    reasoning_tokens = 0 if includes_reasoning else to_token_count(usage.get("reasoning"))
    return usage | {"output": to_token_count(usage.get("output")) + reasoning_tokens}


def _add_part(builder: SessionBuilder, message: Record, part: Record) -> None:
    part_type = part.get("type")
    if part_type == "tool":
        _add_tool_part(builder, part)
    elif part_type == "subtask":
        builder.add_tool_call("task", part)
    elif part_type == "text" and message.get("summary") is True:
        builder.add_summary(extract_text(part))
    elif part_type in ("text", "reasoning"):
        is_injected = part.get("synthetic") or part.get("ignored")
        builder.add_turn("system" if is_injected else message.get("role"), part)


def _add_tool_part(builder: SessionBuilder, part: Record) -> None:
    state, call_id = require_object(part.get("state") or {}), get_first_value(part, ("callID", "id"))
    tool, status = get_first_value(part, ("tool", "name")), state.get("status")
    builder.add_tool_call(tool, state.get("input"), call_id)
    if status in ("pending", "streaming", "running"):
        return
    metadata = state["metadata"] if isinstance(state.get("metadata"), dict) else {}
    _record_edits(builder, call_id, metadata)
    error = extract_output(get_nested(state, "error", "message") or state.get("error"))
    error_type = get_nested(state, "error", "type")
    output = extract_output(get_first_value(state, ("output", "content")) or metadata.get("output"))
    refused = error_type == "permission.rejected" or _REFUSAL.match(error)
    answer = ""
    if refused:
        error, _, answer = error.partition(_REFUSAL_FEEDBACK)
    elif tool == "question" and isinstance(answers := metadata.get("answers"), list):
        output, answer = "", extract_text(answers)
    is_stopped = status in ("timeout", "killed") or error_type == "aborted"
    is_stopped = is_stopped or get_first_value(metadata, ("timeout", "interrupted")) is True
    has_no_exit_code = tool in ("bash", "shell") and metadata.get("exit") is None
    builder.add_tool_result(
        [output, error],
        call_id,
        is_error=status == "error" or tool == "invalid",
        exit_code=metadata.get("exit"),
        interrupted=is_stopped
        or _INTERRUPTION.match(error)
        or (has_no_exit_code and _INTERRUPTION.search(output)),
        refused=refused,
        duration_seconds=_compute_duration(state.get("time") or part.get("time")),
    )
    builder.add_user_answer(answer)


def _record_edits(builder: SessionBuilder, call_id: Any, metadata: Record) -> None:
    files = filter_objects(metadata.get("files"))
    for file in files:
        change = _CHANGE_BY_TYPE.get(str(get_first_value(file, ("type", "status"))))
        diff, path = get_first_value(file, ("patch", "diff")), get_first_value(file, ("filePath", "file"))
        builder.record_patch(call_id, diff, change, path)
    if not files and len(builder.get_calls(call_id)) == 1:
        builder.record_patch(call_id, metadata.get("diff"), "edit" if metadata.get("exists") else None)


def _compute_duration(times: Any) -> float | None:
    """Return the seconds between a call's start and end in `times`, which holds epoch milliseconds."""
    if not isinstance(times, dict):
        return None
    start = parse_time(get_first_value(times, ("start", "ran", "created")))
    end = parse_time(get_first_value(times, ("end", "completed")))
    return round(end - start, 3) if start and end else None
