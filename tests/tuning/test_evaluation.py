import os

import pytest

from archaeology import ArchaeologyIndex, InputError
from archaeology.demo import DEMO_LABELS
from archaeology.tuning import studies
from archaeology.tuning.labels import load_labels, read_labels
from archaeology.tuning.reports import read_reports


def is_old_session(candidates):
    return candidates["path"].str.contains(r"old\.jsonl")


@pytest.mark.parametrize(
    "filters",
    [{}, {"preset": "classic"}, {"preset": "stable", "project": "ledgerly"}, {"weights": {"code": 1}}],
)
def test_ranks_match_search_results(demo, filters):
    labels = [vars(label) for label in read_labels(demo.store, DEMO_LABELS)[::6]]
    result = demo.evaluate(labels, **filters)
    resolved_labels = load_labels(demo.store, labels).labels
    assert len(resolved_labels) == len(labels) > 10
    for label, rank in zip(resolved_labels, result.rankings["current"]["rank"], strict=True):
        hits = demo.search(label.query, top=5, **filters)
        relevant_ranks = [number for number, hit in enumerate(hits, 1) if hit.session_id in label.relevant]
        assert min(rank, 6) == min(relevant_ranks, default=6), label.query


def test_query_without_candidates_is_a_miss(paired_archive):
    result = paired_archive.evaluate(
        [{"query": text, "relevant": "kafka-new"} for text in ("kafka", "zzzqqq", "?")]
    )
    assert (result.queries, result.top1, result.top5, result.mrr) == (3, 1 / 3, 1 / 3, 1 / 3)
    assert [miss["rank"] for miss in result.to_dict()["misses"]] == [None, None]


def test_rendered_reports_escape_queries(paired_archive):
    result = paired_archive.evaluate([{"query": "kafka <img src=x> | \x1b[2J", "relevant": "kafka-old"}])
    assert list(result.misses["lost_on"]) == ["recency"]
    assert "&lt;img src=x&gt;" in result._repr_html_()
    assert "&lt;img src=x> \\|" in result.to_markdown()
    assert "\x1b" not in repr(result)


def test_text_tables_do_not_interpret_rich_markup(paired_archive):
    result = paired_archive.evaluate([{"query": "kafka", "relevant": "kafka-new", "style": "[/bold] :zap:"}])
    assert "[/bold] :zap:" in repr(result)


def test_custom_signal_weight_is_fitted_saved_and_reset(paired_archive, make_labels):
    shipped_weights = paired_archive.weights
    paired_archive.add_signal(is_old_session)
    assert not paired_archive.tune(make_labels("old")).saved
    assert paired_archive.evaluate(make_labels("old")).top1 == 0
    tuning = paired_archive.tune(make_labels("old"), save=True)
    assert (tuning.saved, tuning.before["top1"], tuning.after["top1"]) == (True, 0, 1)
    assert tuning.test["p"] < 0.01
    assert paired_archive.weights == pytest.approx(tuning.weights)
    assert paired_archive.search("kafka")[0].session_id == "claude-code:kafka-old"
    assert set(paired_archive.evaluate(make_labels("new")).misses["lost_on"]) == {"is_old_session"}
    paired_archive.weights = None
    assert ArchaeologyIndex.load(paired_archive.store.path).weights == shipped_weights


def test_weights_that_cross_validate_worse_are_not_saved(paired_archive, make_labels):
    paired_archive.add_signal(is_old_session, weight=0.2)
    before = paired_archive.weights
    # Each fold is fitted to the other label, which contradicts it.
    tuning = paired_archive.tune([make_labels("old")[0], make_labels("new")[1]], save=True)
    assert (tuning.before["top1"], tuning.after["top1"], tuning.saved) == (0.5, 0, False)
    assert "Declined" in tuning.verdict
    assert paired_archive.weights == before


def test_signal_with_a_reserved_column_name_is_rejected(paired_archive, make_labels):
    paired_archive.add_signal(is_old_session, name="relevant")
    with pytest.raises(InputError, match="another name"):
        paired_archive.tune(make_labels("old"))


def test_evaluate_and_tune_each_record_one_report(paired_archive, make_labels):
    paired_archive.evaluate(make_labels("old"))
    paired_archive.evaluate(make_labels("new"), preset="stable")
    paired_archive.tune(make_labels("new"), save=True)
    reports = read_reports(paired_archive.store)
    assert [(report["command"], report["top1"], report["saved"]) for report in reports] == [
        ("evaluate", 0, False),
        ("evaluate --preset stable", 1, False),
        ("tune", 1, True),
    ]
    assert reports[0]["at"] <= reports[-1]["at"]


def test_weight_sweeps_record_no_report(paired_archive, make_labels):
    result = paired_archive.evaluate(make_labels("new"), weights={"recency": 1})
    assert len(studies.ablation(result.table, result.weights)) == len(result.weights)
    assert read_reports(paired_archive.store) == []


def test_read_only_store_is_evaluated_without_a_report(paired_archive, make_labels, monkeypatch):
    # File permissions do not restrict root, so the permission check is mocked.
    monkeypatch.setattr(os, "access", lambda path, mode, **_: not mode & os.W_OK)
    assert paired_archive.evaluate(make_labels("new")).top1 == 1
    assert paired_archive.tune(make_labels("new")).after["top1"] == 1
    assert read_reports(paired_archive.store) == []
