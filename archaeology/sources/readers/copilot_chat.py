"""Copilot Chat in VS Code: one JSON object, or a JSONL log of changes to it."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.io import LogFile
from archaeology.sources.models import Session
from archaeology.sources.naming import (
    build_session_id,
    convert_uri_to_path,
    infer_project_name,
    read_workspace_directory,
)
from archaeology.sources.nesting import MAX_JSON_DEPTH
from archaeology.sources.records import (
    MalformedRecordError,
    Record,
    extract_text,
    filter_objects,
    get_first_value,
    get_nested,
    require_array,
    require_integer,
    require_object,
    to_token_count,
)
from archaeology.sources.times import parse_time
from archaeology.sources.tool_calls import classify_tool, infer_change

SOURCE = "copilot-chat"

_REPLACE_ALL, _SET, _EXTEND, _DELETE = range(4)
_TOTAL_KEYS = ("inputTokens", "outputTokens", "cachedTokens")
_REFUSED_CONFIRMATION_TYPES = (0, 5)  # Denied and Skipped.
_ACTIVITY_KINDS = ("thinking", "toolInvocationSerialized", "textEditGroup", "questionCarousel")
_FILE_LINK = re.compile(r"\[\]\((file://[^)#]+)")
_STRAY_FENCE = re.compile(r"(?:^|\n)(`{3,})\s*\n\1(?=\n|$)|\A\s*`{3,}\s*\n|\n`{3,}\s*\Z")


def read_sessions(log: LogFile) -> Iterator[Session]:
    chat: Record = {}
    for record in log.iter_records():
        with log.skip_malformed:
            if "kind" not in record or record["kind"] == _REPLACE_ALL:
                chat = require_object(record.get("v", record))
            else:
                _apply_change(chat, record)
    builder = SessionBuilder()
    for request in filter_objects(chat.get("requests")):
        with log.skip_malformed:
            _add_request(builder, request)
    log.diagnostics.ignored = chat.get("requests") == []  # The editor saves every chat panel that was opened.
    directory = log.path.parent
    yield Session(
        source=SOURCE,
        messages=builder.messages,
        session_id=build_session_id(SOURCE, chat.get("sessionId")),
        title=chat.get("customTitle"),
        cwd=read_workspace_directory(directory.parent) if directory.name == "chatSessions" else None,
        branch=get_nested(chat, "repoData", "localBranch"),
        repository_url=get_nested(chat, "repoData", "remoteUrl"),
        started_at=parse_time(chat.get("creationDate")),
    )


def _apply_change(chat: Record, change: Record) -> None:
    """Apply `change` to `chat`: `k` is the path, `v` the value, and `i` the length to truncate to."""
    if not 0 < len(path := require_array(change.get("k"))) <= MAX_JSON_DEPTH:
        raise MalformedRecordError(f"the path k of a change must have 1 to {MAX_JSON_DEPTH} keys")
    container: Any = chat
    for key in path[:-1]:
        container = _get_child(container, key)
    key = path[-1]
    if change["kind"] == _SET and isinstance(container, list) and key == len(container):
        container.append(None)
    old_value = _get_child(container, key)
    if change["kind"] == _SET:
        container[key] = change.get("v")
    elif change["kind"] == _EXTEND:
        length = None if change.get("i") is None else require_integer(change["i"])
        container[key] = require_array(old_value or [])[:length] + require_array(change.get("v") or [])
    elif change["kind"] == _DELETE:
        container[key] = None


def _get_child(container: object, key: object) -> Any:
    if isinstance(container, dict) and isinstance(key, str):
        return container.get(key)
    if isinstance(container, list) and isinstance(key, int) and 0 <= key < len(container):
        return container[key]
    raise MalformedRecordError("the path k of a change does not exist")


def _add_request(builder: SessionBuilder, request: Record) -> None:
    model, metadata = request.get("modelId"), get_nested(request, "result", "metadata")
    removal = request.get("shouldBeRemovedOnSend")  # Set by an undo. With `afterUndoStop`, it is partial.
    is_undone = bool(removal) and not get_nested(removal, "afterUndoStop")
    builder.start_record(request.get("requestId"), request.get("timestamp"), model, abandoned=is_undone)
    # The editor writes the text of a request that a button, such as "Try Again", or a terminal starts.
    is_generated = request.get("isSystemInitiated") or request.get("confirmation")
    builder.add_turn("system" if is_generated else "user", extract_text(request.get("message")))
    _add_response(builder, filter_objects(request.get("response")))
    builder.add_api_error(extract_text(get_nested(request, "result", "errorDetails", "message")))
    if model_totals := filter_objects(request.get("modelTotals")):
        for total in model_totals:
            builder.record_usage(total, _TOTAL_KEYS, input_includes_cache=True, model=total.get("model"))
    else:  # The request's own output count covers all its calls. Each other count is the last call's.
        usage = {
            "input": request.get("promptTokens") or get_nested(metadata, "promptTokens"),
            "output": request.get("completionTokens") or get_nested(metadata, "outputTokens"),
        }
        builder.record_usage(usage, ("input", "output"), model=model)


def _add_response(builder: SessionBuilder, items: list[Record]) -> None:
    """Add `items`, joining the prose fragments that each link to a file or symbol separates."""
    prose = ""
    created_paths: set[str | None] = set()
    for item in items:
        item_kind = item.get("kind")
        if item_kind in (None, "markdownContent"):
            prose += extract_text(item.get("value") or get_nested(item, "content", "value"))
        elif item_kind == "inlineReference":
            prose += f"`{_get_reference_name(item)}`"
        elif item_kind in _ACTIVITY_KINDS:
            builder.add_reply(_strip_stray_fences(prose))
            prose = ""
            _add_activity(builder, item, created_paths)
    builder.add_reply(_strip_stray_fences(prose))


def _get_reference_name(item: Record) -> str:
    reference = item.get("inlineReference")
    name = item.get("name") or get_first_value(require_object(reference), ("name", "path"))
    return infer_project_name(extract_text(name or get_nested(reference, "uri", "path"))) or ""


def _strip_stray_fences(prose: str) -> str:
    """Remove the fences that an edit, which is rendered inside a code block, leaves in adjacent prose."""
    return _STRAY_FENCE.sub("", prose) if prose.count("```") % 2 or not prose.strip("`\n ") else prose


def _add_activity(builder: SessionBuilder, item: Record, created_paths: set[str | None]) -> None:
    """Add `item`. `created_paths` has the files whose creation was announced, but not yet their content."""
    if item["kind"] == "thinking":
        builder.add_thinking(extract_text(item.get("value")))
    elif item["kind"] == "questionCarousel":
        _add_questions(builder, item)
    elif item["kind"] == "textEditGroup":
        groups = require_array(item.get("edits") or [])
        content = "".join(extract_text(edit) for group in groups for edit in filter_objects(group))
        path = extract_text(get_nested(item, "uri", "path"))
        builder.add_tool_call("edit", {"path": path, "content": content})
        if (created_path := convert_uri_to_path(quote(path, errors="replace"))) in created_paths:
            created_paths.remove(created_path)
            builder.record_patch(None, None, "create")
    elif classify_tool(tool := str(item.get("toolId"))) != "edit" or _is_refused(item):
        _add_tool_invocation(builder, item)
    elif infer_change(tool) == "create" and (link := _FILE_LINK.search(_get_label(item))):
        created_paths.add(convert_uri_to_path(link[1]))  # An applied edit follows as a textEditGroup.


def _add_questions(builder: SessionBuilder, item: Record) -> None:
    questions = filter_objects(item.get("questions"))
    texts = [_get_markdown(get_first_value(question, ("message", "title"))) for question in questions]
    builder.add_reply("\n".join(texts))
    if isinstance(answers := item.get("data"), dict) and not item.get("autoReply"):
        parts = [
            [answer.get(key) for key in ("selectedValue", "selectedValues", "freeformValue")]
            if isinstance(answer, dict)
            else answer
            for answer in answers.values()
        ]
        builder.add_user_answer(extract_text(parts))


def _get_markdown(value: Any) -> str:
    return extract_text(get_nested(value, "value") or value)


def _get_label(item: Record) -> str:
    return _get_markdown(get_first_value(item, ("pastTenseMessage", "invocationMessage")))


def _is_refused(item: Record) -> bool:
    confirmation = item.get("isConfirmed")  # A boolean in older versions.
    return confirmation is False or get_nested(confirmation, "type") in _REFUSED_CONFIRMATION_TYPES


def _add_tool_invocation(builder: SessionBuilder, item: Record) -> None:
    tool_data, result, label = item.get("toolSpecificData"), item.get("resultDetails"), _get_label(item)
    command_line = get_nested(tool_data, "commandLine")
    command = get_nested(command_line, "userEdited") or get_nested(command_line, "original")
    if command := command or get_nested(tool_data, "command"):
        arguments = {"command": command}
    elif link := _FILE_LINK.search(label):
        arguments = {"path": convert_uri_to_path(link[1])}
    else:
        arguments = {"": label}
    builder.add_tool_call(item.get("toolId"), arguments, item.get("toolCallId"))
    output = get_nested(tool_data, "terminalCommandOutput") or get_nested(result, "output")
    state, is_error = get_nested(tool_data, "terminalCommandState"), get_nested(result, "isError")
    exit_code, milliseconds = get_nested(state, "exitCode"), to_token_count(get_nested(state, "duration"))
    if output or is_error or exit_code is not None or _is_refused(item):
        builder.add_tool_result(
            output,
            item.get("toolCallId"),
            is_error=is_error,
            exit_code=exit_code,
            refused=_is_refused(item),
            duration_seconds=milliseconds / 1000 or None,
        )
