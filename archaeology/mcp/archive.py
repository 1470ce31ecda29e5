"""Access to the store from a long-running server. The store may be created, replaced or deleted meanwhile."""

import json
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from archaeology import ArchaeologyIndex
from archaeology.dates import format_utc_time
from archaeology.errors import ArchaeologyError, InputError
from archaeology.mcp.results import SyncState

# A client waits only a few seconds for a server to start, and the search index may need rebuilding.
WARM_UP_TIMEOUT_SECONDS = 3


class ArchiveLoader:
    """Reuses one `ArchaeologyIndex`, with its caches, while `store_path` resolves to the same directory."""

    def __init__(self, store_path: Path) -> None:
        self._store_path = store_path
        self._archive: ArchaeologyIndex | None = None

    def get_archive(self) -> ArchaeologyIndex:
        """Return the archive. Raise StoreError if the store does not exist now."""
        current = ArchaeologyIndex.load(self._store_path)
        if self._archive is None or self._archive.path != current.path:
            self._archive = current
        return self._archive

    def warm_caches(self) -> None:
        """Import modules, compile patterns and open the search index before the first tool call."""
        thread = threading.Thread(target=self._run_sample_search, daemon=True)
        thread.start()
        thread.join(WARM_UP_TIMEOUT_SECONDS)

    def _run_sample_search(self) -> None:
        with suppress(ArchaeologyError, OSError):  # The first tool call gets the same error and reports it.
            archive = self.get_archive()
            titles = " ".join(metadata.title or "" for metadata in archive.list_recent_sessions(2))
            archive.search(f"{titles} error", top=3).to_dict()
            archive.memo()


class BackgroundSync:
    """Scans the remembered sources, one run at a time.

    It uses a subprocess, because a thread would hold the GIL and delay concurrent searches.
    """

    def __init__(self) -> None:
        self.state = SyncState()
        self._start_lock = threading.Lock()

    def start_worker(self, archive: ArchaeologyIndex) -> None:
        """Start scanning the sources of `archive`, unless a run is in progress."""
        if not archive.sources:
            raise InputError("The store remembers no sources. Ask the user to run `archaeology index`.")
        # -P keeps the working directory, which is the user's project, off the import path.
        command = [sys.executable, "-P", "-m", "archaeology.mcp.sync_worker", str(archive.path)]
        with self._start_lock:
            if self.state.status != "running":
                worker = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
                self.state = SyncState(
                    status="running", started_at=format_utc_time(time.time()), message="Reading."
                )
                threading.Thread(target=self._read_updates, args=(worker,), daemon=True).start()

    def _read_updates(self, worker: subprocess.Popen[bytes]) -> None:
        outcome = {"status": "failed", "message": "The run ended early. `archaeology index` shows why."}
        with worker:
            for update in map(json.loads, worker.stdout or ()):
                if "status" in update:
                    outcome = update
                else:
                    self.state.progress = update["progress"]
        self.state = SyncState.model_validate(
            {**dict(self.state), **outcome, "finished_at": format_utc_time(time.time())}
        )
