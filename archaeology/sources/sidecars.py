"""Sidecar files, which hold a transcript's metadata: identifying, reading and fingerprinting them."""

# Paths are strings where discovery passes them, because pathlib would dominate the cost of a walk.
# ruff: noqa: PTH116, PTH118, PTH120, PTH123

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from archaeology.sources.decoding import decode_embedded_json, decode_json, decode_text
from archaeology.sources.records import filter_objects, get_nested

MAX_SIDECAR_BYTES = 256 * 1024 * 1024

_SIDECAR = re.compile(
    r"""
      /(?: sessions-index\.json | session_index\.jsonl | taskHistory\.json | ui_messages\.json
         | task_metadata\.json | context_history\.json | workspace\.json | session-store\.db
         | shared_conversations\.json | message_feedback\.json | model_comparisons\.json
         | external_agent_session_imports\.json
         | export_manifest\.json | user_settings\.json | users?\.json | memories\.json | projects\.json
         | [^/]+\.meta\.json | [^/]+\.checkpoint\.[^/]+\.jsonl | [^/]+\.trajectory\.jsonl
         | [^/]+\.jsonl?\.(?:tmp|unreadable)-[^/]*
         | sessions/sessions\.json | workflows/[^/]+/journal\.jsonl | tool-results/[^/]+
         | sessions/cold/[0-9a-f]{64}\.jsonl\.zst
         | \.ai-memory/(?:metadata\.json | [^/]+\.bak)
      )$""",
    re.VERBOSE,
)
# The groups are the thread's id and, in a file that a revert started, the rollout's id.
ROLLOUT_NAME = re.compile(r"rollout-\d{4}-[\d-]{5}T[\d-]{8}-([^_.]+)(?:_([^_.]+))?\.jsonl(?:\.zst)?")
_CODEX_HOME = re.compile(r"(.*)[/\\](?:archived_)?sessions(?:[/\\]\d+)*$")


def is_sidecar(path: str) -> bool:
    return bool(_SIDECAR.search(path.replace("\\", "/")))


def read_sidecar_text(path: Path) -> str:
    """Return the text of `path`, or an empty string if it is unreadable or exceeds MAX_SIDECAR_BYTES."""
    try:
        is_usable = path.is_file() and path.stat().st_size <= MAX_SIDECAR_BYTES
        return decode_text(path.read_bytes()) if is_usable else ""
    except OSError:
        return ""


def read_sidecar_json(path: Path) -> Any:
    """Return the JSON object or array in `path`, or None if it is missing or invalid."""
    value = decode_embedded_json(read_sidecar_text(path))
    return None if isinstance(value, str) else value


def read_codex_title(directory: str, thread_id: str) -> str | None:
    """Return the name of `thread_id` from the index that Codex keeps beside its `sessions` directory."""
    return _read_codex_sidecar(directory, "session_index.jsonl", _read_thread_names).get(thread_id)


def read_codex_import_path(directory: str, thread_id: str) -> str | None:
    """Return the path of the other assistant's log from which Codex imported `thread_id`, if it did."""
    paths = _read_codex_sidecar(directory, "external_agent_session_imports.json", _read_import_paths)
    return paths.get(thread_id)


def _read_codex_sidecar(
    directory: str, name: str, read_values: Callable[[str, str], dict[str, str]]
) -> dict[str, str]:
    """Apply `read_values` to the file `name` in the Codex home that contains `directory`."""
    if codex_home := _CODEX_HOME.match(directory):
        path = os.path.join(codex_home[1], name)
        with suppress(OSError):
            return read_values(path, format_fingerprint(os.stat(path)))
    return {}


@lru_cache(maxsize=4)
def _read_import_paths(path: str, _fingerprint: str) -> dict[str, str]:
    """Return source paths by thread id. `_fingerprint` is part of the cache key only."""
    paths = {}
    for record in filter_objects(get_nested(read_sidecar_json(Path(path)), "records")):
        match record:
            case {"imported_thread_id": str(thread_id), "source_path": str(source_path)}:
                paths[thread_id] = source_path
    return paths


@lru_cache(maxsize=4)
def _read_thread_names(index_path: str, _fingerprint: str) -> dict[str, str]:
    """Return thread names by id. `_fingerprint` is part of the cache key only."""
    names = {}
    with open(index_path, "rb") as lines:
        for line in lines:
            with suppress(ValueError):
                match decode_json(line):
                    case {"id": str(thread_id), "thread_name": str(name)}:
                        names[thread_id] = name.strip()
    return names


def get_opencode_storage(session_directory: str) -> str | None:
    """Return the directory that holds `session/`, `message/` and `part/`, given `session/<project>`."""
    storage_directory, name = os.path.split(os.path.dirname(session_directory))
    return storage_directory if name == "session" else None


def format_fingerprint(status: os.stat_result) -> str:
    """Return a string that changes when the file may have, even if its size and mtime were restored."""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def compute_sidecar_fingerprint(directory: str, name: str, sibling_names: set[str] | None) -> str:
    """Return a string that changes with the sidecar data of the file `name` in `directory`.

    `sibling_names` is the directory's listing, if known. It saves a `stat` call for a missing sidecar.
    """
    if rollout := ROLLOUT_NAME.match(name):
        title = read_codex_title(directory, rollout[1]) or ""
        return title + (read_codex_import_path(directory, rollout[1]) or "")
    if name.startswith("ses_") and (storage_directory := get_opencode_storage(directory)):
        return _compute_opencode_fingerprint(storage_directory, name.removesuffix(".json"))
    if name.endswith(".jsonl") and (
        fingerprint := _compute_spill_fingerprint(directory, name, sibling_names)
    ):
        return fingerprint
    sidecar_name = _get_sidecar_name(name)
    if sibling_names is None or sidecar_name in sibling_names:
        with suppress(OSError):
            status = os.stat(os.path.join(directory, sidecar_name))
            # Reading a database can create an empty -wal file, or change its ctime.
            return f"{status.st_size}:{status.st_mtime_ns};" if status.st_size else ""
    return ""


def _compute_spill_fingerprint(directory: str, name: str, sibling_names: set[str] | None) -> str:
    """Return a string that changes with the files in the `tool-results` directory of a Claude Code log."""
    session_name = name.removesuffix(".jsonl")
    if name.startswith("agent-") and "subagents" in directory:
        session_directory = directory.rpartition("subagents")[0]
    elif sibling_names is None or session_name in sibling_names:
        session_directory = os.path.join(directory, session_name)
    else:
        return ""
    try:
        return f"{os.stat(os.path.join(session_directory, 'tool-results')).st_mtime_ns};"
    except OSError:
        return ""


def _get_sidecar_name(name: str) -> str:
    if name == "events.jsonl":
        return "workspace.yaml"
    if name == "api_conversation_history.json":
        return "ui_messages.json"
    if name.endswith(".messages.json"):
        return name.replace(".messages.json", ".json")
    return "sessions.json" if ".jsonl" in name else name + "-wal"


def _compute_opencode_fingerprint(storage_directory: str, session_id: str) -> str:
    messages = _list_directory(os.path.join(storage_directory, "message", session_id))
    part_directory = os.path.join(storage_directory, "part")
    parts = [
        part
        for message in messages
        for part in _list_directory(os.path.join(part_directory, message.name.removesuffix(".json")))
    ]
    checksum = 0
    for entry in messages + parts:
        with suppress(OSError):
            checksum += entry.stat().st_mtime_ns + entry.stat().st_size
    return f"{len(messages)}:{len(parts)}:{checksum}"


def _list_directory(directory: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(directory))
    except OSError:
        return []
