"""Restoring the messages of a session that Codex imported from another assistant.

The import renders each tool call and result as a bracketed note in the text of a message.
"""

import re
from collections import deque
from pathlib import PureWindowsPath
from typing import Any

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.decoding import iter_sections
from archaeology.sources.naming import build_session_id

IMPORT_END_MARKER = "<EXTERNAL SESSION IMPORTED>"
IMPORTED_TURN_PREFIX = "external-import-turn-"

_NOTE_TAG = re.compile(
    r"^\[(?P<closing>/)?external(?:_agent_tool_| tool | unsupported )(?P<kind>call|result|block)"
    r"(?:: (?P<label>.*))?\]$",
    re.MULTILINE,
)
_CALL_FIELDS = re.compile(
    r"(?:description: (?P<description>.*?)(?:\n|\Z))?(?:command: (?P<command>.*?)(?:\n|\Z))?"
    r"(?:file: (?P<file_path>[^\n]*))?",
    re.DOTALL,
)


def build_original_id(source_path: str) -> str:
    """Return the id of the session that was imported from the log at `source_path`."""
    path = PureWindowsPath(source_path)  # It accepts both separators.
    return build_session_id("cursor" if "agent-transcripts" in path.parts else "claude-code", path.stem)


class ImportedMessageParser:
    """Adds imported messages to `builder`, as the reader of the original log would have."""

    def __init__(self, builder: SessionBuilder) -> None:
        self._builder = builder
        self._unanswered_call_ids: deque[str | None] = deque()  # Notes have no ids, so order pairs them.

    def add_message(self, role: Any, text: str) -> None:
        tags = list(_NOTE_TAG.finditer(text))
        if role == "user" and not tags:
            self._unanswered_call_ids.clear()
        self._builder.add_turn(role, text[: tags[0].start()] if tags else text)
        for tag, section in iter_sections(text, tags):
            body = section.strip("\n")
            if tag["closing"] or tag["kind"] == "block":
                self._builder.add_turn(role, body)
            elif tag["kind"] == "call":
                fields = _CALL_FIELDS.fullmatch(body)
                arguments = fields and {name: value for name, value in fields.groupdict().items() if value}
                self._builder.add_tool_call(tag["label"], arguments or body.removeprefix("input: ") or None)
                self._unanswered_call_ids.append(self._builder.messages[-1].call_id)
            else:
                call_id = self._unanswered_call_ids.popleft() if self._unanswered_call_ids else None
                self._builder.add_tool_result(body, call_id, is_error=tag["label"] == "error")
