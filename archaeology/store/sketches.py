"""Recognizing a text that has no permanent id after it has grown, been edited or moved, without keeping it.

A sketch has a 128-bit SimHash of the character trigrams of each sentence or line (Charikar, "Similarity
estimation techniques from rounding algorithms", 2002). Tombstones store sketches, so the hash cannot change.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from archaeology.masking import MASK
from archaeology.sources.models import Message
from archaeology.store.identity import compute_digest, get_epoch_microseconds
from archaeology.store.models import StoredSession

type _Hashes = NDArray[np.uint64]  # Two columns, and a row for each sentence.

MAX_SENTENCE_CHARACTERS = 120
MAX_DIFFERING_BITS = 30  # A cosine similarity of about 0.75.
MAX_MISSING_SHARE = 0.25
HEAD_SENTENCES, TAIL_SENTENCES = 16, 4
MIN_UNANCHORED_SENTENCES = 3  # A shorter text must keep its position, as an unrelated one may quote it.
MIN_VERBATIM_REPLY_SHARE = 0.25
_SENTENCE_BOUNDARY = re.compile(r"\n|(?<=[.!?])\s|(?<=\u3002)")
_WORD = re.compile(r"\w+")
_SEEDS = np.array([0x9E3779B97F4A7C15, 0x3C6EF372FE94F82A], np.uint64)


class Sketch(Struct, omit_defaults=True):
    """The sentence hashes of one session. The first `len(lengths)` are those of its active branch."""

    hashes: bytes
    lengths: bytes
    tail: list[int]  # Indexes of the last sentences. Those of prompts are listed twice.
    paths: list[str]  # Digests.
    start: str  # The digest of the first timestamp, or "".
    masking_version: int

    def __post_init__(self) -> None:
        if not 0 < 16 * len(self.lengths) <= len(self.hashes) or len(self.hashes) % 16:
            raise ValueError("`hashes` must have 16 bytes for each of `lengths`")
        if not all(0 <= index < len(self.lengths) for index in self.tail):
            raise ValueError("`tail` must index `lengths`")


def _split_sentences(text: str) -> Iterator[str]:
    """Yield the normalized sentences of `text`. A long one is split, and its last window ends with it."""
    if not _WORD.search(text):
        yield text[:MAX_SENTENCE_CHARACTERS]
    for part in _SENTENCE_BOUNDARY.split(text):
        sentence = " ".join(_WORD.findall(part.casefold()))
        for start in range(0, len(sentence), MAX_SENTENCE_CHARACTERS):
            stop = min(start + MAX_SENTENCE_CHARACTERS, len(sentence))
            yield sentence[max(stop - MAX_SENTENCE_CHARACTERS, 0) : stop]


def _iter_sentences(messages: Iterable[Message]) -> Iterator[tuple[str, Message]]:
    """Yield each distinct sentence of `messages`, with the first message that contains it."""
    seen = {""}
    for message in messages:
        for sentence in _split_sentences(message.text):
            if sentence not in seen:
                seen.add(sentence)
                yield sentence, message


def _compute_simhash(sentence: str) -> bytes:
    points = np.frombuffer(f" {sentence} ".encode("utf-32-le", "surrogatepass"), "<u4").astype(np.uint64)
    values = np.unique(points[:-2] << 42 | points[1:-1] << 21 | points[2:])[:, None] + _SEEDS
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64.
        values = (values ^ values >> shift) * np.uint64(multiplier)
    bits = np.unpackbits((values ^ values >> 31).astype("<u8").view(np.uint8), axis=1)
    return np.packbits(2 * bits.sum(axis=0) + bits[0] > len(bits)).tobytes()  # The first row breaks ties.


def _hash_sentences(sentences: Iterable[tuple[str, Message]]) -> bytes:
    return b"".join(_compute_simhash(sentence) for sentence, _ in sentences)


def _to_array(hashes: bytes) -> _Hashes:
    return np.frombuffer(hashes, np.uint64).reshape(-1, 2)


def _mark_similar(hashes: _Hashes, others: _Hashes) -> NDArray[np.bool_]:
    """Return a mask of the `hashes` that are similar to one of `others`."""
    mask = np.zeros(len(hashes), bool)
    for first, second in others:
        distances = np.bitwise_count(hashes[:, 0] ^ first) + np.bitwise_count(hashes[:, 1] ^ second)
        mask |= distances <= MAX_DIFFERING_BITS
    return mask


def _compute_start_digest(session: StoredSession) -> str:
    start = get_epoch_microseconds(session.messages[0])
    return "" if start is None or session.metadata.mirrored else compute_digest(start)


def create_sketch(session: StoredSession) -> Sketch | None:
    """Return the sketch of `session`, or None if it has no text."""
    active_messages = [message for message in session.messages if not message.abandoned] or session.messages
    if not (active := list(_iter_sentences(active_messages))):
        return None
    tail = range(len(active))[-TAIL_SENTENCES:]
    return Sketch(
        hashes=_hash_sentences(_iter_sentences([*active_messages, *session.rows])),
        lengths=bytes(len(sentence) for sentence, _ in active),
        tail=[*tail, *(index for index in tail if active[index][1].kind == "prompt")],
        paths=list(map(compute_digest, session.metadata.paths)),
        start=_compute_start_digest(session),
        masking_version=session.metadata.masking_version,
    )


class _Candidate:
    """A session that is compared with sketches. Only its head is hashed unless a sketch resembles it."""

    def __init__(self, session: StoredSession) -> None:
        self._session = session
        self.paths = set(map(compute_digest, session.metadata.paths))
        self.head = _to_array(_hash_sentences(islice(_iter_sentences(session.messages), HEAD_SENTENCES)))

    @cached_property
    def _hashes(self) -> _Hashes:
        return _to_array(_hash_sentences(_iter_sentences(self._session.messages)))

    def _is_other_run(self, sketch: Sketch) -> bool:
        """Return whether the session is another run of the template of `sketch`, however similar it is.

        Such a chat has other replies, or a short prompt with other numbers. A moved chat keeps both.
        """
        known_hashes = {sketch.hashes[start : start + 16] for start in range(0, len(sketch.hashes), 16)}
        reply_characters = verbatim_characters = 0
        has_new_prompt = False
        for sentence, message in islice(_iter_sentences(self._session.messages), len(sketch.lengths)):
            is_verbatim = _compute_simhash(sentence) in known_hashes or MASK.strip("[]") in sentence
            if message.kind == "reply":
                reply_characters += len(sentence)
                verbatim_characters += len(sentence) * is_verbatim
            elif message.kind == "prompt" and not is_verbatim:
                if len(message.text) <= MAX_SENTENCE_CHARACTERS and any(map(str.isdecimal, sentence.split())):
                    return True
                has_new_prompt = True
        if not reply_characters:
            return has_new_prompt
        return verbatim_characters < MIN_VERBATIM_REPLY_SHARE * reply_characters

    def is_version_of(self, sketch: Sketch) -> bool:
        """Return whether the session adds nothing to `sketch`, or has nearly all of it, including its end.

        The end distinguishes a grown or edited text from another one with the same preamble.
        """
        session, hashes = self._session, _to_array(sketch.hashes)
        start, is_same_path = _compute_start_digest(session), not self.paths.isdisjoint(sketch.paths)
        has_other_start = bool(start and sketch.start and start != sketch.start)
        if has_other_start and not is_same_path:
            return False
        if (has_other_start or not is_same_path) and self._is_other_run(sketch):
            return False
        if _mark_similar(self._hashes, hashes).all():
            return True
        if has_other_start and len(sketch.lengths) < MIN_UNANCHORED_SENTENCES:
            return False  # Another session of the same file may open with the same greeting.
        lengths = np.frombuffer(sketch.lengths, np.uint8)
        missing = ~_mark_similar(hashes[: len(lengths)], self._hashes)
        if session.metadata.masking_version != sketch.masking_version and not missing.all():
            # New masking patterns can change a sentence beyond recognition.
            mask_count = sum(message.text.count(MASK) for message in session.messages)
            missing[np.flatnonzero(missing)[:mask_count]] = False
        aligned_pairs = zip(hashes[:, None], self.head[:, None], strict=False)
        is_anchored = is_same_path or any(_mark_similar(*pair)[0] for pair in aligned_pairs)
        return bool(
            (is_anchored or len(lengths) >= MIN_UNANCHORED_SENTENCES)
            and lengths[missing].sum() <= MAX_MISSING_SHARE * lengths.sum()
            and missing[sketch.tail].sum() <= 1
        )


class SketchIndex:
    """Finds whether a session is a version of a text in `sketches`."""

    def __init__(self, sketches: Sequence[Sketch]) -> None:
        self._sketches = sketches
        heads = [sketch.hashes[: 16 * HEAD_SENTENCES] for sketch in sketches]
        self._heads = _to_array(b"".join(heads))
        self._sketch_index_by_row = np.repeat(np.arange(len(heads)), [len(head) // 16 for head in heads])

    def contains_session(self, session: StoredSession) -> bool:
        if not self._sketches or not len((candidate := _Candidate(session)).head):
            return False
        similar_indexes = set(self._sketch_index_by_row[_mark_similar(self._heads, candidate.head)].tolist())
        return any(
            candidate.is_version_of(sketch)
            for index, sketch in enumerate(self._sketches)
            if index in similar_indexes or not candidate.paths.isdisjoint(sketch.paths)
        )
