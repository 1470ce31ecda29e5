"""The `research` commands: `add`, `compact` and `sync`."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from archaeology.cli.knowledge import from_option, resolve_text_or_citation
from archaeology.cli.options import json_option, store_option, yes_option
from archaeology.cli.output import confirm_action, print_json, print_result, print_text, print_warning
from archaeology.memory.research import STALENESS_LEVELS, add_finding, find_ledger, read_ledger
from archaeology.memory.research_compaction import apply_compaction, propose_compaction
from archaeology.memory.research_sync import SyncResult, sync_findings

ledger_argument = click.argument(
    "ledger_path", metavar="[FILE]", required=False, type=click.Path(path_type=Path)
)


@click.group("research")
def manage_research() -> None:
    """Maintain the project's research ledger, .ai-memory/research.jsonl."""


@manage_research.command("add")
@click.argument("text", nargs=-1)
@from_option
@click.option("--topic", help="A short title. Default: the start of the finding.")
@click.option(
    "--tag", "--tags", "tags", multiple=True, help="Up to five; repeat it, or separate with commas."
)
@click.option("--confidence", type=float, default=0.9, show_default=True, help="From 0 to 1.")
@click.option(
    "--staleness",
    type=click.Choice(STALENESS_LEVELS, case_sensitive=False),
    help="How soon it goes out of date.",
)
@click.option("--supersedes", metavar="ID", help="The older finding that this one replaces.")
@click.option("--version-anchored", metavar="VERSION", help="The version to which it applies.")
@click.option(
    "--file", "ledger_path", type=click.Path(path_type=Path), help="The ledger. Default: this project's."
)
@store_option
@json_option
def save_finding(
    text: Sequence[str],
    citation: str | None,
    ledger_path: Path | None,
    store_path: Path | None,
    as_json: bool,
    **fields: Any,
) -> None:
    """Save a finding. TEXT is the finding itself, or a citation to quote."""
    ledger = read_ledger(ledger_path)
    finding = add_finding(resolve_text_or_citation(text, citation, store_path), ledger_path, **fields)
    if ledger.needs_conversion:
        print_warning(f"Converted {ledger.path} to JSON Lines. The old file is beside it, as a .bak copy.")
    if ledger.unreadable_lines:
        print_warning(ledger.describe_unreadable_lines())
    print_result(finding, f"Saved {finding['id']} in {ledger.path}", as_json)


def _format_finding(finding: dict[str, Any]) -> str:
    return f"{finding['id'] or f'line {finding["line"]}'}  {finding['topic']}"


def _format_proposal(report: dict[str, Any]) -> str:
    if not report["before"] and not report["unreadable_lines"]:
        return f"Nothing to compact: {report['file']} is missing or empty."
    sections = {
        "Remove": [
            f"{_format_finding(finding)} (superseded by {finding['superseded_by'] or 'a later line'})"
            for finding in report["remove"]
        ],
        "Merge": [
            f"{_format_finding(older)} (into {_format_finding(newer)})"
            for newer in report["merge"]
            for older in newer["absorbs"]
        ],
        "Flagged, and kept": [
            f"{_format_finding(finding)} ({'; '.join(finding['reasons'])})" for finding in report["flagged"]
        ],
        "Not a JSON object, and kept": [f"line {number}" for number in report["unreadable_lines"]],
    }
    lines = [f"{title}:\n  " + "\n  ".join(items) for title, items in sections.items() if items]
    if report["needs_conversion"] and report["before"] != report["after"]:
        lines.append("The ledger is a JSON array or pretty-printed, and will be rewritten as JSON Lines.")
    suffix = " Nothing to compact." if report["before"] == report["after"] else ""
    return "\n".join([*lines, f"Findings: {report['before']} before, {report['after']} after.{suffix}"])


def _confirm_target(path: Path, target: Path, assume_yes: bool = False) -> bool:
    return confirm_action(f"{path} resolves to {target}, outside the project. Write there?", assume_yes)


def _print_sync_result(result: SyncResult) -> None:
    for path in result.updated:
        target = path.resolve()
        print_text(f"Updated {path}" if target == path else f"Updated {path}, which is {target}")
    for message in (*result.warnings, *result.problems):
        print_warning(message)


@manage_research.command("compact")
@ledger_argument
@yes_option
@json_option
def compact_ledger(ledger_path: Path | None, assume_yes: bool, as_json: bool) -> None:
    """Propose findings to remove, merge and review; on confirmation, rewrite the ledger and sync."""
    proposal = propose_compaction(ledger_path)
    report = proposal.report()
    if not (as_json and assume_yes):
        (print_warning if as_json else print_text)(_format_proposal(report))
    has_changes = proposal.before != proposal.after
    if has_changes:
        proposal.ledger.require_writable()
    is_confirmed = confirm_action("Apply?", assume_yes) if has_changes else assume_yes
    backup_path = apply_compaction(proposal) if is_confirmed else None
    sync_result = SyncResult()
    if is_confirmed and proposal.before:
        # Here --yes confirms the compaction only, and never a write outside the project.
        sync_result = sync_findings(ledger_path, confirm_target=None if assume_yes else _confirm_target)
    if as_json:
        print_json({**report, "applied": bool(backup_path), "backup": backup_path, "sync": sync_result})
        return
    if has_changes:
        print_text(f"Compacted. The old ledger is {backup_path}" if backup_path else "Nothing was changed.")
    _print_sync_result(sync_result)


@manage_research.command("sync")
@ledger_argument
@yes_option
@json_option
def sync_rule_files(ledger_path: Path | None, assume_yes: bool, as_json: bool) -> None:
    """Refresh the findings in CLAUDE.md, AGENTS.md and the Copilot and Cursor rule files that exist."""
    result = sync_findings(ledger_path, confirm_target=partial(_confirm_target, assume_yes=assume_yes))
    if as_json:
        print_json(result)
    elif result.updated or result.problems or result.warnings:
        _print_sync_result(result)
    elif result.unchanged:
        print_text("Already up to date.")
    else:
        print_text(
            f"Nothing to sync: it needs {find_ledger(ledger_path)} and a rule file, "
            "such as CLAUDE.md or AGENTS.md."
        )
    if result.problems:
        sys.exit(2)
