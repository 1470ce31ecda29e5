"""Gemini CLI: one JSON object, or a JSONL log of changes to it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.decoding import decode_embedded_json
from archaeology.sources.io import LogFile
from archaeology.sources.models import Session
from archaeology.sources.naming import build_session_id
from archaeology.sources.readers.gemini_history import ACKNOWLEDGEMENTS, ChatHistory, extract_visible_text
from archaeology.sources.records import (
    Record,
    extract_text,
    filter_objects,
    get_nested,
    require_object,
    to_token_count,
)
from archaeology.sources.sidecars import read_sidecar_json, read_sidecar_text
from archaeology.sources.times import parse_time
from archaeology.sources.tool_results import extract_output

SOURCE = "gemini-cli"

_REFERENCED_FILES_HEADER = "--- Content from referenced files ---"
_BARE_COMMAND = re.compile(r"[/?][\w-]*")
_INJECTED_PREFIXES = (
    *("System: Please continue.", "This is the Gemini CLI. We are setting up the context"),
    *("Here is the user's editor context", "Here is a summary of changes in the user's editor context"),
)
_UNTRUSTED_WRAPPER = re.compile(r"<untrusted_context>\n(.*)\n</untrusted_context>", re.DOTALL)
_SHELL_HEADER = re.compile(r"(?:Command: (?s:.*?)\nDirectory: .*\n)?Output: (?:\(empty\)$)?", re.MULTILINE)
_SHELL_FIELD = re.compile(r"(Exit Code|Signal|Background PIDs|Process Group PGID|Error(?=: \(none\))): (.*)")
_EXIT_CODE = re.compile(r"-?[0-9]{1,10}")
_SHELL_CANCELLATION = ("Command was cancelled", "Command was automatically cancelled")
_REFUSAL = re.compile(r"User (?:denied|did not allow)|denied by policy|\ATool execution blocked")
_PLAN_FEEDBACK = re.compile(r"Plan rejected\.( User feedback: (.*))\n\nThe plan is stored at", re.DOTALL)
_PROJECT_HASH_LENGTH = 64  # Older versions name a project's directory by a hash.


def read_sessions(log: LogFile) -> Iterator[Session]:
    history = ChatHistory()
    for record in log.iter_records():
        with log.skip_malformed:
            if not history.apply_record(record):
                log.diagnostics.unknown_records += 1
    header = history.header
    is_subagent = header.get("kind") == "subagent"
    builder = SessionBuilder(prompt_role="agent" if is_subagent else "user")
    calls = (
        call for message in history.messages.values() for call in filter_objects(message.get("toolCalls"))
    )
    seen_parts = {
        (name, str(call.get("id"))) for call in calls for name in ("functionCall", "functionResponse")
    }
    for key, message in history.messages.items():
        with log.skip_malformed:
            timestamp, model = message.get("timestamp"), message.get("model")
            builder.start_record(message.get("id"), timestamp, model, abandoned=key in history.abandoned_keys)
            if key in history.summary_keys:
                builder.add_summary(extract_visible_text(message.get("content")))
            else:
                _add_message(builder, message)
                _add_function_parts(builder, message, seen_parts)
    directory = log.path.parent
    is_nested = directory.parent.name == "chats"
    chats_directory = directory.parent if is_nested else directory
    project_directory = chats_directory.parent if chats_directory.name == "chats" else None
    cwd = _read_project_root(project_directory) if project_directory else None
    project = project_directory.name if project_directory and not cwd else ""
    yield Session(
        source=SOURCE,
        messages=builder.messages,
        session_id=build_session_id(SOURCE, header.get("sessionId")),
        title=header.get("summary"),
        cwd=cwd,
        project=None if len(project) == _PROJECT_HASH_LENGTH else project,
        parent_id=build_session_id(SOURCE, directory.name) if is_subagent and is_nested else None,
        started_at=parse_time(header.get("startTime")),
    )


def _add_message(builder: SessionBuilder, message: Record) -> None:
    message_type = message.get("type")
    text = extract_visible_text(message.get("displayContent") or message.get("content"))
    if message_type == "user":
        prompt, _, file_contents = text.partition(_REFERENCED_FILES_HEADER)
        is_injected = _BARE_COMMAND.fullmatch(prompt.strip()) or prompt.startswith(_INJECTED_PREFIXES)
        builder.add_turn("system" if is_injected else "user", prompt)
        builder.add_context(file_contents)
    elif message_type in ("gemini", "model") and text not in ACKNOWLEDGEMENTS:
        thoughts = filter_objects(message.get("thoughts"))
        builder.add_thinking(
            extract_text([[thought.get("subject"), thought.get("description")] for thought in thoughts])
            or extract_text([part for part in filter_objects(message.get("content")) if part.get("thought")])
        )
        builder.add_reply(text)
        for call in filter_objects(message.get("toolCalls")):
            builder.add_tool_call(call.get("name"), call.get("args"), call.get("id"))
            _add_tool_result(builder, call)
        if tokens := require_object(message.get("tokens") or {}):
            output_tokens = to_token_count(tokens.get("output")) + to_token_count(tokens.get("thoughts"))
            input_tokens = to_token_count(tokens.get("input")) + to_token_count(tokens.get("tool"))
            usage = {**tokens, "input": input_tokens, "output": output_tokens}
            keys = ("input", "output", "cached")
            builder.record_usage(usage, keys, input_includes_cache=True, model=message.get("model"))
    elif message_type == "error":
        builder.add_api_error(text)
    else:
        builder.add_context(text)


def _add_function_parts(builder: SessionBuilder, message: Record, seen_parts: set[tuple[str, str]]) -> None:
    """Add the calls and results that only the content of `message` records, as in a loaded checkpoint."""
    for part in filter_objects(message.get("content")):
        name = "functionCall" if "functionCall" in part else "functionResponse"
        call_id = get_nested(part, name, "id")
        if call_id and (name, str(call_id)) not in seen_parts:
            seen_parts.add((name, str(call_id)))
            if name == "functionCall":
                builder.add_tool_call(part[name].get("name"), part[name].get("args"), call_id)
            else:
                _add_tool_result(builder, part[name] | {"result": [part]})


def _add_tool_result(builder: SessionBuilder, call: Record) -> None:
    call_id, tool, status = call.get("id"), call.get("name"), call.get("status")
    parts = filter_objects([part.get("functionResponse") for part in filter_objects(call.get("result"))])
    # After a resume, `result` holds the responses to all calls of the turn.
    own_parts = [part for part in parts if part.get("id") == call_id] or parts
    responses = [part.get("response") for part in own_parts]
    display = call.get("resultDisplay")
    text = extract_output(responses if any(responses) else display or call.get("result"))
    text = wrapper[1] if (wrapper := _UNTRUSTED_WRAPPER.fullmatch(text)) else text
    is_error = status == "error" or any(get_nested(response, "error") for response in responses)
    if not (any(responses) or text or is_error or status == "cancelled"):
        return
    refused = bool(is_error and _REFUSAL.search(text))
    fields: Record = {"refused": refused, "interrupted": status == "cancelled" and not refused}
    answer = ""
    if tool == "run_shell_command" and not is_error:
        text = _parse_shell_output(text, fields)
    elif tool == "ask_user" and isinstance(
        answers := get_nested(decode_embedded_json(text), "answers"), dict
    ):
        text, answer = "", extract_text(list(answers.values()))
    elif tool == "exit_plan_mode" and text.startswith("Plan rejected."):
        fields["refused"] = True
        if feedback := _PLAN_FEEDBACK.match(text):
            text, answer = text.replace(feedback[1], "", 1), feedback[2]
    _record_edit(builder, call_id, display, text)
    builder.add_tool_result(text, call_id, is_error=is_error, tool=tool, **fields)
    builder.add_user_answer(answer)


def _parse_shell_output(text: str, fields: Record) -> str:
    """Return the command's own output in `text`, and add its `exit_code` or interruption to `fields`."""
    values: dict[str, str] = {}
    while (field := _SHELL_FIELD.fullmatch(text, text.rfind("\n") + 1)) and field[1] not in values:
        values[field[1]], text = field[2], text[: max(field.start() - 1, 0)]
    header = _SHELL_HEADER.match(text)
    if values.get("Signal", "0") not in ("0", "(none)") or text.startswith(_SHELL_CANCELLATION):
        fields["interrupted"] = True
    elif (header or values) and _EXIT_CODE.fullmatch(exit_code := values.get("Exit Code", "0")):
        fields["exit_code"] = int(exit_code)  # Newer versions omit a zero.
    return text[header.end() :] if header else text


def _record_edit(builder: SessionBuilder, call_id: Any, display: Any, output: str) -> None:
    if diff := get_nested(display, "fileDiff"):
        is_new = display.get("isNewFile", not display.get("originalContent"))
        builder.record_patch(call_id, diff, "create" if is_new else "edit")
    elif output.startswith("Successfully overwrote"):
        builder.record_patch(call_id, None, "edit")


def _read_project_root(project_directory: Path) -> str | None:
    if root := read_sidecar_text(project_directory / ".project_root").strip():
        return root
    projects = get_nested(read_sidecar_json(project_directory.parent.parent / "projects.json"), "projects")
    names_by_root = projects if isinstance(projects, dict) else {}
    return next((root for root, name in names_by_root.items() if name == project_directory.name), None)
