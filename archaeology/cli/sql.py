"""The `sql` command, which prints rows as the statement produces them."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import batched, islice
from pathlib import Path
from typing import Any

import click

from archaeology import ArchaeologyIndex
from archaeology.cli.options import json_option, open_archive, store_option
from archaeology.cli.output import print_text, show_progress, to_json_types
from archaeology.errors import StoreChangedError
from archaeology.progress import ProgressCallback
from archaeology.text import one_line, strip_control_characters

MAX_SHOWN_ROWS = 200
MAX_CELL_CHARACTERS = 200
ROWS_PER_WRITE = 100


def _format_cell(value: object) -> str:
    return "" if value is None else strip_control_characters(one_line(str(value), MAX_CELL_CHARACTERS))


def _print_table(rows: Sequence[dict[str, Any]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = (Column(strip_control_characters(name), overflow="fold") for name in rows[0])
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(_format_cell, row.values()))
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = console.width if console.is_terminal else 100_000  # Piped rows are not wrapped.
    console.print(table)


def _print_json_rows(rows: Iterable[dict[str, Any]]) -> None:
    """Print one row per line. Indenting a large result, as `print_json` does, would dominate the run time."""
    click.echo("[", nl=False)
    for batch_index, batch in enumerate(batched(rows, ROWS_PER_WRITE, strict=False)):
        lines = ",\n ".join(map(json.dumps, to_json_types(batch)))
        click.echo(f",\n {lines}" if batch_index else lines, nl=False)
    click.echo("]")


def _fetch_shown_rows(
    archive: ArchaeologyIndex, statement: str, progress: ProgressCallback
) -> tuple[list[dict[str, Any]], int]:
    """Return the first `MAX_SHOWN_ROWS` rows of `statement`, and the count of all its rows."""
    while True:
        with suppress(StoreChangedError):
            rows = archive.iter_sql_rows(statement, progress=progress)
            shown_rows = list(islice(rows, MAX_SHOWN_ROWS))
            return shown_rows, len(shown_rows) + sum(1 for _ in rows)


@click.command("sql")
@click.argument("statement")
@store_option
@json_option
def execute_sql(statement: str, store_path: Path | None, as_json: bool) -> None:
    """Run DuckDB SQL over the archive.

    The tables are sessions, messages, artifacts, tool_calls, edits, commits, errors, user_corrections
    and usage.
    """
    archive = open_archive(store_path)
    if as_json:
        with show_progress("Running") as progress:
            rows = archive.iter_sql_rows(statement, progress=progress)
        _print_json_rows(rows)
        return
    with show_progress("Running") as progress:
        shown_rows, row_count = _fetch_shown_rows(archive, statement, progress)
    if shown_rows:
        _print_table(shown_rows)
    truncation_notice = f"; the first {MAX_SHOWN_ROWS} are shown, and --json gives all"
    print_text(f"Rows: {row_count:,}{truncation_notice if row_count > MAX_SHOWN_ROWS else ''}")
