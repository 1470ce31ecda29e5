"""Options that several commands share."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from archaeology import ArchaeologyIndex, get_default_store_path
from archaeology.filters import FILTER_OPTIONS, SearchFilters

type Callback = Callable[..., Any]
type Decorator = Callable[[Callback], Callback]

# The catalog filters that can select many sessions. `sessions` is added where a command offers it.
CATALOG_FILTERS = tuple(
    name for name, option in FILTER_OPTIONS.items() if option.is_catalog_filter and name != "sessions"
)
QUERY_FILTERS = (*CATALOG_FILTERS, "exclude", "require_all", "preset")

store_option = click.option(
    "--store",
    "store_path",
    type=click.Path(path_type=Path),
    help="The store to use. Default: $ARCHAEOLOGY_STORE, else the user data directory.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print only JSON.")
yes_option = click.option("--yes", "-y", "assume_yes", is_flag=True, help="Do not ask for confirmation.")


def combine_options(*decorators: Decorator) -> Decorator:
    """Return one decorator that adds the options of `decorators`, in that order."""

    def apply_decorators(callback: Callback) -> Callback:
        for decorator in reversed(decorators):
            callback = decorator(callback)
        return callback

    return apply_decorators


def _build_filter_option(name: str) -> Decorator:
    option = FILTER_OPTIONS[name]
    if option.value_type == "flag":
        return click.option(f"--{option.flag}", name, is_flag=True, help=option.description)
    is_repeatable = option.value_type == "names"
    return click.option(
        f"--{option.flag}",
        name,
        type=click.Choice(option.choices, case_sensitive=False) if option.choices else None,
        metavar="DAY" if option.value_type == "day" else None,
        multiple=is_repeatable,
        help=f"{option.description} Repeatable." if is_repeatable else option.description,
    )


def add_filter_options(*names: str) -> Decorator:
    """Add an option for each filter in `names`. The callback receives them as `filters: SearchFilters`."""

    def wrap_callback(callback: Callback) -> Callback:
        @wraps(callback)
        def call_with_filters(**arguments: Any) -> Any:
            values = {name: arguments.pop(name) for name in names}
            # click gives () for an absent repeatable option, which as `sessions` would select nothing.
            given_values = {name: value for name, value in values.items() if value != ()}
            return callback(filters=SearchFilters.from_arguments(given_values), **arguments)

        return call_with_filters

    return combine_options(*map(_build_filter_option, names), wrap_callback)


def add_memo_options(callback: Callback) -> Callback:
    """Add --memo and --no-memo. `callback` receives `memo_name`, which is None with --no-memo."""
    from archaeology import DEFAULT_MEMO

    @click.option("--memo", default=DEFAULT_MEMO, metavar="NAME", help="The memo in which to log searches.")
    @click.option("--no-memo", is_flag=True, help="Do not log searches.")
    @wraps(callback)
    def call_with_memo_name(*, memo: str, no_memo: bool, **arguments: Any) -> Any:
        return callback(memo_name=None if no_memo else memo, **arguments)

    return call_with_memo_name


def open_archive(store_path: Path | None, *, create: bool = False) -> ArchaeologyIndex:
    """Open the store that --store names, or the default store if `store_path` is None."""
    return ArchaeologyIndex(store_path or get_default_store_path(), create=create)
