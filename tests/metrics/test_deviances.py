"""Deviances and logarithmic errors keep their digits, for close values and at any scale."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streammetrics as sm

LOSSES = [
    (sm.PoissonDeviance, lambda y, p: 2 * (y * (y / p).ln() - (y - p))),
    (sm.GammaDeviance, lambda y, p: 2 * (y / p - 1 - (y / p).ln())),
    (lambda: sm.TweedieDeviance(1.5), lambda y, p: 4 * (y.sqrt() - p.sqrt()) ** 2 / p.sqrt()),
    (sm.MSLE, lambda y, p: ((1 + y) / (1 + p)).ln() ** 2),
]
ratios = st.floats(1 - 1e-9, 1 + 1e-9) | st.floats(0.3, 3) | st.floats(1e-30, 1e30)


@pytest.mark.parametrize(("make", "exact"), LOSSES, ids=["poisson", "gamma", "tweedie", "msle"])
@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.integers(-100, 200), ratios)
def test_a_loss_is_that_of_exact_arithmetic(make, exact, exponent, ratio):
    p = 1.2345 * 10.0**exponent
    with localcontext(prec=200):
        expected = float(exact(Decimal(p * ratio), Decimal(p)))
    assert make().update([p * ratio], [p]).compute() == pytest.approx(expected, rel=1e-13, abs=0)


@pytest.mark.parametrize("make", [make for make, _ in LOSSES])
@pytest.mark.parametrize("bad", [np.inf, np.nan, -2.0])
def test_values_without_a_loss_are_refused(make, bad):
    with pytest.raises(ValueError, match="y_true has .* in row 1"):
        make().update([1.0, bad], [1.0, 2.0])
    with pytest.raises(ValueError, match="y_pred has .* in row 1"):
        make().update([1.0, 2.0], [1.0, bad])
