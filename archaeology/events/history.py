"""The requests, edits and commits of sessions, linked to each other for `blame` and `report`.

The cached tables are read with Arrow, as opening a DuckDB connection takes longer than a whole lookup.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from heapq import merge
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from archaeology.events.checkouts import is_absolute_path
from archaeology.events.requests import Prompt, select_commit_request, select_requests
from archaeology.events.tables import WorkTables
from archaeology.progress import ProgressCallback
from archaeology.store.models import SessionMetadata
from archaeology.store.schema import build_array, to_python_values
from archaeology.store.snapshot import Snapshot
from archaeology.store.store import RetryReadError, Store

MIN_CORRECTION_SCORE = 0.5  # A prompt with a lower score is more likely not a correction.
MAX_COUNTED_LINES = 50  # Of one edit, so that one generated file does not outweigh all other edits.


class Edit(NamedTuple):
    session_id: str
    seq: int
    timestamp: float | None
    uri: str
    file: str
    path: str
    change: str
    applied: bool
    lines_added: int | None
    abandoned: bool


class Commit(NamedTuple):
    session_id: str
    seq: int
    commit_number: int
    timestamp: float | None
    uri: str
    sha: str | None
    inferred_sha: str | None
    subject: str | None
    body: str | None
    branch: str | None
    pull_request_url: str | None
    amended: bool
    temporary: bool


class _Correction(NamedTuple):
    session_id: str
    seq: int
    uri: str
    score: float


_TABLE_NAMES: dict[type[Edit | Commit | Prompt | _Correction], str] = {
    Edit: "edits",
    Commit: "commits",
    Prompt: "prompts",
    _Correction: "user_corrections",
}


class LinkedCommit(NamedTuple):
    commit: Commit
    request: Prompt | None
    edits: list[Edit]  # Since the previous commit, including files outside the repository.
    is_split: bool  # No edit followed the previous commit, so both have the same `edits`.


class WorkHistory:
    """The cached work tables of `store` at `snapshot`."""

    def __init__(
        self, store: Store, snapshot: Snapshot, tables: WorkTables, progress: ProgressCallback | None
    ) -> None:
        self.sessions = {item.session_id: item for item in snapshot.sessions}
        files = tables.update(_TABLE_NAMES.values(), progress)
        self._tables: dict[type, pa.Table] = {}
        for row_type, name in _TABLE_NAMES.items():
            with pq.ParquetFile(files[name].path) as file:
                self._tables[row_type] = file.read(row_type._fields, use_threads=False)
        if store.get_snapshot() is not snapshot:  # The tables may be newer than `snapshot`.
            raise RetryReadError

    def read_rows[Row: (Edit, Commit, Prompt, _Correction)](
        self, row_type: type[Row], build_mask: Callable[[pa.Table], pa.ChunkedArray]
    ) -> list[Row]:
        """Return the rows that `build_mask` selects, by session and `seq`.

        Of the history that a fork copied only the prompts remain, since its own work may follow from them.
        """
        table = self._tables[row_type].filter(build_mask(self._tables[row_type]))
        rows = map(row_type._make, zip(*map(to_python_values, table.columns), strict=True))
        return sorted(
            row
            for row in rows
            if row.seq is not None
            and (metadata := self.sessions.get(row.session_id))
            and (row_type is Prompt or row.seq >= metadata.copied_messages)
        )

    def get_time(self, row: Edit | Commit) -> float:
        return row.timestamp or self.sessions[row.session_id].ended_at

    def list_ancestry(self, session_id: str) -> list[SessionMetadata]:
        """Return the session `session_id` and its archived ancestors, with the root last."""
        ancestry = {session_id: self.sessions[session_id]}
        while (session_id := ancestry[session_id].parent_id or "") in self.sessions:
            if session_id in ancestry:
                break
            ancestry[session_id] = self.sessions[session_id]
        return list(ancestry.values())

    @cached_property
    def _root_ids(self) -> dict[str, str]:
        return {
            key: self.list_ancestry(key)[-1].session_id if item.parent_id else key
            for key, item in self.sessions.items()
        }

    def read_timelines(self, session_ids: Iterable[str]) -> dict[str, Timeline]:
        """Return, by session id, the timelines that contain `session_ids`."""
        root_ids = {self._root_ids[key] for key in session_ids}
        member_ids = [key for key, root_id in self._root_ids.items() if root_id in root_ids]
        id_array = build_array(member_ids, pa.string())

        def build_mask(table: pa.Table) -> pa.ChunkedArray:
            return pc.is_in(table["session_id"], id_array)

        corrections = self.read_rows(_Correction, build_mask)
        correction_uris = {row.uri for row in corrections if row.score >= MIN_CORRECTION_SCORE}
        prompts, events = defaultdict(list), defaultdict[str, list[Edit | Commit]](list)
        for prompt in self.read_rows(Prompt, build_mask):
            metadata = self.sessions[prompt.session_id]
            if not metadata.automated and not metadata.parent_id:
                prompts[prompt.session_id].append(prompt)
        for edit in self.read_rows(Edit, build_mask):
            if edit.applied:
                events[self._root_ids[edit.session_id]].append(edit)
        for commit in self.read_rows(Commit, build_mask):
            events[self._root_ids[commit.session_id]].append(commit)
        timelines = {key: Timeline(self, prompts[key], correction_uris, events[key]) for key in root_ids}
        return {key: timelines[self._root_ids[key]] for key in member_ids}


class Timeline:
    """The requests of one root session, and the applied edits and the commits of it and its subagents."""

    def __init__(
        self,
        history: WorkHistory,
        prompts: list[Prompt],
        correction_uris: Collection[str],
        events: list[Edit | Commit],
    ) -> None:
        self._history, self._events = history, events
        self._all_requests = select_requests(prompts, correction_uris)
        self.requests = [request for request in self._all_requests if not request.abandoned]

    def find_request(self, session_id: str, seq: int, abandoned: bool = False) -> Prompt | None:
        """Return the last request before the message `seq`, or before its subagent started."""
        requests = self._all_requests if abandoned else self.requests
        if subagents := self._history.list_ancestry(session_id)[:-1]:
            count = bisect_right(requests, subagents[-1].started_at, key=lambda item: item.timestamp or 0)
        else:
            count = bisect_right(requests, seq, key=attrgetter("seq"))
        return requests[count - 1] if count else None

    def find_edit_request(self, edit: Edit) -> Prompt | None:
        return self.find_request(edit.session_id, edit.seq, edit.abandoned)

    def _compute_line_shares(self, edits: list[Edit]) -> dict[Prompt, float]:
        """Return each request's share of the lines in `edits`. Plans and scratch files do not count."""
        counts = Counter[Prompt]()
        for edit in [edit for edit in edits if not is_absolute_path(edit.file)] or edits:
            if request := self.find_request(edit.session_id, edit.seq):
                counts[request] += min(edit.lines_added or 1, MAX_COUNTED_LINES)
        return {request: counts[request] / counts.total() for request in sorted(counts)}

    def iter_commits(self) -> Iterator[LinkedCommit]:
        """Yield each commit, oldest first, with its edits and the request that it belongs to."""
        events = sorted(self._events, key=attrgetter("session_id", "seq"))
        by_session = [list(rows) for _, rows in groupby(events, attrgetter("session_id"))]
        pending: list[Edit] = []
        committed: list[Edit] = []
        shares: dict[Prompt, float] = {}
        previous_request = None
        for event in merge(*by_session, key=self._history.get_time):
            if isinstance(event, Edit):
                pending.append(event)
                continue
            current_request = self.find_request(event.session_id, event.seq)
            if event.temporary:
                yield LinkedCommit(event, current_request, [], False)
                continue
            if pending:
                committed = committed + pending if event.amended else pending
                shares = self._compute_line_shares(committed)
            is_split = not pending and not event.amended
            # After a new request, a commit without edits has changes that a command or the user made.
            if is_split and current_request != previous_request:
                shares = {}
            request = select_commit_request(event.subject or "", shares) or current_request
            yield LinkedCommit(event, request, committed, is_split)
            pending, previous_request = [], current_request
