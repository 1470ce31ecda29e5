"""Forgetting sessions: erasing their text from every file of a store."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy

from msgspec import Struct, field

from archaeology.errors import InputError, StoreError
from archaeology.files import TEMPORARY_SUFFIX, flush_to_disk
from archaeology.filters import SearchFilters
from archaeology.store.forks import get_ancestor_ids
from archaeology.store.identity import compute_digest
from archaeology.store.models import SessionMetadata, StoredSession, sort_by_storage_order
from archaeology.store.recovery import adopt_stray_partitions
from archaeology.store.redaction import JournalRedactor, drop_exhausted_sources
from archaeology.store.selection import select_sessions, validate_projects
from archaeology.store.store import FINGERPRINTS_FILE, PENDING_ERASURE_FILE, Store
from archaeology.store.sweeping import find_stray_partitions, sweep_store
from archaeology.store.tombstone_file import TombstoneFile, read_tombstone_file, write_tombstone_file
from archaeology.store.tombstones import Tombstones, create_record, has_permanent_id
from archaeology.store.transaction import Transaction, open_transaction


class Erasure(Struct, omit_defaults=True):
    """The result of `forget`."""

    forgotten: list[str]  # Session ids.
    copies: dict[str, int] = field(default_factory=dict)  # The messages erased from each other session.
    similar: list[str] = field(default_factory=list)  # Sessions that stay, and resemble a forgotten one.
    dropped_sources: list[str] = field(default_factory=list)  # Locations that are no longer remembered.


class _PendingErasure(Struct):
    """The write-ahead record of a confirmed `forget`, from which any later command completes it."""

    session_digests: set[str]  # Of the ids of the sessions to erase.
    imported_ids: set[str] = field(default_factory=set)  # Of tombstones whose copies are to be erased too.
    selection: str = ""  # The digest of the filters.
    is_by_project: bool = False


def _compute_selection_digest(filters: SearchFilters) -> str:
    return compute_digest(filters.to_arguments())


def _add_subagents(selected: Iterable[str], sessions: Mapping[str, SessionMetadata]) -> list[SessionMetadata]:
    session_ids = set(selected)
    while (
        subagent_ids := {key for key, item in sessions.items() if item.parent_id in session_ids} - session_ids
    ):
        session_ids |= subagent_ids
    return [metadata for metadata in sessions.values() if metadata.session_id in session_ids]


def _select_sessions(store: Store, filters: SearchFilters) -> list[SessionMetadata]:
    """Return the sessions that pass `filters`, with their subagents."""
    if not filters.restricts_catalog:
        raise InputError("forget requires a filter. Select a session, project, corpus, source or date range.")
    snapshot, tombstone_file = store.get_snapshot(), read_tombstone_file(store)
    session_ids = snapshot.get_column("session_id")[select_sessions(snapshot, filters)]
    selections = {record.selection for record in tombstone_file.active.values()}
    if not len(session_ids) and _compute_selection_digest(filters) in selections:
        return []  # This is a rerun, so its names no longer resolve.
    validate_projects(snapshot, filters)
    for reference in filters.sessions or ():
        if not snapshot.resolve_session_ids(reference) and not tombstone_file.resolve_reference(reference):
            snapshot.get_session(reference)  # Raises InputError.
    return _add_subagents(session_ids, {metadata.session_id: metadata for metadata in snapshot.sessions})


def _delete_temporary_files(store: Store) -> None:
    """Delete the files that killed writers left, which are earlier versions of the store's files."""
    for pattern in (f".*{TEMPORARY_SUFFIX}", f"*/.*{TEMPORARY_SUFFIX}"):
        for path in store.path.glob(pattern):
            if path.is_file():
                path.unlink(missing_ok=True)


def _iter_current_sessions(
    transaction: Transaction, sessions: Iterable[SessionMetadata]
) -> Iterator[StoredSession]:
    session_ids = [metadata.session_id for metadata in sort_by_storage_order(sessions)]
    return filter(None, map(transaction.get_session, session_ids))


def _erase_sessions(store: Store, transaction: Transaction, pending: _PendingErasure) -> Erasure:
    """Remove the `pending` sessions and their copies from `transaction`, and rewrite the other files."""
    lineage = dict(transaction.sessions)
    selected = _add_subagents(
        (key for key in lineage if compute_digest(key) in pending.session_digests), lineage
    )
    erasure = Erasure([metadata.session_id for metadata in selected])
    if not (selected or pending.imported_ids):
        return erasure
    tombstone_file, redactor = read_tombstone_file(store), JournalRedactor(store)
    imported = {key: item for key, item in tombstone_file.active.items() if key in pending.imported_ids}
    added = TombstoneFile(imported, retained=tombstone_file.retained if imported else set())
    for session in _iter_current_sessions(transaction, selected):
        key = compute_digest(session.metadata.session_id)
        added.tombstones[key] = create_record(session, tombstone_file.tombstones.get(key))
        added.tombstones[key].selection = pending.selection
        redactor.add_erased_session(session)
        transaction.remove_session(session.metadata.session_id)
    tombstones, removed = Tombstones(added), list(selected)
    for session in _iter_current_sessions(transaction, transaction.sessions.values()):
        metadata = session.metadata
        original = StoredSession(copy(metadata), session.messages, session.retired)
        has_copies = tombstones.remove_forgotten_messages(session, get_ancestor_ids(metadata, lineage))
        has_forgotten_origin = tombstones.anonymize_origin(metadata)
        if has_copies:
            erasure.copies[metadata.session_id] = len(original.messages) - len(session.messages)
            redactor.add_erased_session(original)
            if session.messages:
                transaction.put_session(session)
            else:
                transaction.remove_session(metadata.session_id)
                removed.append(metadata)
        elif has_forgotten_origin:
            transaction.put_session(session)
        elif not has_permanent_id(metadata) and tombstones.contains_session(session):
            erasure.similar.append(metadata.session_id)
    tombstone_file.tombstones |= added.tombstones
    tombstone_file.retained -= set(map(compute_digest, (*erasure.forgotten, *erasure.copies)))
    tombstone_file.retained |= set(map(compute_digest, erasure.similar))
    # These precede the commit, because a later run can repeat them only while the sessions are archived.
    write_tombstone_file(store, tombstone_file)
    remaining = list(transaction.sessions.values())
    redactor.redact_journals(remaining, _iter_current_sessions(transaction, remaining))
    dropped_sources = drop_exhausted_sources(store, removed, remaining, pending.is_by_project)
    erasure.dropped_sources = [source.location for source in dropped_sources]
    store.delete_text_copies()
    return erasure


def _complete_erasure(store: Store, pending: _PendingErasure) -> Erasure:
    """Perform every step of `pending`, each of which can be repeated. Hold the lock."""
    with open_transaction(store) as transaction:
        adopt_stray_partitions(store, transaction)
        erasure = _erase_sessions(store, transaction, pending)
    store.delete_text_copies()  # A reader may have rebuilt a derived file before the commit.
    _delete_temporary_files(store)
    flush_to_disk(store.partition_directory)
    (store.path / PENDING_ERASURE_FILE).unlink()
    return erasure


def resume_erasure(store: Store) -> None:
    """Complete the `forget` that was interrupted in `store`, if any."""
    if store.has_pending_erasure:
        with store.acquire_lock():
            if store.has_pending_erasure:  # Otherwise it was still running, and has now finished.
                pending = store.read_json(PENDING_ERASURE_FILE, _PendingErasure, _PendingErasure(set()))
                _complete_erasure(store, pending)


def require_completed_erasure(store: Store) -> None:
    """Raise StoreError if `store` may still hold text that was to be erased. Call this before copying it."""
    if store.has_pending_erasure:
        raise StoreError(
            f"A `forget` in {store.path} is unfinished, so its sessions cannot be copied yet. "
            "To complete it, run `archaeology status --check` on that store, with write access."
        )


def _compute_id_digests(sessions: Iterable[SessionMetadata]) -> set[str]:
    return {compute_digest(metadata.session_id) for metadata in sessions}


def apply_tombstones(
    store: Store, tombstone_file: TombstoneFile, imported_ids: set[str], sessions: Iterable[SessionMetadata]
) -> None:
    """Write `tombstone_file`, and erase `sessions` and the copies of `imported_ids`. Hold the lock."""
    pending = _PendingErasure(_compute_id_digests(sessions), imported_ids)
    store.write_json(PENDING_ERASURE_FILE, pending)
    write_tombstone_file(store, tombstone_file)
    _complete_erasure(store, pending)


def forget_sessions(
    store: Store, filters: SearchFilters, confirm: Callable[[list[SessionMetadata]], bool] | None
) -> Erasure:
    """Erase the sessions that pass `filters` and their subagents, unless `confirm` returns false."""
    resume_erasure(store)
    if find_stray_partitions(store):  # Their sessions must be selectable.
        with open_transaction(store) as transaction:
            adopt_stray_partitions(store, transaction)
    sessions = _select_sessions(store, filters)
    if sessions and confirm and not confirm(sessions):
        return Erasure([])
    with store.acquire_lock():
        resume_erasure(store)  # Another process may have been killed during the confirmation.
        if not sessions:
            sweep_store(store)
            return Erasure([])
        pending = _PendingErasure(
            _compute_id_digests(sessions),
            selection=_compute_selection_digest(filters),
            is_by_project=bool(filters.project),
        )
        store.write_json(PENDING_ERASURE_FILE, pending)
        return _complete_erasure(store, pending)


def lift_tombstones(store: Store, references: Sequence[str]) -> list[str]:
    """Lift the tombstones that `references` name, and return their ids."""
    with store.acquire_lock():
        resume_erasure(store)
        tombstone_file = read_tombstone_file(store)
        if lifted_ids := tombstone_file.lift_tombstones(references):
            # A tombstone does not record its files, so the next scan must read all of them.
            (store.path / FINGERPRINTS_FILE).unlink(missing_ok=True)
            write_tombstone_file(store, tombstone_file)
    return lifted_ids
