import math

import ir_measures
import numpy as np
import pandas as pd
import pytest
from ir_measures import RR, Success

from archaeology import InputError
from archaeology.tuning import metrics, plots, scoring, studies

WEIGHTS = {"a": 3, "b": 1}


@pytest.fixture
def table(make_table):
    return make_table(
        [
            *[("first", True, (0.9, 0.0)), ("first", False, (0.5, 1.0))],
            *[("outscored", False, (0.4, 1.0)), ("outscored", True, (0.5, 0.0))],
            *[("tied", False, (0.5, 0.5)), ("tied", True, (0.5, 0.5))],
            ("absent", False, (0.5, 0.5)),
        ]
    )


def make_ranks(*ranks):
    return pd.DataFrame({"rank": np.array(ranks, float)})


def test_hit_rates_agree_with_ir_measures(make_table):
    rng = np.random.default_rng(0)
    table = make_table((index % 60, rng.random() < 0.15, rng.random(2)) for index in range(720))
    scored = table.assign(doc_id=table["session_id"], score=3 * table["a"] + table["b"])
    qrels = scored.assign(relevance=table["relevant"].astype(int))[["query_id", "doc_id", "relevance"]]
    measures = {"top1": Success @ 1, "top5": Success @ 5, "mrr": RR}
    expected = ir_measures.calc_aggregate(measures.values(), qrels, scored[["query_id", "doc_id", "score"]])
    ranks = scoring.ranks(table, WEIGHTS)
    assert np.isinf(ranks["rank"]).any()
    assert metrics.hit_rates(ranks) == pytest.approx(
        {name: expected[measure] for name, measure in measures.items()}
    )


def test_misses_report_the_deciding_signal(table):
    misses = scoring.misses(table, WEIGHTS)
    assert misses["lost_on"].to_dict() == {"outscored": "b", "tied": "(tie)", "absent": "(not a candidate)"}
    assert list(misses["rank"]) == [2, 2, math.inf]
    outscored = misses.loc["outscored", ["first_hit", "expected", "margin"]]
    assert list(outscored) == ["s2", "s3", pytest.approx(0.175)]


def test_bootstrap_interval_matches_normal_approximation():
    bounds = metrics.intervals(make_ranks(*[1] * 280, *[math.inf] * 120))
    margin = 1.96 * math.sqrt(0.7 * 0.3 / 400)
    assert (bounds["top1_low"], bounds["top1_high"]) == pytest.approx((0.7 - margin, 0.7 + margin), abs=0.006)


def test_interval_is_wide_for_a_few_hits():
    bounds = metrics.intervals(make_ranks(1, 1, 1))
    assert bounds["top1_low"] < 0.5 < bounds["top1_high"] == 1


def test_paired_test_counts_only_discordant_queries():
    before, after = make_ranks(1, 1, *[2] * 8), make_ranks(1, 3, *[1] * 7, 5)
    # 2 * P(X <= 1) for X ~ Binomial(8, 0.5).
    assert metrics.paired_test(before, after) == pytest.approx({"won": 7, "lost": 1, "p": 2 * 9 / 256})
    assert metrics.paired_test(before, before) == {"won": 0, "lost": 0, "p": 1}
    with pytest.raises(InputError, match="different queries"):
        metrics.paired_test(before, make_ranks(1))


def test_ablation_and_sensitivity_find_the_harmful_signal(table):
    ablation = studies.ablation(table, WEIGHTS)
    assert ablation["top1_change"].to_dict() == {"a": -0.25, "b": 0.25}
    assert studies.ablation(table, {"a": 1}).loc["b", "top1_change"] == 0
    sweep = studies.sensitivity(table, WEIGHTS, shares=[0, 0.5])
    assert sweep.query("signal == 'b'")[["weight", "current", "top1"]].to_numpy().tolist() == [
        [0, False, 0.5],
        [0.25, True, 0.25],
        [0.5, False, 0],
    ]


def test_hit_curve_plot_shows_computed_rates(table):
    axes = plots.plot_hit_curve(metrics.hit_curve({"mine": scoring.ranks(table, WEIGHTS)}, depth=3))
    assert list(axes.lines[0].get_ydata()) == [0.25, 0.75, 0.75]


@pytest.mark.parametrize("weights", [{"c": 1}, {"a": -1}, {"a": 0}])
def test_invalid_weights_are_rejected(table, weights):
    with pytest.raises(InputError):
        scoring.ranks(table, weights)
