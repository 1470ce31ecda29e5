"""Claude.ai's data export: a flat list of messages, which have parent links in newer exports."""

from collections.abc import Iterator
from typing import Any

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.decoding import decode_embedded_json
from archaeology.sources.io import LogFile
from archaeology.sources.models import Session
from archaeology.sources.naming import build_session_id
from archaeology.sources.records import Record, extract_text, filter_objects, get_nested, require_scalar
from archaeology.sources.times import parse_time
from archaeology.sources.trees import find_abandoned_nodes

SOURCE = "claude-ai"

_ROOT_UUID = "00000000-0000-4000-8000-000000000000"


def read_sessions(log: LogFile) -> Iterator[Session]:
    for conversation in log.iter_records():
        with log.skip_malformed:
            yield _build_session(log, conversation)


def _build_session(log: LogFile, conversation: Record) -> Session:
    messages = filter_objects(conversation.get("chat_messages"))
    abandoned_keys = _find_abandoned_keys(messages, conversation.get("current_leaf_message_uuid"))
    model = conversation.get("model")
    builder = SessionBuilder()
    for message in messages:
        with log.skip_malformed:
            key = require_scalar(message.get("uuid"))
            builder.start_record(key, message.get("created_at"), model, abandoned=key in abandoned_keys)
            role = "user" if message.get("sender") == "human" else message.get("sender")
            _add_content(builder, role, message.get("content"))
            if not builder.get_record_messages():
                builder.add_turn(role, message.get("text"))
            for attachment in filter_objects(message.get("attachments")):
                builder.add_message("system", "note", extract_text(attachment.get("extracted_content")))
    return Session(
        source=SOURCE,
        messages=builder.messages,
        session_id=build_session_id(SOURCE, conversation.get("uuid")),
        title=conversation.get("name"),
        started_at=parse_time(conversation.get("created_at")),
    )


def _add_content(builder: SessionBuilder, role: Any, content: Any) -> None:
    for block in content if isinstance(content, list) else [content]:
        is_run = get_nested(block, "type") == "tool_result" and block.get("name") == "bash_tool"
        run = decode_embedded_json(extract_text(block)) if is_run else None
        if isinstance(run, dict) and "returncode" in run:
            streams, call_id = [run.get("stdout"), run.get("stderr")], block.get("tool_use_id")
            builder.add_tool_result(
                streams, call_id, is_error=block.get("is_error"), exit_code=run["returncode"]
            )
        else:
            builder.add_turn(role, block)


def _find_abandoned_keys(messages: list[Record], leaf: object) -> set[object]:
    links = {str(message.get("uuid")): str(message.get("parent_message_uuid")) for message in messages}
    if not links.keys() & set(links.values()) - {"None"}:
        return set()
    newest = max(reversed(messages), key=lambda message: parse_time(message.get("created_at")) or 0)
    parents = {key: None if parent == _ROOT_UUID else parent for key, parent in links.items()}
    return find_abandoned_nodes(parents, str(leaf or newest.get("uuid")))
