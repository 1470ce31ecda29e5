"""A kill or a full disk at any write of `publish` leaves only whole publications, and a rerun succeeds."""

import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from builders import make_prompt, write_session

from archaeology import ArchaeologyIndex
from archaeology.publishing import work_tables
from archaeology.store.store import Store

FAULT_INJECTOR = Path(__file__).with_name("publish_fault_injector.py")
PUBLISHED_NAMES = {"archaeology.db", "metadata.yml"}


@pytest.fixture
def root(tmp_path, logs):
    """A directory with a store of two sessions, of which `sites/out` holds one."""
    write_session(logs, "a", make_prompt("public walrus"), project="shop")
    write_session(logs, "b", make_prompt("private zanzibar"), project="bank")
    archive = ArchaeologyIndex(tmp_path / "root/store")
    archive.scan(logs)
    archive.publish(tmp_path / "root/sites/out", project="shop")
    (tmp_path / "root/tmp").mkdir()
    return tmp_path / "root"


def list_names(directory):
    return {path.name for path in directory.iterdir()}


def find_private_files(directory):
    return [path for path in directory.rglob("*") if path.is_file() and b"zanzibar" in path.read_bytes()]


def read_titles(output_directory):
    with closing(sqlite3.connect(output_directory / "archaeology.db")) as connection:
        assert connection.execute("pragma integrity_check").fetchall() == [("ok",)]
        return [title for (title,) in connection.execute("select title from sessions order by session_id")]


@pytest.mark.parametrize(
    ("fault", "layout"),
    [
        ("kill", "one file system"),
        ("kill", "read-only store"),
        ("kill", "mount point"),
        ("kill", "other file system without O_TMPFILE"),
        ("kill", "mount point without O_TMPFILE"),
        ("full", "one file system"),
        ("full", "mount point"),
    ],
)
def test_fault_at_every_write_leaves_only_a_whole_publication(root, monkeypatch, fault, layout):
    command = [sys.executable, FAULT_INJECTOR, fault, layout, root, "--everything", "--transcripts"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    *exit_codes, final_exit_code = map(int, process.stdout.split())
    assert final_exit_code == 0, process.stderr
    assert len(exit_codes) >= 15
    assert set(exit_codes) == {-signal.SIGKILL} if fault == "kill" else set(exit_codes) <= {3, 100}
    completed_directory = Path(f"{root}-{len(exit_codes) + 1}/sites/out")
    assert read_titles(completed_directory) == ["public walrus", "private zanzibar"]
    assert (completed_directory / "archaeology.db").stat().st_mode == (
        (root / "sites/out/archaeology.db").stat().st_mode
    )
    whole_files = [
        path.read_bytes() for path in (*completed_directory.iterdir(), *(root / "sites/out").iterdir())
    ]
    monkeypatch.setattr(work_tables, "WORK_TABLE_NAMES", ("errors",))
    monkeypatch.setattr(Store, "writable", layout != "read-only store")

    for step in range(1, len(exit_codes) + 1):
        interrupted = Path(f"{root}-{step}")
        output_directory = interrupted / "sites/out"
        for directory in interrupted.rglob(".archaeology-publish-*"):
            assert directory.stat().st_mode & 0o777 == 0o700
        if layout != "mount point without O_TMPFILE":
            assert list_names(output_directory) <= PUBLISHED_NAMES
        for name in list_names(output_directory) & PUBLISHED_NAMES:
            assert (output_directory / name).read_bytes() in whole_files
        monkeypatch.setattr(tempfile, "tempdir", str(interrupted / "tmp"))
        ArchaeologyIndex(interrupted / "store").publish(output_directory, project="shop")
        assert list_names(output_directory) == PUBLISHED_NAMES
        assert read_titles(output_directory) == ["public walrus"]
        assert not find_private_files(interrupted / "sites")
        assert not list(interrupted.rglob(".archaeology-publish-*"))


def test_partial_files_of_the_released_version_are_deleted(root):
    output_directory = root / "sites/out"
    for name in (".archaeology.db.0a1b2c3d.partial", ".metadata.yml.0a1b2c3d.partial", ".notes.partial"):
        (output_directory / name).write_text("zanzibar")
    ArchaeologyIndex(root / "store").publish(output_directory, project="shop")
    assert list_names(output_directory) == {*PUBLISHED_NAMES, ".notes.partial"}


def test_metadata_of_the_released_version_is_replaced(root):
    metadata_path = root / "sites/out/metadata.yml"
    shutil.copyfile(Path(__file__).with_name("metadata-0.1.0.yml"), metadata_path)
    ArchaeologyIndex(root / "store").publish(metadata_path.parent, project="shop")
    assert metadata_path.read_text().startswith("# Written by")


@pytest.mark.parametrize("operation", ["forget", "publish"])
def test_concurrent_command_does_not_fail_a_publish(root, cli, operation):
    commands = {
        "forget": ["forget", "--session", "claude-code:b", "--yes"],
        "publish": ["publish", root / "sites/other", "--project", "shop"],
    }
    staging_names = []

    def run_command_once(*_):
        staging_names.extend(path.name for path in root.glob("store/derived/.archaeology-publish-*"))
        if command := commands.pop(operation, None):
            cli(*command, "--store", root / "store")

    publication = ArchaeologyIndex(root / "store").publish(
        root / "sites/out", everything=True, transcripts=True, progress=run_command_once
    )
    expected_titles = ["public walrus"] if operation == "forget" else ["public walrus", "private zanzibar"]
    assert read_titles(root / "sites/out") == list(publication.titles.values()) == expected_titles
    assert len(set(staging_names)) == (2 if operation == "forget" else 1)
    assert operation != "forget" or not find_private_files(root / "sites")
