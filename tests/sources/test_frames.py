"""`accumulate` on streams, records and iterators."""

import dataclasses
import sqlite3
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.batch import records
from tests.protocols import OnlyArray, OnlyDLPack, OnlyStream, duck


@dataclasses.dataclass
class Row:
    y: int
    p: float


def from_sqlite(rows):
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    database.execute("create table log (y, p)")
    database.executemany("insert into log values (:y, :p)", rows)
    yield from database.execute("select * from log")
    database.close()


def refilled(rows):
    record = {"p": np.zeros(())}
    for row in rows:
        record["y"], record["p"][()] = row["y"], row["p"]
        yield record


RECORDS = {
    "dicts": iter,
    "dataclasses": lambda rows: (Row(**row) for row in rows),
    "named tuples": lambda rows: pd.DataFrame(rows).itertuples(),
    "sqlite": from_sqlite,
    "one dict refilled": refilled,
    "among batches": lambda rows: (pd.DataFrame([x]) if x["y"] else x for x in rows),
}


@given(
    st.lists(st.tuples(st.integers(0, 3), st.floats(0, 9)), min_size=1, max_size=20),
    st.sampled_from([*RECORDS]),
    st.integers(1, 8),
)
def test_records_give_the_result_of_their_table(rows, form, most):
    source = RECORDS[form]([{"y": y, "p": p} for y, p in rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "_MOST_ROWS", most)
        mae = sm.accumulate(sm.MAE(), source, y_true="y", y_pred="P")
    assert mae.rows == len(rows)
    assert mae.compute() == pytest.approx(sk.mean_absolute_error(*zip(*rows, strict=True)))


def test_records_with_lists_nested_fields_and_gaps():
    rows = [
        {"out": {"p": [0.1, 0.2, 0.7]}, "at": ["de", 1]},
        {"label": {"id": 2}, "out": {"p": [0.25, 0.25, 0.5]}, "at": ["de", 1]},
        {"label": {"id": 1}, "out": None, "at": ["de", 1]},
        {"label": {"id": 0}, "out": {"p": [0.25, 0.25, 0.5]}, "at": ["fr", 2]},
    ]
    rows = [{"id": number} | row for number, row in enumerate(rows)]
    roles = {"y_true": "label.id", "y_score": "out.p", "group": "at"}
    loss = sm.accumulate(sm.Grouped(sm.LogLoss()), rows, skip_bad_rows=True, **roles)
    assert loss.compute() == pytest.approx({("de", 1): np.log(2), ("fr", 2): np.log(4)})
    assert loss.skipped == 2
    with pytest.raises(ValueError, match="no column 'lable'; did you mean 'label'"):
        sm.accumulate(sm.MAE(), rows, y_true="lable", y_pred="id", skip_bad_rows=True)


def test_rows_without_names():
    pairs = zip([1, 2, None], [2, 5, 1], strict=True)
    mae = sm.accumulate(sm.MAE(), pairs, skip_bad_rows=True)
    mean = sm.accumulate(sm.Mean(), iter([1, np.nan, (2, 6)]), skip_bad_rows=True)
    assert (mae.compute(), mae.skipped, mean.compute(), mean.skipped) == (2, 1, 3, 1)


@pytest.mark.parametrize("form", [lambda x: x.to_pylist(), lambda x: x.to_reader(1000)])
def test_a_bad_row_is_counted_from_the_start(form):
    table = pa.table({"values": [1.0] * 9000 + [None]})
    with pytest.raises(ValueError, match="^values has a missing value in row 9000"):
        sm.accumulate(sm.Mean(), form(table))


@pytest.mark.parametrize("wrap", [OnlyArray, OnlyDLPack, lambda x: OnlyStream(pa.table({"x": x}))])
def test_a_lone_column(wrap):
    assert sm.accumulate(sm.Mean(), wrap(pa.array([1.0, 4.0]))).compute() == 2.5


def test_a_stream_of_one_column():
    class Column:
        __arrow_c_stream__ = pa.chunked_array([[1.0], [4.0]]).__arrow_c_stream__

    assert sm.accumulate(sm.Mean(), Column()).compute() == 2.5


def test_a_stream_that_fails_gives_no_result():
    with pytest.raises(ValueError, match="cannot be read through Arrow"):
        sm.accumulate(sm.Mean(), OnlyStream(pl.DataFrame({"values": [1]}, {"values": pl.Int128})))
    query = "select if(x < 200000, x, error('too far')) as values from range(300000) t(x)"
    with pytest.raises(Exception, match="too far"):
        sm.accumulate(sm.Mean(), duck().sql(query))


@pytest.mark.parametrize("roles", [{}, {"values": "values"}])
def test_what_the_caller_opened_stays_open(roles):
    tables = [pa.record_batch({"values": [x, x]}) for x in (1.0, np.nan, 3.0)]
    reader = pa.RecordBatchReader.from_batches(tables[0].schema, tables)
    for source in ((table for table in tables), reader):
        with pytest.raises(ValueError, match="nan"):
            sm.accumulate(sm.Mean(), source, **roles)
        assert sm.accumulate(sm.Mean(), source, **roles).compute() == 3


@pytest.mark.parametrize("listed", [False, True])
def test_a_stream_is_never_held_whole(listed):
    made = []

    def batches():
        for number in range(20):
            assert sum(reference() is not None for reference in made) <= 2
            made.append(weakref.ref(values := np.full(1000, float(number))))
            yield pa.record_batch({"x": values})

    stream = OnlyStream(pa.RecordBatchReader.from_batches(pa.schema({"x": "f8"}), batches()))
    mean = sm.accumulate(sm.Mean(), [stream] if listed else stream, values="x")
    assert (mean.compute(), mean.rows) == (9.5, 20_000)


def test_large_records_are_gathered_in_small_numbers():
    gathered = records.Records()
    while not gathered.is_full:
        gathered.append({"y": 1, "image": np.zeros(1 << 17)})
    assert len(gathered.rows) <= 5


def test_a_relation_computes_only_the_columns_that_are_read():
    relation = duck().sql(
        """select x % 2 "the ""truth""; --", {'p': (x % 10 / 10)::decimal(10, 6)} "a b",
        error('unused: ' || x) other from range(300000) t(x)"""
    )
    roles = {"y_true": 'the "truth"; --', "y_score": "a b.p"}
    precision = sm.accumulate(sm.Precision(threshold=0.1), relation, **roles)
    assert (precision.compute(), precision.rows) == (5 / 9, 300_000)
