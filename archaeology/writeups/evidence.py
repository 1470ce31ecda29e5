"""The scored passages of one session, and their assignment to the sections of a write-up."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from heapq import nlargest
from itertools import groupby

import numpy as np

from archaeology.artifacts.answering import ScoredWindow
from archaeology.artifacts.assembly import Episode
from archaeology.artifacts.models import Artifact, ArtifactKind, Part, PartName
from archaeology.artifacts.passages import Origin, Passage, Window
from archaeology.artifacts.rendering import GAP_MARKER
from archaeology.ranking.ranker import SessionMatch
from archaeology.search.index import BoolArray, FloatArray
from archaeology.store.models import SessionMetadata
from archaeology.text.markdown import format_code_block
from archaeology.text.patterns import get_line_span

MAIN_SECTIONS_LENGTH = 3000  # Of the root cause and the fix, or of the decision and its rationale.
MAX_UNIT_LENGTH, MAX_PARAGRAPH_ROWS = 700, 3
MIN_PART_LOG_ODDS, MIN_KIND_PROBABILITY = -1.0, 0.1
MIN_TOPIC_OVERLAP, MIN_TOPIC_COVERAGE, MIN_SHARED_TERMS = 0.3, 0.4, 2
HIGH_SHARE = 0.5  # A row with this share of the highest probability is quoted whatever its form.
CITATION_OVERHEAD_LENGTH, PASSAGE_OVERHEAD_LENGTH, NOTE_LENGTH = 40, 8, 58
# Of the highest probability. Another turn is more often about another topic, so it needs a higher share.
MIN_SHARE_IN_TURN, MIN_SHARE_IN_OTHER_TURN = 0.01, 0.15
MIN_SHARE_IN_OTHER_MESSAGE, MIN_SUMMARY_SHARE = 0.06, 0.25
MIN_RAW_SHARE = 0.15  # For thinking, and for a part of a command or an edit.
EARLIER_NOTE, LATER_NOTE = "from an earlier turn; may be superseded", "from a later turn"
_TABLE = re.compile(r"(?m)^(\|.*\n\|.*)(?:\n\|.*)+")
_LEAD_IN_AND_ITEM = re.compile(r"[:：]\**\n+(?:[-*]|\d+\.) .*\Z")


@dataclass(frozen=True)
class Event:
    """A quotation and its `role`. `note` qualifies it, as in "applied but not confirmed"."""

    role: str
    passage: Passage
    window: Window
    metadata: SessionMetadata
    note: str | None = None

    @property
    def uri(self) -> str:
        return self.window.get_uri(self.passage.index)

    @property
    def time(self) -> float:
        return self.window.messages[self.passage.index].timestamp or self.metadata.started_at

    @property
    def sort_key(self) -> tuple[float, str, int]:
        return self.time, self.metadata.session_id, self.window.first_seq + self.passage.index


@dataclass(frozen=True)
class TemplateContext:
    """The content of a write-up, before escaping."""

    primary: Evidence
    status: str
    sections: dict[str, list[Event]]
    timeline: list[Event]
    summary: dict[str, Event | None]
    variables: Mapping[str, list[str]] = field(default_factory=dict)


def sort_events(events: Iterable[Event | None]) -> list[Event]:
    """Return the first of `events` for each message and role, in chronological order."""
    unique: dict[tuple[str, str], Event] = {}
    for event in filter(None, events):
        unique.setdefault((event.uri, event.role), event)
    return sorted(unique.values(), key=lambda event: event.sort_key)


class Evidence:
    """The answer of `kind` that `scored` holds for `match`. A row is the index of a candidate passage.

    Each row is assigned to at most one role, so no text is quoted twice.
    """

    def __init__(self, match: SessionMatch, scored: ScoredWindow, kind: ArtifactKind) -> None:
        self.match, self.metadata, self.scored, self._kind = match, match.metadata, scored, kind
        self.window, self.candidates = scored.window, scored.candidates
        self.passages, self.activity = self.candidates.passages, self.candidates.activity
        self.role_by_row: dict[int, str] = {}
        self._quoted: list[Passage] = []

    @cached_property
    def _anchor_row(self) -> int:
        is_anchor = self.candidates.origins <= Origin.EDIT
        if artifacts := self.scored.artifacts:
            is_anchor &= self.candidates.turns == self.window.turns[artifacts[0].seq - self.window.first_seq]
        return int(np.argmax(self.scored.probabilities * (is_anchor + 1e-9)))

    @cached_property
    def episode(self) -> Episode:
        return self.scored.get_episode(self._anchor_row)

    @cached_property
    def artifact(self) -> Artifact:
        """The artifact that the hit shows or, if that has another kind, one around the same passage."""
        artifacts = self.scored.artifacts
        if artifacts and artifacts[0].kind == self._kind:
            return artifacts[0]
        return self.episode.build_answer(self._kind).build_artifact(self.window)

    @property
    def index(self) -> int:
        """The index in `window` of the message that `artifact` cites."""
        return self.artifact.seq - self.window.first_seq

    @cached_property
    def shares(self) -> FloatArray:
        """The probability of each row relative to the highest. It is 0 for what was rewound or reverted."""
        signals, probabilities = self.candidates.signals, self.scored.probabilities
        is_undone = (signals["is_abandoned"] > 0) | (signals["reverted"] * signals["is_edit"] > 0)
        return np.asarray(probabilities / probabilities.max() * ~is_undone)

    @cached_property
    def is_prose(self) -> BoolArray:
        """Whether each row is a statement in a prompt, a reply or a plan."""
        signals, origins = self.candidates.signals, self.candidates.origins
        is_dialogue = (origins <= Origin.CLOSING) | (origins == Origin.PLAN)
        return np.asarray(is_dialogue & (signals["is_fenced_code"] + signals["says_question"] == 0))

    @cached_property
    def answer_terms(self) -> frozenset[str]:
        """The terms of the likeliest rows."""
        rows = np.flatnonzero(self.shares >= HIGH_SHARE).tolist()
        return frozenset().union(*(self.passages[row].terms for row in rows))

    @cached_property
    def is_on_topic(self) -> BoolArray:
        """Whether each row or a neighbour has query words, or the row shares terms with the answer.

        One turn often covers several problems, and their causes all score above the other passages.
        """
        is_similar = self.candidates.compute_overlap(self.answer_terms) >= MIN_TOPIC_OVERLAP
        return np.asarray(is_similar | (self.scored.signals["relative_local_coverage"] >= MIN_TOPIC_COVERAGE))

    @cached_property
    def is_kind_likely(self) -> bool:
        """Whether the kind scorer finds an answer of the requested kind plausible here."""
        return self.episode.choose_kind([self._kind], MIN_KIND_PROBABILITY) == self._kind

    def compute_coverage(self, text: str) -> float:
        """Return the share of the query that `text` contains, by the weights of the search."""
        text = text.lower()
        forms = self.match.forms.items()
        return sum(weight for tokens, weight in forms if max(tokens, key=len).removesuffix("i") in text)

    def mentions_answer(self, passage: Passage) -> bool:
        """Return whether `passage` has much of the query, or terms of the likeliest passages."""
        is_covering = self.compute_coverage(passage.text) >= MIN_TOPIC_COVERAGE
        return is_covering or len(passage.terms & self.answer_terms) >= MIN_SHARED_TERMS

    def has_cue(self, names: str) -> BoolArray:
        return np.array([passage.has_cue(names) for passage in self.passages], bool)

    def score_part(self, name: PartName) -> FloatArray:
        """Return the log odds that each row is the part `name`."""
        return self.scored.model.compute_scores(f"part:{name}", self.episode.part_signals)

    def find_part_rows(self, name: PartName, excluded: Sequence[int]) -> list[int]:
        """Return the likeliest part `name` in the answer's turn, from the start of its line.

        No row of `excluded` is returned.
        """
        scores, turn = self.score_part(name), self.window.turns[self.index]
        rows = [
            row
            for row in self.episode.get_eligible_rows(name).tolist()
            if row not in excluded and self.candidates.turns[row] == turn and self.is_prose[row]
            if scores[row] > MIN_PART_LOG_ODDS
        ]
        rows = nlargest(1, rows, scores.__getitem__)
        while rows and self.is_adjacent(rows[0]) and rows[0] - 1 not in excluded:
            first, previous = self.passages[rows[0]], self.passages[rows[0] - 1]
            if (
                len(rows) == MAX_PARAGRAPH_ROWS
                or self.window.messages[first.index].text[previous.end] == "\n"
            ):
                break
            rows.insert(0, rows[0] - 1)
        return rows

    def to_passage(self, part: Part) -> Passage:
        language = part.language if part.code else None
        return Passage(part.seq - self.window.first_seq, part.start, part.text, language)

    def get_part(self, *names: PartName) -> Passage | None:
        """Return the part of `artifact` with the earliest of `names`, if it is in this session."""
        part = self.artifact.get_part(*names)
        is_local = part and part.uri.startswith(self.window.get_uri(0).rpartition("/")[0] + "/")
        return self.to_passage(part) if part and is_local else None

    def get_rows(self, passage: Passage | None) -> list[int]:
        """Return the rows that overlap `passage`."""
        if not passage:
            return []
        rows = np.flatnonzero(self.candidates.indexes == passage.index).tolist()
        return [row for row in rows if _overlaps(self.passages[row], passage)]

    def rank_rows(self, is_eligible: BoolArray) -> list[int]:
        """Return the unassigned rows for which `is_eligible` is true, by descending probability."""
        rows = np.argsort(-self.shares, kind="stable")
        return [row for row in rows[is_eligible[rows]].tolist() if row not in self.role_by_row]

    def is_adjacent(self, row: int) -> bool:
        """Return whether `row` exists and follows the previous row in the same message."""
        return row < len(self.passages) and bool(self.candidates.continues[row])

    def _get_table_rows(self, row: int) -> list[int]:
        """Return the rows of the table's header and of the line that has `row`, if that is in a table."""
        passage = self.passages[row]
        text = self.window.messages[passage.index].text
        for table in _TABLE.finditer(text) if passage.language is None and "|" in text else ():
            if table.start() < passage.end <= table.end():
                start, end = get_line_span(text, passage.end - 1)
                header = Passage(passage.index, table.start(), table[1])
                return sorted(
                    {*self.get_rows(header), *self.get_rows(Passage(passage.index, start, text[start:end]))}
                )
        return []

    def get_unit(self, row: int) -> list[int]:
        """Return `row` with the rows that it needs: a table's header, or what a lead-in announces.

        The result is empty if `row` cannot be completed.
        """
        passages, rows = self.passages, self._get_table_rows(row) or [row]
        if passages[row].language is not None and self.is_adjacent(row) and _is_incomplete(passages[row - 1]):
            rows.insert(0, row - 1)
        # A short lead-in and the first item of its list are one passage.
        is_list = bool(_LEAD_IN_AND_ITEM.search(passages[row].text))
        while self.is_adjacent(following := rows[-1] + 1):
            is_item = passages[following].has_cue("list_item table_row")
            has_room = passages[following].end - passages[row].start <= MAX_UNIT_LENGTH
            if not (_is_incomplete(passages[rows[-1]]) or (is_list and is_item and has_room)):
                break
            rows.append(following)
            is_list = is_item
        return [] if _is_incomplete(passages[rows[-1]]) else rows

    def _list_free_rows(self, rows: Iterable[int]) -> list[int]:
        """Return the units of `rows`, without the rows whose text is already quoted."""
        texts = {self.passages[row].text for row in self.role_by_row}
        free: set[int] = set()
        for unit in map(self.get_unit, rows):
            unit = [
                row
                for row in unit
                if self.passages[row].text not in texts
                and not any(_overlaps(self.passages[row], other) for other in self._quoted)
            ]
            if unit and not _is_incomplete(self.passages[unit[-1]]):
                free.update(unit)
        return sorted(free)

    def assign_rows(self, role: str, rows: Iterable[int]) -> None:
        self.role_by_row |= dict.fromkeys(self._list_free_rows(rows), role)

    def _measure_rows(self, role_by_row: Mapping[int, str], roles: Sequence[str]) -> int:
        """Return an upper estimate of the rendered length of the rows that have one of `roles`."""
        quoted = [(self.passages[row], role) for row, role in role_by_row.items() if role in roles]
        citation_length = len(self.window.get_uri(0)) + CITATION_OVERHEAD_LENGTH
        turn = self.window.get_turn_range(self.index)
        note_count = len({(passage.index, role) for passage, role in quoted if passage.index not in turn})
        return (
            note_count * NOTE_LENGTH
            + citation_length * len({(passage.index, role) for passage, role in quoted})
            + sum(
                len(passage.text) + 2 * passage.text.count("\n") + PASSAGE_OVERHEAD_LENGTH
                for passage, _ in quoted
            )
        )

    def fill_sections(self, roles: Sequence[str], row_roles: Sequence[str], is_eligible: BoolArray) -> None:
        """Assign the likeliest eligible rows to their `row_roles`, until `roles` use their length."""
        is_in_turn = self.candidates.turns == self.window.turns[self.index]
        is_likely = self.shares >= np.where(is_in_turn, MIN_SHARE_IN_TURN, MIN_SHARE_IN_OTHER_TURN)
        is_raw = (self.candidates.origins == Origin.THINKING) | (self.candidates.origins > Origin.PLAN)
        is_likely &= ~is_raw | (self.shares >= MIN_RAW_SHARE)
        indexes, is_high = self.candidates.indexes, self.shares >= HIGH_SHARE
        main_indexes = [*indexes[is_high], *indexes[list(self.role_by_row)]]
        is_likely &= np.isin(indexes, main_indexes) | (self.shares >= MIN_SHARE_IN_OTHER_MESSAGE)
        # A guess precedes the answer. A task list or a compaction summary repeats it among other topics.
        is_likely &= ~(self.has_cue("hedge") & (indexes < self.index))
        is_likely &= self.candidates.origins != Origin.SUMMARY
        is_likely &= np.array([not passage.text.startswith(("- [ ]", "- [x]")) for passage in self.passages])
        is_announcement = self.has_cue("narration") & ~self.has_cue("diagnosis choice reason explanation")
        is_statement = ~is_announcement & ~self.has_cue("question") & (self.candidates.lengths > 15)
        is_eligible = is_eligible & ((is_likely & is_statement & self.is_on_topic) | is_high)
        for row in self.rank_rows(is_eligible):
            extended = self.role_by_row | dict.fromkeys(self._list_free_rows([row]), row_roles[row])
            if self._measure_rows(extended, roles) <= MAIN_SECTIONS_LENGTH:
                self.role_by_row = extended

    def join_rows(self, rows: Sequence[int]) -> Passage:
        """Return `rows` of one message as one passage, with `GAP_MARKER` for the text between them."""
        first = self.passages[rows[0]]
        source, is_markdown = (
            self.window.messages[first.index].text,
            self.candidates.origins[rows[0]] <= Origin.PLAN,
        )
        runs = [[first]]
        for row in rows[1:]:
            passage, previous = self.passages[row], runs[-1][-1]
            if passage.language == previous.language and not source[previous.end : passage.start].strip():
                runs[-1].append(passage)
            else:
                runs.append([passage])
        text, previous = "", first
        for run in runs:
            if text:
                between = source[previous.end : run[0].start]
                if not is_markdown:
                    text += f"\n{GAP_MARKER}\n"
                elif run[0].text.startswith("|") and previous.text.endswith("|") and "\n\n" not in between:
                    text += "\n"  # A marker would end the table.
                else:
                    has_gap = between.strip("` \n") not in ("", run[0].language)
                    text += (
                        (f"\n\n{GAP_MARKER}\n\n" if has_gap else "\n\n")
                        if "\n" in between
                        else f" {GAP_MARKER} "
                    )
            # The segmenter may join the last delimiter of a table row to the next row.
            body, language = source[run[0].start : run[-1].end].removeprefix("|\n"), run[0].language
            text += format_code_block(body, language) if is_markdown and language is not None else body
            previous = run[-1]
        return Passage(first.index, first.start, text, None if is_markdown else first.language)

    def build_event(self, role: str, passage: Passage, note: str | None = None) -> Event:
        return Event(role, passage, self.window, self.metadata, note)

    def get_events(self, role: str, *, with_notes: bool = False) -> list[Event]:
        """Return an event for each message with rows of `role`. `with_notes` marks those of other turns."""
        rows = sorted(row for row, other in self.role_by_row.items() if other == role)
        turn, events = self.window.get_turn_range(self.index), []
        for index, group in groupby(rows, lambda row: self.passages[row].index):
            note = EARLIER_NOTE if index < turn.start else LATER_NOTE if index > turn.stop else None
            events.append(self.build_event(role, self.join_rows(list(group)), note if with_notes else None))
        return events

    def summarize_part(self, name: PartName, roles: Sequence[str], cues: str) -> Event | None:
        """Return the sentence that best states the part `name`, or None if none clearly does.

        It has one of `roles` and one of `cues`. The first of each is preferred.
        """
        is_explicit = self.has_cue(cues.split()[0])
        scores = self.score_part(name) / 2 + np.log(self.shares + 1e-9) + is_explicit
        is_explicit[self.get_rows(self.get_part(name))] = True
        is_stated = self.is_prose & self.has_cue(cues) & ~self.has_cue("table_row narration hedge")
        is_stated &= self.candidates.turns >= self.window.turns[self.index]
        rows = [
            row
            for row, role in self.role_by_row.items()
            if role in roles and is_stated[row]
            if self.shares[row] >= MIN_SUMMARY_SHARE
            or (is_explicit[row] and self.mentions_answer(self.passages[row]))
        ]
        if not rows:
            return None
        best = max(rows, key=lambda row: (self.role_by_row[row] == roles[0], scores[row]))
        return self.build_event(self.role_by_row[best], self.join_rows(self.get_unit(best) or [best]))

    def quote_passage(self, role: str, passage: Passage | None, note: str | None = None) -> list[Event]:
        """Return an event for `passage` and reserve its text, or no event if it is already quoted."""
        quoted = [*self._quoted, *(self.passages[row] for row in self.role_by_row)]
        if not passage or any(_overlaps(passage, other) or passage.text in other.text for other in quoted):
            return []
        self._quoted.append(passage)
        return [self.build_event(role, passage, note)]

    def quote_rows(self, role: str, rows: Iterable[int]) -> list[Event]:
        """Assign `rows` to `role`, and return an event for each message of the newly assigned ones."""
        free = self._list_free_rows(rows)
        self.role_by_row |= dict.fromkeys(free, role)
        groups = groupby(free, lambda row: self.passages[row].index)
        return [self.build_event(role, self.join_rows(list(group))) for _, group in groups]

    def quote_opening(self, role: str, index: int) -> list[Event]:
        """Quote the first sentences of the message at `index`, if it is a prompt or a reply."""
        if self.window.origins[index] > Origin.CLOSING:
            return []
        passages = [p for p in self.window.split_message(index) if p.end <= MAX_UNIT_LENGTH]
        while passages and (_is_incomplete(passages[-1]) or passages[-1].language is not None):
            passages.pop()
        text = self.window.messages[index].text
        return self.quote_passage(role, Passage(index, 0, text[: passages[-1].end])) if passages else []


def _overlaps(passage: Passage, other: Passage) -> bool:
    return passage.index == other.index and passage.start < other.end and other.start < passage.end


def _get_last_line(passage: Passage) -> str:
    return passage.text.rpartition("\n")[2].strip()


def _is_incomplete(passage: Passage) -> bool:
    """Return whether `passage` ends with a lead-in, a heading or the header of a table."""
    line = _get_last_line(passage)
    is_bold_heading = (
        line.startswith("**") and line.endswith("**") and line.count("**") == 2 and len(line) < 50
    )
    return passage.language is None and (
        passage.has_cue("lead_in") or line.startswith("#") or is_bold_heading or not line.strip("|-: ")
    )
