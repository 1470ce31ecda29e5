"""Markdown and text: a transcript if it has speaker lines, and otherwise a note."""

import re
from collections.abc import Iterator

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.decoding import iter_sections, parse_yaml_fields
from archaeology.sources.io import LogFile, UnreadableFileError
from archaeology.sources.models import Session
from archaeology.sources.readers.plain import ROLES_BY_SPEAKER, build_plain_session
from archaeology.sources.records import get_first_value
from archaeology.sources.times import parse_time
from archaeology.text import strip_control_characters
from archaeology.text.markdown import find_outside_code_blocks

# A file is binary if control characters exceed this share of its first characters, plus two.
MAX_CONTROL_CHARACTER_SHARE = 0.05
BINARY_SAMPLE_LENGTH = 4096

_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1a]")
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.{0,20000}?)\n(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.DOTALL)
_HEADING = re.compile(r"\s*#{1,2} +(.+)")
_SPEAKER_LINE = re.compile(
    rf"""^(?P<heading>\#{{1,6}}[ ]+)? (?:\[(?P<before>\d[^\]\n]{{3,40}})\][ ]*)? (?P<bold>[*_]{{1,3}})?
    (?:[\u200d\u2600-\u27bf\ufe0f\U0001f300-\U0001faff]{{1,7}}[ ]?)?  # An emoji.
    (?P<name>{"|".join(map(re.escape, ROLES_BY_SPEAKER))}) (?:[ ]said)? [*_]{{0,3}}
    (?:[ ]*[(\[](?P<after>[^)\]\n]{{1,60}})[)\]])? [*_]{{0,3}}
    (?: [ ]?[:：](?(bold)[*_]{{0,3}}) | (?(heading)|(?(bold)|(?!)))[ \t]*$ )""",
    re.MULTILINE | re.IGNORECASE | re.VERBOSE,
)
_UNAMBIGUOUS_SPEAKERS = frozenset({"user", "human", "assistant"})
# Notes also use these as labels ("Model: X200"), so they are ignored beside an explicit "Assistant".
_AMBIGUOUS_SPEAKERS = frozenset({"model", "function", "developer", "agent", "cursor", "response", "prompt"})


def read_sessions(log: LogFile) -> Iterator[Session]:
    if _is_binary(log.text):
        raise UnreadableFileError("binary data, not text")
    fields, body = _split_front_matter(strip_control_characters(log.text))
    speaker_lines = _find_speaker_lines(body)
    preamble = body[: speaker_lines[0].start()] if speaker_lines else body
    heading = _HEADING.match(preamble)
    title = fields.get("title") or (heading[1] if heading else None)
    tags = fields.get("tags")
    tag_line = f"\n\nTags: {tags}" if tags else ""
    builder = SessionBuilder()
    if not speaker_lines:
        builder.add_message("user", "note", (body.strip() or str(title or "")) + tag_line)
    elif tags or preamble[heading.end() if heading else 0 :].strip():
        builder.add_message("system", "note", preamble.strip() + tag_line)
    for line, text in iter_sections(body, speaker_lines):
        builder.start_record(None, parse_time(line["before"] or line["after"], local=True))
        builder.add_turn(ROLES_BY_SPEAKER.get(line["name"].lower()), text.strip().removesuffix("\n---"))
    started_at = parse_time(get_first_value(fields, ("date", "created", "timestamp")), local=True)
    session = build_plain_session(log.path, builder.messages, title, started_at)
    session.project = fields.get("project") or session.project
    yield session


def _is_binary(text: str) -> bool:
    sample = text[:BINARY_SAMPLE_LENGTH]
    return len(_CONTROL_CHARACTER.findall(sample)) > MAX_CONTROL_CHARACTER_SHARE * len(sample) + 2


def _find_speaker_lines(body: str) -> list[re.Match[str]]:
    """Return the lines of `body` that start a message, or none if it is a note."""
    lines = list(find_outside_code_blocks(_SPEAKER_LINE, body))
    names = {line["name"].lower() for line in lines}
    if "assistant" in names:
        lines = [line for line in lines if line["name"].lower() not in _AMBIGUOUS_SPEAKERS]
    has_both_roles = {ROLES_BY_SPEAKER.get(name) for name in names} >= {"user", "assistant"}
    starts_with_speaker = lines and not body[: lines[0].start()].strip()
    return lines if has_both_roles or (starts_with_speaker and names & _UNAMBIGUOUS_SPEAKERS) else []


def _split_front_matter(text: str) -> tuple[dict[str, str], str]:
    block = _FRONT_MATTER.match(text)
    fields = parse_yaml_fields(block[1]) if block else {}
    return fields, text[block.end() :] if block and fields else text
