"""Tiny, degenerate inputs in any batching, against scikit-learn."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.testing import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def rows_of(*columns):
    return st.lists(st.tuples(*columns), min_size=1, max_size=12)


def one_by_one(metric, rows):
    for row in rows:
        metric.update(*row)
    return metric.compute()


@given(
    rows_of(st.integers(-1, 2), st.integers(-1, 3)),
    st.sampled_from(["micro", "macro", "weighted", None]),
    st.sampled_from([0, 1, math.nan]),
)
def test_averages_and_zero_division(rows, average, zero_division):
    options = {"average": average, "zero_division": zero_division}
    report = sm.Collection([metric(**options) for metric in (sm.Precision, sm.Recall, sm.F1)])
    expected = sk.precision_recall_fscore_support(*zip(*rows, strict=True), **options)
    assert_close(tuple(one_by_one(report, rows).values()), expected[:3])


@given(rows_of(st.integers(0, 1), st.integers(0, 1)), st.integers(0, 1))
def test_binary_with_a_class_absent(rows, positive):
    expected = sk.f1_score(*zip(*rows, strict=True), pos_label=positive)
    assert_close(one_by_one(sm.F1(pos_label=positive), rows), expected)


@given(rows_of(st.integers(0, 3), st.integers(0, 3)))
def test_partitions(rows):
    report = sm.Collection([sm.RandIndex(), sm.AdjustedRandIndex(), sm.MutualInfo()])
    oracles = sk.rand_score, sk.adjusted_rand_score, sk.mutual_info_score
    expected = [oracle(*zip(*rows, strict=True)) for oracle in oracles]
    assert_close(tuple(one_by_one(report, rows).values()), expected)


@given(rows_of(st.integers(0, 1), st.floats(-1e300, 1e300) | st.sampled_from([0.0, -0.0, 0.5])))
def test_rankings(rows):
    report = sm.Collection([sm.ROCAUC(), sm.AveragePrecision(), sm.ROCCurve(), sm.PRCurve()])
    oracles = sk.roc_auc_score, sk.average_precision_score, sk.roc_curve, sk.precision_recall_curve
    expected = [oracle(*zip(*rows, strict=True)) for oracle in oracles]
    assert_close(tuple(one_by_one(report, rows).values()), expected)


@given(rows_of(st.integers(-3, 3), st.integers(-3, 3)))
def test_r2(rows):
    assert_close(one_by_one(sm.R2(), rows), sk.r2_score(*zip(*rows, strict=True)), 1e-9)


@pytest.mark.parametrize("classes", [3, 200, 5000])
@pytest.mark.parametrize("spacing", [1, 10**9])
@pytest.mark.parametrize("order", [np.sort, np.asarray])
def test_many_sparse_or_sorted_classes(classes, spacing, order):
    random = np.random.default_rng(classes)
    y = order(random.integers(0, classes, 150_000)) * spacing
    p = np.where(random.random(len(y)) < 0.7, y, random.integers(0, classes, len(y)) * spacing)
    result = sm.Collection([sm.F1(average=None), sm.AdjustedRandIndex()]).update(y, p).compute()
    assert_close(result["f1"], sk.f1_score(y, p, average=None))
    assert_close(result["adjusted_rand_index"], sk.adjusted_rand_score(y, p))
