"""Answering a query from one window: scoring its passages, and building artifacts around the best."""

from collections.abc import Callable, Collection, Iterator, Sequence
from copy import copy
from functools import cached_property
from itertools import islice
from typing import Self, cast

import numpy as np

from archaeology.artifacts.answer import Answer
from archaeology.artifacts.assembly import NO_KIND, UNDONE_FACTOR, Episode
from archaeology.artifacts.cues import CUES, match_cues, split_cue_words
from archaeology.artifacts.models import REVERTED_LATER, Artifact, ArtifactKind, Part
from archaeology.artifacts.passages import Origin, Window
from archaeology.artifacts.rendering import render_extraction
from archaeology.artifacts.retrieval import find_message_matches, select_candidates
from archaeology.artifacts.scoring import ANSWER, ANSWER_IF_ERROR, AnswerModel, SignalMatrix, compute_softmax
from archaeology.artifacts.signals import compute_query_signals
from archaeology.artifacts.tool_calls import FileEdit
from archaeology.events.error_lines import ERROR_MESSAGE_PATTERN
from archaeology.ranking.snippets import FormWeights, PassageMatch
from archaeology.search.index import FloatArray

MAX_ARTIFACTS, MAX_ANCHORS = 3, 5
MIN_REQUESTED_KIND_PROBABILITY = 0.25
MIN_ANCHOR_SHARE = 0.15  # Of the probability of the best anchor.
VERBATIM_LENGTH = 24  # A query with this many consecutive characters of an output or prompt was pasted.


class ScoredWindow:
    """The passages of `window` that may answer `query`, which has `forms` and `passage_matches`."""

    def __init__(
        self,
        model: AnswerModel,
        window: Window,
        query: str,
        forms: FormWeights,
        passage_matches: Sequence[PassageMatch],
        kinds: Collection[str] = (),
    ) -> None:
        self.model, self.window, self._query, self._forms, self._kinds = model, window, query, forms, kinds
        self._matches = find_message_matches(window, passage_matches, forms)
        self.candidates = select_candidates(window, self._matches)
        self.min_kind_probability = MIN_REQUESTED_KIND_PROBABILITY
        self.find_later_reversal: Callable[[FileEdit], Part | None] = lambda _: None
        self._query_cues = match_cues(query, split_cue_words(query))

    def with_model(self, model: AnswerModel) -> Self:
        """Return a copy that `model` scores. The signals are not computed again."""
        other = copy(self)
        other.model = model
        for name in ("probabilities", "_leading_answers", "artifacts", "markdown"):
            vars(other).pop(name, None)
        return other

    @cached_property
    def is_pasted_error(self) -> bool:
        line = max(self._query.splitlines(), key=len, default="")
        pieces = [
            line[start : start + VERBATIM_LENGTH]
            for start in range(0, min(len(line), 200) - VERBATIM_LENGTH + 1, 12)
        ]
        texts = [
            self.window.messages[match.index].text
            for match in self._matches[:5]
            if self.window.origins[match.index] in (Origin.OUTPUT, Origin.PROMPT)
        ]
        is_verbatim = 2 * sum(any(piece in text for text in texts) for piece in pieces) > len(pieces)
        return is_verbatim or bool(ERROR_MESSAGE_PATTERN.search(self._query))

    @cached_property
    def signals(self) -> SignalMatrix:
        columns = compute_query_signals(self.candidates, self._forms, self._matches, self._query_cues)
        return self.candidates.signals.join(SignalMatrix.from_columns(columns))

    @cached_property
    def probabilities(self) -> FloatArray:
        """How likely each passage is to be the answer. They sum to 1."""
        scorers = (ANSWER, ANSWER_IF_ERROR) if self.is_pasted_error else (ANSWER,)
        return compute_softmax(
            np.sum([self.model.compute_scores(name, self.signals) for name in scorers], axis=0)
        )

    def get_episode(self, row: int) -> Episode:
        query_signals = {
            f"query_says_{name}": float(self._query_cues >> bit & 1) for bit, name in enumerate(CUES)
        }
        query_signals |= {"has_query": 1.0, "query_is_error": float(self.is_pasted_error)}
        return Episode(self.model, self.candidates, row, self.probabilities, query_signals)

    def _iter_answers(self) -> Iterator[Answer]:
        """Yield an answer for the best passage of each turn, best first."""
        remaining = self.probabilities * (self.candidates.origins <= Origin.EDIT)
        remaining[self.candidates.is_undone] *= 1 if "rejection" in self._kinds else UNDONE_FACTOR
        min_probability = remaining.max() * MIN_ANCHOR_SHARE * (not self._kinds)
        for rank in range(MAX_ANCHORS):
            if remaining[row := int(remaining.argmax())] <= min_probability:
                return
            remaining[self.candidates.turns == self.candidates.turns[row]] = 0
            episode = self.get_episode(row)
            if (kind := episode.choose_kind(self._kinds, self.min_kind_probability)) != NO_KIND:
                yield episode.build_answer(cast("ArtifactKind", kind))
            elif not rank and not self._kinds:
                return

    @cached_property
    def _leading_answers(self) -> tuple[list[Answer], Iterator[Answer]]:
        """The answers up to the final word, which comes first, and an iterator over the others."""
        others = self._iter_answers() if self.candidates.passages else iter(())
        answers = list(islice(others, 1))
        if answers and answers[0].is_withdrawn:
            answers += others
            later = (
                answer
                for answer in answers
                if not answer.is_withdrawn
                and answer.kind == answers[0].kind
                and answer.index > answers[0].index
            )
            if final := next(later, None):
                answers.sort(key=lambda answer: answer is not final)
        if answers and not answers[0].is_withdrawn:
            self._check_later_sessions(answers[0])
        return answers, others

    def _check_later_sessions(self, answer: Answer) -> None:
        edit = self.candidates.activity.get_edit(answer.parts.get("edit") or answer.parts.get("block"))
        if edit and (reversal := self.find_later_reversal(edit)):
            answer.later_reversal, answer.missing = reversal, REVERTED_LATER
            answer.confirmed = answer.confirmed and False

    @cached_property
    def artifacts(self) -> list[Artifact]:
        """Up to `MAX_ARTIFACTS`, best first."""
        leading, others = self._leading_answers
        answers: list[Answer] = []
        for answer in (*leading, *others):
            if not any(map(answer.repeats, answers)):
                answers.append(answer)
        return [answer.build_artifact(self.window) for answer in answers[:MAX_ARTIFACTS]]

    @cached_property
    def markdown(self) -> str:
        """The first artifact and the likeliest passages, without what was later undone."""
        if not self.candidates.passages:
            return ""
        answers = self._leading_answers[0]
        best = answers[0] if answers else None
        gains, signals = self.probabilities.copy(), self.candidates.signals
        if best and best.kind != "rejection" and not best.is_withdrawn:
            gains[self.candidates.is_undone & (self.candidates.indexes != best.index)] = 0
            for undone in (answer for answer in answers if answer.is_withdrawn):
                gains[
                    (self.candidates.turns == self.window.turns[undone.index]) & (signals["is_prompt"] == 0)
                ] = 0
        return render_extraction(self.window, self.candidates.passages, gains, best)
