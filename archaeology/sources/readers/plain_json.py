"""Plain JSON and JSONL: message objects, at the top level or under `messages`."""

from collections.abc import Iterator

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.io import LogFile
from archaeology.sources.models import Session
from archaeology.sources.readers.plain import ROLES_BY_SPEAKER, build_plain_session
from archaeology.sources.readers.provider_usage import record_provider_usage
from archaeology.sources.records import Record, extract_text, filter_objects, get_first_value, get_nested
from archaeology.sources.times import parse_time

_TEXT_KEYS = ("content", "text", "message", "body")
_TIME_KEYS = ("timestamp", "created_at", "createdAt", "time", "ts", "date")
_SPEAKER_KEYS = ("role", "sender", "author", "speaker", "from")


def read_sessions(log: LogFile) -> Iterator[Session]:
    top_level_builder = SessionBuilder()
    for record in log.iter_records():
        if not isinstance(record.get("messages"), list):
            with log.skip_malformed:
                _add_message(top_level_builder, record)
            continue
        builder = SessionBuilder()
        for message in filter_objects(record["messages"]):
            with log.skip_malformed:
                _add_message(builder, message)
        started_at = parse_time(get_first_value(record, _TIME_KEYS))
        yield build_plain_session(log.path, builder.messages, record.get("title"), started_at)
    yield build_plain_session(log.path, top_level_builder.messages)


def _add_message(builder: SessionBuilder, record: Record) -> None:
    record = {key.lower() if key != "createdAt" else key: value for key, value in record.items()}
    content = get_first_value(record, _TEXT_KEYS)
    speaker = get_first_value(record, _SPEAKER_KEYS) or get_nested(content, "role")
    role = ROLES_BY_SPEAKER.get(str(speaker or record.get("type")).strip().lower())
    builder.start_record(None, get_first_value(record, _TIME_KEYS), record.get("model"))
    if role == "tool":
        call_id, tool = record.get("tool_call_id"), record.get("name")
        is_error, exit_code = record.get("is_error"), record.get("exit_code")
        builder.add_tool_result(content, call_id, is_error=is_error, tool=tool, exit_code=exit_code)
    elif role:
        builder.add_thinking(extract_text(get_first_value(record, ("reasoning_content", "reasoning"))))
        builder.add_turn(role, content)
        builder.add_function_calls(filter_objects(record.get("tool_calls") or [record.get("function_call")]))
        record_provider_usage(builder, record.get("usage"), record.get("model"))
    elif isinstance(speaker, str):
        builder.add_message("participant", "prompt", extract_text(content))
        for message in builder.get_record_messages():
            message.speaker = speaker
    else:
        builder.add_message("user", "note", extract_text(content))
