"""Fitting a linear scorer that chooses among alternatives, such as the passages of one query."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from archaeology.artifacts.answering import ScoredWindow
from archaeology.artifacts.scoring import ANSWER_SCORERS, WeightTable
from archaeology.search.index import FloatArray
from archaeology.text.tokenize import split_alphanumeric_runs

# The share of the loss that asks for every positive alternative. The rest asks for any one of them.
EACH_POSITIVE_SHARE = 0.7
MAX_ITERATIONS = 80
ANSWER_STRENGTHS = (2.0, 6.0)  # For each of `ANSWER_SCORERS`.
WEIGHT_DECIMALS = 4


def normalize_answer(text: str) -> str:
    """Return `text` without case, spacing and punctuation, which is how `any_of` is compared."""
    return "".join(split_alphanumeric_runs(text.lower()))


def contains_fragment(text: str, fragments: Sequence[str]) -> bool:
    """Return whether `text` holds one of `fragments`, compared by `normalize_answer`."""
    normalized = normalize_answer(text)
    return any(fragment in normalized for fragment in filter(None, map(normalize_answer, fragments)))


def mark_fragments(texts: Sequence[str], fragments: Sequence[str]) -> NDArray[np.bool_]:
    """Return which of the consecutive `texts` hold one of `fragments`, alone or with the next text."""
    normalized = list(map(normalize_answer, texts))
    marks = np.zeros(len(texts), bool)
    for fragment in filter(None, map(normalize_answer, fragments)):
        holds = [fragment in text for text in normalized]
        marks |= np.array(holds, bool)
        for row in range(len(texts) - 1):
            if not (holds[row] or holds[row + 1]) and fragment in normalized[row] + normalized[row + 1]:
                marks[row : row + 2] = True
    return marks


def fit_choice_weights(
    examples: Sequence[tuple[FloatArray, NDArray[np.bool_]]],
    strength: float | FloatArray,
    prior: FloatArray | None = None,
) -> FloatArray:
    """Return weights minimizing a softmax loss plus `strength` / 2 times the squared distance to `prior`.

    Each of `examples` is a matrix with a row for each signal and a column for each alternative, and
    which alternatives are positive. At least one must be.
    """
    from scipy.optimize import minimize
    from threadpoolctl import threadpool_limits

    values = np.concatenate([matrix for matrix, _ in examples], axis=1, dtype=np.float32)
    positives = np.concatenate([marks for _, marks in examples]).astype(float)
    sizes = [len(marks) for _, marks in examples]
    starts, groups = np.cumsum([0, *sizes[:-1]]), np.repeat(np.arange(len(sizes)), sizes)
    even_shares = positives / np.add.reduceat(positives, starts)[groups]
    center = np.zeros(len(values)) if prior is None else prior

    def compute_objective(weights: FloatArray) -> tuple[float, FloatArray]:
        scores = (weights.astype(np.float32) @ values).astype(float)
        scores -= np.maximum.reduceat(scores, starts)[groups]
        scores -= np.log(np.add.reduceat(np.exp(scores), starts))[groups]
        probabilities = np.exp(scores)
        hit_probabilities = np.add.reduceat(probabilities * positives, starts) + 1e-12
        any_shares = probabilities * positives / hit_probabilities[groups]
        targets = EACH_POSITIVE_SHARE * even_shares + (1 - EACH_POSITIVE_SHARE) * any_shares
        loss = (
            -EACH_POSITIVE_SHARE * even_shares @ scores
            - (1 - EACH_POSITIVE_SHARE) * np.log(hit_probabilities).sum()
        )
        penalty_gradient = strength * (weights - center)
        gradient = values @ (probabilities - targets).astype(np.float32) + penalty_gradient
        return loss + penalty_gradient @ (weights - center) / 2, gradient

    with threadpool_limits(1):
        options = {"maxiter": MAX_ITERATIONS}
        optimum: FloatArray = minimize(
            compute_objective, center, jac=True, method="L-BFGS-B", options=options
        ).x
    return optimum


def fit_answer_weights(
    examples: Sequence[tuple[ScoredWindow, NDArray[np.bool_]]],
    prior: WeightTable | None = None,
    strength_factor: float = 1.0,
) -> WeightTable:
    """Return the weights of `ANSWER_SCORERS` that select the marked passages of each of `examples`.

    They are regularized toward `prior`, or toward 0. `strength_factor` scales the penalty of the built-in
    signals. If no example has a marked passage, the result is `prior`.
    """
    prior = prior or {scorer: {} for scorer in ANSWER_SCORERS}
    if not (examples := [(scored, marks) for scored, marks in examples if marks.any()]):
        return prior
    names, custom_signals = examples[0][0].signals.names, examples[0][0].model.custom_signals
    choices = [
        (np.concatenate([scored.signals.values, scored.signals.values * scored.is_pasted_error]), marks)
        for scored, marks in examples
    ]
    factors = [1.0 if name in custom_signals else strength_factor for name in names]
    center = np.array([prior[scorer].get(name, 0.0) for scorer in ANSWER_SCORERS for name in names])
    weights = fit_choice_weights(choices, np.outer(ANSWER_STRENGTHS, factors).ravel(), center)
    rows = weights.round(WEIGHT_DECIMALS).reshape(len(ANSWER_SCORERS), -1).tolist()
    return {
        scorer: dict(zip(names, row, strict=True)) for scorer, row in zip(ANSWER_SCORERS, rows, strict=True)
    }
