"""Metrics of one's own, as the manual has them."""

import json
import sys
from pathlib import Path

import pandas as pd
import pytest

import streammetrics as sm
from tests.docs.blocks import shop_module

FLAGS = "--metrics lost_revenue --true demand --pred stock --format json"
MORE = """
class Prices(sm.Statistic):
    key = "prices"
    inputs = {"price": sm.Domain()}

    def term(self, price):
        return price

class Takings(LostRevenue):
    def statistics(self):
        return (Prices(),)
"""
COSTS = """
class CostCounts(sm.Statistic):
    key = "costs"
    inputs = {"cost": sm.Domain()}

    def keys(self, cost):
        return cost

class Costs(sm.Metric):
    def statistics(self):
        return (CostCounts(),)

    def formula(self, counts):
        return counts
"""


@pytest.fixture(autouse=True)
def shop(in_scratch_folder):
    Path("shop.py").write_text(shop_module() + MORE)
    Path("a.csv").write_text("demand,stock,cost,price,store\n5.5,4,10,1,x\n2,3,10,1,x\n9,6,2,1,y\n")
    yield
    sys.modules.pop("shop", None)


def test_replay_save_merge_and_show_in_real_processes(start):
    def run(command, status=0):
        out, err = (process := start(command)).communicate()
        assert process.returncode == status, err
        return err if status else json.loads(out)["metrics"]

    replay = f"replay a.csv --import shop {FLAGS} --column price=cost --by store"
    assert run(f"{replay} --save a.sm --checkpoint b.sm") == {"lost_revenue": 21}
    Path("shop.py").write_text(Path("shop.py").read_text() + "open('ran', 'w').close()\n")
    assert "--import MODULE" in run("show a.sm", status=2)
    assert not Path("ran").exists()
    assert run("merge a.sm --import shop --save c.sm --format json") == {"lost_revenue": 21}


def test_groups_checkpoints_and_merges(cli):
    replay = f"replay a.csv --import shop {FLAGS} --by store"
    assert cli(f"{replay} --checkpoint kept").json["metrics"] == {"lost_revenue": 4.5}
    with Path("a.csv").open("a") as file:
        file.write("3,1,7,4,y\n")
    assert cli(f"{replay} --checkpoint kept").json["metrics"] == {"lost_revenue": 12.5}
    assert "--column was not given" in cli(f"{replay} --checkpoint kept --column price=cost").error
    assert cli(f"{replay} --save a.sm").status == 0
    assert cli("merge a.sm kept --import shop --save both.sm").status == 0
    assert cli("show both.sm --import shop --check 'lost_revenue[y]==22'").status == 0
    assert cli(f"{replay} --column price=cost --save b.sm").status == 0
    assert "--column price is price in one and cost" in cli("merge a.sm b.sm --import shop").error


def test_beside_other_metrics_and_alone(cli):
    found = cli(f"replay a.csv --import shop {FLAGS} --metrics mae").json["metrics"]
    assert found == pytest.approx({"lost_revenue": 4.5, "mae": 5.5 / 3})
    alone = "replay a.csv --import shop --metrics takings --column price=cost --format json"
    assert cli(alone).json["metrics"] == {"takings": 22}
    assert "lost_revenue" in cli("metrics --import shop").out
    assert cli("metrics lost_revenue --import shop").out.startswith("lost_revenue(")
    assert "there is no metric" in cli("metrics lost_revenue").error


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--import absent", "No module named 'absent'"),
        ("--import shop.py", "takes a module's name"),
        ("--import broken", "--import broken: ZeroDivisionError"),
        ("--import twin", "two metrics are named mse"),
        ("--column prize=cost", "theirs are price"),
        ("--column y_true=cost", "use --true"),
        ("--column price", "--column price takes the name"),
        ("--column price=cost --column price=cost", "given twice"),
        ("--column price=costs", "did you mean 'cost'"),
        ("--column price=store", "line 2, column 'store' has 'x'"),
    ],
)
def test_mistakes_are_named(cli, flags, message):
    Path("broken.py").write_text("1 / 0")
    Path("twin.py").write_text("import streammetrics as sm\nclass MSE(sm.MSE): pass")
    assert message in cli(f"replay a.csv --import shop {FLAGS} {flags}").error


@pytest.mark.parametrize("read", [str, pd.read_csv])
def test_accumulate(monkeypatch, read):
    monkeypatch.syspath_prepend(Path.cwd())
    from shop import LostRevenue

    roles = {"y_true": "demand", "y_pred": "stock", "group": "store"}
    lost = sm.Grouped(LostRevenue())
    assert sm.accumulate(lost, read("a.csv"), **roles).compute() == {"x": 1.5, "y": 3}
    assert sm.accumulate(lost, read("a.csv"), **roles, price="cost").compute() == {"x": 15, "y": 6}


def test_a_table_of_groups_lines_up_results_with_unlike_keys(cli):
    Path("shop.py").write_text(Path("shop.py").read_text() + COSTS)
    out = cli("replay a.csv --import shop --metrics costs --by store").out
    head, _, x, y = out.splitlines()[-4:]
    assert head.split() == ["store", "rows", "costs.10", "costs.2"]
    assert (x.rindex("2"), y.rindex("1")) == (head.index("0"), head.index("2"))
