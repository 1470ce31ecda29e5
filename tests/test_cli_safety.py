"""Every command on a legacy code page, on a full disk, and under a termination signal."""

import errno
import json
import os
import resource
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from builders import make_prompt, make_reply, write_session

from archaeology.files import append_whole_lines

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and POSIX signals")

RUN_MAIN = "from archaeology.cli.main import main; main()"
# File modes do not restrict root, so the store is made read-only through its property.
READ_ONLY_STORE = "from archaeology.store.store import Store; Store.writable = False"
# Blocks in the first output, when the temporary files exist.
BLOCK_ON_OUTPUT = """
import click, os, time
click.echo = lambda text, *args, err=False: err or (os.write(1, b"ready\\n"), time.sleep(60))
"""
INITIALIZE_PARAMETERS = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "test", "version": "1"},
}
INITIALIZE_REQUEST = json.dumps(
    {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": INITIALIZE_PARAMETERS}
)


@pytest.fixture(autouse=True)
def temporary_directory(tmp_path, monkeypatch, archive, logs):
    """The empty TMPDIR of the commands, whose default store has one session."""
    write_session(logs, "one", make_prompt("thumbnail → 缩略图 café"), make_reply("Resize the thumbnail."))
    archive.scan(logs)
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setenv("ARCHAEOLOGY_STORE", str(archive.path))
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "tmp"


@contextmanager
def start_command(arguments, setup="", **streams):
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
    with subprocess.Popen(
        [sys.executable, "-c", f"{setup}\n{RUN_MAIN}", *shlex.split(arguments)], **streams
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def run_command(arguments, setup="", **streams):
    """Return the exit code, stdout and stderr."""
    with start_command(arguments, setup, **streams) as process:
        stdout, stderr = process.communicate(timeout=60)
    return process.returncode, stdout, stderr


def limit_file_size(byte_count):
    """Return code after which a write beyond `byte_count` is short and then fails, as on a full disk."""
    return (
        "import resource, sys; sys.dont_write_bytecode = True\n"
        f"resource.setrlimit({resource.RLIMIT_FSIZE}, ({byte_count}, {byte_count}))"
    )


@pytest.mark.parametrize(("encoding", "expected"), [("cp1252", b"? ??? caf\xe9"), ("ascii", b"? ??? caf?")])
@pytest.mark.parametrize(
    ("arguments", "expected_exit_code"),
    [
        ("dig logs -q thumbnail", 0),
        ("show claude-code:one", 0),
        ("sql 'from messages'", 0),
        ("host log obs → 缩略图 café", 0),
        ("host log obs x --slug →缩略图café", 2),
    ],
)
def test_unencodable_characters_are_replaced(monkeypatch, encoding, expected, arguments, expected_exit_code):
    monkeypatch.setenv("PYTHONIOENCODING", encoding)
    exit_code, stdout, stderr = run_command(arguments)
    assert exit_code == expected_exit_code, stderr
    assert expected.replace(b" ", b"") in (stdout + stderr).replace(b" ", b"")


@pytest.mark.parametrize(
    "arguments",
    [
        *("--help", "--version", "query --help", "query -q thumbnail", "query -q thumbnail --json"),
        *("sql 'from messages'", "status", "host todos", "research sync", "serve --port 0"),
    ],
)
def test_full_disk_on_stdout_exits_with_3(arguments):
    with Path("/dev/full").open("wb") as full_device:
        exit_code, _, stderr = run_command(arguments, stdout=full_device)
    assert exit_code == 3
    assert stderr.splitlines()[-1].startswith(b"Error: [Errno 28] No space left on device. Free")
    assert b"Traceback" not in stderr


def test_full_disk_on_the_mcp_stream_exits_with_3():
    with Path("/dev/full").open("wb") as full_device, start_command("mcp", stdout=full_device) as process:
        _, stderr = process.communicate(f"{INITIALIZE_REQUEST}\n".encode(), timeout=60)
    assert (process.returncode, b"No space left" in stderr, b"Traceback" in stderr) == (3, True, False)


def test_full_disk_on_both_streams_exits_with_3():
    with Path("/dev/full").open("wb") as full_device:
        assert run_command("status", stdout=full_device, stderr=full_device)[0] == 3


def test_closed_pipe_prints_nothing():
    with start_command("query -q thumbnail") as process:
        process.stdout.close()
        assert b"Error" not in process.stderr.read()


@pytest.mark.parametrize("byte_count", [0, 2000])
def test_full_disk_during_an_index_rebuild_exits_with_3(archive, byte_count):
    shutil.rmtree(archive.store.derived_directory)
    exit_code, _, stderr = run_command("query -q thumbnail", limit_file_size(byte_count))
    assert (exit_code, b"File too large" in stderr, b"Traceback" in stderr) == (3, True, False), stderr
    assert b"claude-code:one" in run_command("query -q thumbnail")[1]


@pytest.mark.parametrize(
    ("arguments", "file_name"),
    [
        ("research add x --file research.jsonl", "research.jsonl"),
        ("host log obs x --root . --slug shop", "logs/shop.md"),
    ],
)
def test_append_on_a_full_disk_is_rolled_back(arguments, file_name):
    run_command(arguments)
    expected = Path(file_name).read_bytes()
    exit_code, _, stderr = run_command(arguments, limit_file_size(len(expected) + 10))
    assert (exit_code, b"File too large" in stderr, file_name.encode() in stderr) == (3, True, True)
    assert Path(file_name).read_bytes() == expected


def test_memo_append_on_a_full_disk_is_rolled_back_and_the_search_succeeds(archive):
    run_command("query -q thumbnail")
    expected = archive.memo().path.read_bytes()
    exit_code, stdout, _ = run_command("query -q resize", limit_file_size(len(expected) + 10))
    assert (exit_code, b"claude-code:one" in stdout) == (0, True)
    assert archive.memo().path.read_bytes() == expected


@pytest.mark.parametrize("is_space_freed", [False, True])
def test_rollback_keeps_the_line_of_a_writer_that_takes_no_lock(tmp_path, monkeypatch, is_space_freed):
    path, original_write = tmp_path / "journal", os.write
    path.write_bytes(b"first\n")

    def write_short(descriptor, content):
        if content == b"second\n":
            return original_write(descriptor, content[:3])
        with path.open("ab") as file:
            file.write(b"other\n")
        if is_space_freed:
            return original_write(descriptor, content)
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="journal"):
        patch.setattr(os, "write", write_short)
        append_whole_lines(path, b"second\n")
    assert path.read_bytes() == b"first\n  \nother\n"


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize(
    ("arguments", "setup"),
    [
        ("dig logs -q thumbnail", BLOCK_ON_OUTPUT),
        ("demo", BLOCK_ON_OUTPUT),
        ("query -q thumbnail", READ_ONLY_STORE + BLOCK_ON_OUTPUT),
        ("serve --port 0", READ_ONLY_STORE),
        ("mcp", READ_ONLY_STORE),
    ],
    ids=["dig", "demo", "query", "serve", "mcp"],
)
def test_termination_removes_the_temporary_files(temporary_directory, arguments, setup, signal_number):
    setup = f"import signal; signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Ignored under nohup.\n{setup}"
    with start_command(arguments, setup) as process:
        process.stdin.write(f"{INITIALIZE_REQUEST}\n".encode())
        process.stdin.flush()
        assert process.stdout.readline()
        assert list(temporary_directory.iterdir())
        process.send_signal(signal_number)
        assert process.wait(30) in (0, -signal_number)
        assert b"Traceback" not in process.stderr.read()
    assert list(temporary_directory.iterdir()) == []


def test_termination_during_the_deletion_of_a_temporary_archive_completes_it(temporary_directory):
    setup = (
        "import shutil, signal; rmtree = shutil.rmtree\n"
        "def signal_and_delete(path, **options):\n"
        "    if str(path).split('/')[-2] == 'tmp': signal.raise_signal(signal.SIGTERM)\n"
        "    rmtree(path, **options)\n"
        "shutil.rmtree = signal_and_delete"
    )
    assert b"claude-code:one" in run_command("dig logs -q thumbnail", setup)[1]
    assert list(temporary_directory.iterdir()) == []


def test_sighup_stays_ignored_under_nohup():
    setup = (
        "import click, signal; signal.signal(signal.SIGHUP, signal.SIG_IGN)\n"
        "click.echo = lambda *args, **options: signal.raise_signal(signal.SIGHUP)"
    )
    assert run_command("host todos", setup)[0] == 0
