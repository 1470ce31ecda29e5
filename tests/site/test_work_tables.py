"""The work tables, on the live site and in a publication."""

import csv
import io
import re
import sqlite3
import threading
from contextlib import closing

import pytest
from archives import find_word_occurrences
from builders import make_command, make_edit, make_prompt, make_reply, write_session

from archaeology.artifacts import listing
from archaeology.events import WORK_TABLE_NAMES
from archaeology.publishing import live, work_tables
from archaeology.site.server import SiteServer
from archaeology.store.store import Store

PRICES = "[model-x]\ninput = 100_000\noutput = 0"  # $1 for each call that the builders make.


def write_work_session(logs, name, word="quokka", **options):
    """Write a session with a row in each work table. All its transcript text contains `word`."""
    write_session(
        logs,
        name,
        make_prompt("Tidy the cart."),
        make_command(f"make {word}", f"ValueError: bad {word} in /home/ada/app.py", failed=True),
        make_edit(f"/srv/code/{options.get('project', 'shop')}/cart.py", f"{word} = 1", f"{word} = 2"),
        make_reply("Done."),
        make_prompt(f"No, that's wrong. Undo that, I told you not to touch the {word}. <script>x</script>"),
        make_reply("You're right, sorry."),
        make_command(f"git commit -m '=Add {word}'", f"[main abc1234] =Add {word}\n 1 file changed"),
        **options,
    )


def fetch_rows(site, name, **arguments):
    parameters = {"_shape": "array", "_size": "max", **arguments}
    return site.get(f"/archaeology/{name}.json", params=parameters).raise_for_status().json()


def read_tables(database_path):
    with closing(sqlite3.connect(database_path)) as connection:
        connection.row_factory = lambda cursor, row: dict(sqlite3.Row(cursor, row))
        return {
            name: connection.execute(f"select * from {name} order by session_id, seq").fetchall()
            for name in WORK_TABLE_NAMES
        }


@pytest.fixture
def work_archive(archive, logs):
    write_work_session(logs, "a")
    write_work_session(logs, "b", "wombat", project="bank", day="2026-03-02")
    archive.scan(logs)
    return archive


def test_site_has_the_rows_and_columns_of_sql_and_links_each_citation(serve, work_archive):
    site = serve(work_archive)
    for name in WORK_TABLE_NAMES:
        expected = list(work_archive.iter_sql_rows(f"from {name} order by session_id, seq"))
        for row in expected:
            row["timestamp"] = f"{row['timestamp']:%Y-%m-%dT%H:%M:%SZ}"
        rows = fetch_rows(site, name, _sort="rowid")
        assert [{key: row[key] for key in row if key != "rowid"} for row in rows] == expected != []
        citation_count = sum(
            str(value).startswith("archaeology://") for row in rows for value in row.values()
        )
        links = re.findall(r'href="([^"]+)">open<', site.get(f"/archaeology/{name}").text)
        assert (len(links), site.get(links[0]).status_code) == (citation_count, 200)


def test_session_text_is_neither_markup_nor_a_formula(serve, work_archive):
    site = serve(work_archive)
    assert "&lt;script&gt;x" in site.get("/archaeology/user_corrections").text
    rows = csv.DictReader(io.StringIO(site.get("/archaeology/commits.csv").text))
    assert {row["subject"] for row in rows} == {"'=Add quokka", "'=Add wombat"}


def test_canned_queries_of_cost_files_and_commits(serve, work_archive):
    site = serve(work_archive)

    def fetch_values(name, columns, **arguments):
        return [tuple(row[key] for key in columns.split()) for row in fetch_rows(site, name, **arguments)]

    cost_query = ("cost_by_project_and_model", "project cost_usd unpriced_calls")
    assert set(fetch_values(*cost_query)) == {("bank", None, 5), ("shop", None, 5)}
    (work_archive.path / "prices.toml").write_text(PRICES)
    assert fetch_values(*cost_query, after="2026-03-02") == [("bank", 5, 0)]
    assert fetch_values("most_edited_files", "file edits", project="Shop") == [("cart.py", 1)]
    for sha, expected in (
        ("abc12", [("bank",), ("shop",)]),
        ("ABC1234" + "0" * 33, [("bank",), ("shop",)]),
        ("bc", []),
    ):
        assert fetch_values("find_commits", "project", sha=sha) == expected


def test_invalid_prices_are_reported_until_corrected_and_search_still_works(serve, work_archive):
    (work_archive.path / "prices.toml").write_text("[model-x")
    site = serve(work_archive)
    response = site.get("/archaeology/usage")
    assert (response.status_code, "prices.toml is not valid" in response.text) == (400, True)
    assert site.get("/-/dig?q=cart").status_code == 200
    (work_archive.path / "prices.toml").write_text(PRICES)
    assert {row["cost_usd"] for row in fetch_rows(site, "usage")} == {1}


def test_recurring_errors_ignore_differing_numbers_and_cite_a_resolution(serve, archive, logs):
    for port, day in ((80, "2026-03-01"), (443, "2026-03-02")):
        error = f"OSError: port {port} is already in use"
        failure = make_command("pytest", f"{error}\n1 failed", failed=True)
        repair = (make_edit("app.py", "reuse = False", "reuse = True"), make_command("pytest", "1 passed"))
        reply = make_reply("Fixed the port error by setting `reuse`, because the old socket lingered.")
        steps = (make_prompt(f"The server fails with {error}"), failure, *repair, reply)
        write_session(logs, f"port-{port}", *steps[: None if port == 80 else 2], day=day)
    archive.scan(logs)
    site = serve(archive)
    (recurring,) = fetch_rows(site, "recurring_errors")
    assert (recurring["error"], recurring["sessions"]) == (*set(archive.errors["signature"]), 2)
    assert "443" in archive.show(recurring["uri"]).message.text
    assert archive.show(recurring["resolution_uri"]).message.text == "1 passed"
    (fix,) = fetch_rows(site, "artifacts", kind="fix")
    assert re.fullmatch(r"OSError: port \D+ is already in use", fix["error"])


def test_refresh_reads_only_changed_sessions_and_equals_a_new_build(work_archive, logs, monkeypatch):
    tables, read_ids = work_archive.open_site_tables(), set()
    tables.refresh()
    write_work_session(logs, "c", "numbat")
    work_archive.scan(logs)
    iter_table_rows = work_tables._iter_table_rows
    monkeypatch.setattr(
        work_tables,
        "_iter_table_rows",
        lambda *values: read_ids.update(values[-1]) or iter_table_rows(*values),
    )
    tables.refresh()
    assert read_ids == {"claude-code:c"}
    assert tables.connect().execute("select count(*) from commits_fts('add')").fetchone() == (3,)
    refreshed = read_tables(tables.path)
    tables.path.unlink()
    tables.refresh()
    assert read_tables(tables.path) == refreshed


def test_forget_erases_the_rows_from_the_running_site(serve, work_archive):
    site = serve(work_archive)
    assert len(fetch_rows(site, "commits", _search="quokka")) == 1
    work_archive.forget(sessions="claude-code:a")
    for name in WORK_TABLE_NAMES:
        assert {row["session_id"] for row in fetch_rows(site, name)} == {"claude-code:b"}
    assert find_word_occurrences(work_archive, "quokka") == []


def test_start_does_not_wait_for_the_work_tables(work_archive, monkeypatch):
    started, released = threading.Event(), threading.Event()
    monkeypatch.setattr("archaeology.site.server.TABLE_BUILD_TIMEOUT_SECONDS", None)
    timeouts = []
    monkeypatch.setattr(
        live, "write_work_tables", lambda *_: (started.set(), timeouts.append(released.wait(30)))
    )
    server = SiteServer(work_archive, 0, None)
    server.warm_caches(lambda *_: None)
    assert started.wait(30)
    assert timeouts == []
    released.set()
    server._tables.refresh()
    server._listener.close()


def test_publication_without_transcripts_has_the_selected_rows_without_their_text(
    work_archive, tmp_path, monkeypatch
):
    monkeypatch.setattr(listing, "MIN_LISTED_SCORE", 2)  # An error that an artifact quotes is public anyway.
    database_path = work_archive.publish(tmp_path / "site", project="shop").database
    tables = read_tables(database_path)
    assert all({row["session_id"] for row in rows} == {"claude-code:a"} for rows in tables.values())
    assert (tables["commits"][0]["sha"], tables["edits"][0]["file"]) == ("abc1234", "cart.py")
    assert not re.search("quokka|wombat|bank", str(tables))
    assert not re.search(b"wombat|bank", database_path.read_bytes())


def test_publication_without_transcripts_keeps_an_error_that_an_artifact_quotes(archive, logs, tmp_path):
    error = "OSError: port 80 is already in use"
    write_session(
        logs,
        "a",
        make_prompt(f"The server fails with {error}"),
        make_command("pytest", error, failed=True),
        make_edit("app.py", "reuse = False", "reuse = True"),
        make_command("pytest", "1 passed"),
        make_reply("Fixed the port error by setting `reuse`, because the old socket lingered."),
    )
    write_session(
        logs, "b", make_prompt("Serve."), make_command("./run", error.replace("80", "81"), failed=True)
    )
    archive.scan(logs)
    (signature,) = set(archive.errors["signature"])
    rows = read_tables(archive.publish(tmp_path / "site", everything=True).database)["errors"]
    assert [(row["message"], row["signature"], row["command"]) for row in rows] == [
        (error, signature, None),
        (None, signature, None),
    ]


def test_publication_with_transcripts_is_sanitized_and_needs_no_writable_store(
    work_archive, tmp_path, monkeypatch
):
    monkeypatch.setattr(Store, "writable", property(lambda store: store.path != work_archive.path))
    tables = read_tables(work_archive.publish(tmp_path / "site", project="shop", transcripts=True).database)
    assert tables["errors"][0]["message"] == "ValueError: bad quokka in ~/app.py"
    assert tables["commits"][0]["subject"] == "'=Add quokka"
    assert "+quokka = 2" in tables["edits"][0]["patch"]
    assert not list(work_archive.path.rglob("usage.parquet"))
