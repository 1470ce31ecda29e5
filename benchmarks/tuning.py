"""Time `archaeology tune`, and measure how a fit to a few labels changes top-1 on all the others.

python benchmarks/tuning.py STORE LABELS
"""

import argparse
import os
import subprocess
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from timing import EXECUTABLE

from archaeology import ArchaeologyIndex
from archaeology.ranking.weights import SHIPPED_WEIGHTS
from archaeology.tuning.metrics import hit_rates
from archaeology.tuning.scoring import ranks
from archaeology.tuning.softmax import DEFAULT_PRIOR_STRENGTH, fit
from archaeology.tuning.table import get_signal_names, signal_table

SAMPLE_COUNT = 100
TRAINING_SIZE = 20


def time_tune_command(store: Path, labels: Path) -> None:
    start_time, before = time.monotonic(), os.times()
    subprocess.run([EXECUTABLE, "tune", labels, "--store", store], check=True, capture_output=True)
    after = os.times()
    cpu_seconds = after.children_user + after.children_system - before.children_user - before.children_system
    print(f"`archaeology tune`: {time.monotonic() - start_time:.1f} s, {cpu_seconds:.1f} s of CPU")


def iter_top1_changes(
    table: pd.DataFrame, prior: Mapping[str, float], strength: float, mislabelled_count: int
) -> Iterator[float]:
    """Yield the percentage points of held-out top-1 gained by each fit to `TRAINING_SIZE` random queries.

    The labels of `mislabelled_count` training queries are shuffled.
    """
    rng, before = np.random.default_rng(0), ranks(table, prior)
    for _ in range(SAMPLE_COUNT):
        query_ids = rng.choice(before.index, TRAINING_SIZE, replace=False)
        training_table = table[table["query_id"].isin(query_ids)].copy()
        for query_id in query_ids[:mislabelled_count]:
            cells = training_table["query_id"] == query_id, "relevant"
            training_table.loc[cells] = rng.permutation(training_table.loc[cells].to_numpy())
        after = ranks(table, fit(training_table, prior, strength=strength))
        yield 100 * (hit_rates(after.drop(query_ids))["top1"] - hit_rates(before.drop(query_ids))["top1"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("labels", type=Path)
    arguments = parser.parse_args()
    table = signal_table(ArchaeologyIndex.load(arguments.store).ranker, arguments.labels)
    print(f"{table['query_id'].nunique()} labels")
    time_tune_command(arguments.store, arguments.labels)
    start_cpu_seconds = time.process_time()
    ranks(table, SHIPPED_WEIGHTS)
    print(f"Ranking under other weights: {(time.process_time() - start_cpu_seconds) * 1000:.0f} ms of CPU")
    trials = {
        "as shipped": (SHIPPED_WEIGHTS, DEFAULT_PRIOR_STRENGTH, 0),
        "without regularization": (SHIPPED_WEIGHTS, 0, 0),
        "a quarter mislabelled": (SHIPPED_WEIGHTS, DEFAULT_PRIOR_STRENGTH, TRAINING_SIZE // 4),
        "all mislabelled": (SHIPPED_WEIGHTS, DEFAULT_PRIOR_STRENGTH, TRAINING_SIZE),
        "from equal weights": (dict.fromkeys(get_signal_names(table), 1.0), DEFAULT_PRIOR_STRENGTH, 0),
    }
    print(f"Points of held-out top-1 after fitting to {TRAINING_SIZE} labels, over {SAMPLE_COUNT} samples:")
    for name, trial in trials.items():
        changes = list(iter_top1_changes(table, *trial))
        print(f"  {name:<30} mean {np.mean(changes):+5.1f}  worst {min(changes):+5.1f}")


if __name__ == "__main__":
    main()
