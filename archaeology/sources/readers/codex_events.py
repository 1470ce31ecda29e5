"""Matching the Codex records that describe one occurrence twice: a user's prompt, or a model call."""

from collections import Counter
from typing import Any

from archaeology.sources.models import Message
from archaeology.sources.records import get_nested, to_text, to_token_count


class PromptVerifier:
    """Finds the user-role items that the harness injected. Only submitted input also has an event."""

    def __init__(self) -> None:
        self.has_turn_events = False  # Set by the caller once a turn has a start event.
        self._unconfirmed_items: list[tuple[str, list[Message]]] = []
        self._event_texts: set[str] = set()
        self._is_awaiting_event = False

    def add_item(self, text: str, messages: list[Message]) -> None:
        """Register a user-role item with `text`, from which `messages` were built."""
        # Without turn events, the log may be from a version that does not record every prompt's event.
        self._is_awaiting_event = self.has_turn_events or text.startswith("<")
        if self._is_awaiting_event:
            self._unconfirmed_items.append((text, messages))

    def end_item(self) -> None:
        """Record that another item has started, so that the latest one no longer awaits its event."""
        self._is_awaiting_event = False

    def add_event(self, text: str) -> None:
        """Confirm the preceding item, and any item with `text`: some versions write the event first."""
        self._event_texts.add(text)
        if self._is_awaiting_event:
            self._unconfirmed_items.pop()
        self._is_awaiting_event = False

    def demote_injected_prompts(self) -> None:
        """Turn each prompt without an event into context, unless its event may not be written yet."""
        end = len(self._unconfirmed_items) - self._is_awaiting_event
        for text, messages in self._unconfirmed_items[:end] if self._event_texts else ():
            prompts = [message for message in messages if message.kind == "prompt"]
            if prompts and not self._has_event(text, prompts):
                for message in prompts:
                    message.role, message.kind = "system", "context"

    def _has_event(self, text: str, prompts: list[Message]) -> bool:
        texts = {_remove_whitespace(part) for part in (text, *(prompt.text for prompt in prompts))}
        return text in self._event_texts or not texts.isdisjoint(map(_remove_whitespace, self._event_texts))


def _remove_whitespace(text: str) -> str:
    return "".join(text.split())


class UsageDeduplicator:
    """Returns the usage of each model call once, and None for a repetition.

    Older versions write only `token_count` events. Newer ones add a `token_usage_record`, which is the
    only record of a compaction call. A resumed thread can have both layouts.
    """

    def __init__(self) -> None:
        self._seen_keys: set[str] = set()
        self._balances: Counter[tuple[int, int]] = Counter()  # Events minus records, by token counts.

    def filter_event(self, info: Any) -> Any:
        # An event is repeated, with the same totals, whenever the rate limits change.
        return self._filter(get_nested(info, "last_token_usage"), get_nested(info, "total_token_usage"), 1)

    def filter_record(self, record: Any) -> Any:
        return self._filter(get_nested(record, "usage"), get_nested(record, "response_id"), -1)

    def _filter(self, usage: Any, identity: Any, sign: int) -> Any:
        if identity:
            if (key := to_text(identity)) in self._seen_keys:
                return None
            self._seen_keys.add(key)
        input_tokens, output_tokens = get_nested(usage, "input_tokens"), get_nested(usage, "output_tokens")
        counts = to_token_count(input_tokens), to_token_count(output_tokens)
        self._balances[counts] += sign
        return usage if self._balances[counts] * sign > 0 else None
