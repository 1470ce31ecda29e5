"""Retrieval in two passes: shortlist the sessions with the top passages, then fetch their matches.

The tantivy queries score a passage by which query terms it contains, and not by BM25.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, batched, pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from tantivy import Occur, Query

from archaeology.filters import SearchFilters
from archaeology.search.expansion import ExpandedTerm, WordForm, compute_idf, expand_query
from archaeology.search.index import (
    ATTRIBUTES_FIELD,
    HEADER_QUERY,
    POSITION_FIELD,
    SCHEMA,
    BoolArray,
    FloatArray,
    IntArray,
    SearchView,
    TextField,
    build_phrase_query,
)
from archaeology.search.passages import OFFSET_SHIFT, REVISION_SHIFT, SEQ_SHIFT
from archaeology.search.query import ParsedQuery, Phrase
from archaeology.store.selection import select_sessions

type Alternatives = Sequence[WordForm]  # The forms of one term or bigram, any of which is a match.

IDF_EXPONENT, BURSTINESS_EXPONENT, MAX_BURSTINESS = 0.8, 0.25, 30
DATE_WORD_WEIGHT = 0.3
MAX_BIGRAMS = 16
STOP_WORD_WEIGHT = 0.25  # In a bigram, relative to the query's lowest term weight.
# The approximate budget of one query, which keeps the search time independent of the index size.
MAX_VISITED_PASSAGES = 30_000
PHRASE_COST_FACTOR = 3
MIN_FIRST_PASS_PASSAGES, FIRST_PASS_PASSAGES_PER_SESSION = 200, 12
MAX_SECOND_PASS_PASSAGES = 12_000
# A float32 score represents 24 bits exactly, which is six hexadecimal digits.
PACKING_BASE, TERMS_PER_SCORE = 16, 6


@dataclass(frozen=True)
class RetrievalResult:
    """The candidate sessions of a query, and their matching passages."""

    terms: list[ExpandedTerm]
    term_weights: FloatArray  # They sum to 1.
    rows: IntArray  # The candidates' catalog rows, ascending.
    # The other arrays have one element or row for each passage, in ascending order of position.
    candidate_indices: IntArray  # Into `rows`.
    positions: IntArray
    attributes: IntArray
    passage_types: IntArray
    form_weights: FloatArray  # For prose, a column for each term: the weight of its best form present.
    tool_coverage: FloatArray  # For tool text, the weighted fraction of the terms that is present.
    bigram_coverage: FloatArray  # The weighted fraction of the query's bigrams that is present.


class _ScoredPassages(NamedTuple):
    scores: FloatArray
    positions: IntArray
    attributes: IntArray


def _compute_term_weight(view: SearchView, term: ExpandedTerm) -> float:
    """Return an unnormalized weight that grows with the rarity and the burstiness of `term`.

    Burstiness (Church and Gale) is the number of passages per session that uses the term. It separates
    topic words from incidental ones.
    """
    idf = compute_idf(term.prose_passage_count + term.tool_passage_count, view.searcher.num_docs)
    burstiness = min((term.prose_passage_count + 2) / (term.prose_session_count + 1), MAX_BURSTINESS)
    date_factor = DATE_WORD_WEIGHT if term.word.is_date else 1
    return float(idf**IDF_EXPONENT * burstiness**BURSTINESS_EXPONENT * date_factor)


def _compute_bigram_weights(
    query: ParsedQuery, terms: Sequence[ExpandedTerm], term_weights: FloatArray
) -> dict[Phrase, float]:
    """Return the top MAX_BIGRAMS pairs of adjacent words in `query`, with weights that sum to 1."""
    weights = {term.word.tokens: weight for term, weight in zip(terms, term_weights.tolist(), strict=True)}
    default_weight = min(weights.values(), default=0) * STOP_WORD_WEIGHT
    bigram_weights = {
        first + second: min(weights.get(first, default_weight), weights.get(second, default_weight))
        for first, second in pairwise(word.tokens for word in query.words)
        if len(first) == len(second) == 1 and (first in weights or second in weights)
    }
    top_bigrams = sorted(bigram_weights.items(), key=itemgetter(1), reverse=True)[:MAX_BIGRAMS]
    total = sum(weight for _, weight in top_bigrams)
    return {bigram: weight / total for bigram, weight in top_bigrams}


def _build_union_query(queries: Iterable[Query]) -> Query:
    return Query.boolean_query([(Occur.Should, query) for query in queries])


def _build_presence_query(field: TextField, forms: Alternatives, boost: float) -> Query:
    """Return a query whose score is `boost` times the highest weight of the `forms` present."""
    queries = [
        Query.const_score_query(build_phrase_query(field, form.tokens), form.weight * boost) for form in forms
    ]
    return queries[0] if len(queries) == 1 else Query.disjunction_max_query(queries)


def _estimate_cost(view: SearchView, field: TextField, form: WordForm) -> int:
    frequency = min(view.get_document_frequency(field, token) for token in form.tokens)
    return frequency * (PHRASE_COST_FACTOR if len(form.tokens) > 1 else 1)


def _build_coverage_query(
    view: SearchView,
    field: TextField,
    term_forms: Sequence[Alternatives],
    weights: Iterable[float],
    max_cost: float = MAX_VISITED_PASSAGES,
) -> Query:
    """Return a query whose score is the sum of the `weights` of the terms present.

    A passage must contain one of the rarest terms, whose total cost is within `max_cost`. The more
    common terms only add to its score.
    """
    clauses = [
        (cost, _build_presence_query(field, forms, float(weight)))
        for forms, weight in zip(term_forms, weights, strict=True)
        if (cost := sum(_estimate_cost(view, field, form) for form in forms))
    ]
    clauses.sort(key=itemgetter(0))
    rare_count = max(1, sum(total <= max_cost for total in accumulate(cost for cost, _ in clauses)))
    queries = [query for _, query in clauses]
    optional_clauses = [(Occur.Should, query) for query in queries[rare_count:]]
    return Query.boolean_query([(Occur.Must, _build_union_query(queries[:rare_count])), *optional_clauses])


def _sort_packable_forms(forms: Alternatives) -> list[WordForm]:
    """Return the `forms` that digits 1 to PACKING_BASE - 1 stand for, by ascending weight."""
    return sorted(forms, key=lambda form: form.weight)[1 - PACKING_BASE :]


def _build_packed_query(term_forms: Sequence[Alternatives]) -> Query:
    """Return a prose query whose score has a digit for each term, which identifies its best form present.

    One search thus replaces up to TERMS_PER_SCORE. `_unpack_form_weights` decodes the score.
    """
    return _build_union_query(
        _build_presence_query(
            "prose",
            [WordForm(form.tokens, digit) for digit, form in enumerate(_sort_packable_forms(forms), 1)],
            PACKING_BASE**exponent,
        )
        for exponent, forms in enumerate(term_forms)
    )


def _unpack_form_weights(scores: FloatArray, term_forms: Sequence[Alternatives]) -> FloatArray:
    """Return a column for each term: the weight of its best form in each passage of a packed query."""
    packed, columns = scores.astype(np.int64), []
    for exponent, forms in enumerate(term_forms):
        weight_by_digit = np.array([0.0, *(form.weight for form in _sort_packable_forms(forms))])
        columns.append(weight_by_digit[packed // PACKING_BASE**exponent % PACKING_BASE])
    return np.stack(columns, 1)


def _filter_query(view: SearchView, query: Query, allowed: BoolArray) -> Query:
    """Restrict `query` to the `allowed` sessions, by inclusion or exclusion, whichever lists fewer."""
    if allowed.all():
        return query
    if allowed.sum() <= len(allowed) // 2:
        return view.restrict_query(query, np.flatnonzero(allowed))
    excluded = Query.term_set_query(SCHEMA, "revision", view.revisions[~allowed].tolist())
    return Query.boolean_query([(Occur.Must, query), (Occur.MustNot, excluded)])


def _run_query(view: SearchView, query: Query, limit: int) -> _ScoredPassages:
    return _ScoredPassages(*view.search_passages(query, limit, POSITION_FIELD, ATTRIBUTES_FIELD))


def _concatenate_passages(results: Sequence[_ScoredPassages]) -> _ScoredPassages:
    return _ScoredPassages(*map(np.concatenate, zip(*results, strict=True)))


def _find_top_passages(
    view: SearchView, query: Query, allowed: BoolArray, session_count: int
) -> _ScoredPassages:
    """Return the top passages by descending score, enough of them to span `session_count` sessions."""
    results, remaining = [], allowed.copy()
    limit = max(MIN_FIRST_PASS_PASSAGES, FIRST_PASS_PASSAGES_PER_SESSION * session_count)
    while True:
        results.append(passages := _run_query(view, _filter_query(view, query, remaining), limit))
        rows = view.to_catalog_rows(passages.positions >> REVISION_SHIFT)
        remaining[rows[rows >= 0]] = False
        if len(rows) < limit or allowed.sum() - remaining.sum() >= session_count or not remaining.any():
            return _concatenate_passages(results)
        limit *= 2  # A few long sessions filled the result. Search again without them.


def _get_top_sessions(view: SearchView, passages: _ScoredPassages, count: int) -> IntArray:
    """Return the catalog rows of the first `count` distinct sessions in `passages`."""
    rows = view.to_catalog_rows(passages.positions >> REVISION_SHIFT)
    return np.array(list(dict.fromkeys(rows[rows >= 0].tolist()))[:count], np.int64)


def _select_shortlist(
    view: SearchView,
    prose_query: Query,
    tool_results: Sequence[_ScoredPassages],
    allowed: BoolArray,
    size: int,
) -> IntArray:
    """Return the shortlist's catalog rows. Tool text has a separate quota, so it cannot displace prose."""
    if allowed.sum() <= size:
        return np.flatnonzero(allowed)
    prose_rows = _get_top_sessions(view, _find_top_passages(view, prose_query, allowed, size), size)
    tool_quota = max(size // 6, size - len(prose_rows))
    tool_rows = [_get_top_sessions(view, passages, tool_quota) for passages in tool_results]
    return np.unique(np.concatenate([prose_rows, *tool_rows]))


def _select_by_date(view: SearchView, query: ParsedQuery, allowed: BoolArray, limit: int) -> IntArray:
    """Return the catalog rows of the sessions on the date of `query`, if it consists only of a date."""
    expression = query.date_expression
    if not expression or not all(word.is_date for word in query.keywords):
        return np.empty(0, np.int64)
    filters = SearchFilters(after=expression.first_day, before=expression.last_day)
    return np.flatnonzero(allowed & select_sessions(view.snapshot, filters))[-limit:]


def _count_inherited_messages(view: SearchView, rows: IntArray, allowed: BoolArray) -> IntArray:
    """Return, by catalog row, how many leading messages to skip as copies from an `allowed` ancestor."""
    get_column = view.snapshot.get_column
    counts: IntArray = get_column("copied_messages").copy()
    for row in () if allowed.all() else rows[counts[rows] > 0]:
        is_ancestor = (get_column("opening") == get_column("opening")[row]) & (counts < counts[row])
        is_parent = get_column("session_id") == get_column("forked_from")[row]
        is_parent |= get_column("session_id") == get_column("copied_from")[row]
        if not np.any(allowed & (is_ancestor | is_parent)):
            counts[row] = 0
    return counts


def _join_results(
    view: SearchView, results: Sequence[_ScoredPassages], rows: IntArray, allowed: BoolArray
) -> tuple[IntArray, IntArray, FloatArray]:
    """Outer-join `results` on position, keeping the passages of `rows` that are not inherited.

    Return the positions, the attributes, and a matrix of scores with a column for each result.
    """
    scores, positions, attributes = _concatenate_passages(results)
    result_indices = np.repeat(np.arange(len(results)), [len(result.positions) for result in results])
    passage_rows = view.to_catalog_rows(positions >> REVISION_SHIFT)
    first_seqs = _count_inherited_messages(view, rows, allowed)[passage_rows]
    mask = np.isin(passage_rows, rows) & (attributes >> SEQ_SHIFT >= first_seqs)
    positions, first_indices, inverse = np.unique(positions[mask], return_index=True, return_inverse=True)
    score_matrix = np.zeros((len(positions), len(results)))
    score_matrix[inverse, result_indices[mask]] = scores[mask]
    return positions, attributes[mask][first_indices], score_matrix


def retrieve_passages(
    view: SearchView, query: ParsedQuery, allowed: BoolArray, shortlist_size: int
) -> RetrievalResult:
    """Return the passages that match `query` in about `shortlist_size` of the `allowed` sessions."""
    terms = expand_query(view, query)
    term_weights = np.array([_compute_term_weight(view, term) for term in terms])
    term_weights /= term_weights.sum()
    bigram_weights = _compute_bigram_weights(query, terms, term_weights)
    prose_forms = [term.prose_forms for term in terms]
    bigram_forms = [[WordForm(bigram)] for bigram in bigram_weights]

    tool_queries = (
        _build_coverage_query(view, "tool", [term.tool_forms for term in terms], term_weights),
        _build_coverage_query(view, "tool", bigram_forms, bigram_weights.values()),
    )
    prose_query = _build_coverage_query(view, "prose", prose_forms, term_weights)

    def run_first_pass(mask: BoolArray) -> tuple[IntArray, list[_ScoredPassages]]:
        passages = [
            _find_top_passages(view, tool_query, mask, shortlist_size // 4) for tool_query in tool_queries
        ]
        return _select_shortlist(view, prose_query, passages, mask, shortlist_size), passages

    shortlist, tool_results = run_first_pass(allowed)
    is_automated = view.snapshot.get_column("automated").astype(bool)
    # Automated sessions rank below the others, so they must not displace them from the shortlist.
    if is_automated[shortlist].any() and (allowed & ~is_automated).any():
        other_rows, other_results = run_first_pass(allowed & ~is_automated)
        shortlist = np.union1d(shortlist, other_rows)
        tool_results = list(map(_concatenate_passages, zip(tool_results, other_results, strict=True)))
    date_rows = _select_by_date(view, query, allowed, shortlist_size)

    def search_sessions(index_query: Query, rows: IntArray) -> _ScoredPassages:
        return _run_query(view, view.restrict_query(index_query, rows), MAX_SECOND_PASS_PASSAGES)

    bigram_query = _build_coverage_query(view, "prose", bigram_forms, bigram_weights.values(), np.inf)
    batches = list(batched(prose_forms, TERMS_PER_SCORE, strict=False))
    results = [
        *tool_results,
        search_sessions(bigram_query, shortlist),
        search_sessions(HEADER_QUERY, date_rows),
        *(search_sessions(_build_packed_query(batch), shortlist) for batch in batches),
    ]
    positions, attributes, scores = _join_results(view, results, np.union1d(shortlist, date_rows), allowed)
    tool_coverage, tool_bigram_coverage, prose_bigram_coverage, _, *packed_scores = scores.T
    form_weights = map(_unpack_form_weights, packed_scores, batches, strict=True)
    passage_rows = view.to_catalog_rows(positions >> REVISION_SHIFT)
    rows, candidate_indices = np.unique(passage_rows, return_inverse=True)
    return RetrievalResult(
        terms=terms,
        term_weights=term_weights,
        rows=rows,
        candidate_indices=candidate_indices,
        positions=positions,
        attributes=attributes,
        passage_types=positions & (1 << OFFSET_SHIFT) - 1,
        form_weights=np.hstack([np.empty((len(positions), 0)), *form_weights]),
        tool_coverage=np.minimum(tool_coverage, 1),
        bigram_coverage=np.minimum(tool_bigram_coverage + prose_bigram_coverage, 1),
    )
