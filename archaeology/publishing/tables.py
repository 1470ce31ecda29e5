"""The rows of each table in `schema.sql`."""

from collections.abc import Iterator, Sequence, Set
from typing import Any

import numpy as np
from msgspec.structs import asdict

from archaeology.artifacts.recurrence import add_recurrence_columns
from archaeology.artifacts.table import load_artifact_table
from archaeology.clusters.models import Cluster, Member
from archaeology.dates import format_utc_time
from archaeology.events.error_signatures import find_error_signature
from archaeology.memory.memo import read_all_searches
from archaeology.progress import ProgressCallback
from archaeology.publishing.database import Row, Tables
from archaeology.store.citations import format_citation
from archaeology.store.models import SessionMetadata
from archaeology.store.schema import from_numbers, to_python_values
from archaeology.store.snapshot import Snapshot
from archaeology.store.store import Store
from archaeology.tuning.labels import list_stored_labels
from archaeology.tuning.reports import read_reports


def _format_time_columns(row: dict[str, Any], *columns: str) -> dict[str, Any]:
    return row | {column: format_utc_time(row[column]) for column in columns if row[column] is not None}


def iter_session_rows(sessions: Sequence[SessionMetadata]) -> Iterator[Row]:
    return (_format_time_columns(asdict(metadata), "started_at", "ended_at") for metadata in sessions)


def iter_message_rows(
    snapshot: Snapshot, sessions: Sequence[SessionMetadata], progress: ProgressCallback | None
) -> Iterator[Row]:
    for completed_count, session in enumerate(snapshot.iter_sessions(sessions)):
        if progress:
            progress(completed_count, len(sessions))
        session_id = session.metadata.session_id
        for seq, message in enumerate(session.messages):
            location = {"session_id": session_id, "seq": seq, "uri": format_citation(session_id, message.key)}
            yield _format_time_columns(asdict(message) | location, "timestamp")


def iter_artifact_rows(
    store: Store, progress: ProgressCallback | None, session_ids: Set[str] | None = None
) -> Iterator[Row]:
    """Yield the artifacts of `session_ids`, or of every session. Recurrences count only those sessions."""
    table = load_artifact_table(store, progress)
    if session_ids is not None:
        is_selected = [session_id in session_ids for session_id in to_python_values(table["session_id"])]
        table = table.take(from_numbers(np.flatnonzero(is_selected)))
    table = add_recurrence_columns(table, store)
    for cells in zip(*map(to_python_values, table.columns), strict=True):
        row = dict(zip(table.column_names, cells, strict=True))
        error = find_error_signature(row["symptom"], row["failure"], row["context"])
        yield _format_time_columns(row, "timestamp") | {"error": error}


def build_archive_tables(store: Store, progress: ProgressCallback | None) -> Tables:
    return {
        "sessions": iter_session_rows(store.get_snapshot().sessions),
        "artifacts": iter_artifact_rows(store, progress),
    }


def build_cluster_tables(clusters: Sequence[tuple[Cluster, list[Member]]]) -> Tables:
    return {
        "clusters": (asdict(cluster) for cluster, _ in clusters),
        "members": (
            asdict(member) | {"cluster_id": cluster.id} for cluster, members in clusters for member in members
        ),
    }


def build_memo_tables(store: Store) -> Tables:
    searches = read_all_searches(store)
    return {
        "searches": (
            {name: getattr(search, name) for name in ("id", "query", "memo", "number", "filters")}
            | {"time": format_utc_time(search.time.timestamp()), "top": search.limit}
            | {"results": len(search.results), "opened": len(search.opened)}
            for search in searches
        ),
        "hits": (
            asdict(hit) | {"search_id": search.id, "rank": rank, "opened": hit.session_id in search.opened}
            for search in searches
            for rank, hit in enumerate(search.results, 1)
        ),
    }


def build_tuning_tables(store: Store) -> Tables:
    label_rows = (
        label | {"session_id": session_id}
        for label in list_stored_labels(store)
        for session_id in label["relevant"]
    )
    return {"labels": label_rows, "tuning_reports": read_reports(store)}
