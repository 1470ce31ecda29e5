"""Deciding from later events whether a change worked. Only evidence about the same failure counts."""

import re
from collections.abc import Iterator, Set
from typing import NamedTuple

from archaeology.artifacts.feedback import Feedback
from archaeology.artifacts.passages import Origin, Passage, Window
from archaeology.artifacts.tool_calls import CommandRun, FileEdit, ToolActivity
from archaeology.events.error_signatures import build_signature

MAX_FEEDBACK_TURNS = 12
SLOW_SUITES = ("e2e", "playwright", "cypress")  # The usual test command leaves these out.
_CHECK_NAMES = {
    "test": r"\b(?:tests?|teste?s|specs?|pytest)\b|テスト|测试|測試|테스트",
    "lint": r"lint|mypy|typecheck|\bwarnings\b",
    "build": r"\b(?:builds?|compil\w+)\b|ビルド|编译|編譯|빌드",
}


class Change(NamedTuple):
    """A change, or a suggested one, in the message at `index`."""

    index: int  # type: ignore[assignment]
    terms: Set[str]  # Of the problem and the change.
    symptom: Passage | None = None
    failure: CommandRun | None = None
    edit: FileEdit | None = None


class Outcome(NamedTuple):
    evidence: Passage | None = None
    withdrawal: Passage | None = None

    @property
    def confirmed(self) -> bool:
        return bool(self.evidence and not self.withdrawal)


def _refers_to_change(passage: Passage, change: Change, is_latest: bool) -> bool:
    """Return whether `passage` is about `change`. Without a topic, it is about the latest change."""
    shared_count = len(passage.terms & change.terms)
    if is_latest:
        return bool(shared_count or not passage.terms or Feedback(passage.text).refers_back)
    return shared_count >= min(2, max(len(passage.terms), 1)) and not Feedback(passage.text).refers_back


def _iter_passages(window: Window, indexes: range, *origins: Origin) -> Iterator[Passage]:
    for index in indexes:
        if window.origins[index] in origins:
            yield from window.split_message(index)


def _makes_change(window: Window, turn: range) -> bool:
    """Return whether `turn` edits a file, reports a fix or, without tools, suggests a change."""
    origins = window.origins[turn.start : turn.stop]
    if Origin.EDIT in origins:
        return True
    cues = "fix" if (origins >= Origin.PLAN).any() else "fix diagnosis advice"
    return not any(
        Feedback(passage.text).reports_success for passage in window.get_opening(turn.start)
    ) and any(
        passage.has_cue(cues) or (cues != "fix" and passage.language is not None)
        for passage in _iter_passages(window, turn, Origin.REPLY, Origin.CLOSING)
    )


def apply_user_feedback(window: Window, change: Change, evidence: Passage | None = None) -> Outcome:
    """Return the outcome from `evidence` and from the later prompts about `change`."""
    turn, is_latest = window.get_turn_range(change.index), True
    for _ in range(MAX_FEEDBACK_TURNS):
        if turn.stop == len(window.messages):
            break
        turn = window.get_turn_range(turn.stop)
        for passage in window.get_opening(turn.start) if window.origins[turn.start] == Origin.PROMPT else ():
            feedback = Feedback(passage.text)
            if feedback.reports_failure and _refers_to_change(passage, change, is_latest):
                return Outcome(evidence, passage)
            if is_latest and feedback.reports_success and _refers_to_change(passage, change, is_latest):
                evidence = passage
        is_latest = is_latest and not _makes_change(window, turn)
    return Outcome(evidence)


def _judge_reruns(
    window: Window, activity: ToolActivity, change: Change, failure: CommandRun
) -> Outcome | None:
    """Return what the reruns of `failure` show, or None if there is none after the change."""
    signature, outcome = build_signature(failure.error.text), None
    start = change.edit.diff.index if change.edit else failure.result_index
    for rerun in activity.iter_reruns(failure, window.get_turn_range(change.index, 0, 1).stop):
        if rerun.command.index > start and rerun.passed:
            return Outcome(rerun.success_evidence)
        if rerun.command.index > max(start, change.index) and rerun.failed:
            is_same_error = build_signature(rerun.error.text) == signature
            outcome = Outcome(withdrawal=rerun.error if is_same_error else None)
    return outcome


def _find_test_evidence(window: Window, activity: ToolActivity, change: Change) -> Passage | None:
    """Return the result of a passing check after `change` that exercises it, or None."""
    turn = window.get_turn_range(change.index)
    start = change.edit.diff.index if change.edit else turn.start
    runs = [run for run in activity.get_runs(range(start, turn.stop)) if run.actions]
    checks = [run for run in runs if run.is_check]
    if not runs or (checks and checks[-1].failed):
        return None
    tests = [run for run in checks if run.is_test and run.passed and run.success_evidence is not run.command]
    symptom = change.symptom.text.lower() if change.symptom and change.symptom.has_cue("problem") else ""
    failed_kinds = {kind for kind, pattern in _CHECK_NAMES.items() if re.search(pattern, symptom)}
    slow_suites = [suite for suite in SLOW_SUITES if suite in symptom]
    for run in reversed(checks):
        has_suites = all(suite in run.command.text + run.success_evidence.text for suite in slow_suites)
        if run.passed and has_suites and not failed_kinds.isdisjoint(run.checks.values()):
            return run.success_evidence
    new_tests = [
        edit
        for edit in activity.get_edits(turn)
        if edit.adds_test and len(edit.diff.terms & change.terms) > 1
    ]
    for run in reversed(tests):
        if (new_tests and new_tests[0].diff.index < run.command.index) or (
            change.edit and change.edit.matches_command(" ".join(run.test_steps))
        ):
            return run.success_evidence
    trial = next((run for run in runs if run.passed and not run.is_check and not run.is_maintenance), None)
    reports = (
        _iter_passages(window, range(trial.result_index, turn.stop), Origin.REPLY, Origin.CLOSING)
        if trial
        else ()
    )
    return next(
        (
            report
            for report in reports
            if report.terms & change.terms and Feedback(report.text).reports_verification
        ),
        None,
    )


def judge_change(window: Window, activity: ToolActivity, change: Change) -> Outcome:
    """Return the evidence that `change` worked, and what later undid or contradicted it."""
    if change.edit and (revert := activity.reverts.get(change.edit.diff.index)):
        return Outcome(withdrawal=revert)
    outcome = change.failure and _judge_reruns(window, activity, change, change.failure)
    if outcome and outcome.withdrawal:
        return outcome
    evidence = outcome.evidence if outcome else _find_test_evidence(window, activity, change)
    return apply_user_feedback(window, change, evidence)
