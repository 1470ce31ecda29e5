from datetime import date

import pytest
from builders import make_command, make_prompt, make_reply, write_session
from hypothesis import example, given
from hypothesis import strategies as st

from archaeology import InputError
from archaeology.search.passages import PassageType, split_passages
from archaeology.search.query import MAX_QUERY_CHARACTERS, find_date_expression, parse_query
from archaeology.text.tokenize import tokenize

TODAY = date(2027, 1, 2)
query_texts = st.text(st.characters(codec=None) | st.sampled_from('"“” :*()-+\\/aB3界'), max_size=60)


def get_session_names(hits):
    return [hit.session_id.removeprefix("claude-code:") for hit in hits]


@pytest.fixture
def build_search(archive, logs):
    """A function that indexes sessions, each given as a prompt or as steps, and returns a search function."""

    def index_sessions(**sessions):
        for name, steps in sessions.items():
            write_session(logs, name, *([make_prompt(steps)] if isinstance(steps, str) else steps))
        archive.scan(logs)
        return lambda query, **keywords: get_session_names(archive.search(query, **keywords))

    return index_sessions


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("call refreshAccessToken first", "access token"),
        ("raise max_poll_records", "poll"),
        ("this came in with PR12", "pr 12"),
        ("this came in with PR 12", "PR12"),
        ("the HTTPServer class", "http server"),
        ("push to GitHub", "github"),
        ("push to github", "GitHub"),
        ("see src/billing/invoice.py:88", "billing/invoice.py"),
        ("数据库连接池耗尽了", "连接池"),
        ("仮想環境のセットアップ", "セットアップ"),
        ("Le café est fermé", "CAFE"),
        ("the consumers were rebalancing", "consumer rebalance"),
        ("to be or not to be", "to be"),
    ],
)
@pytest.mark.parametrize("in_tool_output", [False, True])
def test_words_match_by_token(build_search, text, query, in_tool_output):
    steps = [make_prompt("look"), make_command("cat notes", text)] if in_tool_output else text
    assert build_search(target=steps, other="unrelated chatter")(query) == ["target"]


def test_a_partial_match_ranks_lower_but_is_returned(build_search):
    search = build_search(both="kafka rebalance", partial="kafka topics")
    assert search("kafka rebalance") == ["both", "partial"]
    assert search("kafka rebalance", require_all=True) == ["both"]


def test_require_all_matches_across_messages(build_search):
    search = build_search(
        spread=[make_prompt("kafka " + "filler " * 400), make_command("ls", "rebalance")], partial="kafka"
    )
    assert search("kafka rebalance", require_all=True) == ["spread"]


def test_constraints_are_not_corrected_or_expanded(build_search):
    search = build_search(only="delete the kafka topic")
    assert search("remove kafak") == ["only"]
    assert search("kafak", require_all=True) == search('"remove"') == []
    assert search("kafka", exclude=("remove", "topik")) == ["only"]


def test_a_quoted_phrase_requires_its_word_order_and_stop_words(build_search):
    search = build_search(exact="the cache is not working", loose="working on the cache, not the queue")
    assert search('cache "not working"') == search("cache “not working”") == ["exact"]


def test_a_phrase_matches_across_passage_boundaries(build_search):
    words = [f"w{chr(97 + n // 26)}{chr(97 + n % 26)}x" for n in range(260)]
    search = build_search(long=" ".join(words), shuffled=" ".join(reversed(words)))
    assert len(split_passages(" ".join(words), PassageType.PROMPT)) > 2
    for start in range(60, 100, 2):
        assert search(f'"{" ".join(words[start : start + 3])}"') == ["long"]
    assert search(f'"{" ".join(words[10:200])}"') == ["long"]


def test_exclusion_covers_tool_output_and_phrases(build_search):
    search = build_search(
        clean="kafka job queue", noisy=[make_prompt("kafka queue job"), make_command("ps", "Sidekiq 7")]
    )
    assert search("kafka", exclude=("sidekiq",)) == search("kafka", exclude="queue job") == ["clean"]
    assert sorted(search("kafka", exclude=("", "?"))) == ["clean", "noisy"]


def test_repetitive_tool_output_ranks_below_prose(build_search):
    search = build_search(
        prose=[
            make_prompt("The kafka rebalance is slow"),
            make_reply("A kafka rebalance waits for each member."),
        ],
        noise=[make_prompt("show the log"), make_command("cat log", "kafka rebalance started\n" * 3000)],
    )
    assert search("kafka rebalance") == ["prose", "noise"]


def test_one_long_session_does_not_fill_the_shortlist(build_search):
    short_sessions = {
        f"s{n}": f"kafka came up once, in a longer note on something else, {n}" for n in range(45)
    }
    search = build_search(huge=[make_prompt("kafka")] * 900, **short_sessions)
    assert len(search("kafka", top=10)) == 10


def test_the_sessions_filter_limits_the_candidates(build_search):
    search = build_search(a="kafka rebalance", b="kafka", c="kafka lag")
    assert sorted(search("kafka rebalance", sessions=["claude-code:b", "c.jsonl"])) == ["b", "c"]
    assert search("kafka", sessions=[]) == []


def test_filters_select_by_date_project_and_source(archive, logs):
    write_session(logs, "march", make_prompt("kafka"), day="2026-03-01")
    write_session(logs, "june", make_prompt("kafka"), day="2026-06-01", project="mail")
    archive.scan(logs)
    assert get_session_names(archive.search("kafka", after="2026-06-01")) == ["june"]
    assert get_session_names(archive.search("kafka", before=date(2026, 3, 2))) == ["march"]
    assert get_session_names(archive.search("kafka", project="Mail")) == ["june"]
    assert get_session_names(archive.search("kafka", source="codex")) == []


def test_corrections_and_expansions_are_reported_and_score_lower(archive, logs):
    write_session(logs, "typed", make_prompt("remove the kafka consumer"))
    write_session(logs, "related", make_prompt("delete the kafka consumer"), day="2026-04-01")
    archive.scan(logs)
    hits = archive.search("remove consumer")
    assert get_session_names(hits) == ["typed", "related"]
    assert hits.expansions == {"remove": ["delete"]}
    corrected_hits = archive.search("remove consumre")
    assert corrected_hits.corrections == {"consumre": "consumer"}
    assert corrected_hits[0].score < hits[0].score


@pytest.mark.parametrize(
    ("text", "first_day", "last_day"),
    [
        ("what broke last March", "2026-03-01", "2026-03-31"),
        ("on 8 May 2026", "2026-05-08", "2026-05-08"),
        ("on May 8th, 2025?", "2025-05-08", "2025-05-08"),
        ("deploy 2026-05-08", "2026-05-08", "2026-05-08"),
        ("in December", "2025-12-01", "2025-12-31"),
        ("sept 2024", "2024-09-01", "2024-09-30"),
        ("last month", "2026-12-01", "2026-12-31"),
        ("last week", "2026-12-21", "2026-12-27"),
        ("last Saturday", "2026-12-26", "2026-12-26"),
        ("two weeks ago", "2026-12-16", "2026-12-22"),
        ("yesterday", "2027-01-01", "2027-01-01"),
        ("in 2025", "2025-01-01", "2025-12-31"),
    ],
)
def test_a_date_expression_resolves_to_its_day_range(text, first_day, last_day):
    expression = find_date_expression(text, TODAY, latest_day=date(2026, 10, 5))
    assert (str(expression.first_day), str(expression.last_day)) == (first_day, last_day)


@pytest.mark.parametrize(
    "text",
    ["it may fail", "this may fail", "31 June 2026", "2026-05-08 10:00:01 ERROR", "port 2020", "in market"],
)
def test_text_that_resembles_a_date_is_not_parsed_as_one(text):
    assert find_date_expression(text, TODAY, TODAY) is None


@given(query_texts)
def test_parsed_words_are_substrings_of_the_query(text):
    query = parse_query(f'"poll interval" {text}', TODAY, TODAY)
    assert [word.text for word in query.words[:2]] == ["poll", "interval"]
    assert all(word.tokens and word.text in query.text for word in query.words)
    assert all(tokenize(phrase) for phrase in query.quoted_phrases)


def test_quoted_phrases_are_distinct_and_have_tokens():
    query = parse_query('"poll interval" “lag” "?" "lag"', TODAY, TODAY)
    assert query.quoted_phrases == ["poll interval", "lag"]


@given(st.text(st.sampled_from("ab .\n界。"), max_size=3000), st.sampled_from(PassageType))
def test_passages_concatenate_to_the_message_text(text, passage_type):
    assert "".join(split_passages(text, passage_type)) == text


@given(query_texts)
@example('title:(a OR -b*) \\ "unclosed')
@example('"?" “”')
def test_any_text_is_a_query(demo_archive, text):
    query = f"{text} kafka"
    hits = demo_archive.search(query)
    # Only a quoted phrase can exclude the sessions that contain "kafka".
    assert len(hits) == 5 or parse_query(query, TODAY, TODAY).quoted_phrases
    assert all(0 <= hit.score <= 1 for hit in hits)


@given(query_texts)
@example("")
@example("rebalance")
def test_any_text_is_a_constraint(demo_archive, text):
    def find_session_ids(query, **keywords):
        return {hit.session_id for hit in demo_archive.search(query, top=100, **keywords)}

    unconstrained = find_session_ids("kafka")
    assert len(unconstrained) >= 5
    results = [
        find_session_ids(f"{text} kafka", require_all=True),
        find_session_ids("kafka", exclude=(text,)),
    ]
    for constrained in results:
        assert constrained <= unconstrained if tokenize(text) else constrained == unconstrained


def test_a_query_over_the_length_limit_is_rejected(demo_archive):
    assert demo_archive.search("kafka rebalance " * 5000)
    with pytest.raises(InputError, match="Paste only"):
        demo_archive.search("x" * (MAX_QUERY_CHARACTERS + 1))


def test_inherited_messages_match_in_a_fork_only_if_its_parent_is_filtered_out(archive, logs):
    history = (make_prompt("kafka rebalance"), make_reply("Raise the poll interval."))
    write_session(logs, "parent", *history)
    write_session(logs, "fork", *history, make_prompt("now the mailer"), history="parent")
    archive.scan(logs)
    assert get_session_names(archive.search("kafka")) == ["parent"]
    assert get_session_names(archive.search("kafka", sessions=["claude-code:fork"])) == ["fork"]


def test_quotes_in_a_pasted_error_are_not_a_constraint(build_search):
    search = build_search(
        only=[
            make_prompt("look"),
            make_command("make", 'KeyError: "user_17" is not in the cache', failed=True),
        ]
    )
    assert search('KeyError: "user_42" is not in the cache') == ["only"]
    assert search('"user_42" cache') == []
