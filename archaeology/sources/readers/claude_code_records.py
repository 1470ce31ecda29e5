"""The types of Claude Code's JSONL records.

They declare only the fields in use, so that the rest is never decoded. A large field that is rarely needed
stays `Raw`. A field used as a dict key must be a `Scalar`, or the line is rejected. The others accept any
JSON type, so that an unexpected value does not invalidate the record.
"""

from typing import Any, TypedDict

from msgspec import Raw, Struct

type Scalar = str | int | float | bool | None

_NULL = Raw(b"null")


class Usage(TypedDict, total=False):
    input_tokens: Any
    output_tokens: Any
    cache_read_input_tokens: Any
    cache_creation_input_tokens: Any
    cache_creation: Any
    iterations: Any


class Body(Struct, gc=False):
    model: Any = None
    id: Scalar = None
    content: Any = None
    usage: Usage | None = None


class ToolUseResult(Struct, gc=False, rename="camel"):
    """The structured form of a tool result. Each tool sets its own subset of the fields."""

    stdout: Raw = _NULL
    content: Raw = _NULL
    file: Raw = _NULL
    duration_ms: Any = None
    duration_seconds: Any = None
    # Of a command:
    interrupted: Any = None
    background_task_id: Any = None
    return_code_interpretation: Any = None
    git_operation: Any = None
    # Of an edit:
    type: Any = None
    structured_patch: Any = None
    # Of `AskUserQuestion`:
    answers: Any = None
    annotations: Any = None
    # Of a subagent:
    agent_id: Any = None
    prompt: Any = None
    resolved_model: Any = None
    total_duration_ms: Any = None
    usage: Any = None  # Of the subagent's last model call only.


class Progress(Struct, gc=False, rename="camel"):
    agent_id: Scalar = None
    message: Line | Scalar = None


class Line(Struct, gc=False, rename="camel"):
    parent_uuid: Scalar = None
    is_sidechain: Any = None
    cwd: Any = None
    session_id: Scalar = None
    git_branch: Any = None
    type: Scalar = None
    message: Body | str | None = None
    uuid: Scalar = None
    timestamp: Any = None
    tool_use_result: ToolUseResult | list[Raw] | Scalar = None
    tool_denial_kind: Any = None
    data: Progress | list[Raw] | Scalar = None
    agent_id: Scalar = None
    is_meta: Any = None
    is_compact_summary: Any = None
    is_api_error_message: Any = None
    prompt_source: Any = None
    origin: Any = None
    plan_content: Any = None
    attachment: Any = None
    subtype: Any = None
    operation: Any = None
    content: Any = None
    forked_from: Any = None
    custom_title: Any = None
    ai_title: Any = None
    summary: Any = None
    leaf_uuid: Scalar = None
    relocated_cwd: Any = None
    pr_url: Any = None
