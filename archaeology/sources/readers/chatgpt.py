"""ChatGPT's data export: each conversation is a tree of nodes."""

import re
from collections.abc import Iterator

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.decoding import decode_embedded_json
from archaeology.sources.io import LogFile
from archaeology.sources.models import Session
from archaeology.sources.naming import build_session_id
from archaeology.sources.records import (
    Record,
    extract_text,
    filter_objects,
    get_first_value,
    get_nested,
    require_object,
    require_scalar,
    require_string,
)
from archaeology.sources.times import parse_time
from archaeology.sources.trees import find_abandoned_nodes, sort_topologically

SOURCE = "chatgpt"

_CITATION = re.compile("\ue200([^\ue200\ue201]*)\ue201|【[^【】†]*†[^【】]*】|[\ue203\ue204]")
_TEXT_KEYS = ("parts", "text", "result", "content", "user_instructions", "model_set_context")


def read_sessions(log: LogFile) -> Iterator[Session]:
    for record in log.iter_records():
        for conversation in filter_objects(record.get("conversations")) or [record]:
            with log.skip_malformed:
                yield _build_session(log, conversation)


def _build_session(log: LogFile, conversation: Record) -> Session:
    mapping = require_object(conversation.get("mapping") or {})
    nodes = {key: node for key, node in mapping.items() if isinstance(node, dict)}
    times = {key: parse_time(get_nested(node, "message", "create_time")) or 0 for key, node in nodes.items()}
    parents = {key: require_scalar(nodes[key].get("parent")) for key in sorted(nodes, key=times.__getitem__)}
    ordered_keys = sort_topologically(parents)
    leaf = require_scalar(conversation.get("current_node"))
    if leaf not in nodes:
        leaf = max(reversed(ordered_keys), key=times.__getitem__, default=None)
    abandoned_keys = find_abandoned_nodes({key: parents[key] for key in ordered_keys}, leaf)
    default_model = conversation.get("default_model_slug")
    builder = SessionBuilder()
    for key in ordered_keys:
        with log.skip_malformed:
            if message := nodes[key].get("message"):
                model = get_nested(message, "metadata", "model_slug") or default_model
                builder.start_record(key, times[key], model, abandoned=key in abandoned_keys)
                _add_message(builder, require_object(message))
                if report := _find_research_report(message):
                    # Several nodes may hold the same report, which its key deduplicates.
                    report_key = f"report-{report.get('id') or key}"
                    model = get_nested(report, "metadata", "model_slug") or model
                    timestamp = report.get("create_time") or times[key]
                    builder.start_record(report_key, timestamp, model, abandoned=key in abandoned_keys)
                    builder.add_reply(_extract_content_text(require_object(report.get("content") or {})))
    return Session(
        source=SOURCE,
        messages=builder.messages,
        session_id=build_session_id(SOURCE, get_first_value(conversation, ("conversation_id", "id"))),
        title=conversation.get("title"),
        started_at=parse_time(conversation.get("create_time")),
        ended_at=None if any(times.values()) else parse_time(conversation.get("update_time")),
    )


def _add_message(builder: SessionBuilder, message: Record) -> None:
    role, metadata = get_nested(message, "author", "role"), message.get("metadata")
    content = require_object(message.get("content") or {})
    content_type = require_string(content.get("content_type") or "")
    text = _extract_content_text(content)
    if content_type == "thoughts":
        thoughts = filter_objects(content.get("thoughts"))
        builder.add_thinking(
            extract_text([[thought.get("summary"), thought.get("content")] for thought in thoughts])
        )
    elif content_type == "reasoning_recap":
        builder.add_thinking(text)
    elif role == "tool":
        _add_tool_result(builder, message, text, is_error=content_type == "system_error")
    elif role == "assistant" and message.get("recipient") not in ("all", None):
        builder.add_tool_call(message["recipient"], text)
    elif content_type.endswith("_context") or get_nested(metadata, "is_visually_hidden_from_conversation"):
        builder.add_context(text)
    else:
        builder.add_turn(role, text)


def _add_tool_result(builder: SessionBuilder, message: Record, text: str, *, is_error: bool) -> None:
    run, tool = get_nested(message, "metadata", "aggregate_result"), get_nested(message, "author", "name")
    status = str(get_nested(run, "status"))
    is_error, interrupted = is_error or "fail" in status, "cancel" in status
    if not (text.strip() or is_error or interrupted):
        return
    start, end = parse_time(get_nested(run, "start_time")), parse_time(get_nested(run, "end_time"))
    # Calls have no ids, and the export omits some. A result of another tool is not the latest call's.
    namespaces = {str(call.tool).partition(".")[0] for call in builder.get_calls()}
    is_unpaired = tool and namespaces and str(tool).partition(".")[0] not in namespaces
    builder.add_tool_result(
        text,
        (message.get("id") or tool) if is_unpaired else None,
        is_error=is_error,
        tool=tool,
        interrupted=interrupted,
        duration_seconds=round(end - start, 3) if start and end else None,
    )


def _find_research_report(message: Record) -> Record | None:
    """Return the report of Deep Research, which only the state of its widget holds."""
    state = decode_embedded_json(get_nested(message, "metadata", "chatgpt_sdk", "widget_state"))
    return report if isinstance(report := get_nested(state, "report_message"), dict) else None


def _extract_content_text(content: Record) -> str:
    return _CITATION.sub(_render_span, extract_text(get_first_value(content, _TEXT_KEYS)))


def _render_span(span: re.Match[str]) -> str:
    """Return the words that ChatGPT displays in a sentence for `span`: an entity's name or a link's text."""
    span_type, *arguments = (span[1] or "").split("\ue202")
    if span_type in ("url", "video") and arguments:
        return arguments[0]
    if span_type in ("entity", "product_entity") and arguments:
        match decode_embedded_json(arguments[0]):
            case [_, str(name), *_]:
                return name
    return ""
