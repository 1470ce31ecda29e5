"""Attributing the history that several sessions share to exactly one of them.

A fork, a continuation or an import keeps its copy of the history, so that it is complete and survives the
deletion of the original's file. Search and token counts skip its first `copied_messages` messages.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set

from archaeology.sources.models import Message
from archaeology.store.grouping import group_connected
from archaeology.store.identity import SessionGetter, find_first_prompt, get_epoch_microseconds
from archaeology.store.models import SessionMetadata, StoredSession, sort_by_storage_order

type MessagePredicate = Callable[[Message], bool]
type TimestampReader = Callable[[SessionMetadata], Iterable[float | None]]

# The number of distinct shared messages that identifies a fork when there is no other evidence.
MIN_CONCLUSIVE_MESSAGES = 10
# Independent sessions do not repeat this many replies of this length verbatim.
MIN_DISTINCTIVE_REPLIES, MIN_DISTINCTIVE_CHARACTERS = 3, 80
_INJECTED_KINDS = ("context", "summary")  # A copy may add these to the history.


def _get_lineage(metadata: SessionMetadata, sessions: Mapping[str, SessionMetadata]) -> list[SessionMetadata]:
    """Return `metadata` followed by its ancestors in `sessions`, nearest first."""
    lineage = {metadata.session_id: metadata}
    while (parent := sessions.get(metadata.forked_from or "")) and parent.session_id not in lineage:
        lineage[parent.session_id] = metadata = parent
    return list(lineage.values())


def get_ancestor_ids(metadata: SessionMetadata, sessions: Mapping[str, SessionMetadata]) -> list[str]:
    """Return the ids of the declared ancestors of `metadata`. The last may be missing from `sessions`."""
    return [member.forked_from for member in _get_lineage(metadata, sessions) if member.forked_from]


def is_import(metadata: SessionMetadata, ancestor_id: str | None) -> bool:
    """Return whether `ancestor_id` is a session of another tool than the session `metadata`."""
    return bool(ancestor_id and ancestor_id.partition(":")[0] != metadata.session_id.partition(":")[0])


def build_timed_identifier(messages: Sequence[Message]) -> Callable[[Message], tuple[object, ...]]:
    """Return a function that identifies one of `messages` in any copy that keeps its timestamp.

    If the timestamps are whole seconds, equal ones may be a coincidence, so the key must be kept too.
    """
    is_precise = any(message.timestamp and message.timestamp % 1 for message in messages)
    return lambda message: (get_epoch_microseconds(message), "" if is_precise else message.key, message.text)


def has_timed_reply(messages: Sequence[Message]) -> bool:
    """Return whether the first reply or tool call in `messages` has a timestamp."""
    timestamps = (message.timestamp for message in messages if message.kind in ("reply", "tool_call"))
    return next(timestamps, None) is not None


def _count_verbatim_messages(messages: Sequence[Message], is_shared: MessagePredicate) -> int:
    shared_count = 0
    for seq, message in enumerate(messages):
        if is_shared(message):
            shared_count = seq + 1
        elif message.kind not in _INJECTED_KINDS:
            break
    return shared_count


def _is_distinctive(message: Message) -> bool:
    return message.kind == "reply" and len(message.text) >= MIN_DISTINCTIVE_CHARACTERS


def _count_converted_messages(messages: Sequence[Message], is_shared: MessagePredicate) -> int:
    """Return the length of a copy that keeps prompts and replies, but may reword any other message."""
    shared_count, has_new_prompt = 0, False
    matched_texts: set[str] = set()
    for seq, message in enumerate(messages):
        if not is_shared(message):
            has_new_prompt |= message.kind == "prompt"
        elif seq == shared_count or (
            # A later turn of the copy may repeat a command, or a short message such as "continue".
            message.kind in ("prompt", "reply")
            and message.text not in matched_texts
            and (not has_new_prompt or _is_distinctive(message))
        ):
            shared_count, has_new_prompt = seq + 1, False
            matched_texts.add(message.text)
    return shared_count


def _extend_to_turn_end(messages: Sequence[Message], shared_count: int) -> int:
    """Add to `shared_count` the reworded messages that end the last imported turn."""
    last_shared = messages[shared_count - 1]
    for seq, message in enumerate(messages[shared_count:], shared_count):
        # After a prompt, only its timestamp distinguishes an imported response from a new one.
        is_new = last_shared.kind == "prompt" and message.timestamp != last_shared.timestamp
        if is_new or message.role not in ("assistant", "tool"):
            return len(messages) if all(later.kind == "context" for later in messages[seq:]) else seq
    return len(messages)


def count_copied_messages(
    messages: Sequence[Message], is_shared: MessagePredicate, *, is_related: bool, is_imported: bool = False
) -> int:
    """Return the number of leading `messages` that were copied from another session.

    `is_related` means that the fork is declared, or that both sessions have a timestamp in common.
    `is_imported` means that it is declared as a copy from another tool. The count includes the injected
    and reworded messages within the copy, for which `is_shared` is false.
    """
    shared_count = _count_verbatim_messages(messages, is_shared)
    if is_imported or shared_count:
        converted_count = max(shared_count, _count_converted_messages(messages, is_shared))
        if is_imported and converted_count:
            return _extend_to_turn_end(messages, converted_count)
        later_replies = filter(_is_distinctive, messages[shared_count:converted_count])
        if len({reply.text for reply in later_replies if is_shared(reply)}) >= MIN_DISTINCTIVE_REPLIES:
            return converted_count
    # Two agents that receive the same prompt may produce the same first messages without being forks.
    dialogue = [message for message in messages[:shared_count] if message.kind not in _INJECTED_KINDS]
    has_reply = any(message.role == "assistant" for message in dialogue)
    distinct_count = len({message.text for message in dialogue})
    is_conclusive = distinct_count >= MIN_CONCLUSIVE_MESSAGES and dialogue[0].role != "assistant"
    return shared_count if has_reply and (is_related or is_conclusive) else 0


def get_agent_id(metadata: SessionMetadata) -> str | None:
    """Return the part of a subagent's id that a fork of its parent keeps."""
    prefix = f"{metadata.parent_id}:"
    return metadata.session_id.removeprefix(prefix) if metadata.session_id.startswith(prefix) else None


class _FamilyHistory:
    """The messages of a family of copies, whose members are added in order of precedence."""

    def __init__(self) -> None:
        self._owner_ids: dict[int, str] = {}  # By the hash of each identifier of a message.
        self._start_times: set[int | None] = set()
        self._agent_ids: set[str | None] = set()

    def _find_copy(
        self,
        session: StoredSession,
        identify: Callable[[Message], Hashable],
        is_related: bool,
        is_reworded: bool = False,
    ) -> tuple[int, str | None]:
        """Return the number of messages that `session` copied, and the owner of the last shared one."""

        def get_owner_id(message: Message) -> str | None:
            return self._owner_ids.get(hash(identify(message)))

        count = count_copied_messages(
            session.messages,
            lambda message: get_owner_id(message) is not None,
            is_related=is_related,
            is_imported=is_reworded or is_import(session.metadata, session.metadata.forked_from),
        )
        return count, next(filter(None, map(get_owner_id, reversed(session.messages[:count]))), None)

    def add_session(self, session: StoredSession) -> None:
        """Set `copied_messages` and `copied_from` of `session` from the members so far, then add it."""
        metadata = session.metadata
        start_time = get_epoch_microseconds(find_first_prompt(session.messages))
        by_time = build_timed_identifier(session.messages)

        def by_content(message: Message) -> Hashable:
            return message.kind, message.text

        def by_key(message: Message) -> Hashable:
            return message.kind, message.text, message.key

        if metadata.forked_from:  # A declared fork may have new keys and timestamps.
            copies = [self._find_copy(session, by_content, is_related=True)]
        elif metadata.secondary and (agent_id := get_agent_id(metadata)) and agent_id in self._agent_ids:
            # The log of a fork repeats what its parent's log reports of the subagent.
            copies = [self._find_copy(session, by_content, is_related=True, is_reworded=True)]
        else:
            copies = [
                self._find_copy(session, by_key, is_related=start_time in self._start_times),
                self._find_copy(session, by_time, is_related=has_timed_reply(session.messages)),
            ]
        metadata.copied_messages, metadata.copied_from = max(copies, key=lambda copy: copy[0])
        session.update_token_counts()
        self._start_times.add(start_time)
        self._agent_ids.add(get_agent_id(metadata))
        for message in session.messages:
            for identify in (by_content, by_key, by_time):
                self._owner_ids.setdefault(hash(identify(message)), metadata.session_id)


def _get_precedence_key(
    metadata: SessionMetadata, sessions: Mapping[str, SessionMetadata], owner_ids: Set[str]
) -> tuple[bool, float, int, bool, bool, float, str]:
    # A subagent that only its parent's log reports follows the other members, in the order of the parents.
    parent = sessions.get(metadata.parent_id or "") if metadata.secondary else None
    metadata = parent or metadata
    lineage = _get_lineage(metadata, sessions)
    # The maximum sorts a declared fork after its ancestors, whatever its own timestamps.
    started_at = max(member.started_at if member.dated else 0 for member in lineage)
    # On a tie, the current owner keeps the history, so that labels stay valid as sessions grow.
    is_new_owner = metadata.session_id not in owner_ids
    tiebreakers = (metadata.automated, is_new_owner, metadata.ended_at, metadata.session_id)
    return parent is not None, started_at, len(lineage), *tiebreakers


def _iter_continuation_links(
    members: Sequence[SessionMetadata], changed_ids: Set[str], read_timestamps: TimestampReader
) -> Iterator[tuple[str, str]]:
    """Yield the ids of pairs in which one session starts at the timestamp of a message of the other.

    The timestamps of a session are read only if another starts during it, and one of the two has changed.
    """
    members = [metadata for metadata in members if metadata.dated]
    ids_by_start: dict[tuple[str, float], list[str]] = defaultdict(list)
    for metadata in members:
        ids_by_start[metadata.source, metadata.started_at].append(metadata.session_id)
    all_starts = sorted(ids_by_start)
    changed_starts = [start for start in all_starts if not changed_ids.isdisjoint(ids_by_start[start])]
    for metadata in sort_by_storage_order(members):
        first, last = (metadata.source, metadata.started_at), (metadata.source, metadata.ended_at)
        if metadata.started_at % 1 and len(ids_by_start[first]) > 1:
            yield metadata.session_id, ids_by_start[first][0]
        starts = all_starts if metadata.session_id in changed_ids else changed_starts
        if bisect_right(starts, first) < bisect_right(starts, last):
            timestamps = {round(timestamp, 6) for timestamp in read_timestamps(metadata) if timestamp}
            for timestamp in timestamps - {metadata.started_at}:
                for session_id in ids_by_start.get((metadata.source, timestamp), ()):
                    yield metadata.session_id, session_id


def update_copied_counts(
    sessions: Mapping[str, SessionMetadata],
    previous_sessions: Sequence[SessionMetadata],
    get_session: SessionGetter,
    read_timestamps: TimestampReader,
) -> None:
    """Recompute `copied_messages` in each family of `sessions` that gained, lost or changed a member."""

    def get_version(metadata: SessionMetadata) -> Hashable:
        return metadata.session_id, metadata.revision, metadata.forked_from, metadata.format_version

    has_removals = any(metadata.session_id not in sessions for metadata in previous_sessions)
    owner_ids = {metadata.session_id for metadata in previous_sessions if not metadata.copied_messages}
    previous_versions = set(map(get_version, previous_sessions))
    members = [metadata for metadata in sessions.values() if metadata.native_id and not metadata.mirrored]
    changed_ids = {member.session_id for member in members if get_version(member) not in previous_versions}
    if not (changed_ids or has_removals):
        return
    links = list(_iter_continuation_links(members, changed_ids, read_timestamps))
    for member in members:
        # Forks of a session that is not archived still share its history with each other.
        targets = (member.opening, member.forked_from, member.copied_from)
        links += [(member.session_id, target) for target in targets if target]
    reported_agent_ids = {get_agent_id(member) for member in members if member.secondary} - {None}
    links += [
        (member.session_id, f"agent {agent_id}")
        for member in members
        if member.parent_id and (agent_id := get_agent_id(member)) in reported_agent_ids
    ]
    for session_ids in group_connected((member.session_id for member in members), links):
        family = [sessions[session_id] for session_id in session_ids]
        has_changes = any(member.session_id in changed_ids for member in family)
        has_copies = any(member.copied_messages or member.copied_from for member in family)
        if (has_changes and len(family) > 1) or (has_copies and (has_changes or has_removals)):
            family.sort(key=lambda member: _get_precedence_key(member, sessions, owner_ids))
            history = _FamilyHistory()
            for session in filter(None, (get_session(member.session_id) for member in family)):
                history.add_session(session)
