"""GitHub Copilot CLI: a JSONL log of events, interleaved with those of subagents."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.decoding import parse_yaml_fields
from archaeology.sources.io import LogFile
from archaeology.sources.models import ReadDiagnostics, Session
from archaeology.sources.naming import build_session_id, infer_project_name
from archaeology.sources.readers.copilot_cli_tools import ToolTracker
from archaeology.sources.readers.copilot_cli_usage import UsageRecorder
from archaeology.sources.records import (
    Record,
    extract_text,
    filter_objects,
    get_nested,
    require_object,
    require_scalar,
    require_string,
)
from archaeology.sources.sidecars import read_sidecar_text
from archaeology.sources.times import parse_time

SOURCE = "copilot-cli"

_KNOWN_TYPE_PREFIXES = (
    *("session.", "assistant.", "tool.", "user.", "subagent.", "hook.", "skill.", "system.", "permission."),
    *("abort", "tool_search.", "instruction.", "mcp.", "external_tool.", "human_response.", "model."),
)
_INJECTED_SOURCE_PREFIXES = ("skill", "system", "schedule", "command", "autopilot")
_JOURNAL_NAME = re.compile(r"\w[\w.-]{0,99}")


def read_sessions(log: LogFile) -> Iterator[Session]:
    parser = _EventParser()
    for event in _iter_journal_events(log):
        with log.skip_malformed:
            if not parser.add_event(event):
                log.diagnostics.unknown_records += 1
    workspace: dict[str, str] = {}
    if log.path.name == "events.jsonl":
        workspace = parse_yaml_fields(read_sidecar_text(log.path.with_name("workspace.yaml")))
    native_id, context = parser.header.get("sessionId") or workspace.get("id"), parser.context
    for agent_id, builder in parser.builders.items():
        title = parser.titles.get(agent_id)
        yield Session(
            source=SOURCE,
            messages=builder.messages,
            session_id=build_session_id(SOURCE, native_id, *filter(None, [agent_id])),
            parent_id=build_session_id(SOURCE, native_id if agent_id else parser.spawning_session_id),
            title=title if agent_id else workspace.get("name") or title or workspace.get("summary"),
            cwd=context.get("cwd") or workspace.get("cwd"),
            project=infer_project_name(extract_text(context.get("gitRoot") or workspace.get("git_root"))),
            branch=context.get("branch") or workspace.get("branch"),
            repository_url=_build_repository_url(workspace | context),
            automation="Background run" if parser.spawning_session_id else None,
            started_at=None if agent_id else parse_time(parser.header.get("startTime")),
        )


def _iter_journal_events(log: LogFile) -> Iterator[Record]:
    """Yield the events of `log`, after those of the rotated files that its first event links to."""
    journals: dict[str, Iterator[Record]] = {}
    while first_event := next(events := log.iter_records(), None):
        journals[log.path.name] = chain([first_event], events)
        is_link = first_event.get("type") == "session.journal_link"
        name = extract_text(get_nested(first_event, "data", "previousFile")) if is_link else ""
        if name in journals or not _JOURNAL_NAME.fullmatch(name) or not log.path.with_name(name).is_file():
            break
        log = LogFile.from_path(log.path.with_name(name), log.options, ReadDiagnostics())
    else:
        journals[log.path.name] = events
    return chain.from_iterable(reversed(journals.values()))


def _build_repository_url(context: Record) -> str | None:
    """Return the remote's URL. `repository` is `owner/name`, or `organization/project/name` on Azure."""
    host = extract_text(context.get("repositoryHost"))
    match extract_text(context.get("repository")).split("/"):
        case [owner, name]:
            return f"https://{host or 'github.com'}/{owner}/{name}"
        case [organization, project, name] if context.get("hostType") != "github":
            return f"https://{host or 'dev.azure.com'}/{organization}/{project}/_git/{name}"
    return None


class _EventParser:
    def __init__(self) -> None:
        # These three are keyed by agent id, which is None for the main agent.
        self.builders: dict[Any, SessionBuilder] = {None: SessionBuilder()}
        self.titles: dict[Any, Any] = {}
        self._models: dict[Any, Any] = {}
        self.header: Record = {}
        self.context: Record = {}
        self.spawning_session_id: Any = None  # Set for a run that another session started on exiting.
        self._usage = UsageRecorder()
        self._tools = ToolTracker()

    def add_event(self, event: Record) -> bool:
        """Process `event`, and return whether its type is known."""
        event_type, data = require_string(event.get("type")), require_object(event.get("data") or {})
        agent_id = require_scalar(event.get("agentId") or data.get("parentToolCallId"))
        if agent_id not in self.builders:
            self.builders[agent_id] = SessionBuilder(prompt_role="agent")
        builder = self.builders[agent_id]
        model = data.get("model") or self._models.get(agent_id) or self._models.get(None)
        builder.start_record(event.get("id"), event.get("timestamp"), model)
        if event_type == "user.message":
            _add_user_message(builder, data)
        elif event_type == "assistant.message":
            _add_thinking(builder, data.get("reasoningText"))
            builder.add_reply(extract_text(data.get("content")))
            for request in filter_objects(data.get("toolRequests")):
                self._tools.add_call(builder, request.get("name"), request)
            self._usage.record_call(builder, data, model, is_reply=True)
        elif event_type == "assistant.reasoning":
            _add_thinking(builder, data.get("content"))
        elif event_type == "system.notification":
            builder.add_context(extract_text(data.get("content")))
        elif event_type == "subagent.started" and agent_id:
            self._models[agent_id] = data.get("model")
        elif event_type.startswith("session."):
            self._add_session_event(event_type, data, agent_id, event.get("timestamp"))
        else:
            self._tools.add_event(builder, event_type, data, event.get("timestamp"))
            if tool_usage := data.get("toolUsage"):
                self._usage.record_call(builder, tool_usage, get_nested(tool_usage, "model"))
        return event_type.startswith(_KNOWN_TYPE_PREFIXES)

    def _add_session_event(self, event_type: str, data: Record, agent_id: Any, timestamp: Any) -> None:
        builder = self.builders[agent_id]
        if event_type == "session.compaction_complete":
            builder.add_summary(extract_text(data.get("summaryContent")))
            usage = data.get("compactionTokensUsed")
            model = get_nested(usage, "model") or data.get("model") or self._models.get(None)
            self._usage.record_call(builder, usage, model)
        elif event_type == "session.error":
            builder.add_api_error(extract_text(data.get("message")))
        elif event_type == "session.model_change":
            self._models[agent_id] = data.get("newModel")
        elif event_type == "session.title_changed":
            self.titles[agent_id] = data.get("title")
        elif agent_id:
            return
        elif event_type == "session.shutdown":
            self._usage.record_totals(builder, require_object(data.get("modelMetrics") or {}))
        elif event_type == "session.context_changed":
            self._complete_context(data)
        elif event_type in ("session.start", "session.resume", "session.journal_link"):
            self.header = self.header or {"startTime": timestamp, **data}
            self._complete_context(data.get("context"))
            self._models[None] = data.get("selectedModel") or self._models.get(None)
            if spawning_session_id := data.get("detachedFromSpawningParentSessionId"):
                self.spawning_session_id, builder.prompt_role = spawning_session_id, "agent"
            if event_type == "session.resume" and not data.get("sessionWasActive"):
                self._usage.start_process()

    def _complete_context(self, context: Any) -> None:
        """Add the git fields of the first working directory, which a later event may supply."""
        if isinstance(context, dict) and self.context.get("cwd") in (None, context.get("cwd")):
            self.context = context | self.context


def _add_user_message(builder: SessionBuilder, data: Record) -> None:
    source = str(data.get("source"))
    is_injected = data.get("isAutopilotContinuation") or source.startswith(_INJECTED_SOURCE_PREFIXES)
    if source.startswith("agent"):
        builder.add_message("agent", "prompt", extract_text(data.get("content")))
    else:
        builder.add_turn("system" if is_injected else "user", data.get("content"))


def _add_thinking(builder: SessionBuilder, content: Any) -> None:
    """Add `content` once, although a reasoning event and its reply may both have it."""
    text = extract_text(content).strip()
    if not any(message.kind == "thinking" and message.text == text for message in builder.messages[-3:]):
        builder.add_thinking(text)
