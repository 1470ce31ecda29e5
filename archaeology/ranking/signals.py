"""The signals: pure functions from columns of measures to one column in [0, 1].

Each accepts a DataFrame, as in a notebook, or a dict of arrays, as in a one-shot command.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Literal

import numpy as np

type SignalFamily = Literal["match", "recency", "code", "resolution"]
type MeasureTable = Any  # A DataFrame or a dict of arrays.
type MeasureRow = Mapping[str, Any]


@dataclass(frozen=True)
class Signal:
    compute: Callable[[MeasureTable], Any]
    format_evidence: Callable[[MeasureRow], str]
    family: SignalFamily = "match"
    is_custom: bool = False  # If so, `compute` gets a DataFrame that also has the sessions' metadata.


def compute_focus(sessions: MeasureTable, half_weight_characters: float = 150_000) -> Any:
    """Return a value that falls with a session's length, as a long one contains any few words by chance."""
    return half_weight_characters / (half_weight_characters + sessions["characters"])


def compute_date_proximity(
    sessions: MeasureTable, half_life_days_before: float = 3, half_life_days_after: float = 7
) -> Any:
    """Return 1 on the query's date. The decay is slower after it, when its events are still discussed."""
    days = sessions["days_from_date"]
    half_lives = np.maximum(-days / half_life_days_before, days / half_life_days_after)
    return np.where(days == 0, 1, 0.7) * 0.5**half_lives


def compute_recency(sessions: MeasureTable, half_life_days: float = 180) -> Any:
    """Return 0.5 ** (age_days / half_life_days), which is 1 for the newest session."""
    return 0.5 ** (sessions["age_days"] / half_life_days)


def _compute_context_relevance(
    sessions: MeasureTable, half_weight_characters: float = 1500, min_length_factor: float = 0.1
) -> Any:
    """Return the factor that discounts nearby code or a nearby resolution.

    It is low for a partial match, and for a long session, in which almost any match has both nearby.
    """
    relative_length = sessions["characters"] / half_weight_characters
    length_factor = min_length_factor + (1 - min_length_factor) / (1 + relative_length**2)
    return length_factor * sessions["words_together"] ** 2


def _format_date_evidence(session: MeasureRow) -> str:
    days = session["days_from_date"]
    if np.isinf(days):
        return "the query names no date"
    if not days:
        return "on the named date"
    return f"{abs(days):.0f} days {'after' if days > 0 else 'before'} the named date"


def _build_match_signal(measure: str, scope: str) -> Signal:
    def format_evidence(session: MeasureRow) -> str:
        suffix = " (lowered: it only repeats an earlier question)" if session["repeats"] else ""
        return f"{session[measure]:.0%} match {scope}{suffix}" if session[measure] else f"no match {scope}"

    return Signal(itemgetter(measure), format_evidence)


def _build_context_signal(measure: str, family: SignalFamily, *, zero: str, low: str, high: str) -> Signal:
    """Return a signal for `measure`, whose evidence is `zero`, `low` (up to 0.6) or `high`."""

    def format_evidence(session: MeasureRow) -> str:
        return high if session[measure] > 0.6 else low if session[measure] > 0 else zero

    return Signal(
        lambda sessions: sessions[measure] * _compute_context_relevance(sessions), format_evidence, family
    )


SIGNALS = {
    "passage": _build_match_signal("passage_match", "in one passage of a prompt or reply"),
    "stretch": _build_match_signal("stretch_match", "in the best 1,000 characters of prose"),
    "prompt": _build_match_signal("prompt_match", "in one passage of a prompt"),
    "closing": _build_match_signal("closing_match", "in one passage of a turn's last reply"),
    "opening": _build_match_signal("opening_match", "in the title and opening"),
    "session": _build_match_signal("bm25", "over all its prose, by BM25"),
    "tool": _build_match_signal("tool_match", "in one command, edit or tool output"),
    "phrase": _build_match_signal("phrase_match", "of the query's neighbouring words"),
    "focus": Signal(compute_focus, "{characters:,} characters long".format_map),
    "date": Signal(compute_date_proximity, _format_date_evidence),
    "resolution": _build_context_signal(
        "resolution_near",
        "resolution",
        zero="no resolution follows the match",
        low="a weak or distant resolution follows the match",
        high="a resolution follows the match",
    ),
    "code": _build_context_signal(
        "code_near", "code", zero="no code near the match", low="some code nearby", high="code at the match"
    ),
    "recency": Signal(compute_recency, "{age_days:.0f} days before the newest session".format_map, "recency"),
}
