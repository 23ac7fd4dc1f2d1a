"""Drift between two streams of scores, from the rows to PSI, KS and Wasserstein."""

import functools

import numpy as np
from scipy import special, stats

import streammetrics as sm
from benchmarks.harness import Contest, contests

ROWS, BATCH = 4 * 10**6, 10**6


@functools.cache
def two_weeks():
    random = np.random.default_rng(0)
    return [special.expit(random.normal(mean, 1.5, ROWS)) for mean in (-4, -3.7)]


def ours(data):
    states = [sm.PredictionQuantile() for _ in data]
    for state, scores in zip(states, data, strict=True):
        for start in range(0, ROWS, BATCH):
            state.update(scores[start : start + BATCH])
    return sum(sm.drift(*states).values())


def psi(counts):
    was, now = (x / x.sum() for x in counts)
    return (now - was) @ np.log(now / was)


def by_scipy(data):
    edges = np.quantile(data[0], np.arange(1, 10) / 10)
    index = psi([np.bincount(edges.searchsorted(x)) for x in data])
    ks = stats.ks_2samp(*data, method="asymp").statistic
    return float(index + ks + stats.wasserstein_distance(*data))


def by_sorting(data):
    """The least that NumPy can do. Its Wasserstein distance needs equally many rows."""
    was, now = map(np.sort, data)
    edges = was[np.arange(1, 10) * ROWS // 10]
    index = psi([np.diff(x.searchsorted(edges), prepend=0, append=ROWS) for x in (was, now)])
    gaps = was.searchsorted(now) - np.arange(ROWS)
    return float(index + np.abs(gaps).max() / ROWS + np.abs(was - now).mean())


test_drift = contests(
    Contest(
        "Drift of 4M scores from 4M", 2, two_weeks, ours, {"SciPy": by_scipy, "NumPy": by_sorting}
    )
)
