"""Columns and tables that are known only by a protocol, and dtypes that NumPy lacks."""

import uuid
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from sklearn import metrics as sk

import streammetrics as sm
from tests.protocols import OnlyArray, OnlyDLPack, OnlyStream, duck

Y, P = [0, 1, 2, 3], [0, 1, 2, 5]
COLUMNS = {
    "stream": lambda x: OnlyStream(pa.chunked_array([x[:1], x[1:]])),
    "array": lambda x: OnlyArray(pa.array(x)),
    "dlpack": lambda x: OnlyDLPack(np.repeat(x, 2)[::2]),
    "relation": lambda x: duck().from_arrow(pa.table({"x": x})),
    "run ends": lambda x: pa.RunEndEncodedArray.from_arrays([1, 2, 3, 4], x),
    "sparse": lambda x: pd.Series(x, dtype="Sparse[int64]"),
    "sparse array": lambda x: pd.arrays.SparseArray(x, fill_value=2),
    "sparse frame": lambda x: pd.DataFrame({"x": x}, dtype="Sparse[float64]"),
    "int128": lambda x: pl.Series(x, dtype=pl.Int128),
    "int128 frame": lambda x: pl.DataFrame({"x": x}, {"x": pl.Int128}),
    "objects": lambda x: pl.Series([Decimal(n) for n in x], dtype=pl.Object),
}
TABLES = {
    "stream": OnlyStream,
    "array": lambda table: OnlyArray(table.to_batches()[0]),
    "reader": lambda table: table.to_reader(3),
    "relation": lambda table: duck().from_arrow(table),
    "lazy": lambda table: pl.LazyFrame(table),
    "records": lambda table: table.to_pylist(),
    "iterator": lambda table: iter(table.to_pylist()),
    "named tuples": lambda table: table.to_pandas().itertuples(),
    "mapping": lambda table: {x: OnlyStream(table[x]) for x in table.column_names},
}


@pytest.mark.parametrize("convert", COLUMNS.values(), ids=COLUMNS)
def test_any_column(convert):
    report, mean = sm.Collection([sm.MSE(), sm.Accuracy()]), sm.Mean()
    for _ in range(4):
        report.update(Y, P).update(convert(Y), convert(P)).update((convert(Y), convert(P)))
        mean.update(convert(P))
    assert (report.compute(), report.rows) == ({"mse": 1, "accuracy": 0.75}, 48)
    assert (mean.compute(), mean.rows) == (2, 16)
    assert report(convert(Y), convert(P)) == {"mse": 1, "accuracy": 0.75}
    grouped = sm.Grouped(sm.MAE()).update(Y, P, group=convert([0, 0, 7, 7]))
    assert grouped.compute() == {0: 0, 7: 1}


@pytest.mark.parametrize("convert", TABLES.values(), ids=TABLES)
def test_any_table(convert):
    table = pa.table({"id": Y, "y_pred": P, "y_true": Y, "group": [*"aabb"]})
    mse = sm.Grouped(sm.MSE())
    for _ in range(4):
        mse.update(convert(table))
    assert (mse.compute(), mse.rows) == ({"a": 0, "b": 2}, 16)
    assert sm.accumulate(sm.Grouped(sm.MSE()), convert(table)).compute() == {"a": 0, "b": 2}
    named = sm.accumulate(sm.MAE(), convert(table), y_true="ID", y_pred="y_pred")
    assert (named.compute(), named.rows) == (0.5, 4)


def test_an_empty_source_changes_nothing():
    nothing = "select 1 y_true, 2 y_pred, 'a' as group where false"
    for make in (lambda: iter([]), lambda: duck().sql(nothing)):
        assert sm.Grouped(sm.MSE()).update(make()).rows == 0
        assert sm.accumulate(sm.Grouped(sm.MSE()), make()).rows == 0


def test_a_query_runs_once_so_its_columns_line_up():
    query = "select x y_true, x y_pred from range(5000) t(x) order by random()"
    assert sm.MaxError().update(duck().sql(query)).compute() == 0


def test_keys_and_times_by_protocol():
    times = pa.array([datetime(2024, 1, day, 23, 30, tzinfo=UTC) for day in (1, 1, 2, 2)])
    spelt = pl.Series([x.isoformat() for x in times.to_pylist()])
    seconds = [int(x.timestamp()) for x in times.to_pylist()]
    columns = OnlyArray(times), OnlyStream(spelt), spelt, spelt.cast(pl.Categorical)
    for time in (*columns, *(COLUMNS[x](seconds) for x in ("dlpack", "sparse", "int128"))):
        days = sm.Windowed(sm.Mean(), "1d", tz="Europe/Oslo").update(P, time=time).compute()
        assert {start.day: mean for start, mean in days.items()} == {2: 0.5, 3: 3.5}
    keys = [OnlyDLPack(np.array([0, 0, 0, 1])), OnlyStream(pl.Series([*"abbb"]))]
    means = sm.Grouped(sm.Mean()).update(P, group=keys).compute()
    assert means == {(0, "a"): 0, (0, "b"): 1.5, (1, "b"): 5}


@pytest.mark.parametrize(
    "column",
    [
        lambda x: OnlyStream(pa.chunked_array([x])),
        lambda x: pl.Series(x, dtype=pl.Int128),
        lambda x: pl.DataFrame({"x": x}),
        lambda x: pd.DataFrame({"x": pd.array(x, "Int64")}),
        lambda x: pa.array(x, pa.decimal128(30, 2)),
    ],
)
def test_nulls_are_missing_and_cost_no_precision(column):
    metric = sm.Accuracy(nan_policy="omit").update(column([1, None, 2**60 + 1]), [1, 1, 2**60])
    assert (metric.compute(), metric.skipped, metric.labels) == (0.5, 1, [1, 2**60, 2**60 + 1])


@pytest.mark.parametrize("hold", [pd.Series, lambda x: pd.DataFrame({"x": x})])
@pytest.mark.parametrize("fill", [np.nan, pd.NA])
def test_the_gaps_of_a_sparse_column_may_be_missing(hold, fill):
    mean = sm.Mean(nan_policy="omit")
    for values in [[1, 3]] * 3 + [[1, fill, 3]]:
        mean.update(hold(pd.arrays.SparseArray(values, dtype=pd.SparseDtype(int, fill))))
    assert (mean.compute(), mean.skipped) == (2, 1)


def test_integers_of_128_bits():
    huge = pl.Series([2**100, 2**100 + 1, None], dtype=pl.Int128)
    metric = sm.Accuracy(nan_policy="omit").update(huge, [2**100] * 3)
    assert (metric.compute(), metric.labels) == (0.5, [2**100, 2**100 + 1])
    frame = pl.DataFrame({"a": [1, 2], "b": [3, 6]}, dict.fromkeys("ab", pl.Int128))
    for source in (frame, frame.lazy()):
        assert sm.accumulate(sm.MAE(), source, y_true=["a", "b"], y_pred=["b", "a"]).compute() == 3
    lists = frame.select(pl.concat_list("a", "b")).to_series()
    assert sm.MAE().update(lists, [[0, 0], [0, 0]]).compute() == 3


@given(st.permutations(range(3)), st.sampled_from([1, -1]), st.booleans())
def test_tensor_columns(order, axis, with_null):
    random = np.random.default_rng(0)
    kind = pa.fixed_shape_tensor(pa.float64(), (3, 4, 5), permutation=order)
    cells = random.normal(size=(6, 3, 4, 5))
    logits = np.moveaxis(cells.transpose(0, *np.add(order, 1)), axis, -1)
    y = random.integers(0, 3, logits.shape[:-1])
    losses = -np.take_along_axis(log_softmax(logits, -1), y[..., None], -1)[1 + with_null :]
    rows = [None if with_null and n == 1 else x.ravel() for n, x in enumerate(cells)]
    column = pa.ExtensionArray.from_storage(kind, pa.array(rows, kind.storage_type))
    table = pa.table({"y": pa.FixedShapeTensorArray.from_numpy_ndarray(y), "z": column})[1:]
    loss = sm.LogLoss(class_axis=axis, nan_policy="omit")
    assert loss.copy()(table["y"], y_logit=table["z"]) == pytest.approx(losses.mean(), 1e-10)
    loss = sm.LogLoss(class_axis=axis)
    loss = sm.accumulate(loss, OnlyStream(table), y_true="y", y_logit="z", skip_bad_rows=True)
    assert (loss.compute(), loss.rows) == (pytest.approx(losses.mean(), 1e-10), losses.size)


@given(st.lists(st.none() | st.text("ab", min_size=11, max_size=14), min_size=2, max_size=9))
def test_long_columns_of_string_views(words):
    truth = [*words, "z"] * 100
    column = pa.array(truth, pa.string_view())[1:]
    accuracy = sm.Accuracy(nan_policy="omit").update(column, ["z"] * len(column))
    kept = [x for x in truth[1:] if x is not None]
    assert accuracy.labels == sorted(set(kept))
    assert accuracy.compute() == sk.accuracy_score(kept, ["z"] * len(kept))


def test_other_extension_types():
    ids = [uuid.UUID(int=n) for n in (1, 1, 2, 2)]
    flags = pa.ExtensionArray.from_storage(pa.bool8(), pa.array([0, 7, 1, 1], pa.int8()))
    keys = pa.array([x.bytes for x in ids], pa.uuid())
    means = sm.Grouped(sm.Mean()).update(flags, group=keys).compute()
    assert means == {str(ids[0]): 0.5, str(ids[2]): 1}
    with pytest.raises(ValueError, match="values holds pandas.period"):
        sm.Mean().update(pd.Series(pd.period_range("2024", periods=2)))


def test_what_dlpack_cannot_carry_is_named():
    with pytest.raises(ValueError, match="y_pred cannot be read through DLPack"):
        sm.MAE().update([1], OnlyDLPack(np.array(["a"])))
