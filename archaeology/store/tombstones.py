"""Recognizing forgotten sessions and their copies by digests, so that no scan or merge restores them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from archaeology.sources.models import Message
from archaeology.store.forks import (
    build_timed_identifier,
    count_copied_messages,
    get_agent_id,
    has_timed_reply,
    is_import,
)
from archaeology.store.identity import (
    OPENING_MESSAGE_COUNT,
    compute_digest,
    find_first_prompt,
    get_epoch_microseconds,
    iter_prefix_ids,
)
from archaeology.store.models import MAX_TITLE_CHARACTERS, SessionMetadata, StoredSession
from archaeology.store.sketches import SketchIndex, create_sketch
from archaeology.store.store import Store
from archaeology.store.tombstone_file import (
    TombstoneFile,
    TombstoneRecord,
    get_time_after,
    read_tombstone_file,
)
from archaeology.text import one_line

# Independent sessions with the same first prompt may share shorter replies, such as "Done."
MIN_INFERRED_REPLY_CHARACTERS = 40
# These tags are inputs of stored digests, so their values cannot change.
_COMPLETE_OPENING_TAG = "whole"
_OPENING_PREFIX_TAG = "part"
_TIMED_SCOPE = "timed"
_DIALOGUE_SCOPE = "dialogue:"  # Followed by a tombstone id.
_COPIED_MESSAGE_TAG = "spared"  # A message that a forgotten fork copied stays in the sessions that share it.
_ANONYMOUS_ID_MARKER = ":forgotten-"


def _anonymize_id(session_id: str) -> str:
    """Return what replaces the forgotten `session_id` in its forks: its source and its tombstone's id."""
    if _ANONYMOUS_ID_MARKER in session_id:
        return session_id
    return session_id.partition(":")[0] + _ANONYMOUS_ID_MARKER + compute_digest(session_id)


def has_permanent_id(metadata: SessionMetadata) -> bool:
    """Return False if another text can get the session's id: it is derived, or is that of a ledger entry."""
    return metadata.native_id and not metadata.mirrored


def _iter_legacy_digests(session: StoredSession) -> Iterator[str]:
    """Yield the digests by which the tombstones of format 1 identify `session`, besides its id."""
    metadata = session.metadata
    yield from map(compute_digest, metadata.aliases)
    if metadata.mirrored:
        yield from map(compute_digest, (metadata.opening, *metadata.paths))
    elif not metadata.native_id:
        replies = [message.text for message in session.messages if message.kind == "reply"]
        for path in metadata.paths:
            yield from (compute_digest(path, identifier) for identifier in (metadata.opening, *replies))
        # The complete opening of either version matches a prefix of the other.
        prefix_ids = list(islice(iter_prefix_ids(session), OPENING_MESSAGE_COUNT))
        yield compute_digest(_OPENING_PREFIX_TAG, prefix_ids[-1])
        yield from (compute_digest(_COMPLETE_OPENING_TAG, prefix_id) for prefix_id in prefix_ids)


def _digest_words(scope: str, message: Message) -> str:
    return compute_digest(scope, message.kind, *message.text.split())


def _build_message_digester(scope: str, session: StoredSession) -> Callable[[Message], str]:
    """Return the function that digests a message of `session` for one kind of copy.

    `scope` is the id of the ancestor that the copy declares (anonymized, except in format 1), "" for a fork
    that keeps the message keys, `_TIMED_SCOPE` for a copy that keeps the timestamps, or `_DIALOGUE_SCOPE`
    for one that keeps only words.
    """
    if scope == _TIMED_SCOPE:
        identify = build_timed_identifier(session.messages)
        return lambda message: compute_digest(scope, *identify(message))
    if scope.startswith(_DIALOGUE_SCOPE):
        return lambda message: _digest_words(scope, message)
    if scope:
        return lambda message: compute_digest(scope, message.kind, message.text)
    return lambda message: compute_digest(session.metadata.opening, message.key, message.text)


def _compute_start_digest(session: StoredSession) -> str:
    start_time = get_epoch_microseconds(find_first_prompt(session.messages))
    return compute_digest(session.metadata.opening, start_time)


def _compute_agent_digest(session: StoredSession) -> str | None:
    """Return the digest that a subagent shares with its reports in the forks of its parent."""
    agent_id = get_agent_id(session.metadata)
    return agent_id and _digest_words(f"agent:{agent_id}", find_first_prompt(session.messages))


def create_record(session: StoredSession, previous: TombstoneRecord | None) -> TombstoneRecord:
    """Return the tombstone of `session`, which supersedes its `previous` one."""
    metadata = session.metadata
    source, _, native_id = metadata.session_id.partition(":")
    record = TombstoneRecord(
        forgotten_at=previous.forgotten_at
        if previous and not previous.lifted_at
        else get_time_after(previous),
        source=source,
        started_at=metadata.started_at,
        messages=len(session.messages),
        parent=compute_digest(metadata.parent_id) if metadata.parent_id else "",
        references=list(map(compute_digest, (native_id, *metadata.aliases))),
    )
    if not has_permanent_id(metadata):
        record.sketch = create_sketch(session)
        return record
    record.first_prompt = _digest_words("", find_first_prompt(session.messages))
    digests = {_compute_start_digest(session), *map(compute_digest, metadata.aliases)}
    if agent_digest := _compute_agent_digest(session):
        digests.add(agent_digest)
    for scope in (
        "",
        _TIMED_SCOPE,
        _anonymize_id(metadata.session_id),
        _DIALOGUE_SCOPE + compute_digest(metadata.session_id),
    ):
        for seq, digest in enumerate(map(_build_message_digester(scope, session), session.messages)):
            digests.add(
                compute_digest(_COPIED_MESSAGE_TAG, digest) if seq < metadata.copied_messages else digest
            )
    record.digests = sorted(digests)
    return record


class Tombstones:
    """The tombstones of a store, read once, or those of a `TombstoneFile`.

    Raises StoreError if the store's file is damaged.
    """

    def __init__(self, origin: Store | TombstoneFile) -> None:
        content = read_tombstone_file(origin) if isinstance(origin, Store) else origin
        self._records, self._legacy, self._retained = content.active, content.legacy, content.retained
        records = self._records.values()
        self._digests = self._legacy.union(self._records, *(record.digests for record in records))
        self._sketches = SketchIndex([record.sketch for record in records if record.sketch])
        self._ids_by_first_prompt: dict[str, list[str]] = defaultdict(list)
        for tombstone_id, record in self._records.items():
            self._ids_by_first_prompt[record.first_prompt].append(tombstone_id)

    def contains_id(self, session_id: str) -> bool:
        digest = compute_digest(session_id)
        return digest in self._digests and digest not in self._retained

    def _contains_anonymous_id(self, session_id: str) -> bool:
        tombstone_id = session_id.partition(_ANONYMOUS_ID_MARKER)[2]
        return tombstone_id in self._records and tombstone_id not in self._retained

    def anonymize_origin(self, metadata: SessionMetadata) -> bool:
        """Replace the id of a forgotten session in `metadata.forked_from`. Return whether it had one."""
        origin_id = metadata.forked_from
        if not origin_id or compute_digest(origin_id) not in self._records or not self.contains_id(origin_id):
            return False
        metadata.forked_from, metadata.copied_from = _anonymize_id(origin_id), None
        return True

    def is_retained(self, metadata: SessionMetadata) -> bool:
        """Return whether the session is exempt from the tombstones, itself or through its parent."""
        if (digest := compute_digest(metadata.session_id)) in self._retained:
            return True
        return digest not in self._records and compute_digest(metadata.parent_id) in self._retained

    def contains_session(self, session: StoredSession) -> bool:
        """Return whether `session` is a version of a forgotten session, or a subagent of one."""
        metadata = session.metadata
        if not self._digests or self.is_retained(metadata):
            return False
        if self.contains_id(metadata.parent_id or "") or self._is_legacy(session):
            return True
        if has_permanent_id(metadata):
            return any(map(self.contains_id, (metadata.session_id, *metadata.aliases)))
        return self._sketches.contains_session(session)

    def _is_legacy(self, session: StoredSession) -> bool:
        metadata = session.metadata
        # The id of a ledger entry is unique only in its ledger.
        if (
            not (metadata.native_id and metadata.mirrored)
            and compute_digest(metadata.session_id) in self._legacy
        ):
            return True
        return bool(self._legacy) and not self._legacy.isdisjoint(_iter_legacy_digests(session))

    def excludes_version(self, session: StoredSession, archived: StoredSession | None) -> bool:
        """Return whether `session` is forgotten, given the `archived` session that it would update."""
        if archived is None:
            return self.contains_session(session)
        if self.is_retained(archived.metadata):
            return False
        if has_permanent_id(archived.metadata) or self._is_legacy(session):
            return self.contains_id(archived.metadata.session_id)
        return self.contains_session(session)  # A forgotten file may have been moved over another one.

    def _iter_inferred_scopes(self, session: StoredSession) -> Iterator[str]:
        """Yield a scope for each forgotten session that `session` may repeat without naming it.

        `session` has its first prompt, and is a rendering, a declared fork, or a later one of another tool.
        """
        metadata = session.metadata
        first_prompt = _digest_words("", find_first_prompt(session.messages))
        for tombstone_id in self._ids_by_first_prompt.get(first_prompt, ()):
            record = self._records[tombstone_id]
            is_later = not metadata.dated or metadata.started_at >= record.started_at
            if metadata.secondary or (
                is_later and (metadata.forked_from or is_import(metadata, record.source))
            ):
                yield _DIALOGUE_SCOPE + tombstone_id

    def _iter_forgotten_seqs(self, session: StoredSession, scope: str) -> Iterator[int]:
        digest_message = _build_message_digester(scope, session)

        def is_shared(message: Message) -> bool:
            digest = digest_message(message)
            return digest in self._digests or compute_digest(_COPIED_MESSAGE_TAG, digest) in self._digests

        if is_inferred := scope.startswith(_DIALOGUE_SCOPE):
            replies = {item.text for item in session.messages if item.kind == "reply" and is_shared(item)}
            is_same_agent = _compute_agent_digest(session) in self._digests
            if sum(map(len, replies)) < MIN_INFERRED_REPLY_CHARACTERS and not is_same_agent:
                return
        if scope == _TIMED_SCOPE:
            is_related, is_imported = has_timed_reply(session.messages), False
        else:
            is_related = bool(scope) or _compute_start_digest(session) in self._digests
            is_imported = is_inferred or is_import(session.metadata, scope)
        count = count_copied_messages(
            session.messages, is_shared, is_related=is_related, is_imported=is_imported
        )
        copied = session.messages[:count]
        # A summary or a reworded message is erased if the shared message before it, else the first, is.
        anchor = next(filter(is_shared, copied), None)
        for seq, message in enumerate(copied):
            anchor = message if is_shared(message) else anchor
            if (
                anchor
                and digest_message(anchor) in self._digests
                and (anchor is message or message.kind != "context")
            ):
                yield seq

    def find_forgotten_seqs(self, session: StoredSession, ancestor_ids: Sequence[str]) -> set[int]:
        """Return the seqs of the messages that `session` copied from a forgotten session."""
        if not self._digests or session.metadata.mirrored or self.is_retained(session.metadata):
            return set()
        declared_scopes = [
            scope
            for ancestor_id in ancestor_ids
            if self.contains_id(ancestor_id) or self._contains_anonymous_id(ancestor_id)
            for scope in {ancestor_id, _anonymize_id(ancestor_id)}
        ]
        scopes = ("", _TIMED_SCOPE, *declared_scopes, *self._iter_inferred_scopes(session))
        return {seq for scope in scopes for seq in self._iter_forgotten_seqs(session, scope)}

    def remove_forgotten_messages(self, session: StoredSession, ancestor_ids: Sequence[str]) -> bool:
        """Remove the messages that `session` copied from a forgotten session. Return whether it had any."""
        if not (forgotten_seqs := self.find_forgotten_seqs(session, ancestor_ids)):
            return False
        messages = [message for seq, message in enumerate(session.messages) if seq not in forgotten_seqs]
        metadata, kept_urls = session.metadata, {message.pull_request_url for message in messages}
        erased_urls = {session.messages[seq].pull_request_url for seq in forgotten_seqs} - kept_urls
        metadata.pull_request_urls = [url for url in metadata.pull_request_urls if url not in erased_urls]
        metadata.copied_from = None  # The commit recomputes it, possibly after writing a partition's footer.
        session.messages = messages if any(message.kind != "context" for message in messages) else []
        # Another rendering of the history has other texts, so only exact duplicates are known to be safe.
        remaining_texts = {message.text for message in session.messages}
        session.retired = [message for message in session.retired if message.text in remaining_texts]
        # The old title was derived from the removed messages.
        prompts = (message.text for message in session.messages if message.kind == "prompt")
        metadata.title = one_line(next(prompts, ""), MAX_TITLE_CHARACTERS) or None
        return True
