"""Measures of ranking by their definitions, averaged over every order of tied items."""

import functools

import numpy as np
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.testing import Subject
from tests.oracles.data import QUERIES, ROWS


def dcg(ranked, gains, k):
    return sum(gain / np.log2(rank + 1) for rank, gain in enumerate(ranked[:k], 1))


def hits(ranked, k):
    return [rank for rank, gain in enumerate(ranked[:k], 1) if gain > 0]


def relevant(gains):
    return sum(gain > 0 for gain in gains)


def precision(ranked, gains, k):
    return len(hits(ranked, k)) / (k or len(ranked) or 1)


def average_precision(ranked, gains, k):
    return sum(n / rank for n, rank in enumerate(hits(ranked, k), 1)) / relevant(gains)


# Of the gains of the retrieved items in order, those of all items, and the cut-off.
DEFINITIONS = {
    sm.DCG: dcg,
    sm.NDCG: lambda ranked, gains, k: dcg(ranked, gains, k) / dcg(sorted(gains)[::-1], gains, k),
    sm.MRR: lambda ranked, gains, k: 1 / min(hits(ranked, k), default=np.inf),
    sm.MAP: average_precision,
    sm.PrecisionAtK: precision,
    sm.RecallAtK: lambda ranked, gains, k: len(hits(ranked, k)) / relevant(gains),
    sm.HitRate: lambda ranked, gains, k: bool(hits(ranked, k)),
    sm.RPrecision: lambda ranked, gains, k: precision(ranked, gains, relevant(gains)),
}


def rankings(ties, k):
    """Each way to fill k ranks, or all, by drawing from one tie after another, with its chance."""
    if not ties or k == 0:
        yield 1.0, ()
        return
    tie, *later = ties
    for gain in set(tie):
        rest = tie[: tie.index(gain)] + tie[tie.index(gain) + 1 :]
        for chance, ranked in rankings([rest] * bool(rest) + later, k and k - 1):
            yield chance * tie.count(gain) / len(tie), (gain, *ranked)


@functools.cache
def of_query(kind, k, gains, scores):
    if kind is sm.GroupAUC:
        return sk.roc_auc_score(np.greater(gains, 0), np.unique(scores, return_inverse=True)[1])
    if kind is not sm.DCG and not relevant(gains):
        return 0.0
    levels = sorted(set(scores) - {-np.inf}, reverse=True)
    ties = [tuple(g for g, s in zip(gains, scores, strict=True) if s == x) for x in levels]
    return sum(chance * DEFINITIONS[kind](x, gains, k) for chance, x in rankings(ties, k))


def by_query(y_true, y_score, query, weights):
    found = {}
    for key, *row in zip(*map(np.ndarray.tolist, (query, y_true, y_score, weights)), strict=True):
        found.setdefault(key, []).append(row)
    return [(y, s, w[0]) for y, s, w in (zip(*rows, strict=True) for rows in found.values())]


def oracle_of(metric):
    def oracle(y_true, y_score, query=None, sample_weight=None):
        weights = np.ones(len(y_true)) if sample_weight is None else sample_weight
        if query is None:
            queries = zip(map(tuple, y_true), map(tuple, y_score), weights, strict=True)
        else:
            queries = by_query(y_true, y_score, query, weights)
        total = mass = 0.0
        for gains, scores, weight in queries:
            if isinstance(metric, sm.GroupAUC):
                rows = len(gains) if metric.weighting == "rows" else 1
                factor = rows * (0 < relevant(gains) < len(gains))
            else:
                factor = metric.empty == "zero" or relevant(gains) > 0
            if factor:
                value = of_query(type(metric), getattr(metric, "k", None), gains, scores)
                total, mass = total + weight * factor * value, mass + weight * factor
        return total / mass if mass else np.nan

    return oracle


_random = np.random.default_rng(19)
_gains = _random.choice([0, 0, 0, 0, 1, 1, 2, 3], ROWS)
_scores = (_gains / 2 + _random.normal(0, 1, ROWS)).round(1)
ITEMS = {
    "y_true": _gains,
    "y_score": np.where(_random.random(ROWS) < 0.1, -np.inf, _scores),
    "query": (_random.random(ROWS) ** 2 * 30).astype(int) * 1009,
}
NAMED = ITEMS | {"query": np.char.add("q", ITEMS["query"].astype(str))}


def like(metric, columns, **options):
    return Subject(metric, columns, oracle_of(metric), weighted=True, **options)


SUBJECTS = [
    like(sm.NDCG(k=3), ITEMS),
    like(sm.DCG(k=2, empty="skip"), ITEMS),
    like(sm.MRR(), NAMED),
    like(sm.MAP(k=4), ITEMS),
    like(sm.PrecisionAtK(k=3), ITEMS),
    like(sm.RecallAtK(k=2, empty="skip"), QUERIES),
    like(sm.HitRate(k=1), ITEMS),
    like(sm.RPrecision(), ITEMS),
    like(sm.GroupAUC(weighting="rows"), ITEMS),
    like(sm.MAP(contiguous=True), QUERIES),
]
