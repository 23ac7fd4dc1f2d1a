"""Accuracy and peak memory with thousands of groups, against exact values from all the rows."""

import json
import sys

import numpy as np
import pytest
from sklearn import metrics as sk

from benchmarks.harness import run_process
from benchmarks.many_groups import PERCENTILES, POSITIVES, batches

RUNS = [
    ("alike", 6, 1000),
    ("alike", 6, 20_000),
    ("alike", 6, 50_000),
    ("alike", 15, 20_000),
    ("alike", 60, 5000),
    *((layout, 60, 20_000) for layout in ("alike", "unlike", "Zipf", "adjacent")),
]


def sorted_rows(data, layout, rows, groups):
    """The labels and scores in order of group and score, and where each group starts."""
    words = []
    for batch in batches(data, layout, rows, groups):
        bits = batch.get("y_score", batch.get("values")).view(np.int32).astype(np.int64)
        words.append(batch["group"] << 32 | bits << 1 | batch.get("y_true", False))
    words = np.concatenate(words)
    words.sort()
    scores = (words >> 1 & 0x7FFF_FFFF).astype(np.int32).view(np.float32)
    return (words & 1).astype(bool), scores, words.searchsorted(np.arange(1, groups) << 32)


def exact_areas(y, scores):
    """From ascending scores, since scikit-learn would take minutes over all groups."""
    positives, negatives = scores[y], scores[~y]
    if not len(positives):
        return {"roc_auc": np.nan, "average_precision": 0.0}
    below = negatives.searchsorted(positives, "left") + negatives.searchsorted(positives, "right")
    hits, flagged = (len(x) - x.searchsorted(positives) for x in (positives, scores))
    return {
        "roc_auc": below.mean() / 2 / len(negatives),
        "average_precision": (hits / flagged).mean(),
    }


def exact_quantiles(y, values):
    return {"quantile": np.quantile(values.astype(np.float64), PERCENTILES)}


def test_the_oracle_is_scikit_learns():
    y, scores, starts = sorted_rows("rare", "alike", 10**6, 3)
    y, scores = y[: starts[0]], scores[: starts[0]].round(3)
    expected = sk.roc_auc_score(y, scores), sk.average_precision_score(y, scores)
    assert tuple(exact_areas(y, scores).values()) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("data", [*POSITIVES, "lognormal"])
@pytest.mark.parametrize(("layout", "millions", "groups"), RUNS)
def test_many_groups(record_property, data, layout, millions, groups):
    work = data, layout, millions * 10**6, groups
    process = run_process(sys.executable, "-m", "benchmarks.many_groups", *map(str, work))
    run = json.loads(process.output)
    y, scores, starts = sorted_rows(*work)
    oracle = exact_areas if data in POSITIVES else exact_quantiles
    each = list(map(oracle, np.split(y, starts), np.split(scores, starts)))
    words = np.sort(scores.view(np.uint32) << 1 | y)
    whole = oracle((words & 1).astype(bool), (words >> 1).view(np.float32))
    errors, notes = {}, []
    for name, found in run["found"].items():
        exact, values = np.array([x[name] for x in each]), np.array(found["values"])
        low, high = np.moveaxis(found["bounds"], 1, 0)
        np.testing.assert_allclose(exact, np.clip(exact, low, high), 1e-10)
        assert np.array_equal(np.isnan(exact), np.isnan(values))
        assert found["warned"] == (high - low > 0.01 * values).any()
        overall, least, most = np.array(found["overall"])
        np.testing.assert_allclose(whole[name], np.clip(whole[name], least, most), 1e-10)
        errors[name] = [
            np.nanmax(abs(ours - theirs) / (theirs if name == "quantile" else 1))
            for ours, theirs in ((values, exact), (overall, whole[name]))
        ]
        notes.append(
            f"{name} within {errors[name][0]:.1e} in each group and {errors[name][1]:.1e} overall, "
            f"with bounds up to {np.nanmax((high - low) / np.where(values, values, 1)):.2%} wide"
        )
    record_property(
        "note",
        f"{data}, {millions}M rows in {groups:,} {layout} groups: {run['seconds']:.1f} s, "
        f"{process.peak / 1e6:,.0f} MB; {'; '.join(notes)}",
    )
    limits = {"roc_auc": (1e-3, 1e-6), "average_precision": (1e-2, 1e-5), "quantile": (0.02, 1e-3)}
    assert all(np.less(errors[name], limits[name]).all() for name in errors), notes
    assert process.peak < 1.5e9
