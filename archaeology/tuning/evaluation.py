"""Evaluating the ranking on labelled queries, against two baselines."""

from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from archaeology.filters import NO_FILTERS, SearchFilters
from archaeology.progress import ProgressCallback
from archaeology.ranking.ranker import Ranker
from archaeology.ranking.weights import Weights
from archaeology.tuning import metrics, scoring
from archaeology.tuning.answers import OUTCOME_BY_RATE, build_outcome_frame, iter_examples, summarize_outcomes
from archaeology.tuning.label_files import Label
from archaeology.tuning.labels import LabelSet, LabelSource, UnresolvedName, require_labels
from archaeology.tuning.presentation import TabularResult, with_intervals
from archaeology.tuning.reports import record_report
from archaeology.tuning.table import QUERY_WEIGHT_COLUMN, build_signal_tables

CURRENT_RANKING = "current"
BASELINE_RANKINGS = ("classic", "bm25")
_ANSWER_HEADLINE = (
    "The right session's extraction held the answer for {answer_rate:.0%} of {queries} queries "
    "({answer_rate_low:.0%} to {answer_rate_high:.0%}). The first hit was right and held it for "
    "{first_hit_answer_rate:.0%} ({first_hit_answer_rate_low:.0%} to {first_hit_answer_rate_high:.0%})."
)
_SUGGESTED_ONLY_NOTICE = (
    "All these labels were suggested. They repeat their sessions' own words, "
    "so expect lower rates for your own searches."
)


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(TabularResult):
    """Hit rates and answer rates on a set of labels.

    Suggested labels count only in their own rows of `by_style` and `answers_by_style`, unless there are no
    other labels.

    Attributes:
        labels: The labels that were scored, and the names that matched no session.
        weights: The weights that were evaluated, by signal name.
        table: The signal table, on which other weights can be scored without searching again.
        rankings: Each query's rank under `current`, and under the baselines `classic` and `bm25`.
        misses: A row for each query whose first hit is not relevant, the nearest miss first.
        answers: A row for each label with `any_of`: whether its extraction holds the answer, or the `cause`.
        suggested: The evaluation of the suggested labels, if there are both these and written ones.
        evaluated_on: The local day of the evaluation.
        session_count: The number of sessions in the archive.
        message_count: The number of messages in the archive.
    """

    title = "Hit-rate report"

    labels: LabelSet
    weights: Weights
    table: pd.DataFrame
    rankings: dict[str, pd.DataFrame]
    misses: pd.DataFrame
    answers: pd.DataFrame
    evaluated_on: date
    session_count: int
    message_count: int
    suggested: Evaluation | None = None

    @property
    def queries(self) -> int:
        """The number of labels that `top1`, `top5` and `mrr` are measured on."""
        return len(self.rankings[CURRENT_RANKING])

    @property
    def top1(self) -> float:
        """The fraction of queries with a relevant session at rank 1."""
        return metrics.hit_rates(self.rankings[CURRENT_RANKING])["top1"]

    @property
    def top5(self) -> float:
        """The fraction of queries with a relevant session in ranks 1 to 5."""
        return metrics.hit_rates(self.rankings[CURRENT_RANKING])["top5"]

    @property
    def mrr(self) -> float:
        """The mean reciprocal rank of the first relevant session."""
        return metrics.hit_rates(self.rankings[CURRENT_RANKING])["mrr"]

    @property
    def answer_rate(self) -> float | None:
        """The fraction of the labels with `any_of` whose right session's extraction holds the answer."""
        return self._summarize_answers().get("answer_rate")

    @property
    def first_hit_answer_rate(self) -> float | None:
        """The fraction of the labels with `any_of` whose first hit is right and holds the answer."""
        return self._summarize_answers().get("first_hit_answer_rate")

    def _summarize_answers(self) -> dict[str, float]:
        return summarize_outcomes(self.answers) if len(self.answers) else {}

    @property
    def answers_by_style(self) -> pd.DataFrame:
        """The answer rates for each query style."""
        parts = (self, self.suggested) if self.suggested else (self,)
        rows = {
            style: summarize_outcomes(group)
            for part in parts
            for style, group in part.answers.groupby("style")
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("style")

    @property
    def answer_misses(self) -> pd.DataFrame:
        """The rows of `answers` whose extraction lacks the answer."""
        return self.answers.loc[
            ~self.answers["holds_answer"], ["query", "cause", "session_id", "session_title"]
        ]

    @property
    def unresolved(self) -> list[UnresolvedName]:
        """The names in the labels that do not identify exactly one stored session."""
        return self.labels.unresolved

    @property
    def comparison(self) -> pd.DataFrame:
        """The hit rates of each ranking, with a paired test against `current`."""
        return metrics.compare(self.rankings)

    @property
    def by_style(self) -> pd.DataFrame:
        """The hit rates for each query style."""
        rates = metrics.breakdown(self.rankings, "style")
        return pd.concat([rates, self.suggested.by_style]) if self.suggested else rates

    @property
    def by_project(self) -> pd.DataFrame:
        """The hit rates for each project of the relevant session."""
        return metrics.breakdown(self.rankings, "project")

    @property
    def headline(self) -> str:
        """The top-1 and top-5 rates in one sentence."""
        rates = metrics.summarize_ranks(self.rankings[CURRENT_RANKING])
        return (
            "The right session came first for {top1:.0%} of {queries} queries (95% interval {top1_low:.0%} "
            "to {top1_high:.0%}), and in the first five for {top5:.0%}."
        ).format_map(rates)

    @property
    def notices(self) -> list[str]:
        """The headline, the answer rates, then any warnings about the labels."""
        notices = [self.headline]
        if rates := self._summarize_answers():
            notices.append(_ANSWER_HEADLINE.format_map(rates))
        if self.suggested:
            notices.append(
                f"{self.suggested.queries} suggested labels count only in their own rows by style."
            )
        elif not self.labels.written_labels:
            notices.append(_SUGGESTED_ONLY_NOTICE)
        return [*notices, *self.labels.notices]

    @property
    def scope(self) -> str:
        """The date and the size of the archive, in one sentence."""
        size = f"{self.session_count:,} sessions and {self.message_count:,} messages"
        return f"Measured on {self.evaluated_on}, in an archive of {size}."

    def build_tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables to display, by title."""
        ranks = [f"{rank:.0f}" if np.isfinite(rank) else "-" for rank in self.misses["rank"]]
        misses = self.misses.assign(rank=ranks).set_index("rank")
        comparison = with_intervals(self.comparison)
        return {
            "Hit rates; won, lost and p compare first hits with the first row": comparison,
            "By style": with_intervals(self.by_style),
            "Answer rates by style": with_intervals(self.answers_by_style),
            "By project": with_intervals(self.by_project),
            "Misses, and the signal that lost each": misses[
                ["lost_on", "margin", "query", "expected_title", "first_hit_title"]
            ],
            "Extractions that lack the answer": self.answer_misses.set_index("cause")[
                ["query", "session_title"]
            ],
        }

    def get_summary(self) -> dict[str, Any]:
        """Return the hit rates, their intervals and each baseline's top-1 as a flat dict."""
        rates = metrics.summarize_ranks(self.rankings[CURRENT_RANKING])
        baselines = {
            f"{name}_top1": metrics.hit_rates(self.rankings[name])["top1"] for name in BASELINE_RANKINGS
        }
        answer_rates = {name: getattr(self, name) for name in OUTCOME_BY_RATE}
        return {**rates, "unscored": self.labels.unscored_count, **baselines, **answer_rates}

    def to_dict(self) -> dict[str, Any]:
        """Return the result as `evaluate --json` prints it."""
        ranks = [int(rank) if np.isfinite(rank) else None for rank in self.misses["rank"]]
        misses = self.misses.assign(rank=pd.Series(ranks, self.misses.index, object))
        return {
            **self.get_summary(),
            "date": self.evaluated_on.isoformat(),
            "sessions": self.session_count,
            "messages": self.message_count,
            "suggested_only": not self.labels.written_labels,
            "weights": self.weights,
            "baselines": self.comparison.drop(CURRENT_RANKING).to_dict("index"),
            "by_style": self.by_style.to_dict("index"),
            "by_project": self.by_project.to_dict("index"),
            "misses": misses.to_dict("records"),
            "answers": {
                **self._summarize_answers(),
                "by_style": self.answers_by_style.to_dict("index"),
                "misses": self.answer_misses.to_dict("records"),
            },
            "unresolved": [name.to_dict() for name in self.unresolved],
        }


def _evaluate_labels(
    ranker: Ranker,
    label_set: LabelSet,
    labels: list[Label],
    filters: SearchFilters,
    progress: ProgressCallback | None,
) -> Evaluation:
    """Evaluate `labels`, which are either the written or the suggested ones of `label_set`."""
    weights, snapshot = ranker.get_weights(filters), ranker.store.get_snapshot()
    default_filters = replace(filters, preset=None, weights=None)
    classic_filters = replace(default_filters, preset="classic")
    default_table, classic_table = build_signal_tables(
        ranker, labels, [default_filters, classic_filters], progress
    )
    table = classic_table if filters.preset == "classic" else default_table
    rankings = {
        CURRENT_RANKING: scoring.ranks(table, weights),
        "classic": scoring.ranks(classic_table, ranker.get_weights(classic_filters)),
        "bm25": scoring.rank_by_scores(default_table, default_table["plain_bm25"].to_numpy()),
    }
    session_titles = zip(snapshot.get_column("session_id"), snapshot.get_column("title"), strict=True)
    titles = {"": "", **{session_id: title or session_id for session_id, title in session_titles}}
    misses = scoring.misses(table, weights)
    misses = misses.assign(
        **{f"{name}_title": misses[name].map(titles) for name in ("expected", "first_hit")}
    )
    answers = build_outcome_frame(
        example.measure_outcome() for example in iter_examples(ranker, labels, filters, progress)
    )
    return Evaluation(
        labels=label_set,
        weights=weights,
        table=table.drop(columns=QUERY_WEIGHT_COLUMN, errors="ignore"),
        rankings=rankings,
        misses=misses.sort_values(["rank", "margin"]).reset_index(drop=True),
        answers=answers.assign(session_title=answers["session_id"].map(titles)),
        evaluated_on=date.today(),
        session_count=len(snapshot),
        message_count=int(snapshot.get_column("messages").sum()),
    )


def evaluate_ranking(
    ranker: Ranker,
    labels: LabelSource = None,
    filters: SearchFilters = NO_FILTERS,
    progress: ProgressCallback | None = None,
) -> Evaluation:
    """Search for each of `labels` under `filters`, score the ranks, and record a report in the store.

    A relevant session that is not a candidate counts as a miss. A run with `filters.weights` is not
    recorded: it is one trial of a sweep, and its report could not say which weights it measured.
    """
    label_set = require_labels(ranker.store, labels)
    groups = (label_set.written_labels, [label for label in label_set.labels if label.is_suggested])
    evaluation, *others = (
        _evaluate_labels(ranker, label_set, group, filters, progress) for group in groups if group
    )
    evaluation = replace(evaluation, suggested=next(iter(others), None))
    if filters.weights is None:
        command = f"evaluate --preset {filters.preset}" if filters.preset else "evaluate"
        command += "" if label_set.written_labels else " (suggested labels)"
        record_report(ranker.store, command, evaluation.get_summary())
    return evaluation
