"""Merging one store into another, and saving a copy of a store."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from copy import copy, deepcopy

from archaeology.files import TEMPORARY_SUFFIX, write_atomically
from archaeology.progress import ProgressCallback
from archaeology.store.config import read_sources, remember_sources
from archaeology.store.deletion import apply_tombstones, require_completed_erasure, resume_erasure
from archaeology.store.forks import get_ancestor_ids
from archaeology.store.identity import compute_digest
from archaeology.store.ingest import SessionIngester
from archaeology.store.journals import copy_journals
from archaeology.store.migrations import upgrade_session
from archaeology.store.models import SessionMetadata, StoredSession
from archaeology.store.redaction import JournalRedactor, drop_exhausted_sources
from archaeology.store.remasking import remask_store
from archaeology.store.secrets import remask_session
from archaeology.store.snapshot import Snapshot
from archaeology.store.store import FINGERPRINTS_FILE, PENDING_ERASURE_FILE, Store
from archaeology.store.sweeping import INTENT_FILE
from archaeology.store.tombstone_file import TombstoneFile, read_tombstone_file, write_tombstone_file
from archaeology.store.tombstones import Tombstones
from archaeology.store.transaction import TransactionListener, open_transaction

_TRANSIENT_FILES = (FINGERPRINTS_FILE, PENDING_ERASURE_FILE, INTENT_FILE)


def _iter_affected_sessions(store: Store, tombstone_file: TombstoneFile) -> Iterator[StoredSession]:
    """Yield the sessions of `store` that `tombstone_file` excludes, wholly or in part."""
    if not (tombstone_file.active or tombstone_file.legacy):
        return
    tombstones, snapshot = Tombstones(tombstone_file), store.get_snapshot()
    lineage = {metadata.session_id: metadata for metadata in snapshot.sessions}
    for session in snapshot.iter_sessions():
        if (
            tombstones.contains_id(session.metadata.session_id)
            or tombstones.contains_session(session)
            or tombstones.find_forgotten_seqs(session, get_ancestor_ids(session.metadata, lineage))
        ):
            yield session


def _find_affected_sessions(store: Store, tombstone_file: TombstoneFile) -> dict[str, SessionMetadata]:
    """Return the metadata of `_iter_affected_sessions`, by the digest of the session id."""
    return store.read_snapshot(
        lambda _: {
            compute_digest(session.metadata.session_id): session.metadata
            for session in _iter_affected_sessions(store, tombstone_file)
        }
    )


def _find_accepted_digests(
    own: TombstoneFile, foreign: TombstoneFile, other: Store, *, is_copy: bool
) -> set[str]:
    """Return the sessions that `other` retains and that `own` does not exclude, by the digest of their id."""
    if not (candidates := foreign.retained - own.retained):
        return set()
    if is_copy:  # What a copy took from `other` is not its own decision.
        records = {key: item for key, item in own.active.items() if item != foreign.tombstones.get(key)}
        own = TombstoneFile(records, legacy=own.legacy - foreign.legacy)
    return candidates.difference(own.active, own.legacy, _find_affected_sessions(other, own))


def _import_tombstones(store: Store, other: Store, *, is_copy: bool) -> list[SessionMetadata]:
    """Add the tombstones of `other` to `store`, and return the sessions of `store` that they would exclude.

    Those sessions are marked as retained. If `store` is a copy of `other`, it also takes the lifts, and
    the forgotten text is first erased from it.
    """
    own, foreign = read_tombstone_file(store), read_tombstone_file(other)
    combined = deepcopy(own)
    combined.import_tombstones(foreign, apply_lifts=is_copy)
    combined.retained |= _find_accepted_digests(own, foreign, other, is_copy=is_copy)
    if combined == own:
        return []
    added = TombstoneFile(
        {key: record for key, record in combined.active.items() if record != own.tombstones.get(key)},
        retained=foreign.retained,
        legacy=combined.legacy - own.legacy,
    )
    if is_copy:  # The next scan must read the logs of the lifted tombstones.
        (store.path / FINGERPRINTS_FILE).unlink(missing_ok=True)
    affected = _find_affected_sessions(store, added)
    if is_copy and affected:
        tombstones, sessions = Tombstones(added), store.get_snapshot().iter_sessions(list(affected.values()))
        forgotten = [session.metadata for session in sessions if tombstones.contains_session(session)]
        apply_tombstones(store, combined, set(added.tombstones), forgotten)
        combined, affected = read_tombstone_file(store), _find_affected_sessions(store, added)
    combined.retained |= affected.keys()
    write_tombstone_file(store, combined)
    return list(affected.values())


def _merge_sessions(
    store: Store, other: Store, listener: TransactionListener, progress: ProgressCallback | None = None
) -> dict[str, int]:
    def ingest_snapshot(snapshot: Snapshot) -> dict[str, int]:
        outcome_counts = Counter({"added": 0, "updated": 0, "unchanged": 0, "forgotten": 0})
        with open_transaction(store, listener) as transaction:
            ingester = SessionIngester(store, transaction)
            for original in snapshot.iter_sessions():
                session = StoredSession(copy(original.metadata), original.messages, original.retired)
                session.metadata.copied_messages = 0
                upgrade_session(session)
                remask_session(session)
                outcome, _ = ingester.ingest_session(session, is_from_file=False)
                outcome_counts[outcome] += 1
                if progress:
                    progress(outcome_counts.total(), len(snapshot))
        return dict(outcome_counts)

    remask_store(store)
    return other.read_snapshot(ingest_snapshot)


def merge_stores(
    store: Store,
    other: Store,
    listener: TransactionListener,
    progress: ProgressCallback | None = None,
    report_retained: Callable[[Sequence[SessionMetadata]], None] | None = None,
) -> dict[str, int]:
    """Add the sessions and tombstones of `other` to `store`. Return the number of sessions by outcome."""
    with store.acquire_lock():
        resume_erasure(store)
        require_completed_erasure(other)
        retained = _import_tombstones(store, other, is_copy=False)
        if retained and report_retained:
            report_retained(retained)
        outcome_counts = _merge_sessions(store, other, listener, progress)
    return {**outcome_counts, "retained": len(retained)} if retained else outcome_counts


def _redact_copied_files(store: Store, target: Store) -> None:
    """Remove from the journals and sources of `target` the sessions of `store` that it has forgotten."""
    redactor, snapshot, erased = JournalRedactor(target), target.get_snapshot(), []
    for session in _iter_affected_sessions(store, read_tombstone_file(target)):
        redactor.add_erased_session(session)
        erased.append(session.metadata)
    redactor.redact_journals(snapshot.sessions, snapshot.iter_sessions())
    drop_exhausted_sources(target, erased, snapshot.sessions, is_by_project=False)


def save_store(store: Store, target: Store, listener: TransactionListener) -> None:
    """Merge `store` into `target` with its user-authored files, and apply its tombstones and lifts there."""
    if store.writable:
        resume_erasure(store)
    require_completed_erasure(store)
    with target.acquire_lock():
        resume_erasure(target)
        _import_tombstones(target, store, is_copy=True)
        _merge_sessions(target, store, listener)
        remember_sources(target, read_sources(store))
        copy_journals(store, target)
        store.read_snapshot(lambda _: _redact_copied_files(store, target))
        for path in store.path.iterdir():
            is_transient = path.suffix == TEMPORARY_SUFFIX or path.name in _TRANSIENT_FILES
            if path.is_file() and not is_transient and not (target.path / path.name).exists():
                write_atomically(target.path / path.name, path.read_bytes())
