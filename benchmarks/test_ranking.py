"""Ranking by query, from a row for each item."""

import functools
import time
import tracemalloc

import numpy as np
import polars as pl
import pytest

import streammetrics as sm
from benchmarks.harness import Contest, contests

ROWS, BATCHES, ITEMS, K = 10**6, 10, 40, 10


def items(rows, seed=0):
    """Grades from 0 to 3, of which a quarter are relevant, and scores that follow them."""
    random = np.random.default_rng(seed)
    grades = random.choice(4, rows, p=[0.75, 0.13, 0.08, 0.04])
    return grades, grades / 2 + random.normal(size=rows)


@functools.cache
def search_log(order):
    def data():
        grades, scores = items(BATCHES * ROWS)
        ids = (np.arange(len(grades)) + 7) // ITEMS  # Each batch cuts a query in two.
        ids = ids * 0x9E3779B97F4A7C1 if order == "adjacent" else ids  # As hashes, in no order.
        frame = pl.DataFrame({"y": grades, "s": scores, "q": ids})
        frame = frame.sample(fraction=1, shuffle=True, seed=0) if order == "shuffled" else frame
        batches = [[x.to_numpy() for x in part] for part in frame.iter_slices(ROWS)]
        return frame, batches

    return data


def ours(make):
    def run(data):
        metric = make()
        for grades, scores, ids in data[1]:
            metric.update(grades, scores, query=ids)
        result = metric.compute()
        return result["ndcg"] if isinstance(result, dict) else result

    return run


def polars_by_places(data):
    """Twice as fast as `rank` within groups, and as `list.eval` for the discounts."""
    lists = (
        data[0]
        .lazy()
        .group_by("q")
        .agg(
            found=pl.col("y").sort_by("s", descending=True).head(K),
            ideal=pl.col("y").sort(descending=True).head(K),
        )
    )

    def gain(name):
        grades = (pl.col(name).list.get(i, null_on_oob=True) / np.log2(i + 2) for i in range(K))
        return pl.sum_horizontal(grades)

    return lists.select((gain("found") / gain("ideal")).fill_nan(0).mean()).collect().item()


def six_metrics():
    kinds = sm.NDCG, sm.MRR, sm.MAP, sm.PrecisionAtK, sm.RecallAtK, sm.HitRate
    return sm.Collection([kind(K) for kind in kinds])


POLARS = {"Polars": polars_by_places}

test_ranking = contests(
    *(
        Contest(name, target, search_log(order), ours(make), POLARS, BATCHES, 1e-9, 1)
        for name, target, order, make in [
            ("NDCG@10, sorted by query", 6, "sorted", lambda: sm.NDCG(K)),
            ("Six metrics at 10 against NDCG alone, sorted", 2, "sorted", six_metrics),
            ("NDCG@10, adjacent", 6, "adjacent", lambda: sm.NDCG(K)),
            ("NDCG@10, adjacent, contiguous", 6, "adjacent", lambda: sm.NDCG(K, contiguous=True)),
            ("NDCG@10, shuffled", 2, "shuffled", lambda: sm.NDCG(K)),
        ]
    )
)


def _peak(note, metric, batches, ids_of):
    """The most MB of arrays that so many batches hold. Resident memory moves with the contests."""
    grades, scores = items(ROWS)
    metric.copy().update(grades, scores, query=ids_of(0)).compute()  # Compiles.

    tracemalloc.start()
    start = time.perf_counter()
    for number in range(batches):
        metric.update(grades, scores, query=ids_of(number))
    metric.compute()
    seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    saved = len(metric.to_bytes())
    name = repr(metric).strip("<>")
    note("note", f"`{name}`: {peak / 1e6:.0f} MB at most, {saved:,} bytes saved, {seconds:.1f} s.")
    return peak / 1e6


@pytest.mark.parametrize("kind", [sm.NDCG, sm.MAP])
def test_contiguous_memory_is_flat_over_a_billion_rows(record_property, kind):
    ids, k = (np.arange(ROWS) + 7) // ITEMS, K if kind is sm.NDCG else None
    few, many = (
        _peak(
            record_property,
            kind(k, contiguous=True),
            batches,
            lambda number: ids + number * (ROWS // ITEMS),
        )
        for batches in (30, 1000)
    )
    assert many < few + 10


def test_memory_in_any_order_follows_queries_times_k(record_property):
    ids = np.random.default_rng(0).integers(0, 100_000, ROWS)
    few, many = (
        _peak(record_property, sm.NDCG(K), n, lambda number: np.roll(ids, number))
        for n in (30, 120)
    )
    assert many < 1.25 * few
