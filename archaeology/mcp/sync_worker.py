"""The process that runs one sync. Each line that it prints is JSON with fields of `results.SyncState`."""

import json
import os
import sys
from contextlib import suppress

from archaeology import ArchaeologyIndex
from archaeology.errors import ArchaeologyError


def _send_update(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def _send_progress(completed: int, total: int) -> None:
    _send_update(progress=completed / max(total, 1))


def sync_store(store_path: str) -> None:
    try:
        report = ArchaeologyIndex.load(store_path).scan(progress=_send_progress)
    except (ArchaeologyError, OSError) as error:
        _send_update(status="failed", message=str(error))
        return
    problems = [f"{file.reason}: {file.path}" for file in report.skipped + report.damaged]
    counts = {"added": report.added, "updated": report.updated}
    _send_update(status="done", progress=1, message=str(report), problems=problems, **counts)


if __name__ == "__main__":
    if sys.platform != "win32":
        os.nice(10)  # Searches have priority.
    with suppress(BrokenPipeError):  # The server has exited. An unfinished run commits nothing.
        sync_store(sys.argv[1])
