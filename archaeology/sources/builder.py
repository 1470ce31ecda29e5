"""Building the messages of a session, and pairing each tool result with its call."""

import re
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from archaeology.sources.authorship import split_refusal_feedback, split_trailing_reminders, split_user_turn
from archaeology.sources.models import TOKEN_FIELDS, Change, Kind, Message, ModelCall, Role
from archaeology.sources.patches import normalize_diff
from archaeology.sources.records import (
    Record,
    extract_text,
    get_first_value,
    require_object,
    to_text,
    to_token_count,
)
from archaeology.sources.times import parse_time
from archaeology.sources.tool_calls import classify_tool, format_positional_call_id, normalize_call
from archaeology.sources.tool_results import (
    extract_output,
    parse_result_status,
    set_result_status,
    strip_line_numbers,
)
from archaeology.text import strip_control_characters

MAX_USAGE_LOOKBACK = 49  # The number of recent messages searched for one by the assistant.

_DATA_URI = re.compile(r";base64,[A-Za-z0-9+/=]{64,}")
_ESCAPED_NUL = re.compile(r"(\\\\)|\\u0000")  # Group 1 is an escaped backslash, which is kept.
_get_token_counts = attrgetter(*TOKEN_FIELDS)
_CALL_BLOCK_TYPES = ("tool_use", "server_tool_use", "toolCall", "tool_call")


class SessionBuilder:
    """Collects a session's `messages`. Call `start_record` for each record, then add its content.

    Parameters of type `Any` accept unvalidated JSON values. `prompt_role` is the author of user turns.
    """

    def __init__(self, prompt_role: Role = "user") -> None:
        self.messages: list[Message] = []
        self.prompt_role = prompt_role
        self._calls_by_id: dict[str | None, list[Message]] = {}  # None maps to the latest call.
        self._unnamed_call_count = 0
        self.start_record()

    def start_record(
        self, key: Any = None, timestamp: Any = None, model: Any = None, *, abandoned: bool = False
    ) -> None:
        """Set the fields that apply to all messages added until the next call."""
        self._key = str(key) if key else ""
        self._timestamp = parse_time(timestamp) if timestamp else None
        self._model = model or None
        self._abandoned = abandoned
        self._record_start = len(self.messages)

    def get_record_messages(self) -> list[Message]:
        """Return the messages added since `start_record`."""
        return self.messages[self._record_start :]

    def add_message(self, role: Role, kind: Kind, text: str) -> None:
        """Add a message, unless `text` is blank."""
        if text := _sanitize_text(text).strip():
            self._append_message(role, kind, text)

    def add_context(self, text: str) -> None:
        self.add_message("system", "context", text)

    def add_summary(self, text: str) -> None:
        self.add_message("system", "summary", text)

    def add_reply(self, text: str) -> None:
        self.add_message("assistant", "reply", text)

    def add_thinking(self, text: str) -> None:
        self.add_message("assistant", "thinking", text)

    def add_api_error(self, text: str) -> None:
        """Add an error of the assistant's service, as opposed to one of a tool."""
        if text := _sanitize_text(text).strip():
            self._append_message("system", "context", text).is_error = True

    def add_prompt(self, text: str) -> None:
        """Add a user turn. Text that the harness injected becomes separate `system` messages."""
        for role, kind, part in split_user_turn(text):
            self.add_message(self.prompt_role if role == "user" else role, kind, part)

    def add_user_answer(self, text: str) -> None:
        """Add what the user entered into a tool's dialog: an answer, or the reason for refusing a call."""
        self.add_message("user", "prompt", text)

    def add_tool_call(self, tool: Any, arguments: Any, call_id: Any = None) -> None:
        """Add a call. If the format has no `call_id`, the call gets one from its position."""
        tool = _sanitize_text(str(tool or "")).strip() or "tool"
        self._unnamed_call_count += not call_id
        call_id = str(call_id) if call_id else format_positional_call_id(self._unnamed_call_count)
        messages = self._calls_by_id[None] = self._calls_by_id.setdefault(call_id, [])
        for call in normalize_call(tool, arguments):
            message = self._append_message(
                "assistant", "tool_call", _sanitize_text(call.text).strip() or tool
            )
            message.tool, message.action, message.call_id = tool, call.action, call_id
            message.target, message.change = call.target, call.change
            message.arguments = _encode_arguments(call.arguments) if call.arguments else None
            message.patch = call.patch and _sanitize_text(call.patch)
            messages.append(message)

    def get_calls(self, call_id: Any = None) -> list[Message]:
        """Return the messages of the call `call_id`, by default the latest call. A patch has one per file."""
        return self._calls_by_id.get(str(call_id) if call_id else None, [])

    def record_patch(self, call_id: Any, diff: Any, change: Change | None = None, path: Any = None) -> None:
        """Store the unified `diff` that the harness computed for the edit `call_id`.

        It replaces the patch derived from the arguments. `path` selects one file of a call with several.
        """
        edits = [call for call in self.get_calls(call_id) if call.action == "edit"]
        if len(edits) > 1 and isinstance(path, str):
            edits = [call for call in edits if f"/{path}".endswith(f"/{call.target}")]
        for call in edits[-1:]:
            call.change = change or call.change
            if isinstance(diff, str) and (patch := normalize_diff(diff)):
                call.patch = _sanitize_text(patch)

    def add_tool_result(
        self,
        output: Any,
        call_id: Any = None,
        *,
        is_error: Any = False,
        tool: Any = None,
        exit_code: Any = None,
        interrupted: Any = False,
        refused: Any = False,
        duration_seconds: Any = None,
    ) -> Message:
        """Add and return the result of `call_id`, by default the latest call.

        `tool` applies if that call is unknown. A status that the format records in a field takes
        precedence over one that the harness wrote into `output`.
        """
        text, reminders = split_trailing_reminders(_sanitize_text(extract_output(output)))
        message = self._append_message("tool", "tool_result", text)
        if calls := self.get_calls(call_id):
            call = calls[-1]
            message.tool, message.action, message.target = call.tool, call.action, call.target
            message.call_id = call.call_id
        else:
            message.tool, message.action = tool or None, classify_tool(str(tool))
            message.call_id = str(call_id) if call_id else None
        message.is_error = bool(is_error)
        if message.action == "read":
            message.text = strip_line_numbers(message.text)
        parse_result_status(message, exit_code)
        if interrupted or refused or duration_seconds is not None:
            set_result_status(
                message, interrupted=interrupted, refused=refused, duration_seconds=duration_seconds
            )
        if message.refused:
            message.text, feedback = split_refusal_feedback(message.text)
            self.add_user_answer(feedback)
        if reminders and message.action != "read":  # Every file read gets the same reminder.
            self.add_context(reminders)
        return message

    def add_turn(self, role: Any, content: Any) -> None:
        """Add a string or content blocks. A `role` other than user, assistant or tool gives context."""
        for block in content if isinstance(content, list) else [content]:
            block_type = block.get("type") if isinstance(block, dict) else None
            if block_type in _CALL_BLOCK_TYPES:
                arguments = block.get("input") or block.get("arguments")
                self.add_tool_call(block.get("name"), arguments, block.get("id"))
            elif block_type == "tool_result":
                output, call_id = block.get("content"), block.get("tool_use_id")
                self.add_tool_result(output, call_id, is_error=block.get("is_error"), tool=block.get("name"))
            elif block_type == "thinking" or block_type == "reasoning":
                self.add_thinking(extract_text(block.get("thinking") or block.get("text")))
            elif role == "assistant":
                self.add_reply(extract_text(block))
            elif role == "user":
                self.add_prompt(extract_text(block))
            elif role == "tool":
                self.add_tool_result(block)
            else:
                self.add_context(extract_text(block))

    def add_function_calls(self, calls: Iterable[Record]) -> None:
        """Add `calls` in the format of OpenAI's chat API, with or without the `function` wrapper."""
        for call in calls:
            function = require_object(call.get("function") or call)
            call_id = get_first_value(call, ("id", "call_id"))
            self.add_tool_call(function.get("name"), function.get("arguments"), call_id)

    def record_usage(
        self,
        usage: Any,
        keys: tuple[str, ...],
        *,
        input_includes_cache: bool = False,
        message: Message | None = None,
        model: Any = None,
    ) -> None:
        """Add one call of `model` to `message`, by default the assistant's latest message and its model.

        `keys` names the counts in `usage`, in the order of `TOKEN_FIELDS`. The cache counts are optional.
        """
        if not isinstance(usage, dict) or not (message := message or self._find_usage_message()):
            return
        counts = [to_token_count(usage.get(key)) for key in keys] + [0] * (len(TOKEN_FIELDS) - len(keys))
        # Some providers exclude the cache from a count that others include it in.
        if input_includes_cache and counts[0] >= (cached_tokens := counts[2] + counts[3]):
            counts[0] -= cached_tokens
        if not any(counts):
            return
        name = model or message.model or self._model
        name = _sanitize_text(name) if isinstance(name, str) else None
        previous_counts = _get_token_counts(message)
        if any(previous_counts) or name != message.model:
            own_name = message.model if isinstance(message.model, str) else None
            first_calls = [ModelCall(own_name, *previous_counts)] if any(previous_counts) else []
            message.model_calls = [*(message.model_calls or first_calls), ModelCall(name, *counts)]
        for field_name, previous_count, count in zip(TOKEN_FIELDS, previous_counts, counts, strict=True):
            setattr(message, field_name, previous_count + count)

    def _find_usage_message(self) -> Message | None:
        recent = self.messages[: -MAX_USAGE_LOOKBACK - 1 : -1]
        for message in recent:
            if message.role == "assistant":
                return message
        return recent[0] if recent else None

    def _append_message(self, role: Role, kind: Kind, text: str) -> Message:
        index = len(self.messages) - self._record_start
        key = f"{self._key}.{index}" if index and self._key else self._key
        message = Message(role, kind, text, self._timestamp, key, abandoned=self._abandoned)
        if role == "assistant":
            message.model = self._model
        self.messages.append(message)
        return message


def _sanitize_text(text: str) -> str:
    """Remove NULs, base64 payloads, and ANSI escapes, which would merge with the adjacent tokens."""
    if "\0" in text or "\x1b" in text:
        text = strip_control_characters(text)
    return _strip_base64(text)


def _encode_arguments(arguments: Record) -> str:
    text = _strip_base64(to_text(arguments))
    return _ESCAPED_NUL.sub(r"\1", text) if "\\u0000" in text else text


def _strip_base64(text: str) -> str:
    # The search for one character is much faster.
    return _DATA_URI.sub(";base64,…", text) if ";" in text and ";base64," in text else text
