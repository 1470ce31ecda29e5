"""The signal table: a row for each labelled query and candidate session, and a column for each signal.

Building it is the only step of tuning that searches. Tables of several stores can be joined by `pd.concat`.
"""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xxhash

from archaeology.errors import InputError
from archaeology.filters import NO_FILTERS, SearchFilters
from archaeology.masking import mask
from archaeology.progress import ProgressCallback
from archaeology.ranking.ranker import Ranker
from archaeology.store.snapshot import Snapshot
from archaeology.tuning.label_files import Label
from archaeology.tuning.labels import LabelSource, require_labels

QUERY_COLUMNS = ("query_id", "query", "style", "project", "expected")
CANDIDATE_COLUMNS = ("session_id", "relevant", "tie_break", "plain_bm25")
QUERY_WEIGHT_COLUMN = "query_weight"  # Optional: it scales each query's loss in a fit.
RESERVED_COLUMNS = (*QUERY_COLUMNS, *CANDIDATE_COLUMNS, QUERY_WEIGHT_COLUMN)
MISSING_VALUE = "(none)"
# In a fit, the weight of one suggested label, and the weight of all of them relative to the written ones.
MAX_SUGGESTION_WEIGHT, MAX_SUGGESTIONS_RATIO = 0.25, 0.25


def get_signal_names(table: pd.DataFrame) -> list[str]:
    """Return the columns of `table` that are signals, which are all but `RESERVED_COLUMNS`."""
    if missing_columns := [name for name in (*QUERY_COLUMNS, *CANDIDATE_COLUMNS) if name not in table]:
        raise InputError(f"`table` has no column {', '.join(missing_columns)}. Build it with `signal_table`.")
    return [name for name in table.columns if name not in RESERVED_COLUMNS]


def _search_candidates(ranker: Ranker, label: Label, filters: SearchFilters) -> Mapping[str, Any]:
    """Return the candidate and signal columns for the query of `label`."""
    candidates = ranker.find_candidates(label.query, filters)
    if conflicts := sorted(candidates.values.keys() & set(RESERVED_COLUMNS)):
        raise InputError(f"{conflicts[0]!r} is a reserved column name. Give your signal another name.")
    session_ids = candidates.session_ids
    zeros = np.zeros(len(session_ids))
    columns: dict[str, Any] = {
        "session_id": session_ids,
        "relevant": [session_id in label.relevant for session_id in session_ids],
        "tie_break": np.argsort(candidates.compute_order(zeros)),
        "plain_bm25": candidates.measures.get("bm25", zeros),
        **candidates.values,
    }
    if session_ids:
        return columns
    # A query without candidates keeps one placeholder row, so that it still counts as a miss.
    return {**{name: [0] for name in columns}, "session_id": [""], "relevant": [False]}


def compute_query_id(label: Label) -> str:
    """Return the `query_id` of `label`. Row numbers would collide when tables are concatenated."""
    return xxhash.xxh64_hexdigest(repr(label).encode())


def _build_query_row(snapshot: Snapshot, label: Label) -> tuple[str, ...]:
    expected = label.relevant[0]
    query_id = compute_query_id(label)
    project = snapshot.get_session(expected).project
    return query_id, mask(label.query), label.style or MISSING_VALUE, project or MISSING_VALUE, expected


def _join_candidates(queries: pd.DataFrame, results: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Return each row of `queries` repeated beside the candidates in its item of `results`."""
    repeated_queries = queries.loc[queries.index.repeat([len(result["session_id"]) for result in results])]
    columns = {name: np.concatenate([result[name] for result in results]) for name in results[0]}
    return pd.concat([repeated_queries.reset_index(drop=True), pd.DataFrame(columns)], axis=1)


def build_signal_tables(
    ranker: Ranker,
    labels: Sequence[Label],
    filter_sets: Sequence[SearchFilters],
    progress: ProgressCallback | None = None,
) -> list[pd.DataFrame]:
    """Return a signal table for each of `filter_sets`.

    `ranker` searches for `labels`, which are already resolved to session ids, and reports to `progress`.
    """
    snapshot, results_by_label = ranker.store.get_snapshot(), []
    queries = pd.DataFrame([_build_query_row(snapshot, label) for label in labels], columns=[*QUERY_COLUMNS])
    if suggestion_count := sum(label.is_suggested for label in labels):
        total_weight = MAX_SUGGESTIONS_RATIO * (len(labels) - suggestion_count)
        weight = min(MAX_SUGGESTION_WEIGHT, total_weight / suggestion_count)
        queries[QUERY_WEIGHT_COLUMN] = [weight if label.is_suggested else 1.0 for label in labels]
    for label in labels:
        results_by_label.append([_search_candidates(ranker, label, filters) for filters in filter_sets])
        if progress:
            progress(len(results_by_label), len(labels))
    return [_join_candidates(queries, results) for results in zip(*results_by_label, strict=True)]


def signal_table(
    ranker: Ranker, labels: LabelSource = None, filters: SearchFilters = NO_FILTERS
) -> pd.DataFrame:
    """Search once for each of `labels` under `filters`, and return the signal table.

    `ranker` is `idx.ranker`. A warning lists the names in `labels` that match no session or several.
    """
    label_set = require_labels(ranker.store, labels)
    if label_set.unresolved:
        warnings.warn("\n".join(label_set.notices), stacklevel=2)
    return build_signal_tables(ranker, label_set.labels, [filters])[0]
