"""Users' own metrics keep the laws, and the law suite notices those that do not."""

from collections.abc import Sequence

import numpy as np
import pytest
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.metrics.custom import AveragedMetric, MeanLoss
from streammetrics.statistics.histogram import budget
from streammetrics.testing import check_metric
from tests.oracles.data import BINARY, OUTPUTS, VALUES


class PowerError(MeanLoss):
    powers: Sequence[float] = (3,)

    def loss(self, y_true, y_pred):
        return sum(abs(y_true - y_pred) ** power for power in self.powers)


class LogRatio(MeanLoss):
    def loss(self, y_true, y_pred):
        return np.log(y_pred / y_true)


class Centred(MeanLoss):
    def loss(self, y_true, y_pred):
        return abs(y_true - y_true.mean())


class Total(MeanLoss):
    def loss(self, y_true, y_pred):
        return y_true.sum()


class FalseDiscoveryRate(AveragedMetric):
    def ratio(self, counts):
        return counts.fp, counts.tp + counts.fp


@pytest.mark.parametrize("columns", [VALUES, OUTPUTS])
def test_a_loss_keeps_the_laws(columns):
    def oracle(y_true, y_pred, sample_weight=None):
        return np.average(abs(y_true - y_pred) ** 3, axis=0, weights=sample_weight).mean()

    check_metric(PowerError(), columns, oracle, weighted=True)


def test_a_formula_keeps_the_laws():
    check_metric(
        FalseDiscoveryRate(), BINARY, lambda **rows: 1 - sk.precision_score(**rows), weighted=True
    )


def test_a_loss_that_depends_on_its_batch_fails_them():
    with pytest.raises(AssertionError):
        check_metric(Centred(), VALUES, lambda y_true, y_pred: abs(y_true - y_true.mean()).mean())


def test_bounds_must_hold_the_oracle(monkeypatch):
    monkeypatch.setattr(budget, "MAX_BINS", 64)
    columns = {"y_true": BINARY["y_true"], "y_score": VALUES["y_true"]}
    low, high = sm.ROCAUC().update(columns).bounds()
    assert low < high
    check_metric(sm.ROCAUC(), columns, sk.roc_auc_score)
    with pytest.raises(AssertionError):
        check_metric(sm.ROCAUC(), columns, lambda **rows: high + 1e-6)


def test_options_keep_losses_apart_in_groups_and_files():
    both = sm.Collection({"square": PowerError(powers=[2]), "cube": PowerError()})
    grouped = sm.Grouped(both).update([0, 0, 0], [1, 2, 3], group=[7, 8, 8])
    expected = {7: {"square": 1, "cube": 1}, 8: {"square": 6.5, "cube": 17.5}}
    assert sm.from_bytes(grouped.to_bytes()).compute() == expected


def test_a_bad_loss_is_refused_by_the_update_that_has_it():
    metric = LogRatio()
    for _ in range(5):
        metric.update(np.ones(2), np.ones(2))
    with pytest.raises(ValueError, match="row 1: the loss of LogRatio is not finite"):
        metric.update(np.ones(2), np.array([1.0, -1.0]))
    assert (metric.rows, metric.compute()) == (10, 0)
    with pytest.raises(ValueError, match="one value for each row"):
        Total().update([1, 2], [1, 2])
