"""The messages of Hermes Agent: the author of each part of a turn, and the status of a tool result."""

import json
import re
from typing import Any

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.decoding import decode_embedded_json
from archaeology.sources.records import Record, extract_text, filter_objects, get_first_value, get_nested

_SUMMARY = re.compile(
    r"(?:\[PRIOR CONTEXT — .*?\]\n(?P<before>.*?)\[END OF PRIOR CONTEXT — .*?\]\s*)?"
    r"(?P<summary>\[CONTEXT (?:COMPACTION|SUMMARY\]).*?)"
    r"(?:--- END OF CONTEXT SUMMARY — .*? ---(?P<after>.*))?",
    re.DOTALL,
)
# Hermes stores no field that marks its own text in a user turn.
_NOTICE_PREFIXES = (
    *(
        "[System: ",
        "[SYSTEM: ",
        "[IMPORTANT: ",
        "[Your active task list was preserved",
        "[Continuing toward ",
    ),
    *("[Session was just handed off", "You've reached the maximum number of tool-calling iterations"),
)
_AGENT_PREFIXES = ("[ASYNC DELEGATION ", "[Cron delivery: ")
_LEADING_NOTES = re.compile(
    r"(?:\[(?:System note: |Note: model was |Replying to|Triggering message id: "
    r"|IMPORTANT: You are running as|The user (?:attached|sent) (?!a voice message~)).*?\](?:\n+|\Z))*",
    re.DOTALL,
)
_SKILL_PREFIX = "[IMPORTANT: The user has invoked the "
_SKILL_INSTRUCTION = re.compile(
    r"(?:instruction alongside the skill invocation: |\nUser instruction: )"
    r"(.*?)(?=\n\n\[(?:Runtime note:|Loaded as part of the )|\Z)",
    re.DOTALL,
)
_BACKFILL_END = "\n\n[New message]\n"
_SENDER_WITH_ID = re.compile(r"\[(?P<name>[^\n|]{1,100})\|(?P<id>[^\]\n]{1,100})\]\n")
_SENDER = re.compile(r"\[(?P<name>[^\]\n]{1,240})\] ")
_STEERING = re.compile(
    r"\[OUT-OF-BAND USER MESSAGE — [^\]]*\]\n((?:(?!\[/?OUT-OF-BAND).)*)\n\[/OUT-OF-BAND USER MESSAGE\]\Z",
    re.DOTALL,
)
_DENIAL_REASON = re.compile(r' Reason given by the user: "(.*)"\.(?= The user )', re.DOTALL)
_UNANSWERED_PREFIXES = (
    *("The user did not provide a response", "[user did not respond", "[clarify prompt could not"),
    "[oneshot mode:",
)
_INTERRUPTION = re.compile(
    r"\[Command (?:interrupted|timed out after .{1,20})\]\s*\Z|\ACommand timed out after"
)
_DIFF_HEADER = re.compile(r"^--- (?:a/)?(.+)\n\+\+\+ (?:b/)?(.+)\n", re.MULTILINE)


def split_summary(text: str) -> tuple[str, str]:
    """Return the compaction summary in `text`, if any, and the message into which Hermes merged it."""
    if not (match := _SUMMARY.fullmatch(text)):
        return "", text.strip()
    return match["summary"].strip(), (match["before"] or match["after"] or "").strip()


class MessageParser:
    """Adds the messages of the session `header`. In a shared chat, the user is the person who started it."""

    def __init__(self, builder: SessionBuilder, header: Record) -> None:
        self._builder = builder
        self._user_id = header.get("user_id")
        self._user_name = get_nested(decode_embedded_json(header.get("origin_json")), "user_name")
        # The key of a group session ends with the user's id unless all members share the session.
        is_private = str(header.get("session_key")).endswith(f":{self._user_id}")
        self._is_shared = header.get("chat_type") not in (None, "dm") and not is_private

    def add_message(self, message: Record) -> None:
        builder, role, content = self._builder, message.get("role"), message.get("content")
        if isinstance(content, str) and content.startswith("\0json:"):
            content = decode_embedded_json(content.removeprefix("\0json:"))
        if role == "tool":
            _add_result(builder, content, message.get("tool_call_id"), message.get("tool_name"))
            return
        summary, text = split_summary(extract_text(content))
        builder.add_summary(summary)
        builder.add_thinking(extract_text(get_first_value(message, ("reasoning", "reasoning_content"))))
        if role == "user":
            self._add_user_turn(text, is_observed=bool(message.get("observed")))
        else:
            builder.add_turn(role, text if summary else content)
        builder.add_function_calls(filter_objects(decode_embedded_json(message.get("tool_calls"))))

    def _add_user_turn(self, text: str, *, is_observed: bool) -> None:
        builder = self._builder
        notes = _LEADING_NOTES.match(text)
        start = notes.end() if notes else 0
        if _BACKFILL_END in text:
            start = text.index(_BACKFILL_END) + len(_BACKFILL_END)
        builder.add_context(text[:start])
        text = text[start:]
        if text.startswith(_SKILL_PREFIX) and (instruction := _SKILL_INSTRUCTION.search(text)):
            builder.add_context(text[: instruction.start(1)] + text[instruction.end() :])
            self._add_user_turn(instruction[1], is_observed=False)
        elif text.startswith(_NOTICE_PREFIXES):
            builder.add_context(text)
        elif text.startswith(_AGENT_PREFIXES):
            builder.add_message("agent", "prompt", text)
        elif sender := _SENDER_WITH_ID.match(text) or (self._is_shared and _SENDER.match(text)):
            self._add_group_message(sender, text[sender.end() :], is_observed=is_observed)
        elif is_observed:
            builder.add_message("participant", "prompt", text)
        else:
            builder.add_prompt(text)

    def _add_group_message(self, sender: re.Match[str], text: str, *, is_observed: bool) -> None:
        """Add a message of `sender`. It `is_observed` if it was not addressed to the assistant."""
        if sender_id := sender.groupdict().get("id"):
            self._user_id = self._user_id or (None if is_observed else sender_id)
            is_user = sender_id == str(self._user_id)
        else:
            self._user_name = self._user_name or (None if is_observed else sender["name"])
            is_user = sender["name"] == self._user_name
        if is_user:
            self._builder.add_prompt(text)
        else:
            self._builder.add_message("participant", "prompt", text)
        for message in self._builder.get_record_messages():
            if message.kind == "prompt":
                message.speaker = sender["name"]


def _split_json_prefix(content: Any) -> tuple[Any, str]:
    """Return the decoded result in `content`, and the hints that Hermes appended to it."""
    output = decode_embedded_json(content)
    if isinstance(output, str) and output.startswith("{"):
        try:
            end = json.JSONDecoder().raw_decode(output)[1]
        except ValueError, RecursionError:
            return output, ""
        return decode_embedded_json(output[:end]), output[end:]
    return output, ""


def _add_result(builder: SessionBuilder, content: Any, call_id: Any, tool: Any) -> None:
    user_texts: list[str] = []
    while isinstance(content, str) and (steering := _STEERING.search(content)):  # Typed during the call.
        content, user_texts = content[: steering.start()].rstrip(), [steering[1], *user_texts]
    output, hints = _split_json_prefix(content)
    result = output if isinstance(output, dict) else {}
    error, status, exit_code = (
        extract_text(result.get("error")),
        result.get("status"),
        result.get("exit_code"),
    )
    answer = extract_text(result.get("user_response"))
    if "question" in result and answer and not answer.startswith(_UNANSWERED_PREFIXES):
        output, user_texts = "", [answer, *user_texts]
    elif reason := _DENIAL_REASON.search(error):
        output, user_texts = error.replace(reason[0], ""), [reason[1], *user_texts]
    elif error and result.get("output"):
        output = f"{extract_text(result['output'])}\n{error}"
    is_interrupted = (
        status in ("timeout", "interrupted", "cancelled")
        or (exit_code in (124, 130) and _INTERRUPTION.search(error or extract_text(result.get("output"))))
        or (isinstance(content, str) and content.startswith("[Tool execution cancelled"))
    )
    # -1 is a command that did not run, and a result with a `pid` is one that is still running.
    has_exited = exit_code != -1 and "pid" not in result
    _record_diffs(builder, call_id, extract_text(result.get("diff")))
    builder.add_tool_result(
        output,
        call_id,
        is_error=result.get("error") or exit_code or result.get("success") is False,
        tool=tool,
        exit_code=exit_code if has_exited else None,
        interrupted=is_interrupted,
        refused=status in ("blocked", "pending_approval") or error.startswith("BLOCKED"),
        duration_seconds=result.get("duration_seconds"),
    )
    builder.add_context(hints)
    for text in user_texts:
        builder.add_user_answer(text)


def _record_diffs(builder: SessionBuilder, call_id: Any, diff: str) -> None:
    parts = _DIFF_HEADER.split(diff)
    for old_path, new_path, hunks in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        builder.record_patch(call_id, hunks, path=old_path if new_path == "/dev/null" else new_path)
