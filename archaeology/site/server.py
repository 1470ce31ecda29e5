"""Running the site on a loopback port."""

import errno
import socket
import threading
from contextlib import suppress

import uvicorn
from datasette.plugins import pm

from archaeology import ArchaeologyIndex
from archaeology.errors import InputError, StoreError
from archaeology.progress import ProgressCallback
from archaeology.site import plugin
from archaeology.site.application import Site
from archaeology.site.links import SEARCH_PATH

HOST = "127.0.0.1"
# Searching needs no tables, so after this timeout they are completed in the background.
TABLE_BUILD_TIMEOUT_SECONDS = 5


def _create_listener(port: int) -> socket.socket:
    try:
        listener = socket.create_server((HOST, port), backlog=256)
    except OSError as error:
        cause = "is already in use" if error.errno == errno.EADDRINUSE else f"cannot be used ({error})"
        raise StoreError(f"Port {port} {cause}. Choose another with --port, or 0 for any free one.") from None
    # Connections inherit this. Without it, each page's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class SiteServer:
    """Binds `port` on construction. Searches are logged in the memo `memo_name`, unless it is None."""

    def __init__(self, archive: ArchaeologyIndex, port: int, memo_name: str | None) -> None:
        if memo_name is not None:
            archive.memo(memo_name)  # An invalid name raises now, instead of at every search.
        self._listener = _create_listener(port)
        self.url = f"http://{HOST}:{self._listener.getsockname()[1]}{SEARCH_PATH}"
        self._tables = archive.open_site_tables()
        if not pm.is_registered(plugin):
            pm.register(plugin)
        self._site = Site(archive, self._tables, memo_name)
        # The log level disables the access log, because queries are private.
        self._uvicorn = uvicorn.Server(
            uvicorn.Config(self._site.app(), lifespan="off", ws="none", log_level="warning")
        )

    def warm_caches(self, progress: ProgressCallback) -> None:
        """Prepare the pages and build the tables, reporting the latter to `progress`.

        The work tables are always built in the background.
        """
        self._site.warm_caches()
        thread = threading.Thread(target=self._build_tables, args=(progress, False), daemon=True)
        thread.start()
        thread.join(TABLE_BUILD_TIMEOUT_SECONDS)
        threading.Thread(target=self._build_tables, args=(None, True), daemon=True).start()

    def _build_tables(self, progress: ProgressCallback | None, work_tables: bool) -> None:
        # The first page that needs the tables retries and reports the error.
        with suppress(OSError, InputError):
            self._tables.refresh(progress, work_tables=work_tables)

    def serve_requests(self) -> None:
        """Block until an interrupt or `request_shutdown`."""
        with self._listener:
            self._uvicorn.run([self._listener])

    def request_shutdown(self) -> None:
        self._uvicorn.should_exit = True
