"""Building one session from the lines of a Claude Code conversation or subagent."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.models import Message, Role, Session
from archaeology.sources.naming import build_session_id, find_uuid
from archaeology.sources.readers.claude_code_authors import (
    add_user_text,
    detect_automation,
    get_author_role,
    is_context_fork,
)
from archaeology.sources.readers.claude_code_queue import PromptQueue
from archaeology.sources.readers.claude_code_records import Body, Line, Scalar
from archaeology.sources.readers.claude_code_results import add_result
from archaeology.sources.readers.claude_code_tree import TurnTree
from archaeology.sources.readers.claude_code_usage import UsageCounter
from archaeology.sources.records import extract_text, get_nested

SOURCE = "claude-code"

_IGNORED_TYPES = frozenset(
    {"progress", "last-prompt", "tag", "file-history-snapshot", "file-history-delta", "permission-mode"}
    | {"mode", "agent-name", "agent-color", "agent-setting", "worktree-state", "bridge-session"}
)
_RECAP_HINT = "(disable recaps in /config)"

type DelegationHandler = Callable[[ThreadParser, Line, Message], None]


class ThreadParser:
    """Parses the lines of the main conversation, or of the subagent `agent_id`, in the log at `path`.

    `on_delegation` receives the parser, the line and the result message of each call to a subagent.
    """

    def __init__(self, agent_id: Scalar, path: Path, on_delegation: DelegationHandler) -> None:
        self._agent_id, self._path, self._on_delegation = agent_id, path, on_delegation
        self.builder = SessionBuilder(prompt_role="agent" if agent_id else "user")
        self.session = Session(source=SOURCE, messages=self.builder.messages)
        self._tree = TurnTree(is_subagent=bool(agent_id))
        self._usage = UsageCounter(self.builder)
        self._queue = PromptQueue(self.builder.messages)
        self._native_ids: dict[Scalar, None] = {}
        self._fallback_id: Scalar = None  # From a line that is not a turn.
        self._ai_title: Any = None
        self._fallback_title: str | None = None
        self._summaries_by_leaf: dict[Scalar, Any] = {}
        self._scheduler_nodes: set[Scalar] = set()  # The child of each is a scheduled prompt.

    def add_line(self, line: Line) -> bool:
        """Process `line`, and return whether its type is known."""
        line_type, session = line.type, self.session
        if line.uuid and line.uuid not in self._tree.parents:
            self._tree.add_node(line)
        if line_type == "assistant" or line_type == "user":
            self._add_turn(line)
            return True
        self._fallback_id = line.session_id or self._fallback_id
        if line_type in _IGNORED_TYPES:
            pass
        elif line_type == "attachment":
            if get_nested(line.attachment, "type") == "queued_command":
                self._add_queued_command(line)
        elif line_type == "system":
            self._add_system_line(line)
        elif line_type == "queue-operation":
            self._queue.add_operation(line)
        elif line_type == "pr-link":
            # Its repository may be the upstream of a fork, so it is not the session's `repository_url`.
            session.pull_request_urls.append(line.pr_url)
        elif line_type == "summary":
            self._summaries_by_leaf[line.leaf_uuid] = line.summary
        else:
            session.title = line.custom_title or session.title
            session.cwd = line.relocated_cwd or session.cwd
            self._ai_title = line.ai_title or self._ai_title
            return line_type in ("custom-title", "ai-title", "relocated")
        return True

    def _add_queued_command(self, line: Line) -> None:
        command = line.attachment
        is_injected = command.get("isMeta") or command.get("commandMode") == "task-notification"
        self.builder.start_record(line.uuid, line.timestamp)
        self._add_user_content(
            line, command.get("prompt"), get_author_role(command.get("origin"), is_injected)
        )
        self._tree.attach_messages(line.uuid, self.builder.get_record_messages())

    def _add_system_line(self, line: Line) -> None:
        if line.subtype == "local_command":
            self.builder.start_record(line.uuid, line.timestamp)
            self.builder.add_prompt(extract_text(line.content))
        elif line.subtype == "away_summary":
            self.builder.start_record(line.uuid, line.timestamp)
            self.builder.add_summary(extract_text(line.content).removesuffix(_RECAP_HINT))
        elif line.subtype == "scheduled_task_fire" and line.uuid:
            self._scheduler_nodes.add(line.uuid)

    def _add_turn(self, line: Line) -> None:
        session, builder = self.session, self.builder
        body = line.message if isinstance(line.message, Body) else Body(content=line.message)
        if not self._native_ids:
            session.automation, self._fallback_title = detect_automation(line, body.content, self._agent_id)
            builder.prompt_role = "agent" if session.automation == "Observer" else builder.prompt_role
        session.cwd = session.cwd or line.cwd
        session.branch = line.git_branch or session.branch
        self._native_ids[line.session_id] = None
        if line.forked_from:
            session.forked_from = build_session_id(SOURCE, get_nested(line.forked_from, "sessionId"))
        builder.start_record(line.uuid, line.timestamp, body.model)
        if line.is_api_error_message:
            builder.add_api_error(extract_text(body.content))
        elif line.is_compact_summary:
            builder.add_summary(extract_text(body.content))
        elif line.type == "user":
            is_injected = (
                line.is_meta or line.prompt_source == "system" or line.parent_uuid in self._scheduler_nodes
            )
            self._add_user_content(line, body.content, get_author_role(line.origin, is_injected))
        elif line.is_meta or body.model == "<synthetic>":
            builder.add_turn("system", body.content)
        else:
            self._add_assistant_content(body.content)
        messages = builder.get_record_messages()
        self._tree.add_turn(line.uuid, body.id, messages)
        if body.usage and builder.messages:
            self._usage.add_response(body.id or line.uuid, body, messages)

    def _add_assistant_content(self, content: Any) -> None:
        for block in content if isinstance(content, list) else [content]:
            if isinstance(block, dict) and "tool_use_id" in block:  # A server's tool, such as an advisor.
                is_error = get_nested(block, "content", "error_code")
                self.builder.add_tool_result(block.get("content"), block["tool_use_id"], is_error=is_error)
            else:
                self.builder.add_turn("assistant", [block])

    def _add_user_content(self, line: Line, content: Any, role: Role | None) -> None:
        if line.plan_content and not any(message.kind == "prompt" for message in self.builder.messages):
            self._fallback_title = extract_text(line.plan_content).lstrip("#\n ").partition("\n")[0]
        for block in content if isinstance(content, list) else [content]:
            if isinstance(block, dict) and block.get("type") == "tool_result":
                result = add_result(self.builder, block, line, self._path)
                if result.action == "delegate":
                    self._on_delegation(self, line, result)
            else:
                add_user_text(self.builder, extract_text(block), role, line)
        self._queue.match_delivery(
            self.builder.get_record_messages(), is_attachment=line.type == "attachment"
        )

    def build_session(self) -> Session:
        self._assign_ids()
        # A summary whose leaf is not in this file describes another file's session.
        summaries = [
            summary
            for leaf, summary in self._summaries_by_leaf.items()
            if not leaf or leaf in self._tree.parents
        ]
        title = self.session.title or self._ai_title or next(reversed(summaries), None)
        self.session.title = title or self._fallback_title
        self._usage.record_responses()
        self._tree.mark_abandoned_messages()
        self._queue.insert_undelivered_prompts()
        return self.session

    def _assign_ids(self) -> None:
        """Set the session's ids. A resumed session can start with lines that carry an earlier one's id."""
        session, path = self.session, self._path
        candidates: list[Scalar] = list(filter(None, self._native_ids))
        candidates = candidates or [self._fallback_id or find_uuid(path.name)]
        native_id = next(
            (candidate for candidate in candidates if str(candidate) in path.name), candidates[-1]
        )
        if self._agent_id:
            is_subagent_id = native_id == path.stem and path.parent.name == "subagents"
            parent_id = path.parent.parent.name if is_subagent_id else native_id
            session.parent_id = build_session_id(SOURCE, parent_id)
            session.session_id = build_session_id(SOURCE, native_id, self._agent_id)
            if is_context_fork(self._agent_id):
                session.forked_from = session.parent_id
        else:
            session.session_id = build_session_id(SOURCE, native_id)
            if native_id != candidates[0]:
                session.forked_from = session.forked_from or build_session_id(SOURCE, candidates[0])
