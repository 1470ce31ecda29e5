"""SpecStory: another tool's session, rendered as Markdown in one of several format versions."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.io import LogFile
from archaeology.sources.models import Session
from archaeology.sources.naming import build_session_id
from archaeology.sources.readers.cursor_turns import add_user_turn, find_turn_time
from archaeology.sources.readers.specstory_tools import add_tool_block, add_untagged_tool_block
from archaeology.sources.times import find_time, parse_time
from archaeology.text.markdown import find_outside_code_blocks, has_unclosed_fence

MAX_QUOTED_HEADERS = 12  # In one code block.
MAX_EXPANSION_DELAY_SECONDS = 1  # Between a slash command and the user turn that holds its expansion.
# 2025-12-01. Older versions of Claude Code did not write a failed command's exit code into its output.
MIN_EXIT_CODE_TIMESTAMP = 1_764_547_200

_HEADER = re.compile(
    r"\n(?:_\*\*(?P<role>User|Agent|Assistant|)(?P<sidechain> - sidechain)?"
    r"(?: \((?P<details>.*)\))?\*\*_ *(?=\n|\Z)"
    r'|<tool-use [^>\n]*data-tool-name="(?P<tool>[^"\n]*)">)'
)
_TOOL_END = re.compile(r"</tool-use> *(?=\n\n|\n?\Z|\n_\*\*|\n<tool-use |\n---)")
_ORIGIN_COMMENT = re.compile(r"<!-- (.+?) Session (\S+) \((.*?)\) -->")
_TITLE = re.compile(r"^##? (?!SpecStory$)(.*?) *\(?(\d+[-/]\d+[-/]\d+[^()\n]*)?\)?$", re.MULTILINE)
_TRAILING_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[ T_]\d\d.*")
_THINKING = re.compile(
    r"<think>\s*(?:<details>\s*<summary>.*?</summary>)?(.*?)(?:</details>\s*)?</think>", re.S
)
_RESUME_BANNER = re.compile(r"Resumed from an? .{1,40} session via SpecStory\.\s*$")
_HORIZONTAL_RULE = re.compile(r"\n---\n")
_RULE_BESIDE_TOOL = re.compile(r"\n---\n(?:(?=\s*(?:Tool use: \*\*|<details>))|(?<=</details>\n\n---\n))")
_NATIVE_SOURCES = {"codex-cli": "codex", "vscode": "copilot-chat", "vs-code-copilot-ide": "copilot-chat"}
_UNTAGGED_TOOL_PREFIXES = ("Tool use: **", "<details>", "Read file: ", "```bash", "```diff")


class _Section(NamedTuple):
    header: re.Match[str]  # A speaker line or a `<tool-use>` tag.
    tool_block: str
    prose: str


def read_sessions(log: LogFile) -> Iterator[Session]:
    text = "\n" + log.text
    sections = _merge_quoted_sections(list(_split_sections(text)))
    preamble = text[: sections[0].header.start()] if sections else text[:2000]
    origin, title = _ORIGIN_COMMENT.search(preamble), _TITLE.search(preamble)
    assistant = re.sub(r"\W+", "-", origin[1].lower(), flags=re.ASCII) if origin else "cursor"
    source = "cursor" if assistant.startswith("cursor") else _NATIVE_SOURCES.get(assistant, assistant)
    # Older renderings of Cursor show a command or an edit as only a code block.
    parser = _SectionParser(source, has_bare_tool_blocks=source == "cursor" and "\n<tool-use " not in text)
    for section in sections:
        with log.skip_malformed:
            parser.add_section(section, is_last=section is sections[-1])
    heading_time = title[2] or "" if title else ""
    project_root = next(
        (path.parent for path in log.path.absolute().parents if path.name == ".specstory"), None
    )
    yield Session(
        source="specstory",
        messages=parser.builder.messages,
        session_id=build_session_id(source, origin[2]) if origin else "",
        title=title[1] if title and title[1] != "Untitled" else None,
        cwd=str(project_root) if project_root else None,
        project=None if project_root else log.path.parent.name,
        started_at=find_time(origin[3] if origin else heading_time, local=True)
        or find_time(log.path.name, local=True)
        or parse_time(heading_time, local=True),
        secondary=True,
    )


def _split_sections(text: str) -> Iterator[_Section]:
    """Yield the sections of `text`. Headers inside a tool block are quoted output, and are skipped."""
    header, has_closing_tags = _HEADER.search(text), True
    while header:
        is_tool = header["tool"] is not None
        closing_tag = _TOOL_END.search(text, header.end()) if is_tool and has_closing_tags else None
        has_closing_tags = has_closing_tags and (not is_tool or closing_tag is not None)
        start = closing_tag.end() if closing_tag else header.end()
        next_header = _HEADER.search(text, start)
        body = text[start : next_header.start() if next_header else None]
        if closing_tag:
            yield _Section(header, text[header.end() : closing_tag.start()], body)
        else:
            yield _Section(header, body, "") if is_tool else _Section(header, "", body)
        header = next_header


def _merge_quoted_sections(sections: list[_Section]) -> list[_Section]:
    """Merge the sections whose headers are inside a code block, if the next fence line closes that block."""
    merged, index = [], 0
    while index < len(sections):
        section = sections[index]
        index += 1
        if has_unclosed_fence(section.prose) and not section.prose.lstrip().startswith("Tool use: **"):
            joined = section.prose
            following = sections[index : index + MAX_QUOTED_HEADERS]
            for section_count, (header, tool_block, prose) in enumerate(following, 1):
                joined += header[0] + tool_block + prose
                if "\n```" in prose or "\n~~~" in prose:
                    has_odd_fence_count = prose.count("\n```") % 2 or prose.count("\n~~~") % 2
                    if has_odd_fence_count and not has_unclosed_fence(joined):
                        section, index = section._replace(prose=joined), index + section_count
                    break
        merged.append(section)
    return merged


class _SectionParser:
    def __init__(self, source: str, *, has_bare_tool_blocks: bool) -> None:
        self.builder = SessionBuilder()
        self._source = source
        self._has_bare_tool_blocks = has_bare_tool_blocks
        self._timestamp = 0.0  # Of the latest speaker line, or 0 if it has none.
        self._command_timestamp: float | None = None  # Set if the previous section was a slash command.

    def add_section(self, section: _Section, *, is_last: bool) -> None:
        builder, header = self.builder, section.header
        details = header["details"] or ""  # The model and the timestamp, both optional.
        prose = section.prose.strip().removesuffix("---")
        if header["tool"] is not None:
            has_exit_codes = self._source == "claude-code" and self._timestamp >= MIN_EXIT_CODE_TIMESTAMP
            add_tool_block(
                builder, header["tool"], section.tool_block, reports_failure=has_exit_codes and not is_last
            )
        elif header["role"]:
            time_match = _TRAILING_TIMESTAMP.search(details)
            model = details[: time_match.start() if time_match else None]
            model = model.strip().removeprefix("model ").partition(",")[0]
            timestamp = time_match and find_time(time_match[0], local=True)
            if header["role"] == "User" and self._source == "cursor":
                timestamp = timestamp or find_turn_time(prose)
            self._timestamp = timestamp or 0.0
            builder.start_record(None, timestamp, None if model == "default" else model)
            builder.prompt_role = "agent" if header["sidechain"] else "user"
        command_timestamp, self._command_timestamp = self._command_timestamp, None
        if header["role"] == "User":
            self._add_user_turn(prose, command_timestamp)
        elif details.startswith("<synthetic>") or _RESUME_BANNER.match(prose):
            builder.add_context(prose)
        elif prose:
            for index, part in enumerate(_THINKING.split(prose) if "</think>" in prose else [prose]):
                (builder.add_thinking if index % 2 else self._add_response)(part)

    def _add_user_turn(self, text: str, command_timestamp: float | None) -> None:
        if text.startswith("<command-message>"):
            self._command_timestamp = self._timestamp
            self.builder.add_prompt(text)
        elif (
            command_timestamp is not None
            and self._timestamp - command_timestamp <= MAX_EXPANSION_DELAY_SECONDS
        ):
            self.builder.add_context(text)
        elif self._source == "cursor":
            add_user_turn(self.builder, text)
        else:
            self.builder.add_prompt(text)

    def _add_response(self, text: str) -> None:
        """Add replies and untagged tool calls. A horizontal rule may separate them, or be part of a reply."""
        reply_parts: list[str] = []
        for part in _split_at_rules(text):
            if part.startswith(_UNTAGGED_TOOL_PREFIXES):
                self.builder.add_reply("\n\n".join(reply_parts))
                is_tool = add_untagged_tool_block(self.builder, part, allow_bare=self._has_bare_tool_blocks)
                reply_parts = [] if is_tool else [part]
            elif part:
                reply_parts.append(part)
        self.builder.add_reply("\n\n".join(reply_parts))


def _split_at_rules(text: str) -> list[str]:
    text = f"\n{text}\n"
    if "\n---" not in text:
        return [text.strip()]
    # A diff or an output can leave a fence open, so a rule beside a tool also counts inside a code block.
    rules = chain(find_outside_code_blocks(_HORIZONTAL_RULE, text), _RULE_BESIDE_TOOL.finditer(text))
    spans = sorted({rule.span() for rule in rules})
    starts = [0, *(end for _, end in spans)]
    ends = [*(start for start, _ in spans), len(text)]
    return [text[start:end].strip() for start, end in zip(starts, ends, strict=True)]
