"""Opening a store's index for searching, and rebuilding it when it is missing, stale or corrupt."""

import shutil
import tempfile
import threading
import weakref
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, NoReturn, cast

from tantivy import Searcher

from archaeology.errors import StoreError
from archaeology.search.index import (
    CorruptIndexError,
    SearchView,
    detect_corruption,
    get_index_directory,
    invalidate_index,
    is_corruption_error,
    open_index,
)
from archaeology.store.snapshot import Snapshot
from archaeology.store.store import RetryReadError, Store


class RecoveringSearcher:
    """A proxy for a searcher that triggers a rebuild on corruption that opening the index did not detect."""

    def __init__(self, searcher: Searcher, manager: SearcherManager, directory: Path) -> None:
        # A reference cycle would keep a temporary store on disk until the next garbage collection.
        self._searcher, self._manager, self._directory = searcher, weakref.ref(manager), directory

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._searcher, name)

        def call_method(*args: Any, **kwargs: Any) -> Any:
            try:
                return attribute(*args, **kwargs)
            except BaseException as error:
                if is_corruption_error(error) and (manager := self._manager()):
                    manager.rebuild_index(self._directory, self, error)
                raise

        return call_method if callable(attribute) else attribute


class SearcherManager:
    """A thread-safe cache of the current SearchView of `store`."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._view: SearchView | None = None
        self._temporary_directory: tempfile.TemporaryDirectory[str] | None = None
        self._lock = threading.Lock()
        self._rebuilt_version: str | None = None  # Of the last snapshot whose index failed in a search.

    def get_view(self, snapshot: Snapshot) -> SearchView:
        """Return a view of `snapshot`, or of a later one if a writer has committed since."""
        with self._lock:
            if self._view is None or self._view.snapshot.version != snapshot.version:
                self._view = self._open_view() if self._store.writable else self._open_temporary_copy()
            return self._view

    def rebuild_index(self, directory: Path, failed_searcher: object, error: BaseException) -> NoReturn:
        """Rebuild the index after `failed_searcher` raised `error`, then make the store retry the read."""
        with self._lock:
            # If the searcher has been replaced, another thread has already rebuilt the index.
            if (view := self._view) and view.searcher is failed_searcher:
                if self._rebuilt_version == view.snapshot.version:
                    raise StoreError(f"The search index fails even when rebuilt ({error}).") from error
                self._rebuilt_version = view.snapshot.version
                with self._store.acquire_lock() if self._store.writable else nullcontext():
                    invalidate_index(directory)
                    self._view = self._repair_index(directory)
        raise RetryReadError from error

    def _try_open_view(self, directory: Path) -> SearchView | None:
        """Return a view of the latest snapshot, or None if the index in `directory` is stale or corrupt."""
        while True:
            snapshot = self._store.get_snapshot()
            with suppress(CorruptIndexError), detect_corruption():
                view = SearchView(snapshot, open_index(directory).searcher())
                if view.is_complete:
                    view.searcher = cast(Searcher, RecoveringSearcher(view.searcher, self, directory))
                    return view
            if self._store.get_snapshot() is snapshot:
                return None

    def _repair_index(self, directory: Path) -> SearchView:
        """Update the index in `directory` incrementally, or rebuild it if that is not enough."""
        from archaeology.search.indexer import synchronize_index

        for _ in range(2):
            synchronize_index(directory, self._store.get_snapshot())
            if view := self._try_open_view(directory):
                return view
            invalidate_index(directory)
        raise StoreError(f"The search index cannot be rebuilt. Delete {directory} and try again.")

    def _open_view(self) -> SearchView:
        directory = get_index_directory(self._store)
        if view := self._try_open_view(directory):
            return view
        with self._store.acquire_lock():
            return self._repair_index(directory)

    def _open_temporary_copy(self) -> SearchView:
        """Open a copy of a read-only store's index, because tantivy's readers write a lock file."""
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="archaeology-")
        directory = Path(self._temporary_directory.name, "search")
        directory.mkdir()
        with suppress(OSError):
            for path in get_index_directory(self._store).iterdir():
                shutil.copyfile(path, directory / path.name)
        return self._try_open_view(directory) or self._repair_index(directory)
