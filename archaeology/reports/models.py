"""The totals of a report, and of one of its days."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple


@dataclass(frozen=True)
class Totals:
    """The counts of the period. A session includes its subagents, and `cost_usd` is None without prices."""

    first_time: datetime | None
    last_time: datetime | None
    sessions: int
    sessions_without_usage: int
    requests: int
    commits: int
    pull_requests: int
    files: int
    failures: int
    corrections: int
    model_calls: int
    unpriced_calls: int
    cost_usd: float | None


class Activity(NamedTuple):
    commits: int = 0
    model_calls: int = 0
    cost_usd: float | None = None  # None if no call has a price.

    def add(self, other: Activity) -> Activity:
        costs = [cost for cost in (self.cost_usd, other.cost_usd) if cost is not None]
        return Activity(
            self.commits + other.commits, self.model_calls + other.model_calls, sum(costs) if costs else None
        )
