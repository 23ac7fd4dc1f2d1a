import json
import os
import shlex
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn import metrics as sk

from streammetrics.sources import sql

pytest.importorskip("duckdb")

MAE = "--true y --pred p --metrics mae --format json"


@pytest.fixture
def ask(cli):
    return lambda query, flags=MAE: cli(f"replay --sql {shlex.quote(query)} {flags}")


def test_scores_joined_to_late_labels(ask, cli, monkeypatch):
    monkeypatch.setattr(sql, "_MOST_ROWS", 100)
    random, ids = np.random.default_rng(0), np.arange(1000)
    scores = pd.DataFrame({"id": ids, "p": random.random(1000), "g": random.choice([*"abc"], 1000)})
    labels = pd.DataFrame({"id": ids, "y": random.integers(0, 2, 1000)}).sample(700, random_state=0)
    scores.to_parquet("scores.parquet")
    labels.to_csv("labels.csv", index=False)
    both = scores.merge(labels).query("g != 'c'")
    flags = "--true y --score p --by g --where g!=c --metrics roc_auc --format json"
    query = "select * from 'scores.parquet' {} join 'labels.csv' using (id);"
    result = ask(query.format(""), f"{flags} --save a.sm --report a.html").json
    assert result["rows"] == len(both)
    assert result["metrics"]["roc_auc"] == approx(sk.roc_auc_score(both.y, both.p))
    assert cli("show a.sm --format json").json == result
    assert "the query" in Path("a.html").read_text()
    assert "column 'y' has no value" in ask(query.format("left"), flags).error
    waiting = ask(query.format("left"), f"{flags} --skip-bad-rows").json
    assert (waiting["rows"], waiting["skipped"]) == (len(both), (scores.g != "c").sum() - len(both))


def test_duckdbs_types(ask):
    query = """
        create type kind as enum ('a', 'b');
        select {'truth': i::hugeint} as "the ""row\"\"", (i + 0.25)::decimal(9, 2) as P,
            if(i < 2, 'a', 'b')::kind as g, timestamptz '2024-01-01 23:30Z' + to_hours(i) as t,
            interval 1 day as unused
        from range(4) r(i) order by i desc -- The last one first.
    """
    flags = "--true 'the \"row\".truth' --pred p --by g --time t --window 1d --metrics mae"
    rows = ask(query, f"{flags} --format csv").out
    assert "2024-01-01" in rows and "2024-01-02" in rows and rows.count("0.25") >= 3
    assert ask("select 1 as y, 9 as P, 3 as p").json["metrics"] == {"mae": 2}
    lists = "from (values (0, [0.5, 0.3, 0.2]), (2, [0.25, 0.25, 0.5])) v(y, p)"
    loss = ask(lists, "--true y --score p --metrics log_loss --format json").json["metrics"]
    assert loss == {"log_loss": approx(np.log(2))}


@pytest.mark.parametrize(
    ("query", "problem"),
    [
        ("", "the query: it gives no rows"),
        ("copy (select 1) to 'out.csv'", "end it with a SELECT"),
        ("selec 1", "syntax error"),
        ("select 1 as y, 2 as q", "there is no column 'p'"),
        ("select 1 as y, 2 as p, 3 as p", "2 columns are named 'p'"),
        ("select 1 as y, 2 as p where false", "there are no rows in the query"),
        ("from 'none.csv'", "No files found"),
        ("from request", "request does not exist"),
        ("select if(i = 200000, null, i) y, i p from range(300000) r(i)", "the query, row 200001"),
        ("select if(i = 9e5, error('late'), i) y, i p from range(1000000) r(i)", "Error: late"),
    ],
)
def test_refusals(ask, query, problem):
    assert problem in ask(query, f"{MAE} --save out.sm").error
    assert not list(Path().iterdir())


def test_flags_that_need_files(ask, cli):
    for flag in ("--follow", "--checkpoint a.sm", "--scheduler tcp://127.0.0.1:1"):
        assert "cannot be used with --sql" in ask("select 1", f"{MAE} {flag}").error
    assert "either files" in ask("select 1", f"{MAE} a.csv").error
    assert "either files" in cli(f"replay {MAE}").error


@pytest.mark.parametrize(
    "query",
    [
        "create secret (type s3, key_id 'a', secret 'hush' x); select 1",
        "create secret (type s3, secret 'hush",
        "create secret (type s3, scope 'my_key', secret 'hush",
        "select error('no host=db password=hush user=me') y, 1 p",
        "select error('cannot reach postgres://me:hush@db/x') y, 1 p",
        "from 'none.csv?sv=1&sig=hush'",
        "select error('hush' || '-from-outside') y, 1 p",
    ],
)
def test_errors_hold_no_credentials(ask, monkeypatch, query):
    monkeypatch.setenv("SOME_TOKEN", "hush-from-outside")
    assert "hush" not in ask(query).error


def test_nothing_keeps_the_text_of_a_query(ask):
    done = ask("select 1 as y, 2 as p, 'hush' as unused", f"{MAE} --save a.sm --report a.html")
    assert b"hush" not in json.dumps(done.json).encode() + b"".join(
        map(Path.read_bytes, Path().iterdir())
    )


def test_no_extension_is_downloaded_unasked(ask):
    query = "select 0 as y, current_setting('autoinstall_known_extensions')::int as p"
    assert ask(query).json["metrics"] == {"mae": 0}


@pytest.mark.skipif(sys.platform == "win32", reason="it has no named pipes in folders")
def test_a_pipe_is_refused(ask):
    os.mkfifo("pipe")
    assert "pipe can be read only once" in ask("from read_csv('pipe')").error


def test_rows_are_read_as_they_are_computed(ask):
    endless = "select if(i = 5, null, i) y, i p from range(1e13::bigint) r(i)"
    assert "row 6, column 'y'" in ask(endless).error


def test_an_address_in_a_query_may_be_only_text(ask, monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    assert ask("select 1 y, 2 p where 's3://logs/a' like 's3://%'").json["rows"] == 1


def test_the_missing_extra_is_named(ask, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    assert "[sql] extra" in ask("select 1").error


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")
def test_ctrl_c_before_the_first_row(start):
    query = "copy (select 1) to 'begun'; select sum(hash(i)) y, 1 p from range(1e13::bigint) r(i)"
    process = start(f'replay --sql "set threads = 1; {query}" {MAE}')
    while not Path("begun").exists() and process.poll() is None:
        time.sleep(0.05)
    time.sleep(0.3)
    process.send_signal(signal.SIGINT)
    assert process.wait(20) == 130, process.stderr.read()
