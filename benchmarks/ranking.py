"""Measure top-1 accuracy, and fit the shipped weights.

python benchmarks/ranking.py DATA SCRATCH

The weights are fitted on both sets of coding queries and on LongMemEval-S. LoCoMo is only evaluated.
The signals in MIN_WEIGHTS are fixed at those values, which preserves the order in which they break ties.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from corpora import LABELS_DIRECTORY, Corpora, read_labels

from archaeology import ArchaeologyIndex
from archaeology.filters import SearchFilters
from archaeology.ranking.weights import MIN_WEIGHTS, SHIPPED_WEIGHTS
from archaeology.tuning.metrics import hit_rates
from archaeology.tuning.scoring import rank_by_scores, ranks
from archaeology.tuning.softmax import cross_validate, fit
from archaeology.tuning.table import signal_table

CODING_DATASETS = ("coding", "further")
TRAINING_DATASETS = (*CODING_DATASETS, "longmemeval")
UNIFORM_PRIOR = dict.fromkeys(SHIPPED_WEIGHTS, 1.0)
PRIOR_STRENGTH = 300


def build_archive(session_directory: Path) -> ArchaeologyIndex:
    archive = ArchaeologyIndex()
    archive.scan(session_directory)
    return archive


def build_signal_table(archive: ArchaeologyIndex, labels_path: Path, dataset: str) -> pd.DataFrame:
    """Return the signal table, with each query's repository or haystack as its cross-validation group."""
    table = signal_table(archive.ranker, labels_path)
    directory_names = archive.sessions.set_index("session_id")["path"].map(
        lambda path: Path(path).parent.name
    )
    haystack = labels_path.parent.name
    project = table["expected"].map(directory_names) if dataset in CODING_DATASETS else haystack
    return table.assign(project=project, query_id=f"{dataset}/{haystack}/" + table["query_id"])


def build_haystack_table(corpora: Corpora, dataset: str) -> pd.DataFrame:
    """Return the concatenated signal tables of the haystacks of `dataset`, each indexed separately."""
    label_paths = sorted((corpora.unpack_corpus("conversations") / dataset).glob("*/queries.jsonl"))
    return pd.concat(
        [build_signal_table(build_archive(path.with_name("sessions")), path, dataset) for path in label_paths]
    )


def iter_report_rows(name: str, query_ranks: pd.DataFrame, by_style: bool = False) -> Iterator[dict]:
    yield {"set": name, "queries": len(query_ranks), **hit_rates(query_ranks)}
    for style, group in query_ranks.groupby("style") if by_style else ():
        yield {"set": f"  {style}", "queries": len(group), **hit_rates(group)}


def report_confidence(archive: ArchaeologyIndex, ranks_by_dataset: dict[str, pd.DataFrame]) -> None:
    def format_unconfident_rate(queries: list[str]) -> str:
        count = sum(not archive.search(query, top=1).confident for query in queries)
        return f"{count / len(queries):.3f} of {len(queries)}"

    absent_queries = [label["query"] for label in read_labels(LABELS_DIRECTORY / "absent-queries.jsonl")]
    print("Not confident, absent topics:", format_unconfident_rate(absent_queries))
    for dataset, query_ranks in ranks_by_dataset.items():
        queries = query_ranks.query("rank == 1")["query"].tolist()
        print(f"Not confident, correctly answered {dataset} queries:", format_unconfident_rate(queries))


def round_weights(weights: dict[str, float]) -> dict[str, float]:
    """Round `weights` to three decimals, adjusting the largest so that they still sum to 1."""
    rounded = {name: round(weight, 3) for name, weight in weights.items()}
    rounded[max(rounded, key=rounded.get)] -= sum(rounded.values()) - 1
    return {name: round(weight, 3) for name, weight in rounded.items()}


def main() -> None:
    corpora, _ = Corpora.from_arguments(argparse.ArgumentParser(description=__doc__))
    archive = build_archive(corpora.real)
    tables = {
        "coding": build_signal_table(archive, corpora.labels, "coding"),
        "further": build_signal_table(archive, LABELS_DIRECTORY / "further-queries.jsonl", "further"),
        **{dataset: build_haystack_table(corpora, dataset) for dataset in ("longmemeval", "locomo")},
    }
    training_table = pd.concat([tables[dataset] for dataset in TRAINING_DATASETS], ignore_index=True)
    held_out_ranks = cross_validate(
        training_table, UNIFORM_PRIOR, strength=PRIOR_STRENGTH, fixed_signals=MIN_WEIGHTS, by="project"
    )
    shipped_ranks = {dataset: ranks(table, SHIPPED_WEIGHTS) for dataset, table in tables.items()}

    rows = []
    for dataset in TRAINING_DATASETS:
        query_ranks = held_out_ranks[held_out_ranks.index.str.startswith(dataset)]
        rows += iter_report_rows(f"{dataset}, cross-validated", query_ranks, dataset in CODING_DATASETS)
    for dataset, query_ranks in shipped_ranks.items():
        rows += iter_report_rows(f"{dataset}, shipped", query_ranks, dataset in CODING_DATASETS)
    for dataset, table in tables.items():
        rows += iter_report_rows(f"{dataset}, BM25", rank_by_scores(table, table["plain_bm25"].to_numpy()))
    classic_filters = SearchFilters(preset="classic")
    classic_table = signal_table(archive.ranker, corpora.labels, classic_filters)
    classic_weights = archive.ranker.get_weights(classic_filters)
    rows += iter_report_rows("coding, classic", ranks(classic_table, classic_weights))
    print(pd.DataFrame(rows).set_index("set").round(3).to_string())

    report_confidence(archive, {dataset: shipped_ranks[dataset] for dataset in CODING_DATASETS})
    weights = round_weights(
        fit(training_table, UNIFORM_PRIOR, strength=PRIOR_STRENGTH, fixed_signals=MIN_WEIGHTS)
    )
    print("Fitted weights:", weights, "(as shipped)" if weights == SHIPPED_WEIGHTS else "(not as shipped)")


if __name__ == "__main__":
    main()
