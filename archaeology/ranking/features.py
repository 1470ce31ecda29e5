"""Aggregating the retrieved passages into one row of measures for each candidate session.

A match measure is a weighted fraction of the query's terms, from 0 to 1. docs/signals.md has the formulas.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from archaeology.search.expansion import CORRECTION_WEIGHT, MAX_RELATED_WEIGHT
from archaeology.search.index import BoolArray, FloatArray, IntArray, SearchView
from archaeology.search.passages import (
    LENGTH_SHIFT,
    MAX_LEVEL,
    OFFSET_SHIFT,
    OFFSET_UNIT_CHARACTERS,
    RESOLUTION_SHIFT,
    STREAM_SHIFT,
    PassageType,
)
from archaeology.search.query import DateExpression, ParsedQuery
from archaeology.search.retrieval import RetrievalResult

type Columns = dict[str, NDArray[Any]]

SECONDS_PER_DAY = 86_400
MATCH_MEASURES = (
    *("passage_match", "stretch_match", "prompt_match", "closing_match", "opening_match"),
    *("bm25", "tool_match", "phrase_match"),
)
WINDOW_CHARACTERS = 1000
WINDOW_HALF_SATURATION = 0.4
OPENING_HALF_WEIGHT_CHARACTERS = 1000
BM25_K1, BM25_B = 2.5, 0.75
# These dampen length normalization, so that a few extra words in a short passage or session do not
# outweigh a resolution or code near the match.
MIN_LENGTH_LEVEL, SESSION_PADDING_CHARACTERS = 5, 4000
NEAR_BEST_RATIO = 0.85
# In a passage's score, prose ranks above tool text that has the same words.
TOOL_TEXT_WEIGHT = 0.5
MAX_REPEAT_PROSE_CHARACTERS, MAX_REPEAT_ANSWER_CHARACTERS, MAX_REPEAT_CODE_LEVEL = 1500, 100, 0.75
REPEAT_PENALTY = 0.3


def _build_type_weights(default: float, **overrides: float) -> FloatArray:
    """Return an array indexed by PassageType. `overrides` are keyed by lower-case member name."""
    return np.array([overrides.get(passage_type.name.lower(), default) for passage_type in PassageType])


# How reliably a term in each type of passage indicates the session's topic.
TERM_WEIGHT_BY_TYPE = _build_type_weights(1.0, file=0.7, context=0.5, self_reference=0.15)
# The query's exact wording is most significant in the user's words and in a failed command's output.
BIGRAM_WEIGHT_BY_TYPE = _build_type_weights(
    0.8, prompt=1.0, title=1.0, failure=1.0, call=0.6, edit=0.6, file=0.4, context=0.3, self_reference=0.1
)


def _compute_length_factors(result: RetrievalResult) -> FloatArray:
    """Return each passage's length normalization, which is higher for a shorter passage."""
    lengths = np.maximum(result.attributes >> LENGTH_SHIFT & MAX_LEVEL, MIN_LENGTH_LEVEL) / MAX_LEVEL
    factors: FloatArray = 1 / (1.05 + lengths)
    return factors


def compute_passage_scores(result: RetrievalResult) -> FloatArray:
    """Return how well each passage of `result` matches the query by itself."""
    prose_scores = result.form_weights @ result.term_weights * _compute_length_factors(result)
    term_scores = prose_scores + TOOL_TEXT_WEIGHT * result.tool_coverage
    bigram_scores = result.bigram_coverage * BIGRAM_WEIGHT_BY_TYPE[result.passage_types] / 3
    scores: FloatArray = term_scores * TERM_WEIGHT_BY_TYPE[result.passage_types] + bigram_scores
    return scores


def _sum_windows(result: RetrievalResult, values: FloatArray) -> FloatArray:
    """Sum the rows of `values` over the WINDOW_CHARACTERS that start at each passage, across messages."""
    offsets = result.positions >> OFFSET_SHIFT
    cumulative_sums = np.vstack([np.zeros(values.shape[1]), np.cumsum(values, axis=0)])
    window_ends = np.searchsorted(offsets, offsets + WINDOW_CHARACTERS // OFFSET_UNIT_CHARACTERS)
    sums: FloatArray = cumulative_sums[window_ends] - cumulative_sums[:-1]
    return sums


def _compute_window_coverage(result: RetrievalResult) -> FloatArray:
    """Return the weighted fraction of the terms in the window at each passage.

    A corrected word counts in full, and the words of a date are ignored.
    """
    topic_weights = result.term_weights * [not term.word.is_date for term in result.terms]
    if not topic_weights.any():
        return np.ones(len(result.positions))
    direct_counts = _sum_windows(result, (result.form_weights >= CORRECTION_WEIGHT - 0.01).astype(float))
    related_weights = np.minimum(_sum_windows(result, result.form_weights), MAX_RELATED_WEIGHT)
    prose_coverage = np.where(direct_counts > 0, 1, related_weights) @ topic_weights
    coverage: FloatArray = np.maximum(prose_coverage, result.tool_coverage) / topic_weights.sum()
    return coverage


def _compute_days_from_date(
    expression: DateExpression | None, started_at: FloatArray, ended_at: FloatArray
) -> FloatArray:
    """Return each session's distance from `expression`: negative before it, and infinite if it is None."""
    if expression is None:
        return np.full(len(started_at), np.inf)
    start, end = expression.bounds
    days: FloatArray = (np.maximum(started_at - end, 0) - np.maximum(start - ended_at, 0)) / SECONDS_PER_DAY
    return days


def _detect_repeats(view: SearchView, rows: IntArray, measures: Columns) -> BoolArray:
    """Return a mask of the short sessions that repeat a question that an earlier one answered at length."""
    answer_sizes, coverage = view.get_header_column("answer_size")[rows], measures["words_together"]
    started_at = view.snapshot.get_column("started_at")[rows]
    is_automated = view.snapshot.get_column("automated")[rows].astype(bool)
    is_repeat: BoolArray = (
        (answer_sizes < MAX_REPEAT_ANSWER_CHARACTERS)
        & (view.get_header_column("prose_size")[rows] < MAX_REPEAT_PROSE_CHARACTERS)
        & (measures["resolution_near"] == 0)
        & (measures["code_near"] < MAX_REPEAT_CODE_LEVEL)
    )
    for index in np.flatnonzero(is_repeat):
        is_earlier = (started_at < started_at[index]) & ~is_automated
        has_longer_answer = answer_sizes > 1.5 * answer_sizes[index] + 10
        has_similar_coverage = coverage >= NEAR_BEST_RATIO * coverage[index]
        is_repeat[index] = np.any(is_earlier & has_longer_answer & has_similar_coverage)
    return is_repeat


def compute_measures(
    view: SearchView, query: ParsedQuery, result: RetrievalResult, passage_scores: FloatArray
) -> Columns:
    """Return the measures of the sessions at `result.rows`. The column names are public."""
    rows, passage_types, term_weights = result.rows, result.passage_types, result.term_weights
    get_column = view.snapshot.get_column
    session_starts = np.searchsorted(result.candidate_indices, np.arange(len(rows)))

    def compute_maxima(values: FloatArray) -> FloatArray:
        return np.maximum.reduceat(values, session_starts)

    def saturate_frequencies(frequencies: FloatArray, half_saturation: float | FloatArray) -> FloatArray:
        return np.asarray(frequencies / (frequencies + half_saturation) @ term_weights)

    type_weights = TERM_WEIGHT_BY_TYPE[passage_types]
    frequencies = result.form_weights * (_compute_length_factors(result) * type_weights)[:, None]
    passage_coverage = frequencies @ term_weights
    window_scores = saturate_frequencies(_sum_windows(result, frequencies), WINDOW_HALF_SATURATION)
    offsets = ((result.positions & (1 << STREAM_SHIFT) - 1) >> OFFSET_SHIFT) * OFFSET_UNIT_CHARACTERS
    offset_decay = OPENING_HALF_WEIGHT_CHARACTERS / (OPENING_HALF_WEIGHT_CHARACTERS + offsets)
    sizes = view.get_header_column("prose_size") + SESSION_PADDING_CHARACTERS
    length_norms = BM25_K1 * (1 - BM25_B + BM25_B * sizes[rows] * len(sizes) / max(sizes.sum(), 1))
    match_measures = {
        "passage_match": compute_maxima(passage_coverage * (passage_types <= PassageType.CLOSING)),
        "stretch_match": compute_maxima(window_scores),
        "prompt_match": compute_maxima(passage_coverage * (passage_types == PassageType.PROMPT)),
        "closing_match": compute_maxima(passage_coverage * (passage_types == PassageType.CLOSING)),
        "opening_match": compute_maxima(frequencies * offset_decay[:, None]) @ term_weights,
        "bm25": saturate_frequencies(np.add.reduceat(frequencies, session_starts), length_norms[:, None]),
        "tool_match": compute_maxima(result.tool_coverage * type_weights),
        "phrase_match": compute_maxima(result.bigram_coverage * BIGRAM_WEIGHT_BY_TYPE[passage_types]),
    }

    is_top = passage_scores >= NEAR_BEST_RATIO * compute_maxima(passage_scores)[result.candidate_indices]
    resolution_levels = result.attributes >> RESOLUTION_SHIFT & MAX_LEVEL
    started_at, ended_at = get_column("started_at"), get_column("ended_at")
    context_measures = {
        "words_together": compute_maxima(_compute_window_coverage(result)),
        "resolution_near": compute_maxima(is_top * resolution_levels / MAX_LEVEL),
        "code_near": compute_maxima(is_top * (result.attributes & MAX_LEVEL) / MAX_LEVEL),
        "characters": get_column("characters")[rows],
        "age_days": (ended_at.max(initial=0) - ended_at[rows]) / SECONDS_PER_DAY,
        "days_from_date": _compute_days_from_date(query.date_expression, started_at[rows], ended_at[rows]),
    }
    is_repeat = _detect_repeats(view, rows, context_measures)
    penalties = np.where(is_repeat, REPEAT_PENALTY, 1)
    penalized_measures = {name: column * penalties for name, column in match_measures.items()}
    return {**penalized_measures, **context_measures, "repeats": is_repeat}
