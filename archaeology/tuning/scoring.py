"""Ranking a signal table under any weights, without searching again."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from archaeology.ranking.weights import Weights, normalize_weights
from archaeology.search.index import FloatArray, IntArray
from archaeology.tuning.table import QUERY_COLUMNS, get_signal_names


def align_weights(table: pd.DataFrame, weights: Mapping[str, float]) -> Weights:
    """Return `weights` with an entry for each signal of `table`, normalized to sum to 1."""
    signals: dict[str, Any] = dict.fromkeys(get_signal_names(table))
    scaled_weights = normalize_weights(weights, signals)
    # Dividing again by a sum that differs from 1 only by rounding could reorder a tie.
    is_normalized = math.isclose(sum(dict(weights).values()), 1)
    return {name: float(weights.get(name, 0)) for name in signals} if is_normalized else scaled_weights


def compute_scores(table: pd.DataFrame, weights: Mapping[str, float]) -> FloatArray:
    """Return the score of each row of `table` under `weights`, summed in the same order as in a search."""
    shares = (weight * table[name].to_numpy(float) for name, weight in align_weights(table, weights).items())
    return np.minimum(sum(shares, np.zeros(len(table))), 1.0)


def _find_best_rows(table: pd.DataFrame, scores: FloatArray) -> tuple[IntArray, IntArray, FloatArray]:
    """Return, for each query, the row of its first hit, and the row and rank of its first relevant hit."""
    query_indices, _ = pd.factorize(table["query_id"])
    order = np.lexsort((table["tie_break"].to_numpy(), -scores, query_indices))
    starts = np.flatnonzero(np.diff(query_indices[order], prepend=-1))
    positions = np.where(table["relevant"].to_numpy(bool)[order], np.arange(len(order)), np.inf)
    first_relevant: FloatArray = np.minimum.reduceat(positions, starts)
    relevant_rows = order[np.where(np.isfinite(first_relevant), first_relevant, starts).astype(int)]
    return order[starts], relevant_rows, first_relevant + 1.0 - starts.astype(float)


def rank_by_scores(table: pd.DataFrame, scores: FloatArray) -> pd.DataFrame:
    """Return the same frame as `ranks`, given `scores` with a value for each row of `table`."""
    first_rows, _, rank = _find_best_rows(table, scores)
    queries = table.iloc[first_rows][[*QUERY_COLUMNS, "session_id"]]
    return queries.rename(columns={"session_id": "first_hit"}).assign(rank=rank).set_index("query_id")


def ranks(table: pd.DataFrame, weights: Mapping[str, float]) -> pd.DataFrame:
    """Return a row for each query in `table`, with the `rank` of its first relevant session under `weights`.

    Ranks start at 1. The rank is infinite if no candidate is relevant.
    """
    return rank_by_scores(table, compute_scores(table, weights))


def misses(table: pd.DataFrame, weights: Mapping[str, float]) -> pd.DataFrame:
    """Return the queries in `table` whose first hit under `weights` is not relevant.

    `margin` is that hit's lead over the first relevant one, and `lost_on` the signal that adds most to it.
    """
    signal_weights, scores = pd.Series(align_weights(table, weights)), compute_scores(table, weights)
    first_rows, relevant_rows, rank = _find_best_rows(table, scores)
    signal_values = table[list(signal_weights.index)].to_numpy(float)
    leads = (signal_values[first_rows] - signal_values[relevant_rows]) * signal_weights.to_numpy()
    lost_on = np.where(leads.max(axis=1) > 0, signal_weights.index.to_numpy()[leads.argmax(axis=1)], "(tie)")
    is_candidate, queries = np.isfinite(rank), rank_by_scores(table, scores)
    return queries.assign(
        expected=np.where(is_candidate, table["session_id"].to_numpy()[relevant_rows], queries["expected"]),
        lost_on=np.where(is_candidate, lost_on, "(not a candidate)"),
        margin=np.where(is_candidate, scores[first_rows] - scores[relevant_rows], np.nan),
    )[rank > 1]
