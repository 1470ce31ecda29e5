"""`Ranker`, which runs a search from the query text to ranked and explained matches."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypedDict
from weakref import WeakKeyDictionary

import numpy as np

from archaeology.errors import InputError
from archaeology.filters import NO_FILTERS, SearchFilters
from archaeology.ranking.classic import CLASSIC_SIGNALS, SubstringCounter, compute_classic_measures
from archaeology.ranking.features import MATCH_MEASURES, Columns, compute_measures, compute_passage_scores
from archaeology.ranking.signals import SIGNALS, Signal
from archaeology.ranking.snippets import FormWeights, MatchedLine, PassageMatch, extract_matched_lines
from archaeology.ranking.weights import (
    CLASSIC_WEIGHTS,
    SHIPPED_WEIGHTS,
    Weights,
    apply_profile,
    load_weights,
    normalize_weights,
)
from archaeology.search.constraints import apply_constraints
from archaeology.search.index import BoolArray, FloatArray, IntArray, SearchView, to_index_terms
from archaeology.search.manager import SearcherManager
from archaeology.search.passages import PASSAGE_INDEX_SHIFT, SEQ_SHIFT, PassageType
from archaeology.search.query import ParsedQuery, parse_query
from archaeology.search.retrieval import RetrievalResult, retrieve_passages
from archaeology.store.models import SessionMetadata
from archaeology.store.selection import describe_unknown_projects, select_sessions
from archaeology.store.snapshot import MessagePartition, Snapshot
from archaeology.store.store import Store
from archaeology.text.tokenize import stem_word

if TYPE_CHECKING:
    import pandas as pd

MIN_SHORTLIST_SIZE = 40
MAX_EXPLICIT_CANDIDATES = 500  # The limit to which the `sessions` filter enlarges the shortlist.
MAX_PASSAGE_MATCHES = 40
METADATA_COLUMNS = (
    *("session_id", "path", "source", "corpus", "project", "title", "branch", "model", "messages"),
    *("repository", "automated"),
)
MIN_CONFIDENT_COVERAGE = 0.8
BASE_CONFIDENCE_THRESHOLD = 0.38
MAX_CONFIDENCE_TERMS = 12
INDEX_SIZE_EXPONENT = 0.045  # Coincidental matches improve slowly as the index grows.
AUTOMATED_FACTOR = 0.5


class SignalExplanation(TypedDict):
    value: float
    weight: float
    evidence: str


@dataclass(frozen=True, eq=False)
class SessionMatch:
    metadata: SessionMetadata
    score: float
    confident: bool  # Whether this session matches well, regardless of the others.
    explanation: dict[str, SignalExplanation]
    passage_matches: list[PassageMatch]  # By descending score, and never empty.
    forms: FormWeights
    query: str
    partition: MessagePartition  # Kept open, so that `lines` reads the revision that matched.
    view: SearchView

    @cached_property
    def lines(self) -> list[MatchedLine]:
        return extract_matched_lines(self.partition, self.metadata, self.passage_matches, self.forms)


@dataclass(frozen=True)
class Ranking:
    query: str
    matches: list[SessionMatch]
    missing: list[str]  # The query words that the index does not contain.
    corrections: dict[str, str]
    expansions: dict[str, list[str]]
    dates: tuple[date, date] | None
    filter_notices: list[str]  # A sentence for each unknown project.

    @property
    def confident(self) -> bool:
        return bool(self.matches) and self.matches[0].confident


@dataclass(frozen=True)
class Candidates:
    """The sessions that may answer a query, with a column for each measure and each signal."""

    view: SearchView
    query: ParsedQuery
    retrieval: RetrievalResult
    passage_scores: FloatArray  # For each passage of `retrieval`.
    rows: IntArray  # In the catalog.
    measures: Columns
    signals: Mapping[str, Signal]

    @cached_property
    def is_automated(self) -> BoolArray:
        return np.asarray(self.view.snapshot.get_column("automated")[self.rows], bool)

    @cached_property
    def is_confident(self) -> BoolArray:
        """Whether one window has most of the query, or the mean match measure exceeds a threshold.

        The threshold falls with the number of terms, as a long question has more words that the session
        never used. It does not depend on the signal weights.
        """
        if self.signals is CLASSIC_SIGNALS:  # A classic hit contains every keyword.
            return np.ones(len(self.rows), bool)
        mean_match = sum(self.measures[name] for name in MATCH_MEASURES) / len(MATCH_MEASURES)
        length_discount = math.sqrt(min(max(len(self.retrieval.terms), 1), MAX_CONFIDENCE_TERMS))
        threshold = (
            BASE_CONFIDENCE_THRESHOLD * self.view.searcher.num_docs**INDEX_SIZE_EXPONENT / length_discount
        )
        return np.asarray(
            (self.measures["words_together"] >= MIN_CONFIDENT_COVERAGE) | (mean_match > threshold)
        )

    @cached_property
    def values(self) -> Columns:
        """The column of each signal, by name."""
        return {
            name: self._lower_automated(self._compute_signal(name, signal))
            for name, signal in self.signals.items()
        }

    @property
    def session_ids(self) -> list[str]:
        return list(self.view.snapshot.get_column("session_id")[self.rows])

    @cached_property
    def forms(self) -> FormWeights:
        """The weight of each form of each term, multiplied by the term's weight."""
        terms = zip(self.retrieval.terms, self.retrieval.term_weights.tolist(), strict=True)
        return {
            to_index_terms("prose", form.tokens): form.weight * term_weight
            for term, term_weight in terms
            for form in term.prose_forms + term.tool_forms
        }

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each candidate: its metadata, the query, its measures and its signals."""
        return self._build_frame(self.values)

    def compute_scores(self, weights: Mapping[str, float]) -> FloatArray:
        contributions = (weight * self.values[name] for name, weight in weights.items())
        return np.minimum(sum(contributions, np.zeros(len(self.rows))), 1.0)

    def compute_order(self, scores: FloatArray) -> IntArray:
        """Return the indices by descending `scores`, then automated last, newest first and by id."""
        ended_at = self.view.snapshot.get_column("ended_at")[self.rows]
        return np.lexsort((np.array(self.session_ids, str), -ended_at, self.is_automated, -scores))

    def get_passage_matches(self, row: int) -> list[PassageMatch]:
        """Return the top passages at catalog `row`, or the first message if only the title matched."""
        retrieval = self.retrieval
        candidate_index = np.searchsorted(retrieval.rows, row)
        start, stop = np.searchsorted(retrieval.candidate_indices, [candidate_index, candidate_index + 1])
        indices = start + np.flatnonzero(retrieval.passage_types[start:stop] != PassageType.TITLE)
        if not len(indices):
            return [PassageMatch(int(retrieval.attributes[start] >> SEQ_SHIFT), 0, PassageType.PROMPT, 0.0)]
        indices = indices[np.argsort(-self.passage_scores[indices], kind="stable")[:MAX_PASSAGE_MATCHES]]
        attributes = retrieval.attributes[indices]
        columns = (
            attributes >> SEQ_SHIFT,
            (attributes & (1 << SEQ_SHIFT) - 1) >> PASSAGE_INDEX_SHIFT,
            retrieval.passage_types[indices],
            self.passage_scores[indices],
        )
        return list(map(PassageMatch, *(column.tolist() for column in columns), strict=True))

    def _lower_automated(self, values: FloatArray) -> FloatArray:
        """Lower the automated sessions' `values` below those of every other confident candidate.

        This order then holds for the scores under any weights, and a score remains a weighted sum.
        """
        limit = values[self.is_confident & ~self.is_automated].min(initial=1)
        return np.where(self.is_automated, AUTOMATED_FACTOR * np.minimum(values, limit), values)

    def _compute_signal(self, name: str, signal: Signal) -> FloatArray:
        if not signal.is_custom:
            return np.asarray(signal.compute(self.measures), float)
        if not len(self.rows):
            return np.empty(0)
        frame = self._build_frame({key: builtin.compute(self.measures) for key, builtin in SIGNALS.items()})
        values: FloatArray = np.nan_to_num(np.asarray(signal.compute(frame), float))
        if values.shape != self.rows.shape or values.min() < 0 or values.max() > 1:
            raise InputError(f"Signal {name!r} must return one number from 0 to 1 for each row of its frame.")
        return values

    def _build_frame(self, values: Mapping[str, Any]) -> pd.DataFrame:
        import pandas as pd

        get_column = self.view.snapshot.get_column
        metadata = {name: get_column(name)[self.rows] for name in METADATA_COLUMNS}
        times = {
            name: pd.to_datetime(get_column(name)[self.rows], unit="s", utc=True).round("ms")
            for name in ("started_at", "ended_at")
        }
        return pd.DataFrame({**metadata, **times, "query": self.query.text, **self.measures, **values})


def _build_match(candidates: Candidates, index: int, score: float, weights: Weights) -> SessionMatch:
    snapshot, row = candidates.view.snapshot, int(candidates.rows[index])
    metadata = snapshot.get_session_at(row)
    measures = {name: column[index] for name, column in candidates.measures.items()}
    suffix = " (lowered: an automated session)" if metadata.automated else ""
    explanation = {
        name: SignalExplanation(
            value=float(candidates.values[name][index]),
            weight=weights[name],
            evidence=signal.format_evidence(measures) + suffix,
        )
        for name, signal in candidates.signals.items()
    }
    return SessionMatch(
        metadata=metadata,
        score=score,
        confident=bool(candidates.is_confident[index]),
        explanation=explanation,
        passage_matches=candidates.get_passage_matches(row),
        forms=candidates.forms,
        query=candidates.query.text,
        partition=snapshot.partitions.open_partition(metadata.part),
        view=candidates.view,
    )


def _find_surface_form(correction: str, matches: Sequence[SessionMatch]) -> str:
    """Return `correction` as it is spelled in `matches`, since the index has only its stem."""
    highlights = (
        text
        for match in matches
        for line in match.lines
        for text, is_highlighted in line.split_highlights()
        if is_highlighted
    )
    return next((text.lower() for text in highlights if stem_word(text) == stem_word(correction)), correction)


def _build_ranking(candidates: Candidates, weights: Weights, top: int, filters: SearchFilters) -> Ranking:
    scores = candidates.compute_scores(weights)
    indices = candidates.compute_order(scores)[:top]
    matches = [_build_match(candidates, index, float(scores[index]), weights) for index in indices]
    terms, expression = candidates.retrieval.terms, candidates.query.date_expression
    return Ranking(
        query=candidates.query.text,
        matches=matches,
        missing=list(dict.fromkeys(term.word.enclosing_run for term in terms if not term.has_exact_match)),
        corrections={
            term.word.text: _find_surface_form(term.correction, matches) for term in terms if term.correction
        },
        expansions={term.word.text: term.related_words for term in terms if term.related_words},
        dates=(expression.first_day, expression.last_day) if expression else None,
        filter_notices=describe_unknown_projects(candidates.view.snapshot, filters.project),
    )


def _get_latest_day(snapshot: Snapshot, today: date) -> date:
    """Return the local day of the newest session, but no later than `today`."""
    return min(today, date.fromtimestamp(snapshot.get_column("ended_at").max())) if len(snapshot) else today


class Ranker:
    """Searches `store`. It is thread-safe, and each search reads the latest commit."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.signals: dict[str, Signal] = dict(SIGNALS)
        self._custom_weights: Weights = {}
        self._searcher_manager = SearcherManager(store)
        self._substring_counters: WeakKeyDictionary[SearchView, SubstringCounter] = WeakKeyDictionary()

    def add_signal(self, name: str, compute: Callable[[Any], Any], weight: float) -> None:
        """Register `compute` as the signal `name`. The first line of its docstring is its evidence."""
        if name in SIGNALS or not name.isidentifier():
            raise InputError(f"name must be an identifier that no built-in signal uses, got {name!r}.")
        evidence = (compute.__doc__ or "your own signal").strip().splitlines()[0]
        signal = Signal(compute, lambda _: evidence, is_custom=True)
        normalize_weights({**SHIPPED_WEIGHTS, name: weight}, {**SIGNALS, name: signal})  # Validates `weight`.
        self.signals[name], self._custom_weights[name] = signal, weight

    def get_weights(self, filters: SearchFilters = NO_FILTERS) -> Weights:
        """Return the normalized weights that a search with `filters` uses."""
        if filters.preset == "classic":
            classic_weights = CLASSIC_WEIGHTS if filters.weights is None else filters.weights
            return normalize_weights(classic_weights, CLASSIC_SIGNALS)
        # The store may have a weight for a custom signal that this process has not registered.
        saved_weights = {
            name: weight for name, weight in (load_weights(self.store) or {}).items() if name in self.signals
        }
        defaults = self._custom_weights | (saved_weights if any(saved_weights.values()) else SHIPPED_WEIGHTS)
        weights = normalize_weights(defaults if filters.weights is None else filters.weights, self.signals)
        return apply_profile(weights, filters.preset, self.signals) if filters.preset else weights

    def find_candidates(self, query: str, filters: SearchFilters = NO_FILTERS) -> Candidates:
        """Return the candidates for `query` with their signals, without scoring them or reading messages."""
        return self.store.read_snapshot(
            lambda snapshot: self._build_candidates(snapshot, query, filters, top=0)
        )

    def rank_sessions(self, query: str, top: int, filters: SearchFilters = NO_FILTERS) -> Ranking:
        """Return the `top` matches for `query` among the sessions that pass `filters`."""
        if top < 1:
            raise InputError(f"top must be at least 1, got {top}.")
        weights = self.get_weights(filters)

        def rank_snapshot(snapshot: Snapshot) -> Ranking:
            return _build_ranking(
                self._build_candidates(snapshot, query, filters, top), weights, top, filters
            )

        return self.store.read_snapshot(rank_snapshot)

    def _build_candidates(
        self, snapshot: Snapshot, text: str, filters: SearchFilters, top: int
    ) -> Candidates:
        view = self._searcher_manager.get_view(snapshot)
        snapshot = view.snapshot  # This is newer if a writer has committed in the meantime.
        today, is_classic = date.today(), filters.preset == "classic"
        query = parse_query(text, today, _get_latest_day(snapshot, today))
        selected = select_sessions(snapshot, filters)
        allowed = apply_constraints(
            view, query, selected, require_all=filters.require_all or is_classic, exclude=filters.exclude
        )
        if is_classic:
            rows = np.flatnonzero(allowed & bool(query.keywords))
            retrieval = retrieve_passages(view, query, allowed, len(rows))
            rows = np.intersect1d(rows, retrieval.rows)
            counter = self._substring_counters.setdefault(view, SubstringCounter(snapshot))
            rows, measures = compute_classic_measures(view, query, rows, counter)
            passage_scores = compute_passage_scores(retrieval)
            return Candidates(view, query, retrieval, passage_scores, rows, measures, CLASSIC_SIGNALS)
        explicit_count = 0 if filters.sessions is None else min(int(allowed.sum()), MAX_EXPLICIT_CANDIDATES)
        shortlist_size = max(MIN_SHORTLIST_SIZE, top * 3 // 2, explicit_count)
        retrieval = retrieve_passages(view, query, allowed, shortlist_size)
        passage_scores = compute_passage_scores(retrieval)
        measures = compute_measures(view, query, retrieval, passage_scores)
        signals = dict(self.signals)
        return Candidates(view, query, retrieval, passage_scores, retrieval.rows, measures, signals)
