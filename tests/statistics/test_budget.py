"""Many groups share a budget. These are the runs of `benchmarks/test_many_groups.py` in small."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import mannwhitneyu
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.core import saving
from streammetrics.statistics.histogram import budget, store
from streammetrics.testing import assert_close, assert_within

ROUGH = "bounds wider than 1%"
pytestmark = pytest.mark.filterwarnings("error::streammetrics.UndefinedMetricWarning")


@pytest.fixture
def hundredth(monkeypatch):
    """With all budgets at a hundredth, 200 groups fare as 20,000 do."""
    for name in ("_SHARED", "_SHARED_BY_COLUMNS", "_SHARERS", "MOST_SHARED"):
        monkeypatch.setattr(budget, name, getattr(budget, name) // 100)
    for name in ("_SHARED_CELLS", "_MOST_WAITING"):
        monkeypatch.setattr(store, name, getattr(store, name) // 100)


@pytest.fixture
def starved(monkeypatch):
    """Each histogram has 64 bins, as when groups are past counting."""
    monkeypatch.setattr(budget.Budget, "shared", property(lambda x: 2**21 * (x.size == 1)))


def draw(groups, rows, rate):
    """Labels and normal values, with a row for each group, whose levels and spreads differ."""
    random = np.random.default_rng(rows)
    y = random.random((groups, rows)) < rate
    y[:, 0] = True
    z = (random.normal(size=y.shape) + y) * random.uniform(0.5, 1.5, (groups, 1))
    return y, z + random.normal(size=(groups, 1))


def streamed(metric, *columns, workers=1):
    group = np.arange(len(columns[0])).repeat(columns[0].shape[1])
    flat = [column.reshape(len(group), *column.shape[2:]) for column in columns]
    parts = [sm.Grouped(metric) for _ in range(workers)]
    order = np.random.default_rng(0).permutation(len(group))
    for i, rows in enumerate(np.array_split(order, 12)):
        parts[i % workers].update(*(column[rows] for column in flat), group=group[rows])
    return sum(parts)


def values_of(results):
    return np.array(list(results.values()))


def assert_bounded(grouped, exact):
    assert_within(exact, *np.moveaxis(values_of(grouped.bounds()), 1, 0))


def areas_of(y, scores):
    pairs = [mannwhitneyu(s[own], s[~own]).statistic for own, s in zip(y, scores, strict=True)]
    return pairs / (y.sum(axis=1) * (~y).sum(axis=1))


SIZES = pytest.mark.parametrize(
    ("groups", "rows", "workers"), [(200, 300, 1), (200, 3000, 1), (200, 3000, 4), (50, 12_000, 1)]
)


@SIZES
@pytest.mark.parametrize("rate", [0.5, 0.02])
def test_each_area_is_within_a_thousandth(hundredth, groups, rows, workers, rate):
    y, scores = draw(groups, rows, rate)
    grouped, exact = streamed(sm.ROCAUC(), y, scores, workers=workers), areas_of(y, scores)
    assert np.abs(values_of(grouped.compute()) - exact).max() < (1e-12 if rows == 300 else 1e-3)
    assert_bounded(grouped, exact)
    assert len(grouped.to_bytes()) < 1.5 * 32 * budget.MOST_SHARED + (4 << 20)


@SIZES
def test_each_outer_percentile_is_within_two_percent(hundredth, groups, rows, workers):
    values = np.exp(1.5 * draw(groups, rows, 0)[1])
    grouped = streamed(sm.Quantile([0.01, 0.99]), values, workers=workers)
    exact = np.quantile(values, [0.01, 0.99], axis=1).T
    np.testing.assert_allclose(values_of(grouped.compute()), exact, 0.02)
    assert_bounded(grouped, exact)


def test_the_percentiles_of_groups_of_all_sizes(hundredth):
    random = np.random.default_rng(0)
    sizes = random.lognormal(7.5, 1, 200).astype(int)
    group = random.permutation(np.arange(200).repeat(sizes))
    values, grouped = random.lognormal(0, 1.5, len(group)), sm.Grouped(sm.Quantile([0.01, 0.99]))
    for rows in np.array_split(np.arange(len(group)), 30):
        grouped.update(values[rows], group=group[rows])
    exact = np.array([np.quantile(values[group == key], [0.01, 0.99]) for key in range(200)])
    with pytest.warns(sm.UndefinedMetricWarning, match=ROUGH):
        np.testing.assert_allclose(values_of(grouped.compute()), exact, 0.01)
    assert_bounded(grouped, exact)


def test_a_shared_grid_leaves_the_tails_of_values_alone():
    values = np.exp(1.5 * draw(1000, 3000, 0)[1])
    grouped = sm.Grouped(sm.Quantile([0.01, 0.99]))
    grouped.update(values.T.ravel(), group=np.arange(values.size) % 1000)
    assert_close(values_of(grouped.compute()), np.quantile(values, [0.01, 0.99], axis=1).T)


Y, Z = draw(4, 1500, 0.3)
CLASSES = np.arange(Y.size).reshape(Y.shape) % 3
PROBABILITIES = softmax(np.stack([Z, Z[::-1], Z[:, ::-1]], -1) + np.eye(3)[CLASSES], axis=-1)
SCORED, CLASSED, PAIRED = (Y, Z), (CLASSES, PROBABILITIES), (np.exp(Z), np.exp(Z) + Z[::-1])
BOUNDED = [
    (sm.ROCAUC, {}, SCORED),
    (sm.ROCAUC, {"max_fpr": 0.5}, SCORED),
    (sm.ROCAUC, {"multi_class": "ovr"}, CLASSED),
    (sm.ROCAUC, {"multi_class": "ovr", "average": None}, CLASSED),
    (sm.ROCAUC, {"multi_class": "ovr", "average": "micro"}, CLASSED),
    (sm.ROCAUC, {"multi_class": "ovo"}, CLASSED),
    (sm.AveragePrecision, {}, SCORED),
    (sm.AveragePrecision, {"average": "weighted"}, CLASSED),
    (sm.KSStatistic, {}, SCORED),
    (sm.BestF1Threshold, {}, SCORED),
    (sm.YoudenThreshold, {}, SCORED),
    (sm.ThresholdAtRecall, {"min_recall": 0.5}, SCORED),
    (sm.Quantile, {"q": [0.3, 0.5]}, (np.exp(Z),)),
    (sm.MedianAbsoluteError, {}, PAIRED),
    (sm.D2Pinball, {"alpha": 0.3}, PAIRED),
    (sm.D2AbsoluteError, {}, PAIRED),
]


@pytest.mark.parametrize(("kind", "options", "columns"), BOUNDED)
def test_wide_bounds_warn_and_min_bins_is_the_remedy(starved, kind, options, columns):
    grouped = streamed(kind(**options), *columns)
    for read in (grouped.compute, grouped.tidy, grouped[0].compute):
        with pytest.warns(sm.UndefinedMetricWarning, match=f"{ROUGH}.*min_bins") as caught:
            read()
        assert len(caught) == 1
    raised = sm.from_bytes(streamed(kind(**options, min_bins=1500), *columns).to_bytes())
    for key, value in raised.compute().items():
        assert_close(raised.bounds()[key], (value, value))
        assert_within(value, *grouped.bounds()[key])


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.integers(64, 500), st.sampled_from([1, 15]), st.integers(0, 15))
def test_it_warns_just_where_bounds_are_wider_than_one_percent(seed, bins, digits, case):
    kind, options, columns = BOUNDED[case]
    rows = np.random.default_rng(seed).integers(0, Y.shape[1], 2000)
    columns = [
        x[:, rows].round(digits) if x.ndim == 2 and x.dtype == float else x[:, rows]
        for x in columns
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(budget.Budget, "shared", 0)
        grouped = streamed(kind(**options, min_bins=bins), *columns)
        with warnings.catch_warnings(record=True, action="always") as caught:
            values = values_of(grouped.compute())
    widths = np.diff(values_of(grouped.bounds()), axis=1)[:, 0]
    wide = widths > 0.01 * abs(values)
    assert bool(caught) == (wide[:, 1] if "Threshold" in kind.__name__ else wide).any()


def test_a_plain_metric_does_not_warn_of_a_value_next_to_zero():
    values = np.random.default_rng(0).normal(size=200_000)
    median = sm.Quantile().update(values - np.median(values))
    assert abs(median.compute()) < np.ptp(median.bounds()) < 1e-3


def test_min_bins_may_pass_the_bins_of_a_plain_metric():
    y, scores = (x[0] for x in draw(1, 300_000, 0.5))
    auc = sm.ROCAUC(min_bins=300_000).update(y, scores)
    assert_close(auc.bounds(), (sk.roc_auc_score(y, scores),) * 2)


def test_min_bins_is_a_part_of_the_state():
    both = sm.Collection({"usual": sm.ROCAUC(), "fine": sm.ROCAUC(min_bins=4096)}).update(
        Y[0], Z[0]
    )
    keys = saving.decode(both.to_bytes())["state"]["ledgers"][0]["statistics"]
    assert list(keys) == [
        "ScoreHistogram(pairs=False)",
        "ScoreHistogram(pairs=False) with min_bins=4096",
    ]
    assert sm.from_bytes(both.to_bytes()).compute() == both.compute()
    with pytest.raises(ValueError, match="min_bins is None in one and 4096"):
        sm.Quantile().merge(sm.Quantile(min_bins=4096))


@pytest.mark.parametrize("bad", [0, -1, 2.5, "many", 2**62])
def test_min_bins_is_a_count(bad):
    with pytest.raises(ValueError, match="min_bins must be"):
        sm.MedianAbsoluteError(min_bins=bad)


def test_max_cells_raises_the_budget_of_many_densities():
    values = draw(2500, 120, 0)[1]
    for cells, exact in ((4096, False), (32_768, True)):
        found = streamed(sm.ResidualDensity(max_cells=cells), values, 0 * values).compute()
        assert {x.width == 0 for x in found.values()} == {exact}


def test_a_small_sample_of_points_warns():
    points, clusters = Z[..., None] + Y[..., None], Y.astype(int)
    with pytest.warns(sm.UndefinedMetricWarning, match="sample.*max_points"):
        streamed(sm.Silhouette(max_points=400), points, clusters).compute()
    found = streamed(sm.Silhouette(max_points=6000), points, clusters).compute()
    assert_close(values_of(found), np.array(list(map(sk.silhouette_score, points, clusters))))
