"""Rendering session text as HTML that runs no script, loads no resource and links only to citations."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import pygments
from markdown_it import MarkdownIt
from markdown_it.common.utils import escapeHtml
from markdown_it.token import Token
from markupsafe import Markup
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from archaeology import CITATION_SCHEME
from archaeology.site.links import build_transcript_url
from archaeology.text import strip_control_characters

# Longer code is not highlighted: some lexers take a second for 100 kB, and far longer on a minified line.
MAX_HIGHLIGHTED_CHARACTERS = 6000
_CITATION_PATTERN = re.compile(rf"{CITATION_SCHEME}[\w:.~%@+=-]+(?:/[\w:.~%@+=-]*\w)?")
_FORMATTER = HtmlFormatter(nowrap=True)


@lru_cache(256)
def _find_lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language)
    except ClassNotFound:
        return None


def load_common_lexers() -> None:
    for language in ("bash", "diff", "python", "typescript", "json"):
        _find_lexer(language)


def render_code(text: str, language: str = "") -> Markup:
    """Return `text` as a code block, highlighted if Pygments knows `language`."""
    text = strip_control_characters(text).strip("\n")
    lexer = _find_lexer(language.lower()) if language and len(text) <= MAX_HIGHLIGHTED_CHARACTERS else None
    body = pygments.highlight(text, lexer, _FORMATTER) if lexer else escapeHtml(text)
    return Markup(f'<pre class="code"><code>{body}</code></pre>')


def _format_citation_tag(uri: str) -> str:
    return f'<a class="citation" href="{escapeHtml(build_transcript_url(uri))}" title="{escapeHtml(uri)}">'


def _render_link_token(_renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    return _format_citation_tag(str(tokens[index].attrs["href"]))


def _render_text_token(_renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    text = escapeHtml(tokens[index].content)
    if index and tokens[index - 1].type == "link_open":
        return text
    return _CITATION_PATTERN.sub(lambda match: f"{_format_citation_tag(match[0])}{match[0]}</a>", text)


def _render_code_token(_renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    return str(render_code(tokens[index].content, tokens[index].info.strip().partition(" ")[0]))


class _CitationOnlyParser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        """Accept only citations. Any other link is rendered as its source text, including `url`."""
        return url.startswith(CITATION_SCHEME)


@cache
def _build_parser() -> MarkdownIt:
    parser = _CitationOnlyParser("js-default", {"breaks": True}).disable(["image", "reference"])
    parser.add_render_rule("link_open", _render_link_token)
    parser.add_render_rule("text", _render_text_token)
    parser.add_render_rule("fence", _render_code_token)
    parser.add_render_rule("code_block", _render_code_token)
    return parser


def render_markdown(text: str) -> Markup:
    return Markup(_build_parser().render(strip_control_characters(text)))
