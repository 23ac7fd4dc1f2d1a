"""Wherever Ctrl-C comes, it is a KeyboardInterrupt, and each row counts once or not at all."""

import numpy as np
import pytest

import streammetrics as sm
from streammetrics.testing import assert_close
from tests.interrupts import interrupted_everywhere

SCORES, LABELS = np.linspace(0, 1, 140_000), np.arange(140_000) % 2
POINTS = SCORES[:99], LABELS[:99]
CASES = [
    (sm.ConfusionMatrix(), (LABELS[:5000], LABELS[1:5001])),
    (sm.ROCAUC(), (LABELS[:99], SCORES[:99])),
    (sm.ROCAUC(), (LABELS, SCORES)),
    (sm.ResidualDensity(max_cells=64), (LABELS[:40_000], SCORES[:40_000])),
    (sm.Collection([sm.DaviesBouldin(), sm.DunnIndex()]), POINTS),
]


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize(("metric", "batch"), CASES, ids=lambda x: getattr(x, "name", ""))
def test_updates_and_reads(metric, batch, grouped):
    empty, keys = (sm.Grouped(metric), {"group": 1}) if grouped else (metric, {})

    def use():
        held.update(*batch, **keys)
        return held.overall() if grouped else held.compute()

    held = empty.copy()
    use()
    expected, held = held.compute(), empty.copy()
    for _ in interrupted_everywhere(use, step=2):
        if held.rows:
            assert held.rows == len(batch[0])
            assert_close(held.compute(), expected)
        held = empty.copy()
