"""Counting each model call in a Claude Code log once."""

from typing import Any

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.models import Message
from archaeology.sources.readers.claude_code_records import Body, Scalar
from archaeology.sources.records import filter_objects, get_nested, to_token_count

_ONE_HOUR_KEY = "ephemeral_1h_input_tokens"
_USAGE_KEYS = (
    *("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
    _ONE_HOUR_KEY,
)
_EXTRA_ITERATION_TYPES = ("advisor_message", "compaction")  # The top-level counts exclude these calls.


class UsageCounter:
    """Collects the usage of each response, which spans several lines that each have the cumulative counts."""

    def __init__(self, builder: SessionBuilder) -> None:
        self._builder = builder
        self._responses: dict[Scalar, tuple[Any, Any, Message]] = {}  # Usage, model and the billed message.

    def add_response(self, response_id: Scalar, body: Body, messages: list[Message]) -> None:
        """Add one line of `response_id`, which produced `messages`."""
        usage, response_id = body.usage, response_id or len(self._responses)
        previous, _, message = self._responses.get(response_id) or (usage, None, self._builder.messages[-1])
        if messages and (previous is usage or message.role != "assistant"):
            message = messages[0]
        if usage != previous and _measure_completeness(usage) <= _measure_completeness(previous):
            usage = previous
        self._responses[response_id] = (usage, body.model, message)

    def record_responses(self) -> None:
        for usage, model, message in self._responses.values():
            record_model_calls(self._builder, usage, model, message)


def _measure_completeness(usage: Any) -> tuple[int, int]:
    return to_token_count(usage.get("output_tokens")), len(filter_objects(usage.get("iterations")))


def record_model_calls(builder: SessionBuilder, usage: Any, model: Any, message: Message) -> None:
    """Add the call of `model` in the object `usage`, and its advisor and compaction calls, to `message`."""
    calls = [usage]
    if iterations := usage.get("iterations"):
        calls += [call for call in filter_objects(iterations) if call.get("type") in _EXTRA_ITERATION_TYPES]
    for call in calls:
        call[_ONE_HOUR_KEY] = get_nested(call, "cache_creation", _ONE_HOUR_KEY)
        builder.record_usage(call, _USAGE_KEYS, message=message, model=call.get("model") or model)
