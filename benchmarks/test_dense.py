"""The shapes that models give, on the host."""

import numpy as np
import torch
import torchmetrics as tm
import torchmetrics.classification as tc
from scipy import sparse
from sklearn.metrics import f1_score
from torchmetrics.segmentation import DiceScore
from torchmetrics.wrappers import Running

import streammetrics as sm
from benchmarks.harness import Contest, contests

QUICK = {"validate_args": False}
PIXELS, LABELS = (8, 256, 256), (10_000, 100)


def batches(make, count=4):
    def data():
        torch.manual_seed(0)
        return [make() for _ in range(count)]

    return data


def masks(classes, shape=PIXELS, ignored=None, count=4):
    def make():
        truth, noise = torch.randint(classes, (2, *shape))
        guess = torch.where(torch.rand(shape) < 0.8, truth, noise)
        if ignored:
            truth[..., -shape[-1] // 10 :] = ignored
        return truth, guess

    return batches(make, count)


def one_channel():
    truth = torch.randint(2, (8, 1, 256, 256))
    return truth, truth + torch.randn(truth.shape) - 0.5


def holed_labels():
    truth = torch.randint(-1, 2, LABELS)
    return truth, torch.sigmoid(truth + torch.randn(LABELS))


def soft_targets():
    return torch.randn(1000, 1000).softmax(1), torch.randn(1000, 1000)


def sparse_labels():
    truth, noise = (sparse.random_array((20_000, 100_000), density=5e-5, rng=k) > 0 for k in (0, 1))
    return [(truth.tocsr(), (truth + noise).tocsr())]


def ours(make, role="y_pred"):
    def run(data):
        metric = make()
        for truth, guess in data:
            metric.update(truth, **{role: guess})
        return float(metric.compute())

    return run


def theirs(make):
    def run(data):
        metric = make()
        for truth, guess in data:
            metric.update(guess, truth)
        return float(metric.compute())

    return {"torchmetrics": run}


def each_loss(make):
    def run(losses):
        metric = make()
        for loss in losses:
            metric.update(loss)
        return float(metric.compute())

    return run


def by_image(data):
    metric = sm.Grouped(sm.F1(average="macro"))
    for truth, guess in data:
        metric.update(truth, guess, group=np.arange(8) % 4)
    return float(np.mean(list(metric.compute().values())))


def a_metric_for_each_group(data):
    metrics = [tc.MulticlassF1Score(21, **QUICK) for _ in range(4)]
    for truth, guess in data:
        for k, metric in enumerate(metrics):
            metric.update(guess[k::4], truth[k::4])
    return float(np.mean([metric.compute() for metric in metrics]))


def cross_entropy(data):
    return float(sum(torch.nn.functional.cross_entropy(z, y) for y, z in data) / len(data))


def contest(name, data, run, peers):
    return Contest(name, 2, data, run, peers, seconds=0.5)


test_dense = contests(
    contest(
        "Macro F1, mask against mask, 21 classes",
        masks(21),
        ours(lambda: sm.F1(average="macro")),
        theirs(lambda: tc.MulticlassF1Score(21, **QUICK)),
    ),
    contest(
        "Mean IoU of masks, a tenth ignored",
        masks(21, ignored=255),
        ours(lambda: sm.Jaccard(average="macro", ignore_index=255)),
        theirs(lambda: tc.MulticlassJaccardIndex(21, ignore_index=255, **QUICK)),
    ),
    contest(
        "Macro F1 of masks, a group for each image",
        masks(21),
        by_image,
        {"torchmetrics": a_metric_for_each_group},
    ),
    contest(
        "Foreground Dice of each image, 4 classes",
        masks(4),
        ours(lambda: sm.PerSample(sm.Dice(classes=[1, 2, 3]))),
        theirs(lambda: DiceScore(4, False, "macro", input_format="index")),
    ),
    contest(
        "Dice of (8, 1, 256, 256) logits",
        batches(one_channel),
        ours(sm.Dice, "y_logit"),
        theirs(lambda: tc.BinaryF1Score(**QUICK)),
    ),
    contest(
        "Accuracy of (32, 512) token ids, padded",
        masks(50_000, (32, 512), -100, 64),
        ours(lambda: sm.Accuracy(elementwise=True, ignore_index=-100)),
        theirs(lambda: tc.MulticlassAccuracy(50_000, average="micro", ignore_index=-100, **QUICK)),
    ),
    contest(
        "MSE of (8, 3, 256, 256) images",
        batches(lambda: tuple(torch.rand(2, 8, 3, 256, 256))),
        ours(sm.MSE),
        theirs(tm.MeanSquaredError),
    ),
    contest(
        "Macro F1 of 100 labels, a third of the cells ignored",
        batches(holed_labels),
        ours(lambda: sm.F1(average="macro", multilabel=True, ignore_index=-1), "y_score"),
        theirs(lambda: tc.MultilabelF1Score(100, ignore_index=-1, **QUICK)),
    ),
    contest(
        "Micro F1 of sparse matrices, 100,000 labels",
        sparse_labels,
        ours(lambda: sm.F1(average="micro", multilabel=True)),
        {"scikit-learn": lambda data: float(f1_score(*data[0], average="micro"))},
    ),
    contest(
        "Log loss of soft targets, 1,000 classes",
        batches(soft_targets),
        ours(sm.LogLoss, "y_logit"),
        {"torch": cross_entropy},
    ),
    contest(
        "Mean of the last 20 of 1,000 losses",
        batches(lambda: torch.rand(()), 1000),
        each_loss(lambda: sm.Running(sm.Mean(), batches=20)),
        {"torchmetrics": each_loss(lambda: Running(tm.MeanMetric("disable"), 20))},
    ),
)
