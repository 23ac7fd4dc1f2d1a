"""Our results from those of peers that stop a step short, so that the two can be compared."""

from typing import NamedTuple

import numpy as np
from scipy.stats import contingency


class Curve(NamedTuple):
    """Rates at each threshold, from the highest down."""

    precision: np.ndarray
    tpr: np.ndarray
    fpr: np.ndarray

    @classmethod
    def of(cls, precision, recall, thresholds):
        """From a precision-recall curve."""
        precision, recall = (x.double().numpy()[::-1] for x in (precision, recall))
        false = np.maximum.accumulate(recall / np.maximum(precision, 1e-30) - recall)
        return cls(precision, recall, false / false[-1])

    @property
    def area(self):
        return np.trapezoid(self.tpr, self.fpr)

    @property
    def f1(self):
        return 2 * self.precision * self.tpr / np.maximum(self.precision + self.tpr, 1e-30)


def log_auc(curve):
    return np.interp(np.geomspace(0.001, 0.1, 10_000), curve.fpr, curve.tpr).mean()


def association(table, _, method):
    return contingency.association(table.numpy(), method)


def by_class(counts, _):
    tp, fp, _, fn, support = counts.numpy().T
    return tp / (tp + fp), tp / (tp + fn), 2 * tp / (2 * tp + fp + fn), support


def likelihoods(counts, _):
    tp, fp, tn, fn, _ = counts.tolist()
    return tp / (tp + fn) * (fp + tn) / fp, fn / (tp + fn) * (fp + tn) / tn
