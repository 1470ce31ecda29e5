import json

import pytest
from builders import make_prompt, write_session

from archaeology import InputError
from archaeology.practice import labelled
from archaeology.tuning.labels import LABELS_FILE_NAME, list_stored_labels, load_labels
from archaeology.tuning.table import signal_table

OLD_ID, NEW_ID = "claude-code:kafka-old", "claude-code:kafka-new"


def test_cell_is_split_at_common_separators(paired_archive):
    cells = [
        f"{OLD_ID};{NEW_ID}",
        "old/kafka-old.jsonl, new\\kafka-new.jsonl",
        "kafka-old.jsonl kafka-new.jsonl",
        f"{OLD_ID} {NEW_ID}",
        f"archaeology://{OLD_ID}/abc\nkafka-new",
        json.dumps([OLD_ID, NEW_ID]),
        str([OLD_ID, NEW_ID]),
    ]
    label_set = load_labels(paired_archive.store, [{"query": cell, "relevant": cell} for cell in cells])
    assert [label.relevant for label in label_set.labels] == [(OLD_ID, NEW_ID)] * len(cells)
    assert label_set.notices == []


def test_unknown_and_ambiguous_names_are_reported_and_not_scored(paired_archive, logs):
    for name in ("one", "two"):
        write_session(logs / name, name, make_prompt(f"Notes, part {name}")).rename(
            logs / name / "notes.jsonl"
        )
    paired_archive.scan(logs)
    names = [[OLD_ID, "gone.md"], "gone.md", "notes.jsonl", "afka-old.jsonl", []]
    labels = [{"query": f"kafka {number}", "relevant": name} for number, name in enumerate(names)]
    result = paired_archive.evaluate(labels)
    assert (result.queries, result.labels.unscored_count) == (1, 4)
    assert [(item.name, item.scored) for item in result.unresolved] == [
        ("gone.md", True),
        *((name, False) for name in ("gone.md", "notes.jsonl", "afka-old.jsonl", "")),
    ]
    assert "'notes.jsonl' is ambiguous" in repr(result)
    assert list(result.to_dict()["unresolved"][0]) == ["place", "query", "name", "reason", "scored"]
    with pytest.warns(UserWarning, match="4 of 5 labels"):
        signal_table(paired_archive.ranker, labels)
    with pytest.raises(InputError, match=r"gone\.md"):
        paired_archive.evaluate(labels[1:])


def test_path_names_a_session_and_the_subagents_in_its_file(paired_archive, logs):
    path = write_session(logs, "parent", make_prompt("Audit the ledger"))
    record = json.loads(path.read_text())
    record |= {
        "uuid": "child",
        "isSidechain": True,
        "agentId": "a1",
        "message": {"role": "user", "content": "Read it"},
    }
    path.write_text(f"{path.read_text()}{json.dumps(record)}\n")
    paired_archive.scan(logs)
    assert paired_archive.label("ledger", "parent.jsonl") == ["claude-code:parent", "claude-code:parent:a1"]


def test_labels_with_the_same_query_share_relevant_sessions(paired_archive):
    result = paired_archive.evaluate([{"query": "kafka", "relevant": name} for name in (OLD_ID, NEW_ID)])
    assert (result.queries, result.top1) == (2, 1)
    assert "repeat a query" in result.notices[1]


def test_relabelling_a_query_replaces_its_label(paired_archive):
    paired_archive.label("kafka", OLD_ID)
    path = paired_archive.store.path / LABELS_FILE_NAME
    path.write_text(path.read_text().rstrip())
    assert paired_archive.label("kafka ", "kafka-new.jsonl", "keywords") == [NEW_ID]
    assert list_stored_labels(paired_archive.store) == [
        {"query": "kafka", "relevant": [NEW_ID], "style": "keywords"}
    ]


@pytest.mark.parametrize(("query", "relevant"), [("kafka", [OLD_ID, "gone"]), ("kafka", []), (" ", OLD_ID)])
def test_invalid_label_is_not_recorded(paired_archive, query, relevant):
    with pytest.raises(InputError):
        paired_archive.label(query, relevant)
    assert list_stored_labels(paired_archive.store) == []


def test_secrets_in_queries_are_neither_stored_nor_reported(paired_archive):
    secret = "ghp" + "_" + "aB3dE6gH9" * 4
    paired_archive.label(f"kafka rejects {secret}", OLD_ID)
    result = paired_archive.evaluate([{"query": f"redis rejects {secret}", "relevant": [OLD_ID, "gone"]}])
    assert len(result.misses) == 1
    assert secret not in (paired_archive.store.path / LABELS_FILE_NAME).read_text() + str(result.to_dict())


def test_labelled_falls_back_to_the_demo_until_the_store_has_labels(paired_archive, capsys):
    fallback_archive, labels = labelled(paired_archive)
    assert fallback_archive is not paired_archive
    assert "archaeology label" in capsys.readouterr().out
    assert len(labelled(fallback_archive)[1]) == len(labels) > 20
    paired_archive.label("kafka", OLD_ID)
    paired_archive.label("restart kafka", NEW_ID)
    returned_archive, labels = labelled(paired_archive)
    assert (returned_archive, list(labels["query"]), capsys.readouterr().out) == (
        paired_archive,
        ["kafka", "restart kafka"],
        "",
    )
