"""The commands that need no store: `notebooks` and `demo`."""

from pathlib import Path

import click

from archaeology.cli.options import json_option
from archaeology.cli.output import print_hits, print_json, print_result, print_text
from archaeology.demo import DEMO_SESSIONS, copy_notebooks, demo_index


@click.command("notebooks")
@click.argument("output_directory", metavar="DIR", type=click.Path(path_type=Path))
@json_option
def export_notebooks(output_directory: Path, as_json: bool) -> None:
    """Copy the notebooks into DIR. They run on the demo corpus without changes."""
    paths = copy_notebooks(output_directory)
    print_result({"notebooks": paths}, "\n".join(map(str, paths)), as_json)


@click.command("demo")
@click.option(
    "-q", "--query", default="why did the kafka consumers keep rebalancing", help="The text to search for."
)
@json_option
def search_demo(query: str, as_json: bool) -> None:
    """Search the demo corpus of model-written sessions. Nothing is kept."""
    hits = demo_index().search(query, top=3)
    if as_json:
        print_json(hits.to_dict())
    else:
        print_text(f"Searching {DEMO_SESSIONS} for: {query}")
        print_hits(hits, "all")
