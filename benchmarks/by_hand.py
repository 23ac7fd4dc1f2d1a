"""What a skilled user would write in a few lines, with no checks, in the data's own precision."""

import numpy as np
import torch

from benchmarks.streams import mean_of, pair_counts, sum_of


def _squares(gaps):
    return gaps.view(-1).dot(gaps.view(-1))


def _spread(p, y):
    return torch.stack([_squares(y - p), y.sum(), _squares(y)]).double()


def _moments(p, y):
    return torch.stack([y.sum(), p.sum(), y.dot(y), p.dot(p), y.dot(p)]).double()


def _pearson(sums, rows):
    y, p, yy, pp, yp = (sums / rows).tolist()
    return (yp - y * p) / np.sqrt((yy - y * y) * (pp - p * p))


def _macro_f1(table):
    sizes = table.sum(0) + table.sum(1)
    return np.mean(2 * table.diagonal()[sizes > 0] / sizes[sizes > 0])


def _adjusted_rand(table):
    both, truth, guess, pairs = (
        np.sum(x * (x - 1.0)) for x in (table, table.sum(1), table.sum(0), table.sum())
    )
    return (both - truth * guess / pairs) / ((truth + guess) / 2 - truth * guess / pairs)


MSE = {"torch": mean_of(lambda p, y: _squares(p - y) / y.numel())}
MAE = {"torch": mean_of(lambda p, y: (p - y).abs_().mean())}
R2 = {"torch": sum_of(_spread, lambda x, rows: float(1 - x[0] / (x[2] - x[1] ** 2 / rows)))}
PEARSON = {"torch": sum_of(_moments, _pearson)}
LOG_LOSS = {"torch": mean_of(lambda p, y: -(p + y - 1).abs_().log_().sum() / len(y))}
ACCURACY = {
    "NumPy": lambda data: np.mean([np.count_nonzero(y == p) / len(y) for y, p in data.arrays]),
    "torch": mean_of(lambda p, y: (y == p).count_nonzero() / len(y)),
}
F1 = {"NumPy": pair_counts(10, _macro_f1)}
CONFUSIONS = {"NumPy": pair_counts(10, np.asarray)}
ADJUSTED_RAND = {"NumPy": pair_counts(10, _adjusted_rand)}
