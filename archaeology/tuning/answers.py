"""Measuring whether extractions hold the labelled answers, and the passages that they are selected from."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from archaeology.artifacts.answering import ScoredWindow
from archaeology.artifacts.extractor import extract_answer
from archaeology.artifacts.fitting import contains_fragment, mark_fragments
from archaeology.artifacts.passage_frames import build_passage_frame
from archaeology.artifacts.scoring import PASSAGE_COLUMNS, AnswerModel
from archaeology.errors import InputError
from archaeology.filters import NO_FILTERS, SearchFilters
from archaeology.masking import mask
from archaeology.progress import ProgressCallback
from archaeology.ranking.ranker import Ranker, SessionMatch
from archaeology.search.index import BoolArray
from archaeology.store.selection import select_sessions
from archaeology.tuning import metrics
from archaeology.tuning.label_files import Label
from archaeology.tuning.labels import LabelSource, require_labels
from archaeology.tuning.table import MISSING_VALUE, compute_query_id

# Each rate, and the boolean column of an outcome frame that it is the mean of.
OUTCOME_BY_RATE = {"answer_rate": "holds_answer", "first_hit_answer_rate": "first_hit_holds_answer"}
MAX_HITS = 20  # A relevant session that ranks lower is searched on its own.


@dataclass(frozen=True, eq=False)
class AnswerExample:
    """A label with `any_of`, and the passages that a search scores in its best-ranked relevant session."""

    label: Label
    session_id: str
    is_first_hit: bool
    scored: ScoredWindow | None  # None if nothing in a relevant session matches the query.

    def mark_passages(self) -> BoolArray:
        """Return whether each passage holds the answer."""
        passages = self.scored.candidates.passages if self.scored else []
        return mark_fragments([passage.text for passage in passages], self.label.any_of)

    def measure_outcome(self, model: AnswerModel | None = None) -> dict[str, Any]:
        """Return whether the extraction under `model` holds the answer. Default: the model in use."""
        scored = self.scored.with_model(model) if model and self.scored else self.scored
        holds_answer = scored is not None and contains_fragment(scored.markdown, self.label.any_of)
        cause = "not selected" if self.mark_passages().any() else "in no passage" if scored else "no match"
        return {
            "query_id": compute_query_id(self.label),
            "query": mask(self.label.query),
            "style": self.label.style or MISSING_VALUE,
            "session_id": self.session_id,
            "holds_answer": holds_answer,
            "first_hit_holds_answer": holds_answer and self.is_first_hit,
            "cause": None if holds_answer else cause,
        }


def _find_relevant_match(
    ranker: Ranker, label: Label, filters: SearchFilters
) -> tuple[SessionMatch | None, bool]:
    """Return the best match among the relevant sessions of `label`, and whether it is the first hit."""
    for index, match in enumerate(ranker.rank_sessions(label.query, MAX_HITS, filters).matches):
        if match.metadata.session_id in label.relevant:
            return match, index == 0
    snapshot = ranker.store.get_snapshot()
    selected_ids = set(snapshot.get_column("session_id")[select_sessions(snapshot, filters)])
    relevant_filters = replace(filters, sessions=tuple(filter(selected_ids.__contains__, label.relevant)))
    return next(iter(ranker.rank_sessions(label.query, 1, relevant_filters).matches), None), False


def iter_examples(
    ranker: Ranker,
    labels: Sequence[Label],
    filters: SearchFilters = NO_FILTERS,
    progress: ProgressCallback | None = None,
) -> Iterator[AnswerExample]:
    """Search for each of `labels` that has `any_of`, and yield its example."""
    labels = [label for label in labels if label.any_of]
    for number, label in enumerate(labels, 1):
        match, is_first_hit = _find_relevant_match(ranker, label, filters)
        scored = extract_answer(ranker.store, match, filters.kind) if match else None
        yield AnswerExample(
            label, match.metadata.session_id if match else label.relevant[0], is_first_hit, scored
        )
        if progress:
            progress(number, len(labels))


def build_outcome_frame(outcomes: Iterable[dict[str, Any]]) -> pd.DataFrame:
    """Return the results of `AnswerExample.measure_outcome` as a frame, indexed by `query_id`."""
    columns = ["query_id", "query", "style", "session_id", *OUTCOME_BY_RATE.values(), "cause"]
    frame = pd.DataFrame(list(outcomes), columns=columns).set_index("query_id")
    return frame.astype(dict.fromkeys(OUTCOME_BY_RATE.values(), bool))


def convert_to_ranks(is_hit: pd.Series) -> pd.DataFrame:
    """Return rank 1 for a hit and an infinite rank for a miss, so that the top-1 statistics apply."""
    return pd.DataFrame({"rank": np.where(is_hit, 1, np.inf)}, is_hit.index)


def summarize_outcomes(outcomes: pd.DataFrame) -> dict[str, float]:
    """Return the number of `queries` in `outcomes`, and each answer rate with its 95% interval."""
    summary: dict[str, float] = {"queries": len(outcomes)}
    for rate, column in OUTCOME_BY_RATE.items():
        statistics = metrics.summarize_ranks(convert_to_ranks(outcomes[column]))
        summary |= {rate + suffix: statistics[f"top1{suffix}"] for suffix in ("", "_low", "_high")}
    return summary


def build_query_passage_table(
    ranker: Ranker, query: str, top: int, filters: SearchFilters, any_of: Sequence[str]
) -> pd.DataFrame:
    """Return the passages of the `top` hits for `query`, in the order of the hits and then of the session."""
    frames = [
        build_passage_frame(extract_answer(ranker.store, match), query, any_of)
        for match in ranker.rank_sessions(query, top, filters).matches
    ]
    empty_frame = pd.DataFrame(columns=[*PASSAGE_COLUMNS, "score", *["holds_answer"] * bool(any_of)])
    return pd.concat(frames or [empty_frame], ignore_index=True)


def build_passage_table(ranker: Ranker, labels: LabelSource = None) -> pd.DataFrame:
    """Return a row for each passage in the right session of each of `labels` that has `any_of`.

    `ranker` is `idx.ranker`. The columns are those of `ArchaeologyIndex.answer_signals`, with `holds_answer`.
    """
    frames = [
        build_passage_frame(example.scored, mask(example.label.query), example.label.any_of)
        for example in iter_examples(ranker, require_labels(ranker.store, labels).labels)
        if example.scored
    ]
    if not frames:
        raise InputError("No label has `any_of` and a session that matches its query. Add `any_of` to some.")
    return pd.concat(frames, ignore_index=True)
