"""Many small files, which are read together."""

import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

import streammetrics as sm
from streammetrics.sources import joining, reading
from streammetrics.sources.replay import Replay
from streammetrics.sources.request import Request


def parquet(columns, **options):
    pq.write_table(pa.table(columns), file := io.BytesIO(), **options)
    return file.getvalue()


def text(columns, separator=","):
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    return "".join(separator.join(map(str, row)) + "\n" for row in rows).encode()


def lines(columns):
    rows = zip(*columns.values(), strict=True)
    return "\n".join(json.dumps(dict(zip(columns, row, strict=True))) for row in rows).encode()


WRITERS = {
    "parquet": parquet,
    "csv": text,
    "tsv": lambda columns: text(columns, "\t"),
    "jsonl": lines,
    "jsonl.gz": lambda columns: gzip.compress(lines(columns)),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_lake_gives_scikit_learns_values_with_no_file_read_alone(
    write, tmp_path, monkeypatch, kind
):
    rng = np.random.default_rng(0)
    y, p, k = rng.normal(size=1500), rng.normal(size=1500), rng.choice(["a", "b", "c"], 1500)
    for i, rows in enumerate(np.arange(1500).reshape(150, 10)):
        columns = {"k": k[rows].tolist(), "y": y[rows].tolist(), "p": p[rows].tolist()}
        write(WRITERS[kind](columns), f"day={i // 50}/part-{i:03}.{kind}")
    monkeypatch.delattr(reading, "FileReader")
    errors = sm.Grouped(sm.MSE())
    errors = sm.accumulate(errors, tmp_path, y_true="y", y_pred="p", group="day", where="k!=b")
    days = {day: (np.arange(1500) // 500 == day) & (k != "b") for day in range(3)}
    expected = {day: metrics.mean_squared_error(y[x], p[x]) for day, x in days.items()}
    assert errors.compute() == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("kind", "place"), [("parquet", "row 2"), ("csv", "line 3"), ("jsonl", "line 2")]
)
def test_bad_rows_are_named_and_counted(write, tmp_path, kind, place):
    for i in range(300):
        write(WRITERS[kind]({"x": [3.0, np.inf if i % 10 == 7 else 3.0]}), f"{i:03}.{kind}")
    with pytest.raises(ValueError, match=rf"007\.{kind}, {place}, column 'x'"):
        sm.accumulate(sm.Mean(), tmp_path, values="x")
    replay = Replay([str(tmp_path)], Request.of({"values": "x"}), skip_bad_rows=True)
    mean = replay.fill(sm.Mean())
    assert (mean.compute(), mean.rows, mean.skipped) == (3, 570, 30)
    assert [f"0{i}7.{kind}, {place}" in x for i, x in enumerate(replay.examples)] == [True] * 5


FILES = [
    b"k,y,p\na,1,2\nb,3,5\n",
    b"k,y,p\na,1.5,2\nb,3,5",
    b"k,y,p\r\na,1,4\r\n",
    b"k,y,p\n",
    b"",
    b"k,p,y\na,10,2\n",
    b"y,p\n1,9\n",
    b"k,y,p\n\n7,1,2\n,,\n",
    b"k,y,p\na,1,2\nk,y,p\na,,3\n",
    b'k,y,p\n"a\nb",1,2\n"c,1,2\n',
    b'k,y,p\n"a\\"b",1,2\n',
    b'k,y,p\na,"1,5",2\n',
    b"k,y,p\na,1,2\rb,1,3\n\n",
    b"k,y,p\na,10,20\nb,30,50\nTotal,40,70\n",
    b"k,y,p\na,1013,211\nb,2027,307\nc,3041,401\n,6081,919\n",
    b"k;y;p\na;1.5;2\n",
    b"k;y;p\na;1,5;2\n",
    b"k;y;p\na;1.500;2\n",
    b'{"k":"a","y":1,"p":2}\n{"k":"b","y":2.5}\n',
    b'{"k":"a","y":1,"p":2}',
    b'{"K":"a","Y":1,"P":3}\n',
    b'{"k":7,"y":"1","p":2}\n{"k":\n',
    b'{"k":["a","b"],"y":[1,2],"p":[3,5]}\n',
    gzip.compress(b"k,y,p\na,1,2\n") + gzip.compress(b"b,3,9\n"),
    gzip.compress(b"k,y,p\na,1,2\n")[:-4],
    parquet({"k": ["a", "b"], "y": [1, 2], "p": [2.0, None]}),
    parquet({"k": ["c"], "y": [1], "p": [8.0]}),
    parquet({"k": ["c"], "y": [1], "p": [8.0]}) * 2,
    parquet({"k": ["c"], "y": [1], "p": [8.0]})[:-20],
    parquet({"y": [1], "p": pa.array([8], pa.int8())}),
]


def outcome(folder, **options):
    try:
        errors = sm.Grouped(sm.MAE())
        errors = sm.accumulate(errors, folder, y_true="y", y_pred="p", group="k", **options)
    except ValueError as error:
        return str(error)
    return (
        errors.rows,
        errors.skipped,
        errors.rows and {k: round(x, 9) for k, x in errors.compute().items()},
    )


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.data(), st.booleans(), st.sampled_from([(), "k!=b", "p>2"]))
def test_no_file_changes_what_another_means(tmp_path_factory, data, skip, where):
    start, folder = data.draw(st.integers(0, len(FILES) - 1)), tmp_path_factory.mktemp("mixed")
    near = st.sampled_from([FILES[0], *FILES[start : start + 4]])
    for i, content in enumerate(data.draw(st.lists(near, min_size=2, max_size=5))):
        (folder / f"{i}.log").write_bytes(content)
    together = outcome(folder, skip_bad_rows=skip, where=where)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(joining, "_LARGEST", -1)
        assert outcome(folder, skip_bad_rows=skip, where=where) == together


def test_rows_that_take_few_bytes_are_not_held_together(write, tmp_path):
    for i in range(3):
        write(parquet({"x": np.ones(1 << 20, np.int8)}), f"{i}.parquet")
    replay = Replay([str(tmp_path)], Request.of({"values": "x"}))
    assert [chunk.size for chunk in replay.preview()] == [1 << 20] * 3
    replay.close()
