"""Lexing shared by the locators: lines under diff or listing prefixes, and quoted or unquoted values.

Texts are UTF-8 bytes. Patterns are written as `str` and compiled on first use, so a non-ASCII
character may appear in an alternation but not in a character class.
"""

import re
from collections.abc import Callable, Iterator
from enum import IntEnum, auto
from functools import cache
from itertools import islice
from typing import NamedTuple


class Kind(IntEnum):
    """What the context says about a value, which sets how much its own shape must prove."""

    PASSWORD = auto()  # Any literal, however weak.
    TOKEN = auto()  # Any literal but an identifier or a test stub.
    TOKEN_OR_NAME = auto()  # As TOKEN, but not a value that reads as the name of a stored secret.
    POSSIBLE_PASSWORD = auto()  # Only a value with the shape of a password, or a random one.
    POSSIBLE_TOKEN = auto()  # Only a random value.

    def weaken(self) -> Kind:
        """Return the kind to use where the syntax does not prove that the value belongs to the name."""
        return self if self is Kind.POSSIBLE_TOKEN else Kind.POSSIBLE_PASSWORD


class Style(IntEnum):
    QUOTED = auto()
    SETTING = auto()  # Unquoted, where a word is a literal: `NAME=value` or a command's argument.
    LINE = auto()  # Unquoted and last on its line: YAML, INI or a statement.
    INLINE = auto()  # Unquoted, within an expression or a sentence.


class Candidate(NamedTuple):
    start: int
    value: bytes
    kind: Kind = Kind.PASSWORD
    style: Style = Style.QUOTED
    name: bytes = b""
    trailing_length: int = 0  # Bytes after `value` that are masked with it but not validated.

    @property
    def end(self) -> int:
        return self.start + len(self.value) + self.trailing_length


class Line(NamedTuple):
    start: int  # The offset after the prefix and the indentation.
    content: bytes
    indent: int

    @property
    def end(self) -> int:
        return self.start + len(self.content)


type Locator = Callable[[bytes, int], Iterator[Candidate]]  # Takes a text and its trigger's offset.

QUOTE = r"""(?:\\{0,3}["'`])"""
NEWLINE = r"(?:\r?\n|(?:\\{1,2}r)?\\{1,2}n)"  # Literal or JSON-escaped.
WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nt]))"
LINE_END = rf"""[ \t]{{0,80}}(?:\Z|{NEWLINE}|(?<=[ \t])(?:#|//)|{QUOTE}(?!\w))"""
# The file name and line number that grep, `cat -n` and Read tools put before a line.
_LISTING_PREFIX = (
    r"(?:[\w./@-]{1,160}?(?::\d+:|-\d+-)|[\w./-]{0,160}\.\w+:(?=\S|  )| *\d+(?:\t|→|[:-](?![\w*]+[:-])|\| ))?"
)
_INDENTATION = r"(?:[ \t>+-]|\\t){0,200}+"  # Diff signs and YAML list dashes count as indentation.
LINE_PREFIX = _LISTING_PREFIX + _INDENTATION
MAX_LINE_LENGTH = 8192
_LINE = rf"{_LISTING_PREFIX}({_INDENTATION})((?:[^\r\n\\]++|\\(?!\\?[rn]))*+)"

_QUOTED_VALUE = (
    r"""(?:[bru@LN]|rb)?(?P<quote>"{3}|'{3}|\\{0,3}["'`])(?![\s),;])"""
    r"(?P<value>(?:\\?+[^\n]){0,1024}?)(?P=quote)"
)
_UNQUOTED_CHARACTER = (
    r"""(?:[^\s"'`\\&;,<\xe2\xe3\xef]|["'](?=[A-Za-z0-9])|\\(?![nrt\\"'\s])|<(?!/|br)"""
    r"""|[&;,](?![\w .-]{1,40}[=:])(?=[\w!#%*@^$?])|\xe2(?!\x80)|\xe3(?!\x80)|\xef(?!\xbc))"""
)
_MAX_UNQUOTED_LENGTH = 256


@cache
def compile_pattern(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode())


def match_at(pattern: str, text: bytes, offset: int = 0) -> re.Match[bytes] | None:
    return compile_pattern(pattern).match(text, offset)


def match_all(pattern: str, text: bytes) -> re.Match[bytes] | None:
    return compile_pattern(pattern).fullmatch(text)


def search_in(pattern: str, text: bytes) -> re.Match[bytes] | None:
    return compile_pattern(pattern).search(text)


def match_before(pattern: str, text: bytes, offset: int, max_length: int = 80) -> re.Match[bytes] | None:
    """Return the longest match of `pattern` that ends at `offset`, within `max_length` bytes."""
    return compile_pattern(rf"(?:{pattern})\Z").search(text, max(offset - max_length, 0), offset)


def read_line(text: bytes, start: int) -> Line:
    match = compile_pattern(_LINE).match(text, start, start + MAX_LINE_LENGTH)
    assert match  # Every part of the pattern is optional.
    return Line(match.start(2), match[2].rstrip(), len(match[1]))


def find_line_start(text: bytes, offset: int) -> int:
    limit = max(offset - MAX_LINE_LENGTH, 0)
    start = max(text.rfind(b"\n", limit, offset) + 1, limit)
    escape = text.rfind(b"\\n", start, offset)
    return start if escape < 0 else escape + 2


def read_line_at(text: bytes, offset: int) -> Line:
    return read_line(text, find_line_start(text, offset))


def read_next_lines(text: bytes, line: Line) -> Iterator[Line]:
    while newline := match_at(rf"[ \t]*+{NEWLINE}", text, line.end):
        line = read_line(text, newline.end())
        yield line


def read_nested_lines(text: bytes, parent: Line) -> Iterator[Line]:
    """Yield the lines after `parent` while they are indented further than it."""
    for line in read_next_lines(text, parent):
        if line.indent <= parent.indent or not line.content:
            return
        yield line


def starts_line(text: bytes, offset: int) -> bool:
    """Return whether only a line prefix and indentation precede `offset` on its line."""
    return read_line_at(text, offset).start >= offset


def _strip_trailing_punctuation(value: bytes) -> bytes:
    unbalanced = bytes(closing for opening, closing in (b"()", b"[]", b"{}") if opening not in value)
    return value.rstrip(unbalanced + b".:")


def read_value(
    text: bytes, offset: int, kind: Kind, name: bytes = b"", *, is_setting: bool = False
) -> Iterator[Candidate]:
    """Yield the value at `offset`, if any. `is_setting` says that an unquoted word there is a literal."""
    if match := match_at(_QUOTED_VALUE, text, offset):
        yield Candidate(match.start("value"), match["value"], kind, Style.QUOTED, name)
    elif match := match_at(rf"{QUOTE}?+({_UNQUOTED_CHARACTER}{{1,{_MAX_UNQUOTED_LENGTH}}}+)", text, offset):
        start, value = match.start(1), match[1]
        if len(value) >= _MAX_UNQUOTED_LENGTH:
            # The rest is read only if it is token characters, in which no other assignment can start.
            value = text[start : (match_at(r"[\w+/.-]++=*", text, match.end()) or match).end()]
        if not value.endswith(b"..."):
            value = _strip_trailing_punctuation(value)
        end = start + len(value)
        if is_setting and not match_at(r"\)|,(?![\w-])", text, end):
            style = Style.SETTING
        else:
            style = Style.LINE if match_at(LINE_END, text, end) else Style.INLINE
        yield Candidate(start, value, kind, style, name)


def read_next_line_value(text: bytes, offset: int, kind: Kind) -> Iterator[Candidate]:
    """Yield the word that is alone on the line after `offset`, skipping blank lines and a code fence."""
    for line in islice(read_next_lines(text, read_line_at(text, offset)), 4):
        if line.content and not line.content.startswith(b"```"):
            if match_all(r"[^\s:=]+=*", line.content):
                yield from read_value(text, line.start, kind)
            return


def locate_group(pattern: str, kind: Kind = Kind.PASSWORD) -> Locator:
    """Build a locator that matches `pattern` at the trigger and yields its last matched group."""

    def locate(text: bytes, offset: int) -> Iterator[Candidate]:
        if (match := match_at(pattern, text, offset)) and match.lastindex:
            yield Candidate(match.start(match.lastindex), match[match.lastindex], kind)

    return locate
