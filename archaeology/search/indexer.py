"""Keeping the search index consistent with the store.

Passages belong to a session's revision. A new revision is committed to the index before the catalog
references it, and an old one is deleted afterwards, so a reader always finds its snapshot's revisions.
"""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from tantivy import Document, Index, IndexWriter

from archaeology.errors import StoreError
from archaeology.files import delete_directory
from archaeology.search.context import compute_context_features
from archaeology.search.index import (
    ATTRIBUTES_FIELD,
    HEADER_FIELDS,
    IS_HEADER_FIELD,
    POSITION_FIELD,
    CorruptIndexError,
    TextField,
    create_index,
    detect_corruption,
    open_index,
    read_indexed_revisions,
    update_manifest,
)
from archaeology.search.passages import STREAM_SHIFT, build_title_passage, find_self_references, iter_passages
from archaeology.store.models import StoredSession
from archaeology.store.snapshot import Snapshot
from archaeology.text.tokenize import insert_token_boundaries

HEAP_BYTES_PER_THREAD = 96_000_000
# One core is reserved for reading the source files.
THREAD_COUNT = max(1, min(3, (os.cpu_count() or 1) - 1))
# The tokenizer's arrays for a batch of this size fit in the CPU cache.
MAX_BATCH_CHARACTERS = 250_000
_TEXT_SEPARATOR = b"\xff"  # This byte never occurs in UTF-8.


class SearchIndexer:
    """The transaction listener that updates the index in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._index: Index
        self._writer: IndexWriter | None = None
        self._revisions: set[int] = set()
        self._has_uncommitted_changes = False
        self._batch: list[tuple[Document, TextField, str]] = []
        self._batch_characters = 0

    def begin(self, snapshot: Snapshot) -> None:
        """Bring the index up to date with `snapshot`, recreating it if it is missing or corrupt."""
        try:
            self._index = open_index(self._directory)
            with detect_corruption():
                self._revisions = read_indexed_revisions(self._index.searcher())
        except CorruptIndexError:
            delete_directory(self._directory)
            self._index = create_index(self._directory)
        for temporary_path in self._directory.glob(".tmp*"):
            temporary_path.unlink()
        # The revisions of an interrupted run must be deleted first, as their numbers will be reused.
        self._delete_stale_revisions(snapshot)
        missing_sessions = [
            snapshot.get_session_at(row)
            for row, revision in enumerate(snapshot.get_column("revision").tolist())
            if revision not in self._revisions
        ]
        for session in snapshot.iter_sessions(missing_sessions):
            self.add(session)

    def add(self, session: StoredSession) -> None:
        """Queue the passages and the header document of `session`."""
        revision = session.metadata.revision
        self_references = find_self_references(session.messages)
        features = compute_context_features(session.messages, self_references)
        for position, attributes, text in iter_passages(session, self_references, features):
            self._queue_document(revision, position, attributes, text)
            if self._batch_characters > MAX_BATCH_CHARACTERS:
                self._flush_batch()
        header = self._queue_document(revision, *build_title_passage(session, features))
        header.add_boolean(IS_HEADER_FIELD, True)
        for name in HEADER_FIELDS:
            header.add_float(name, getattr(features, name))
        self._revisions.add(revision)

    def prepare(self) -> None:
        """Commit the pending changes to the index."""
        self._flush_batch()
        if self._has_uncommitted_changes:
            with self._acquire_writer() as writer:
                writer.commit()
            self._has_uncommitted_changes = False

    def finish(self, snapshot: Snapshot) -> None:
        """Delete the revisions that are not in `snapshot`, commit, and update the manifest."""
        self._flush_batch()
        self._delete_stale_revisions(snapshot)
        self.prepare()
        self.close()
        update_manifest(self._directory)

    def close(self) -> None:
        """Wait for segment merges, and release the writer."""
        if writer := self._writer:
            self._writer = None
            with suppress(ValueError):  # A failed merge leaves the committed segments intact.
                writer.wait_merging_threads()

    @contextmanager
    def _acquire_writer(self) -> Iterator[IndexWriter]:
        try:
            if self._writer is None:
                self._writer = self._index.writer(HEAP_BYTES_PER_THREAD * THREAD_COUNT, THREAD_COUNT)
            yield self._writer
        except ValueError as error:
            raise StoreError(f"Cannot write {self._directory} ({error}). Is the disk full?") from error

    def _queue_document(self, revision: int, position: int, attributes: int, text: str) -> Document:
        document = Document()
        document.add_integer("revision", revision)
        document.add_integer(POSITION_FIELD, position)
        document.add_integer(ATTRIBUTES_FIELD, attributes)
        self._batch.append((document, "tool" if position >> STREAM_SHIFT & 1 else "prose", text))
        self._batch_characters += len(text)
        return document

    def _flush_batch(self) -> None:
        batch, self._batch, self._batch_characters = self._batch, [], 0
        if not batch:
            return
        joined_texts = _TEXT_SEPARATOR.join([text.encode() for _, _, text in batch])
        texts = insert_token_boundaries(joined_texts).split(_TEXT_SEPARATOR)
        with self._acquire_writer() as writer:
            for (document, field, _), text in zip(batch, texts, strict=True):
                document.add_text(field, text.decode())
                writer.add_document(document)
        self._has_uncommitted_changes = True

    def _delete_stale_revisions(self, snapshot: Snapshot) -> None:
        for revision in self._revisions - set(snapshot.get_column("revision").tolist()):
            with self._acquire_writer() as writer:
                writer.delete_documents_by_term("revision", revision)
            self._revisions.remove(revision)
            self._has_uncommitted_changes = True


def synchronize_index(directory: Path, snapshot: Snapshot) -> None:
    """Update the index in `directory` to match `snapshot`. The caller must hold the store's lock."""
    with closing(SearchIndexer(directory)) as indexer:
        indexer.begin(snapshot)
        indexer.finish(snapshot)
