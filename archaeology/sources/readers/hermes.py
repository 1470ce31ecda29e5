"""Hermes Agent: its database, and the JSON copies that older installations kept."""

from collections.abc import Iterable, Iterator

from archaeology.sources.authorship import mark_prompts_as_delegated
from archaeology.sources.builder import SessionBuilder
from archaeology.sources.database import Database
from archaeology.sources.decoding import decode_embedded_json
from archaeology.sources.io import LogFile
from archaeology.sources.models import Session
from archaeology.sources.naming import build_session_id, infer_project_name
from archaeology.sources.readers.hermes_messages import MessageParser, split_summary
from archaeology.sources.records import Record, extract_text, filter_objects, get_first_value, to_token_count
from archaeology.sources.times import parse_time

SOURCE = "hermes"
MAX_HEAD_COPIES = 50  # The number of opening messages that a compaction may keep.
MAX_CHANGED_COPIES = 3  # The number of consecutive messages that a compaction may rewrite as it copies them.

_USAGE_KEYS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_AUTOMATION_BY_PLATFORM = {"cron": "Scheduled run", "curator": "Curator", "webhook": "Webhook"}


def read_sessions(source: Database | LogFile) -> Iterator[Session]:
    return _read_database(source) if isinstance(source, Database) else _read_json_copy(source)


def _read_database(database: Database) -> Iterator[Session]:
    for row in list(database.run_query("SELECT DISTINCT session_id FROM messages")):
        with database.log.skip_malformed:
            header = database.find_row("sessions", "id", row["session_id"])
            messages = database.find_rows("messages", "session_id", row["session_id"], order_by="id")
            usage_rows = database.find_rows("session_model_usage", "session_id", row["session_id"])
            session = _build_session(database.log, row | header, _remove_copies(messages), usage_rows)
            _link_parent(database, session, header)
            yield session


def _link_parent(database: Database, session: Session, header: Record) -> None:
    """Set `forked_from` or `parent_id`. One column links a continuation, a branch and a subagent."""
    parent_id, config = header.get("parent_session_id"), database.decode_object(header.get("model_config"))
    end_reason = database.find_row("sessions", "id", parent_id).get("end_reason")
    is_fork = config.get("_branched_from") or end_reason in ("compression", "branched")
    if is_fork and not config.get("_delegate_from"):
        session.forked_from = build_session_id(SOURCE, parent_id)
    else:
        session.parent_id = build_session_id(SOURCE, parent_id)
    if session.parent_id or config.get("_delegate_from") or header.get("source") == "subagent":
        mark_prompts_as_delegated(session)


def _read_json_copy(log: LogFile) -> Iterator[Session]:
    records = log.iter_records()
    header = {"session_id": log.path.stem, **next(records, {})}
    session = _build_session(log, header, filter_objects(header.get("messages")) or records, [])
    session.secondary = True
    yield session


def _is_undone(row: Record) -> bool:
    return row.get("active") == 0 and not row.get("compacted")


def _get_identity(row: Record) -> str:
    """Return what a copy of `row` shares with it. Compaction may truncate a call's arguments and result."""
    calls = filter_objects(decode_embedded_json(row.get("tool_calls")))
    content = row.get("content")
    text = split_summary(content)[1] if isinstance(content, str) else content or ""
    return str((row.get("role"), row.get("tool_call_id") or text, [call.get("id") or call for call in calls]))


def _remove_copies(rows: list[Record]) -> list[Record]:
    """Return `rows` without the messages that a compaction wrote again, before and after its summary."""
    if not any(row.get("compacted") for row in rows):
        return rows
    identities = [_get_identity(row) for row in rows]
    copy_indexes: set[int] = set()
    start = 0  # The first row of the history that the next summary replaces.
    for index, row in enumerate(rows):
        summary, merged_text = split_summary(extract_text(row.get("content")))
        if not summary or not rows[start].get("compacted") or index == start or index in copy_indexes:
            continue
        history = [identities[earlier] for earlier in range(start, index) if not _is_undone(rows[earlier])]
        head_sizes = range(min(len(history) // 2, MAX_HEAD_COPIES), 0, -1)
        head_size = next((size for size in head_sizes if history[:size] == history[-size:]), 0)
        start = index - head_size
        copy_indexes.update(range(start, index))
        history = history[head_size : len(history) - head_size]
        copy_indexes.update(_find_tail_copies(history, identities, index + 1))
        if identities[index] in history and (merged_text or row.get("tool_calls")):
            row["content"], row["tool_calls"], row["reasoning"], row["reasoning_content"] = (
                summary,
                None,
                None,
                None,
            )
    return [row for index, row in enumerate(rows) if index not in copy_indexes]


def _find_tail_copies(history: list[str], identities: list[str], start: int) -> Iterator[int]:
    """Yield the indexes from `start` at which `identities` repeats the end of `history`, in order."""
    miss_count = 0
    for index in range(start, len(identities)):
        if identities[index] in history:
            history, miss_count = history[history.index(identities[index]) + 1 :], 0
            yield index
        elif not history or (miss_count := miss_count + 1) > MAX_CHANGED_COPIES:
            return


def _build_session(
    log: LogFile, header: Record, messages: Iterable[Record], usage_rows: list[Record]
) -> Session:
    platform = get_first_value(header, ("source", "platform"))
    automation = _AUTOMATION_BY_PLATFORM.get(str(platform))
    builder = SessionBuilder(prompt_role="agent" if automation else "user")
    parser, timestamp = MessageParser(builder, header), None
    for message in messages:
        with log.skip_malformed:
            timestamp = parse_time(message.get("timestamp"), local=True)
            builder.start_record(None, timestamp, header.get("model"), abandoned=_is_undone(message))
            parser.add_message(message)
    _record_usage(builder, header, usage_rows, timestamp)
    return Session(
        source=SOURCE,
        messages=builder.messages,
        session_id=build_session_id(SOURCE, header.get("session_id")),
        title=header.get("title"),
        cwd=header.get("cwd") or header.get("git_repo_root"),
        project=infer_project_name(extract_text(header.get("git_repo_root"))),
        branch=header.get("git_branch"),
        automation=automation,
        started_at=parse_time(get_first_value(header, ("started_at", "session_start")), local=True),
        provider=platform,
        chat_type=header.get("chat_type"),
    )


def _record_usage(
    builder: SessionBuilder, header: Record, usage_rows: list[Record], timestamp: float | None
) -> None:
    """Record the session's totals by model. Rows with a `task`, such as a title, are not in `header`'s.

    The totals get a message of their own. On a reply that `/retry` deletes, they would be archived twice.
    """
    main_rows = [row for row in usage_rows if not row.get("task")]
    remainder = {
        key: to_token_count(header.get(key)) - sum(to_token_count(row.get(key)) for row in main_rows)
        for key in _USAGE_KEYS
    }
    rows = [*usage_rows, {**remainder, "model": header.get("model")}]
    if any(to_token_count(row.get(key)) for row in rows for key in _USAGE_KEYS):
        builder.start_record("usage", timestamp)
        builder.add_context("Session totals")
        for row in rows:
            builder.record_usage(row, _USAGE_KEYS, message=builder.messages[-1], model=row.get("model"))
