import weakref

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import log_softmax

import streammetrics as sm

Y, P = [0, 1, 2, 3], [0, 1, 2, 5]
CONTAINERS = {
    "tuple": tuple,
    "bytes": lambda x: np.array(x, np.uint8),
    "half": lambda x: np.array(x, np.float16),
    "long double": lambda x: np.array(x, np.longdouble),
    "big-endian": lambda x: np.array(x, ">i4"),
    "strided": lambda x: np.repeat(x, 2)[::2],
    "reversed": lambda x: np.array(x[::-1])[::-1],
    "unaligned": lambda x: np.frombuffer(b"." + np.array(x, float).tobytes(), float, offset=1),
    "column": lambda x: np.array(x)[:, None],
    "objects": lambda x: np.array(x, object),
    "masked": np.ma.array,
    "pandas": lambda x: pd.Series(x, index=[9, 8, 7, 6]),
    "nullable": lambda x: pd.Series(x, dtype="Int64"),
    "categorical": lambda x: pd.Series(x, dtype="category"),
    "frame": pd.DataFrame,
    "polars": pl.Series,
    "arrow": pa.array,
    "chunked": lambda x: pa.chunked_array([x[:1], x[1:]]),
}


@pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)
def test_any_container(convert):
    report = sm.Collection([sm.MSE(), sm.Accuracy()])
    for _ in range(4):
        report.update(convert(Y), convert(P))
    assert (report.compute(), report.rows) == ({"mse": 1, "accuracy": 0.75}, 16)


@pytest.mark.parametrize(
    "convert",
    [
        list,
        np.array,
        lambda x: np.array(x, "S"),
        lambda x: np.array(x, np.dtypes.StringDType()),
        pd.Series,
        pd.Categorical,
        pl.Series,
        lambda x: pl.Series(x, dtype=pl.Categorical),
        pa.array,
    ],
)
def test_text_in_any_container(convert):
    recall = sm.Recall(average=None).update(convert(["b", "a", "b"]), convert(["b", "a", "a"]))
    assert (recall.labels, recall.compute().tolist()) == (["a", "b"], [1, 0.5])


@pytest.mark.parametrize(
    "column",
    [
        [1, None, 2**60 + 1],
        np.ma.array([1, 5, 2**60 + 1], mask=[0, 1, 0]),
        pd.Series([1, None, 2**60 + 1], dtype="Int64"),
        pl.Series([1, None, 2**60 + 1]),
        pa.array([1, None, 2**60 + 1]),
    ],
)
def test_nulls_are_missing_and_cost_no_precision(column):
    with pytest.raises(ValueError, match="y_true has a missing value in row 1"):
        sm.Accuracy().update(column, [1, 1, 1])
    metric = sm.Accuracy(nan_policy="omit").update(column, [1, 1, 2**60])
    assert (metric.compute(), metric.skipped, metric.labels) == (0.5, 1, [1, 2**60, 2**60 + 1])


@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_one_batch_with_role_names(frame):
    batch = frame({"id": list("abcd"), "y_pred": P, "y_true": Y, "sample_weight": [1, 1, 1, 5]})
    assert sm.MSE().update(batch).compute() == 2.5


@pytest.mark.parametrize("convert", [list, pd.Series, pl.Series, pa.array, pd.DataFrame])
def test_class_scores_as_lists(convert):
    scores = convert([[0.2, 0.7, 0.1], [0.5, 0.25, 0.25]])
    assert sm.LogLoss().update([1, 2], scores).compute() == pytest.approx(-np.log(0.7 * 0.25) / 2)


def test_labels_of_any_size_and_type():
    huge = [-(2**63), 2**64 - 1, 10**30]
    a = sm.ConfusionMatrix().update(huge, huge).update([True], [1.0])
    b = sm.ConfusionMatrix().update(np.array([2**64 - 1], np.uint64), np.array([1], np.uint64))
    merged = sm.from_bytes((a + b).to_bytes())
    assert merged.labels == [-(2**63), 1, 2**64 - 1, 10**30]
    assert merged.compute().tolist() == [[1, 0, 0, 0], [0, 1, 0, 0], [0, 1, 1, 0], [0, 0, 0, 1]]


def test_the_negative_label_may_come_late():
    matrix = sm.ConfusionMatrix(pos_label="spam").update(["spam", "spam"], y_score=[0.9, 0.1])
    assert matrix.compute().tolist() == [[0, 0], [1, 1]]
    matrix.update(["wanted"], y_score=[0.2])
    assert (matrix.labels, matrix.compute().tolist()) == (["spam", "wanted"], [[1, 1], [0, 1]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("classes", [2, 7, 2500])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_classes_on_any_axis(axis, classes, dtype):
    random = np.random.default_rng(0)
    logits = random.normal(0, 4, (3, 6, 5, classes)).astype(dtype)[:, :-1]
    y = random.integers(0, classes, (3, 5, 5))
    y[0, :2], logits[0, :2] = -100, np.nan
    kept, wide = y != -100, logits[y != -100].astype(float)
    loss = -log_softmax(wide, axis=1)[np.arange(len(wide)), y[kept]].mean()
    expected = {"log_loss": loss, "accuracy": np.mean(wide.argmax(axis=1) == y[kept])}
    for layout in (np.asarray, np.ascontiguousarray, np.asfortranarray):
        report = sm.Collection([sm.LogLoss(), sm.Accuracy()], class_axis=axis, ignore_index=-100)
        report.update(y, y_logit=layout(np.moveaxis(logits, -1, axis)))
        assert report.compute() == pytest.approx(expected, 1e-6 if dtype == np.float32 else 1e-10)


def test_infinite_scores_rank():
    assert sm.ROCAUC().update([0, 1, 0, 1], [-np.inf, np.inf, 3, 2]).compute() == 0.75


def test_rounded_probabilities_pass():
    assert sm.LogLoss().update([0], [[0.33, 0.33, 0.33]]).compute() == pytest.approx(-np.log(0.33))


@pytest.mark.parametrize("rows", [10, 200_000])
def test_inputs_are_not_kept(rows):
    y, scores = np.arange(rows) % 2, np.linspace(0, 1, rows)
    report = sm.Collection([sm.ROCAUC(), sm.LogLoss(), sm.F1()])
    for _ in range(3):
        report.update(y, scores)
    assert y.flags.writeable and report.rows == 3 * rows
    reference = weakref.ref(scores)
    del scores
    assert reference() is None


@pytest.mark.parametrize(
    ("metric", "columns", "message"),
    [
        (sm.MSE(), {"y_true": [1, 2]}, "needs y_true and y_pred"),
        (sm.MSE(), {"y_true": [1], "y_pred": [1], "weight": [1]}, "weight is not a column"),
        (sm.MSE(), {"y_true": [1, 2], "y_pred": 1}, "nothing broadcasts"),
        (sm.MSE(), {"y_true": [1, 2], "y_pred": [[1, 2], [1, 2]]}, "nothing broadcasts"),
        (sm.MSE(), {"y_true": [1, 2], "y_pred": [1, "2"]}, "y_pred has '2' in row 1.*not text"),
        (sm.MSE(), {"y_true": [1, np.inf], "y_pred": [1, 1]}, "y_true has inf in row 1"),
        (sm.MSE(), {"y_true": [1j], "y_pred": [1]}, "complex"),
        (sm.MSE(), {"y_true": [[1, 2], [1]], "y_pred": [1, 1]}, "different lengths"),
        (sm.MSE(), {"y_true": [1], "y_pred": [1], "mask": [2]}, "mask has 2.0 in row 0"),
        (sm.MSE(multioutput=[1, 2]), {"y_true": [1], "y_pred": [1]}, "number of outputs"),
        (sm.Mean(), {"values": [[1, 2]]}, "one column"),
        (sm.F1(), {"y_true": [0, 1], "y_pred": [0, 0.7]}, "y_pred has 0.7 in row 1.*y_score="),
        (sm.F1(), {"y_true": [0, 1, 2], "y_pred": [0, 1, 1]}, "2 in row 2.*third.*macro"),
        (sm.F1(), {"y_true": ["a", "b"], "y_pred": ["a", "b"]}, "pos_label"),
        (sm.F1(), {"y_true": [0, 1], "y_score": [0.1, 1.5]}, "row 1.*explicit threshold"),
        (sm.Accuracy(), {"y_true": [1, "a"], "y_pred": [1, 1]}, "all numbers or all text"),
        (sm.Accuracy(), {"y_true": ["1"], "y_pred": [1]}, "all numbers or all text"),
        (sm.Accuracy(), {"y_true": [[0, 1]], "y_pred": [[0, 1]]}, "ambiguous"),
        (sm.Accuracy(labels=[1, 2]), {"y_true": [1, 2], "y_pred": [1, 3]}, "row 1.*labels="),
        (sm.ROCAUC(), {"y_true": [1, 2], "y_score": [0.1, 0.2]}, "pos_label"),
        (sm.ROCAUC(), {"y_true": [0, 0.5], "y_score": [0.1, 0.2]}, "y_true has 0.5 in row 1"),
        (sm.ROCAUC(), {"y_true": [0, 1], "y_pred": [0, 1]}, "needs y_true and y_score"),
        (sm.ROCAUC(), {"y_true": [1], "y_score": [1], "y_logit": [1]}, "exactly one"),
        (sm.LogLoss(), {"y_true": [0, 1], "y_score": [0.5, -2]}, "row 1.*y_logit="),
        (sm.LogLoss(), {"y_true": [0], "y_score": [[0.9, 0.9]]}, "sum to 1.*y_logit="),
        (sm.LogLoss(), {"y_true": [2], "y_score": [[0.5, 0.5]]}, "y_true has 2 in row 0.*labels="),
        (sm.LogLoss(), {"y_true": [0], "y_logit": [[np.inf, 0]]}, "y_logit has inf"),
        (sm.LogLoss(), {"y_true": [0], "y_logit": [[-np.inf, -np.inf]]}, "must be finite"),
    ],
)
def test_bad_input_names_its_cause(metric, columns, message):
    saved = metric.to_bytes()
    with pytest.raises(ValueError, match=message):
        metric.update(**columns)
    assert metric.to_bytes() == saved


@pytest.mark.parametrize(
    ("metric", "first", "second", "message"),
    [
        (sm.ROCAUC(), {"y_score": [0.5]}, {"y_logit": [0.5]}, "y_score.*y_logit"),
        (sm.LogLoss(), {"y_logit": [[1, 2]]}, {"y_logit": [[1, 2, 3]]}, "number of classes"),
        (sm.F1(), {"y_pred": [0]}, {"y_pred": [2]}, "third label"),
        (sm.MSE(), {"y_pred": [0]}, {"y_true": [[1, 2]], "y_pred": [[1, 2]]}, "outputs"),
        (sm.Accuracy(), {"y_pred": [0]}, {"y_true": ["a"], "y_pred": ["a"]}, "all text"),
    ],
)
def test_batches_that_cannot_mix(metric, first, second, message):
    a, second = metric.copy().update(y_true=[1], **first), {"y_true": [1]} | second
    saved = a.to_bytes()
    with pytest.raises(ValueError, match=message):
        a.update(**second)
    with pytest.raises(ValueError, match=message):
        a.merge(metric.copy().update(**second))
    assert a.to_bytes() == saved


@pytest.mark.parametrize(
    ("metric", "options"),
    [
        (sm.F1, {"average": "mean"}),
        (sm.F1, {"zero_division": 0.5}),
        (sm.F1, {"threshold": "high"}),
        (sm.F1, {"labels": [1, 1]}),
        (sm.F1, {"pos_label": 0.5}),
        (sm.MSE, {"nan_policy": "drop"}),
        (sm.MSE, {"multioutput": [-1, 2]}),
        (sm.Std, {"ddof": -1}),
        (sm.AdjustedR2, {"n_features": 1.5}),
    ],
)
def test_bad_options_are_named(metric, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        metric(**options)
