"""The Boolean constraints of a search: quoted phrases, `require_all` and `exclude`.

Each applies to a whole session, and each function returns a mask of catalog rows.
"""

from collections.abc import Sequence

import numpy as np

from archaeology.search.expansion import find_exact_forms
from archaeology.search.index import (
    ATTRIBUTES_FIELD,
    TEXT_FIELDS,
    BoolArray,
    SearchView,
    TextField,
    build_phrase_query,
)
from archaeology.search.passages import BOUNDARY_TOKEN, PASSAGE_INDEX_SHIFT
from archaeology.search.query import ParsedQuery, Phrase, QueryWord, split_query_words
from archaeology.text.tokenize import tokenize

# This many consecutive tokens span at most two passages.
MAX_WINDOW_TOKENS = 10


def _find_passage_keys(view: SearchView, field: TextField, tokens: Phrase) -> set[tuple[int, int]]:
    """Return the revision and number of each passage with `tokens`. A message's numbers are consecutive."""
    query, count = build_phrase_query(field, tokens), view.count_passages(field, tokens)
    _, revisions, attributes = view.search_passages(query, count, "revision", ATTRIBUTES_FIELD)
    return set(zip(revisions.tolist(), (attributes >> PASSAGE_INDEX_SHIFT).tolist(), strict=True))


def _match_window(view: SearchView, field: TextField, tokens: Phrase) -> BoolArray:
    """Match the sessions that have `tokens` in one passage, or across the split between two."""
    mask = view.match_sessions(build_phrase_query(field, tokens))
    for index in range(1, len(tokens)):
        left, right = (*tokens[:index], BOUNDARY_TOKEN), (BOUNDARY_TOKEN, *tokens[index:])
        if view.count_passages(field, left) and view.count_passages(field, right):
            left_keys = _find_passage_keys(view, field, left)
            right_keys = _find_passage_keys(view, field, right)
            revisions = [revision for revision, number in left_keys if (revision, number + 1) in right_keys]
            mask |= np.isin(view.revisions, revisions)
    return mask


def _match_phrase(view: SearchView, tokens: Phrase) -> BoolArray:
    """Match the sessions that have every window of `tokens`. Consecutive windows share one token."""
    mask = np.ones(len(view.revisions), bool)
    for start in range(0, max(1, len(tokens) - 1), MAX_WINDOW_TOKENS - 1):
        if mask.any():
            window = tokens[start : start + MAX_WINDOW_TOKENS]
            mask &= np.any([_match_window(view, field, window) for field in TEXT_FIELDS], axis=0)
    return mask


def _match_word(view: SearchView, word: QueryWord) -> BoolArray:
    mask = np.zeros(len(view.revisions), bool)
    for field, forms in zip(TEXT_FIELDS, find_exact_forms(view, word), strict=True):
        for form in forms:
            mask |= _match_window(view, field, form.tokens)
    return mask


def _match_text(view: SearchView, text: str) -> BoolArray:
    """Match the sessions that have `text` as a phrase or, if it is one word, in any of its spellings."""
    words = split_query_words(text)
    if len(words) == 1:
        return _match_word(view, words[0])
    mask = _match_phrase(view, tuple(tokenize(text)))
    if len(compounds := {word.compound for word in words}) == 1 and all(compounds):
        mask |= _match_phrase(view, tuple(compounds))
    return mask


def apply_constraints(
    view: SearchView, query: ParsedQuery, selected: BoolArray, *, require_all: bool, exclude: Sequence[str]
) -> BoolArray:
    """Return the subset of `selected` that has the quoted phrases of `query` and nothing in `exclude`.

    With `require_all`, a session must also have every keyword that is not part of a date.
    """
    mask = selected.copy()
    for phrase in query.quoted_phrases:
        if mask.any():
            mask &= _match_text(view, phrase)
    for word in query.keywords if require_all else ():
        if mask.any() and not word.is_date:
            mask &= _match_word(view, word)
    for text in exclude:
        if tokenize(text):
            mask &= ~_match_text(view, text)
    return mask
