from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.report.page import companions
from tests.oracles import SUBJECTS
from tests.oracles.data import SCORES, VALUES

AWKWARD = [
    "<script>x()</script>",
    "</svg><img src=x>",
    "$5 and $6",
    "{{ 7 * 7 }}",
    "日本語",
    "שלום",
]


def test_users_text_stays_text(visit):
    names = np.resize(AWKWARD, 60)
    metric = sm.Grouped(sm.Collection({AWKWARD[1]: sm.Accuracy(), "m": sm.ConfusionMatrix()}))
    metric.update(names, np.roll(names, 1), group=names)
    sm.write_report(metric, "out.html", title=AWKWARD[0], read=[*AWKWARD, "\udcff"], skipped=3)
    page = visit("out.html")
    assert page.texts("script, img") == []
    assert page.texts("h1") == [page.page.title()] == AWKWARD[:1]
    assert page.texts("#read li") == [*AWKWARD, r"\udcff"]
    assert page.texts("#skipped") == ["3"]
    assert set(page.texts("#slices tbody th")) == set(AWKWARD)
    assert set(AWKWARD[1:]) <= set(page.texts("#slices svg text"))
    assert set(AWKWARD[2:]) <= set(page.texts("[data-plot=confusion] text"))


def test_a_comparison_shows_both_models_and_the_difference(visit):
    y, p = VALUES.values()
    members = {"mae": sm.MAE()} | companions(sm.MAE())
    metric = sm.Compare(sm.Bootstrap(sm.Collection(members), 20)).update(y, p, against=p + 1)
    sm.write_report(metric, "out.html")
    page = visit("out.html")
    model, against = (sk.mean_absolute_error(y, x) for x in (p, p + 1))
    alone = sm.Compare(sm.Bootstrap(sm.MAE(), 20)).update(y, p, against=p + 1).compute()
    expected = {"value": model - against, "model": model, "against": against}
    expected |= {"low": alone.low, "high": alone.high}
    assert page.numbers(".cards > div") == [("mae", pytest.approx(expected))]
    assert page.plots == ["density", "density", "residuals"]


def test_intervals_are_at_the_level_asked_for(visit):
    hits = np.arange(50) % 5 > 0
    metric = sm.Grouped(sm.Accuracy()).update(hits, np.ones(50, bool), group=["a"] * 50)
    sm.write_report(metric, "out.html", level=0.8)
    page, (low, high) = visit("out.html"), stats.binomtest(40, 50).proportion_ci(0.8, "wilson")
    expected = ("accuracy", pytest.approx({"value": 0.8, "low": low, "high": high}))
    assert page.numbers(".cards > div, #slices tbody tr") == [expected] * 2
    assert "80% interval" in page.texts("#slices thead th")


def test_a_huge_state_makes_a_small_page(visit):
    random = np.random.default_rng(0)
    y, group, time = random.integers(0, [[200], [3000], [5000]], (3, 60_000))
    names = np.array([f"{k} {'<long>' * 200}" for k in range(200)], object)
    members = [sm.Accuracy(), sm.F1(average=None), sm.Recall(average=None), sm.ConfusionMatrix()]
    metric = sm.Grouped(sm.Windowed(sm.Collection(members), 1))
    metric.update(names[y], names[y[::-1]], group=group, time=time)
    sm.write_report(metric, "out.html", read=[f"part-{k}" for k in range(100_000)])
    page = visit("out.html")
    assert page.plots == ["slices", "windows", "confusion", "classes"]
    assert page.texts("#read li")[-1] == "and 99,980 more"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "metric",
    [sm.ROCAUC(), sm.Grouped(sm.Windowed(sm.Bootstrap(sm.F1()), "1d")), sm.Compare(sm.R2())],
)
def test_a_page_without_rows_says_so(visit, metric):
    sm.write_report(metric, "out.html")
    page = visit("out.html")
    assert (page.plots, page.texts(".cards .value")) == ([], ["undefined"])


def test_the_same_state_gives_the_same_page_and_stays_as_it_was():
    metric = sm.ROCAUC().update(**SCORES)
    saved = metric.to_bytes()
    sm.write_report(metric, "a.html")
    sm.write_report(sm.from_bytes(saved), Path("b.html"))
    assert Path("a.html").read_bytes() == Path("b.html").read_bytes()
    assert metric.to_bytes() == saved


def test_companions_take_the_rows_of_every_metric_and_change_no_result():
    added = set()
    for subject in {type(x.metric): x for x in reversed(SUBJECTS)}.values():
        scores = subject.columns.get("y_score", subject.columns.get("y_logit", np.zeros(1)))
        extra = companions(subject.metric, subject.columns, scores[0].size)
        report = sm.Collection({"own": subject.metric} | extra).update(**subject.columns)
        subject.agrees(report["own"])
        added |= extra.keys()
    assert len({name for name in added if "@" not in name}) == 7 and "plot:ndcg@1" in added


def test_the_page_can_be_the_first_import(python):
    assert python("-c", "from streammetrics.report.page import companions; print(1)") == "1\n"
