"""Text processing that several stages share. This module prepares log text for display."""

import re

# C0 and C1 controls except tab and newline, bidirectional overrides, and lone surrogates.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_ANSI_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def strip_control_characters(text: str) -> str:
    """Return `text` without ANSI escape sequences and control characters, except tab and newline."""
    return _CONTROL_CHARACTER.sub("", _ANSI_ESCAPE.sub("", text))


def one_line(text: str, width: int) -> str:
    """Return `text` with its whitespace collapsed, truncated to `width` characters with an ellipsis."""
    line = " ".join(text[: width * 8].split())
    return line if len(line) <= width else line[: width - 1].rstrip() + "…"


def truncate_text(text: str, max_length: int) -> str:
    """Return at most `max_length` characters of `text`, cut at a line or else a word."""
    if len(text) <= max_length:
        return text
    cuts = (text.rfind(separator, max_length // 2, max_length + 1) for separator in "\n ")
    return text[: next((cut for cut in cuts if cut > 0), max_length)].rstrip()
