"""The `report` command."""

from pathlib import Path

import click

from archaeology import DEFAULT_REPORT_ROWS
from archaeology.cli.options import add_filter_options, json_option, open_archive, store_option
from archaeology.cli.output import print_result, show_progress
from archaeology.filters import SearchFilters


@click.command("report")
@click.option("--after", metavar="DAY", help="The first local day of the period, such as 2026-05-08.")
@click.option("--before", metavar="DAY", help="The last local day of the period.")
@add_filter_options("project")
@click.option(
    "-n",
    "--top",
    type=click.IntRange(1),
    default=DEFAULT_REPORT_ROWS,
    show_default=True,
    help="Maximum rows in each list.",
)
@click.option(
    "-o",
    "--out",
    "output_path",
    type=click.Path(),
    help="A new file, or a directory to add the next NNNN-title file to.",
)
@click.option("--html", "as_html", is_flag=True, help="HTML with plots. An --out ending in .html implies it.")
@store_option
@json_option
def write_report(
    after: str | None,
    before: str | None,
    filters: SearchFilters,
    top: int,
    output_path: str | None,
    as_html: bool,
    store_path: Path | None,
    as_json: bool,
) -> None:
    """Report what was asked and shipped in a period, what failed, and what it cost at list prices."""
    if as_html and as_json and not output_path:
        raise click.UsageError("--html and --json cannot both print to stdout. Add --out FILE for the HTML.")
    with show_progress("Updating the work tables") as progress:
        report = open_archive(store_path).report(
            after=after, before=before, project=filters.project, top=top, progress=progress
        )
    if output_path:
        saved_path = report.save(output_path, as_html)
        print_result({**report.to_dict(), "path": saved_path}, f"Wrote {saved_path}", as_json)
    else:
        document = report.html if as_html else report.markdown
        print_result({**report.to_dict(), "path": None}, document.rstrip("\n"), as_json)
