"""Timing each feature through each interface that offers it, in seconds."""

import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from site_timing import start_site
from timing import EXECUTABLE, measure_median_seconds, measure_process

from archaeology import ArchaeologyIndex
from archaeology.site import links

FULL_SCAN_SQL = "select kind, count(*) from messages where text ilike '%error%' group by kind"
MAX_CLI_RUNS = 7

type Request = tuple[str, dict]  # A URL path and its query parameters, or an MCP tool and its arguments.


@dataclass(frozen=True)
class Feature:
    """For each interface, a function from a query to the request. `library` makes the call itself."""

    library: Callable[[str], object]
    cli: Callable[[str], Sequence[object]]
    site: Callable[[str], Request] | None = None
    mcp: Callable[[str], Request] | None = None
    run_once: bool = False


def _build_features(archive: ArchaeologyIndex, labels: Path, scratch_directory: Path) -> dict[str, Feature]:
    output_directories = (scratch_directory / f"published-{number}" for number in count())

    def build_writeup_feature(kind: str) -> Feature:
        return Feature(
            getattr(archive, kind),
            lambda query: ("write", kind, "-q", query),
            lambda query: (f"/-/draft/{kind}", {"q": query}),
            lambda query: ("memory_draft_writeup", {"query": query, "kind": kind}),
        )

    return {
        "re-index": Feature(lambda _: archive.scan(), lambda _: ("index",)),
        "artifacts, all": Feature(
            lambda _: archive.artifacts, lambda _: ("sql", "from artifacts"), run_once=True
        ),
        "search": Feature(
            lambda query: [hit.matches for hit in archive.search(query)], lambda query: ("query", "-q", query)
        ),
        "search, extraction": Feature(
            lambda query: [hit.extraction for hit in archive.search(query)],
            lambda query: ("query", "-q", query, "--extract", "all"),
            lambda query: (links.SEARCH_PATH, {"q": query}),
            lambda query: ("memory_search", {"query": query}),
        ),
        "search, dedup": Feature(
            lambda query: archive.search(query, dedup=True),
            lambda query: ("query", "-q", query, "--dedup"),
            mcp=lambda query: ("memory_search", {"query": query, "dedup": True}),
        ),
        "postmortem": build_writeup_feature("postmortem"),
        "adr": build_writeup_feature("adr"),
        "evaluate": Feature(
            lambda _: archive.evaluate(labels), lambda _: ("evaluate", labels), run_once=True
        ),
        "tune": Feature(lambda _: archive.tune(labels), lambda _: ("tune", labels), run_once=True),
        "clusters rebuild": Feature(
            lambda _: archive.clusters.rebuild(),
            lambda _: ("clusters", "rebuild"),
            mcp=lambda _: ("memory_recluster", {}),
            run_once=True,
        ),
        "clusters list": Feature(
            lambda _: archive.clusters.list(),
            lambda _: ("clusters", "list"),
            lambda _: ("/-/clusters", {}),
            lambda _: ("memory_list_clusters", {}),
        ),
        "publish": Feature(
            lambda _: archive.publish(next(output_directories), everything=True),
            lambda _: ("publish", next(output_directories), "--everything"),
            run_once=True,
        ),
        "sql, full scan": Feature(lambda _: archive.sql(FULL_SCAN_SQL), lambda _: ("sql", FULL_SCAN_SQL)),
    }


@contextmanager
def _start_mcp_server(store: Path) -> Iterator[Callable[[Request], None]]:
    """Yield a function that calls a tool of a warmed-up MCP server on `store`."""
    server = StdioServerParameters(command=str(EXECUTABLE), args=["mcp", "--store", str(store)])
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:

        def call_tool(request: Request) -> None:
            if (result := portal.call(client.call_tool, *request)).is_error:
                raise RuntimeError(result.content)

        call_tool(("memory_search", {"query": "warm up"}))
        yield call_tool


def time_features(store: Path, labels: Path, queries: Sequence[str]) -> pd.DataFrame:
    """Return the median seconds over `queries`, by feature (rows) and interface (columns)."""
    seconds: dict[str, dict[str, float]] = {}

    def time_interface(
        interface: str, send_request: Callable[[Any], object], max_runs: int | None = None
    ) -> None:
        for name, feature in features.items():
            if build_request := getattr(feature, interface):
                print(f"{name}: {interface}", file=sys.stderr)
                seconds.setdefault(name, {})[interface] = measure_median_seconds(
                    lambda query, build_request=build_request: send_request(build_request(query)),
                    queries[: 1 if feature.run_once else max_runs],
                )

    with tempfile.TemporaryDirectory() as scratch_directory:
        features = _build_features(ArchaeologyIndex.load(store), labels, Path(scratch_directory))
        time_interface("library", lambda result: result)
        time_interface(
            "cli", lambda arguments: measure_process(EXECUTABLE, *arguments, "--store", store), MAX_CLI_RUNS
        )
        with start_site(store) as site:
            site.client.get("/-/databases.json").raise_for_status()
            time_interface("site", lambda page: site.client.get(page[0], params=page[1]).raise_for_status())
        with _start_mcp_server(store) as call_tool:
            time_interface("mcp", call_tool)
    return pd.DataFrame(seconds).T
