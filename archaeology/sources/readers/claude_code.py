"""Claude Code: a tree of JSONL records, with subagents inline, in separate files or in `progress` records."""

from collections.abc import Iterator
from pathlib import Path
from typing import cast

from msgspec import json

from archaeology.sources.decoding import decode_embedded_json
from archaeology.sources.io import LogFile
from archaeology.sources.models import Message, Session
from archaeology.sources.readers.claude_code_records import Body, Line, Progress, Scalar, Usage
from archaeology.sources.readers.claude_code_results import get_result_details
from archaeology.sources.readers.claude_code_thread import ThreadParser
from archaeology.sources.readers.claude_code_usage import record_model_calls
from archaeology.sources.records import extract_text, get_nested

_UNNAMED_AGENT_ID = "sidechain"  # The oldest logs have no `agentId`.
_LINE_DECODER = json.Decoder(Line)


def read_sessions(log: LogFile) -> Iterator[Session]:
    parser = _LogParser(log.path)
    for line in log.decode_records(_LINE_DECODER):
        with log.skip_malformed:
            if not parser.add_line(line):
                log.diagnostics.unknown_records += 1
    return parser.build_sessions()


class _LogParser:
    """Routes each line of the log at `path` to its thread.

    A parent reports part of a subagent's run: its prompt and tool calls in `progress` records, and its last
    response in the call's result. That becomes a secondary session, which the subagent's own log replaces.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._threads: dict[Scalar, ThreadParser] = {}  # By agent id. None is the main conversation.
        self._reported_threads: dict[Scalar, ThreadParser] = {}

    def _get_thread(self, threads: dict[Scalar, ThreadParser], agent_id: Scalar) -> ThreadParser:
        if agent_id not in threads:
            threads[agent_id] = ThreadParser(agent_id, self._path, self._add_last_response)
        return threads[agent_id]

    def add_line(self, line: Line) -> bool:
        """Process `line`, and return whether its type is known."""
        progress = line.data
        if isinstance(progress, Progress) and progress.agent_id and isinstance(progress.message, Line):
            self._add_reported_line(progress.agent_id, progress.message, line)
        agent_id = (line.agent_id or _UNNAMED_AGENT_ID) if line.is_sidechain else None
        return (self._threads.get(agent_id) or self._get_thread(self._threads, agent_id)).add_line(line)

    def _add_reported_line(self, agent_id: Scalar, line: Line, parent_line: Line) -> None:
        # A subagent belongs to the session that started it, and not to a fork that copied the report.
        original_id = get_nested(parent_line.forked_from, "sessionId")
        line.session_id = original_id if isinstance(original_id, str) else parent_line.session_id
        line.cwd, line.git_branch = parent_line.cwd, parent_line.git_branch
        self._get_thread(self._reported_threads, agent_id).add_line(line)

    def _add_last_response(self, parent: ThreadParser, line: Line, result: Message) -> None:
        """Add the response and usage in `line`, whose `result` ends a subagent's run."""
        details = get_result_details(line, result.tool)
        if not isinstance(details.usage, dict):
            return
        if not (agent_id := details.agent_id) or not isinstance(agent_id, str):
            if _UNNAMED_AGENT_ID not in self._threads:  # Nothing else can record this usage.
                record_model_calls(parent.builder, details.usage, details.resolved_model, result)
            return
        messages = self._get_thread(self._reported_threads, agent_id).builder.messages
        call = (parent.builder.get_calls(result.call_id) or [result])[-1]
        if not messages or (messages[-1].timestamp or 0) < (call.timestamp or 0):  # The run has no progress.
            prompt = Line(type="user", uuid=f"{result.call_id}:prompt", timestamp=call.timestamp)
            prompt.message = extract_text(details.prompt) or call.text
            self._add_reported_line(agent_id, prompt, line)
        model = details.resolved_model or next((message.model for message in messages if message.model), None)
        # The result is later than the subagent's own log, so with its time the store would append the
        # response to that log, and count it twice.
        timestamp = messages[-1].timestamp if messages else None
        response = Line(type="assistant", uuid=f"{result.call_id}:response", timestamp=timestamp)
        content = decode_embedded_json(bytes(details.content))
        response.message = Body(model, content=content, usage=cast("Usage", details.usage))
        self._add_reported_line(agent_id, response, line)

    def build_sessions(self) -> Iterator[Session]:
        for thread in self._threads.values():
            yield thread.build_session()
        for agent_id, thread in self._reported_threads.items():
            if agent_id not in self._threads:
                thread.session.secondary = True
                yield thread.build_session()
