"""Masking every string of a session before it is stored, unless its column is declared safe."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec
import pyarrow as pa

from archaeology.masking import MASK, PATTERNS_VERSION, mask, mask_all
from archaeology.masking.scanner import find_secrets
from archaeology.sources.models import Message
from archaeology.sources.patches import get_new_lines
from archaeology.store.identity import compute_digest, compute_opening_digest
from archaeology.store.models import StoredSession
from archaeology.store.schema import CATALOG_SCHEMA, MESSAGE_SCHEMA

# Enumerations, digests, identifiers that citations depend on, and names that the user chose.
_SAFE_COLUMNS = frozenset(
    {"role", "kind", "action", "change", "source", "key", "opening", "part", "host", "corpus", "corpora"}
    | {"session_id", "parent_id", "forked_from", "copied_from", "aliases"}
)
_PATH_COLUMNS = frozenset({"path", "paths"})  # `mask_path` masks these.
# A shorter secret also occurs in ordinary text, so it is masked only where a rule finds it.
MIN_PROPAGATED_SECRET_LENGTH = 4
_VALUE_START = r"""(\A|[:=] ?["']?|(?:fill|type)(?:\(| \S+ )["']?)"""
_BROWSER_TOOL = r"(?i)browser|playwright|chrome|firefox|devtools|puppeteer|snapshot|read_page|fill|form_input"


def _list_masked_columns(schema: pa.Schema, data_type: pa.DataType) -> list[str]:
    return [
        field.name
        for field in schema
        if field.type == data_type and field.name not in _SAFE_COLUMNS | _PATH_COLUMNS
    ]


_MESSAGE_COLUMNS = _list_masked_columns(MESSAGE_SCHEMA, pa.string())
_CATALOG_COLUMNS = _list_masked_columns(CATALOG_SCHEMA, pa.string())
_CATALOG_LIST_COLUMNS = _list_masked_columns(CATALOG_SCHEMA, pa.list_(pa.string()))
_get_message_strings = attrgetter(*_MESSAGE_COLUMNS)
_get_catalog_strings = attrgetter(*_CATALOG_COLUMNS)


def mask_path(path: str) -> str:
    """Return `path` masked. A short digest keeps apart two paths that differ only in their secrets."""
    masked = mask(path)
    return path if masked == path else masked.replace(MASK, f"{MASK}{compute_digest(path)[:4]}", 1)


def _extract_secrets(texts: Sequence[str]) -> list[str]:
    """Return the secrets in `texts`, longest first."""
    encoded = [text.encode() for text in texts]
    secrets = {
        encoded[index][start:end].decode(errors="ignore")
        for index, findings in find_secrets(encoded).items()
        for start, end, _ in findings
    }
    return sorted(
        (secret for secret in secrets if len(secret) >= MIN_PROPAGATED_SECRET_LENGTH), key=len, reverse=True
    )


def _replace_secrets(text: str, secrets: Sequence[str]) -> str:
    for secret in secrets:
        if secret.isalpha():  # A weak password, such as "postgres", also occurs as an ordinary word.
            text = re.sub(
                rf"""{_VALUE_START}{secret}(?=["']|$| &&)""", rf"\1{MASK}", text, flags=re.MULTILINE
            )
        else:
            text = text.replace(secret, MASK)
    return text


def _mask_json_value(value: Any, secrets: Sequence[str]) -> Any:
    if isinstance(value, dict):
        return {mask(name): _mask_json_value(member, secrets) for name, member in value.items()}
    if isinstance(value, list):
        return [_mask_json_value(item, secrets) for item in value]
    if isinstance(value, str):
        return _replace_secrets(mask(value), secrets)
    return MASK if str(value) in secrets else value


def _mask_arguments(original: str, masked: str, secrets: Sequence[str]) -> str:
    """Mask each value of the JSON text `masked`, or of `original` if masking has broken the syntax."""
    # A secret that was found in JSON text is still escaped.
    secrets = [*secrets, *(secret.replace('\\"', '"').replace("\\\\", "\\") for secret in secrets)]
    for text in (masked, original):
        with suppress(ValueError, RecursionError):
            return msgspec.json.encode(_mask_json_value(msgspec.json.decode(text), secrets)).decode()
    return msgspec.json.encode({"input": _replace_secrets(masked, secrets)}).decode()


def _get_patched_text(message: Message) -> str | None:
    """Return the lines that the patch of `message` leaves, if removed lines separate them in the patch."""
    patch = message.patch
    return get_new_lines(patch) if patch and "\n-" in patch and "\n+" in patch else None


def _mask_message(message: Message, replacements: dict[str, str]) -> None:
    """Apply `replacements` to `message`.

    The arguments, the patch and the text of a call hold the same values in different syntaxes. A secret
    that is recognized in any of them is removed from all, even if a rule misses it there.
    """
    arguments, patch = message.arguments, message.patch
    secrets = (
        _extract_secrets(list(filter(None, (message.text, arguments, patch, _get_patched_text(message)))))
        if arguments or patch
        else []
    )
    for name, value in zip(_MESSAGE_COLUMNS, _get_message_strings(message), strict=True):
        setattr(message, name, replacements.get(value, value))
    if arguments:
        message.arguments = _mask_arguments(arguments, replacements.get(arguments, arguments), secrets)
    _replace_in_message(message, secrets)


def _replace_in_message(message: Message, secrets: Sequence[str]) -> None:
    for name in ("text", "target", "patch"):
        if value := getattr(message, name):
            setattr(message, name, _replace_secrets(value, secrets))


def _is_browser_message(message: Message) -> bool:
    """Return whether `message` is a call or result of a browser tool, or of a browser's command line."""
    return _is_browser_tool(message.tool) or (
        message.action == "run" and _is_browser_command(message.target or "")
    )


def _is_browser_command(command: str) -> bool:
    return "-browser " in command or "playwright-cli " in command


@cache
def _is_browser_tool(tool: str | None) -> bool:
    return bool(tool and re.search(_BROWSER_TOOL, tool))


def _mask_typed_secrets(rows: Sequence[Message]) -> bool:
    """Mask what calls type into fields that only an earlier snapshot labels. Return whether any did."""
    tools = {message.tool for message in rows}
    commands = "\n".join({message.target or "" for message in rows if message.action == "run"})
    if not any(map(_is_browser_tool, tools)) and not _is_browser_command(commands):
        return False
    from archaeology.masking.browser import FormTracker
    from archaeology.masking.validators import has_password_shape

    tracker = FormTracker()
    secrets_by_call: dict[str | None, list[str]] = {}
    for message in filter(_is_browser_message, rows):
        if message.kind != "tool_call":
            tracker.read_snapshot(message.text)
        elif secrets := tracker.find_typed_secrets(message.text):
            secrets_by_call.setdefault(message.call_id, []).extend(secrets)
    if not secrets_by_call:
        return False
    # Later snapshots and replies repeat the value. A weak one is masked only in its call and result.
    typed = chain.from_iterable(secrets_by_call.values())
    distinctive = [secret for secret in typed if has_password_shape(secret.encode(errors="replace"))]
    for message in rows:
        own = secrets_by_call.get(message.call_id, []) if message.tool else []
        secrets = sorted({*distinctive, *own}, key=len, reverse=True)
        escaped = [msgspec.json.encode(secret).decode()[1:-1] for secret in secrets]
        if message.arguments and any(secret in message.arguments for secret in escaped):
            message.arguments = _mask_arguments(message.arguments, message.arguments, secrets)
        _replace_in_message(message, secrets + escaped)
    return True


def mask_session(session: StoredSession) -> bool:
    """Mask `session` in place, except for its paths. Return whether anything changed."""
    rows, metadata = session.rows, session.metadata
    metadata.masking_version = PATTERNS_VERSION
    has_typed_secrets = _mask_typed_secrets(rows)
    message_strings: list[tuple[Any, ...]] = [
        (*_get_message_strings(message), _get_patched_text(message))
        if message.patch
        else _get_message_strings(message)
        for message in rows
    ]
    model_calls = [call for message in rows if message.model_calls for call in message.model_calls]
    session_strings = chain(
        *(getattr(metadata, name) for name in _CATALOG_LIST_COLUMNS),
        _get_catalog_strings(metadata),
        chain.from_iterable(message_strings),
        (call.model for call in model_calls),
    )
    texts = list(filter(None, session_strings))
    replacements = {
        text: masked for text, masked in zip(texts, mask_all(texts), strict=True) if masked != text
    }
    if not replacements:
        return has_typed_secrets
    for message, strings in zip(rows, message_strings, strict=True):
        if not replacements.keys().isdisjoint(strings):
            _mask_message(message, replacements)
    for call in model_calls:
        call.model = call.model and replacements.get(call.model, call.model)
    for name, value in zip(_CATALOG_COLUMNS, _get_catalog_strings(metadata), strict=True):
        setattr(metadata, name, replacements.get(value, value))
    for name in _CATALOG_LIST_COLUMNS:
        setattr(metadata, name, [replacements.get(value, value) for value in getattr(metadata, name)])
    return True


def remask_session(session: StoredSession) -> bool:
    """Mask `session` again if it was masked with older patterns. Return whether its text changed."""
    metadata = session.metadata
    if metadata.masking_version >= PATTERNS_VERSION:
        return False
    paths, metadata.path, metadata.paths = (
        metadata.paths,
        mask_path(metadata.path),
        list(map(mask_path, metadata.paths)),
    )
    has_changed = mask_session(session) or metadata.paths != paths
    if has_changed and not metadata.native_id:
        metadata.opening = compute_opening_digest(session)
    return has_changed
