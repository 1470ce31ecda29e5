import json

import pytest

from archaeology.tuning.labels import list_stored_labels
from archaeology.tuning.reports import REPORTS_FILE_NAME, read_reports

OLD_ID, NEW_ID = "claude-code:kafka-old", "claude-code:kafka-new"


@pytest.fixture(autouse=True)
def default_store(paired_archive, monkeypatch, home):
    monkeypatch.setenv("ARCHAEOLOGY_STORE", str(paired_archive.store.path))


def get_relevant_by_query(archive):
    return {label["query"]: label["relevant"] for label in list_stored_labels(archive.store)}


@pytest.mark.parametrize(
    ("user_input", "expected"),
    [
        ("2\n", {"kafka": [OLD_ID]}),
        ("9\n1, 2\n", {"kafka": [NEW_ID, OLD_ID]}),
        (f"{OLD_ID}\n", {"kafka": [OLD_ID]}),
        ("\n", {}),
    ],
)
def test_label_shows_hits_and_records_the_selection(cli, paired_archive, user_input, expected):
    result = cli("label", "-q", "kafka", "--json", input=user_input)
    assert "2. The kafka upgrade hangs" in result.stderr
    assert json.loads(result.stdout)["relevant"] == expected.get("kafka", [])
    assert get_relevant_by_query(paired_archive) == expected


def test_scripted_labels_are_listed_and_evaluated(cli, paired_archive):
    cli("label", "-q", "kafka", "--relevant", NEW_ID)
    assert "in place of" in cli("label", "-q", "kafka", "--relevant", OLD_ID, "--style", "keywords").stdout
    assert OLD_ID in cli("label").stdout
    report = json.loads(cli("evaluate", "--json").stdout)
    assert [report[name] for name in ("queries", "top1", "top5", "mrr")] == [1, 0, 1, 0.5]
    assert (list(report["by_style"]), list(report["by_project"])) == (["keywords"], ["shop"])
    assert list(report["baselines"]) == ["classic", "bm25"]
    assert (report["misses"][0]["expected"], report["misses"][0]["lost_on"]) == (OLD_ID, "recency")


@pytest.mark.parametrize("memo", ["default", "outage"])
def test_opened_hits_are_offered_until_they_are_labelled(cli, paired_archive, memo):
    paired_archive.show(paired_archive.search("kafka", memo=memo)[1].uri, memo=True)
    cli("label", "--candidates", input="n\n")
    assert get_relevant_by_query(paired_archive) == {}
    cli("label", "--candidates", input="y\n")
    assert get_relevant_by_query(paired_archive) == {"kafka": [OLD_ID]}
    assert json.loads(cli("label", "--candidates", "--json").stdout) == []


def test_tune_saves_resets_and_keeps_a_history(cli, paired_archive, make_labels, tmp_path):
    path, shipped_weights = tmp_path / "labels.jsonl", paired_archive.weights
    path.write_text("\n".join(map(json.dumps, [*make_labels("new"), {"query": "x", "relevant": "gone.md"}])))
    assert "gone.md" in cli("tune", path).stdout
    assert paired_archive.weights == shipped_weights
    with (paired_archive.store.path / REPORTS_FILE_NAME).open("a") as history:
        history.write('{"torn')
    report = json.loads(cli("tune", path, "--save", "--json").stdout)
    assert report["unresolved"][0]["name"] == "gone.md"
    assert paired_archive.weights == pytest.approx(report["weights"])
    assert paired_archive.weights["recency"] > shipped_weights["recency"]
    cli("tune", "--reset")
    assert paired_archive.weights == shipped_weights
    rows = [
        (row["command"], row["queries"], row["unscored"], row["saved"])
        for row in read_reports(paired_archive.store)
    ]
    assert rows == [("tune", 12, 1, False), ("tune", 12, 1, True)]


@pytest.mark.parametrize(
    ("arguments", "exit_code", "remedy"),
    [
        (["evaluate"], 2, "archaeology label"),
        (["tune", "absent.csv"], 3, "Check the path"),
        (["tune", "--reset", "--save"], 2, "without"),
        (["label", "-q", "kafka"], 2, "--relevant ID"),
        (["label", "--relevant", OLD_ID], 2, "-q TEXT"),
        (["label", "-q", "kafka", "--relevant", "gone"], 2, "Give a session id"),
        (["label", "-q", "kafka", "--candidates"], 2, "Leave out"),
    ],
)
def test_usage_errors_name_the_remedy(cli, arguments, exit_code, remedy):
    assert remedy in cli(*arguments, exit_code=exit_code).stderr
