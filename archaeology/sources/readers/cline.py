"""Cline: a session's messages file, or a legacy task's API history. Each has a sidecar."""

import re
from collections.abc import Iterator
from typing import Any

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.decoding import decode_embedded_json
from archaeology.sources.io import LogFile
from archaeology.sources.models import Session
from archaeology.sources.naming import build_session_id
from archaeology.sources.records import Record, extract_text, filter_objects, get_first_value, get_nested
from archaeology.sources.sidecars import read_sidecar_json
from archaeology.sources.times import parse_time
from archaeology.sources.tool_results import extract_output, find_exit_code

SOURCE = "cline"

_USAGE_KEYS = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens")
_LEGACY_USAGE_KEYS = ("tokensIn", "tokensOut", "cacheReads", "cacheWrites")
_XML_ELEMENT = re.compile(r"^<(thinking|[a-z]+_[a-z_]+)>(.*?)</\1>", re.MULTILINE | re.DOTALL)
_XML_ARGUMENT = re.compile(r"<(\w+)>\n?(.*?)\n?</\1>", re.DOTALL)
_RESULT_HEADER = re.compile(r"\[(\w+)(?: (?:for|to) .*?)?\] Result:", re.DOTALL)
_USER_ELEMENT = re.compile(r"<(feedback|user_message|answer|task)>(.*?)</\1>", re.DOTALL)
_FEEDBACK_ELEMENT = re.compile(
    r"(?:The user| and) provided the following feedback:\s*<(feedback)>(.*?)</\1>", re.DOTALL
)
# The results of these tools hold only the user's response.
_DIALOG_TOOLS = (
    *("ask_followup_question", "ask_question", "attempt_completion"),
    *("plan_mode_respond", "plan_mode_response"),
)
_INJECTED_PREFIXES = ("# TODO LIST", "# task_progress", "[ERROR] You did")
_TURN_PREFIXES = (*_INJECTED_PREFIXES, "<environment_details>", "[TASK RESUMPTION]", "New instructions for")
_REFUSAL = re.compile(r"(?:The user|User) denied|Tool execution was cancelled because the user")
_INTERRUPTION = re.compile(r"timed out after \d|was aborted")
_LEGACY_SUCCESS = re.compile(r"Command executed successfully \(exit code 0\)")
_LEGACY_FAILURE = re.compile(r"Command failed with exit code (-?[0-9]{1,10})")


def read_sessions(log: LogFile) -> Iterator[Session]:
    if records := list(log.iter_records()):
        is_legacy = "messages" not in records[0]
        yield _build_legacy_session(log, records) if is_legacy else _build_session(log, records[0])


def _build_session(log: LogFile, record: Record) -> Session:
    sidecar = read_sidecar_json(log.path.with_name(log.path.name.replace(".messages.json", ".json")))
    manifest = sidecar if get_nested(sidecar, "session_id") else {}
    is_lead = record.get("agent") in ("lead", None)
    builder = SessionBuilder(prompt_role="user" if is_lead else "agent")
    for message in filter_objects(record["messages"]):
        with log.skip_malformed:
            model = get_nested(message, "modelInfo", "id") or manifest.get("model")
            builder.start_record(message.get("id"), message.get("ts"), model)
            _add_message(builder, message)
            builder.record_usage(message.get("metrics"), _USAGE_KEYS, input_includes_cache=True, model=model)
    native_id = record.get("sessionId") or manifest.get("session_id")
    metadata = manifest.get("metadata")
    is_automated = is_lead and get_nested(metadata, "sessionHistoryOrigin", "mode") == "automation"
    name = log.path.name.removesuffix(".messages.json")
    # A subagent's file is in the lead agent's directory, and may carry the lead's id.
    lead_id = None if is_lead else log.path.parent.name
    return Session(
        source=SOURCE,
        messages=builder.messages,
        session_id=build_session_id(SOURCE, native_id, *([] if is_lead or name == native_id else [name])),
        parent_id=build_session_id(SOURCE, lead_id) if lead_id != name else None,
        title=get_nested(metadata, "title"),
        branch=get_nested(metadata, "git", "branch"),
        repository_url=get_nested(metadata, "git", "url"),
        automation="Scheduled run" if is_automated else None,
        cwd=manifest.get("cwd"),
        started_at=parse_time(get_first_value(manifest, ("started_at", "created_at"))),
    )


def _build_legacy_session(log: LogFile, messages: list[Record]) -> Session:
    directory = log.path.parent
    tasks = filter_objects(read_sidecar_json(directory.parent.parent / "state" / "taskHistory.json"))
    task = next((task for task in tasks if task.get("id") == directory.name), {})
    ui_messages = filter_objects(read_sidecar_json(directory / "ui_messages.json"))
    requests = (ui_message for ui_message in ui_messages if ui_message.get("say") == "api_req_started")
    builder = SessionBuilder()
    request: Record = {}
    for message in messages:
        with log.skip_malformed:
            if message.get("role") == "user":  # Each user turn starts one request.
                request = next(requests, {})
            model = get_nested(message, "modelInfo", "modelId") or task.get("modelId")
            builder.start_record(None, message.get("ts") or request.get("ts"), model)
            _add_message(builder, message)
            if message.get("role") == "assistant":
                builder.record_usage(
                    decode_embedded_json(request.get("text")), _LEGACY_USAGE_KEYS, model=model
                )
    if not any(message.output_tokens for message in builder.messages):
        builder.record_usage(task, _LEGACY_USAGE_KEYS)
    # The directory's name is the task's id, which no file in it contains.
    native_id = directory.name if task or directory.parent.name == "tasks" else None
    return Session(
        source=SOURCE,
        messages=builder.messages,
        session_id=build_session_id(SOURCE, native_id),
        title=task.get("task"),
        cwd=task.get("cwdOnTaskInitialization"),
        started_at=parse_time(native_id) or parse_time(task.get("ts")),
        secondary=True,
    )


def _add_message(builder: SessionBuilder, message: Record) -> None:
    """Add `message`. Older versions wrote tool calls as XML in a reply, and results as user text."""
    role, content, metadata = message.get("role"), message.get("content"), message.get("metadata")
    if get_nested(metadata, "kind") == "compaction_summary":
        builder.add_summary(extract_text(content))
        return
    is_injected = role == "user" and get_nested(metadata, "displayRole") == "system"
    blocks = filter_objects(content) or [{"type": "text", "text": content}]
    for block in _merge_text_results(blocks) if role == "user" else blocks:
        block_type, text = block.get("type"), extract_text(block)
        if block_type == "tool_result":
            _add_tool_result(builder, block)
        elif is_injected or block_type == "file" or text.startswith("<environment_details>"):
            builder.add_context(text)
        elif block_type == "text" and role == "assistant":
            _add_xml_reply(builder, text)
        elif (
            block_type == "text"
            and not text.startswith("<user_input")
            and (element := _USER_ELEMENT.search(text))
        ):
            builder.add_context(text[: element.start()] + text[element.end() :])
            builder.add_prompt(element[2])
        else:
            builder.add_turn("system" if text.startswith(_INJECTED_PREFIXES) else role, block)
            arguments = block.get("input")
            if block.get("name") == "editor" and isinstance(arguments, dict):
                is_new = not arguments.keys() & {"command", "old_text", "insert_line"}
                builder.record_patch(block.get("id"), None, "create" if is_new else None)


def _merge_text_results(blocks: list[Record]) -> list[Record]:
    """Return `blocks`, with each result header and the text blocks after it as one `tool_result`."""
    merged_blocks: list[Record] = []
    result_texts: list[str] | None = None
    for block in blocks:
        text = extract_text(block)
        if block.get("type") == "image":
            continue
        if block.get("type") != "text" or text.startswith(_TURN_PREFIXES):
            result_texts = None
            merged_blocks.append(block)
        elif header := _RESULT_HEADER.match(text):
            result_texts = [text]
            merged_blocks.append({"type": "tool_result", "name": header[1], "content": result_texts})
        elif result_texts:
            result_texts.append(text)
        else:
            merged_blocks.append(block)
    return merged_blocks


def _add_tool_result(builder: SessionBuilder, block: Record) -> None:
    call_id, is_error = block.get("tool_use_id"), block.get("is_error")
    calls = builder.get_calls(call_id)
    tool = block.get("name") or (calls[-1].tool if calls else None)
    content = decode_embedded_json(block.get("content"))
    # A built-in tool returns `{query, result, error, success}` for each operation, even if it failed.
    items = filter_objects(content if isinstance(content, list) else [content])
    if operations := [item for item in items if "query" in item and "success" in item]:
        _add_operation_results(builder, operations, call_id, tool)
        return
    text = extract_output((is_error and get_nested(content, "error")) or block.get("content"))
    text = text[header.end() :] if (header := _RESULT_HEADER.match(text)) else text
    is_dialog = tool in _DIALOG_TOOLS
    pattern = _USER_ELEMENT if is_dialog else _FEEDBACK_ELEMENT
    answers, text = [answer for _, answer in pattern.findall(text)], pattern.sub("", text).strip()
    if tool == "ask_question" and not (answers or is_error):
        answers, text = [text], ""
    if is_dialog and not call_id:  # An XML call of a dialog tool is stored as a reply.
        builder.add_context(text)
    else:
        failure = _LEGACY_FAILURE.match(text)
        builder.add_tool_result(
            text,
            call_id,
            is_error=is_error or text.startswith("The tool execution failed"),
            tool=tool,
            exit_code=int(failure[1]) if failure else 0 if _LEGACY_SUCCESS.match(text) else None,
            refused=_REFUSAL.match(text),
        )
    for answer in answers:
        builder.add_user_answer(answer)


def _add_operation_results(
    builder: SessionBuilder, operations: list[Record], call_id: Any, tool: Any
) -> None:
    texts, errors = [], []
    for operation in operations:
        output, error = extract_output(operation.get("result")), extract_output(operation.get("error"))
        texts += [output, "" if error in output else error]
        if not operation["success"]:
            errors.append(error)
    exit_codes = (find_exit_code(error.removeprefix("Command failed: ")) for error in errors)
    exit_code = next(filter(None, exit_codes), None) if errors else 0
    builder.add_tool_result(
        texts,
        call_id,
        is_error=errors,
        tool=tool,
        exit_code=exit_code if tool == "run_commands" else None,
        interrupted=any(map(_INTERRUPTION.search, errors)),
    )


def _add_xml_reply(builder: SessionBuilder, text: str) -> None:
    offset = 0
    for element in _XML_ELEMENT.finditer(text):
        builder.add_reply(text[offset : element.start()])
        offset = element.end()
        arguments = dict(_XML_ARGUMENT.findall(element[2]))
        if element[1] == "thinking":
            builder.add_thinking(element[2])
        elif reply := get_first_value(arguments, ("result", "response", "question")):
            builder.add_reply(reply)
        elif arguments:
            builder.add_tool_call(element[1], arguments)
        else:
            builder.add_reply(element[0])
    builder.add_reply(text[offset:])
