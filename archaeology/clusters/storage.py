"""Saving the analysis as one immutable SQLite file, and reading its members in pages of bounded size."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec
from msgspec.structs import replace

from archaeology.clusters.models import (
    MAX_CITATIONS_PER_PAGE,
    MAX_EXCERPT_BYTES_PER_PAGE,
    NOISE_ID,
    Cluster,
    ClusteringParameters,
    Member,
)
from archaeology.errors import StoreError

ANALYSIS_VERSION = 2  # Increment when the method changes, to mark saved analyses as stale.
READ_ERRORS = (sqlite3.DatabaseError, msgspec.DecodeError, UnicodeDecodeError)  # A missing or damaged file.

_SCHEMA = """
pragma journal_mode = off;
create table summary (json blob);
create table members (cluster text, rank integer, score real, date text, json blob);
create index by_cluster on members (cluster, rank, score, date);
"""
_ORDER_CLAUSES = {
    "representative": "rank",
    "score_desc": "score desc, rank",
    "score_asc": "score, rank",
    "date_desc": "date desc, rank",
    "date_asc": "date, rank",
}
_MEMBER_DECODER = msgspec.json.Decoder(Member)
_ELLIPSIS = "…"


class AnalysisSummary(msgspec.Struct, kw_only=True):
    """Everything in an analysis except its members."""

    version: int = 1
    analyzed_at: str
    controls: ClusteringParameters
    clusters: list[Cluster]
    noise: Cluster

    @property
    def clusters_and_noise(self) -> list[Cluster]:
        return [*self.clusters, self.noise]


def write_analysis(
    path: Path, summary: AnalysisSummary, members_by_cluster_id: Mapping[str, Sequence[Member]]
) -> None:
    """Create the analysis file at `path`."""
    rows = (
        (
            cluster_id,
            member.representative_rank,
            member.outlier_score if cluster_id == NOISE_ID else member.probability,
            member.source_date,
            msgspec.json.encode(member),
        )
        for cluster_id, members in members_by_cluster_id.items()
        for member in members
    )
    try:
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.executescript(_SCHEMA)
            connection.execute("insert into summary values (?)", [msgspec.json.encode(summary)])
            connection.executemany("insert into members values (?, ?, ?, ?, ?)", rows)
    except sqlite3.Error as error:
        raise StoreError(f"The clusters could not be saved ({error}). Check the disk and rebuild.") from error


class AnalysisReader:
    """An open analysis file. Its constructor and methods raise `READ_ERRORS` if the file is damaged."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        (content,) = connection.execute("select json from summary").fetchone() or (b"",)
        self.summary = msgspec.json.decode(content, type=AnalysisSummary)

    def read_members(
        self, cluster_id: str, sort: str = "representative", limit: int = -1, offset: int = 0
    ) -> list[Member]:
        """Return `limit` members of `cluster_id` in `sort` order, from `offset`. A limit of -1 means all."""
        order_clause = _ORDER_CLAUSES[sort]
        statement = f"select json from members where cluster = ? order by {order_clause} limit ? offset ?"
        rows = self._connection.execute(statement, [cluster_id, limit, offset])
        return [_MEMBER_DECODER.decode(content) for (content,) in rows]


@contextmanager
def open_analysis(path: Path) -> Iterator[AnalysisReader]:
    """Yield a reader of the current file at `path`, which stays valid if a rebuild replaces the file."""
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable=1", uri=True)) as connection:
        yield AnalysisReader(connection)


def truncate_utf8(text: str, max_bytes: int) -> str:
    """Return `text` in at most `max_bytes` of UTF-8, ending with an ellipsis if it is truncated."""
    encoded = text.encode()
    if len(encoded) <= max_bytes:
        return text
    return encoded[: max_bytes - len(_ELLIPSIS.encode())].decode(errors="ignore").rstrip() + _ELLIPSIS


def allocate_fair_shares(demands: Sequence[int], budget: int) -> list[int]:
    """Divide `budget` among `demands` by max-min fairness: what small demands leave goes to larger ones."""
    shares = [0] * len(demands)
    # Among equal demands, the last one allocated gets the remainder, so the lowest index is allocated last.
    order = sorted(range(len(demands)), key=lambda index: (demands[index], -index))
    for allocated_count, index in enumerate(order):
        shares[index] = min(demands[index], budget // (len(demands) - allocated_count))
        budget -= shares[index]
    return shares


def truncate_page(members: Sequence[Member]) -> list[Member]:
    """Return `members` with their text and citations truncated to the limits of one page."""
    byte_counts = [len(member.text.encode()) for member in members]
    byte_limits = allocate_fair_shares(byte_counts, MAX_EXCERPT_BYTES_PER_PAGE)
    citation_counts = [len(member.citations) for member in members]
    citation_limits = allocate_fair_shares(citation_counts, MAX_CITATIONS_PER_PAGE)
    return [
        replace(
            member,
            text=(text := truncate_utf8(member.text, byte_limit)),
            truncated=member.truncated or text != member.text,
            citations=member.citations[:citation_limit],
        )
        for member, byte_limit, citation_limit in zip(members, byte_limits, citation_limits, strict=True)
    ]
