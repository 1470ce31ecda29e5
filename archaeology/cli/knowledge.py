"""The `keep` command, and the citation lookup that `research add` and `host rule` also use."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from archaeology.cli.options import json_option, open_archive, store_option
from archaeology.cli.output import print_result
from archaeology.errors import InputError
from archaeology.memory.knowledge import DEFAULT_KNOWLEDGE_DIRECTORY, keep

if TYPE_CHECKING:
    from archaeology import Quote

from_option = click.option(
    "--from", "citation", metavar="CITATION", help="Quote this instead of typing TEXT."
)


def resolve_text_or_citation(
    words: Sequence[str], citation: str | None, store_path: Path | None
) -> str | Quote:
    """Return the quotation if `citation` is given or `words` is one citation. Otherwise join `words`."""
    text = " ".join(words)
    if bool(text) == bool(citation):
        raise InputError("Exactly one of TEXT and --from is required. Give either the text or a citation.")
    if citation or re.fullmatch(r"<?archaeology://\S+", text):
        return open_archive(store_path).quote(citation or text)
    return text


@click.command("keep")
@click.argument("citation")
@click.option("--topic", required=True, metavar="NAME", help="The file to write: knowledge/NAME.md.")
@click.option(
    "--entry", "entry_name", metavar="NAME", help="Name the entry, so that another citation can replace it."
)
@click.option(
    "--dir",
    "directory",
    type=click.Path(file_okay=False, path_type=Path),
    default=DEFAULT_KNOWLEDGE_DIRECTORY,
    show_default=True,
    help="The directory of knowledge files.",
)
@store_option
@json_option
def keep_citation(
    citation: str, topic: str, entry_name: str | None, directory: Path, store_path: Path | None, as_json: bool
) -> None:
    """Quote a cited artifact in a knowledge file, replacing any earlier version of that entry."""
    result = keep(open_archive(store_path).quote(citation), topic, directory, entry=entry_name)
    print_result(result, f"{'Kept' if result.changed else 'Already up to date'} in {result.path}", as_json)
