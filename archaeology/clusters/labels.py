"""Labelling a cluster with its distinctive terms, spelled as its members spell them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set

import numpy as np

from archaeology.clusters.duplicates import DuplicateGroup
from archaeology.clusters.terms import HAN_RANGE, iter_words_and_boundaries, normalize_word
from archaeology.clusters.vectors import Array, TermVectors, build_membership_matrix

type Phrase = tuple[str, ...]

MAX_SAMPLED_MEMBERS = 200
MAX_TERMS, MAX_PHRASES = 40, 8
MAX_TERMS_PER_PHRASE = 4
PHRASES_PER_LABEL, MAX_LABEL_LENGTH = 3, 48
MIN_MEMBER_FRACTION = 0.15  # Of the members, that must contain a term or phrase for it to describe them.
MIN_PHRASE_FRACTION = (
    0.25  # Of the members with a term, that must contain a phrase for it to replace the term.
)
MIN_LIFT = 6  # The ratio of a distinctive term's frequency inside the cluster to its frequency outside.
_BIGRAM_OVERLAP = re.compile(rf"([{HAN_RANGE}]) \1")


def _join_words(words: Sequence[str]) -> str:
    """Return `words` as a phrase. Overlapping Han bigrams are merged back into one run."""
    return _BIGRAM_OVERLAP.sub(r"\1", " ".join(words))


def _iter_phrases(text: str) -> Iterator[tuple[Phrase, str]]:
    """Yield each sequence of adjacent, distinct terms in `text`, with its spelling."""
    words = list(iter_words_and_boundaries(text))
    terms = list(map(normalize_word, words))
    for start in range(len(terms)):
        for stop in range(start + 1, min(start + MAX_TERMS_PER_PHRASE, len(terms)) + 1):
            if not terms[stop - 1] or terms[stop - 1] in terms[start : stop - 1]:
                break
            yield tuple(terms[start:stop]), _join_words(words[start:stop])


def _select_spelling(spellings: Counter[str]) -> str:
    """Return the most frequent of `spellings`, in lower case unless another case is twice as frequent."""
    lowercase = Counter(spelling.lower() for spelling in spellings.elements()).most_common(1)[0][0]
    cased = next(spelling for spelling, _ in spellings.most_common() if spelling.lower() == lowercase)
    return lowercase if 2 * spellings[lowercase] > spellings[cased] else cased


def _rank_terms(vectors: TermVectors, rows: Array, groups: Sequence[DuplicateGroup]) -> Array:
    """Return the terms that have a high weight in `rows`, are rare elsewhere, and occur in many sessions."""
    matrix = vectors.label_matrix[rows]
    frequencies = (matrix > 0).sum(axis=0)
    session_membership = build_membership_matrix([groups[row].first.session_id for row in rows])
    session_counts = (session_membership @ matrix > 0).sum(axis=0)
    specificity = np.sqrt(frequencies / np.maximum(vectors.document_frequencies, 1))
    weights = matrix.sum(axis=0) * session_counts * specificity
    top_columns = np.argsort(-weights, kind="stable")[: min(MAX_TERMS, np.count_nonzero(weights))]
    outside_rates = (vectors.document_frequencies - frequencies)[top_columns] / max(
        len(groups) - len(rows), 1
    )
    is_distinctive = frequencies[top_columns] / len(rows) >= MIN_LIFT * outside_rates
    is_distinctive[0] = True
    return np.asarray(vectors.terms[top_columns[is_distinctive]])


def find_distinctive_phrases(
    vectors: TermVectors, rows: Array, groups: Sequence[DuplicateGroup]
) -> list[str]:
    """Return the top terms of the cluster at `rows`, each extended to the phrase that usually contains it."""
    counts: Counter[Phrase] = Counter()
    spellings: dict[Phrase, Counter[str]] = defaultdict(Counter)
    texts = [groups[row].topic_text for row in rows[:: len(rows) // MAX_SAMPLED_MEMBERS + 1]]
    for text in texts:
        for phrase, spelling in dict(_iter_phrases(text)).items():
            counts[phrase] += 1
            spellings[phrase][spelling] += 1
    ranked_terms, min_member_count = _rank_terms(vectors, rows, groups), MIN_MEMBER_FRACTION * len(texts)
    frequent_terms = [term for term in ranked_terms if counts[term,] >= max(2, min_member_count)]
    repeated_phrases = [phrase for phrase, count in counts.items() if count > 1 and len(phrase) > 1]
    selected_phrases, covered_terms = [], set[str]()
    for term in frequent_terms or [term for term in ranked_terms if counts[term,]]:
        if term in covered_terms:
            continue
        min_count = max(MIN_PHRASE_FRACTION * counts[term,], min_member_count)
        extensions = (
            phrase
            for phrase in repeated_phrases
            if term in phrase and counts[phrase] >= min_count and covered_terms.isdisjoint(phrase)
        )
        best_phrase = max(extensions, key=lambda phrase: counts[phrase] * len(phrase), default=(term,))
        covered_terms.update(best_phrase)
        selected_phrases.append(_select_spelling(spellings[best_phrase]))
    return selected_phrases[:MAX_PHRASES]


def format_label(phrases: Sequence[str], used_labels: Set[str]) -> str:
    """Join the first few of `phrases`, or more of them if the result is in `used_labels`."""
    count = PHRASES_PER_LABEL
    while count > 1 and len(", ".join(phrases[:count])) > MAX_LABEL_LENGTH:
        count -= 1
    while ", ".join(phrases[:count]) in used_labels and count < len(phrases):
        count += 1
    return ", ".join(phrases[:count])
