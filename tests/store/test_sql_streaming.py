"""`iter_sql_rows` and the `sql` command hold a bounded number of rows."""

import json
import subprocess
import sys
import tracemalloc
from itertools import islice

import pytest
from builders import make_prompt, write_session

from archaeology import StoreChangedError
from archaeology.cli.main import main
from archaeology.store import sql

CLI_COMMAND = [sys.executable, "-c", "from archaeology.cli.main import main; main()"]
ENDLESS_STATEMENT = "select range as n from range(1000000000000000)"


def test_rows_are_fetched_on_demand(archive):
    assert list(islice(archive.iter_sql_rows(ENDLESS_STATEMENT), 2500)) == [{"n": n} for n in range(2500)]


def test_statement_runs_without_iteration(archive, tmp_path):
    archive.iter_sql_rows(f"copy (select 7 as n) to '{tmp_path}/out.csv'")
    assert (tmp_path / "out.csv").read_text() == "n\n7\n"


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_command_does_not_hold_every_row(archive, tmp_path, monkeypatch, flags):
    def run_statement(row_count):
        statement = f"select repeat('x', 2000) as text from range({row_count})"
        main(["sql", statement, *flags, "--store", str(archive.store.path)], standalone_mode=False)

    with (tmp_path / "stdout").open("w") as stdout:
        monkeypatch.setattr(sys, "stdout", stdout)
        run_statement(1)  # Imports the modules.
        tracemalloc.start()
        run_statement(20_000)  # 40 MB.
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak_bytes < 15_000_000


def test_closed_pipe_ends_the_command_silently(archive):
    command = [*CLI_COMMAND, "sql", ENDLESS_STATEMENT, "--json", "--store", archive.store.path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == '[{"n": 0},\n'
        process.stdout.close()
        assert [line for line in process.stderr if not line.startswith("Running")] == []


def test_error_after_the_first_rows_is_reported_and_leaves_the_array_open(archive, cli):
    statement = (
        "select if(range < 3000000, null, error('bad row')) as n from range(4000000) where range % 10 = 0"
    )
    result = cli("sql", statement, "--json", "--store", archive.store.path, exit_code=2)
    assert "bad row" in result.stderr
    with pytest.raises(json.JSONDecodeError):
        json.loads(result.stdout)


@pytest.fixture
def forget_during_query(archive, logs, monkeypatch):
    """A statement that reads the messages last. `forget` deletes their partition after its first batch."""
    for name in "ab":
        write_session(logs, name, make_prompt(f"hello {name}"))
    archive.scan(logs)
    iter_row_batches, pending_ids = sql._iter_row_batches, ["claude-code:b"]

    def iter_batches_and_forget(relation):
        for batch in iter_row_batches(relation):
            yield batch
            if pending_ids:
                archive.forget(sessions=[pending_ids.pop()])

    monkeypatch.setattr(sql, "_iter_row_batches", iter_batches_and_forget)
    return "set threads = 1; select 'x' as text from range(200000) union all select text from messages"


def test_stream_reports_a_deleted_partition(archive, forget_during_query):
    with pytest.raises(StoreChangedError, match="again"):
        list(archive.iter_sql_rows(forget_during_query))


def test_sql_rows_retries_after_a_deleted_partition(archive, forget_during_query):
    assert archive.sql_rows(forget_during_query)[199_999:] == [{"text": "x"}, {"text": "hello a"}]


def test_table_output_retries_after_a_deleted_partition(archive, cli, forget_during_query):
    assert "Rows: 200,001;" in cli("sql", forget_during_query, "--store", archive.store.path).stdout
