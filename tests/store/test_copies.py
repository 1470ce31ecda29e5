"""Continuations, imports and automated sessions, which must not count as independent work."""

import os

import pytest
from archives import find_session_ids, find_word_occurrences, get_texts_by_session

from archaeology.sources.models import Message, Session
from archaeology.store import ingest

ROLES = {"prompt": "user", "summary": "system", "context": "system", "tool_result": "tool"}
FIX = "Fixed the walrus by raising the pool size:\n\n```python\nengine = connect(pool_size=20)\n```"
HISTORY = [
    *(("prompt", "Plan the import"), ("reply", "Use batches.")),
    *(("prompt", "The export fails with TimeoutError"), ("tool_call", "grep narwhal"), ("reply", FIX)),
    *(("prompt", "That fixed it"), ("reply", "Good."), ("tool_call", "git commit -m orca")),
]
OWN_TURNS = [("prompt", "Now the heron"), ("tool_call", "grep narwhal"), ("reply", "Good.")]


def make_messages(specs, key_prefix, start, step=1.0):
    return [
        Message(
            ROLES.get(kind, "assistant"),
            kind,
            text,
            timestamp=1e9 + start + seq * step,
            key=f"{key_prefix}{seq}",
            output_tokens=int(kind == "reply"),
        )
        for seq, (kind, text) in enumerate(specs)
    ]


def make_session(session_id, messages, **fields):
    return Session(source=session_id.partition(":")[0], session_id=session_id, messages=messages, **fields)


def make_original(start=0.0):
    return make_session("a:original", make_messages(HISTORY, "o", start), title="The walrus")


def make_continuation():
    summary = make_messages([("summary", "We used batches for the orca.")], "s", 100)
    return make_session("a:copy", summary + make_original().messages[2:] + make_messages(OWN_TURNS, "c", 101))


def make_import(own_turns=OWN_TURNS):
    specs = [("reply", f"[call] {text}") if kind == "tool_call" else (kind, text) for kind, text in HISTORY]
    messages = make_messages(specs, "i", 500, step=0) + make_messages(own_turns, "c", 600)
    return make_session("b:copy", messages, forked_from="a:original", title="The walrus")


def make_fork_with_new_keys():
    return make_session("a:copy", make_messages(HISTORY + OWN_TURNS, "new", 0.25))


@pytest.fixture
def scan_sessions(archive, logs, monkeypatch):
    def scan_with_stub_reader(*sessions):
        (path := logs / "log.jsonl").write_text(os.urandom(8).hex())
        monkeypatch.setattr(ingest, "read_file", lambda *_: iter(sessions))
        monkeypatch.setattr(ingest, "get_reader_version", lambda _: 1)
        archive.scan(path)

    return scan_with_stub_reader


COPY_CASES = pytest.mark.parametrize(
    ("make_copy", "start"), [(make_continuation, 0), (make_import, 0), (make_fork_with_new_keys, 0.25)]
)


def get_times_solved(archive):
    return [row["times_solved"] for row in archive.sql_rows("from artifacts where kind = 'fix'")]


@COPY_CASES
@pytest.mark.parametrize("order", ["original first", "copy first", "together"])
def test_copied_history_counts_once(archive, scan_sessions, make_copy, start, order):
    original, copy = make_original(start), make_copy()
    batches = {"original first": [[original], [copy]], "copy first": [[copy], [original]]}
    for batch in batches.get(order, [[copy, original]]):
        scan_sessions(*batch)
    # Equal start times do not show which is the original, so the first indexed keeps the history.
    owner_id = copy.session_id if start and order == "copy first" else original.session_id
    assert find_session_ids(archive, "pool size") == find_session_ids(archive, "orca") == [owner_id]
    assert find_session_ids(archive, "heron") == [copy.session_id]
    assert archive.sessions["output_tokens"].sum() == 4
    assert get_times_solved(archive) == [1]
    assert len(archive.search("pool size", sessions=copy.session_id)) == 1


@COPY_CASES
@pytest.mark.parametrize("is_copy_indexed", [True, False])
def test_forgetting_the_original_erases_the_copied_history(
    archive, scan_sessions, make_copy, start, is_copy_indexed
):
    scan_sessions(make_original(start), *([make_copy()] if is_copy_indexed else []))
    archive.forget(sessions="a:original")
    assert find_word_occurrences(archive, "orca") == find_word_occurrences(archive, "walrus") == []
    scan_sessions(make_copy())
    assert list(get_texts_by_session(archive).values()) == [[text for _, text in OWN_TURNS]]


@COPY_CASES
def test_forgetting_the_copy_leaves_the_original_whole(archive, scan_sessions, make_copy, start):
    scan_sessions(make_original(start), copy := make_copy())
    archive.forget(sessions=copy.session_id)
    scan_sessions(make_original(start))
    assert get_texts_by_session(archive) == {"a:original": [text for _, text in HISTORY]}


def test_complete_import_is_a_hit_only_without_its_original(archive, scan_sessions):
    scan_sessions(make_import([]))
    assert find_session_ids(archive, "walrus") == ["b:copy"]
    scan_sessions(make_original())
    assert find_session_ids(archive, "walrus") == ["a:original"]


@pytest.mark.parametrize(("reply_count", "copied_count"), [(2, 0), (4, 9)])
def test_undeclared_conversion_requires_several_long_replies(
    archive, scan_sessions, reply_count, copied_count
):
    def make_chat(session_id, call_kind, start):
        steps = [[(call_kind, f"{call_kind} {n}"), ("reply", f"{FIX} {n}")] for n in range(reply_count)]
        messages = make_messages(
            [("prompt", "Review"), *(spec for step in steps for spec in step)], "", start
        )
        return make_session(session_id, messages)

    scan_sessions(make_chat("b:copy", "reply", 500), make_chat("a:original", "tool_call", 0))
    assert archive.get_session("b:copy").copied_messages == copied_count
    assert archive.get_session("a:original").copied_messages == 0


def make_observer(number):
    specs = [("prompt", "walrus pool size: the export fails with TimeoutError, ibex"), *HISTORY[4:6]]
    return make_session(
        f"a:{number}", make_messages(specs, f"{number}-", 1000 + 10 * number), automation="Observer"
    )


@pytest.mark.parametrize("options", [{}, {"weights": {"opening": 1}}, {"preset": "classic"}])
def test_automated_sessions_rank_below_a_real_match(archive, scan_sessions, options):
    scan_sessions(make_original(), *map(make_observer, range(60)))
    hits = archive.search("export fails pool size", explain=True, **options)
    assert [hit.automated for hit in hits] == [False, True, True, True, True]
    for hit in hits:
        assert sum(share["value"] * share["weight"] for share in hit.explanation.values()) == pytest.approx(
            hit.score
        )


def test_automated_sessions_are_found_but_solve_nothing(archive, scan_sessions):
    scan_sessions(make_original(), make_observer(1))
    hits = archive.search("ibex")
    assert (hits.confident, hits[0].to_dict()["automated"]) == (True, True)
    assert get_times_solved(archive) == [1, 1]
