"""Each family of metrics beside its fastest peer."""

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
    values,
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

test_labels = contests(
    race(
        "MCC, 10 classes",
        labels(*LARGE, 10),
        sm.MCC,
        torchmetrics=peer(tc.MulticlassMatthewsCorrCoef, 10),
    ),
    race(
        "Quadratic kappa",
        labels(*LARGE, 10),
        partial(sm.CohenKappa, weights="quadratic"),
        torchmetrics=peer(tc.MulticlassCohenKappa, 10, weights="quadratic"),
    ),
    race(
        "Normalized mutual information",
        labels(*LARGE, 10),
        sm.NormalizedMutualInfo,
        sklearn=whole(sk.normalized_mutual_info_score),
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
        "NDCG, 10 items",
        tags(2, 20_000, 10),
        sm.NDCG,
        batches=2,
        sklearn=whole(sk.ndcg_score, ignore_ties=True),
    ),
    race(
        "Label ranking loss, 10 labels",
        tags(2, 20_000, 10),
        sm.LabelRankingLoss,
        batches=2,
        torchmetrics=peer(tc.MultilabelRankingLoss, 10),
    ),
)

test_scores = contests(
    race(
        "F1 from one score",
        scores(*LARGE),
        sm.F1,
        role="y_score",
        torcheval=peer(te.BinaryF1Score),
        torchmetrics=peer(tc.BinaryF1Score),
    ),
    race(
        "Brier score",
        scores(*LARGE),
        sm.BrierScore,
        torch=mean_of(lambda p, y: functional.mse_loss(p, y.float())),
    ),
    race(
        "Calibration error",
        scores(*LARGE),
        sm.ExpectedCalibrationError,
        torchmetrics=peer(tc.BinaryCalibrationError, 10),
        rtol=None,  # The peer sums in float32, which is far off at these rows.
    ),
    race(
        "Top-5 from 4096 x 1000 logits",
        logits(*WIDE),
        partial(sm.TopKAccuracy, 5),
        target=3,
        torcheval=peer(te.MulticlassAccuracy, k=5),
    ),
    race(
        "Accuracy from 4096 x 1000 logits, by class",
        logits(*WIDE),
        sm.Accuracy,
        target=3,
        torcheval=peer(te.MulticlassAccuracy),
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
        "Hinge loss, 10 classes",
        probabilities(*TALL),  # The peer would squash any other scores.
        sm.HingeLoss,
        torchmetrics=peer(tc.MulticlassHingeLoss, 10),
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
)

test_values = contests(
    race("MAPE", amounts(*LARGE), sm.MAPE, torchmetrics=peer(tm.MeanAbsolutePercentageError)),
    race("MSLE", amounts(*LARGE), sm.MSLE, torchmetrics=peer(tm.MeanSquaredLogError)),
    *(
        race(
            f"Tweedie deviance, power {power}",
            amounts(*LARGE),
            partial(sm.TweedieDeviance, power),
            torchmetrics=peer(tm.TweedieDevianceScore, power),
        )
        for power in (1.3, 1.5)
    ),
    race(
        "D2 of Poisson deviance",
        amounts(*LARGE),
        partial(sm.D2Tweedie, 1),
        sklearn=whole(sk.d2_tweedie_score, power=1),
    ),
    race("Huber loss", values(*LARGE), sm.HuberLoss, torch=mean_of(functional.huber_loss)),
    race(
        "Largest error",
        values(*LARGE),
        sm.MaxError,
        torch=lambda data: max((y - p).abs_().max().item() for y, p in data.tensors),
    ),
    race(
        "Explained variance",
        values(*LARGE),
        sm.ExplainedVariance,
        torchmetrics=peer(tm.ExplainedVariance),
    ),
    race(
        "Median absolute error",
        values(20, 10**6),
        sm.MedianAbsoluteError,
        batches=20,
        numpy=whole(lambda y, p: np.median(abs(y - p), overwrite_input=True)),
    ),
    race(
        "MSE, 10 outputs",
        outputs(*TALL),
        sm.MSE,
        torcheval=peer(te.MeanSquaredError),
        torchmetrics=peer(tm.MeanSquaredError),
    ),
)
