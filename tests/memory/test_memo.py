import inspect
import json
import os
import subprocess
import sys
from annotationlib import Format
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest
from builders import make_prompt, make_reply, write_session

from archaeology.errors import InputError
from archaeology.filters import FILTER_OPTIONS, NO_FILTERS, SearchFilters
from archaeology.memory.memo import read_all_searches
from archaeology.store.store import Store

KAFKA, REDIS = "claude-code:kafka", "claude-code:redis"
ANSWER = "Raise the zanzibar limit."


@pytest.fixture
def archive(archive, logs, monkeypatch):
    write_session(logs, "kafka", make_prompt("kafka consumer rebalance loop"), make_reply(ANSWER))
    write_session(
        logs, "redis", make_prompt("redis eviction loop"), make_reply("Set maxmemory."), project="cache"
    )
    archive.scan(logs)
    monkeypatch.setenv("ARCHAEOLOGY_STORE", str(archive.store.path))
    return archive


def test_search_is_logged_with_results_but_no_transcript_text(archive, cli):
    cli("query", "-q", "kafka", "-n", 3, "--project", "Shop")
    (search,) = archive.memo().searches
    assert (search.number, search.query, search.limit) == (1, "kafka", 3)
    assert (search.filters, search.session_ids) == ({"project": ["shop"]}, [KAFKA])
    assert sum(search.results[0].shares.values()) == pytest.approx(search.results[0].score, abs=1e-4)
    logged_text = archive.memo().path.read_text() + cli("memo", "log").stdout
    assert "rebalance" not in logged_text
    assert "zanzibar" not in logged_text


def test_only_store_searches_with_a_memo_are_logged(archive, cli, logs):
    cli("query", "-q", "kafka", "--no-memo")
    cli("dig", logs, "-q", "kafka")
    archive.search("kafka")
    cli("memo", "check", "-q", "kafka")
    assert read_all_searches(archive.store) == []
    cli("dig", "-q", "kafka", "--memo", "Outage")
    assert [search.memo for search in read_all_searches(archive.store)] == ["outage"]
    assert "No searches" in cli("memo", "log").stdout


@pytest.mark.parametrize("name", ["../up", "a/b", "a\\b", "/abs", "..", ".hidden", "x" * 300, "a\n", ""])
def test_memo_name_rejects_path_traversal(archive, name):
    with pytest.raises(InputError, match="cannot be named"):
        archive.memo(name)


def test_secrets_in_the_query_and_filters_are_masked(archive):
    token = "gh" + "p_" + "a1B2" * 9
    token_with_escape = token[:4] + "\x1b[0m" + token[4:]
    archive.search(f"kafka {token} {token_with_escape} \ud800", exclude=[token], memo="default")
    assert token[4:] not in archive.memo().path.read_text()
    assert archive.memo().diff(1).unchanged == [KAFKA]


def test_log_has_a_row_for_each_search_and_lists_a_session_once(archive, cli):
    cli("query", "-q", "kafka | <b>\nrebalance")
    cli("query", "-q", "loop")
    cli("show", KAFKA)
    table, reviewed = cli("memo", "log").stdout.split("## Sessions already reviewed")
    assert "| kafka \\| &lt;b> rebalance |" in table
    assert reviewed.count(KAFKA) == reviewed.count(REDIS) == reviewed.count("opened") == 1
    report = json.loads(cli("memo", "log", "--json").stdout)
    assert [search["opened"] for search in report["searches"]] == [[], [KAFKA]]
    assert report["reviewed"][0]["searches"] == [1, 2]
    assert archive.memo().log().frame.loc[2, "opened"] == [KAFKA]


def test_opened_session_is_recorded_on_the_latest_search_that_returned_it(archive, cli):
    archive.search("kafka", memo="one")
    hit = archive.search("rebalance", memo="two")[0]
    archive.search("redis", memo="one")
    cli("show", hit.uri)
    cli("show", hit.uri)
    cli("show", REDIS, "--no-memo")
    assert [search.opened for search in read_all_searches(archive.store)] == [[], [KAFKA], []]
    (candidate,) = archive.memo("two").label_candidates()
    assert (candidate.query, candidate.session_ids) == ("rebalance", [KAFKA])


def test_forgotten_session_is_not_a_label_candidate(archive, logs):
    (logs / "note.md").write_text("Feed the quokka.")
    archive.scan()
    archive.show(archive.search("quokka", memo="default")[0].uri, memo=True)
    archive.forget(sessions="note.md")
    assert archive.memo().label_candidates() == []
    assert "no longer in the store" in archive.memo().log().markdown


@pytest.mark.parametrize(
    ("query", "filters", "verdict"),
    [
        ("Timeouts in the LOOPS: Kafka consumers rebalance?", {}, "near-duplicate"),
        ("kafka consumer rebalance loop", {}, "near-duplicate"),
        ("kafka consumer rebalance loop storm", {}, "near-duplicate"),
        ("kafka consumer rebalance loop timeout", {"dedup": True, "project": ()}, "near-duplicate"),
        ("kafka consumer rebalance loop timeout", {"project": "shop"}, "partial"),
        ("kafka consumer rebalance", {}, "partial"),
        ("kafka", {}, "partial"),
        ("the nginx certificate", {}, "novel"),
    ],
)
def test_verdict_depends_on_term_overlap_and_filters(archive, query, filters, verdict):
    archive.search("the kafka consumer rebalance loop timeout", memo="default")
    check = archive.memo().check(query, **filters)
    assert check.verdict == verdict
    assert [overlap.search.number for overlap in check.earlier] == ([] if verdict == "novel" else [1])
    assert (KAFKA in str(check)) == (verdict == "near-duplicate")


def test_partial_verdict_lists_each_search_once_and_the_new_words(archive, cli):
    for query in ("kafka lag", "redis eviction", "kafka lag", "nginx"):
        archive.search(query, memo="default")
    report = json.loads(cli("memo", "check", "-q", "kafka redis outage", "--json").stdout)
    assert (report["verdict"], report["new_words"]) == ("partial", ["outage"])
    assert sorted(overlap["search"]["number"] for overlap in report["earlier"]) == [2, 3]
    assert "no words" in cli("memo", "check", "-q", "?!", exit_code=2).stderr


def test_python_and_cli_filters_compare_equal(archive, cli):
    archive.search("kafka", after=date(2026, 1, 5), project=["b", "Shop"], exclude="Redis", memo="default")
    arguments = ("--after", "5 Jan 2026", "--project", "shop", "--project", "B", "--not", "redis")
    assert cli("memo", "check", "-q", "kafka", *arguments).stdout.startswith("near-duplicate")


def test_diff_replays_the_filters_and_updates_the_entry(archive, cli, logs):
    cli("query", "-q", "loop", "--project", "shop", "--not", "nginx", "--after", "2026-01-01", "--dedup")
    write_session(logs, "new", make_prompt("an endless loop"))
    write_session(
        logs,
        "kafka",
        make_prompt("kafka consumer rebalance loop"),
        make_reply(ANSWER),
        make_prompt("Blame nginx."),
    )
    archive.scan()
    report = json.loads(cli("memo", "diff", 1, "--json").stdout)
    assert (report["entered"], report["dropped"]) == (["claude-code:new"], [KAFKA])
    (search,) = archive.memo().searches
    assert search.session_ids == ["claude-code:new"]
    assert "0 entered, 0 dropped, 1 unchanged" in cli("memo", "diff", 1).stdout
    for number in (0, 2):
        assert f"no search {number}" in cli("memo", "diff", number, exit_code=2).stderr


def test_diff_replays_an_empty_session_filter(archive):
    archive.search("kafka", sessions=[], memo="default")
    assert archive.memo().diff(1).entered == []


def test_damaged_lines_are_skipped_and_counted(archive):
    memo = archive.memo()
    archive.search("kafka", memo="default")
    valid_line = memo.path.read_bytes()
    memo.path.write_bytes(valid_line + b"\xff\n[1]\n" + valid_line[:-30])
    archive.show(KAFKA, memo=True)
    archive.search("redis", memo="default")
    assert [(search.query, search.opened) for search in memo.searches] == [("kafka", [KAFKA]), ("redis", [])]
    assert "Damaged lines skipped: 3" in memo.log().markdown


def test_memo_with_a_bom_and_crlf_is_read_unchanged(archive):
    memo = archive.memo()
    archive.search("kafka", memo="default")
    expected = memo.searches
    memo.path.write_bytes(b"\xef\xbb\xbf" + memo.path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert memo.searches == expected != []


@pytest.mark.skipif(not os.path.lexists("/dev/full"), reason="needs a device that is always full")
def test_full_disk_does_not_fail_the_search(archive):
    archive.memo().path.parent.mkdir()
    archive.memo().path.symlink_to("/dev/full")
    assert archive.search("kafka", memo="default")[0].session_id == KAFKA


def test_read_only_store_is_searched_without_logging(archive, cli, monkeypatch):
    archive.search("kafka", memo="default")
    expected = archive.memo().path.read_bytes()
    monkeypatch.setattr(Store, "writable", False)
    assert KAFKA in cli("query", "-q", "kafka").stdout
    cli("show", KAFKA)
    assert "cannot be written" in cli("memo", "diff", 1).stdout
    assert archive.memo().path.read_bytes() == expected


def test_concurrent_writers_neither_interleave_nor_take_the_store_lock(archive):
    script = (
        "import sys; from archaeology import ArchaeologyIndex\n"
        "from archaeology.filters import NO_FILTERS\n"
        "memo = ArchaeologyIndex(sys.argv[1]).memo()\n"
        "for _ in range(200): memo.record_search('word ' * 1000, NO_FILTERS, 5, [])"
    )
    with archive.store.acquire_lock(), ThreadPoolExecutor(4) as pool:
        processes = [subprocess.Popen([sys.executable, "-c", script, archive.store.path]) for _ in range(2)]
        list(
            pool.map(
                lambda number: archive.memo().record_search(f"query {number}", NO_FILTERS, 5, []), range(200)
            )
        )
        assert [process.wait(60) for process in processes] == [0, 0]
    assert [search.number for search in archive.memo().searches] == list(range(1, 601))


def test_check_has_a_keyword_for_every_filter(archive):
    expected = {"query", *FILTER_OPTIONS, "dedup", "dedup_threshold", "keep_variants"}
    signature = inspect.signature(archive.memo().check, annotation_format=Format.STRING)
    assert set(signature.parameters) == expected


# Every option, as the released version logged it.
RELEASED_FILTERS = {
    "after": "2020-01-05",
    "before": "2099-01-01",
    "corpus": ["Work", "default"],
    "dedup": True,
    "dedup_threshold": 0.0,
    "exclude": ["useEffect"],
    "keep_variants": True,
    "kind": ["fix"],
    "preset": "stable",
    "project": ["/w/blog", "shop"],
    "require_all": True,
    "sessions": [],
    "source": ["claude-code"],
    "weights": {"recency": 1.0},
}


def test_filters_are_logged_in_the_released_format(archive):
    arguments = {"after": "5 Jan 2020", "project": ["Shop", "/w/Blog/"], "source": "Claude-Code"}
    filters = SearchFilters.from_arguments(RELEASED_FILTERS | arguments)
    memo = archive.memo()
    memo.record_search("kafka", filters, 5, [], dedup_threshold=0, keep_variants=True)
    memo.record_search("kafka", SearchFilters(preset="", weights={}), 5, [], keep_variants=True)
    logged = [json.dumps(json.loads(line)["filters"]) for line in memo.path.read_text().splitlines()]
    assert logged == [json.dumps(RELEASED_FILTERS), "{}"]
    assert memo.check("kafka", **RELEASED_FILTERS | arguments).earlier[0].search.number == 1


def test_memo_from_the_released_version_is_read_checked_and_diffed(archive):
    filters = {"dedup": True, "dedup_threshold": 0.85, "exclude": ["Nginx"], "project": ["cache", "shop"]}
    result = {"session_id": REDIS, "score": 0.5, "shares": {"recency": 0.5}}
    events = [
        {"event": "searched", "query": "loop", "filters": filters, "limit": 5, "results": []},
        {"event": "rerun", "results": [result]},
        {"event": "opened", "session_id": REDIS},
    ]
    common_fields = {"search": "0123456789abcdef", "time": "2026-05-08T09:00:00Z"}
    memo = archive.memo()
    memo.path.parent.mkdir()
    memo.path.write_text("".join(json.dumps(event | common_fields) + "\n" for event in events))
    (search,) = memo.searches
    assert (search.session_ids, search.opened) == ([REDIS], [REDIS])
    assert search.filter_summary == "dedup; dedup_threshold: 0.85; exclude: Nginx; project: cache, shop"
    assert memo.check("loops", project=["Shop", "cache"], exclude="nginx").verdict == "near-duplicate"
    diff = memo.diff(1)
    assert (diff.entered, diff.unchanged) == ([KAFKA], [REDIS])
