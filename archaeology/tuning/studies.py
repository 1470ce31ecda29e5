"""Ablation and sensitivity studies of the signals' weights."""

from collections.abc import Mapping, Sequence

import pandas as pd

from archaeology.tuning.metrics import compare, hit_rates
from archaeology.tuning.scoring import align_weights, compute_scores, rank_by_scores, ranks

DEFAULT_SHARES = tuple(percent / 100 for percent in (0, 2, 5, 10, 15, 20, 30, 40, 50, 60, 80))


def _rank_with_share(
    table: pd.DataFrame, weights: Mapping[str, float], signal: str, share: float
) -> pd.DataFrame:
    """Return the ranks when `signal` has `share` of the weight, and the others keep their proportions."""
    other_weights = {**weights, signal: 0.0}
    other_scores = (1 - share) * compute_scores(table, other_weights) if any(other_weights.values()) else 0.0
    return rank_by_scores(table, other_scores + share * table[signal].to_numpy(float))


def ablation(table: pd.DataFrame, weights: Mapping[str, float]) -> pd.DataFrame:
    """Return the hit rates on `table` without each signal in turn, their change and a paired test.

    The remaining `weights` are rescaled, not refitted.
    """
    weights = align_weights(table, weights)
    ablated_rankings = {signal: _rank_with_share(table, weights, signal, 0.0) for signal in weights}
    rates = compare({"(all)": ranks(table, weights), **ablated_rankings}).rename_axis("without")
    changes = {f"{metric}_change": rates[metric] - rates[metric].iloc[0] for metric in ("top1", "mrr")}
    results = rates.assign(**changes)[["top1", "mrr", *changes, "won", "lost", "p"]]
    return results.iloc[1:].sort_values(list(changes))


def sensitivity(
    table: pd.DataFrame, weights: Mapping[str, float], shares: Sequence[float] = DEFAULT_SHARES
) -> pd.DataFrame:
    """Return the hit rates on `table` as each signal's weight in turn takes each of `shares`.

    The column `current` marks the row with the signal's value in `weights`.
    """
    weights = align_weights(table, weights)
    return pd.DataFrame(
        {"signal": signal, "weight": share, "current": share == current_share}
        | hit_rates(_rank_with_share(table, weights, signal, share))
        for signal, current_share in weights.items()
        for share in sorted({*shares, current_share})
    )
