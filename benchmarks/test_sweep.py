"""Inputs that nothing was tuned to, one change at a time from a plain batch."""

import functools
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import scors
import torch
import torcheval.metrics as te
import torchmetrics as tm
import torchmetrics.classification as tc
from sklearn import metrics as sk

import streammetrics as sm
from benchmarks.harness import Contest, contests
from benchmarks.streams import labels, ours, scores, torch_peer, values, whole

SIZES = {32: 2000, 4096: 500, 10**6: 8}
f1 = partial(sm.F1, average="macro")


def f1_peers(classes):
    made = {"torcheval": partial(te.MulticlassF1Score, num_classes=classes, average="macro")}
    if classes <= 100:  # Its table is quadratic in the classes.
        made["torchmetrics"] = partial(tc.MulticlassF1Score, classes, validate_args=False)
    return {name: torch_peer(make) for name, make in made.items()}


MSE = {
    "torcheval": torch_peer(te.MeanSquaredError),
    "torchmetrics": torch_peer(tm.MeanSquaredError),
}
AUC = {"torchmetrics": torch_peer(partial(tc.BinaryAUROC, validate_args=False))}


@functools.cache
def changed(source, change, peers_too=False):
    """The same rows in another form. Peers keep their own form, unless the values change."""

    def data():
        made = source()
        made.arrays = [change(*batch) for batch in made.arrays]
        if peers_too:
            made.tensors = [tuple(map(torch.from_numpy, batch)) for batch in made.arrays]
            made.whole = [np.concatenate(column) for column in zip(*made.arrays, strict=True)]
        return made

    return data


def both(convert):
    return lambda y, p: (convert(y), convert(p))


def in_order(y, p):
    order = np.argsort(p)
    return y[order], p[order]


def weighted(make, ours):
    def run(data):
        metric, weights = make(), np.linspace(0.5, 2, len(data.arrays[0][0]), dtype=np.float32)
        for y, p in data.arrays if ours else data.tensors:
            if ours:
                metric.update(y, p, sample_weight=weights)
            else:
                metric.update(p, y, sample_weight=torch.from_numpy(weights))
        return float(metric.compute())

    return run


def at(rows):
    size, race = (
        (SIZES[rows], rows),
        partial(Contest, target=2, per=SIZES[rows], seconds=0.3, rtol=None),
    )

    def contest(name, data, make, peers):
        return race(f"{name}, {rows:,} rows", data=data, ours=ours(make), peers=peers)

    yield contest("MSE of float64", values(*size, np.float64), sm.MSE, MSE)
    yield contest(
        "MSE, strided", changed(values(*size), both(lambda x: x.repeat(2)[::2]), True), sm.MSE, MSE
    )
    for convert in (pd.Series, pl.Series, pa.array):
        name = convert.__module__.partition(".")[0]
        yield contest(f"MSE from {name}", changed(values(*size), both(convert)), sm.MSE, MSE)
    peer = {"torcheval": weighted(te.MeanSquaredError, False)}
    yield race(
        f"Weighted MSE, {rows:,} rows", data=values(*size), ours=weighted(sm.MSE, True), peers=peer
    )
    for classes in (2, 100, 50_000):
        yield contest(f"F1 of {classes:,} classes", labels(*size, classes), f1, f1_peers(classes))
    narrow = changed(labels(*size, 100), both(lambda x: x.astype(np.int8)))
    yield contest("F1 of int8", narrow, f1, f1_peers(100))
    text = changed(labels(*size, 10), both(np.array(list("abcdefghij")).take))

    def of_text(data):
        return sk.f1_score(*map(np.concatenate, zip(*data.arrays, strict=True)), average="macro")

    yield contest("F1 of text", text, f1, {"scikit-learn": of_text})
    for name, change in {
        "sorted": in_order,
        "tied": lambda y, p: (y, p.round(2)),
        "skewed": lambda y, p: (y, p**20),
    }.items():
        data = changed(scores(*size, bool), change, True)
        yield contest(
            f"AUC of {name} scores", data, sm.ROCAUC, AUC | {"scors": whole(scors.roc_auc)}
        )


test_sweep = contests(*(contest for rows in SIZES for contest in at(rows)))
