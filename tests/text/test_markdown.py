import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from archaeology.text.markdown import (
    contains_code_block,
    escape_inline,
    find_code_blocks,
    find_enclosing_code_block,
    find_outside_code_blocks,
    format_blockquote,
    format_code_block,
    has_unclosed_fence,
    split_at_code_blocks,
)

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
FRAGMENTS = [
    *("\n", "\n", "\n\n", "\r", " ", "    ", "\t", "\x1b", "\\", "`", "`", "``", "```", "~~~", "|", "word"),
    *("<img src=x>", "<!-- ", "<1", "@a.b>", "![a]", "(http://x/y)", "[a]", ": http://x", "(", ")", "!"),
    *("> ", "- ", "1. ", "#", " #", "---", "\n-|-\n", "*", "&amp;", "`<b>|<b>`", "`<b>`"),
]
untrusted_texts = st.lists(st.sampled_from(FRAGMENTS), max_size=25).map("".join)


def parse_top_level_types(markdown):
    return [token.type for token in PARSER.parse(markdown) if token.level == 0 and token.nesting >= 0]


def assert_no_html_or_links(markdown):
    assert not re.search(r"<(?:img|a |b>|!--)", PARSER.render(markdown))


@given(untrusted_texts)
def test_a_blockquote_renders_as_one_block_without_html_or_links(text):
    document = f"{format_blockquote(text)}\n\n# After [a]"
    assert parse_top_level_types(document) == ["blockquote_open", "heading_open"]
    assert_no_html_or_links(document)


@given(untrusted_texts, untrusted_texts)
def test_a_formatted_code_block_contains_all_of_its_text(text, language):
    code, *heading_tokens = PARSER.parse(f"{format_code_block(text, language)}\n\n# After")
    assert (
        code.content.splitlines() == [line.replace("\x1b", "") for line in text.splitlines()]
        or "\x1b[" in text
    )
    assert len(heading_tokens) == 3


@pytest.mark.parametrize("template", ["# {}", "- {}", "|a|b|\n|-|-|\n|{}|end|"])
@given(text=untrusted_texts)
def test_escaped_inline_text_preserves_the_enclosing_structure(template, text):
    document = template.format(escape_inline(text + " word"))
    assert [token.type for token in PARSER.parse(document)] == [
        token.type for token in PARSER.parse(template)
    ]
    assert PARSER.render(document).count("word") == text.count("word") + 1
    assert_no_html_or_links(document)


@pytest.mark.parametrize("text", [r"C:\Users\.ssh\ <b> &amp; [a](b) ![c] a|b `", "1. x", "---", "C #", "> q"])
def test_escaped_inline_text_renders_as_the_original(text):
    tokens = PARSER.parse(f"# {escape_inline(text)}")[1].children
    assert "".join(token.content for token in tokens) == text


def test_ordinary_text_is_not_escaped():
    text = "Set **max_poll** < 5 & run `ls <dir> | wc`:\n\n```html\n<img src=a[0](1)>\n```\n- done"
    assert [line[2:] for line in format_blockquote(text).split("\n")] == text.split("\n")


def test_a_blockquote_closes_an_unclosed_code_block():
    assert format_blockquote("  ~~~sh\n  ls") == "> ```sh\n> ls\n> ```"


def test_a_code_block_has_its_offsets_language_and_indent():
    text = "Run:\n  ```sh title\n  ls\n  ```\nDone."
    (block,) = find_code_blocks(text)
    assert text[block.start : block.end] == "  ```sh title\n  ls\n  ```"
    assert (block.code, block.language, block.indent, block.is_closed) == ("  ls\n", "sh", "  ", True)
    assert text[block.code_start :].startswith(block.code)
    assert list(find_code_blocks(text, allow_indent=False)) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("```\na\n```\n~~~\nb\n~~~", [("a\n", True), ("b\n", True)]),
        ("````\n```\na\n```\n````", [("```\na\n```\n", True)]),
        ("```\n~~~\n```py\n`````", [("~~~\n```py\n", True)]),
        ("```sh\r\na\r\n```\r\n", [("a\r\n", True)]),
        ("```\na", [("a", False)]),
        ("```", [("", False)]),
        ("```inline``` code", []),
        ("no fence", []),
    ],
)
def test_a_block_ends_at_a_bare_fence_of_the_same_character_and_at_least_the_same_length(text, expected):
    assert [(block.code, block.is_closed) for block in find_code_blocks(text)] == expected
    assert contains_code_block(text) == bool(expected)
    assert has_unclosed_fence(text) == any(not is_closed for _, is_closed in expected)


def test_start_and_stop_limit_the_search_for_blocks():
    text = "```\na\n```\n```\nbcd\n```"
    (block,) = find_code_blocks(text, 10, 16)
    assert (block.code, block.end, block.is_closed) == ("bc", 16, False)


def test_the_enclosing_block_includes_its_fences():
    text = "a\n```\nb\n```\nc"
    offsets = [offset for offset in range(len(text)) if find_enclosing_code_block(text, offset)]
    assert "".join(text[offset] for offset in offsets) == "```\nb\n```"


@given(untrusted_texts)
def test_prose_and_code_sections_alternate_and_concatenate_to_the_text(text):
    sections = list(split_at_code_blocks(text))
    assert [isinstance(section, slice) for section in sections] == [True, False] * (len(sections) // 2) + [
        True
    ]
    ranges = [
        section if isinstance(section, slice) else slice(section.start, section.end) for section in sections
    ]
    assert "".join(text[text_range] for text_range in ranges) == text


def test_only_closed_unindented_blocks_hide_a_match():
    text = "x1\n```\nx2\n```\n  ```\nx3\n  ```\n```\nx4"
    assert [match[0] for match in find_outside_code_blocks(re.compile(r"x\d"), text)] == ["x1", "x3", "x4"]
