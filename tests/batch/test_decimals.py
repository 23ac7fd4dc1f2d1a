from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streammetrics as sm
from streammetrics.batch.decoding import decimals_as_floats

KINDS = {pa.decimal32: 9, pa.decimal64: 18, pa.decimal128: 38, pa.decimal256: 76}
CONTAINERS = {
    "arrow": lambda x: x,
    "dictionary": lambda x: x.dictionary_encode(),
    "python": lambda x: x.to_pylist(),
    "pandas": lambda x: x.to_pandas(),
    "pandas on arrow": lambda x: x.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.Series,
    "polars frame": lambda x: pl.DataFrame({"p": x}),
}
HUNDREDTHS = pa.array([Decimal(n) / 100 for n in range(1, 100)], pa.decimal128(10, 6))


@given(st.data(), st.sampled_from([*KINDS]))
def test_decimals_round_as_their_text(data, kind):
    precision = data.draw(st.integers(1, KINDS[kind]))
    scale, most = data.draw(st.integers(0, precision)), 10**precision - 1
    digits = data.draw(st.lists(st.none() | st.integers(-most, most), min_size=1))
    texts = [None if x is None else f"{x}e-{scale}" for x in digits]
    array = pa.array([x and Decimal(x) for x in texts], kind(precision, scale))
    assert decimals_as_floats(array[1:]).to_pylist() == [x and float(x) for x in texts[1:]]


@pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)
def test_a_decimal_reaches_its_threshold(convert):
    recall = sm.Recall(threshold=0.1)
    for _ in range(4):
        recall.update([1] * 99, y_score=convert(HUNDREDTHS))
    assert recall.compute() == 90 / 99
    assert (
        sm.MaxError().update([n / 100 for n in range(1, 100)], convert(HUNDREDTHS)).compute() == 0
    )


def test_decimals_in_parquet(tmp_path):
    table = pa.table({"y": [1] * 99, "p": HUNDREDTHS, "float": [n / 100 for n in range(1, 100)]})
    pq.write_table(table, path := tmp_path / "log.parquet")
    assert (
        sm.accumulate(sm.Recall(threshold=0.1), path, y_true="y", y_score="p").compute() == 90 / 99
    )
    assert sm.accumulate(sm.MaxError(), path, y_true="float", y_pred="p").compute() == 0
