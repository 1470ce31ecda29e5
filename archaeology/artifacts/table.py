"""The `artifacts` table of the whole archive. It is cached, and updated only for sessions that changed."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Struct

from archaeology.artifacts.listing import EXTRACTOR_VERSION, find_artifacts, is_listed
from archaeology.artifacts.models import Artifact, parse_kinds
from archaeology.filters import SearchFilters
from archaeology.progress import ProgressCallback
from archaeology.store.cache import CachedFile
from archaeology.store.models import SessionMetadata
from archaeology.store.schema import TIMESTAMP_TYPE, define_schema, from_numbers, to_table
from archaeology.store.snapshot import Snapshot
from archaeology.store.store import Store

CACHE_FILE_NAME = "artifacts.parquet"
_SUMMARIES_KEY = b"session_summaries"  # In the Parquet metadata.


class ArtifactRow(Struct, gc=False):
    """One artifact, with a column for each of the main parts."""

    session_id: str
    seq: int
    kind: str
    confirmed: bool | None
    uri: str
    timestamp: float | None
    project: str | None
    title: str | None
    derived: bool
    missing: str | None
    file: str | None
    text: str
    symptom: str | None
    cause: str | None
    change: str | None
    edit: str | None
    evidence: str | None
    context: str | None
    options: str | None
    choice: str | None
    reason: str | None
    verdict: str | None
    command: str | None
    attempt: str | None
    failure: str | None
    lesson: str | None
    block: str | None
    score: float


ARTIFACT_SCHEMA = define_schema(
    (pa.string(), "session_id"),
    (pa.int64(), "seq"),
    (pa.string(), "kind"),
    (pa.bool_(), "confirmed"),
    (pa.string(), "uri"),
    (TIMESTAMP_TYPE, "timestamp"),
    (pa.string(), "project title"),
    (pa.bool_(), "derived"),
    (pa.string(), "missing file text symptom cause change edit evidence context options choice reason"),
    (pa.string(), "verdict command attempt failure lesson block"),
    (pa.float64(), "score"),
)


class _SessionSummary(Struct):
    fingerprint: str
    locations: list[tuple[str, int]]  # The kind and seq of each artifact, even one without a row.


class _ArtifactIndex(NamedTuple):
    table: pa.Table
    summaries: dict[str, _SessionSummary]  # By session id.


def _build_row(metadata: SessionMetadata, artifact: Artifact) -> ArtifactRow:
    fields: dict[str, object] = {part.name: part.text for part in reversed(artifact.parts)}
    fields |= msgspec.structs.asdict(artifact)
    fields |= {"project": metadata.project, "title": metadata.title, "derived": metadata.derived}
    fields["timestamp"] = artifact.timestamp or metadata.ended_at
    return msgspec.convert({name: fields.get(name) for name in ArtifactRow.__struct_fields__}, ArtifactRow)


def _compute_fingerprint(metadata: SessionMetadata) -> str:
    """Return a value that changes whenever the session's rows would."""
    inputs = (
        EXTRACTOR_VERSION,
        metadata.revision,
        metadata.copied_messages,
        metadata.derived,
        metadata.project,
    )
    return " ".join(map(str, inputs))


def _decode_index(content: bytes | None) -> _ArtifactIndex:
    """Decode the cached `content`. Return an empty index if it is absent or has another schema."""
    empty_table = to_table([], ARTIFACT_SCHEMA)
    if content:
        with pq.ParquetFile(pa.BufferReader(content)) as file:
            table = file.read(use_threads=False)
        if table.schema.equals(empty_table.schema) and (encoded := table.schema.metadata.get(_SUMMARIES_KEY)):
            summaries = msgspec.json.decode(encoded, type=dict[str, _SessionSummary])
            return _ArtifactIndex(table.replace_schema_metadata(), summaries)
    return _ArtifactIndex(empty_table, {})


def _encode_index(index: _ArtifactIndex) -> bytes:
    table = index.table.replace_schema_metadata({_SUMMARIES_KEY: msgspec.json.encode(index.summaries)})
    pq.write_table(table, stream := pa.BufferOutputStream(), compression="zstd")
    return bytes(stream.getvalue())


def _update_index(
    snapshot: Snapshot, previous: _ArtifactIndex, progress: ProgressCallback | None
) -> _ArtifactIndex:
    """Return the index of `snapshot`, reusing the rows of unchanged sessions from `previous`."""
    fingerprints = {metadata.session_id: _compute_fingerprint(metadata) for metadata in snapshot.sessions}
    summaries = {
        session_id: summary
        for session_id, summary in previous.summaries.items()
        if fingerprints.get(session_id) == summary.fingerprint
    }
    is_current = [session_id in summaries for session_id in previous.table["session_id"].to_pylist()]
    stale_sessions = [metadata for metadata in snapshot.sessions if metadata.session_id not in summaries]
    rows: list[ArtifactRow] = []
    for completed_count, session in enumerate(snapshot.iter_sessions(stale_sessions), 1):
        metadata, session_id = session.metadata, session.metadata.session_id
        artifacts = find_artifacts(metadata, session.messages)
        rows += (
            _build_row(metadata, artifact) for artifact in artifacts if is_listed(artifact, metadata.messages)
        )
        locations: list[tuple[str, int]] = [(artifact.kind, artifact.seq) for artifact in artifacts]
        summaries[session_id] = _SessionSummary(fingerprints[session_id], locations)
        if progress:
            progress(completed_count, len(stale_sessions))
    current_rows = previous.table.take(from_numbers(np.flatnonzero(is_current)))
    return _ArtifactIndex(pa.concat_tables([current_rows, to_table(rows, ARTIFACT_SCHEMA)]), summaries)


def _load_index(store: Store, progress: ProgressCallback | None = None) -> _ArtifactIndex:
    def compute_content(previous_content: bytes | None) -> bytes:
        previous = _decode_index(previous_content)
        return _encode_index(
            store.read_snapshot(lambda snapshot: _update_index(snapshot, previous, progress))
        )

    keys = {"extractor": str(EXTRACTOR_VERSION), "archive": store.get_snapshot().version}
    return _decode_index(CachedFile(store, CACHE_FILE_NAME).read_or_compute(keys, compute_content))


def load_artifact_table(store: Store, progress: ProgressCallback | None = None) -> pa.Table:
    """Return a row for each artifact in `store`. Only sessions that changed since the last call are read."""
    return _load_index(store, progress).table


def restrict_to_kinds(store: Store, filters: SearchFilters, kinds: Sequence[str]) -> SearchFilters:
    """Return `filters` restricted to the sessions that have an artifact of one of `kinds`."""
    requested_kinds = parse_kinds(kinds)
    session_ids = {
        session_id
        for session_id, summary in _load_index(store).summaries.items()
        if any(kind in requested_kinds for kind, _ in summary.locations)
    }
    if filters.allowed_session_ids is not None:
        session_ids.intersection_update(filters.allowed_session_ids)
    return replace(filters, allowed_session_ids=session_ids)


def find_artifact_seqs(store: Store, session_id: str, kinds: Collection[str]) -> list[int]:
    """Return the seqs of the artifacts of `kinds` in the session `session_id`."""
    summary = _load_index(store).summaries.get(session_id)
    return [seq for kind, seq in summary.locations if kind in kinds] if summary else []
