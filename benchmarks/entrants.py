"""Every metric, with a stream that suits it and the peers that do its work."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scors
import torch
import torcheval.metrics as te
import torchmetrics as tm
import torchmetrics.classification as tc
from fast_histogram import histogram1d, histogram2d
from rapidstats import metrics as rapid
from scipy import stats
from seqeval import metrics as seqeval
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve
from torch.nn import functional

import streammetrics as sm
from benchmarks import by_hand, derived, streams
from benchmarks.harness import then
from benchmarks.streams import mean_of, peer, sum_of, whole
from benchmarks.test_engine import polars_spearman
from benchmarks.test_geometry import chunked_dunn, numpy_inertia


class Entrant(NamedTuple):
    """`source(batches, rows)` gives the data. `shrink` divides the rows of large batches."""

    make: Callable
    source: Callable
    peers: dict[str, Callable]
    shrink: int = 1
    roles: tuple[str, ...] = ()  # Of the columns, if they cannot all come in order.
    part: Callable = lambda result: result  # What of our result the peers must agree with.
    rtol: float = 1e-3

    @property
    def name(self):
        return type(self.make()).__name__


def of(source, *args):
    return lambda batches, rows: source(batches, rows, *args)


@streams.stream
def column(random, shape):
    return (random.standard_normal(shape, np.float32),)


@streams.stream
def predicted(random, shape):
    return (random.integers(0, 10, shape),)


@streams.stream
def misjudged(random, shape):
    """With calibrated scores, the error would be lost in the rounding of a peer's float32 sums."""
    p = random.random(shape, np.float32)
    return (random.random(shape) < p**2).astype(np.int64), p


@streams.stream
def images(random, shape):
    return random.random((2, *shape, 8, 8), np.float32)


def enter(
    source, kind, *, shrink=1, options=None, to=None, roles=(), part=None, rtol=1e-3, **peers
):
    """A metric races the given peers, or else its counterpart in scikit-learn.

    Where peers stop one cheap step short of our result, `to(result, data)` takes that step untimed.
    """
    options = options or {}
    if not peers:
        function = getattr(sk, kind.sklearn[0], None) or getattr(sk.cluster, kind.sklearn[0])
        peers["sklearn"] = whole(function, **options)
    peers = {name: then(run, to) for name, run in peers.items()} if to else peers
    entrant = Entrant(partial(kind, **options), source, peers, shrink, roles, rtol=rtol)
    return entrant._replace(part=part) if part else entrant


def of_column(kind):
    def run(data):
        metric = kind()
        for (values,) in data.tensors:
            metric.update(values)
        return metric.compute()

    run.label = getattr(kind, "func", kind).__name__
    return run


def numpy(formula):
    return {"NumPy": whole(formula)}


def torches(torchmetrics, *args, torcheval=None, **options):
    found = {"torchmetrics": peer(torchmetrics, *args, **options)}
    return found | ({"torcheval": streams.torch_peer(torcheval)} if torcheval else {})


def of_classes(kind, classes=10):
    return partial(kind, num_classes=classes, average="macro")


def residual_histogram(y, p):
    residuals = y - p
    return histogram1d(residuals, 4096, (residuals.min(), residuals.max()))


def value_histogram(y, p):
    return histogram2d(y, p, 128, [(y.min(), y.max()), (p.min(), p.max())])


VALUES, AMOUNTS, SCORES = of(streams.values), of(streams.amounts), of(streams.scores)
FLAGGED, COLUMN, POINTS = of(streams.scores, bool), of(column), of(streams.points)
LABELS, BINARY = of(streams.labels, 10), of(streams.labels, 2)
CHANCES, TAGS = of(streams.probabilities, 10), of(streams.tags, 10)
MACRO = {"average": "macro"}
CURVE = {"torcheval": peer(te.BinaryPrecisionRecallCurve)}
MSE = torches(tm.MeanSquaredError, torcheval=te.MeanSquaredError) | by_hand.MSE
ACCURACY = {"torcheval": peer(te.MulticlassAccuracy)} | by_hand.ACCURACY
F1 = torches(tc.MulticlassF1Score, 10, torcheval=of_classes(te.MulticlassF1Score)) | by_hand.F1
STATS = torches(tc.MulticlassStatScores, 10, average=None)


def on_curve(kind, to, part=None, rtol=2e-3, **options):
    """A metric of the curves, beside torcheval's exact one."""
    return enter(
        SCORES,
        kind,
        shrink=4,
        options=options,
        to=lambda curve, _: to(derived.Curve.of(*curve)),
        part=part,
        rtol=rtol,
        **CURVE,
    )


def complement(result, _):
    return 1 - result


ALPHAS, COSTS = [0.1, 0.5, 0.9], [[0, 1], [20, 0]]
TAG_NAMES = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


def pinballs(p, y):
    errors, alphas = y[:, None] - p, torch.tensor(ALPHAS)
    return torch.maximum(alphas * errors, (alphas - 1) * errors).mean()


def coverage(data):
    covered = width = 0
    for y, low, high in data.tensors:
        covered += ((low <= y) & (y <= high)).count_nonzero()
        width += (high - low).sum()
    return covered / len(data.whole[0]), width / len(data.whole[0])


def mase(data):
    sums = sum(
        torch.stack([(y - p).abs_().sum(), (y - n).abs_().sum()]) for y, p, n in data.tensors
    )
    return float(sums[0] / sums[1])


def totals(p, y):
    return torch.stack([p.sum(), y.sum()]).double()


def lift(y, p):
    return y[np.argpartition(p, -(len(p) // 10))[-(len(p) // 10) :]].mean() / y.mean()


def by_seqeval(function):
    """It is given lists of text at no cost."""

    def run(data):
        if not hasattr(data, "tags"):
            data.tags = [np.take(TAG_NAMES, x).tolist() for x in data.whole]
        return function(*data.tags)

    run.takes_batches = False
    return run


def trades():
    """Metrics of rare events, forecasts, vectors, categories and tags."""
    costs, floats = torch.tensor(COSTS).view(-1), of(streams.scores, np.float32)
    yield enter(floats, sm.NormalizedEntropy, torcheval=peer(te.BinaryNormalizedEntropy))
    yield enter(SCORES, sm.CalibrationRatio, torch=sum_of(totals, lambda x, _: x[0] / x[1]))
    yield enter(SCORES, sm.Lift, **numpy(lift))
    yield on_curve(sm.EER, lambda x: x.fpr[np.argmin(abs(x.fpr + x.tpr - 1))])
    yield on_curve(sm.LogAUC, derived.log_auc)
    yield on_curve(sm.RecallAtFPR, lambda x: x.tpr[x.fpr <= 0.01].max())
    yield on_curve(sm.FPRAtRecall, lambda x: x.fpr[x.tpr >= 0.95].min())
    by_cost = mean_of(lambda p, y: (2 * y + p).bincount(minlength=4) @ costs / len(y))
    yield enter(BINARY, sm.ExpectedCost, options={"costs": COSTS}, torch=by_cost)
    yield enter(BINARY, sm.SelectionRate, torch=mean_of(lambda p, y: p.sum() / len(p)))
    yield enter(of(streams.intervals), sm.IntervalCoverage, torch=coverage)._replace(
        roles=("y_true", "y_lower", "y_upper")
    )
    yield enter(
        of(streams.ensembles, 10),
        sm.CRPS,
        shrink=10,
        **torches(tm.regression.ContinuousRankedProbabilityScore),
    )
    yield enter(of(streams.forecasts), sm.MASE, torch=mase)._replace(
        roles=("y_true", "y_pred", "y_naive")
    )
    yield enter(VALUES, sm.NRMSE, **torches(tm.NormalizedRootMeanSquaredError))
    yield enter(VALUES, sm.RelativeSquaredError, **torches(tm.RelativeSquaredError))
    yield enter(VALUES, sm.LogCoshError, **torches(tm.LogCoshError))
    yield enter(
        VALUES, sm.MinkowskiDistance, options={"p": 2.5}, **torches(tm.MinkowskiDistance, 2.5)
    )
    yield enter(COLUMN, sm.Sum, torcheval=of_column(te.Sum))
    yield enter(COLUMN, sm.Min, torcheval=of_column(te.Min))
    yield enter(COLUMN, sm.Max, torcheval=of_column(te.Max))
    cosines = mean_of(lambda p, y: functional.cosine_similarity(p, y).mean())
    yield enter(of(streams.outputs, 32), sm.CosineSimilarity, shrink=30, torch=cosines)
    for kind in (sm.KLDivergence, sm.JensenShannonDivergence):
        theirs = getattr(tm.regression, kind.torchmetrics)
        yield enter(of(streams.distributions, 32), kind, shrink=30, **torches(theirs))
    for kind, method in [
        (sm.CramersV, "cramer"),
        (sm.TschuprowsT, "tschuprow"),
        (sm.ContingencyCoefficient, "pearson"),
    ]:
        to = partial(derived.association, method=method)
        yield enter(LABELS, kind, to=to, **torches(tc.MulticlassConfusionMatrix, 10))
    for kind, theirs in [
        (sm.EntityF1, seqeval.f1_score),
        (sm.EntityPrecision, seqeval.precision_score),
        (sm.EntityRecall, seqeval.recall_score),
        (sm.EntityReport, partial(seqeval.classification_report, output_dict=True)),
    ]:
        options, peers = {"class_names": TAG_NAMES}, {"seqeval": by_seqeval(theirs)}
        yield enter(of(streams.sentences), kind, shrink=1000, options=options, **peers)


def rankings():
    """A query a row, of ten items. The peers are a few lines of torch."""

    def hits(p, y, k=10):
        return y.gather(1, p.topk(k).indices).float()

    def relevant(y):
        return y.sum(1).clamp(min=1)

    ranks = torch.arange(1, 11)

    def average_precision(p, y):
        found = hits(p, y)
        return ((found.cumsum(1) / ranks * found).sum(1) / relevant(y)).mean()

    def r_precision(p, y):
        return ((hits(p, y) * (ranks <= relevant(y)[:, None])).sum(1) / relevant(y)).mean()

    def pair_areas(p, y):
        found, positives = hits(p, y), y.sum(1)
        both = (positives > 0) & (positives < 10)
        areas = (found.cumsum(1) * (1 - found)).sum(1) / (positives * (10 - positives))
        return torch.stack([areas[both].sum(), both.sum()]).double()

    for kind, k, formula in [
        (sm.MRR, None, lambda p, y: (hits(p, y) / ranks).amax(1).mean()),
        (sm.MAP, None, average_precision),
        (sm.PrecisionAtK, 3, lambda p, y: hits(p, y, 3).mean()),
        (sm.RecallAtK, 3, lambda p, y: (hits(p, y, 3).sum(1) / relevant(y)).mean()),
        (sm.HitRate, 3, lambda p, y: hits(p, y, 3).amax(1).mean()),
    ]:
        yield enter(TAGS, kind, shrink=10, options={"k": k}, torch=mean_of(formula))
    yield enter(TAGS, sm.RPrecision, shrink=10, torch=mean_of(r_precision))
    yield enter(TAGS, sm.GroupAUC, shrink=10, torch=sum_of(pair_areas, lambda x, _: x[0] / x[1]))


# Other options of a metric, which take another path.
VARIANTS = {
    "three quantiles": enter(
        of(streams.ensembles, 3), sm.PinballLoss, options={"alpha": ALPHAS}, torch=mean_of(pinballs)
    ),
    "equal weight": enter(
        SCORES,
        sm.CalibrationCurve,
        options={"strategy": "quantile"},
        sklearn=whole(calibration_curve, strategy="quantile"),
    ),
    "cosine": enter(POINTS, sm.Silhouette, shrink=500, options={"metric": "cosine"}),
}

ENTRANTS = [
    enter(VALUES, sm.MSE, **MSE),
    enter(VALUES, sm.RMSE, to=lambda mean, _: mean**0.5, **MSE),
    enter(VALUES, sm.SSE, to=lambda mean, data: mean * len(data.whole[0]), **MSE),
    enter(VALUES, sm.MAE, **torches(tm.MeanAbsoluteError), **by_hand.MAE),
    enter(VALUES, sm.R2, **torches(tm.R2Score, torcheval=te.R2Score), **by_hand.R2),
    enter(VALUES, sm.AdjustedR2, options={"n_features": 3}, **torches(tm.R2Score, adjusted=3)),
    enter(VALUES, sm.ExplainedVariance, **torches(tm.ExplainedVariance)),
    enter(VALUES, sm.Pearson, **torches(tm.PearsonCorrCoef), **by_hand.PEARSON),
    enter(VALUES, sm.Spearman, Polars=whole(polars_spearman)),
    enter(VALUES, sm.Kendall, SciPy=whole(lambda y, p: stats.kendalltau(y, p).statistic)),
    enter(VALUES, sm.Concordance, **torches(tm.ConcordanceCorrCoef)),
    enter(VALUES, sm.Covariance, **numpy(lambda y, p: np.cov(y, p)[0, 1])),
    enter(VALUES, sm.Bias, torch=mean_of(lambda p, y: (p - y).mean())),
    enter(VALUES, sm.HuberLoss, torch=mean_of(functional.huber_loss)),
    enter(
        VALUES, sm.MaxError, torch=lambda data: max((y - p).abs_().max() for y, p in data.tensors)
    ),
    enter(VALUES, sm.SMAPE, **torches(tm.SymmetricMeanAbsolutePercentageError)),
    enter(VALUES, sm.WAPE, **torches(tm.WeightedMeanAbsolutePercentageError)),
    enter(VALUES, sm.MedianAbsoluteError, **numpy(lambda y, p: np.median(abs(y - p)))),
    *(enter(VALUES, kind) for kind in (sm.PinballLoss, sm.D2AbsoluteError, sm.D2Pinball)),
    *(  # The peer's grid has other edges, so only the totals can agree.
        enter(
            VALUES,
            kind,
            to=lambda grid, _: grid.sum(),
            part=lambda grid: grid.weights.sum(),
            fast_histogram=whole(histogram),
        )
        for kind, histogram in [
            (sm.PredictionDensity, value_histogram),
            (sm.ResidualDensity, residual_histogram),
        ]
    ),
    enter(AMOUNTS, sm.MAPE, **torches(tm.MeanAbsolutePercentageError)),
    enter(AMOUNTS, sm.MSLE, **torches(tm.MeanSquaredLogError)),
    enter(AMOUNTS, sm.RMSLE, to=lambda mean, _: mean**0.5, **torches(tm.MeanSquaredLogError)),
    enter(AMOUNTS, sm.PoissonDeviance, **torches(tm.TweedieDevianceScore, 1)),
    enter(AMOUNTS, sm.GammaDeviance, **torches(tm.TweedieDevianceScore, 2)),
    enter(
        AMOUNTS, sm.TweedieDeviance, options={"power": 1.5}, **torches(tm.TweedieDevianceScore, 1.5)
    ),
    enter(AMOUNTS, sm.D2Tweedie, options={"power": 1}),
    enter(
        COLUMN,
        sm.Mean,
        torcheval=of_column(te.Mean),
        torchmetrics=of_column(partial(tm.MeanMetric, "disable")),
    ),
    enter(COLUMN, sm.Variance, **numpy(np.var)),
    enter(COLUMN, sm.Std, **numpy(np.std)),
    enter(COLUMN, sm.Quantile, options={"q": 0.9}, **numpy(partial(np.quantile, q=0.9))),
    enter(COLUMN, sm.PredictionQuantile, options={"q": 0.9}, **numpy(partial(np.quantile, q=0.9))),
    enter(
        of(predicted),
        sm.ClassShares,
        NumPy=lambda data: sum(np.bincount(x, minlength=10) for (x,) in data.arrays),
        to=lambda counts, _: counts / counts.sum(),
    ),
    enter(LABELS, sm.Accuracy, **ACCURACY),
    *(enter(LABELS, kind, to=complement, **ACCURACY) for kind in (sm.ErrorRate, sm.HammingLoss)),
    enter(LABELS, sm.F1, options=MACRO, **F1),
    enter(LABELS, sm.Dice, options=MACRO, **F1),
    enter(
        of(images),
        sm.PerSample,
        shrink=64,
        options={"metric": sm.MAE()},
        torch=mean_of(lambda p, y: (p - y).abs_().mean((1, 2)).mean()),
    ),
    enter(
        LABELS,
        sm.FalsePositiveRate,
        options=MACRO,
        to=complement,
        **torches(tc.MulticlassSpecificity, 10),
    ),
    *(
        enter(
            LABELS,
            kind,
            options=MACRO,
            **torches(theirs, 10, torcheval=other and of_classes(other)),
        )
        for kind, theirs, other in [
            (sm.Precision, tc.MulticlassPrecision, te.MulticlassPrecision),
            (sm.Recall, tc.MulticlassRecall, te.MulticlassRecall),
            (sm.Sensitivity, tc.MulticlassRecall, te.MulticlassRecall),
            (sm.Specificity, tc.MulticlassSpecificity, None),
            (sm.NPV, tc.MulticlassNegativePredictiveValue, None),
            (sm.Jaccard, tc.MulticlassJaccardIndex, None),
        ]
    ),
    enter(
        LABELS, sm.FBeta, options=MACRO | {"beta": 2}, **torches(tc.MulticlassFBetaScore, 2.0, 10)
    ),
    enter(
        LABELS,
        sm.BalancedAccuracy,
        **torches(tc.MulticlassAccuracy, 10, torcheval=of_classes(te.MulticlassAccuracy)),
    ),
    enter(LABELS, sm.MCC, **torches(tc.MulticlassMatthewsCorrCoef, 10)),
    enter(LABELS, sm.CohenKappa, **torches(tc.MulticlassCohenKappa, 10)),
    enter(
        LABELS,
        sm.ConfusionMatrix,
        **torches(
            tc.MulticlassConfusionMatrix, 10, torcheval=partial(te.MulticlassConfusionMatrix, 10)
        ),
    ),
    enter(LABELS, sm.MultilabelConfusionMatrix, to=lambda x, _: x[:, [2, 1, 3, 0]], **STATS),
    enter(LABELS, sm.PrecisionRecallFScore, to=derived.by_class, **STATS),
    enter(
        LABELS,
        sm.ClassificationReport,
        to=lambda *found: np.transpose(derived.by_class(*found)),
        part=lambda report: [*report.values()][:10],
        **STATS,
    ),
    enter(BINARY, sm.LikelihoodRatios, to=derived.likelihoods, **torches(tc.BinaryStatScores)),
    enter(
        LABELS,
        sm.AdjustedRandIndex,
        shrink=4,
        sklearn=whole(sk.adjusted_rand_score),
        **by_hand.ADJUSTED_RAND,
    ),
    *(
        enter(LABELS, kind, shrink=4)
        for kind in (
            sm.RandIndex,
            sm.MutualInfo,
            sm.NormalizedMutualInfo,
            sm.AdjustedMutualInfo,
            sm.Homogeneity,
            sm.Completeness,
            sm.VMeasure,
            sm.FowlkesMallows,
            sm.PairConfusionMatrix,
            sm.ContingencyMatrix,
        )
    ),
    enter(
        of(streams.scores, np.float32),
        sm.LogLoss,
        **{"torch.nn": mean_of(functional.binary_cross_entropy)} | by_hand.LOG_LOSS,
    ),
    enter(of(streams.scores, np.float32), sm.BrierScore, **by_hand.MSE),
    *(enter(SCORES, kind, shrink=4) for kind in (sm.D2LogLoss, sm.D2Brier)),
    enter(of(misjudged), sm.ExpectedCalibrationError, **torches(tc.BinaryCalibrationError, 10)),
    enter(SCORES, sm.CalibrationCurve, sklearn=whole(calibration_curve)),
    enter(
        CHANCES,
        sm.Perplexity,
        shrink=10,
        to=lambda mean, _: np.exp(mean),
        torch=mean_of(lambda p, y: -p.gather(1, y[:, None]).log().mean()),
    ),
    enter(CHANCES, sm.HingeLoss, shrink=10, **torches(tc.MulticlassHingeLoss, 10)),
    enter(
        CHANCES,
        sm.TopKAccuracy,
        shrink=10,
        options={"k": 3},
        torcheval=peer(te.MulticlassAccuracy, k=3),
    ),
    enter(FLAGGED, sm.ROCAUC, scors=whole(scors.roc_auc), **torches(tc.BinaryAUROC)),
    enter(
        FLAGGED,
        sm.AveragePrecision,
        scors=whole(scors.average_precision),
        **torches(tc.BinaryAveragePrecision),
    ),
    on_curve(sm.ROCCurve, lambda x: x.area, lambda x: sk.auc(x.fpr, x.tpr)),
    on_curve(sm.DETCurve, lambda x: 1 - x.area, lambda x: sk.auc(x.fpr, x.fnr)),
    on_curve(
        sm.ConfusionAtThresholds,
        lambda x: x.area,
        lambda x: sk.auc(x.fps / x.fps[-1], x.tps / x.tps[-1]),
    ),
    on_curve(sm.PRCurve, lambda x: sk.auc(x.tpr, x.precision), lambda x: sk.auc(*x[1::-1])),
    on_curve(sm.BestF1Threshold, lambda x: x.f1.max(), lambda x: x.value),
    on_curve(sm.YoudenThreshold, lambda x: (x.tpr - x.fpr).max(), lambda x: x.value),
    on_curve(sm.MetricAtThresholds, lambda x: x.f1.max(), lambda x: x[0].max(), metric=sm.F1()),
    on_curve(
        sm.ThresholdAtPrecision,
        lambda x: x.tpr[x.precision >= 0.9].max(),
        lambda x: x.value,
        min_precision=0.9,
    ),
    on_curve(
        sm.ThresholdAtRecall,
        lambda x: x.precision[x.tpr >= 0.9].max(),
        lambda x: x.value,
        min_recall=0.9,
    ),
    enter(FLAGGED, sm.KSStatistic, shrink=4, rapidstats=whole(rapid.max_ks)),
    *(
        enter(TAGS, kind, shrink=50, sklearn=whole(getattr(sk, kind.sklearn[0]), ignore_ties=True))
        for kind in (sm.NDCG, sm.DCG)
    ),
    *rankings(),
    enter(TAGS, sm.CoverageError, shrink=50, **torches(tc.MultilabelCoverageError, 10)),
    enter(TAGS, sm.LabelRankingLoss, shrink=50, **torches(tc.MultilabelRankingLoss, 10)),
    enter(
        TAGS,
        sm.LabelRankingAveragePrecision,
        shrink=2000,
        **torches(tc.MultilabelRankingAveragePrecision, 10),
    ),
    enter(POINTS, sm.CalinskiHarabasz, shrink=10),
    enter(POINTS, sm.DaviesBouldin, shrink=50),  # Within its budget of points, where it is exact.
    enter(POINTS, sm.Inertia, shrink=10, **numpy(lambda *data: numpy_inertia(data))),
    *trades(),
    enter(POINTS, sm.Silhouette, shrink=500),
    enter(POINTS, sm.DunnIndex, shrink=500, sklearn=whole(lambda *data: chunked_dunn(data))),
]
