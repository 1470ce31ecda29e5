"""Reconciling an incoming version of a session with the archived one.

No message is lost, and a message key never comes to identify a different message.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from copy import copy
from pathlib import Path

from msgspec.structs import replace

from archaeology.sources.models import Message
from archaeology.sources.readers.claude_code_spills import is_spilled_output
from archaeology.store.identity import KEY_LENGTH, compute_digest, get_epoch_microseconds
from archaeology.store.models import SessionMetadata, StoredSession
from archaeology.text.tokenize import split_alphanumeric_runs

type _MatchBySeq = dict[int, Message]  # The archived message that matches the incoming message at each seq.
MIN_RESEGMENTED_WORD_SHARE = 0.8
# If the preferred version leaves one of these empty, the other version supplies it.
_FALLBACK_FIELDS = (
    "project",
    "recorded_project",
    "title",
    "model",
    "branch",
    "cwd",
    "parent_id",
    "forked_from",
    "provider",
    "repository_url",
)


def _is_same_spilled_output(old: Message, new: Message) -> bool:
    """Return whether both are one tool result, whose length depends on whether its spill file existed."""
    return is_spilled_output(old.text) and is_spilled_output(new.text) and old.key == new.key


def _has_compatible_text(old: Message, new: Message, is_reparsed: bool) -> bool:
    if _is_same_spilled_output(old, new):
        return True
    # A message may have been read while partly written, and another reader may trim it differently.
    shorter, longer = sorted((old.text, new.text), key=len)
    return shorter in longer if is_reparsed else old.kind == new.kind and longer.startswith(shorter)


def _match_unchanged_messages(unmatched: dict[str, Message], incoming: Sequence[Message]) -> _MatchBySeq:
    """Match by text and timestamp, first with the same key. Matches are removed from `unmatched`."""
    matches: _MatchBySeq = {}
    for seq, new in enumerate(incoming):
        # A key derived from a repeated text shifts when a reader adds or drops one of the repetitions.
        old = unmatched.get(new.key)
        if old and old.text == new.text and get_epoch_microseconds(old) == get_epoch_microseconds(new):
            matches[seq] = unmatched.pop(new.key)
    keys_by_content: dict[tuple[str, int | None], deque[str]] = defaultdict(deque)
    for old in unmatched.values():
        keys_by_content[old.text, get_epoch_microseconds(old)].append(old.key)
    for seq, new in enumerate(incoming):
        if seq not in matches and (keys := keys_by_content.get((new.text, get_epoch_microseconds(new)))):
            matches[seq] = unmatched.pop(keys.popleft())
    return matches


def _match_rerendered_calls(
    unmatched: dict[str, Message], incoming: Sequence[Message], matches: _MatchBySeq
) -> None:
    """Add to `matches` the calls and results that are from the same record, whatever their new text."""
    keys_by_record: dict[tuple[str, int | None], list[str]] = defaultdict(list)
    for old in unmatched.values():
        if old.call_id and old.timestamp is not None:
            keys_by_record[old.kind, get_epoch_microseconds(old)].append(old.key)
    for seq, new in enumerate(incoming):
        keys = [] if seq in matches else keys_by_record.get((new.kind, get_epoch_microseconds(new)), [])
        same_call_keys = [key for key in keys if unmatched[key].call_id == new.call_id]
        if same_call_keys or len(keys) == 1:  # A poll's result may have moved to the call that it polls.
            keys.remove(key := (same_call_keys or keys)[0])
            matches[seq] = unmatched.pop(key)


def _match_messages(
    archived: Sequence[Message], incoming: Sequence[Message], is_reparsed: bool
) -> _MatchBySeq:
    """Match unchanged messages, then changed ones by key or by their position after the last match."""
    unmatched = {message.key: message for message in archived}
    matches = _match_unchanged_messages(unmatched, incoming)
    if is_reparsed:
        _match_rerendered_calls(unmatched, incoming, matches)
    active_keys = [message.key for message in archived if not message.abandoned]
    next_key_by_key = dict(zip(["", *active_keys], active_keys, strict=False))
    previous_key = ""
    for seq, new in enumerate(incoming):
        if seq not in matches:
            key_match = unmatched.get(new.key)
            successor = unmatched.get(next_key_by_key.get(previous_key, ""))
            if key_match and (
                key_match.text == new.text
                or _has_compatible_text(key_match, new, is_reparsed)
                or (is_reparsed and key_match.kind == new.kind)
            ):
                matches[seq] = unmatched.pop(key_match.key)
            elif successor and _has_compatible_text(successor, new, is_reparsed):
                is_last = seq == len(incoming) - 1 or successor.key == active_keys[-1]
                has_same_time = get_epoch_microseconds(successor) == get_epoch_microseconds(new)
                # An empty text is compatible with every text, so it is no evidence of a match.
                if (is_reparsed and new.text and successor.text) or (is_last and has_same_time):
                    matches[seq] = unmatched.pop(successor.key)
        if seq in matches:
            previous_key = matches[seq].key
    return matches


def _inherit_keys(archived: Sequence[Message], incoming: Sequence[Message], is_reparsed: bool) -> None:
    """Give each `incoming` message the key of its match in `archived`, or else an unused key."""
    matches = _match_messages(archived, incoming, is_reparsed)
    used_keys = {message.key for message in archived}
    for seq, new in enumerate(incoming):
        if old := matches.get(seq):
            new.key = old.key
            if get_epoch_microseconds(old) == get_epoch_microseconds(new):
                new.timestamp = old.timestamp
            if _is_same_spilled_output(old, new):
                new.text = max(new.text, old.text, key=len)
            elif not is_reparsed and old.text.startswith(new.text):
                new.text = old.text
        else:
            while new.key in used_keys:
                new.key = compute_digest(new.key, new.text)[:KEY_LENGTH]
            used_keys.add(new.key)


def _find_resegmented_keys(superseded: Sequence[Message], preferred: Sequence[Message]) -> set[str]:
    """Return the keys of the `superseded` messages whose words are in `preferred` under other keys."""
    unchanged = {(message.key, message.text) for message in superseded}
    changed_texts = (message.text for message in preferred if (message.key, message.text) not in unchanged)
    changed_words = {word for text in changed_texts for word in split_alphanumeric_runs(text)}
    preferred_keys = {message.key for message in preferred}
    words_by_missing_key = {
        message.key: set(split_alphanumeric_runs(message.text))
        for message in superseded
        if message.key not in preferred_keys
    }
    # An older reader may have stored the copies that a log makes of its own turns, which have no usage.
    contents = {(message.kind, message.text) for message in preferred}
    copy_keys = {
        message.key
        for message in superseded
        if message.key in words_by_missing_key
        and not (message.abandoned or message.output_tokens)
        and (message.kind, message.text) in contents
    }
    return copy_keys | {
        key
        for key, words in words_by_missing_key.items()
        if len(words & changed_words) >= MIN_RESEGMENTED_WORD_SHARE * len(words)
    }


def _interleave_messages(preferred: Sequence[Message], other: Sequence[Message]) -> list[Message]:
    """Return `preferred`, with each message that only `other` has inserted after its predecessor."""
    preferred_keys = {message.key for message in preferred}
    insertions_by_key: dict[str, list[Message]] = defaultdict(list)
    anchor_key = ""
    for message in other:
        if message.key in preferred_keys:
            anchor_key = message.key
        else:
            insertions_by_key[anchor_key].append(message)
    interleaved = list(insertions_by_key[""])
    for message in preferred:
        interleaved.append(message)
        interleaved += insertions_by_key.get(message.key, ())
    return interleaved


def _mark_abandoned_messages(archived: StoredSession, incoming: StoredSession) -> list[Message]:
    """Return the messages of `archived`, with those that are missing from `incoming` marked abandoned."""
    messages, incoming_keys, start = archived.messages, {message.key for message in incoming.messages}, 0
    if len(archived.metadata.paths) > 1:  # The messages before this file's first may be in another file.
        shared_seqs = (seq for seq, message in enumerate(messages) if message.key in incoming_keys)
        start = next(shared_seqs, len(messages))
    return messages[:start] + [
        message if message.key in incoming_keys else replace(message, abandoned=True)
        for message in messages[start:]
    ]


def _find_secondary_tail(messages: Sequence[Message], retired: Sequence[Message]) -> list[Message]:
    """Return the `retired` messages that continue the session after the native log, `messages`, ends."""
    end = max([message.timestamp for message in messages if message.timestamp], default=None)
    tail = [message for message in retired if end and message.timestamp and message.timestamp > end]
    texts = {message.text for message in messages} if tail else set()
    return [message for message in tail if message.text not in texts]


def _remove_secondary_tail(session: StoredSession) -> StoredSession:
    retired_by_key = {message.key: message for message in session.retired}
    messages = [message for message in session.messages if retired_by_key.get(message.key) != message]
    return StoredSession(session.metadata, messages, session.retired)


def _has_longer_message(session: StoredSession, text_by_key: dict[str, str]) -> bool:
    return any(
        len(message.text) > len(text_by_key.get(message.key, message.text)) for message in session.messages
    )


def _is_incoming_preferred(archived: StoredSession, incoming: StoredSession, is_from_file: bool) -> bool:
    old, new = archived.metadata, incoming.metadata
    if old.secondary != new.secondary:
        return old.secondary
    if is_from_file and new.path == old.path:
        return True
    if old.reader_version != new.reader_version:
        return new.reader_version > old.reader_version
    text_by_key = {message.key: message.text for message in archived.messages}
    if any(text_by_key.get(message.key) != message.text for message in incoming.messages):
        return not old.dated or new.ended_at >= old.ended_at or _has_longer_message(incoming, text_by_key)
    is_complete = len(incoming.messages) >= sum(not message.abandoned for message in archived.messages)
    if is_complete and old.dated and new.dated and new.ended_at > old.ended_at:
        return True  # A later file of the session, such as a revert, may only abandon messages.
    # The same content at another path is a move if the old file no longer exists.
    return is_from_file and is_complete and old.host == new.host and not Path(old.path).exists()


def _merge_metadata(
    old: SessionMetadata, new: SessionMetadata, preferred: SessionMetadata
) -> SessionMetadata:
    """Return a copy of `preferred` with the id of `old`, and the aliases, paths and corpora of both."""
    session_ids = dict.fromkeys([*old.aliases, new.session_id, *new.aliases])
    return replace(
        preferred,
        session_id=old.session_id,
        aliases=[session_id for session_id in session_ids if session_id != old.session_id],
        paths=list(dict.fromkeys(old.paths + new.paths)),
        pull_request_urls=list(dict.fromkeys(old.pull_request_urls + new.pull_request_urls)),
        corpora=list(dict.fromkeys(old.corpora + new.corpora)),
        corpus=old.corpus if new.corpus in old.corpora else new.corpus,
        copied_messages=old.copied_messages,
        copied_from=old.copied_from,
    )


def _reconcile_notes(archived: StoredSession, incoming: StoredSession, is_from_file: bool) -> StoredSession:
    old, new = archived.metadata, incoming.metadata
    if is_from_file:
        preferred = incoming if new.path == old.path or not Path(old.path).exists() else archived
    else:
        preferred = incoming if new.ended_at > old.ended_at else archived
    return StoredSession(_merge_metadata(old, new, preferred.metadata), preferred.messages)


def _reconcile_transcripts(
    archived: StoredSession, incoming: StoredSession, is_from_file: bool
) -> StoredSession:
    old, new = archived.metadata, incoming.metadata
    is_same_file = is_from_file and new.path == old.path
    is_same_rendering = old.secondary == new.secondary
    is_reparsed = old.reader_version != new.reader_version
    # A merged store's citations must still resolve, even if this store has another key for the message.
    foreign_messages = [] if is_from_file else [copy(message) for message in incoming.messages]
    retired = _interleave_messages(archived.retired, incoming.retired + foreign_messages)
    if is_same_rendering:
        _inherit_keys(archived.messages, incoming.messages, is_reparsed)
    is_incoming_preferred = _is_incoming_preferred(archived, incoming, is_from_file)
    preferred, other = (incoming, archived) if is_incoming_preferred else (archived, incoming)
    if is_same_rendering:
        resegmented_keys = _find_resegmented_keys(other.messages, preferred.messages) if is_reparsed else ()
        other_messages = _mark_abandoned_messages(archived, incoming) if is_same_file else other.messages
        other_messages = [message for message in other_messages if message.key not in resegmented_keys]
        messages = _interleave_messages(preferred.messages, other_messages)
    else:
        messages = preferred.messages
    keys = {message.key for message in messages}
    retired = [
        message for message in _interleave_messages(retired, other.messages) if message.key not in keys
    ]

    metadata = _merge_metadata(old, new, preferred.metadata)
    for name in _FALLBACK_FIELDS:
        setattr(metadata, name, getattr(metadata, name) or getattr(other.metadata, name))
    if old.dated and new.dated:
        metadata.started_at = min(old.started_at, new.started_at)
        metadata.ended_at = max(old.ended_at, new.ended_at)
    elif old.dated or not is_same_file or messages == archived.messages:
        # Copying or touching a file changes its modification time, but not the time of the session.
        time_source = new if new.dated else old
        metadata.started_at, metadata.ended_at = time_source.started_at, time_source.ended_at
        metadata.dated = time_source.dated
    return StoredSession(metadata, messages + _find_secondary_tail(messages, retired), retired)


def reconcile_sessions(
    archived: StoredSession, incoming: StoredSession, *, is_from_file: bool
) -> StoredSession:
    """Return one session that combines `archived` and `incoming`.

    `is_from_file` is true if `incoming` was just read from its file, and false if it is from another store.
    """
    if incoming.metadata.mirrored or archived.metadata.mirrored:
        return _reconcile_notes(archived, incoming, is_from_file)
    return _reconcile_transcripts(
        _remove_secondary_tail(archived), _remove_secondary_tail(incoming), is_from_file
    )
