"""pi: a tree of JSONL entries. OpenClaw writes the same entries, in files and in its database."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.io import LogFile
from archaeology.sources.models import Message, Session
from archaeology.sources.naming import build_session_id, find_uuid
from archaeology.sources.readers import openclaw
from archaeology.sources.records import (
    Record,
    extract_text,
    get_nested,
    require_object,
    require_scalar,
    to_token_count,
)
from archaeology.sources.times import parse_time
from archaeology.sources.trees import find_abandoned_nodes

SOURCE = "pi"

_USAGE_KEYS = ("input", "output", "cacheRead", "cacheWrite", "cacheWrite1h")
_IGNORED_TYPES = ("thinking_level_change", "label", "custom", "reset")
_NUMBERED_DIFF_LINE = re.compile(r"([-+ ]) *([0-9]{1,9}) (.*)")
_INTERRUPTION = re.compile(
    r"(?:Command|Operation) aborted|Command timed out after .*|Skipped due to queued user message\."
)


def read_sessions(log: LogFile) -> Iterator[Session]:
    if not openclaw.is_openclaw_file(log.path):
        yield build_session(log, SOURCE, log.iter_records())
        return
    entries = list(log.iter_records())
    chat = openclaw.read_chat_metadata(log.path, entries)
    if openclaw.filter_chat(log, chat):
        yield openclaw.apply_chat_metadata(build_session(log, openclaw.SOURCE, entries), chat)


def build_session(
    log: LogFile, source: str, entries: Iterable[Record], active_ids: set[Any] | None = None
) -> Session:
    """Return the session of `entries`. Without `active_ids`, the active branch ends at the last entry."""
    parser = _EntryParser(source)
    for entry in entries:
        with log.skip_malformed:
            if not parser.add_entry(entry):
                log.diagnostics.unknown_records += 1
    parser.mark_abandoned_messages(active_ids)
    return parser.session


class _EntryParser:
    def __init__(self, source: str) -> None:
        self._builder = SessionBuilder()
        self.session = Session(source=source, messages=self._builder.messages)
        self._parents: dict[Any, Any] = {}
        self._messages_by_node: dict[Any, list[Message]] = {}
        self._leaf: Any = None
        self._model: Any = None  # The selected model, which also writes summaries.

    def add_entry(self, entry: Record) -> bool:
        """Process `entry`, and return whether its type is known."""
        entry_type, builder = entry.get("type"), self._builder
        if entry_type == "session":
            self._apply_header(entry)
            return True
        if entry_type == "leaf":
            self._leaf = require_scalar(entry.get("targetId"))
            return True
        if node := require_scalar(entry.get("id")):
            is_continuation = entry_type == "reset" or "parentId" not in entry
            self._parents[node] = self._leaf if is_continuation else require_scalar(entry["parentId"])
            self._leaf = node
        body = require_object(entry.get("message") or {})
        builder.start_record(node, entry.get("timestamp") or body.get("timestamp"), body.get("model"))
        if entry_type == "message":
            self._add_message(body)
        elif entry_type in ("compaction", "branch_summary"):
            builder.add_summary(extract_text(entry.get("summary")))
            summary = next(iter(builder.get_record_messages()), None)
            builder.record_usage(entry.get("usage"), _USAGE_KEYS, message=summary, model=self._model)
        elif entry_type == "usage":  # A call without a message, such as one that keeps the cache warm.
            builder.record_usage(entry.get("usage"), _USAGE_KEYS, model=entry.get("model"))
        elif entry_type == "model_change":
            self._model = entry.get("modelId")
        elif entry_type == "custom_message":
            builder.add_context(extract_text(entry.get("content")))
        elif entry_type == "session_info":
            self.session.title = entry.get("name")
        else:
            return entry_type in _IGNORED_TYPES
        if node:
            self._messages_by_node[node] = builder.get_record_messages()
        return True

    def _apply_header(self, header: Record) -> None:
        session = self.session
        session.session_id = session.session_id or build_session_id(session.source, header.get("id"))
        session.cwd = session.cwd or header.get("cwd")
        session.started_at = session.started_at or parse_time(header.get("timestamp"))
        parent_path = extract_text(header.get("parentSession") or header.get("branchedFrom"))
        session.forked_from = build_session_id(session.source, find_uuid(parent_path))

    def _add_message(self, body: Record) -> None:
        role, content, builder = body.get("role"), body.get("content"), self._builder
        if role == "toolResult":
            self._add_tool_result(body)
        elif role == "bashExecution":
            builder.add_tool_call("bash", {"command": body.get("command")})
            exit_code, interrupted = body.get("exitCode"), body.get("cancelled")
            builder.add_tool_result(body.get("output"), exit_code=exit_code, interrupted=interrupted)
        else:
            if self.session.source == openclaw.SOURCE:
                openclaw.add_turn(builder, body)
            else:
                builder.add_turn(role, content)
            builder.add_api_error(extract_text(body.get("errorMessage")))
            builder.record_usage(body.get("usage"), _USAGE_KEYS, model=body.get("model"))
            if get_nested(body, "usage", "output"):
                self._model = body.get("model")

    def _add_tool_result(self, body: Record) -> None:
        call_id, tool, builder = body.get("toolCallId"), body.get("toolName"), self._builder
        details = body["details"] if isinstance(body.get("details"), dict) else {}
        # OpenClaw's tools report a failure in `details`, without `isError`.
        is_error = body.get("isError") or details.get("status") in ("error", "failed")
        error = extract_text(body.get("content")) if is_error else ""
        # pi's `bash` fails unless the exit code is 0. OpenClaw's may have continued in the background.
        has_succeeded = tool == "bash" and not is_error and "status" not in details
        duration_ms = to_token_count(details.get("durationMs"))  # Any invalid count becomes 0.
        result = builder.add_tool_result(
            body.get("content"),
            call_id,
            is_error=is_error,
            tool=tool,
            exit_code=details.get("exitCode", 0 if has_succeeded else None),
            interrupted=details.get("timedOut") or _INTERRUPTION.fullmatch(error.rpartition("\n")[2]),
            refused=details.get("status") == "blocked" or error.startswith("Tool execution was blocked"),
            duration_seconds=duration_ms / 1000 if duration_ms else None,
        )
        builder.record_usage(body.get("usage"), _USAGE_KEYS, message=result)
        if isinstance(diff := details.get("diff"), str):
            builder.record_patch(call_id, details.get("patch") or _convert_numbered_diff(diff))

    def mark_abandoned_messages(self, active_ids: set[Any] | None) -> None:
        if active_ids is None:
            abandoned_nodes = find_abandoned_nodes(self._parents, self._leaf)
        else:
            abandoned_nodes = self._messages_by_node.keys() - active_ids
        for node in abandoned_nodes:
            for message in self._messages_by_node.get(node, ()):
                message.abandoned = True


def _convert_numbered_diff(diff: str) -> str:
    """Return `diff`, whose lines have a sign and a line number, as the hunks of a unified diff.

    An added line has its number in the new file, and any other line its number in the old file.
    """
    lines, line_offset = [], 0
    for is_hunk, group in groupby(map(_NUMBERED_DIFF_LINE.fullmatch, diff.split("\n")), key=bool):
        rows = [match.groups() for match in group if match]
        if is_hunk and any(sign != " " for sign, _, _ in rows):
            old_start = int(rows[0][1]) - (line_offset if rows[0][0] == "+" else 0)
            old_count, new_count = (sum(row[0] != sign for row in rows) for sign in "+-")
            lines.append(f"@@ -{old_start},{old_count} +{old_start + line_offset},{new_count} @@")
            lines += [sign + text for sign, _, text in rows]
            line_offset += new_count - old_count
    return "\n".join(lines)
