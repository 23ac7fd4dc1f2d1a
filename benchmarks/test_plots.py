"""Densities, and plots from the state against plots from the rows."""

import functools
import io

from fast_histogram import histogram2d
from matplotlib.figure import Figure
from sklearn.metrics import RocCurveDisplay

import streammetrics as sm
from benchmarks.harness import Contest, contests, then
from benchmarks.streams import scores, values

ROWS = 10**6
VALUES = functools.cache(lambda: values(10, ROWS)().whole)


def density(data):
    metric = sm.PredictionDensity()
    for start in range(0, len(data[0]), ROWS):
        metric.update(*(column[start : start + ROWS] for column in data))
    return metric.compute()


def two_passes(histogram):
    """The peers need the range first."""
    return lambda data: histogram(*data, bins=128, range=[(x.min(), x.max()) for x in data])


@functools.cache
def ranked():
    y, p = scores(2, ROWS)().whole
    return y, p, sm.ROCAUC().update(y, p)


def picture(draw):
    def run(data):
        figure = Figure()
        draw(*data, figure.subplots())
        figure.savefig(io.BytesIO(), format="png")

    return run


test_plots = contests(
    Contest(
        "Density of predictions",
        1,
        VALUES,
        then(density, lambda grid, _: grid.weights.sum()),  # The two grids have other edges.
        {"fast-histogram": then(two_passes(histogram2d), lambda grid, _: grid.sum())},
    ),
    Contest(
        "ROC plot from the state",
        1,
        ranked,
        picture(lambda y, p, metric, ax: sm.plot(metric, ax)),
        {
            "scikit-learn": picture(
                lambda y, p, _, ax: RocCurveDisplay.from_predictions(y, p, ax=ax)
            )
        },
        rtol=None,
    ),
)
