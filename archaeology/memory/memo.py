"""The search memo: a log of queries, their results, and the results that were then opened."""

from __future__ import annotations  # Jupyter cannot show a signature that names an unimported type.

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from archaeology.dates import Day
from archaeology.errors import InputError
from archaeology.filters import FILTER_OPTIONS, Names, SearchFilters
from archaeology.masking import MASK
from archaeology.memory.memo_file import (
    DEFAULT_MEMO,
    LoggedResult,
    OpenEvent,
    RerunEvent,
    SearchEvent,
    append_event,
    find_latest_run,
    get_memo_path,
    list_memo_paths,
    sanitize_input,
    serialize_filters,
)
from archaeology.text import one_line

if TYPE_CHECKING:
    from archaeology.memory.memo_log import CheckResult, LoggedSearch, MemoLog
    from archaeology.ranking.ranker import SessionMatch
    from archaeology.store.store import Store


class LabelCandidate(Struct):
    """A query, and the sessions that were opened from its results."""

    query: str
    session_ids: list[str]


class DiffResult(Struct):
    """The session ids that entered, dropped out of or stayed in the results of a logged search."""

    number: int
    query: str
    entered: list[str]
    dropped: list[str]
    unchanged: list[str]
    updated: bool  # False if the memo cannot be written.

    def __str__(self) -> str:
        lines = [
            f"Search {self.number}: {one_line(self.query, 120)}",
            f"{len(self.entered)} entered, {len(self.dropped)} dropped, {len(self.unchanged)} unchanged.",
            *(f"+ {session_id}" for session_id in self.entered),
            *(f"- {session_id}" for session_id in self.dropped),
        ]
        if not self.updated:
            lines.append("The memo cannot be written, so its entry was not updated.")
        return "\n".join(lines)


def _to_logged_results(matches: Iterable[SessionMatch]) -> list[LoggedResult]:
    return [
        LoggedResult(
            match.metadata.session_id,
            round(float(match.score), 6),
            {
                name: round(float(signal["value"] * signal["weight"]), 6)
                for name, signal in match.explanation.items()
            },
        )
        for match in matches
    ]


class Memo:
    """One named log of searches, as `ArchaeologyIndex.memo` returns it."""

    def __init__(self, store: Store, name: str | None, search: Callable[..., Iterable[Any]]) -> None:
        """Open the memo `name` of `store`, or the default memo. `search` is `ArchaeologyIndex.search`."""
        self.path = get_memo_path(store, DEFAULT_MEMO if name is None else name)
        self.name = self.path.stem
        self._store, self._search = store, search

    def record_search(
        self,
        query: str,
        filters: SearchFilters,
        top: int,
        matches: Iterable[SessionMatch],
        *,
        dedup_threshold: float | None = None,
        keep_variants: bool = False,
    ) -> None:
        """Log that a search for `query`, with `filters` and the limit `top`, returned `matches`.

        A `dedup_threshold` of None means no deduplication, and `keep_variants` is then ignored. If the
        memo cannot be written, nothing is logged and nothing is raised.
        """
        arguments = serialize_filters(filters, dedup_threshold, keep_variants)
        event = SearchEvent(sanitize_input(query), arguments, int(top), _to_logged_results(matches))
        append_event(self._store, self.path, event)

    @property
    def searches(self) -> list[LoggedSearch]:
        """The logged searches, oldest first."""
        from archaeology.memory.memo_log import read_memo

        return read_memo(self.path).searches

    def log(self) -> MemoLog:
        """Return the logged searches, and each session that they returned."""
        from archaeology.memory.memo_log import MemoLog, list_reviewed_sessions, read_memo

        searches, unreadable_lines = read_memo(self.path)
        reviewed = list_reviewed_sessions(searches, self._store.get_snapshot())
        return MemoLog(self.name, searches, reviewed, unreadable_lines)

    def check(
        self,
        query: str,
        *,
        after: Day = None,
        before: Day = None,
        project: Names = None,
        source: Names = None,
        corpus: Names = None,
        sessions: Names = None,
        kind: Names = None,
        exclude: Names = None,
        require_all: bool = False,
        preset: str | None = None,
        weights: Mapping[str, float] | None = None,
        dedup: bool = False,
        dedup_threshold: float = 0.85,
        keep_variants: bool = False,
    ) -> CheckResult:
        """Compare `query` with the logged searches, without running or logging it.

        `after`, `before`, `project`, `source`, `corpus`, `sessions`, `kind`, `exclude`, `require_all`,
        `preset` and `weights` are the filters of `ArchaeologyIndex.search`. A near-duplicate needs the
        same filters. `dedup`, `dedup_threshold` and `keep_variants` are accepted so that a search's
        keywords can be passed unchanged, and do not affect the verdict.
        """
        filters = SearchFilters.from_arguments(locals())
        from archaeology.memory.memo_log import check_query

        return check_query(sanitize_input(query), serialize_filters(filters), self.searches)

    def diff(self, number: int) -> DiffResult:
        """Rerun search `number` (from 1) with its filters and limit, and log the new results."""
        searches = self.searches
        if not 1 <= number <= len(searches):
            raise InputError(
                f"Memo {self.name!r} has no search {number}; it holds {len(searches)}. "
                "`archaeology memo log` lists them."
            )
        search = searches[number - 1]
        keywords = {*FILTER_OPTIONS, "dedup", "dedup_threshold", "keep_variants"}
        arguments = {name: value for name, value in search.filters.items() if name in keywords}
        # The mask itself would match every session that contained a secret.
        hits = self._search(search.query.replace(MASK, " "), search.limit, **arguments)
        results = _to_logged_results(hit.match for hit in hits)
        old_ids, new_ids = search.session_ids, [result.session_id for result in results]
        return DiffResult(
            number,
            search.query,
            entered=[session_id for session_id in new_ids if session_id not in old_ids],
            dropped=[session_id for session_id in old_ids if session_id not in new_ids],
            unchanged=[session_id for session_id in new_ids if session_id in old_ids],
            updated=append_event(self._store, self.path, RerunEvent(results, search=search.id)),
        )

    def label_candidates(self) -> list[LabelCandidate]:
        """Return each query whose hits were opened, with the opened sessions that are still in the store."""
        return find_label_candidates(self._store, self.searches)


def find_label_candidates(store: Store, searches: Iterable[LoggedSearch]) -> list[LabelCandidate]:
    """Group the opened hits of `searches` by query, omitting sessions that are no longer in `store`."""
    stored_ids = store.get_snapshot().row_by_session_id
    opened_by_query: dict[str, dict[str, None]] = {}
    for search in searches:
        for session_id in search.opened:
            if session_id in stored_ids:
                opened_by_query.setdefault(search.query, {})[session_id] = None
    return [LabelCandidate(query, list(session_ids)) for query, session_ids in opened_by_query.items()]


def record_opened_session(store: Store, session_id: str) -> None:
    """Mark `session_id` as opened in the latest search, of any memo, that returned it."""
    run_by_path = {path: run for path in list_memo_paths(store) if (run := find_latest_run(path, session_id))}
    if run_by_path:
        path = max(run_by_path, key=lambda path: run_by_path[path].time)
        append_event(store, path, OpenEvent(session_id, search=run_by_path[path].search))


def read_all_searches(store: Store) -> list[LoggedSearch]:
    """Return the searches of every memo in `store`, oldest first."""
    from archaeology.memory.memo_log import read_memo

    searches = (search for path in list_memo_paths(store) for search in read_memo(path).searches)
    return sorted(searches, key=lambda search: search.time)
