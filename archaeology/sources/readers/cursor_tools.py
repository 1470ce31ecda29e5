"""The tool calls of Cursor's editor. Their results are protocol buffers as JSON, which omits zero values."""

import re
from collections.abc import Callable
from difflib import unified_diff
from typing import Any

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.decoding import decode_embedded_json
from archaeology.sources.records import Record, extract_text, filter_objects, get_first_value, get_nested
from archaeology.sources.tool_calls import classify_tool

_SIGN_BY_LINE_TYPE = {"added": "+", "removed": "-"}
_ERROR_KEYS = ("modelVisibleErrorMessage", "clientVisibleErrorMessage")


def add_editor_tool_call(
    builder: SessionBuilder, call: Record, read_content: Callable[[Any], str | None]
) -> None:
    """Add a bubble's `toolFormerData`. `read_content` returns the stored version of a file by its key."""
    call_id, output = call.get("toolCallId"), decode_embedded_json(call.get("result"))
    result = output if isinstance(output, dict) else {}
    arguments = _decode_arguments(call)
    builder.add_tool_call(call["name"], arguments, call_id)
    if classify_tool(str(call["name"])) == "edit":
        is_new_file = result.get("fileWasCreated") or (
            result.get("afterContentId") and not result.get("beforeContentId")
        )
        builder.record_patch(
            call_id, _find_diff(call, result, read_content), "create" if is_new_file else None
        )
    if answers := format_answers(arguments, result):
        builder.add_tool_result("", call_id)
        builder.add_user_answer(answers)
        return
    error = decode_embedded_json(call.get("error"))
    error = (isinstance(error, dict) and get_first_value(error, _ERROR_KEYS)) or error
    status, end_reason = call.get("status"), str(result.get("endedReason"))
    is_refused = bool(result.get("rejected")) or call.get("userDecision") == "rejected"
    is_interrupted = not is_refused and (status == "cancelled" or end_reason.endswith(("ABORTED", "TIMEOUT")))
    exit_code = result.get("exitCodeV2", result.get("exitCode"))
    if is_refused or is_interrupted or result.get("isRunningInBackground"):
        exit_code = exit_code or None
    elif exit_code is None and end_reason.endswith("COMPLETED"):
        exit_code = 0
    if output or error or is_refused or status in ("completed", "cancelled", "error"):
        builder.add_tool_result(
            (result.get("output") if "endedReason" in result else output) or error,
            call_id,
            is_error=not is_refused and (status == "error" or error or end_reason.endswith("FAILED")),
            exit_code=exit_code,
            interrupted=is_interrupted,
            refused=is_refused,
        )


def format_answers(arguments: Any, result: Any) -> str:
    """Return the labels that the user selected and the text that they typed in an `ask_question` call."""
    labels = {
        (str(question.get("id")), str(option.get("id"))): extract_text(option.get("label"))
        for question in filter_objects(get_nested(arguments, "questions"))
        for option in filter_objects(question.get("options"))
    }
    lines = []
    for answer in filter_objects(get_nested(result, "answers")):
        option_ids = answer.get("selectedOptionIds")
        for option_id in option_ids if isinstance(option_ids, list) else ():
            lines.append(labels.get((str(answer.get("questionId")), str(option_id)), ""))
        lines.append(extract_text(answer.get("freeformText")))
    return "\n".join(filter(None, lines))


def remove_sign_padding(diff: str) -> str:
    """Remove the space that Cursor's older edit tools insert between each line's sign and its text."""
    return diff if re.search(r"(?m)^[-+][^ \n]", diff) else re.sub(r"(?m)^([-+ ]) ", r"\1", diff)


def _decode_arguments(call: Record) -> Any:
    """Return the model's arguments, or else the editor's `params`, which alone hold a streamed edit."""
    parameters = decode_embedded_json(call.get("params"))
    if content := extract_text(get_nested(parameters, "streamingContent")):
        key = "patch" if content.startswith(("@@", "*** Begin Patch")) else "content"
        return {"path": parameters.get("relativeWorkspacePath"), key: content}
    return decode_embedded_json(call.get("rawArgs")) or parameters


def _find_diff(call: Record, result: Record, read_content: Callable[[Any], str | None]) -> str:
    if chunks := filter_objects(get_nested(result, "diff", "chunks")):
        diffs = (extract_text(chunk.get("diffString")) for chunk in chunks)
        return "\n".join(
            diff if diff.startswith(("@@", "--- ")) else f"@@\n{remove_sign_padding(diff)}" for diff in diffs
        )
    if diff := extract_text(result.get("diffString")):
        return diff
    if lines := filter_objects(get_nested(call, "additionalData", "precomputedDiff", "lines")):
        return "\n".join(
            _SIGN_BY_LINE_TYPE.get(str(line.get("type")), " ") + extract_text(line.get("content"))
            for line in lines
        )
    old_text = read_content(result["beforeContentId"]) if result.get("beforeContentId") else ""
    new_text = read_content(result.get("afterContentId"))
    if old_text is None or new_text is None:
        return ""
    return "\n".join(unified_diff(old_text.splitlines(), new_text.splitlines(), "old", "new", lineterm=""))
