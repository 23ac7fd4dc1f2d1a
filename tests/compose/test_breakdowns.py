"""Several breakdowns or comparisons in one state give what each gives alone."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import streammetrics as sm


def table(seed, size=600):
    random = np.random.default_rng(seed)
    rows = pd.DataFrame(random.random((size, 5)), columns=["y", "p", "old", "new", "age"])
    return rows.assign(shop=random.choice([*"abc"], size), tier=random.integers(0, 2, size))


@pytest.mark.parametrize("seed", range(5))
def test_any_batches_and_merges(seed):
    rows, by = table(seed), ["shop", ["tier", "age"], "tier"]
    template = sm.Grouped(sm.Windowed(sm.MAE(), 200, 100), by=by, edges={"age": [0.5]})
    shards = [template.copy(), template.copy()]
    for k, part in rows.groupby(np.random.default_rng(seed).integers(0, 9, len(rows))):
        shards[k % 2].update(part.y, part.p, group=part, time=part.index)
    total = sm.from_bytes(sum(shards).to_bytes())
    errors = (rows.y - rows.p).abs()
    rows["age"] = np.where(rows.age < 0.5, "under 0.5", "0.5 and over")
    assert (total.rows, total.overall()) == (600, approx(errors.mean()))
    assert total.pooled("group").compute()[100] == approx(errors[100:300].mean())
    for name, columns in zip(total.compute(), by, strict=True):
        expected = errors.groupby(rows.groupby(columns).ngroup()).mean()
        expected = dict(zip(rows.groupby(columns).size().index, expected, strict=True))
        assert total.pooled("window").compute()[name] == approx(expected)
        assert total[name].compute() == total.compute()[name]
    assert (
        total["tier,age"][1, "under 0.5"].rows
        >= ((rows.tier == 1) & (rows.age == "under 0.5")).sum()
    )
    assert {x["by"] for x in total.tidy()} == {"shop", "tier,age", "tier"}


def test_a_row_counts_in_all_breakdowns_or_in_none():
    metric = sm.Grouped(sm.Mean(), by=["a", "b"], edges={"b": [1]})
    metric.update([1.0], group=[["x"], [0.5]])
    with pytest.raises(ValueError, match="must hold numbers"):
        metric.update([2.0, 3.0], group={"a": ["x", "y"], "b": [2, "many"]})
    with pytest.raises(ValueError, match="no column 'b'"):
        metric.update([2.0], group={"a": ["x"]})
    with pytest.raises(ValueError, match="has 1 column"):
        metric.update([2.0], group=["x"])
    assert metric.compute() == {"a": {"x": 1}, "b": {"under 1": 1}}
    with pytest.raises(ValueError, match="edges is"):
        metric.merge(sm.Grouped(sm.Mean(), by=["a", "b"], edges={"b": [2]}))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_edge_starts_its_range(dtype):
    metric = sm.Grouped(sm.Mean(), edges=[0.7, 2])
    for value, key in enumerate(np.array([-np.inf, 0.7, 1, 2, np.inf, np.nan], dtype)):
        metric.update([value], group=np.array([key]))
    assert metric.compute() == {"under 0.7": 0, "0.7 to under 2": 1.5, "2 and over": 3.5, None: 5}


@pytest.mark.parametrize(
    "options",
    [{"edges": [2, 1]}, {"edges": []}, {"edges": {"a": [1]}}, {"by": []}, {"by": ["a", ["a"]]}],
)
def test_options_without_sense(options):
    with pytest.raises(ValueError, match="edges|by"):
        sm.Grouped(sm.Mean(), **options)


def test_several_models_with_several_breakdowns():
    rows, base = table(0), sm.Bootstrap(sm.MAE(), 30)
    template = sm.Grouped(sm.Compare(base, against=["old", "new"]), by=["shop", "tier"])
    filled = sm.accumulate(template, rows, y_true="y", y_pred="p")
    assert filled.compute() == template(rows.y, rows.p, against=rows, group=rows)
    for by in ("shop", "tier"):
        for name in ("old", "new"):
            alone = sm.Grouped(sm.Compare(base)).update(rows.y, rows.p, rows[name], group=rows[by])
            assert filled.compute()[by][name] == alone.compute() == filled[by][name].compute()
    assert filled.overall()["new"].against == approx((rows.y - rows.new).abs().mean())
    with pytest.raises(ValueError, match="pass a dict with old, new"):
        template.update(rows.y, rows.p, against=rows.old, group=rows)
