"""The tables that assign a report's commits, pull requests and edits to its requests."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
from duckdb import DuckDBPyConnection

from archaeology.events.history import LinkedCommit, Timeline, WorkHistory
from archaeology.store.schema import build_array

_LINK_COLUMNS = {"uri": pa.string(), "request_uri": pa.string()}


def _register_rows(
    connection: DuckDBPyConnection,
    name: str,
    types: Mapping[str, pa.DataType],
    rows: Collection[tuple[Any, ...]],
) -> None:
    columns = {
        column: build_array([row[index] for row in rows], types[column]) for index, column in enumerate(types)
    }
    connection.register(name, pa.table(columns))


def _iter_follow_ups(
    timeline: Timeline, commits: Sequence[LinkedCommit], reported_uris: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Yield the URIs of each later request with edits in a reported commit, and of that commit's request."""
    committed_requests = {linked.request for linked in commits}
    for commit, request, edits, is_split in commits:
        if request and not is_split and commit.uri in reported_uris:
            for other in {timeline.find_request(edit.session_id, edit.seq) for edit in edits}:
                if other and other.seq > request.seq and other not in committed_requests:
                    yield other.uri, request.uri


def register_attributions(connection: DuckDBPyConnection, history: WorkHistory) -> None:
    """Register the tables of requests, and those that link commits, edits and pull requests to them."""

    def fetch_rows(query: str) -> list[tuple[Any, ...]]:
        return connection.execute(query).fetchall()

    timelines = history.read_timelines(key for (key,) in fetch_rows("select session_id from scope"))
    reported_uris = {
        uri for (uri,) in fetch_rows("select uri from scope_commits where in_report(session_id, timestamp)")
    }
    commits = {
        timeline: [linked for linked in timeline.iter_commits() if not linked.commit.temporary]
        for timeline in set(timelines.values())
    }
    request_rows, commit_rows = [], []
    follow_ups: dict[str, str] = {}
    for timeline, linked_commits in commits.items():
        request_rows += [(item.uri, item.text, not index) for index, item in enumerate(timeline.requests)]
        commit_rows += [
            (commit.uri, request.uri, commit.commit_number)
            for commit, request, *_ in linked_commits
            if request
        ]
        follow_ups |= dict(_iter_follow_ups(timeline, linked_commits, reported_uris))

    edit_rows = [
        (uri, follow_ups.get(request.uri, request.uri))
        for key, seq, uri in fetch_rows("select distinct session_id, seq, uri from scope_edits")
        if (request := timelines[key].find_request(key, seq))
    ]
    # A pull request belongs to the request of the commit before it.
    pull_request_rows = []
    for key, seq, uri, timestamp in fetch_rows(
        "select distinct session_id, seq, uri, epoch(timestamp) from scope_pull_requests"
    ):
        earlier = [
            request
            for commit, request, *_ in commits[timelines[key]]
            if (commit.seq <= seq if commit.session_id == key else history.get_time(commit) <= timestamp)
        ]
        if request := earlier[-1] if earlier else timelines[key].find_request(key, seq):
            pull_request_rows.append((uri, request.uri))

    # A prompt such as "reword the subject" only ships the work of another request.
    shipping_rows = [
        (request.uri,)
        for key, seq in fetch_rows(
            "select session_id, seq from scope_commits union select session_id, seq from scope_pull_requests"
        )
        if (request := timelines[key].find_request(key, seq))
    ]

    _register_rows(connection, "shipping_prompts", {"uri": pa.string()}, shipping_rows)
    request_columns = {"uri": pa.string(), "request": pa.string(), "is_opening": pa.bool_()}
    _register_rows(connection, "request_prompts", request_columns, request_rows)
    _register_rows(connection, "commit_requests", _LINK_COLUMNS | {"commit_number": pa.int64()}, commit_rows)
    _register_rows(connection, "follow_ups", _LINK_COLUMNS, follow_ups.items())
    _register_rows(connection, "edit_requests", _LINK_COLUMNS, edit_rows)
    _register_rows(connection, "pull_request_requests", _LINK_COLUMNS, pull_request_rows)
