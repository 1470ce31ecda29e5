"""Prompts that the user queued while Claude Code was working.

Each has a `queue-operation` record. Its delivery is a user line, an attachment or a reminder, or is not
logged at all, in which case the queue record is the only copy.
"""

import re
from itertools import islice
from operator import attrgetter

from msgspec import Struct

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.models import Message
from archaeology.sources.readers.claude_code_records import Line
from archaeology.sources.records import extract_text

PLAN_PREFIX = "Implement the following plan:\n\n"
# The harness queues notifications and plans too. A slash command gets its own record when it runs.
_NOT_A_PROMPT = re.compile(
    r'/[\w:-]+(?:\s|$)|\{"task_id"|<(?:[\w-]+-(?:notification|message)|channel)\b'
    rf"|{PLAN_PREFIX}"
)
_DELIVERY_REMINDER = re.compile(
    r"<system-reminder>\s*The user sent (?:the following message|a new message while you were working):(.*?)"
    r"(?:\n(?:Please address this message|IMPORTANT: After completing|This is how Claude Code surfaces).*?)?"
    r"</system-reminder>\s*",
    re.DOTALL,
)


def split_delivered_prompts(reminders: str) -> tuple[str, list[str]]:
    """Return `reminders` without the elements that deliver a queued prompt, and those prompts."""
    parts = _DELIVERY_REMINDER.split(reminders)
    return "".join(parts[::2]), parts[1::2]


class _QueuedPrompt(Struct, eq=False):
    text: str
    message: Message
    index: int  # The position in the session at which to insert `message`.
    is_removed: bool = False  # It left the queue during a turn, so it will not become a user line.


class PromptQueue:
    """Finds the queued prompts that `messages`, the growing list of a session's messages, lacks."""

    def __init__(self, messages: list[Message]) -> None:
        self._messages = messages
        self._builder = SessionBuilder()
        self._undelivered: list[_QueuedPrompt] = []

    def add_operation(self, line: Line) -> None:
        text, index = extract_text(line.content).strip(), len(self._messages)
        waiting = [
            prompt for prompt in self._undelivered if not prompt.is_removed and text in ("", prompt.text)
        ]
        if line.operation == "enqueue":
            is_retry = any(prompt.index == index for prompt in waiting)
            if not is_retry and not _NOT_A_PROMPT.match(text):
                self._builder.start_record(line.timestamp and f"queue:{line.timestamp}", line.timestamp)
                self._builder.add_prompt(text)
                messages = (
                    message for message in self._builder.get_record_messages() if message.role == "user"
                )
                self._undelivered += [_QueuedPrompt(text, message, index) for message in messages]
        elif line.operation == "remove":
            for prompt in waiting:
                prompt.index, prompt.is_removed = index, True
        elif line.operation == "popAll":  # The user took the prompts back into the editor.
            self._undelivered = [prompt for prompt in self._undelivered if prompt not in waiting]

    def match_delivery(self, messages: list[Message], *, is_attachment: bool) -> None:
        """Drop each queued prompt that `messages`, those of one record, deliver.

        An attachment may follow the response to its prompt. Any other record at that point is a new prompt.
        """
        for message in messages if self._undelivered else ():
            lines = f"\n{message.text}\n" if message.role != "tool" else ""  # It may join several prompts.
            for prompt in self._undelivered[::-1]:
                queued_lines = f"\n{prompt.message.text}\n"
                if queued_lines not in lines:
                    continue
                if is_attachment or not (prompt.is_removed and self._has_response(prompt.index)):
                    lines = lines.replace(queued_lines, "\n", 1)
                    self._undelivered.remove(prompt)
                    # If an earlier read archived the queue's copy, the store matches the two by their time.
                    if self._has_response(0):
                        message.timestamp = prompt.message.timestamp or message.timestamp

    def _has_response(self, start_index: int) -> bool:
        return any(message.role == "assistant" for message in islice(self._messages, start_index, None))

    def insert_undelivered_prompts(self) -> None:
        if self._has_response(
            0
        ):  # Until then, the queue holds the first prompt, which is about to be logged.
            for prompt in sorted(self._undelivered, key=attrgetter("index"))[::-1]:
                self._messages.insert(prompt.index, prompt.message)
