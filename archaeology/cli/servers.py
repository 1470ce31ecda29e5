"""The long-running commands: `serve` and `mcp`."""

import signal
from pathlib import Path

import click

from archaeology import get_default_store_path, normalize_memo_name
from archaeology.cli.options import add_memo_options, open_archive, store_option
from archaeology.cli.output import print_text, show_progress
from archaeology.cli.process import exit_without_teardown


@click.command("serve")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8001, show_default=True, help="0 selects a free port."
)
@click.option("--open/--no-open", "open_browser", default=False, help="Open the site in a browser.")
@add_memo_options
@store_option
def serve_site(port: int, open_browser: bool, memo_name: str | None, store_path: Path | None) -> None:
    """Search and browse the archive in a Datasette site that only this machine can reach."""
    archive = open_archive(store_path)
    from archaeology.site.server import SiteServer

    server = SiteServer(archive, port, memo_name)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with show_progress("Extracting artifacts") as progress:
            server.warm_caches(progress)
        print_text(f"Serving {archive.session_count:,} sessions at {server.url} (Ctrl+C stops)")
        if open_browser:
            click.launch(server.url)
        server.serve_requests()
    except KeyboardInterrupt:
        exit_without_teardown()


@click.command("mcp")
@add_memo_options
@store_option
def serve_mcp(memo_name: str | None, store_path: Path | None) -> None:
    """Serve the archive to agents over stdio, using the Model Context Protocol."""
    from archaeology.mcp.archive import ArchiveLoader
    from archaeology.mcp.server import build_server

    loader = ArchiveLoader(store_path or get_default_store_path())
    server = build_server(loader, None if memo_name is None else normalize_memo_name(memo_name))
    loader.warm_caches()
    server.run()
