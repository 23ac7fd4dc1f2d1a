"""Pages that the command line writes, in Chromium, against the JSON of the same command."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

from streammetrics.cli.commands import run
from tests.conftest import ROOT

ROWS = 900
TASKS = {
    "binary": ("--true hit --score p", "roc pr scores thresholds confusion reliability"),
    "multiclass": ("--true class --score p0,p1,p2", "roc pr confusion classes reliability"),
    "regression": ("--true amount --pred estimate", "density residuals"),
    "clustering": ("--true class --pred cluster --features amount,p", "contingency clusters"),
}


@pytest.fixture(autouse=True)
def log(in_scratch_folder):
    random = np.random.default_rng(0)
    signal, noise = random.normal(size=(2, ROWS))
    classes = random.integers(0, 3, ROWS)
    chances = softmax(np.eye(3)[classes] + random.normal(size=(ROWS, 3)), axis=1)
    columns = {
        "hit": (signal + noise > 0).astype(int),
        "p": expit(signal),
        "class": classes,
        **{f"p{k}": chances[:, k] for k in range(3)},
        "cluster": chances.argmax(axis=1) + 10,
        "amount": 50 + 10 * signal,
        "estimate": 50 + 10 * signal + 3 * noise,
        "shop": random.choice(["<b>a</b>", "$1 or $2", "東京"], ROWS),
        "day": np.datetime64("2026-01-01") + np.arange(ROWS) // 225,
    }
    pd.DataFrame(columns).to_csv("a&b.csv", index=False)


@pytest.fixture
def report(capsys, visit):
    """Run a command, and return its JSON and its page."""

    def report(command):
        status = run([*shlex.split(command), "--format", "json", "--report", "out.html"])
        out, err = capsys.readouterr()
        assert status == 0, err
        return json.loads(out), visit("out.html")

    return report


def expected(result, name):
    ends = result.get("intervals", {}).get(name) or ()
    return pytest.approx(
        dict(zip(("value", "low", "high"), (result["metrics"][name], *ends), strict=False)),
        rel=1e-12,
    )


def assert_same_headlines(result, page):
    names = [name for name, value in result["metrics"].items() if isinstance(value, float)]
    cards = page.numbers(".cards > div")
    if "intervals" not in result:  # The page shows those that the state gives anyway.
        cards = [(name, {"value": numbers["value"]}) for name, numbers in cards]
    assert len(names) > 2 and cards == [(name, expected(result, name)) for name in names]
    assert page.texts("#rows, #skipped") == [f"{result[x]:,}" for x in ("rows", "skipped")]


@pytest.mark.parametrize("task", TASKS)
def test_each_task(report, task):
    flags, plots = TASKS[task]
    result, page = report(f"replay a&b.csv {flags}")
    assert_same_headlines(result, page)
    assert page.plots == plots.split()
    assert page.texts("#read li") == ["a&b.csv"]


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_slices_trend_and_intervals(report, task):
    flags = "--by shop --time day --window 1d --interval 0.95 --resamples 10"
    result, page = report(f"replay a&b.csv {TASKS[task][0]} {flags}")
    assert_same_headlines(result, page)
    assert page.plots[:2] == ["slices", "windows"]
    name, sign, other = ("roc_auc", 1, "mcc") if task == "binary" else ("rmse", -1, "pearson")
    for section, entries in (("#slices", result["groups"]), ("#windows", result["windows"])):
        worst = sorted(entries, key=lambda entry: sign * entry["metrics"][name])
        rows = page.numbers(f"{section} tbody tr")
        last = [numbers.pop("other") for _, numbers in rows]
        assert rows == [(name, expected(x, name)) for x in worst]
        assert last == pytest.approx([x["metrics"][other] for x in worst])
        keys = [entry.get("key") or entry["start"][:10] for entry in worst]
        assert page.texts(f"{section} tbody th") == keys


def test_merge_and_show_tell_what_was_read_and_skipped(report, tmp_path):
    (tmp_path / "bad.csv").write_text("amount,estimate\n1.5,2\n2.5,\n4,4.5\noops,1\n")
    flags, plots = TASKS["regression"]
    report(f"replay a&b.csv {flags} --skip-bad-rows --save a.sm")
    result, page = report(f"replay bad.csv {flags} --skip-bad-rows --save b.sm")
    assert page.texts("#skipped") == ["2"]
    for command, rows in (("show b.sm", 2), ("merge a.sm b.sm", ROWS + 2)):
        result, page = report(command)
        assert (result["rows"], result["skipped"], page.plots) == (rows, 2, plots.split())
        assert page.texts("#read li") == command.split()[1:]
        assert_same_headlines(result, page)


def test_the_example_finds_its_weak_region(python, visit):
    python(str(ROOT / "examples" / "report.py"), "demo.html")
    assert visit("demo.html").texts("#slices tbody th")[0] == "islands"


def test_the_page_names_the_columns_and_what_was_settled(report):
    pd.read_csv("a&b.csv").assign(**{"<i>old": 0.5}).to_csv("log.csv", index=False)
    flags = "--true hit --score p --against <i>old --by shop --metrics roc_auc --save state"
    for command in (f"replay log.csv log.csv {flags}", "show state"):
        _, page = report(command)
        assert "1 file read; passed over log.csv (named again)" in page.texts("#settled")[0]
        assert page.texts("#slices thead th")[0] == "shop"
        assert page.texts(".cards bdi") == ["roc_auc", "p", "<i>old"]
        assert page.texts("#columns b") == ["hit", "p", "shop", "<i>old"]
        assert any(text.startswith("<i>old") for text in page.texts("[data-plot=roc] text"))
