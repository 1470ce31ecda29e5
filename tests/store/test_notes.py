"""Only derived files mirror deletion, and ledgers of different projects do not collide."""

import json
import shutil

import pytest
from archives import find_session_ids, get_texts_by_citation


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def write_ledger(project_directory, *findings):
    entries = [
        {"id": f"f{number}", "topic": "Queue", "finding": text} for number, text in enumerate(findings)
    ]
    lines = "".join(json.dumps(entry) + "\n" for entry in entries)
    return write_file(project_directory / ".ai-memory/research.jsonl", lines)


@pytest.mark.parametrize("name", ["file.md", "knowledge/file.md", "knowledge/team/2026/file.md"])
@pytest.mark.parametrize(
    "text",
    [
        "Alice: Use walrus?\nBob: Yes.",
        "# Call\n\nQ: Use walrus?\nA: Yes.",
        "User: Use walrus?\nAssistant: Yes.",
    ],
)
@pytest.mark.parametrize("is_emptied", [False, True])
def test_chat_outlives_its_file_and_is_never_derived(archive, logs, name, text, is_emptied):
    path = write_file(logs / name, text)
    write_file(logs / "other.md", "Something else.")
    archive.scan(logs)
    path.write_text("") if is_emptied else path.unlink()
    assert archive.scan().removed == 0
    assert [hit.derived for hit in archive.search("walrus")] == [False]


def test_new_note_at_the_path_of_a_deleted_one_does_not_replace_it(archive, logs):
    path = write_file(logs / "note.md", "We chose the walrus.")
    write_file(logs / "other.md", "Something else.")
    archive.scan(logs)
    path.unlink()
    archive.scan()
    write_file(path, "Buy a heron.")
    archive.scan()
    assert sorted(get_texts_by_citation(archive).values()) == [
        "Buy a heron.",
        "Something else.",
        "We chose the walrus.",
    ]


def test_restored_note_mirrors_edits_again(archive, logs):
    path = write_file(logs / "note.md", "We chose the walrus.")
    write_file(logs / "other.md", "Something else.")
    archive.scan(logs)
    session_ids = find_session_ids(archive, "walrus")
    for text in (None, "We chose the walrus.", "We chose the heron."):
        path.write_text(text) if text else path.unlink()
        archive.scan()
    assert (find_session_ids(archive, "walrus"), find_session_ids(archive, "heron")) == ([], session_ids)


@pytest.fixture
def derived_files(archive, logs):
    paths = [
        write_file(logs / "knowledge/queue.md", "Use the walrus."),
        write_ledger(logs, "Walrus drops jobs."),
    ]
    write_file(logs / "other.md", "Something else.")
    archive.scan(logs)
    assert len(find_session_ids(archive, "walrus")) == 2
    return paths


def test_derived_files_mirror_deletion(archive, derived_files):
    for path in derived_files:
        path.unlink()
    assert archive.scan().removed == 2
    assert find_session_ids(archive, "walrus") == []


@pytest.mark.parametrize("scan_arguments", [{}, {"exclude": "*.tmp"}])
def test_empty_mount_point_removes_nothing(archive, logs, derived_files, scan_arguments):
    shutil.rmtree(logs)
    logs.mkdir()
    assert archive.scan(logs, **scan_arguments).removed == 0
    assert len(archive.sessions) == 3


def test_missing_subdirectory_removes_nothing(archive, derived_files):
    for path in derived_files:
        shutil.rmtree(path.parent)
    assert archive.scan().removed == 0


def test_damaged_ledger_removes_no_finding(archive, derived_files):
    derived_files[1].write_text(derived_files[1].read_text()[:20])
    assert archive.scan().removed == 0


@pytest.mark.parametrize("directories", [("shop", "till"), ("client-a/api", "client-b/api")])
def test_ledgers_of_two_projects_may_use_the_same_entry_id(archive, logs, directories):
    first, second = (logs / directory for directory in directories)
    write_ledger(first, "Walrus drops jobs.")
    write_ledger(second, "Heron retries twice.")
    assert archive.scan(logs).added == 2
    heron_ids = find_session_ids(archive, "heron")
    write_ledger(second, "Ibis retries once.")
    archive.scan()
    assert (len(find_session_ids(archive, "walrus")), find_session_ids(archive, "ibis")) == (1, heron_ids)


def test_forgetting_an_entry_does_not_block_another_ledgers_entry_with_its_id(archive, logs):
    write_ledger(logs / "shop", "Walrus drops jobs.")
    archive.scan(logs)
    archive.forget(sessions=find_session_ids(archive, "walrus"))
    write_ledger(logs / "shop", "Walrus drops jobs.")
    write_ledger(logs / "till", "Heron retries twice.")
    archive.scan()
    assert (find_session_ids(archive, "walrus"), len(find_session_ids(archive, "heron"))) == ([], 1)
