"""Scanning sources for changed files. If none changed, a scan takes no lock and does not import Arrow."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct, field

from archaeology.errors import InputError, StoreError
from archaeology.files import write_atomically
from archaeology.masking import PATTERNS_VERSION
from archaeology.progress import ProgressCallback
from archaeology.sources.discovery import SourceFile, find_files
from archaeology.sources.formats import READERS_VERSION
from archaeology.sources.gitignore import PlainFileFilter
from archaeology.sources.locations import Location, LocationIndex, PathResolver
from archaeology.store.config import Source, read_sources, remember_sources
from archaeology.store.identity import compute_digest
from archaeology.store.models import FileProblem, RememberedOptions, ScanReport
from archaeology.store.options import ScanOptions, ScanPlan, index_sources, override_read_options, plan_scan
from archaeology.store.store import FINGERPRINTS_FILE, Store

if TYPE_CHECKING:
    from archaeology.store.ingest import FileIngester
    from archaeology.store.transaction import TransactionListener

PIPELINE_VERSION = f"{READERS_VERSION}/{PATTERNS_VERSION}"  # When it changes, every file is read again.
type _Listing = (
    dict[str, SourceFile] | None
)  # Files by path digest, or None if the location cannot be listed.


class FingerprintCache(Struct):
    """The fingerprint of each file when it was last read, by source digest and path digest.

    Paths are hashed because a file name can contain a session's title.
    """

    versions: str
    files: dict[str, dict[str, str]] = field(default_factory=dict)


class _SourceChanges(Struct):
    """The changes to the files of `source` since they were last read."""

    source: Source
    fingerprints: dict[str, str]  # The source's entry in the `FingerprintCache`, updated in place.
    changed_files: list[SourceFile]
    missing_path_digests: set[str]
    plain_filter: PlainFileFilter


def _escape_path(path: str) -> str:
    """Return `path` with its non-UTF-8 bytes backslash-escaped, so that it can be stored."""
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")


def _validate_source(source: Source) -> None:
    if (escaped_location := _escape_path(source.location)) != source.location:
        raise InputError(
            f"The path {escaped_location} is not UTF-8. Rename it, or index its parent directory."
        )
    if not source.corpus.strip() or not source.corpus.isprintable():
        raise InputError(
            f"corpus must be printable and not blank, got {source.corpus!r}. Use a name such as notes."
        )


def _read_fingerprint_cache(store: Store) -> FingerprintCache:
    if store.get_catalog_fingerprint():
        with suppress(StoreError):  # Without the cache every file is read again, which is idempotent.
            return store.read_json(FINGERPRINTS_FILE, FingerprintCache, FingerprintCache(""))
    return FingerprintCache("")


def _list_source_files(source: Source, report: ScanReport, must_exist: bool) -> _Listing:
    try:
        files = list(find_files(source.location, source.exclude))
    except StoreError as error:
        if must_exist:
            raise
        report.skipped.append(FileProblem(source.location, str(error)))
        return None
    report.skipped += [FileProblem(_escape_path(file.path), file.problem) for file in files if file.problem]
    return {compute_digest(_escape_path(file.path)): file for file in files if not file.problem}


def _apply_nested_options(
    source: Source, listing: _Listing, index: LocationIndex[Source], plan: ScanPlan
) -> Mapping[Source, _Listing]:
    """Split `listing` by the options that apply to its files, and drop the excluded files.

    `index` has the remembered sources that restrict what is read. The options of each also hold for its
    files when `source`, such as its parent directory, reaches them.
    """
    if not listing or not index.locations or next(iter(listing.values())).path == source.location:
        return {source: listing}
    own_scope, resolver = Location(source.location), PathResolver()
    enclosing_sources = index.find_covering(own_scope.real_path)  # `source` has inherited their options.
    if len(enclosing_sources) == len(index.locations):
        return {source: listing}
    listings: dict[Source, dict[str, SourceFile]] = {source: {}}
    for path_digest, file in listing.items():
        # This path keeps the symlinks below the root, which may lead out of a nested source.
        rebased_path = own_scope.real_root + file.path[len(own_scope.root) :]
        file_source, is_excluded = source, False
        for path in dict.fromkeys((rebased_path, resolver.resolve_path(file.path, file.is_link))):
            for other in index.find_covering(path):
                if other not in enclosing_sources:
                    applied_options = RememberedOptions(other.location, other.get_read_options())
                    plan.applied_options.setdefault(other, applied_options)
                    file_source = override_read_options(file_source, other)
                    is_excluded = is_excluded or index.locations[other].excludes_path(path)
        if not is_excluded:
            listings.setdefault(file_source, {})[path_digest] = file
    return listings


def _list_planned_files(plan: ScanPlan, report: ScanReport, must_exist: bool) -> dict[Source, _Listing]:
    index = index_sources(source for source in plan.remembered if source.get_read_options())
    listings: dict[Source, _Listing] = {}
    for source in dict.fromkeys(plan.scanned):
        listings |= _apply_nested_options(source, _list_source_files(source, report, must_exist), index, plan)
    report.remembered = list(plan.applied_options.values())
    return listings


def _compare_listing(source: Source, listing: _Listing, cache: FingerprintCache) -> _SourceChanges:
    fingerprints = cache.files.setdefault(compute_digest(msgspec.json.encode(source)), {})
    plain_filter = PlainFileFilter(Location(source.location))
    if listing is None:
        # A missing or empty directory may be an unmounted disk, so nothing in it counts as deleted.
        missing = {compute_digest(source.location)} if any(Path(source.location).parent.glob("*")) else set()
        return _SourceChanges(source, fingerprints, [], missing & fingerprints.keys(), plain_filter)
    is_stale = cache.versions != PIPELINE_VERSION
    changed_files = [
        file
        for path_digest, file in listing.items()
        if is_stale
        or (fingerprint := fingerprints.get(path_digest)) is None
        or (fingerprint != file.fingerprint and fingerprint != plain_filter.compute_fingerprint(file))
    ]
    missing_path_digests = fingerprints.keys() - listing.keys() if listing else set()
    return _SourceChanges(source, fingerprints, changed_files, missing_path_digests, plain_filter)


def _detect_changes(listings: Mapping[Source, _Listing], cache: FingerprintCache) -> list[_SourceChanges]:
    comparisons = [_compare_listing(source, listing, cache) for source, listing in listings.items()]
    return [changes for changes in comparisons if changes.changed_files or changes.missing_path_digests]


def _ingest_file(
    ingester: FileIngester, file: SourceFile, changes: _SourceChanges, report: ScanReport
) -> None:
    """Ingest `file`, and record its fingerprint unless the next scan must retry it."""
    path, plain_filter = _escape_path(file.path), changes.plain_filter
    # Computed before the rules are read, so that a concurrent edit to them is seen by the next scan.
    skipped_fingerprint = plain_filter.compute_fingerprint(file)
    skip_reason = plain_filter.find_skip_reason(file)
    diagnostics = ingester.ingest_file(file, path, changes.source, skip_plain=bool(skip_reason))
    if diagnostics.plain_skipped:
        report.gitignored += skip_reason == "gitignored"
        report.linked_outside += skip_reason == "linked_outside"
    if not diagnostics.retry:
        fingerprint = skipped_fingerprint if diagnostics.plain_skipped else file.fingerprint
        changes.fingerprints[compute_digest(path)] = fingerprint


def _apply_changes(
    store: Store,
    source_changes: Sequence[_SourceChanges],
    listener: TransactionListener,
    report: ScanReport,
    progress: ProgressCallback | None,
) -> None:
    """Ingest `source_changes` in one transaction, and update their `fingerprints`."""
    from archaeology.store.ingest import FileIngester
    from archaeology.store.remasking import remask_store
    from archaeology.store.transaction import open_transaction

    completed_bytes = 0
    total_bytes = sum(file.size for changes in source_changes for file in changes.changed_files)
    new_directories = tuple(
        changes.source.location + os.sep
        for changes in source_changes
        if not changes.fingerprints and changes.changed_files
    )
    missing_path_digests: set[str] = set()
    remask_store(store)
    with open_transaction(store, listener) as transaction:
        ingester = FileIngester(store, transaction, report)
        for changes in source_changes:
            for file in changes.changed_files:
                if progress:
                    progress(completed_bytes, total_bytes)
                _ingest_file(ingester, file, changes, report)
                completed_bytes += file.size
            for path_digest in changes.missing_path_digests:
                del changes.fingerprints[path_digest]
            missing_path_digests |= changes.missing_path_digests
        ingester.update_notes(missing_path_digests, new_directories)


def scan_sources(
    store: Store,
    locations: Sequence[str],
    options: ScanOptions,
    create_listener: Callable[[], TransactionListener],
    progress: ProgressCallback | None = None,
) -> ScanReport:
    """Archive the new and changed files of `locations`, and remember them with `options`.

    A missing location raises StoreError. Without `locations`, the remembered sources are scanned, and a
    missing one is reported as skipped. `progress` is reported in bytes. `create_listener` is called only
    if there is something to write.
    """
    previous_sources = read_sources(store)
    plan = plan_scan(previous_sources, locations, options)
    for source in plan.scanned:
        _validate_source(source)
    report = ScanReport(skipped=plan.excluded)
    listings = _list_planned_files(plan, report, must_exist=bool(locations))
    report.files = sum(len(listing or ()) for listing in listings.values())
    _ingest_listings(store, listings, create_listener, report, progress)
    # Only the differences are written, because another process may have changed the list meanwhile.
    unchanged_sources = set(previous_sources).intersection(plan.remembered)
    new_sources = [source for source in plan.remembered if source not in unchanged_sources]
    remember_sources(store, new_sources, set(previous_sources) - unchanged_sources)
    return report


def _ingest_listings(
    store: Store,
    listings: Mapping[Source, _Listing],
    create_listener: Callable[[], TransactionListener],
    report: ScanReport,
    progress: ProgressCallback | None,
) -> None:
    cache = _read_fingerprint_cache(store)
    if cache.versions == PIPELINE_VERSION and not _detect_changes(listings, cache):
        return
    with store.acquire_lock():
        cache = _read_fingerprint_cache(store)  # The previous lock holder may have ingested the changes.
        source_changes = _detect_changes(listings, cache)
        if cache.versions != PIPELINE_VERSION:
            for fingerprints in cache.files.values():
                fingerprints.update(dict.fromkeys(fingerprints, ""))
        _apply_changes(store, source_changes, create_listener(), report, progress)
        # Written after the commit, so a crash between the two only causes the files to be read again.
        cache.versions = PIPELINE_VERSION
        write_atomically(store.path / FINGERPRINTS_FILE, msgspec.json.encode(cache))
