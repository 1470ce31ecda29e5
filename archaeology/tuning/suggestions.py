"""Proposing labels from the work tables: resolved errors and commit subjects, each with its sessions."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from typing import Any

from archaeology.errors import InputError
from archaeology.store.store import Store
from archaeology.text.similarity import compute_jaccard_similarity
from archaeology.text.tokenize import extract_keywords
from archaeology.tuning.label_files import SUGGESTED_COMMIT_STYLE, SUGGESTED_ERROR_STYLE, Label
from archaeology.tuning.labels import load_labels, sanitize_text

MIN_KEYWORDS, MAX_QUERY_LENGTH = 4, 200
MAX_ERROR_SESSIONS = 3  # An error that occurs in more sessions identifies none of them.
MAX_SIMILARITY = 0.6  # Above this keyword overlap, two texts are the same query.

# An error is eligible if a file was edited, or a dependency installed, before its command passed. The other
# categories are mostly mistyped commands and style checks, which nobody searches for.
_ERRORS_SQL = """
select message as text, errors.session_id, errors.uri,
    not sessions.automated and resolved and (
        category = 'dependency' or category in ('test', 'build', 'network', 'other') and exists (
            from edits join tool_calls as rerun using (session_id)
            where edits.session_id = errors.session_id and edits.applied
                and rerun.result_uri = errors.resolution_uri and edits.seq between errors.seq and rerun.seq
        )
    ) as is_eligible, resolved as is_relevant
from errors join sessions using (session_id)
where is_failure and signature is not null and message is not null
order by errors.timestamp desc, errors.session_id, errors.seq
"""
_COMMITS_SQL = """
select subject as text, session_id, commits.uri, not (automated or temporary) as is_eligible,
    true as is_relevant
from commits join sessions using (session_id) where subject is not null
order by commits.timestamp desc, session_id, seq, commit_number
"""
# Pytest's marker, and a leading `path:line:column:` or `path(line,column):`.
_ERROR_LOCATION = re.compile(r"^(?:E {2,}|\S+(?::\d+|\(\d+,\d+\)):? +)")
# A Conventional Commits type with any emoji before it, and a trailing issue number.
_SUBJECT_AFFIXES = re.compile(r"^\W*(?:\w+(?:\([^)]*\))?!?: +)?|\s*\(#\d+\)$")
_ROUTINE_SUBJECT = re.compile(
    r"(?i)\W*(?:\w+: )?(?:merge|revert|wip|fixup|squash|bump|release"
    r"|v?\d+\.\d+|initial commit|chore|style|format)\b"
)
_PATH = re.compile(r"\S*/\S*/\S*")
_GENERIC_WORDS = extract_keywords(
    "error errors assertionerror assert failed failure fail test tests exit status code expected got want "
    "true false none nil add update fix remove exists check"
)


@dataclass(frozen=True)
class LabelSuggestion:
    """A proposed label. `ArchaeologyIndex.label(query, relevant, style)` saves it.

    Attributes:
        query: The error line or the commit subject.
        relevant: The ids of the sessions that resolved the error or made the commit.
        style: "suggested-error" or "suggested-commit".
        uri: The citation of the error or the commit.
    """

    query: str
    relevant: list[str]
    style: str
    uri: str


def _extract_specific_words(query: str) -> frozenset[str]:
    words = extract_keywords(_PATH.sub("", query)) - _GENERIC_WORDS
    return frozenset(
        word for word in words if not word[0].isdigit() and (len(word) > 1 or not word.isascii())
    )


def _iter_suggestions(
    rows: Sequence[dict[str, Any]],
    affixes: re.Pattern[str],
    style: str,
    max_sessions: int,
    labels: Sequence[Label],
) -> Iterator[LabelSuggestion]:
    """Yield at most one suggestion for each session, from the `rows` that occur in at most `max_sessions`."""
    queries = [affixes.sub("", row["text"]).strip() for row in rows]
    word_sets = list(map(_extract_specific_words, queries))
    labelled_word_sets = [_extract_specific_words(affixes.sub("", label.query)) for label in labels]
    used_ids = {session_id for label in labels if label.style == style for session_id in label.relevant}

    def is_similar(first: frozenset[str], second: frozenset[str]) -> bool:
        return compute_jaccard_similarity(first, second) > MAX_SIMILARITY

    for row, query, words in zip(rows, queries, word_sets, strict=True):
        is_trivial = len(words) < MIN_KEYWORDS or len(query) > MAX_QUERY_LENGTH
        if is_trivial or not row["is_eligible"] or row["session_id"] in used_ids:
            continue
        if any(is_similar(words, other) for other in labelled_word_sets):
            continue
        labelled_word_sets.append(words)
        occurrences = [
            other for other, others in zip(rows, word_sets, strict=True) if is_similar(words, others)
        ]
        if len({other["session_id"] for other in occurrences}) <= max_sessions:
            relevant = list(
                dict.fromkeys(other["session_id"] for other in occurrences if other["is_relevant"])
            )
            used_ids.update(relevant)
            yield LabelSuggestion(sanitize_text(query), relevant, style, row["uri"])


def suggest_labels(
    store: Store, fetch_rows: Callable[[str], list[dict[str, Any]]], top: int
) -> list[LabelSuggestion]:
    """Return up to `top` suggestions, errors and commits in turn, newest first. `fetch_rows` runs SQL."""
    if top < 1:
        raise InputError(f"top must be at least 1, got {top}.")
    labels = load_labels(store).labels
    commit_rows = [row for row in fetch_rows(_COMMITS_SQL) if not _ROUTINE_SUBJECT.match(row["text"])]
    errors = _iter_suggestions(
        fetch_rows(_ERRORS_SQL), _ERROR_LOCATION, SUGGESTED_ERROR_STYLE, MAX_ERROR_SESSIONS, labels
    )
    commits = _iter_suggestions(commit_rows, _SUBJECT_AFFIXES, SUGGESTED_COMMIT_STYLE, 1, labels)
    return list(islice(filter(None, chain.from_iterable(zip_longest(errors, commits))), top))
