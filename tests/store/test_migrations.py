"""Each released store format opens whole. The directories beside this file hold a frozen store of each."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from archives import find_session_ids, get_texts_by_citation, open_citations

from archaeology import ArchaeologyIndex
from archaeology.store import migrations
from archaeology.store.models import FORMAT_VERSION
from archaeology.store.store import Store

FIXTURE_DIRECTORY = Path(__file__).parent
FROZEN_STORES = ["format-1-tools", "format-2"]


def copy_store(name, directory):
    return shutil.copytree(FIXTURE_DIRECTORY / name / "store", directory / "frozen")


def read_citations(name):
    return json.loads((FIXTURE_DIRECTORY / name / "citations.json").read_text())


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def old_store(tmp_path):
    return copy_store("format-1-tools", tmp_path)


@pytest.mark.parametrize("name", FROZEN_STORES)
class TestFrozenStore:
    def test_everything_survives_without_the_logs(self, name, tmp_path):
        archive = ArchaeologyIndex.load(copy_store(name, tmp_path))
        assert (archive.status().format, archive.store.needs_migration) == (FORMAT_VERSION, False)
        assert (
            open_citations(archive, read_citations(name))
            == get_texts_by_citation(archive)
            == read_citations(name)
        )
        assert [label["relevant"] for label in archive.list_labels()] == [["claude-code:work"]]
        assert [search.query for search in archive.memo().searches] == ["walrus import"]
        assert (archive.weights["passage"], archive.weights["recency"]) == (0.75, 0.25)
        assert find_session_ids(archive, "walrus") == ["claude-code:work"]
        assert archive.status(check=True).problems == []

    def test_logs_are_read_again_without_duplicates_or_forgotten_sessions(self, name, tmp_path):
        archive = ArchaeologyIndex.load(copy_store(name, tmp_path))
        report = archive.scan(FIXTURE_DIRECTORY / name / "logs")
        assert (report.files_read, report.added, report.forgotten) == (5, 0, 1)
        opened = open_citations(archive, read_citations(name))
        assert all(text in opened[uri] or opened[uri] in text for uri, text in read_citations(name).items())
        assert not archive.messages["abandoned"].any()
        assert archive.messages["text"].str.contains("Full transcript").sum() == 1
        edit = archive.sql_rows("select arguments from messages where kind = 'tool_call' and action = 'edit'")
        assert edit == [{"arguments": '{"file_path":"/srv/code/shop/app.py"}'}]


def assert_is_backfilled(archive):
    def select_rows(columns, condition):
        statement = f"select {columns} from messages where {condition} order by session_id, seq"
        return [tuple(row.values()) for row in archive.sql_rows(statement)]

    assert select_rows("target, exit_code", "exit_code is not null") == [("pytest", 2)]
    assert select_rows("target", "refused") == [("rm -r build",)]
    assert select_rows("patch, change", "patch is not null") == [
        ("@@\n-import walrus\n+import heron", "edit")
    ]
    assert select_rows("pull_request_url", "pull_request_url is not null") == [
        ("https://git.example.com/team/shop/pull/7",)
    ]
    assert select_rows("call_id, arguments", "target = 'ls'") == [("#1", '{"command":"ls"}'), ("#1", None)]
    assert select_rows("role", "text like 'Full transcript%'") == [("system",)]
    assert archive.sql_rows("select title from sessions where automated") == [{"title": "Warm-up"}]
    assert not archive.sessions["derived"].any()


def test_new_columns_are_backfilled_from_the_stored_text(old_store):
    assert_is_backfilled(ArchaeologyIndex.load(old_store))


def test_merge_upgrades_the_sessions_and_leaves_the_other_store_unchanged(old_store, archive):
    files = read_files(old_store)
    archive.merge(old_store)
    assert_is_backfilled(archive)
    assert read_files(old_store) == files


def test_read_only_store_is_searched_and_queried_without_migration(old_store, monkeypatch):
    files = read_files(old_store)
    monkeypatch.setattr(Store, "writable", False)
    archive = ArchaeologyIndex.load(old_store)
    (hit,) = archive.search("walrus import")
    assert "heron" in hit.extraction
    assert dict(archive.messages[["uri", "text"]].values) == read_citations("format-1-tools")
    assert archive.sql_rows("select count(patch) as n, bool_or(refused) as refused from messages") == [
        {"n": 0, "refused": False}
    ]
    assert (archive.status().format, read_files(old_store)) == (1, files)


def test_migration_commits_in_batches(old_store, monkeypatch):
    archive = ArchaeologyIndex.load(shutil.copytree(old_store, old_store.with_name("whole")))
    monkeypatch.setattr(migrations, "COMMIT_CHARACTERS", 1)
    assert ArchaeologyIndex.load(old_store).messages.equals(archive.messages)


def test_damaged_partition_is_migrated_once_it_is_restored(old_store):
    (partition,) = (old_store / "messages").iterdir()
    content = partition.read_bytes()
    partition.write_bytes(content[:100])
    assert len(ArchaeologyIndex.load(old_store).status(check=True).problems) == 1
    partition.write_bytes(content)
    assert_is_backfilled(ArchaeologyIndex.load(old_store))


@pytest.mark.parametrize("fault", ["kill", "full"])
def test_fault_at_any_step_of_the_migration_loses_nothing(old_store, fault):
    command = [sys.executable, FIXTURE_DIRECTORY / "fault_injector.py", fault, old_store, "status"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    *exit_codes, final_exit_code = map(int, process.stdout.split())
    assert (final_exit_code, len(exit_codes) >= 7) == (0, True), process.stderr
    # With a full disk, the command still reads the store.
    assert set(exit_codes) == {-signal.SIGKILL if fault == "kill" else 0}
    for step in range(1, len(exit_codes) + 1):
        archive = ArchaeologyIndex.load(f"{old_store}-{step}")
        assert get_texts_by_citation(archive) == read_citations("format-1-tools")
        assert_is_backfilled(archive)
        assert len(list(archive.store.partition_directory.iterdir())) == archive.status().parts


def test_partition_that_an_earlier_version_left_behind_is_removed(old_store):
    (partition,) = (old_store / "messages").iterdir()
    shutil.copy(partition, partition.with_name("part-0.parquet"))
    archive = ArchaeologyIndex.load(old_store)
    assert (get_texts_by_citation(archive), archive.status(check=True).problems) == (
        read_citations("format-1-tools"),
        [],
    )
    assert_is_backfilled(archive)
