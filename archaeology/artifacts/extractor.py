"""Extracting the answer or the code near a match, and the artifact at a citation.

Only a window of messages around the match is read, so the cost does not grow with the session.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import partial

import numpy as np

from archaeology.artifacts.answering import ScoredWindow
from archaeology.artifacts.listing import find_artifacts
from archaeology.artifacts.models import Artifact, merge_overlapping_parts, parse_kinds
from archaeology.artifacts.passage_frames import compute_custom_signals
from archaeology.artifacts.passages import Origin, Passage, Window
from archaeology.artifacts.rendering import format_part
from archaeology.artifacts.retrieval import locate_match, read_window
from archaeology.artifacts.reversals import find_later_reversal
from archaeology.artifacts.scoring import AnswerModel, load_shipped_model, load_store_model
from archaeology.artifacts.table import find_artifact_seqs
from archaeology.artifacts.tool_calls import ToolActivity
from archaeology.dates import format_local_day
from archaeology.ranking.ranker import SessionMatch
from archaeology.ranking.snippets import PassageMatch
from archaeology.search.passages import PassageType
from archaeology.store.citations import Quote, read_excerpt
from archaeology.store.snapshot import Snapshot
from archaeology.store.store import Store
from archaeology.text.markdown import find_code_blocks, format_code_block

MAX_CODE_BLOCKS = 5
MAX_CODE_BLOCK_LENGTH = 3000


def score_window(
    snapshot: Snapshot,
    match: SessionMatch,
    kinds: Collection[str] = (),
    seq: int | None = None,
    model: AnswerModel | None = None,
) -> ScoredWindow:
    """Score the passages around `match`, or around `seq`. A session that was deleted has none.

    `model` defaults to the shipped one.
    """
    session_id = match.metadata.session_id
    passage_matches = match.passage_matches if seq is None else [PassageMatch(seq, 0, PassageType.REPLY, 1.0)]
    if session_id in snapshot.row_by_session_id:
        window = read_window(snapshot, snapshot.get_session(session_id), passage_matches[0].seq)
    else:
        window = Window(session_id, [])
    model = model or load_shipped_model()
    scored = ScoredWindow(model, window, match.query, match.forms, passage_matches, kinds)
    if model.custom_signals and scored.candidates.passages:
        scored.signals = scored.signals.join(compute_custom_signals(scored, match.query))
    return scored


def _compute_extraction(store: Store, match: SessionMatch, kinds: Collection[str]) -> ScoredWindow:
    model = load_store_model(store)
    scored = store.read_snapshot(lambda snapshot: score_window(snapshot, match, kinds, model=model))
    scored.find_later_reversal = partial(
        find_later_reversal, store, match.view, match.metadata, scored.window
    )
    if (
        kinds
        and not scored.artifacts
        and (seqs := find_artifact_seqs(store, match.metadata.session_id, kinds))
    ):
        nearest_seq = min(seqs, key=lambda seq: abs(seq - match.passage_matches[0].seq))
        scored = store.read_snapshot(
            lambda snapshot: score_window(snapshot, match, kinds, nearest_seq, model)
        )
        scored.min_kind_probability = 0  # The table has an artifact of that kind here.
    return scored


def extract_answer(store: Store, match: SessionMatch, kinds: Sequence[str] = ()) -> ScoredWindow:
    """Return the artifacts that answer the query of `match`; with `kinds`, the nearest at any distance.

    Deduplication and display both need the result, so it is memoized in the instance dictionary of
    `match`, as `functools.cached_property` would do. `SessionMatch` cannot have that property itself, because
    ranking does not import this package.
    """
    requested_kinds = parse_kinds(kinds)
    extractions: dict[frozenset[str], ScoredWindow] = vars(match).setdefault("_extractions", {})
    if requested_kinds not in extractions:
        extractions[requested_kinds] = _compute_extraction(store, match, requested_kinds)
    return extractions[requested_kinds]


def _iter_code(window: Window) -> Iterator[Passage]:
    for index in np.flatnonzero(window.origins <= Origin.PLAN).tolist():
        for block in find_code_blocks(window.messages[index].text):
            yield Passage(index, block.code_start, block.code.rstrip("\n"), block.language)
    activity = ToolActivity(window)
    yield from (edit.diff for edit in activity.edits)
    yield from (run.command for run in activity.runs if run.actions)


def _render_nearest_code(snapshot: Snapshot, match: SessionMatch) -> str:
    if match.metadata.session_id not in snapshot.row_by_session_id:
        return ""
    best = match.passage_matches[0]
    window = read_window(snapshot, snapshot.get_session(match.metadata.session_id), best.seq)
    index = min(best.seq - window.first_seq, len(window.messages) - 1)
    offset = locate_match(window.messages[index].text, best, match.forms)

    def compute_distance(block: Passage) -> tuple[float, int]:
        if block.index == index:
            return 0, max(block.start - offset, offset - block.end, 0)
        if block.index > index:
            return block.index - index, block.start
        return index - block.index + 0.5, -block.start  # At equal distance, a later block comes first.

    block_by_text: dict[str, Passage] = {}
    for block in sorted(_iter_code(window), key=compute_distance):
        if block.text.strip():
            block_by_text.setdefault(block.text, block)
    blocks = [*block_by_text.values()][:MAX_CODE_BLOCKS]
    parts = (window.build_part("block", block, MAX_CODE_BLOCK_LENGTH) for block in blocks)
    return "\n\n".join(f"{format_part(part)}\n\n{part.uri}" for part in parts)


def extract_nearest_code(store: Store, match: SessionMatch) -> str:
    """Return the fenced blocks, edits and commands nearest to `match` as markdown, with citations."""
    return store.read_snapshot(lambda snapshot: _render_nearest_code(snapshot, match))


def _format_artifact(artifact: Artifact) -> str:
    return "\n\n".join(
        format_code_block(part.text, part.language) if part.code else part.text
        for part in merge_overlapping_parts(artifact.parts)
    )


def quote_citation(store: Store, uri: str) -> Quote:
    """Return the artifact that has a part at `uri`, or else the message at `uri`."""

    def read_quote(snapshot: Snapshot) -> Quote:
        excerpt = read_excerpt(snapshot, uri, 0)
        metadata = excerpt.session
        window = read_window(snapshot, metadata, excerpt.seq)
        artifacts = find_artifacts(metadata, window.messages, window.first_seq)
        cited = [artifact for artifact in artifacts if artifact.uri == excerpt.uri] or [
            artifact
            for artifact in artifacts
            if any(part.uri == excerpt.uri and part.name != "context" for part in artifact.parts)
        ]
        text, kind = (
            (_format_artifact(cited[0]), cited[0].kind) if cited else (excerpt.message.text, "message")
        )
        day = format_local_day(excerpt.message.timestamp or metadata.ended_at)
        return Quote(excerpt.uri, text, metadata.title, metadata.project, day, kind)

    return store.read_snapshot(read_quote)
