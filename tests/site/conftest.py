import re
import shutil
import threading
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from archaeology import ArchaeologyIndex
from archaeology.artifacts.table import load_artifact_table
from archaeology.site.server import SiteServer


@pytest.fixture(scope="session")
def demo_archive(demo_archive, tmp_path_factory):
    """The demo archive with cached artifacts, work tables and clusters, which each test's copy reuses."""
    archive = ArchaeologyIndex(
        shutil.copytree(demo_archive.store.path, tmp_path_factory.mktemp("site") / "store")
    )
    load_artifact_table(archive.store)
    archive.update_work_tables()
    archive.clusters.rebuild()
    return archive


@contextmanager
def run_server(archive, memo="default"):
    server = SiteServer(archive, 0, memo)
    thread = threading.Thread(target=server.serve_requests)
    thread.start()
    try:
        with httpx.Client(
            base_url=re.match(r"http://[^/]+", server.url)[0], trust_env=False, timeout=60
        ) as client:
            yield client
    finally:
        server.request_shutdown()
        thread.join()


@pytest.fixture
def serve():
    """A function that starts the site on a free port and returns an HTTP client for it."""
    with ExitStack() as stack:
        yield lambda archive, memo="default": stack.enter_context(run_server(archive, memo))
