"""The `blame` command."""

from pathlib import Path

import click

from archaeology.cli.options import add_filter_options, json_option, open_archive, store_option
from archaeology.cli.output import print_json, print_text, print_warning, show_progress
from archaeology.filters import SearchFilters


@click.command("blame")
@click.argument("target", metavar="SHA|PATH")
@click.option(
    "--top", "-n", type=click.IntRange(min=1), default=10, show_default=True, help="Entries to show."
)
@add_filter_options("project")
@store_option
@json_option
def show_blame(target: str, top: int, filters: SearchFilters, store_path: Path | None, as_json: bool) -> None:
    """Show the sessions behind a commit, a file or a directory: the request, the reason and the patch.

    A SHA may be short or full. A path may be absolute, relative to the current directory, or its last
    components.
    """
    archive = open_archive(store_path)
    with show_progress("Reading commits and edits") as progress:
        blame = archive.blame(target, project=filters.project, top=top, progress=progress)
    if not as_json:
        print_text(str(blame))
        return
    print_json(blame.to_rows())
    for notice in blame.notices:
        print_warning(notice)
