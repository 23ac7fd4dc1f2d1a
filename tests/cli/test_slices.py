import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from sklearn import metrics as sk

REPLAY = "replay log.csv --true y --score p --metrics roc_auc,accuracy"


@pytest.fixture
def log():
    random = np.random.default_rng(0)
    p = random.random(600).round(4)
    at = pd.Timestamp("2024-03-29", tz="UTC") + pd.to_timedelta(
        random.integers(0, 86400 * 4, 600), "s"
    )
    rows = pd.DataFrame(
        {"y": (random.random(600) < p) * 1, "p": p, "old": random.random(600).round(4)}
    )
    rows = rows.assign(
        shop=random.choice(["=a", "b", ""], 600), tier=random.integers(1, 3, 600), at=at
    )
    rows.to_csv("log.csv", index=False)
    return rows


def expected(rows):
    values = {
        "roc_auc": sk.roc_auc_score(rows.y, rows.p),
        "accuracy": (rows.y == (rows.p >= 0.5)).mean(),
    }
    return len(rows), approx(values, 1e-10)


def test_groups(cli, log):
    result = cli(f"{REPLAY} --by shop,tier --format json").json
    assert (result["rows"], result["metrics"]) == expected(log)
    found = {tuple(x["key"]): (x["rows"], x["metrics"]) for x in result["groups"]}
    assert found == {
        (shop or None, tier): expected(x) for (shop, tier), x in log.groupby(["shop", "tier"])
    }
    rows = list(csv.DictReader(io.StringIO(cli(f"{REPLAY} --by shop --format csv").out)))
    keys = [(x["scope"], x["shop"]) for x in rows[::2]]
    assert keys == [("all", ""), ("group", "'=a"), ("group", "b"), ("group", "")]
    assert "(missing)" in cli(f"{REPLAY} --by shop").out


@pytest.mark.parametrize(
    "write",
    [
        lambda log: log.to_csv("log.csv"),
        lambda log: log.to_parquet("log.csv"),
        lambda log: log.to_json("log.csv", orient="records", lines=True, date_format="iso"),
        lambda log: log.assign(at=log["at"].dt.tz_convert("Asia/Tokyo")).to_csv("log.csv"),
        lambda log: log.assign(at=log["at"].map(pd.Timestamp.timestamp)).to_csv("log.csv"),
        lambda log: log.assign(
            at=log["at"].dt.tz_convert("Europe/Oslo").dt.tz_localize(None)
        ).to_parquet("log.csv"),
        lambda log: log.assign(at=log["at"].dt.tz_convert("Europe/Oslo")).to_csv(
            "log.csv", sep=";", decimal=",", date_format="%d.%m.%Y %H:%M:%S"
        ),
    ],
)
def test_windows_from_any_spelling(cli, log, write):
    write(log)
    result = cli(f"{REPLAY} --by tier --time at --window 1d --tz Europe/Oslo --format json").json
    for part, rows in ((result, log), (result["groups"][1], log[log.tier == 2])):
        days = rows.groupby(rows["at"].dt.tz_convert("Europe/Oslo").dt.normalize())
        found = {x["start"]: (x["rows"], x["metrics"]) for x in part["windows"]}
        assert found == {day.isoformat(): expected(x) for day, x in days}


def test_an_ambiguous_date_names_its_line(cli):
    Path("log.csv").write_text("y,p,at\n0,0.1,13/02/2024\n1,0.9,01/02/2024\n")
    command = f"{REPLAY} --time at --window 1mo --format json"
    error = cli(command).error
    assert "line 3, column 'at' has '01/02/2024'" in error and "--day-first" in error
    assert [x["start"] for x in cli(f"{command} --day-first").json["windows"]] == [
        "2024-02-01T00:00:00"
    ]
    assert "--time needs --window" in cli(f"{REPLAY} --time at").error


def test_intervals(cli, log):
    right = int((log.y == (log.p >= 0.5)).sum())
    wilson = stats.binomtest(right, 600).proportion_ci(0.9, "wilson")
    assert cli(f"{REPLAY} --interval 0.9 --format json").json["intervals"]["accuracy"] == approx(
        wilson
    )
    result = cli(f"{REPLAY},log_loss,roc_curve --interval 0.9 --by tier --format json").json
    assert result["intervals"]["accuracy"] == approx(wilson)
    for part in (result, *result["groups"]):
        low, high = part["intervals"]["log_loss"]
        assert low < part["metrics"]["log_loss"] < high
    assert "90% interval" in cli(f"{REPLAY} --interval 0.9 --by shop").out


def test_a_perfect_score_on_few_rows_is_not_certain(cli):
    Path("few.csv").write_text("y,p\n" + "0,0.1\n1,0.9\n" * 10)
    found = cli("replay few.csv --true y --score p --interval 0.95 --format json").json["intervals"]
    assert found["accuracy"] == approx(stats.binomtest(20, 20).proportion_ci(method="wilson"))
    assert all(found[name][0] < 0.85 for name in ("recall", "f1", "mcc", "roc_auc"))


def test_a_comparison_survives_saving_and_merging(cli, log):
    for name, rows in (("a", log[:200]), ("b", log[200:])):
        rows.to_csv(f"{name}.csv")
        assert not cli(
            f"replay {name}.csv --true y --score p --against old --by tier --save {name}.sm"
        ).status
    auc = cli("merge a.sm b.sm --format json").json["comparison"]["roc_auc"]
    difference = sk.roc_auc_score(log.y, log.p) - sk.roc_auc_score(log.y, log.old)
    assert auc["difference"] == approx(difference, 1e-10)
    assert 0 < auc["low"] < difference < auc["high"] and auc["p_value"] < 1e-6
    assert "p-value" in cli("show a.sm").out


def test_open_averages_and_checkpoints_in_wrappers(cli, log):
    log.assign(guess=(log.p > 0.5) * 1).to_csv("log.csv")
    command = (
        "replay log.csv --true y --pred guess --metrics f1 --by tier --checkpoint at --format json"
    )
    for _ in range(2):
        groups = cli(command).json["groups"]
        values = [sk.f1_score(x.y, x.p > 0.5) for _, x in log.groupby("tier")]
        assert [x["metrics"]["f1"] for x in groups] == approx(values, 1e-10)


def test_a_report_changes_no_result(cli, log):
    plain = cli(f"{REPLAY} --by shop --format json").json
    assert cli(f"{REPLAY} --by shop --format json --report out.html --save state").json == plain
    assert json.loads(cli("show state --format json --report again.html").out) == plain
    assert all("<html" in Path(name).read_text() for name in ("out.html", "again.html"))
    assert "overwrite" in cli(f"{REPLAY} --report log.csv").error


@pytest.mark.parametrize("flags", ["", "--by shop"])
def test_states_with_and_without_a_report_merge(cli, log, flags):
    log[:200].to_csv("a.csv")
    log[200:].to_csv("b.csv")
    for name, page in (("a", "--report a.html"), ("b", "")):
        command = REPLAY.replace("log", name) + ",log_loss"
        assert not cli(f"{command} {flags} {page} --save {name}.sm").status
    for states in ("a.sm b.sm", "b.sm a.sm"):
        result = cli(f"merge {states} --format json").json
        assert result["metrics"].pop("log_loss") == approx(sk.log_loss(log.y, log.p))
        assert (result["rows"], result["metrics"]) == expected(log)
    assert not cli(f"{command} {flags} --report b.html --save b.sm").status
    assert not cli("merge a.sm b.sm --save twice.sm").status
    assert b"plot:expected_calibration_error" in Path("twice.sm").read_bytes()


def test_a_checkpoint_without_a_report_cannot_give_one(cli, log):
    command = "replay log.csv --true p --pred old --format json --checkpoint"
    assert cli(f"{command} at").json["rows"] == 600
    assert "at was begun without --report" in cli(f"{command} at --report a.html").error
    for page in ("--report a.html", "", "--report a.html"):
        assert cli(f"{command} drawn {page}").json["rows"] == 600


@pytest.mark.parametrize("flags", ["", "--interval 0.9", "--time x --window 2"])
def test_keys_that_are_numbers_in_one_log_and_text_in_another(cli, flags):
    Path("a.csv").write_text("x,shop,tier\n1,7,1\n2,-8,1\n3,,7\n")
    Path("b.csv").write_text("x,shop,tier\n5,7,1\n6,web,2\n")
    options = f"--values x --metrics mean --by shop,tier {flags} --format json"
    for name in "ab":
        assert not cli(f"replay {name}.csv {options} --save {name}.sm").status
    for command in (
        "merge a.sm b.sm --format json",
        "merge b.sm a.sm --format json",
        f"replay a.csv b.csv {options}",
    ):
        groups = {tuple(x["key"]): x["metrics"]["mean"] for x in cli(command).json["groups"]}
        assert groups == {("7", 1): 3, ("-8", 1): 2, (None, 7): 3, ("web", 2): 6}


def test_the_published_areas_of_each_fold(cli, shared):
    command = f"replay {shared}/data/yardstick_hpc_cv.csv --true obs --score VF,F,M,L --by Resample"
    groups = cli(f"{command} --metrics 'roc_auc(multi_class=ovo)' --format json").json["groups"]
    published = [0.813, 0.817, 0.869, 0.849, 0.811, 0.836, 0.825, 0.846, 0.828, 0.812]
    assert [next(iter(x["metrics"].values())) for x in groups] == approx(published, abs=5e-4)


@pytest.mark.parametrize("kind", ["csv", "parquet", "json"])
def test_keys_stay_as_written(cli, kind):
    keys = ["01234", "1234", "1.1", "1.10", "NA", "true", "1"]
    rows = pd.DataFrame({"x": range(7), "key": keys}).sample(7000, replace=True, random_state=0)
    options = {"orient": "records", "lines": True} if kind == "json" else {}
    getattr(rows, f"to_{kind}")("log", **options)
    groups = cli("replay log --values x --by key --format json").json["groups"]
    assert {x["key"]: x["metrics"]["mean"] for x in groups} == {
        key: i for i, key in enumerate(keys)
    }


def test_nothing_is_dropped_without_a_word(cli, log):
    result = cli(f"{REPLAY} --time at --window 1d --keep 1 --format json").json
    assert (result["rows"], result["metrics"]) == expected(log[log["at"] >= "2024-04-01"])
    assert result["rows"] + result["late"] + result["expired"] == 600
    assert "confusion_matrix[0][1]" in cli(f"{REPLAY},confusion_matrix --by tier --format csv").out
    Path("log.csv").write_text("y,p,at\n0,0.1,13/02/2024\n1,0.9,01/02/2024\n")
    assert "--day-first" in cli(f"{REPLAY} --time at --window 1mo --skip-bad-rows").error
    Path("log.csv").write_text("y,p_cat,o_dog\ncat,0.1,0.5\ndog,0.9,0.5\n")
    assert "different classes" in cli("replay log.csv --true y --score p_cat --against o_dog").error
