"""The normalization that every session gets, whichever reader produced it."""

import re
from itertools import chain
from operator import attrgetter

from archaeology.sources.authorship import detect_automation
from archaeology.sources.models import Message, Session
from archaeology.sources.naming import infer_project_name
from archaeology.sources.titles import build_title

_NUL_OR_SURROGATE = re.compile(r"[\x00\ud800-\udfff]")
_SESSION_STRING_FIELDS = (
    "title",
    "project",
    "cwd",
    "branch",
    "repository_url",
    "provider",
    "chat_type",
    "conversation",
)
_MESSAGE_STRING_FIELDS = ("speaker", "model", "tool", "call_id", "target")
_get_string_fields = attrgetter("key", *_MESSAGE_STRING_FIELDS)


def finalize_session(session: Session) -> bool:
    """Sanitize `session` in place and set its title and project. Return False if it has only context."""
    if not _has_valid_string_fields(session.messages):
        for message in session.messages:
            _sanitize_fields(message, _MESSAGE_STRING_FIELDS)
            message.key = _NUL_OR_SURROGATE.sub("", message.key)
    session.messages = _deduplicate_messages(session.messages)
    if all(message.kind == "context" for message in session.messages):
        return False
    _sanitize_fields(session, _SESSION_STRING_FIELDS)
    session.automation = session.automation or detect_automation(session.messages)
    session.title = build_title(session.title, session.messages, session.automation)
    session.project = session.project or infer_project_name(session.cwd or "")
    urls = (url for url in session.pull_request_urls if isinstance(url, str) and url.isprintable())
    session.pull_request_urls = list(dict.fromkeys(urls))
    session.parent_id = session.parent_id or None
    session.forked_from = session.forked_from or None
    return True


def _has_valid_string_fields(messages: list[Message]) -> bool:
    try:
        return "\0" not in "".join(filter(None, chain.from_iterable(map(_get_string_fields, messages))))
    except TypeError:  # `join` is the fastest check that all values are strings.
        return False


def _sanitize_fields(instance: Session | Message, names: tuple[str, ...]) -> None:
    """Convert each of the fields `names` to a non-blank string that Parquet can store, or to None."""
    for name in names:
        if (value := getattr(instance, name)) is not None:
            text = str(value) if isinstance(value, str | int) else ""
            setattr(instance, name, _NUL_OR_SURROGATE.sub("", text).strip() or None)


def _deduplicate_messages(messages: list[Message]) -> list[Message]:
    """Drop each message that repeats an earlier key and text. Clear a repeated key with different text."""
    unique_messages = []
    texts_by_key: dict[str, str] = {}
    for message in messages:
        if message.key in texts_by_key:
            if texts_by_key[message.key] == message.text:
                continue
            message.key = ""
        elif message.key:
            texts_by_key[message.key] = message.text
        unique_messages.append(message)
    return unique_messages
