"""The commands that search and read the archive: `dig`, `query` and `show`."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from archaeology import DEFAULT_DEDUP_THRESHOLD, ArchaeologyIndex
from archaeology.cli.options import (
    QUERY_FILTERS,
    add_filter_options,
    add_memo_options,
    combine_options,
    json_option,
    open_archive,
    store_option,
)
from archaeology.cli.output import (
    join_details,
    print_hits,
    print_json,
    print_scan_problems,
    print_text,
    show_progress,
    style_text,
)
from archaeology.dates import format_local_day
from archaeology.errors import InputError
from archaeology.filters import SearchFilters

if TYPE_CHECKING:
    from archaeology import Excerpt, ExtractMode, Message

MAX_CONTEXT_CHARACTERS = 1200  # Of each message around the cited one.

search_options = combine_options(
    click.option("-q", "--query", required=True, help="Keywords, a question or a pasted error."),
    click.option("-n", "--top", type=click.IntRange(1), default=5, show_default=True, help="How many hits."),
    add_filter_options(*QUERY_FILTERS, "kind"),
    click.option("--explain", is_flag=True, help="Show each signal's value, weight and evidence."),
    click.option(
        "--extract",
        "extract_mode",
        type=click.Choice(["code", "all", "none"]),
        default="none",
        show_default=True,
        help="Quote the nearest code, or the answer.",
    ),
    click.option("--dedup", is_flag=True, help="Group the hits that have the same answer."),
    click.option(
        "--dedup-threshold",
        type=click.FloatRange(0, 1),
        default=DEFAULT_DEDUP_THRESHOLD,
        show_default=True,
        help="The word overlap above which answers are the same.",
    ),
    click.option(
        "--keep-variants", is_flag=True, help="Do not group answers that differ in a version or path."
    ),
    add_memo_options,
    store_option,
    json_option,
)


def _run_search(
    archive: ArchaeologyIndex,
    *,
    filters: SearchFilters,
    memo_name: str | None,
    extract_mode: ExtractMode,
    as_json: bool,
    **search_arguments: Any,
) -> None:
    with show_progress("Searching"):
        hits = archive.search(memo=memo_name, **search_arguments, **filters.to_arguments())
    if as_json:
        print_json(hits.to_dict(extract_mode))
    else:
        print_hits(hits, extract_mode)


@click.command("dig")
@click.argument("directory", metavar="[DIR]", required=False, type=click.Path(readable=False))
@search_options
def refresh_and_search(
    directory: str | None, store_path: Path | None, memo_name: str | None, **search_arguments: Any
) -> None:
    """With DIR, search it and keep nothing. Without, refresh the store's sources and search the store."""
    archive = ArchaeologyIndex() if directory else open_archive(store_path)
    if archive.is_writable:
        with show_progress("Indexing") as progress:
            report = archive.scan(*([directory] if directory else []), progress=progress)
        print_scan_problems(report)
    _run_search(archive, memo_name=None if directory else memo_name, **search_arguments)


@click.command("query")
@click.argument("path", metavar="[STORE]", required=False, type=click.Path(path_type=Path))
@search_options
def query_store(path: Path | None, store_path: Path | None, **search_arguments: Any) -> None:
    """Search a store as it is."""
    if path and store_path and path != store_path:
        raise InputError(f"STORE ({path}) and --store ({store_path}) differ. Give only one of them.")
    _run_search(open_archive(path or store_path), **search_arguments)


def _format_message_heading(message: Message) -> str:
    local_time = f"{datetime.fromtimestamp(message.timestamp):%Y-%m-%d %H:%M}" if message.timestamp else None
    flags = ("error" if message.is_error else None, "abandoned" if message.abandoned else None)
    return join_details((message.speaker or message.role, message.kind, message.tool, local_time, *flags))


def _print_excerpt(excerpt: Excerpt) -> None:
    metadata = excerpt.session
    click.echo(style_text(metadata.title or metadata.session_id, bold=True))
    details = (metadata.project, format_local_day(metadata.ended_at), metadata.source, metadata.path)
    click.echo(style_text(join_details(details), fg="cyan"))
    for seq, message in enumerate(excerpt.messages, excerpt.first_seq):
        is_cited, text = seq == excerpt.seq, message.text
        heading = f"\n{'▶' if is_cited else ' '} {_format_message_heading(message)}"
        click.echo(style_text(heading, bold=True, fg="yellow" if is_cited else None))
        click.echo(style_text(f"  {excerpt.get_message_uri(message)}", dim=True))
        if not is_cited and (omitted_count := len(text) - MAX_CONTEXT_CHARACTERS) > 0:
            text = f"{text[:MAX_CONTEXT_CHARACTERS]}\n… ({omitted_count:,} more characters)"
        print_text(text)


@click.command("show")
@click.argument("uri")
@click.option("-C", "--context", default=2, show_default=True, help="Messages to show on each side.")
@click.option("--no-memo", is_flag=True, help="Do not mark the session as opened in the search memo.")
@store_option
@json_option
def show_citation(uri: str, context: int, no_memo: bool, store_path: Path | None, as_json: bool) -> None:
    """Open a citation, or a session id, with its neighbouring messages."""
    excerpt = open_archive(store_path).show(uri, context, memo=not no_memo)
    if as_json:
        print_json(excerpt.to_dict())
    else:
        _print_excerpt(excerpt)
