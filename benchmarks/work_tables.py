"""Measure how the work tables scale: `python benchmarks/work_tables.py LOGS SCRATCH [--copies N]`.

LOGS is a directory of Claude Code logs. Each operation runs in its own process, on a store of one copy of
them and on a store of N mutated copies. CPU time excludes start-up, and peak RSS includes it. Needs GNU time.
"""

import argparse
import os
import shutil
import sys
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
from corpora import format_claude_line, mutate_log
from timing import EXECUTABLE, measure_process

from archaeology import ArchaeologyIndex

WARM_REPEAT_COUNT = 9
# Arguments: the store, the output file, the statement, and the numbers of untimed and timed runs.
MEASURE_STATEMENT = """
import pathlib, statistics, sys, time, timeit
from archaeology import ArchaeologyIndex
store, output_path, statement, warm_up_count, repeat_count = sys.argv[1:]
timer = timeit.Timer(statement, timer=time.process_time, globals={"archive": ArchaeologyIndex.load(store)})
timer.timeit(int(warm_up_count))
pathlib.Path(output_path).write_text(str(statistics.median(timer.repeat(int(repeat_count), 1))))
"""


def write_copies(logs_directory: Path, output_directory: Path, copy_count: int) -> None:
    for path in logs_directory.rglob("*.jsonl"):
        content, relative_path = path.read_bytes(), bytes(path.relative_to(logs_directory))
        for copy_index in range(copy_count):
            copy_path = output_directory / str(copy_index) / mutate_log(relative_path, copy_index).decode()
            copy_path.parent.mkdir(parents=True, exist_ok=True)
            copy_path.write_bytes(mutate_log(content, copy_index))


def measure_statement(store: Path, statement: str, warm_up_count: int, repeat_count: int) -> dict[str, float]:
    output_path = store.with_name("cpu-seconds.txt")
    arguments = (store, output_path, statement, warm_up_count, repeat_count)
    peak_mb = measure_process(sys.executable, "-c", MEASURE_STATEMENT, *arguments).peak_mb
    return {"cpu_ms": float(output_path.read_text()) * 1000, "peak_mb": peak_mb}


def measure_operations(logs_directory: Path, scratch: Path, copy_count: int) -> pd.DataFrame:
    """Return a row for each operation on a new store of `copy_count` copies of `logs_directory`."""
    copies_directory, store = scratch / f"work-logs-{copy_count}", scratch / f"work-store-{copy_count}"
    for directory in (copies_directory, store):
        shutil.rmtree(directory, ignore_errors=True)
    write_copies(logs_directory, copies_directory, copy_count)
    measure_process(EXECUTABLE, "index", copies_directory, "--store", store)
    rows = {"first build": measure_statement(store, "archive.update_work_tables()", 0, 1)}

    log_paths = sorted((copies_directory / "0").rglob("*.jsonl"), key=os.path.getsize)
    log_path = log_paths[len(log_paths) // 2]
    with log_path.open("a") as file:
        file.write(format_claude_line(log_path.stem, 0, "Export the totals too.", datetime.now(UTC)))
    measure_process(EXECUTABLE, "index", "--store", store)
    rows["update of one session"] = measure_statement(store, "archive.update_work_tables()", 0, 1)

    (targets,) = ArchaeologyIndex.load(store).sql_rows(
        "select (select min(sha) from commits) as sha, "
        "(select file from edits group by file order by count(*) desc, file limit 1) as file"
    )
    for name, statement in {
        "query": "archive.sql_rows('select signature, count(*) from errors group by all')",
        "blame SHA": f"archive.blame({targets['sha']!r}, top=1)",
        "blame PATH": f"archive.blame({targets['file']!r})",
    }.items():
        rows[name] = measure_statement(store, statement, 1, WARM_REPEAT_COUNT)
    rows["report"] = measure_statement(store, "archive.report()", 1, 1)
    return pd.DataFrame.from_dict(rows, orient="index")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path, help="A directory of Claude Code logs.")
    parser.add_argument("scratch", type=Path, help="A directory for the copies and their stores.")
    parser.add_argument("--copies", type=int, default=4, help="The number of copies in the larger store.")
    arguments = parser.parse_args()
    small, large = (
        measure_operations(arguments.logs, arguments.scratch, count) for count in (1, arguments.copies)
    )
    results = pd.concat(
        {"1 copy": small, f"{arguments.copies} copies": large, "ratio": large / small}, axis=1
    )
    print(results.round(1).to_string())


if __name__ == "__main__":
    main()
