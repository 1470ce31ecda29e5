"""Finding the artifacts of a session without a query."""

import math
from collections.abc import Container, Iterator, Sequence
from itertools import combinations
from typing import cast

import numpy as np

from archaeology.artifacts.answer import ANSWER_PARTS, CONTEXT_PARTS, PART_ORDER, Answer, to_rejection
from archaeology.artifacts.assembly import NO_KIND, Episode
from archaeology.artifacts.models import Artifact, ArtifactKind
from archaeology.artifacts.passages import Origin, Window
from archaeology.artifacts.retrieval import MAX_CANDIDATE_CHARACTERS, measure_messages
from archaeology.artifacts.scoring import LISTING, AnswerModel, SignalMatrix, load_shipped_model
from archaeology.artifacts.signals import Candidates
from archaeology.artifacts.tool_calls import ToolActivity
from archaeology.sources.models import Message
from archaeology.store.models import SessionMetadata, split_into_batches

EXTRACTOR_VERSION = 19  # Increment when the signals or weights change, to invalidate the cached table.
MIN_ANCHOR_PROBABILITY = 0.08
MIN_ANCHOR_TERMS = 2
FAILED_ATTEMPT_BONUS = 1.0
MIN_SHARED_TERMS = 0.5  # An anchor with this share of its terms in an artifact of its turn repeats it.
SHORT_SESSION_MESSAGES = 40
# An artifact with `MIN_SCORE` matches a `kind` filter, and one with `MIN_LISTED_SCORE` is in the table.
MIN_SCORE, MIN_LISTED_SCORE = 0.15, 0.33
WORTH = "worth"
_LISTED_ORIGINS = (
    Origin.PROMPT,
    Origin.AGENT_PROMPT,
    Origin.REPLY,
    Origin.CLOSING,
    Origin.COMMIT,
    Origin.COMMAND,
    Origin.EDIT,
)


def iter_candidate_batches(window: Window, turns: Container[int] | None = None) -> Iterator[Candidates]:
    """Yield the passages of `turns`, by default all, in batches of whole turns."""
    activity, starts = ToolActivity(window), window.turn_starts
    is_listed = np.isin(window.origins, _LISTED_ORIGINS)
    if turns is not None:
        is_listed &= np.array([turn in turns for turn in window.turns.tolist()], bool)
    sizes = np.bincount(window.turns, measure_messages(window) * is_listed)
    for batch in split_into_batches(sizes.astype(int).tolist(), MAX_CANDIDATE_CHARACTERS):
        indexes = (index for index in range(starts[batch.start], starts[batch.stop]) if is_listed[index])
        if passages := [passage for index in indexes for passage in window.split_message(index)]:
            yield Candidates(window, activity, passages)


def _describe_answer(answer: Answer, episode: Episode, probability: float) -> SignalMatrix:
    """Return one column of the signals that say whether `answer` is worth keeping."""
    parts, kind = answer.parts, answer.kind
    main_terms = [parts[name].terms for name in (*ANSWER_PARTS[kind], *CONTEXT_PARTS[kind]) if name in parts]
    overlaps = [min(len(first & second), 3) / 3 for first, second in combinations(main_terms, 2)]
    columns = {
        "anchor_score": 2 + np.log(probability) / 1.5,
        "kind_probability": 2 * episode.kind_probabilities[kind],
        "part_overlap": 2 * sum(overlaps) / max(len(overlaps), 1),
        "is_confirmed": float(bool(answer.confirmed)),
        **{f"kind_is_{name}": float(name == kind) for name in ANSWER_PARTS},
        **{f"has_{name}": float(name in parts) for name in PART_ORDER},
        **{f"{name}_probability": 2 * episode.part_probabilities.get(name, 0) ** 0.5 for name in PART_ORDER},
    }
    return episode.kind_signals.join(SignalMatrix(tuple(columns), np.array(list(columns.values()))[:, None]))


def _can_be_anchor(candidates: Candidates, row: int) -> bool:
    """Return whether the passage at `row` has a topic, and is more than the report of a problem."""
    passage = candidates.passages[row]
    is_report = candidates.origins[row] == Origin.PROMPT and passage.has_cue("problem")
    return len(passage.terms) >= MIN_ANCHOR_TERMS and (
        not is_report or passage.has_cue("diagnosis fix choice")
    )


def iter_described_answers(
    model: AnswerModel, candidates: Candidates
) -> Iterator[tuple[Answer, SignalMatrix]]:
    """Yield an answer for each likely passage that repeats no likelier one, with its signals."""
    probabilities = 1 / (1 + np.exp(-model.compute_scores(LISTING, candidates.signals)))
    # An attempt that failed is seldom the answer to a query, but is listed as a rejection.
    priorities = probabilities * (1 + FAILED_ATTEMPT_BONUS * candidates.signals["response_reports_failure"])
    answers_by_turn: dict[int, list[Answer]] = {}
    for row in np.argsort(-priorities, kind="stable")[
        : np.count_nonzero(priorities >= MIN_ANCHOR_PROBABILITY)
    ].tolist():
        terms, earlier = candidates.passages[row].terms, answers_by_turn.setdefault(candidates.turns[row], [])
        if not _can_be_anchor(candidates, row) or any(
            len(terms & other.terms) >= MIN_SHARED_TERMS * len(terms) for other in earlier
        ):
            continue
        episode = Episode(model, candidates, row, probabilities, {})
        if (kind := episode.choose_kind()) != NO_KIND:
            answer = episode.build_answer(cast("ArtifactKind", kind))
            if not any(answer.repeats(other) for answers in answers_by_turn.values() for other in answers):
                earlier.append(answer)
                yield answer, _describe_answer(answer, episode, probabilities[row])


def _iter_batch_artifacts(model: AnswerModel, candidates: Candidates) -> Iterator[Artifact]:
    for answer, signals in iter_described_answers(model, candidates):
        if (score := round(1 / (1 + math.exp(-model.compute_scores(WORTH, signals)[0])), 3)) >= MIN_SCORE:
            yield answer.build_artifact(candidates.window, score)
            if answer.kind == "fix" and answer.is_withdrawn:
                yield to_rejection(answer).build_artifact(candidates.window, score)


def is_listed(artifact: Artifact, message_count: int) -> bool:
    """Return whether `artifact`, from a session of `message_count` messages, has a row in the table."""
    block = artifact.get_part("block")
    is_partial = block and not (
        block.code and artifact.file and "\n" in block.text and not block.text[0].isspace()
    )
    return (artifact.score or 0) >= MIN_LISTED_SCORE and not (
        is_partial and message_count > SHORT_SESSION_MESSAGES
    )


def find_artifacts(
    metadata: SessionMetadata,
    messages: Sequence[Message],
    first_seq: int = 0,
    required_seqs: Container[int] | None = None,
    model: AnswerModel | None = None,
) -> list[Artifact]:
    """Return the artifacts in `messages`, in order, except in copied history. `messages[0]` has `first_seq`.

    With `required_seqs`, only turns that contain one of those seqs are searched.
    """
    if not messages:
        return []
    window = Window(metadata.session_id, messages, first_seq)
    turns = {
        turn
        for seq, turn in enumerate(window.turns.tolist(), first_seq)
        if seq >= metadata.copied_messages and (required_seqs is None or seq in required_seqs)
    }
    artifacts = (
        artifact
        for candidates in iter_candidate_batches(window, turns)
        for artifact in _iter_batch_artifacts(model or load_shipped_model(), candidates)
    )
    return sorted(
        (artifact for artifact in artifacts if artifact.seq >= metadata.copied_messages),
        key=lambda artifact: artifact.seq,
    )
