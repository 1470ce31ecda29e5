"""Locate values whose name is data too: Kubernetes `env` entries, Terraform variables, XML, form fields."""

import re
from collections.abc import Iterator

from archaeology.masking.assignments import GAP, VALUE_KEY, read_yaml_value
from archaeology.masking.names import Name, classify_field, read_name
from archaeology.masking.syntax import (
    LINE_PREFIX,
    NEWLINE,
    QUOTE,
    Candidate,
    Kind,
    Style,
    match_at,
    match_before,
    read_next_line_value,
    read_value,
    search_in,
)

_NAME_KEY = r"(?i:name|key|element|selector|label|field|target|locator|placeholder|variable|output|type|id)"
_ENTRY_BOUNDARY = (
    rf"[{{}}]|/>|[\"']>|- \w+:|valueFrom|{NEWLINE}{NEWLINE}"
    rf"|(?:,|{NEWLINE}){LINE_PREFIX}{QUOTE}?(?i:name|key|element|selector){QUOTE}? *[:=]"
)
_BEFORE_NAME = rf"{_NAME_KEY}{QUOTE}?(?: *[:=] *| \\?\")(?:(?!\\n)[^\n,{{}}]){{0,40}}?"
_LATER_VALUE_KEY = (
    rf"(?:{QUOTE} \{{)?"
    rf"(?>description *= \\?\"[^\"\n]{{0,200}}\"|(?!{_ENTRY_BOUNDARY})[\s\S]){{0,400}}?{VALUE_KEY}"
)
_EARLIER_VALUE_KEY = (
    rf"{VALUE_KEY}(?P<value>)(?:(?!{_ENTRY_BOUNDARY}|{VALUE_KEY})[\s\S])*?"
    rf"(?:(?:,|{NEWLINE}){LINE_PREFIX})?{QUOTE}?"
)
_ELEMENT_TEXT = r"""(?:\\?"| [^<>\n]{0,80})?>(?:<!\[CDATA\[)?([^<\n]{1,1024}?)(?:\]\]>)?</"""
_ELEMENT_START = r"<(?:\w+:)?|<(?:property|string|entry|param) (?:name|key)=\\?\""
_SIBLING_ELEMENT_TEXT = rf"</(?:key|name)>{GAP}<(?:string|value)>([^<\n]{{1,1024}})<"


def _is_mention(text: bytes, name: Name, name_key: re.Match[bytes]) -> bool:
    """Return whether `name` is a word of a title, such as "Rotate password", and not of a form field."""
    return bool(
        (search_in(r"[a-z] $", name_key[0]) or match_at(r" [a-z]+[^=\w]", text, name.end))
        and not match_at("element|label|field|target|placeholder", name_key[0])
        and not match_at(r"\\?\"(?:,\\?\"type|}| \{)| (?:field|input)", text, name.end)
    )


def _match_locator(text: bytes, name: Name) -> re.Match[bytes] | None:
    """Match the `value` key before `name` in Selenium's arguments, where `by` makes it a selector."""
    context = text[max(name.start - 200, 0) : name.end + 200]
    if not search_in(rf"(?:\b|\\n)by{QUOTE}?: ?{QUOTE}?(?:id|name|css|xpath|class|tag)\b", context):
        return None
    return match_before(rf"value{QUOTE}?: ?(?:(?!\\n)[^\n,{{}}]){{0,40}}?", text, name.start, 60)


def _locate_entry_value(text: bytes, name: Name, kind: Kind) -> Iterator[Candidate]:
    """Yield the `value`, `text` or `default` of the entry in which `name` is the `name` or the like."""
    if not (name_key := match_before(_BEFORE_NAME, text, name.start, 60) or _match_locator(text, name)):
        return
    is_first_key = text.endswith(b"- ", 0, name_key.start())
    if value_key := match_at(_LATER_VALUE_KEY, text, name.end):
        start = value_key.end()
    elif not is_first_key and (value_key := match_before(_EARLIER_VALUE_KEY, text, name_key.start(), 200)):
        start = value_key.start("value")
    else:
        return
    if _is_mention(text, name, name_key):
        kind = kind.weaken()
    # A tool's argument is not quoted, and may contain spaces and separators.
    argument = match_at(r"(?<=: )(?![\"'`|>])[^\r\n\\]{1,128}(?=\Z|[\r\n]|\\[rn])", text, start)
    if (
        argument
        and kind is Kind.PASSWORD
        and search_in(r"[ ,;&]", argument[0])
        and not search_in(r" #|[{}]|,$|^[\w.]+\(", argument[0])
    ):
        yield Candidate(start, argument[0], kind, Style.QUOTED, name.text)
    else:
        yield from read_yaml_value(text, start, kind, name.text)


def locate_paired_value(text: bytes, offset: int) -> Iterator[Candidate]:
    """Yield the value that is paired with the secret's name at `offset`."""
    name = read_name(text, offset)
    if not (kind := name.kind or classify_field(name.text)):
        return
    if element := match_at(_ELEMENT_TEXT, text, name.end):
        if match_before(_ELEMENT_START, text, name.start):
            yield Candidate(element.start(1), element[1], kind, Style.QUOTED, name.text)
    elif element := match_at(_SIBLING_ELEMENT_TEXT, text, name.end):
        yield Candidate(element.start(1), element[1], kind, Style.QUOTED, name.text)
    elif match_before(r"form-data; name=\\?\"", text, name.start):
        yield from read_next_line_value(text, offset, kind)
    elif node := match_at(rf"{QUOTE}(?: \[[\w=]+\]){{1,3}}: ", text, name.end):  # An accessibility tree.
        yield from read_value(text, node.end(), kind, name.text)
    else:
        yield from _locate_entry_value(text, name, kind)
