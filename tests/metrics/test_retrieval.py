"""Ranking by query: its definitions, its forms of input, and the order of its rows."""

import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.compose.access import rankers_of
from streammetrics.statistics.retrieval import order, store, waiting
from streammetrics.testing import assert_close, check_metric
from tests.oracles.retrieval import DEFINITIONS, ITEMS, oracle_of

CUT = [kind for kind in DEFINITIONS if kind is not sm.RPrecision]
SORTED = {role: x[np.argsort(ITEMS["query"], kind="stable")] for role, x in ITEMS.items()}


def report(k=3, **options):
    whole = [] if k else [sm.RPrecision(**options), sm.GroupAUC(**options)]
    return sm.Collection([kind(k, **options) for kind in CUT] + whole)


def agrees(collection, columns=ITEMS):
    expected = {name: oracle_of(member)(**columns) for name, member in collection.items()}
    assert_close(collection.compute(), expected)


def rows(columns, chosen):
    return {role: x[chosen] for role, x in columns.items()}


def search_log(lengths, seed=0):
    """Shuffled rows with scores that do not tie, even as float32."""
    random = np.random.default_rng(seed)
    query = random.permutation(np.repeat(np.arange(len(lengths)), lengths))
    gains = random.choice([0, 0, 0, 1, 2, 3], len(query))
    ranks = np.argsort(np.argsort(gains + random.normal(0, 2, len(query))))
    return gains, (1 + ranks) / 2**14, query


def in_batches(metric, columns, size):
    for start in range(0, len(columns["query"]), size):
        metric.update(**rows(columns, slice(start, start + size)))
    return metric


@pytest.mark.parametrize("k", [1, 10, 400, None])
def test_equal_to_trec_eval(k):
    trec = pytest.importorskip("pytrec_eval")
    gains, scores, query = search_log([*range(1, 60), 900, 2500])
    scores[::7] = -np.inf
    judged, run = {}, {}
    for item, (key, gain, score) in enumerate(zip(map(str, query), gains, scores, strict=True)):
        judged.setdefault(key, {})[str(item)] = int(gain)
        run.setdefault(key, {}).update({str(item): score} if score > -np.inf else {})
    names = {"ndcg_cut": sm.NDCG, "map_cut": sm.MAP, "P": sm.PrecisionAtK}
    names |= {"recall": sm.RecallAtK, "success": sm.HitRate}
    whole = {"ndcg": sm.NDCG, "map": sm.MAP, "set_P": sm.PrecisionAtK, "set_recall": sm.RecallAtK}
    whole |= {"recip_rank": sm.MRR, "Rprec": sm.RPrecision}
    metrics = {f"{x}_{k}": kind(k) for x, kind in names.items()} if k else {}
    metrics = metrics or {x: kind() for x, kind in whole.items()}
    found = trec.RelevanceEvaluator(judged, set(metrics)).evaluate(run).values()
    expected = {name: sum(x[name] for x in found) / len(judged) for name in metrics}
    columns = {"y_true": gains, "y_score": scores, "query": query}
    assert_close(in_batches(sm.Collection(metrics), columns, 500).compute(), expected)


@pytest.mark.parametrize(("empty", "action"), [("zero", "neg"), ("skip", "skip")])
def test_equal_to_torchmetrics(empty, action):
    torch, retrieval = pytest.importorskip("torch"), pytest.importorskip("torchmetrics.retrieval")
    gains, scores, query = search_log(range(1, 25))
    # Its MAP at k divides by the hits, and trec_eval's by all relevant items.
    cut = (sm.NDCG, sm.MRR, sm.PrecisionAtK, sm.RecallAtK, sm.HitRate)
    for metric in [
        *(x(5, empty=empty) for x in cut),
        sm.MAP(empty=empty),
        sm.RPrecision(empty=empty),
    ]:
        truth = gains if isinstance(metric, sm.NDCG) else gains // 3
        options = {"top_k": 5} if type(metric) in cut else {}
        peer = getattr(retrieval, metric.torchmetrics)(empty_target_action=action, **options)
        tensors = [torch.tensor(x) for x in (truth, scores, query)]
        peer.update(tensors[1], tensors[0], tensors[2])
        metric.update(*tensors[:2], query=tensors[2])
        assert metric.compute() == pytest.approx(peer.compute().item(), 1e-6), metric


@pytest.mark.parametrize("items", [12, 1500])
def test_ties_and_fractional_gains_equal_scikit_learn(items):
    random = np.random.default_rng(items)
    gains = random.random((6, items)) * (random.random((6, items)) < 0.7)
    scores, turns = random.integers(0, 9, gains.shape) / 8, random.permutation(gains.size)
    columns = rows({"y_true": gains.ravel(), "y_score": scores.ravel()}, turns)
    columns["query"] = turns // items
    for k in (2, 330, None):
        found = in_batches(sm.Collection([sm.NDCG(k), sm.DCG(k)]), columns, 700).compute()
        assert_close(found["ndcg"], sk.ndcg_score(gains, scores, k=k))
        assert_close(found["dcg"], sk.dcg_score(gains, scores, k=k))
    areas = [sk.roc_auc_score(y > 0, s) for y, s in zip(gains, scores, strict=True)]
    assert_close(sm.GroupAUC().update(**columns).compute(), np.mean(areas))


@given(st.integers(0, 2**32), st.sampled_from([1, 2, 3, None]), st.sampled_from(["zero", "skip"]))
def test_ties_give_the_mean_over_their_orders_however_rows_come(seed, k, empty):
    random = np.random.default_rng(seed)
    size, levels = 120 if k else 14, random.choice([2, 9, 40])
    scores = random.choice([-np.inf, -np.inf, np.inf, *range(levels)], size)
    gains = random.choice([0.5, 1, 2, 3], size) * (random.random(size) < random.random())
    gains[0] = 1
    columns = {"y_true": gains, "y_score": scores, "query": random.integers(0, 2, size)}
    kinds = [x for x in CUT if x is not sm.NDCG or seed % 2]  # It alone needs the best gains.
    parts = [sm.Collection([kind(k, empty=empty) for kind in kinds]) for _ in range(2)]
    for chosen in np.array_split(np.arange(size), random.integers(1, 5)):
        parts[random.integers(2)].update(**rows(columns, chosen))
    agrees(sm.from_bytes(parts[0].to_bytes()).merge(parts[1]), columns)


def test_an_item_that_was_not_retrieved_is_relevant_and_no_hit():
    found = report(None).update([[1, 1, 0]], [[0.9, -np.inf, 0.1]]).compute()
    assert (found["recall_at_k"], found["map"], found["r_precision"]) == (0.5, 0.5, 0.5)
    assert found["ndcg"] == pytest.approx(1 / (1 + 1 / np.log2(3)))
    assert set(report(5).update([[1, 0]], [[-np.inf, 0.1]]).compute().values()) == {0}


def test_negative_grades_are_not_relevant():
    columns = ITEMS | {"y_true": ITEMS["y_true"] - 1, "query": ITEMS["query"] % 3}
    metrics = sm.Collection([kind(2) for kind in CUT if kind is not sm.NDCG])
    agrees(in_batches(metrics, columns, 100), columns)


@pytest.mark.parametrize("kind", [sm.DCG, sm.NDCG, sm.MAP])
@pytest.mark.parametrize("grade", [1.7e308, -1.7e308, 2e100])
def test_a_grade_whose_sums_could_overflow_is_refused(kind, grade):
    metric = kind(2)
    for query in range(3):  # The stage takes later batches.
        metric.update([1.0, 0.0], [0.9, 0.1], query=[query, query])
    with pytest.raises(ValueError, match=r"y_true has .* in row 1: relevance must .*1e100"):
        metric.update([1.0, grade], [0.9, 0.1], query=[5, 5])
    with pytest.raises(ValueError, match=r"in row 0: relevance must .*1e100"):
        kind().update([[grade, grade, 0]], [[0.9, 0.5, 0.1]])
    assert metric.compute() == 1


@pytest.mark.parametrize("scale", [5e-324, 1e100])
def test_the_least_and_the_greatest_grades_rank_as_others_do(scale):
    grades, scores = np.ones((2, 40)), np.arange(80.0).reshape(2, 40) // 3
    grades[:, ::4] = 0
    columns = {"y_true": scale * grades, "y_score": scores, "sample_weight": [1e100, 1e100]}
    assert_close(sm.NDCG(5).update(**columns).compute(), sk.ndcg_score(grades, scores, k=5))
    assert_close(sm.DCG(5).update(**columns).compute(), scale * sk.dcg_score(grades, scores, k=5))


def test_no_query_to_average_is_undefined():
    for metric in (sm.MAP(empty="skip"), sm.GroupAUC()):
        with pytest.warns(sm.UndefinedMetricWarning, match="no query has"):
            assert np.isnan(metric.update([0, 0], [0.1, 0.2], query=1).compute())


def lists_of(column):
    return np.split(column, np.flatnonzero(np.diff(SORTED["query"])) + 1)


@pytest.mark.parametrize(
    "form",
    [list, lambda x: [*map(list, x)], pa.array, pd.Series, pl.Series],
    ids=["arrays", "lists", "arrow", "pandas", "polars"],
)
def test_lists_of_any_lengths(form):
    gains, scores = lists_of(SORTED["y_true"]), lists_of(SORTED["y_score"])
    whole, singly = report().update(form(gains), form(scores)), report()
    for y, s in zip(gains, scores, strict=True):
        singly.update(form([y]), form([s]))
    table = {"y_true": form(gains), "y_score": form(scores)}
    for metric in (whole, singly, sm.accumulate(report(), table, skip_bad_rows=True)):
        agrees(metric)
        assert metric.rows == len(gains)


def test_short_empty_and_bad_lists():
    assert sm.MRR().update([[1]], [[0.5]]).update([[]], [[]]).compute() == 0.5
    gains, scores = [[1], [0, 1], None, [1, 0, 0]], [[0.5], [0.9, np.nan], [1.0], [1.0, 2.0, 0.0]]
    for form in (list, pa.array):
        metric = sm.MRR(nan_policy="omit").update(form(gains), form(scores))
        assert (metric.compute(), metric.rows, metric.skipped) == (0.75, 2, 2)
    with pytest.raises(ValueError, match="y_score has nan in row 1"):
        sm.MRR().update(gains[:2], scores[:2])
    with pytest.raises(ValueError, match=r"y_score has \[0.1\] in row 1: its length .* y_true, 2"):
        sm.MRR().update([[1], [0, 1]], [[0.5], [0.1]])
    with pytest.raises(ValueError, match="different lengths"):
        sm.Collection([sm.MRR(), sm.CoverageError()]).update(gains[:2], scores[:2])


def test_a_mask_for_each_cell():
    lengths = np.array([*map(len, lists_of(SORTED["query"])), 0])
    mask = np.arange(lengths.max()) < lengths[:, None]
    gains, scores = np.full((2, *mask.shape), np.nan)
    gains[mask], scores[mask] = SORTED["y_true"], SORTED["y_score"]
    metric = report(None).update(gains, scores, mask=mask)
    agrees(metric)
    assert metric.rows == len(mask) - 1
    table = {"y_true": gains, "y_score": scores, "mask": mask}
    gains[-1, 0], mask[-1, 0] = np.nan, True
    agrees(sm.accumulate(report(), table, skip_bad_rows=True))
    few = sm.MRR().update(sparse.csr_array([[0, 0, 1]]), [[3, 2, 1]], mask=[[0, 1, 1]])
    assert few.compute() == 0.5
    with pytest.raises(ValueError, match="mask has 2.0 in row 1"):
        sm.MRR().update([[1, 0], [1, 0]], [[1, 2], [1, 2]], mask=[[1, 1], [1, 2]])
    with pytest.raises(ValueError, match="mask does not fit y_true"):
        sm.MRR().update([[1, 0]], [[1, 2]], mask=[[1, 1, 0]])


def test_ids_of_every_kind_name_the_same_queries():
    ids = ITEMS["query"]
    texts = [f"ü{x}" for x in ids]
    for query in (
        pa.array(texts),
        pd.Categorical(texts),
        ids.astype(np.uint64) + 2**63,
        ids / 4,
        ids.astype("M8[D]"),
        [ids // 5000, np.array(texts)],
        np.column_stack([ids % 2, ids // 2]),
    ):
        agrees(report().update(**ITEMS | {"query": query}))
    mixed = report()
    for start, kind in enumerate((np.int32, np.float64, str)):
        mixed.update(**rows(ITEMS | {"query": (ids - 1009).astype(kind)}, slice(start, None, 3)))
    agrees(mixed)
    assert sm.MRR().update([1, 0], [0.1, 0.2], query=["7", "07"]).compute() == 0.5
    pages = sm.MRR().update([[0, 0], [1]], [[0.9, 0.8], [0.1]], query="one")
    assert pages.update([0], [0.5], query="one").compute() == 0.25


def test_uuids_are_ids_and_other_bytes_must_be_text():
    one = uuid.UUID(int=255)
    metric = sm.HitRate().update([1], [0.1], query=[one]).update([0], [0.9], query=str(one))
    assert metric.compute() == 1
    with pytest.raises(ValueError, match="^query holds .* no UTF-8"):
        metric.update([1], [0.1], query=pa.array([one.bytes]))


@pytest.mark.parametrize(("dtype", "large"), [(np.float64, 2**60), (np.float32, 2**30)])
def test_ids_that_floats_have_rounded_are_refused(dtype, large):
    metric, columns = sm.HitRate(), (np.array([1, 0]), np.array([0.1, 0.9]))
    for _ in range(3):  # Later small batches may be staged.
        metric.update(*columns, query=np.array([1, 2], dtype))
    with pytest.raises(ValueError, match="^query has ids too large for float"):
        metric.update(*columns, query=np.array([large + 1, large + 2], dtype))
    assert (metric.compute(), metric.rows) == (0.5, 6)


@pytest.mark.parametrize("kind", [sm.MRR, sm.MAP, sm.RPrecision, sm.GroupAUC])
def test_another_positive_label_is_not_ignored(kind):
    with pytest.raises(ValueError, match="above 0 is relevant"):
        sm.Collection([kind(), sm.ROCAUC()], pos_label=2)


def test_ids_that_ascend_and_then_come_back():
    metric = in_batches(report(), rows(SORTED, slice(0, None, 2)), 3)
    agrees(metric, rows(SORTED, slice(0, None, 2)))
    agrees(in_batches(metric, rows(SORTED, slice(1, None, 2)), 50))


def test_an_id_for_each_cell_is_not_taken_for_a_row_of_ids():
    with pytest.raises(ValueError, match="query has an id for each cell; flatten"):
        sm.MRR().update([[1, 0]], [[0.1, 0.2]], query=np.array([[1, 2]]))


def test_small_batches_keep_the_columns_of_an_id_apart():
    metric = sm.MRR()
    for start in range(0, 10, 2):
        metric.update([1, 0], [0.1, 0.2], query=[[start, start], [7, 7]])
    assert metric.compute() == 0.5


def test_twins_at_other_cut_offs():
    twins = sm.MAP(10, empty="skip").at_cutoffs()
    assert [*twins] == [1, 2, 3, 5] and (twins[3].k, twins[3].empty) == (3, "skip")
    agrees(sm.Collection({f"map@{k}": x for k, x in twins.items()}).update(**ITEMS))


def test_a_query_has_one_weight():
    metric = sm.MRR().update([1, 0], [0.1, 0.2], [2, 2], query=[1, 1])
    for weights, ids in (([1, 3], [5, 5]), ([1, 3], [5, 1]), (None, [5, 1])):
        with pytest.raises(ValueError, match=r"sample_weight has .* in row 1: .* whole query"):
            metric.update([1, 0], [0.1, 0.2], weights, query=ids)
    with pytest.raises(ValueError, match="whole query"):
        metric.merge(sm.MRR().update([1], [0.1], query=[1]))
    assert (metric.rows, metric.compute()) == (2, 0.5)


def test_a_collection_ranks_and_keeps_each_query_once(monkeypatch):
    calls, measured = [], store.measured
    monkeypatch.setattr(store, "measured", lambda *x: calls.append(1) or measured(*x))
    metrics = sm.Collection({f"{kind.name}{k}": kind(k) for kind in CUT for k in (1, 2, 5)})
    agrees(metrics.update(**ITEMS))
    assert len(calls) == 1
    assert len(metrics.to_bytes()) < 10_000 + len(sm.NDCG(5).update(**ITEMS).to_bytes())
    assert_close(metrics["map2"].copy().compute(), oracle_of(sm.MAP(2))(**ITEMS))


def test_memory_follows_queries_times_k():
    random, metric = np.random.default_rng(0), sm.NDCG(5)
    gains, scores = random.random((100, 2000)), random.integers(0, 3, (100, 2000)) / 2
    for turns in np.split(random.permutation(gains.size), 50):
        metric.update(gains.flat[turns], scores.flat[turns], query=turns // 2000)
        assert rankers_of(metric)[0].waiting.held < 100 * 60
    assert_close(metric.compute(), sk.ndcg_score(gains, scores, k=5))


@pytest.fixture
def forgetful(monkeypatch):
    """Contiguous queries are summed at once, and few are remembered."""
    monkeypatch.setattr(waiting, "_LEAST", 0)
    monkeypatch.setattr(order, "RECENT", 4)


@pytest.mark.parametrize("k", [3, None])
@pytest.mark.parametrize("size", [1, 7, 100])
def test_contiguous_queries_are_joined_across_batches_and_shards(forgetful, k, size):
    agrees(in_batches(report(k, contiguous=True), SORTED, size))
    shards = [rows(SORTED, x) for x in np.split(np.arange(240), [3, 5, 60, 61, 130, 200])]
    parts = [in_batches(report(k, contiguous=True), shard, size) for shard in shards[:-1]]
    total = sum(sm.from_bytes(parts[i].to_bytes()) for i in (4, 0, 2, 5, 1, 3))
    agrees(in_batches(total, shards[-1], size))


def test_contiguous_rows_keep_the_laws_that_leave_their_order(forgetful):
    metric = sm.NDCG(3, contiguous=True)
    exempt = (
        "ignores_batching_order_and_merge_tree",
        "keeps_its_size_as_rows_double",
        "loses_nothing_to_concurrent_updates",
        "refuses_small_batches_at_once",
        "ignores_the_number_of_threads",
    )
    check_metric(metric, SORTED, oracle_of(metric), weighted=True, exempt=exempt)


def test_contiguous_memory_is_flat(forgetful):
    metric, sizes = sm.MAP(contiguous=True), []
    for start in range(0, 4000, 50):
        turns = start + np.arange(50)
        metric.update(turns % 8 == 6, turns % 8 / 8, query=turns // 8)
        sizes.append(len(metric.to_bytes()))
    assert max(sizes) < 2500 and metric.compute() == 0.5


def test_a_query_that_comes_back_is_refused():
    def filled(ids):
        return sm.MRR(contiguous=True).update([1] * len(ids), [0.5] * len(ids), query=ids)

    metric = filled(["a", "b", "c"])
    saved = metric.to_bytes()
    for twin in (metric, metric.copy(), sm.from_bytes(saved)):
        for ids in (["c", "a"], ["d", "b"], ["d", "c"]):
            with pytest.raises(ValueError, match=f"query has '{ids[1]}' in row 1: .*contiguous"):
                twin.update([1, 1], [0.1, 0.2], query=ids)
    with pytest.raises(ValueError, match="query has 5 in row 2"):
        filled([5, 3, 5])
    with pytest.raises(ValueError, match="consecutive rows"):
        metric.merge(filled(["b", "z"]))
    table = {"y_true": [1], "y_score": [0.1], "query": ["b"]}
    with pytest.raises(ValueError, match="had rows before"):
        sm.accumulate(metric, table, skip_bad_rows=True)
    assert metric.to_bytes() == saved


@pytest.mark.parametrize("contiguous", [False, True])
def test_slices_rank_their_own_rows_and_overall_joins_them(forgetful, contiguous):
    metric, turns = sm.NDCG(3, contiguous=contiguous), np.arange(240)
    oracle, group = oracle_of(metric), turns // 25 % 3
    groups = in_batches(sm.Grouped(metric), SORTED | {"group": group}, 9)
    assert_close(groups.compute(), {x: oracle(**rows(SORTED, group == x)) for x in range(3)})
    assert_close(groups.overall(), oracle(**SORTED))
    windows = in_batches(sm.Windowed(metric, 60, 30, keep=3), SORTED | {"time": turns}, 9)
    expected = {x: oracle(**rows(SORTED, slice(x, x + 60))) for x in (150, 180, 210)}
    assert_close(windows.compute(), expected)


@pytest.mark.parametrize("contiguous", [False, True])
def test_intervals_resample_whole_queries(contiguous):
    random = np.random.default_rng(3)
    gains = random.random((400, 20)) < random.random((400, 1)) / 2
    scores, other = (gains * x + random.normal(size=gains.shape) for x in (1.0, 0.5))
    each = [
        [sk.ndcg_score([y], [s], k=5) for y, s in zip(gains, x, strict=True)]
        for x in (scores, other)
    ]
    columns = {"y_true": gains.ravel(), "y_score": scores.ravel(), "query": np.arange(8000) // 20}
    metric = sm.Bootstrap(sm.NDCG(5, contiguous=contiguous), resamples=1000)
    low, high = in_batches(metric.copy(), columns, 999).interval()
    assert high - low == pytest.approx(2 * 1.96 * np.std(each[0]) / 20, 0.12)
    found = in_batches(sm.Compare(metric), columns | {"against": other.ravel()}, 999).compute()
    gaps = np.subtract(*each)
    assert found.difference == pytest.approx(gaps.mean())
    assert found.high - found.low == pytest.approx(2 * 1.96 * gaps.std() / 20, 0.12)
    with pytest.raises(ValueError, match="unit differs within a query"):
        metric.update(**columns, unit=np.arange(8000) // 7).interval()


def test_skipped_queries_are_no_data_for_an_interval():
    gains = np.zeros((300, 2))
    gains[:2] = np.eye(2)
    for count in (0, 2):
        metric = sm.Bootstrap(sm.MRR(empty="skip")).update(
            gains[2 - count :], [[1, 2]] * (298 + count)
        )
        with pytest.warns(sm.UndefinedMetricWarning):
            assert np.isnan(metric.interval()).all()
