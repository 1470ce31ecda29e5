"""Codex: `response_item` records hold the conversation, and events add authors, outcomes and token usage."""

import re
from collections.abc import Iterator
from typing import Any

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.decoding import decode_embedded_json
from archaeology.sources.io import LogFile
from archaeology.sources.models import Message, Session
from archaeology.sources.naming import build_session_id
from archaeology.sources.readers.codex_events import PromptVerifier, UsageDeduplicator
from archaeology.sources.readers.codex_imports import (
    IMPORT_END_MARKER,
    IMPORTED_TURN_PREFIX,
    ImportedMessageParser,
    build_original_id,
)
from archaeology.sources.readers.codex_rollouts import iter_thread_records
from archaeology.sources.readers.codex_tools import ToolTracker
from archaeology.sources.records import (
    Record,
    extract_text,
    filter_objects,
    get_nested,
    require_integer,
    require_object,
    require_scalar,
)
from archaeology.sources.sidecars import read_codex_import_path, read_codex_title
from archaeology.sources.times import parse_time

SOURCE = "codex"

_USAGE_KEYS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")
_IGNORED_TYPES = (
    *("inter_agent_communication_metadata", "state", "world_state", "security_risk_score"),
    *("retained_context", "ghost_snapshot", "compaction", "context_compaction"),
)
_END_EVENT_TYPES = ("exec_command_end", "patch_apply_end", "mcp_tool_call_end", "dynamic_tool_call_response")
_AUTO_REVIEW = "Auto-review"
# By the header's `thread_source`, or the subagent or internal variant of its `source`.
_AUTOMATION_LABELS = {
    "guardian": _AUTO_REVIEW,
    "guardian_review": _AUTO_REVIEW,
    "compact": "Summarizer",
    "memory_consolidation": "Memory consolidation",
    "automation": "Scheduled run",
}
_IMAGE_TAG = re.compile(r"<image name=.*>|</?image>")
_CWD = re.compile(r"<cwd>(.*?)</cwd>|Current working directory: (.*)")
_QUESTION_REPLY = re.compile(r"\s*<(send_user_message_question_reply)>(.*)</\1>\s*", re.DOTALL)
_UUID_V7 = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7")


def read_sessions(log: LogFile) -> Iterator[Session]:
    parser = _RolloutParser(str(log.path.parent))
    for record, is_undone in iter_thread_records(log):
        with log.skip_malformed:
            if not parser.add_record(record, is_undone):
                log.diagnostics.unknown_records += 1
    yield parser.build_session()


def _list_tool_names(result: Any) -> list[str]:
    """Return the names of the tools that a tool search found. Their schemas are the harness's text."""
    groups = filter_objects(result.get("tools"))
    return [
        str(tool.get("name")) for group in groups for tool in filter_objects(group.get("tools")) or [group]
    ]


class _RolloutParser:
    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._header: Record = {}
        self._builder = SessionBuilder()
        self._session = Session(source=SOURCE, messages=self._builder.messages)
        self._tools = ToolTracker(self._builder)
        self._usage = UsageDeduplicator()
        self._prompts = PromptVerifier()
        self._import_parser = ImportedMessageParser(self._builder)
        self._first_ordinal = 0  # A subagent's earlier records are a copy of its parent's history.
        self._model: Any = None
        self._turn_starts: list[int] = []  # The index of the first prompt of each turn.
        self._is_imported = False  # The current turn is a copy from another assistant's log.
        self._is_inherited = False  # The current turn is a subagent's copy of one of its parent's.
        self._has_import_ended = False
        self._original_time: Any = None  # Of an imported turn, whose records have the time of the import.
        # Events duplicate the prompts and replies. They are used only if the log has nothing else.
        self._event_turns: list[tuple[str, str, Any, Any, bool]] = []

    def add_record(self, record: Record, is_undone: bool) -> bool:
        """Process `record`, and return whether its type is known."""
        record_type, payload = record.get("type") or record.get("record_type"), record.get("payload")
        if self._first_ordinal and require_integer(record.get("ordinal", 0)) < self._first_ordinal:
            return True
        timestamp = record.get("timestamp")
        self._builder.start_record(None, self._original_time or timestamp, self._model, abandoned=is_undone)
        if record_type == "response_item":
            return self._add_item(require_object(payload))
        if record_type == "event_msg":
            self._add_event(require_object(payload), timestamp, is_undone)
        elif record_type == "session_meta" or (record_type is None and "id" in record):
            if not self._header:
                self._apply_header({"timestamp": timestamp, **require_object(payload or record)})
            elif get_nested(payload, "id") == self._header.get("id"):  # A revert, or a resumption.
                self._session.ended_at = parse_time(timestamp)
        elif record_type == "turn_context":
            self._model = get_nested(payload, "model") or self._model
            self._session.cwd = self._session.cwd or get_nested(payload, "cwd")
            self._is_imported, self._original_time = False, None
        elif record_type == "compacted":
            self._builder.add_summary(extract_text(get_nested(payload, "message")))
        elif record_type == "token_usage_record":
            self._record_usage(self._usage.filter_record(payload))
        elif record_type == "inter_agent_communication":
            self._add_agent_message(payload)
        elif record_type == "realtime_item":
            speech = get_nested(payload, "channels", "voice_transcript") or payload
            self._builder.add_turn(get_nested(speech, "role"), extract_text(get_nested(speech, "text")))
        else:
            return record_type in _IGNORED_TYPES or (payload is None and self._add_item(record))
        return True

    def _apply_header(self, header: Record) -> None:
        self._header, session = header, self._session
        session.session_id = build_session_id(SOURCE, header.get("id"))
        session.cwd, session.branch = header.get("cwd"), get_nested(header, "git", "branch")
        session.repository_url = get_nested(header, "git", "repository_url")
        session.started_at = parse_time(header.get("timestamp"))
        subagent = get_nested(header, "source", "subagent")
        parent_id = get_nested(subagent, "thread_spawn", "parent_thread_id") or header.get("parent_thread_id")
        session.parent_id = build_session_id(SOURCE, parent_id)
        session.forked_from = build_session_id(SOURCE, header.get("forked_from_id"))
        if source_path := read_codex_import_path(self._directory, str(header.get("id"))):
            session.forked_from, self._is_imported = build_original_id(source_path), True
        session.automation = _get_automation_label(header)
        if subagent or parent_id or session.automation:
            self._builder.prompt_role = "agent"
        self._first_ordinal = require_integer(header.get("subagent_history_start_ordinal") or 0)

    def _add_item(self, item: Record) -> bool:
        item_type, call_id, builder = item.get("type"), require_scalar(item.get("call_id")), self._builder
        self._prompts.end_item()
        if item_type == "message" or (item_type is None and "role" in item):
            self._add_message(item)
        elif item_type == "reasoning":
            builder.add_thinking(extract_text([item.get("summary"), item.get("content")]))
        elif item_type in ("function_call", "custom_tool_call", "tool_search_call"):
            arguments = item.get("arguments") or item.get("input")
            self._tools.add_call(item.get("name") or "tool_search", arguments, call_id)
        elif item_type in ("local_shell_call", "web_search_call"):
            builder.add_tool_call(item_type.removesuffix("_call"), item.get("action"), call_id)
        elif item_type == "image_generation_call":
            builder.add_tool_call("image_generation", {"prompt": item.get("revised_prompt")}, call_id)
        elif item_type in ("function_call_output", "custom_tool_call_output", "local_shell_call_output"):
            self._tools.add_result(item.get("output"), call_id)
        elif item_type == "tool_search_output":
            self._tools.add_result("\n".join(_list_tool_names(item)), call_id)
        elif item_type == "agent_message":
            self._add_agent_message(item)
        else:
            return item_type in _IGNORED_TYPES
        return True

    def _add_agent_message(self, item: Any) -> None:
        self._builder.add_message("agent", "prompt", extract_text(get_nested(item, "content")))
        self._mark_turn_start()

    def _add_message(self, item: Record) -> None:
        role, content = item.get("role"), item.get("content")
        if role == "user" and self._session.automation == _AUTO_REVIEW:
            role = "system"  # The approval reviewer receives a copy of its parent's transcript.
        if role == "user" and self._has_import_ended:
            self._is_imported = False
        texts = [extract_text(block) for block in (content if isinstance(content, list) else [content])]
        kinds = get_nested(item, "internal_chat_message_metadata_passthrough", "content_item_kinds")
        if not isinstance(kinds, list) or len(kinds) != len(texts):
            kinds = [None] * len(texts)
        for text, content_kind in zip(texts, kinds, strict=True):
            may_set_cwd = not self._session.cwd and text.startswith("<environment_context>")
            if may_set_cwd and (cwd := _CWD.search(text)):
                self._session.cwd = cwd[1] or cwd[2]
            if _IMAGE_TAG.fullmatch(text) or text == IMPORT_END_MARKER:
                continue
            if self._is_imported:
                self._import_parser.add_message(role, text)
            elif role == "user" and (answers := _parse_question_reply(text)):
                self._builder.add_user_answer(answers)
            else:
                self._builder.add_turn(
                    "system" if role == "user" and _is_injected(content_kind) else role, text
                )
        if role == "user":
            self._mark_turn_start()
            if not self._is_imported and not any(str(kind).startswith("user.") for kind in kinds):
                self._prompts.add_item("".join(texts), self._builder.get_record_messages())

    def _mark_turn_start(self) -> None:
        messages = self._builder.get_record_messages()
        for index, message in enumerate(messages, len(self._builder.messages) - len(messages)):
            if message.kind == "prompt":
                self._turn_starts.append(index)
                return

    def _add_event(self, event: Record, timestamp: Any, is_undone: bool) -> None:
        event_type = event.get("type")
        if event_type == "token_count":
            self._record_usage(self._usage.filter_event(event.get("info")))
        elif event_type in _END_EVENT_TYPES:
            self._tools.add_end_event(event)
        elif event_type == "item_completed":
            item = require_object(event.get("item") or event)
            if item.get("type") == "UserMessage":
                self._prompts.add_event(extract_text(item.get("content")))
            elif item.get("type") not in ("AgentMessage", "Reasoning"):
                self._tools.add_end_event(item)
        elif event_type in ("user_message", "agent_message"):
            text = extract_text(event.get("message"))
            if event_type == "user_message":
                self._prompts.add_event(text)
            if text == IMPORT_END_MARKER:
                self._has_import_ended = True
            else:
                role = "user" if event_type == "user_message" else "assistant"
                self._event_turns.append((role, text, timestamp, self._model, is_undone))
        elif event_type in ("task_started", "turn_started"):
            self._start_turn(event)
        elif event_type in ("task_complete", "turn_complete", "turn_aborted"):
            self._tools.end_turn()
            self._add_api_error(get_nested(event, "error", "message"))
        elif event_type == "error":
            self._add_api_error(event.get("message"))
        elif event_type == "thread_name_updated":
            self._session.title = event.get("thread_name")
        elif event_type == "thread_rolled_back" and not is_undone:
            self._roll_back_turns(require_integer(event.get("num_turns") or 0))

    def _start_turn(self, event: Record) -> None:
        turn_id, thread_id = str(event.get("turn_id")), str(self._header.get("id"))
        self._prompts.has_turn_events = True
        self._is_imported, self._has_import_ended = turn_id.startswith(IMPORTED_TURN_PREFIX), False
        self._original_time = event.get("started_at") if self._is_imported else None
        # Version 7 UUIDs sort by time, so an inherited turn has a lower id than the thread.
        is_older = _UUID_V7.match(turn_id) and _UUID_V7.match(thread_id) and turn_id < thread_id
        self._is_inherited = bool(is_older and self._session.parent_id and self._session.forked_from)

    def _add_api_error(self, message: Any) -> None:
        """Add `message` once, although an error event and the end of its turn may both have it."""
        text, messages = extract_text(message).strip(), self._builder.messages
        if not messages or messages[-1].text != text:
            self._builder.add_api_error(text)

    def _record_usage(self, usage: Any) -> None:
        if not self._is_imported and not self._is_inherited:
            self._builder.record_usage(usage, _USAGE_KEYS, input_includes_cache=True, model=self._model)

    def _roll_back_turns(self, turn_count: int) -> None:
        messages = self._builder.messages
        self._prompts.demote_injected_prompts()
        starts = [
            index
            for index in self._turn_starts
            if messages[index].kind == "prompt" and not messages[index].abandoned
        ]
        if turn_count > 0 and starts:
            for message in messages[starts[-turn_count:][0] :]:
                message.abandoned = True

    def build_session(self) -> Session:
        session, messages = self._session, self._session.messages
        self._tools.apply_statuses()
        self._prompts.demote_injected_prompts()
        if not any(message.kind in ("prompt", "reply") for message in messages):
            for role, text, timestamp, model, is_undone in self._event_turns:
                self._builder.start_record(None, timestamp, model, abandoned=is_undone)
                self._builder.add_turn(role, text)
            messages.sort(key=lambda message: message.timestamp or 0)
        if session.automation == _AUTO_REVIEW:
            session.title = _find_review_rationale(messages) or "Approval requests"
        else:
            # A subagent's task is often encrypted, which leaves only an envelope as its first prompt.
            task_name = extract_text(self._header.get("agent_path")).rpartition("/")[2].replace("_", " ")
            name = read_codex_title(self._directory, str(self._header.get("id")))
            session.title = name or session.title or task_name
        return session


def _is_injected(content_kind: Any) -> bool:
    """Return whether `content_kind`, Codex's label for a content block, rules out the user as author."""
    namespace, separator, name = str(content_kind).partition(".")
    return bool(separator) and (namespace != "user" or name == "heartbeat")


def _parse_question_reply(text: str) -> str:
    """Return the answers in `text`, if it is the envelope of a reply to asynchronous questions."""
    envelope = _QUESTION_REPLY.fullmatch(text)
    replies = filter_objects(decode_embedded_json(envelope[2])) if envelope else []
    return extract_text([reply.get("answer") for reply in replies])


def _get_automation_label(header: Record) -> str | None:
    subagent, internal = (get_nested(header, "source", name) for name in ("subagent", "internal"))
    for origin in (get_nested(subagent, "other"), subagent, internal, header.get("thread_source")):
        if isinstance(origin, str) and origin in _AUTOMATION_LABELS:
            return _AUTOMATION_LABELS[origin]
    return "Background run" if internal else None


def _find_review_rationale(messages: list[Message]) -> str | None:
    """Return the first rationale in the verdicts of an approval reviewer, which are JSON objects."""
    verdicts = (decode_embedded_json(message.text) for message in messages if message.kind == "reply")
    return next(filter(None, (extract_text(get_nested(verdict, "rationale")) for verdict in verdicts)), None)
