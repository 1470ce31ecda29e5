"""Fitting the answer weights to the labels that have `any_of`, and cross-validating the fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import pandas as pd

from archaeology.artifacts.fitting import fit_answer_weights
from archaeology.artifacts.scoring import AnswerModel, WeightTable, load_shipped_model
from archaeology.tuning import metrics
from archaeology.tuning.answers import (
    AnswerExample,
    build_outcome_frame,
    convert_to_ranks,
    summarize_outcomes,
)
from archaeology.tuning.softmax import DEFAULT_FOLD_COUNT, iter_test_masks

# Multiplies the penalty of each built-in signal, whose shipped weight already rests on hundreds of labels.
PRIOR_STRENGTH_FACTOR = 20.0
MIN_SESSION_COUNT = 2  # Cross-validation needs two folds.


@dataclass(frozen=True, repr=False, eq=False)
class AnswerTuning:
    """Fitted answer weights and their cross-validated answer rates.

    Attributes:
        previous: The weights that were in use before the fit, by scorer and signal.
        weights: The weights fitted to all the labels.
        outcomes: Whether each extraction holds its answer `before`, and `after` a fit without its session.
        saved: Whether `weights` were saved in the store.
    """

    previous: WeightTable
    weights: WeightTable
    outcomes: dict[str, pd.DataFrame]
    saved: bool = False

    @property
    def comparison(self) -> pd.DataFrame:
        """`before` and `after` as rows, with the answer rates, their intervals and the paired test."""
        ranks = {name: convert_to_ranks(frame["holds_answer"]) for name, frame in self.outcomes.items()}
        rows = [
            summarize_outcomes(frame) | metrics.paired_test(ranks["before"], ranks[name])
            for name, frame in self.outcomes.items()
        ]
        return pd.DataFrame(rows, pd.Index(list(self.outcomes), name="weights"))

    @property
    def improved(self) -> bool:
        """Whether more extractions hold the answer `after` than `before`."""
        return bool(
            self.outcomes["after"]["holds_answer"].sum() > self.outcomes["before"]["holds_answer"].sum()
        )

    @property
    def weight_changes(self) -> pd.DataFrame:
        """A row for each scorer and signal, with its weight `before` and `after`, largest change first."""
        rows = [
            (scorer, name, self.previous[scorer].get(name, 0.0), weight)
            for scorer, weights in self.weights.items()
            for name, weight in weights.items()
        ]
        rows.sort(key=lambda row: -abs(row[3] - row[2]))
        return pd.DataFrame(rows, columns=["scorer", "signal", "before", "after"]).set_index(
            ["scorer", "signal"]
        )

    @property
    def verdict(self) -> str:
        """A sentence that says whether the answer weights were saved, and why."""
        if self.saved:
            return "Answer weights saved: this store now quotes with them, until `archaeology tune --reset`."
        if self.improved:
            return "Answer weights not saved. `archaeology tune --save` adopts them."
        return "Answer weights declined, and not saved: they gain nothing on unseen sessions."

    def to_dict(self) -> dict[str, Any]:
        """Return the `answers` object of `tune --json`."""
        attributes = ("saved", "improved", "verdict", "weights", "previous")
        rates = dict(zip(self.outcomes, self.comparison.to_dict("records"), strict=True))
        return {**rates, **{name: getattr(self, name) for name in attributes}}


def fit_examples(examples: Sequence[AnswerExample]) -> WeightTable:
    """Return the answer weights that fit `examples`, regularized toward the shipped ones."""
    choices = [(example.scored, example.mark_passages()) for example in examples if example.scored]
    return fit_answer_weights(choices, load_shipped_model().answer_weights, PRIOR_STRENGTH_FACTOR)


def tune_answers(model: AnswerModel, examples: Sequence[AnswerExample]) -> AnswerTuning | None:
    """Fit the answer weights of `model` to `examples`. Return None if they span too few sessions."""
    before = build_outcome_frame(example.measure_outcome() for example in examples)
    if before["session_id"].nunique() < MIN_SESSION_COUNT:
        return None
    held_out_outcomes = []
    # The labels of one session often share their passages, so a session is never split across folds.
    for is_held_out in iter_test_masks(before.reset_index(), "session_id", DEFAULT_FOLD_COUNT, seed=0):
        fold_model = model.with_weights(fit_examples(list(compress(examples, ~is_held_out))))
        held_out_outcomes += [
            example.measure_outcome(fold_model) for example in compress(examples, is_held_out)
        ]
    outcomes = {"before": before, "after": build_outcome_frame(held_out_outcomes).loc[before.index]}
    return AnswerTuning(model.answer_weights, fit_examples(examples), outcomes)
