"""A seeded part of the simulation in benchmarks/coverage.py, and intervals at the edges."""

import tracemalloc

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from scipy.special import expit

import streammetrics as sm
from streammetrics.core.results import flat
from tests.compose.simulation import CASES, simulate

QUICK = [
    ("Wilson", "F1, 200 rows, 5% positive", 500),
    ("DeLong", "AUC 0.95, 10 positives", 300),
    ("DeLong", "AUC 0.98, 10 + 10 rows", 500),
    ("DeLong", "AUC 0.8, 100 positives", 1500),
    ("Redrawn tables", "MCC, 200 rows, 5% positive", 200),
    ("Redrawn tables", "Macro F1, 100 Zipf classes, 200 rows", 50),
    ("Redrawn tables", "Macro F1, 100 Zipf classes, 2,000 rows", 40),
    ("Redrawn tables", "Macro F1, 1,000 even classes, 5,000 rows", 10),
    ("Redrawn tables", "Average precision, 30 rows, AUC 0.98", 200),
    ("Redrawn tables", "Normalized mutual information, 100 classes, 2,000 rows", 10),
    ("Bootstrap of rows", "Mean, 5 rows", 2000),
    ("Bootstrap of rows", "Mean, 2,000 rows", 500),
    ("Bootstrap of rows", "MSE, 5 rows", 2000),
    ("Bootstrap of rows", "Mean of a lognormal with sigma 2, 100 rows", 2000),
    ("Bootstrap of rows", "Log loss, 200 rows, 1% positive", 300),
    ("Bootstrap of rows", "Weighted accuracy 0.99, 100 rows", 200),
    ("Bootstrap of units", "Mean, 100 Zipf units", 500),
    ("Bootstrap of units", "AUC 0.85, 40 units, each of one class", 150),
    ("Equal models", "Recall, 1 positive in 200 rows", 100),
    ("Equal models", "F1, 2 positives in 200 rows", 100),
    ("Equal models", "AUC, 5 positives in 200 rows", 200),
    ("Equal models", "MAE, 2,000 rows", 500),
    ("Equal models", "Mean, 200 Zipf units", 1000),
]


@pytest.mark.parametrize(("method", "title", "replications"), QUICK)
def test_coverage(method, title, replications):
    (case,) = (case for case in CASES[method] if case.title == title)
    outcome = simulate(case, replications)
    assert outcome.covered >= (0.92 if case.against else 0.9)
    assert outcome.covered < 0.975 or not case.ample
    assert outcome.undefined <= 0.1


@pytest.mark.parametrize("rows", [1, 2, 5, 10, 20, 50, 300])
def test_a_proportion_is_covered_whatever_it_is(rows):
    hits = np.arange(rows + 1)
    right = (np.arange(rows) < hits[:, None]).ravel()
    grouped = sm.Grouped(sm.Accuracy()).update(right | True, right, group=hits.repeat(rows))
    low, high = np.transpose(list(grouped.interval().values()))
    shares = np.linspace(0, 1, 4001)[:, None]
    covered = stats.binom.pmf(hits, rows, shares) * ((low <= shares) & (shares <= high))
    assert covered.sum(axis=1).min() >= 0.9


@pytest.mark.parametrize("metric", [sm.ROCAUC(), sm.AveragePrecision()], ids=lambda x: x.name)
def test_the_histograms_own_error_is_no_difference(metric):
    random = np.random.default_rng(0)
    z = 2 * random.normal(size=150_000)
    y = random.random(len(z)) < expit(z)
    result = sm.Compare(metric).update(y, expit(z), against=expit(z / 1.7)).compute()
    assert result.p_value == 1 and -1e-3 < result.low < 0 < result.high < 1e-3


@pytest.mark.parametrize("wins", range(1, 10))
@pytest.mark.parametrize("draws", [5, 1000])
def test_a_few_wins_count_as_in_mcnemars_exact_test(wins, draws):
    y = np.ones(wins + draws, int)
    result = sm.Compare(sm.Accuracy()).update(y, y, against=np.arange(len(y)) >= wins).compute()
    exact = stats.binomtest(wins, wins).pvalue
    assert result.p_value > 0.05 or exact < 0.07
    assert result.p_value < 0.05 or exact > 0.01


@pytest.mark.parametrize(
    ("metric", "columns"),
    [
        (sm.Compare(sm.Accuracy()), {"y_true": [1] * 3, "y_pred": [1] * 3, "against": [0] * 3}),
        (sm.Bootstrap(sm.Mean()), {"values": [1, 5, 3]}),
        (sm.Bootstrap(sm.Mean()), {"values": [0.1] * 50}),
        (sm.Bootstrap(sm.Mean()), {"values": range(400), "unit": [1, 2, 3, 4] * 100}),
        (sm.Bootstrap(sm.Mean()), {"values": range(50), "sample_weight": [1e4] + [1] * 49}),
        (sm.Bootstrap(sm.Quantile(0.99)), {"values": range(100)}),
        (sm.Bootstrap(sm.MaxError()), {"y_true": range(100), "y_pred": [0] * 100}),
        (sm.ROCAUC(), {"y_true": [0] * 96 + [1] * 4, "y_score": range(100)}),
        (sm.Precision(zero_division=0), {"y_true": [0, 1] * 9, "y_pred": [0] * 18}),
    ],
)
def test_scarce_data_gives_nan_and_a_warning(metric, columns):
    with pytest.warns(sm.UndefinedMetricWarning, match="too little data"):
        assert np.isnan(metric.update(columns).interval()).all()


def test_ties_make_a_median_certain():
    assert sm.Bootstrap(sm.Quantile()).update([1, 2, 2, 2, 3] * 200).interval() == (2, 2)


def test_the_scale_of_the_weights_changes_nothing():
    random = np.random.default_rng(0)
    y, p, weights = random.random(300) < 0.3, random.random(300), random.lognormal(size=300)
    report = sm.Bootstrap(sm.Collection([sm.F1(), sm.LogLoss(), sm.MCC(), sm.ROCAUC()]))
    small, large = (
        report.copy().update(y, p, sample_weight=weights * scale).interval()
        for scale in (2.0**-40, 2.0**40)
    )
    for name in small:
        assert small[name] == approx(large[name], 1e-9)


def test_each_class_of_a_report_has_an_interval_of_its_own():
    y = [0] * 1000 + [1] * 10
    report = sm.ClassificationReport().update(y, y)
    low, high = report.interval()
    assert 0.6 < low["1"]["recall"] < 0.75 and 0.99 < low["0"]["recall"] < 1 == high["0"]["recall"]
    assert low["1"]["support"] < 10 < high["1"]["support"]
    assert (flat(low) <= flat(report.compute())).all()


def test_memory_does_not_grow_with_the_resamples():
    values, peaks = np.random.default_rng(0).random(30_000), []
    for resamples in (20, 20, 400):
        metric = sm.Grouped(sm.Bootstrap(sm.Mean(), resamples))
        metric.update(values, group=np.arange(len(values)) % 1000)
        tracemalloc.start()
        metric.interval()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 4e6  # As Python's floats, they would take 12 MB more.
