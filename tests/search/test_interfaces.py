import gc
import json
import tempfile

import pytest
from builders import make_prompt, make_reply, write_session
from conftest import DATASETS

from archaeology import ArchaeologyIndex, SearchHit
from archaeology.display import plot_shares

UNTRUSTED_TEXT = "kafka \x1b]0;owned\x07 \x1b[2J \x9b31m <script>alert(1)</script> [bold]x[/bold] \u202e"


def test_a_saved_and_loaded_archive_supports_the_documented_api(tmp_path):
    archive = ArchaeologyIndex()
    archive.scan(DATASETS / "demo")
    archive.save(tmp_path / "sessions.idx")
    archive = ArchaeologyIndex.load(tmp_path / "sessions.idx")
    hits = archive.search("kafka rebalance", top=5, explain=True, exclude=("sidekiq",))
    assert hits.confident is True
    assert isinstance(hits[0], SearchHit)
    assert hits.frame["session_id"].tolist() == [hit.session_id for hit in hits]
    assert hits.frame.filter(like="share_").sum(axis=1).tolist() == pytest.approx([hit.score for hit in hits])
    assert "kafka" in " ".join(hits[0].matches).lower()
    assert hits[0].matches[0].strip("…") in archive.show(hits[0].uri).message.text
    assert list(archive.signals("kafka rebalance").columns) == list(hits[0].explanation)
    assert len(archive.sessions) == archive.sql("select count(distinct session_id) n from messages")["n"][0]
    assert archive.search("kafka")[0].explanation is None


def test_a_temporary_store_is_deleted_with_its_last_hit(logs):
    write_session(logs, "only", make_prompt("kafka rebalance"))
    archive = ArchaeologyIndex()
    archive.scan(logs)
    store_directory, hit = archive.store.path, archive.search("kafka")[0]
    del archive
    gc.collect()
    assert "kafka" in hit.extraction
    del hit
    gc.collect()
    assert not store_directory.exists()


def test_dig_in_a_directory_leaves_no_files(cli, logs, home, tmp_path, monkeypatch):
    write_session(logs, "only", make_prompt("kafka rebalance"))
    monkeypatch.setattr(tempfile, "tempdir", str(home))
    result = json.loads(cli("dig", logs, "-q", "kafka", "--json").stdout)
    assert [hit["session_id"] for hit in result["hits"]] == ["claude-code:only"]
    gc.collect()
    assert list(home.iterdir()) == []


def test_dig_refreshes_the_store_and_query_does_not(cli, archive, logs):
    archive.scan(logs)
    write_session(logs, "late", make_prompt("kafka rebalance"))
    arguments = ("--store", archive.store.path, "-q", "kafka")
    assert "Nothing matches" in cli("query", *arguments).stdout
    assert "archaeology://claude-code:late/" in cli("dig", *arguments).stdout


def test_json_output_has_the_documented_fields(cli, demo):
    result = json.loads(cli("query", demo.store.path, "-q", "kafka rebalance", "-n", 2, "--json").stdout)
    assert (result["query"], result["confident"], len(result["hits"])) == ("kafka rebalance", True, 2)
    expected_fields = {
        "path",
        "session_id",
        "uri",
        "score",
        "explanation",
        "matches",
        "extraction",
        "artifacts",
        "mtime",
    }
    assert expected_fields <= result["hits"][0].keys()


def test_query_prints_title_project_date_lines_evidence_and_code(cli, archive, logs):
    write_session(
        logs, "only", make_prompt("Kafka is slow"), make_reply("For kafka:\n```\nlinger_ms = 5\n```")
    )
    archive.scan(logs)
    output = cli("query", archive.store.path, "-q", "kafka", "--explain", "--extract", "code").stdout
    for expected in (
        "1. Kafka is slow",
        "shop · 2026-03-0",
        "user: Kafka",
        "code at the match",
        "linger_ms = 5",
    ):
        assert expected in output


@pytest.mark.parametrize(
    ("arguments", "exit_code"),
    [
        (["-q", "zzzz"], 0),
        ([], 2),
        (["-q", "x", "-n", "0"], 2),
        (["-q", "x", "--after", "03/04/2026"], 2),
        (["-q", "x", "--preset", "nope"], 2),
        (["-q", "x", "--store", "elsewhere"], 2),
    ],
)
def test_query_exits_with_the_documented_code_and_no_traceback(cli, demo, arguments, exit_code):
    assert "Traceback" not in cli("query", demo.store.path, *arguments, exit_code=exit_code).output


def test_a_missing_store_or_directory_is_an_io_error(cli, tmp_path):
    assert "archaeology index" in cli("query", "-q", "x", exit_code=3).stderr
    assert "absent" in cli("dig", tmp_path / "absent", "-q", "x", exit_code=3).stderr


@pytest.mark.parametrize("flags", [["--extract", "all"], ["--extract", "code"], ["--json"]])
def test_control_characters_are_stripped_from_terminal_output(cli, archive, logs, flags):
    write_session(logs, "only", make_prompt(UNTRUSTED_TEXT), make_reply(f"```\n{UNTRUSTED_TEXT}\n```"))
    archive.scan(logs)
    output = cli("query", archive.store.path, "-q", "kafka", *flags).stdout
    assert "owned" in output
    assert not set(output) & set("\x1b\x07\x9b\u202e")


def test_jupyter_output_is_highlighted_and_escaped(archive, logs):
    write_session(logs, "only", make_prompt(UNTRUSTED_TEXT + " $a_$"))
    archive.scan(logs)
    hits = archive.search("kafka", explain=True)
    assert "<mark>kafka</mark>" in hits._repr_html_()
    assert "<script>" not in hits._repr_html_() + hits[0]._repr_html_()
    axes = plot_shares(hits)
    axes.figure.canvas.draw()
    assert sum(bar.get_width() for bar in axes.patches) == pytest.approx(hits[0].score)


def test_a_hit_keeps_its_lines_when_its_session_is_rewritten(archive, logs):
    write_session(logs, "only", make_prompt("kafka rebalance"))
    archive.scan(logs)
    hit = archive.search("kafka")[0]
    write_session(logs, "only", make_prompt("something else"), make_reply("and more"), history="new")
    archive.scan(logs)
    assert hit.matches == [archive.show(hit.uri).message.text] == ["kafka rebalance"]
