"""Rendering a template. Every value is escaped first, so no template can emit unescaped session text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from urllib.parse import quote

from jinja2 import FileSystemLoader, StrictUndefined, Template, TemplateError, TemplateSyntaxError
from jinja2.sandbox import SandboxedEnvironment

from archaeology.dates import format_local_day
from archaeology.errors import InputError
from archaeology.files import PathLike
from archaeology.sources.decoding import decode_text
from archaeology.store.models import CITATION_SCHEME, SessionMetadata
from archaeology.text import one_line
from archaeology.text.markdown import (
    escape_inline,
    format_blockquote,
    format_code_block,
    split_at_code_blocks,
)
from archaeology.writeups.evidence import Event, TemplateContext

TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
MAX_CODE_LENGTH, MAX_CODE_LINES = 1200, 24
MAX_ROW_LENGTH, MAX_BRIEF_LENGTH = 130, 320
_DIFF_DIRECTORY = re.compile(r"\A[^-+\n].*/")  # The directory of the path on the first line of a diff.
_MARKUP = re.compile(r"^ *#+ .*\n|\*\*|\A[-*] ", re.MULTILINE)


@dataclass(frozen=True)
class Quotation:
    """An event as a template sees it. `{{ quotation }}` renders `block` followed by its source."""

    event: str
    block: str
    brief: str
    line: str
    note: str
    speaker: str
    date: str
    time: str
    uri: str
    elapsed: str  # Since the first event of the timeline.
    section: str  # The variable that quotes this event, or an empty string.

    def __str__(self) -> str:
        return f"{self.block}\n\n— {self.speaker}, {self.date}, <{self.uri}>"


def summarize_event(event: Event, max_length: int) -> str:
    """Return the start of the text of `event` on one line. Prose is cut at its first code block."""
    text = event.passage.text
    if event.passage.language is not None:
        sections = [_DIFF_DIRECTORY.sub("", text) if event.passage.language == "diff" else text]
    else:
        sections = [
            text[section] if isinstance(section, slice) else section.code
            for section in split_at_code_blocks(text)
        ]
    stripped = (_MARKUP.sub("", section).strip() for section in sections)
    return one_line(next(filter(None, stripped), text), max_length)


def _truncate_quote(text: str) -> str:
    """Return `text` within the quote limits, cut at a line or else a word, with an ellipsis if cut."""
    prefix = "\n".join(text[:MAX_CODE_LENGTH].splitlines()[:MAX_CODE_LINES])
    if len(prefix) >= len(text.rstrip()):
        return text
    separator = "\n" if "\n" in prefix[len(prefix) // 2 :] else " "
    return f"{prefix.rpartition(separator)[0] or prefix}\n…"


def _encode_uri(uri: str) -> str:
    return quote(uri, safe=":/@+=,%")


def _format_inline(event: Event, max_length: int) -> str:
    line = summarize_event(event, max_length)
    return escape_inline(f"`{line}`" if event.passage.language is not None and "`" not in line else line)


def _format_elapsed(seconds: float) -> str:
    units = ((86_400, "d"), (3600, "h"), (60, "min"))
    size, unit = next((pair for pair in units if seconds >= 2 * pair[0]), (1, "s"))
    return f"+{seconds / size:.0f} {unit}"


def _build_quotation(event: Event, context: TemplateContext) -> Quotation:
    text, language = event.passage.text, event.passage.language
    message = event.window.messages[event.passage.index]
    speaker = "tool output" if message.kind == "tool_result" else message.speaker or message.role
    speaker += " (thinking)" * (message.kind == "thinking")
    elapsed_seconds = event.time - context.timeline[0].time if context.timeline else 0
    sections = (
        name
        for name, events in context.sections.items()
        if any((other.uri, other.role) == (event.uri, event.role) for other in events)
    )
    return Quotation(
        event=event.role,
        block=format_blockquote(text)
        if language is None
        else format_code_block(_truncate_quote(text), language),
        brief=_format_inline(event, MAX_BRIEF_LENGTH),
        line=_format_inline(event, MAX_ROW_LENGTH),
        note=event.note or "",
        speaker=escape_inline(speaker),
        date=format_local_day(event.time),
        time=f"{datetime.fromtimestamp(event.time):%H:%M}" if message.timestamp else "",
        uri=_encode_uri(event.uri),
        elapsed=_format_elapsed(elapsed_seconds) if message.timestamp and elapsed_seconds > 0 else "",
        section=next(sections, ""),
    )


def _build_session_variables(metadata: SessionMetadata) -> dict[str, str]:
    return {
        "title": escape_inline(one_line(metadata.title or metadata.session_id, 80)),
        "project": escape_inline(metadata.project or ""),
        "source": escape_inline(metadata.source),
        "date": format_local_day(metadata.started_at),
        "uri": _encode_uri(CITATION_SCHEME + metadata.session_id),
    }


def load_template(kind: str, template_path: PathLike | None) -> Template:
    """Return the template at `template_path`, or by default the built-in one for `kind`."""
    path = Path(template_path).expanduser() if template_path else TEMPLATE_DIRECTORY / f"{kind}.md.j2"
    if not path.is_file():
        raise InputError(f"There is no template at {path}. Start from a copy of one in {TEMPLATE_DIRECTORY}.")
    # A template may come from a cloned repository, so it must not run arbitrary code.
    environment = SandboxedEnvironment(
        loader=FileSystemLoader(TEMPLATE_DIRECTORY),
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=StrictUndefined,
    )
    try:
        return environment.from_string(decode_text(path.read_bytes()))
    except TemplateSyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.message} Correct the template.") from error


def render_template(
    template: Template, context: TemplateContext, title: str, query: str, sessions: Sequence[SessionMetadata]
) -> str:
    """Return the rendered markdown. Raise InputError if `template` fails or renders nothing."""
    build_quotation = partial(_build_quotation, context=context)
    variables = {
        "title": escape_inline(title),
        "query": escape_inline(query),
        "status": context.status,
        "sessions": list(map(_build_session_variables, sessions)),
        "timeline": list(map(build_quotation, context.timeline)),
        "summary": {name: event and build_quotation(event) for name, event in context.summary.items()},
        "gaps": [],
        **{name: list(map(escape_inline, values)) for name, values in context.variables.items()},
        **{name: list(map(build_quotation, events)) for name, events in context.sections.items()},
    }
    try:
        markdown = template.render(variables).strip()
    except (TemplateError, TypeError, ValueError, ArithmeticError, LookupError, RecursionError) as error:
        raise InputError(f"The template failed: {error}. It can use {', '.join(variables)}.") from error
    if not markdown:
        raise InputError(f"The template rendered no text. Start from a copy of one in {TEMPLATE_DIRECTORY}.")
    return markdown + "\n"
