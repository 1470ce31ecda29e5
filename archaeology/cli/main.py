"""The `archaeology` command. A subcommand's module is imported only when it runs."""

import atexit
import gc
import os
from importlib import import_module
from typing import Any

import click

from archaeology.cli.process import (
    clean_up_on_termination,
    configure_output_streams,
    convert_errors_to_exit_codes,
)

# Command name: (its module and function in this package, its summary in --help).
COMMANDS = {
    "dig": ("search:refresh_and_search", "Search a directory once, or refresh the store and search it."),
    "query": ("search:query_store", "Search a store as it is."),
    "show": ("search:show_citation", "Open a citation with its neighbouring messages."),
    "blame": ("blame:show_blame", "Show the sessions behind a commit or a file."),
    "sql": ("sql:execute_sql", "Run SQL over the archive."),
    "index": ("store:index_sessions", "Load sessions into a store and remember their sources."),
    "corpus": ("store:manage_corpora", "List or drop the remembered sources."),
    "status": ("store:show_status", "Report on a store, and check its files."),
    "forget": ("forget:forget_sessions", "Erase sessions, or list and lift their tombstones."),
    "merge": ("store:merge_store", "Import another machine's store."),
    "label": ("tuning:label_queries", "Record the right session for a query."),
    "evaluate": ("tuning:evaluate_labels", "Report hit rates on labelled queries."),
    "tune": ("tuning:tune_weights", "Fit the ranking weights to labelled queries."),
    "write": ("export:write_document", "Draft a postmortem or an ADR."),
    "report": ("report:write_report", "Report what was shipped, what failed and what it cost."),
    "clusters": ("clusters:manage_clusters", "Find and browse recurring topics."),
    "serve": ("servers:serve_site", "Browse the archive in a local Datasette site."),
    "publish": ("export:publish_site", "Export a selection as a self-contained site."),
    "memo": ("memo:review_memo", "Review past searches."),
    "research": ("research:manage_research", "Maintain the project's research ledger."),
    "host": ("host:manage_host_memory", "Maintain rules and logs per directory."),
    "keep": ("knowledge:keep_citation", "Quote a finding in a knowledge file."),
    "mcp": ("servers:serve_mcp", "Serve the archive to agents over stdio."),
    "notebooks": ("demo:export_notebooks", "Copy the notebooks into a directory."),
    "demo": ("demo:search_demo", "Search the demo corpus."),
}


class LazyGroup(click.Group):
    """Loads `COMMANDS` on demand, and turns the library's errors into exit codes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module_name, function_name = COMMANDS[cmd_name][0].split(":")
        command: click.Command = getattr(import_module(f"{__package__}.{module_name}"), function_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def main(self, *args: Any, **kwargs: Any) -> Any:
        # This wraps argument parsing too, during which --help and --version print.
        with configure_output_streams(), convert_errors_to_exit_codes(), clean_up_on_termination():
            return super().main(*args, **kwargs)


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="archaeology")
def main() -> None:
    """Dig forgotten fixes, decisions, commands and dead ends out of past AI-assistant sessions."""
    # Starting a BLAS thread pool costs more than any of our small matrix products.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and logs allocate many objects but few cycles, so the default threshold wastes collections.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
