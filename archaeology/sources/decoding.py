"""Decoding bytes into text, and text into JSON values, YAML fields and sections."""

import io
import json
import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import msgspec

from archaeology.sources.nesting import MAX_JSON_DEPTH, prune_json

# Group 1 matches escaped backslashes and surrogate pairs, so that only a lone surrogate is replaced.
_SURROGATE_ESCAPE = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE)
_YAML_FIELD = re.compile(r"^(\w+):[ \t]*(.*)$", re.MULTILINE)
_NONTRIVIAL_YAML = re.compile(r"""^[ \t-]|: +["'[{|>&*!]| #""", re.MULTILINE)

# The hashes of the embedded JSON that was pruned while reading the current file. A reader may decode one
# value twice, and has no diagnostics to pass where it does.
PRUNED_JSON_HASHES: ContextVar[set[int]] = ContextVar("pruned_json_hashes")


class NestingError(ValueError):
    """The JSON exceeds MAX_JSON_DEPTH. `pruned_value` is its value with None for the deeper parts."""

    def __init__(self, pruned_value: Any) -> None:
        super().__init__(f"JSON is nested deeper than the limit of {MAX_JSON_DEPTH} levels")
        self.pruned_value = pruned_value


def decode_text(content: bytes) -> str:
    """Return `content` as text, without a byte-order mark and with `\\n` line endings."""
    from chardet import EncodingEra, detect

    encoding = detect(content, encoding_era=EncodingEra.MODERN_WEB, max_bytes=len(content) + 1)["encoding"]
    return io.TextIOWrapper(io.BytesIO(content), encoding or "utf-8", errors="replace").read()


def decode_json(raw: bytes | str, decode: Callable[[bytes | str], Any] = msgspec.json.decode) -> Any:
    """Return `decode(raw)`, with lone surrogates and invalid bytes replaced by U+FFFD.

    Raise ValueError if `raw` is not JSON of the decoder's type, and NestingError if it is nested too deeply.
    """
    if (pruned := prune_json(raw)) is not raw:
        raise NestingError(_decode_leniently(pruned, decode))
    return _decode_leniently(raw, decode)


def _decode_leniently(raw: bytes | str, decode: Callable[[bytes | str], Any]) -> Any:
    try:
        return decode(raw)
    except ValueError:
        text = raw if isinstance(raw, str) else raw.decode(errors="replace")
        text = _SURROGATE_ESCAPE.sub(lambda escape: escape[1] or "\ufffd", text.strip("\ufeff\0, \r\n"))
        # The standard library also accepts NaN, which it writes, and a literal tab inside a string.
        return decode(json.dumps(json.loads(text, strict=False, parse_constant=lambda _: None)))


def decode_embedded_json(value: Any) -> Any:
    """Return the object or array that the string or blob `value` encodes, or else `value` unchanged.

    Parts below MAX_JSON_DEPTH become None, and `value` then counts as a bad line of the file being read.
    """
    if isinstance(value, str | bytes) and value.lstrip()[:1] in ("{", "[", b"{", b"["):
        try:
            return decode_json(value)
        except NestingError as error:
            PRUNED_JSON_HASHES.get(set()).add(hash(value))
            return error.pruned_value
        except ValueError:
            pass
    return value


def parse_yaml_fields(text: str) -> dict[str, str]:
    """Return the top-level fields of `text` as strings, by lower-case name. A list is joined with commas."""
    lines = _YAML_FIELD.findall(text)
    if not lines or not _NONTRIVIAL_YAML.search(text):
        return {name.lower(): value.strip() for name, value in lines}
    import yaml

    try:
        document = yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError, RecursionError:
        document = None
    fields = {}
    # Hand-written front matter is often invalid YAML, as in `title: Fix: login`.
    for name, value in document.items() if isinstance(document, dict) else lines:
        items = value if isinstance(value, list) else [value]
        fields[name.lower()] = ", ".join(item for item in items if isinstance(item, str))
    return fields


def iter_sections(text: str, headers: list[re.Match[str]]) -> Iterator[tuple[re.Match[str], str]]:
    """Yield each of `headers` with the part of `text` between it and the next header."""
    ends = [header.start() for header in headers[1:]] + [len(text)]
    return ((header, text[header.end() : end]) for header, end in zip(headers, ends, strict=False))
