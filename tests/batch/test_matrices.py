"""Every reduction of class scores, in every layout, against NumPy and SciPy in float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.metrics import brier_score_loss, log_loss

import streammetrics as sm
from streammetrics.batch import matrix
from streammetrics.batch.arrays import frozen
from streammetrics.batch.tiles import Matrix, score_of
from streammetrics.kernels.compile import scalar
from streammetrics.kernels.vectors import cast

LAYOUTS = {
    "rows": lambda z: z,
    "classes": np.asfortranarray,
    "padded": lambda z: np.pad(z, [(0, 0), (0, 3)], constant_values=np.nan)[:, :-3],
    "spaced": lambda z: z.repeat(2, axis=1)[:, ::2],
    "reversed": lambda z: z[::-1].copy()[::-1],
    "images": lambda z: np.ascontiguousarray(z.reshape(3, -1, z.shape[1]).mT).mT,
}
cases = st.tuples(
    st.sampled_from([3, 15, 18, 48, 1200]),
    st.sampled_from([2, 3, 4, 5, 21, 127, 128, 129, 143, 700]),
    st.sampled_from(list(LAYOUTS)),
    st.booleans(),
    st.integers(0, 1000),
)


def of_logits(z, own, true):
    chances, others = softmax(z, 1), np.where(true, -np.inf, z)
    later, rest = true.cumsum(1) > true, np.where(true, 0, chances)
    return {
        matrix.top_class: z.argmax(1),
        matrix.true_rank: ((z > own[:, None]) | (z == own[:, None]) & later).sum(1),
        matrix.hinge: np.maximum(1 - (own - others.max(1)), 0),
        matrix.cross_entropy: np.log1p(np.exp(others - own[:, None]).sum(1)),
        matrix.misses_of_logits: (rest**2).sum(1) + rest.sum(1) ** 2,
    }


def of_probabilities(p, own, true):
    return {matrix.true_probability: own, matrix.misses_of_probabilities: ((p - true) ** 2).sum(1)}


@pytest.mark.parametrize("oracle", [of_logits, of_probabilities])
@settings(max_examples=120)
@given(cases)
def test_rows_are_reduced_or_flagged_in_any_layout(oracle, case):
    rows, classes, layout, masked, seed = case
    random, logits = np.random.default_rng(seed), oracle is of_logits
    z = random.normal(0, 1 + seed % 20, (rows, classes))
    z = z.round() if seed % 2 else z
    z = (z if logits else softmax(z, 1)).astype(np.float32)
    y = np.where(random.random(rows) < 0.5, z.argmax(1), random.integers(0, classes, rows))
    true = y[:, None] == np.arange(classes)
    expected = oracle(z.astype(float), z[true].astype(float), true)
    spoilt = random.random(rows) < 0.2
    places = np.where(random.random(rows) < 0.3, y, random.integers(0, classes, rows))
    faults = [np.nan, np.inf] if logits else [np.nan, np.inf, -1e-30, 1.001]
    z[spoilt, places[spoilt]] = random.choice(faults, spoilt.sum())
    kept = np.flatnonzero(random.random(rows) < 0.9) if masked else np.arange(rows)
    scores, limit = Matrix(LAYOUTS[layout](z), kept if masked else None), 1e300 if logits else 0.01
    for reduction, values in expected.items() if len(kept) else ():
        found, bad = reduction(scores, frozen(y[kept]), limit)
        assert np.array_equal(bad, spoilt[kept])
        rounded = reduction in (matrix.cross_entropy, matrix.misses_of_logits)
        np.testing.assert_allclose(found[~bad], values[kept][~bad], 1e-6 if rounded else 1e-13)
        total = scores.total(reduction.kernel, frozen(y[kept]), limit)
        assert np.isnan(total) == bad.any()
        if len(good := kept[~bad]):
            total = Matrix(LAYOUTS[layout](z), good).total(reduction.kernel, frozen(y[good]), limit)
            assert total == pytest.approx(values[good].sum(), 1e-6 if rounded else 1e-13)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("class_axis", [1, -1])
def test_losses_of_many_pixels_with_some_ignored_or_missing(weighted, class_axis):
    random = np.random.default_rng(0)
    z, y = random.normal(size=(3, 90, 101, 21)).astype("f"), random.integers(0, 21, (3, 90, 101))
    y[..., 40:47], z[2, 89, 99, 5] = -100, np.nan
    weights = random.random(y.shape) if weighted else None
    kept = (y >= 0) & ~np.isnan(z).any(-1)
    rows, given = softmax(z[kept].astype(float), 1), np.moveaxis(z, -1, class_axis).copy()
    options = {"class_axis": class_axis, "ignore_index": -100}
    for kind, oracle in ((sm.LogLoss, log_loss), (sm.BrierScore, brier_score_loss)):
        with pytest.raises(ValueError, match=f"y_logit has nan in row {y.size - 2}"):
            kind(**options).update(y, y_logit=given, sample_weight=weights)
        metric = kind(**options, nan_policy="omit").update(y, y_logit=given, sample_weight=weights)
        expected = oracle(y[kept], rows, sample_weight=weights[kept] if weighted else None)
        assert (metric.compute(), metric.skipped) == (pytest.approx(expected, 1e-6), 1)


@pytest.mark.parametrize("classes", [3, 50_000])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 1e-12)])
@pytest.mark.parametrize("shift", [-1e4, 0, 77.7])
@pytest.mark.parametrize("gap", [0.1, 9.3, 31.7, 300.1])
def test_small_losses_keep_their_digits(classes, dtype, tolerance, shift, gap):
    z = np.full((1, classes), shift - gap, dtype)
    z[0, 1] = shift
    gap = float(z[0, 1]) - float(z[0, 0])
    right = np.log1p((classes - 1) * np.exp(-gap))
    for truth, loss in ((1, right), (2, right + gap)):
        found = sm.LogLoss().update([truth], y_logit=z).compute()
        assert found == pytest.approx(loss, rel=tolerance, abs=0)


@pytest.mark.parametrize("classes", [3, 200])
def test_classes_that_are_ruled_out(classes):
    z = np.full((1, classes), -np.inf)
    with pytest.raises(ValueError, match="some logit must be finite"):
        sm.LogLoss().update([0], y_logit=z)
    z[0, 1] = -5
    assert [sm.LogLoss().update([y], y_logit=z).compute() for y in (1, 2)] == [0, np.inf]


@scalar
def chosen_score(tile, chosen, unused):
    return cast(score_of(tile, chosen), np.float64)


def test_every_float16_is_read_exactly():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16).reshape(-1, 1).repeat(2, axis=1)
    found, bad = Matrix(halves, None).reduce(chosen_score, frozen(np.ones(1 << 16, np.int64)))
    assert np.array_equal(np.where(bad, np.nan, found), halves[:, 0], equal_nan=True)


def test_equal_logits_tie_whatever_their_layout():
    z = np.random.default_rng(0).normal(size=(1, 150)).repeat(150, axis=0)
    metric, y = sm.ROCAUC(multi_class="ovr"), np.arange(150)
    metric.update(y, y_logit=z).update(y[::-1], y_logit=np.asfortranarray(z))
    assert metric.update(y[:5], y_logit=z[:5]).compute() == pytest.approx(0.5, 1e-12)
