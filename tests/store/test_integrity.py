"""Damaged derived files are rebuilt, and damaged archive files are reported by name."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from archives import find_session_ids, get_texts_by_session
from builders import make_prompt, write_session

from archaeology import ArchaeologyIndex
from archaeology.errors import StoreError
from archaeology.search.index import SearchView, get_index_directory


@pytest.fixture
def populated_archive(archive, logs):
    write_session(logs, "one", make_prompt("feed the walrus " + " ".join(map(str, range(500)))))
    archive.scan(logs)
    return archive


def corrupt_file(path):
    content = path.read_bytes()
    path.write_bytes(
        bytes(byte ^ 0xFF for byte in content[: len(content) // 2]) + content[len(content) // 2 :]
    )


def apply_to_files(pattern, corrupt):
    """Return a function that calls `corrupt` on each file in a directory that matches `pattern`."""

    def corrupt_files(directory):
        paths = list(directory.glob(pattern))
        assert paths
        for path in paths:
            corrupt(path)

    return corrupt_files


INDEX_CORRUPTIONS = {
    "deleted": shutil.rmtree,
    "emptied files": apply_to_files("*.*", lambda path: path.write_bytes(b"")),
    "missing segment": apply_to_files("*.idx", os.remove),
    "corrupt terms": apply_to_files("*.term", corrupt_file),
    "corrupt segment list": apply_to_files("meta.json", corrupt_file),
    "corrupt manifest": apply_to_files("seal.json", corrupt_file),
}


@pytest.mark.parametrize("corruption_name", INDEX_CORRUPTIONS)
@pytest.mark.parametrize("next_operation", ["search", "index"])
def test_damaged_search_index_is_rebuilt_from_parquet(
    populated_archive, logs, corruption_name, next_operation
):
    (logs / "one.jsonl").unlink()
    INDEX_CORRUPTIONS[corruption_name](get_index_directory(populated_archive.store))
    if next_operation == "index":
        write_session(logs, "two", make_prompt("heron"))
        populated_archive.scan()
    assert find_session_ids(populated_archive, "walrus") == ["claude-code:one"]


def test_stale_search_index_is_updated(populated_archive, logs, tmp_path):
    stale_directory = shutil.copytree(
        directory := get_index_directory(populated_archive.store), tmp_path / "old"
    )
    write_session(logs, "two", make_prompt("walrus"))
    populated_archive.scan()
    shutil.rmtree(directory)
    stale_directory.rename(directory)
    assert len(find_session_ids(populated_archive, "walrus")) == 2


@pytest.mark.parametrize("suffix", ["idx", "pos", "term", "fast"])
def test_corruption_detected_during_a_search_is_repaired(populated_archive, suffix):
    (path,) = get_index_directory(populated_archive.store).glob(f"*.{suffix}")
    before = path.stat()
    corrupt_file(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # Bit rot does not change the mtime.
    assert (
        find_session_ids(populated_archive, "feed the walrus")
        == find_session_ids(populated_archive, "7 8 9")
        == ["claude-code:one"]
    )


def test_failure_that_persists_after_a_rebuild_is_an_error(populated_archive, monkeypatch):
    monkeypatch.setattr(
        SearchView, "get_header_column", lambda view, _: view.searcher.doc_freq("no field", "x")
    )
    with pytest.raises(StoreError, match="even when rebuilt"):
        populated_archive.search("walrus")


@pytest.mark.parametrize("corrupt", [corrupt_file, os.remove, lambda path: os.truncate(path, 100)])
def test_damaged_partition_is_reported_by_name(populated_archive, cli, corrupt):
    store_option = ("--store", populated_archive.store.path)
    assert "Checked" in cli("status", "--check", *store_option).stdout
    assert json.loads(cli("status", "--check", "--json", *store_option).stdout)["problems"] == []
    (partition_path,) = populated_archive.store.partition_directory.iterdir()
    corrupt(partition_path)
    (problem,) = json.loads(cli("status", "--check", "--json", *store_option, exit_code=3).stdout)["problems"]
    assert partition_path.name in problem
    for command in (("show", "one"), ("query", "-q", "walrus"), ("sql", "select text from messages")):
        assert partition_path.name in cli(*command, *store_option, exit_code=3).stderr


def test_repair_quarantines_a_partition_and_a_scan_restores_its_sessions(populated_archive, logs, cli):
    before, (partition_path,) = (
        get_texts_by_session(populated_archive),
        populated_archive.store.partition_directory.iterdir(),
    )
    write_session(logs, "two", make_prompt("heron"))
    populated_archive.scan()
    corrupt_file(partition_path)
    cli("status", "--repair", "--store", populated_archive.store.path)
    assert list(get_texts_by_session(populated_archive)) == ["claude-code:two"]
    assert (populated_archive.store.path / "damaged" / partition_path.name).exists()
    assert populated_archive.scan().added == 1
    assert before.items() < get_texts_by_session(populated_archive).items()
    populated_archive.forget(sessions="one")
    assert not (populated_archive.store.path / "damaged").exists()


@pytest.mark.parametrize("corrupt", [corrupt_file, os.remove])
def test_damaged_catalog_is_reported_and_no_partition_is_deleted(populated_archive, logs, cli, corrupt):
    corrupt(populated_archive.store.catalog_path)
    write_session(logs, "two", make_prompt("heron"))
    for command in ("status", "index"):
        assert "sessions.parquet" in cli(command, "--store", populated_archive.store.path, exit_code=3).stderr
    assert len(list(populated_archive.store.partition_directory.iterdir())) == 1


def test_damaged_fingerprint_cache_only_causes_a_reread(populated_archive):
    (populated_archive.store.path / "seen.json").write_text("{")
    report = populated_archive.scan()
    assert (report.files_read, report.added, report.updated) == (1, 0, 0)


def run_unprivileged(script, *arguments):
    """Run `script` with file permissions enforced, even for root, and return its output lines."""
    prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    if prefix and (not shutil.which("setpriv") or subprocess.run([*prefix, "true"]).returncode):
        pytest.skip("root cannot drop its capabilities here")
    process = subprocess.run(
        [*prefix, sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.splitlines()


def test_read_only_store_is_searchable_and_unmodified(populated_archive, logs):
    write_session(logs, "two", make_prompt("heron"))
    paths = [populated_archive.store.path, *populated_archive.store.path.rglob("*")]
    for path in paths:
        path.chmod(0o500 if path.is_dir() else 0o400)
    script = """
import sys
from archaeology import ArchaeologyIndex
archive = ArchaeologyIndex(sys.argv[1])
print(archive.show(archive.search("walrus", memo="default")[0].uri, memo=True).session.session_id)
print(archive.sql_rows("select count(*) as n from messages")[0]["n"], archive.status(True).problems)
for operation in (archive.scan, lambda: archive.forget(sessions="one")):
    try:
        operation()
    except OSError as error:
        print("read-only" in str(error))
"""
    assert run_unprivileged(script, populated_archive.store.path) == [
        "claude-code:one",
        "1 []",
        "True",
        "True",
    ]
    assert set(populated_archive.store.path.rglob("*")) == set(paths[1:])


def test_unreadable_file_is_reported_and_retried(archive, logs):
    (note := logs / "note.md").write_text("A walrus.")
    archive.scan(logs)
    for path in (note, write_session(logs, "one", make_prompt("heron"))):
        path.chmod(0)
    script = """
import sys
from archaeology import ArchaeologyIndex
for _ in range(2):
    print([file.reason for file in ArchaeologyIndex(sys.argv[1]).scan().skipped])
"""
    assert run_unprivileged(script, archive.store.path) == [str(["unreadable: Permission denied"] * 2)] * 2
    assert find_session_ids(ArchaeologyIndex(archive.store.path), "walrus")
