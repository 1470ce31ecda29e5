"""Reading the archive without a query: filter values, recent sessions and pages of a transcript."""

from dataclasses import dataclass
from math import ceil
from typing import TYPE_CHECKING, Literal, NamedTuple

from archaeology.errors import InputError
from archaeology.filters import FILTER_OPTIONS
from archaeology.store.citations import format_citation, locate_citation, parse_citation

if TYPE_CHECKING:
    from archaeology.sources.models import Message
    from archaeology.store.models import SessionMetadata
    from archaeology.store.snapshot import Snapshot


class CitationNotFoundError(InputError):
    """A citation does not resolve to one session, or to a message of that session."""


class TranscriptMessage(NamedTuple):
    """A message with its citation. `is_cited` is true for the message that was asked for."""

    message: Message
    uri: str
    is_cited: bool


class RelatedSession(NamedTuple):
    """The session that started this one, the session that it was forked from, or one of its subagents."""

    relation: Literal["parent", "fork_source", "subagent"]
    session: SessionMetadata


@dataclass(frozen=True)
class TranscriptPage:
    """Consecutive messages of one session.

    `page` counts from 1. It is 0 for messages of a retired rendering, which are on no numbered page.
    """

    session: SessionMetadata
    messages: list[TranscriptMessage]
    page: int
    page_count: int
    related_sessions: list[RelatedSession]


def list_filter_values(snapshot: Snapshot) -> dict[str, list[str]]:
    """Return the values that each enumerable search filter can take in `snapshot`, by filter name."""

    def list_distinct_values(column: str) -> list[str]:
        return sorted(filter(None, set(snapshot.get_column(column))), key=str.casefold)

    return {
        "project": list_distinct_values("project"),
        "source": list_distinct_values("source"),
        "corpus": sorted({name for names in snapshot.get_column("corpora") for name in names}),
        **{name: list(option.choices) for name, option in FILTER_OPTIONS.items() if option.choices},
    }


def list_recent_sessions(snapshot: Snapshot, limit: int) -> list[SessionMetadata]:
    """Return the `limit` sessions that ended last, newest first."""
    if limit < 0:
        raise InputError(f"limit must be at least 0, got {limit}.")
    rows = (-snapshot.get_column("ended_at")).argsort(kind="stable")[:limit]
    return [snapshot.get_session_at(int(row)) for row in rows]


def _find_related_sessions(snapshot: Snapshot, metadata: SessionMetadata) -> list[RelatedSession]:
    related_sessions = []
    if metadata.parent_id and metadata.parent_id in snapshot.row_by_session_id:
        related_sessions.append(RelatedSession("parent", snapshot.get_session(metadata.parent_id)))
    if metadata.forked_from and metadata.forked_from in snapshot.row_by_session_id:
        related_sessions.append(RelatedSession("fork_source", snapshot.get_session(metadata.forked_from)))
    subagent_ids = snapshot.get_column("session_id")[snapshot.get_column("parent_id") == metadata.session_id]
    return related_sessions + [
        RelatedSession("subagent", snapshot.get_session(session_id)) for session_id in subagent_ids
    ]


def read_transcript_page(snapshot: Snapshot, uri: str, page: int | None, page_size: int) -> TranscriptPage:
    """Return page number `page` of the session that `uri` names, or the page with the cited message."""
    if page_size < 1:
        raise InputError(f"page_size must be at least 1, got {page_size}.")
    try:
        metadata, located_seq = locate_citation(snapshot, uri)
    except InputError as error:
        raise CitationNotFoundError(str(error)) from None
    _, message_key = parse_citation(uri)
    cited_seq = located_seq if message_key else None
    page_count = max(1, ceil(metadata.messages / page_size))
    if cited_seq is None or cited_seq < metadata.messages:
        page = located_seq // page_size + 1 if page is None else page
        if not 1 <= page <= page_count:
            raise InputError(f"page must be an integer from 1 to {page_count:,}, got {page}.")
        start, stop = (page - 1) * page_size, min(page * page_size, metadata.messages)
    else:  # A citation of a retired rendering opens among that rendering's messages.
        page, start = 0, max(metadata.messages, cited_seq - page_size // 2)
        stop = cited_seq + ceil(page_size / 2)
    messages = [
        TranscriptMessage(message, format_citation(metadata.session_id, message.key), seq == cited_seq)
        for seq, message in enumerate(snapshot.read_messages(metadata, start, stop), start)
    ]
    return TranscriptPage(metadata, messages, page, page_count, _find_related_sessions(snapshot, metadata))
