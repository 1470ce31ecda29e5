"""The `host` commands: `recall`, `log`, `rule`, `todos` and `compact`."""

import re
from collections.abc import Iterable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import click

from archaeology import LOG_KINDS, get_machine_slug
from archaeology.cli.knowledge import from_option, resolve_text_or_citation
from archaeology.cli.options import Callback, Decorator, json_option, store_option, yes_option
from archaeology.cli.output import confirm_action, print_result, print_text, print_warning
from archaeology.errors import InputError
from archaeology.memory.host import DEFAULT_RECALL_LINES, HostMemory, Where, WriteResult
from archaeology.memory.host_compaction import (
    DEFAULT_RECENT_LINES,
    LogProposal,
    apply_compaction,
    propose_compaction,
)

NO_MATCH_MESSAGE = "No host memory matches. A directory must match exactly; --tag searches other directories."

description_option = click.option("--description", default="", help="A new scope's description in INDEX.md.")


def add_scope_options(callback: Callback) -> Callback:
    """Add the options that select scopes. `callback` receives them as `memory` and `selector`."""

    @click.option("--dir", "directory", metavar="DIR", help="The exact directory. Default: the current one.")
    @click.option("--tag", "tags", multiple=True, help="Read every scope with this tag, or tag a new scope.")
    @click.option("--slug", help="A scope by its name in INDEX.md.")
    @click.option("--machine", is_flag=True, help="The scope of this whole machine.")
    @click.option(
        "--root", metavar="DIR", help="The memory directory. Default: $HOST_MEMORY_DIR, else ~/host-memory."
    )
    @json_option
    @wraps(callback)
    def call_with_scope(
        *,
        directory: str | None,
        tags: Sequence[str],
        slug: str | None,
        machine: bool,
        root: str | None,
        description: str = "",
        **arguments: Any,
    ) -> None:
        selector = Where(directory, tags, get_machine_slug() if machine else slug, description)
        callback(memory=HostMemory(root), selector=selector, **arguments)

    return call_with_scope


def _build_tail_option(default: int, help_text: str) -> Decorator:
    return click.option("--tail", type=click.IntRange(0), default=default, show_default=True, help=help_text)


@click.group("host")
def manage_host_memory() -> None:
    """Maintain rules and logs for the directories of this machine."""


@manage_host_memory.command("recall")
@add_scope_options
@_build_tail_option(DEFAULT_RECALL_LINES, "Lines of the log to show.")
def recall_scopes(memory: HostMemory, selector: Where, tail: int, as_json: bool) -> None:
    """Show the rules and the end of the log, for a directory or a tag."""
    results = memory.recall(selector, tail=tail)
    sections = (
        text
        for result in results
        for text in (str(result.scope), result.rules, "\n".join(map(str, result.log)))
    )
    print_result(results, "\n\n".join(filter(None, sections)) or NO_MATCH_MESSAGE, as_json)


def _print_write_result(result: WriteResult, as_json: bool) -> None:
    print_result(result, f"{result.path}\n{result.text}", as_json)


@manage_host_memory.command("log")
@add_scope_options
@click.argument("kind", type=click.Choice(LOG_KINDS, case_sensitive=False))
@click.argument("text", nargs=-1, required=True)
@description_option
def append_log_line(
    memory: HostMemory, selector: Where, kind: str, text: Sequence[str], as_json: bool
) -> None:
    """Log a todo, a completed task or an observation. A done line that restates a todo closes it."""
    _print_write_result(memory.log(kind, " ".join(text), selector), as_json)


@manage_host_memory.command("rule")
@add_scope_options
@click.argument("text", nargs=-1)
@from_option
@description_option
@store_option
def add_rule(
    memory: HostMemory,
    selector: Where,
    text: Sequence[str],
    citation: str | None,
    store_path: Path | None,
    as_json: bool,
) -> None:
    """Add a rule. TEXT is the rule itself, or a citation to quote."""
    _print_write_result(
        memory.add_rule(resolve_text_or_citation(text, citation, store_path), selector), as_json
    )


@manage_host_memory.command("todos")
@add_scope_options
@click.option("--all", "all_scopes", is_flag=True, help="List the todos of every scope.")
def list_todos(memory: HostMemory, selector: Where, all_scopes: bool, as_json: bool) -> None:
    """List the open todos."""
    todos = memory.todos(None if all_scopes else selector)
    lines = (
        f"{todo.slug}  {todo.time}  {todo.text}{'  (perhaps done)' if todo.doubtful else ''}"
        for todo in todos
    )
    empty_message = "No open todos." if all_scopes else "No open todos here. --all lists every scope's."
    print_result(todos, "\n".join(lines) or empty_message, as_json)


def _format_proposal(proposal: LogProposal, promoted_lines: set[int]) -> str:
    report = proposal.report(promoted_lines)
    titles = {
        "drop": "Drop, as finished",
        "open_todos": "Keep, as open",
        "doubtful": "Keep, as doubtful",
        **({"promote": "Promote to rules"} if promoted_lines else {"promotable": "Could become rules"}),
    }
    lines = [f"{proposal.slug}: {report['before']} lines → {report['after']} lines"]
    for key, title in titles.items():
        if report[key]:
            lines += [f"  {title}:", *(f"    {log_line.line:>4} {log_line}" for log_line in report[key])]
    return "\n".join(lines)


def _parse_promotions(arguments: Iterable[str], proposals: list[LogProposal]) -> dict[str, set[int]]:
    """Return the line numbers to promote, by slug, from `arguments` such as `3, 7` or `shop:3`."""
    promotions: dict[str, set[int]] = {proposal.slug: set() for proposal in proposals}
    for token in re.findall(r"[^\s,]+", " ".join(arguments)):
        slug, _, line_number = token.rpartition(":")
        slug = slug or (proposals[0].slug if len(proposals) == 1 else "")
        if slug not in promotions or not line_number.isdecimal():
            raise InputError(
                f"Cannot promote {token!r}. Give a line number, as SLUG:N if several scopes match."
            )
        promotions[slug].add(int(line_number))
    for proposal in proposals:
        proposal.select_promoted_lines(
            promotions[proposal.slug]
        )  # Raises for a bad number before any log is rewritten.
    return promotions


def _prompt_for_promotions() -> str:
    try:
        answer: str = click.prompt("Lines to promote to rules", default="", show_default=False, err=True)
    except click.Abort as abort:
        if isinstance(abort.__context__, KeyboardInterrupt):
            raise
        return ""
    return answer


@manage_host_memory.command("compact")
@add_scope_options
@click.option(
    "--promote", multiple=True, metavar="[SLUG:]N", help="A line of the log to move into the rules."
)
@_build_tail_option(DEFAULT_RECENT_LINES, "Keep the done lines among this many recent lines.")
@yes_option
def compact_logs(
    memory: HostMemory, selector: Where, promote: Sequence[str], tail: int, assume_yes: bool, as_json: bool
) -> None:
    """Propose dropping finished todos; on confirmation, drop them and promote the lines that you select."""
    proposals = propose_compaction(memory, selector, tail=tail)
    promotions = _parse_promotions(promote, proposals)
    if not (as_json and assume_yes):
        summary = "\n".join(_format_proposal(proposal, promotions[proposal.slug]) for proposal in proposals)
        (print_warning if as_json else print_text)(summary or NO_MATCH_MESSAGE)
    can_promote = any(proposal.promotable for proposal in proposals)
    can_drop = any(proposal.drop for proposal in proposals)
    is_confirmed = (can_promote or can_drop) and confirm_action("Compact?", assume_yes)
    if is_confirmed and can_promote and not (assume_yes or promote):
        promotions = _parse_promotions([_prompt_for_promotions()], proposals)
    reports, messages = [], []
    for proposal in proposals:
        promoted_lines = promotions[proposal.slug]
        backup_path = apply_compaction(memory, proposal, promoted_lines) if is_confirmed else None
        reports.append(
            {**proposal.report(promoted_lines), "applied": bool(backup_path), "backup": backup_path}
        )
        if backup_path:
            messages.append(f"Compacted. The old log is {backup_path}")
    print_result(reports, "\n".join(messages) or "Nothing was changed.", as_json)
