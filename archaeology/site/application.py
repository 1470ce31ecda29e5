"""Datasette, configured for one archive."""

import asyncio
import sqlite3
import threading
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

from datasette.app import Datasette
from datasette.database import Database

from archaeology import DATABASE_NAME, ArchaeologyIndex, LiveTables, load_datasette_metadata
from archaeology.dates import format_local_day
from archaeology.site import links, markup
from archaeology.site.cluster_map import ClusterMap
from archaeology.site.middleware import ScriptNonceExtension
from archaeology.text import one_line, strip_control_characters

# Datasette adds the `templates` and `static` directories beside any registered plugin to every
# instance in the process, so ours have other names.
_TEMPLATE_DIRECTORY = Path(__file__).with_name("page_templates")
_ASSET_DIRECTORY = Path(__file__).with_name("assets")
_DATASETTE_TEMPLATES = ("database.html", "query.html", "table.html", "_table.html", "_facet_results.html")
_TEMPLATE_FILTERS = {
    "render_markdown": markup.render_markdown,
    "render_code": markup.render_code,
    "one_line": lambda text, width: strip_control_characters(one_line(text, width)),
    "strip_control_characters": strip_control_characters,
    "format_day": format_local_day,
    "format_time": lambda epoch_seconds: f"{datetime.fromtimestamp(epoch_seconds):%Y-%m-%d %H:%M}",
}
_DATASETTE_SETTINGS = {
    "allow_download": False,
    "default_page_size": 25,
    "sql_time_limit_ms": 5000,
    "suggest_facets": False,  # It costs three queries for each column. The metadata names the useful facets.
    "truncate_cells_html": 300,
}


class ReconnectingDatabase(Database):
    """Reconnects when the SQLite file is replaced. Datasette's own connections would stay on the old file."""

    def __init__(self, site: Datasette, tables: LiveTables) -> None:
        super().__init__(site, str(tables.path))
        self._tables = tables
        self._fingerprint: object = None
        self._thread_state = threading.local()
        # Requests wait on this lock, so that they do not occupy the threads that searches need.
        self._refresh_lock = asyncio.Lock()

    async def refresh_tables(self) -> None:
        async with self._refresh_lock:
            fingerprint = await asyncio.to_thread(self._tables.refresh)
        if fingerprint != self._fingerprint:
            self._fingerprint, self._thread_state = fingerprint, threading.local()

    async def execute_fn(self, fn: Callable[[sqlite3.Connection], Any]) -> Any:
        def call_with_connection() -> Any:
            state = self._thread_state
            if not hasattr(state, "connection"):
                state.connection = self._tables.connect()
                self.ds._prepare_connection(state.connection, self.name)
            return fn(state.connection)

        return await asyncio.get_running_loop().run_in_executor(self.ds.executor, call_with_connection)


class Site(Datasette):
    """The only type of Datasette instance that our plugin acts on."""

    def __init__(self, archive: ArchaeologyIndex, tables: LiveTables, memo_name: str | None) -> None:
        super().__init__(
            metadata=load_datasette_metadata(),
            settings=_DATASETTE_SETTINGS,
            template_dir=str(_TEMPLATE_DIRECTORY),
            static_mounts=[("-/assets", str(_ASSET_DIRECTORY))],
        )
        self.archive, self.memo_name = archive, memo_name
        self.cluster_map = ClusterMap(archive.clusters)
        self.remove_database("_memory")
        self._archive_database = self.add_database(ReconnectingDatabase(self, tables), DATABASE_NAME)
        self.jinja_env.add_extension(ScriptNonceExtension)
        self.jinja_env.globals |= {"links": links, "database_name": DATABASE_NAME}
        self.jinja_env.filters |= _TEMPLATE_FILTERS

    def warm_caches(self) -> None:
        """Compile the templates and lexers and open the search index, so that the first pages are fast."""
        for name in (*(path.name for path in _TEMPLATE_DIRECTORY.iterdir()), *_DATASETTE_TEMPLATES):
            self.jinja_env.get_template(name)
        markup.load_common_lexers()
        for hit in self.archive.search("how the failing test was fixed", top=1):
            markup.render_markdown(hit.extraction)

    async def refresh_schemas(self) -> None:
        """Refresh the tables. Datasette calls this before its own pages only, so ours never wait."""
        await self._archive_database.refresh_tables()
        await super().refresh_schemas()
