"""Options, defaults, output and refusals."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn import metrics as sk

import streammetrics as sm

BINARY = "replay log.csv --true y --score p"
PREDICTED = "replay log.csv --true y --pred p --format json"


def log(text, name="log.csv"):
    Path(name).write_text(text, "utf-8")


@pytest.fixture(autouse=True)
def binary(in_scratch_folder):
    log("y,p\n0,0.1\n1,0.4\n0,0.45\n1,0.8\n")


def test_the_example(cli):
    path = Path(__file__).parents[2] / "examples" / "predictions.csv"
    rows, command = pd.read_csv(path), f"replay {path} --true diagnosis --score p_malignant"
    y, p = rows.diagnosis == "malignant", rows.p_malignant
    found = cli(f"{command} --format json").json
    assert list(found)[:4] == ["rows", "skipped", "metrics", "bounds"]
    assert found["labels"] == ["benign", "malignant"]
    assert found["metrics"]["f1"] == approx(sk.f1_score(y, p >= 0.5))
    assert found["bounds"]["roc_auc"] == approx([sk.roc_auc_score(y, p)] * 2)
    table = cli(command)
    lines = [line.split() for line in table.out.splitlines()]
    assert ["roc_auc", f"{sk.roc_auc_score(y, p):.6f}"] in lines
    assert ["benign", *map(str, sk.confusion_matrix(y, p >= 0.5)[0])] in lines
    assert table.err == ""


def test_bounds_are_shown_where_a_value_is_approximate(cli):
    p = np.random.default_rng(0).random(200_000)
    y = np.random.default_rng(1).random(len(p)) < p
    pd.DataFrame({"y": y, "p": p}).to_parquet("log.csv")
    (line,) = (x.split() for x in cli(f"{BINARY} --metrics roc_auc").out.splitlines() if "auc" in x)
    assert float(line[2]) < sk.roc_auc_score(y, p) < float(line[4])


@pytest.mark.parametrize(
    ("rows", "options", "name", "value"),
    [
        ("1,1.5 2,2", "", "mae", 0.25),
        ("1,2 5,5", "--task regression", "mae", 0.5),
        ("1,7 5,8", "--task clustering", "adjusted_rand_index", 1),
        ("1,1 1,0 0,0 0,0", "", "f1", 2 / 3),
        ("1,1 1,0 2,2", "--task classification", "f1", 5 / 9),
        ("a,a a,b b,b b,b", "", "f1", 11 / 15),
        ("a,a a,b b,b b,b", "--pos-label a", "f1", 2 / 3),
        ("a,a a,b b,b b,b", "--average none --labels b,a", "recall", [1, 0.5]),
        ("1,1 1,0 0,0 9,0", "--metrics accuracy --set ignore_index=9", "accuracy", 2 / 3),
    ],
)
def test_tasks(cli, rows, options, name, value):
    log("y,p\n" + rows.replace(" ", "\n"))
    assert cli(f"{PREDICTED} {options}").json["metrics"][name] == approx(value)


def test_a_late_third_class_changes_no_row(cli):
    y, p = [0, 1, 1] * 5000 + [2], [0, 1, 0] * 5000 + [2]
    pd.DataFrame({"y": y, "p": p}).to_csv("log.csv")
    assert cli(PREDICTED).json["metrics"]["f1"] == approx(sk.f1_score(y, p, average="macro"))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("y,p\nyes,0.9\nno,0.2\n", "--score p"),
        ("y,p\n2,0.9\n1,0.2\n", "--score p --pos-label 2"),
        ("y,p\n1,9\n0,-2\n", "--score p"),
        ("y,p_b,p_a\na,0.1,0.9\nb,0.8,0.2\n", "--score p_b,p_a"),
        ("y,p1,p0\n0,0.1,0.9\n1,0.8,0.2\n", "--score p1,p0"),
        ("y,u,v\na,1,9\nb,8,2\n", "--logit u,v --labels b,a"),
    ],
)
def test_what_the_scores_are_about(cli, text, options):
    log(text)
    assert cli(f"replay log.csv --true y {options} --format json").json["metrics"]["roc_auc"] == 1


@pytest.mark.parametrize("predictions", ["--pred c,d", "--score p,q"])
def test_several_flags_a_row_are_multilabel(cli, predictions):
    log("a,b,c,d,p,q\n1,0,1,1,.9,.6\n0,1,0,1,.2,.7\n1,1,0,1,.4,.8\n")
    found = cli(f"replay log.csv --true a,b {predictions} --format json").json["metrics"]
    expected = sk.f1_score([[1, 0], [0, 1], [1, 1]], [[1, 1], [0, 1], [0, 1]], average="macro")
    assert (found["f1"], found["hamming_loss"]) == approx((expected, 1 / 3))


def test_options_of_single_metrics(cli):
    metrics = "'recall(threshold=0.3),recall(threshold=0.9), mine=F1(average=none)'"
    assert cli(f"{BINARY} --metrics {metrics} --threshold 0.42 --format json").json["metrics"] == {
        "recall(threshold=0.3)": 1,
        "recall(threshold=0.9)": 0,
        "mine": [0.5, 0.5],
    }


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("replay none.csv --true y --score p", "none.csv: no such file"),
        ("replay log.csv --score p --metrics roc_auc", "--true"),
        ("replay log.csv --true y", "--pred, --score or --logit"),
        ("replay log.csv --true y --pred p", "use --score"),
        ("replay whole.csv --true y --pred p", "set --task"),
        ("replay text.csv --true y --score p", "set --pos-label"),
        ("replay header.csv --true y --score p", "no rows"),
        ("replay whole.csv --true y --score p --pos-label 3 --metrics f1", "explicit --threshold"),
        (f"{BINARY} --metrics rocauk", "did you mean roc_auc"),
        (f"{BINARY} --metrics mse", "mse needs --pred"),
        (f"{BINARY} --metrics 'f1(k=2)'", "f1 has no option k"),
        (f"{BINARY} --metrics 'f1(average=most)'", "average must be one of"),
        (f"{BINARY} --metrics 'f1('", "write a metric as"),
        (f"{BINARY} --set colour=red", "has the option colour"),
        (f"{BINARY} --check roc_auc", "write --check"),
        (f"{BINARY} --check 'auk>1'", "the metrics are"),
        (f"{BINARY} --encoding none", "not a known text encoding"),
        (f"{BINARY} --save log.csv", "would overwrite"),
        (f"{BINARY} --save text.csv", "is no saved state"),
        (f"{BINARY} --save none/state", "folder does not exist"),
        (f"{BINARY} --weight weight", "the columns are 'y', 'p'"),
        (f"{BINARY} --nonsense", "No such option"),
        ("show log.csv", "not saved streammetrics state"),
    ],
)
def test_refusals(cli, command, message):
    log("y,p\n3,4\n5,5\n", "whole.csv")
    log("y,p\na,0.1\nb,0.2\n", "text.csv")
    log("y,p\n", "header.csv")
    assert message in cli(command).error


def test_bad_rows(cli):
    log("y,a,b\n0,0.9,0.1\n1,0.2,x\n1\n1,0.3,0.7\n")
    command = "replay log.csv --true y --score a,b --format json"
    assert "log.csv, line 3, column 'b' has 'x'" in cli(command).error
    done = cli(f"{command} --skip-bad-rows --save state")
    assert (done.json["rows"], done.json["skipped"]) == (2, 2)
    assert "line 3" in done.err and "line 4" in done.err
    cli(f"{command} --skip-bad-rows --save again")
    assert cli("merge state again --format json").json["skipped"] == 4


@pytest.mark.parametrize(
    ("check", "status"),
    [
        ("roc_auc>=0.75", 0),
        ("roc_auc > 0.75", 1),
        ("specificity==1", 0),
        ("rows<4", 1),
        ("confusion_matrix[1,0]<=1", 0),
        ("confusion_matrix<=1", 1),
    ],
)
def test_checks(cli, check, status):
    done = cli(f"{BINARY} --check '{check}'")
    assert (done.status, "check failed" in done.err) == (status, bool(status))


def test_undefined_is_null_and_fails_any_check(cli):
    log("y,p\n0,0.1\n")
    done = cli(f"{BINARY} --format json")
    assert done.json["metrics"]["roc_auc"] is None
    assert "only one class" in done.err
    assert cli(f"{BINARY} --check 'roc_auc!=2'").status == 1


def test_labels_stay_text(cli):
    log("y,p\n=1+1,\x1b[2J\n@x;=2,[bold]b\n")
    command = "replay log.csv --true y --pred p --metrics confusion_matrix"
    rows = list(csv.DictReader(io.StringIO(cli(f"{command} --format csv").out)))
    assert {row["key"] for row in rows} == {"", "'=1+1", "\\x1b[2J", "'@x;'=2", "[bold]b"}
    assert sum(int(row["value"]) for row in rows[2:]) == 2
    table = cli(command).out
    assert "\x1b" not in table and "[bold]b" in table


def test_labels_that_look_alike(cli):
    log("y,p\ncaf\xe9,cafe\u0301\ncat,Cat\n")
    done = cli(f"{PREDICTED} --metrics accuracy")
    assert done.json["metrics"] == {"accuracy": 0.5}
    assert "'Cat' and 'cat' look alike" in done.err


def test_merging_days_with_different_classes(cli):
    log("y,p\n0,0\n1,1\n1,0\n", "a.csv")
    log("y,p\n2,2\n1,2\n", "b.csv")
    for day in "ab":
        cli(f"replay {day}.csv --true y --pred p --task classification --save {day}.sm")
    assert sm.load("a.sm").compute()["f1"] == approx(2 / 3)
    merged = cli("merge a.sm b.sm --save all.sm --format json").json
    expected = sk.f1_score([0, 1, 1, 2, 1], [0, 1, 0, 2, 2], average="macro")
    assert merged["metrics"]["f1"] == approx(expected)
    assert cli("show all.sm --format json").json == merged
    sm.MAE().update([1], [3]).save("python.sm")
    assert cli("show python.sm --format json").json["metrics"] == {"mae": 2}
    assert "cannot merge unlike" in cli("merge a.sm python.sm").error


def test_a_metric_added_later_appears(cli, monkeypatch):
    class Scaled(sm.MAE):
        """A multiple of the mean absolute error."""

        factor: float

        def formula(self, sums):
            return {"scaled": self.factor * super().formula(sums)}

    monkeypatch.setattr(sm.api, "Scaled", Scaled, raising=False)
    assert "factor=REQUIRED" in cli("metrics").out
    assert "A multiple" in cli("metrics scaled").out
    assert "scaled needs factor" in cli(f"{PREDICTED} --metrics scaled").error
    found = cli(f"{PREDICTED} --metrics 'scaled(factor=4)'").json["metrics"]
    assert found == {"scaled": {"scaled": approx(1.35)}}
