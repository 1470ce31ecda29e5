"""No committed partition is lost, and `repair` rebuilds the catalog from the partitions."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from archives import find_session_ids, find_word_occurrences, get_texts_by_citation
from builders import make_prompt, make_reply, write_session

from archaeology import ArchaeologyIndex

TEST_DIRECTORY = Path(__file__).parent


def archive_session(archive, logs, name, *texts):
    """Index a session, and delete its log so that only the store has it."""
    path = write_session(logs, name, make_prompt(texts[0]), *map(make_reply, texts[1:]))
    archive.scan(logs)
    path.unlink()


@pytest.fixture
def old_catalog(archive, logs):
    """The catalog from before one session grew and another was added."""
    archive_session(archive, logs, "one", "walrus")
    content = archive.store.catalog_path.read_bytes()
    archive_session(archive, logs, "one", "walrus", "grown")
    archive_session(archive, logs, "two", "heron")
    return content


def test_partitions_newer_than_a_restored_catalog_are_kept_and_adopted(archive, logs, old_catalog, cli):
    expected = get_texts_by_citation(archive)
    archive.store.catalog_path.write_bytes(old_catalog)
    write_session(logs, "three", make_prompt("ibis"))
    cli("index", "--store", archive.path, exit_code=3)  # The old catalog's only partition was superseded.
    assert "--repair" in cli("status", "--check", "--store", archive.path, exit_code=3).stdout
    assert archive.repair() == []
    assert (get_texts_by_citation(archive), archive.status(check=True).problems) == (expected, [])
    assert archive.scan().added == 1
    assert [find_session_ids(archive, word) for word in ("grown", "heron", "ibis")] == [
        ["claude-code:one"],
        ["claude-code:two"],
        ["claude-code:three"],
    ]


def test_index_after_restoring_the_previous_catalog_deletes_no_partition(archive, logs):
    archive_session(archive, logs, "one", "walrus")
    content = archive.store.catalog_path.read_bytes()
    archive_session(archive, logs, "two", "heron")
    archive.store.catalog_path.write_bytes(content)
    archive_session(archive, logs, "three", "ibis")
    archive.repair()
    assert sorted(get_texts_by_citation(archive).values()) == ["heron", "ibis", "walrus"]
    assert find_session_ids(archive, "heron") == ["claude-code:two"]


def test_partition_returned_after_a_repair_is_adopted(archive, logs):
    archive_session(archive, logs, "one", "walrus")
    (path,) = archive.store.partition_directory.iterdir()
    content = path.read_bytes()
    path.unlink()
    assert archive.repair() == ["claude-code:one"]
    path.write_bytes(content)
    archive_session(archive, logs, "two", "heron")
    archive.repair()
    assert find_session_ids(archive, "walrus") == ["claude-code:one"]


@pytest.mark.parametrize("content", [None, b"", b"PAR1 damaged"])
def test_catalog_is_rebuilt_with_the_sessions_metadata(demo, cli, content):
    sessions, texts = demo.sessions, get_texts_by_citation(demo)
    demo.store.catalog_path.unlink() if content is None else demo.store.catalog_path.write_bytes(content)
    assert "--repair" in cli("query", "-q", "kafka", "--store", demo.path, exit_code=3).stderr
    cli("status", "--repair", "--check", "--store", demo.path)
    assert get_texts_by_citation(demo) == texts
    assert demo.sessions.equals(sessions)
    assert demo.search("kafka rebalance").confident


@pytest.mark.parametrize("has_catalog", [True, False])
def test_repair_does_not_revive_a_forgotten_session(archive, logs, tmp_path, has_catalog):
    write_session(logs, "private", make_prompt("zanzibar"))
    archive_session(archive, logs, "kept", "walrus")
    backup = shutil.copytree(archive.store.partition_directory, tmp_path / "backup")
    archive.forget(sessions="claude-code:private")
    shutil.copytree(backup, archive.store.partition_directory, dirs_exist_ok=True)
    if not has_catalog:
        archive.store.catalog_path.unlink()
    archive.repair()
    assert list(get_texts_by_citation(archive).values()) == ["walrus"]
    assert find_word_occurrences(archive, "zanzibar") == []


def test_format_1_store_without_its_catalog_is_rebuilt_and_completed_by_the_logs(tmp_path):
    fixture_directory = TEST_DIRECTORY / "format-1-tools"
    expected = get_texts_by_citation(
        ArchaeologyIndex(shutil.copytree(fixture_directory / "store", tmp_path / "a"))
    )
    (shutil.copytree(fixture_directory / "store", tmp_path / "b") / "sessions.parquet").unlink()
    archive = ArchaeologyIndex(tmp_path / "b")
    assert (archive.repair(), get_texts_by_citation(archive)) == ([], expected)
    assert archive.scan(fixture_directory / "logs").added == 0
    assert all(archive.sessions["path"])
    assert not any("" in paths for paths in archive.sessions["paths"])


def test_unreadable_stray_is_quarantined(archive, logs):
    archive_session(archive, logs, "one", "walrus")
    (archive.store.partition_directory / "part-0.parquet").write_bytes(b"PAR1")
    assert (archive.repair(), archive.status(check=True).problems) == ([], [])
    assert (archive.store.quarantine_directory / "part-0.parquet").read_bytes() == b"PAR1"


@pytest.mark.parametrize("name", ["forgotten.json", "sources.json", "weights.json"])
def test_check_names_an_empty_user_file(archive, cli, name):
    (archive.path / name).write_text("")
    assert name in cli("status", "--check", "--store", archive.path, exit_code=3).stdout


@pytest.mark.parametrize("fault", ["kill", "full"])
@pytest.mark.parametrize("has_catalog", [True, False])
def test_fault_at_any_step_of_a_repair_loses_nothing(archive, old_catalog, fault, has_catalog):
    expected = get_texts_by_citation(archive)
    archive.store.catalog_path.write_bytes(
        old_catalog
    ) if has_catalog else archive.store.catalog_path.unlink()
    command = [
        sys.executable,
        TEST_DIRECTORY / "fault_injector.py",
        fault,
        archive.path,
        "status",
        "--repair",
    ]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    *exit_codes, final_exit_code = map(int, process.stdout.split())
    assert (final_exit_code, len(exit_codes) >= 7) == (0, True), process.stderr
    assert set(exit_codes) == {-signal.SIGKILL if fault == "kill" else 3}
    for step in range(1, len(exit_codes) + 1):
        interrupted = ArchaeologyIndex(f"{archive.path}-{step}")
        assert (interrupted.repair(), get_texts_by_citation(interrupted)) == ([], expected)
        assert interrupted.status(check=True).problems == []


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("prices.toml", "[model"),
        ("prices.toml", "[model]\ninput = 1"),
        ("labels.jsonl", '{"query": "a"}\n{"qu'),
    ],
)
def test_check_names_a_damaged_user_file(archive, cli, name, content):
    (archive.path / name).write_text(content)
    assert name in cli("status", "--check", "--store", archive.path, exit_code=3).output
