"""Whole JSON documents, and fields that only some records have."""

import gzip
import json

import pandas as pd
import pytest

import streammetrics as sm
from streammetrics.sources import documents, request, text

PAIR = {"y_true": "y", "y_pred": "p"}
TABLE = pd.DataFrame({"id": [*"abcd"], "y": [1, 2, 3, 4], "p": [1.5, 2, 2, 5]})
RECORDS = TABLE.to_dict("records")
DOCUMENTS = {
    "records": RECORDS,
    "under a key": {"model": "m", "tags": ["a"], "rows": RECORDS},
    "deeper": {"run": {"config": {"y": "target"}, "rows": RECORDS}},
    "beside a summary": {"p": 0.03, "rows": RECORDS},
    "columns": TABLE.to_dict("list"),
    "columns under a key": {"test": TABLE.to_dict("list")},
    **{x: json.loads(TABLE.to_json(orient=x)) for x in ("index", "split", "table")},
    "pandas": json.loads(TABLE.to_json()),
}


@pytest.mark.parametrize("indent", [None, 0, 2])
@pytest.mark.parametrize("kind", DOCUMENTS)
def test_documents(write, small_blocks, kind, indent):
    path = write(json.dumps(DOCUMENTS[kind], indent=indent), "log.json")
    rmse = sm.accumulate(sm.RMSE(), path, **PAIR)
    assert (rmse.rows, rmse.compute()) == (4, 0.75)


@pytest.mark.parametrize("start", ["[", "\ufeff[\n", '{"rows": [\n'])
@pytest.mark.parametrize("count", [1, 4])
def test_a_record_on_each_line_of_a_document(write, start, count):
    lines = ",\n".join(map(json.dumps, RECORDS[:count]))
    path = write(gzip.compress((start + lines + "\n]" + "}" * ("{" in start) + "\n\n").encode()))
    assert sm.accumulate(sm.MAE(), path, **PAIR).rows == count


def test_one_object_of_lists_is_a_row_or_a_table(write):
    content = json.dumps(DOCUMENTS["columns"])
    assert sm.accumulate(sm.MAE(), write(content, "log.jsonl"), **PAIR).rows == 1
    with pytest.raises(ValueError, match="may be a row or a table"):
        sm.accumulate(sm.MAE(), write(content), **PAIR)
    for layout, rows in (("lines", 1), ("document", 4)):
        assert sm.accumulate(sm.MAE(), write(content), **PAIR, json_layout=layout).rows == rows


@pytest.mark.parametrize("indent", [None, 2])
def test_one_record_is_one_row(write, indent):
    path = write(json.dumps({"y": 1, "out": {"p": [0.25, 0.75]}}, indent=indent), "log.json")
    assert sm.accumulate(sm.Accuracy(), path, y_true="y", y_score="out.p").rows == 1


@pytest.mark.parametrize("orient", ["records", "list"])
def test_one_of_several_tables_is_named(write, orient):
    tables = {"train": TABLE[:3].to_dict(orient), "test": TABLE.to_dict(orient)}
    path = write(json.dumps(tables), "log.json")
    with pytest.raises(ValueError, match="both 'train' and 'test' .* 'train.y'"):
        sm.accumulate(sm.MAE(), path, **PAIR)
    assert sm.accumulate(sm.MAE(), path, y_true="test.y", y_pred="test.p").rows == 4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(RECORDS)[:-9], "not one whole JSON document"),
        ('{"y": [1, 2], "p": [1]}', "columns differ in length"),
        ('[{"y": 1, "p": 2}, {"y": 1}]', "row 2, column 'p' has no value"),
        ('[{"y": 1, "pred": 2}]', "no column 'p'; did you mean 'pred'"),
        ('{"rows": [{"a": 1, "b": 2}]}', "no column 'y'"),
        ('[{"y": ' + "[" * 100_000, "not one whole JSON document"),
        ("// exported today\n" + json.dumps(RECORDS, indent=2), "a comment or a code fence"),
        ('{"y": 1, "p": 2}\r{"y": 1, "p": 2}\r', "carriage return alone"),
    ],
    ids=range(8),
)
def test_refusals(write, content, message):
    with pytest.raises(ValueError, match=message):
        sm.accumulate(sm.MAE(), write(content, "log.json"), **PAIR)


def test_a_document_has_a_limit_of_its_own(write, small_blocks, monkeypatch):
    monkeypatch.setattr(text, "LONGEST_LINE", 1000)
    path = write(json.dumps(RECORDS * 99))
    assert sm.accumulate(sm.MAE(), path, **PAIR).rows == 396
    monkeypatch.setattr(documents, "LARGEST", 4000)
    with pytest.raises(ValueError, match="a JSON document may have at most"):
        sm.accumulate(sm.MAE(), path, **PAIR)


@pytest.mark.parametrize("kind", ["pandas", "index"])
def test_the_rows_of_a_document_are_no_columns(write, monkeypatch, kind):
    monkeypatch.setattr(request, "MOST_COLUMNS", 3)
    assert sm.accumulate(sm.MAE(), write(json.dumps(DOCUMENTS[kind])), **PAIR).rows == 4


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_a_field_that_only_later_rows_have(write, small_blocks):
    path = write(lines(*[{"v": 1}] * 200, *[{"v": 3, "user": {"Home_City": "a"}}] * 99))
    means = sm.accumulate(sm.Grouped(sm.Mean()), path, values="v", group="user.home city")
    assert means.compute() == {None: 1, "a": 3}
    with pytest.raises(ValueError, match="no column 'city'"):
        sm.accumulate(sm.Grouped(sm.Mean()), path, values="v", group="city")


@pytest.mark.parametrize("kind", ["csv", "json", "parquet"])
def test_a_column_that_only_later_files_have(tmp_path, kind):
    for i, table in enumerate([{"v": [1.0]}, {"v": [3.0], "g": ["a"], "w": [2.0]}]):
        getattr(pd.DataFrame(table), f"to_{kind}")(tmp_path / f"{i}.{kind}")
    means = sm.accumulate(sm.Grouped(sm.Mean()), tmp_path, values="v", group="g")
    assert means.compute() == {None: 1, "a": 3}
    with pytest.raises(ValueError, match=f"0.{kind}, .* no column 'w'"):
        sm.accumulate(sm.Mean(), tmp_path, values="v", sample_weight="w")
    mean = sm.accumulate(sm.Mean(), tmp_path, values="v", sample_weight="w", skip_bad_rows=True)
    assert (mean.compute(), mean.skipped) == (3, 1)
    with pytest.raises(ValueError, match="no column 'h'"):
        sm.accumulate(sm.Grouped(sm.Mean()), tmp_path, values="v", group="h", skip_bad_rows=True)
