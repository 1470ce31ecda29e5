"""Reading the window around a match, and selecting the passages in it that may answer the query."""

from collections.abc import Sequence

import numpy as np

from archaeology.artifacts.passages import MAX_CALL_LENGTH, MAX_PROSE_MESSAGE_LENGTH, Origin, Window
from archaeology.artifacts.signals import FAR_DISTANCE, NEAR_DISTANCE, Candidates, MessageMatch
from archaeology.artifacts.tool_calls import ToolActivity
from archaeology.ranking.snippets import FormWeights, PassageMatch
from archaeology.search.index import IntArray
from archaeology.search.passages import FIRST_TOOL_TYPE, PassageType, split_passages
from archaeology.store.models import SessionMetadata
from archaeology.store.snapshot import Snapshot

MIN_WINDOW_MESSAGES, MAX_WINDOW_MESSAGES = 24, 600
MAX_WINDOW_CHARACTERS = 1_200_000
MAX_CANDIDATE_CHARACTERS = 20_000
MAX_MATCHED_OUTPUTS = 4
# By `Origin`: how likely a message near a match is to hold the answer. This only orders the candidates.
_PRIOR_BY_ORIGIN = np.array([0.7, 0.5, 1.0, 1.2, 0.15, 0.3, 0.4, 0.6, 0.2, 0.35, 0.0, 0.0])
_COLUMNS = (
    *("role", "kind", "text", "timestamp", "key", "tool", "action", "call_id", "target", "is_error"),
    *("abandoned", "patch", "change", "exit_code", "interrupted", "refused", "pull_request_url"),
)


def read_window(snapshot: Snapshot, metadata: SessionMetadata, seq: int) -> Window:
    """Read the messages around `seq`. Three fifths come after it, because outcomes follow a match."""
    message_budget = MAX_WINDOW_CHARACTERS * metadata.messages // max(metadata.characters, 1)
    message_count = max(MIN_WINDOW_MESSAGES, min(MAX_WINDOW_MESSAGES, message_budget))
    start = max(0, min(seq - message_count * 2 // 5, metadata.messages - message_count))
    messages = snapshot.read_messages(
        metadata, start, min(start + message_count, metadata.messages), _COLUMNS
    )
    return Window(metadata.session_id, messages, start)


def locate_match(text: str, match: PassageMatch, forms: FormWeights) -> int:
    """Return the offset in `text` of the rarest query word in the passage that `match` names."""
    start = (
        sum(map(len, split_passages(text, match.passage_type)[: match.passage_index]))
        if match.passage_index
        else 0
    )
    passage = text[start : start + 1500].lower()
    offsets = (
        passage.find(max(tokens, key=len).removesuffix("i"))
        for tokens in sorted(forms, key=forms.__getitem__, reverse=True)
    )
    return start + next((offset for offset in offsets if offset >= 0), 0)


def find_message_matches(
    window: Window, passage_matches: Sequence[PassageMatch], forms: FormWeights
) -> list[MessageMatch]:
    """Return the best of `passage_matches` in each message of `window`, best first."""
    best_by_index: dict[int, PassageMatch] = {}
    for match in passage_matches:
        index = match.seq - window.first_seq
        if 0 <= index < len(window.messages) and match.passage_type != PassageType.SELF_REFERENCE:
            best_by_index.setdefault(index, match)
    max_score = max((match.score for match in best_by_index.values()), default=0)
    matches = []
    for rank, (index, match) in enumerate(best_by_index.items()):
        text = window.messages[index].text
        length = MAX_CALL_LENGTH if match.passage_type >= FIRST_TOOL_TYPE else MAX_PROSE_MESSAGE_LENGTH
        offset = locate_match(text, match, forms) if len(text) > length and rank < 12 else 0
        matches.append(MessageMatch(index, offset, match.score / max_score if max_score else 1.0))
    return matches


def measure_messages(window: Window) -> IntArray:
    """Return how much of `MAX_CANDIDATE_CHARACTERS` each message uses."""
    return window.lengths.clip(
        max=np.where(window.origins <= Origin.PLAN, MAX_CANDIDATE_CHARACTERS // 6, MAX_CALL_LENGTH)
    )


def select_candidates(window: Window, matches: Sequence[MessageMatch]) -> Candidates:
    """Return the passages of the messages nearest to `matches`, up to `MAX_CANDIDATE_CHARACTERS`."""
    indexes = np.array([match.index for match in matches], np.int64)[:, None]
    strengths = np.array([match.strength for match in matches])[:, None] ** 2
    distances = window.positions - window.positions[indexes]
    closeness = np.exp(-np.abs(distances) / np.where(distances >= 0, FAR_DISTANCE, NEAR_DISTANCE))
    is_closing = (window.turns == window.turns[indexes]) & (window.origins == Origin.CLOSING)
    priorities = (np.maximum(closeness, 0.6 * is_closing) * strengths).max(axis=0, initial=0)
    priorities *= _PRIOR_BY_ORIGIN[window.origins]
    is_tool_text = window.origins[indexes[:, 0]] >= Origin.OUTPUT
    is_quotable = ~is_tool_text | (np.cumsum(is_tool_text) <= MAX_MATCHED_OUTPUTS)
    priorities[indexes[is_quotable, 0]] += strengths[is_quotable, 0] / 2
    order = np.argsort(-priorities, kind="stable")[: np.count_nonzero(priorities)]
    sizes = measure_messages(window)
    selected = np.sort(order[np.cumsum(sizes[order]) <= MAX_CANDIDATE_CHARACTERS])
    offsets = {match.index: match.offset for match in matches}
    passages = [
        passage
        for index in selected.tolist()
        for passage in window.split_message(index, offsets.get(index, 0))
    ]
    return Candidates(window, ToolActivity(window), passages, matches)
