"""Tuning a store: fit weights to labels, cross-validate them, and save them unless they regress."""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from archaeology.artifacts.scoring import load_answer_weights, load_store_model, save_answer_weights
from archaeology.errors import InputError
from archaeology.filters import NO_FILTERS
from archaeology.progress import ProgressCallback
from archaeology.ranking.ranker import Ranker
from archaeology.ranking.weights import Weights, load_weights, save_weights
from archaeology.tuning import metrics
from archaeology.tuning.answer_fitting import MIN_SESSION_COUNT, AnswerTuning, tune_answers
from archaeology.tuning.answers import OUTCOME_BY_RATE, iter_examples
from archaeology.tuning.label_files import SUGGESTED_STYLES
from archaeology.tuning.labels import LABELLING_HINT, LabelSet, LabelSource, require_labels
from archaeology.tuning.presentation import TabularResult, with_intervals
from archaeology.tuning.reports import record_report
from archaeology.tuning.scoring import ranks
from archaeology.tuning.softmax import cross_validate, fit
from archaeology.tuning.table import QUERY_WEIGHT_COLUMN, build_signal_tables

SIGNIFICANCE_LEVEL = 0.05
MAX_ANSWER_WEIGHT_ROWS = 10
_BIASED_BASELINE_NOTICE = (
    "`before` uses this store's saved weights, and is optimistic if they were fitted to these labels. "
    "To compare with the shipped weights, run `archaeology tune --reset` first."
)


def _describe_change(metric: str, comparison: pd.DataFrame, column: str) -> str:
    """Return a sentence on the change in `column` from the row `before` of `comparison` to `after`."""
    before, after = comparison.to_dict("records")
    outcome = (
        f"On {after['queries']} queries, each unseen by its fit, {metric} went from "
        f"{before[column]:.2f} to {after[column]:.2f}: {after['won']} won, {after['lost']} lost"
    )
    if after["won"] != after["lost"]:
        significance = "could be chance" if after["p"] > SIGNIFICANCE_LEVEL else "is unlikely to be chance"
        outcome += f", which {significance} (p = {after['p']:.2g})"
    return f"{outcome}."


@dataclass(frozen=True, repr=False, eq=False)
class Tuning(TabularResult):
    """Fitted weights and their cross-validated hit rates.

    Suggested labels have a small share in the fit, and none in `table`, `rankings` or the hit rates.

    Attributes:
        labels: The labels that were fitted, and the names that matched no session.
        table: The signal table, on which other weights can be scored without searching again.
        previous: The weights that were in use before the fit.
        weights: The weights fitted to all the labels.
        rankings: Each query's rank `before`, and `after` under weights fitted without that query.
        had_saved_weights: Whether the store already had saved weights.
        saved: Whether `weights` were saved in the store.
        answers: The fit of the answer weights, or None unless labels in two sessions have `any_of`.
    """

    title = "Tuning report"

    labels: LabelSet
    table: pd.DataFrame
    previous: Weights
    weights: Weights
    rankings: dict[str, pd.DataFrame]
    had_saved_weights: bool
    saved: bool = False
    answers: AnswerTuning | None = None

    @property
    def before(self) -> dict[str, float]:
        """The hit rates and their intervals under `previous`."""
        return metrics.summarize_ranks(self.rankings["before"])

    @property
    def after(self) -> dict[str, float]:
        """The cross-validated hit rates and their intervals."""
        return metrics.summarize_ranks(self.rankings["after"])

    @property
    def test(self) -> dict[str, float]:
        """McNemar's exact test of `after` against `before`: `won`, `lost` and `p`."""
        return metrics.paired_test(self.rankings["before"], self.rankings["after"])

    @property
    def worse(self) -> bool:
        """Whether `after` has a lower top-1 than `before`, or the same top-1 and a lower MRR."""
        before, after = ((rates["top1"], round(rates["mrr"], 9)) for rates in (self.before, self.after))
        return after < before

    @property
    def comparison(self) -> pd.DataFrame:
        """`before` and `after` as rows, with the paired test."""
        return metrics.compare(self.rankings)

    @property
    def weight_changes(self) -> pd.DataFrame:
        """A row for each signal, with its weight `before` and `after`."""
        return pd.DataFrame({"before": self.previous, "after": self.weights}).rename_axis("signal")

    @property
    def verdict(self) -> str:
        """A sentence that says whether the weights were saved, and why."""
        if self.saved:
            return "Saved: this store now searches with these weights, until `archaeology tune --reset`."
        if self.worse:
            metric = "top1" if self.after["top1"] < self.before["top1"] else "mrr"
            regression = f"{metric} {self.after[metric]:.4f} against {self.before[metric]:.4f}"
            return f"Declined, and not saved: the fitted weights do worse on unseen queries ({regression})."
        return "Not saved. `archaeology tune --save` or `idx.tune(save=True)` adopts these weights."

    @property
    def notices(self) -> list[str]:
        """The changes in top-1 and in the answer rate, each with its verdict, then any warnings."""
        notices = [_describe_change("top-1", self.comparison, "top1"), self.verdict]
        if self.answers:
            notices += (
                _describe_change("the answer rate", self.answers.comparison, "answer_rate"),
                self.answers.verdict,
            )
        elif any(label.any_of for label in self.labels.labels):
            notices.append(
                f"Answer weights not fitted: that needs your `any_of` in {MIN_SESSION_COUNT} sessions."
            )
        if count := len(self.labels.labels) - len(self.labels.written_labels):
            notices.append(f"{count} suggested labels had a small share in the fit, and none in these rates.")
        warnings = [_BIASED_BASELINE_NOTICE] if self.had_saved_weights else []
        return [*notices, *warnings, *self.labels.notices]

    def build_tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables to display, by title."""
        tables = {
            "Cross-validated hit rates": with_intervals(self.comparison),
            "Weights": self.weight_changes,
        }
        if self.answers:
            tables["Cross-validated answer rates"] = with_intervals(self.answers.comparison)
            tables["Answer weights that changed most"] = self.answers.weight_changes.head(
                MAX_ANSWER_WEIGHT_ROWS
            )
        return tables

    def get_summary(self) -> dict[str, Any]:
        """Return the hit rates of `after`, the paired test and `saved` as a flat dict."""
        outcome = {"before_top1": self.before["top1"], **self.test, "saved": self.saved}
        if self.answers:
            rates = self.answers.comparison.to_dict("index")["after"]
            outcome |= {name: rates[name] for name in OUTCOME_BY_RATE} | {"answers_saved": self.answers.saved}
        return {**self.after, "unscored": self.labels.unscored_count, **outcome}

    def to_dict(self) -> dict[str, Any]:
        """Return the result as `tune --json` prints it."""
        attributes = ("worse", "verdict", "before", "after", "weights", "previous")
        return {
            **self.get_summary(),
            **{name: getattr(self, name) for name in attributes},
            "answers": self.answers.to_dict() if self.answers else None,
            "unresolved": [name.to_dict() for name in self.labels.unresolved],
        }


def tune_weights(
    ranker: Ranker, labels: LabelSource = None, save: bool = False, progress: ProgressCallback | None = None
) -> Tuning:
    """Fit the weights to `labels`, and record a report in the store.

    With `save`, the store uses the fitted session weights from now on, unless they cross-validate worse,
    and the fitted answer weights if they cross-validate better.
    """
    store, previous = ranker.store, ranker.get_weights()
    label_set = require_labels(store, labels)
    written_labels = label_set.written_labels
    if len(written_labels) < len(label_set.labels) and len({label.query for label in written_labels}) < 2:
        raise InputError(
            f"Suggested labels cannot validate a fit, which needs 2 queries of your own. {LABELLING_HINT}"
        )
    [full_table] = build_signal_tables(ranker, label_set.labels, [NO_FILTERS], progress)
    table = full_table[~full_table["style"].isin(SUGGESTED_STYLES)]
    table = table.drop(columns=QUERY_WEIGHT_COLUMN, errors="ignore").reset_index(drop=True)
    before = ranks(table, previous)
    rankings = {"before": before, "after": cross_validate(full_table).loc[before.index]}
    examples = list(iter_examples(ranker, written_labels, progress=progress))
    answers = tune_answers(load_store_model(store), examples)
    had_saved_weights = bool(load_weights(store) or (answers and load_answer_weights(store)))
    tuning = Tuning(label_set, table, previous, fit(full_table), rankings, had_saved_weights, answers=answers)
    if save and not tuning.worse:
        save_weights(store, tuning.weights)
        tuning = replace(tuning, saved=True)
    if save and answers and answers.improved:
        save_answer_weights(store, answers.weights)
        tuning = replace(tuning, answers=replace(answers, saved=True))
    record_report(store, "tune", tuning.get_summary())
    return tuning
