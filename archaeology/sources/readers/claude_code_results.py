"""Claude Code's tool results, combined with their structured form in `toolUseResult`."""

from pathlib import Path
from typing import Any

from archaeology.sources.authorship import split_trailing_reminders
from archaeology.sources.builder import SessionBuilder
from archaeology.sources.decoding import decode_json
from archaeology.sources.models import Change, Message, format_exit_status
from archaeology.sources.readers.claude_code_queue import split_delivered_prompts
from archaeology.sources.readers.claude_code_records import Line, ToolUseResult
from archaeology.sources.readers.claude_code_spills import is_spilled_output, read_spilled_output
from archaeology.sources.records import Record, extract_text, filter_objects, get_nested
from archaeology.sources.tool_results import extract_output, parse_result_notices, set_result_status
from archaeology.text import strip_control_characters

ANSWERED_TEXT = "The user answered the questions."
_NO_DETAILS = ToolUseResult()
_CHANGE_BY_TYPE: dict[str, Change] = {"create": "create", "update": "edit"}
_INTERRUPTION_KINDS = ("interrupted", "cancelled")  # Any other `toolDenialKind` is a refusal.
_BACKGROUND_NOTICES = ("Command running in background", "Command was manually backgrounded")


def get_result_details(line: Line, tool: str | None) -> ToolUseResult:
    """Return the `toolUseResult` of `line`. That of an MCP `tool` has no known meaning, and is ignored."""
    details = line.tool_use_result
    return details if isinstance(details, ToolUseResult) and "mcp__" not in (tool or "") else _NO_DETAILS


def add_result(builder: SessionBuilder, block: Record, line: Line, log_path: Path) -> Message:
    """Add and return the `tool_result` `block` of `line`, followed by any words of the user in it."""
    call_id = block.get("tool_use_id")
    calls = builder.get_calls(call_id)
    details = get_result_details(line, calls[-1].tool if calls else None)
    output, quoted_reminders = extract_output(block.get("content")), ""
    prompts: list[str] = []
    if "</system-reminder>" in output[-20:]:
        output, quoted_reminders, prompts = _split_reminders(output, details)
    if answers := details.answers and _format_answers(details):
        output, prompts = ANSWERED_TEXT, [answers, *prompts]
    result = builder.add_tool_result(output, call_id, is_error=block.get("is_error"), tool=block.get("name"))
    if result.action == "run":
        _set_command_status(result, output, block.get("is_error"), details)
    elif result.action == "edit" and details is not _NO_DETAILS:
        change = _CHANGE_BY_TYPE.get(str(details.type))
        builder.record_patch(call_id, _format_patch(details.structured_patch), change)
    elif details is not _NO_DETAILS:
        milliseconds = details.duration_ms or details.total_duration_ms
        is_valid = type(milliseconds) in (int, float) and milliseconds < 2**53
        set_result_status(
            result, duration_seconds=milliseconds / 1000 if is_valid else details.duration_seconds
        )
    if line.tool_denial_kind:
        result.is_error, result.interrupted = True, line.tool_denial_kind in _INTERRUPTION_KINDS
        result.refused = not result.interrupted
    if quoted_reminders:
        result.text += strip_control_characters(quoted_reminders)
    if is_spilled_output(output) and (
        full_output := read_spilled_output(output, log_path) or _decode_recorded_output(details)
    ):
        result.text += "\n" + strip_control_characters(full_output)
    for prompt in prompts:
        builder.add_user_answer(prompt)
    return result


def _decode_recorded_output(details: ToolUseResult) -> str:
    """Return the tool's own output, without the harness's additions. It may be truncated."""
    try:
        return extract_text(
            [decode_json(bytes(raw)) for raw in (details.stdout, details.content, details.file)]
        )
    except ValueError, RecursionError:
        return ""


def _split_reminders(output: str, details: ToolUseResult) -> tuple[str, str, list[str]]:
    """Return `output` without two kinds of trailing reminder: the tool's own text, and queued prompts."""
    text, reminders = split_trailing_reminders(output)
    quoted_reminders = ""
    if b"</system-reminder>" in b"".join((details.stdout, details.content)):
        _, recorded_reminders = split_trailing_reminders(_decode_recorded_output(details).rstrip())
        quoted_reminders = recorded_reminders if reminders.startswith(recorded_reminders) else ""
    reminders, prompts = split_delivered_prompts(reminders.removeprefix(quoted_reminders))
    return text + reminders.lstrip(), quoted_reminders, prompts


def _format_answers(details: ToolUseResult) -> str:
    """Return the user's answer to each question, and any note attached to it, on separate lines."""
    texts = []
    for question, answer in details.answers.items() if isinstance(details.answers, dict) else ():
        note = get_nested(details.annotations, question, "notes")
        texts += [answer] if note == answer else [answer, note]
    return extract_text(texts)


def _format_patch(hunks: Any) -> str:
    lines = []
    for hunk in filter_objects(hunks):
        old_range, new_range = (
            f"{hunk.get(f'{side}Start')},{hunk.get(f'{side}Lines')}" for side in ("old", "new")
        )
        lines.append(f"@@ -{old_range} +{new_range} @@")
        if isinstance(hunk_lines := hunk.get("lines"), list):
            lines += [line for line in hunk_lines if isinstance(line, str)]
    return "\n".join(lines)


def _set_command_status(result: Message, output: str, is_error: Any, details: ToolUseResult) -> None:
    if details.interrupted:
        set_result_status(result, interrupted=True)
    elif is_error is False or (not is_error and details.interrupted is False):
        if result.exit_code:  # The command printed a status line, but did not fail.
            result.text = (
                result.text if output.startswith(format_exit_status(result.exit_code)) else result.output
            )
            result.is_error = result.interrupted = result.refused = False
            parse_result_notices(result)
        # `returnCodeInterpretation` explains a non-zero code that is no failure, such as grep's 1.
        is_unknown = details.background_task_id or details.return_code_interpretation
        result.exit_code = None if is_unknown or output.startswith(_BACKGROUND_NOTICES) else 0
    if pull_request := details.git_operation and get_nested(details.git_operation, "pr"):
        url = get_nested(pull_request, "url")
        if get_nested(pull_request, "action") == "created" and isinstance(url, str) and url.isprintable():
            result.pull_request_url = url
