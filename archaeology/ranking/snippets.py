"""The matched lines of a hit, with the query's terms highlighted."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from archaeology.search.passages import get_passage_text
from archaeology.store.citations import format_citation
from archaeology.store.models import SessionMetadata
from archaeology.store.snapshot import MessagePartition
from archaeology.text import strip_control_characters
from archaeology.text.tokenize import find_token_spans, stem_word

type Span = tuple[int, int]
type FormWeights = Mapping[tuple[str, ...], float]  # By the stemmed tokens of each form of each term.

MAX_LINES = 3
MAX_LINE_CHARACTERS = 220
LEADING_CONTEXT_CHARACTERS = MAX_LINE_CHARACTERS // 5


@dataclass(frozen=True)
class PassageMatch:
    """A matching passage: the one at `passage_index` in the message at `seq`."""

    seq: int
    passage_index: int
    passage_type: int
    score: float


@dataclass(frozen=True)
class MatchedLine:
    text: str
    spans: list[Span]  # The highlighted ranges of `text`, in order and disjoint.
    seq: int
    role: str
    uri: str

    def split_highlights(self) -> list[tuple[str, bool]]:
        """Return the consecutive substrings of `text`, each with whether it is highlighted."""
        offsets = [0, *(offset for span in self.spans for offset in span), len(self.text)]
        return [
            (self.text[start:end], bool(index % 2)) for index, (start, end) in enumerate(pairwise(offsets))
        ]


class _Occurrence(NamedTuple):
    start: int
    end: int
    form: tuple[str, ...]


def _find_occurrences(text: str, forms: FormWeights) -> list[_Occurrence]:
    """Return the occurrences of `forms` in `text`, in order. `text` must have no control characters."""
    token_spans = list(find_token_spans(text))
    stems = [stem_word(token) for token, _, _ in token_spans]
    leading_stems = {form[0] for form in forms}
    return [
        _Occurrence(token_spans[first][1], token_spans[last][2], form)
        for first, stem in enumerate(stems)
        if stem in leading_stems
        for last in range(first, min(first + 2, len(stems)))
        if (form := tuple(stems[first : last + 1])) in forms
    ]


def _select_anchor(text: str, occurrences: Sequence[_Occurrence], forms: FormWeights) -> int:
    """Return the offset of the occurrence that starts the best window, else of the first non-blank line."""
    if not occurrences:
        return min(len(text) - len(text.lstrip()), len(text) - 1)
    starts = [occurrence.start for occurrence in occurrences]
    matched_forms = [occurrence.form for occurrence in occurrences]

    def score_window(index: int) -> float:
        end = min(starts[index] + MAX_LINE_CHARACTERS, text.index("\n", starts[index]))
        return sum([forms[form] for form in dict.fromkeys(matched_forms[index : bisect_left(starts, end)])])

    return starts[max(range(len(starts)), key=score_window)]


def _extract_snippet(text: str, forms: FormWeights) -> tuple[str, list[Span]]:
    """Return the line of `text` that best matches `forms`, truncated around its matches, and their spans."""
    text = strip_control_characters(text).replace("\t", " ") + "\n"
    occurrences = _find_occurrences(text, forms)
    anchor = _select_anchor(text, occurrences, forms)
    line_start, line_end = text.rfind("\n", 0, anchor) + 1, text.index("\n", anchor)
    start = max(line_start, min(anchor - LEADING_CONTEXT_CHARACTERS, line_end - MAX_LINE_CHARACTERS))
    if start > line_start:
        start = text.find(" ", start, anchor) + 1 or start
    end = min(line_end, start + MAX_LINE_CHARACTERS)
    start += len(text[start:end]) - len(text[start:end].lstrip())
    prefix = "…" if text[line_start:start].strip() else ""
    shift = len(prefix) - start
    spans: list[Span] = []
    for occurrence in occurrences:
        if start <= occurrence.start < end:
            span_start, span_end = occurrence.start + shift, min(occurrence.end, end) + shift
            if spans and span_start <= spans[-1][1]:
                span_start = spans.pop()[0]
            spans.append((span_start, span_end))
    return prefix + text[start:end].rstrip() + ("…" if end < line_end else ""), spans


def extract_matched_lines(
    partition: MessagePartition,
    metadata: SessionMetadata,
    passage_matches: Sequence[PassageMatch],
    forms: FormWeights,
) -> list[MatchedLine]:
    """Return a distinct line from each of the first `passage_matches` that scores at least half the best."""
    lines: dict[str, MatchedLine] = {}
    for passage_match in passage_matches[:MAX_LINES]:
        if lines and passage_match.score < passage_matches[0].score / 2:
            break
        row = metadata.first_row + passage_match.seq
        (message,) = partition.read_rows(row, row + 1, ("key", "role", "text")).to_pylist()
        passage = get_passage_text(message["text"], passage_match.passage_type, passage_match.passage_index)
        text, spans = _extract_snippet(passage, forms)
        uri = format_citation(metadata.session_id, message["key"])
        lines.setdefault(text, MatchedLine(text, spans, passage_match.seq, message["role"], uri))
    return list(lines.values())
