"""Time indexing, search and every feature, with agentsview in the same run.

python benchmarks/speed.py DATA SCRATCH --agentsview PROGRAM [--only PART ...]

Needs Linux with GNU time, unshare and ip, an idle machine, and 7 GB in SCRATCH.
"""

import argparse
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
from corpora import LABELS_DIRECTORY, Corpora, format_claude_line, read_queries
from features import time_features
from peer import Agentsview
from site_timing import (
    QUERY_SAMPLE_SIZE,
    time_cold_and_warm_startup,
    time_pages,
    time_searches_during_indexing,
)
from timing import (
    EXECUTABLE,
    Measurement,
    get_directory_size_mb,
    measure_median_seconds,
    measure_process,
    summarize_measurements,
    time_calls,
)

from archaeology import ArchaeologyIndex
from archaeology.demo import DEMO_LABELS, DEMO_SESSIONS

REPEAT_COUNT = 5
INCREMENTAL_SCAN_COUNT = 500


def measure_cold_index(logs_directory: Path, store: Path) -> Measurement:
    shutil.rmtree(store, ignore_errors=True)
    return measure_process(EXECUTABLE, "index", logs_directory, "--store", store)


def measure_reindex(store: Path) -> Measurement:
    return measure_process(EXECUTABLE, "index", "--store", store)


def measure_warm_search_ms(store: Path, queries: Sequence[str]) -> list[float]:
    """Return the median and the 95th percentile. Each of `queries` runs once, and fetches its hits' lines."""
    archive = ArchaeologyIndex.load(store)
    archive.search("warm up")
    seconds = time_calls(lambda query: [hit.matches for hit in archive.search(query)], queries)
    return list(np.percentile(seconds, [50, 95]) * 1000)


def append_message(log_path: Path, seq: int) -> None:
    text = f"Then the export failed again, in run {seq}."
    with log_path.open("a") as file:
        file.write(format_claude_line(log_path.stem, seq, text, datetime.now(UTC)))


def is_claude_log(path: Path) -> bool:
    with path.open("rb") as file:
        return b'"sessionId"' in file.read(20_000)


@contextmanager
def select_log_to_append(logs_directory: Path) -> Iterator[Path]:
    """Yield the Claude Code log of median size in `logs_directory`, and afterwards restore its length."""
    log_paths = sorted(filter(is_claude_log, logs_directory.rglob("*.jsonl")), key=os.path.getsize)
    log_path = log_paths[len(log_paths) // 2]
    original_size = log_path.stat().st_size
    try:
        yield log_path
    finally:
        os.truncate(log_path, original_size)


def compare_with_agentsview(corpora: Corpora, executable: Path) -> pd.DataFrame:
    store, rows = corpora.scratch / "store", {}
    cases = (("148 MB", corpora.claude, REPEAT_COUNT), ("1.5 GB", corpora.claude_tenfold, 1))
    for name, logs_directory, repeat_count in cases:
        peer = Agentsview(executable, logs_directory, corpora.scratch / "peer")
        # The runs are interleaved, so that background load affects both equally.
        pairs = [
            (measure_cold_index(logs_directory, store), peer.measure_cold_sync()) for _ in range(repeat_count)
        ]
        cold_index, peer_cold_index = map(summarize_measurements, zip(*pairs, strict=True))
        rows[name, "cold index, s"] = cold_index.seconds, peer_cold_index.seconds
        rows[name, "peak memory, MB"] = cold_index.peak_mb, peer_cold_index.peak_mb
        rows[name, "store, MB"] = get_directory_size_mb(store), get_directory_size_mb(peer.data_directory)
        pairs = [(measure_reindex(store), peer.measure_sync()) for _ in range(REPEAT_COUNT)]
        rows[name, "re-index, s"] = [
            summarize_measurements(runs).seconds for runs in zip(*pairs, strict=True)
        ]
        queries = read_queries(corpora.labels, 100 if repeat_count > 1 else QUERY_SAMPLE_SIZE)
        search_ms, _ = measure_warm_search_ms(store, queries)
        rows[name, "warm search, ms"] = search_ms, peer.measure_search_seconds(queries) * 1000
    table = pd.DataFrame(rows, index=["archaeology", "agentsview"]).T
    return table.assign(ratio=table["agentsview"] / table["archaeology"])


def benchmark_scaling(corpora: Corpora) -> pd.DataFrame:
    store, columns = corpora.scratch / "store", {}
    queries = read_queries(LABELS_DIRECTORY / "further-queries.jsonl")
    for name in ("real", "tenfold", "many", "huge"):
        logs_directory = getattr(corpora, name)
        cold_index = measure_cold_index(logs_directory, store)
        column = columns[name] = {
            "logs, MB": get_directory_size_mb(logs_directory),
            "sessions": ArchaeologyIndex.load(store).status().sessions,
            "cold index, s": cold_index.seconds,
            "peak memory, MB": cold_index.peak_mb,
            "store, MB": get_directory_size_mb(store),
            "re-index, s": measure_median_seconds(measure_reindex, [store] * REPEAT_COUNT),
        }
        column["warm search, ms"], column["95th percentile, ms"] = measure_warm_search_ms(store, queries)
        column["one-shot query, s"] = measure_median_seconds(
            lambda query: measure_process(EXECUTABLE, "query", store, "-q", query), queries[:9]
        )
        with select_log_to_append(logs_directory) as log_path:
            updates = []
            for seq in range(1 if name == "huge" else 3):
                append_message(log_path, seq)
                updates.append(measure_reindex(store))
        column["one session grown, s"], column["its peak memory, MB"] = summarize_measurements(updates)
        clustering = measure_process(EXECUTABLE, "clusters", "rebuild", "--store", store)
        column["clusters, s"], column["clusters' peak memory, MB"] = clustering
    return pd.DataFrame(columns)


def benchmark_startup(corpora: Corpora) -> pd.Series:
    measure_cold_index(corpora.real, store := corpora.scratch / "store")
    rounds = [
        {
            "import numpy, duckdb": measure_process(sys.executable, "-c", "import numpy, duckdb").seconds,
            "archaeology query": measure_process(EXECUTABLE, "query", store, "-q", query).seconds,
            "archaeology --help": measure_process(EXECUTABLE, "--help").seconds,
        }
        for query in read_queries(corpora.labels, QUERY_SAMPLE_SIZE)
    ]
    return pd.DataFrame(rounds).median()


def benchmark_incremental_scans(corpora: Corpora) -> pd.DataFrame:
    store, logs_directory = corpora.scratch / "store", corpora.scratch / "small-runs"
    shutil.rmtree(logs_directory, ignore_errors=True)
    logs_directory.mkdir()
    measure_cold_index(corpora.real, store)
    archive, queries = ArchaeologyIndex.load(store), read_queries(corpora.labels)

    def measure_store() -> dict[str, float]:
        return {
            "files": sum(path.is_file() for path in store.rglob("*")),
            "store, MB": get_directory_size_mb(store),
            "warm search, ms": measure_warm_search_ms(store, queries)[0],
        }

    def scan_new_message(number: int) -> None:
        append_message(logs_directory / f"session-{number // 2}.jsonl", number % 2)
        archive.scan(logs_directory)

    before, seconds = measure_store(), time_calls(scan_new_message, range(INCREMENTAL_SCAN_COUNT))
    return pd.DataFrame(
        {
            "fresh": {**before, "a run, s": np.median(seconds[:50])},
            f"after {INCREMENTAL_SCAN_COUNT} runs": {**measure_store(), "a run, s": np.median(seconds[-50:])},
        }
    )


def benchmark_features(corpora: Corpora) -> pd.DataFrame:
    tables = {}
    cases = (("demo", DEMO_SESSIONS, DEMO_LABELS), ("real", corpora.real, corpora.labels))
    for name, logs_directory, labels in cases:
        cold_index = measure_cold_index(logs_directory, store := corpora.scratch / "store")
        tables[name] = table = time_features(store, labels, read_queries(labels, QUERY_SAMPLE_SIZE // 2))
        library_seconds = measure_median_seconds(ArchaeologyIndex().scan, [logs_directory])
        table.loc["index", ["library", "cli"]] = library_seconds, cold_index.seconds
    return pd.concat(tables, axis=1)


def benchmark_site(corpora: Corpora) -> str:
    measure_cold_index(corpora.real, store := corpora.scratch / "store")
    queries = read_queries(corpora.labels, QUERY_SAMPLE_SIZE)
    startups = time_cold_and_warm_startup(store).round(2)
    measure_process(EXECUTABLE, "clusters", "rebuild", "--store", store)
    pages = time_pages(store, queries).round()
    return f"{startups}\n{pages}\n{time_searches_during_indexing(store, corpora.claude_tenfold, queries)}"


def main() -> None:
    benchmarks = {
        "against_peer": lambda corpora: compare_with_agentsview(corpora, arguments.agentsview),
        "at_scale": benchmark_scaling,
        "start_up": benchmark_startup,
        "small_runs": benchmark_incremental_scans,
        "features": benchmark_features,
        "site": benchmark_site,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--agentsview", type=Path, required=True, help="The executable, in a separate venv.")
    parser.add_argument("--only", nargs="+", choices=list(benchmarks), default=list(benchmarks))
    corpora, arguments = Corpora.from_arguments(parser)
    for name in arguments.only:
        result = benchmarks[name](corpora)
        print(f"\n{name}\n{result if isinstance(result, str) else result.round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
