"""Finding what later changed an answer: a rewrite of its edit, or a statement that revises it."""

import numpy as np

from archaeology.artifacts.passages import Origin, Passage
from archaeology.artifacts.tool_calls import FileEdit
from archaeology.store.citations import read_excerpt
from archaeology.writeups.evidence import Event, Evidence
from archaeology.writeups.selection import Selection

MAX_REVISION_ROWS = 3
MIN_SHARE_IN_SESSION, MIN_SHARE_IN_LATER_SESSION = 0.02, 0.2
MIN_LATER_OVERLAP = 0.5  # With the terms of the answer, as `Candidates.compute_overlap` measures it.
MIN_DISTINCTIVE_LINE_LENGTH = 12
_REVISION_CUES = "reversal rollback failed_attempt retraction"


def quote_withdrawal(selection: Selection, evidence: Evidence, role: str) -> list[Event]:
    """Quote what undid or contradicted the artifact of `evidence`, which may be in a later session."""
    if passage := evidence.get_part("withdrawal"):
        return evidence.quote_passage(role, passage)
    if not (part := evidence.artifact.get_part("withdrawal")):
        return []
    session_id = read_excerpt(selection.snapshot, part.uri, 0).session.session_id
    return [selection.read_event(role, session_id, part.seq, part.text, part.language)]


def _get_distinctive_lines(edit: FileEdit, prefix: str) -> set[str]:
    return {
        line.strip() for line in edit.get_lines(prefix) if len(line.strip()) >= MIN_DISTINCTIVE_LINE_LENGTH
    }


def quote_rewrite(evidence: Evidence, edit: FileEdit) -> list[Event]:
    """Quote the first edit that removes half of the lines that `edit` added, and the reply before it."""
    window = evidence.window
    added = _get_distinctive_lines(edit, "+") - _get_distinctive_lines(edit, "-")
    for later in evidence.activity.get_edits(
        range(max(edit.diff.index, evidence.index) + 1, len(window.messages))
    ):
        if later.path != edit.path or not added:
            continue
        removed = _get_distinctive_lines(later, "-") - _get_distinctive_lines(later, "+")
        if 2 * len(added & removed) >= len(added):
            index = int(np.searchsorted(window.positions, window.positions[later.diff.index]))
            explanation = evidence.quote_opening("later change", index) if index > evidence.index else []
            return explanation + evidence.quote_passage("later change", later.diff, "rewrites the change")
    return []


def quote_revisions(evidence: Evidence) -> list[Event]:
    """Quote the likely statements on the topic, after the answer, that undo or correct something."""
    is_later = (evidence.candidates.indexes > evidence.index) & (evidence.shares >= MIN_SHARE_IN_SESSION)
    is_revision = is_later & evidence.is_prose & evidence.is_on_topic & evidence.has_cue(_REVISION_CUES)
    return evidence.quote_rows("said later", evidence.rank_rows(is_revision)[:MAX_REVISION_ROWS])


def quote_later_session(later: Evidence, answer: Passage) -> list[Event]:
    """Quote the likely statements of `later` that change or undo something that `answer` names."""
    is_revision = later.is_prose & (later.candidates.origins > Origin.AGENT_PROMPT)
    is_revision &= (later.shares >= MIN_SHARE_IN_LATER_SESSION) & later.has_cue(f"{_REVISION_CUES} change")
    is_revision &= later.candidates.compute_overlap(answer.terms) >= MIN_LATER_OVERLAP
    return later.quote_rows("later session", later.rank_rows(is_revision)[:MAX_REVISION_ROWS])
