"""Assigning quotations to the sections of an architecture decision record (ADR)."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from archaeology.artifacts.passages import Origin, Passage
from archaeology.dates import format_local_day
from archaeology.search.index import BoolArray
from archaeology.writeups.evidence import Event, Evidence, TemplateContext, sort_events
from archaeology.writeups.revisions import quote_later_session, quote_revisions, quote_rewrite
from archaeology.writeups.selection import Selection
from archaeology.writeups.timeline import build_edit_event, iter_delivery_events

MAX_RELATED_ROWS, MAX_LABEL_LENGTH = 3, 24
MIN_RELATED_SHARE = 0.05  # Of the highest probability in the session.
MIN_REVERSAL_OVERLAP = 0.5  # With the terms of the choice, as `Candidates.compute_overlap` measures it.
_NO_DECISION_NOTICE = "The best match does not read as a decision. These are its nearest passages."
MAX_OPTIONS_TURNS, MAX_OPTIONS, MAX_ROWS_PER_OPTION = 3, 5, 4
_ENUMERATED_ITEM = re.compile(r"(?m)^(?:(?:#+ |(?:- )?\*\*|- )(?:\w+ ?)?[(#]?[1-9A-Ea-e]|[1-9])[.):：]")
_CONJUNCTION = re.compile(r" (?:or|either|between) ")
_MAIN_ROLES = ("decision", "reason")


def _names_alternatives(passage: Passage) -> bool:
    """Return whether `passage` has the `options` cue apart from conjunctions, which any list may have."""
    return Passage(passage.index, 0, _CONJUNCTION.sub(" ", passage.text)).has_cue("options")


def _list_enumerated_rows(evidence: Evidence, index: int) -> list[int]:
    """Return the rows of the first enumeration of alternatives in the message at `index`."""
    passages, text = evidence.passages, evidence.window.messages[index].text
    rows = np.flatnonzero(evidence.candidates.indexes == index).tolist()
    starts = [
        row for row in rows if passages[row].language is None and _ENUMERATED_ITEM.search(passages[row].text)
    ]
    starts = [row for row in starts if not passages[row].has_cue("question")]
    for number, start in enumerate(starts[:-1]):
        lead_in = (
            [start - 1]
            if start > rows[0] and start - 1 not in starts and passages[start - 1].has_cue("lead_in heading")
            else []
        )
        label = Passage(index, 0, passages[start].text[:MAX_LABEL_LENGTH])
        if any(map(_names_alternatives, [label, *(passages[row] for row in lead_in)])):
            items = starts[number : number + MAX_OPTIONS]
            # The last option ends with its paragraph.
            end = f"{text}\n\n".find("\n\n", passages[items[-1]].end)
            stop = max(row for row in rows if passages[row].start < end) + 1
            return lead_in + [
                row
                for first, following in pairwise([*items, stop])
                for row in range(first, min(following, first + MAX_ROWS_PER_OPTION))
            ]
    return []


def _find_option_rows(evidence: Evidence, choice_rows: Sequence[int]) -> list[int]:
    """Return the nearest enumerated alternatives that concern the answer, else the artifact's options."""
    candidates, passages = evidence.candidates, evidence.passages
    turn_offsets = evidence.window.turns[evidence.index] - candidates.turns
    is_near = (
        (candidates.origins <= Origin.CLOSING) & (turn_offsets >= 0) & (turn_offsets <= MAX_OPTIONS_TURNS)
    )
    for index in sorted(
        set(candidates.indexes[is_near].tolist()), key=lambda index: abs(index - evidence.index)
    ):
        rows = _list_enumerated_rows(evidence, index)
        if any(row in choice_rows or evidence.mentions_answer(passages[row]) for row in rows):
            return rows
    rows = evidence.get_rows(evidence.get_part("options"))
    return rows if any(_names_alternatives(passages[row]) for row in rows if evidence.is_prose[row]) else []


def _find_reversal_rows(evidence: Evidence, choice: Passage, is_later: BoolArray) -> list[int]:
    """Return the likely rows among `is_later` whose message says that it reverses `choice`."""
    candidates = evidence.candidates
    is_statement = is_later & evidence.is_prose & ~evidence.has_cue("hedge")
    is_on_topic = (candidates.compute_overlap(choice.terms) >= MIN_REVERSAL_OVERLAP) & (
        evidence.shares >= MIN_RELATED_SHARE
    )
    for row in evidence.rank_rows(is_statement & evidence.has_cue("reversal")):
        rows = [row - 1, row] if evidence.is_adjacent(row) else [row]
        if is_on_topic[rows].any():
            return [other for other in rows if other == row or is_on_topic[other]]
    return []


def _find_reversed_decision(selection: Selection, evidence: Evidence) -> Evidence:
    """Return the earlier decision that `evidence` reverses, or else `evidence`."""
    if evidence.has_cue("reversal").any():
        for other in selection.iter_related(evidence, -np.inf, evidence.metadata.started_at):
            choice = other.get_part("choice")
            if choice and _find_reversal_rows(evidence, choice, evidence.is_prose):
                return other
    return evidence


def _assign_main_sections(evidence: Evidence) -> None:
    """Assign the artifact's parts, the options and the consequences, and then the likeliest rows."""
    choice, reason = evidence.score_part("choice"), evidence.score_part("reason")
    roles = np.where(choice > reason, "decision", "reason")
    choice_rows, reason_rows = (evidence.get_rows(evidence.get_part(name)) for name in ("choice", "reason"))
    candidates, turn = evidence.candidates, evidence.window.turns[evidence.index]
    is_consequence = evidence.is_prose & evidence.has_cue("consequence") & (candidates.turns == turn)
    is_consequence &= candidates.origins > Origin.AGENT_PROMPT
    verdict, option_rows = (
        evidence.get_part("verdict"),
        _find_option_rows(evidence, choice_rows),
    )
    is_consequence[[*choice_rows[:1], *reason_rows[:1], *option_rows, evidence.shares.argmax()]] = False
    evidence.assign_rows("consequence", evidence.rank_rows(is_consequence & evidence.is_on_topic)[:2])
    # One sentence may be both. It is the rationale only if the verdict also names the choice.
    names_choice = verdict and any(
        verdict.index != evidence.passages[row].index and verdict.terms & evidence.passages[row].terms
        for row in choice_rows
    )
    only_choice_rows = [
        row for row in choice_rows if row not in reason_rows and row not in evidence.role_by_row
    ]
    evidence.assign_rows("decision", only_choice_rows or ([] if names_choice else choice_rows[:1]))
    evidence.assign_rows("decision", evidence.get_rows(verdict))
    evidence.assign_rows("reason", reason_rows)
    evidence.assign_rows("options", [row for row in option_rows if row != evidence.shares.argmax()])
    is_request = (candidates.origins <= Origin.AGENT_PROMPT) & (
        evidence.score_part("context") > np.maximum(choice, reason)
    )
    is_eligible = (candidates.origins <= Origin.EDIT) & (candidates.origins != Origin.COMMAND)
    is_eligible &= ~is_request | (evidence.shares >= 0.3)
    evidence.fill_sections(_MAIN_ROLES, roles.tolist(), is_eligible)


def _list_deciders(evidence: Evidence) -> list[str]:
    """Return who gave the verdict, or else who stated the choice."""
    if not (evidence.is_kind_likely and (part := evidence.get_part("verdict", "choice"))):
        return []
    message = evidence.window.messages[part.index]
    speaker = message.speaker or message.role
    return [speaker if message.role == "user" else f"{speaker} (no verdict by the user was found)"]


def build_adr_context(selection: Selection, evidence: Evidence) -> TemplateContext:
    """Return the sections for the decision that `evidence` answers."""
    evidence = _find_reversed_decision(selection, evidence)
    window, candidates = evidence.window, evidence.candidates
    choice = evidence.get_part("choice", "reason") or evidence.episode.anchor
    turn = window.get_turn_range(evidence.index)
    is_later = candidates.indexes >= turn.stop
    reversals = evidence.quote_rows("reversal", _find_reversal_rows(evidence, choice, is_later))
    _assign_main_sections(evidence)

    options = evidence.get_events("options")
    first_index = min([evidence.index, *(event.passage.index for event in options)])
    context = evidence.quote_opening("context", window.get_turn_range(first_index).start)
    if (stated := evidence.get_part("context")) and stated.index <= evidence.index:
        context += evidence.quote_rows("context", evidence.get_rows(stated))

    is_likely = evidence.is_prose & evidence.is_on_topic & (evidence.shares >= MIN_RELATED_SHARE)
    is_likely &= ~evidence.has_cue("narration")
    related = quote_revisions(evidence) + evidence.quote_rows(
        "also said", evidence.rank_rows(is_likely)[:MAX_RELATED_ROWS]
    )
    for other in selection.iter_related(evidence, evidence.metadata.started_at, np.inf):
        reversals += other.quote_rows("reversal", _find_reversal_rows(other, choice, other.is_prose))
        related += quote_later_session(other, choice)

    work: list[Event] = []
    edit_rows = evidence.rank_rows(
        (candidates.origins == Origin.EDIT) & (candidates.turns == window.turns[turn.start])
    )
    if edit := evidence.activity.get_edit(evidence.passages[edit_rows[0]] if edit_rows else None):
        work = [build_edit_event(evidence, "patch", edit), *iter_delivery_events(evidence, edit.diff.index)]
        related += quote_rewrite(evidence, edit)

    decision = evidence.build_event("decision", choice) if evidence.get_events("decision") else None
    reversals.sort(key=lambda event: event.sort_key)
    context.sort(key=lambda event: event.sort_key)
    reason = evidence.get_part("reason")
    return TemplateContext(
        primary=evidence,
        status=f"superseded on {format_local_day(reversals[0].time)}" if reversals else "proposed",
        sections={
            "context": context,
            "options": options,
            "decision": evidence.get_events("decision", with_notes=True),
            "rationale": evidence.get_events("reason", with_notes=True),
            "consequences": evidence.get_events("consequence"),
            "reversals": reversals,
            "related": sorted(related, key=lambda event: event.sort_key),
        },
        timeline=sort_events([*context[:1], *options[:1], decision, *work, *reversals]),
        summary={
            "decision": decision,
            "rationale": evidence.build_event("reason", reason) if reason else None,
        },
        variables={
            "deciders": _list_deciders(evidence),
            "gaps": [] if evidence.is_kind_likely else [_NO_DECISION_NOTICE],
        },
    )
