"""Finding code blocks in markdown, and quoting untrusted text so that it adds no HTML, image or link.

Quoting leaves emphasis, lists and code as written. Put a blank line around a quoted block.
"""

import re
from bisect import bisect
from collections.abc import Iterator
from typing import NamedTuple

from archaeology.text import strip_control_characters

_FENCE_LINE = re.compile(r"^([ \t]*+)(`{3,}+|~{3,}+)([^\n`]*+)$", re.MULTILINE)
_LANGUAGE = re.compile(r"[ \t]*([\w+#.-]*)")
_CODE_OR_MARKUP = re.compile(
    r"(?P<code>(?<!`)(?P<ticks>`++).+?(?<!`)(?P=ticks)(?!`))"
    r"|[`|]|\\(?=[!-/:-@\[-`{-~]|$)|&(?=#?\w{1,32};)|<(?=[A-Za-z/!?]|[^\s<>]*@)|(?<=\])[(:]|(?<=!)\[|~(?=~~)"
)
# Some renderers do not accept a backslash before these two.
_ENTITIES = {"<": "&lt;", "&": "&amp;"}
_TABLE_RULE = re.compile(r"^[ \t>|:]*+-[ \t|:-]*+$", re.MULTILINE)
_BLOCK_MARKER = re.compile(r"^(?:\d{1,9}(?=[.)](?: |$))|(?=>|(?:#+|[-+*])(?: |$)|[-*_ ]+$))|(?<= )(?=#+$)")
INLINE_CODE_PATTERN = re.compile(r"`([^`\n]+)`")


class CodeBlock(NamedTuple):
    """A fenced block. `start` and `end` include the fences; `code` starts at `code_start`."""

    start: int
    end: int
    code_start: int
    code: str
    language: str
    indent: str
    is_closed: bool


def _build_code_block(text: str, opener: re.Match[str], code_end: int, end: int) -> CodeBlock:
    code_start, language = min(opener.end() + 1, code_end), _LANGUAGE.findall(opener[3])[0]
    code = text[code_start:code_end]
    return CodeBlock(opener.start(), end, code_start, code, language, opener[1], is_closed=code_end < end)


def find_code_blocks(
    text: str, start: int = 0, stop: int | None = None, *, allow_indent: bool = True
) -> Iterator[CodeBlock]:
    """Yield the fenced blocks of `text[start:stop]`. An unclosed block extends to `stop`.

    Without `allow_indent`, only a fence in the first column counts.
    """
    if "```" not in text and "~~~" not in text:
        return
    stop, opener = len(text) if stop is None else min(stop, len(text)), None
    for fence in _FENCE_LINE.finditer(text, start, stop):
        if fence[1] and not allow_indent:
            continue
        if opener is None:
            opener = fence
        elif fence[2].startswith(opener[2]) and not fence[3].strip():
            yield _build_code_block(text, opener, fence.start(), fence.end())
            opener = None
    if opener:
        yield _build_code_block(text, opener, stop, stop)


def find_enclosing_code_block(text: str, offset: int) -> CodeBlock | None:
    """Return the fenced block of `text` that contains `offset`, if any."""
    return next((block for block in find_code_blocks(text) if block.start <= offset < block.end), None)


def contains_code_block(text: str) -> bool:
    return any(find_code_blocks(text))


def split_at_code_blocks(text: str, start: int = 0, stop: int | None = None) -> Iterator[slice | CodeBlock]:
    """Yield the prose ranges and the fenced blocks of `text[start:stop]`, alternately and in order."""
    for block in find_code_blocks(text, start, stop):
        yield from (slice(start, block.start), block)
        start = block.end
    yield slice(start, len(text) if stop is None else min(stop, len(text)))


def has_unclosed_fence(text: str) -> bool:
    """Return whether a fence in the first column of `text` is never closed."""
    return any(not block.is_closed for block in find_code_blocks(text, allow_indent=False))


def find_outside_code_blocks(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """Yield the matches of `pattern` that do not start inside a closed, unindented fenced block."""
    blocks = find_code_blocks(text, allow_indent=False)
    edges = [edge for block in blocks if block.is_closed for edge in (block.start, block.end)]
    return (match for match in pattern.finditer(text) if bisect(edges, match.start()) % 2 == 0)


def _escape_line(line: str, *, keep_pipes: bool) -> str:
    def escape_match(match: re.Match[str]) -> str:
        markup = match[0]
        if match["code"] and (keep_pipes or "|" not in markup):
            return markup
        if match["code"]:  # A table would split this span at its pipe and render both halves as markdown.
            return "\\`".join(_escape_line(part, keep_pipes=False) for part in markup.split("`"))
        return markup if keep_pipes and markup == "|" else _ENTITIES.get(markup, "\\" + markup)

    return _CODE_OR_MARKUP.sub(escape_match, line)


def _split_printable_lines(text: str) -> list[str]:
    return [strip_control_characters(line) for line in text.splitlines()]


def escape_inline(text: str, *, keep_pipes: bool = False) -> str:
    """Return `text` on one line, for a heading, list item or table cell. A cell must not `keep_pipes`."""
    line = " ".join(strip_control_characters(" ".join(text.split())).split())
    return _BLOCK_MARKER.sub(r"\g<0>\\", _escape_line(line, keep_pipes=keep_pipes))


def format_code_block(text: str, language: str = "") -> str:
    """Return `text` in a fence that is longer than any run of backticks in it."""
    lines = _split_printable_lines(text)
    longest_run = max((len(run) for line in lines for run in re.findall("`+", line)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return "\n".join([fence + re.sub(r"[^\w+#.-]", "", language), *lines, fence])


def _escape_paragraph(paragraph: re.Match[str]) -> str:
    lines = paragraph[0].split("\n")
    code_spans = (match["code"] or "" for line in lines for match in _CODE_OR_MARKUP.finditer(line))
    table_splits_code = _TABLE_RULE.search(paragraph[0]) and any("|" in span for span in code_spans)
    return "\n".join(_escape_line(line, keep_pipes=not table_splits_code) for line in lines)


def _escape_section(text: str, section: slice | CodeBlock) -> str:
    if isinstance(section, slice):
        prose = re.sub(r"(?m)^[ \t]+$", "", text[section])
        return re.sub(r".+(?:\n.+)*", _escape_paragraph, prose)
    # The block is fenced again in the first column, where no enclosing list can end it early.
    lines = section.code.splitlines(keepends=True)
    return format_code_block("".join(line.removeprefix(section.indent) for line in lines), section.language)


def format_blockquote(text: str) -> str:
    """Return `text` as one block quotation, with its code blocks intact and closed."""
    text = "\n".join(_split_printable_lines(text.strip("\r\n")))
    escaped = "".join(_escape_section(text, section) for section in split_at_code_blocks(text))
    return "\n".join(f"> {line}" if line else ">" for line in escaped.split("\n"))
