"""Caching and updating the work tables, shown on `tool_calls`."""

import shutil

import pytest
from archives import find_word_occurrences
from builders import build_claude_lines, make_command, make_prompt, make_reply, write_session

from archaeology import ArchaeologyIndex
from archaeology.events import WORK_TABLE_NAMES, tables
from archaeology.store.store import Store

BUILD = (make_prompt("build it"), make_command("make", "Exit code 2\nerror: no rule", failed=True))
LINT = (make_prompt("lint it"), make_command("ruff check", "All checks passed!"))


@pytest.fixture
def logs(tmp_path):
    write_session(tmp_path / "logs", "build", *BUILD)
    write_session(tmp_path / "logs", "lint", *LINT, day="2026-03-02")
    write_session(tmp_path / "logs", "chat", make_prompt("hello"), make_reply("Hello."))
    return tmp_path / "logs"


@pytest.fixture
def archive(tmp_path, logs):
    archive = ArchaeologyIndex(tmp_path / "it's [a] store?")
    archive.scan(logs)
    return archive


@pytest.fixture
def computed_ids(monkeypatch):
    """The ids of the sessions whose rows are computed."""
    session_ids, create_batch_tables = [], tables.create_batch_tables

    def record_batch(connection, store, sessions):
        session_ids.extend(metadata.session_id for metadata in sessions)
        create_batch_tables(connection, store, sessions)

    monkeypatch.setattr(tables, "create_batch_tables", record_batch)
    return session_ids


def get_targets(archive):
    return archive.tool_calls.target.tolist()


def test_call_has_the_status_and_citation_of_its_result(archive):
    call = archive.tool_calls.iloc[0]
    assert (call.project, call.tool, call.action, call.target) == ("shop", "Bash", "run", "make")
    assert (call.exit_code, call.is_error, call.interrupted, call.duration_seconds) == (2, True, False, 1)
    assert archive.show(call.uri).message.text == "make"
    assert archive.show(call.result_uri).message.output == "error: no rule"


def test_reused_call_id_pairs_each_call_with_its_own_result(tmp_path):
    lines = build_claude_lines("s", *BUILD, make_command("make all", "done"), make_command("make install"))
    (tmp_path / "s.jsonl").write_text(
        "".join(lines[:-1]).replace("call-3", "call-1").replace("call-5", "call-1")
    )
    archive = ArchaeologyIndex()
    archive.scan(tmp_path)
    rows = archive.sql_rows(
        "select target, is_error, result_uri is null as is_open from tool_calls order by seq"
    )
    assert [tuple(row.values()) for row in rows] == [
        ("make", True, False),
        ("make all", False, False),
        ("make install", False, True),
    ]


@pytest.mark.parametrize("name", WORK_TABLE_NAMES)
def test_table_of_an_empty_store_has_its_columns(name):
    frame = getattr(ArchaeologyIndex(), name)
    assert frame.empty
    assert frame.columns[:4].tolist() == ["session_id", "uri", "timestamp", "project"]


def test_only_changed_sessions_are_computed(archive, logs, computed_ids):
    archive.update_work_tables()
    assert len(computed_ids) == 3
    write_session(logs, "build", *BUILD, make_command("make all"))
    archive.scan()
    computed_ids.clear()
    assert get_targets(archive) == ["make", "make all", "ruff check"]
    assert get_targets(ArchaeologyIndex(archive.path)) == ["make", "make all", "ruff check"]
    assert computed_ids == ["claude-code:build"]


def test_batch_size_does_not_change_the_rows(archive, monkeypatch):
    expected = [getattr(archive, name) for name in WORK_TABLE_NAMES]
    archive.store.delete_derived_files()
    monkeypatch.setattr(tables, "BATCH_SIZE_CHARACTERS", 1)
    progress = []
    archive.update_work_tables(lambda completed, total: progress.append(completed / total))
    assert len(progress) == 3 and progress == sorted(progress) and progress[-1] == 1
    assert all(
        getattr(archive, name).equals(frame) for name, frame in zip(WORK_TABLE_NAMES, expected, strict=True)
    )


def test_copied_history_counts_for_the_original(archive, logs):
    write_session(logs, "fork", *BUILD, make_command("make fork"), history="build")
    archive.scan()
    assert get_targets(archive) == ["make", "make fork", "ruff check"]


def test_forget_erases_the_rows(archive):
    archive.update_work_tables()
    assert "tool_calls.parquet" in find_word_occurrences(archive, "ruff")
    archive.forget(sessions=["claude-code:lint"])
    assert find_word_occurrences(archive, "ruff") == []
    assert get_targets(archive) == ["make"]


def test_forget_during_a_build_leaves_no_row(archive, monkeypatch):
    monkeypatch.setattr(tables, "BATCH_SIZE_CHARACTERS", 10**9)
    pending = ["claude-code:lint"]

    def forget_once(completed, total):
        while pending:
            ArchaeologyIndex(archive.path).forget(sessions=[pending.pop()])

    assert archive.sql("select target from tool_calls", progress=forget_once).target.tolist() == ["make"]
    assert find_word_occurrences(archive, "ruff") == []


def test_damaged_file_is_rebuilt(archive):
    archive.update_work_tables()
    (archive.store.derived_directory / "tool_calls.parquet").write_bytes(b"PAR1")
    assert get_targets(archive) == ["make", "ruff check"]


def test_read_only_store_is_not_written(archive, monkeypatch):
    shutil.rmtree(archive.store.derived_directory)
    monkeypatch.setattr(Store, "writable", property(lambda store: store.path != archive.path))
    assert get_targets(archive) == ["make", "ruff check"]
    assert not archive.store.derived_directory.exists()
