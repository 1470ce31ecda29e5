import numpy as np
import pandas as pd
import pytest
from scipy import optimize

from archaeology import InputError
from archaeology.tuning import softmax
from archaeology.tuning.metrics import hit_rates
from archaeology.tuning.scoring import ranks
from archaeology.tuning.softmax import cross_validate, fit

SIGNALS = ("a", "b", "c")
UNIFORM_WEIGHTS = dict.fromkeys(SIGNALS, 1)


@pytest.fixture
def make_synthetic_table(make_table):
    """A function that builds a table whose relevant rows are drawn from a softmax under known weights."""

    def build_table(weights, query_count, project="q"):
        rng = np.random.default_rng(1)
        signal_values = rng.random((query_count, 8, 3))
        relevant = (20 * signal_values @ weights + rng.gumbel(size=(query_count, 8))).argmax(axis=1)
        rows = (
            (f"{project}{query}", candidate == relevant[query], signal_values[query, candidate])
            for candidate in range(8)
            for query in range(query_count)
        )
        return make_table(rows, SIGNALS).assign(project=project)

    return build_table


def test_fit_recovers_the_generating_weights(make_synthetic_table):
    fitted = fit(make_synthetic_table([0.7, 0.3, 0], 400), UNIFORM_WEIGHTS, strength=1)
    assert fitted == pytest.approx({"a": 0.7, "b": 0.3, "c": 0}, abs=0.04)


def test_gradient_matches_finite_differences(make_synthetic_table, monkeypatch):
    errors, minimize = [], optimize.minimize

    def check_gradient_and_minimize(objective, start, **options):
        point = start + np.array([0.3, 0.1, 0.2, -0.4])
        errors.append(optimize.check_grad(lambda x: objective(x)[0], lambda x: objective(x)[1], point))
        return minimize(objective, start, **options)

    monkeypatch.setattr(optimize, "minimize", check_gradient_and_minimize)
    fit(make_synthetic_table([0.7, 0.3, 0], 20), UNIFORM_WEIGHTS, {"c": 0.1})
    assert errors[0] < 1e-3


def test_floors_hold_after_normalising(make_synthetic_table):
    fitted = fit(make_synthetic_table([0.8, 0.4, -0.2], 100), UNIFORM_WEIGHTS, {"c": 0.1}, strength=0)
    assert 0.1 <= fitted["c"] < 0.101
    assert sum(fitted.values()) == pytest.approx(1)


def test_prior_has_less_effect_with_more_labels(make_synthetic_table):
    small_fit, large_fit = (fit(make_synthetic_table([1, 0, 0], count), {"b": 1})["a"] for count in (3, 300))
    assert small_fit < 0.1 < 0.7 < large_fit


def test_queries_with_zero_weight_do_not_affect_the_fit(make_synthetic_table):
    first, second = (
        make_synthetic_table([1, 0, 0], 60, "first"),
        make_synthetic_table([0, 1, 0], 60, "second"),
    )
    joined = pd.concat([first.assign(query_weight=1), second.assign(query_weight=0)])
    assert fit(joined, UNIFORM_WEIGHTS) == pytest.approx(fit(first, UNIFORM_WEIGHTS), abs=1e-4)


def test_fit_without_relevant_candidates_returns_the_prior(make_synthetic_table):
    table = make_synthetic_table([1, 0, 0], 5).assign(relevant=False)
    assert fit(table, {"a": 1, "b": 3}) == pytest.approx({"a": 0.25, "b": 0.75, "c": 0}, abs=1e-6)


def test_held_out_project_is_excluded_from_its_fit(make_synthetic_table):
    first, second = (
        make_synthetic_table([1, 0, 0], 60, "first"),
        make_synthetic_table([0, 1, 0], 60, "second"),
    )
    held_out_ranks = cross_validate(pd.concat([first, second]), UNIFORM_WEIGHTS, by="project")
    assert held_out_ranks.query("project == 'first'").equals(ranks(first, fit(second, UNIFORM_WEIGHTS)))
    assert hit_rates(held_out_ranks)["top1"] < 0.5 < hit_rates(cross_validate(first, UNIFORM_WEIGHTS))["top1"]
    with pytest.raises(InputError, match="more than one project"):
        cross_validate(first, UNIFORM_WEIGHTS, by="project")


def test_fixed_signal_stays_at_its_floor(make_synthetic_table):
    table = make_synthetic_table(np.array([0.6, 0.3, 0.1]), 200)
    assert fit(table, UNIFORM_WEIGHTS, {"a": 0.05}, strength=0, fixed_signals=["a"])["a"] == pytest.approx(
        0.05
    )


def test_folds_are_balanced_by_query_count(make_synthetic_table, monkeypatch):
    training_projects = []

    def record_training_projects(table, *_):
        training_projects.append(sorted(set(table["project"])))
        return UNIFORM_WEIGHTS

    monkeypatch.setattr(softmax, "fit", record_training_projects)
    query_counts = {"large": 6, "medium": 3, "small": 2, "tiny": 1}
    table = pd.concat(make_synthetic_table([1, 0, 0], count, name) for name, count in query_counts.items())
    cross_validate(table, by="project", folds=2)
    assert sorted(training_projects) == [["large"], ["medium", "small", "tiny"]]
