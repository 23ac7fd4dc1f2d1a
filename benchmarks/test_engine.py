"""Large batches, small batches and flat memory."""

import sys
from functools import partial

import numpy as np
import polars as pl
import river.metrics
import scors
import torch
import torcheval.metrics as te
import torchmetrics as tm
import torchmetrics.classification as tc
from scipy import stats
from sklearn import metrics as sk

import streammetrics as sm
from benchmarks.harness import Contest, contests, run_process
from benchmarks.streams import labels, logits, ours, scores, torch_peer, values, whole

LARGE, SMALL = (20, 10**6), (4000, 256)
macro_f1 = partial(sm.F1, average="macro")


def peers(torcheval=None, torchmetrics=None):
    made = {"torcheval": torcheval, "torchmetrics": torchmetrics}
    return {name: torch_peer(make) for name, make in made.items() if make}


def unchecked(metric, *args, **options):
    return partial(metric, *args, validate_args=False, **options)


def dot(data):
    for y, p in data.arrays:
        np.dot(y, p)


def binary_cross_entropy(data):
    loss = torch.nn.functional.binary_cross_entropy
    return float(np.mean([loss(p, y).item() for y, p in data.tensors]))


def cross_entropy(data):
    loss = torch.nn.functional.cross_entropy
    return float(np.mean([loss(z, y).item() for y, z in data.tensors]))


def polars_spearman(y, p):
    return pl.DataFrame({"y": y, "p": p}).select(pl.corr("y", "p", method="spearman")).item()


MSE_PEERS = peers(te.MeanSquaredError, tm.MeanSquaredError)
F1_PEERS = peers(
    partial(te.MulticlassF1Score, num_classes=10, average="macro"),
    unchecked(tc.MulticlassF1Score, 10),
)
large = partial(Contest, per=LARGE[0])

test_large_batches = contests(
    large("MSE, 10^6 rows", 2.5, values(*LARGE), ours(sm.MSE), MSE_PEERS),
    large("MSE against a dot product", 0.8, values(*LARGE), ours(sm.MSE), {"numpy.dot": dot}),
    large("R2", 4, values(*LARGE), ours(sm.R2), peers(te.R2Score, tm.R2Score)),
    large("Pearson", 15, values(*LARGE), ours(sm.Pearson), peers(None, tm.PearsonCorrCoef)),
    large(
        "Spearman",
        10,
        values(*LARGE),
        ours(sm.Spearman),
        {"Polars": whole(polars_spearman), "SciPy": whole(lambda *x: stats.spearmanr(*x)[0])},
    ),
    large(
        "Kendall",
        10,
        values(*LARGE),
        ours(sm.Kendall),
        {"SciPy": whole(lambda *x: stats.kendalltau(*x)[0])},
    ),
    large("MAE", 2, values(*LARGE), ours(sm.MAE), peers(None, tm.MeanAbsoluteError)),
    large("Macro F1, 10 classes", 4, labels(*LARGE, 10), ours(macro_f1), F1_PEERS),
    large(
        "Confusion matrix, 10 classes",
        2,
        labels(*LARGE, 10),
        ours(sm.ConfusionMatrix),
        peers(
            partial(te.MulticlassConfusionMatrix, 10), unchecked(tc.MulticlassConfusionMatrix, 10)
        ),
    ),
    large(
        "Adjusted Rand index",
        100,
        labels(*LARGE, 10),
        ours(sm.AdjustedRandIndex),
        {"scikit-learn": whole(sk.adjusted_rand_score)},
    ),
    large(
        "Binary log loss",
        15,
        scores(*LARGE, np.float32),
        ours(sm.LogLoss),
        {"torch": binary_cross_entropy},
    ),
    large("ROC AUC", 25, scores(*LARGE, bool), ours(sm.ROCAUC), {"scors": whole(scors.roc_auc)}),
    large(
        "Average precision",
        25,
        scores(*LARGE, bool),
        ours(sm.AveragePrecision),
        {"scors": whole(scors.average_precision)},
    ),
    large(
        "Average precision against binned peers",
        12,
        scores(*LARGE),
        ours(sm.AveragePrecision),
        peers(te.BinaryBinnedAUPRC),
        rtol=0.02,
    ),
    Contest(
        "Top-1 from 4096 x 1000 logits",
        3,
        logits(8, 4096, 1000),
        ours(sm.Accuracy),
        peers(te.MulticlassAccuracy, unchecked(tc.MulticlassAccuracy, 1000, average="micro")),
        per=8,
    ),
    Contest(
        "Log loss from the same logits",
        2,
        logits(8, 4096, 1000),
        ours(sm.LogLoss, "y_logit"),
        {"torch": cross_entropy},
        per=8,
    ),
)

TEN = {
    sm.Accuracy: tc.BinaryAccuracy,
    sm.Precision: tc.BinaryPrecision,
    sm.Recall: tc.BinaryRecall,
    sm.Specificity: tc.BinarySpecificity,
    sm.F1: tc.BinaryF1Score,
    sm.ErrorRate: tc.BinaryHammingDistance,
    sm.ConfusionMatrix: tc.BinaryConfusionMatrix,
    sm.ROCAUC: tc.BinaryAUROC,
    sm.AveragePrecision: tc.BinaryAveragePrecision,
    sm.ROCCurve: tc.BinaryROC,
}


def row_by_row(make, finish):
    def run(rows):
        metric = make()
        for y, p in rows:
            metric.update(y, p)
        return finish(metric)

    return run


small = partial(Contest, per=SMALL[0])

test_small_batches = contests(
    small("MSE, 256 rows", 10, values(*SMALL), ours(sm.MSE), MSE_PEERS),
    small("MSE, 256 rows of tensors", 6, values(*SMALL), ours(sm.MSE, kind="tensors"), MSE_PEERS),
    small("Macro F1, 256 rows", 10, labels(*SMALL, 10), ours(macro_f1), F1_PEERS),
    small(
        "Macro F1, 256 rows of tensors",
        6,
        labels(*SMALL, 10),
        ours(macro_f1, kind="tensors"),
        F1_PEERS,
    ),
    small(
        "Ten binary metrics, 256 rows",
        20,
        scores(*SMALL),
        ours(lambda: sm.Collection([metric() for metric in TEN])),
        peers(None, lambda: tm.MetricCollection([unchecked(metric)() for metric in TEN.values()])),
    ),
    Contest(
        "One scalar row",
        0.2,
        lambda: np.random.default_rng(0).random((200_000, 2)).tolist(),
        row_by_row(sm.MSE, sm.MSE.compute),
        {"river": row_by_row(river.metrics.MSE, river.metrics.MSE.get)},
        per=200_000,
    ),
)


LONG_STREAM = """
import sys, numpy as np, streammetrics as sm
random = np.random.default_rng(0)
report = sm.Collection([sm.F1(), sm.LogLoss(), sm.ROCAUC(), sm.AveragePrecision()])
for _ in range(int(sys.argv[1])):
    p = random.random(10**6)
    report.update(random.random(10**6) < p, p)
print(report.rows, len(report.to_bytes()), *report["roc_auc"].bounds())
"""


def test_memory_is_flat(record_property):
    peaks = []
    for batches in (10, 100, 100, 1000):  # The first runs compile.
        process = run_process(sys.executable, "-c", LONG_STREAM, str(batches))
        rows, size, low, high = map(float, process.output.split())
        peaks.append(process.peak / 2**20)
    record_property(
        "note",
        f"F1, log loss, AUC and average precision: peak {peaks[-2]:.0f} MiB at 10^8 rows, "
        f"{peaks[-1]:.0f} MiB at 10^9; saved state {size / 2**20:.1f} MiB, "
        f"AUC bounds {high - low:.0e} wide.",
    )
    assert rows == 10**9
    assert peaks[-1] < 1.1 * peaks[-2]
