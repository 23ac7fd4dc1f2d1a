"""Spearman and Kendall against SciPy: exact for few pairs, and close and bounded for many."""

import tracemalloc
import warnings
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import streammetrics as sm
from tests.states.fuzz import not_refused

ROWS = 400_000
Z, NOISE, OTHER = np.random.default_rng(0).normal(size=(3, ROWS))
LATE, ORDER = np.arange(ROWS) > ROWS // 3, np.argsort(Z)
STREAMS = {
    "steady": (Z, Z + NOISE),
    "monotone": (Z, -np.exp(3 * Z)),
    "nearly equal": (Z, Z + NOISE / 200),
    "partly equal": (Z, np.where(OTHER > 1.3, NOISE, 3 * Z)),
    "skewed and offset": (np.exp(20 * Z), 1e9 + Z + NOISE),
    "huge and tiny": (1e307 * Z, 1e-307 * (Z + NOISE)),
    "sorted": (Z[ORDER], (Z + NOISE)[ORDER]),
    "drifting": (Z + np.linspace(0, 20, ROWS), NOISE + np.linspace(0, 20, ROWS)),
    "a late tie": (np.where(LATE & (OTHER > -1), 0.3, Z), Z + NOISE),
    "a late scale": (np.where(LATE, 1e-6, 1) * Z, np.where(LATE, 1e-6, 1) * (Z + NOISE)),
    "rare events": (Z + NOISE > 3, Z.astype(np.float32)),
    "many light ties": tuple(np.floor(600 * stats.norm.cdf(x)) for x in (Z, Z * 0.8 + NOISE * 0.6)),
    "light ties among other values": tuple(
        np.where(OTHER < 0.85, np.floor(x), x) + 0.37
        for x in 400 * stats.norm.cdf([Z, Z * 0.9 + NOISE * 0.44])
    ),
}


def both(**options):
    return sm.Collection([sm.Spearman(**options), sm.Kendall(**options)])


def by_scipy(y, p):
    return {
        "spearman": stats.spearmanr(y, p).statistic,
        "kendall": stats.kendalltau(y, p).statistic,
    }


@cache
def expected(stream):
    return by_scipy(*STREAMS[stream])


def assert_close_and_bounded(metrics, exact):
    for name, tolerance in (("spearman", 1e-4), ("kendall", 1e-3)):
        low, high = metrics[name].bounds()
        assert abs(metrics[name].compute() - exact[name]) < tolerance
        assert low - 1e-12 <= exact[name] <= high + 1e-12


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("stream", STREAMS)
def test_many_pairs_are_close_and_bounded(stream, workers, monkeypatch):
    if workers == 1:  # Then the rows settle several times, as those of a longer stream do.
        monkeypatch.setattr("streammetrics.statistics.ranks.store._ROOM", 0)
    (y, p), parts = STREAMS[stream], [both() for _ in range(workers)]
    for turn, rows in enumerate(np.array_split(np.arange(ROWS), 9 if workers == 1 else 3)):
        parts[turn % workers].update(y[rows], p[rows])
    saved = sum(parts).to_bytes()
    assert_close_and_bounded(sm.from_bytes(saved), expected(stream))
    assert len(saved) < 8 << 20


@pytest.mark.parametrize("side", [5, 256, 65_536])
def test_up_to_65536_distinct_pairs_are_exact(side):
    pair = np.random.default_rng(side).permutation(ROWS) % min(side**2, 65_536)
    y, p = (pair // side if side < 65_536 else Z[pair]), NOISE[pair % side]
    metrics = both().update(y[:1000], p[:1000]).update(y[1000:], p[1000:])
    for name, exact in by_scipy(y, p).items():
        assert metrics[name].bounds() == (metrics[name].compute(),) * 2
        assert metrics[name].compute() == pytest.approx(exact, rel=1e-10, abs=1e-14)
    assert len(metrics.to_bytes()) < 8 << 20


def test_a_value_that_a_sample_misses_stays_exact():
    y, p = np.round(Z), np.round(Z + NOISE)
    y[[5, 6]], p[[5, 6]] = (0.25, 0.5), (9, -9)
    assert both().update(y, p).compute() == pytest.approx(by_scipy(y, p), rel=1e-12)


def test_weights_count_as_repeats_past_the_exact_range():
    (y, p), repeats = STREAMS["steady"], np.where(Z > 2, 30, OTHER > 0)
    metrics = both().update(y, p, repeats * 1e-200)
    assert_close_and_bounded(metrics, by_scipy(y.repeat(repeats), p.repeat(repeats)))


def test_waiting_batches_may_differ_in_dtype_weights_and_group():
    (y, p), groups = STREAMS["steady"], sm.Grouped(both())
    y, p, repeats = np.round(50 * y[:900]), p[:900].astype(np.float32), np.arange(300) % 3 + 1
    groups.update(y[:300].astype(np.int16), given := p[:300].copy(), group=np.zeros(300, int))
    groups.update(y[300:600], p[300:600], repeats, group=np.ones(300, int))
    groups.update(y[600:], p[600:].astype(float), group=np.arange(300) % 2)
    given[:] = 0
    own = np.r_[:300, 600:900:2], np.r_[np.arange(300, 600).repeat(repeats), 601:900:2]
    for key, rows in enumerate(own):
        assert groups[key].compute() == pytest.approx(by_scipy(y[rows], p[rows]), rel=1e-12)


def test_each_group_has_bins_of_its_own():
    group = np.where(LATE, np.arange(ROWS) % 2, 2 + np.arange(ROWS) % 50)
    y, p = 1e3 * group + Z, (Z + NOISE) / 10.0**group
    groups = sm.Grouped(both()).update(y, p, group=group)
    for key in (0, 1, 7):
        assert_close_and_bounded(groups[key], by_scipy(y[group == key], p[group == key]))
    assert_close_and_bounded(groups.pooled(), by_scipy(y, p))


def test_a_short_budget_is_named_and_its_bounds_hold(monkeypatch):
    monkeypatch.setattr("streammetrics.statistics.histogram.budget._SHARED", 40_000)
    (y, p), group = STREAMS["steady"], np.arange(ROWS) % 40
    groups = sm.Grouped(sm.Kendall()).update(y, p, group=group)
    with pytest.warns(sm.UndefinedMetricWarning, match="min_bins"):
        assert abs(groups.compute()[3] - (exact := by_scipy(y[3::40], p[3::40])["kendall"])) < 5e-3
        low, high = groups.bounds()[3]
    assert low < exact < high
    assert groups.overall() == pytest.approx(expected("steady")["kendall"], abs=1e-3)


def test_an_interval_is_as_wide_as_resampled_rows_vary():
    y, p = (column[:2000] for column in STREAMS["steady"])
    resamples = np.random.default_rng(0).integers(0, 2000, (300, 2000))
    spread = np.std([stats.spearmanr(y[rows], p[rows]).statistic for rows in resamples])
    low, high = sm.Bootstrap(sm.Spearman()).update(y, p).interval()
    assert high - low == pytest.approx(2 * 1.96 * spread, rel=0.2)


VALUES = st.sampled_from([-1e308, -2.5, -0.0, 0.0, 5e-324, 1, 1 + 2**-52, 7, 1e308])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(VALUES, VALUES), min_size=1, max_size=30), st.integers(0, 30))
def test_any_values_and_ties(pairs, cut):
    y, p = np.array(pairs, float).T
    metrics = both().update(y[:cut], p[:cut]) + both().update(y[cut:], p[cut:])
    if len(set(y)) > 1 < len(set(p)):
        exact = by_scipy(stats.rankdata(y), stats.rankdata(p))
        assert metrics.compute() == pytest.approx(exact, abs=1e-14)
    else:
        with pytest.warns(sm.UndefinedMetricWarning, match="constant"):
            assert np.isnan([*metrics.compute().values()]).all()


def test_an_altered_state_is_refused_or_works(monkeypatch):
    monkeypatch.setattr("streammetrics.statistics.histogram.budget.MAX_BINS", 64)
    columns = {"y_true": Z[:600], "y_pred": NOISE[:600], "group": np.arange(600) % 2}
    whole = sm.Grouped(both()).update(**columns)
    for loaded in not_refused(whole.to_bytes(), "statistics"):
        with warnings.catch_warnings(action="ignore", category=sm.UndefinedMetricWarning):
            loaded.compute()
            (whole + loaded).update(**columns).compute()


@pytest.mark.parametrize("distinct", [65_536, ROWS])
def test_the_table_and_its_waiting_rows_take_under_8_mib(distinct):
    y, p = (column[np.arange(2 * ROWS) % distinct].reshape(-1, 1000) for column in (Z, NOISE))
    sm.Spearman().update(Z, NOISE).update(y[0], p[0]).compute()  # Loads the kernels.
    metric, most = sm.Spearman(), 0
    tracemalloc.start()
    try:
        for batch in zip(y, p, strict=True):
            metric.update(*batch)
            most = max(most, tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert most < 8 << 20
