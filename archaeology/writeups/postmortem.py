"""Assigning quotations to the sections of a postmortem."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, takewhile

import numpy as np

from archaeology.artifacts.feedback import Feedback
from archaeology.artifacts.models import NO_CHANGE, UNCONFIRMED
from archaeology.artifacts.passages import Origin, Passage
from archaeology.artifacts.tool_calls import CommandRun, FileEdit
from archaeology.search.index import BoolArray
from archaeology.writeups.evidence import HIGH_SHARE, Event, Evidence, TemplateContext, sort_events
from archaeology.writeups.revisions import quote_revisions, quote_rewrite, quote_withdrawal
from archaeology.writeups.selection import MAX_SESSIONS, Failure, Selection
from archaeology.writeups.timeline import (
    build_edit_event,
    build_run_event,
    format_path,
    iter_delivery_events,
)

MAX_SECTION_QUOTES, MAX_COUNTED_TERMS = 3, 3
MAX_INCIDENT_GAP_SECONDS = 3 * 86_400
MIN_PROMPT_COVERAGE = 0.9  # Of the query, for another session's prompt to be about the same incident.
MIN_TIED_SCORE_RATIO = 0.9
MIN_SIGNATURE_PREFIX_LENGTH = 60  # Programs truncate a long message at different lengths.
MIN_ERROR_COVERAGE, MIN_REQUEST_LENGTH, MAX_OPENING_OFFSET = 0.7, 30, 300
# An assistant's memory and plans, which describe a fix but are no part of it.
_ASSISTANT_FILE = re.compile(r"[/\\]\.\w+[/\\](?:projects|plans|memories)[/\\]")
_MAIN_ROLES = ("root cause", "fix", "patch")


def _get_failed_run(evidence: Evidence) -> CommandRun | None:
    """Return the failed run that has the pasted error, or else the artifact's if it is about the answer."""
    runs, strengths = evidence.activity.runs, evidence.candidates.match_strengths
    if evidence.scored.is_pasted_error:
        for run in runs:
            is_match = run.result_index <= evidence.index and strengths.get(run.result_index, 0) >= HIGH_SHARE
            if is_match and run.failed and evidence.compute_coverage(run.error.text) >= MIN_ERROR_COVERAGE:
                return run
    indexes = {part.index for name in ("symptom", "failure") if (part := evidence.get_part(name))}
    failed = (run for run in runs if run.result_index in indexes and run.failed)
    report = evidence.get_part("symptom")
    terms = report.terms if report and report.language is None else frozenset()
    return next(
        (run for run in failed if evidence.mentions_answer(run.error) or run.error.terms & terms), None
    )


def _find_same_failures(selection: Selection, evidence: Evidence) -> list[Failure]:
    """Return the failures with the signature of the error that `evidence` fixes, oldest session first."""
    if not (run := _get_failed_run(evidence)):
        return []
    location = evidence.metadata.session_id, evidence.window.first_seq + run.result_index
    signature = next((f.signature for f in selection.failures if (f.session_id, f.seq) == location), "")
    return [
        failure
        for failure in selection.failures
        if failure.signature[:MIN_SIGNATURE_PREFIX_LENGTH] == signature[:MIN_SIGNATURE_PREFIX_LENGTH]
        and (failure.signature.startswith(signature) or signature.startswith(failure.signature))
    ]


def _find_first_occurrence(selection: Selection, evidence: Evidence) -> Evidence:
    """Return the oldest of the hits that tie with `evidence` and have a confirmed fix of the same error."""
    tied = {
        match.metadata.session_id: match
        for match in selection.matches
        if match.score >= MIN_TIED_SCORE_RATIO * evidence.match.score
        and match.metadata.ended_at < evidence.metadata.started_at
    }
    for failure in _find_same_failures(selection, evidence) if tied else ():
        other = failure.session_id in tied and selection.get_evidence(tied[failure.session_id])
        if other and other.artifact.confirmed and failure in _find_same_failures(selection, other):
            return other
    return evidence


def _iter_recurrences(selection: Selection, evidence: Evidence) -> Iterator[Event]:
    """Yield the same error in each session that started after the fix, with what a hit says about it.

    An error such as a missing file has unrelated causes, so the session must also match the query.
    """
    own = evidence.metadata
    fixed_at = evidence.artifact.timestamp or own.ended_at
    matches = {
        match.metadata.session_id: match
        for match in selection.matches[:MAX_SESSIONS]
        if match.metadata.started_at > fixed_at and match.metadata.parent_id != own.session_id
    }
    for failure in _find_same_failures(selection, evidence) if matches else ():
        if match := matches.pop(failure.session_id, None):
            yield selection.read_event("recurrence", failure.session_id, failure.seq, failure.message)
            other = selection.get_evidence(match)
            run = other and _get_failed_run(other)
            if other and run and other.window.first_seq + run.result_index == failure.seq:
                yield from other.quote_rows("later fix", other.get_rows(other.get_part("change")))


def _find_incident_prompt(selection: Selection, evidence: Evidence) -> int | None:
    """Return the index of the first prompt that has the whole query, or of a named session's request."""
    is_prompt = evidence.candidates.origins == Origin.PROMPT
    rows = np.flatnonzero(is_prompt & (evidence.scored.signals["coverage"] >= MIN_PROMPT_COVERAGE))
    if len(rows):
        return evidence.passages[int(rows[0])].index
    return evidence.window.get_turn_range(evidence.index).start if selection.named else None


def _find_failed_turns(evidence: Evidence) -> list[tuple[range, Passage]]:
    """Return the consecutive turns before the fix that the person reported as failed, with the report."""
    window, failed = evidence.window, []
    turn = window.get_turn_range(evidence.index)
    while turn.start and window.origins[turn.start] == Origin.PROMPT:
        reports = (p for p in window.get_opening(turn.start) if Feedback(p.text).reports_failure)
        previous = window.get_turn_range(turn.start - 1)
        if not (report := next(reports, None)):
            break
        failed.append((turn := previous, report))
    return failed[::-1]


def _quote_reverts(evidence: Evidence, indexes: range, timeline: list[Event | None]) -> Iterator[Event]:
    """Yield the reverted edits at `indexes`, each with the reply that explains the revert."""
    edits = [
        edit for edit in evidence.activity.get_edits(indexes) if edit.diff.index in evidence.activity.reverts
    ]
    for edit in edits[-MAX_SECTION_QUOTES:]:
        revert = evidence.activity.reverts[edit.diff.index]
        later_edits = evidence.activity.get_edits(range(revert.index + 1, len(evidence.window.messages)))
        added = set(edit.get_lines("+"))
        if any(later.path == edit.path and added & set(later.get_lines("+")) for later in later_edits):
            continue  # It was applied again.
        timeline.append(build_edit_event(evidence, "attempt", edit))
        timeline.append(
            evidence.build_event("revert", Passage(revert.index, 0, format_path(evidence, edit), ""))
        )
        yield from evidence.quote_passage("dead end", edit.diff, "reverted")
        is_before_revert = evidence.candidates.positions == evidence.window.positions[revert.index]
        is_explanation = is_before_revert & evidence.is_prose & evidence.has_cue("failed_attempt rollback")
        yield from evidence.quote_rows("said about the revert", evidence.rank_rows(is_explanation)[:2])


def _assign_main_sections(evidence: Evidence, is_failed: BoolArray, edits: Sequence[FileEdit]) -> None:
    """Assign the artifact's cause and change, and then the likeliest rows that `is_failed` excludes."""
    cause, change = evidence.score_part("cause"), evidence.score_part("change")
    origins, signals = evidence.candidates.origins, evidence.candidates.signals
    is_code = (signals["is_fenced_code"] > 0) | (origins > Origin.PLAN)
    roles = np.where(origins == Origin.EDIT, "patch", np.where(cause > change, "root cause", "fix"))
    roles[origins == Origin.COMMAND] = "fix"
    for row in np.flatnonzero(is_code & evidence.candidates.continues).tolist():
        roles[row] = roles[row - 1]  # Code belongs to the text that introduces it.
    cause_rows, change_rows = (evidence.get_rows(evidence.get_part(name)) for name in ("cause", "change"))
    for row in cause_rows:
        evidence.assign_rows(str(roles[row]) if row in change_rows else "root cause", [row])
    evidence.assign_rows("fix", [row for row in change_rows if not is_failed[row]])
    if "root cause" not in evidence.role_by_row.values():
        evidence.assign_rows("root cause", evidence.find_part_rows("cause", change_rows))
    is_report = (origins <= Origin.AGENT_PROMPT) & (
        evidence.score_part("symptom") > np.maximum(cause, change)
    )
    is_partial = evidence.candidates.lengths < evidence.window.lengths[evidence.candidates.indexes]
    is_inspection = (origins == Origin.COMMAND) & (
        signals["call_only_reads"] + signals["call_fails"] + is_partial > 0
    )
    is_eligible = (origins <= Origin.EDIT) & ~is_failed & ~is_report & ~is_inspection
    is_eligible &= (origins != Origin.EDIT) | np.isin(
        evidence.candidates.indexes, [edit.diff.index for edit in edits]
    )
    if stated := evidence.get_part("symptom"):  # What precedes the last report did not solve the problem.
        is_eligible &= (evidence.candidates.indexes >= min(stated.index, evidence.index)) | (
            evidence.shares >= HIGH_SHARE
        )
    evidence.fill_sections(_MAIN_ROLES, roles.tolist(), is_eligible)


def _find_fix_edits(evidence: Evidence) -> list[FileEdit]:
    """Return the edits that were not reverted, from the turn of the fix's edit and between its commits."""
    if not (main := evidence.get_part("edit")):
        return []
    turn = evidence.window.get_turn_range(main.index)
    commits = [index for index in turn if evidence.window.origins[index] == Origin.COMMIT]
    start = max((index for index in commits if index < main.index), default=turn.start)
    stop = min((index for index in commits if index > main.index), default=turn.stop)
    edits = evidence.activity.get_edits(range(start, stop))
    undone = {*evidence.activity.reverts, *(call.index for call in evidence.activity.reverts.values())}
    return [edit for edit in edits if edit.diff.index not in undone and not _ASSISTANT_FILE.search(edit.path)]


def _choose_main_edit(evidence: Evidence, edits: Sequence[FileEdit]) -> FileEdit | None:
    """Return the artifact's edit, unless the quoted prose names another file of `edits` and not that one."""
    rows = [row for row in evidence.role_by_row if evidence.candidates.origins[row] != Origin.EDIT]
    text = " ".join(evidence.passages[row].text for row in rows)
    main = evidence.activity.get_edit(evidence.get_part("edit"))
    shares = np.bincount(evidence.candidates.indexes, evidence.shares, len(evidence.window.messages))

    def is_named(edit: FileEdit) -> bool:
        return edit.file_name in text

    def can_be_patch(edit: FileEdit) -> bool:
        # A document has so many words that it shares some with any answer.
        is_related = not edit.path.endswith(".md") and evidence.mentions_answer(edit.diff)
        return is_named(edit) or is_related or len(edits) == 1

    return max(
        filter(can_be_patch, edits),
        key=lambda edit: (
            is_named(edit),
            min(len(edit.diff.terms & evidence.answer_terms), MAX_COUNTED_TERMS),
            edit is main,
            shares[edit.diff.index],
        ),
        default=None,
    )


def _find_passing_run(evidence: Evidence, edits: Sequence[FileEdit]) -> tuple[CommandRun | None, str | None]:
    """Return the run that confirms the fix, or else the last check before the commit, with a caveat."""
    confirmation, window = evidence.get_part("evidence"), evidence.window
    if run := next(
        (r for r in evidence.activity.runs if confirmation and r.result_index == confirmation.index), None
    ):
        return run, None
    if not edits:
        return None, None
    start = edits[-1].diff.index
    runs = evidence.activity.get_runs(range(start, window.get_turn_range(start).stop))
    runs = list(takewhile(lambda run: window.origins[run.command.index] != Origin.COMMIT, runs))
    failed_run = _get_failed_run(evidence)
    reruns = [run for run in runs if failed_run and run.repeats_run(failed_run)]
    checks = reruns or [run for run in runs if run.is_test] or [run for run in runs if run.is_check]
    if not (checks and checks[-1].passed):
        return None, None
    return checks[-1], None if reruns else "a check after the change, which may not cover this failure"


def _quote_verification(evidence: Evidence, run: CommandRun | None, note: str | None) -> list[Event]:
    """Quote the result line of `run`, and a statement that confirms the fix."""
    events, confirmation = [], evidence.get_part("evidence")
    if run:
        result = run.success_evidence
        if result is run.command or not result.has_cue("success approval"):
            result, note = run.command, "ran without an error, and printed no result line"
        events = evidence.quote_passage("verification", result, note)
    if confirmation and confirmation.language is None:
        events += evidence.quote_passage("verification", confirmation)
    return events


def _quote_later_verification(evidence: Evidence, prompt_index: int) -> list[Event]:
    """Quote a report of verification in the turn of `prompt_index`, and the result before it."""
    is_in_turn = evidence.candidates.turns == evidence.window.turns[prompt_index]
    for row in evidence.rank_rows(is_in_turn & evidence.is_prose & (evidence.scored.signals["coverage"] > 0)):
        passage = evidence.passages[row]
        runs = [run for run in evidence.activity.runs if run.result_index == passage.index - 1 and run.passed]
        if runs and Feedback(passage.text).reports_verification:
            result = evidence.quote_passage("verification", runs[0].success_evidence)
            return result + evidence.quote_rows("verification", [row])
    return []


def _quote_follow_ups(evidence: Evidence, index: int) -> list[Event]:
    """Quote the remaining work from the turn of `index`, and from the next turn if it only discusses."""
    candidates = evidence.candidates
    offsets = candidates.turns - evidence.window.turns[index]
    is_near = (offsets == 0) | (offsets == 1) & (candidates.signals["turn_has_no_tools"] > 0)
    is_follow_up = (candidates.origins == Origin.CLOSING) & evidence.is_prose & evidence.has_cue("follow_up")
    return evidence.quote_rows("follow-up", evidence.rank_rows(is_near & is_follow_up)[:2])


def build_postmortem_context(selection: Selection, evidence: Evidence) -> TemplateContext:
    """Return the sections for the incident that `evidence` answers."""
    evidence = _find_first_occurrence(selection, evidence)
    artifact, window, candidates = evidence.artifact, evidence.window, evidence.candidates
    is_withdrawn = bool(artifact.get_part("withdrawal"))
    timeline: list[Event | None] = []

    failed_turns, attempts = _find_failed_turns(evidence), []
    failed_numbers = [window.turns[turn.start] for turn, _ in failed_turns]
    is_failed = np.isin(candidates.turns, failed_numbers)
    if is_withdrawn:
        attempts += evidence.quote_rows("dead end", evidence.get_rows(evidence.get_part("change")))
        attempts += evidence.quote_passage("dead end", evidence.get_part("edit"))
        attempts += quote_withdrawal(selection, evidence, "withdrawal")
        is_failed |= (candidates.turns == window.turns[evidence.index]) & (
            (evidence.score_part("change") > evidence.score_part("cause"))
            | (candidates.origins > Origin.PLAN)
        )
    edits = [] if is_withdrawn else _find_fix_edits(evidence)
    _assign_main_sections(evidence, is_failed, edits)
    for (turn, report), number in list(zip(failed_turns, failed_numbers, strict=True))[-MAX_SECTION_QUOTES:]:
        is_reply = (candidates.turns == number) & evidence.is_prose & (candidates.indexes > turn.start)
        rows = [
            row for row in evidence.rank_rows(is_reply) if evidence.mentions_answer(evidence.passages[row])
        ]
        if quoted := evidence.quote_rows("dead end", rows[:2]):
            attempts += quoted + evidence.quote_passage("still broken", report)

    first_turn = failed_turns[0][0] if failed_turns else window.get_turn_range(evidence.index)
    symptom, failed_run = evidence.get_part("symptom"), _get_failed_run(evidence)
    if (
        symptom
        and window.origins[symptom.index] > Origin.AGENT_PROMPT
        and not evidence.mentions_answer(symptom)
    ):
        symptom = None
    is_report = (
        symptom
        and window.origins[symptom.index] <= Origin.AGENT_PROMPT
        and symptom.start < MAX_OPENING_OFFSET
    )
    symptoms = evidence.quote_opening("symptom", symptom.index) if symptom and is_report else []
    if not (symptoms or (symptom and failed_run and symptom.index == failed_run.result_index)):
        symptoms = evidence.quote_rows("symptom", evidence.get_rows(symptom))
    if not (symptoms or failed_run) and window.lengths[first_turn.start] >= MIN_REQUEST_LENGTH:
        symptoms = evidence.quote_opening("request", first_turn.start)
    errors = evidence.quote_passage("symptom", failed_run.error if failed_run else None)
    timeline += [
        *symptoms,
        *attempts,
        build_run_event(evidence, "failing run", failed_run) if failed_run else None,
    ]

    main_edit = _choose_main_edit(evidence, edits)
    fix_index = main_edit.diff.index if main_edit else evidence.index
    attempts += _quote_reverts(evidence, range(first_turn.start, fix_index), timeline)
    patches = evidence.get_events("patch", with_notes=True)
    if main_edit:
        patches = [event for event in patches if event.passage.index != fix_index]
        patches.append(evidence.build_event("patch", main_edit.diff))
        timeline += [
            build_edit_event(evidence, "patch", main_edit),
            *iter_delivery_events(evidence, fix_index),
        ]
    passing_run, note = (None, None) if is_withdrawn else _find_passing_run(evidence, edits)
    changes = evidence.get_events("fix", with_notes=True)
    if passing_run and artifact.confirmed and not (changes or patches):
        changes = evidence.quote_passage("fix", passing_run.command, "the command that then passed")
    verification = [] if is_withdrawn else _quote_verification(evidence, passing_run, note)
    timeline.append(build_run_event(evidence, "passing run", passing_run) if passing_run else None)
    timeline += (event for event in verification if event.passage.language is None)
    rewrite = quote_rewrite(evidence, main_edit) if main_edit else []
    follow_ups = rewrite + quote_revisions(evidence) + _quote_follow_ups(evidence, evidence.index)
    timeline += rewrite[-1:]

    started_at, ended_at = evidence.metadata.started_at, evidence.metadata.ended_at
    gap = np.inf if selection.named else MAX_INCIDENT_GAP_SECONDS
    for other in selection.iter_related(evidence, started_at - gap, ended_at + gap):
        if (prompt_index := _find_incident_prompt(selection, other)) is None:
            continue
        if other.metadata.started_at < started_at:
            symptoms += (reports := other.quote_opening("symptom", prompt_index))
            attempts += _quote_reverts(
                other, range(prompt_index, other.window.get_turn_range(prompt_index, 0, 1).stop), timeline
            )
            timeline += reports
        elif confirmations := _quote_later_verification(other, prompt_index):
            verification += confirmations
            follow_ups += _quote_follow_ups(other, prompt_index)
            timeline.append(confirmations[-1])

    has_fix = not is_withdrawn and bool(changes or patches)
    recurrences = list(_iter_recurrences(selection, evidence)) if has_fix else []
    recurrence_count = sum(event.role == "recurrence" for event in recurrences)
    status = "fixed and confirmed" if artifact.confirmed else artifact.missing or UNCONFIRMED
    if status == NO_CHANGE and (has_fix or "root cause" not in evidence.role_by_row.values()):
        status = "a change is described, but not confirmed" if has_fix else "no fix recorded"
    elif status == UNCONFIRMED and not patches and evidence.activity.runs:
        status = "a change is described, but no edit or confirmation is recorded"
    if rewrite:
        status += "; the patch was later rewritten"
    if recurrence_count:
        status += f"; recurred in {recurrence_count} later session{'s' * (recurrence_count > 1)}"
    cause = evidence.summarize_part("cause", _MAIN_ROLES, "diagnosis explanation")
    fix = evidence.summarize_part("change", ["fix"], "fix change arrow contrast")
    questions = {
        "Is this an incident? The match does not read as a failure and a fix.": not evidence.is_kind_likely,
        "What caused it? No stated cause was found.": not (
            cause or "root cause" in evidence.role_by_row.values()
        ),
        "What fixes it? No fix that held was found.": not has_fix,
        "Did the fix work? No confirmation was found.": has_fix and not artifact.confirmed,
        "What will stop it coming back again?": recurrence_count,
    }
    symptoms = sorted(symptoms + errors, key=lambda event: event.sort_key)
    return TemplateContext(
        primary=evidence,
        status=status,
        sections={
            "symptoms": symptoms,
            "dead_ends": sorted(attempts, key=lambda event: event.sort_key),
            "root_cause": evidence.get_events("root cause", with_notes=True),
            "fix": changes + patches,
            "verification": verification,
            "recurrences": recurrences,
            "open_questions": follow_ups,
        },
        timeline=sort_events(
            chain(
                timeline,
                [cause, None if main_edit else fix],
                (e for e in recurrences if e.role == "recurrence"),
            )
        ),
        summary={
            "symptoms": next(iter(symptoms), None),
            "root_cause": cause,
            "fix": fix if has_fix else None,
        },
        variables={
            "gaps": [question for question, is_open in questions.items() if is_open],
            "files": list(dict.fromkeys(format_path(evidence, edit) for edit in edits)),
        },
    )
