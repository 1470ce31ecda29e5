"""The Jinja environment of the report's templates, and the filters that format and escape their values."""

import re
from datetime import date, datetime
from functools import cache, partial
from pathlib import Path
from unicodedata import east_asian_width
from urllib.parse import quote

from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape

from archaeology.text import one_line, strip_control_characters
from archaeology.text.markdown import escape_inline

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
MAX_TEXT_LENGTH = 200
_PULL_REQUEST_NUMBER = re.compile(r"/(\d+)/?$")
_DIRECTORY_CHANGE = re.compile(r"""\Acd (?:"[^"]*"|'[^']*'|\S+)(?: *(?:&&|;)|\n)\s*""")
_XML_NONCHARACTER = re.compile("[\ufffe\uffff]")


def format_count(count: float | None, noun: str = "") -> str:
    """Return `count` with thousands separators, followed by the singular or plural of `noun`."""
    if count is None:
        return "unknown"
    return f"{count:,.0f} {noun}{'s' if noun and count != 1 else ''}".rstrip()


def format_cost(cost_usd: float | None) -> str:
    """Return `cost_usd` in dollars. Neither an unknown cost nor a fraction of a cent is shown as zero."""
    if cost_usd is None:
        return "no price"
    return "<$0.01" if 0 < cost_usd < 0.005 else f"${cost_usd:,.2f}"


def format_token_count(count: int) -> str:
    for unit, suffix in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if count >= unit:
            return f"{count / unit:.1f}{suffix}"
    return str(count)


def format_day(day: date) -> str:
    """Return `day`, or the local day of a time, as in "14 Sep 2026"."""
    local_day = day.astimezone() if isinstance(day, datetime) else day
    return f"{local_day.day} {local_day:%b %Y}"


def truncate_text(text: str | None, width: int = MAX_TEXT_LENGTH) -> str:
    """Return `text` on one printable line of at most `width` characters."""
    return one_line(_XML_NONCHARACTER.sub("", strip_control_characters(text or "")), width)


def truncate_label(text: str, width: int) -> str:
    """Return `text` within `width` columns, where a CJK character takes two."""
    label = truncate_text(text, width)
    while sum(1 + (east_asian_width(character) in "WF") for character in label) > width:
        label = one_line(label, len(label) - 1)
    return label


def escape_text(text: str | None, width: int = MAX_TEXT_LENGTH) -> str:
    return escape_inline(truncate_text(text, width))


def format_code_span(text: str | None, width: int = MAX_TEXT_LENGTH) -> str:
    """Return `text` as inline code, in which the underscores of `__init__.py` are not emphasis."""
    line = truncate_text(text, width)
    if "`" not in line:
        return escape_inline(f"`{line}`", keep_pipes=True) if line else ""
    delimiter = "`" * (max(map(len, re.findall("`+", line))) + 1)
    return escape_inline(f"{delimiter} {line} {delimiter}", keep_pipes=True)


def format_code_cell(text: str) -> str:
    """Return `text` as inline code in a table, which would split a code span at a pipe."""
    return "\\|".join(map(format_code_span, truncate_text(text).split("|")))


def encode_url(url: str) -> str:
    return quote(url, safe=":/@+=,%")


def format_pull_request(url: str) -> str:
    number = _PULL_REQUEST_NUMBER.search(url)
    return f"Pull request #{number[1]}" if number else "Pull request"


@cache
def _create_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATE_DIRECTORY),
        autoescape=select_autoescape(["html.j2", "svg.j2"]),
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=StrictUndefined,
    )
    environment.filters |= {
        "count": format_count,
        "cost": format_cost,
        "tokens": format_token_count,
        "day": format_day,
        "line": truncate_text,
        "label": truncate_label,
        "text": escape_text,
        "code": format_code_span,
        "code_cell": format_code_cell,
        "without_cd": partial(_DIRECTORY_CHANGE.sub, ""),
        "url": encode_url,
        "pull_request": format_pull_request,
    }
    environment.tests["web_url"] = lambda url: url.startswith(("https://", "http://"))
    return environment


def render_template(name: str, **variables: object) -> str:
    return _create_environment().get_template(name).render(variables).strip() + "\n"
