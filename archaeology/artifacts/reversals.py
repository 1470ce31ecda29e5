"""Finding the later session that undid an answer, with the inverse edit or a `git revert` of its commit."""

import re
from collections.abc import Callable, Iterator

import numpy as np

from archaeology.artifacts.models import Part
from archaeology.artifacts.passages import Origin, Passage, Window
from archaeology.artifacts.tool_calls import FileEdit
from archaeology.search.index import ATTRIBUTES_FIELD, POSITION_FIELD, SearchView, build_phrase_query
from archaeology.search.passages import OFFSET_SHIFT, REVISION_SHIFT, SEQ_SHIFT, PassageType
from archaeology.sources.models import Message
from archaeology.store.models import SessionMetadata
from archaeology.store.store import Store
from archaeology.text.tokenize import tokenize

MAX_PHRASE_TOKENS, MAX_CHECKED_PASSAGES, MAX_QUOTE_LENGTH = 8, 12, 300
_COMMIT_SUMMARY = re.compile(r"^\[[^\]\n]* ([0-9a-f]{7})[0-9a-f]*\] ", re.MULTILINE)


def _iter_searches(window: Window, edit: FileEdit) -> Iterator[tuple[list[str], Callable[[Message], bool]]]:
    """Yield the tokens of a phrase that a reversal of `edit` has, and a test of such a call."""

    def is_inverse(call: Message) -> bool:
        other = FileEdit(Passage(0, 0, call.text), call.target or "", call.patch or "")
        return other.file_name == edit.file_name and other.is_inverse_of(edit)

    yield tokenize(max(edit.get_lines("+"), key=len, default=""))[:MAX_PHRASE_TOKENS], is_inverse
    commit_indexes = np.flatnonzero(window.origins[edit.diff.index :] == Origin.COMMIT) + edit.diff.index
    for index in commit_indexes[:1].tolist():
        outputs = (message.text for message in window.messages[index + 1 : index + 4])
        if summary := next(filter(None, map(_COMMIT_SUMMARY.search, outputs)), None):
            revert = re.compile(rf"git revert [^\n;&|]*\b{summary[1]}")
            yield ["git", "revert"], lambda call: bool(revert.search(call.text))  # noqa: B023


def find_later_reversal(
    store: Store, view: SearchView, metadata: SessionMetadata, window: Window, edit: FileEdit
) -> Part | None:
    """Return the call of a later session in the same repository that undid `edit`, or None."""
    catalog = view.snapshot
    is_later = catalog.get_column("ended_at") > (
        window.messages[edit.diff.index].timestamp or metadata.ended_at
    )
    is_later &= catalog.get_column("session_id") != metadata.session_id
    rows = np.flatnonzero(is_later & (catalog.get_column("repository") == metadata.repository))
    if not (metadata.repository and len(rows)):
        return None
    for tokens, is_reversal in _iter_searches(window, edit):
        if not tokens:
            continue
        query = view.restrict_query(build_phrase_query("tool", tokens), rows)
        positions, attributes = view.search_passages(
            query, MAX_CHECKED_PASSAGES, POSITION_FIELD, ATTRIBUTES_FIELD
        )[1:]
        is_call = np.isin(positions % (1 << OFFSET_SHIFT), (PassageType.CALL, PassageType.EDIT))
        found_rows, seqs = (
            view.to_catalog_rows(positions[is_call] >> REVISION_SHIFT),
            attributes[is_call] >> SEQ_SHIFT,
        )
        for row, seq in dict.fromkeys(zip(found_rows.tolist(), seqs.tolist(), strict=True)):
            session_id = catalog.get_session_at(row).session_id
            later = Window(session_id, store.read_messages(session_id, seq, 4), seq)
            if len(later.messages) and later.origins[0] in (Origin.EDIT, Origin.COMMAND, Origin.COMMIT):
                call = later.messages[0]
                has_failed = any(
                    message.is_error and message.call_id == call.call_id for message in later.messages
                )
                is_after = (call.timestamp or np.inf) > (window.messages[edit.diff.index].timestamp or 0)
                if is_after and not has_failed and is_reversal(call):
                    passage = Passage(0, 0, call.text, "diff" if call.patch else "sh")
                    return later.build_part("withdrawal", passage, MAX_QUOTE_LENGTH)
    return None
