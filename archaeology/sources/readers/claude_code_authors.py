"""Who wrote a user turn in a Claude Code log, and who started the session."""

import re
from typing import Any

from archaeology.sources.builder import SessionBuilder
from archaeology.sources.models import Role
from archaeology.sources.readers.claude_code_queue import PLAN_PREFIX, split_delivered_prompts
from archaeology.sources.readers.claude_code_records import Line, Scalar
from archaeology.sources.records import extract_text, get_nested

_ORIGIN_KINDS: dict[Role, str] = {
    "user": "human",
    "agent": "peer peer-send-message coordinator observer observer-activity",
    "participant": "channel slack-ping",
    "system": "task-notification auto-continuation scheduled-trigger plugin",
}
_ROLES_BY_ORIGIN = {kind: role for role, kinds in _ORIGIN_KINDS.items() for kind in kinds.split()}
# The automation label and the title, by the prefix of the id of an agent that the harness starts.
_BACKGROUND_AGENTS = {
    "acompact": ("Summarizer", "context compaction"),
    "aprompt_suggestion": ("Prompt suggestion", "next prompt"),
}
_OBSERVER_DIRECTORY = re.compile(r"[/\\]\.claude-mem[/\\]observer-sessions\b")
_SCHEDULED_TASK = re.compile(r'<scheduled-task name="([^"]*)"')
_PLAN_FEEDBACK_PREFIX = "\n\nUser feedback on this plan:"
_TOOL_LOADED_NOTICE = "Tool loaded."


def get_author_role(origin: Any, is_injected: Any) -> Role | None:
    """Return the role for a turn's `origin` and flags, or None if it is from the thread's usual author."""
    role = _ROLES_BY_ORIGIN.get(str(get_nested(origin, "kind"))) if origin else None
    return "system" if is_injected and role in (None, "user") else role


def add_user_text(builder: SessionBuilder, text: str, role: Role | None, line: Line) -> None:
    """Add one text block of the user turn `line`. `role` is the result of `get_author_role`."""
    prompts: list[str] = []
    if text.startswith("<system-reminder>"):
        text, prompts = split_delivered_prompts(text)
    if (
        role == "system"
        or _SCHEDULED_TASK.match(text)
        or (text == _TOOL_LOADED_NOTICE and line.tool_use_result)
    ):
        builder.add_context(text)
    elif role == "agent" or role == "participant":
        builder.add_message(role, "prompt", text)
    elif line.plan_content or text.startswith(PLAN_PREFIX):  # The previous session's model wrote the plan.
        plan, _, feedback = text.partition(_PLAN_FEEDBACK_PREFIX)
        builder.add_message("agent", "prompt", plan)
        prompts.append(feedback)
    else:
        default_role, builder.prompt_role = builder.prompt_role, role or builder.prompt_role
        builder.add_prompt(text)
        builder.prompt_role = default_role
    for prompt in prompts:
        builder.add_user_answer(prompt)


def is_context_fork(agent_id: Scalar) -> bool:
    """Return whether the log of `agent_id` may start with a copy of its parent's conversation."""
    return str(agent_id).partition("-")[0] in (*_BACKGROUND_AGENTS, "aside_question")


def detect_automation(line: Line, content: Any, agent_id: Scalar) -> tuple[str | None, str | None]:
    """Return the automation label and a title for a thread whose first turn is `line`, with `content`."""
    if background_agent := _BACKGROUND_AGENTS.get(str(agent_id).partition("-")[0]):
        return background_agent
    if agent_id and extract_text(content) == "Warmup":
        return "Warm-up", "prompt cache"
    origin_kind = get_nested(line.origin, "kind")
    if origin_kind in ("observer", "observer-activity") or _OBSERVER_DIRECTORY.search(str(line.cwd)):
        return "Observer", "notes on another session"
    if scheduled_task := _SCHEDULED_TASK.match(extract_text(content)):
        return "Scheduled run", scheduled_task[1]
    if origin_kind == "scheduled-trigger":
        return "Scheduled run", extract_text(content)
    return None, None
