"""A wrapper's overall result is as accurate as the plain metric's, however coarse its slices."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.core import saving
from streammetrics.statistics.histogram import ScoreHistogram
from streammetrics.statistics.histogram.budget import Budget
from streammetrics.testing import assert_close, assert_within
from tests.states.fuzz import not_refused

pytestmark = pytest.mark.filterwarnings("ignore::streammetrics.UndefinedMetricWarning")

ROWS = 300_000
_random = np.random.default_rng(0)
Y = _random.random(ROWS) < 0.05
S = _random.normal(size=ROWS) + 1.5 * Y
KEYS = {"group": _random.integers(0, 40, ROWS), "time": np.arange(ROWS) // 1000}


def crowd(monkeypatch, most):
    """Leave each histogram about 64 bins in a store that has more than `most`, as slices do."""
    shared = Budget.shared.fget
    monkeypatch.setattr(Budget, "shared", property(lambda x: shared(x) * (x.size <= most)))


@pytest.fixture
def crowded(monkeypatch):
    crowd(monkeypatch, 32)


def on_workers(metric, workers, batches, **data):
    parts = [metric.copy() for _ in range(workers)]
    for i, rows in enumerate(np.array_split(np.arange(len(data["y_true"])), batches)):
        parts[i % workers].update(**{role: column[rows] for role, column in data.items()})
    return sum(sm.from_bytes(part.to_bytes()) for part in parts)


def areas():
    return sm.Collection([sm.ROCAUC(), sm.AveragePrecision()])


def assert_as_if_plain(report, rows=slice(None)):
    auc, precision = (f(Y[rows], S[rows]) for f in (sk.roc_auc_score, sk.average_precision_score))
    assert report["roc_auc"].compute() == pytest.approx(auc, abs=2e-6)
    assert report["average_precision"].compute() == pytest.approx(precision, abs=1e-5)
    assert_within(auc, *report["roc_auc"].bounds())
    assert np.ptp(report["roc_auc"].bounds()) < 2e-4


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize(
    ("wrap", "roles"),
    [
        (sm.Grouped, ["group"]),
        (lambda x: sm.Windowed(x, 1), ["time"]),
        (lambda x: sm.Grouped(sm.Windowed(x, 100, 50)), ["group", "time"]),
        (lambda x: sm.Windowed(sm.Grouped(x), 30, keep=10), ["group", "time"]),
    ],
)
def test_areas_over_all_slices(crowded, wrap, roles, workers):
    keys = {role: KEYS[role] for role in roles}
    sliced = on_workers(wrap(areas()), workers, 12, y_true=Y, y_score=S, **keys)
    assert max(np.ptp(x["roc_auc"]) for x in leaves_of(sliced.bounds(), len(roles))) > 2e-3
    assert_as_if_plain(sliced.unwrapped())
    assert_as_if_plain(sliced.pooled())
    assert_close(sliced.overall(), sliced.copy().overall(), rtol=0)


def leaves_of(results, depth):
    return [x for y in results.values() for x in leaves_of(y, depth - 1)] if depth else [results]


@pytest.mark.parametrize("keep", [7, 100, 203])
def test_windows_that_expire_leave_the_overall_result(monkeypatch, keep):
    crowd(monkeypatch, keep + 25)
    keys = KEYS | {"group": KEYS["group"] % 8}
    sliced = on_workers(
        sm.Grouped(sm.Windowed(areas(), 1, keep=keep)), 1, 12, y_true=Y, y_score=S, **keys
    )
    assert_as_if_plain(sliced.unwrapped(), KEYS["time"] >= 300 - keep)


@pytest.mark.parametrize("stride", [1, 100])
def test_blocks_of_panes_stay_fine_while_their_panes_are_coarse(crowded, stride):
    sliced = sm.Windowed(areas(), 1, keep=60)
    for rows in np.split(np.arange(ROWS), 150):
        assert (
            sliced.update(Y[rows], S[rows], time=stride * KEYS["time"][rows]).rows == rows[-1] + 1
        )
    assert_as_if_plain(sliced.unwrapped(), KEYS["time"] >= 240)


def test_windows_that_expire_within_a_batch_do_not_crowd_the_others(crowded):
    sliced = sm.Windowed(areas(), 1, keep=30).update(Y, S, time=KEYS["time"])
    assert sliced.rows == ROWS
    assert_as_if_plain(sliced.unwrapped(), KEYS["time"] >= 270)


def test_one_key_may_be_pooled_and_the_other_kept(crowded):
    group, time = KEYS["group"] % 10, KEYS["time"] // 30
    sliced = sm.Grouped(sm.Windowed(areas(), 1))
    sliced = on_workers(sliced, 2, 6, y_true=Y, y_score=S, group=group, time=time)
    assert_as_if_plain(sliced.pooled("group")[4], time == 4)
    assert_as_if_plain(sliced.pooled("window")[7], group == 7)
    assert_as_if_plain(sliced[7].unwrapped(), group == 7)


def test_a_sliding_window_over_its_groups(crowded):
    sliced = sm.Windowed(sm.Grouped(areas()), 100, 50).update(Y, S, **KEYS)
    assert_as_if_plain(sliced[50].unwrapped(), (KEYS["time"] >= 50) & (KEYS["time"] < 150))


def test_resampling_and_comparing_keep_the_values(crowded):
    compared = sm.Grouped(sm.Compare(areas())).update(Y, -S, against=S, group=KEYS["group"])
    assert_as_if_plain(compared.unwrapped(against=True))
    assert_as_if_plain(sm.Bootstrap(areas()).update(Y, S).unwrapped())
    resampled = sm.Grouped(sm.Bootstrap(areas())).update(Y, S, group=KEYS["group"])
    assert_as_if_plain(resampled.pooled().unwrapped())


def test_classes_and_outputs(crowded):
    y, group = KEYS["time"][:30_000] % 3, KEYS["group"][:30_000]
    scores = np.random.default_rng(1).dirichlet([2, 2, 2], len(y))
    for way in ("ovr", "ovo"):
        found = sm.Grouped(sm.ROCAUC(multi_class=way)).update(y, scores, group=group).overall()
        assert_close(found, sk.roc_auc_score(y, scores, multi_class=way))
    found = sm.Grouped(sm.MedianAbsoluteError()).update(scores, scores[::-1], group=group).overall()
    assert_close(found, sk.median_absolute_error(scores, scores[::-1]))


def test_a_density_has_the_cells_of_the_plain_one():
    plain = sm.Collection([sm.PredictionDensity(), sm.ResidualDensity()])
    data = {"y_true": S[:60_000], "y_pred": S[-60_000:]}
    grouped = on_workers(sm.Grouped(plain), 2, 5, **data, group=np.arange(60_000) % 500)
    assert_close(grouped.overall(), plain.update(**data).compute(), rtol=0)


def test_one_large_group_among_small_ones_is_sampled_as_well_as_alone():
    random = np.random.default_rng(2)
    y = random.integers(0, 2, 20_000)
    points, group = random.normal(size=(len(y), 2)) + 3 * y[:, None], np.arange(len(y)).clip(0, 600)
    plain = sm.DaviesBouldin(max_points=2000)
    overall = sm.Grouped(plain).update(points, y, group=group // 12).unwrapped()
    assert overall.standard_error() < 1.2 * plain.update(points, y).standard_error()
    assert abs(overall.compute() - sk.davies_bouldin_score(points, y)) < 4 * plain.standard_error()


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.sampled_from([None, 2, 45]), st.integers(1, 3), st.integers(1, 6))
def test_pools_hold_each_row_once(seed, keep, workers, batches):
    random = np.random.default_rng(seed)
    group, time = random.integers(0, random.integers(1, 5, 2) ** 3, (400, 2)).T
    time = np.sort(time)
    y, s, weights = (
        random.random(400) < 0.5,
        random.integers(0, 20, 400),
        random.integers(0, 3, 400),
    )
    y[-2:], weights[-2:], time[-2] = [False, True], 1, time[-1]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ScoreHistogram, "is_crowded", lambda *_: True)
        sliced = sm.Grouped(sm.Windowed(sm.ConfusionAtThresholds(), 1, keep=keep))
        data = {"y_true": y, "y_score": s, "sample_weight": weights}
        sliced = on_workers(sliced, workers, batches, **data, group=group, time=time)
        kept = np.isin(time, list(sliced.pooled("group").compute()))

        def expected(rows):
            rows &= kept & (weights > 0)
            return tuple(
                np.cumsum(np.bincount(s[rows], (weights * side)[rows], 20)[::-1])[
                    19 - np.unique(s[rows])[::-1]
                ]
                for side in (~y, y)
            )

        assert_close(sliced.overall()[1:4:2], expected(kept.copy()))
        for axis, keys in (("window", group), ("group", time)):
            for key, found in sliced.pooled(axis).compute().items():
                assert_close(found[1:4:2], expected(keys == key))


def test_a_state_without_pools_opens_and_merges(crowded):
    """As those that 0.3.0 saved: its coarse rows stay coarse, and new rows do not become so."""
    old, new = slice(70_000), slice(70_000, None)
    halves = [
        sm.Grouped(sm.ROCAUC()).update(Y[x], S[x], group=KEYS["group"][x]) for x in (old, new)
    ]
    tree = saving.decode(halves[0].to_bytes())
    del tree["state"]["sheets"][0]["ledgers"][0]["pools"]
    loaded = sm.from_bytes(saving.encode(tree))
    resumed = loaded.copy().update(Y[new], S[new], group=KEYS["group"][new])
    for whole in (loaded + halves[1], halves[1] + loaded, resumed):
        assert whole.rows == ROWS
        assert_within(sk.roc_auc_score(Y, S), *whole.unwrapped().bounds())
        assert np.ptp(whole.unwrapped().bounds()) < 0.6 * np.ptp(loaded.unwrapped().bounds())


def test_altered_pools_are_refused_or_work():
    batch = {"y_true": S[:90], "y_pred": S[-90:], "group": np.arange(90) % 9, "time": np.arange(90)}
    whole = sm.Grouped(sm.Windowed(sm.PredictionDensity(), 30)).update(**batch)
    for loaded in not_refused(whole.to_bytes(), "pools"):
        assert len(loaded.overall().weights)
        assert len((whole + loaded.update(**batch)).pooled("group").compute()) == 3
