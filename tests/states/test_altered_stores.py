"""An altered state of scores, geometry or density is refused on loading, or else it works."""

import warnings

import numpy as np
import pytest
from scipy.special import softmax

import streammetrics as sm
from tests.states.fuzz import not_refused

_random = np.random.default_rng(0)
Y, P = np.arange(300) % 3, softmax(_random.normal(size=(300, 3)), 1)
FLAGS = (_random.random((300, 3)) < 0.5).astype(int)
CLASSES, LABELS = {"y_true": Y, "y_score": P}, {"y_true": FLAGS, "y_score": P}
POINTS, VALUES = {"X": P, "y_pred": Y}, {"y_true": P[:, 0], "y_pred": P[:, 1]}


EACH = pytest.mark.parametrize(
    ("metric", "columns"),
    [
        (sm.D2Brier(), CLASSES),
        (sm.HingeLoss(), CLASSES),
        (sm.TopKAccuracy(), CLASSES),
        (sm.ExpectedCalibrationError(norm="max"), CLASSES),
        (sm.BrierScore(multilabel=True), LABELS),
        (sm.F1(multilabel=True, average=None), LABELS),
        (sm.F1(multilabel=True, average="samples"), LABELS),
        (sm.Accuracy(multilabel=True), LABELS),
        (sm.NDCG(), LABELS),
        (sm.NDCG(2), LABELS | {"query": np.arange(300)}),
        (sm.LabelRankingAveragePrecision(), LABELS),
        (sm.CalinskiHarabasz(), POINTS),
        (sm.Silhouette(), POINTS),
        (sm.DaviesBouldin(max_points=100), POINTS),
        (sm.DunnIndex(max_points=100), POINTS),
        (sm.ResidualDensity(max_cells=64), VALUES),
    ],
    ids=lambda x: getattr(x, "name", ""),
)


@EACH
@pytest.mark.parametrize("grouped", [False, True])
def test_what_loads_works(metric, columns, grouped):
    columns = columns | ({"group": np.arange(300) % 2} if grouped else {})
    whole = (sm.Grouped(metric) if grouped else metric.copy()).update(**columns)
    for loaded in not_refused(whole.to_bytes(), "statistics"):
        with warnings.catch_warnings(action="ignore", category=sm.UndefinedMetricWarning):
            loaded.compute()
            (whole + loaded).update(**columns).compute()


@EACH
def test_states_with_empty_and_dropped_slots_are_not_refused(metric, columns):
    windows = sm.Grouped(sm.Windowed(metric, size=50, keep=2))
    resamples = sm.Grouped(sm.Bootstrap(metric))
    for rows in np.array_split(np.arange(300), 7):
        batch = {role: column[rows] for role, column in columns.items()}
        batch |= {
            "group": np.where(rows == 299, 9, rows % 4),
            "sample_weight": rows % 5,
        }
        windows.update(**batch, time=rows)
        resamples.update(**batch)
    for whole in (windows, resamples, windows[1], resamples[9], metric):
        assert sm.from_bytes(whole.to_bytes()).rows == whole.rows
