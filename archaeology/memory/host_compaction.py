"""Compacting a host memory log in two steps: proposing the changes, and applying them."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from archaeology.errors import InputError
from archaeology.memory import editing
from archaeology.memory.host import WORKING_DIRECTORY, HostMemory, Where, format_rule
from archaeology.memory.host_formats import LogLine, format_log_line, get_last_lines, parse_log
from archaeology.memory.host_todos import match_todos
from archaeology.sources.decoding import decode_text

DEFAULT_RECENT_LINES = 10


@dataclass(frozen=True)
class LogProposal:
    """The proposed compaction of one scope's log."""

    slug: str
    content: bytes  # The file as it was read.
    lines: list[LogLine]
    drop: list[LogLine]
    open_todos: list[LogLine]
    doubtful: list[LogLine]  # Kept because they are ambiguous, annotated or cannot be parsed.

    @property
    def promotable(self) -> list[LogLine]:
        """The lines that can become rules."""
        return [line for line in self.lines if line.kind in ("obs", "done", "other") and line.text]

    def select_promoted_lines(self, promote: Collection[int]) -> list[LogLine]:
        """Return the lines numbered in `promote`. Raise InputError if one is not `promotable`."""
        if invalid_numbers := set(promote) - {line.line for line in self.promotable}:
            raise InputError(
                f"Line {min(invalid_numbers)} of {self.slug} cannot become a rule. Choose a promotable line."
            )
        return [line for line in self.promotable if line.line in promote]

    def get_removed_line_numbers(self, promote: Collection[int]) -> set[int]:
        """Return the numbers of the lines that leave the log if those in `promote` become rules.

        A promoted `done` stays unless it is in `drop`, because it may complete a todo that stays.
        """
        moved_lines = (line for line in self.select_promoted_lines(promote) if line.kind != "done")
        return {line.line for line in (*self.drop, *moved_lines)}

    def report(self, promote: Collection[int] = ()) -> dict[str, Any]:
        """Return the proposal as `host compact --json` prints it, with the lines in `promote` promoted."""
        return {
            "slug": self.slug,
            "before": len(self.lines),
            "after": len(self.lines) - len(self.get_removed_line_numbers(promote)),
            "drop": self.drop,
            "promote": self.select_promoted_lines(promote),
            "promotable": self.promotable,
            "open_todos": self.open_todos,
            "doubtful": self.doubtful,
        }


def _build_proposal(slug: str, content: bytes, tail: int) -> LogProposal:
    lines = parse_log(decode_text(content))
    matching = match_todos(lines)
    recent_numbers = {line.line for line in get_last_lines(lines, tail)}
    # A line with notes indented under it records more than that a task was completed.
    annotated_numbers = {
        line.line
        for line, next_line in pairwise(lines)
        if next_line.kind == "other" and next_line.text[0].isspace()
    }
    doubtful_numbers = matching.ambiguous_line_numbers | annotated_numbers
    dropped_numbers: set[int] = set()
    for task in matching.completed_tasks:
        todo_numbers = {todo.line for todo in task.todos}
        if task.done.line not in doubtful_numbers and not todo_numbers & annotated_numbers:
            dropped_numbers |= todo_numbers | ({task.done.line} - recent_numbers)
    doubtful_numbers -= dropped_numbers
    return LogProposal(
        slug,
        content,
        lines,
        drop=[line for line in lines if line.line in dropped_numbers],
        open_todos=matching.open_todos,
        doubtful=[line for line in lines if line.line in doubtful_numbers or line.kind == "other"],
    )


def propose_compaction(
    memory: HostMemory, where: Where = WORKING_DIRECTORY, *, tail: int = DEFAULT_RECENT_LINES
) -> list[LogProposal]:
    """Return a proposal for each scope of `memory` that matches `where`, without writing anything.

    Completed todos are dropped, and so are their `done` lines unless those are among the last `tail`.
    """
    slugs = (scope.slug for scope in memory.find_scopes(where))
    return [_build_proposal(slug, editing.read_bytes(memory.get_log_path(slug)), tail) for slug in slugs]


def apply_compaction(memory: HostMemory, proposal: LogProposal, promote: Collection[int] = ()) -> Path | None:
    """Apply `proposal` to `memory`, and turn the lines numbered in `promote` into rules.

    Return the log's backup, or None if there was nothing to drop or promote. Kept lines keep their bytes.
    """
    removed_numbers = proposal.get_removed_line_numbers(promote)
    promoted_lines = proposal.select_promoted_lines(promote)
    if not removed_numbers and not promoted_lines:
        return None
    path = memory.get_log_path(proposal.slug)
    old_count, new_count = len(proposal.lines), len(proposal.lines) - len(removed_numbers)
    is_unicode = editing.is_utf8(proposal.content) or editing.detect_wide_encoding(proposal.content)
    arrow = "→" if is_unicode else "->"
    summary = f"{old_count} lines {arrow} {new_count} lines; {len(promoted_lines)} promoted to rules"
    new_content = editing.edit_lines(
        path, proposal.content, dict.fromkeys(removed_numbers), format_log_line("compact", summary)
    )
    with editing.acquire_lock(memory.root):
        backup_path = editing.create_backup(path)
        # Write the rules first, so that a crash leaves a promoted line in both files instead of neither.
        for line in promoted_lines:
            memory.append_rule(proposal.slug, format_rule(line.text.lstrip().removeprefix("- ")))
        editing.replace_content(path, proposal.content, new_content)
    return backup_path
