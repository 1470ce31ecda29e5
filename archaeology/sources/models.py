"""The input options and the output types that all readers share."""

from typing import Literal

from msgspec import Struct, field

# `user` marks only text that the user wrote. `agent` is another agent that prompts this one, and
# `participant` is another person in a group chat.
type Role = Literal["user", "assistant", "tool", "system", "agent", "participant"]

# `context` is text that the assistant's harness injected, `summary` is a compaction summary, and
# `note` is a file without speakers.
type Kind = Literal["prompt", "reply", "thinking", "tool_call", "tool_result", "context", "summary", "note"]

# The category of a tool call, independent of the tool's name.
type Action = Literal["run", "edit", "read", "search", "plan", "delegate", "other"]
type Change = Literal["create", "edit", "delete"]


class ModelCall(Struct, gc=False):
    """The token counts of one request to a model. `Message` defines the counts."""

    model: str | None
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0


TOKEN_FIELDS = ModelCall.__struct_fields__[1:]


class Message(Struct, gc=False, omit_defaults=True):
    """One prompt, reply, reasoning block, tool call or tool result.

    The `text` of a call or result is rendered from its typed fields, for search and display. A call that
    changes several files is one message for each. A result repeats its call's `tool`, `action`,
    `target` and `call_id`, and belongs to the latest earlier call with that `call_id`.
    """

    role: Role
    kind: Kind
    text: str
    timestamp: float | None = None  # Epoch seconds.
    # Unique in the session and never positional. The store derives one from the text when it is empty.
    key: str = ""
    speaker: str | None = None
    model: str | None = None
    tool: str | None = None
    action: Action | None = None
    call_id: str | None = None
    target: str | None = None  # The command that a call runs, or the file that it accesses.
    is_error: bool = False
    abandoned: bool = False  # Not on the active branch: edited, rewound or missing from a rewritten file.
    # Each model call is counted on one message only. `input_tokens` excludes cached tokens.
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0  # The part of `cache_write_tokens` that is cached for one hour.
    # The calls whose sum the counts are. None if they are those of one call to `model`.
    model_calls: list[ModelCall] | None = None
    # Of a tool call:
    arguments: str | None = None  # A JSON object, without the file content that `patch` holds.
    patch: str | None = None  # The hunks of a unified diff of `target`. A header may lack line numbers.
    change: Change | None = None
    # Of a tool result:
    exit_code: int | None = None
    interrupted: bool = False  # Cancelled, or stopped by a timeout.
    refused: bool = False  # The user, a hook or a permission rule prevented the call.
    duration_seconds: float | None = None
    pull_request_url: str | None = None  # The pull request that the call created.

    @property
    def output(self) -> str:
        """The text of a tool result, without the line that is rendered from `exit_code`."""
        return self.text.removeprefix(format_exit_status(self.exit_code))


def format_exit_status(exit_code: int | None) -> str:
    """Return the line that opens the text of a result with `exit_code`. It is empty for a success."""
    return f"Exit code {exit_code}\n" if exit_code else ""


class Session(Struct, kw_only=True):
    """One conversation, as recorded in one file or database."""

    source: str
    messages: list[Message]
    # `<source>:<native id>`, plus `:<agent id>` for a subagent, in URI-safe characters without a slash.
    # A rendering of another tool's session takes that session's id. Empty when the format has no id.
    session_id: str = ""
    title: str | None = None
    project: str | None = None
    cwd: str | None = None
    branch: str | None = None
    repository_url: str | None = None  # The git remote, as recorded.
    pull_request_urls: list[str] = field(default_factory=list)
    # For a run that no person started, what it is, such as "Warm-up". It opens the title.
    automation: str | None = None
    parent_id: str | None = None  # The session that started this subagent.
    forked_from: str | None = None  # The session whose history is a prefix of this one.
    # Epoch seconds from the session's header or file name. The messages' timestamps extend this range.
    started_at: float | None = None
    ended_at: float | None = None
    provider: str | None = None
    chat_type: str | None = None
    conversation: str | None = None
    secondary: bool = False  # A lossy rendering. A native log with the same id takes precedence.
    mirrored: bool = False  # A note or ledger: an edit replaces the archived text.
    derived: bool = False  # Generated from other sessions, so never independent evidence.


class ReadOptions(Struct, frozen=True):
    chat_types: frozenset[str] = frozenset({"group", "channel"})
    skip_plain: bool = False  # Read assistants' logs and ledgers, but no note or plain transcript.


class ReadDiagnostics(Struct):
    """The problems met in one file. The fields are final once all its sessions have been consumed."""

    skipped: str | None = None  # The reason that the file, or the rest of it, was not read.
    ignored: bool = False  # The file is empty, a sidecar or not a transcript, and needs no warning.
    retry: bool = False  # The failure was not caused by the content, so a later run may succeed.
    bad_lines: int = 0  # Records that are invalid JSON or have the wrong shape.
    deep_records: int = 0  # The bad lines that exceed the limit on JSON nesting.
    plain_skipped: bool = False  # `skip_plain` applied to the file, or to a member of it.
    unknown_records: int = 0
    direct_chats_left_out: int = 0
    reader: str | None = None  # The module in `readers/` that was selected last.
