"""The limit on JSON nesting. It is checked on the text, because a decoder's own limit varies with Python."""

import re
from collections.abc import Iterator
from itertools import accumulate

# Real logs reach about 20 levels. Code that recurses over a record and the JSON embedded in it must stay
# within Python's default limit of 1,000 frames.
MAX_JSON_DEPTH = 200

_NON_OPENING_BYTES = bytes(set(range(256)) - set(b"[{"))
_NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'"[]{}'))
_BRACKETS_TO_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # 1 and -1, as signed bytes.
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|(?P<open>[\[{])|(?P<close>[\]}])', re.DOTALL)


def prune_json(raw: bytes | str) -> bytes | str:
    """Return `raw` with null for each array or object below MAX_JSON_DEPTH. Without any, return `raw`."""
    if len(raw) <= MAX_JSON_DEPTH or not _exceeds_depth(raw):
        return raw
    text = raw if isinstance(raw, str) else raw.decode(errors="replace")
    pieces, start = [], 0
    for bracket, depth in _iter_brackets(text, 0):
        if bracket["open"] and depth == MAX_JSON_DEPTH + 1:
            pieces.append(text[start : bracket.start()] + "null")
            start = len(text)  # The value may be truncated.
        elif bracket["close"] and depth == MAX_JSON_DEPTH:
            start = bracket.end()
    return "".join(pieces) + text[start:]


def find_closing_offset(text: str, start: int) -> int:
    """Return the end of the array or object at `start`, at any depth. Raise ValueError if it is unclosed."""
    for bracket, depth in _iter_brackets(text, start):
        if depth == 0:
            return bracket.end()
    raise ValueError(f"the JSON value at offset {start} is not closed")


def _exceeds_depth(raw: bytes | str) -> bool:
    content = raw.encode(errors="replace") if isinstance(raw, str) else raw
    if len(content.translate(None, _NON_OPENING_BYTES)) <= MAX_JSON_DEPTH:  # True of 99% of real lines.
        return False
    unescaped = content.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = unescaped.translate(_BRACKETS_TO_STEPS, _NON_STRUCTURAL_BYTES).replace(b'""', b"")
    steps = b"".join(structure.split(b'"')[::2])
    return max(accumulate(memoryview(steps).cast("b")), default=0) > MAX_JSON_DEPTH


def _iter_brackets(text: str, start: int) -> Iterator[tuple[re.Match[str], int]]:
    """Yield each bracket outside a string, from offset `start`, with the depth that follows it."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if token.lastgroup:
            depth += 1 if token["open"] else -1
            yield token, depth
