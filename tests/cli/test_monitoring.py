"""Breakdowns, checks and drift on a click log with one broken country and one broken hour."""

import csv
import io
import json
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from sklearn import metrics as sk

import streammetrics as sm
from tests.compose.test_drift import of_classes, of_numbers

LOG = "replay log.csv --true click --score p"
AUC, HOURS = f"{LOG} --metrics roc_auc", "--time at --window 1h"
BROKEN_HOUR, LAST_HOUR = "2024-03-01T05:00:00", "2024-03-01T11:00:00"


def clicks(seed, size=24_000):
    random = np.random.default_rng(seed)
    click = (random.random(size) < 0.05) * 1
    rows = pd.DataFrame({"click": click, "age": random.uniform(10, 80, size).round(1)})
    rows["country"] = random.choice(["BR", "DE", "FR", "US"], size, p=[0.05, 0.25, 0.3, 0.4])
    rows["device"] = random.choice(["ios", "web"], size)
    seconds = np.sort(random.integers(0, 12 * 3600, size))
    rows["at"] = pd.Timestamp("2024-03-01", tz="UTC") + pd.to_timedelta(seconds, "s")
    skill = np.where(rows.country == "BR", 0, np.where(rows["at"].dt.hour == 5, -1.5, 2))
    for name, share in (("p", 1), ("old", 0.5), ("best", 2)):
        logits = random.normal(size=size) + share * skill * click - 3.5
        rows[name] = (1 / (1 + np.exp(-logits))).round(5)
    return rows


@pytest.fixture
def log():
    (rows := clicks(0)).to_csv("log.csv", index=False)
    return rows


def auc(rows, score="p"):
    return approx(sk.roc_auc_score(rows.click, rows[score]), 1e-10)


def areas(groups):
    keys = (tuple(x["key"]) if isinstance(x["key"], list) else x["key"] for x in groups)
    return dict(zip(keys, (x["metrics"]["roc_auc"] for x in groups), strict=True))


def test_the_failed_check_names_the_country_and_the_hour(cli, log):
    assert cli(f"{LOG} --by country {HOURS} --check roc_auc>=0.7").status == 0
    status, out, err = cli(f"{LOG} --by country {HOURS} --check each:roc_auc>=0.7 --format json")
    assert status == 1 and "country=BR" in err and "window 2024-03-01 05:00" in err
    hour, country = log[log["at"].dt.hour == 5], log[log.country == "BR"]
    (check,) = json.loads(out)["checks"]
    assert (check["check"], check["passed"], check["tested"]) == ("each:roc_auc>=0.7", False, 16)
    assert check["failures"] == [
        {"value": auc(hour), "rows": len(hour), "window": BROKEN_HOUR},
        {"value": auc(country), "rows": len(country), "group": {"country": "BR"}},
    ]
    assert next(iter(json.loads(out)["metrics"])) == "roc_auc"


def test_what_each_check_reaches(cli, log):
    assert not cli(f"{AUC},recall --average none --by country --by device {HOURS} --save s").status
    brazil = {"country": "BR"}
    wanted = {
        "each country:roc_auc>=0.7": (4, [(brazil, None)]),
        "each device:roc_auc>=0.7": (2, []),
        "each window:roc_auc>=0.7": (12, [(None, BROKEN_HOUR)]),
        "latest:roc_auc>=0.7": (1, []),
        "latest:roc_auc>=0.99": (1, [(None, LAST_HOUR)]),
        "roc_auc[BR]>=0.7": (1, [(brazil, None)]),
        "roc_auc[Country=US]>=0.7": (1, []),
        "roc_auc[window=2024-03-01 05:00]>=0.7": (1, [(None, BROKEN_HOUR)]),
        "each:roc_auc[US]>=0.7": (12, [({"country": "US"}, BROKEN_HOUR)]),
        "latest:roc_auc[BR]>=0.9": (1, [(brazil, LAST_HOUR)]),
        "each country:latest:roc_auc>=0.8": (4, [(brazil, LAST_HOUR)]),
        "recall[0][country=BR]>=0.9": (1, []),
        "each:rows>=1500": (18, [(brazil, None)]),
        "late==0": (1, []),
        "skipped<1": (1, []),
    }
    flags = " ".join(f"--check '{text}'" for text in wanted)
    found = {
        x["check"]: (x["tested"], [(y.get("group"), y.get("window")) for y in x["failures"]])
        for x in json.loads(cli(f"show s {flags} --format json").out)["checks"]
    }
    assert found == wanted


def test_small_slices_are_spared_but_something_must_be_tested(cli, log):
    assert not cli(f"{AUC} --by country --save s").status
    (check,) = cli("show s --check each:roc_auc>=0.7 --min-rows 2000 --format json").json["checks"]
    assert (check["tested"], check["spared"]) == (3, 1)
    for flags, words in {
        "each:roc_auc>=0 --min-rows 100000": "nothing is left to test",
        "roc_auc[BR]>=0 --min-rows 2000": "nothing is left to test",
        "roc_auc[Peru]>=0": "has no 'Peru'",
        "each:rows>=2000 --min-rows 2000": "country=BR",
    }.items():
        status, _, err = cli(f"show s --check {flags}")
        assert status == 1 and words in err


def test_the_latest_window_may_have_just_begun(cli):
    Path("log.csv").write_text("x,t\n" + "5,0\n" * 3 + "1,1\n" * 3 + "9,2\n")
    command = "replay log.csv --values x --time t --window 1 --check latest:mean<2"
    assert "9 in the window 2" in cli(command).err
    assert cli(f"{command} --min-rows 2").status == 0
    Path("log.csv").write_text("x,t\n" + "1,0\n" * 3 + "1,1\n1,2\n1,0\nnone,2\n")
    assert "nothing is left to test" in cli(f"{command} --min-rows 2 --skip-bad-rows").err
    err = cli(f"{command} --keep 2 --skip-bad-rows --check late==0 --check skipped==0").err
    assert "late==0, but the value is 1\n" in err and "skipped==0, but the value is 1\n" in err


@pytest.mark.parametrize(("size", "step", "start"), [(4, 1, 6), (4, 2, 6), (5, 2, 6), (5, 3, 6)])
def test_the_latest_of_sliding_windows_is_the_longest_with_the_newest_rows(cli, size, step, start):
    Path("log.csv").write_text("x,t\n" + "".join(f"{9 * (5 < t < 9)},{t}\n" for t in range(10)))
    command = f"replay log.csv --values x --time t --window {size} --step {step}"
    assert f"6.75 in the window {start} (4 rows)" in cli(f"{command} --check latest:mean<5").err


def test_a_check_names_a_key_as_the_log_writes_it(cli):
    Path("log.csv").write_text("x,new,n,zip\n1,True,1.0,01\n3,False,2.0,1\n")
    command = "replay log.csv --values x --by new --by n --by zip"
    for key in ("new=True", "true", "n=1.0", "n=1", "zip=01"):
        assert cli(f"{command} --check mean[{key}]==1").status == 0


def test_a_name_with_two_meanings_is_refused(cli, log):
    cli(f"{LOG} --save old.sm")
    command = f"{LOG} --baseline old.sm --metrics ks=ks_statistic --by device"
    assert "another name" in cli(f"{command} --check ks<0.1").err
    assert "drift ks" in cli(command).out


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--check each:roc_auc>0", "needs --by or --time"),
        ("--by country --check latest:roc_auc>0", "needs --time"),
        ("--by country --check 'each shop:roc_auc>0'", "write each with country"),
        ("--by country --check each:skipped==0", "whole log"),
        ("--by country --check 'each country:each window:roc_auc>0'", "write each once"),
        ("--by country --check roc_auc[country=BR][country=US]>0.7", "named twice"),
        ("--check every:roc_auc>0", "write --check in quotes"),
        ("--check roc_auc>nan", "write --check in quotes"),
        ("--check roc_auc.difference>0", "needs --against"),
        ("--check roc_auc.low>0", "needs --interval"),
        ("--check psi<1", "needs --baseline"),
        ("--worst 3", "need slices"),
        ("--lead nothing", "one of roc_auc"),
        ("--lead roc_curve", "no single number"),
        ("--by country --by country", "given twice"),
        ("--against old --against old", "given twice"),
        ("--cut age=30,18", "ascending edges"),
        ("--cut country=1", "line 2, column 'country'"),
    ],
)
def test_refusals(cli, log, flags, words):
    assert words in cli(f"{AUC} {flags}").error


def test_breakdowns_from_one_pass_survive_merging_and_resuming(cli, log):
    flags = f"--by country --by device --by device,age --cut age=18,30.5 {HOURS} --format json"
    log[:9000].to_csv("log.csv")
    assert not cli(f"{AUC} {flags} --save a.sm --checkpoint at").status
    log[9000:].to_csv("b.csv")
    assert not cli(f"{AUC.replace('log.csv', 'b.csv')} {flags} --save b.sm").status
    log.to_csv("log.csv")
    names = ["under 18", "18 to under 30.5", "30.5 and over"]
    log["age"] = pd.cut(log.age, [0, 18, 30.5, 99], right=False, labels=names)
    for command in ("merge a.sm b.sm --format json", f"{AUC} {flags} --checkpoint at"):
        result = cli(command).json
        assert (result["rows"], result["metrics"]["roc_auc"]) == (len(log), auc(log))
        for part, by in zip(
            result["breakdowns"], ("country", "device", ["device", "age"]), strict=True
        ):
            expected = {key: auc(x) for key, x in log.groupby(by)}
            assert list(areas(part["groups"]).items()) == list(expected.items())
        web = log[log.device == "web"]
        for part, rows in ((result, log), (result["breakdowns"][1]["groups"][1], web)):
            hours = [auc(x) for _, x in rows.groupby(rows["at"].dt.hour)]
            assert [x["metrics"]["roc_auc"] for x in part["windows"]] == hours
    assert not cli(f"{AUC} --by country --by device --checkpoint two").status
    assert "options have changed" in cli(f"{AUC} --by country,device --checkpoint two").error


def test_breakdowns_in_tables_and_csv(cli, log):
    command = f"{AUC} --by country --by device {HOURS}"
    headings = [x.split()[:2] for x in cli(command).out.splitlines() if x.endswith("roc_auc")]
    singly = [[name, "rows"] for name in ("country", "device", "window")]
    assert headings == [*singly, ["country", "window"], ["device", "window"]]
    rows = pd.read_csv(io.StringIO(cli(f"{command} --format csv").out))
    (value,) = rows.query("scope == 'group' and by == 'device' and device == 'ios'").value
    assert value == auc(log[log.device == "ios"]) and len(rows) == 1 + 12 + 6 + 6 * 12


def test_keys_of_one_breakdown_turn_out_to_be_text(cli):
    Path("a.csv").write_text("x,tier,shop,size\n1,1,7,0,5\n3,2,8,\n".replace("0,5", "0.5"))
    Path("b.csv").write_text("x,tier,shop,size\n5,1,7,2\n6,2,web,1e3\n")
    options = "--values x --metrics mean --by tier --by shop --cut size=1 --format json"
    for name in "ab":
        assert not cli(f"replay {name}.csv {options} --save {name}.sm").status
    for command in ("merge a.sm b.sm --format json", f"replay a.csv b.csv {options}"):
        parts = cli(command).json["breakdowns"]
        assert [{x["key"]: x["metrics"]["mean"] for x in y["groups"]} for y in parts] == [
            {1: 3, 2: 4.5},
            {"7": 3, "8": 3, "web": 6},
            {"under 1": 1, "1 and over": 5.5, None: 3},
        ]


def test_the_worst_slices(cli, log):
    def keys(flags):
        return [x["key"] for x in cli(f"{LOG} --by country {flags} --format json").json["groups"]]

    losses = {key: sk.log_loss(x.click, x.p) for key, x in log.groupby("country")}
    assert keys("--sort log_loss") == sorted(losses, key=losses.get, reverse=True)
    assert keys("--worst 1") == ["BR"] != keys("--worst 1 --min-rows 2000")
    assert keys("--sort rows --worst 2") == ["US", "FR"]
    assert keys("--lead log_loss --worst 2") == keys("--sort log_loss")[:2]
    out = cli(f"{LOG} --by country --lead specificity --sort roc_auc --worst 1").out
    assert out.index("specificity") < out.index("roc_auc") and "BR" in out and "DE" not in out


def test_several_models_by_name(cli, log):
    command = f"{AUC} --by device --resamples 40"
    both = cli(f"{command} --against old --against best --save s --format json").json
    for name in ("old", "best"):
        alone = cli(f"{command} --against {name} --format json").json
        assert both["comparisons"][name]["roc_auc"]["against"] == auc(log, name)
        for ours, theirs in ((both, alone), (both["groups"][1], alone["groups"][1])):
            assert ours["comparisons"][name] == theirs["comparison"]
    assert cli("show s --check each:roc_auc.low[against=old]>0").status == 0
    status, out, err = cli("show s --check roc_auc.difference>0")
    assert status == 1 and "against best" in err and "against old" not in err
    assert "roc_auc vs old" in out and "roc_auc vs best" in out
    rows = csv.DictReader(io.StringIO(cli("show s --format csv").out))
    assert [x["against_column"] for x in rows] == ["old", "best"] * 3
    log.loc[7, "best"] = np.nan
    log.to_csv("log.csv")
    assert "line 9, column 'best'" in cli(f"{command} --against old --against best").error


def test_the_page_has_every_breakdown_and_comparison(cli, log):
    pytest.importorskip("matplotlib")
    flags = "--by country --by device --against old --against best --resamples 20"
    assert not cli(f"{AUC} {flags} --report page.html").status
    page = Path("page.html").read_text()
    assert page.count('<section id="slices') == 4 and page.count('<dl class="cards">') == 2
    assert all(f"<bdi>{word}</bdi>" in page for word in ("BR", "ios", "old", "best"))


@pytest.mark.parametrize("truth", ["", "--true click"])
def test_drift_of_scores_in_each_slice_and_window(cli, log, truth):
    (old := clicks(1, 9000).assign(p=lambda x: x.p * np.where(x.country == "DE", 0.5, 1))).to_csv(
        "old.csv"
    )
    assert not cli(
        f"replay old.csv {truth} --score p --by device --by country --save old.sm"
    ).status
    command = f"replay log.csv --score p --by country {HOURS} --baseline old.sm"
    result = cli(f"{command} --format json").json
    assert result["drift"] == of_numbers(old.p, log.p)
    hour = log["at"].dt.hour == 5
    assert result["windows"][5]["drift"] == of_numbers(old.p, log.p[hour])
    for group in result["groups"]:
        was, now = old.p[old.country == group["key"]], log.country == group["key"]
        assert group["drift"] == of_numbers(was, log.p[now])
        assert group["windows"][5]["drift"] == of_numbers(was, log.p[now & hour])
    status, out, err = cli(f"{command} --check psi<0.2 --check each:psi<0.2 --sort ks")
    assert status == 1 and err.count("\n") == 1 and "country=DE" in err and "wasserstein" in out
    assert "\nks," in cli("replay log.csv --score p --baseline old.sm --format csv").out
    assert (
        "against all its rows" in cli("replay log.csv --score p --cut age=30 --baseline old.sm").err
    )


@pytest.mark.parametrize("truth", ["", "--true y"])
def test_drift_of_values_and_classes(cli, truth):
    random = np.random.default_rng(0)
    old, new = (
        pd.DataFrame({"y": random.random(500), "p": random.gamma(2, scale, 500)})
        for scale in (1, 1.3)
    )
    for kind in ("values", "classes", "numbered"):
        if kind == "classes":
            old, new = (x.map(lambda v: "abcd"[min(int(2 * v), 3)]) for x in (old, new))
        if kind == "numbered":
            old, new = (x.map("abcd".index) for x in (old, new))
        old.to_csv("old.csv"), new.to_csv("new.csv")
        task = "--task classification" * (kind == "numbered")
        assert not cli(f"replay old.csv {truth} --pred p {task} --save old.sm").status
        expected = (of_numbers if kind == "values" else of_classes)(old.p, new.p)
        for flags in ("", f"--true y {task}"):
            command = f"replay new.csv --pred p {flags} --baseline old.sm --format json"
            assert cli(f"{command} --save new.sm").json["drift"] == expected
        assert cli("show new.sm --baseline old.sm --format json").json["drift"] == expected
        assert " and " not in cli("show new.sm --format json").json["settled"]["task"]
    assert "--task" in cli("replay new.csv --pred p").error
    assert "baseline keeps predicted" in cli("replay new.csv --score p --baseline old.sm").error


def test_columns_of_scores_are_paired_by_name(cli):
    random = np.random.default_rng(0)
    old, new = (
        pd.DataFrame(random.dirichlet(x, 400), columns=["p_a", "p_b", "p_c"]).assign(
            y=[*"abca"] * 100
        )
        for x in ([1, 2, 9], [1, 3, 9])
    )
    old.to_csv("old.csv"), new.to_csv("new.csv")
    assert not cli("replay old.csv --true y --score p_c,p_a,p_b --save old.sm").status
    found = cli("replay new.csv --score p_a,p_b,p_c --baseline old.sm --format json").json
    widest = max(stats.ks_2samp(old[x], new[x]).statistic for x in ("p_a", "p_b", "p_c"))
    assert found["drift"]["ks"] == approx(widest)
    assert "same columns" in cli("replay new.csv --score p_a --baseline old.sm").error


def test_the_logits_of_labels_each_stand_alone(cli):
    random = np.random.default_rng(0)
    was, now = random.normal(size=(2, 500, 3))
    for name, logits in (("was.csv", was), ("now.csv", now)):
        flags = pd.DataFrame((random.logistic(size=was.shape) < logits) * 1, columns=[*"abc"])
        flags.join(pd.DataFrame(logits, columns=[*"xyz"])).to_csv(name, index=False)
    expected = max(map(stats.wasserstein_distance, was.T, now.T))
    for first in ("--true a,b,c", "--task multilabel"):
        assert not cli(f"replay was.csv {first} --logit x,y,z --save was.sm").status
        for second in ("--true a,b,c", ""):
            out = cli(f"replay now.csv {second} --logit x,y,z --baseline was.sm --format json").out
            assert json.loads(out)["drift"]["wasserstein"] == approx(expected)


def test_logits_on_unlike_scales_are_refused(cli):
    Path("log.csv").write_text("y,a,b\n0,0.5,0.1\n1,0.2,0.9\n")
    cli("replay log.csv --logit a,b --save softmax.sm")
    for flags in ("--logit b", "--logit a,b --task multilabel"):
        assert "share a softmax" in cli(f"replay log.csv {flags} --baseline softmax.sm").err


def test_a_ranking_serves_as_a_baseline(cli):
    Path("log.csv").write_text("q,y,s,t\n1,0,-2,1\n1,1,3,4\n2,1,5,6\n2,0,0,7\n")
    command = "replay log.csv --true y --query q"
    assert not cli(f"{command} --score s --save was.sm").err
    found = json.loads(cli(f"{command} --score t --baseline was.sm --format json").out)
    assert found["drift"]["ks"] == approx(stats.ks_2samp([-2, 3, 5, 0], [1, 4, 6, 7]).statistic)


@pytest.mark.parametrize(
    ("name", "text", "flags"),
    [
        ("log.csv", "q,y,s\n1,0,-inf\n1,1,3\n2,1,inf\n2,0,0\n", "--query q"),
        ("log.jsonl", '{"y":[1,0,0],"s":[1,2,3]}\n{"y":[0,1],"s":[5,-2]}\n', "--task ranking"),
    ],
)
def test_saving_refuses_no_further_row(cli, name, text, flags):
    Path(name).write_text(text)
    command = f"replay {name} --true y --score s {flags}"
    assert cli(f"{command} --save state.sm") == cli(command) and not cli(command).status


def test_a_class_that_is_ruled_out_has_no_probability():
    logits = [[-np.inf, 0, 0], [0, -np.inf, 0]]
    most = sm.PredictionQuantile(1.0, of="y_logit")
    assert most.update(logits).compute() == approx([0.5] * 3)
    with pytest.raises(ValueError, match="some logit must be finite"):
        most.update([[-np.inf] * 3])


def test_keys_of_a_baseline_from_0_3_0_are_spelt_anew(cli):
    sm.Grouped(sm.Quantile()).update([1, 2], group=["True", "False"]).save("old.sm")
    Path("log.csv").write_text("x,new\n1,True\n2,False\n")
    assert not cli("replay log.csv --values x --by new --baseline old.sm --check each:ks==0").status


def test_a_baseline_without_a_distribution_is_refused(cli, log):
    assert not cli(f"{LOG} --metrics log_loss --save s").status
    assert "prediction_quantile" in cli(f"{LOG} --baseline s").error


def test_a_live_log_tells_each_change_at_once(start):
    Path("live.csv").write_text("x,shop,tier\n1,a,1\n")
    flags = "--values x --metrics mean --by shop --by tier --check each:mean<5 --format json"
    process = start(f"replay live.csv {flags} --follow", block=1 << 16)
    assert "check passed: each:mean<5" in process.stderr.readline()
    for rows, words in (("7,b,1\n", "7 for shop=b"), ("0,b,1\n", "passed"), ("9,c,1\n", "shop=c")):
        with Path("live.csv").open("a") as file:
            file.write(rows)
        assert words in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    out, _ = process.communicate()
    assert process.returncode == 1
    assert [json.loads(x)["checks"][0]["passed"] for x in out.splitlines()[:3]] == [
        True,
        False,
        True,
    ]
