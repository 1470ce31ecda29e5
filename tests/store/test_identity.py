"""Session ids and citations are stable across changes to the source files."""

import os
import shutil

import pytest
from archives import (
    find_session_ids,
    get_only_value,
    get_texts_by_citation,
    get_texts_by_session,
    open_citations,
)
from builders import build_claude_lines, make_prompt, make_reply, write_session

from archaeology import ArchaeologyIndex

TURNS = [
    "why is the walrus slow",
    "an index is missing",
    "add it",
    "added the pelican index",
    "thanks",
    "bye",
]


def write_native_log(path, turns):
    steps = [(make_reply if number % 2 else make_prompt)(text) for number, text in enumerate(turns)]
    path.write_text("".join(build_claude_lines("one", *steps)))


def write_plain_log(path, turns):
    path.write_text(
        "".join(f"{'Assistant' if seq % 2 else 'User'}: {text}\n\n" for seq, text in enumerate(turns))
    )


@pytest.fixture(
    params=[(write_native_log, "chat.jsonl"), (write_plain_log, "chat.md")], ids=["native id", "no id"]
)
def write_chat(request, logs):
    """A function that writes turns to the same file on each call, and returns its path."""
    write_log, name = request.param

    def write_turns(turns, directory=logs):
        directory.mkdir(exist_ok=True)
        write_log(directory / name, turns)
        return directory / name

    return write_turns


def test_appending_preserves_the_id_and_citations(archive, logs, write_chat):
    expected = {}
    for length in (1, 2, 6):
        write_chat(TURNS[:length])
        archive.scan(logs)
        assert get_only_value(get_texts_by_session(archive, abandoned=False)) == TURNS[:length]
        assert expected.items() <= get_texts_by_citation(archive).items()
        expected = get_texts_by_citation(archive)


def test_moved_file_is_the_same_session_at_its_new_path(archive, logs, write_chat):
    old_path = write_chat(TURNS[:2])
    archive.scan(logs)
    expected = get_texts_by_citation(archive)
    old_path.unlink()
    new_path = write_chat(TURNS, logs / "elsewhere")
    archive.scan(logs)
    (metadata,) = archive.store.get_snapshot().sessions
    assert (metadata.path, metadata.paths, metadata.messages) == (
        str(new_path),
        [str(old_path), str(new_path)],
        6,
    )
    assert open_citations(archive, expected) == expected


def test_older_copy_neither_adds_nor_abandons_messages(archive, logs, write_chat):
    write_chat(TURNS)
    write_chat(TURNS[:3], logs / "backup")
    assert archive.scan(logs).added == 1
    assert get_only_value(get_texts_by_session(archive, abandoned=False)) == TURNS
    assert len(find_session_ids(archive, "walrus")) == 1


@pytest.mark.parametrize("remaining_count", [None, 0, 2], ids=["deleted", "emptied", "truncated"])
def test_deleting_or_truncating_a_file_keeps_archived_messages(archive, logs, write_chat, remaining_count):
    path = write_chat(TURNS)
    archive.scan(logs)
    expected = get_texts_by_citation(archive)
    if remaining_count is None:
        path.unlink()
    else:
        write_chat(TURNS[:remaining_count])
    archive.scan(logs)
    assert get_texts_by_citation(archive) == expected
    assert get_only_value(get_texts_by_session(archive, abandoned=True)) == (
        TURNS[remaining_count:] if remaining_count else []
    )
    assert find_session_ids(archive, "pelican")


def test_rewound_and_extended_file_keeps_both_branches(archive, logs, write_chat):
    write_chat(TURNS[:4])
    archive.scan(logs)
    expected = get_texts_by_citation(archive)
    other_branch = [*TURNS[:2], "cache it instead", "cached with a heron", "good", "welcome"]
    write_chat(other_branch)
    archive.scan(logs)
    assert get_only_value(get_texts_by_session(archive, abandoned=False)) == other_branch
    assert get_only_value(get_texts_by_session(archive, abandoned=True)) == TURNS[2:4]
    assert open_citations(archive, expected) == expected


def test_rewrite_with_the_same_size_and_mtime_is_detected(archive, logs, write_chat):
    before = write_chat(TURNS).stat()
    archive.scan(logs)
    path = write_chat([turn.replace("walrus", "wombat") for turn in TURNS])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    archive.scan(logs)
    assert (
        find_session_ids(archive, "wombat")
        == find_session_ids(archive, "walrus")
        == list(get_texts_by_session(archive))
    )


@pytest.mark.parametrize("length", [1, 4])
def test_partly_written_message_is_completed_without_a_duplicate(archive, logs, write_chat, length):
    path = write_chat(TURNS[:length])
    path.write_bytes(path.read_bytes()[:-12])
    archive.scan(logs)
    expected = get_texts_by_citation(archive)
    write_chat(TURNS)
    archive.scan(logs)
    assert get_only_value(get_texts_by_session(archive)) == TURNS
    assert len(expected) >= length - 1
    assert all(text.startswith(expected[uri]) for uri, text in open_citations(archive, expected).items())


def test_completed_message_is_not_matched_to_a_later_copy_of_its_prefix(archive, logs):
    write_plain_log(logs / "chat.md", [*TURNS[:2], "yes"])
    archive.scan(logs)
    write_plain_log(logs / "chat.md", turns := [*TURNS[:2], "yes please", "sure?", "yes", "done"])
    archive.scan(logs)
    write_plain_log(logs / "chat.md", turns := [*turns, "bye"])
    archive.scan(logs)
    assert get_only_value(get_texts_by_session(archive)) == turns


def test_files_from_the_same_template_are_separate_sessions(archive, logs):
    for name in ("lynx", "mole"):
        write_plain_log(logs / f"{name}.md", [*TURNS[:3], name])
    archive.scan(logs)
    assert sorted(turns[-1] for turns in get_texts_by_session(archive).values()) == ["lynx", "mole"]


def test_diverged_copy_becomes_a_separate_session(archive, logs):
    for name in "ab":
        write_plain_log(logs / f"{name}.md", TURNS[:2])
    archive.scan(logs)
    for name in "ab":
        write_plain_log(logs / f"{name}.md", [*TURNS[:2], f"try plan {name}"])
    archive.scan(logs)
    assert sorted(get_texts_by_session(archive, abandoned=False).values()) == [
        [*TURNS[:2], f"try plan {name}"] for name in "ab"
    ]


def test_file_reused_for_another_chat_creates_a_new_session(archive, logs):
    for turns in (TURNS, ["rotate the logs", "use logrotate"]):
        write_plain_log(logs / "chat.md", turns)
        archive.scan(logs)
    assert sorted(get_texts_by_session(archive, abandoned=False).values()) == [
        ["rotate the logs", "use logrotate"],
        TURNS,
    ]


def test_session_continued_in_a_second_file_abandons_no_messages(archive, logs):
    lines = build_claude_lines("one", *map(make_prompt, TURNS))
    (logs / "a.jsonl").write_text("".join(lines[:3]))
    for stop in (5, 6):
        (logs / "b.jsonl").write_text("".join(lines[3:stop]))
        archive.scan(logs)
    assert get_only_value(get_texts_by_session(archive, abandoned=False)) == TURNS


def test_citations_of_both_stores_survive_a_merge(archive, logs, tmp_path, write_chat):
    write_chat([TURNS[0], TURNS[1][:8]])
    archive.scan(logs)
    local_uris = list(get_texts_by_citation(archive))
    other_archive = ArchaeologyIndex(tmp_path / "other")
    other_archive.scan(write_chat(TURNS, tmp_path / "there"))
    other_citations = get_texts_by_citation(other_archive)
    assert archive.merge(other_archive.store.path)["updated"] == 1
    assert archive.merge(other_archive.store.path)["unchanged"] == 1
    assert get_only_value(get_texts_by_session(archive)) == TURNS
    assert list(open_citations(archive, local_uris).values()) == TURNS[:2]
    assert open_citations(archive, other_citations) == other_citations


@pytest.mark.parametrize("is_native_first", [True, False])
def test_specstory_and_the_native_log_are_one_session(archive, logs, is_native_first):
    native_path = write_session(
        logs, "abc", make_prompt("why is the walrus slow"), make_reply("an index is missing")
    )
    (specstory_path := logs / "story.md").write_text(
        "<!-- Generated by SpecStory, Markdown v2.1.0 -->\n\n"
        "<!-- Claude Code Session abc (2026-03-01 12:00:00Z) -->\n\n"
        "_**User (2026-03-01 12:00:00Z)**_\n\nwhy is the walrus slow\n\n---\n\n"
        "_**Agent (model-x 2026-03-01 12:00:01Z)**_\n\nan index is missing\n\n---\n"
    )
    archive.scan(native_path if is_native_first else specstory_path)
    expected = get_texts_by_citation(archive)
    archive.scan(logs)
    (metadata,) = archive.store.get_snapshot().sessions
    assert (metadata.source, metadata.messages, metadata.output_tokens) == ("claude-code", 2, 5)
    assert open_citations(archive, expected) == expected


class TestForks:
    HISTORY = (make_prompt("why is the walrus slow"), make_reply("an index is missing"))

    def test_fork_duplicates_neither_hits_nor_tokens(self, archive, logs):
        write_session(logs, "parent", *self.HISTORY)
        write_session(
            logs, "fork", *self.HISTORY, make_prompt("and the heron?"), make_reply("fine"), history="parent"
        )
        archive.scan(logs)
        assert [hit.session_id for hit in archive.search("walrus")] == ["claude-code:parent"]
        assert [hit.session_id for hit in archive.search("heron")] == ["claude-code:fork"]
        for table in ("sessions", "messages"):
            assert archive.sql_rows(f"select sum(output_tokens) as n from {table}") == [{"n": 10}]

    def test_history_stays_with_the_session_indexed_first(self, archive, logs):
        write_session(logs, "parent", *self.HISTORY, make_prompt("more"), make_reply("and more"))
        archive.scan(logs)
        write_session(logs, "fork", *self.HISTORY, history="parent")
        archive.scan(logs)
        assert [hit.session_id for hit in archive.search("walrus")] == ["claude-code:parent"]

    def test_sessions_with_equal_text_and_different_keys_are_not_forks(self, archive, logs):
        for name in "ab":
            write_session(logs, name, *self.HISTORY)
        archive.scan(logs)
        assert len(archive.search("walrus")) == 2


class TestNotes:
    @pytest.fixture
    def note(self, archive, logs):
        (path := logs / "note.md").write_text("We chose the walrus.")
        archive.scan(logs)
        return path

    def test_edit_replaces_the_text_under_the_same_citation(self, archive, note):
        (uri,) = get_texts_by_citation(archive)
        note.write_text("We chose the heron.")
        archive.scan()
        assert get_texts_by_citation(archive) == {uri: "We chose the heron."}
        assert not find_session_ids(archive, "walrus")

    def test_moved_note_keeps_its_citation(self, archive, note):
        expected = get_texts_by_citation(archive)
        note.rename(note.with_name("moved.md"))
        archive.scan()
        assert get_texts_by_citation(archive) == expected

    def test_editing_one_of_two_copies_keeps_both(self, archive, note):
        expected = get_texts_by_citation(archive)
        shutil.copy(note, note.with_name("copy.md"))
        archive.scan()
        note.write_text("We chose the heron.")
        archive.scan()
        assert expected.items() < get_texts_by_citation(archive).items()

    @pytest.mark.parametrize("scan_arguments", [{}, {"exclude": "*.tmp"}])
    def test_deleted_note_is_kept(self, archive, note, logs, scan_arguments):
        note.unlink()
        (logs / "other.md").write_text("Something else.")
        assert archive.scan(logs, **scan_arguments).removed == 0
        assert find_session_ids(archive, "walrus")

    def test_scan_limited_by_date_removes_no_note(self, archive, note):
        assert archive.scan(before="2001-01-01").outside_dates == 1
        assert find_session_ids(archive, "walrus")

    def test_note_is_kept_when_its_source_directory_is_missing(self, archive, note, logs):
        shutil.rmtree(logs)
        assert "does not exist" in archive.scan().skipped[0].reason
        assert find_session_ids(archive, "walrus")


@pytest.mark.parametrize("is_older_merged", [True, False])
def test_session_that_two_readers_split_differently_is_merged_once(tmp_path, monkeypatch, is_older_merged):
    stores = []
    for version, separator in enumerate(["\n\n", "\n\n> Added app.py to the chat.  \n\n"], 1):
        monkeypatch.setattr("archaeology.store.ingest.get_reader_version", lambda _, version=version: version)
        (directory := tmp_path / f"logs{version}").mkdir()
        (directory / ".aider.chat.history.md").write_text(
            "# aider chat started at 2026-03-01 10:00:00\n\n#### add a retry to the webhook sender  \n\n"
            f"I will wrap the request in a loop.{separator}It now retries three times with a backoff.\n"
        )
        stores.append(ArchaeologyIndex(tmp_path / f"store{version}"))
        stores[-1].scan(directory)
    source, target = stores if is_older_merged else stores[::-1]
    citations = get_texts_by_citation(source)
    assert citations.keys().isdisjoint(get_texts_by_citation(target))
    assert target.merge(source.path)["added"] == 0
    assert open_citations(target, citations).keys() == citations.keys()
