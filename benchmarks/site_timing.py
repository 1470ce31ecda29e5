"""Time `archaeology serve`: its start, each page, and searches during an index run.

python benchmarks/site_timing.py STORE LABELS SESSIONS

STORE is copied, and never changed. LABELS gives the queries, and SESSIONS is indexed during the searches.
"""

import argparse
import re
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle, takewhile
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

import httpx
import pandas as pd
import psutil
from corpora import read_queries
from timing import EXECUTABLE

from archaeology import ArchaeologyIndex
from archaeology.demo import DEMO_SESSIONS
from archaeology.publishing.database import load_datasette_metadata
from archaeology.site import links

CLIENT_COUNT = 20
QUERY_SAMPLE_SIZE = 40


@dataclass(frozen=True)
class SiteProcess:
    client: httpx.Client
    process: psutil.Process
    startup_seconds: float

    @property
    def cpu_seconds(self) -> float:
        return sum(self.process.cpu_times()[:2])


@contextmanager
def start_site(store: Path) -> Iterator[SiteProcess]:
    """Serve `store`, and yield the site once it has answered its first request."""
    start_time = time.perf_counter()
    with Popen([EXECUTABLE, "serve", "--port", "0", "--store", store], stdout=PIPE) as server:
        try:
            base_url = re.search(r"http://[\d.:]+", server.stdout.readline().decode())[0]
            with httpx.Client(base_url=base_url, timeout=120, trust_env=False) as client:
                client.get(links.SEARCH_PATH).raise_for_status()
                yield SiteProcess(client, psutil.Process(server.pid), time.perf_counter() - start_time)
        finally:
            server.terminate()


def time_startup(store: Path) -> dict[str, float]:
    """Return the seconds until the search page responds and until the tables do, and the CPU time."""
    with start_site(store) as site:
        start_time = time.perf_counter()
        site.client.get("/archaeology/artifacts").raise_for_status()
        table_seconds = site.startup_seconds + time.perf_counter() - start_time
        return {"search": site.startup_seconds, "tables": table_seconds, "cpu": site.cpu_seconds}


def time_cold_and_warm_startup(store: Path) -> pd.DataFrame:
    """Time a start without cached artifacts and tables, then a start with them."""
    for path in list((store / "derived").iterdir()):
        if path.is_file() and not path.name.startswith("clusters"):
            path.unlink()
    return pd.DataFrame({"first start": time_startup(store), "later start": time_startup(store)}).T


def list_page_urls(store: Path, queries: Sequence[str]) -> dict[str, list[str]]:
    """Return sample URLs for each type of page."""
    archive = ArchaeologyIndex.load(store)
    database_metadata = load_datasette_metadata()["databases"]["archaeology"]
    table_names = [name for name in database_metadata["tables"] if name not in ("messages", "stamps")]
    uris = [hit.uri for query in queries for hit in archive.search(query, top=1)]
    return {
        "search": [links.build_url(links.SEARCH_PATH, q=query) for query in queries],
        "transcript": list(map(links.build_transcript_url, uris)),
        "postmortem": [links.build_url("/-/draft/postmortem", q=query) for query in queries[:10]],
        "ADR": [links.build_url("/-/draft/adr", q=query) for query in queries[:10]],
        "cluster map": ["/-/clusters"] * 5,
        "cluster": [links.build_cluster_url(cluster.id) for cluster in archive.clusters.list().clusters[:10]],
        "table": [f"/archaeology/{name}" for name in table_names],
        "canned query": [f"/archaeology/{name}" for name in database_metadata["queries"]],
    }


def time_pages(store: Path, queries: Sequence[str]) -> pd.DataFrame:
    """Return the wall and CPU milliseconds for each type of page, on a site that has just started."""
    rows = []
    urls_by_page_type = list_page_urls(store, queries)
    with start_site(store) as site:
        for page_type, urls in urls_by_page_type.items():
            for page_url in urls:
                start_time, start_cpu_seconds = time.perf_counter(), site.cpu_seconds
                site.client.get(page_url).raise_for_status()
                wall_seconds = time.perf_counter() - start_time
                rows.append((page_type, 1000 * wall_seconds, 1000 * (site.cpu_seconds - start_cpu_seconds)))
    timings = pd.DataFrame(rows, columns=["page", "wall", "cpu"])
    return timings.groupby("page", sort=False).agg(["median", "max"])


def time_searches_during_indexing(store: Path, sessions: Path, queries: Sequence[str]) -> dict[str, float]:
    """Add the demo to `store`, then search from `CLIENT_COUNT` clients while `sessions` is indexed."""
    ArchaeologyIndex(store).scan(DEMO_SESSIONS)
    command = [EXECUTABLE, "index", sessions, "--store", store]
    with start_site(store) as site, Popen(command, stdout=DEVNULL, stderr=DEVNULL) as indexer:

        def send_queries(offset: int) -> list[httpx.Response]:
            rotated_queries = cycle([*queries[offset:], *queries[:offset]])
            pending_queries = takewhile(lambda _: indexer.poll() is None, rotated_queries)
            return [site.client.get(links.SEARCH_PATH, params={"q": query}) for query in pending_queries]

        with ThreadPoolExecutor(CLIENT_COUNT) as pool:
            responses = [
                response for batch in pool.map(send_queries, range(CLIENT_COUNT)) for response in batch
            ]
    return {
        "searches": len(responses),
        "errors": sum(response.status_code != 200 for response in responses) + bool(indexer.returncode),
        "median seconds": float(
            pd.Series([response.elapsed.total_seconds() for response in responses]).median()
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("store", "labels", "sessions"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    queries = read_queries(arguments.labels, QUERY_SAMPLE_SIZE)
    with tempfile.TemporaryDirectory() as directory:
        store = shutil.copytree(arguments.store, Path(directory, "store"))
        print(time_cold_and_warm_startup(store).round(2), end="\n\n", flush=True)
        print(time_pages(store, queries).round(), end="\n\n", flush=True)
        print(time_searches_during_indexing(Path(directory, "growing"), arguments.sessions, queries))


if __name__ == "__main__":
    main()
