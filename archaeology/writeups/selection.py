"""Finding the sessions that a write-up quotes, from a query, named sessions, a commit or an error."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq

from archaeology.artifacts.extractor import extract_answer
from archaeology.artifacts.listing import find_artifacts
from archaeology.artifacts.models import ArtifactKind
from archaeology.artifacts.passages import Passage, Window
from archaeology.errors import InputError
from archaeology.events.error_outcomes import NON_FAILURE_CATEGORIES
from archaeology.events.error_signatures import build_signature
from archaeology.events.tables import WorkTables
from archaeology.filters import SearchFilters, normalize_names
from archaeology.ranking.ranker import Ranker, SessionMatch
from archaeology.ranking.snippets import PassageMatch
from archaeology.search.passages import PassageType
from archaeology.store.models import CITATION_SCHEME, SessionMetadata
from archaeology.store.selection import select_sessions
from archaeology.store.snapshot import Snapshot
from archaeology.writeups.evidence import Event, Evidence

MAX_SESSIONS, MAX_RELATED_SESSIONS = 10, 3
MAX_DERIVED_QUERY_LENGTH = 200
MIN_RELATED_SCORE_RATIO = 0.6  # To the score of the primary session.
SHA_PATTERN = re.compile(r"[0-9a-f]{7,64}")
SIGNATURE_PLACEHOLDER = re.compile(r"<(?:path|url|id)>")


class Failure(NamedTuple):
    """A row of the `errors` table."""

    session_id: str
    seq: int
    signature: str
    message: str
    resolved: bool
    category: str


class _Commit(NamedTuple):
    session_id: str
    seq: int
    sha: str | None
    inferred_sha: str | None
    subject: str | None


class NoEvidenceError(Exception):
    """No session can be quoted. The message becomes `Draft.reason`."""


def _resolve_named_sessions(snapshot: Snapshot, filters: SearchFilters) -> list[SessionMetadata]:
    """Return the sessions in `filters.sessions` that pass the other filters and are not derived."""
    session_ids = []
    for name in normalize_names(filters.sessions):
        session_ids += snapshot.resolve_session_ids(name) or [snapshot.get_session(name).session_id]
    is_selected = select_sessions(snapshot, filters)
    sessions = [
        snapshot.get_session(session_id)
        for session_id in dict.fromkeys(session_ids)
        if is_selected[snapshot.row_by_session_id[session_id]]
    ]
    if not sessions:
        raise NoEvidenceError("The filters leave none of the named sessions.")
    if all(metadata.derived for metadata in sessions):
        raise NoEvidenceError("The named sessions are derived from others, so they are not evidence.")
    return [metadata for metadata in sessions if not metadata.derived]


class Selection:
    """The sessions that pass `filters`, as evidence for an answer of `kind`."""

    def __init__(
        self,
        snapshot: Snapshot,
        ranker: Ranker,
        tables: WorkTables,
        filters: SearchFilters,
        kind: ArtifactKind,
    ) -> None:
        self.snapshot, self._ranker, self._tables, self._kind = snapshot, ranker, tables, kind
        self.named = [] if filters.sessions is None else _resolve_named_sessions(snapshot, filters)
        is_allowed = select_sessions(snapshot, filters) & ~snapshot.get_column("derived").astype(bool)
        self._session_ids = set(snapshot.get_column("session_id")[is_allowed])
        self._filters = replace(filters, allowed_session_ids=self._session_ids)
        self.matches: list[SessionMatch] = []
        self._evidence: dict[str, Evidence | None] = {}

    def _read_table[Row: (Failure, _Commit)](self, name: str, row_type: type[Row]) -> list[Row]:
        """Return the rows of the work table `name` in the selected sessions, oldest session first."""
        with pq.ParquetFile(self._tables.update([name])[name].path) as file:
            columns = file.read(row_type._fields, use_threads=False).to_pydict()
        rows = (
            row
            for row in map(row_type._make, zip(*columns.values(), strict=True))
            if row.seq is not None and row.session_id in self._session_ids
        )
        sessions = {session_id: self.snapshot.get_session(session_id) for session_id in self._session_ids}
        return sorted(
            (row for row in rows if row.seq >= sessions[row.session_id].copied_messages),
            key=lambda row: (sessions[row.session_id].started_at, row.session_id, row.seq),
        )

    @cached_property
    def failures(self) -> list[Failure]:
        """The failed calls that have a signature. The first use builds the `errors` table."""
        rows = self._read_table("errors", Failure)
        return [row for row in rows if row.signature and row.category not in NON_FAILURE_CATEGORIES]

    def read_event(self, role: str, session_id: str, seq: int, text: str, language: str = "") -> Event:
        """Return the event that quotes `text` from the call or result at `seq`."""
        metadata = self.snapshot.get_session(session_id)
        window = Window(session_id, self.snapshot.read_messages(metadata, seq, seq + 1), seq)
        return Event(role, Passage(0, 0, text, language), window, metadata)

    def _score_match(self, match: SessionMatch, seqs: range | None = None) -> Evidence | None:
        """Return the evidence of `match` within `seqs`, or None if it has no passage to quote."""
        scored = extract_answer(self._ranker.store, match)
        window, candidates = scored.window, scored.candidates
        is_saved_draft = any(m.kind == "note" and CITATION_SCHEME in m.text for m in window.messages)
        if is_saved_draft or not candidates.passages:
            return None
        seqs = seqs or range(match.metadata.copied_messages, match.metadata.messages)
        candidate_seqs = candidates.indexes + window.first_seq
        is_allowed = (candidate_seqs >= seqs.start) & (candidate_seqs < seqs.stop)
        if not is_allowed.any():
            return None
        if not is_allowed.all():
            scored.probabilities = np.where(is_allowed, scored.probabilities, 0)
        return Evidence(match, scored, self._kind)

    def get_evidence(self, match: SessionMatch) -> Evidence | None:
        if (session_id := match.metadata.session_id) not in self._evidence:
            self._evidence[session_id] = self._score_match(match)
        return self._evidence[session_id]

    def _score_location(
        self, session_id: str, seq: int, query: str, seqs: range | None = None
    ) -> Evidence | None:
        """Return the evidence around the message at `seq`, which `query` describes, within `seqs`."""
        filters = SearchFilters(allowed_session_ids={session_id})
        for match in self._ranker.rank_sessions(query[:MAX_DERIVED_QUERY_LENGTH], 1, filters).matches:
            location = PassageMatch(seq, 0, PassageType.REPLY, match.passage_matches[0].score)
            others = [other for other in match.passage_matches if seqs is None or other.seq in seqs]
            self._evidence[session_id] = self._score_match(
                replace(match, passage_matches=[location, *others]), seqs
            )
        return self._evidence.get(session_id)

    def _score_session(self, metadata: SessionMetadata) -> Evidence | None:
        """Return the evidence around the first artifact of the requested kind, preferring confirmed ones."""
        if metadata.session_id in self._evidence:
            return self._evidence[metadata.session_id]
        artifacts = find_artifacts(metadata, self.snapshot.read_messages(metadata))
        if not artifacts:
            return self._score_location(metadata.session_id, metadata.copied_messages, metadata.title or "")
        best = max(artifacts, key=lambda artifact: (artifact.kind == self._kind, bool(artifact.confirmed)))
        return self._score_location(metadata.session_id, best.seq, best.parts[0].text)

    def find_commit(self, sha: str) -> Evidence | None:
        """Return the evidence for the work between the commit `sha` and the previous commit."""
        if not SHA_PATTERN.fullmatch(sha := sha.strip().lower()):
            raise InputError(f"commit must be a SHA of at least 7 hexadecimal digits, not {sha!r}.")
        commits = self._read_table("commits", _Commit)
        for commit in commits:
            known = commit.sha or commit.inferred_sha
            if known and (known.startswith(sha) or sha.startswith(known)):
                earlier = [c.seq for c in commits if c.session_id == commit.session_id and c.seq < commit.seq]
                seqs = range(max(earlier, default=-1) + 1, commit.seq + 1)
                return self._score_location(commit.session_id, commit.seq, commit.subject or known, seqs)
        return None

    def find_error(self, error: str) -> Evidence | None:
        """Return the evidence for the first resolved failure with the signature `error`, else the first."""
        signatures = (error.strip(), build_signature(error))
        failures = [failure for failure in self.failures if failure.signature in signatures]
        if not failures:
            return None
        first = max(failures, key=lambda failure: failure.resolved)
        self.matches = self._ranker.rank_sessions(first.message, MAX_SESSIONS, self._filters).matches
        self.matches = [match for match in self.matches if match.confident]
        return self._score_location(first.session_id, first.seq, first.message)

    def find_query(self, query: str) -> Evidence | None:
        """Return the evidence of the first confident hit for `query`, or else of a named session."""
        if query.strip():
            matches = self._ranker.rank_sessions(query, MAX_SESSIONS, self._filters).matches
            self.matches = [match for match in matches if match.confident or self.named]
        evidence = next(filter(None, map(self.get_evidence, self.matches)), None)
        return evidence or next(filter(None, map(self._score_session, self.named)), None)

    def iter_related(self, primary: Evidence, start: float, stop: float) -> Iterator[Evidence]:
        """Yield the other named sessions or close hits of the project that started from `start` to `stop`."""
        own = primary.metadata
        matches = [
            match
            for match in self.matches
            if match.metadata.session_id != own.session_id and start <= match.metadata.started_at <= stop
            if self.named
            or (
                (match.metadata.repository or match.metadata.project) == (own.repository or own.project)
                and match.score >= MIN_RELATED_SCORE_RATIO * primary.match.score
            )
        ]
        yield from filter(
            None, map(self.get_evidence, matches if self.named else matches[:MAX_RELATED_SESSIONS])
        )
        matched_ids = {own.session_id, *(match.metadata.session_id for match in self.matches)}
        others = (m for m in self.named if m.session_id not in matched_ids and start <= m.started_at <= stop)
        yield from filter(None, map(self._score_session, others))
