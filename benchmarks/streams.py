"""Seeded streams of batches, and ways to feed them to each library in its own array type."""

import functools

import numpy as np
import torch
from scipy.special import expit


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


def torch_peer(make):
    """The same for torcheval and torchmetrics, which take the prediction first."""

    def run(data):
        metric = make()
        for y, p in data.tensors:
            metric.update(p, y)
        result = metric.compute()
        return result.item() if torch.is_tensor(result) and result.numel() == 1 else result

    return run


def whole(function, **options):
    """A peer that needs all rows at once, which it is given at no cost."""

    def run(data):
        result = function(*data.whole, **options)
        return float(result) if np.isscalar(result) else result

    return run
