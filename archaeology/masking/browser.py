"""Locate text that browser automation types into a password field."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from archaeology.masking.names import classify_field, read_name
from archaeology.masking.syntax import QUOTE, WORD_START, Candidate, Kind, match_at, match_before, read_value
from archaeology.masking.validators import is_secret

_MAX_SNAPSHOT_LINE_LENGTH = 400
_TYPED_TEXT = r"(?:\\{0,3}[\"'`][^\n]{1,128}?[\"'`]|\S{3,64}+)"
_INSTRUCTION_VERB = rf"{WORD_START}(?i:typ(?:e|ed|ing)|enter(?:ed)?|input|fill(?:ed)?(?: in)?|put|paste|set)"
_FIELD_NOUN = r"(?i: ?(?:field|input|(?:text ?)?box)){1,2}"
_FIELD_MODIFIERS = rf"(?:the )?{QUOTE}?(?:[A-Za-z]+ ){{0,2}}{QUOTE}?#?"
_INPUT_COMMAND = r"(?:browser|playwright)[\w-]* (?:(?!&&|\\n)[^\n;|])*"
_INPUT_VERB = r"(?:fill|type|input)"
# `uid=1_5`, `[ref=e9]`, `[ref_5]`, `@e2` and `[5]<input`, in the snapshots of the common browser tools.
_SNAPSHOT_REFERENCE = r"\b(?:uid|ref)=([\w-]+)|\b(ref_\d+)|@(e\d+)|\[(\d+)\]<"
_COMMAND_INPUT = rf"""\b{_INPUT_VERB} ["']?@?([a-z]\w*\d)["']? (?:"([^"\n]+)"|'([^'\n]+)'|([^\s;&|]+))"""
_REFERENCE_KEYS = ("uid", "ref", "target", "selector", "index")
_TEXT_KEYS = ("text", "value")


def locate_typed_text(text: bytes, offset: int) -> Iterator[Candidate]:
    """Yield the text of an instruction or a command that names the field at `offset`."""
    name = read_name(text, offset)
    if not (kind := classify_field(name.text)):
        return
    if field := match_at(rf"{QUOTE}?{_FIELD_NOUN}", text, name.end):
        instruction = rf"{_INSTRUCTION_VERB} (?P<value>){_TYPED_TEXT} (?:in|into|to|on) {_FIELD_MODIFIERS}"
        if match := match_before(instruction, text, name.start, 200):
            start = match.start("value")
        elif (match := match_at(r" (?:with|to) ", text, field.end())) and match_before(
            f"{_INSTRUCTION_VERB} {_FIELD_MODIFIERS}", text, name.start
        ):
            start = match.end()
        else:
            return
        is_quoted = match_at(r"\\*[\"']", text, start)
        yield from read_value(text, start, kind if is_quoted else kind.weaken(), is_setting=True)
    elif (match := match_at(rf"""[\\"'\]]{{0,6}} ({_INPUT_VERB} )?(?![-&|])""", text, name.end)) and (
        match_before(
            rf"{_INPUT_COMMAND}(?:label|placeholder|testid) \S*"
            if match[1]
            else rf"{_INPUT_COMMAND}(?<= ){_INPUT_VERB} \S*",
            text,
            name.start,
            160,
        )
    ):
        yield from read_value(text, match.end(), kind, is_setting=True)


def _classify_snapshot_line(line: str) -> Kind | None:
    """Return the kind of secret that the element on `line` takes, or None if it takes none."""
    if not re.search(r"(?i)\b(?:textbox|input|textfield)\b", re.sub(r'"[^"]*"', "", line)):
        return None
    if re.search(r"""type=["']?password""", line):
        return Kind.PASSWORD
    label = re.search(r'(?<!value=)"([^"(]*)', line)
    return classify_field(label[1].strip(" *:").encode(errors="replace")) if label else None


def _parse_arguments(text: str) -> dict[str, Any]:
    """Return the arguments of a call whose `text` has a `name: value` line for each."""
    arguments: dict[str, Any] = dict(re.findall(r"(?m)^(\w+): (.*)", text))
    for name, value in arguments.items():
        if value.startswith(("[", "{")):
            with suppress(ValueError, RecursionError):
                arguments[name] = json.loads(value)
    return arguments


def _iterate_objects(arguments: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield `arguments` and the objects nested in it, in document order."""
    stack: list[Any] = [arguments]
    while stack:
        value = stack.pop()
        if isinstance(value, dict):
            yield value
            stack += reversed(value.values())
        elif isinstance(value, list):
            stack += reversed(value)


class FormTracker:
    """Resolves the element references in a session's calls against the snapshots that precede them."""

    def __init__(self) -> None:
        self._kinds: dict[str, Kind | None] = {}
        self._focused_reference = ""

    def read_snapshot(self, text: str) -> None:
        """Record the elements in the tool result `text`. A new page may reuse a reference."""
        for line in text.replace("\\n", "\n").replace('\\"', '"').splitlines():
            line = line[:_MAX_SNAPSHOT_LINE_LENGTH]
            if match := re.search(_SNAPSHOT_REFERENCE, line):
                self._kinds["".join(match.groups(""))] = _classify_snapshot_line(line)

    def _list_inputs(self, text: str) -> Iterator[tuple[str, str]]:
        """Yield the element reference and the typed text of each input in the call `text`."""
        for reference, *values in re.findall(_COMMAND_INPUT, text):
            yield reference, "".join(values)
        for entry in _iterate_objects(_parse_arguments(text)):
            reference = next((str(entry[key]) for key in _REFERENCE_KEYS if key in entry), "")
            action = str(entry.get("action"))
            if reference or "coordinate" in entry or action in ("key", "navigate"):
                self._focused_reference = reference.removeprefix("@")
            if reference or action == "type" or entry.keys() <= {"text", "submitKey"}:
                yield from ((self._focused_reference, str(entry[key])) for key in _TEXT_KEYS if key in entry)

    def find_typed_secrets(self, text: str) -> list[str]:
        """Return the secrets that the tool call `text` types into the recorded elements."""
        return [
            value
            for reference, value in self._list_inputs(text)
            if (kind := self._kinds.get(reference))
            and is_secret(Candidate(0, value.encode(errors="replace"), kind))
        ]
