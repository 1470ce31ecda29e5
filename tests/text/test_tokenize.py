import pytest
from hypothesis import given
from hypothesis import strategies as st

from archaeology.text.tokenize import (
    MAX_TOKEN_BYTES,
    extract_keywords,
    find_token_spans,
    insert_token_boundaries,
    separate_tokens,
    split_alphanumeric_runs,
    split_words,
    stem_word,
    tokenize,
    tokenize_and_stem,
)

mixed_texts = st.text(st.sampled_from("abAB12_ .é界セ한🙂"), max_size=30)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("refreshAccessToken", ["refresh", "access", "token"]),
        ("max_poll_records", ["max", "poll", "records"]),
        ("HTTPServer URLs", ["http", "server", "urls"]),
        ("PR12 utf8mb4", ["pr", "12", "utf", "8", "mb", "4"]),
        ("src/app.py:88", ["src", "app", "py", "88"]),
        ("Café", ["cafe"]),
        ("用redis连接", ["用", "redis", "连", "接"]),
        ("not working", ["not", "working"]),
        ("a\ud800b", ["a", "b"]),
        ("?! _", []),
        ("", []),
    ],
)
def test_tokens_split_at_case_changes_digits_punctuation_and_cjk_characters(text, expected):
    assert tokenize(text) == expected


def test_an_overlong_token_is_dropped():
    assert tokenize(f"before {'x' * (MAX_TOKEN_BYTES + 1)} after") == ["before", "after"]


def test_inflections_have_the_same_stem():
    assert (
        tokenize_and_stem("failedConnections")
        == tokenize_and_stem("failing connection")
        == ["fail", "connect"]
    )
    assert stem_word("Connections") == "connect"


def test_words_keep_underscores_and_case_but_runs_split_at_underscores():
    assert split_words("Set max_pollRecords: 连接") == ["Set", "max_pollRecords", "连", "接"]
    assert split_alphanumeric_runs("Set max_pollRecords: 连接") == ["Set", "max", "pollRecords", "连接"]


def test_keywords_are_lower_case_and_exclude_stop_words():
    assert extract_keywords("Why is the Kafka lag, the LAG, growing?") == {"kafka", "lag", "growing"}


@given(mixed_texts)
def test_token_spans_locate_the_indexed_tokens(text):
    text += " lastToken"
    spans = list(find_token_spans(text))
    assert spans[-1] == ("Token", len(text) - 5, len(text))
    assert [text[start:end] for _, start, end in spans] == [token for token, _, _ in spans]
    assert [tokenize(token) for token, _, _ in spans] == [[token] for token in tokenize(text)]


@given(st.lists(mixed_texts, min_size=1, max_size=5))
def test_a_batch_has_the_same_boundaries_as_its_separate_texts(texts):
    batch = insert_token_boundaries(b"\xff".join(text.encode() for text in texts)).split(b"\xff")
    assert [text.decode().split() for text in batch] == [separate_tokens(text).split() for text in texts]
