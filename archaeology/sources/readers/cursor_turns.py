"""The user turns that Cursor sends to a model: the prompt in `<user_query>`, among injected elements."""

import re
from typing import Any

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.records import extract_text, get_nested
from archaeology.sources.times import parse_time

_TIMESTAMP = re.compile(
    r"<timestamp>([^<(]{1,80})\((?:UTC|GMT)(?:([-+−])(\d\d?)(?::?(\d\d))?)?\)</timestamp>"
)
_QUERY_START = re.compile(r"(?:^|(?<=>))[ \t]*<user_query>", re.MULTILINE)


def find_turn_time(text: str) -> float | None:
    """Return the time in a turn's `<timestamp>`, such as `Monday, Mar 2, 2026, 9:15 AM (UTC+5:30)`."""
    match = _TIMESTAMP.search(text.partition("<user_query>")[0])
    if not match or not (wall_time := parse_time(match[1])):
        return None
    offset_seconds = int(match[3] or 0) * 3600 + int(match[4] or 0) * 60
    return wall_time - offset_seconds if match[2] == "+" else wall_time + offset_seconds


def add_user_turn(builder: SessionBuilder, content: Any) -> None:
    """Add `content`, a string or blocks. If it has a `<user_query>`, everything outside that is context."""
    blocks = content if isinstance(content, list) else [content]
    texts = [extract_text(block).strip() for block in blocks]
    has_query = any(text.startswith("<") and _QUERY_START.search(text) for text in texts)
    for block, text in zip(blocks, texts, strict=True):
        if not text.startswith("<") or get_nested(block, "type") == "tool_result":
            builder.add_turn("user", block)
        elif start := _QUERY_START.search(text):
            query, closing_tag, suffix = text[start.end() :].rpartition("</user_query>")
            builder.add_context(_TIMESTAMP.sub("", text[: start.start()]) + (suffix if closing_tag else ""))
            builder.add_prompt(query if closing_tag else suffix)
        else:
            builder.add_turn("system" if has_query else "user", _TIMESTAMP.sub("", text))
