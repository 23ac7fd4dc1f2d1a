"""Feed damaged and oversized logs to `accumulate` and the command line, under a memory cap.

Each must give the right rows, or a quick refusal that names the file, or asks for the task. Run it
with numba's bounds checks on: `python -m tests.sources.fuzz ROUNDS SEED [NAME...]`.
"""

import contextlib
import faulthandler
import gzip
import io
import json
import os
import resource
import sys
import tempfile
import warnings
from pathlib import Path
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import streammetrics as sm
from streammetrics.cli.commands import run
from streammetrics.core import saving
from streammetrics.sources import columnar, files, jsonlines
from tests.states.fuzz import VALUES, places

MEMORY, RESIDENT = 4 << 30, 3 << 29  # Allocators reserve much more than they touch.
SECONDS = 120  # This is for hangs, and allows for compiling.
LOG, ROWS, M = Path("the-log"), 60, 1 << 20
RECORDS = [
    {"id": f"r{i}", "y": i % 3, "p": i + 0.5, "s": [0.5, 0.25, 0.25], "t": f"2024-01-0{i % 9 + 1}"}
    for i in range(ROWS)
]
TABLE = pa.Table.from_pylist(RECORDS)
COMMANDS = [
    "--true y --pred p --by id --metrics mae",
    "--true y --score s --time t --window 1d --metrics log_loss,accuracy",
    "--true id --pred y --weight p --metrics accuracy",
]
ROLES = [
    "--true x --pred x --metrics accuracy",
    "--true x --pred x --metrics accuracy --text-labels",
    "--true y --pred x --metrics mae",
    "--true x,y --pred y,x --metrics mae",
    "--true y --score x --metrics log_loss",
    "--true y --pred y --weight x --metrics mae",
    "--true y --pred y --by x --metrics mae",
    "--true y --pred y --time x --window 1d --metrics mae",
]
SCRAPS = [
    *(bytes([x]) for x in b'"\n\r,\t\0\xff\\[]{}#-e: '),
    *(b"null", b"1e999", b"9" * 30, b"\\ud800", b"[]", b"{}", b"[[1]]", b"\n\n", b"\xef\xbb\xbf"),
]
LENGTHS = [b"\0", b"\1", b"\2", b"\x7f", b"\xff" * 4, b"\xff\xff\xff\x7f", b"\xfe\xff\xff\xff\x0f"]


def parquet(table, **options):
    sink = io.BytesIO()
    pq.write_table(table, sink, **options)
    return sink.getvalue()


def ipc(table, new=pa.ipc.new_file, rows=None, **options):
    sink = io.BytesIO()
    with new(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)
    return sink.getvalue()


def delimited(separator):
    lines = [[*RECORDS[0]], *([x["id"], x["y"], x["p"], f'"{x["s"]}"', x["t"]] for x in RECORDS)]
    return "".join(separator.join(map(str, line)) + "\n" for line in lines).encode()


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


TEXT = {
    "csv": delimited(","),
    "tsv": delimited("\t"),
    "jsonl": "".join(json.dumps(x) + "\n" for x in RECORDS).encode(),
    "flat": "".join(json.dumps(x | {"s": 1}) + "\n" for x in RECORDS).encode(),
}
BINARY = {
    "parquet": parquet(TABLE, row_group_size=25, compression="none", store_schema=False),
    "snappy": parquet(TABLE, row_group_size=25, use_dictionary=False),
    "arrow": ipc(TABLE, rows=25),
    "arrows": ipc(TABLE, pa.ipc.new_stream, 25),
    "lz4": ipc(TABLE, rows=25, compression="lz4"),
    "gzip": gzip.compress(TEXT["csv"], mtime=0),
    "zstd": zstd(parquet(TABLE)),
}


def command(arguments, stdin=False):
    """The result, or the one line of a refusal."""
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with LOG.open() as sys.stdin, contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = run(["replay", "-" if stdin else str(LOG), *arguments.split()])
    assert len(err.getvalue()) < 10_000 and status in (0, 2), err.getvalue()[:500]
    if status:
        assert err.getvalue().count("\n") == 1, err.getvalue()
        return err.getvalue().replace("standard input", str(LOG))
    return json.loads(out.buffer.getvalue()) if "json" in arguments else {}


def accumulated(metric, **options):
    """The filled metric, or the message of a refusal."""
    try:
        return sm.accumulate(metric, LOG, **options)
    except ValueError as error:
        return str(error)


def refused(outcome):
    if isinstance(outcome, str):
        assert (str(LOG) in outcome or "set --task" in outcome) and len(outcome) < 2000, outcome[
            :500
        ]
    return isinstance(outcome, str)


def altered(data, random, text):
    at = random.randrange(len(data))
    at = at if text or random.random() < 0.5 else len(data) - 1 - at // 4  # In the footer.
    if random.random() < 0.15:
        return data[:at]
    scrap = random.choice([*(SCRAPS if text else LENGTHS), bytes([data[at] ^ 1 << at % 8])])
    return data[:at] + scrap + data[at + (random.choice([0, 1, 2, 7]) if text else len(scrap)) :]


def fuzz_log(name, random):
    text, whole = name in TEXT, (TEXT | BINARY)[name]
    LOG.write_bytes(data := altered(whole, random, text))
    skip = random.random() < 0.5
    found = accumulated(
        sm.Grouped(sm.MAE()), y_true="y", y_pred="p", group="id", skip_bad_rows=skip
    )
    if not refused(found) and (text or name == "gzip"):
        lines = set(data.splitlines()) if text else set(TEXT["csv"].splitlines())
        rows = zip(TEXT.get(name, TEXT["csv"]).splitlines()[-ROWS:], RECORDS, strict=True)
        intact = {x["id"]: abs(x["y"] - x["p"]) for line, x in rows if line in lines}
        errors = found.compute() if found.rows else {}
        # A changed id may be that of another row, and a changed header makes all rows bad.
        lost = [key for key in intact if errors.get(key) != intact[key]]
        assert len(lost) <= found.skipped + (found.rows > len(errors)), (lost, data)
    elif not refused(found):
        assert found.rows + found.skipped == ROWS, (found.rows, found.skipped)
    flags = f"{random.choice(COMMANDS)} --format json" + " --skip-bad-rows" * skip
    if not refused(result := command(flags, stdin=random.random() < 0.3)) and not text:
        assert result["rows"] + result["skipped"] == ROWS, result


def fuzz_checkpoint(name, random):
    """A checkpoint that is damaged, or altered and sealed again, and then a log that has grown."""
    flags, path = (
        f"--true y --pred y --task classification --checkpoint {LOG}.sm",
        Path(f"{LOG}.sm"),
    )
    path.unlink(missing_ok=True)
    LOG.write_bytes(TEXT["csv"][: TEXT["csv"].index(b"r30")])
    command(flags)
    LOG.write_bytes(TEXT["csv"])
    tree = saving.decode(path.read_bytes())
    ours = {key: tree.pop(key) for key in ("replay", "open_averages")}
    node, key = random.choice(list(places(ours)))
    node[key] = random.choice(VALUES)
    data = saving.encode(tree | ours)
    sealed = random.random() < 0.8  # Then a position may be wrong in a way that nothing can tell.
    path.write_bytes(data if sealed else altered(path.read_bytes(), random, text=False))
    if not refused(result := command(f"{flags} --format json")) and not sealed:
        assert result["rows"] == ROWS, (result, ours)


def odd_columns():
    numbers, words = pa.array([0, 1, None, 1]), pa.array(["a", "1", None, "[1, 2]"])
    far = pa.array([0, 2**62, None, -(2**62)])
    kinds = (pa.bool_(), pa.uint64(), pa.float16(), pa.decimal128(30, 2), pa.decimal256(70, 0))
    yield from map(numbers.cast, kinds)
    yield from map(words.cast, (pa.large_string(), pa.string_view(), pa.binary()))
    kinds = (pa.timestamp("s"), pa.timestamp("ns", "UTC"), pa.timestamp("ms", "No/Zone"))
    yield from map(far.cast, (*kinds, pa.duration("s")))
    yield from map(numbers.cast(pa.int32()).cast, (pa.date32(), pa.time32("s")))
    yield from (pa.nulls(4), pa.array([b"\xff"] * 4), pa.array([bytes(16)] * 4, pa.uuid()))
    yield from (pa.array([{}] * 4), pa.array([[("a", 1)]] * 4, pa.map_(pa.string(), pa.int8())))
    yield pa.array([(1, 1, 1)] * 4, pa.month_day_nano_interval())
    yield pa.RunEndEncodedArray.from_arrays([2, 4], [0, 1])
    yield pa.UnionArray.from_sparse(pa.array([0, 1, 0, 1], pa.int8()), [numbers, words])


def fuzz_types(name, random):
    """Any type of Arrow in any role: alone, in lists, or under a dictionary."""
    column = random.choice([*odd_columns(), pa.array([0, 1, 1, 0]), pa.array([*"abba"])])
    for _ in range(random.choice([0, 0, 1, 1, 2])):
        column = random.choice(
            [
                pa.ListArray.from_arrays([0, 2, 2, 4, 4], column),
                pa.FixedSizeListArray.from_arrays(column, 1),
                pa.ListViewArray.from_arrays([0, 0, 2, 1], [2, 2, 2, 2], column),
                pa.DictionaryArray.from_arrays(pa.array([0, None, 2, 3], pa.uint8()), column),
            ]
        )
    try:
        LOG.write_bytes(random.choice([ipc, parquet])(pa.table({"x": column, "y": [0, 1, 1, 0]})))
    except pa.ArrowException:
        return  # Not all can be written.
    flags = random.choice(ROLES) + " --format json" + " --skip-bad-rows" * random.randrange(2)
    if not refused(result := command(flags)):
        assert result["rows"] + result["skipped"] == 4, result


FUZZERS = dict.fromkeys(TEXT | BINARY, fuzz_log) | {
    "checkpoint": fuzz_checkpoint,
    "types": fuzz_types,
}


def lists(lengths):
    offsets = np.append(0, np.cumsum(lengths)).astype(np.int32)
    scores = pa.ListArray.from_arrays(offsets, np.zeros(offsets[-1], np.float32))
    return pa.table({"y": np.zeros(len(lengths), np.int8), "p": scores})


def repeated(word, rows):
    column = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [word])
    return pa.table({"y": column, "p": column})


def numbered(pattern, count):
    return b"".join(pattern % i for i in range(count))


CSV, JSON = b"y,p\n1,1\n", b'{"y": 1, "p": 1}\n'
DEEP = b"[" * 100_000 + b"]" * 100_000
# The content; what a refusal must say, or the good rows; and the same when bad rows are skipped.
OVERSIZED = {
    "line": (lambda: CSV + b"1," + b"1" * 17 * M, "longer than", "longer than"),
    "number": (lambda: CSV + b"1," + b"1" * 15 * M + b".5x\n", "line 3", 1),
    "tabs": (lambda: CSV + b"\t" * 100_000 + b"x,1\n", "line 3", 1),
    "quote": (lambda: CSV + b'1,"' + b"1,1\n" * 5 * M, "line 3", 5 * M),
    "separators": (lambda: b"y,p" + b"," * 15 * M + b"\n1,1\n", "columns", "columns"),
    "columns": (
        lambda: numbered(b"c%d,", M) + b"y,p\n" + b"0," * M + b"1,1\n",
        "columns",
        "columns",
    ),
    "wide row": (lambda: CSV + b"1," * 7 * M + b"\n", "line 3", 1),
    "blank start": (lambda: gzip.compress(b"\n" * 40 * M + CSV, 1), "blank", "blank"),
    "blank lines": (lambda: zstd(CSV + b"\n" * 64 * M), 1, 1),
    "empty rows": (lambda: zstd(CSV + b",\n" * 4 * M), 1, 1),
    "headers": (lambda: zstd(CSV + b"y,p\n" * 2 * M), 1, 1),
    "short rows": (lambda: zstd(CSV + b"1\n" * 4 * M), "line 3", 1),
    "endless line": (lambda: zstd(CSV) + zstd(b"1" * 16 * M) * 4096, "longer than", "longer than"),
    "endless junk": (lambda: zstd(CSV) + zstd(numbered(b"%d\n", M)) * 32, "line 3", None),
    "endless Parquet": (lambda: zstd(b"PAR1") + zstd(bytes(16 * M)) * 4096, "unpacks", "unpacks"),
    "long rows": (lambda: zstd(b"y,p,n\n") + zstd(b"1,1," + b"x" * M + b"\n") * 2200, 2200, None),
    "deep first": (lambda: b'{"y": 1, "p": %b}\n' % DEEP + JSON, "line 1", 1),
    "deep later": (lambda: JSON + b'{"y": 1, "p": %b}\n' % DEEP, "line 2", 1),
    "deep list": (lambda: b'{"y": 1, "p": %b}\n' % DEEP[99_200:-99_200] + JSON, "line 1", 1),
    "deep object": (lambda: b'{"y": 1, "p": 1, "a": ' * 900 + b"1" + b"}" * 900 + b"\n", 1, 1),
    "keys": (lambda: b"{" + numbered(b'"c%d": 0, ', M) + JSON[1:], "columns", "columns"),
    "new keys": (lambda: numbered(b'{"c%d": 0}\n', 200_000), "no column", "no column"),
    "blank JSON": (lambda: zstd(JSON + b"\n" * 16 * M), 1, 1),
    "junk JSON": (lambda: zstd(JSON + b"x\n" * 4 * M), "line 2", 1),
    "list in JSON": (lambda: JSON + b'{"y": 1, "p": [%b0]}\n' % (b"0," * 7 * M), "line 2", 1),
    "list in CSV": (lambda: CSV + b"1,[" + b"0 " * 7 * M + b"]\n" + CSV[4:] * 9, "line 3", 10),
    "one list": (lambda: parquet(lists([M] + [0] * M)), "(1, 1048576)", None),
    "late lists": (
        lambda: parquet(lists([1] * 1024 + [65536] * 1024), row_group_size=1024),
        "row 1025",
        1024,
    ),
    "huge list": (lambda: parquet(lists([17 * M])), "values in a row", "values in a row"),
    "repeated text": (lambda: parquet(repeated("x" * M, M), store_schema=False), "row 1", 0),
    "repeated text in Arrow": (lambda: ipc(repeated("[" + "0 " * M + "]", M)), "the-log", None),
    "joined Parquet": (lambda: parquet(lists([1] * 9)) * 2, "joined", "joined"),
    "joined Arrow": (lambda: ipc(lists([1] * 9)) * 2, "joined", "joined"),
    "joined streams": (lambda: ipc(lists([1] * 9), pa.ipc.new_stream) * 2, "joined", "joined"),
    "open stream": (lambda: ipc(lists([1] * 9), pa.ipc.new_stream)[:-8], "cut off", "cut off"),
}


def oversized(name):
    make, strict, skipping = OVERSIZED[name]
    LOG.write_bytes(make())
    outcomes = [(command("--true y --pred p --metrics mae --format json"), strict)]
    if skipping is not None:
        found = accumulated(sm.MAE(), y_true="y", y_pred="p", skip_bad_rows=True)
        outcomes.append((found if refused(found) else {"rows": found.rows}, skipping))
    for found, expected in outcomes:
        assert str(expected) in found if refused(found) else found["rows"] == expected, found


def main(rounds, seed, names):
    warnings.simplefilter("ignore", sm.UndefinedMetricWarning)
    done = 0
    for name in names or FUZZERS | OVERSIZED:
        small = name not in OVERSIZED
        files.BLOCK, jsonlines._SMALL = (512, 128) if small else (4 * M, 1 << 15)
        for number in range(seed, seed + rounds if small else seed + 1):
            print(name, number, file=sys.stderr)
            faulthandler.dump_traceback_later(SECONDS, exit=True)
            if small:
                FUZZERS[name](name, Random(f"{name}{number}"))
            else:
                oversized(name)
            # Unlike `ru_maxrss`, this peak is not inherited from the parent process.
            peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
            assert int(peak) << 10 < RESIDENT
            done += 1
    print(done)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    faulthandler.enable()
    sm.set_num_threads(2)
    columnar.MOST_UNPACKED = 64 * M  # Spares the disk.
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
