"""The named signal columns of passages. Each has a value from 0 to 1 for every passage.

`compute_passage_signals` describes the passages themselves, `compute_query_signals` their relation to a
query, and `compute_anchor_signals` their relation to the main passage of an artifact.
"""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property, reduce
from itertools import chain
from operator import or_
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from archaeology.artifacts.cues import CUES, get_cue_mask
from archaeology.artifacts.passages import Origin, Passage, Window
from archaeology.artifacts.scoring import SignalMatrix
from archaeology.artifacts.tool_calls import ToolActivity
from archaeology.events.error_commands import is_read_only
from archaeology.ranking.snippets import FormWeights
from archaeology.search.index import FloatArray, IntArray

type Columns = dict[str, NDArray[Any]]

NEAR_DISTANCE, FAR_DISTANCE = 1.5, 6.0  # Time constants, in prompts and replies.
MAX_MATCHES_PER_GROUP = 8
SHELL_LANGUAGES = frozenset(
    {"bash", "sh", "shell", "zsh", "fish", "console", "powershell", "pwsh", "bat", "cmd"}
)
MATCH_GROUPS = {
    "output": (Origin.OUTPUT,),
    "prompt": (Origin.PROMPT, Origin.AGENT_PROMPT),
    "reply": (Origin.REPLY, Origin.CLOSING, Origin.THINKING),
    "call": (Origin.EDIT, Origin.COMMAND, Origin.COMMIT),
}
# The signals that also count separately if the query has the cues.
_REQUESTED_SIGNALS = {
    "why": (
        get_cue_mask("why"),
        "says_reason says_explanation says_diagnosis says_change is_edit is_command is_reply",
    ),
    "how_to": (get_cue_mask("how_to"), "is_command is_shell_block says_inline_command says_flag"),
    "setting": (get_cue_mask("setting"), "edits_config is_fenced_code says_inline_code says_config_file"),
    "problem": (
        get_cue_mask("problem fix"),
        "says_diagnosis says_fix says_change says_explanation is_prompt",
    ),
    "choice": (
        get_cue_mask("choice contrast options"),
        "says_choice says_preference says_contrast says_reason is_prompt",
    ),
}
_CUE_BITS = np.arange(len(CUES))[:, None]
_PATH = re.compile(r"\w[/\\]\w")


class MessageMatch(NamedTuple):
    """The best match of a query in the message at `index`."""

    index: int  # type: ignore[assignment]
    offset: int
    strength: float  # Relative to the best match in the session.


class Candidates:
    """Some `passages` of `window`, in order."""

    def __init__(
        self,
        window: Window,
        activity: ToolActivity,
        passages: Sequence[Passage],
        matches: Sequence[MessageMatch] = (),
    ) -> None:
        self.match_strengths = {match.index: match.strength for match in matches}
        self.window, self.activity, self.passages = window, activity, passages
        self.indexes: IntArray = np.array([passage.index for passage in passages], np.int64)
        self.origins, self.turns = window.origins[self.indexes], window.turns[self.indexes]
        self.positions = window.positions[self.indexes]
        self.lengths = np.array([len(passage.text) for passage in passages], float)
        # Whether each passage is in the same message as the one before it.
        self.continues: NDArray[np.bool_] = np.diff(self.indexes, prepend=-1) == 0

    def get_previous(self, column: NDArray[Any]) -> FloatArray:
        """Return the value of `column` for the preceding passage of the same message, or 0."""
        return np.asarray(np.roll(column, 1, axis=-1) * self.continues)

    def get_next(self, column: NDArray[Any]) -> FloatArray:
        return np.asarray(np.roll(column * self.continues, -1, axis=-1))

    @cached_property
    def is_undone(self) -> NDArray[np.bool_]:
        """Whether each passage is from a rewound message, a reverted edit or the edit that reverted it."""
        reverts = self.activity.reverts
        indexes = [*reverts, *(call.index for call in reverts.values() if call.language == "diff")]
        return np.asarray(np.isin(self.indexes, indexes) | (self.signals["is_abandoned"] > 0))

    @cached_property
    def _term_counts(self) -> Counter[str]:
        return Counter(chain.from_iterable(passage.terms for passage in self.passages))

    def compute_overlap(self, terms: set[str] | frozenset[str]) -> FloatArray:
        """Return how many of `terms` each passage has. A term counts less the more passages have it."""
        weights = {term: self._term_counts[term] ** -0.5 for term in terms if term in self._term_counts}
        sums = [sum(map(weights.__getitem__, weights.keys() & passage.terms)) for passage in self.passages]
        return np.asarray(np.tanh(np.array(sums, float) / 2))

    @cached_property
    def signals(self) -> SignalMatrix:
        return SignalMatrix.from_columns(compute_passage_signals(self))


def _compute_turn_signals(candidates: Candidates) -> Columns:
    """What the passage's turn was asked, what it did, and how the person responded."""
    window, turns = candidates.window, candidates.turns
    starts, message_count = window.turn_starts, len(window.messages)
    prompt_cues = np.zeros(len(starts), np.int64)
    for turn in {*turns.tolist(), *(turns + 1).tolist()}:
        if starts[turn] < message_count and window.origins[starts[turn]] == Origin.PROMPT:
            prompt_cues[turn] = reduce(
                or_, (passage.cues for passage in window.get_opening(int(starts[turn]))), 0
            )

    def count_in_turn(is_counted: Sequence[bool] | NDArray[np.bool_]) -> FloatArray:
        return np.bincount(window.turns, is_counted, len(starts))[turns]

    failure_counts = np.cumsum(window.is_failure)
    follows_failure = failure_counts > failure_counts[starts[window.turns]]
    asked, response = prompt_cues[turns], prompt_cues[turns + 1]
    edit_counts = count_in_turn(window.origins == Origin.EDIT)
    return {
        "turn_edits": edit_counts > 0,
        "turn_edit_count": np.tanh(edit_counts / 10),
        "turn_commits": count_in_turn(window.origins == Origin.COMMIT) > 0,
        "turn_fails": count_in_turn(window.is_failure) > 0,
        "turn_edits_after_failure": count_in_turn(follows_failure & (window.origins == Origin.EDIT)) > 0,
        "turn_is_stopped": count_in_turn([m.refused or m.interrupted for m in window.messages]) > 0,
        "turn_has_no_tools": count_in_turn(window.origins >= Origin.PLAN) == 0,
        "turn_length": np.tanh((starts[turns + 1] - starts[turns]) / 80),
        "asked_about_problem": asked & get_cue_mask("problem persistence") > 0,
        "asked_to_choose": asked & get_cue_mask("options preference choice") > 0,
        "asked_how_to": asked & get_cue_mask("how_to") > 0,
        "asked_about_setting": asked & get_cue_mask("setting") > 0,
        "asked_question": asked & get_cue_mask("question") > 0,
        "response_reports_failure": response & get_cue_mask("persistence") > 0,
        "response_reports_success": response & get_cue_mask("success") > 0,
        "response_approves": response & get_cue_mask("approval choice") > 0,
        "response_reverts": response & get_cue_mask("rollback") > 0,
        "last_turn": turns == window.turns[-1],
    }


def _compute_neighbor_signals(candidates: Candidates) -> Columns:
    """What the assistant did between the passage's message and the adjacent prompts or replies."""
    window, positions = candidates.window, candidates.positions
    is_dialogue = candidates.origins <= Origin.CLOSING

    def occurs_at(is_counted: Sequence[bool] | NDArray[np.bool_], at: IntArray) -> NDArray[np.bool_]:
        return np.bincount(window.positions, is_counted, window.positions[-1] + 1)[at.clip(0)] > 0

    is_edit, previous = window.origins == Origin.EDIT, positions - is_dialogue
    is_reverted = np.zeros(len(window.messages), bool)
    is_reverted[list(candidates.activity.reverts)] = True
    return {
        "before_edit": occurs_at(is_edit, positions) & is_dialogue,
        "after_edit": occurs_at(is_edit, previous) & is_dialogue,
        "before_failure": occurs_at(window.is_failure, positions),
        "after_failure": occurs_at(window.is_failure, previous) & is_dialogue,
        "after_reading": occurs_at([m.action in ("read", "search") for m in window.messages], previous),
        "after_refusal": occurs_at([m.refused or m.interrupted for m in window.messages], previous),
        "reverted": np.where(is_dialogue, occurs_at(is_reverted, positions), is_reverted[candidates.indexes]),
    }


def compute_passage_signals(candidates: Candidates) -> Columns:
    """Return the signals that do not depend on a query."""
    window, passages, origins = candidates.window, candidates.passages, candidates.origins
    cue_matrix = np.array([passage.cues for passage in passages], np.int64) >> _CUE_BITS & 1
    is_code = np.array([passage.language is not None for passage in passages], bool)
    starts = np.array([passage.start for passage in passages], float)
    message_lengths = window.lengths[candidates.indexes]
    columns: Columns = {f"is_{origin.name.lower()}": origins == origin for origin in Origin}
    columns |= {f"says_{name}": row for name, row in zip(CUES, cue_matrix, strict=True)}
    previous_cues = candidates.get_previous(cue_matrix)
    for name in ("diagnosis", "fix", "choice", "options", "lead_in", "heading", "problem", "failed_attempt"):
        columns[f"follows_{name}"] = previous_cues[list(CUES).index(name)]
    heading_rows = np.maximum.accumulate(
        np.where(columns["says_heading"] | ~candidates.continues, np.arange(len(passages)), 0)
    )
    for name in ("background", "diagnosis", "fix", "choice", "checks"):
        columns[f"under_{name}_heading"] = (columns[f"says_{name}"] & columns["says_heading"])[heading_rows]
    failed_ids = {message.call_id for message in window.messages if message.is_error and message.call_id}
    edits = candidates.activity.get_edits(range(passages[0].index, passages[-1].index + 1))
    config_edits = {edit.diff.index for edit in edits if edit.is_config}
    test_edits = {edit.diff.index for edit in edits if edit.is_test}
    command_indexes = set(candidates.indexes[origins == Origin.COMMAND].tolist())
    read_only_indexes = {
        index for index in command_indexes if is_read_only(window.messages[index].text.rpartition("&& ")[2])
    }
    edited_terms = {
        term
        for passage, origin in zip(passages, origins, strict=True)
        if origin == Origin.EDIT
        for term in passage.terms
    }
    columns |= {
        "is_fenced_code": is_code & (origins <= Origin.PLAN),
        "is_shell_block": np.array([passage.language in SHELL_LANGUAGES for passage in passages], bool)
        & (origins <= Origin.PLAN),
        "is_abandoned": np.array([window.messages[passage.index].abandoned for passage in passages], bool),
        "is_error_output": np.array([window.messages[passage.index].is_error for passage in passages], bool),
        "call_fails": np.array(
            [window.messages[passage.index].call_id in failed_ids for passage in passages], bool
        ),
        "call_only_reads": np.array([passage.index in read_only_indexes for passage in passages], bool),
        "edits_config": np.array([passage.index in config_edits for passage in passages], bool),
        "edits_test": np.array([passage.index in test_edits for passage in passages], bool),
        "term_count": np.tanh(np.array([len(passage.terms) for passage in passages]) / 12),
        "second_in_message": candidates.get_previous(starts == 0),
        "baseline": np.ones(len(passages)),
        "has_path": np.array([bool(_PATH.search(passage.text)) for passage in passages], bool),
        "added_lines": np.tanh(np.array([passage.text.count("\n+") for passage in passages]) / 3) * is_code,
        "length": np.tanh(candidates.lengths / 200),
        "is_short": candidates.lengths < 45,
        "message_length": np.log1p(message_lengths).clip(4, 10) / 6 - 2 / 3,
        "message_start": starts == 0,
        "early_in_message": np.exp(-starts / 500),
        "message_end": starts + candidates.lengths >= message_lengths - 2,
        "late_in_session": candidates.indexes / len(window.messages),
        "short_session": np.full(len(passages), np.exp(-len(window.messages) / 20)),
        "names_edited_code": candidates.compute_overlap(edited_terms) * (origins <= Origin.COMMIT),
    }
    return columns | _compute_turn_signals(candidates) | _compute_neighbor_signals(candidates)


def _compute_presence(passages: Sequence[Passage], forms: FormWeights) -> tuple[FloatArray, FloatArray]:
    """Return whether each passage contains each form, by substring, and the weights of the forms."""
    texts = [passage.text.lower() for passage in passages]
    weights: dict[str, float] = {}
    for tokens, weight in forms.items():
        # The stemmer replaces a final "y" with "i".
        stem = "".join(tokens) if not tokens[0].isascii() else max(tokens, key=len).removesuffix("i")
        weights[stem] = max(weight, weights.get(stem, 0))
    presence = np.array([[stem in text for text in texts] for stem in weights], float)
    return presence.reshape(len(weights), len(texts)), np.array(list(weights.values()))


def _compute_coverage_signals(candidates: Candidates, forms: FormWeights) -> Columns:
    presence, weights = _compute_presence(candidates.passages, forms)
    rarities = weights / np.sqrt(1 + presence.sum(axis=1))  # Within the session.
    rarities /= max(rarities @ presence.any(axis=1), 1e-9)
    is_turn_start = np.diff(candidates.turns, prepend=-1) > 0
    is_prompt = candidates.origins <= Origin.AGENT_PROMPT

    def cover_groups(is_start: NDArray[np.bool_], matrix: FloatArray) -> FloatArray:
        coverage: FloatArray = weights @ np.maximum.reduceat(matrix, np.flatnonzero(is_start), axis=1)
        return coverage[np.cumsum(is_start) - 1].clip(0, 1)

    own, rare = (weights @ presence).clip(0, 1), rarities @ presence
    previous, following = candidates.get_previous(presence), candidates.get_next(presence)
    columns = {
        "coverage": own,
        "rare_coverage": rare,
        "previous_coverage": rarities @ previous,
        "next_coverage": rarities @ following,
        "local_coverage": rarities @ np.maximum(presence, np.maximum(previous, following)),
        "message_coverage": cover_groups(~candidates.continues, presence),
        "turn_coverage": cover_groups(is_turn_start, presence),
        "prompt_coverage": cover_groups(is_turn_start, presence * is_prompt),
    }
    relative = {
        f"relative_{name}": column / max(column.max(), 1e-9)
        for name, column in columns.items()
        if name != "next_coverage"
    }
    recent, level = np.zeros(len(rare)), 0.0
    for row, (value, continues) in enumerate(zip(rare.tolist(), candidates.continues.tolist(), strict=True)):
        recent[row] = level = level * 0.75 * continues
        level = max(level, value)
    columns["follows_query_words"] = recent / max(rare.max(), 1e-9)
    columns["any_rare_coverage"] = np.sqrt(rare)
    return columns | relative | {"has_query_word": own > 0, "repeats_query": own > 0.8}


def _compute_distance_signals(candidates: Candidates, matches: Sequence[MessageMatch]) -> Columns:
    """The answer is seldom where the words match. It follows the match."""
    window, columns = candidates.window, dict[str, NDArray[Any]]()
    for group, origins in MATCH_GROUPS.items():
        members = [match for match in matches if window.origins[match.index] in origins][
            :MAX_MATCHES_PER_GROUP
        ]
        indexes = np.array([match.index for match in members], np.int64)[:, None]
        strengths = np.array([match.strength for match in members])[:, None] ** 2
        distances = np.abs(candidates.positions - window.positions[indexes])
        is_after, is_before = candidates.indexes > indexes, candidates.indexes < indexes
        is_same_turn = candidates.turns == window.turns[indexes]
        near = np.exp(-distances / NEAR_DISTANCE)
        factors = {
            "in": candidates.indexes == indexes,
            "just_after": is_after * near,
            "after": is_after * np.exp(-distances / FAR_DISTANCE),
            "just_before": is_before * near,
            "turn_of": is_same_turn,
            "closes_turn_of": is_same_turn & (candidates.origins == Origin.CLOSING),
            "turn_after": candidates.turns == window.turns[indexes] + 1,
            "later_turn_has": candidates.turns < window.turns[indexes],
        }
        columns |= {
            f"{name}_{group}_match": (factor * strengths).max(axis=0, initial=0)
            for name, factor in factors.items()
        }
    return columns


def _compute_resolution_signals(candidates: Candidates, matches: Sequence[MessageMatch]) -> Columns:
    """Where the passage lies between a matching failure and its passing rerun."""
    window, indexes = candidates.window, candidates.indexes
    before_pass, after_pass, failed_attempt = np.zeros((3, len(indexes)))
    strengths = {
        match.index: match.strength**2 for match in matches if window.origins[match.index] == Origin.OUTPUT
    }
    runs = [run for run in candidates.activity.runs if run.result_index in list(strengths)[:3] and run.failed]
    for failure in runs:
        strength, last_index = strengths[failure.result_index], failure.result_index
        for rerun in candidates.activity.iter_reruns(failure, window.get_turn_range(last_index, 0, 1).stop):
            if rerun.result_index not in strengths or not rerun.failed:
                before_pass = np.maximum(
                    before_pass, strength * ((indexes > last_index) & (indexes <= rerun.command.index))
                )
                is_next = candidates.positions == window.positions[rerun.result_index] + 1
                after_pass = np.maximum(after_pass, strength * is_next)
                break
            is_between = (indexes > last_index) & (indexes < rerun.result_index)
            failed_attempt, last_index = np.maximum(failed_attempt, strength * is_between), rerun.result_index
    return {
        "before_passing_rerun": before_pass,
        "after_passing_rerun": after_pass,
        "before_same_failure": failed_attempt,
    }


def compute_query_signals(
    candidates: Candidates, forms: FormWeights, matches: Sequence[MessageMatch], query_cues: int
) -> Columns:
    """Return the signals that relate the passages to a query's `forms` and its `matches`, best first."""
    columns = _compute_coverage_signals(candidates, forms)
    best_passages = [
        candidates.passages[row] for row in np.argsort(-columns["rare_coverage"], kind="stable")[:4]
    ]
    columns["shares_words_with_match"] = candidates.compute_overlap(
        {term for passage in best_passages for term in passage.terms}
    )
    for question, (bits, names) in _REQUESTED_SIGNALS.items():
        columns |= {
            f"{name}_for_{question}": candidates.signals[name] * bool(query_cues & bits)
            for name in names.split()
        }
    return (
        columns
        | _compute_distance_signals(candidates, matches)
        | _compute_resolution_signals(candidates, matches)
    )


def compute_anchor_signals(candidates: Candidates, row: int, relevance: FloatArray) -> Columns:
    """Return the signals that relate the passages to the one at `row`, whose `relevance` is 1."""
    offsets, turn_offsets = np.arange(len(relevance)) - row, candidates.turns - candidates.turns[row]
    is_same_message = candidates.indexes == candidates.indexes[row]
    distances = np.abs(candidates.positions - candidates.positions[row])
    near, far = np.exp(-distances / NEAR_DISTANCE), np.exp(-distances / FAR_DISTANCE)
    is_prompt, is_before, is_after = candidates.origins <= Origin.AGENT_PROMPT, offsets < 0, offsets > 0
    adjacency = is_same_message * np.exp(-np.abs(offsets) / 2)
    return {
        "is_anchor": offsets == 0,
        "in_anchor_message": is_same_message,
        "precedes_anchor_in_message": adjacency * is_before,
        "follows_anchor_in_message": adjacency * is_after,
        "just_before_anchor": near * is_before * ~is_same_message,
        "just_after_anchor": near * is_after * ~is_same_message,
        "before_anchor": far * is_before,
        "after_anchor": far * is_after,
        "in_anchor_turn": turn_offsets == 0,
        "opens_anchor_turn": (turn_offsets == 0) & is_prompt,
        "opens_next_turn": (turn_offsets == 1) & is_prompt,
        "in_previous_turn": turn_offsets == -1,
        "in_next_turn": turn_offsets == 1,
        "shares_words_with_anchor": candidates.compute_overlap(candidates.passages[row].terms)
        * (offsets != 0),
        "relevance": np.sqrt(relevance),
        "log_relevance": 1 + np.log(relevance.clip(1e-3)) / 7,
    }
