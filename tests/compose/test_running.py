"""The last few updates."""

import numpy as np
import pytest
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.testing import assert_close


@pytest.mark.parametrize("seed", range(4))
def test_any_history(seed):
    random, batches = np.random.default_rng(seed), []
    metric = sm.Running(sm.Collection([sm.MAE(), sm.MaxError()]), batches=1 + 2 * seed)
    for _ in range(120):
        batch = random.normal(size=(2, random.integers(0, 5)))
        metric.update(*batch)
        batches += [batch] * bool(batch.size)
        if (action := random.integers(20)) == 0:
            with pytest.raises(sm.InputError):
                metric.update([1.0], [np.nan])
        elif action == 1:
            metric = sm.from_bytes(metric.to_bytes())
        elif action == 2:
            metric = metric.copy()
        elif action < 7 and batches:
            y, p = np.hstack(batches[-1 - 2 * seed :])
            expected = {"mae": sk.mean_absolute_error(y, p), "max_error": sk.max_error(y, p)}
            assert_close((metric.compute(), metric.scalars()), (expected, expected))
            assert metric.rows == len(y)


def filled(*values):
    metric = sm.Running(sm.Mean(), batches=3)
    for value in values:
        metric.update(value)
    return metric


def test_a_merge_pairs_updates_from_the_newest():
    long, short = filled(99, 99, 99, 1, 2, 3), filled(10, 20)
    saved = long.to_bytes(), short.to_bytes()
    for merged in (long + short, short + long, sum([filled(), long, filled(), short])):
        assert merged.compute() == 36 / 5
        assert merged.update(4).compute() == 39 / 5
        assert merged.update(5).compute() == 32 / 4
    assert (long.to_bytes(), short.to_bytes()) == saved


def test_a_call_gives_its_own_value_and_a_reset_forgets():
    metric = filled(1, 2, 3)
    assert (metric(7), metric.compute()) == (7, 4)
    assert metric.reset().update(5).compute() == 5


def test_around_groups():
    metric = sm.Running(sm.Grouped(sm.Mean()), batches=2)
    for values, group in [([9], ["a"]), ([1, 2], ["b", "c"]), ([5], ["b"])]:
        metric.update(values, group=group)
    assert (metric.compute(), metric.overall()) == ({"b": 3, "c": 2}, 8 / 3)
    assert metric["b"].update(7).compute() == 6


def test_refusals():
    with pytest.raises(ValueError, match="outermost"):
        sm.Grouped(filled())
    with pytest.raises(ValueError, match="keep="):
        sm.Running(sm.Windowed(sm.Mean(), 5))
    with pytest.raises(ValueError, match="batches"):
        filled().merge(sm.Running(sm.Mean(), batches=4))
