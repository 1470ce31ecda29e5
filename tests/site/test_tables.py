import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from builders import make_prompt, make_reply, write_session

from archaeology.publishing.database import load_datasette_metadata
from archaeology.publishing.live import LiveTables
from archaeology.store.store import Store

DATABASE_METADATA = load_datasette_metadata()["databases"]["archaeology"]
QUOKKA_MESSAGES = (
    make_prompt("Why does the quokka importer hang?"),
    make_reply("We decided to use zebrafish because it streams."),
)


def fetch_rows(site, table, **arguments):
    return site.get(f"/archaeology/{table}.json", params={"_shape": "array", **arguments}).json()


def test_every_table_is_described_and_every_table_and_query_opens(serve, demo):
    site = serve(demo)
    site.get("/-/dig", params={"q": "kafka"})
    listing = site.get("/archaeology.json").json()
    visible_tables = {table["name"] for table in listing["tables"] if not table["hidden"]} | {"signals"}
    assert visible_tables == set(DATABASE_METADATA["tables"]) - {"messages", "work_digests"}
    assert all(DATABASE_METADATA["tables"][name]["description"] for name in visible_tables)
    for name in (*visible_tables, *DATABASE_METADATA["queries"]):
        assert (name, site.get(f"/archaeology/{name}").status_code) == (name, 200)
    artifacts = demo.artifacts
    assert len(fetch_rows(site, "dead_ends_by_project")) == (artifacts["kind"] == "rejection").sum() > 0
    assert (
        len(fetch_rows(site, "unconfirmed_fixes"))
        == len(artifacts.query("kind == 'fix' and confirmed != True"))
        > 0
    )


def test_tables_reflect_store_changes_without_a_restart(serve, cli, archive, logs):
    site = serve(archive)
    assert fetch_rows(site, "sessions") == []
    write_session(logs, "quokka", *QUOKKA_MESSAGES)
    archive.scan(logs)
    assert "claude-code:quokka" in site.get("/-/dig?q=quokka").text
    assert [row["session_id"] for row in fetch_rows(site, "sessions", _search="importers")] == [
        "claude-code:quokka"
    ]
    assert [row["query"] for row in fetch_rows(site, "searches")] == ["quokka"]
    (hit,) = fetch_rows(site, "hits")
    assert sum(row["share"] for row in fetch_rows(site, "signals")) == pytest.approx(hit["score"], abs=1e-4)
    archive.label("quokka", "claude-code:quokka")
    cli("evaluate", "--store", archive.store.path)
    assert [row["session_id"] for row in fetch_rows(site, "labels")] == ["claude-code:quokka"]
    assert [row["top1"] for row in fetch_rows(site, "tuning_reports")] == [1]


def test_rebuild_replaces_the_cluster_tables(serve, demo):
    site = serve(demo)
    old_rows = fetch_rows(site, "clusters")
    listing = demo.clusters.rebuild(min_cluster_size=15)
    new_ids = {row["id"] for row in fetch_rows(site, "clusters")}
    assert new_ids == {"noise", *(cluster.id for cluster in listing.clusters)}
    assert len(new_ids) < len(old_rows)


def test_forget_removes_a_session_from_the_running_site_and_every_file(serve, demo, logs):
    write_session(logs, "gone", *QUOKKA_MESSAGES)
    demo.scan(logs)
    site = serve(demo)
    pages = (
        "/-/dig?q=importer+hang",
        "/-/session/claude-code:gone",
        "/archaeology/sessions?_search=importer",
    )
    assert all("quokka" in site.get(page).text for page in pages)
    demo.forget(sessions="claude-code:gone")
    assert not any("quokka" in site.get(page).text for page in pages)
    assert len(fetch_rows(site, "sessions", _size="max")) == len(demo.sessions)
    files = [path for path in demo.store.path.rglob("*") if path.is_file()]
    assert any(path.suffix == ".db" for path in files)
    assert [path for path in files if re.search(b"quokka|zebrafish", path.read_bytes())] == []


def test_database_is_reused_while_current_and_rebuilt_when_damaged(demo):
    fingerprint = LiveTables(demo.store, demo.store).refresh()
    tables = LiveTables(demo.store, demo.store)
    assert tables.refresh() == fingerprint
    tables.path.write_bytes(tables.path.read_bytes()[:9000])
    tables.refresh()
    assert tables.connect().execute("select count(*) from sessions").fetchone() == (len(demo.sessions),)


def test_read_only_store_is_served_without_writes_or_label_buttons(serve, demo, archive, logs, monkeypatch):
    write_session(logs, "quokka", *QUOKKA_MESSAGES)
    archive.scan(logs)
    assert "This is the one" in serve(archive).get("/-/dig?q=quokka").text
    monkeypatch.setattr(Store, "writable", property(lambda store: store.path != demo.store.path))
    site = serve(demo)
    assert "This is the one" not in site.get("/-/dig?q=kafka").raise_for_status().text
    assert len(fetch_rows(site, "sessions", _size="max")) == len(demo.sessions)
    assert not list(demo.store.path.rglob("*.db"))


def test_concurrent_searches_succeed_while_another_process_indexes(demo, logs):
    for number in range(20):
        write_session(
            logs, f"quokka-{number}", make_prompt(f"quokka importer number {number}"), QUOKKA_MESSAGES[1]
        )
    command, store = Path(sys.executable).with_name("archaeology"), ("--store", demo.store.path)
    with subprocess.Popen(
        [command, "serve", "--port", "0", *store], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+/-/dig", server.stdout.readline())[0]
            indexing = subprocess.Popen([command, "index", logs, *store], stdout=subprocess.DEVNULL)
            with httpx.Client(trust_env=False, timeout=60) as site, ThreadPoolExecutor(20) as pool:
                statuses = set()
                while indexing.poll() is None:
                    pages = pool.map(site.get, [f"{url}?q=kafka+quokka&top=2"] * 20)
                    statuses |= {page.status_code for page in pages}
                assert (statuses, indexing.returncode) == ({200}, 0)
                assert "claude-code:quokka" in site.get(f"{url}?q=quokka").text
        finally:
            server.terminate()
    assert server.returncode == 0


def test_serve_reports_a_busy_port_and_an_invalid_memo_name(cli, demo):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        result = cli("serve", "--port", port, "--store", demo.store.path, exit_code=3)
    assert f"Port {port} is already in use" in result.output
    assert (
        "memo cannot be named"
        in cli("serve", "--memo", "../x", "--store", demo.store.path, exit_code=2).output
    )
