"""Codex's tool calls: pairing them with their outputs, and with the events that record their status."""

import re
from typing import Any, NamedTuple

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.decoding import decode_embedded_json
from archaeology.sources.models import Change, Message
from archaeology.sources.patches import build_hunk
from archaeology.sources.readers.codex_scripts import parse_script
from archaeology.sources.records import Record, extract_text, get_nested, require_scalar, to_token_count
from archaeology.sources.tool_results import extract_output, set_result_status

MAX_HEADER_LENGTH = 500
_RUNNING = re.compile(r"^(Process|Script) running with (?:session|cell) ID (\w+)", re.MULTILINE)
# An output has no status field, so these openings are the only record of a call that did not run.
_FAILURE = re.compile(
    r"(?P<refused>(?:exec command |patch )?rejected(?: by |: )|This action was rejected"
    r"|(?:Command|Tool call) blocked by |\w+ failed(?: for `(?s:.*?)`)?: (?:CreateProcess.*)?Rejected\()"
    r"|(?P<interrupted>(?:Wall time.*\n)?aborted(?: by user|\Z)|Script terminated"
    r"|(?:Exit code: 124\n(?:.*\n){1,2}Output:\n)?command timed out)"
    r"|(?:apply_patch verification|exec_command|write_stdin) failed|failed to parse function arguments"
    r"|unsupported (?:custom tool )?call|execution error: "
)
_CHANGES_BY_TYPE: dict[str, Change] = {"add": "create", "update": "edit", "delete": "delete"}


class _Status(NamedTuple):
    """What an event records about the end of a call."""

    is_error: bool
    refused: bool
    exit_code: Any
    duration_seconds: float | None
    output: Any


class ToolTracker:
    """Adds calls and results to `builder`. Call `apply_statuses` after the last record."""

    def __init__(self, builder: SessionBuilder) -> None:
        self._builder = builder
        self._call_ids_by_handle: dict[tuple[str, str], Any] = {}  # By ("Process" or "Script", its id).
        self._call_ids_by_poll: dict[Any, Any] = {}  # The call whose further output a poll returns.
        self._script_ids: set[Any] = set()
        self._script_ids_by_command: dict[str, Any] = {}
        self._latest_script_id: Any = None
        self._statuses: dict[Any, list[_Status]] = {}
        self._last_results: dict[Any, Message] = {}

    def add_call(self, tool: Any, arguments: Any, call_id: Any) -> None:
        if tool == "exec" and isinstance(arguments, str) and not arguments.lstrip().startswith('{"'):
            script = parse_script(arguments)
            self._script_ids.add(call_id)
            self._script_ids_by_command |= dict.fromkeys(script.commands, call_id)
            self._link_poll(call_id, "Process", script.polled_process_id)
            self._latest_script_id = self._call_ids_by_poll.get(call_id, call_id)
            for script_tool, script_arguments in script.calls:
                self._builder.add_tool_call(script_tool, script_arguments, call_id)
            return
        arguments = decode_embedded_json(arguments)
        if tool == "wait":
            self._link_poll(call_id, "Script", get_nested(arguments, "cell_id"))
        elif tool == "write_stdin":
            self._link_poll(call_id, "Process", get_nested(arguments, "session_id"))
            if call_id in self._call_ids_by_poll and not get_nested(arguments, "chars"):
                return
        self._builder.add_tool_call(tool, arguments, call_id)

    def _link_poll(self, call_id: Any, handle_type: str, handle: Any) -> None:
        if original_id := self._call_ids_by_handle.get((handle_type, str(handle))):
            self._call_ids_by_poll[call_id] = original_id

    def add_result(self, output: Any, call_id: Any) -> None:
        call_id = self._call_ids_by_poll.get(call_id, call_id)
        calls = self._builder.get_calls(call_id)
        if calls and calls[-1].tool == "request_user_input" and self._add_answers(output, call_id):
            return
        if isinstance(output, str) and output.startswith('{"output"'):
            output = decode_embedded_json(output)
        exit_code = get_nested(output, "metadata", "exit_code")
        if call_id in self._script_ids and isinstance(output, list):
            output, exit_code = self._unwrap_command_results(output, call_id)
        text = extract_output(output)
        header_end = text.find("Output:", 0, MAX_HEADER_LENGTH)
        if running := _RUNNING.search(text, 0, header_end if header_end >= 0 else MAX_HEADER_LENGTH):
            self._call_ids_by_handle[running[1], running[2]] = call_id
            if text.rstrip().endswith("Output:"):
                return
        failure = _FAILURE.match(text)
        self._last_results[call_id] = self._builder.add_tool_result(
            text,
            call_id,
            is_error=failure,
            exit_code=exit_code,
            refused=failure and failure["refused"],
            interrupted=failure and failure["interrupted"],
            duration_seconds=get_nested(output, "metadata", "duration_seconds"),
        )

    def _unwrap_command_results(self, blocks: list[Any], call_id: Any) -> tuple[list[str], Any]:
        """Replace each command result that a script printed as JSON with its output. Add the exit code."""
        texts, exit_code = [], None
        for text in map(extract_output, blocks):
            match decode_embedded_json(text) if '"wall_time_seconds"' in text else None:
                case {"output": str(text), "wall_time_seconds": _, **fields}:
                    exit_code = exit_code or fields.get("exit_code")
                    if process_id := fields.get("session_id"):
                        self._call_ids_by_handle["Process", str(process_id)] = call_id
            texts.append(text)
        return texts, exit_code

    def _add_answers(self, output: Any, call_id: Any) -> bool:
        """Add the user's answers in `output`, after an empty result. Return False if it has none."""
        answers = get_nested(decode_embedded_json(extract_output(output)), "answers")
        if not answers or not isinstance(answers, dict):
            return False
        self._builder.add_tool_result("", call_id)
        text = extract_text([get_nested(answer, "answers") for answer in answers.values()])
        self._builder.add_user_answer(re.sub(r"(?m)^user_note: ", "", text))
        return True

    def add_end_event(self, event: Record) -> None:
        """Record the status and the diffs in `event`, a `*_end` event or a completed item."""
        call_id = event_id = require_scalar(event.get("call_id") or event.get("id"))
        if not call_id:
            return
        if str(call_id).startswith("exec-") and not self._builder.get_calls(call_id):
            # A call that a script makes has an id of its own. A command may outlive its script.
            argv = event.get("command")
            command = extract_text(argv[-1] if argv and isinstance(argv, list) else argv)
            call_id = self._script_ids_by_command.get(command, self._latest_script_id) or call_id
        if (changes := event.get("changes")) and isinstance(changes, dict):
            if not any(call.action == "edit" for call in self._builder.get_calls(call_id)):
                call_id = event_id  # The patch was computed, so only this event records it.
                for path, change in changes.items():
                    self._builder.add_tool_call(
                        "apply_patch", {"path": path, "diff": _get_diff(change)}, call_id
                    )
            for path, change in changes.items():
                change_kind = _CHANGES_BY_TYPE.get(str(get_nested(change, "type")))
                self._builder.record_patch(call_id, _get_diff(change), change_kind, path)
        self._statuses.setdefault(call_id, []).append(_parse_status(event))

    def end_turn(self) -> None:
        """Add the results that only events record, such as that of a process that was never polled."""
        for call_id, statuses in self._statuses.items():
            if call_id not in self._last_results and self._builder.get_calls(call_id):
                outputs = [status.output for status in statuses]
                self._last_results[call_id] = self._builder.add_tool_result(outputs, call_id)

    def apply_statuses(self) -> None:
        """Set the status of each call's last result. A script fails if any call that it made failed."""
        for call_id, statuses in self._statuses.items():
            if result := self._last_results.get(call_id):
                status = max(statuses, key=lambda status: (status.is_error, status.exit_code is not None))
                result.is_error = result.is_error or status.is_error
                set_result_status(
                    result,
                    exit_code=None if status.refused or result.exit_code else status.exit_code,
                    refused=status.refused,
                    duration_seconds=None if call_id in self._script_ids else status.duration_seconds,
                )


def _get_diff(change: Any) -> str:
    content = extract_text(get_nested(change, "content"))
    if get_nested(change, "type") == "delete":
        return build_hunk(content, "")
    return extract_text(get_nested(change, "unified_diff")) or build_hunk("", content)


def _parse_status(event: Record) -> _Status:
    duration, result = event.get("duration"), event.get("result")
    seconds, nanoseconds = (to_token_count(get_nested(duration, unit)) for unit in ("secs", "nanos"))
    is_error = event.get("exit_code") or event.get("status") == "failed" or event.get("success") is False
    return _Status(
        is_error=bool(is_error or get_nested(result, "Err") or get_nested(result, "Ok", "isError")),
        refused=event.get("status") == "declined",
        exit_code=event.get("exit_code"),
        duration_seconds=seconds + nanoseconds / 1e9 if duration else None,
        output=extract_text(event.get("aggregated_output") or [event.get("stdout"), event.get("stderr")]),
    )
