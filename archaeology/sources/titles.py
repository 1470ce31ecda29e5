"""Choosing a title for a session whose log records none."""

import re
from collections.abc import Sequence

from archaeology.sources.authorship import APPROVED_PLAN_PREFIX, is_automation_prompt
from archaeology.sources.models import Message

MAX_TITLE_LENGTH = 2000
_SLASH_COMMAND = re.compile(r"/(?:[\w-]+:)*([\w-]+)(?:\s+|\Z)")
_STRUCTURED_DATA = re.compile(r'\s*(?:\{\s*"|\[\s*[{"]|<[a-z][\w-]*[\s>])')


def _find_title_message(messages: Sequence[Message]) -> Message:
    """Return the first prompt or note, skipping commands that the harness handled without the assistant."""
    active = [message for message in messages if not message.abandoned and message.kind != "context"]
    for index, message in enumerate(active):
        if message.kind == "prompt":
            is_command = message.text.startswith("!") or _SLASH_COMMAND.match(message.text)
            if not is_command or any(later.role == "assistant" for later in active[index + 1 : index + 2]):
                return message
        elif message.kind == "note" and len(active) == 1:
            return message
    replies = (message for message in active if message.kind in ("note", "reply"))
    return next(replies, (active or messages)[0])


def build_title(
    recorded_title: str | None, messages: Sequence[Message], automation: str | None
) -> str | None:
    """Return `recorded_title`, else one from `messages`. The title of an automated run names its kind."""
    if recorded_title and not _SLASH_COMMAND.match(recorded_title):
        title = recorded_title
    else:
        title = _find_title_message(messages).text
    title = title[: 2 * MAX_TITLE_LENGTH]
    if plan_prefix := APPROVED_PLAN_PREFIX.match(title):
        title = title[plan_prefix.end() :].lstrip("# \n")
    elif command := _SLASH_COMMAND.match(title):
        title = f"{command[1]} {title[command.end() :]}"
    if automation and not title.startswith(automation):
        is_informative = not (_STRUCTURED_DATA.match(title) or is_automation_prompt(title))
        title = f"{automation}: {title}" if is_informative else automation
    return " ".join(title.split())[:MAX_TITLE_LENGTH] or None
