"""The `memo` commands: `log`, `check` and `diff`."""

from pathlib import Path

import click

from archaeology import DEFAULT_MEMO
from archaeology.cli.options import (
    QUERY_FILTERS,
    add_filter_options,
    combine_options,
    json_option,
    open_archive,
    store_option,
)
from archaeology.cli.output import print_json, print_text
from archaeology.filters import SearchFilters

memo_options = combine_options(
    click.option(
        "--memo", "memo_name", default=DEFAULT_MEMO, metavar="NAME", show_default=True, help="Which memo."
    ),
    store_option,
    json_option,
)


def _print_report(report: object, as_json: bool) -> None:
    if as_json:
        print_json(report)
    else:
        print_text(str(report))


@click.group("memo")
def review_memo() -> None:
    """Review past searches."""


@review_memo.command("log")
@memo_options
def show_log(memo_name: str, store_path: Path | None, as_json: bool) -> None:
    """Print the searches, and the sessions already reviewed, as markdown."""
    _print_report(open_archive(store_path).memo(memo_name).log(), as_json)


@review_memo.command("check")
@click.option("-q", "--query", required=True, help="The query that you plan to run.")
@add_filter_options(*QUERY_FILTERS, "kind")
@memo_options
def check_query(
    query: str, filters: SearchFilters, memo_name: str, store_path: Path | None, as_json: bool
) -> None:
    """Report whether a search was run before, without running it."""
    _print_report(open_archive(store_path).memo(memo_name).check(query, **filters.to_arguments()), as_json)


@review_memo.command("diff")
@click.argument("search_number", metavar="N", type=int)
@memo_options
def diff_search(search_number: int, memo_name: str, store_path: Path | None, as_json: bool) -> None:
    """Rerun search N, report which sessions entered and dropped, and update its entry."""
    _print_report(open_archive(store_path).memo(memo_name).diff(search_number), as_json)
