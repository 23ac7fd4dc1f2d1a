"""Arrays on a device give NumPy's values, or refuse."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")
arrays = pytest.importorskip("streammetrics.device.arrays")
doubles = pytest.importorskip("streammetrics.device.doubles")

RANDOM = np.random.default_rng(0)
A, B = (RANDOM.normal(size=(2, 200, 3)) * 10.0 ** RANDOM.integers(-6, 2, (200, 3))).astype("f4")


def compare(function, *columns, rtol):
    found = function(*(arrays.DeviceArray(torch.tensor(x)) for x in columns))
    with np.errstate(all="ignore"):
        expected = function(*(x.astype(float) if x.dtype.kind == "f" else x for x in columns))
    np.testing.assert_allclose(arrays.to_host([x.numpy() for x in found.parts]), expected, rtol)


@pytest.mark.parametrize("name", [*arrays._NAMESAKES, *arrays._OTHERS, *arrays._OPERATORS])
def test_functions_of_each_element(name):
    function = getattr(np, name)
    columns = (A > 0, B > 0) if name.startswith(("bitwise", "invert")) else (A, B)
    compare(function, *columns[: function.nin], rtol=1e-14)


@pytest.mark.parametrize("name", doubles.UFUNCS)
def test_pairs_of_float32_keep_their_digits(name, monkeypatch):
    monkeypatch.setattr(arrays, "WITHOUT_FLOAT64", {"cpu"})
    function = getattr(np, name)
    compare(lambda *x: function(*(y / 3 for y in x)), *(A, B)[: function.nin], rtol=2e-12)


@pytest.mark.parametrize("without", [set(), {"cpu"}])
@pytest.mark.parametrize("name", ["sum", "mean", "min", "max", "any", "all", "sort"])
def test_functions_of_each_row(name, without, monkeypatch):
    monkeypatch.setattr(arrays, "WITHOUT_FLOAT64", without)
    along = {} if name == "sort" else {"axis": 1}
    compare(lambda a: getattr(np, name)(np.clip(a / 3, 0, None), **along), A, rtol=1e-13)


def change_a_view(a):
    view = (a + 1)[:, 0]
    view *= 2


@pytest.mark.parametrize(
    "function", [bool, list, np.asarray, np.mean, np.median, lambda a: a[a > 0], change_a_view]
)
def test_what_would_wait_or_mix_rows_is_refused(function):
    with pytest.raises(TypeError):
        function(arrays.DeviceArray(torch.tensor(A)))
