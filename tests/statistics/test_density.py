import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streammetrics as sm
from streammetrics.testing import assert_close

random = np.random.default_rng(0)
NOISE = random.normal(size=(2, 150_000))
STREAMS = {
    "plain": NOISE.cumsum(axis=0),
    "far from 0": 1e9 + NOISE,
    "tiny": 1e-200 * NOISE,
    "skewed": np.exp(2 * NOISE),
    "growing": NOISE * np.geomspace(1e-3, 1e3, NOISE.shape[1]),
    "outliers": np.where(random.random(NOISE.shape) < 2e-5, -1e300, NOISE),
}


def on_grid(points, width, weights=None):
    corners = np.floor(points / width) * width
    keys = corners @ [1, 1j] if points.ndim > 1 else corners
    _, first, cells = np.unique(keys, return_index=True, return_inverse=True)
    return np.bincount(cells, weights), corners[first], width


@pytest.mark.parametrize("name", STREAMS)
@pytest.mark.parametrize("batches", [1, 3, 20])
def test_large_batches_fill_the_finest_grid_that_fits(name, batches):
    y, p = STREAMS[name]
    weights = np.arange(len(y)) % 3 + 1.0
    both = sm.Collection([sm.PredictionDensity(), sm.ResidualDensity()])
    for rows in np.array_split(np.arange(len(y)), batches):
        both.update(y[rows], p[rows], sample_weight=weights[rows])
    for (key, found), points in zip(both.compute().items(), (np.c_[y, p], y - p), strict=True):
        assert_close(found, on_grid(points, found.width, weights), rtol=0)
        finer = on_grid(points, found.width / 2)[0]
        assert len(found.weights) <= both[key].max_cells < len(finer)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=70), st.integers(0, 70))
def test_any_floats_lie_in_their_cells_however_they_are_split(values, cut):
    values, empty = np.array(values), sm.ResidualDensity(max_cells=64)
    whole, *parts = (empty.copy().update(x, 0 * x) for x in (values, *np.split(values, [cut])))
    weights, corners, width = whole.compute()
    assert_close((parts[1] + parts[0]).compute(), whole.compute(), rtol=0)
    cells = np.searchsorted(corners, values, "right") - 1
    assert np.array_equal(np.bincount(cells), weights)
    assert (values - corners[cells] <= width).all()


def test_each_group_has_its_own_scale():
    y, p = NOISE[:, :2000] * np.tile([1e-6, 1e6], 1000)
    metric, group = sm.PredictionDensity(max_cells=100), np.arange(2000) % 2
    for key, found in sm.Grouped(metric).update(y, p, group=group).compute().items():
        assert_close(found, metric.copy().update(y[key::2], p[key::2]).compute(), rtol=0)


def test_many_groups_share_a_budget():
    y, p = np.tile(NOISE, 4) * np.repeat([1, 2, 3, 4], NOISE.shape[1])
    grouped = sm.Grouped(sm.PredictionDensity()).update(y, p, group=np.arange(len(y)) % 500)
    assert sum(len(x.weights) for x in grouped.compute().values()) <= 2**18
    assert grouped.overall().weights.sum() == len(y)
