"""Replaying Gemini CLI's change log into the conversation as it happened.

The log also records the model's view of the conversation, which is rewritten on a resume, on compression
and when old tool output is masked. A rewrite may repeat turns under new ids, and undoes nothing.
"""

from collections import defaultdict
from itertools import dropwhile, pairwise, takewhile
from typing import Any

from archaeology.sources.records import Record, extract_text, filter_objects, get_nested, require_object

ACKNOWLEDGEMENTS = ("Got it. Thanks for the additional context!", "Got it. Thanks for the context!")

_TURN_TYPES = ("user", "gemini", "model")


def extract_visible_text(content: Any) -> str:
    """Return the text of the parts in `content` that are not thoughts."""
    parts = content if isinstance(content, list) else [content]
    return extract_text([part for part in parts if not get_nested(part, "thought")])


class ChatHistory:
    """Collects the `header`, and the `messages` by key without their copies."""

    def __init__(self) -> None:
        self.header: Record = {}
        self.messages: dict[str, Record] = {}
        self.abandoned_keys: set[str] = set()
        self.summary_keys: set[str] = set()
        self._view_keys: dict[str, None] = {}  # The model's view, in order. It includes copies.
        self._earlier_keys: set[str] = set()  # All keys up to the latest rewrite.
        self._original_by_copy: dict[str, str] = {}

    def apply_record(self, record: Record) -> bool:
        """Process `record`, and return whether its type is known."""
        if "$rewindTo" in record:
            self._rewind_view(record["$rewindTo"])
        elif "$patch" in record:  # Its `updates` change only the model's view of a turn.
            removed_ids = require_object(record["$patch"]).get("removeIds")
            removed_keys = set(map(str, removed_ids)) if isinstance(removed_ids, list) else set()
            self._replace_view([key for key in self._view_keys if key not in removed_keys])
        elif "$set" in record or "sessionId" in record:
            self.header.update(require_object(record.get("$set", record)))
            if "messages" in self.header:
                messages = filter_objects(self.header.pop("messages"))
                self._replace_view([self._store_message(message, is_rewrite=True) for message in messages])
        elif "type" in record:
            self._store_message(record, is_rewrite=False)
        else:
            return False
        return True

    def _store_message(self, message: Record, *, is_rewrite: bool) -> str:
        key = str(message.get("id") or len(self.messages) + len(self._original_by_copy))
        if key not in self._original_by_copy:
            recorded = self.messages.get(key, {}) if is_rewrite else {}
            self.messages[key] = message | {name: value for name, value in recorded.items() if value}
        self._view_keys[key] = None
        self.abandoned_keys.discard(self._get_original_key(key))
        return key

    def _get_original_key(self, key: str) -> str:
        return self._original_by_copy.get(key, key)

    def _get_message(self, key: str) -> Record:
        return self.messages[self._get_original_key(key)]

    def _rewind_view(self, first_key: Any) -> None:
        """Abandon `first_key` and all later messages. As in Gemini CLI, an unknown key clears the view."""
        removed_keys = set()
        while self._view_keys:
            key = self._view_keys.popitem()[0]
            removed_keys.add(self._get_original_key(key))
            if key == first_key:
                break
        # A later message is undone even if a rewrite has left it out of the view.
        later_keys = dropwhile(lambda key: key not in removed_keys, self.messages)
        self.abandoned_keys |= set(later_keys) - set(map(self._get_original_key, self._view_keys))

    def _replace_view(self, keys: list[str]) -> None:
        kept_keys = dict.fromkeys(keys)
        turn_keys = [key for key in self._view_keys if self._get_message(key).get("type") in _TURN_TYPES]
        if removed_keys := [key for key in turn_keys if key not in kept_keys]:
            if kept_keys:  # Removing only the latest turns is a rollback.
                tail = takewhile(lambda key: key not in kept_keys, reversed(turn_keys))
                self.abandoned_keys.update(map(self._get_original_key, tail))
            tail = takewhile(lambda key: key in kept_keys and self._may_be_copy(key), reversed(turn_keys))
            self._merge_copies(list(tail)[::-1], removed_keys)
        self._earlier_keys.update(self._view_keys)
        self._view_keys = kept_keys

    def _may_be_copy(self, key: str) -> bool:
        """Return whether `key` is new since the latest rewrite, and has only the fields of a copy."""
        if key in self._earlier_keys or not (message := self.messages.get(key)):
            return False
        has_own_fields = any(map(message.get, ("model", "tokens", "toolCalls", "displayContent")))
        return isinstance(message.get("content"), list) and not has_own_fields

    def _merge_copies(self, new_keys: list[str], removed_keys: list[str]) -> None:
        """Map each of `new_keys` to the latest unmatched one of `removed_keys` that has its content."""
        for key, next_key in pairwise(new_keys):
            if extract_visible_text(self.messages[next_key].get("content")) == ACKNOWLEDGEMENTS[0]:
                self.summary_keys.add(key)
        keys_by_signature = defaultdict(list)
        for key in map(self._get_original_key, removed_keys):
            keys_by_signature[_compute_signature(self.messages[key])].append(key)
        for key in reversed(new_keys):
            if original_keys := keys_by_signature.get(_compute_signature(self.messages[key])):
                self._original_by_copy[key] = original_keys.pop()
                del self.messages[key]


def _compute_signature(message: Record) -> tuple[bool, str]:
    """Return a value that `message` shares with its copies: its author, and its text or else its calls."""
    content = message.get("content")
    text = "".join(extract_visible_text(content).split())  # A copy's text may be split into parts.
    parts = filter_objects(content)
    calls = filter_objects(message.get("toolCalls")) or filter_objects(
        [part.get("functionCall") or part.get("functionResponse") for part in parts]
    )
    return message.get("type") == "user", text or str([call.get("name") for call in calls])
