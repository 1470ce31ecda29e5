"""The commands that fill and maintain a store: `index`, `corpus`, `status` and `merge`."""

import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from archaeology import DEFAULT_CORPUS
from archaeology.cli.forget import print_retained_sessions
from archaeology.cli.options import (
    add_filter_options,
    json_option,
    open_archive,
    store_option,
    yes_option,
)
from archaeology.cli.output import (
    confirm_action,
    print_json,
    print_result,
    print_scan_problems,
    print_text,
    print_warning,
    show_progress,
)
from archaeology.errors import InputError
from archaeology.filters import SearchFilters

if TYPE_CHECKING:
    from archaeology import Status

_PARAMETERS_BY_FLAG = {
    "corpus": "corpus",
    "exclude": "exclude",
    "after": "after",
    "before": "before",
    "chat-type": "chat_types",
}


def _format_options(options: Mapping[str, Any]) -> str:
    """Return `options`, which are keyed by the parameters of `scan`, as the flags that set them."""
    arguments = []
    for flag, parameter in _PARAMETERS_BY_FLAG.items():
        values = options.get(parameter) or ()
        for value in values if isinstance(values, tuple) else [values]:
            arguments += [f"--{flag}", str(value)]
    return shlex.join(arguments)


def _confirm_default_locations(assume_yes: bool) -> list[str]:
    """Return the assistants' history locations that exist, or none if the user declines to index them."""
    from archaeology import find_default_locations

    locations = find_default_locations()
    if not locations:
        print_warning("No assistant's history directory exists here. Name one: archaeology index PATH")
        return []
    print_warning("Found these histories:")
    for source, path in locations:
        print_warning(f"  {source:<13} {path}")
    is_confirmed = confirm_action("Index them, now and on later runs?", assume_yes)
    return [path for _, path in locations] if is_confirmed else []


@click.command("index")
@click.argument("paths", nargs=-1, type=click.Path(readable=False))
@click.option("-o", "--out", "output_path", type=click.Path(path_type=Path), help="The same as --store.")
@click.option(
    "--corpus", help=f"The corpus to add PATHS to. Default: the remembered one, else {DEFAULT_CORPUS}."
)
@click.option("--exclude", multiple=True, metavar="GLOB", help="Also skip matching files. Repeatable.")
@click.option(
    "--chat-type",
    "chat_types",
    multiple=True,
    type=click.Choice(["direct", "group", "channel"]),
    help="The OpenClaw chats to read. Repeatable. Default: group and channel.",
)
@add_filter_options("after", "before")
@click.option(
    "--clear",
    "cleared_flags",
    multiple=True,
    type=click.Choice([*_PARAMETERS_BY_FLAG, "all"]),
    help="Remove a remembered option first. Repeatable.",
)
@yes_option
@store_option
@json_option
def index_sessions(
    paths: Sequence[str],
    output_path: Path | None,
    corpus: str | None,
    exclude: Sequence[str],
    chat_types: Sequence[str],
    cleared_flags: Sequence[str],
    filters: SearchFilters,
    assume_yes: bool,
    store_path: Path | None,
    as_json: bool,
) -> None:
    """Load sessions from files, directories, globs or export zips, and remember these sources.

    The options are remembered with PATHS until they are replaced, or removed with --clear.

    Without PATHS, load what is new in the remembered sources. If there are none, list the assistants'
    usual directories and ask whether to index them.
    """
    if output_path and store_path and output_path != store_path:
        raise InputError(f"--out ({output_path}) and --store ({store_path}) differ. Give only one of them.")
    archive = open_archive(output_path or store_path, create=True)
    if not paths and not archive.sources:
        paths = _confirm_default_locations(assume_yes)
    with show_progress("Indexing") as progress:
        report = archive.scan(
            *paths,
            corpus=corpus,
            exclude=exclude,
            after=filters.after,
            before=filters.before,
            chat_types=chat_types,
            clear=[_PARAMETERS_BY_FLAG.get(flag, flag) for flag in cleared_flags],
            progress=progress,
        )
    print_scan_problems(report)
    lines = [
        f"Remembered for {applied.location}: {_format_options(applied.options)} (--clear removes an option)"
        for applied in report.remembered
    ]
    print_result(report, "\n".join([*lines, str(report)]), as_json)


@click.group("corpus")
def manage_corpora() -> None:
    """List or drop the remembered sources."""


@manage_corpora.command("list")
@store_option
@json_option
def list_corpora(store_path: Path | None, as_json: bool) -> None:
    """List each corpus with its size, and its sources with their options."""
    archive = open_archive(store_path)
    session_counts, sources = archive.status().corpora, archive.sources
    rows, lines = [], []
    for name in sorted({*session_counts, *(source.corpus for source in sources)}):
        options = {source.location: source.get_read_options() for source in sources if source.corpus == name}
        row = {"name": name, "sessions": session_counts.get(name, 0), "sources": list(options)}
        rows.append(row | {"options": options} if any(options.values()) else row)
        lines.append(f"{name}: {row['sessions']} sessions")
        lines += [f"  {location} {_format_options(values)}".rstrip() for location, values in options.items()]
    if as_json:
        print_json(rows)
    elif lines:
        print_text("\n".join(lines))


@manage_corpora.command("drop")
@click.argument("name")
@store_option
@json_option
def drop_corpus(name: str, store_path: Path | None, as_json: bool) -> None:
    """Stop reading a corpus. Its sessions stay until `forget --corpus NAME`."""
    dropped_sources = open_archive(store_path).drop_corpus(name)
    message = f"No longer reading {name}. To erase its sessions too, run `archaeology forget --corpus`."
    print_result({"dropped": dropped_sources}, message, as_json)


def _format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items()) or "none"


def _format_status(report: Status) -> str:
    date_range = f", from {report.first_day} to {report.last_day}" if report.sessions else ""
    lines = [
        f"Store     {report.store} (format {report.format}, {report.bytes / 1e6:,.1f} MB)",
        f"Sessions  {report.sessions:,} with {report.messages:,} messages{date_range}",
        f"Sources   {_format_counts(report.sources)}",
        f"Corpora   {_format_counts(report.corpora)}",
        f"Hosts     {_format_counts(report.hosts)}",
    ]
    if report.checked:
        lines += report.problems or [f"Checked   all {report.parts} parts are whole"]
    return "\n".join(lines)


@click.command("status")
@click.option("--check", is_flag=True, help="Verify the checksums of every part. Exits with 3 on damage.")
@click.option(
    "--repair", is_flag=True, help="Rebuild a lost catalog, adopt stray parts, quarantine damaged ones."
)
@store_option
@json_option
def show_status(check: bool, repair: bool, store_path: Path | None, as_json: bool) -> None:
    """Report on a store."""
    archive = open_archive(store_path)
    if repair:
        for session_id in archive.repair():
            print_warning(f"Lost {session_id}. `archaeology index` restores it if its file still exists.")
    with show_progress("Checking"):
        report = archive.status(check)
    print_result(report, _format_status(report), as_json)
    if report.problems:
        sys.exit(3)


@click.command("merge")
@click.argument("source_path", metavar="STORE", type=click.Path(path_type=Path))
@store_option
@json_option
def merge_store(source_path: Path, store_path: Path | None, as_json: bool) -> None:
    """Import the sessions and tombstones of another machine's store, which is not modified."""
    with show_progress("Merging") as progress:
        archive = open_archive(store_path, create=True)
        outcome_counts = archive.merge(source_path, progress, report_retained=print_retained_sessions)
    print_result(outcome_counts, f"Sessions: {_format_counts(outcome_counts)}.", as_json)
