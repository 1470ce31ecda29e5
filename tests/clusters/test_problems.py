"""What is clustered, and what a cluster reports: its title, independent sessions and resolution."""

import json
import sqlite3
from contextlib import closing

import msgspec
import pyarrow as pa
import pytest
from builders import make_command, make_prompt, make_tool_call, write_session

from archaeology.artifacts.models import REVERTED, UNCONFIRMED
from archaeology.clusters.duplicates import DuplicateGroup, group_duplicates
from archaeology.clusters.passages import Passage, iter_artifact_passages, select_sessions
from archaeology.clusters.resolution import find_session_outcomes
from archaeology.clusters.terms import extract_terms
from archaeology.clusters.titles import select_title
from archaeology.mcp.results import ClusterSummary

LOCK_ERROR = "error: could not lock /srv/{}/cache.db: <b>wombat</b> daemon holds it"


def make_passage(text="", kind="fix", session="a", timestamp=0, resolved=None):
    return Passage(kind, text, text, f"uri-{timestamp}", session, session, None, timestamp, resolved=resolved)


def make_failure(directory):
    return make_command("make cache", f"Exit code 2\n{LOCK_ERROR.format(directory)}", failed=True)


@pytest.fixture
def scan_lock_errors(archive, logs):
    """A function that clusters a session for each of `outcomes`, which fails twice and passes if true."""

    def scan_sessions(*outcomes):
        for number, is_resolved in enumerate(outcomes):
            steps = [make_prompt(f"go {number}"), make_failure(f"a{number}"), make_failure(f"b{number}")]
            steps += [make_command("make cache", "built")] * is_resolved
            write_session(logs, f"lock-{number}", *steps, day=f"2026-03-0{number + 1}")
        archive.scan(logs)
        return archive.clusters.rebuild()

    return scan_sessions


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ((True, True, True), "resolved"),
        ((False, False, True), "resolved in 1, including the latest"),
        ((True, True, False), "resolved in 2, but not the latest"),
        ((False, False, False), "no resolution recorded"),
    ],
)
def test_recurring_signature_is_a_cluster_with_a_resolution(
    scan_lock_errors, archive, cli, outcomes, expected
):
    (cluster,) = scan_lock_errors(*outcomes).clusters
    assert (cluster.size, cluster.independent_sessions) == (3, 3)
    assert (cluster.resolved, cluster.resolved_sessions) == (outcomes[-1], sum(outcomes))
    assert cluster.title == LOCK_ERROR.format("a0")
    members = archive.clusters.show(cluster.id, sort="date_asc").members
    assert [(member.repeats, member.resolved) for member in members] == [(2, item) for item in outcomes]
    output = cli("clusters", "list", "--store", archive.store.path).stdout
    assert cluster.title in output and f"3 independent sessions · {expected} ·" in output


def test_fork_is_not_an_independent_session(scan_lock_errors, logs):
    history = make_prompt("go 0"), make_failure("a0"), make_failure("b0")
    scan_lock_errors(False, False, False)
    write_session(logs, "fork", *history, make_prompt("again"), make_failure("c"), history="lock-0")
    (cluster,) = scan_lock_errors(False, False, False).clusters
    assert (cluster.size, cluster.sessions, cluster.independent_sessions) == (3, 4, 3)


def test_automated_sessions_and_their_subagents_are_not_selected(archive, logs):
    for name in ("person", "helper", "cron", "cron-helper"):
        write_session(logs, name, make_prompt(f"Work as {name}"))
    archive.scan(logs)
    snapshot = archive.store.get_snapshot()
    sessions = {item.session_id.removeprefix("claude-code:"): item for item in snapshot.sessions}
    sessions["cron"].automated, sessions["cron-helper"].parent_id = True, "claude-code:cron"
    assert set(select_sessions(snapshot)) == {"claude-code:person", "claude-code:helper"}


def test_members_are_failures_notes_and_chat_requests(archive, logs):
    steps = (
        make_prompt("Tidy the wombat changelog"),
        make_command("make", "Exit code 2\ncompiling\nlinker error: libiconv absent", failed=True),
        make_command("ls /srv/x", "Exit code 2\nls: /srv/x: No such file or directory", failed=True),
        make_command("pytest | tail", "E   KeyError: 'private_customer'\n1 failed in 0.1s"),
        make_tool_call(
            "Edit", {"file_path": "a.py"}, "<tool_use_error>String to replace absent", failed=True
        ),
    )
    write_session(logs, "agent", *steps)
    for day in ("2026-04-01", "2026-04-02"):
        write_session(logs, f"chat-{day}", make_prompt("The invoice export drops umlauts"), day=day)
    write_session(logs, "chore", make_prompt("Commit, push and merge the invoice branch into main"))
    (logs / "notes.md").write_text("Wombat backups rotate weekly.")
    archive.scan(logs)
    archive.clusters.rebuild()
    members = archive.clusters.show("noise").members
    assert {(member.kind, member.text, member.repeats) for member in members} == {
        ("request", "The invoice export drops umlauts", 2),
        ("error", "linker error: libiconv absent", 1),
        ("note", "Wombat backups rotate weekly.", 1),
    }
    assert [archive.show(uri).message.text for uri in members[0].citations] == [members[0].text] * 2


def test_only_problems_and_decisions_are_artifact_passages():
    base = dict.fromkeys(("confirmed", "missing", "project", "timestamp", "uri"), None) | {"session_id": "a"}
    rows = [
        {"kind": "fix", "text": "confirmed", "confirmed": True},
        {"kind": "fix", "text": "unconfirmed", "confirmed": False, "missing": UNCONFIRMED},
        {"kind": "fix", "text": "reverted", "confirmed": False, "missing": REVERTED},
        {"kind": "decision", "text": "chosen"},
        {"kind": "command", "text": "make"},
        {"kind": "fix", "text": "automated", "session_id": "b"},
        {"kind": "fix", "text": "the brief"},
    ]
    table = pa.Table.from_pylist([base | row for row in rows])
    passages = iter_artifact_passages(table, {"a": "a"}, {"a": "Follow the brief."})
    assert {passage.text: passage.resolved for passage in passages} == {
        "confirmed": True, "unconfirmed": None, "reverted": False, "chosen": None,
    }  # fmt: skip


def test_last_evidence_of_each_session_is_its_outcome():
    events = [("a", True), ("b", True), ("c", None), ("b", False), ("a", None)]
    passages = [make_passage("", "fix", name, time, resolved) for time, (name, resolved) in enumerate(events)]
    assert find_session_outcomes([*passages, make_passage(kind="decision", session="d")]) == [
        False,
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("O kafka não está pronto para que isso", ["kafka", "pronto"]),
        ("Der Kafka ist nicht mit dem Broker", ["kafka", "broker"]),
        ("Когда уже kafka", ["kafka"]),
        ("the MIT kafka and the war", ["mit", "kafka", "war"]),
    ],
)
def test_function_words_are_removed_only_in_their_language(text, expected):
    assert extract_terms(text) == expected


def test_title_is_a_whole_sentence_without_markup():
    text = "## Kafka\n\nLet me check the kafka rebalance:\n```\nkafka rebalance is logged here\n```\n"
    text += "- The lunch menu was posted late. **A slow poll** triggers the Kafka rebalance. Done."
    groups = group_duplicates([make_passage(text)])
    assert select_title(groups, ["kafka", "rebalance"]) == "A slow poll triggers the Kafka rebalance."


def test_long_title_is_not_cut_inside_an_account_name():
    text = f"Kafka lag {'/volume' * 13}/home/alexandra/logs"
    assert select_title([DuplicateGroup([make_passage(text)], text, ["kafka"])], ["kafka"]) == "Kafka lag…"


def test_analysis_of_an_earlier_version_opens_as_stale(clustered_archive, cli):
    expected_ids = [cluster.id for cluster in clustered_archive.clusters.list().clusters]
    path = clustered_archive.store.derived_directory / "clusters.sqlite"
    with closing(sqlite3.connect(path)) as connection, connection:
        summary = json.loads(connection.execute("select json from summary").fetchone()[0])
        del summary["version"]
        for cluster in (*summary["clusters"], summary["noise"]):
            for name in ("title", "independent_sessions", "resolved", "resolved_sessions"):
                del cluster[name]
        connection.execute("update summary set json = ?", [msgspec.json.encode(summary)])
        connection.execute(
            "update members set json = cast(json_remove(cast(json as text), '$.resolved') as blob)"
        )
    listing = clustered_archive.clusters.list()
    assert (listing.status, listing.stale) == ("ready", True)
    assert [cluster.id for cluster in listing.clusters] == expected_ids
    assert all(cluster.title == cluster.label for cluster in listing.clusters)
    output = cli("clusters", "show", expected_ids[0], "--store", clustered_archive.store.path).stdout
    assert "independent" not in output and "#1" in output


def test_published_title_is_in_a_published_member(demo, tmp_path):
    demo.clusters.rebuild()
    demo.publish(tmp_path / "site", everything=True)
    with closing(sqlite3.connect(tmp_path / "site" / "archaeology.db")) as connection:
        rows = connection.execute(
            "select title, group_concat(text, ' ') from clusters join members on id = cluster_id "
            "where id != 'noise' and independent_sessions > 0 group by id"
        ).fetchall()
    assert rows and all(title.strip("'…") in " ".join(text.replace("**", "").split()) for title, text in rows)


def test_mcp_result_has_the_title_and_resolution(scan_lock_errors):
    (cluster,) = scan_lock_errors(False, True, True).clusters
    summary = ClusterSummary.model_validate(cluster)
    assert (summary.title, summary.independent_sessions) == (cluster.title, 3)
    assert (summary.resolved, summary.resolved_sessions) == (True, 2)
