"""Permanent keys for messages, and permanent ids for sessions whose format provides none."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count, islice, pairwise
from pathlib import Path, PureWindowsPath

from xxhash import xxh3_64_hexdigest

from archaeology.sources.models import Message
from archaeology.store.models import SessionMetadata, StoredSession

KEY_LENGTH = 12
OPENING_MESSAGE_COUNT = 3
# Thousands of sessions may have the same opening, and comparing them all would take quadratic time.
MAX_CANDIDATES = 8
type _OrderedIdSet = dict[str, None]
type SessionGetter = Callable[[str], StoredSession | None]  # By session id.


def compute_digest(*values: object) -> str:
    """Return the XXH3-64 digest of `values` as text. Stored ids, keys and tombstones depend on it."""
    return xxh3_64_hexdigest("\0".join(map(str, values)).encode(errors="surrogatepass"))


def assign_keys(messages: Sequence[Message], *, is_note: bool) -> None:
    """Replace the readers' keys in `messages` with the short, unique keys that citations use."""
    occurrence_counts: dict[str, int] = {}
    for seq, message in enumerate(messages):
        # A note is keyed by position, so that its citation survives an edit.
        key_input = message.key or (str(seq) if is_note else message.kind + message.text)
        key = xxh3_64_hexdigest(key_input.encode())[:KEY_LENGTH]
        occurrence_counts[key] = occurrence = occurrence_counts.get(key, 0) + 1
        message.key = key if occurrence == 1 else compute_digest(key, occurrence)[:KEY_LENGTH]


def get_epoch_microseconds(message: Message) -> int | None:
    """Return the timestamp of `message` at the precision with which it is stored."""
    return None if message.timestamp is None else round(message.timestamp * 1e6)


def find_first_prompt(messages: Sequence[Message]) -> Message:
    """Return the first prompt in `messages`, or the first message if there is no prompt."""
    return next((message for message in messages if message.kind == "prompt"), messages[0])


def compute_opening_digest(session: StoredSession) -> str:
    """Return the value of the `opening` column for `session`."""
    if session.metadata.mirrored:
        return compute_digest(*(message.text for message in session.messages))
    prompt = find_first_prompt(session.messages)
    discriminator = prompt.key if session.metadata.native_id else get_epoch_microseconds(prompt)
    return compute_digest(prompt.text, discriminator)


def iter_prefix_ids(session: StoredSession) -> Iterator[str]:
    """Yield the session ids derived from the first message, from the first two, and so on."""
    prefix_digest = ""
    for message in session.messages:
        prefix_digest = compute_digest(prefix_digest, message.text, get_epoch_microseconds(message))
        yield f"{session.metadata.source}:{prefix_digest}"


def _get_active_texts(session: StoredSession) -> list[str]:
    return [message.text for message in session.messages if not message.abandoned]


def _is_continuation(archived: StoredSession | None, incoming: StoredSession) -> bool:
    """Return whether either session is a prefix of the other, or `incoming` has no new text."""
    if archived is None:
        return False
    text_pairs = list(zip(_get_active_texts(archived), _get_active_texts(incoming), strict=False))
    if text_pairs and all(old == new for old, new in text_pairs[:-1]):
        shorter, longer = sorted(text_pairs[-1], key=len)
        if longer.startswith(shorter):
            return True
    archived_texts = {message.text for message in archived.messages}
    return all(message.text in archived_texts for message in incoming.messages)


def _extract_bigrams(session: StoredSession) -> set[tuple[str, str]]:
    return set(pairwise(" ".join(message.text for message in session.messages).split()))


def _shares_most_bigrams(archived: StoredSession | None, incoming: StoredSession) -> bool:
    """Return whether over half of each session's bigrams are in the other, as after an edit or reparse."""
    if archived is None:
        return False
    old, new = _extract_bigrams(archived), _extract_bigrams(incoming)
    return 2 * len(old & new) > max(len(old), len(new))


class SessionIdAssigner:
    """Assigns an id to a session without a native one: its previous id, else a digest of its opening.

    `sessions` and `get_session` must reflect the changes of the current transaction.
    """

    def __init__(self, sessions: Mapping[str, SessionMetadata], get_session: SessionGetter) -> None:
        self._sessions, self._get_session = sessions, get_session
        self._ids_by_opening: dict[str, _OrderedIdSet] = defaultdict(dict)
        # Keyed by path and by whether the session is a note.
        self._ids_by_path: dict[tuple[str, bool], _OrderedIdSet] = defaultdict(dict)
        self._ids_by_start: dict[tuple[str, float], _OrderedIdSet] = defaultdict(dict)  # With the source.
        # The ids in each file before this transaction, by path and opening. Each can be claimed once.
        self._unclaimed_ids: dict[tuple[str, str], _OrderedIdSet] = defaultdict(dict)
        for metadata in sessions.values():
            self.register_session(metadata)
            if not (metadata.native_id or metadata.mirrored):
                for path in metadata.paths:
                    self._unclaimed_ids[path, metadata.opening][metadata.session_id] = None

    def register_session(self, metadata: SessionMetadata) -> None:
        """Make the session `metadata` a candidate for later lookups."""
        if not metadata.native_id:
            self._ids_by_opening[metadata.opening][metadata.session_id] = None
            self._ids_by_start[metadata.source, metadata.started_at][metadata.session_id] = None
            for path in metadata.paths:
                self._ids_by_path[path, metadata.mirrored][metadata.session_id] = None

    def _get_candidates(self, session_ids: _OrderedIdSet) -> list[SessionMetadata]:
        return list(islice(filter(None, map(self._sessions.get, session_ids)), MAX_CANDIDATES))

    def find_duplicate_id(self, session: StoredSession) -> str | None:
        """Return the id of an archived session with the content of `session`, whatever its path or id."""
        opening = session.metadata.opening
        for candidate in self._get_candidates(self._ids_by_opening[opening]):
            session_id = candidate.session_id
            if candidate.opening == opening and _is_continuation(self._get_session(session_id), session):
                return session_id
        return self._find_reparsed_id(session)

    def _find_reparsed_id(self, session: StoredSession) -> str | None:
        """Return the id of the session that another reader version made from a copy of the same file."""
        metadata = session.metadata
        for candidate in self._get_candidates(self._ids_by_start[metadata.source, metadata.started_at]):
            if (
                candidate.reader_version != metadata.reader_version
                and not (candidate.mirrored or metadata.mirrored)
                and PureWindowsPath(candidate.path).name == PureWindowsPath(metadata.path).name
                and _shares_most_bigrams(self._get_session(candidate.session_id), session)
            ):
                return candidate.session_id
        return None

    def assign_id(self, session: StoredSession) -> str:
        """Return the id under which to store `session`."""
        if session.metadata.mirrored:
            return self._assign_note_id(session)
        if previous := self._find_previous_version(session):
            del self._unclaimed_ids[session.metadata.path, previous.opening][previous.session_id]
            return previous.session_id
        return self._derive_id_from_prefix(session)

    def _assign_note_id(self, session: StoredSession) -> str:
        note = session.metadata
        candidates = self._get_candidates(self._ids_by_path[note.path, True])
        for candidate in candidates:
            if candidate.opening == note.opening:
                return candidate.session_id
        for candidate in candidates:
            # The note was edited. While an unedited copy exists, that copy keeps the id.
            if not any(path != note.path and Path(path).exists() for path in candidate.paths):
                return candidate.session_id
        new_ids = (f"{note.source}:{compute_digest(note.opening, attempt)}" for attempt in count())
        unused_ids = (session_id for session_id in new_ids if session_id not in self._sessions)
        return self.find_duplicate_id(session) or next(unused_ids)

    def _find_previous_version(self, session: StoredSession) -> SessionMetadata | None:
        """Return the archived version of `session` from the same file, which has since changed."""
        path, opening = session.metadata.path, session.metadata.opening
        ids_in_file = self._ids_by_path[path, False]
        # If the file has only one session, even its first prompt may have changed.
        candidate_ids = ids_in_file if len(ids_in_file) == 1 else self._unclaimed_ids[path, opening]
        candidates = [
            candidate
            for candidate in self._get_candidates(candidate_ids)
            if candidate.session_id in self._unclaimed_ids[path, candidate.opening]
        ]
        for candidate in candidates:
            if _is_continuation(self._get_session(candidate.session_id), session):
                return candidate
        for candidate in candidates:
            # A copy that has diverged from an existing original is a separate session.
            is_original = candidate.path == path or not Path(candidate.path).exists()
            if is_original and (
                candidate.opening == opening
                or _shares_most_bigrams(self._get_session(candidate.session_id), session)
            ):
                return candidate
        return None

    def _derive_id_from_prefix(self, session: StoredSession) -> str:
        # Short prefixes match a session that was archived just after it started. Long prefixes
        # distinguish sessions that start from the same template.
        for length, session_id in enumerate(iter_prefix_ids(session), 1):
            if archived := self._get_session(session_id):
                if _is_continuation(archived, session):
                    return session_id
            elif length >= min(OPENING_MESSAGE_COUNT, len(session.messages)):
                # A session keeps its id when masking or a new reader changes its opening.
                duplicate_id = self.find_duplicate_id(session) if length <= OPENING_MESSAGE_COUNT else None
                return duplicate_id or session_id
        return session_id
