"""OpenClaw's extensions to pi's format: chats with other people, and text that the gateway injects."""

import re
from pathlib import Path, PureWindowsPath
from typing import Any

from msgspec import Struct, structs

from archaeology.sources.authorship import mark_prompts_as_delegated
from archaeology.sources.builder import SessionBuilder
from archaeology.sources.decoding import decode_embedded_json
from archaeology.sources.io import LogFile
from archaeology.sources.models import Session
from archaeology.sources.naming import build_session_id
from archaeology.sources.records import Record, extract_text, filter_objects, get_first_value, get_nested
from archaeology.sources.sidecars import read_sidecar_json

SOURCE = "openclaw"

_STATE_DIRECTORY = re.compile(r"\.?(?:openclaw|clawdbot)|\.openclaw-.+")
_METADATA_BLOCK = re.compile(
    r"^.*(?:\(untrusted[^)\n]*\):|⟦openclaw:ctx⟧:?)[ \t]*\n+```json\n((?s:.*?))\n```\s*", re.MULTILINE
)
_TIMESTAMP_PREFIX = re.compile(r"^\s*\[[A-Z][a-z]{2} \d{4}-\d\d-\d\d \d\d:\d\d[^\]\n]*\] *", re.MULTILINE)
_SESSION_KEY = re.compile(r"agent:[^:]+:(?:([^:]+):)?(?:[^:]+:)?(direct|dm|group|channel):(.+)")
_MAIN_SESSION_KEY = re.compile(r"agent:[^:]+:main")
_AUTOMATIONS_BY_SESSION_KEY = {
    re.compile(r"(?:agent:[^:]+:)?cron:.+"): "Scheduled run",
    re.compile(r"(?:agent:[^:]+:)?hook:.+"): "Webhook",
    re.compile(r"agent:.+:heartbeat"): "Heartbeat",
}
_CRON_PREFIX = re.compile(r"\[cron:[^\s\]]+ ?([^\]\n]*)\]")
_HEARTBEAT_PREFIXES = ("[OpenClaw heartbeat poll]", "Read HEARTBEAT.md if it exists")
_GATEWAY_PREFIXES = (
    *_HEARTBEAT_PREFIXES,
    "Pre-compaction memory flush",
    "A new session was started via /new",
)
_SILENT_REPLIES = ("HEARTBEAT_OK", "NO_REPLY")
# Queued system events, then the group's earlier messages, precede the sender's text.
_PREAMBLE = re.compile(
    r"\s*(?:System(?: \(untrusted\))?: \[\d{4}-.*\n*(?:System(?: \(untrusted\))?: .*\n*)*)?"
    r"(?:\[Chat messages since your last reply(?s:.*?)\[Current message - respond to this\])?"
)
_SENDER_KEYS = ("senderName", "senderLabel", "sender", "name", "label")


class ChatMetadata(Struct):
    """The `Session` fields that describe a chat. `finalize_session` validates their types."""

    chat_type: str | None = None
    provider: Any = None
    conversation: Any = None
    title: Any = None
    automation: str | None = None
    parent_id: str | None = None


def is_openclaw_file(path: Path) -> bool:
    if path.parent.name == "sessions" and path.parent.parent.parent.name == "agents":
        return True
    return any(_STATE_DIRECTORY.fullmatch(part) for part in path.parts) or bool(_find_indexed_chat(path))


def build_chat_metadata(
    session_key: Any, chat_type: Any, provider: Any = None, conversation: Any = None, title: Any = None
) -> ChatMetadata:
    """Return the given values, with missing ones parsed from `session_key`."""
    match = _SESSION_KEY.fullmatch(str(session_key))
    key_provider, key_type, key_conversation = match.groups() if match else (None, None, None)
    # The direct messages of all channels share an agent's main session.
    is_shared = provider and _MAIN_SESSION_KEY.fullmatch(str(session_key))
    chat_type = str(chat_type or key_type or ("direct" if is_shared else "")).lower() or None
    chat_type = "direct" if chat_type == "dm" else chat_type
    labels = (label for key, label in _AUTOMATIONS_BY_SESSION_KEY.items() if key.fullmatch(str(session_key)))
    automation = next(labels, None)
    title = title.removeprefix("Cron: ") if automation and isinstance(title, str) else title
    return ChatMetadata(
        chat_type, provider or key_provider, conversation or key_conversation, title, automation
    )


def read_chat_metadata(path: Path, entries: list[Record]) -> ChatMetadata:
    """Return the chat of `path`. `sessions.json` drops a reset session, but `entries` may give its type."""
    chat = _find_indexed_chat(path) or ChatMetadata()
    chat.chat_type = chat.chat_type or next(filter(None, map(_extract_chat_type, entries)), None)
    return chat


def _find_indexed_chat(path: Path) -> ChatMetadata | None:
    index = read_sidecar_json(path.with_name("sessions.json"))
    for session_key, record in index.items() if isinstance(index, dict) else ():
        native_id = get_nested(record, "sessionId")
        stem = PureWindowsPath(str(get_nested(record, "sessionFile"))).stem
        if native_id and path.name.startswith((f"{native_id}.", f"{native_id}-topic", f"{stem}.")):
            origin, channel = record.get("origin"), get_first_value(record, ("channel", "lastChannel"))
            chat = build_chat_metadata(
                session_key,
                chat_type=record.get("chatType") or get_nested(origin, "chatType"),
                provider=channel or get_nested(origin, "provider"),
                conversation=get_first_value(record, ("subject", "groupId")),
                title=get_first_value(record, ("label", "displayName")),
            )
            if parent_key := record.get("spawnedBy"):
                chat.parent_id = build_session_id(SOURCE, get_nested(index, str(parent_key), "sessionId"))
            return chat
    return None


def _extract_chat_type(entry: Record) -> str | None:
    is_inbound = get_nested(entry, "message", "role") == "user"
    text = extract_text(get_nested(entry, "message", "content")) if is_inbound else ""
    for metadata in (entry, *_parse_metadata_blocks(text)):
        implied_type = {"True": "group", "False": "direct"}.get(str(metadata.get("is_group_chat")))
        declared_type = get_first_value(metadata, ("chat_type", "chatType")) or implied_type
        if chat_type := build_chat_metadata(metadata.get("sessionKey"), declared_type).chat_type:
            return chat_type
    return None


def _parse_metadata_blocks(text: str) -> list[Record]:
    return filter_objects([decode_embedded_json(block) for block in _METADATA_BLOCK.findall(text)])


def filter_chat(log: LogFile, chat: ChatMetadata) -> bool:
    """Return whether `log.options` selects `chat`, and record an exclusion in `log.diagnostics`.

    A session without a chat type, such as a scheduled job, is always selected.
    """
    if not chat.chat_type or chat.chat_type in log.options.chat_types:
        return True
    log.diagnostics.direct_chats_left_out += chat.chat_type == "direct"
    log.diagnostics.ignored = chat.chat_type != "direct"
    return False


def apply_chat_metadata(session: Session, chat: ChatMetadata) -> Session:
    for name, value in structs.asdict(chat).items():
        setattr(session, name, value or getattr(session, name))
    if chat.parent_id is not None:
        mark_prompts_as_delegated(session)
    _mark_automated_run(session)
    if session.chat_type in ("group", "channel"):
        for message in session.messages:
            # Only a sender that the gateway marks as its owner, and so has no `speaker`, is the user.
            if message.role == "user" and message.speaker:
                message.role = "participant"
    return session


def _mark_automated_run(session: Session) -> None:
    """Label `session` if only a job prompted it. The session's key, which also shows that, may be lost."""
    prompts = [message for message in session.messages if message.kind == "prompt"]
    if session.automation and prompts:
        if session.automation != "Heartbeat" and prompts[0].role == "user":
            prompts[0].role = "agent"
    elif all(message.role == "agent" for message in prompts) and not session.parent_id:
        if prompts and (job := _CRON_PREFIX.match(prompts[0].text)):
            session.automation, session.title = "Scheduled run", session.title or job[1]
        elif not prompts and any(
            message.text.startswith(_HEARTBEAT_PREFIXES) for message in session.messages
        ):
            session.automation = session.automation or "Heartbeat"


def add_turn(builder: SessionBuilder, body: Record) -> None:
    """Add the message `body` without the gateway's metadata, from which its sender is taken."""
    role, content = body.get("role"), body.get("content")
    text = extract_text(content)
    if role != "user":
        builder.add_turn("system" if text.strip() in _SILENT_REPLIES else role, content)
        return
    provenance = get_nested(body, "provenance", "kind")
    metadata_blocks = [body, *filter_objects([body.get("__openclaw")]), *_parse_metadata_blocks(text)]
    _add_chat_history(builder, text)
    first_index = len(builder.messages)
    text = _METADATA_BLOCK.sub("", text)
    if preamble := _PREAMBLE.match(text):
        builder.add_context(preamble[0])
        text = text[preamble.end() :]
    text = _TIMESTAMP_PREFIX.sub("", text, count=1).strip()
    if provenance == "inter_session" or _CRON_PREFIX.match(text):
        builder.add_message("agent", "prompt", text)
    else:
        is_injected = provenance == "internal_system" or (
            not provenance and text.startswith(_GATEWAY_PREFIXES)
        )
        builder.add_turn("system" if is_injected else "user", text)
    if not any(metadata.get("senderIsOwner") for metadata in metadata_blocks):
        senders = (get_first_value(metadata, _SENDER_KEYS) for metadata in metadata_blocks)
        sender = next(filter(None, senders), None)
        for message in builder.messages[first_index:]:
            message.speaker = (get_nested(sender, "name") or sender) if message.kind == "prompt" else None


def _add_chat_history(builder: SessionBuilder, text: str) -> None:
    """Add the messages that a group exchanged since the last reply. Only a block in `text` records them."""
    for block in _METADATA_BLOCK.finditer(text):
        is_history = block[0].startswith("Chat history since last reply")
        for entry in filter_objects(decode_embedded_json(block[1])) if is_history else ():
            message_count = len(builder.messages)
            builder.add_message("participant", "prompt", extract_text(entry.get("body")))
            for message in builder.messages[message_count:]:
                message.speaker = entry.get("sender")
