"""Selecting the passages to cluster: the problems and decisions of the sessions that a person started."""

import re
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa
from msgspec import Struct

from archaeology.artifacts.models import NO_CHANGE, UNCONFIRMED
from archaeology.artifacts.recurrence import find_root_sessions
from archaeology.clusters.models import MAX_EXCERPT_BYTES
from archaeology.events.tables import WorkTables
from archaeology.progress import ProgressCallback
from archaeology.search.passages import find_self_references
from archaeology.sources.models import Message
from archaeology.store.citations import format_citation
from archaeology.store.models import StoredSession
from archaeology.store.schema import to_python_values
from archaeology.store.snapshot import Snapshot
from archaeology.store.sql import iter_rows
from archaeology.store.store import Store
from archaeology.text import strip_control_characters

type RootIds = Mapping[str, str]  # The root session of each session to cluster.

ERROR_KIND = "error"
PROBLEM_KINDS = frozenset({ERROR_KIND, "fix", "rejection"})
MAX_TOPIC_TEXT_LENGTH = 700
MAX_TEXT_LENGTH = MAX_EXCERPT_BYTES + 1  # One more than an excerpt holds, so that truncation is detectable.

# A heading stays with the paragraph under it.
_NOTE_PARAGRAPH = re.compile(r"(?s)\S.{0,59}?\Z|\S.{60,900}?(?=\n\s*\n|\n[-*#]|\Z)|\S.{1,900}\s|\S.{0,900}")
# Commands and configuration blocks are neither problems nor decisions. A decision's context is omitted,
# because it is the request of its turn, which unrelated decisions share.
_TOPIC_COLUMNS_BY_KIND = {
    "fix": ("symptom", "cause", "change"),
    "decision": ("choice", "reason"),
    "rejection": ("attempt", "failure", "lesson"),
}
# A lookup of a path that does not exist is exploration, not a problem. An inferred failure is a line of a
# successful command's output, which `publish` would disclose as a member.
_SELECT_ERRORS = r"""
select session_id, uri, epoch(timestamp) as timestamp, project, message, signature, resolved from errors
where is_failure and not inferred and signature is not null and message is not null and not (
    category = 'not_found'
    and regexp_matches(signature, '^(lsd?|cat|head|tail|grep|rg|find|sed|wc|cd|stat): |no matches found')
)
"""
_SELECT_SUBAGENT_PROMPTS = """
select session_id, string_agg(text, '\n' order by seq) as text from messages
where kind = 'prompt' and session_id in (select session_id from sessions where parent_id is not null)
group by session_id
"""


class Passage(Struct, gc=False):
    kind: str
    text: str  # Displayed.
    topic_text: str  # Compared.
    uri: str
    session_id: str
    root_session_id: str  # Shared by a session, its copies and its subagents.
    project: str | None
    timestamp: float
    reply: str = ""  # For a request, the start of the reply, which adds terms to a short request.
    signature: str | None = None  # Only for an error.
    resolved: bool | None = None  # None without evidence for or against.


def select_sessions(snapshot: Snapshot) -> RootIds:
    """Return the sessions of `snapshot`, except derived and automated ones and their subagents."""
    root_ids = find_root_sessions(snapshot)
    excluded_ids = {item.session_id for item in snapshot.sessions if item.derived or item.automated}
    parent_ids = {item.session_id: item.parent_id for item in snapshot.sessions}
    while (
        subagent_ids := {key for key, parent in parent_ids.items() if parent in excluded_ids} - excluded_ids
    ):
        excluded_ids |= subagent_ids
    return {key: root_id for key, root_id in root_ids.items() if key not in excluded_ids}


def read_subagent_prompts(store: Store) -> dict[str, str]:
    """Return the text of the prompts of each subagent in `store`, by session id."""
    return {row["session_id"]: row["text"] for row in iter_rows(store, _SELECT_SUBAGENT_PROMPTS, None, {})}


def iter_artifact_passages(
    artifacts: pa.Table, root_ids: RootIds, subagent_prompts: Mapping[str, str]
) -> Iterator[Passage]:
    """Yield the fixes, decisions and rejections in `artifacts` whose session is in `root_ids`.

    Parts that quote `subagent_prompts` are not compared: they are an assistant's instructions, often reused.
    """
    for values in zip(*map(to_python_values, artifacts.columns), strict=True):
        row = dict(zip(artifacts.column_names, values, strict=True))
        if row["session_id"] not in root_ids or not (columns := _TOPIC_COLUMNS_BY_KIND.get(row["kind"])):
            continue
        parts = list(dict.fromkeys(filter(None, map(row.get, columns)))) or [row["text"]]
        if not (parts := [part for part in parts if part not in subagent_prompts.get(row["session_id"], "")]):
            continue
        resolved = {"fix": row["confirmed"], "rejection": False}.get(row["kind"])
        if resolved is False and row["kind"] == "fix" and row["missing"] in (UNCONFIRMED, NO_CHANGE):
            resolved = None
        yield Passage(
            row["kind"],
            row["text"][:MAX_TEXT_LENGTH],
            # Each part gets an equal length, so that a long first part does not displace the others.
            "\n".join(part[: MAX_TOPIC_TEXT_LENGTH // len(parts)] for part in parts),
            row["uri"],
            row["session_id"],
            root_ids[row["session_id"]],
            row["project"],
            row["timestamp"],
            resolved=resolved,
        )


def iter_error_passages(store: Store, root_ids: RootIds, progress: ProgressCallback) -> Iterator[Passage]:
    """Yield the real failures in the `errors` table that have a signature, for the sessions in `root_ids`."""
    loaders = WorkTables(store, lambda: store).build_loaders(progress)
    for row in iter_rows(store, _SELECT_ERRORS, None, loaders):
        if row["session_id"] in root_ids:
            yield Passage(
                ERROR_KIND,
                strip_control_characters(row["message"])[:MAX_TEXT_LENGTH],
                row["signature"][:MAX_TOPIC_TEXT_LENGTH],
                row["uri"],
                row["session_id"],
                root_ids[row["session_id"]],
                row["project"],
                row["timestamp"],
                signature=row["signature"],
                resolved=bool(row["resolved"]),
            )


def _find_final_replies(messages: Sequence[Message]) -> dict[int, str]:
    """Return the start of the last reply in each turn, by the seq of the turn's prompt."""
    replies, prompt_seq = {}, -1
    for seq, message in enumerate(messages):
        if message.kind == "prompt":
            prompt_seq = seq
        elif message.kind == "reply":
            replies[prompt_seq] = message.text[:MAX_TOPIC_TEXT_LENGTH]
    return replies


def _iter_session_passages(session: StoredSession, root_id: str, has_artifacts: bool) -> Iterator[Passage]:
    metadata, messages = session.metadata, session.messages
    self_reference_seqs, replies = find_self_references(messages), _find_final_replies(messages)
    # A chat between named people has no `user` role.
    requester_role = "user" if any(message.role == "user" for message in messages) else "participant"
    # A chat's requests are its problems. Most requests to an assistant with tools are chores.
    include_requests = not has_artifacts and not any(message.kind == "tool_call" for message in messages)
    for seq, message in enumerate(messages[metadata.copied_messages :], metadata.copied_messages):
        if seq in self_reference_seqs:
            continue
        if message.kind == "note":
            kind, texts = "note", _NOTE_PARAGRAPH.findall(message.text)
        elif include_requests and message.kind == "prompt" and message.role == requester_role:
            kind, texts = "request", [message.text]
        else:
            continue
        for text in texts:
            yield Passage(
                kind,
                text[:MAX_TEXT_LENGTH].strip(),
                text[:MAX_TOPIC_TEXT_LENGTH],
                format_citation(metadata.session_id, message.key),
                metadata.session_id,
                root_id,
                metadata.project,
                message.timestamp or metadata.ended_at,
                replies.get(seq, ""),
            )


def iter_message_passages(
    snapshot: Snapshot, root_ids: RootIds, artifact_session_ids: set[str], progress: ProgressCallback
) -> Iterator[Passage]:
    """Yield the notes of the sessions `root_ids`, and the requests of chats that have no artifact."""
    sessions = [metadata for metadata in snapshot.sessions if metadata.session_id in root_ids]
    for completed_count, session in enumerate(snapshot.iter_sessions(sessions), 1):
        session_id = session.metadata.session_id
        yield from _iter_session_passages(session, root_ids[session_id], session_id in artifact_session_ids)
        progress(completed_count, len(sessions))
