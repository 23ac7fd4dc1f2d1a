"""Seeded streams of batches, and ways to feed them to each library in its own array type."""

import functools

import numpy as np
import torch
from scipy.special import expit, softmax


class Stream:
    """Columns of shape (batches, rows, ...), as batches of arrays and of tensors, and whole."""

    def __init__(self, *columns):
        self.arrays = list(zip(*columns, strict=True))
        self.tensors = [tuple(map(torch.from_numpy, batch)) for batch in self.arrays]
        self.whole = [column.reshape(-1, *column.shape[2:]) for column in columns]


def stream(make):
    """Turn `make(random, shape, ...)` into `Contest.data` that equal arguments share."""

    @functools.cache
    def data(batches, rows, *args):
        return lambda: Stream(*make(np.random.default_rng(0), (batches, rows), *args))

    return data


@stream
def values(random, shape, dtype=np.float32):
    y = random.standard_normal(shape, dtype)
    return y, y + random.standard_normal(shape, dtype) / 2


@stream
def labels(random, shape, classes):
    y = random.integers(0, classes, shape)
    return y, np.where(random.random(shape) < 0.7, y, random.integers(0, classes, shape))


@stream
def scores(random, shape, label_type=np.int64):
    p = expit(2 * random.standard_normal(shape, np.float32))
    return (random.random(shape) < p).astype(label_type), p


@stream
def logits(random, shape, classes):
    y, z = random.integers(0, classes, shape), random.standard_normal((*shape, classes), np.float32)
    np.put_along_axis(z, y[..., None], 3 + 2 * random.standard_normal((*shape, 1)), axis=-1)
    return y, z


@stream
def amounts(random, shape):
    y = random.standard_gamma(2, shape, np.float32) + 0.1
    return y, y * np.exp(random.standard_normal(shape, np.float32) / 4)


@stream
def outputs(random, shape, width):
    y = random.standard_normal((*shape, width), np.float32)
    return y, y + random.standard_normal(y.shape, np.float32) / 2


@stream
def probabilities(random, shape, classes):
    y, z = random.integers(0, classes, shape), random.standard_normal((*shape, classes), np.float32)
    np.put_along_axis(z, y[..., None], 2 + random.standard_normal((*shape, 1)), axis=-1)
    return y, softmax(z, axis=-1)


@stream
def tags(random, shape, width):
    p = expit(2 * random.standard_normal((*shape, width), np.float32) - 1)
    return (random.random(p.shape, np.float32) < p).astype(np.int64), p


@stream
def points(random, shape, features=8):
    y = random.integers(0, 10, shape)
    centres = 10 * random.standard_normal((10, features), np.float32)
    return random.standard_normal((*shape, features), np.float32) + centres[y], y


@stream
def ensembles(random, shape, members):
    y = random.standard_normal(shape, np.float32)
    return y, np.sort(y[..., None] + random.standard_normal((*shape, members), np.float32))


@stream
def forecasts(random, shape):
    y, errors, naive = random.standard_normal((3, *shape), np.float32)
    return y, y + errors / 2, naive


@stream
def intervals(random, shape):
    y, centre = random.standard_normal((2, *shape), np.float32)
    return y, centre - 2, centre + 2


@stream
def distributions(random, shape, width):
    return softmax(random.standard_normal((2, *shape, width), np.float32), axis=-1)


@stream
def sentences(random, shape, tokens=25):
    y = random.choice(5, (*shape, tokens), p=[0.8, 0.05, 0.05, 0.05, 0.05])
    return y, np.where(random.random(y.shape) < 0.95, y, random.integers(0, 5, y.shape))


def ours(make, role=None, kind="arrays"):
    """Update by batch, then compute. `role` names the second column."""

    def run(data):
        metric = make()
        if role:
            for y, p in getattr(data, kind):
                metric.update(y, **{role: p})
        else:
            for y, p in getattr(data, kind):
                metric.update(y, p)
        return metric.compute()

    return run


def _name_of(function):
    while isinstance(function, functools.partial):
        function = function.func
    own = getattr(function, "__module__", "").startswith("benchmarks")
    return None if own else function.__name__


def torch_peer(make):
    """The same for torcheval and torchmetrics, which take the prediction first."""

    def run(data):
        metric = make()
        for y, p in data.tensors:
            metric.update(p, y)
        result = metric.compute()
        return result.item() if torch.is_tensor(result) and result.numel() == 1 else result

    run.label = _name_of(make)
    return run


def peer(kind, *args, **options):
    """A class of torcheval or torchmetrics, with its checks off."""
    if kind.__module__.startswith("torchmetrics.classification"):
        options["validate_args"] = False
    return torch_peer(functools.partial(kind, *args, **options))


def mean_of(loss):
    """A bare torch formula, averaged over the batches."""

    def run(data):
        return float(np.mean([float(loss(p, y)) for y, p in data.tensors]))

    run.label = _name_of(loss)
    return run


def sum_of(terms, finish):
    """A few lines of torch: sums over each batch, and a formula of those and the count of rows."""

    def run(data):
        sums = sum(terms(*reversed(batch)) for batch in data.tensors)
        return finish(sums, len(data.whole[0]))

    return run


def pair_counts(classes, finish):
    """A few lines of NumPy: a formula of the table of true against predicted classes."""

    def run(data):
        counts = sum(np.bincount(y * classes + p, minlength=classes**2) for y, p in data.arrays)
        return finish(counts.reshape(classes, classes))

    run.label = "bincount"
    return run


def whole(function, **options):
    """A peer that needs all rows at once, which it is given at no cost."""

    def run(data):
        result = function(*data.whole, **options)
        return float(result) if np.isscalar(result) else result

    run.takes_batches, run.label = False, _name_of(function)
    return run
