"""Long batches, which kernels of their own read in one pass, against NumPy in float64."""

import decimal
import itertools

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.metrics import log_loss, r2_score

import streammetrics as sm

ROWS = 140_003  # Two chunks, neither of whole vectors.
FORMULAS = {
    sm.LogLoss: lambda y, p: -np.log(np.where(y, p, 1 - p)),
    sm.BrierScore: lambda y, p: (y - p) ** 2,
    sm.CalibrationRatio: lambda y, p: p,
}


def binary(dtype=np.int64):
    random = np.random.default_rng(0)
    p = random.uniform(0.001, 0.999, ROWS).astype(np.float32)
    return (random.random(ROWS) < p).astype(dtype), p


def expected(kind, y, p, weights=None):
    mean = np.average(FORMULAS[kind](y.astype(float), p.astype(float)), weights=weights)
    return mean / np.average(y == 1, weights=weights) if kind is sm.CalibrationRatio else mean


@pytest.mark.parametrize("kind", FORMULAS)
@pytest.mark.parametrize("dtype", [np.int64, np.float32, bool])
def test_zeros_and_ones_of_any_dtype(kind, dtype):
    y, p = binary(dtype)
    metric = kind().update(y, p).update(y * y.dtype.type(0), p)
    both = np.append(y, 0 * y), np.tile(p, 2)
    assert metric.compute() == pytest.approx(expected(kind, *both), 1e-12)


@pytest.mark.parametrize("kind", FORMULAS)
def test_other_forms_of_a_binary_batch(kind):
    y, p = binary()
    weights, z, value = np.linspace(0.5, 2, ROWS), logit(p), expected(kind, y, p)
    assert kind().update(y, np.column_stack([p, p])[:, 1]).compute() == pytest.approx(value, 1e-12)
    assert kind().update(2 * y - 1, p).compute() == pytest.approx(value, 1e-12)
    assert kind(pos_label=0).update(1 - y, p).compute() == pytest.approx(value, 1e-12)
    found = kind().update(y, p, sample_weight=weights).compute()
    assert found == pytest.approx(expected(kind, y, p, weights), 1e-12)
    found = kind().update(y, y_logit=z).compute()
    assert found == pytest.approx(expected(kind, y, expit(z.astype(float))), 1e-6)


@pytest.mark.parametrize("kind", FORMULAS)
@pytest.mark.parametrize("row", [5000, ROWS - 1])
@pytest.mark.parametrize(
    ("role", "value"),
    [
        ("y_true", 2),
        ("y_score", np.nan),
        ("y_score", 1.01),
        ("y_score", -1e-9),
        ("y_logit", np.inf),
    ],
)
def test_a_bad_row_is_refused(kind, row, role, value):
    y, p = binary()
    columns = {"y_true": y, "y_logit" if role == "y_logit" else "y_score": p}
    metric = kind().update(**columns)
    before, columns[role][row] = metric.to_bytes(), value
    with pytest.raises(ValueError, match=f"{role} has .* in row {row}"):
        metric.update(**columns)
    assert metric.to_bytes() == before


def test_a_label_that_no_row_has_is_not_taken_for_seen():
    y, p = binary()
    found = sm.BrierScore().update(np.ones_like(y), p).update(2 * y - 1, p).compute()
    assert found == pytest.approx(expected(sm.BrierScore, np.append(y | 1, y), np.tile(p, 2)))
    with pytest.raises(ValueError, match="-1"):
        sm.BrierScore().update(y, p).update([-1], [0.5])
    with pytest.raises(ValueError, match="has 0 in row"):
        sm.BrierScore().update([-1, 1], [0.5, 0.5]).update(y, p)


def test_a_late_soft_target_counts():
    y, p = binary(np.float32)
    y[-100] = 0.25
    losses = -(y * np.log(p.astype(float)) + (1 - y) * np.log1p(-p.astype(float)))
    assert sm.LogLoss().update(y, p).compute() == pytest.approx(losses.mean(), 1e-12)


@pytest.mark.parametrize("chance", [0.0, 1e-12, 1 - 1e-3, 1 - 1e-9, 1.0])
def test_log_loss_keeps_its_digits_at_the_ends(chance):
    y, eps = np.arange(ROWS) % 2, np.finfo(float).eps
    p = np.where(y, chance, 1 - chance)
    loss = -np.log(np.where(y, p, 1 - p).clip(eps, 1 - eps)).mean()
    for scores in (p, np.column_stack([1 - p, p])):
        assert sm.LogLoss().update(y, scores).compute() == pytest.approx(loss, rel=1e-11, abs=0)


@pytest.mark.parametrize("shift", [-10, 0, 10])
def test_extremes_of_a_strided_column(shift):
    x = (np.random.default_rng(0).normal(size=(ROWS, 2)) + shift)[:, 0]
    assert (sm.Min().update(x).compute(), sm.Max().update(x).compute()) == (x.min(), x.max())
    for x[777] in (np.nan, -np.nan, np.inf, -np.inf):
        with pytest.raises(ValueError, match="row 777"):
            sm.Max().update(x)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("step", [2, 3, -2])
def test_every_row_of_a_strided_column_counts_and_none_between(dtype, step):
    cells = np.random.default_rng(0).integers(0, 100, abs(step) * (ROWS - 1) + 1).astype(dtype)
    assert sm.Sum().update(cells[::step]).compute() == cells[::step].sum(dtype=np.int64)


@pytest.mark.parametrize("run", [1, 700, ROWS])
@pytest.mark.parametrize("weighted", [False, True])
def test_groups_that_are_mixed_or_come_in_runs(run, weighted):
    (y, p), groups = binary(), np.arange(ROWS) // run % 3
    weights, far = np.linspace(0.5, 2, ROWS), 1e9 * groups
    for kind, oracle, shift in ((sm.LogLoss, log_loss, 0), (sm.R2, r2_score, far)):
        columns = (y + shift, p + shift) if kind is sm.R2 else (y, p)
        metric = sm.Grouped(kind())
        metric.update(*columns, group=groups, sample_weight=weights if weighted else None)
        for group, found in metric.compute().items():
            own = groups == group
            truth, guess = ((x - shift)[own].astype(float) for x in columns)
            value = oracle(truth, guess, sample_weight=weights[own] if weighted else None)
            assert found == pytest.approx(value, 1e-10)
    p[-9] = np.nan
    with pytest.raises(ValueError, match=f"row {ROWS - 9}"):
        sm.Grouped(sm.LogLoss()).update(y, p, group=groups)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_wape_minds_a_bad_prediction(value):
    y, p = binary(np.float32)
    p[5000] = value
    with pytest.raises(ValueError, match="y_pred has .* in row 5000"):
        sm.WAPE().update(y, p)
    found = sm.WAPE(nan_policy="omit").update(y, p).compute()
    y, p = np.delete([y, p], 5000, axis=1).astype(float)
    assert found == pytest.approx(abs(y - p).sum() / y.sum(), 1e-12)


def test_msle_keeps_its_digits_over_the_whole_range():
    ends = [2**-53 - 1, 2**-51 - 1, 5 * 2**-53 - 1, -0.999, -0.4, -1e-9, 0, 1e-100, 1e-9]
    ends += [0.41, 0.5, 1, 3e7, 9e307, 1.79e308]
    for y, p in itertools.product(ends, [*ends, *(x * (1 - 1e-9) for x in ends)]):
        with decimal.localcontext(prec=150):
            gap = float(((1 + decimal.Decimal(y)) / (1 + decimal.Decimal(p))).ln())
        found = sm.MSLE().update([float(y)], [float(p)]).compute()
        assert found == pytest.approx(gap**2, rel=1e-13, abs=0)
    for bad, order in itertools.product([-1, -2, np.nan, np.inf, -np.inf], [1, -1]):
        with pytest.raises(ValueError, match="row 1"):
            sm.MSLE().update(*np.array([[0, bad], [0, 1.0]])[::order])
