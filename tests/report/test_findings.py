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


def claims(metric, **options):
    return [text for tone, text in findings(metric, **options) if tone == "bad"]


def spread(values, group, **columns):
    return sm.Grouped(sm.Quantile()).update(values, group=group, **columns)


def test_chance_in_the_baseline_or_in_weights_is_no_drift():
    random, group = np.random.default_rng(0), np.arange(40_000) % 40
    one, other = random.normal(size=(2, len(group)))
    kept = (group >= 20) | (np.arange(len(group)) < 800)
    assert not claims(spread(one, group), baseline=spread(other[kept], group[kept]))
    weights = random.lognormal(0, 2, len(group))
    assert not claims(spread(one, group, sample_weight=weights), baseline=spread(other, group))
    moved = spread(one + 2 * (group == 7), group, sample_weight=weights**0.25)
    assert "in group 7" in claims(moved, baseline=spread(other, group))[0]


def test_groups_that_always_differed_have_not_drifted_and_those_that_swapped_have():
    group = np.arange(4000) % 2
    noise = np.random.default_rng(0).normal(size=len(group))
    now = spread(noise + 2 * group, group)
    unknown, whole = findings(now, baseline=now.pooled())
    assert "by group is not known" in unknown[1] and "as a whole have not drifted" in whole[1]
    ((_, text),) = findings(now, baseline=spread(noise + 2 * (1 - group), group))
    assert "drifted in 2 of the 2 slices" in text
    new = findings(now, baseline=spread(noise[group == 0], group[group == 0]))
    assert ("plain", "The baseline has no rows of group 1. It has 2,000 rows.") in new


def scored(random, rows=30_000):
    clicked = random.random(rows) < 0.1
    return clicked, special.expit(random.normal(size=rows) + 1.5 * clicked - 2)


def test_a_broken_slice_with_nearly_all_rows_is_named():
    clicked, score = scored(random := np.random.default_rng(0))
    group = (random.random(len(score)) < 0.985) * 1
    broken = np.where(group, random.permutation(score), score)
    assert named(sm.Grouped(sm.ROCAUC()).update(clicked, broken, group=group))[1] == [1]
    assert named(sm.Grouped(sm.ROCAUC()).update(clicked, score, group=group))[1] == []


def test_a_slice_without_a_value_is_not_called_healthy():
    (clicked, score), group = scored(np.random.default_rng(0)), np.arange(30_000) % 3
    lacking, rest = findings(
        sm.Grouped(sm.ROCAUC()).update(clicked * (group > 0), score, group=group)
    )
    assert lacking[1] == "There is no roc_auc in group 0. It has 10,000 rows."
    assert "None of the 2 slices" in rest[1]


def test_neither_a_worse_slice_nor_a_wild_row_hides_a_broken_slice():
    group = np.arange(12_000) % 6
    errors = np.random.default_rng(0).normal(size=len(group)) * np.where(group == 2, 5, 1)
    members = sm.Collection({"rmse": sm.RMSE(), "mae": sm.MAE()} | companions(sm.RMSE()))
    for factor, expected in (
        (np.where(group == 1, 100, 1), ("rmse", [1, 2])),
        (np.where(np.arange(len(group)), 1, 500 / errors[0]), ("mae", [2])),
    ):
        metric = sm.Grouped(members).update(errors * factor, 0 * errors, group=group)
        assert named(metric) == expected


def test_a_large_slice_is_not_worse_where_small_ones_flatter_a_metric():
    clicked, score = scored(random := np.random.default_rng(0))
    group = np.where(random.random(len(score)) < 0.4, 0, random.integers(1, 200, len(score)))
    ks = sm.Grouped(sm.Bootstrap(sm.KSStatistic())).update(clicked, score, group=group)
    truth, other = random.integers(0, 50, (2, len(score)))
    clusters = np.where(clicked, other, truth)
    information = sm.Grouped(sm.NormalizedMutualInfo()).update(truth, clusters, group=group)
    assert named(ks)[1] == named(information)[1] == []


def test_the_slices_of_a_comparison_by_units_are_tested():
    log = clicks(1)
    metric = sm.Grouped(sm.Compare(sm.ROCAUC())).update(
        log.click, log.p, against=log.old, group=log.country, unit=log.index // 4
    )
    assert named(metric) == ("roc_auc", ["BR"])


def test_the_heading_counts_the_rows_of_the_windows_that_are_kept():
    findings(sm.Windowed(sm.Mean(), 10, keep=2).update(range(50), time=range(50)))
    page = Path("out.html").read_text("utf-8")
    assert 'id="rows" value="20"' in page and "30 more are in windows that were not kept" in page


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
