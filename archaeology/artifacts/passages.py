"""A window of one session's messages, and its segmentation into passages that can be quoted."""

import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import cached_property
from itertools import islice

import numpy as np
from msgspec import Struct

from archaeology.artifacts.cues import get_cue_mask, match_cues, split_cue_words
from archaeology.artifacts.models import Part, PartName
from archaeology.search.index import BoolArray, IntArray
from archaeology.search.passages import find_self_references
from archaeology.sources.models import Message
from archaeology.store.citations import format_citation
from archaeology.text import truncate_text
from archaeology.text.markdown import INLINE_CODE_PATTERN, find_enclosing_code_block, split_at_code_blocks
from archaeology.text.tokenize import STOP_WORDS

MIN_PROSE_LENGTH, MAX_PROSE_LENGTH, MAX_CODE_LENGTH = 40, 240, 300
MAX_PROSE_MESSAGE_LENGTH, MAX_CALL_LENGTH = 12_000, 900  # The part of a message that is segmented.
MAX_BLOCK_LENGTH = 12_000
OPENING_LENGTH, MAX_OPENING_SENTENCES = 400, 4


def _compile_chunk_pattern(max_length: int, boundary: str) -> re.Pattern[str]:
    repeat = f"{{{MIN_PROSE_LENGTH},{max_length}}}"
    return re.compile(
        rf"(?s)(?=\S).{{1,{max_length}}}+\Z|(?=\S).{repeat}{boundary}|\S.{repeat}(?=\s)|\S.{repeat}"
    )


# A line that starts in lower case continues a wrapped sentence.
_LINE = re.compile(r"\S[^\n]*(?:\n *[a-z][^\n]*)*")
_SENTENCE_END = re.compile(r"[.!?。！？](?:(?<=[。！？])|(?<!\d.)(?<!e\.g.)(?<!vs.)\**(?= +[^a-z]))")
_PROSE_CHUNK = _compile_chunk_pattern(MAX_PROSE_LENGTH * 3 // 2, r"[;:,](?= )")
_CODE_CHUNK = re.compile(rf"(?s)(?!\n).{{1,{MAX_CODE_LENGTH}}}(?=\n|\Z)|[^\n]{{1,{MAX_CODE_LENGTH}}}")
_CJK_TERM = re.compile(r"[\u30a0-\u30ff]{3,}|[\u4e00-\ud7ff]{2}|(?<=[\u3000-\ud7ff])[a-z]\w{3,}", re.ASCII)
# Unlike the search index's stop words, these include the vocabulary that all debugging sessions share.
_GENERIC_WORDS = STOP_WORDS.union(
    """about after again also because been before being both broken cannot change changed
    could does doesn didn done each error errors even every fail failed failing fails
    failure file files fixed from getting good great have here into issue just like
    line looks make more need needs only other pass passed passes passing perfect
    please problem same seeing should some spoke soon still sure test tests than thank
    thanks that their them then there these they thing this those time tried used
    using very want were what when where which while will with work worked working
    works would your back help happening nope luck trick gone exit code actually unfortunately
    sadly sorry wait well though however seems today morning anymore totally
    that's it's doesn't didn't don't isn't can't i'll let's here's you're""".split()  # noqa: SIM905
)


class Origin(IntEnum):
    """The type of message that a passage is from. The prose types come first."""

    PROMPT = 0
    AGENT_PROMPT = 1
    REPLY = 2
    CLOSING = 3  # A note, or the last reply before the next prompt.
    THINKING = 4
    SUMMARY = 5
    PLAN = 6
    COMMIT = 7  # A command that makes a commit or a pull request.
    COMMAND = 8
    EDIT = 9
    OUTPUT = 10
    OTHER = 11  # Context, reads, searches, failed edits and this program's own output.


_ORIGIN_BY_KIND = {
    "reply": Origin.REPLY,
    "note": Origin.CLOSING,
    "thinking": Origin.THINKING,
    "summary": Origin.SUMMARY,
    "context": Origin.OTHER,
}
_ORIGIN_BY_ACTION = {"run": Origin.COMMAND, "edit": Origin.EDIT, "plan": Origin.PLAN}
_COMMIT_COMMAND = re.compile(r"git commit |gh pr create ")


class Passage(Struct, eq=False, gc=False):
    """A contiguous range of the message at `index` in its window."""

    index: int
    start: int
    text: str
    language: str | None = None  # None for prose, and "" for code in an unknown language.
    _analysis: tuple[int, frozenset[str]] | None = None

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    def _analyze(self) -> tuple[int, frozenset[str]]:
        words = split_cue_words(self.text)
        terms = [word for word in words if len(word) > 3 and word < "\u2000" and not word.isdigit()]
        if not self.text.isascii():
            terms += _CJK_TERM.findall(self.text.lower())
        self._analysis = match_cues(self.text, words), frozenset(terms) - _GENERIC_WORDS
        return self._analysis

    @property
    def cues(self) -> int:
        """A bit set of the values of `CUES`."""
        return (self._analysis or self._analyze())[0]

    @property
    def terms(self) -> frozenset[str]:
        """The words that can identify a topic."""
        return (self._analysis or self._analyze())[1]

    def has_cue(self, names: str) -> bool:
        """Return whether the passage has one of the space-separated cue `names`."""
        return bool(self.cues & get_cue_mask(names))


def _classify_message(message: Message) -> Origin:
    if message.kind == "tool_result":
        return Origin.OUTPUT if message.action in ("run", "other", "delegate") else Origin.OTHER
    if message.kind == "tool_call":
        if message.action == "run" and _COMMIT_COMMAND.search(message.text, 0, MAX_CALL_LENGTH):
            return Origin.COMMIT
        return _ORIGIN_BY_ACTION.get(message.action or "", Origin.OTHER)
    if message.kind == "prompt":
        return Origin.AGENT_PROMPT if message.role == "agent" else Origin.PROMPT
    return _ORIGIN_BY_KIND[message.kind]


def _iter_sentence_spans(text: str, start: int, stop: int) -> Iterator[tuple[int, int]]:
    for line in _LINE.finditer(text, start, stop):
        position, line_end = line.span()
        ends = [match.end() for match in _SENTENCE_END.finditer(text, position, line_end)]
        for end in (*ends, line_end):
            position += text.startswith(" ", position)
            if end - position > MAX_PROSE_LENGTH * 3 // 2:
                yield from (chunk.span() for chunk in _PROSE_CHUNK.finditer(text, position, end))
            elif end > position:
                yield position, end
            position = end


def _iter_prose_spans(text: str, start: int, stop: int) -> Iterator[tuple[int, int]]:
    """Yield sentences and lines. A short one, such as a heading or a lead-in, is joined to the next."""
    first = last = -1
    for span_start, span_end in _iter_sentence_spans(text, start, stop):
        is_short = first >= 0 and last - first < MIN_PROSE_LENGTH
        if is_short and (text[first] in "#*" or text[last - 1] in ":*：" or span_start - last < 2):
            last = span_end
            continue
        if first >= 0:
            yield first, last
        first, last = span_start, span_end
    if first >= 0:
        yield first, last


def split_code(index: int, text: str, start: int, stop: int, language: str) -> list[Passage]:
    """Return the passages of `text[start:stop]`, cut at line ends."""
    chunks = _CODE_CHUNK.finditer(text, start, stop)
    return [Passage(index, chunk.start(), chunk[0], language) for chunk in chunks if not chunk[0].isspace()]


def _split_markdown(index: int, text: str, start: int, stop: int) -> list[Passage]:
    passages = []
    for section in split_at_code_blocks(text, 0, stop):
        if isinstance(section, slice):
            spans = _iter_prose_spans(text, max(start, section.start), section.stop)
            passages += [Passage(index, first, text[first:last].rstrip()) for first, last in spans]
        else:
            code_end = section.code_start + len(section.code)
            passages += split_code(index, text, max(start, section.code_start), code_end, section.language)
    return [passage for passage in passages if passage.text]


class Window:
    """Consecutive `messages` of the session `session_id`, of which the first has `first_seq`.

    Attributes:
        origins: The `Origin` of each message.
        turns: The number of each message's turn. A turn starts with one or more prompts.
        positions: The number of prompts and replies up to each message, which measures distance.
    """

    def __init__(self, session_id: str, messages: Sequence[Message], first_seq: int = 0) -> None:
        self.session_id, self.messages, self.first_seq = session_id, messages, first_seq
        self.origins = origins = np.array(list(map(_classify_message, messages)), np.int64)
        failed_ids = {
            message.call_id for message in messages if message.is_error and message.action == "edit"
        }
        if failed_ids:
            origins[[message.call_id in failed_ids and message.action == "edit" for message in messages]] = (
                Origin.OTHER
            )
        origins[list(find_self_references(messages))] = Origin.OTHER
        is_prompt = origins <= Origin.AGENT_PROMPT
        self.turns: IntArray = np.cumsum(is_prompt & np.diff(is_prompt, prepend=False))
        self.positions: IntArray = np.cumsum(origins <= Origin.CLOSING)
        replies = np.flatnonzero(origins == Origin.REPLY)
        origins[replies[np.diff(self.turns[replies], append=-1) != 0]] = Origin.CLOSING
        self._passages: dict[tuple[int, int], list[Passage]] = {}
        self._openings: dict[int, list[Passage]] = {}

    @cached_property
    def lengths(self) -> IntArray:
        return np.array([len(message.text) for message in self.messages], np.int64)

    @cached_property
    def is_failure(self) -> BoolArray:
        """Whether each message is the result of a command that failed."""
        return np.array([m.is_error and m.action == "run" and not m.refused for m in self.messages], bool)

    @cached_property
    def turn_starts(self) -> IntArray:
        """The index of each turn's first message, and then the number of messages."""
        return np.searchsorted(self.turns, np.arange(self.turns.max(initial=0) + 2))

    def get_turn_range(self, index: int, turns_before: int = 0, turns_after: int = 0) -> range:
        """Return the indexes of the turn of the message at `index`, with adjacent turns."""
        turn, starts = self.turns[index], self.turn_starts
        return range(
            starts[max(turn - turns_before, 0)], starts[min(turn + turns_after + 1, len(starts) - 1)]
        )

    def get_uri(self, index: int) -> str:
        return format_citation(self.session_id, self.messages[index].key)

    def build_part(
        self, name: PartName, passage: Passage, max_length: int | None, inferred: bool = False
    ) -> Part:
        index, language = passage.index, passage.language
        text = truncate_text(passage.text, max_length) if max_length else passage.text
        location = self.get_uri(index), self.first_seq + index, self.messages[index].timestamp, passage.start
        return Part(name, text, *location, language is not None, language or "", inferred)

    def get_whole_code(self, passage: Passage) -> Passage:
        """Return the whole call or fenced block that `passage` is in, or else its longest inline code."""
        text = self.messages[passage.index].text
        if passage.language is None:
            inline = max(
                INLINE_CODE_PATTERN.finditer(passage.text), key=lambda match: len(match[1]), default=None
            )
            return (
                Passage(passage.index, passage.start + inline.start(1), inline[1], "sh")
                if inline
                else passage
            )
        if self.origins[passage.index] > Origin.PLAN:
            whole = Passage(passage.index, 0, text, passage.language)
        elif block := find_enclosing_code_block(text, passage.start):
            whole = Passage(passage.index, block.code_start, block.code.rstrip("\n"), block.language)
        return whole if len(whole.text) <= MAX_BLOCK_LENGTH else passage

    def get_opening(self, index: int) -> list[Passage]:
        """Return the first sentences of the message at `index`, where a request or a verdict is."""
        if index not in self._openings:
            text = self.messages[index].text
            spans = islice(_iter_sentence_spans(text, 0, OPENING_LENGTH), MAX_OPENING_SENTENCES)
            self._openings[index] = [Passage(index, start, text[start:end]) for start, end in spans]
        return self._openings[index]

    def split_message(self, index: int, offset: int = 0) -> list[Passage]:
        """Return the passages of the message at `index`. A long one is narrowed around `offset`."""
        text, origin = self.messages[index].text, self.origins[index]
        length = MAX_PROSE_MESSAGE_LENGTH if origin <= Origin.PLAN else MAX_CALL_LENGTH
        start = 0 if offset < length * 2 // 3 else max(text.rfind("\n", 0, offset) + 1, offset - length // 3)
        if (index, start) not in self._passages:
            stop = min(len(text), start + length)
            if origin <= Origin.PLAN:
                passages = _split_markdown(index, text, start, stop)
            else:
                stop = max(text.rfind("\n", start, stop), start + length // 2) if stop < len(text) else stop
                language = {Origin.EDIT: "diff", Origin.COMMAND: "sh", Origin.COMMIT: "sh"}.get(
                    Origin(int(origin)), ""
                )
                passages = split_code(index, text, start, stop, language)
            self._passages[index, start] = passages
        return self._passages[index, start]
