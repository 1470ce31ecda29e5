"""A kill or a full disk at any step leaves a consistent state, and the next run completes."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from archives import find_session_ids, find_word_occurrences, get_texts_by_session
from builders import make_prompt, make_reply, write_session

from archaeology import ArchaeologyIndex
from archaeology.store.transaction import MAX_SMALL_PARTITIONS

FAULT_INJECTOR = Path(__file__).with_name("fault_injector.py")
CLI_COMMAND = [sys.executable, "-c", "from archaeology.cli.main import main; main()"]


def prepare_operation(operation, archive, logs):
    """Populate `archive`, and return the command-line arguments that perform `operation` on it."""
    write_session(logs, "kept", make_prompt("kept walrus"))
    write_session(logs, "other", make_prompt("other zanzibar"))
    archive.scan(logs)
    if operation == "forget":
        return ["forget", "--session", "claude-code:other", "--yes"]
    for number in range(MAX_SMALL_PARTITIONS if operation == "compaction" else 0):
        write_session(logs, f"small{number}", make_prompt("small"))
        archive.scan(logs)
    write_session(logs, "new", make_prompt("new walrus"))
    write_session(
        logs, "other", make_prompt("other zanzibar"), *[make_reply("grown")] * (operation != "compaction")
    )
    if operation != "merge":
        return ["index", str(logs)]
    ArchaeologyIndex(other_path := logs.with_name("theirs")).scan(logs)
    return ["merge", str(other_path)]


def get_walrus_session_ids(state):
    return sorted(session_id for session_id, message_texts in state.items() if "walrus" in message_texts[0])


@pytest.mark.parametrize("fault", ["kill", "full"])
@pytest.mark.parametrize("operation", ["index", "compaction", "merge", "forget"])
def test_operation_is_atomic_under_a_fault_at_every_step(archive, logs, cli, operation, fault):
    command, before = prepare_operation(operation, archive, logs), get_texts_by_session(archive)
    injector_command = [sys.executable, FAULT_INJECTOR, fault, archive.store.path, *command]
    process = subprocess.run(injector_command, capture_output=True, text=True, check=True)
    *exit_codes, final_exit_code = map(int, process.stdout.split())
    assert final_exit_code == 0, process.stderr
    assert len(exit_codes) >= 7
    assert set(exit_codes) == {-signal.SIGKILL if fault == "kill" else 3}
    assert fault == "kill" or process.stderr.count("Free some space") == len(exit_codes)
    completed = ArchaeologyIndex(f"{archive.store.path}-{len(exit_codes) + 1}")
    after = get_texts_by_session(completed)
    assert after != before
    assert operation != "compaction" or completed.status().parts <= 2

    for step in range(1, len(exit_codes) + 1):
        interrupted = ArchaeologyIndex(f"{archive.store.path}-{step}")
        assert (state := get_texts_by_session(interrupted)) in (before, after)
        if step % 2:  # A search may repair the index, so half of the runs omit it.
            assert find_session_ids(interrupted, "walrus") == get_walrus_session_ids(state)
        cli(*command, "--store", interrupted.store.path)
        assert get_texts_by_session(interrupted) == after
        assert operation != "forget" or not find_word_occurrences(interrupted, "zanzibar")
        assert find_session_ids(interrupted, "walrus") == get_walrus_session_ids(after)


@pytest.mark.parametrize("max_file_bytes", [300, 20_000])
def test_failed_write_reports_an_error_and_preserves_the_store(archive, logs, max_file_bytes):
    command, before = prepare_operation("index", archive, logs), get_texts_by_session(archive)
    write_session(logs, "large", make_prompt(" ".join(os.urandom(8).hex() for _ in range(20_000))))
    process = subprocess.run(
        [*CLI_COMMAND, *command, "--store", archive.store.path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes)),
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert (process.returncode, get_texts_by_session(archive)) == (3, before), process.stderr
    assert "Cannot write" in process.stderr
    assert "Traceback" not in process.stderr
    assert archive.scan(logs).added == 2


def test_concurrent_writers_are_serialized_and_do_not_disturb_a_reader(archive, logs):
    write_session(logs, "kept", make_prompt("kept walrus"))
    archive.scan(logs)
    scan_count = MAX_SMALL_PARTITIONS
    script = f"""
import sys
from archaeology import ArchaeologyIndex
for number in range({scan_count}):
    ArchaeologyIndex(sys.argv[1]).scan(f"{{sys.argv[2]}}{{number}}.jsonl")
"""
    for name in (f"{writer}{number}" for writer in "ab" for number in range(scan_count)):
        write_session(logs, name, make_prompt(f"heron {name}"))
    writers = [
        subprocess.Popen([sys.executable, "-c", script, archive.store.path, logs / name]) for name in "ab"
    ]
    is_writing = True
    while is_writing:
        is_writing = any(writer.poll() is None for writer in writers)
        assert find_session_ids(archive, "walrus") == ["claude-code:kept"]
        assert archive.show("claude-code:kept").message.text == "kept walrus"
        assert archive.sql_rows(
            "select (select count(*) from sessions) - count(text) as n from messages"
        ) == [{"n": 0}]
    assert [writer.returncode for writer in writers] == [0, 0]
    assert len(find_session_ids(archive, "heron")) == len(archive.sources) - 1 == 2 * scan_count


def test_reader_does_not_wait_for_the_lock(demo):
    with ArchaeologyIndex(demo.store.path).store.acquire_lock():
        assert demo.search("kafka")
        assert demo.status(check=True).sessions == len(demo.sql_rows("select 1 from sessions"))
