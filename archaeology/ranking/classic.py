"""The classic formula of the prompt-archaeology skill. It scores whole sessions that have every keyword."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from string import punctuation
from typing import Any

import numpy as np

from archaeology.ranking.features import SECONDS_PER_DAY, Columns
from archaeology.ranking.signals import Signal
from archaeology.search.index import IntArray, SearchView
from archaeology.search.query import ParsedQuery
from archaeology.store.snapshot import Snapshot

_PUNCTUATION_TO_SPACE = bytes.maketrans(punctuation.encode(), b" " * len(punctuation))


def _compute_ratio(numerator: Any, denominator: Any) -> Any:
    """Return `numerator` / `denominator`, treating a zero denominator as 1."""
    return numerator / np.where(denominator > 0, denominator, 1)


CLASSIC_SIGNALS = {
    "density": Signal(
        lambda sessions: _compute_ratio(np.log1p(sessions["matches"]), np.log1p(sessions["most_matches"])),
        "{matches} matches; the most in any session is {most_matches}".format_map,
    ),
    "recency": Signal(
        lambda sessions: 1 - _compute_ratio(sessions["age_days"], sessions["corpus_days"]),
        "{age_days:.0f} days before the newest session, in a corpus of {corpus_days:.0f} days".format_map,
        "recency",
    ),
    "code": Signal(
        lambda sessions: sessions["code_level"],
        "{code_level:g} (1 for a block or command, 0.5 for inline code)".format_map,
        "code",
    ),
    "resolution": Signal(
        lambda sessions: _compute_ratio(sessions["markers"], sessions["most_markers"]),
        "markers weigh {markers:.1f}; the corpus's highest is {most_markers:.1f}".format_map,
        "resolution",
    ),
}


class SubstringCounter:
    """Counts alphanumeric substrings in the sessions of `snapshot`, ignoring case.

    Each session is cached as its distinct words, since an evaluation counts in it for many queries.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._vocabulary_by_row: dict[int, dict[int, bytes]] = {}

    def _build_vocabulary(self, row: int) -> dict[int, bytes]:
        """Return the distinct words of the session at `row`, grouped by frequency and joined by spaces."""
        frequencies: Counter[bytes] = Counter()
        metadata = self._snapshot.get_session_at(row)
        for text in self._snapshot.read_columns(metadata, ("text",))["text"].to_pylist():
            frequencies.update(text.lower().encode().translate(_PUNCTUATION_TO_SPACE).split())
        words_by_frequency = defaultdict(list)
        for word, frequency in frequencies.items():
            words_by_frequency[frequency].append(word)
        return {frequency: b" ".join(words) for frequency, words in words_by_frequency.items()}

    def count_occurrences(self, row: int, substrings: Sequence[bytes]) -> list[int]:
        """Return how often each of the lower-case `substrings` occurs in the session at `row`."""
        if row not in self._vocabulary_by_row:
            self._vocabulary_by_row[row] = self._build_vocabulary(row)
        groups = self._vocabulary_by_row[row].items()
        return [
            sum(frequency * words.count(substring) for frequency, words in groups) for substring in substrings
        ]


def compute_classic_measures(
    view: SearchView, query: ParsedQuery, rows: IntArray, counter: SubstringCounter
) -> tuple[IntArray, Columns]:
    """Return those of the catalog `rows` that contain every keyword as written, and their measures."""
    keywords = [word.text.lower().encode() for word in query.keywords]
    counts = np.array([counter.count_occurrences(row, keywords) for row in rows.tolist()], np.int64)
    counts = counts.reshape(len(rows), len(keywords))
    has_all_keywords = counts.all(axis=1)
    rows, match_counts = rows[has_all_keywords], counts[has_all_keywords].sum(axis=1)
    days = view.snapshot.get_column("ended_at") / SECONDS_PER_DAY
    latest_day = days.max(initial=0)
    marker_weights = view.get_header_column("classic_markers")
    return rows, {
        "matches": match_counts,
        "most_matches": np.full(len(rows), match_counts.max(initial=0)),
        "age_days": latest_day - days[rows],
        "corpus_days": np.full(len(rows), latest_day - days.min(initial=latest_day)),
        "code_level": view.get_header_column("classic_code")[rows],
        "markers": marker_weights[rows],
        "most_markers": np.full(len(rows), marker_weights.max(initial=0)),
    }
