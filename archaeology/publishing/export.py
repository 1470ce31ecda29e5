"""`publish`: exporting selected sessions as a SQLite file and metadata that plain Datasette serves."""

import sqlite3
import zlib
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import yaml

from archaeology.clusters.analysis import Clusters
from archaeology.clusters.models import Cluster, Member
from archaeology.dates import format_local_day
from archaeology.errors import InputError, StoreError
from archaeology.files import PathLike
from archaeology.filters import SearchFilters
from archaeology.progress import ProgressCallback
from archaeology.publishing.database import (
    DATABASE_FILE_NAME,
    METADATA_FILE_NAME,
    Tables,
    drop_other_tables,
    load_datasette_metadata,
    open_for_writing,
    open_read_only,
    replace_rows,
)
from archaeology.publishing.sanitize import Sanitizer
from archaeology.publishing.staging import create_staging_directory, delete_unfinished_files, install_file
from archaeology.publishing.tables import (
    build_cluster_tables,
    iter_artifact_rows,
    iter_message_rows,
    iter_session_rows,
)
from archaeology.publishing.work_tables import build_work_tables, remove_transcript_text
from archaeology.ranking.ranker import Ranker
from archaeology.store.citations import parse_citation
from archaeology.store.deletion import require_completed_erasure
from archaeology.store.models import SessionMetadata
from archaeology.store.remasking import needs_remasking, remask_store
from archaeology.store.selection import select_sessions, validate_projects
from archaeology.store.snapshot import Snapshot
from archaeology.store.store import RetryReadError, Store

DEFAULT_TOP = 20
MIN_RELATIVE_SCORE = 0.7  # A fraction of the best hit's score.
APPLICATION_ID = int.from_bytes(b"dig!")  # SQLite's header field for the program that created a file.
# The CRC-32 of each metadata file that version 0.1.0 can write. They have no checksum line.
UNMARKED_METADATA_CHECKSUMS = frozenset({0x43ADDBA3, 0x0C02A570, 0xF250C82E, 0xE882119B})


@dataclass(frozen=True)
class Publication:
    """The two files that `publish` wrote, and a summary of their content, as it is published."""

    database: Path
    metadata: Path
    rows: dict[str, int]  # Row counts, by table.
    titles: dict[str, str | None]  # By session id.
    projects: list[str]
    first_date: str
    last_date: str
    transcripts: bool


def _select_published_sessions(
    ranker: Ranker, query: str, top: int, filters: SearchFilters, everything: bool
) -> list[SessionMetadata]:
    has_query = bool(query.strip())
    if everything == (has_query or filters.restricts_catalog):
        raise InputError(
            "--everything takes no query or filter. Give one or the other."
            if everything
            else "Say what to publish: -q, --project, --corpus, --source, --session, dates or --everything."
        )
    validate_projects(ranker.store.get_snapshot(), filters)
    if has_query:
        # Publishing cannot be undone, so a session that is only the next best hit is excluded.
        matches = [match for match in ranker.rank_sessions(query, top, filters).matches if match.confident]
        sessions = [
            match.metadata for match in matches if match.score >= MIN_RELATIVE_SCORE * matches[0].score
        ]
    elif filters.exclude or filters.require_all or filters.preset:
        raise InputError("--not, --all and --preset apply to a search. Give its text with -q.")
    else:
        snapshot = ranker.store.get_snapshot()
        sessions = list(compress(snapshot.sessions, select_sessions(snapshot, filters)))
    if not sessions:
        criterion = "matches the query well" if has_query else "passes the filters"
        raise InputError(
            f"No session {criterion}, so nothing was published. Try a search with the same options."
        )
    return sessions


def _add_checksum_line(metadata_yaml: bytes) -> bytes:
    return b"# Written by `archaeology publish`. Checksum: %08x\n%b" % (
        zlib.crc32(metadata_yaml),
        metadata_yaml,
    )


def _is_published_metadata(content: bytes) -> bool:
    content = content.replace(b"\r\n", b"\n")  # Git may have converted the line endings.
    has_valid_checksum = content == _add_checksum_line(content.partition(b"\n")[2])
    return has_valid_checksum or zlib.crc32(content) in UNMARKED_METADATA_CHECKSUMS


def _is_published_database(path: Path) -> bool:
    with suppress(sqlite3.Error), closing(open_read_only(path)) as connection:
        return bool(connection.execute("pragma application_id").fetchone()[0] == APPLICATION_ID)
    return False


def _prepare_output_directory(store: Store, output_directory: Path) -> None:
    """Delete unfinished files, and raise unless each output file is missing or as `publish` wrote it.

    Each file identifies itself, so a kill between their replacements does not block the next run.
    """
    if output_directory.resolve().is_relative_to(store.path):
        raise InputError(f"{output_directory} is inside the store. Name a directory outside it.")
    if output_directory.exists() and not output_directory.is_dir():
        raise StoreError(f"{output_directory} is a file. Name a directory to publish into.")
    database_path = output_directory / DATABASE_FILE_NAME
    metadata_path = output_directory / METADATA_FILE_NAME
    for path in (database_path, metadata_path):
        delete_unfinished_files(store, path)
    if database_path.exists() and not _is_published_database(database_path):
        raise StoreError(f"{database_path} was not written by `publish`. Move it, or name another directory.")
    if metadata_path.exists() and not _is_published_metadata(metadata_path.read_bytes()):
        raise StoreError(
            f"{metadata_path} was edited, or not written by `publish`. Move it, or name another directory."
        )


def _select_clusters(
    store: Store, session_ids: set[str], is_entire_archive: bool
) -> list[tuple[Cluster, list[Member]]]:
    """Return the clusters that lie within `session_ids`. A label and counts reflect all their sessions."""
    selected = []
    for cluster, members in Clusters(store).list_with_members():
        cited_ids = {parse_citation(uri)[0] for member in members for uri in member.citations}
        # A member cites only some of its duplicates, and the others may be in any session.
        if cited_ids <= session_ids and (is_entire_archive or len(cited_ids) >= cluster.sessions):
            selected.append((cluster, members))
    return selected


def _build_published_tables(
    store: Store,
    cache_store: Store,
    snapshot: Snapshot,
    session_ids: set[str],
    transcripts: bool,
    progress: ProgressCallback | None,
) -> Tables:
    sessions = [metadata for metadata in snapshot.sessions if metadata.session_id in session_ids]
    clusters = _select_clusters(store, session_ids, is_entire_archive=len(sessions) == len(snapshot))
    artifacts = list(iter_artifact_rows(store, progress, session_ids))
    work_tables = build_work_tables(store, cache_store, session_ids, progress)
    return {
        "sessions": (
            row if row["parent_id"] in session_ids else {**row, "parent_id": None}
            for row in iter_session_rows(sessions)
        ),
        "artifacts": artifacts,
        **(work_tables if transcripts else remove_transcript_text(work_tables, artifacts)),
        **(build_cluster_tables(clusters) if clusters else {}),
        **({"messages": iter_message_rows(snapshot, sessions, progress)} if transcripts else {}),
    }


def _write_files(directory: Path, tables: Tables, sanitizer: Sanitizer) -> dict[str, int]:
    """Write the database and its metadata in `directory`, and return the row count of each of `tables`."""
    metadata_yaml = yaml.safe_dump(load_datasette_metadata(tables), sort_keys=False, allow_unicode=True)
    (directory / METADATA_FILE_NAME).write_bytes(_add_checksum_line(metadata_yaml.encode()))
    with open_for_writing(directory / DATABASE_FILE_NAME) as connection:
        connection.execute(f"pragma application_id = {APPLICATION_ID}")
        drop_other_tables(connection, tables)
        return {
            name: replace_rows(connection, name, rows, sanitizer.sanitize_cell)
            for name, rows in tables.items()
        }


def publish(
    ranker: Ranker,
    output_directory: PathLike,
    query: str,
    filters: SearchFilters,
    *,
    top: int = DEFAULT_TOP,
    everything: bool = False,
    transcripts: bool = False,
    progress: ProgressCallback | None = None,
) -> Publication:
    """Write the selected sessions, with their artifacts, work tables and clusters, to `output_directory`.

    Select them with `filters`, with `query` (the confident matches among the `top` hits of `ranker`) or
    with `everything`. `transcripts` adds their messages. `progress` receives completed and total counts.
    """
    store, directory = ranker.store, Path(output_directory).expanduser()
    if needs_remasking(store) and not store.writable:
        raise StoreError(
            f"{store.path} is read-only and was masked by an earlier version, which missed some secrets. "
            "Publish from a writable copy: `archaeology merge STORE --store COPY`."
        )
    require_completed_erasure(store)
    remask_store(store)

    def export_snapshot(snapshot: Snapshot) -> Publication:
        sessions = _select_published_sessions(ranker, query, top, filters, everything)
        _prepare_output_directory(store, directory)
        session_ids, sanitizer = {metadata.session_id for metadata in sessions}, Sanitizer(sessions)
        with create_staging_directory(store) as staging_directory:
            if store.get_snapshot() is not snapshot:
                raise RetryReadError  # A `forget` that has just ended did not delete `staging_directory`.
            cache_store = store if store.writable else Store(staging_directory / "store")
            tables = _build_published_tables(store, cache_store, snapshot, session_ids, transcripts, progress)
            row_counts = _write_files(staging_directory, tables, sanitizer)
            for name in (DATABASE_FILE_NAME, METADATA_FILE_NAME):
                install_file(staging_directory / name, directory / name)
        projects = [metadata.project for metadata in sessions if metadata.project]
        return Publication(
            database=directory / DATABASE_FILE_NAME,
            metadata=directory / METADATA_FILE_NAME,
            rows=row_counts,
            titles=sanitizer.anonymize_value(
                "", {metadata.session_id: metadata.title for metadata in sessions}
            ),
            projects=sorted(set(sanitizer.anonymize_value("projects", projects))),
            first_date=format_local_day(min(metadata.started_at for metadata in sessions)),
            last_date=format_local_day(max(metadata.ended_at for metadata in sessions)),
            transcripts=transcripts,
        )

    return store.read_snapshot(export_snapshot)
