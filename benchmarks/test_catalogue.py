"""Options and class axes, which the sweep of every metric leaves at their defaults."""

from functools import partial

import numpy as np
import scors
import torcheval.metrics as te
import torchmetrics as tm
import torchmetrics.classification as tc
from sklearn import metrics as sk
from torch.nn import functional

import streammetrics as sm
from benchmarks.harness import Contest, contests
from benchmarks.streams import (
    amounts,
    labels,
    logits,
    mean_of,
    ours,
    outputs,
    peer,
    probabilities,
    scores,
    tags,
    whole,
)

LARGE, WIDE, TALL = (6, 10**6), (6, 4096, 1000), (6, 200_000, 10)


def race(name, data, metric, *, role=None, target=2, batches=6, rtol=1e-3, **peers):
    return Contest(name, target, data, ours(metric, role), peers, batches, rtol, seconds=0.3)


def by_class(area):
    def mean(y, p):
        return np.mean([area(y == k, np.ascontiguousarray(p[:, k])) for k in range(p.shape[1])])

    return whole(mean)


def torch_brier(p, y):
    return (p.square().sum() - 2 * p.gather(1, y[:, None]).sum()) / len(y) + 1


ovr = partial(sm.ROCAUC, multi_class="ovr")

test_options = contests(
    race(
        "Quadratic kappa",
        labels(*LARGE, 10),
        partial(sm.CohenKappa, weights="quadratic"),
        torchmetrics=peer(tc.MulticlassCohenKappa, 10, weights="quadratic"),
    ),
    race(
        "Adjusted mutual information, 100 clusters",
        labels(2, 100_000, 100),
        sm.AdjustedMutualInfo,
        batches=2,
        sklearn=whole(sk.adjusted_mutual_info_score),
    ),
    race(
        "Multilabel F1, 10 labels",
        tags(*TALL),
        partial(sm.F1, average="macro", multilabel=True),
        role="y_score",
        torchmetrics=peer(tc.MultilabelF1Score, 10),
    ),
    race(
        "F1 from one score",
        scores(*LARGE),
        sm.F1,
        role="y_score",
        torcheval=peer(te.BinaryF1Score),
        torchmetrics=peer(tc.BinaryF1Score),
    ),
    race(
        "Top-5 from 4096 x 1000 logits",
        logits(*WIDE),
        partial(sm.TopKAccuracy, 5),
        target=3,
        torcheval=peer(te.MulticlassAccuracy, k=5),
    ),
    race(
        "Log loss from logits of 10 classes",
        logits(*TALL),
        sm.LogLoss,
        role="y_logit",
        torch=mean_of(functional.cross_entropy),
    ),
    race(
        "Accuracy from logits of 10 classes",
        logits(*TALL),
        sm.Accuracy,
        torcheval=peer(te.MulticlassAccuracy),
    ),
    race(
        "Brier score, 10 classes", probabilities(*TALL), sm.BrierScore, torch=mean_of(torch_brier)
    ),
    race(
        "ROC AUC, 10 classes",
        probabilities(10, 200_000, 10),
        ovr,
        batches=10,
        scors=by_class(scors.roc_auc),
    ),
    race(
        "ROC AUC, 1000 classes",
        probabilities(12, 4096, 1000),
        ovr,
        batches=12,
        scors=by_class(scors.roc_auc),
    ),
    race(
        "Tweedie deviance, power 1.3",
        amounts(*LARGE),
        partial(sm.TweedieDeviance, 1.3),
        torchmetrics=peer(tm.TweedieDevianceScore, 1.3),
    ),
    race(
        "MSE, 10 outputs",
        outputs(*TALL),
        sm.MSE,
        torcheval=peer(te.MeanSquaredError),
        torchmetrics=peer(tm.MeanSquaredError),
    ),
)
