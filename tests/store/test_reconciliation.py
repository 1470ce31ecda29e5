"""Session identity and reconciliation, isolated from parsing by a stub reader."""

import os
from itertools import chain

import pytest
from archives import (
    find_session_ids,
    get_only_value,
    get_texts_by_citation,
    get_texts_by_session,
    open_citations,
)

from archaeology.sources.formats import get_reader_version
from archaeology.sources.models import Message, Session
from archaeology.sources.reading import read_file
from archaeology.store import ingest, scanning


@pytest.fixture
def scan_sessions(archive, logs, monkeypatch):
    def scan_with_stub_reader(*sessions, version=1, name="log.jsonl", is_rewritten=True):
        if is_rewritten:
            (logs / name).write_text(os.urandom(8).hex())
        monkeypatch.setattr(ingest, read_file.__name__, lambda *_: iter(sessions))
        monkeypatch.setattr(ingest, get_reader_version.__name__, lambda _: version)
        monkeypatch.setattr(scanning, "PIPELINE_VERSION", str(version))
        return archive.scan(logs / name)

    return scan_with_stub_reader


def make_session(*specs, session_id="tool:1", **fields):
    """Each of `specs` is a message's kind and text, and optionally its timestamp and key."""
    messages = [
        Message("user" if kind == "prompt" else "assistant", kind, *optional_values)
        for kind, *optional_values in specs
    ]
    return Session(source="plain", session_id=session_id, messages=messages, **fields)


def test_new_reader_version_rereads_files_and_preserves_citations(archive, scan_sessions):
    scan_sessions(make_session(("prompt", "<tag>why</tag>", 1e9, "a"), ("reply", "because", 1e9, "b")))
    prompt, reply = get_texts_by_citation(archive)
    reparsed = [
        ("prompt", "why", 1e9, "a"),
        ("thinking", "hmm", 1e9, "b"),
        ("reply", "because", 1e9, "b.1"),
    ]
    assert scan_sessions(make_session(*reparsed), version=2, is_rewritten=False).updated == 1
    assert get_only_value(get_texts_by_session(archive)) == ["why", "hmm", "because"]
    assert open_citations(archive, [prompt, reply]) == {prompt: "why", reply: "because"}


def test_copies_that_an_earlier_reader_stored_are_retired_and_stay_citable(archive, scan_sessions):
    originals = [("prompt", "why", 1e9, "a"), ("reply", "because", 1e9, "b")]
    scan_sessions(make_session(*originals, ("prompt", "why", 2e9, "copy")))
    expected = get_texts_by_citation(archive)
    scan_sessions(make_session(*originals), version=2, is_rewritten=False)
    assert get_only_value(get_texts_by_session(archive)) == ["why", "because"]
    assert len(expected) == 3 and open_citations(archive, expected) == expected


def test_resegmented_messages_are_not_duplicated_and_missing_messages_are_kept(archive, scan_sessions):
    prompt_spec = ("prompt", "why is it slow")
    scan_sessions(
        make_session(prompt_spec, ("reply", "**let** me run **make** test"), ("reply", "gone"), session_id="")
    )
    expected = get_texts_by_citation(archive)
    scan_sessions(
        make_session(prompt_spec, ("reply", "let me run"), ("tool_call", "make test"), session_id=""),
        version=2,
    )
    assert sorted(get_only_value(get_texts_by_session(archive))) == [
        "gone",
        "let me run",
        "make test",
        "why is it slow",
    ]
    assert open_citations(archive, expected) == expected


def test_sessions_with_the_same_file_and_first_prompt_stay_separate(archive, scan_sessions):
    for appended in ([], [("prompt", "thanks")]):
        chats = [[("prompt", "help"), ("reply", answer), *appended] for answer in ("lynx", "mole")]
        scan_sessions(*(make_session(*specs, session_id="") for specs in chats))
    assert list(get_texts_by_session(archive).values()) == [
        ["help", "lynx", "thanks"],
        ["help", "mole", "thanks"],
    ]


def test_only_the_changed_session_of_a_database_is_updated(archive, scan_sessions):
    def make_database(appended):
        # The timestamps have more precision than the archive stores.
        specs = [[("prompt", f"chat {number}", 1.7e9 + 0.1234567, "a")] for number in range(20)]
        specs[7] += appended
        return [make_session(*spec, session_id=f"tool:{number}") for number, spec in enumerate(specs)]

    scan_sessions(*make_database([]))
    report = scan_sessions(*make_database([("reply", "heron")]))
    assert (report.added, report.updated, find_session_ids(archive, "heron")) == (0, 1, ["tool:7"])


def test_secondary_rendering_is_used_only_after_the_end_of_the_native_log(archive, scan_sessions):
    specs = [
        ("prompt", "why", 1e9, "a"),
        ("reply", "because", 1e9 + 1, "b"),
        ("reply", "make", 1e9 + 9, "c"),
    ]
    scan_sessions(make_session(*specs[:2]))
    rendered = [(kind, f"**{text}**", timestamp) for kind, text, timestamp, _ in specs]
    scan_sessions(make_session(*rendered, secondary=True), name="story.md")
    assert get_only_value(get_texts_by_session(archive)) == ["why", "because", "**make**"]
    expected = get_texts_by_citation(archive)
    scan_sessions(make_session(*specs))
    assert get_only_value(get_texts_by_session(archive)) == ["why", "because", "make"]
    assert open_citations(archive, expected) == expected


def test_forks_of_an_unarchived_session_count_its_history_once(archive, scan_sessions):
    history = [("prompt", "why"), ("reply", "walrus")]
    specs = {name: [(*spec, 1e9, name + spec[1]) for spec in [*history, ("reply", name)]] for name in "ab"}
    scan_sessions(
        *(make_session(*specs[name], session_id=f"tool:{name}", forked_from="tool:0") for name in specs)
    )
    assert find_session_ids(archive, "walrus") == ["tool:a"]


@pytest.mark.parametrize(("length", "copied_count"), [(2, 0), (12, 12)])
def test_fork_without_keys_or_timestamps_requires_a_long_shared_prefix(
    archive, scan_sessions, length, copied_count
):
    def make_chat(number):
        replies = [("reply", f"step {step}") for step in range(1, length)]
        ending = [("prompt", f"then {number}"), ("reply", "done")]
        return make_session(
            ("prompt", "review", 1e9 + number), *replies, *ending, session_id=f"tool:{number}"
        )

    scan_sessions(make_chat(1), make_chat(2))
    assert [metadata.copied_messages for metadata in archive.store.get_snapshot().sessions] == [
        0,
        copied_count,
    ]
    archive.forget(sessions="tool:1")
    assert get_only_value(get_texts_by_session(archive)) == [
        message.text for message in make_chat(2).messages[copied_count:]
    ]


def test_sessions_with_a_repeated_reply_are_not_forks(archive, scan_sessions):
    def make_review(number):
        exchanges = [[("context", f"request {number} {step}"), ("reply", "allow")] for step in range(12)]
        return make_session(
            ("context", "judge", 1e9 + number), *chain(*exchanges), session_id=f"tool:{number}"
        )

    scan_sessions(make_review(1), make_review(2))
    assert archive.store.get_snapshot().get_column("copied_messages").tolist() == [0, 0]


def test_declared_fork_is_recognized_despite_new_keys(archive, scan_sessions):
    specs = [("prompt", "why"), ("reply", "walrus")]
    fork = [(*spec, 2e9, f"new-{spec[0]}") for spec in [*specs, ("thinking", "heron")]]
    scan_sessions(make_session(*fork, session_id="tool:2", forked_from="tool:1"), make_session(*specs))
    assert (find_session_ids(archive, "walrus"), find_session_ids(archive, "heron")) == (
        ["tool:1"],
        ["tool:2"],
    )
    archive.forget(sessions="tool:1")
    scan_sessions(make_session(*fork, session_id="tool:2", forked_from="tool:1"))
    assert get_texts_by_session(archive) == {"tool:2": ["heron"]}
