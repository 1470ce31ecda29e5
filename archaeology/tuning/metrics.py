"""Hit rates and their uncertainty. `ranks` is a frame from `scoring.ranks`; `rankings` names several."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from archaeology.errors import InputError
from archaeology.search.index import FloatArray

METRICS = ("top1", "top5", "mrr")
INTERVAL_COLUMNS = tuple(f"{metric}_{bound}" for metric in METRICS for bound in ("low", "high"))
BOOTSTRAP_RESAMPLES = 2000


def _compute_metric_values(ranks: FloatArray) -> FloatArray:
    """Return a row for each of `ranks`, and a column for each of `METRICS`."""
    return np.column_stack([ranks <= 1, ranks <= 5, 1 / ranks])


def hit_rates(ranks: pd.DataFrame) -> dict[str, float]:
    """Return the fractions of `ranks` at 1 (`top1`) and within 5 (`top5`), and the mean 1 / rank (`mrr`)."""
    means = _compute_metric_values(ranks["rank"].to_numpy()).mean(axis=0)
    return dict(zip(METRICS, means.tolist(), strict=True))


def intervals(ranks: pd.DataFrame) -> dict[str, float]:
    """Return 95% percentile bootstrap intervals over `ranks`, as `top1_low`, `top1_high` and so on."""
    # Resampling the count of each distinct rank equals resampling the queries, and is faster.
    distinct_ranks, counts = np.unique(ranks["rank"].to_numpy(), return_counts=True)
    # Without half a hit and half a miss, a few queries that all hit would give an interval of zero width.
    distinct_ranks, counts = np.append(distinct_ranks, [1, np.inf]), np.append(counts, [0.5, 0.5])
    resamples = np.random.default_rng(0).multinomial(len(ranks), counts / counts.sum(), BOOTSTRAP_RESAMPLES)
    means = resamples @ _compute_metric_values(distinct_ranks) / len(ranks)
    bounds = np.percentile(means, [2.5, 97.5], axis=0)
    return dict(zip(INTERVAL_COLUMNS, bounds.T.ravel().tolist(), strict=True))


def summarize_ranks(ranks: pd.DataFrame) -> dict[str, float]:
    """Return the number of `queries` in `ranks`, their hit rates and their intervals."""
    return {"queries": len(ranks), **hit_rates(ranks), **intervals(ranks)}


def paired_test(before: pd.DataFrame, after: pd.DataFrame) -> dict[str, float]:
    """Return the top-1 hits `won` and `lost` from `before` to `after`, and McNemar's exact two-sided `p`."""
    from scipy.special import bdtr

    if set(before.index) != set(after.index):
        raise InputError("`before` and `after` rank different queries. Score both on the same labels.")
    change = (after["rank"] == 1).astype(int) - (before["rank"] == 1).astype(int)
    won, lost = int((change > 0).sum()), int((change < 0).sum())
    return {"won": won, "lost": lost, "p": min(1.0, 2 * float(bdtr(min(won, lost), won + lost, 0.5)))}


def compare(rankings: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return a row for each of `rankings`: hit rates, intervals, and a paired test against the first."""
    baseline = next(iter(rankings.values()))
    rows = [summarize_ranks(ranks) | paired_test(baseline, ranks) for ranks in rankings.values()]
    return pd.DataFrame(rows, index=pd.Index(list(rankings), name="ranker"))


def breakdown(rankings: Mapping[str, pd.DataFrame], by: str) -> pd.DataFrame:
    """Return the hit rates of the first of `rankings`, and the top-1 of the others, for each value of `by`.

    `by` is `style` or `project`.
    """
    first_name, *other_names = rankings
    rows = {group: summarize_ranks(ranks) for group, ranks in rankings[first_name].groupby(by)}
    other_columns = {
        f"{name}_top1": (rankings[name]["rank"] == 1).groupby(rankings[name][by]).mean()
        for name in other_names
    }
    frame = pd.DataFrame.from_dict(rows, orient="index").assign(**other_columns).rename_axis(by)
    return frame.sort_values("queries", ascending=False, kind="stable")


def hit_curve(rankings: Mapping[str, pd.DataFrame], depth: int = 10) -> pd.DataFrame:
    """Return the fraction of queries answered by each rank up to `depth`, for each of `rankings`."""
    cutoffs = pd.RangeIndex(1, depth + 1, name="rank")
    rates = {
        name: [(ranks["rank"] <= cutoff).mean() for cutoff in cutoffs] for name, ranks in rankings.items()
    }
    return pd.DataFrame(rates, index=cutoffs)
