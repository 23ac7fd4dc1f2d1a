"""The page names what is broken, and nothing that is only unlucky."""

import re
from html import unescape
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from scipy import special
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.cli.commands import run
from streammetrics.report.chance import verdict
from streammetrics.report.page import companions
from streammetrics.report.slices import Sliced
from tests.cli.test_monitoring import clicks

SLICES = 200


def findings(metric, **options):
    sm.write_report(metric, "out.html", **options)
    items = re.findall(r'<li class="(\w+)"><strong>(.*?)</li>', Path("out.html").read_text("utf-8"))
    return [(tone, unescape(text.replace("</strong>", ""))) for tone, text in items]


def named(metric):
    found = verdict(Sliced(metric))
    return found.name, [piece.key[0] for x in found.breakdowns for piece, _ in x.slices]


def keys(random, rows):
    """Of slices with very unequal sizes, the fourth of which is large."""
    shares = 1 / np.arange(5, 5 + SLICES)
    return random.choice(SLICES, rows, p=shares / shares.sum())


def of_clicks(random, broken):
    """Base rates differ, so that the AUC of all rows is above that of each slice."""
    group = keys(random, 120_000)
    base, (signal, noise) = (
        np.linspace(-4.5, -1, SLICES)[group],
        random.normal(size=(2, len(group))),
    )
    score = special.expit(base + np.where(group == broken, noise, signal))
    clicked = random.logistic(size=len(group)) < base + signal
    return sm.Grouped(sm.Collection([sm.Accuracy(), sm.ROCAUC()])).update(
        clicked, y_score=score, group=group
    )


def of_forecasts(random, broken):
    group = keys(random, 40_000)
    errors = random.standard_t(3, len(group)) * np.where(group == broken, 4, 1)
    members = sm.Collection({"rmse": sm.RMSE()} | companions(sm.RMSE()))
    return sm.Grouped(members).update(100 + errors, np.full(len(group), 100), group=group)


def of_labels(random, broken):
    group = keys(random, 10_000)
    right = random.random(len(group)) < np.where(group == broken, 0.8, 0.97)
    return sm.Grouped(sm.Accuracy()).update(right, np.ones(len(group), bool), group=group)


def of_queries(random, broken):
    group = keys(random, 8000).repeat(10)
    relevance = random.random(len(group)) < 0.2
    score = relevance * np.where(group == broken, -1, 1) + random.normal(size=len(group))
    query = np.arange(len(group)) // 10
    return sm.Grouped(sm.NDCG(5)).update(relevance, score, query=query, group=group)


@pytest.mark.parametrize(
    ("task", "name"),
    [(of_clicks, "roc_auc"), (of_forecasts, "rmse"), (of_labels, "accuracy"), (of_queries, "ndcg")],
)
def test_of_200_slices_only_a_broken_one_is_named(task, name):
    for seed in range(4):
        assert named(task(np.random.default_rng(seed), None)) == (name, [])
    assert named(task(np.random.default_rng(4), 3)) == (name, [3])


def test_the_first_screen_of_a_phone_names_the_country_and_the_hour(visit):
    (log := clicks(0)).to_csv("log.csv", index=False)
    command = "replay log.csv --true click --score p --by country --by device --time at --window 1h"
    options = ["--check", "each:roc_auc>=0.7", "--report", "out.html", "--title", "Clicks"]
    assert run([*command.split(), *options]) == 1
    page = visit("out.html")
    check, country, hour, rest = page.texts("#findings li")
    assert "country BR" in check and "2024-03-01 05:00" in check and "failed" in check
    brazil = log[log.country == "BR"]
    assert f"country BR. Its roc_auc is {sk.roc_auc_score(brazil.click, brazil.p):.4f}" in country
    assert "worse in the window of 2024-03-01 05:00" in hour and "2 slices by device" in rest
    box = page.page.locator("#findings li").nth(2).bounding_box()
    assert box["y"] + box["height"] < 740
    assert page.texts("h1") == ["Clicks"]
    assert page.texts("#period") == ["2024-03-01 00:00 to 2024-03-01 12:00"]
    assert page.numbers(".cards > div")[0][0] == "roc_auc"
    assert page.texts(".flagged th") == ["BR", "2024-03-01 05:00"]
    cells = dict(
        zip(page.texts("#slices thead th"), page.texts("#slices .flagged > *"), strict=True)
    )
    assert float(cells["log_loss"]) == approx(sk.log_loss(brazil.click, brazil.p), rel=1e-3)
    assert len(cells) == 3 + len(page.texts(".cards > div"))


def test_a_page_says_which_model_won():
    log = clicks(1)
    compared = sm.Compare(sm.ROCAUC(), against=["old", "best", "same"])
    compared.update(log.click, log.p, against={"old": log.old, "best": log.best, "same": log.p})
    lost, won, even = findings(compared)
    areas = [f"{sk.roc_auc_score(log.click, log[x]):.4f}" for x in ("p", "old")]
    assert lost[0] == "bad" and "loses to best" in lost[1]
    assert won[0] == "good" and f"beats old. Its roc_auc is {areas[0]} against {areas[1]}" in won[1]
    assert "not clearly better or worse than same" in even[1]
    assert "Difference in" in Path("out.html").read_text("utf-8")


def test_a_page_says_where_predictions_have_drifted():
    random, group = np.random.default_rng(0), np.arange(40_000) % 40

    def state(shift):
        return sm.Grouped(sm.Quantile()).update(random.normal(shift, 1, len(group)), group=group)

    baseline = state(0)
    ((tone, text),) = findings(state(0), baseline=baseline)
    assert tone == "good" and "have not drifted" in text
    ((tone, text),) = findings(state(group == 7), baseline=baseline)
    assert tone == "bad" and "drifted in group 7" in text
    assert "drifted far from the baseline" in findings(state(1), baseline=baseline)[0][1]


def test_weights_need_resamples_and_the_page_says_so():
    random, group = np.random.default_rng(0), np.arange(3000) % 3
    columns = {"y_true": random.normal(size=3000) * (1 + (group == 2)), "y_pred": np.zeros(3000)}
    columns |= {"sample_weight": random.random(3000), "group": group}
    assert "were not tested" in findings(sm.Grouped(sm.MAE()).update(**columns))[0][1]
    assert named(sm.Grouped(sm.Bootstrap(sm.MAE())).update(**columns)) == ("mae", [2])


def test_the_leading_metric_can_be_chosen():
    metric = of_clicks(np.random.default_rng(0), None)
    assert "Its accuracy is" in findings(metric, lead="accuracy")[0][1]
    with pytest.raises(ValueError, match="lead f1 is no single number"):
        findings(metric, lead="f1")
