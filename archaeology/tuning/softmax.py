"""Fitting weights to a signal table with a listwise softmax loss, and cross-validating the fit."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from archaeology.errors import InputError
from archaeology.ranking.weights import MIN_WEIGHTS, SHIPPED_WEIGHTS, Weights
from archaeology.search.index import FloatArray, IntArray
from archaeology.tuning.scoring import align_weights, compute_scores, rank_by_scores
from archaeology.tuning.table import QUERY_WEIGHT_COLUMN, get_signal_names

DEFAULT_PRIOR_STRENGTH = 500.0  # benchmarks/tuning.py measures its effect on a fit to twenty labels.
DEFAULT_FOLD_COUNT = 5
# Above about this value the prior's penalty grows logarithmically, so that clear evidence can outweigh it.
PRIOR_TAIL_SCALE = 5.0
BASE_INVERSE_TEMPERATURE = 20.0  # For scores in [0, 1].
LABEL_NOISE_RATE = 0.02  # The assumed fraction of wrong labels, which bounds the gradient of any one.


@dataclass(frozen=True)
class _TrainingSet:
    """The rows of the queries with a relevant candidate, contiguous by query. Others have no gradient."""

    signal_values: FloatArray
    relevance: FloatArray
    query_indices: IntArray
    query_starts: IntArray
    query_weights: FloatArray

    @classmethod
    def from_table(cls, table: pd.DataFrame, signals: list[str]) -> Self:
        query_indices, _ = pd.factorize(table["query_id"])
        relevance = table["relevant"].to_numpy(float)
        order = np.argsort(query_indices, kind="stable")
        rows = order[np.bincount(query_indices, relevance)[query_indices[order]] > 0]
        _, starts, query_indices = np.unique(query_indices[rows], return_index=True, return_inverse=True)
        is_weighted = QUERY_WEIGHT_COLUMN in table
        row_weights = table[QUERY_WEIGHT_COLUMN].to_numpy(float) if is_weighted else np.ones(len(table))
        signal_values = table[signals].to_numpy(float)
        if not (np.isfinite(signal_values).all() and (row_weights >= 0).all()):
            raise InputError(
                f"`table` has a signal value that is not finite, or an empty or negative "
                f"{QUERY_WEIGHT_COLUMN}. Fill or drop those rows."
            )
        return cls(signal_values[rows], relevance[rows], query_indices, starts, row_weights[rows][starts])

    def compute_loss(self, coefficients: FloatArray) -> tuple[float, FloatArray]:
        """Return the negative log-likelihood of a relevant candidate under the softmax, and its gradient."""
        starts, query_indices = self.query_starts, self.query_indices
        logits = self.signal_values @ coefficients
        exponentials = np.exp(logits - np.maximum.reduceat(logits, starts)[query_indices])
        probabilities = exponentials / np.add.reduceat(exponentials, starts)[query_indices]
        hit_probabilities = np.add.reduceat(probabilities * self.relevance, starts)
        likelihoods = hit_probabilities + LABEL_NOISE_RATE
        logit_gradient = (
            probabilities
            * (hit_probabilities[query_indices] - self.relevance)
            * (self.query_weights / likelihoods)[query_indices]
        )
        return -float(self.query_weights @ np.log(likelihoods)), logit_gradient @ self.signal_values


def fit(
    table: pd.DataFrame,
    prior: Mapping[str, float] | None = None,
    floors: Mapping[str, float] | None = None,
    strength: float = DEFAULT_PRIOR_STRENGTH,
    fixed_signals: Collection[str] = (),
) -> Weights:
    """Return the weights that best rank a relevant session first. They sum to 1.

    The objective is the softmax loss summed over queries, plus a penalty for the distance from `prior`,
    whose relative effect therefore shrinks as labels accumulate.

    Args:
        table: A signal table. An optional `query_weight` column scales each query's loss.
        prior: The weights to regularize toward. Defaults to the shipped weights.
        floors: The minimum weight of each signal. Defaults to the shipped floors.
        strength: The penalty per squared distance near `prior`. Its tails are those of Student's t.
        fixed_signals: The signals whose weights stay at their floors.
    """
    from scipy.optimize import minimize

    signals = get_signal_names(table)
    if prior is None:
        prior = {name: SHIPPED_WEIGHTS.get(name, 0.0) for name in signals}
    prior_weights = np.array(list(align_weights(table, prior).values()))
    min_weights = np.array([(MIN_WEIGHTS if floors is None else floors).get(name, 0.0) for name in signals])
    if min_weights.min() < 0 or min_weights.sum() >= 1:
        raise InputError(f"floors must be non-negative and sum to less than 1, got {floors}.")
    if strength < 0:
        raise InputError(f"strength must be at least 0, got {strength}.")
    training_set, free_weight = _TrainingSet.from_table(table, signals), 1 - min_weights.sum()

    # The parameters are each signal's share of `free_weight`, then the log scale of the inverse temperature.
    def compute_weights(parameters: FloatArray) -> FloatArray:
        weights: FloatArray = min_weights + free_weight * parameters[:-1] / parameters[:-1].sum()
        return weights

    def compute_objective(parameters: FloatArray) -> tuple[float, FloatArray]:
        weights, share_sum, log_scale = compute_weights(parameters), parameters[:-1].sum(), parameters[-1]
        inverse_temperature = BASE_INVERSE_TEMPERATURE * np.exp(log_scale)
        loss, gradient = training_set.compute_loss(inverse_temperature * weights)
        prior_term = 1 + strength * np.sum((weights - prior_weights) ** 2) / PRIOR_TAIL_SCALE
        weight_gradient = (
            inverse_temperature * gradient + 2 * strength * (weights - prior_weights) / prior_term
        )
        projected_gradient = free_weight * weight_gradient - weight_gradient @ (weights - min_weights)
        share_gradient = projected_gradient / share_sum + 2 * (share_sum - 1)
        scale_gradient = inverse_temperature * gradient @ weights + 2 * log_scale
        # The last two terms keep the temperature finite on separable labels, and `share_sum` near 1.
        penalty = PRIOR_TAIL_SCALE * np.log(prior_term) + log_scale**2 + (share_sum - 1) ** 2
        return loss + penalty, np.append(share_gradient, scale_gradient)

    initial_parameters = np.append(np.maximum(prior_weights - min_weights, 0) / free_weight + 1e-9, 0.0)
    bounds = [*((1e-12, 1e-12 if name in fixed_signals else None) for name in signals), (-5, 5)]
    # On matrices this small, synchronizing BLAS threads costs far more than the arithmetic.
    with threadpool_limits(1):
        optimum = minimize(
            compute_objective, initial_parameters, jac=True, method="L-BFGS-B", bounds=bounds
        ).x
    optimum[:-1] = optimum[:-1].round(9)
    return dict(zip(signals, compute_weights(optimum).tolist(), strict=True))


def iter_test_masks(table: pd.DataFrame, by: str, fold_count: int, seed: int) -> Iterator[np.ndarray]:
    """Yield each fold's mask over the rows of `table`. The folds are balanced by their number of queries.

    There are at most `fold_count`. No value of the column `by` is split, and `seed` breaks ties in size.
    """
    from sklearn.model_selection import GroupKFold

    if by not in table:
        raise InputError(f"by must be a column of `table`, got {by!r}. Use query or project.")
    groups = table.groupby(by, dropna=False).ngroup()
    if (split_count := min(fold_count, groups.nunique())) < 2:
        raise InputError(
            f"Cross-validation needs at least 2 folds, got {split_count}. Add labels for more than one {by}."
        )
    # GroupKFold's own shuffle ignores group sizes. Without it, the highest group number wins a tie in size.
    shuffled_groups = np.random.RandomState(seed).permutation(groups.nunique())
    groups = groups.map(dict(zip(shuffled_groups[::-1], range(len(shuffled_groups)), strict=True)))
    query_groups = groups.to_numpy()[~table.duplicated([by, "query_id"]).to_numpy()]
    for _, test_indices in GroupKFold(split_count).split(query_groups, groups=query_groups):
        yield groups.isin(query_groups[test_indices]).to_numpy()


def cross_validate(
    table: pd.DataFrame,
    prior: Mapping[str, float] | None = None,
    floors: Mapping[str, float] | None = None,
    strength: float = DEFAULT_PRIOR_STRENGTH,
    fixed_signals: Collection[str] = (),
    *,
    by: str = "query",
    folds: int = DEFAULT_FOLD_COUNT,
    seed: int = 0,
) -> pd.DataFrame:
    """Return the rank of each query under weights fitted to the other folds.

    `table`, `prior`, `floors`, `strength` and `fixed_signals` are those of `fit`.

    Args:
        by: The column whose values are never split across folds, such as `query` or `project`.
        folds: The maximum number of folds.
        seed: Seeds the assignment of equally large groups to folds.
    """
    held_out_scores = np.zeros(len(table))
    for is_held_out in iter_test_masks(table, by, folds, seed):
        weights = fit(table[~is_held_out], prior, floors, strength, fixed_signals)
        held_out_scores[is_held_out] = compute_scores(table[is_held_out], weights)
    return rank_by_scores(table, held_out_scores)
