"""Formatting and resolving citations, which have the form `archaeology://<session id>/<message key>`."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from archaeology.errors import InputError
from archaeology.sources.models import Message
from archaeology.store.models import CITATION_SCHEME, SessionMetadata

if TYPE_CHECKING:
    from archaeology.store.snapshot import Snapshot


def format_citation(session_id: str, key: str) -> str:
    return f"{CITATION_SCHEME}{session_id}/{key}"


def parse_citation(uri: str) -> tuple[str, str]:
    """Return the session reference and the message key in `uri`. The key is empty if there is none."""
    uri = uri.strip().strip("<>`")
    if not uri.startswith(CITATION_SCHEME):
        return uri, ""
    session_id, _, key = uri.removeprefix(CITATION_SCHEME).partition("/")
    return session_id, key


@dataclass(frozen=True)
class Quote:
    """The text at a citation, with the metadata needed to save it in another file."""

    uri: str
    text: str
    title: str | None
    project: str | None
    date: str
    kind: str


@dataclass(frozen=True)
class Excerpt:
    """The cited message, at `seq`, with the surrounding `messages`, which start at `first_seq`."""

    session: SessionMetadata
    seq: int
    first_seq: int
    messages: list[Message]

    @property
    def message(self) -> Message:
        """The cited message."""
        return self.messages[self.seq - self.first_seq]

    @property
    def uri(self) -> str:
        """The citation of the cited message."""
        return self.get_message_uri(self.message)

    def get_message_uri(self, message: Message) -> str:
        """Return the citation of `message`, which is one of `messages`."""
        return format_citation(self.session.session_id, message.key)

    def to_dict(self) -> dict[str, Any]:
        """Return the excerpt as JSON-serializable values."""
        session_fields = ("session_id", "title", "project", "source", "path", "parent_id")
        message_fields = ("role", "speaker", "kind", "tool", "is_error", "abandoned", "text")
        messages = [
            {
                "seq": seq,
                "uri": self.get_message_uri(message),
                "cited": seq == self.seq,
                "timestamp": message.timestamp and datetime.fromtimestamp(message.timestamp, UTC).isoformat(),
                **{name: getattr(message, name) for name in message_fields},
            }
            for seq, message in enumerate(self.messages, self.first_seq)
        ]
        return {
            "uri": self.uri,
            **{name: getattr(self.session, name) for name in session_fields},
            "messages": messages,
        }


def locate_citation(snapshot: Snapshot, uri: str) -> tuple[SessionMetadata, int]:
    """Return the session and the seq that `uri` cites. Without a message key, the seq is 0."""
    reference, key = parse_citation(uri)
    session_ids = snapshot.resolve_session_ids(reference)
    if len(session_ids) > 1:
        raise InputError(
            f"{reference!r} matches {len(session_ids)} sessions. Use a session id, such as {session_ids[0]}."
        )
    metadata = snapshot.get_session(session_ids[0] if session_ids else reference)
    if not key:
        return metadata, 0
    keys = snapshot.read_columns(metadata, ("key",), stop=metadata.rows)["key"].to_pylist()
    if key not in keys:
        raise InputError(f"Session {metadata.session_id} has no message {key!r}. Check the citation.")
    return metadata, keys.index(key)


def read_excerpt(snapshot: Snapshot, uri: str, context: int) -> Excerpt:
    """Return the message that `uri` cites, with up to `context` messages on each side."""
    metadata, seq = locate_citation(snapshot, uri)
    # The context of a retired message consists of retired messages.
    is_retired = seq >= metadata.messages
    min_start, max_stop = (metadata.messages, metadata.rows) if is_retired else (0, metadata.messages)
    start, stop = max(min_start, seq - context), min(max_stop, seq + context + 1)
    return Excerpt(metadata, seq, start, snapshot.read_messages(metadata, start, stop))
