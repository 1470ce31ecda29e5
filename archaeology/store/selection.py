"""Selecting sessions by their metadata in the catalog."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from difflib import get_close_matches

import numpy as np
from numpy.typing import NDArray

from archaeology.dates import get_day_bounds
from archaeology.errors import InputError
from archaeology.filters import SearchFilters
from archaeology.sources.naming import normalize_directory, normalize_remote_url
from archaeology.store.snapshot import Snapshot

MAX_SUGGESTIONS = 5


def _match_column(snapshot: Snapshot, column: str, predicate: Callable[[str], bool]) -> NDArray[np.bool_]:
    """Return a mask of the rows whose `column` is set and, in lower case, satisfies `predicate`."""
    values = snapshot.get_column(column)
    matches = {value for value in set(values) if value and predicate(normalize_directory(value).casefold())}
    return np.fromiter(map(matches.__contains__, values), bool, len(snapshot))


def _match_project(snapshot: Snapshot, name: str) -> NDArray[np.bool_]:
    """Return a mask of the sessions that have `name` as their project, repository or directory.

    If there are none, `name` may be the ending of a repository, or the last component of a directory.
    """
    folded_name = normalize_directory(name).casefold()
    repositories = {folded_name, (normalize_remote_url(name) or name).casefold()}
    mask = _match_column(snapshot, "project", folded_name.__eq__)
    mask |= _match_column(snapshot, "cwd", folded_name.__eq__)
    mask |= _match_column(snapshot, "repository", repositories.__contains__)
    if mask.any():
        return mask
    if "/" in folded_name:
        return _match_column(snapshot, "repository", lambda value: value.endswith(f"/{folded_name}"))
    mask = _match_column(snapshot, "recorded_project", folded_name.__eq__)
    return mask | _match_column(snapshot, "cwd", lambda value: value.rpartition("/")[2] == folded_name)


def select_sessions(snapshot: Snapshot, filters: SearchFilters) -> NDArray[np.bool_]:
    """Return a mask of the catalog rows that pass the catalog filters in `filters`."""
    start, end = get_day_bounds(filters.after, filters.before)
    selected = (snapshot.get_column("ended_at") >= start) & (snapshot.get_column("started_at") <= end)

    def filter_column(column: str, predicate: Callable[[str], bool]) -> NDArray[np.bool_]:
        return np.fromiter(map(predicate, snapshot.get_column(column)), bool, len(snapshot))

    if filters.project:
        selected &= np.any([_match_project(snapshot, name) for name in filters.project], axis=0)
    if sources := {name.casefold().rstrip("/") for name in filters.source}:
        selected &= _match_column(snapshot, "source", sources.__contains__)
    if corpora := set(filters.corpus):
        selected &= filter_column("corpora", lambda names: not corpora.isdisjoint(names))
    if filters.sessions is not None:
        session_ids = {match for name in filters.sessions for match in snapshot.resolve_session_ids(name)}
        selected &= filter_column("session_id", session_ids.__contains__)
    if filters.allowed_session_ids is not None:
        selected &= filter_column("session_id", filters.allowed_session_ids.__contains__)
    return np.asarray(selected, bool)


def describe_unknown_projects(snapshot: Snapshot, names: Sequence[str]) -> list[str]:
    """Return a sentence, with the nearest known names, for each of `names` that selects no session."""
    notices = []
    for name in names:
        if _match_project(snapshot, name).any():
            continue
        columns = ("repository", "cwd") if "/" in normalize_directory(name) else ("project",)
        counts = Counter(value for column in columns for value in snapshot.get_column(column) if value)
        known = {value.casefold(): value for value, _ in counts.most_common()}
        nearest = get_close_matches(name.casefold(), known) or [
            key for key in known if name.casefold() in key
        ]
        label, choices = ("Nearest", nearest) if nearest else ("Largest", list(known))
        suffix = f" {label}: {', '.join(known[key] for key in choices[:MAX_SUGGESTIONS])}." if choices else ""
        notices.append(f"No project is named {name!r}.{suffix}")
    return notices


def validate_projects(snapshot: Snapshot, filters: SearchFilters) -> None:
    """Raise InputError if a name in `filters.project` is unknown, or selects unrelated repositories.

    Call this before an action that cannot be undone.
    """
    if notices := describe_unknown_projects(snapshot, filters.project):
        raise InputError(" ".join(notices))
    for name in filters.project:
        selected = select_sessions(snapshot, replace(filters, project=(name,)))
        columns = (snapshot.get_column(column)[selected] for column in ("repository", "cwd"))
        counts = Counter(
            repository or cwd for repository, cwd in zip(*columns, strict=True) if repository or cwd
        )
        if len(set(map(str.casefold, counts))) > 1:
            choices = "".join(f"\n  {choice} (sessions: {count:,})" for choice, count in counts.most_common())
            raise InputError(
                f"The project {name!r} matches several repositories. Give --project one or more of:{choices}"
            )
