"""Cursor's `state.vscdb`. It also holds login tokens, so only the keys of chats are selected."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.database import Database, open_database
from archaeology.sources.decoding import decode_embedded_json
from archaeology.sources.io import LogFile, UnreadableFileError
from archaeology.sources.models import ReadDiagnostics, ReadOptions, Session
from archaeology.sources.naming import build_session_id, read_workspace_directory
from archaeology.sources.readers.cursor_tools import add_editor_tool_call
from archaeology.sources.records import (
    Record,
    extract_text,
    filter_objects,
    get_first_value,
    get_nested,
)
from archaeology.sources.times import parse_time

SOURCE = "cursor"

# A range condition, unlike LIKE, uses the index on `key`.
_COMPOSER_QUERY = "SELECT key, value FROM cursorDiskKV WHERE key >= 'composerData:' AND key < 'composerData;'"
_TIMING_KEYS = ("clientStartTime", "clientRpcSendTime", "clientEndTime")
_LEGACY_CHATS_KEY = "workbench.panel.aichat.view.aichat.chatdata"


def read_sessions(database: Database) -> Iterator[Session]:
    log = database.log
    log.diagnostics.ignored = True  # Most workspace databases contain no chat.
    get_directories = cache(partial(_read_composer_directories, log.path.parent.parent / "workspaceStorage"))
    for row in database.run_query(_COMPOSER_QUERY) if "cursorDiskKV" in database.tables else ():
        native_id, composer = row["key"].partition(":")[2], database.decode_object(row["value"])
        session = _build_session(database, native_id, composer, _read_bubbles(database, native_id, composer))
        cwd = get_nested(composer, "workspaceIdentifier", "uri", "fsPath")
        session.cwd = cwd or get_directories().get(native_id)
        yield session
    for tab in filter_objects(_read_value(database, "ItemTable", _LEGACY_CHATS_KEY).get("tabs")):
        session = _build_session(database, tab.get("tabId"), tab, filter_objects(tab.get("bubbles")))
        session.cwd = read_workspace_directory(log.path.parent)
        yield session


def _read_value(database: Database, table: str, key: str) -> Record:
    return database.decode_object(database.find_row(table, "key", key).get("value"))


def _read_bubbles(database: Database, native_id: str, composer: Record) -> list[Record]:
    """Return the messages of `composer`, which Cursor calls bubbles."""
    bubbles = [
        header | _read_value(database, "cursorDiskKV", f"bubbleId:{native_id}:{header.get('bubbleId')}")
        for header in filter_objects(composer.get("fullConversationHeadersOnly"))
    ] or filter_objects(composer.get("conversation"))
    for capability in filter_objects(composer.get("capabilities")):  # Old versions keep tool calls here.
        calls = decode_embedded_json(get_nested(capability, "data", "bubbleDataMap"))
        for bubble in bubbles if calls else ():
            if not get_nested(bubble, "toolFormerData", "name"):
                bubble["toolFormerData"] = get_nested(calls, str(bubble.get("bubbleId")))
    return bubbles


def _read_composer_directories(storage_directory: Path) -> dict[str, str | None]:
    """Return the project directory by composer id, which only each workspace's database records."""
    directories: dict[str, str | None] = {}
    for path in sorted(storage_directory.glob("*/state.vscdb")):
        with (
            suppress(UnreadableFileError, OSError),
            open_database(LogFile.from_path(path, ReadOptions(), ReadDiagnostics())) as database,
        ):
            composers = _read_value(database, "ItemTable", "composer.composerData").get("allComposers")
            composer_ids = (str(composer.get("composerId")) for composer in filter_objects(composers))
            directories |= dict.fromkeys(composer_ids, read_workspace_directory(path.parent))
    return directories


def _build_session(database: Database, native_id: Any, composer: Record, bubbles: list[Record]) -> Session:
    parent_id = build_session_id(SOURCE, get_nested(composer, "subagentInfo", "parentComposerId"))
    builder = SessionBuilder(prompt_role="agent" if parent_id else "user")
    model = get_nested(composer, "modelConfig", "modelName")
    for bubble in bubbles:
        with database.log.skip_malformed:
            # Usually only the prompt names the model. The composer names the one that was selected last.
            model = get_nested(bubble, "modelInfo", "modelName") or model
            builder.start_record(get_first_value(bubble, ("bubbleId", "id")), _find_timestamp(bubble), model)
            _add_bubble(database, builder, bubble)
            builder.record_usage(bubble.get("tokenCount"), ("inputTokens", "outputTokens"), model=model)
    has_timestamps = any(message.timestamp for message in builder.messages)
    return Session(
        source=SOURCE,
        messages=builder.messages,
        session_id=build_session_id(SOURCE, native_id),
        parent_id=parent_id,
        title=get_first_value(composer, ("name", "chatTitle")),
        branch=composer.get("createdOnBranch"),
        started_at=parse_time(get_first_value(composer, ("createdAt", "lastSendTime"))),
        ended_at=None if has_timestamps else parse_time(composer.get("lastUpdatedAt")),
    )


def _find_timestamp(bubble: Record) -> float | None:
    # `clientStartTime` may count from the start of the process, and is then not a valid time.
    values = (bubble.get("createdAt"), *(get_nested(bubble, "timingInfo", key) for key in _TIMING_KEYS))
    return next(filter(None, map(parse_time, values)), None)


def _add_bubble(database: Database, builder: SessionBuilder, bubble: Record) -> None:
    builder.add_thinking(extract_text(bubble.get("thinking")))
    role = "user" if bubble.get("type") in (1, "user") else "assistant"
    is_simulated = bubble.get("isSimulatedMsg") or get_nested(bubble, "grouping", "isSimulatedMsg")
    builder.add_turn("system" if is_simulated else role, get_first_value(bubble, ("text", "rawText")))
    if get_nested(bubble, "toolFormerData", "name"):
        add_editor_tool_call(builder, bubble["toolFormerData"], partial(_read_file_content, database))
    builder.add_api_error(extract_text(get_nested(bubble, "errorDetails", "message")))


def _read_file_content(database: Database, key: Any) -> str | None:
    """Return the version of a file that an edit's result references by `key`, or None if it is missing."""
    if not isinstance(key, str) or not key.startswith("composer.content."):
        return None
    content = database.find_row("cursorDiskKV", "key", key).get("value")
    return content.decode(errors="replace") if isinstance(content, bytes) else content and str(content)
