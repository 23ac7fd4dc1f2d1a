"""One table gives one result, whichever library wrote it, in whatever format, files and blocks."""

import csv
import itertools
import json
from datetime import UTC, datetime
from decimal import Decimal
from random import Random

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pytest import approx
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.sources import files

PAIR = {"y_true": "y", "y_pred": "p"}


def plain_csv(rows, path):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def polars_frame(rows):
    return pl.DataFrame(rows, infer_schema_length=None)


def polars_csv(rows, path):
    """Polars writes no lists, so its users spell them first."""
    spelt = [{k: json.dumps(x) if isinstance(x, list) else x for k, x in r.items()} for r in rows]
    polars_frame(spelt).write_csv(path)


WRITERS = {
    "plain.csv": plain_csv,
    "plain.jsonl": lambda rows, path: path.write_text("\n".join(map(json.dumps, rows))),
    "plain.json": lambda rows, path: path.write_text(json.dumps(rows)),
    "pandas.csv": lambda rows, path: pd.DataFrame(rows).to_csv(path),
    "pandas.jsonl": lambda rows, path: pd.DataFrame(rows).to_json(
        path, orient="records", lines=True, double_precision=15
    ),
    "pandas.json": lambda rows, path: pd.DataFrame(rows).to_json(path, double_precision=15),
    "pandas.parquet": lambda rows, path: pd.DataFrame(rows).to_parquet(path, row_group_size=7),
    "polars.csv": polars_csv,
    "polars.jsonl": lambda rows, path: polars_frame(rows).write_ndjson(path),
    "polars.parquet": lambda rows, path: polars_frame(rows).write_parquet(path),
}
CLASSES = [
    [0, 1, 2],
    [-1, 10**12, 7],
    [False, True],
    ["cat", "Köln, N", 'a "b"\nc', "[UNK]", "x\\"],
    ["y", "p", "n"],
    ["007", "401.9", "V10", "1e3"],
]
KEYS = [[1, 2, 30], ["a", "01", "1", "1.10"], ["Total eclipse", "#1", "g"]]


def random_rows(random):
    classes, keys = random.choice(CLASSES), random.choice(KEYS)
    gaps = random.choice([0, 0.2])

    def row():
        share = round(random.random(), 3)
        cells = {
            "g": random.choice(keys),
            "y": random.choice(classes),
            "p": random.choice(classes),
            "v": random.choice([1.0, 1.234, -950.0, 2.5e-7, round(random.gauss(0, 1e4), 4)]),
            "s": [share, round(1 - share, 3)],
        }
        cells = {name: None if random.random() < gaps else x for name, x in cells.items()}
        return cells | {"hit": random.randrange(2)}

    return [row() for _ in range(random.randint(30, 90))]


@pytest.mark.parametrize("seed", range(40))
def test_a_random_table(tmp_path, small_blocks, monkeypatch, seed):
    random = Random(seed)
    rows = random_rows(random)
    monkeypatch.setattr(files, "BLOCK", random.choice([64, 300, 1 << 20]))
    cuts = [0, *sorted(random.sample(range(1, len(rows)), random.randrange(6))), len(rows)]
    for start, stop in itertools.pairwise(cuts):
        name = random.choice(list(WRITERS))
        WRITERS[name](rows[start:stop], tmp_path / f"{start:02}-{name}")

    def filled(metric, *needed, **roles):
        found = sm.accumulate(metric, tmp_path, **roles, skip_bad_rows=True)
        good = [row for row in rows if all(row[name] is not None for name in needed)]
        assert (found.rows, found.skipped) == (len(good), len(rows) - len(good))
        return found, {name: [row[name] for row in good] for name in rows[0]}

    matrix, table = filled(sm.ConfusionMatrix(), "y", "p", **PAIR)
    assert list(matrix.labels) == sorted({*table["y"], *table["p"]})
    assert matrix.compute().tolist() == sk.confusion_matrix(table["y"], table["p"]).tolist()

    means, table = filled(sm.Grouped(sm.Mean()), "v", values="v", group="g")
    keys, values = np.array(table["g"], object), np.array(table["v"])
    expected = {key: values[keys == key].mean() for key in {*keys}}
    assert means.compute() == approx(expected, rel=1e-10)

    auc, table = filled(sm.ROCAUC(), "s", y_true="hit", y_score="s")
    assert auc.compute() == approx(sk.roc_auc_score(table["hit"], np.array(table["s"])[:, 1]))


@pytest.mark.parametrize("name", WRITERS)
def test_text_labels_stay_as_written(tmp_path, name):
    pairs = [("007", "7"), ("401.9", "401.9"), ("1.0", "1"), ("1,200", "1,200")]
    WRITERS[name]([{"y": y, "p": p} for y, p in pairs], tmp_path / name)
    found = sm.accumulate(sm.Accuracy(), tmp_path, **PAIR, text_labels=True)
    assert (found.labels, found.compute()) == (["007", "1", "1,200", "1.0", "401.9", "7"], 0.5)


@pytest.mark.parametrize("name", WRITERS)
def test_fractions_as_text_labels(tmp_path, name):
    WRITERS[name]([{"y": 401.9, "p": 401.9}, {"y": 250.125, "p": 401.9}], tmp_path / name)
    with pytest.raises(ValueError, match="text_labels=True"):
        sm.accumulate(sm.Accuracy(), tmp_path, **PAIR)
    found = sm.accumulate(sm.Accuracy(), tmp_path, **PAIR, text_labels=True)
    assert (found.labels, found.compute()) == (["250.125", "401.9"], 0.5)


def test_two_spellings_of_a_number_among_text(write):
    path = write("y,p\n2,2.0\nother,other\n")
    with pytest.raises(ValueError, match="'2' and '2.0' may be one label or two"):
        sm.accumulate(sm.Accuracy(), path, **PAIR)
    assert sm.accumulate(sm.Accuracy(), path, **PAIR, text_labels=True).compute() == 0.5
    assert sm.accumulate(sm.Accuracy(labels=["2", "other"]), path, **PAIR).compute() == 1
    with pytest.raises(ValueError, match="two labels spell one number"):
        sm.accumulate(sm.Accuracy(labels=["2", "2.0", "other"]), path, **PAIR)


@pytest.mark.parametrize(("values", "key"), [((1, 1.0), 1), ((True,), "true"), ((0.5,), "0.5")])
def test_one_key_from_every_writer(tmp_path, values, key):
    for name, writer in WRITERS.items():
        for i, value in enumerate(values):
            writer([{"g": value, "v": 2}], tmp_path / f"{i}{name}")
    assert sm.accumulate(sm.Grouped(sm.Mean()), tmp_path, values="v", group="g").compute() == {
        key: 2
    }


def test_text_keys_stay_as_written(write):
    path, grouped = write("g,y,p\n1,1,2\n1.0,1,3\nTrue,1,4\n"), sm.Grouped(sm.MAE())
    found = sm.accumulate(grouped, path, **PAIR, group="g", text_keys=True)
    assert found.compute() == {"1": 1, "1.0": 2, "True": 3}


def test_json_keys_are_alike_in_blocks_that_arrow_turns_down(write, small_blocks):
    path = write('{"g": 1.0, "v": 2}\n' * 99 + '\n{"g": 1, "v": "2"}\n{"g": 1e0, "v": 2}\n' * 9)
    assert sm.accumulate(sm.Grouped(sm.Mean()), path, values="v", group="g").compute() == {1: 2}


def test_decimals_round_as_their_text_does(tmp_path):
    scores = pa.array([Decimal("0.1")], pa.decimal128(10, 6))
    ids = pa.array([Decimal(2**70 + 1)], pa.decimal128(38, 0))
    pq.write_table(pa.table({"y": [1], "s": scores, "id": ids}), tmp_path / "log.parquet")
    assert sm.accumulate(sm.Recall(threshold=0.1), tmp_path, y_true="y", y_score="s").compute() == 1
    assert sm.accumulate(sm.Accuracy(), tmp_path, y_true="id", y_pred="id").labels == [2**70 + 1]


@pytest.mark.parametrize("last_year", [2024, 2999])
def test_sparks_timestamps_are_moments(tmp_path, last_year):
    times = [datetime(2024, 7, 1, 22, 30, tzinfo=UTC), datetime(last_year, 12, 31, tzinfo=UTC)]
    table = pa.table({"t": pa.array(times, pa.timestamp("us", "UTC")), "v": [1, 2]})
    path = tmp_path / "log.parquet"
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    days = sm.accumulate(sm.Windowed(sm.Mean(), "1d", tz="Europe/Oslo"), path, values="v", time="t")
    assert [str(start)[:10] for start in days.compute()] == ["2024-07-02", f"{last_year}-12-31"]
