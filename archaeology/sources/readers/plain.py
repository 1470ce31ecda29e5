"""The speaker names and session fields that the plain text and plain JSON readers share."""

import re
from pathlib import Path

from archaeology.sources.models import Message, Role, Session
from archaeology.sources.times import find_time

ROLES_BY_SPEAKER = {
    **dict.fromkeys(("user", "human", "me", "you", "prompt", "用户", "ユーザー"), "user"),
    **dict.fromkeys(
        ("assistant", "ai", "agent", "bot", "model", "response", "助手", "アシスタント"), "assistant"
    ),
    **dict.fromkeys(("claude", "chatgpt", "gpt", "gemini", "copilot", "github copilot"), "assistant"),
    **dict.fromkeys(("codex", "cursor"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
_TITLE_LINE = re.compile(r"\A\s*#+ .*\s+")
_SPEAKER_LABEL = re.compile(r"^(?:\[[^\]\n]{4,40}\] ?)?\**([^\W\d][\w .]{0,30}?)\**[:：]\** ", re.MULTILINE)
# Claude Code names a project's directory after its path, with a dash for each separator.
_PROJECT_SLUG = re.compile(r"/projects/(?:[A-Za-z]-)?-[^/]*/memory/")


def build_plain_session(
    path: Path, messages: list[Message], title: str | None = None, started_at: float | None = None
) -> Session:
    has_timestamps = any(message.timestamp for message in messages)
    if started_at and not has_timestamps:
        # The timestamps distinguish two conversations that have the same text but different dates.
        for message in messages:
            message.timestamp = started_at
    is_note = all(message.kind == "note" for message in messages)
    is_derived = is_note and is_derived_note(path, "\n".join(message.text for message in messages))
    for message in messages if is_note else ():
        message.role = get_note_role(path, is_derived=is_derived)
    return Session(
        source="plain",
        messages=messages,
        title=title,
        project=path.parent.name,
        started_at=started_at or (None if has_timestamps else find_time(path.name, local=True)),
        mirrored=is_note,
        derived=is_derived,
    )


def _is_dialogue(text: str) -> bool:
    """Return whether `text` opens with a speaker's label, and has lines of another speaker."""
    body = _TITLE_LINE.sub("", text)
    return bool(_SPEAKER_LABEL.match(body)) and len(set(_SPEAKER_LABEL.findall(body))) > 1


def is_derived_note(path: Path, text: str) -> bool:
    """Return whether the note `text` at `path` is a knowledge or host memory file, made from sessions."""
    directory = path.parent
    if directory.name in ("rules", "logs") and (directory.parent / "INDEX.md").exists():
        return True
    if path.name == "INDEX.md" and any((directory / name).is_dir() for name in ("rules", "logs")):
        return True
    if "knowledge" in directory.parts and "archaeology://" in text:
        return True
    is_memory_file = "knowledge" in directory.parts[-2:] or directory.name == ".ai-memory"
    return is_memory_file and not _is_dialogue(text)


def get_note_role(path: Path, *, is_derived: bool) -> Role:
    """Return the author of the note at `path`. Claude Code writes its projects' `memory` directories."""
    if _PROJECT_SLUG.search(path.as_posix()):
        return "assistant"
    return "system" if is_derived else "user"
