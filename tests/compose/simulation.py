"""Coverage and false alarms, by sampling from populations whose true values are known.

A population is a finite table, so scikit-learn or NumPy gives its exact value. A sample draws its
rows, or its units, with replacement. The replications of a case are the groups of one accumulator.
"""

import warnings
import zlib
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.special import expit
from sklearn import metrics as sk

import streammetrics as sm

ROWS = 200_000
_ROWS_AT_ONCE = 500_000


def zipf(count, power=1.0):
    shares = np.arange(1.0, count + 1) ** -power
    return shares / shares.sum()


# Populations. `shared` is a standard normal effect that the rows of a unit have in common, and
# `noise()` gives each model's own standard normal errors.


def scores(auc, share=0.5, *, mislabelled=0.0, by_unit=False):
    def make(random, shared, noise):
        chance = stats.norm.cdf(shared[::-1]) if by_unit else random.random(len(shared))
        y, gap = chance < share, stats.norm.ppf(auc) * 2**0.5
        looks = y ^ (random.random(len(y)) < mislabelled * y)
        odds = np.log(share / (1 - share))
        return y, lambda: expit(gap * (noise() + gap * (looks - 0.5)) + odds)

    return "y_score", make


def classes(count, right, power=1.0):
    def make(random, shared, noise):
        y = random.choice(count, len(shared), p=zipf(count, power))

        def predict():
            other = random.choice(count, len(y), p=zipf(count, power))
            other = np.where(other == y, (y + 1) % count, other)
            return np.where(noise() < stats.norm.ppf(right), y, other)

        return y, predict

    return "y_pred", make


def errors(shape=lambda x: x):
    def make(random, shared, noise):
        y = 2 * random.normal(size=len(shared))
        return y, lambda: y + shape(noise())

    return "y_pred", make


def values(shape=lambda x: x):
    return "values", lambda random, shared, noise: (None, lambda: shape(noise()))


UNITS = {
    None: lambda random: np.ones(ROWS, int),
    "even": lambda random: np.full(ROWS // 20, 20),
    "zipf": lambda random: 1 + random.choice(300, ROWS // 20, p=zipf(300, 1.5)),
}


class Case(NamedTuple):
    """`size` counts rows, or units if there are any; a pair is (negatives, positives)."""

    title: str
    metric: Any
    oracle: Callable[..., float]
    population: tuple[str, Callable[..., Any]]
    size: Any
    units: str | None = None
    weights: float = 0  # The sigma of lognormal weights.
    alike: float = 0.5  # The share of the variance that a unit's rows have in common.
    against: Any = None  # "equal", or what makes a worse model's predictions from another's.
    ample: bool = False
    scarce: bool = False  # Whether over a tenth of the intervals may be NaN.


class Outcome(NamedTuple):
    """Of the samples that got an interval, the share that covered; and the share that got none."""

    covered: float
    undefined: float
    width: float
    replications: int


@cache
def _population(population, units, weights, alike, against):
    random, (role, make) = np.random.default_rng(0), population
    sizes = UNITS[units](random)

    def shared():
        return random.normal(size=len(sizes)).repeat(sizes)

    def noise():
        own = random.normal(size=sizes.sum())
        mine = alike**0.5 * shared() + (1 - alike) ** 0.5 * own
        return (common + mine) / 2**0.5 if against else mine

    common = random.normal(size=sizes.sum())
    y, predict = make(random, shared()[::-1], noise)
    columns = {role: predict()} | ({} if y is None else {"y_true": y})
    if weights:
        columns["sample_weight"] = random.lognormal(0, weights, sizes.sum())
    if against == "equal":  # Each unit comes twice, with the two models swapped.
        first, second, sizes = columns[role], predict(), np.tile(sizes, 2)
        columns = {name: np.tile(column, 2) for name, column in columns.items()}
        columns |= {role: np.append(first, second), "against": np.append(second, first)}
    elif against:
        columns["against"] = against(predict())
    return columns, sizes


def _truth(case, columns):
    def of(role):
        given = [columns[name] for name in ("y_true", role) if name in columns]
        return case.oracle(*given, **{x: columns[x] for x in columns if x == "sample_weight"})

    if case.against == "equal":
        return 0.0
    return of(case.population[0]) - (of("against") if case.against else 0)


def _samples(case, columns, sizes, count, random):
    if isinstance(case.size, tuple):
        pools = (np.flatnonzero(columns["y_true"] == label) for label in (0, 1))
        chosen = np.hstack(
            [random.choice(pool, (count, n)) for pool, n in zip(pools, case.size, strict=True)]
        )
    else:
        chosen = random.integers(len(sizes), size=(count, case.size))
    lengths, starts = sizes[chosen.ravel()], (np.cumsum(sizes) - sizes)[chosen.ravel()]
    unit = np.arange(chosen.size).repeat(lengths)
    rows = np.arange(len(unit)) + (starts - np.cumsum(lengths) + lengths)[unit]
    batch = {name: column[rows] for name, column in columns.items()}
    batch["group"] = unit // chosen.shape[1]
    return batch | ({"unit": unit + random.integers(2**40)} if case.units else {})


def simulate(case, replications):
    columns, sizes = _population(
        case.population, case.units, case.weights, case.alike, case.against
    )
    random, ends = np.random.default_rng(zlib.crc32(case.title.encode())), []
    step = max(1, int(_ROWS_AT_ONCE / (np.sum(case.size) * sizes.mean())))
    for first in range(0, replications, step):
        metric = sm.Bootstrap(case.metric, seed=first)
        metric = sm.Grouped(sm.Compare(metric) if case.against else metric)
        metric.update(_samples(case, columns, sizes, min(step, replications - first), random))
        with warnings.catch_warnings(action="ignore", category=sm.UndefinedMetricWarning):
            rows = metric.tidy()
        for row in (row for row in rows if not np.isnan(row["low"])):
            assert row["low"] <= row["value"] <= row["high"] > row["low"], row
            assert not case.against or (row["p_value"] < 0.05) != (row["low"] <= 0 <= row["high"])
            ends.append((row["low"], row["high"]))
    if not ends:
        return Outcome(np.nan, 1.0, np.nan, replications)
    (low, high), truth = np.transpose(ends), _truth(case, columns)
    covered = np.mean((low <= truth) & (truth <= high))
    return Outcome(covered, 1 - len(ends) / replications, np.median(high - low), replications)


def _at_half(oracle):
    return lambda y, p, **weights: oracle(y, p >= 0.5, **weights)


def _ks(y, p):
    return stats.ks_2samp(p[y], p[~y], method="asymp").statistic


def _spoilt(labels):
    return np.where(np.arange(len(labels)) % 3, labels, labels[::-1])


def _mean(x, sample_weight=None):
    return np.average(x, weights=sample_weight)


ACCURACY = sm.Accuracy(), sk.accuracy_score
RECALL = sm.Recall(), _at_half(sk.recall_score)
PRECISION = sm.Precision(), _at_half(sk.precision_score)
F1 = sm.F1(), _at_half(sk.f1_score)
MCC = sm.MCC(), _at_half(sk.matthews_corrcoef)
BALANCED = sm.BalancedAccuracy(), _at_half(sk.balanced_accuracy_score)
MACRO = sm.F1(average="macro"), partial(sk.f1_score, average="macro")
KAPPA = sm.CohenKappa(), sk.cohen_kappa_score
ARI = sm.AdjustedRandIndex(), sk.adjusted_rand_score
NMI = sm.NormalizedMutualInfo(), sk.normalized_mutual_info_score
AUC = sm.ROCAUC(), sk.roc_auc_score
AP = sm.AveragePrecision(), sk.average_precision_score
KS = sm.KSStatistic(), _ks
LOG_LOSS = sm.LogLoss(), sk.log_loss
BRIER = sm.BrierScore(), sk.brier_score_loss
MEAN = sm.Mean(), _mean
MEDIAN = sm.Quantile(), np.median
P99 = sm.Quantile(0.99), partial(np.quantile, q=0.99)
MAE = sm.MAE(), sk.mean_absolute_error
MSE = sm.MSE(), sk.mean_squared_error
R2 = sm.R2(), sk.r2_score

FAIR, GOOD, GREAT = scores(0.8), scores(0.95), scores(0.98)
RARE, RARE_GOOD = scores(0.8, 0.01), scores(0.95, 0.05)
SICK = scores(0.85, 0.2, by_unit=True)
TWO, NEAR, TEN = classes(2, 0.8), classes(2, 0.99), classes(10, 0.7)
ZIPF_100, ZIPF_1000, EVEN_1000 = classes(100, 0.7), classes(1000, 0.7), classes(1000, 0.7, 0)
NORMAL, SKEWED, ERRORS = values(), values(np.exp), errors()
HEAVY = errors(lambda x: stats.t.ppf(stats.norm.cdf(x), 5))
EQUAL = {"against": "equal"}

CASES = {
    "Wilson": [
        Case("Accuracy 0.8, 10 rows", *ACCURACY, TWO, 10),
        Case("Accuracy 0.99, 17 rows", *ACCURACY, NEAR, 17),
        Case("Accuracy 0.99, 300 rows", *ACCURACY, NEAR, 300),
        Case("Accuracy 0.8, 100,000 rows", *ACCURACY, TWO, 100_000, ample=True),
        Case("Recall, 1 positive", *RECALL, FAIR, (20, 1)),
        Case("Precision, 200 rows, 5% positive", *PRECISION, RARE_GOOD, 200),
        Case("F1, 200 rows, 5% positive", *F1, RARE_GOOD, 200),
        Case("F1, 2,000 rows", *F1, FAIR, 2000, ample=True),
    ],
    "DeLong": [
        Case("AUC 0.8, 4 positives", *AUC, FAIR, (200, 4), scarce=True),
        Case("AUC 0.8, 5 + 5 rows", *AUC, FAIR, (5, 5)),
        Case("AUC 0.95, 5 positives", *AUC, GOOD, (200, 5)),
        Case("AUC 0.95, 10 positives", *AUC, GOOD, (1000, 10)),
        Case("AUC 0.98, 10 + 10 rows", *AUC, GREAT, (10, 10)),
        Case("AUC 0.98, 100 positives", *AUC, GREAT, (1000, 100)),
        Case(
            "AUC 0.97, 40 positives, 6% mislabelled",
            *AUC,
            scores(0.9999, mislabelled=0.06),
            (200, 40),
        ),
        Case("AUC 0.8, 100 positives", *AUC, FAIR, (1000, 100), ample=True),
        Case("AUC 0.98, 1,000 + 1,000 rows", *AUC, GREAT, (1000, 1000), ample=True),
        Case("AUC 0.8, 100,000 rows, 1% positive", *AUC, RARE, 100_000, ample=True),
    ],
    "Redrawn tables": [
        Case("MCC, 10 rows", *MCC, GOOD, 10),
        Case("MCC, 200 rows, 5% positive", *MCC, RARE_GOOD, 200),
        Case("MCC, 2,000 rows", *MCC, FAIR, 2000, ample=True),
        Case("Balanced accuracy, 100 rows, 5% positive", *BALANCED, RARE_GOOD, 100),
        Case("Kappa 0.98, 50 rows", *KAPPA, NEAR, 50),
        Case("Macro F1, 10 Zipf classes, 30 rows", *MACRO, TEN, 30),
        Case("Macro F1, 10 Zipf classes, 99% right, 100 rows", *MACRO, classes(10, 0.99), 100),
        Case("Macro F1, 10 Zipf classes, 5,000 rows", *MACRO, TEN, 5000, ample=True),
        Case("Macro F1, 100 Zipf classes, 200 rows", *MACRO, ZIPF_100, 200),
        Case("Macro F1, 100 Zipf classes, 2,000 rows", *MACRO, ZIPF_100, 2000),
        Case("Macro F1, 100 Zipf classes, 50,000 rows", *MACRO, ZIPF_100, 50_000, ample=True),
        Case("Macro F1, 1,000 even classes, 5,000 rows", *MACRO, EVEN_1000, 5000),
        Case("Macro F1, 1,000 Zipf classes, 2,000 rows", *MACRO, ZIPF_1000, 2000),
        Case("Macro F1, 1,000 Zipf classes, 20,000 rows", *MACRO, ZIPF_1000, 20_000),
        Case("Average precision, 200 rows, 5% positive", *AP, RARE_GOOD, 200),
        Case("Average precision, 30 rows, AUC 0.98", *AP, GREAT, 30),
        Case("Average precision, 2,000 rows, 1% positive", *AP, RARE, 2000),
        Case("Average precision, 2,000 rows", *AP, FAIR, 2000, ample=True),
        Case("KS statistic, 100 rows", *KS, FAIR, 100),
        Case("KS statistic, 100 rows, near chance", *KS, scores(0.52), 100),
        Case("Adjusted Rand index, 10 classes, 100 rows", *ARI, TEN, 100),
        Case("Normalized mutual information, 10 classes, 100 rows", *NMI, TEN, 100),
        Case("Normalized mutual information, 100 classes, 2,000 rows", *NMI, ZIPF_100, 2000),
    ],
    "Bootstrap of rows": [
        Case("Mean, 3 rows", *MEAN, NORMAL, 3, scarce=True),
        Case("Mean, 5 rows", *MEAN, NORMAL, 5),
        Case("Mean, 30 rows", *MEAN, NORMAL, 30),
        Case("Mean, 2,000 rows", *MEAN, NORMAL, 2000, ample=True),
        Case("Lognormal mean, 10 rows", *MEAN, SKEWED, 10),
        Case("Lognormal mean, 30 rows", *MEAN, SKEWED, 30),
        Case("Lognormal mean, 200 rows", *MEAN, SKEWED, 200),
        Case("MSE, 5 rows", *MSE, ERRORS, 5),
        Case("MSE, 20 rows", *MSE, ERRORS, 20),
        Case("MSE, 20 rows, errors of Student's t(5)", *MSE, HEAVY, 20),
        Case("MSE, 2,000 rows", *MSE, ERRORS, 2000, ample=True),
        Case("Lognormal variance, 100 rows", sm.Variance(), np.var, SKEWED, 100),
        Case(
            "Mean of a lognormal with sigma 2, 100 rows",
            *MEAN,
            values(lambda x: np.exp(2 * x)),
            100,
        ),
        Case("MAE, 100,000 rows", *MAE, ERRORS, 100_000, ample=True),
        Case("R2, 10 rows", *R2, ERRORS, 10),
        Case("R2, 2,000 rows", *R2, ERRORS, 2000, ample=True),
        Case("Median, 10 rows", *MEDIAN, SKEWED, 10),
        Case("Median, 1,000 rows", *MEDIAN, SKEWED, 1000, ample=True),
        Case("99th percentile, 300 rows", *P99, SKEWED, 300),
        Case("Log loss, 20 rows, AUC 0.98", *LOG_LOSS, GREAT, 20),
        Case("Log loss, 200 rows, 1% positive", *LOG_LOSS, RARE, 200),
        Case("Log loss, 2,000 rows", *LOG_LOSS, FAIR, 2000, ample=True),
        Case("Brier score, 100 rows, 1% positive", *BRIER, RARE, 100),
        Case("Weighted mean, 20 rows", *MEAN, NORMAL, 20, weights=1),
        Case("Weighted MAE, 200 rows, very uneven", *MAE, ERRORS, 200, weights=2),
        Case("Weighted accuracy 0.99, 100 rows", *ACCURACY, NEAR, 100, weights=1),
        Case("Weighted accuracy 0.8, 2,000 rows", *ACCURACY, TWO, 2000, weights=1, ample=True),
        Case("Weighted recall, 200 rows, 5% positive", *RECALL, RARE_GOOD, 200, weights=1),
        Case("Weighted AUC 0.95, 15 positives", *AUC, GOOD, (100, 15), weights=1),
        Case("Weighted macro F1, 100 Zipf classes, 2,000 rows", *MACRO, ZIPF_100, 2000, weights=1),
    ],
    "Bootstrap of units": [
        Case("Mean, 5 even units", *MEAN, NORMAL, 5, "even"),
        Case("Mean, 20 Zipf units", *MEAN, NORMAL, 20, "zipf", scarce=True),
        Case("Mean, 100 Zipf units", *MEAN, NORMAL, 100, "zipf"),
        Case("Mean, 300 even units", *MEAN, NORMAL, 300, "even", ample=True),
        Case("MSE, 10 even units", *MSE, ERRORS, 10, "even"),
        Case("Accuracy 0.99, 10 even units", *ACCURACY, NEAR, 10, "even"),
        Case("Accuracy 0.8, 100 Zipf units", *ACCURACY, TWO, 100, "zipf"),
        Case(
            "Accuracy 0.8, 200 units of independent rows",
            *ACCURACY,
            TWO,
            200,
            "even",
            alike=0,
            ample=True,
        ),
        Case("AUC 0.85, 40 units, each of one class", *AUC, SICK, 40, "even"),
        Case("F1, 50 units, 5% positive", *F1, RARE_GOOD, 50, "even"),
    ],
    "Equal models": [
        Case("Accuracy, 3 rows", *ACCURACY, TWO, 3, scarce=True, **EQUAL),
        Case("Accuracy, 30 rows", *ACCURACY, TWO, 30, **EQUAL),
        Case("Accuracy, 2,000 rows", *ACCURACY, TWO, 2000, ample=True, **EQUAL),
        Case("Recall, 1 positive in 200 rows", *RECALL, FAIR, (199, 1), **EQUAL),
        Case("Recall, 2 positives in 200 rows", *RECALL, FAIR, (198, 2), **EQUAL),
        Case("F1, 2 positives in 200 rows", *F1, RARE_GOOD, (198, 2), **EQUAL),
        Case("AUC, 2 positives in 200 rows", *AUC, FAIR, (198, 2), scarce=True, **EQUAL),
        Case("AUC, 5 positives in 200 rows", *AUC, FAIR, (195, 5), **EQUAL),
        Case("AUC, 2,000 rows", *AUC, FAIR, 2000, ample=True, **EQUAL),
        Case("Average precision, 8 positives in 200 rows", *AP, GOOD, (192, 8), **EQUAL),
        Case("Log loss, 2 positives in 200 rows", *LOG_LOSS, RARE, (198, 2), **EQUAL),
        Case("Macro F1, 100 Zipf classes, 2,000 rows", *MACRO, ZIPF_100, 2000, **EQUAL),
        Case("MAE, 5 rows", *MAE, ERRORS, 5, **EQUAL),
        Case("MAE, 2,000 rows", *MAE, ERRORS, 2000, ample=True, **EQUAL),
        Case("Weighted MAE, 200 rows, very uneven", *MAE, ERRORS, 200, weights=2, **EQUAL),
        Case("Mean, 6 even units", *MEAN, NORMAL, 6, "even", **EQUAL),
        Case("Mean, 30 Zipf units", *MEAN, NORMAL, 30, "zipf", scarce=True, **EQUAL),
        Case("Mean, 200 Zipf units", *MEAN, NORMAL, 200, "zipf", **EQUAL),
        Case("Accuracy, 100 Zipf units", *ACCURACY, TWO, 100, "zipf", **EQUAL),
        Case("AUC, 40 units, each of one class", *AUC, SICK, 40, "even", **EQUAL),
    ],
    "Unequal models": [
        Case("MSE against a biased model, 20 rows", *MSE, ERRORS, 20, against=lambda p: p + 1),
        Case("Recall against a cautious model, 30 rows", *RECALL, FAIR, 30, against=np.square),
        Case(
            "Recall against a cautious model, 2,000 rows",
            *RECALL,
            FAIR,
            2000,
            against=np.square,
            ample=True,
        ),
        Case("Macro F1, 1,000 Zipf classes, 2,000 rows", *MACRO, ZIPF_1000, 2000, against=_spoilt),
        Case("AUC against rounded scores, 100 rows", *AUC, GOOD, 100, against=np.round),
    ],
}
