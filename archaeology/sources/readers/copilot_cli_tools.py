"""Copilot CLI's tool calls: their results, their permission decisions and the user's answers."""

import re
from typing import Any

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.records import Record, extract_text, filter_objects, get_nested, require_scalar
from archaeology.sources.times import parse_time
from archaeology.sources.tool_results import extract_output

_ANSWER = re.compile(r"(User (?:responded|selected)): ?(.*)", re.DOTALL)
_FILE_DIFF = re.compile(r"^diff --git a/.* b(/.*)\n((?:(?!diff --git ).*\n?)*)", re.MULTILINE)
_RUNNING_SHELL = re.compile(r"<command with (?:shellId|id): (\S+) is still running[^<>]*>\Z")


class ToolTracker:
    """Adds the calls and results of all agents of one session. Call ids are unique across agents."""

    def __init__(self) -> None:
        self._seen_call_ids: set[Any] = set()
        self._start_times: dict[Any, float | None] = {}  # Of the calls that are running.
        self._aborted_call_ids: set[Any] = set()
        self._denied_call_ids: set[Any] = set()
        self._automatic_answer_ids: set[Any] = set()
        self._feedback_by_call_id: dict[Any, str] = {}
        self._call_ids_by_shell: dict[str, Any] = {}  # The call that started each running shell.
        self._call_ids_by_poll: dict[Any, Any] = {}  # The same call, by the id of a call that reads it.

    def add_call(self, builder: SessionBuilder, tool: Any, request: Record) -> None:
        """Add the call once, although both its request and its execution are logged."""
        call_id = require_scalar(request.get("toolCallId"))
        if not call_id or call_id not in self._seen_call_ids:
            self._seen_call_ids.add(call_id)
            builder.add_tool_call(tool, request.get("arguments"), call_id)
            shell_id = str(get_nested(request, "arguments", "shellId"))
            if tool in ("read_bash", "read_powershell") and shell_id in self._call_ids_by_shell:
                self._call_ids_by_poll[call_id] = self._call_ids_by_shell[shell_id]

    def add_event(self, builder: SessionBuilder, event_type: str, data: Record, timestamp: Any) -> None:
        """Process an event, if `event_type` concerns a call."""
        call_id = require_scalar(data.get("toolCallId"))
        if event_type == "tool.user_requested":
            if command := extract_text(get_nested(data, "arguments", "command")):
                builder.add_prompt(f"!{command}")
            self.add_call(builder, data.get("toolName"), data)
        elif event_type == "tool.execution_start":
            self.add_call(builder, data.get("toolName"), data)
            self._start_times[call_id] = parse_time(timestamp)
        elif event_type == "tool.execution_complete":
            self._add_result(builder, call_id, data, parse_time(timestamp))
        elif event_type == "abort":
            self._aborted_call_ids.update(self._start_times)
        elif event_type == "permission.completed" and call_id:
            self._start_times[call_id] = parse_time(timestamp)  # The wait for the user is not run time.
            if str(get_nested(data, "result", "kind")).startswith("denied"):
                self._denied_call_ids.add(call_id)
                self._add_feedback(builder, call_id, get_nested(data, "result", "feedback"))
        elif event_type == "human_response.recorded":
            if data.get("actor") == "host_automation":
                self._automatic_answer_ids.add(call_id)
            else:
                self._add_feedback(builder, call_id, get_nested(data, "response", "feedback"))

    def _add_feedback(self, builder: SessionBuilder, call_id: Any, feedback: Any) -> None:
        if text := extract_text(feedback).strip():
            self._feedback_by_call_id[call_id] = text
            builder.add_user_answer(text)

    def _add_result(self, builder: SessionBuilder, call_id: Any, data: Record, end: float | None) -> None:
        result, error, is_error = data.get("result"), data.get("error"), data.get("success") is False
        text = extract_output(result or get_nested(error, "message") or error)
        if feedback := self._feedback_by_call_id.get(call_id):
            text = "".join(text.rsplit(feedback, 1))
        calls = builder.get_calls(call_id)
        is_question = calls and calls[-1].tool == "ask_user" and call_id not in self._automatic_answer_ids
        answer = _ANSWER.match(text) if is_question else None
        start, error_code = self._start_times.pop(call_id, None), get_nested(error, "code")
        is_refused = call_id in self._denied_call_ids or error_code in ("rejected", "denied")
        is_stopped = call_id in self._aborted_call_ids or error_code == "timeout"
        original_id = call_id if is_error else self._call_ids_by_poll.get(call_id, call_id)
        if shell := _RUNNING_SHELL.search(text):
            self._call_ids_by_shell[shell[1]] = original_id
        has_duration = not (is_refused or is_question or shell) and original_id == call_id
        builder.add_tool_result(
            answer[1] if answer else text,
            original_id,
            is_error=is_error,
            exit_code=_get_exit_code(data),
            refused=is_refused,
            interrupted=is_error and is_stopped and not is_refused,
            duration_seconds=round(end - start, 3) if has_duration and start and end else None,
        )
        if answer:
            builder.add_user_answer(answer[2])
        if calls and calls[-1].action == "edit":
            _record_patches(builder, call_id, data)


def _get_exit_code(data: Record) -> Any:
    blocks = filter_objects([data.get("shellExecution")]) + filter_objects(
        get_nested(data, "result", "contents")
    )
    return next((block["exitCode"] for block in blocks if "exitCode" in block), None)


def _record_patches(builder: SessionBuilder, call_id: Any, data: Record) -> None:
    for path, diff in _FILE_DIFF.findall(extract_text(get_nested(data, "result", "detailedContent"))):
        builder.record_patch(call_id, diff, path=path)
    for edit in filter_objects(data.get("fileEdits")):
        if edit.get("kind") in ("create", "edit", "delete"):
            builder.record_patch(call_id, None, edit["kind"], edit.get("path"))
