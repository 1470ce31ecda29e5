"""Completing an answer from the log's structure: the failure, the evidence, the verdict and the file."""

import re

import numpy as np

from archaeology.artifacts import models
from archaeology.artifacts.answer import ANSWER_PARTS, Answer
from archaeology.artifacts.confirmation import Change, Outcome, apply_user_feedback, judge_change
from archaeology.artifacts.cues import CONFIG_FILE_PATTERN
from archaeology.artifacts.passages import MAX_BLOCK_LENGTH, Origin, Passage
from archaeology.artifacts.signals import Candidates
from archaeology.artifacts.tool_calls import CommandRun
from archaeology.search.index import FloatArray

MAX_FAILURE_DISTANCE = 6  # In prompts and replies before the answer.
_CONFIG_FILE = re.compile(rf"(?<![\w./~-])[\w./~-]*{CONFIG_FILE_PATTERN}(?![/-]|\.\w)")
_SETUP_COMMAND = re.compile(
    r"^(?:export|source) |\b(?:install|login|sync|activate|use-context|port-forward|compose up)\b"
)


def _find_failure(answer: Answer, candidates: Candidates) -> CommandRun | None:
    """Return the failed run that `answer` responds to: it matches the query, shares words, or is adjacent."""
    window, terms = candidates.window, answer.terms
    first_index = min(answer.parts[name].index for name in ANSWER_PARTS["fix"] if name in answer.parts)
    scored_runs = []
    for run in candidates.activity.get_runs(range(window.get_turn_range(first_index).start, answer.index)):
        distance = int(window.positions[first_index] - window.positions[run.result_index])
        strength = candidates.match_strengths.get(run.result_index, 0)
        if (strength or 0 <= distance <= MAX_FAILURE_DISTANCE) and run.failed and run.actions:
            scored_runs.append(
                (strength + min(len(run.error.terms & terms), 3) / 6 + (0 <= distance <= 1) / 2, run)
            )
    score, failure = max(scored_runs, key=lambda pair: pair[0], default=(0, None))
    return failure if score >= 0.5 else None


def _record_outcome(answer: Answer, outcome: Outcome) -> None:
    answer.confirmed = outcome.confirmed
    if outcome.withdrawal:
        answer.parts["withdrawal"] = outcome.withdrawal
    elif outcome.evidence:
        answer.parts["evidence"] = outcome.evidence


def _complete_fix(answer: Answer, candidates: Candidates, edit_odds: FloatArray) -> None:
    parts, window, activity = answer.parts, candidates.window, candidates.activity
    if failure := _find_failure(answer, candidates):
        if answer.main != "edit" and "edit" in parts and parts["edit"].index < failure.result_index:
            del parts["edit"]  # That edit preceded the failure.
            if (odds := edit_odds * (candidates.indexes > failure.result_index)).any():
                parts["edit"] = window.get_whole_code(candidates.passages[int(np.argmax(odds))])
        if "symptom" not in parts:
            parts["symptom"] = failure.error
        elif failure.error.text not in parts["symptom"].text:
            parts["failure"] = failure.error
    edit = activity.get_edit(parts.get("edit"))
    change = Change(
        edit.diff.index if edit else answer.index, answer.terms, parts.get("symptom"), failure, edit
    )
    _record_outcome(answer, judge_change(window, activity, change))
    answer.file = edit.path if edit else None
    if answer.is_withdrawn:
        answer.missing = models.REVERTED if change.index in activity.reverts else models.WITHDRAWN
    elif not answer.confirmed:
        answer.missing = models.UNCONFIRMED if parts.keys() & {"change", "edit"} else models.NO_CHANGE


def _complete_command(answer: Answer, candidates: Candidates) -> None:
    command = answer.parts["command"]
    runs = candidates.activity.get_runs(candidates.window.get_turn_range(command.index, 0, 1))
    if run := next((run for run in runs if command.text.strip() in run.command.text and run.passed), None):
        answer.confirmed = True
        if run.success_evidence is not run.command:
            answer.parts["evidence"] = run.success_evidence
        for earlier in [other for other in runs if other.command.index < run.command.index][-4:]:
            if (
                _SETUP_COMMAND.search(earlier.command.text, 0, 60)
                and earlier.passed
                and earlier.steps != run.steps
            ):
                answer.parts["prerequisite"] = earlier.command
    else:
        _record_outcome(answer, apply_user_feedback(candidates.window, Change(command.index, answer.terms)))
    answer.missing = None if answer.confirmed else models.NOT_RUN


def _complete_config(answer: Answer, candidates: Candidates) -> None:
    block = answer.parts["block"]
    answer.is_block_complete = block.language is not None and answer.anchor.index == block.index
    if edit := candidates.activity.get_edit(block):
        language = edit.path.rpartition(".")[2] if "." in edit.path[-11:] else ""
        if (added := "\n".join(edit.get_lines("+")).strip("\n")) and len(added) <= MAX_BLOCK_LENGTH:
            answer.parts["block"] = Passage(block.index, 0, added, language)
        answer.file = edit.path
        answer.is_block_complete &= edit.is_config
    else:
        nearby = candidates.window.messages[block.index].text[max(0, block.start - 300) : block.start + 100]
        texts = [nearby, *(passage.text for passage in answer.parts.values() if passage.language is None)]
        answer.file = next((names[-1] for text in texts if (names := _CONFIG_FILE.findall(text))), None)
    answer.missing = None if answer.file else models.NO_FILE


def _complete_decision(answer: Answer, candidates: Candidates) -> None:
    window = candidates.window
    turn = window.get_turn_range(answer.index)
    prompts = (
        index for index in (turn.stop, turn.start) if Origin.PROMPT in window.origins[index : index + 1]
    )
    for sentence in (sentence for index in prompts for sentence in window.get_opening(index)):
        if sentence.has_cue("choice") and not sentence.has_cue("question"):
            answer.parts.setdefault("verdict", sentence)
    answer.missing = None if "reason" in answer.parts else models.NO_RATIONALE


def _complete_rejection(answer: Answer) -> None:
    failure = answer.parts.get("failure")
    if failure and failure.has_cue("reason limitation"):
        answer.parts.setdefault("lesson", failure)
    lesson = answer.parts.get("lesson")
    answer.inferred = "lesson" if lesson and not lesson.has_cue("lesson") else None
    answer.missing = None if lesson else models.NO_LESSON


def complete_answer(answer: Answer, candidates: Candidates, edit_odds: FloatArray | None) -> None:
    """Add the structural parts to `answer`, in place. A fix has `edit_odds`, which rank the edits."""
    if edit_odds is not None:
        _complete_fix(answer, candidates, edit_odds)
    elif answer.kind == "command":
        _complete_command(answer, candidates)
    elif answer.kind == "config":
        _complete_config(answer, candidates)
    elif answer.kind == "decision":
        _complete_decision(answer, candidates)
    else:
        _complete_rejection(answer)
