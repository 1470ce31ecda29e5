"""The rollout files of one Codex thread.

A revert leaves the thread's file intact and starts another, whose header names the retained prefix.
Each file is read together with the others, so the session does not depend on the order of indexing.
"""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from archaeology.sources.io import ZSTD_MAGIC, LogFile, UnreadableFileError
from archaeology.sources.models import ReadDiagnostics
from archaeology.sources.records import Record, get_nested
from archaeology.sources.sidecars import ROLLOUT_NAME, format_fingerprint

_ROOT_NAMES = ("sessions", "archived_sessions")
_DATE_DIRECTORIES = re.compile(r"[/\\]\d{4}[/\\]\d\d[/\\]\d\d$")
_DATE_COMPONENT = re.compile(r"\d\d|\d{4}")


class _Rollout(NamedTuple):
    header: Record
    records: Iterator[Record]  # Including `header`.


def iter_thread_records(log: LogFile) -> Iterator[tuple[Record, bool]]:
    """Yield each record of the thread that `log` belongs to, and whether a revert undid it."""
    rollouts = _open_thread_rollouts(log)
    end_ordinals = _compute_end_ordinals(rollouts)
    for rollout_id, rollout in rollouts.items():
        end_ordinal, ordinal = end_ordinals.get(rollout_id, 0), 0
        for record in rollout.records:
            ordinal = record["ordinal"] if isinstance(record.get("ordinal"), int) else ordinal
            yield record, ordinal >= end_ordinal


def _open_rollout(log: LogFile) -> _Rollout:
    records = log.iter_records()
    header = next(records, None)
    return _Rollout({}, records) if header is None else _Rollout(header, chain([header], records))


def _open_thread_rollouts(log: LogFile) -> dict[str, _Rollout]:
    """Return the rollouts of the thread of `log` by rollout id, oldest first."""
    rollout, name = _open_rollout(log), ROLLOUT_NAME.fullmatch(log.path.name)
    # Only a paginated thread can be reverted.
    if not name or not (name[2] or get_nested(rollout.header, "payload", "history_mode") == "paginated"):
        return {"": rollout}
    thread_id = name[1]
    rollouts = {name[2] or thread_id: rollout}
    for rollout_id, path in _find_rollouts(str(log.path.parent), thread_id):
        if rollout_id not in rollouts:
            with suppress(OSError, UnreadableFileError):  # It is reported when it is indexed itself.
                other_log = LogFile.from_path(Path(path), log.options, ReadDiagnostics())
                if other_log.head.startswith(ZSTD_MAGIC):
                    from archaeology.sources.compression import decompress_log

                    other_log = decompress_log(other_log)
                if (other_rollout := _open_rollout(other_log)).header:
                    rollouts[rollout_id] = other_rollout
    # Rollout ids are version 7 UUIDs, which sort by time. The time in a file name is local.
    return dict(sorted(rollouts.items(), key=lambda item: (item[0] != thread_id, item[0])))


def _compute_end_ordinals(rollouts: dict[str, _Rollout]) -> dict[str, float]:
    """Return the first undone ordinal of the latest of `rollouts` and of each of its ancestors."""
    end_ordinals: dict[str, float] = {}
    rollout_id, end_ordinal = next(reversed(rollouts)), math.inf
    while rollout_id in rollouts and rollout_id not in end_ordinals:
        end_ordinals[rollout_id] = end_ordinal
        match get_nested(rollouts[rollout_id].header, "payload", "history_base"):
            case {"thread_id": str(rollout_id), "end_ordinal_exclusive": int(base_end_ordinal)}:
                end_ordinal = min(end_ordinal, base_end_ordinal)
            case None:  # The first rollout, or a revert to before the first turn.
                return end_ordinals
    # The base is missing or belongs to another thread. An older rollout is retained up to the same ordinal.
    return {other_id: end_ordinal for other_id in rollouts if other_id < rollout_id} | end_ordinals


def _find_rollouts(directory: str, thread_id: str) -> Iterator[tuple[str, str]]:
    """Yield the id and path of each rollout of `thread_id` in the tree that contains `directory`."""
    root = Path(_DATE_DIRECTORIES.sub("", directory))
    stack = [str(root.with_name(name)) for name in _ROOT_NAMES] if root.name in _ROOT_NAMES else [str(root)]
    while stack:
        path = stack.pop()
        with suppress(OSError):
            subdirectories, rollouts = _list_directory(path, format_fingerprint(os.stat(path)))  # noqa: PTH116
            stack += subdirectories
            yield from rollouts.get(thread_id, ())


@lru_cache(maxsize=4096)
def _list_directory(path: str, _fingerprint: str) -> tuple[list[str], dict[str, list[tuple[str, str]]]]:
    """Return the date subdirectories of `path`, and its rollouts by thread id.

    `_fingerprint` is part of the cache key only.
    """
    subdirectories = []
    rollouts: dict[str, list[tuple[str, str]]] = {}
    for entry in os.scandir(path):
        if name := ROLLOUT_NAME.fullmatch(entry.name):
            rollouts.setdefault(name[1], []).append((name[2] or name[1], entry.path))
        elif _DATE_COMPONENT.fullmatch(entry.name) and entry.is_dir(follow_symlinks=False):
            subdirectories.append(entry.path)
    return subdirectories, rollouts
