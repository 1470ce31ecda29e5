"""The `forget` command: erase sessions, and list or lift their tombstones."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from archaeology.cli.options import (
    CATALOG_FILTERS,
    add_filter_options,
    json_option,
    open_archive,
    store_option,
    yes_option,
)
from archaeology.cli.output import confirm_action, print_result, print_warning
from archaeology.dates import format_local_day
from archaeology.errors import InputError
from archaeology.filters import SearchFilters

if TYPE_CHECKING:
    from archaeology import Erasure, SessionMetadata, Tombstone

MAX_SHOWN_SESSIONS = 20


def _print_sessions(sessions: Sequence[SessionMetadata]) -> None:
    for metadata in sessions[:MAX_SHOWN_SESSIONS]:
        print_warning(f"{format_local_day(metadata.ended_at)}  {metadata.session_id}  {metadata.title or ''}")


def print_retained_sessions(sessions: Sequence[SessionMetadata]) -> None:
    """Warn that `sessions` stay in this store although a merged store has forgotten their text."""
    _print_sessions(sessions)
    print_warning(
        f"Sessions with text that the other store has forgotten: {len(sessions):,}. They stay in this store. "
        "To erase one, run `archaeology forget --session ID`."
    )


def _format_erasure(erasure: Erasure) -> str:
    suffix = " The next search rebuilds the search index." if erasure.forgotten else ""
    lines = [
        f"Sessions forgotten: {len(erasure.forgotten):,}.{suffix}",
        *(f"Copied messages erased from {name}: {count:,}." for name, count in erasure.copies.items()),
        *(f"Not erased: {name}, which has nearly the same text." for name in erasure.similar),
        *(f"No longer reading {name}, which had no other session." for name in erasure.dropped_sources),
    ]
    if erasure.clusters_deleted:
        lines.append("The cluster analysis was deleted. Run `archaeology clusters rebuild` for a new one.")
    return "\n".join(lines)


def _format_tombstone(tombstone: Tombstone) -> str:
    if tombstone.forgotten_at is None:
        return f"{tombstone.id:<16}  all that an earlier version forgot"
    return (
        f"{tombstone.id}  forgotten {tombstone.forgotten_at.astimezone():%Y-%m-%d %H:%M}  "
        f"{tombstone.source} session of {tombstone.day}, messages: {tombstone.messages:,}"
    )


@click.command("forget")
@add_filter_options("sessions", *CATALOG_FILTERS)
@click.option("--list", "is_listing", is_flag=True, help="List the tombstones of the forgotten sessions.")
@click.option(
    "--lift",
    "lifted_references",
    multiple=True,
    metavar="ID",
    help="Let indexing restore a session: a tombstone's id, a session id, or `all`. Repeatable.",
)
@yes_option
@store_option
@json_option
def forget_sessions(
    filters: SearchFilters,
    is_listing: bool,
    lifted_references: Sequence[str],
    assume_yes: bool,
    store_path: Path | None,
    as_json: bool,
) -> None:
    """Erase sessions, with their subagents and copies, from every file of the store.

    A tombstone, which holds no text, stops indexing and merging from restoring each of them.
    """

    def confirm_deletion(sessions: list[SessionMetadata]) -> bool:
        _print_sessions(sessions)
        if copied_count := sum(metadata.copied_messages for metadata in sessions):
            print_warning(
                f"Messages copied from another session: {copied_count:,}. "
                "They stay there unless that session is also erased."
            )
        question = f"Sessions selected: {len(sessions):,}. Erase them and any copies permanently?"
        return confirm_action(question, assume_yes, require_answer=True)

    if is_listing + bool(lifted_references) + filters.restricts_catalog > 1:
        raise InputError("--list, --lift and the filters exclude each other. Give only one of them.")
    archive = open_archive(store_path)
    if is_listing:
        tombstones = archive.list_tombstones()
        print_result(tombstones, "\n".join(map(_format_tombstone, tombstones)) or "No tombstones.", as_json)
    elif lifted_references:
        lifted_ids = archive.lift_tombstones(lifted_references)
        hint = (
            " `archaeology index` restores their sessions. Name any log that is not in a remembered source."
        )
        message = f"Tombstones lifted: {len(lifted_ids):,}.{hint if lifted_ids else ''}"
        print_result({"lifted": lifted_ids}, message, as_json)
    else:
        archive.forget(
            confirm=confirm_deletion,
            report=lambda erasure: print_result(erasure, _format_erasure(erasure), as_json),
            **filters.to_arguments(),
        )
