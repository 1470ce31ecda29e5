"""Deciding whether the problem of a cluster or a member was resolved."""

from collections.abc import Iterable

from archaeology.clusters.passages import PROBLEM_KINDS, Passage


def find_session_outcomes(passages: Iterable[Passage]) -> list[bool]:
    """Return whether the last evidence was a resolution, for each independent session with a problem.

    The sessions are in the order of their last problem in `passages`. One with no evidence gives False.
    """
    outcomes: dict[str, bool] = {}
    # A fix and its withdrawal may have the same timestamp. The failure then counts as the later one.
    for passage in sorted(passages, key=lambda item: (item.timestamp, not item.resolved)):
        if passage.kind in PROBLEM_KINDS:
            previous = outcomes.pop(passage.root_session_id, False)
            outcomes[passage.root_session_id] = previous if passage.resolved is None else passage.resolved
    return list(outcomes.values())
