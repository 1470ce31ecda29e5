import os
import sys
from pathlib import Path

import pytest

from archaeology.errors import StoreError
from archaeology.sources.discovery import find_default_locations, find_files


@pytest.fixture
def list_files(tmp_path):
    def list_files(pattern="", exclude=()):
        files = find_files(str(tmp_path / pattern), exclude)
        return [Path(file.path).relative_to(tmp_path).as_posix() + "!" * bool(file.problem) for file in files]

    return list_files


def test_walk_includes_hidden_files_and_handles_symlink_loops(write_file, list_files, tmp_path):
    for name in ("b.md", "a/.specstory/c.md", ".git/x.md", "env/pyvenv.cfg", "store/archaeology-store.json"):
        write_file(name, "x")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    (tmp_path / "gone.md").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe.md")
    assert list_files() == list_files("**/*.md") == ["b.md", "gone.md!", "a/.specstory/c.md"]


def test_globs_and_exclusions(write_file, list_files):
    for name in ("a/x.md", "a/private/y.md", "b/z.txt", "[old]/w.md"):
        write_file(name, "x")
    assert list_files("*/*.txt") == ["b/z.txt"]
    assert list_files("[old]") == ["[old]/w.md"]
    for pattern in ("private", "private/", "private/*", "**/private/**", "y.*"):
        assert list_files("a", [pattern]) == ["a/x.md"]


@pytest.mark.parametrize("location", ["missing", "missing/*.md"])
def test_a_missing_location_is_an_error(list_files, location):
    with pytest.raises(StoreError, match="does not exist"):
        list_files(location)


@pytest.mark.parametrize(
    ("transcript", "sidecar"),
    [
        ("c/events.jsonl", "c/workspace.yaml"),
        ("storage/session/p/ses_1.json", "storage/part/m/p.json"),
        (f"sessions/rollout-2026-03-01T09-00-00-{'a' * 36}.jsonl", "session_index.jsonl"),
    ],
)
def test_fingerprint_changes_with_a_sidecar(write_file, transcript, sidecar):
    write_file("storage/message/ses_1/m.json", "{}")
    path = str(write_file(transcript, "{}"))
    initial_files = list(find_files(path))
    write_file(sidecar, [{"id": "a" * 36, "thread_name": "Renamed"}])
    assert list(find_files(path)) != initial_files


@pytest.mark.parametrize(
    ("platform", "app_data"),
    [("linux", ".config"), ("darwin", "Library/Application Support"), ("win32", "AppData/Roaming")],
)
def test_default_locations_depend_on_platform_and_environment(
    home, tmp_path, monkeypatch, platform, app_data
):
    assert find_default_locations() == []
    monkeypatch.setattr(sys, "platform", platform)
    monkeypatch.setenv("CODEX_HOME", str(tmp_path))
    for directory in (
        tmp_path / "sessions",
        home / ".codex/sessions",
        home / app_data / "Code/User/workspaceStorage/h/chatSessions",
    ):
        directory.mkdir(parents=True)
    assert find_default_locations() == [
        ("codex", str(tmp_path / "sessions")),
        ("copilot-chat", str(home / app_data / "Code/User/workspaceStorage/*/chatSessions")),
    ]
