"""Splitting messages into passages, and packing each passage's ranking data into two integers.

The bit fields, from high to low:

- `position`: the session's revision; the stream (0 for prose, 1 for tool text); the offset in that
  stream, in units of OFFSET_UNIT_CHARACTERS; the PassageType.
- `attributes`: the message's seq; the passage's index in the message; then its length, resolution and
  code levels, each from 0 to MAX_LEVEL.
"""

import re
from collections.abc import Iterator, Sequence, Set
from enum import IntEnum
from itertools import islice

from archaeology.events.error_outcomes import is_tool_failure
from archaeology.search.context import ContextFeatures
from archaeology.sources.models import Message
from archaeology.store.models import CITATION_SCHEME, StoredSession
from archaeology.text import one_line


class PassageType(IntEnum):
    """The origin of a passage. The prose types precede the tool types."""

    PROMPT = 0
    REPLY = 1
    CLOSING = 2  # A note, or the last reply before the next prompt.
    THINKING = 3
    SUMMARY = 4
    TITLE = 5
    CALL = 6
    EDIT = 7
    OUTPUT = 8
    FAILURE = 9
    FILE = 10  # The result of reading or searching files.
    CONTEXT = 11
    SELF_REFERENCE = 12  # See `find_self_references`.


FIRST_TOOL_TYPE = PassageType.CALL
REVISION_SHIFT, STREAM_SHIFT, OFFSET_SHIFT = 32, 31, 4
SEQ_SHIFT, PASSAGE_INDEX_SHIFT, LENGTH_SHIFT, RESOLUTION_SHIFT = 32, 12, 8, 4
MAX_LEVEL = 15
OFFSET_UNIT_CHARACTERS, LENGTH_UNIT_CHARACTERS = 16, 32
# A letter indexed on both sides of a split between passages, so that a phrase can match across it.
BOUNDARY_TOKEN = "ǂ"
PROSE_PASSAGE_CHARACTERS, TOOL_PASSAGE_CHARACTERS = 300, 1000
MAX_NON_ANSWER_CHARACTERS = 300

_SEARCH_COMMAND = re.compile(r"\barchaeology (?:dig|query|show|write|blame)\b")
_SEARCH_TOOLS = ("memory_search", "memory_get", "memory_blame")
_NON_ANSWER = re.compile(
    r"(?i)(?:sorry,? |unfortunately,? )?I(?:['’]m| am)? (?:not sure|(?:do not|don['’]t|can['’]?t|cannot) "
    r"(?:know|remember|recall|tell|have (?:access|any (?:record|memory)))|have no (?:record|memory|access))"
)
_PASSAGE_TYPE_BY_KIND = {
    "prompt": PassageType.PROMPT,
    "note": PassageType.CLOSING,
    "reply": PassageType.REPLY,
    "thinking": PassageType.THINKING,
    "summary": PassageType.SUMMARY,
    "context": PassageType.CONTEXT,
}


def _compile_passage_pattern(length: int) -> re.Pattern[str]:
    """Return a pattern for about `length` characters that end at a line, else a sentence, else a word."""
    repeat = f"{{{length // 2},{length * 4 // 3}}}"
    return re.compile(
        rf"(?s).{{1,{length * 3 // 2}}}+\Z|.{repeat}\n|.{repeat}(?:[.!?] |[。！？])|.{repeat}\W|.{repeat}"
    )


_PATTERN_BY_STREAM = tuple(map(_compile_passage_pattern, (PROSE_PASSAGE_CHARACTERS, TOOL_PASSAGE_CHARACTERS)))


def split_passages(text: str, passage_type: int) -> list[str]:
    """Return the passages of a message's `text`. They concatenate to `text`."""
    return _PATTERN_BY_STREAM[passage_type >= FIRST_TOOL_TYPE].findall(text)


def get_passage_text(text: str, passage_type: int, passage_index: int) -> str:
    """Return the passage of `text` at `passage_index`, or "" if there is none."""
    matches = _PATTERN_BY_STREAM[passage_type >= FIRST_TOOL_TYPE].finditer(text)
    return next((match[0] for match in islice(matches, passage_index, None)), "")


def find_self_references(messages: Sequence[Message]) -> set[int]:
    """Return the seqs of the `messages` that call this program or repeat its output.

    Short replies such as "I don't know" are included, as they also repeat a question without answering it.
    """
    seqs = {
        seq
        for seq, message in enumerate(messages)
        if CITATION_SCHEME in message.text and message.kind != "note"
    }
    call_ids = set()
    for seq, message in enumerate(messages):
        kind, text = message.kind, message.text
        if kind == "reply" and len(text) < MAX_NON_ANSWER_CHARACTERS and _NON_ANSWER.match(text):
            seqs.add(seq)
        elif kind == "tool_call":
            if (message.tool or "").endswith(_SEARCH_TOOLS) or (
                "archaeology " in text and _SEARCH_COMMAND.search(text)
            ):
                seqs.add(seq)
                call_ids.add(message.call_id)
        elif call_ids and message.call_id and message.call_id in call_ids:
            seqs.add(seq)
        elif call_ids and kind == "reply" and seq - 1 in seqs and messages[seq - 1].kind == "tool_result":
            seqs.add(seq)  # The assistant's summary of the search result.
    return seqs


def _classify_message(message: Message) -> PassageType:
    if message.kind == "tool_result":
        if is_tool_failure(message):
            return PassageType.FAILURE
        return PassageType.FILE if message.action in ("read", "search") else PassageType.OUTPUT
    if message.kind == "tool_call":
        if message.action in ("plan", "delegate"):
            return PassageType.REPLY
        return PassageType.EDIT if message.action == "edit" else PassageType.CALL
    return _PASSAGE_TYPE_BY_KIND[message.kind]


def classify_messages(messages: Sequence[Message], self_references: Set[int]) -> list[PassageType]:
    """Return the passage type of each of a session's `messages`."""
    passage_types = list(map(_classify_message, messages))
    is_turn_end = True
    for seq in reversed(range(len(messages))):
        kind = messages[seq].kind
        if seq in self_references:
            passage_types[seq] = PassageType.SELF_REFERENCE
        elif kind == "reply" and is_turn_end:
            passage_types[seq] = PassageType.CLOSING
        is_turn_end = kind == "prompt" or (is_turn_end and kind != "reply")
    return passage_types


def _pack_message_attributes(seq: int, features: ContextFeatures) -> int:
    resolution_level = round(features.resolution_levels[seq] * MAX_LEVEL)
    code_level = round(features.code_levels[seq] * MAX_LEVEL)
    return seq << SEQ_SHIFT | resolution_level << RESOLUTION_SHIFT | code_level


def build_title_passage(session: StoredSession, features: ContextFeatures) -> tuple[int, int, str]:
    """Return the position, attributes and text of the title of `session`.

    The text is empty if the title is only a prefix of the first prompt, which is indexed anyway.
    """
    title = session.metadata.title or ""
    prompt = next((message.text for message in session.messages if message.kind == "prompt"), "")
    return (
        session.metadata.revision << REVISION_SHIFT | PassageType.TITLE,
        _pack_message_attributes(features.first_dialogue_seq, features),
        "" if one_line(prompt, len(title) + 2).startswith(title.rstrip("…")) else title,
    )


def iter_passages(
    session: StoredSession, self_references: Set[int], features: ContextFeatures
) -> Iterator[tuple[int, int, str]]:
    """Yield the position, attributes and text of each passage in the messages of `session`."""
    revision, messages = session.metadata.revision, session.messages
    offset_by_stream = [1, 0]  # The title is at offset 0 of the prose stream.
    for seq, passage_type in enumerate(classify_messages(messages, self_references)):
        stream = passage_type >= FIRST_TOOL_TYPE
        position = revision << REVISION_SHIFT | stream << STREAM_SHIFT | passage_type
        attributes = _pack_message_attributes(seq, features)
        texts = split_passages(messages[seq].text, passage_type)
        last_index = len(texts) - 1
        for index, text in enumerate(texts):
            length_level = MAX_LEVEL if stream else len(text) // LENGTH_UNIT_CHARACTERS
            yield (
                position | offset_by_stream[stream] << OFFSET_SHIFT,
                attributes | index << PASSAGE_INDEX_SHIFT | length_level << LENGTH_SHIFT,
                f"{BOUNDARY_TOKEN if index else ''} {text} {BOUNDARY_TOKEN if index < last_index else ''}"
                if last_index
                else text,
            )
            offset_by_stream[stream] += len(text) // OFFSET_UNIT_CHARACTERS + 1
