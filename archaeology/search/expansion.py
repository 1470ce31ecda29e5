"""Expanding query words to the forms in the index: joined, split, inflected, corrected or related."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from string import ascii_lowercase

from archaeology.search.index import TEXT_FIELDS, SearchView, TextField
from archaeology.search.query import ParsedQuery, Phrase, QueryWord
from archaeology.text.tokenize import stem_word

RELATED_WORDS_PATH = Path(__file__).with_name("related_words.txt")
CORRECTION_WEIGHT = 0.7
MAX_RELATED_WEIGHT = 0.6
CORRECTABLE_LENGTHS = range(4, 25)
MAX_TERMS = 24  # A pasted log can have hundreds of words, of which the rarest are the most informative.
MAX_CORRECTIONS = 4
MAX_INFLECTIONS = 3
# The stemmer gives these words' inflections different stems: rebalance is "rebal", rebalancing "rebalanc".
_INCONSISTENTLY_STEMMED = re.compile(r"(.{3,}[ae]nc)(?:e|es|ed|ing)")


@dataclass(frozen=True)
class WordForm:
    tokens: Phrase
    weight: float = 1.0


@dataclass(frozen=True)
class ExpandedTerm:
    """A query word, and each of its forms that the index contains."""

    word: QueryWord
    prose_forms: list[WordForm]
    tool_forms: list[WordForm]  # Tool text is not stemmed, so each inflection is a separate form.
    # The counts are those of the most frequent spelling.
    prose_passage_count: int
    tool_passage_count: int
    prose_session_count: float
    correction: str | None

    @property
    def has_exact_match(self) -> bool:
        return any(form.weight == 1 for form in self.prose_forms + self.tool_forms)

    @property
    def related_words(self) -> list[str]:
        return [" ".join(form.tokens) for form in self.prose_forms if form.weight < CORRECTION_WEIGHT]


def compute_idf(document_frequency: float, document_count: float) -> float:
    """Return BM25's inverse document frequency, in Lucene's form, which is never negative."""
    return math.log(1 + (max(document_count - document_frequency, 0) + 0.5) / (document_frequency + 0.5))


@cache
def _load_thesaurus() -> Mapping[str, Sequence[tuple[str, str]]]:
    """Return (word, space-separated related words) pairs, by the word's first two letters.

    They are not keyed by stem, as stemming every word would slow down a one-shot search.
    """
    pairs_by_prefix: dict[str, list[tuple[str, str]]] = {}
    for line in RELATED_WORDS_PATH.read_text().splitlines():
        words, _, targets = line.partition("#")[0].partition(":")
        for word in words.split():
            pairs_by_prefix.setdefault(word[:2], []).append((word, targets or words))
    return pairs_by_prefix


def _find_related_words(word: str) -> list[str]:
    """Return the thesaurus's words for `word`: the shortest with each stem other than that of `word`."""
    word = word.lower()
    stem = stem_word(word)
    groups = (targets for key, targets in _load_thesaurus().get(word[:2], ()) if stem_word(key) == stem)
    longest_first = sorted(" ".join(groups).split(), key=len, reverse=True)
    word_by_stem = {stem_word(related): related for related in longest_first}
    return [related for related_stem, related in word_by_stem.items() if related_stem != stem]


def _iter_related_forms(view: SearchView, word: str, passage_count: int) -> Iterator[WordForm]:
    document_count = view.searcher.num_docs
    for related in _find_related_words(word):
        if related_count := view.count_passages("prose", (related,)):
            # A related word that is more common than `word` is less informative.
            ratio = compute_idf(related_count, document_count) / compute_idf(passage_count, document_count)
            yield WordForm((related,), MAX_RELATED_WEIGHT * min(1.0, ratio))


def _iter_single_edits(word: str) -> Iterator[str]:
    """Yield the strings one deletion, transposition, insertion or substitution away from `word`."""
    for index in range(len(word) + 1):
        prefix, suffix = word[:index], word[index:]
        yield prefix + suffix[1:]
        yield prefix + suffix[1:2] + suffix[:1] + suffix[2:]
        for letter in ascii_lowercase:
            yield prefix + letter + suffix
            # Substituting the first letter, or any letter of a short word, usually gives an unrelated word.
            if index and len(word) > 4:
                yield prefix + letter + suffix[1:]


def _correct_spelling(view: SearchView, token: str) -> str | None:
    """Return the most frequent indexed word one edit away from `token`, if any."""
    if len(token) not in CORRECTABLE_LENGTHS or not (token.isascii() and token.isalpha()):
        return None
    get_frequency = view.get_document_frequency

    def score_edit(edit: str) -> tuple[int, bool]:
        return get_frequency("prose", edit) + get_frequency("tool", edit), len(edit) == len(token)

    correction = max(dict.fromkeys(_iter_single_edits(token)), key=score_edit)
    return correction if any(view.count_passages(field, (correction,)) for field in TEXT_FIELDS) else None


def _is_plausible_split(view: SearchView, field: TextField, token: str, halves: Phrase) -> bool:
    """Return whether to search `field` for `token` as the phrase `halves`.

    Many common words split into two common tokens by chance, and those phrases are slow to rule out.
    """
    has_both_halves = all(view.get_document_frequency(field, half) for half in halves)
    is_coincidental = (
        min(map(len, halves)) < 3
        and view.get_document_frequency(field, token) > view.searcher.num_docs / 1000 + 20
    )
    return has_both_halves and not is_coincidental


def _iter_spellings(view: SearchView, word: QueryWord) -> Iterator[Phrase]:
    """Yield the tokenizations of `word`, so that `GitHub` (two tokens) and `github` (one) match alike."""
    yield word.tokens
    token = word.tokens[0]
    if word.compound:
        yield (word.compound,)
    elif token.isascii() and token.isalpha():
        if match := _INCONSISTENTLY_STEMMED.fullmatch(token):
            inflections = (match[1] + suffix for suffix in ("e", "ing"))
            yield from ((form,) for form in inflections if stem_word(form) != stem_word(token))
        for index in range(2, len(token) - 1):
            halves = token[:index], token[index:]
            if any(_is_plausible_split(view, field, token, halves) for field in TEXT_FIELDS):
                yield halves


def _find_tool_inflections(view: SearchView, tokens: Phrase) -> list[Phrase]:
    """Return `tokens`, then the most frequent tokens of tool text that have the same stem."""
    stem = stem_word(tokens[0])
    if len(tokens) > 1 or len(stem) < 3 or not stem.isalpha():
        return [tokens]
    completions = view.searcher.terms_with_prefix("tool", stem.removesuffix("i"), limit=20)
    inflections = [(token,) for token, _ in completions if token != tokens[0] and stem_word(token) == stem]
    return [tokens, *inflections[:MAX_INFLECTIONS]]


def _find_indexed_forms(
    view: SearchView, spellings: Sequence[Phrase], weight: float
) -> tuple[list[WordForm], list[WordForm]]:
    inflections = dict.fromkeys(
        tokens for spelling in spellings for tokens in _find_tool_inflections(view, spelling)
    )
    return (
        [WordForm(tokens, weight) for tokens in spellings if view.count_passages("prose", tokens)],
        [WordForm(tokens, weight) for tokens in inflections if view.count_passages("tool", tokens)],
    )


def find_exact_forms(view: SearchView, word: QueryWord) -> tuple[list[WordForm], list[WordForm]]:
    """Return the forms of `word` in prose and in tool text, without corrections or related words."""
    return _find_indexed_forms(view, list(_iter_spellings(view, word)), 1.0)


def _expand_word(view: SearchView, word: QueryWord, allow_correction: bool) -> ExpandedTerm:
    prose_forms, tool_forms = find_exact_forms(view, word)
    needs_correction = allow_correction and not (prose_forms or tool_forms)
    correction = _correct_spelling(view, word.tokens[0]) if needs_correction else None
    if correction:
        prose_forms, tool_forms = _find_indexed_forms(view, [(correction,)], CORRECTION_WEIGHT)
    prose_count, most_frequent_tokens = max(
        ((view.count_passages("prose", form.tokens), form.tokens) for form in prose_forms), default=(0, ())
    )
    return ExpandedTerm(
        word=word,
        prose_forms=[*prose_forms, *_iter_related_forms(view, correction or word.text, prose_count)],
        tool_forms=tool_forms,
        prose_passage_count=prose_count,
        tool_passage_count=max((view.count_passages("tool", form.tokens) for form in tool_forms), default=0),
        prose_session_count=view.count_sessions(most_frequent_tokens) if prose_count else 0,
        correction=correction,
    )


def expand_query(view: SearchView, query: ParsedQuery) -> list[ExpandedTerm]:
    """Expand the MAX_TERMS rarest keywords of `query`, in order. Date words that never occur are dropped."""
    frequencies = {
        word: sum(view.get_document_frequency(field, word.tokens[0]) for field in TEXT_FIELDS)
        for word in query.keywords
    }
    # Words that the index lacks cannot help a long query, so they are dropped first.
    rarest = set(sorted(frequencies, key=lambda word: (not frequencies[word], frequencies[word]))[:MAX_TERMS])
    words = [word for word in frequencies if word in rarest]
    correctable_words = [word for word in words if not frequencies[word]][:MAX_CORRECTIONS]
    terms = [_expand_word(view, word, word in correctable_words and not word.is_date) for word in words]
    return [term for term in terms if term.has_exact_match or not term.word.is_date]
