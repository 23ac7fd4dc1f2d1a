"""Intervals against direct computation, and their coverage by seeded simulation."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx
from scipy import stats
from scipy.special import expit
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.testing import assert_close

TRIALS = 1000
# Rows are true classes. Misses go mostly to one neighbour, which class counts do not record.
CELLS = np.array([[40, 8, 0, 1], [1, 20, 6, 0], [0, 1, 10, 4], [3, 0, 0, 6]]) / 100


def classes(random, rows):
    y, p = np.divmod(random.choice(16, rows, p=CELLS.ravel()), 4)
    return {"y_true": y, "y_pred": p}


def scores(random, rows):
    y = random.random(rows) < 0.3
    return {"y_true": y, "y_score": expit(random.normal(size=rows) + y - 0.5)}


def errors(random, rows):
    y = random.normal(size=rows)
    weights = random.uniform(0.2, 2, rows)
    return {"y_true": y, "y_pred": y + random.normal(size=rows), "sample_weight": weights}


def users(random, rows):
    unit = random.integers(0, rows // 4, rows)
    return {
        "values": random.normal(size=rows // 4)[unit] + random.normal(size=rows) / 3,
        "unit": unit,
    }


def population(oracle, draw, **options):
    return lambda: oracle(*draw(np.random.default_rng(1), 2_000_000).values(), **options)


def named(value):
    return repr(value) if isinstance(value, sm.Accumulator) else ""


def on_three_workers(template, columns):
    cuts = slice(0, 100), slice(100, 350), slice(350, None)
    return sum(template.copy().update(**{r: x[cut] for r, x in columns.items()}) for cut in cuts)


@pytest.mark.parametrize(
    ("template", "draw", "truth"),
    [
        (sm.Accuracy(), classes, lambda: np.trace(CELLS)),
        (sm.Recall(), scores, lambda: stats.norm.cdf(0.5)),
        (sm.ROCAUC(), scores, lambda: stats.norm.cdf(0.5**0.5)),
        (sm.F1(), scores, population(lambda y, p: sk.f1_score(y, p >= 0.5), scores)),
        (sm.F1(average="macro"), classes, population(sk.f1_score, classes, average="macro")),
        (sm.Bootstrap(sm.MAE()), errors, lambda: (2 / np.pi) ** 0.5),
        (sm.Bootstrap(sm.Mean()), users, lambda: 0),
    ],
    ids=named,
)
def test_coverage_after_merging(template, draw, truth):
    random, truth, covered = np.random.default_rng(7), truth(), 0
    for _ in range(TRIALS):
        low, high = on_three_workers(template, draw(random, 600)).interval()
        covered += low <= truth <= high
    assert 0.93 <= covered / TRIALS <= 0.97


def test_equally_good_models_are_rejected_one_time_in_twenty():
    random, rejected = np.random.default_rng(7), 0
    for _ in range(TRIALS):
        shared, a, b = random.normal(size=(3, 600))
        columns = {"y_true": 0 * a, "y_pred": 2 * shared + a, "against": 2 * shared + b}
        result = on_three_workers(sm.Compare(sm.MAE()), columns).compute()
        assert (result.p_value < 0.05) == (not result.low <= 0 <= result.high)
        rejected += result.p_value < 0.05
    assert 0.03 <= rejected / TRIALS <= 0.07


def test_wilson_is_scipys():
    y, p = [1] * 20 + [0] * 7, [1] * 17 + [0] * 10
    report = sm.Collection([sm.Recall(), sm.Precision(), sm.ErrorRate()]).update(y, p)
    for interval, counts in zip(
        report.interval(0.9).values(), [(17, 20), (17, 17), (3, 27)], strict=True
    ):
        assert interval == approx(stats.binomtest(*counts).proportion_ci(0.9, "wilson"), 1e-10)


def test_with_ample_rows_an_auc_has_delongs_interval():
    y, p = scores(np.random.default_rng(0), 6000).values()
    p = p.round(1)
    wins = (np.sign(p[y][:, None] - p[~y]) + 1) / 2
    variance = wins.mean(axis=1).var(ddof=1) / y.sum() + wins.mean(axis=0).var(ddof=1) / (~y).sum()
    expected = stats.norm.interval(0.95, wins.mean(), variance**0.5)
    assert sm.ROCAUC().update(y, p).interval() == approx(expected, abs=0.015 * np.ptp(expected))


@pytest.mark.parametrize(
    ("metric", "draw"),
    [
        (sm.AveragePrecision(), scores),
        (sm.ROCAUC(), scores),
        (sm.AdjustedRandIndex(), classes),
        (sm.ConfusionMatrix(normalize="true"), classes),
        (sm.Recall(average=None), classes),
    ],
    ids=named,
)
@pytest.mark.parametrize("rows", [5000, 200_000])
def test_the_state_and_the_bootstrap_agree(metric, draw, rows):
    columns = draw(np.random.default_rng(0), rows)
    direct = metric.copy().update(columns)
    low, high = direct.interval()
    assert np.all((low <= direct.compute()) & (direct.compute() <= high))
    resampled = sm.Bootstrap(metric, resamples=600).update(columns).interval()
    assert np.abs(np.subtract(resampled, (low, high))).max() <= 0.2 * np.max(high - low)


def test_a_sum_has_the_poisson_bootstraps_spread():
    squares = np.random.default_rng(0).random(100_000)
    interval = sm.Bootstrap(sm.SSE(), 1000).update(0 * squares, squares**0.5).interval()
    assert np.ptp(interval) == approx(2 * 1.96 * np.sum(squares**2) ** 0.5, 0.12)


def test_errors_name_the_bootstrap():
    with pytest.raises(ValueError, match="mse.*Bootstrap"):
        sm.MSE().update([1, 2], [1, 3]).interval()
    weighted = sm.Accuracy().update([1, 0], [1, 1], sample_weight=[0.5, 2])
    with pytest.raises(ValueError, match="weights.*Bootstrap"):
        sm.from_bytes((sm.Accuracy().update(1, 1) + weighted).to_bytes()).interval()
    with pytest.raises(ValueError, match="level"):
        sm.Accuracy().interval(95)


def test_workers_with_one_seed_do_not_share_draws():
    one = sm.Bootstrap(sm.Mean(), 1000, seed=3).update(np.random.default_rng(0).normal(size=5000))
    assert np.ptp(sum([one] * 4).interval()) == approx(np.ptp(one.interval()) / 2, 0.15)
    assert np.ptp((one + one + (one + one)).interval()) == approx(np.ptp(one.interval()) / 2, 0.15)


def test_units_do_not_depend_on_batching():
    columns = users(np.random.default_rng(0), 600)
    columns["unit"] = np.char.add("user ", columns["unit"].astype(str))
    whole = sm.Bootstrap(sm.Mean()).update(columns)
    backwards = on_three_workers(sm.Bootstrap(sm.Mean()), {r: x[::-1] for r, x in columns.items()})
    assert backwards.interval() == approx(whole.interval(), 1e-10)
    with pytest.raises(ValueError, match="units and is now rows"):
        whole.update([1.0])


def test_a_compared_curve_has_no_tidy_rows():
    both = sm.Compare(sm.Collection([sm.ROCCurve(), sm.Accuracy()]))
    both.update([0, 1] * 25, y_score=[0.2, 0.7] * 25, against=[0.2, 0.7, 0.6, 0.4, 0.1] * 10)
    assert [row["metric"] for row in both.tidy()] == ["accuracy"]


def test_a_comparison_by_group_as_tidy_rows():
    random = np.random.default_rng(0)
    (y, p), group = scores(random, 4000).values(), random.integers(0, 2, 4000)
    other = np.where(group, random.random(4000), p)
    report = sm.Compare(sm.Grouped(sm.Collection([sm.ROCAUC(), sm.LogLoss()])))
    rows = report.update(y, p, other, group=group).tidy()
    assert pl.DataFrame(rows).columns[:6] == ["group", "metric", "value", "rows", "low", "high"]
    same, better = (row for _, row in pd.DataFrame(rows).query("metric == 'roc_auc'").iterrows())
    assert (same.value, same.p_value, same.rows) == (0, 1, (group == 0).sum())
    areas = [sk.roc_auc_score(y[group == 1], x[group == 1]) for x in (p, other)]
    assert (better.model, better.against, better.value) == approx(
        (*areas, areas[0] - areas[1]), 1e-10
    )
    assert better.low > 0.15 and better.p_value < 1e-9


def test_both_models_lose_the_same_rows():
    batch = [0, 0, 0, 0], [1, np.nan, 9, 3], [2, 9, np.nan, 6]
    compared = sm.Compare(sm.MAE(nan_policy="omit")).update(*batch)
    with pytest.warns(sm.UndefinedMetricWarning, match="too little data"):
        assert (compared.compute()[-2:], compared.rows, compared.skipped) == ((2, 4), 2, 2)
    with pytest.raises(ValueError, match="against has nan in row 0"):
        sm.Compare(sm.MAE()).update([0], [1], against=[np.nan])


def test_models_that_predict_different_classes_line_up():
    compared = sm.Compare(
        sm.Collection(
            [sm.Precision(average=None, zero_division=0), sm.ClassificationReport(zero_division=0)]
        )
    )
    result = compared.update([1, 2, 1, 2] * 9, [1, 2, 0, 2] * 9, against=[1, 2, 3, 2] * 9).compute()
    assert (compared.labels, result["precision"].difference.tolist()) == ([0, 1, 2, 3], [0] * 4)
    assert result["classification_report"].difference["3"]["recall"] == 0


def test_few_units_claim_no_certainty():
    with pytest.warns(sm.UndefinedMetricWarning, match="too little data"):
        result = sm.Compare(sm.MAE()).update([0, 0], [1, 1], against=[2, 2], unit=7).compute()
    assert result.difference == -1 and np.isnan(result.p_value)
    a, b = np.random.default_rng(0).random((2, 8))
    result = sm.Bootstrap(sm.Compare(sm.Mean()), 4000).update(a, against=b).compute()
    assert result.p_value == approx(stats.ttest_rel(a, b).pvalue, abs=0.06)


def test_resampled_partitions_stay_around_their_estimate():
    index = sm.Bootstrap(sm.AdjustedRandIndex()).update(
        *np.random.default_rng(0).integers(0, 20, (2, 500))
    )
    low, high = index.interval()
    assert low < 0 < high and low < index.compute() < high


def test_summing_drawn_bags_equals_merging_them(monkeypatch):
    random = np.random.default_rng(0)
    y, p, group = random.integers(0, 3, (3, 500))
    metrics = [sm.MAE(), sm.F1(average="macro"), sm.AdjustedRandIndex(), sm.R2()]
    nest = sm.Grouped(sm.Bootstrap(sm.Collection(metrics), resamples=30))
    summed = nest.update(y, p, group=group, sample_weight=random.random(500)).interval()
    monkeypatch.setattr("streammetrics.compose.bags._resampler", lambda *_: None)
    assert_close(summed, nest.interval())
