"""Cursor's agent transcripts, in JSONL or text. Only prompts have a time, and the id is the file name."""

import re
from collections.abc import Iterator
from typing import Any

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.decoding import iter_sections
from archaeology.sources.io import LogFile
from archaeology.sources.models import Session
from archaeology.sources.naming import build_session_id, find_uuid
from archaeology.sources.readers.cursor_turns import add_user_turn, find_turn_time
from archaeology.sources.records import extract_text, get_nested

SOURCE = "cursor"

_SECTION_HEADER = re.compile(
    r"^(?:(user|assistant):[ \t]*$|\[(Thinking|Tool call|Tool result)\])", re.MULTILINE
)
_INDENTED_BLOCK = re.compile(r"(.*)((?:\n[ \t].*|\n(?=\n[ \t]))*)")
_ARGUMENT = re.compile(r"^[ \t]+(\w+)[:=] ?(.*)$", re.MULTILINE)
# A slug is the project's path with dashes for slashes, so the start of its name is a heuristic.
_SLUG_PREFIX = re.compile(r"^(?:\w-)?(?:Users|home)-[^-]+-(?:(?i:code|dev|src|projects|repos|work)-)*")


def read_sessions(log: LogFile) -> Iterator[Session]:
    path = log.path
    is_subagent = path.parent.name == "subagents"
    builder = SessionBuilder(prompt_role="agent" if is_subagent else "user")
    if log.has_json_prefix() or log.suffix == ".jsonl":
        _add_records(builder, log)
    else:
        _add_text(builder, log.text)
    has_standard_path = "agent-transcripts" in path.parts
    slug = path.parts[path.parts.index("agent-transcripts") - 1] if has_standard_path else ""
    native_id = find_uuid(path.stem) or (path.stem if has_standard_path else None)
    yield Session(
        source=SOURCE,
        messages=[message for message in builder.messages if message.text != "[REDACTED]"],
        session_id=build_session_id(SOURCE, native_id),
        parent_id=build_session_id(SOURCE, path.parent.parent.name) if is_subagent else None,
        project=_SLUG_PREFIX.sub("", slug),
        secondary=True,
    )


def _add_turn(builder: SessionBuilder, role: Any, content: Any) -> None:
    if role == "user":
        builder.start_record(None, find_turn_time(extract_text(content)))
        add_user_turn(builder, content)
    else:
        builder.add_turn(role, content)


def _add_records(builder: SessionBuilder, log: LogFile) -> None:
    for record in log.iter_records():
        with log.skip_malformed:
            if "role" in record:
                _add_turn(builder, record["role"], get_nested(record, "message", "content"))
            elif record.get("type") in ("error", "turn_ended"):
                builder.add_api_error(extract_text(record.get("error")))
            else:
                log.diagnostics.unknown_records += 1


def _add_text(builder: SessionBuilder, text: str) -> None:
    for header, body in iter_sections(text, list(_SECTION_HEADER.finditer(text))):
        role, label = header.groups()
        if role:
            _add_turn(builder, role, body)
        elif block := _INDENTED_BLOCK.match(body):
            if label == "Thinking":
                builder.add_thinking(block[0])
            elif label == "Tool call":
                builder.add_tool_call(block[1].strip(), dict(_ARGUMENT.findall(block[2])))
            else:
                builder.add_tool_result(block[2].strip())
            builder.add_reply(body[block.end() :])
