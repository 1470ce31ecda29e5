"""Creating, saving and merging stores, remembering sources, and the corresponding commands."""

import json
import os
import pickle
import platform
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from archives import find_session_ids, get_texts_by_citation, get_texts_by_session, open_citations
from builders import make_prompt, make_reply, write_session

from archaeology import ArchaeologyIndex
from archaeology.errors import InputError, StoreError
from archaeology.search.index import get_index_directory
from archaeology.store.models import FORMAT_VERSION
from archaeology.store.store import MARKER_FILE
from archaeology.store.transaction import MAX_SMALL_PARTITIONS


@pytest.fixture
def log_path(logs):
    return write_session(
        logs, "one", make_prompt("feed the walrus"), make_reply("fed \x1b[2J it"), make_prompt("thanks")
    )


def read_file_contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["plain", "it's [a] *store?", "海象 %20#", "host=a/{b}", "back\\slash"])
def test_store_is_private_and_accepts_any_directory_name(tmp_path, log_path, name):
    (archive := ArchaeologyIndex(tmp_path / name)).scan(log_path)
    assert stat.S_IMODE(archive.store.path.stat().st_mode) == 0o700
    assert find_session_ids(archive, "walrus") == ["claude-code:one"]
    assert archive.sql_rows("select count(text) as n from messages") == [{"n": 3}]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject non-UTF-8 file names")
def test_non_utf8_path_is_indexed_but_rejected_as_source_or_store(archive, logs, tmp_path):
    (note := logs / "caf\udce9.md").write_text("A walrus.")
    assert archive.scan(logs).added == 1
    for operation in (lambda: archive.scan(note), lambda: ArchaeologyIndex(tmp_path / "caf\udce9")):
        with pytest.raises(InputError, match="not UTF-8"):
            operation()
    note.write_text("A heron.")
    assert archive.scan().updated == 1


def test_temporary_store_is_deleted_with_its_index(log_path):
    (archive := ArchaeologyIndex()).scan(log_path)
    assert find_session_ids(archive, "walrus")
    path = archive.store.path
    del archive
    assert not path.exists()


def test_out_rejects_a_non_empty_directory_that_is_not_a_store(cli, log_path, logs):
    assert "not a store" in cli("index", log_path, "--out", logs, exit_code=3).stderr
    assert list(logs.iterdir()) == [log_path]


@pytest.mark.parametrize("command", [["status"], ["index"], ["forget", "--project", "shop", "--yes"]])
def test_newer_format_is_rejected_without_modification(archive, cli, log_path, command):
    archive.scan(log_path)
    archive.store.write_json(MARKER_FILE, {"format": FORMAT_VERSION + 1, "more": True})
    before = read_file_contents(archive.store.path)
    assert "Upgrade" in cli(*command, "--store", archive.store.path, exit_code=3).stderr
    assert read_file_contents(archive.store.path) == before


def test_format_1_store_opens(tmp_path):
    fixture_directory = Path(__file__).with_name("format-1")
    archive = ArchaeologyIndex.load(shutil.copytree(fixture_directory / "store", tmp_path / "store"))
    expected = json.loads((fixture_directory / "citations.json").read_text())
    assert get_texts_by_citation(archive) == expected
    assert find_session_ids(archive, "walrus") == ["claude-code:one"]
    assert set(archive.sessions["host"]) == {"laptop"}
    # The current readers must produce the same ids and keys, and the stored tombstones must still match.
    report = archive.scan(fixture_directory / "logs")
    assert (report.added, report.forgotten, archive.status(check=True).problems) == (0, 1, [])
    assert open_citations(archive, expected) == get_texts_by_citation(archive) == expected


def test_pickle_is_rejected_without_being_loaded(tmp_path, cli):
    class TouchOnUnpickle:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    (path := tmp_path / "old.idx").write_bytes(pickle.dumps(TouchOnUnpickle()))
    with pytest.raises(StoreError, match="Pickled"):
        ArchaeologyIndex.load(path)
    cli("query", path, "-q", "walrus", exit_code=3)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("command", [["status"], ["show", "x"], ["sql", "select 1"], ["corpus", "list"]])
def test_read_commands_do_not_create_a_store(cli, tmp_path, command):
    assert "archaeology index" in cli(*command, "--store", tmp_path / "none", exit_code=3).stderr
    assert not (tmp_path / "none").exists()


def test_second_save_updates_the_copy(log_path, logs, tmp_path):
    archive = ArchaeologyIndex()
    for path in (log_path, write_session(logs, "two", make_prompt("heron"))):
        archive.scan(path)
        archive.label(f"query {path.stem}", path.name)
        archive.save(tmp_path / "sessions.idx")
    loaded = ArchaeologyIndex.load(tmp_path / "sessions.idx")
    assert (get_texts_by_citation(loaded), loaded.sources) == (
        get_texts_by_citation(archive),
        archive.sources,
    )
    assert len((loaded.store.path / "labels.jsonl").read_text().splitlines()) == 2
    assert find_session_ids(loaded, "heron") == ["claude-code:two"]


def test_merge_is_idempotent_and_does_not_modify_the_other_store(
    archive, log_path, logs, tmp_path, cli, monkeypatch
):
    monkeypatch.setattr(platform, "node", lambda: "laptop")
    archive.scan(log_path)
    monkeypatch.setattr(platform, "node", lambda: "server")
    write_session(logs, "two", make_prompt("heron"))
    ArchaeologyIndex(other_path := tmp_path / "other").scan(logs)
    before = read_file_contents(other_path)
    command = ("merge", other_path, "--json", "--store", archive.store.path)
    assert json.loads(cli(*command).stdout) == {"added": 1, "updated": 0, "unchanged": 1, "forgotten": 0}
    version = archive.store.get_snapshot().version
    assert json.loads(cli(*command).stdout)["unchanged"] == 2
    assert (archive.store.get_snapshot().version, read_file_contents(other_path)) == (version, before)
    assert archive.status().hosts == {"laptop": 1, "server": 1}
    assert find_session_ids(archive, "heron") == ["claude-code:two"]


def test_show_prints_the_cited_message_with_context(archive, log_path, cli):
    archive.scan(log_path)
    store_option, uri = ("--store", archive.store.path), list(get_texts_by_citation(archive))[2]
    excerpt = json.loads(cli("show", uri, "-C", 1, "--json", *store_option).stdout)
    assert [(message["seq"], message["cited"]) for message in excerpt["messages"]] == [(1, False), (2, True)]
    assert "fed  it" in cli("show", uri, *store_option).stdout
    for invalid_uri in (uri + "0", "archaeology://nobody/0", ""):
        cli("show", invalid_uri, *store_option, exit_code=2)


def test_corpora_are_remembered_listed_and_dropped(archive, log_path, logs, cli):
    store_option = ("--store", archive.store.path)
    cli("index", log_path, *store_option)
    cli("index", logs / "*.md", "--corpus", "notes", *store_option)
    (logs / "note.md").write_text("A walrus.")
    assert json.loads(cli("index", "--json", *store_option).stdout)["added"] == 1
    assert json.loads(cli("corpus", "list", "--json", *store_option).stdout) == [
        {"name": "notes", "sessions": 1, "sources": [str(logs / "*.md")]},
        {"name": "sessions", "sessions": 1, "sources": [str(log_path)]},
    ]
    assert (len(archive.search("walrus")), len(archive.search("walrus", corpus="notes"))) == (2, 1)
    cli("corpus", "drop", "notes", *store_option)
    cli("corpus", "drop", "notes", *store_option, exit_code=2)
    (logs / "later.md").write_text("A heron.")
    assert (archive.scan().added, len(get_texts_by_session(archive))) == (0, 2)


def test_dates_and_exclusions_are_remembered(archive, logs, cli):
    for name, day in (("old", "2026-01-10"), ("new", "2026-03-10"), ("private", "2026-03-10")):
        write_session(logs, name, make_prompt("hello"), day=day)
    cli("index", logs, "--after", "2026-02-01", "--exclude", "private*", "-o", archive.store.path)
    write_session(logs, "private2", make_prompt("hello"))
    archive.scan()
    assert list(get_texts_by_session(archive)) == ["claude-code:new"]


def test_missing_path_is_an_error_and_is_not_remembered(archive, cli, logs):
    assert "does not exist" in cli("index", logs / "typo", "-o", archive.store.path, exit_code=3).stderr
    assert not archive.sources


@pytest.mark.parametrize(
    ("flags", "answer", "session_count"), [([], "n\n", 0), ([], "", 0), ([], "y\n", 1), (["--yes"], "", 1)]
)
def test_default_directories_are_indexed_only_after_confirmation(cli, home, flags, answer, session_count):
    write_session(directory := home / ".claude/projects/shop", "one", make_prompt("hello"))
    result = cli("index", "--json", *flags, input=answer)
    assert str(directory.parent) in result.stderr
    assert len(ArchaeologyIndex.default().store.get_snapshot()) == session_count
    write_session(directory, "two", make_prompt("hello"))
    assert json.loads(cli("index", "--json").stdout)["added"] == session_count


def test_scan_without_changes_imports_no_heavy_library(archive, log_path):
    archive.scan(log_path)
    script = """
import sys
from archaeology.cli.main import main
main(["index"], standalone_mode=False)
print(sorted({"numpy", "pyarrow", "duckdb", "pandas", "tantivy"} & sys.modules.keys()))
"""
    environment = {**os.environ, "ARCHAEOLOGY_STORE": str(archive.store.path)}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.endswith("nothing new.\n[]\n")


def test_compaction_bounds_the_file_count_and_preserves_citations(archive, logs):
    previous, run_count = {}, 20
    for number in range(run_count):
        write_session(logs, f"small{number}", make_prompt("walrus"))
        write_session(logs, "growing", *[make_prompt("heron")] * (number // 3 + 1))
        archive.scan(logs)
        assert previous.items() < (previous := get_texts_by_citation(archive)).items()
    assert len(list(archive.store.partition_directory.iterdir())) <= MAX_SMALL_PARTITIONS + 2
    assert len(list(get_index_directory(archive.store).glob("*.idx"))) <= 10
    assert len(find_session_ids(archive, "walrus")) == run_count
