"""Copilot CLI's token usage: replies record only output, and a shutdown event has the totals by model."""

from collections import Counter, defaultdict
from typing import Any

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.records import Record, get_nested, to_token_count

_OUTPUT = "outputTokens"
_USAGE_KEYS = ("inputTokens", _OUTPUT, "cacheReadTokens", "cacheWriteTokens")


def _parse_counts(usage: Any) -> Counter[str]:
    return Counter({key: to_token_count(get_nested(usage, key)) for key in _USAGE_KEYS})


class UsageRecorder:
    """Records each token once, whether an event, a shutdown's totals or both include it."""

    def __init__(self) -> None:
        self._previous_totals: dict[str, Counter[str]] = {}
        self._recorded: dict[str, Counter[str]] = defaultdict(Counter)  # By model, in the current process.
        self._reply_tokens = 0

    def start_process(self) -> None:
        """Discard the counts of the previous process, which has no totals if it crashed."""
        self._recorded.clear()
        self._reply_tokens = 0

    def record_call(self, builder: SessionBuilder, usage: Any, model: Any, *, is_reply: bool = False) -> None:
        counts = _parse_counts(usage)
        self._recorded[str(model)] += counts
        self._reply_tokens += counts[_OUTPUT] if is_reply else 0
        builder.record_usage(counts, _USAGE_KEYS, input_includes_cache=True, model=model)

    def record_totals(self, builder: SessionBuilder, metrics: Record) -> None:
        """Record the part of each model's total in `metrics` that no earlier event supplied."""
        totals = {model: _parse_counts(get_nested(metric, "usage")) for model, metric in metrics.items()}
        if not any(counts.total() for counts in totals.values()):
            return
        baseline = self._previous_totals if self._is_cumulative(totals) else {}
        # A reply may name no model, or an alias such as `auto`.
        unattributed = sum(
            (counts for model, counts in self._recorded.items() if model not in totals), Counter[str]()
        )
        for model, total in totals.items():
            remainder = total - baseline.get(model, Counter()) - self._recorded[model]
            remainder, unattributed = remainder - unattributed, unattributed - remainder
            builder.record_usage(remainder, _USAGE_KEYS, input_includes_cache=True, model=model)
        self._previous_totals = totals
        self.start_process()

    def _is_cumulative(self, totals: dict[str, Counter[str]]) -> bool:
        """Return whether `totals` include the previous totals. Some versions restart from 0 on resuming."""
        previous = self._previous_totals
        new_output = sum(counts[_OUTPUT] for counts in totals.values())
        new_output -= sum(counts[_OUTPUT] for counts in previous.values())
        is_monotonic = all(totals.get(model, Counter()) >= counts for model, counts in previous.items())
        return is_monotonic and new_output >= self._reply_tokens
