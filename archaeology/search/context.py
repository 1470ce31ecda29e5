"""Features that do not depend on the query, computed at indexing: nearby resolutions, nearby code, sizes."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

from archaeology.sources.models import Message
from archaeology.text.markdown import INLINE_CODE_PATTERN, contains_code_block
from archaeology.text.patterns import (
    CLASSIC_MARKER_WEIGHTS,
    FAILURE,
    WEAK_SUCCESS,
    OutcomeMarker,
    find_outcome_markers,
)

DIALOGUE_KINDS = ("prompt", "reply", "note")
ANSWER_KINDS = ("reply", "note", "tool_call")
RESOLUTION_DECAY_PER_PROMPT = 0.8
CODE_DECAY_PER_MESSAGE = 0.85
# A prompt such as "still broken" cancels the success markers in this many preceding turns.
RETRACTED_TURN_COUNT = 2
MAX_WEAK_MARKERS = 2


@dataclass(frozen=True)
class ContextFeatures:
    """The features of one session. The lists are indexed by seq, and hold values from 0 to 1."""

    resolution_levels: list[float]
    code_levels: list[float]
    prose_size: int  # Characters in prompts, replies and notes.
    answer_size: int  # Characters in replies, notes and tool calls.
    classic_markers: float
    classic_code: float
    first_dialogue_seq: int  # The title takes its levels from this message.


def _get_code_level(message: Message) -> float:
    if message.kind == "tool_call":
        return float(message.action in ("run", "edit"))
    if message.kind not in DIALOGUE_KINDS:
        return 0.0
    text = message.text
    if contains_code_block(text) or "\n$ " in text or text.startswith("$ "):
        return 1.0
    return 0.5 if INLINE_CODE_PATTERN.search(text) else 0.0


def _propagate_code_levels(levels: list[float]) -> list[float]:
    """Return, for each seq, the maximum of `levels` after exponential decay by distance in messages."""
    propagated = levels.copy()
    for seqs in (range(len(levels)), reversed(range(len(levels)))):
        level = 0.0
        for seq in seqs:
            level *= CODE_DECAY_PER_MESSAGE
            if propagated[seq] > level:
                level = propagated[seq]
            propagated[seq] = level
    return propagated


def _propagate_resolutions(messages: Sequence[Message], outcome_by_seq: Mapping[int, float]) -> list[float]:
    """Return, for each seq, the highest decayed success at or after it that the user did not retract."""
    levels = [0.0] * len(messages)
    level, retracted_turn_count = 0.0, 0
    for seq in reversed(range(len(messages))):
        outcome = outcome_by_seq.get(seq, 0.0)
        if outcome > level and not retracted_turn_count:
            level = outcome
        levels[seq] = level
        if messages[seq].kind == "prompt":
            level *= RESOLUTION_DECAY_PER_PROMPT
            retracted_turn_count = (
                RETRACTED_TURN_COUNT if outcome == FAILURE else max(0, retracted_turn_count - 1)
            )
    return levels


def _update_outcome(outcome: float, marker: OutcomeMarker) -> float:
    """Return a message's `outcome` after its next `marker`.

    A one-word marker does not override a failure, so "still broken after I deployed it" stays one.
    """
    if marker.weight == FAILURE or (outcome == FAILURE and " " not in marker.phrase):
        return FAILURE
    # Rescaled so that even a weak success scores more than half of a strong one.
    return max(outcome, (1 + marker.weight) / 2)


def _sum_classic_markers(markers: Sequence[OutcomeMarker]) -> float:
    """Return the weighted count of classic `markers`. The weak ones total less than one strong one."""
    weights = [weight for _, phrase, weight in markers if phrase in CLASSIC_MARKER_WEIGHTS and weight > 0]
    weak_count = min(weights.count(WEAK_SUCCESS), MAX_WEAK_MARKERS)
    return sum(weight for weight in weights if weight != WEAK_SUCCESS) + WEAK_SUCCESS * weak_count


def compute_context_features(messages: Sequence[Message], self_references: Set[int]) -> ContextFeatures:
    """Return the features of a session's `messages`, ignoring those whose seq is in `self_references`."""

    def select_seqs(kinds: Sequence[str]) -> list[int]:
        return [
            seq
            for seq, message in enumerate(messages)
            if message.kind in kinds and seq not in self_references
        ]

    dialogue_seqs = select_seqs(DIALOGUE_KINDS)
    markers = list(find_outcome_markers([messages[seq].text for seq in dialogue_seqs]))
    outcome_by_seq: dict[int, float] = {}
    for marker in markers:
        seq = dialogue_seqs[marker.text_index]
        outcome_by_seq[seq] = _update_outcome(outcome_by_seq.get(seq, 0.0), marker)
    code_levels = [
        0.0 if seq in self_references else _get_code_level(message) for seq, message in enumerate(messages)
    ]
    return ContextFeatures(
        resolution_levels=_propagate_resolutions(messages, outcome_by_seq),
        code_levels=_propagate_code_levels(code_levels),
        prose_size=sum([len(messages[seq].text) for seq in dialogue_seqs]),
        answer_size=sum([len(messages[seq].text) for seq in select_seqs(ANSWER_KINDS)]),
        classic_markers=_sum_classic_markers(markers),
        classic_code=max(code_levels, default=0),
        first_dialogue_seq=dialogue_seqs[0] if dialogue_seqs else 0,
    )
