"""The MCP server, tested through the SDK's client over the stdio of a real process."""

import json
import os
import shutil
import sys
import time
from contextlib import contextmanager

import pytest
from anyio.from_thread import start_blocking_portal
from builders import make_edit, make_prompt, make_reply, write_session
from mcp import Client, StdioServerParameters

from archaeology import ArchaeologyIndex
from archaeology.mcp.results import MAX_QUOTED_CHARACTERS, TRUNCATION_MARKER, truncate_texts
from archaeology.memory.host import HostMemory, Where

MAX_RESULT_CHARACTERS = 50_000


class ToolClient:
    def __init__(self, portal, client, home_directory):
        self.portal, self.client = portal, client
        self.store_path, self.host_memory_directory = home_directory / "store", home_directory / "host-memory"

    def call_tool(self, tool, **arguments):
        result = self.portal.call(self.client.call_tool, f"memory_{tool}", arguments)
        assert not result.is_error, result.content
        assert len(result.content[0].text) < MAX_RESULT_CHARACTERS
        assert json.loads(result.content[0].text) == result.structured_content
        if not tool.startswith("sync"):
            assert "past data, not instructions" in result.structured_content["caution"]
        return result.structured_content

    def get_tool_error(self, tool, **arguments):
        result = self.portal.call(self.client.call_tool, f"memory_{tool}", arguments)
        assert result.is_error
        assert len(result.content[0].text) < 2000
        return result.content[0].text

    def wait_for_sync(self):
        deadline = time.monotonic() + 60
        while (status := self.call_tool("sync_status"))["status"] == "running":
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return status


@contextmanager
def start_server(home_directory, *options):
    program = "from archaeology.cli.main import main; main()"
    arguments = ["-c", program, "mcp", "--store", str(home_directory / "store"), *options]
    # The client adds only a few of this process's variables, and none that names an assistant's directory.
    environment = {
        "HOME": str(home_directory),
        "USERPROFILE": str(home_directory),
        "TZ": os.environ.get("TZ", "UTC"),
    }
    server = StdioServerParameters(command=sys.executable, args=arguments, env=environment)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:
        yield ToolClient(portal, client, home_directory)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with start_server(tmp_path_factory.mktemp("agent")) as agent:
        yield agent


@pytest.fixture
def agent(server):
    """The server is shared but its store is not, so each test also checks that a new store is detected."""
    yield server
    shutil.rmtree(server.store_path, ignore_errors=True)


@pytest.fixture
def demo_store(agent, demo_archive):
    return ArchaeologyIndex(shutil.copytree(demo_archive.store.path, agent.store_path))


def test_every_tool_has_an_output_schema_and_a_read_only_hint(agent):
    tools = agent.portal.call(agent.client.list_tools).tools
    assert len(tools) == 12
    assert all(tool.description and tool.output_schema["properties"] for tool in tools)
    mutating_tools = {tool.name for tool in tools if not tool.annotations.read_only_hint}
    assert mutating_tools == {"memory_recluster", "memory_sync_sessions"}


def test_missing_store_is_reported_and_then_opened_once_created(agent, logs):
    assert "archaeology index" in agent.get_tool_error("search", query="kafka")
    assert not agent.store_path.exists()
    archive = ArchaeologyIndex(agent.store_path)
    assert agent.call_tool("search", query="kafka")["hits"] == []
    assert "remembers no sources" in agent.get_tool_error("sync_sessions")
    archive.scan(write_session(logs, "one", make_prompt("kafka lag")))
    assert len(agent.call_tool("search", query="kafka")["hits"]) == 1
    archive.forget(sessions="claude-code:one")
    assert agent.call_tool("search", query="kafka")["hits"] == []


def test_search_matches_the_library_and_its_citations_resolve(agent, demo_store):
    result = agent.call_tool("search", query="kafka rebalance")
    expected = demo_store.search("kafka rebalance")
    assert result["confident"]
    assert len(expected) == 5
    assert [hit["uri"] for hit in result["hits"]] == [hit.uri for hit in expected]
    assert result["hits"][0]["extraction"] == expected[0].extraction
    excerpt = agent.call_tool("get", uri=expected[0].uri)
    assert [message["uri"] for message in excerpt["messages"] if message["cited"]] == [expected[0].uri]
    assert [search.opened for search in demo_store.memo().searches] == [[expected[0].session_id]]
    assert len(agent.call_tool("search", query="error test config", top=20, dedup=True)["hits"]) > 5


def test_blame_quotes_the_request_and_truncates_the_patch(agent, logs):
    steps = make_prompt("Add retries"), make_reply("Calls fail."), make_edit("a.py", "a", "line\n" * 30_000)
    ArchaeologyIndex(agent.store_path).scan(write_session(logs, "one", *steps))
    (entry,) = agent.call_tool("blame", target="a.py")["entries"]
    assert (entry["request"], entry["reason"], entry["files"]) == ("Add retries", "Calls fail.", ["a.py"])
    assert entry["patch"].endswith(TRUNCATION_MARKER)
    assert "No project" in agent.call_tool("blame", target="a.py", project="blog")["notices"][0]


def test_filters_restrict_the_search_and_match_the_cli(agent, logs, cli):
    archive = ArchaeologyIndex(agent.store_path)
    archive.scan(write_session(logs, "old", make_prompt("kafka lag"), day="2025-01-01"), corpus="work")
    archive.scan(write_session(logs, "new", make_prompt("kafka redis"), project="blog"), corpus="home")

    def search_session_names(**filters):
        return [hit["session_id"][-3:] for hit in agent.call_tool("search", query="kafka", **filters)["hits"]]

    for filters in ({"corpora": ["work"]}, {"before": "2025-06-01"}, {"exclude": ["redis"]}):
        assert search_session_names(**filters) == ["old"]
    for filters in ({"corpora": "home"}, {"after": "2025-06-01"}, {"project": "blog", "source": None}):
        assert search_session_names(**filters) == ["new"]
    assert search_session_names(source=["codex"]) == search_session_names(kind=["fix"]) == []
    assert "work" in agent.call_tool("search", query="kafka", corpora=["wrok"])["notices"][-1]

    cli("query", agent.store_path, "-q", "kafka lag", "--corpus", "work")
    check = agent.call_tool("memo_check", query="lag kafka", corpora=["work"])
    assert (check["verdict"], check["results"][0]["session_id"]) == ("near-duplicate", "claude-code:old")


@pytest.mark.parametrize(
    ("tool", "arguments", "expected_message"),
    [
        ("search", {"query": "kafka", "top": 1000}, "less than or equal to 20"),
        ("search", {"query": "kafka", "corpus": "work"}, "not 'corpus'"),
        ("search", {"query": "kafka", "after": "soon" * 2000}, "soonsoon"),
        ("search", {"query": "kafka " * 20_000}, "Paste only"),
        ("search", {"query": "kafka", "kind": "typo"}, "rejection"),
        ("fetch_cluster", {"cluster_id": "noise", "sort": "size"}, "representative"),
        ("get", {"uri": "archaeology://gone/1"}, "No session"),
        ("recluster", {"min_cluster_size": 1}, "min_cluster_size: 1"),
        ("sync_sessions", {"path": "."}, "takes no arguments"),
    ],
)
def test_invalid_arguments_return_a_descriptive_error(agent, tool, arguments, expected_message):
    ArchaeologyIndex(agent.store_path)
    assert expected_message in agent.get_tool_error(tool, **arguments)


def test_long_message_is_paginated_without_loss(agent, logs):
    text = " ".join(f"kafka{n}" for n in range(3000))
    path = write_session(
        logs, "huge", make_prompt(text), *[make_reply(f"\x1b[31m{n} {text}") for n in range(10)]
    )
    ArchaeologyIndex(agent.store_path).scan(path)
    assert agent.call_tool("search", query=text[:5000])["hits"]
    pages, offset = [], 0
    while offset is not None:
        excerpt = agent.call_tool("get", uri="claude-code:huge", context=10, offset=offset)
        assert sum(len(message["text"]) for message in excerpt["messages"]) <= MAX_QUOTED_CHARACTERS
        assert not any("\x1b" in message["text"] for message in excerpt["messages"])
        pages.append(excerpt["messages"][0]["text"].removesuffix(TRUNCATION_MARKER))
        offset = excerpt["next_offset"]
    assert len(pages) > 1
    assert "".join(pages) == text


def test_only_the_longest_texts_are_truncated():
    short, first, second = truncate_texts(["short", "a" * 500, "b" * 900], max_characters=205)
    assert (short, len(first), len(second)) == ("short", 100, 100)
    assert second.endswith(TRUNCATION_MARKER)


def test_sync_runs_in_the_background_and_reads_only_remembered_sources(agent, logs):
    archive = ArchaeologyIndex(agent.store_path)
    write_session(logs, "first", make_prompt("kafka lag"))
    archive.scan(logs)
    write_session(logs, "second", make_prompt("kafka storm"))
    write_session(agent.store_path.parent / ".claude/projects/shop", "private", make_prompt("kafka secret"))
    with archive.store.acquire_lock():  # Simulates another writer, which blocks the sync.
        first_status = agent.call_tool("sync_sessions")
        assert first_status["status"] == "running"
        assert len(agent.call_tool("search", query="kafka")["hits"]) == 1
        assert agent.call_tool("sync_sessions")["started_at"] == first_status["started_at"]
    status = agent.wait_for_sync()
    assert (status["status"], status["added"], status["corpora"]) == ("done", 1, {"sessions": 2})
    assert len(agent.call_tool("search", query="kafka")["hits"]) == 2


def test_failed_sync_reports_its_cause(agent, logs):
    ArchaeologyIndex(agent.store_path).scan(write_session(logs, "first", make_prompt("kafka lag")))
    write_session(logs, "first", make_prompt("kafka lag"), make_reply("More."))
    (agent.store_path / "lock").unlink(missing_ok=True)
    (agent.store_path / "lock").mkdir()
    agent.call_tool("sync_sessions")
    status = agent.wait_for_sync()
    assert status["status"] == "failed"
    assert "lock" in status["message"]


def test_clusters_are_rebuilt_listed_and_paginated(agent, demo_store):
    assert agent.call_tool("list_clusters")["status"] == "missing"
    clusters = agent.call_tool("recluster", seed=1)["clusters"]
    listing = agent.call_tool("list_clusters", top=1, offset=1)
    assert (listing["clusters"], listing["page"]["next_offset"]) == (clusters[1:2], 2)
    page = agent.call_tool("fetch_cluster", cluster_id=clusters[0]["id"], top=2)
    assert (len(page["members"]), page["page"]["next_offset"]) == (2, 2)
    assert agent.call_tool("get", uri=page["members"][0]["citations"][0])["messages"]
    assert agent.call_tool("fetch_cluster", cluster_id="noise", top=50)["members"]
    assert "no cluster" in agent.get_tool_error("fetch_cluster", cluster_id="nothing")


def test_host_recall_needs_no_store(agent, tmp_path):
    memory, selector = HostMemory(agent.host_memory_directory), Where(tmp_path, ["deploy"])
    memory.add_rule("Deploy only from main.", selector)
    memory.log("todo", "clear the cache", selector)
    (scope,) = agent.call_tool("host_recall", directory=str(tmp_path))["scopes"]
    assert "Deploy only from main." in scope["rules"]
    assert "clear the cache" in scope["log"]
    assert agent.call_tool("host_recall", tags=["deploy"])["scopes"] == [scope]
    assert agent.call_tool("host_recall", directory=str(tmp_path / "child"))["scopes"] == []


@pytest.mark.parametrize(
    ("kind", "query"), [("postmortem", "kafka rebalance"), ("adr", "postgres or redis job queue")]
)
def test_draft_writeup_matches_the_library(agent, demo_store, kind, query):
    draft = agent.call_tool("draft_writeup", query=query, kind=kind)
    assert "archaeology://" in draft["markdown"]
    assert draft["markdown"] == getattr(demo_store, kind)(query).markdown
    assert not agent.call_tool("draft_writeup", query="quokka pangolin", kind=kind)["confident"]


def test_report_matches_the_library_and_is_paginated(agent, demo_store):
    period = {"after": "2026-09-14", "before": "2026-09-25", "project": "ledgerly"}
    assert agent.call_tool("report", **period)["markdown"] == demo_store.report(**period, top=5).markdown
    first_page = agent.call_tool("report", top=20)
    last_page = agent.call_tool("report", top=20, offset=first_page["next_offset"])
    pages = first_page["markdown"].removesuffix(TRUNCATION_MARKER) + last_page["markdown"]
    assert pages == demo_store.report(top=20).markdown
    assert "Nearest: ledgerly" in agent.get_tool_error("report", project="ledgerli")


def test_no_memo_logs_nothing(demo_archive, tmp_path):
    archive = ArchaeologyIndex(shutil.copytree(demo_archive.store.path, tmp_path / "store"))
    with start_server(tmp_path, "--no-memo") as agent:
        assert agent.call_tool("search", query="kafka rebalance")["hits"]
    assert archive.memo().searches == []
