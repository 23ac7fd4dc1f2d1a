from collections import Counter
from unittest import mock

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streammetrics.kernels import maths, vectors
from streammetrics.kernels.index import Index
from streammetrics.kernels.sort import sort
from streammetrics.kernels.tally import tally
from streammetrics.kernels.threads import threaded

int64 = st.integers(-(2**63), 2**63 - 1) | st.integers(-3, 3)


@numba.njit
def apply(function, values):
    return np.array([function(value) for value in values])


@pytest.mark.parametrize(
    ("ours", "theirs", "values", "rtol"),
    [
        (maths.log, np.log, np.geomspace(1e-300, 1e300, 9999), 2e-15),
        (maths.log, np.log, np.linspace(0.5, 2, 9999), 2e-15),
        (vectors.log1p, np.log1p, np.geomspace(1e-300, 1e9, 9999), 2e-15),
        (vectors.exp, np.exp, -np.geomspace(1e-20, 700, 9999), 2e-15),
    ],
)
def test_maths(ours, theirs, values, rtol):
    np.testing.assert_allclose(apply(ours, values), theirs(values.astype(float)), rtol)


@given(st.floats(allow_nan=False), st.floats(allow_nan=False))
def test_keys_order_as_floats_do(a, b):
    x, y = apply(maths.ordered, np.array([a, b]))
    assert (x < y, x == y) == (a < b, a == b)


@given(st.lists(int64, min_size=1, max_size=20), st.integers(0, 3000), st.integers(0, 62))
def test_sort(centres, rows, bits):
    random = np.random.default_rng(rows)
    keys = random.choice(centres, rows) ^ random.integers(0, 1 << bits, rows)
    slots = random.integers(0, 3, rows)
    for by_numpy in (False, True):
        with mock.patch("streammetrics.kernels.sort.leaves_to_numpy", return_value=by_numpy):
            _, order, starts = sort(keys)
            assert order.tolist() == sorted(range(rows), key=keys.item)
            assert starts.tolist() == [0, rows]
            found, order, starts = sort(keys, slots, 4)
        expected = sorted(zip(slots.tolist(), keys.tolist(), range(rows), strict=True))
        assert [*zip(slots[order], found, order, strict=True)] == expected
        assert starts.tolist() == [np.sum(slots < slot) for slot in range(5)]


@given(st.lists(st.tuples(st.integers(0, 2), int64, int64), min_size=1, max_size=200))
def test_tally(rows):
    slots, a, b = np.array(rows).T.copy()
    keys, totals = tally(a, b, slots, None)
    assert dict(zip(map(tuple, keys.tolist()), totals, strict=True)) == Counter(rows)


@pytest.mark.parametrize(("rows", "kinds"), [(100, 5), (200_000, 50), (200_000, 10**9)])
@pytest.mark.parametrize("width", [1, 3])
def test_an_index_numbers_rows_by_first_appearance(rows, kinds, width):
    keys = np.random.default_rng(0).integers(0, kinds, (rows, width)) << 20
    index, expected = Index(width), {}
    ids = index.ids(keys)
    assert ids.tolist() == [expected.setdefault(tuple(k), len(expected)) for k in keys.tolist()]
    assert (index.find(keys) == ids).all()
    assert (index.find(keys + 1) == -1).all()


@threaded
def _fail_in_one_chunk(chunk, start, stop, bad, out):
    if chunk == bad:
        raise IndexError("in a chunk")
    out[start:stop] = chunk


def test_an_exception_in_any_chunk_reaches_the_caller():
    out = np.zeros(800_000, np.int64)
    for bad in range(8):
        with pytest.raises(IndexError, match="in a chunk"):
            _fail_in_one_chunk(len(out), 8, bad, out)
    _fail_in_one_chunk(len(out), 8, -1, out)
    assert (out == np.arange(8).repeat(100_000)).all()
