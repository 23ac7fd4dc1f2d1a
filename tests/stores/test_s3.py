import gzip
import io
import itertools
import json
import re
import signal
import time
import traceback

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import csv
from pytest import approx
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.core import stores
from streammetrics.sources import columnar, files, remote
from tests.docs.blocks import blocks, run_shell
from tests.stores.servers import KEY, SECRET, refusal, reply

COLUMNS = {"y_true": "y", "y_pred": "p"}
MAE = "--true y --pred p --metrics mae --format json"
PIECE = 1 << 14


def table(rows, seed=0):
    return pa.table(dict(zip("yp", np.random.default_rng(seed).random((2, rows)), strict=True)))


def written(rows, kind):
    out = io.BytesIO()
    if kind == "parquet":
        pq.write_table(rows, out, row_group_size=3000, write_page_index=True)
    elif kind == "arrow":
        with pa.ipc.new_file(out, rows.schema) as writer:
            writer.write(rows)
    elif kind == "jsonl":
        out.write("".join(json.dumps(row) + "\n" for row in rows.to_pylist()).encode())
    else:
        csv.write_csv(rows, out)
    return gzip.compress(out.getvalue()) if kind.endswith(".gz") else out.getvalue()


def truth(*tables):
    rows = pa.concat_tables(tables)
    return len(rows), approx(sk.mean_absolute_error(rows["y"], rows["p"]), rel=1e-10)


def found(source):
    metric = sm.accumulate(sm.MAE(), source, **COLUMNS)
    return metric.rows, metric.compute()


def printed(outcome):
    return outcome.json["rows"], outcome.json["metrics"]["mae"]


def reads(store):
    return [
        x.split()[1].rpartition("/")[2] for x in store.proxy.requests if re.match(r"GET [^?]*$", x)
    ]


def is_later_piece(head):
    return bool(re.search(r"range: bytes=[1-9]", head, re.I))


@pytest.fixture
def small_pieces(monkeypatch):
    for module in (remote, columnar):
        monkeypatch.setattr(module, "PIECE", PIECE)
    monkeypatch.setattr(stores, "_PAUSE_SECONDS", 0)


KINDS = pytest.mark.parametrize("kind", ["csv", "csv.gz", "jsonl", "parquet", "arrow"])


@KINDS
def test_each_format_through_cut_connections(store, bucket, small_pieces, kind):
    rows, seen = table(10_000), set()
    store.put(bucket, {f"log.{kind}": written(rows, kind)})

    def cut_each_piece_once(head):
        if (piece := re.search(r"bytes=\S+", head)) and piece[0] not in seen:
            seen.add(piece[0])
            return 2000
        return None

    store.proxy.fault = cut_each_piece_once
    assert found(f"{bucket}/log.{kind}") == truth(rows)
    assert len(reads(store)) > len(seen) > 5


@KINDS
def test_a_connection_that_is_always_cut(store, bucket, small_pieces, cli, kind):
    store.put(bucket, {f"log.{kind}": written(table(10_000), kind)})
    store.proxy.fault = lambda head: 2000 if f"bytes={3 * PIECE}-" in head else None
    error = cli(f"replay {bucket} {MAE}").error
    assert f"{bucket}/log.{kind}: the connection to the store failed" in error


@KINDS
def test_an_object_replaced_during_a_read(store, bucket, small_pieces, cli, kind):
    name, turns = f"log.{kind}", itertools.count()
    store.put(bucket, {name: written(table(10_000), kind)})

    def replace(head):
        if is_later_piece(head) and not next(turns):
            store.put(bucket, {name: written(table(10_000, 1), kind)})

    store.proxy.fault = replace
    command = f"replay {bucket} {MAE}"
    assert f"{bucket}/{name}: it was replaced or deleted while it was read" in cli(command).error
    assert printed(cli(command)) == truth(table(10_000, 1))


@pytest.mark.parametrize("grows", [True, False])
def test_an_object_replaced_under_a_checkpoint(
    store, bucket, small_pieces, cli, monkeypatch, grows
):
    old, turns = table(3000), itertools.count()
    new = pa.concat_tables([old if grows else table(3000, 2), table(50, 1)])
    store.put(bucket, {"log.csv": written(old, "csv")})

    def replace(head):
        if f"bytes={6 * PIECE}-" in head and not next(turns):
            store.put(bucket, {"log.csv": written(new, "csv")})

    store.proxy.fault = replace
    monkeypatch.setattr(remote, "MOST_AHEAD", 1)  # So that some rows count before the change.
    monkeypatch.setattr(files, "BLOCK", PIECE)
    outcome = cli(f"replay {bucket} {MAE} --checkpoint state.sm")
    if grows:
        assert printed(outcome) == truth(new)
    else:
        assert "log.csv has changed" in outcome.error


def test_an_object_deleted_after_it_was_listed(store, bucket, cli):
    store.put(bucket, {"a.csv": "y,p\n1,2\n"})
    store.proxy.fault = lambda head: (
        store.files.rm_file(f"{bucket}/a.csv") if "bytes=" in head else None
    )
    assert "a.csv: it was replaced or deleted" in cli(f"replay {bucket} {MAE}").error


def test_a_store_that_is_busy_for_a_moment(store, bucket, small_pieces):
    store.put(bucket, {"logs/a.csv": "y,p\n1,3\n"})
    turns = itertools.count()
    busy = itertools.cycle([refusal(503, "SlowDown", ""), refusal(500, "InternalError", "")])
    store.proxy.fault = lambda head: next(busy) if "GET" in head and next(turns) % 2 else None
    assert found(f"{bucket}/logs") == (1, 2)


def test_more_keys_than_one_listing_holds(store, bucket, cli):
    store.put(bucket, {f"logs/{i}.csv": f"y,p\n0,{i}\n" for i in range(1010)})
    store.proxy.delay, turns = 0.03, itertools.count()
    store.proxy.fault = lambda head: 500 if "continuation" in head and not next(turns) else None
    command = f"replay {bucket}/logs/ {MAE} --checkpoint {bucket}/state.sm"
    assert printed(cli(command)) == (1010, 504.5)
    assert store.proxy.most_waiting > 4
    assert sum(name.endswith(".csv") for name in reads(store)) == 1010
    store.proxy.reset()
    assert printed(cli(command)) == (1010, 504.5)
    assert len(store.proxy.requests) < 25


def test_folders_and_globs_take_what_they_take_on_disk(store, bucket, cli, tmp_path):
    names = ["a.csv", "a.csv.bak", "_SUCCESS", "notes.md", "_tmp/b.csv", "d=1/b ø+%20#.csv"]
    names += ["d=1/x/c.csv", "d=2/c.csv", "d=2/what?.csv"]
    contents = {f"logs/{name}": f"y,p\n0,{2**i}\n" for i, name in enumerate(names)}
    contents |= {"logs/a (1).csv": contents["logs/a.csv"], "logs-2/a.csv": "y,p\n0,999\n"}
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    store.put(bucket, contents)
    store.files.call_s3("put_object", Bucket=bucket[5:], Key="logs/d=2/")  # As consoles make.
    assert printed(cli(f"replay {bucket}/logs {MAE}")) == (5, 481 / 5)
    for source in ("logs/", "logs/*.csv", "logs/d=*/c.csv", "logs/**/c.csv", "log*", "logs/d=[2]"):
        ours, local = (cli(f"replay '{root}/{source}' {MAE}") for root in (bucket, tmp_path))
        assert ours.out.replace(bucket, str(tmp_path)) == local.out and local.json["rows"]
    assert "no such file" in cli(f"replay {bucket}/lo {MAE}").error
    assert "no such file" in cli(f"replay {bucket}-none/logs {MAE}").error


def test_keys_that_no_folder_could_hold(store, bucket, cli):
    """MinIO takes no such keys, and S3 does."""
    folder = "<CommonPrefixes><Prefix>{}/</Prefix></CommonPrefixes>"
    when = "<LastModified>2024-01-01T00:00:00Z</LastModified>"
    file = f"<Contents><Key>a</Key><Size>9</Size><ETag>e</ETag>{when}</Contents>"
    for entries, problem in {folder.format(""): "//", folder.format("a") + file: "both"}.items():
        listing = reply(200, f"<ListBucketResult>{entries}</ListBucketResult>")
        store.proxy.fault = lambda head, listing=listing: listing if "list-type" in head else None
        error = cli(f"replay {bucket} {MAE}").error
        assert problem in error and "rename" in error


def test_only_the_wanted_columns_are_fetched(store, bucket, small_pieces):
    rows = table(9000)
    wide = rows.append_column("text", [[np.random.default_rng(i).bytes(400) for i in range(9000)]])
    store.put(bucket, {"log.parquet": (data := written(wide, "parquet"))})
    assert found(f"{bucket}/log.parquet") == truth(rows)
    assert store.proxy.sent < len(data) / 5


def test_any_reads_of_an_object_give_its_bytes(store, bucket, monkeypatch):
    monkeypatch.setattr(remote, "PIECE", 64)
    monkeypatch.setattr(remote, "MOST_AHEAD", 2)
    store.put(bucket, {"data": (data := np.random.default_rng(0).bytes(500))})
    places = st.integers(0, 520)

    @settings(max_examples=15, suppress_health_check=list(HealthCheck))
    @given(st.lists(st.tuples(places, places), max_size=4), st.none() | st.lists(places))
    def check(spans, expected):
        with remote.ObjectFile(f"{bucket}/data") as file:
            if expected is not None:
                file.expect(expected)
            for start, size in spans:
                file.seek(start)
                assert file.read(size) == data[start : start + size]

    check()


@pytest.mark.parametrize("denied", ["", "GET", "bytes=", "prefix="])
def test_access_denied_names_no_credentials(store, bucket, cli, denied):
    store.put(bucket, {"logs/a.csv": "y,p\n1,2\n"})
    echo = refusal(403, "AccessDenied", f"{KEY} {SECRET}")
    store.proxy.fault = lambda head: echo if denied in head else None
    error = cli(f"replay {bucket}/logs {MAE}").error
    assert f"{bucket}/logs" in error and "access is denied" in error
    with pytest.raises(PermissionError) as raised:
        found(f"{bucket}/logs")
    assert "dummy" not in error + "".join(traceback.format_exception(raised.value))


def test_a_policy_that_allows_one_folder(store, bucket):
    store.put(bucket, {"team/logs/a.parquet": written(table(5), "parquet")})
    allowed = re.compile(r"team(/|%2F)logs(/|%2F)")
    denial = refusal(403, "AccessDenied", "")
    store.proxy.fault = lambda head: None if allowed.search(head) else denial
    assert found(f"{bucket}/team/logs") == truth(table(5))


@pytest.mark.parametrize("secret", ["dummy-wrong", ""])
def test_a_wrong_key_that_is_then_put_right(store, bucket, cli, monkeypatch, secret):
    store.put(bucket, {"a.csv": "y,p\n1,2\n"})
    with monkeypatch.context() as patch:
        patch.setenv("AWS_SECRET_ACCESS_KEY", secret)
        error = cli(f"replay {bucket} {MAE}").error
    assert "access is denied" in error and "dummy" not in error
    assert found(bucket) == (1, 1)


@pytest.mark.parametrize(
    "url",
    ["s3://me:hush@b/k", "s3://me:hu/sh@b/k", "abfs://c/k?sv=1&sig=hush", "https://h/k?sig=hush"],
)
def test_an_address_with_credentials_is_refused_and_not_repeated(cli, tmp_path, url):
    (tmp_path / "a.csv").write_text("y,p\n1,2\n")
    outputs = (f"replay a.csv {MAE} --{x}" for x in ("save", "report", "checkpoint"))
    errors = [cli(f"{x} '{url}'").error for x in (f"replay {MAE}", "show", "merge", *outputs)]
    for call in (found, sm.load, sm.MAE().save):
        with pytest.raises(ValueError) as raised:
            call(url)
        errors.append(str(raised.value))
    assert all("://" in error and "hu" not in error for error in errors), errors


def test_states_and_reports(store, bucket, cli):
    parts = table(5), table(7, 1), table(9, 2)
    store.put(bucket, {f"{i}.csv": written(rows, "csv") for i, rows in enumerate(parts)})
    for i in range(2):
        assert not cli(f"replay {bucket}/{i}.csv {MAE} --save {bucket}/states/{i}.sm").status
    sm.accumulate(sm.Collection([sm.MAE()]), parts[2], **COLUMNS).save(f"{bucket}/states/2.sm")
    outputs = f"--save {bucket}/all.sm --report {bucket}/page.html --format json"
    assert printed(cli(f"merge {bucket}/states {outputs}")) == truth(*parts)
    assert printed(cli(f"show {bucket}/all.sm --format json")) == truth(*parts)
    assert sm.load(f"{bucket}/all.sm").compute()["mae"] == truth(*parts)[1]
    assert "count twice" in cli(f"merge {bucket}/states/2.sm '{bucket}/states/*'").error
    page, state = (store.files.cat_file(f"{bucket}/{x}") for x in ("page.html", "all.sm"))
    assert f"{bucket}/states/1.sm".encode() in page and b"dummy" not in page + state
    with pytest.raises(FileNotFoundError):
        sm.load(f"{bucket}/none.sm")


def test_a_target_is_refused_before_any_row_is_read(store, bucket, cli):
    store.put(bucket, {"logs/a.csv": "y,p\n1,2\n", "notes": "text"})
    for target, problem in {
        "/logs/a.csv": "would overwrite",
        "/notes": "is no saved state",
        "/logs": "not a regular file",
        "/new/": "is a folder",
        "-none/a.sm": "no such bucket",
    }.items():
        assert problem in cli(f"replay {bucket}/logs/a.csv {MAE} --save {bucket}{target}").error
    store.proxy.fault = lambda head: refusal(403, "AccessDenied", "") if head[0] == "P" else None
    assert "access is denied" in cli(f"replay {bucket}/logs {MAE} --save {bucket}/a.sm").error
    assert "a.csv" not in reads(store)


@pytest.mark.parametrize("kind", ["csv", "csv.gz", "parquet"])
def test_a_checkpoint_knows_objects_by_their_etags(store, bucket, cli, kind, monkeypatch):
    a, b, c = (table(20, seed) for seed in range(3))
    first, second = written(a, kind), written(b, kind)
    command = f"replay {bucket}/logs {MAE} --checkpoint {bucket}/logs/state"
    store.put(bucket, {f"logs/a.{kind}": first})
    assert printed(cli(command)) == truth(a)
    time.sleep(1 - time.time() % 1)  # So that the same bytes get another time.
    store.put(bucket, {f"logs/a.{kind}": first, f"logs/day/b.{kind}": second})
    assert printed(cli(command)) == truth(a, b)
    store.put(bucket, {f"logs/a.{kind}": written(c, kind)})
    assert f"a.{kind} has changed since the checkpoint" in cli(command).error
    store.files.rm_file(f"{bucket}/logs/a.{kind}")
    store.put(bucket, {f"logs/renamed.{kind}": first})
    assert "may count twice" in cli(command).error
    store.files.rm_file(f"{bucket}/logs/renamed.{kind}")
    assert printed(cli(command)) == truth(a, b)
    store.put(bucket, {f"logs/a.{kind}": first, f"logs/c.{kind}": written(c, kind)})
    assert printed(cli(command)) == truth(a, b, c)


def test_a_change_that_keeps_size_time_and_start(store, bucket, cli, monkeypatch):
    status = stores._status
    monkeypatch.setattr(stores, "_status", lambda x: status(x)._replace(st_mtime_ns=0))
    text, command = "y,p\n" + "1,2\n" * 20_000, f"replay {bucket} {MAE} --checkpoint state.sm"
    store.put(bucket, {"a.csv": text + "1,2\n"})
    assert printed(cli(command)) == (20_001, 1)
    store.put(bucket, {"a.csv": text + "1,9\n"})
    assert "has changed since the checkpoint" in cli(command).error


def test_a_log_that_is_uploaded_again_as_it_grows_and_rotates(store, bucket, cli):
    command = f"replay {bucket} {MAE} --checkpoint state.sm"
    store.put(bucket, {"app.csv": "y,p\n0,1\n0,2"})
    assert printed(cli(command)) == (2, 1.5)
    store.put(bucket, {"app.csv": "y,p\n0,1\n0,20\n0,3\n"})
    assert printed(cli(command)) == (3, 8)
    store.put(bucket, {"app.csv.1": "y,p\n0,1\n0,20\n0,3\n0,4\n", "app.csv": "y,p\n0,2\n"})
    assert printed(cli(command)) == (5, 6)


def test_a_failed_listing_is_not_taken_for_deleted_objects(store, bucket, cli):
    store.put(bucket, {"a/x.csv": "y,p\n0,1\n", "b/y.csv": "y,p\n0,3\n"})
    command = f"replay {bucket} {MAE} --checkpoint state.sm"
    store.proxy.fault = lambda head: refusal(400, "Odd", "") if "prefix=b" in head else None
    assert f"{bucket}/b: the store refused the request" in cli(command).error
    store.proxy.reset()
    assert printed(cli(command)) == (2, 2)


def test_following(store, bucket, start):
    store.put(bucket, {"logs/a.csv": "y,p\n0,1\n"})
    process = start(f"replay {bucket}/logs {MAE} --follow")
    assert json.loads(process.stdout.readline())["rows"] == 1
    store.put(bucket, {"logs/a.csv": "y,p\n0,1\n0,2\n", "logs/b.csv": "y,p\n0,6\n"})
    while json.loads(process.stdout.readline())["rows"] < 3:
        pass
    process.send_signal(signal.SIGINT)
    assert json.loads(process.communicate()[0].splitlines()[-1])["metrics"] == {"mae": 3}


def test_a_delta_table(store, bucket, cli):
    deltalake = pytest.importorskip("deltalake")
    a, b, c = (table(6, i).append_column("g", [["a b/%", "c"] * 3]) for i in range(3))

    def write(rows, mode):
        options = {"storage_options": {"allow_http": "true"}, "partition_by": "g"}
        deltalake.write_deltalake(f"{bucket}/lake/t", rows, mode=mode, **options)

    write(a, "error")
    write(b, "overwrite")
    command = f"replay {bucket}/lake {MAE} --checkpoint {bucket}/state.sm"
    assert printed(cli(command)) == truth(b)
    write(c, "append")
    assert printed(cli(command)) == truth(b, c)
    assert printed(cli(f"replay {bucket}/lake/t {MAE} --where g==c")) == truth(b[1::2], c[1::2])
    assert "reaches into" in cli(f"replay {bucket}/lake/t/g=c {MAE}").error
    write(a, "overwrite")
    assert "deleted or rewritten in this Delta table" in cli(command).error
    echo = refusal(403, "AccessDenied", f"{KEY} {SECRET}")
    store.proxy.fault = lambda head: echo if ".json" in head else None
    error = cli(command).error
    assert "Delta log cannot be read (403 Forbidden" in error and "dummy" not in error


def test_a_filter_prunes_folders_before_they_are_listed(store, bucket, cli):
    store.put(bucket, {f"lake/day={i}/a.csv": f"y,p\n0,{i}\n" for i in range(4)})
    assert printed(cli(f"replay {bucket}/lake {MAE} --where day>=2")) == (2, 2.5)
    assert not [x for x in store.proxy.requests if re.search("day(=|%3D)[01]", x)]


def test_a_query_reads_objects_with_the_same_credentials(store, bucket, cli):
    pytest.importorskip("duckdb")
    store.put(bucket, {f"scores/{i}.parquet": written(table(5, i), "parquet") for i in range(2)})
    command = f"""replay --sql "from '{bucket}/scores/*.parquet'" {MAE}"""
    assert printed(cli(command)) == truth(table(5), table(5, 1))
    store.proxy.fault = lambda head: refusal(403, "AccessDenied", f"{KEY} {SECRET}")
    assert "dummy" not in cli(command).error


@pytest.mark.parametrize("block", blocks("s3"), ids=str)
def test_the_manuals_commands(store, bucket, block, tmp_path):
    store.put(bucket, {f"lake/dt=2026-12-0{day}/a.csv": "y,p\n0,0.2\n1,0.7\n" for day in (7, 8, 9)})
    assert "2 files read" in run_shell(block.text.replace("s3://logs", bucket), tmp_path)
