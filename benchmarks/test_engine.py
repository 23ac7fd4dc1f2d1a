"""Large batches, small batches and flat memory."""

import sys
from functools import partial

import numpy as np
import polars as pl
import river.metrics
import scors
import torcheval.metrics as te
import torchmetrics as tm
import torchmetrics.classification as tc
from scipy import stats
from sklearn import metrics as sk
from torch.nn import functional

import streammetrics as sm
from benchmarks import by_hand
from benchmarks.harness import Contest, contests, run_process, then
from benchmarks.streams import (
    labels,
    logits,
    mean_of,
    ours,
    probabilities,
    scores,
    torch_peer,
    values,
    whole,
)

LARGE, RANKED, SMALL = (20, 10**6), (10, 10**6), (4000, 200)
macro_f1 = partial(sm.F1, average="macro")


def peers(torcheval=None, torchmetrics=None):
    made = {"torcheval": torcheval, "torchmetrics": torchmetrics}
    return {name: torch_peer(make) for name, make in made.items() if make}


def unchecked(metric, *args, **options):
    return partial(metric, *args, validate_args=False, **options)


def dot(data):
    for y, p in data.arrays:
        np.dot(y, p)


def true_probability(p, y):
    return -p.gather(1, y[:, None]).log_().mean()


def perplexity(loss):
    return {"torch": then(mean_of(loss), lambda mean, _: np.exp(mean))}


def polars_spearman(y, p):
    return pl.DataFrame({"y": y, "p": p}).select(pl.corr("y", "p", method="spearman")).item()


MSE_PEERS = peers(te.MeanSquaredError, tm.MeanSquaredError)
F1_PEERS = peers(
    partial(te.MulticlassF1Score, num_classes=10, average="macro"),
    unchecked(tc.MulticlassF1Score, 10),
)
DOT = {"numpy.dot": dot}
large = partial(Contest, per=LARGE[0], seconds=0.7)

FLOATS, LOGITS = scores(*LARGE, np.float32), logits(8, 4096, 1000)
TOP_1 = peers(te.MulticlassAccuracy)

test_large_batches = contests(
    large("MSE", 2.5, values(*LARGE), ours(sm.MSE), MSE_PEERS | by_hand.MSE),
    large("MSE against a dot product", 0.9, values(*LARGE), ours(sm.MSE), DOT, rtol=None),
    large("R2", 4, values(*LARGE), ours(sm.R2), peers(te.R2Score, tm.R2Score) | by_hand.R2),
    large(
        "Pearson",
        20,
        values(*LARGE),
        ours(sm.Pearson),
        peers(None, tm.PearsonCorrCoef) | by_hand.PEARSON,
    ),
    large("MAE", 2, values(*LARGE), ours(sm.MAE), peers(None, tm.MeanAbsoluteError) | by_hand.MAE),
    Contest(
        "Spearman", 10, values(*RANKED), ours(sm.Spearman), {"Polars": whole(polars_spearman)}, 10
    ),
    Contest(
        "Kendall",
        10,
        values(*RANKED),
        ours(sm.Kendall),
        {"SciPy": then(whole(stats.kendalltau), lambda result, _: result.statistic)},
        10,
    ),
    large("Macro F1, 10 classes", 4, labels(*LARGE, 10), ours(macro_f1), F1_PEERS | by_hand.F1),
    large(
        "Confusion matrix, 10 classes",
        2,
        labels(*LARGE, 10),
        ours(sm.ConfusionMatrix),
        peers(None, unchecked(tc.MulticlassConfusionMatrix, 10)) | by_hand.CONFUSIONS,
    ),
    large(
        "Adjusted Rand index",
        5,
        labels(*LARGE, 10),
        ours(sm.AdjustedRandIndex),
        {"scikit-learn": whole(sk.adjusted_rand_score)} | by_hand.ADJUSTED_RAND,
    ),
    *(
        large(
            f"Accuracy, {classes:,} classes",
            2,
            labels(*LARGE, classes),
            ours(sm.Accuracy),
            TOP_1 | by_hand.ACCURACY,
        )
        for classes in (10, 100, 50_000)
    ),
    large(
        "Binary log loss",
        3,
        FLOATS,
        ours(sm.LogLoss),
        {"torch.nn": mean_of(functional.binary_cross_entropy)} | by_hand.LOG_LOSS,
    ),
    large(
        "Brier score",
        2,
        FLOATS,
        ours(sm.BrierScore),
        {"torch.nn": mean_of(functional.mse_loss)} | by_hand.MSE,
    ),
    *(
        large(f"{name}, within {error} of the peer's exact value", 40, scores(*LARGE, bool), *pair)
        for name, error, *pair in [
            ("ROC AUC", "1e-6", ours(sm.ROCAUC), {"scors": whole(scors.roc_auc)}),
            (
                "Average precision",
                "1e-5",
                ours(sm.AveragePrecision),
                {"scors": whole(scors.average_precision)},
            ),
        ]
    ),
    Contest(
        "Perplexity, 200,000 x 10 probabilities",
        2,
        probabilities(10, 200_000, 10),
        ours(sm.Perplexity),
        perplexity(true_probability),
        per=10,
    ),
    Contest(
        "Perplexity, 4096 x 1000 logits",
        2,
        LOGITS,
        ours(sm.Perplexity, "y_logit"),
        perplexity(functional.cross_entropy),
        per=8,
    ),
    Contest("Accuracy, 4096 x 1000 logits", 2, LOGITS, ours(sm.Accuracy), TOP_1, per=8),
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


def their_ten():
    return tm.MetricCollection([unchecked(metric)() for metric in TEN.values()])


def single_numbers(results, _):
    return [x for x in results.values() if not isinstance(x, tuple)]


def row_by_row(make, finish):
    def run(rows):
        metric = make()
        for y, p in rows:
            metric.update(y, p)
        return finish(metric)

    return run


small = partial(Contest, per=SMALL[0])

test_small_batches = contests(
    small("MSE, 200 rows", 15, values(*SMALL), ours(sm.MSE), MSE_PEERS),
    small("MSE, 200 rows of tensors", 8, values(*SMALL), ours(sm.MSE, kind="tensors"), MSE_PEERS),
    small("Macro F1, 200 rows", 15, labels(*SMALL, 10), ours(macro_f1), F1_PEERS),
    small(
        "Macro F1, 200 rows of tensors",
        8,
        labels(*SMALL, 10),
        ours(macro_f1, kind="tensors"),
        F1_PEERS,
    ),
    small(
        "Ten binary metrics, 200 rows",
        20,
        scores(*SMALL),
        then(ours(lambda: sm.Collection([metric() for metric in TEN])), single_numbers),
        {"torchmetrics": then(torch_peer(their_ten), single_numbers)},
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
