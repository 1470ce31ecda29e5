"""Building the artifact around an anchor: a passage that scored well, with or without a query.

Fitted scorers choose the kind and the parts. `completion.py` adds what the log's structure gives.
"""

from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from archaeology.artifacts.answer import ANSWER_PARTS, CONTEXT_PARTS, MAX_PART_LENGTH, Answer
from archaeology.artifacts.completion import complete_answer
from archaeology.artifacts.cues import CUES
from archaeology.artifacts.models import ArtifactKind, PartName
from archaeology.artifacts.passages import Origin, Passage
from archaeology.artifacts.scoring import AnswerModel, SignalMatrix, compute_softmax
from archaeology.artifacts.signals import Candidates, compute_anchor_signals
from archaeology.search.index import BoolArray, FloatArray
from archaeology.text.markdown import find_enclosing_code_block

NO_KIND = "none"
MIN_PART_PROBABILITY = 0.12
MIN_ADJACENT_SHARE = 0.3  # A part extends over adjacent passages with this share of its probability.
UNDONE_FACTOR = 1e-3  # What was undone is chosen only if there is nothing else.
_FINAL_PARTS = ("cause", "change", "edit", "choice", "block")
CODE_PARTS = ("edit", "command", "block")
KINDS = (*ANSWER_PARTS, NO_KIND)
_SIGNS_OF_A_PROBLEM = [
    *(
        f"{source}_says_{cue}"
        for source in ("any", "query")
        for cue in ("problem", "diagnosis", "fix", "persistence")
    ),
    *("any_turn_fails", "any_response_reports_success", "any_response_reports_failure", "query_is_error"),
]
_CUES_BY_PART = {
    "cause": "diagnosis",
    "change": "fix change advice",
    "choice": "choice",
    "reason": "reason",
    "attempt": "attempt",
    "failure": "failed_attempt",
    "verdict": "choice approval",
}


class Episode:
    """The `candidates` around the one at `row`. `probabilities` say how likely each is to be an answer.

    `query_signals` describe the query, if there is one.
    """

    def __init__(
        self,
        model: AnswerModel,
        candidates: Candidates,
        row: int,
        probabilities: FloatArray,
        query_signals: Mapping[str, float],
    ) -> None:
        self._model, self.candidates, self._row = model, candidates, row
        self._window, self._activity = candidates.window, candidates.activity
        self._query_signals = query_signals
        self._turn_offsets = candidates.turns - candidates.turns[row]
        self._relevance = np.minimum(probabilities / probabilities[row], 1)
        self.anchor = candidates.passages[row]
        self.part_probabilities: dict[PartName, float] = {}  # Of the parts that `build_answer` chose.

    @cached_property
    def part_signals(self) -> SignalMatrix:
        columns = compute_anchor_signals(self.candidates, self._row, self._relevance)
        return self.candidates.signals.join(SignalMatrix.from_columns(columns))

    @cached_property
    def kind_signals(self) -> SignalMatrix:
        """One column: the query's signals, and the mean and highest of the likely passages nearby."""
        signals, weights = self.candidates.signals, self._relevance * (np.abs(self._turn_offsets) <= 1)
        is_asked = (self._turn_offsets == 0) & (self.candidates.origins <= Origin.AGENT_PROMPT)
        cue_rows = signals.values[signals.names.index("says_problem") :][: len(CUES)]
        extra = {
            f"prompt_says_{name}": value
            for name, value in zip(CUES, (cue_rows * is_asked).max(axis=1) / 3, strict=True)
        }
        extra |= {"constant": 3.0, **self._query_signals}
        means, maxima = signals.values @ weights / weights.sum(), (signals.values * weights).max(axis=1)
        names = (*signals.names, *(f"any_{name}" for name in signals.names), *extra)
        return SignalMatrix(names, np.concatenate([means, maxima, list(extra.values())])[:, None])

    def get_eligible_rows(self, name: PartName) -> NDArray[np.intp]:
        """Return the rows of the passages that could be the part `name`."""
        signals, origins, offsets = self.candidates.signals, self.candidates.origins, self._turn_offsets
        is_fenced, is_shell = signals["is_fenced_code"] > 0, signals["is_shell_block"] > 0
        is_edit = origins == Origin.EDIT
        if name == "edit":
            is_eligible = is_edit & (offsets == 1 - signals["turn_edits"][self._row])  # Else the next turn's.
        elif name == "command":
            is_run = (origins == Origin.COMMAND) & (signals["call_fails"] == 0)
            is_eligible = (
                is_run | is_fenced | ((origins <= Origin.CLOSING) & (signals["says_inline_command"] > 0))
            )
        elif name == "block":
            is_eligible = (is_fenced & ~is_shell) | (is_edit & (signals["reverted"] == 0))
        elif name == "verdict":
            is_eligible = (origins == Origin.PROMPT) & (offsets >= 0)
        else:
            is_eligible = (origins <= Origin.PLAN) & (~is_fenced | (name in ("symptom", "change")))
        if name in ("cause", "change"):  # A report of failure separates two attempts.
            has_failed = signals["response_reports_failure"] > 0
            is_eligible &= (offsets == 0) | np.where(offsets < 0, ~has_failed, ~has_failed[self._row])
        return np.flatnonzero(is_eligible & (np.abs(offsets) <= (1 if name in CODE_PARTS else 3)))

    @cached_property
    def kind_probabilities(self) -> dict[str, float]:
        scores = [self._model.compute_scores(f"kind:{kind}", self.kind_signals)[0] for kind in KINDS]
        return dict(zip(KINDS, compute_softmax(np.array(scores)).tolist(), strict=True))

    def _can_be(self, kind: str) -> bool:
        """Return whether the episode has what `kind` needs, such as a problem or a block of code."""
        signals = self.kind_signals
        if kind == "fix":
            return any(signals[name][0] > 0 for name in _SIGNS_OF_A_PROBLEM if name in signals.names)
        if kind == NO_KIND:
            return not self.anchor.has_cue("choice diagnosis failed_attempt")
        if kind == "config":
            return bool(len(self.get_eligible_rows("block")) or self.anchor.has_cue("setting"))
        return kind != "command" or bool(len(self.get_eligible_rows("command")))

    def choose_kind(self, requested_kinds: Collection[str] = (), min_probability: float = 0) -> str:
        """Return the likeliest kind, or the likeliest of `requested_kinds` if it has `min_probability`."""
        probabilities = self.kind_probabilities
        kinds = sorted(requested_kinds or KINDS, key=probabilities.__getitem__, reverse=True)
        likely_kinds = (kind for kind in kinds if probabilities[kind] >= min_probability)
        return next((kind for kind in likely_kinds if self._can_be(kind)), NO_KIND)

    def score_part(self, name: PartName) -> FloatArray:
        """Return the odds that each passage is the part `name`, against the session having no such part."""
        odds, rows = np.zeros(len(self._relevance)), self.get_eligible_rows(name)
        odds[rows] = np.exp(self._model.compute_scores(f"part:{name}", self.part_signals)[rows])
        return odds * np.where(self.candidates.is_undone & (name in _FINAL_PARTS), UNDONE_FACTOR, 1)

    def _extend_passage(self, row: int, is_likely: BoolArray) -> Passage:
        """Return the passage at `row` with the likely ones beside it. A lead-in keeps what it announces."""
        passages, continues = self.candidates.passages, self.candidates.continues
        is_lead_in, first, last = self.candidates.signals["says_lead_in"] > 0, row, row
        while last + 1 < len(passages) and continues[last + 1] and (is_likely[last + 1] or is_lead_in[last]):
            if passages[last + 1].end - passages[first].start > MAX_PART_LENGTH:
                break
            last += 1
        while continues[first] and (
            is_likely[first - 1] or (is_lead_in[first - 1] and passages[first].language is not None)
        ):
            if passages[last].end - passages[first - 1].start > MAX_PART_LENGTH:
                break
            first -= 1
        if first == last:
            return passages[row]
        index, start, end = passages[row].index, passages[first].start, passages[last].end
        text = self._window.messages[index].text
        # The result is markdown, so it must have both fences of a code block, or neither.
        first_block, last_block = (find_enclosing_code_block(text, offset) for offset in (start, end - 1))
        if first_block and first_block == last_block:
            return Passage(index, start, text[start:end].rstrip(), first_block.language)
        start, end = first_block.start if first_block else start, last_block.end if last_block else end
        return Passage(index, start, text[start:end]) if end - start <= MAX_PART_LENGTH else passages[row]

    def _choose_rows(
        self, odds: Mapping[PartName, FloatArray], kind: ArtifactKind
    ) -> tuple[PartName, dict[PartName, int]]:
        """Return the main part, and the row of each part that is present. The anchor is one of them."""
        shares = {name: column / (1 + column.sum()) for name, column in odds.items()}
        rows = {
            name: int(column.argmax())
            for name, column in shares.items()
            if (
                column.any()
                if name in CODE_PARTS
                else column.sum() > 0.5 and column.max() >= MIN_PART_PROBABILITY
            )
        }
        names = sorted(ANSWER_PARTS[kind], key=lambda name: -shares[name][self._row])
        if shares[names[0]][self._row] and self._row not in map(rows.get, names):
            rows[names[0]] = self._row
        for name in (*CONTEXT_PARTS[kind], *reversed(names)):
            rivals = [other for other in names if other != name and rows.get(other, -1) == rows.get(name)]
            # One passage has two roles only if it has the wording of both.
            if rivals and not self.candidates.passages[rows[name]].has_cue(_CUES_BY_PART.get(name, "")):
                shares[name][rows.pop(name)] = 0
                if shares[name].max() >= MIN_PART_PROBABILITY:
                    rows[name] = int(shares[name].argmax())
        self.part_probabilities = {name: float(shares[name][row]) for name, row in rows.items()}
        return next((name for name in ("change", "choice", *names) if name in rows), names[0]), rows

    def build_answer(self, kind: ArtifactKind) -> Answer:
        """Return the answer of `kind` that contains the anchor."""
        odds = {name: self.score_part(name) for name in (*ANSWER_PARTS[kind], *CONTEXT_PARTS[kind])}
        main, rows = self._choose_rows(odds, kind)
        answer, is_fenced = Answer(kind, main, self.anchor), self.candidates.signals["is_fenced_code"]
        for name, row in rows.items():
            gains = odds[name] * (1 + self._relevance)
            is_likely = gains >= MIN_ADJACENT_SHARE * gains[row]
            is_likely &= is_fenced == is_fenced[row]
            if name == "options":
                is_likely |= self.candidates.signals["says_list_item"] > 0
            is_likely[[other for other in rows.values() if other != row]] = False
            passage = self.candidates.passages[row]
            answer.parts[name] = (
                self._window.get_whole_code(passage)
                if name in CODE_PARTS
                else self._extend_passage(row, is_likely)
            )
        answer.parts.setdefault(main, self.anchor)
        complete_answer(answer, self.candidates, odds.get("edit"))
        return answer
