"""The commands that write documents from the archive: `write postmortem`, `write adr` and `publish`."""

import shlex
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import click

from archaeology.cli.options import (
    QUERY_FILTERS,
    add_filter_options,
    combine_options,
    json_option,
    open_archive,
    store_option,
)
from archaeology.cli.output import print_result, show_progress
from archaeology.filters import SearchFilters
from archaeology.text import one_line

if TYPE_CHECKING:
    from archaeology import Draft, Publication

MAX_SHOWN_TITLES = 20

draft_options = combine_options(
    click.option("-q", "--query", default="", help="Words that describe the topic. Optional with --session."),
    click.option("--commit", metavar="SHA", help="Start from this commit instead of a query."),
    click.option("--error", metavar="SIGNATURE", help="Start from this error line or signature."),
    add_filter_options("sessions", *QUERY_FILTERS),
    click.option(
        "-o",
        "--out",
        "output_path",
        type=click.Path(),
        help="A new file, or a directory to add the next NNNN-title.md to.",
    ),
    click.option("--template", type=click.Path(path_type=Path), help="A custom Jinja template."),
    store_option,
    json_option,
)


def _save_or_print_draft(document: Draft, output_path: str | None, as_json: bool) -> None:
    saved_path = document.save(output_path) if document and output_path else None
    text = f"Wrote {saved_path}" if saved_path else str(document).rstrip("\n")
    print_result({**document.to_dict(), "path": saved_path}, text, as_json)


@click.group("write")
def write_document() -> None:
    """Draft a postmortem or an ADR from cited quotations."""


@write_document.command("postmortem")
@draft_options
def write_postmortem(
    query: str,
    commit: str | None,
    error: str | None,
    filters: SearchFilters,
    output_path: str | None,
    template: Path | None,
    store_path: Path | None,
    as_json: bool,
) -> None:
    """Draft the postmortem of an incident, across its sessions."""
    document = open_archive(store_path).postmortem(
        query, template, commit=commit, error=error, **filters.to_arguments()
    )
    _save_or_print_draft(document, output_path, as_json)


@write_document.command("adr")
@draft_options
def write_adr(
    query: str,
    commit: str | None,
    error: str | None,
    filters: SearchFilters,
    output_path: str | None,
    template: Path | None,
    store_path: Path | None,
    as_json: bool,
) -> None:
    """Draft the record of a decision, in MADR form."""
    document = open_archive(store_path).adr(
        query, template, commit=commit, error=error, **filters.to_arguments()
    )
    _save_or_print_draft(document, output_path, as_json)


def _format_publication(publication: Publication) -> Iterator[str]:
    yield f"Published {', '.join(f'{count:,} {table}' for table, count in publication.rows.items())}."
    for session_id, title in islice(publication.titles.items(), MAX_SHOWN_TITLES):
        yield f"  {one_line(title or session_id, 100)}"
    if len(publication.titles) > MAX_SHOWN_TITLES:
        yield f"  and {len(publication.titles) - MAX_SHOWN_TITLES:,} more sessions, which --json lists"
    yield f"Projects: {', '.join(publication.projects) or 'none'}"
    yield f"Dates: {publication.first_date} to {publication.last_date}"
    if publication.transcripts:
        yield "Full transcripts are included."
    else:
        yield "Transcripts are left out (--transcripts adds them), but titles and artifacts quote them."
    command = ["datasette", str(publication.database), "-m", str(publication.metadata)]
    yield f"Read it before sharing: {shlex.join(command)}"


@click.command("publish")
@click.argument("output_directory", metavar="OUT", type=click.Path(path_type=Path))
@click.option("-q", "--query", default="", help="Only the sessions that match this text well.")
@click.option(
    "-n", "--top", type=click.IntRange(1), default=20, show_default=True, help="Maximum sessions for -q."
)
@add_filter_options(*QUERY_FILTERS, "sessions")
@click.option("--everything", is_flag=True, help="Publish every session.")
@click.option("--transcripts", is_flag=True, help="Include the sessions' full transcripts.")
@store_option
@json_option
def publish_site(
    output_directory: Path,
    query: str,
    top: int,
    filters: SearchFilters,
    everything: bool,
    transcripts: bool,
    store_path: Path | None,
    as_json: bool,
) -> None:
    """Write a selection into the directory OUT, as a SQLite file and metadata that plain Datasette serves."""
    with show_progress("Publishing") as progress:
        publication = open_archive(store_path).publish(
            output_directory,
            query,
            top=top,
            everything=everything,
            transcripts=transcripts,
            progress=progress,
            **filters.to_arguments(),
        )
    print_result(publication, "\n".join(_format_publication(publication)), as_json)
