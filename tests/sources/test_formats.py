"""The same rows, in every format and container."""

import gzip
import os
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from pytest import approx
from sklearn import metrics as sk

import streammetrics as sm

rng = np.random.default_rng(0)
P = rng.random(300).round(4)
ROWS = pd.DataFrame(
    {
        "city": rng.choice(["Köln", "Oslo, N", 'The "Big"\nApple'], 300),
        "label": (rng.random(300) < P).astype(int),
        "q": (1 - P).round(4),
        "p": P,
        "w": rng.random(300),
    }
)
AUC = sk.roc_auc_score(ROWS.label, P)
TABLE = pa.Table.from_pandas(ROWS)
COLUMNS = {"y_true": "label", "y_score": "p"}


def ipc(new):
    sink = pa.BufferOutputStream()
    with new(sink, TABLE.schema) as writer:
        writer.write_table(TABLE, 70)
    return sink.getvalue().to_pybytes()


FORMATS = {
    "csv": ROWS.to_csv().encode(),
    "tsv": ROWS.to_csv(sep="\t", index=False).encode(),
    "european": ROWS.to_csv(sep=";", decimal=",", lineterminator="\r\n").encode("utf-8-sig"),
    "jsonl": ROWS.to_json(orient="records", lines=True, double_precision=15).encode(),
    "parquet": ROWS.to_parquet(row_group_size=70),
    "arrow": ipc(pa.ipc.new_file),
    "arrows": ipc(pa.ipc.new_stream),
}
PACKINGS = {
    "plain": bytes,
    "gzip": lambda data: gzip.compress(data[:999]) + gzip.compress(data[999:]),
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
}


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("kind", FORMATS)
def test_files_are_known_by_their_content(write, small_blocks, kind, packing):
    path = write(PACKINGS[packing](FORMATS[kind]))
    auc = sm.accumulate(sm.ROCAUC(), path, **COLUMNS, sample_weight="w")
    assert auc.rows == 300
    assert auc.compute() == approx(sk.roc_auc_score(ROWS.label, P, sample_weight=ROWS.w))


@pytest.mark.parametrize("kind", ["parquet", "arrow", "arrows", "gzip", "zstd"])
def test_cut_off_files_are_refused(write, kind):
    data = FORMATS.get(kind) or PACKINGS[kind](FORMATS["csv"])
    with pytest.raises(ValueError, match="log: it is cut off or damaged"):
        sm.accumulate(sm.ROCAUC(), write(data[:-500]), **COLUMNS)


@pytest.mark.parametrize("write_file", [pl.DataFrame.write_ipc, pl.DataFrame.write_parquet])
def test_joined_files_are_refused(write, tmp_path, write_file):
    write_file(pl.from_arrow(TABLE), tmp_path / "one")
    assert sm.accumulate(sm.ROCAUC(), tmp_path / "one", **COLUMNS).compute() == approx(AUC)
    with pytest.raises(ValueError, match="log: it is several files joined"):
        sm.accumulate(sm.ROCAUC(), write(2 * (tmp_path / "one").read_bytes()), **COLUMNS)


@pytest.mark.parametrize("indexed", [False, True])
def test_only_a_real_seam_marks_joined_parquet(write, indexed):
    def parquet(notes):
        table = pd.DataFrame({"v": 2.0, "note": notes})
        return table.to_parquet(compression=None, write_page_index=indexed)

    short, long = parquet(["PAR1PAR1"]), parquet(["PAR1PAR1" * 999])
    for alone in (short, long):
        assert sm.accumulate(sm.Mean(), write(alone), values="v").compute() == 2
    for joined in (short + long, long + short, short + parquet([]), 3 * short):
        with pytest.raises(ValueError, match="several files joined"):
            sm.accumulate(sm.Mean(), write(joined), values="v")


@pytest.mark.parametrize("count", [3, 300])
def test_uuids_are_the_keys_that_their_text_is(write, tmp_path, count):
    ids = [uuid.UUID(bytes=rng.bytes(16)) for _ in range(count)]
    keys = pa.array([None, *(x.bytes for x in ids)], pa.uuid())
    table = pa.table({"g": keys, "v": range(count + 1)})
    pq.write_table(table, tmp_path / "log.parquet", store_schema=False)
    write(f"g,v\n{ids[0]},9\n", "log.csv")
    means = sm.accumulate(sm.Grouped(sm.Mean()), tmp_path, values="v", group="g").compute()
    assert means == {None: 0, **{str(x): i for i, x in enumerate(ids, 1)}, str(ids[0]): 5}


def test_runs_and_bytes_of_flags_are_read_alike_from_files_and_from_memory(tmp_path):
    flags = pa.ExtensionArray.from_storage(pa.bool8(), pa.array([0, 7, 1, 1], pa.int8()))
    runs = pa.RunEndEncodedArray.from_arrays([2, 4], ["a", "b"])
    table = pa.table({"values": flags, "group": runs})
    with pa.ipc.new_file(path := str(tmp_path / "log.arrow"), table.schema) as writer:
        writer.write_table(table)
    read = sm.accumulate(sm.Grouped(sm.Mean()), path, values="values", group="group")
    assert read.compute() == sm.Grouped(sm.Mean()).update(table).compute() == {"a": 0.5, "b": 1}


def test_folders_and_globs_mix_formats(write, tmp_path):
    for name in ("a/1.csv", "a/2.jsonl", "a/day=2/3.parquet"):
        write(FORMATS[name.split(".")[1]], name)
    for name in ("a/_SUCCESS", "a/.1.csv.crc", "a/README.md"):
        write("no log", name)
    write("", "a/part-0")
    sources = [("a", 900), ("a/*.csv", 300), ("a/**/[0-9].*", 900)]
    for source, rows in sources:
        auc = sm.accumulate(sm.ROCAUC(), tmp_path / source, **COLUMNS)
        assert (auc.rows, auc.compute()) == (rows, approx(AUC))
    assert sm.accumulate(sm.ROCAUC(), [tmp_path / "a", tmp_path / "a/*.csv"], **COLUMNS).rows == 900


IN_MEMORY = {
    "pandas": lambda: ROWS,
    "polars": lambda: pl.from_arrow(TABLE),
    "lazy": lambda: pl.from_arrow(TABLE).lazy(),
    "arrow": lambda: TABLE,
    "reader": lambda: TABLE.to_reader(70),
    "dataset": lambda: pyarrow.dataset.dataset(TABLE),
    "frames": lambda: (ROWS[i : i + 70] for i in range(0, 300, 70)),
    "dict": lambda: ROWS.to_dict("list"),
}


@pytest.mark.parametrize("scores", ["p", ["q", "p"]])
@pytest.mark.parametrize("kind", IN_MEMORY)
def test_tables_in_memory(kind, scores):
    template = sm.ROCAUC()
    auc = sm.accumulate(template, IN_MEMORY[kind](), y_true="label", y_score=scores)
    assert (auc.rows, auc.compute(), template.rows) == (300, approx(AUC), 0)


def test_batches_need_no_names():
    batches = [([1, 2], [1, 4]), {"y_true": [3], "y_pred": [7]}]
    assert sm.accumulate(sm.MAE(), batches).compute() == 2
    mae = sm.accumulate(sm.MAE(), [*batches, ([1, None], [3, 0])], skip_bad_rows=True)
    assert (mae.compute(), mae.skipped) == (2, 1)


def test_bad_rows_are_skipped_among_several_axes():
    labels, scores = np.zeros((3, 20), int), np.tile([0.5, 0.25, 0.25], (3, 20, 1))
    labels[1], labels[2, 3] = np.arange(3, 23), 1
    scores[2, 5, 1] = np.nan
    loss = sm.accumulate(sm.LogLoss(), [(labels, scores)], skip_bad_rows=True)
    assert (loss.rows, loss.skipped, loss.compute()) == (39, 21, approx(np.log(2) * 40 / 39))


def test_a_bad_row_in_memory_is_numbered_across_batches():
    batches = [{"a": [1, 2], "b": [1, 2]}, {"a": [1, 2], "b": [1, np.nan]}]
    with pytest.raises(ValueError, match="column 'b' .* in row 3"):
        sm.accumulate(sm.MAE(), batches, y_true="a", y_pred="b")


@pytest.mark.parametrize("kind", ["ndjson", "parquet", "ipc", "frame", "lazy"])
def test_nested_fields_and_lists(tmp_path, small_blocks, kind):
    frame = pl.from_arrow(TABLE).select("label", out=pl.struct("p", both=pl.concat_list("q", "p")))
    source = {"frame": frame, "lazy": frame.lazy()}.get(kind, tmp_path / "log")
    if source is not frame and kind != "lazy":
        getattr(frame, f"write_{kind}")(source)
    for name in ("out.p", "out.both"):
        auc = sm.accumulate(sm.ROCAUC(), source, y_true="label", y_score=name)
        assert auc.compute() == approx(AUC)


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_several_outputs(write, kind):
    mse = sm.accumulate(sm.MSE(), write(FORMATS[kind]), y_true=["label", "w"], y_pred=["p", "q"])
    assert mse.compute() == approx(sk.mean_squared_error(ROWS[["label", "w"]], ROWS[["p", "q"]]))


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_groups(write, small_blocks, kind):
    path, errors = write(FORMATS[kind]), (ROWS.label - P).abs()
    for keys in ("city", ["city", "label"]):
        found = sm.accumulate(sm.Grouped(sm.MAE()), path, y_true="label", y_pred="p", group=keys)
        assert found.compute() == approx(ROWS.assign(e=errors).groupby(keys).e.mean().to_dict())


def test_the_roles_of_wrappers_pass_through(write):
    path = write(
        "t,g,y,p,old\n2024-01-01 00:10,a,1,2,5\n2024-01-01 00:20,,1,4,5\n"
        "2024-01-01 01:00,a,1,NA,5\n2024-01-01 01:10,a,1,9,5\n"
    )
    roles = {"y_true": "y", "y_pred": "p", "skip_bad_rows": True}
    windows = sm.accumulate(sm.Windowed(sm.MAE(), size="1h"), path, **roles, time="t")
    assert (list(windows.compute().values()), windows.skipped) == ([2, 8], 1)
    groups = sm.accumulate(sm.Grouped(sm.MAE()), path, **roles, group="g")
    assert groups.compute() == {"a": 4.5, None: 3}
    path = write("g,y,p,old\n7,1,2,5\n7,1,4,5\nother,1,9,5\n")
    groups = sm.accumulate(sm.Grouped(sm.MAE()), path, **roles, group="g")
    assert groups.compute() == {"7": 2, "other": 8}
    assert sm.accumulate(sm.Bootstrap(sm.MAE()), path, **roles, unit="g").compute() == 4
    compared = sm.accumulate(sm.Compare(sm.MAE()), path, **roles, against="old")
    assert compared.compute().difference == approx(0)


def test_a_large_record_batch_of_flags(tmp_path):
    rows, width = 65_536, 1100
    flags = pa.Array.from_buffers(
        pa.bool_(), rows * width, [None, pa.py_buffer(b"\x01" * (rows * width // 8))]
    )
    batch = pa.record_batch({"y": pa.FixedSizeListArray.from_arrays(flags, width)})
    with pa.ipc.new_file(tmp_path / "log", batch.schema) as writer:
        writer.write_batch(batch)
    loss = sm.accumulate(sm.HammingLoss(multilabel=True), tmp_path / "log", y_true="y", y_pred="y")
    assert (loss.rows, loss.compute()) == (rows, 0)


def test_a_folder_that_cannot_be_read_is_an_error(tmp_path, monkeypatch):
    for name in ("open", "lost+found"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "log.csv").write_text("v\n1\n")

    def scandir(folder, real=os.scandir):  # Permissions would not stop root.
        if str(folder).endswith(("locked", "lost+found")):
            raise PermissionError(13, "Permission denied", str(folder))
        return real(folder)

    monkeypatch.setattr(os, "scandir", scandir)
    assert sm.accumulate(sm.Mean(), tmp_path, values="v").rows == 1
    (tmp_path / "locked").mkdir()
    with pytest.raises(PermissionError, match="locked"):
        sm.accumulate(sm.Mean(), tmp_path, values="v")
