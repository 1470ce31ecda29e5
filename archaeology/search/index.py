"""The tantivy index: its schema, its integrity manifest, and `SearchView`, through which it is read."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from operator import itemgetter
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray
from tantivy import DocAddress, Index, Occur, Query, Schema, SchemaBuilder, Searcher

from archaeology.files import compute_file_digest, write_atomically
from archaeology.store.snapshot import Snapshot
from archaeology.store.store import Store
from archaeology.text.tokenize import get_analyzer, stem_word

type IntArray = NDArray[np.int64]
type FloatArray = NDArray[np.float64]
type BoolArray = NDArray[np.bool_]
type TextField = Literal["prose", "tool"]

# Increment this when passages, tokens or the schema change. An index of another version is rebuilt.
INDEX_VERSION = 7
# The on-disk names of these fields are part of the index version.
POSITION_FIELD, ATTRIBUTES_FIELD, IS_HEADER_FIELD = "place", "spot", "head"
TEXT_FIELDS: tuple[TextField, ...] = ("prose", "tool")
# The attributes of ContextFeatures that a session's header document stores.
HEADER_FIELDS = ("prose_size", "answer_size", "classic_markers", "classic_code")
MANIFEST_FILE = "seal.json"
SEGMENT_SUFFIXES = (".idx", ".pos", ".term", ".fast", ".fieldnorm", ".store", ".del")
MAX_EXACT_COUNT = 1000
COUNT_CACHE_SIZE = 4096


class IndexManifest(msgspec.Struct):
    version: int
    files: dict[str, tuple[int, str]]  # By segment file name: modification time in nanoseconds, digest.


class CorruptIndexError(Exception):
    """The index is missing, outdated or corrupt, and must be rebuilt from the store."""


def is_corruption_error(error: BaseException) -> bool:
    """Return whether tantivy may raise `error` for a corrupt index. PanicException cannot be imported."""
    return isinstance(error, ValueError | OSError) or type(error).__name__ == "PanicException"


@contextmanager
def detect_corruption() -> Iterator[None]:
    """Convert the errors that indicate a corrupt index to CorruptIndexError."""
    try:
        yield
    except BaseException as error:
        if is_corruption_error(error):
            raise CorruptIndexError(str(error)) from error
        raise


def _build_schema() -> Schema:
    builder = SchemaBuilder()
    builder.add_text_field("prose", tokenizer_name="stems")
    # Tool text is most of the archive, and stemming it would double the indexing time.
    builder.add_text_field("tool", tokenizer_name="tokens")
    builder.add_integer_field("revision", indexed=True, fast=True)
    builder.add_integer_field(POSITION_FIELD, fast=True)
    builder.add_integer_field(ATTRIBUTES_FIELD, fast=True)
    # Each session has one header document, which holds its title and HEADER_FIELDS.
    builder.add_boolean_field(IS_HEADER_FIELD, indexed=True)
    for name in HEADER_FIELDS:
        builder.add_float_field(name, fast=True)
    return builder.build()


SCHEMA = _build_schema()
HEADER_QUERY = Query.term_query(SCHEMA, IS_HEADER_FIELD, True)


def get_index_directory(store: Store) -> Path:
    return store.derived_directory / "search"


def _get_segment_mtimes(directory: Path) -> dict[str, int]:
    mtimes = {}
    for file in os.scandir(directory):
        if file.name.endswith(SEGMENT_SUFFIXES):
            with suppress(FileNotFoundError):  # A writer may be merging segments.
                mtimes[file.name] = file.stat().st_mtime_ns
    return mtimes


def _read_manifest(directory: Path) -> IndexManifest:
    return msgspec.json.decode((directory / MANIFEST_FILE).read_bytes(), type=IndexManifest)


def update_manifest(directory: Path) -> None:
    """Record the segment files in `directory`, hashing only those that are new or modified."""
    previous_files = _read_manifest(directory).files if (directory / MANIFEST_FILE).exists() else {}
    files = {
        name: previous_files[name]
        if name in previous_files and previous_files[name][0] == mtime
        else (mtime, compute_file_digest(directory / name))
        for name, mtime in _get_segment_mtimes(directory).items()
    }
    if files != previous_files or not files:
        write_atomically(directory / MANIFEST_FILE, msgspec.json.encode(IndexManifest(INDEX_VERSION, files)))


def _verify_manifest(directory: Path) -> None:
    """Hash the segment files modified since the manifest, as tantivy does not detect corrupt content."""
    manifest = _read_manifest(directory)
    if manifest.version != INDEX_VERSION:
        raise CorruptIndexError(f"{directory} has version {manifest.version}, expected {INDEX_VERSION}.")
    for name, mtime in _get_segment_mtimes(directory).items():
        if name in manifest.files:
            expected_mtime, expected_digest = manifest.files[name]
            if mtime != expected_mtime and compute_file_digest(directory / name) != expected_digest:
                raise CorruptIndexError(f"{directory / name} does not match its digest in the manifest.")


def _configure_index(index: Index) -> Index:
    index.register_tokenizer("stems", get_analyzer(stemming=True))
    index.register_tokenizer("tokens", get_analyzer(stemming=False))
    index.config_reader("manual")
    return index


def create_index(directory: Path) -> Index:
    directory.parent.mkdir(exist_ok=True)
    directory.mkdir()
    index = _configure_index(Index(SCHEMA, str(directory)))
    update_manifest(directory)
    return index


def open_index(directory: Path) -> Index:
    """Open the index in `directory`. Raise CorruptIndexError if it must be rebuilt."""
    with detect_corruption():
        _verify_manifest(directory)
        return _configure_index(Index.open(str(directory)))


def invalidate_index(directory: Path) -> None:
    """Delete the manifest in `directory` to force a rebuild."""
    (directory / MANIFEST_FILE).unlink(missing_ok=True)


def read_indexed_revisions(searcher: Searcher) -> set[int]:
    count = searcher.search(HEADER_QUERY, 1).count  # type: ignore[attr-defined]
    hits = searcher.search(HEADER_QUERY, count, count=False, order_by_field="revision").hits if count else []
    return {revision for revision, _ in hits}


def to_index_terms(field: TextField, tokens: Sequence[str]) -> tuple[str, ...]:
    """Return `tokens` as `field` indexes them: stemmed for prose, unchanged for tool text."""
    return tuple(map(stem_word, tokens) if field == "prose" else tokens)


def build_phrase_query(field: TextField, tokens: Sequence[str]) -> Query:
    terms = to_index_terms(field, tokens)
    if len(terms) == 1:
        return Query.term_query(SCHEMA, field, terms[0], "freq")
    return Query.phrase_query(SCHEMA, field, list(terms))


class SearchView:
    """A snapshot of the store, paired with a searcher that contains all of its sessions.

    The searcher may also contain revisions that the snapshot lacks, while a writer is active.
    """

    def __init__(self, snapshot: Snapshot, searcher: Searcher) -> None:
        self.snapshot, self.searcher = snapshot, searcher
        self.revisions: IntArray = snapshot.get_column("revision")
        self.get_document_frequency = lru_cache(COUNT_CACHE_SIZE)(self._get_document_frequency)
        self.count_passages = lru_cache(COUNT_CACHE_SIZE)(self._count_passages)
        self.count_sessions = lru_cache(COUNT_CACHE_SIZE)(self._count_sessions)
        self._header_columns: dict[str, FloatArray] = {}
        self._max_revision_count = 2 * len(self.revisions) + 1000  # Allows for an active writer.

    def to_catalog_rows(self, revisions: IntArray) -> IntArray:
        """Return the catalog row of each of `revisions`, or -1 for one that is not in the snapshot."""
        if not len(self.revisions):
            return np.full(len(revisions), -1)
        rows = np.minimum(np.searchsorted(self.revisions, revisions), len(self.revisions) - 1)
        return np.where(self.revisions[rows] == revisions, rows, -1)

    def search_passages(self, query: Query, limit: int, *fields: str) -> list[NDArray[Any]]:
        """Return the scores of the top `limit` passages, then a column for each of the integer `fields`."""
        hits = self.searcher.search(query, max(1, limit), count=False).hits
        addresses = list(map(itemgetter(1), hits))
        columns = [np.array(self.searcher.fast_field_values(field, addresses), np.int64) for field in fields]
        return [np.fromiter(map(itemgetter(0), hits), float, len(hits)), *columns]

    def restrict_query(self, query: Query, rows: IntArray) -> Query:
        """Return `query` restricted to the sessions at the catalog `rows`, with unchanged scores."""
        sessions = Query.term_set_query(SCHEMA, "revision", self.revisions[rows].tolist())
        return Query.boolean_query(
            [(Occur.Must, query), (Occur.Must, Query.const_score_query(sessions, 0.0))]
        )

    def match_sessions(self, query: Query) -> BoolArray:
        """Return a mask of the catalog rows that have a passage matching `query`."""
        size = self._max_revision_count
        aggregation = {"sessions": {"terms": {"field": "revision", "size": size, "segment_size": size}}}
        buckets = self.searcher.aggregate(query, aggregation)["sessions"]["buckets"]
        return np.isin(self.revisions, [bucket["key"] for bucket in buckets])

    def _get_document_frequency(self, field: TextField, token: str) -> int:
        """Return the number of passages with `token`. This is fast, but includes deleted passages."""
        return self.searcher.doc_freq(field, stem_word(token) if field == "prose" else token)

    def _count_passages(self, field: TextField, tokens: tuple[str, ...]) -> int:
        """Return the number of passages with the phrase `tokens`, or an upper bound for a common token."""
        upper_bound = min(self.get_document_frequency(field, token) for token in tokens)
        # Excluding deleted passages is slow, and matters only when they could be the only matches.
        if not upper_bound or (len(tokens) == 1 and upper_bound > MAX_EXACT_COUNT):
            return upper_bound
        result = self.searcher.search(build_phrase_query(field, tokens), 1)
        return int(result.count)  # type: ignore[attr-defined]

    def _count_sessions(self, tokens: tuple[str, ...]) -> float:
        """Return the estimated number of sessions whose prose has the phrase `tokens`."""
        return self.searcher.cardinality(build_phrase_query("prose", tokens), "revision")

    @cached_property
    def _headers(self) -> tuple[IntArray, list[DocAddress]]:
        """The catalog row and the address of each header document."""
        limit = max(self._max_revision_count, self.searcher.doc_freq(IS_HEADER_FIELD, True))
        addresses = list(map(itemgetter(1), self.searcher.search(HEADER_QUERY, limit, count=False).hits))
        revisions = np.array(self.searcher.fast_field_values("revision", addresses), np.int64)
        return self.to_catalog_rows(revisions), addresses

    @property
    def is_complete(self) -> bool:
        """Whether the searcher contains every session of the snapshot."""
        return int((self._headers[0] >= 0).sum()) == len(self.revisions)

    def get_header_column(self, field: str) -> FloatArray:
        """Return the values of `field`, one of HEADER_FIELDS, by catalog row."""
        if field not in self._header_columns:
            rows, addresses = self._headers
            values = np.zeros(len(self.revisions) + 1)  # The extra element absorbs row -1.
            values[rows] = self.searcher.fast_field_values(field, addresses)
            self._header_columns[field] = values[:-1]
        return self._header_columns[field]
