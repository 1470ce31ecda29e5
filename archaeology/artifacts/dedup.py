"""Grouping the hits of one search that contain the same answer."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Real

from archaeology.artifacts.comparison import (
    VARIANT,
    AnswerCluster,
    AnswerMatch,
    NormalizedAnswer,
    normalize_artifact,
    normalize_markdown,
)
from archaeology.artifacts.extractor import extract_answer
from archaeology.dates import format_local_day
from archaeology.errors import InputError
from archaeology.filters import DEFAULT_DEDUP_THRESHOLD, SearchFilters
from archaeology.ranking.ranker import Ranker, Ranking, SessionMatch
from archaeology.search.passages import get_passage_text
from archaeology.store.store import Store

MIN_EXAMINED_MATCHES = 16
MAX_MESSAGES_TO_REPLY = 40
MAX_REPLY_LENGTH = 4000


@dataclass(frozen=True)
class Duplicate:
    """A hit that has the same answer as a higher-scoring one."""

    session_id: str
    path: str
    uri: str
    title: str | None
    date: str
    score: float
    reason: str
    similarity: float


@dataclass
class DuplicateGroup:
    """The highest-scoring match that has an answer, and the other matches that have it."""

    match: SessionMatch
    members: list[tuple[SessionMatch, AnswerMatch]] = field(default_factory=list)  # Excludes `match`.

    @property
    def duplicates(self) -> list[Duplicate]:
        return [_build_duplicate(match, answer_match) for match, answer_match in self.members]

    @property
    def latest(self) -> str | None:
        """The id of the newest session if the group has variants, else None."""
        if all(answer_match.reason != VARIANT for _, answer_match in self.members):
            return None
        sessions = [self.match.metadata, *(match.metadata for match, _ in self.members)]
        return max(sessions, key=lambda metadata: metadata.ended_at).session_id


def _build_duplicate(match: SessionMatch, answer_match: AnswerMatch) -> Duplicate:
    return Duplicate(
        session_id=match.metadata.session_id,
        path=match.metadata.path,
        uri=match.lines[0].uri,
        title=match.metadata.title,
        date=format_local_day(match.metadata.ended_at),
        score=match.score,
        reason=answer_match.reason,
        similarity=answer_match.similarity,
    )


def _normalize_passage(store: Store, match: SessionMatch) -> NormalizedAnswer:
    """Normalize the best passage with its reply, because one question can get different answers."""
    passage_match = match.passage_matches[0]
    messages = store.read_messages(match.metadata.session_id, passage_match.seq, MAX_MESSAGES_TO_REPLY)
    passage = (
        get_passage_text(messages[0].text, passage_match.passage_type, passage_match.passage_index)
        if messages
        else ""
    )
    replies = (message.text for message in messages if message.kind in ("reply", "note"))
    reply = next(replies, "")[:MAX_REPLY_LENGTH]
    return normalize_markdown(reply if passage in reply else f"{passage}\n{reply}")


def _normalize_match(store: Store, match: SessionMatch, kinds: Sequence[str]) -> tuple[str, NormalizedAnswer]:
    """Return the kind of the best artifact of `match`, or "passage" if it has none, and its answer."""
    artifacts = extract_answer(store, match, kinds).artifacts
    if not artifacts:
        return "passage", _normalize_passage(store, match)
    answer = normalize_artifact(artifacts[0])
    if not answer.blocks:  # A part is short, and may end before the code that has the values.
        messages = store.read_messages(match.metadata.session_id, artifacts[0].seq, 1)
        reply = "".join(message.text for message in messages if message.kind == "reply")
        answer = replace(answer, blocks=normalize_markdown(reply).blocks)
    return artifacts[0].kind, answer


def group_duplicates(
    store: Store,
    matches: Sequence[SessionMatch],
    kinds: Sequence[str] = (),
    threshold: float = DEFAULT_DEDUP_THRESHOLD,
    keep_variants: bool = False,
) -> list[DuplicateGroup]:
    """Group `matches`, which are in descending order of score, by their answers."""
    groups: list[tuple[str, AnswerCluster, DuplicateGroup]] = []
    for match in matches:
        kind, answer = _normalize_match(store, match, kinds)
        for group_kind, cluster, group in groups:
            if group_kind == kind and (answer_match := cluster.add_if_duplicate(answer)):
                group.members.append((match, answer_match))
                break
        else:
            groups.append((kind, AnswerCluster(answer, threshold, keep_variants), DuplicateGroup(match)))
    return [group for _, _, group in groups]


def rank_duplicate_groups(
    ranker: Ranker,
    query: str,
    top: int,
    filters: SearchFilters,
    threshold: float,
    keep_variants: bool,
    kinds: Sequence[str],
) -> tuple[Ranking, list[DuplicateGroup]]:
    """Return a ranking of more than `top` matches, and the best `top` groups in it."""
    if not isinstance(threshold, Real) or not 0 <= threshold <= 1:
        raise InputError(f"dedup_threshold must be a number from 0 to 1, such as 0.85, got {threshold!r}.")
    match_by_session_id: dict[str, SessionMatch] = {}  # Reusing a match reuses its memoized extraction.
    match_count = max(MIN_EXAMINED_MATCHES, 2 * top) if top > 0 else top  # The ranker validates `top`.
    while True:
        ranking = ranker.rank_sessions(query, match_count, filters)
        matches = [
            match_by_session_id.setdefault(match.metadata.session_id, match) for match in ranking.matches
        ]
        groups = group_duplicates(ranker.store, matches, kinds, threshold, keep_variants)[:top]
        # If the last matches are duplicates in the returned groups, more duplicates may rank below them.
        last_matches = matches[-MIN_EXAMINED_MATCHES // 4 :]
        may_have_more = any(match in last_matches for group in groups for match, _ in group.members)
        if len(matches) < match_count or (len(groups) == top and not may_have_more):
            return ranking, groups
        match_count *= 2
