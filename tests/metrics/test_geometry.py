import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import ConvexHull, KDTree
from scipy.spatial.distance import cdist, pdist
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.core import saving
from tests.oracles import geometry as oracle

ORACLES = {
    sm.Inertia: oracle.inertia,
    sm.CalinskiHarabasz: oracle.calinski_harabasz,
    sm.DaviesBouldin: oracle.davies_bouldin,
    sm.Silhouette: oracle.silhouette,
    sm.DunnIndex: oracle.dunn,
}
SAMPLED = [sm.Silhouette, sm.DaviesBouldin]


def blobs(rows, features=3, clusters=3, apart=3.0, seed=0):
    random = np.random.default_rng(seed)
    y = random.integers(0, clusters, rows)
    return random.normal(0, 1, (rows, features)) + random.normal(0, apart, (clusters, features))[
        y
    ], y


def sharded(metric, X, y, workers=3, batches=9, weights=None):
    parts = [metric.copy() for _ in range(workers)]
    for turn, rows in enumerate(np.array_split(np.arange(len(y)), batches)):
        parts[turn % workers].update(X[rows], y[rows], None if weights is None else weights[rows])
    return sum(sm.from_bytes(part.to_bytes()) for part in parts)


def test_which_dunn_index():
    points, clusters = [0, 2, 7, 11], [0, 0, 1, 1]
    textbook = sm.DunnIndex().update(points, clusters)
    assert (textbook.compute(), textbook.bounds()) == (5 / 4, (5 / 4, 5 / 4))
    assert sm.DunnIndex(separation="centroid").update(points, clusters).compute() == 2
    with pytest.warns(sm.UndefinedMetricWarning, match="one cluster"):
        assert math.isnan(sm.DunnIndex().update(points, [0, 0, 0, 0]).compute())


@pytest.mark.parametrize("kind", [sm.CalinskiHarabasz, sm.DunnIndex, *SAMPLED])
@pytest.mark.parametrize("clusters", [[5, 5, 5], [1, 2, 3]])
def test_one_cluster_and_all_singletons_are_undefined(kind, clusters):
    with pytest.warns(sm.UndefinedMetricWarning, match=kind.name):
        assert math.isnan(kind().update([0.0, 1.0, 5.0], clusters).compute())


@pytest.mark.parametrize("kind", [sm.Inertia, *SAMPLED])
@pytest.mark.parametrize(
    ("points", "clusters"),
    [
        ([0.1, 0.1, 0.1, 0.7, 0.7], [0, 0, 0, 1, 1]),
        ([0, 1, 5, 9], [0, 0, 1, 2]),
        ([-1, 1, -2, 2, 8, 9], [0, 0, 1, 1, 2, 2]),
        ([3, 3, 3, 3], [0, 0, 1, 1]),
    ],
    ids=["repeats", "singletons", "one centroid", "one point"],
)
def test_degenerate_clusters(kind, points, clusters):
    X, y = np.array(points, float)[:, None], np.array(clusters)
    assert kind().update(X, y).compute() == pytest.approx(ORACLES[kind](X, y), abs=1e-8)


def test_repeated_points_have_no_spread():
    X, y = [0.1, 0.1, 0.1, 0.7, 0.7, 0.7], [0, 0, 0, 1, 1, 1]
    assert sm.Inertia().update(X, y).compute() == 0
    with pytest.warns(sm.UndefinedMetricWarning, match="set to 1"):
        assert sm.CalinskiHarabasz().update(X, y).compute() == 1


@pytest.mark.parametrize("kind", ORACLES)
def test_points_far_from_the_origin_keep_their_digits(kind):
    X, y = blobs(600)
    X = (X * 256).round() / 256
    assert sharded(kind(), X + 2.0**40, y).compute() == pytest.approx(ORACLES[kind](X, y), 1e-11)


def test_a_light_outlier_costs_no_digits():
    X, y = blobs(500)
    X[0], weights = 1e9, np.append(1e-20, np.ones(499))
    expected = oracle.inertia(X, y, weights)
    assert sm.Inertia().update(X, y, weights).compute() == pytest.approx(expected, 1e-11)


FORMS = [(kind, {}) for kind in ORACLES] + [
    (sm.DunnIndex, {"separation": "centroid"}),
    (sm.DunnIndex, {"separation": "centroid", "spread": "rms"}),
]


@pytest.mark.parametrize(("kind", "options"), FORMS)
@pytest.mark.parametrize("scale", [1e-300, 1e-160, 1e-135, 1e-20, 1, 1e135])
@pytest.mark.parametrize("weight", [1e-300, 1, 1e100])
def test_extreme_scales_are_right_or_refused(kind, options, scale, weight):
    X, y = blobs(90)
    metric = sharded(kind(**options), X * scale, y, weights=np.full(90, weight))
    exponent = math.log10(weight) + 2 * math.log10(scale)
    squared = kind in (sm.Inertia, sm.CalinskiHarabasz) or "spread" in options
    if kind is sm.CalinskiHarabasz and weight < 1:
        refusal = "outnumber"
    else:
        refusal = "scale X" if scale < 1e-140 or (squared and abs(exponent) > 308) else None
    if refusal:
        with pytest.warns(sm.UndefinedMetricWarning, match=refusal):
            assert math.isnan(metric.compute())
        return
    expected = ORACLES[kind](X, y, **options)
    if kind is sm.Inertia:
        expected *= 10**exponent
    elif kind is sm.CalinskiHarabasz:
        expected *= (90 * weight - 3) / (90 - 3)
    elif kind is sm.Silhouette and weight > 1:  # A point is then one of countless copies.
        means = np.stack([cdist(X, X[y == k]).mean(axis=1) for k in range(3)], axis=1)
        inside = y[:, None] == np.arange(3)
        a, b = means[inside], np.where(inside, np.inf, means).min(axis=1)
        expected = np.mean((b - a) / np.maximum(a, b))
    assert metric.compute() == pytest.approx(expected, rel=1e-10, abs=0)


@pytest.mark.parametrize("kind", SAMPLED)
def test_tiny_distances_count_only_where_the_result_rests_on_them(kind):
    X, y = np.array([[0], [1e-200], [3], [4], [7], [9]]), np.array([0, 0, 1, 1, 2, 2])
    assert kind().update(X, y).compute() == pytest.approx(ORACLES[kind](X, y), 1e-10)
    X[2:4] *= 1e-200
    with pytest.warns(sm.UndefinedMetricWarning, match="scale X"):
        assert math.isnan(kind().update(X, y).compute())


def test_silhouette_measures_a_heavy_point_against_a_light_one():
    metric = sm.Silhouette().update([0, 1, 10, 12], [0, 0, 1, 1], [1, 1e-200, 1, 1e-20])
    assert metric.compute() == pytest.approx((0.9 + 0.8) / 2, 1e-12)


@pytest.mark.parametrize("kind", SAMPLED)
@pytest.mark.parametrize("weight", [1e-300, 1e-140, 1e100])
def test_samples_under_extreme_weights(kind, weight):
    X, y = blobs(3000)
    plain = sharded(kind(max_points=500), X, y)
    metric = sharded(kind(max_points=500), X, y, weights=np.full(3000, weight))
    assert abs(metric.compute() - ORACLES[kind](X, y)) < 4 * plain.standard_error()
    if weight > 1e-150:
        assert metric.standard_error() == pytest.approx(plain.standard_error(), 0.2)
    else:
        with pytest.warns(sm.UndefinedMetricWarning, match="squares of the weights"):
            assert math.isnan(metric.standard_error())


@pytest.mark.parametrize("kind", ORACLES)
def test_labels_are_the_clusters(kind):
    assert kind().update([0, 1, 2], ["b", "c", "a"]).labels == ["a", "b", "c"]


def test_silhouette_takes_weights_that_sum_to_one():
    X, y = blobs(200)
    weighted = sm.Silhouette().update(X, y, np.full(200, 1 / 200)).compute()
    assert weighted == pytest.approx(oracle.silhouette(X, y), 1e-10)


@pytest.mark.parametrize("kind", [sm.Inertia, sm.DunnIndex])
def test_bad_points_are_refused(kind):
    metric = kind().update([[0, 1], [2, 3]], ["a", "b"])
    saved = metric.to_bytes()
    for points, clusters, cause in [
        ([[1, 2, 3]], ["a"], "number of features was 2 and is now 3"),
        ([[0, 0], [1e200, 0]], ["a", "a"], "X has 1e.200 in row 1.*scale"),
        ([[0, 0]], [1], "all numbers or all text"),
        ([[0, 0]], ["a", "b"], "y_pred has shape"),
    ]:
        with pytest.raises(ValueError, match=cause):
            metric.update(points, clusters)
    with pytest.raises(ValueError, match="number of features"):
        metric.merge(kind().update([1, 2], ["a", "b"]))
    assert metric.to_bytes() == saved


@pytest.mark.parametrize("options", [{"max_points": 3}, {"spread": "max"}, {"separation": 1}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        sm.DunnIndex(**options)


def test_a_collection_keeps_the_points_once():
    X, y = blobs(2000)
    report = sm.Collection([kind() for kind in ORACLES]).update(X, y)
    assert len(report.to_bytes()) < 1.05 * len(sm.DunnIndex().update(X, y).to_bytes())


def test_the_default_budget_holds_100_000_points_of_32_features():
    X, y = blobs(100_000, 32)
    metric = sm.DaviesBouldin().update(X, y)
    assert metric.compute() == pytest.approx(sk.davies_bouldin_score(X, y), 1e-10)
    assert metric.standard_error() == 0


shapes = st.fixed_dictionaries(
    {
        "rows": st.integers(300, 2500),
        "features": st.sampled_from([1, 2, 3, 9]),
        "clusters": st.sampled_from([2, 3, 40]),
        "apart": st.sampled_from([0.0, 2.0, 30.0]),
        "seed": st.integers(0, 1000),
    }
)


@settings(max_examples=30)
@given(shapes, st.booleans())
def test_pruning_misses_no_pair(shape, on_a_grid):
    X, y = blobs(**shape)
    X = X.round() if on_a_grid else X
    assert sm.DunnIndex().update(X, y).compute() == pytest.approx(oracle.dunn(X, y), 1e-12)


@settings(max_examples=15)
@given(shapes)
def test_silhouette_over_runs_of_any_length(shape):
    X, y = blobs(**shape)
    expected = oracle.silhouette(X, y)
    assert sm.Silhouette().update(X, y).compute() == pytest.approx(expected, abs=1e-12)


@given(shapes, st.sampled_from([64, 300]), st.integers(1, 4), st.booleans(), st.integers(0, 2))
def test_dunn_bounds_always_hold(shape, budget, workers, in_order, variant):
    X, y = blobs(**shape)
    order = np.argsort(X[:, 0]) if in_order else np.arange(len(y))
    X += 1e6 * (shape["seed"] % 2)
    options = [{}, {"separation": "centroid"}, {"spread": "rms"}][variant]
    metric = sharded(sm.DunnIndex(max_points=budget, **options), X[order], y[order], workers)
    low, high = metric.bounds()
    exact = oracle.dunn(X - X[0], y, **options)
    assert low <= exact <= high or low == high == pytest.approx(exact, 1e-10)


def test_dunn_of_separated_clusters_is_known_far_past_the_budget():
    X, y = blobs(200_000, clusters=2, apart=20)
    a, b = X[y == 0], X[y == 1]
    hulls = [points[ConvexHull(points).vertices] for points in (a, b)]
    near = b[np.argsort(np.linalg.norm(b - a.mean(axis=0), axis=1))[:500]]
    exact = KDTree(a).query(near)[0].min() / max(pdist(hull).max() for hull in hulls)
    metric = sharded(sm.DunnIndex(max_points=8192), X, y, batches=30)
    assert metric.compute() == pytest.approx(exact, 0.005)


def test_dunn_names_its_bounds_when_they_disagree():
    metric = sm.DunnIndex(max_points=100).update(*blobs(3000, apart=0.5))
    high = metric.bounds()[1]
    with pytest.warns(sm.UndefinedMetricWarning, match=f'0 and {high:.6g}.*spread="rms"'):
        assert math.isnan(metric.compute())


@pytest.mark.parametrize("kind", SAMPLED)
@pytest.mark.parametrize("layout", ["one stream", "workers", "weights", "a heavy point"])
def test_standard_errors_match_the_errors(kind, layout):
    scores = []
    for seed in range(40):
        X, y = blobs(1900, seed=seed)
        weights = np.random.default_rng(seed).lognormal(0, 1, 1900) if layout == "weights" else None
        if layout == "a heavy point":
            X[::3], y[::3] = X[0], y[0]
        workers = 1 if layout == "one stream" else 4
        metric = sharded(kind(max_points=300), X, y, workers, 12, weights)
        exact = (
            kind().update(X, y, weights).compute() if layout == "weights" else ORACLES[kind](X, y)
        )
        scores.append((metric.compute() - exact) / metric.standard_error())
    assert abs(np.mean(scores)) < 0.5
    assert 0.6 < np.std(scores) < 1.4


def test_workers_draw_independently():
    """Every worker sees the same pattern of rows, so shared draws would not average out."""
    random = np.random.default_rng(0)
    X, y = blobs(400)
    shards = [X + random.normal(0, 1e-6, X.shape) for _ in range(60)]
    parts = [sm.DaviesBouldin(max_points=256).update(shard, y) for shard in shards]
    errors = np.array([part.compute() for part in parts]) - sk.davies_bouldin_score(X, y)
    assert abs(errors.mean()) < 3 * errors.std() / math.sqrt(60)


def test_a_rare_cluster_is_kept_whole():
    X, y = blobs(50_000, clusters=2)
    X[:5], y[:5] = X[:5] + 30, 2
    metric = sm.DaviesBouldin(max_points=1000).update(X, y)
    assert abs(metric.compute() - sk.davies_bouldin_score(X, y)) < 4 * metric.standard_error()


def test_memory_is_bounded_and_runs_repeat():
    X, y = blobs(60_000, apart=1)
    first, second = (sharded(sm.Silhouette(max_points=500), X, y).to_bytes() for _ in range(2))
    assert first == second
    assert len(first) < 2 * 500 * 8 * (3 + 3) + 3000


@pytest.mark.parametrize("budget", [400, 10_000])
def test_groups_share_the_budget_and_small_ones_stay_exact(budget):
    X, y = blobs(3000, apart=10)
    group = np.where(np.arange(3000) % 100 == 50, 3, np.arange(3000) % 3)
    report = sm.Collection([sm.DunnIndex(max_points=budget), sm.Inertia()])
    grouped = sum(
        sm.Grouped(report).update(X[rows], y[rows], group=group[rows])
        for rows in np.array_split(np.argsort(-group), 5)
    )
    parts = [(grouped[key], group == key) for key in range(4)]
    for part, rows in [*parts, (grouped.pooled("group"), group >= 0)]:
        assert part["inertia"].compute() == pytest.approx(oracle.inertia(X[rows], y[rows]), 1e-10)
        low, high = part["dunn_index"].bounds()
        assert low - 1e-12 <= oracle.dunn(X[rows], y[rows]) <= high + 1e-12
        assert low == high or rows.sum() > budget
    # The groups share one budget, and the pool behind their overall result has another.
    tree = saving.decode(grouped.to_bytes())
    pools = tree["state"]["sheets"][0]["ledgers"][0].pop("pools", {})
    assert max(map(len, map(saving.encode, (tree, pools)))) < 2 * budget * 8 * (3 + 3) + 5000


def test_windows_drop_their_points():
    X, y = blobs(4000, apart=10)
    windows = sm.Windowed(sm.DunnIndex(max_points=500), size=1000, keep=2)
    for rows in np.array_split(np.arange(4000), 7):
        windows.update(X[rows], y[rows], time=rows)
    bounds = list(windows.bounds().values())
    for (low, high), rows in zip(bounds, [slice(2000, 3000), slice(3000, None)], strict=True):
        assert low - 1e-12 <= oracle.dunn(X[rows], y[rows]) <= high + 1e-12


def test_geometry_joins_a_collection_with_a_truth():
    X, y = blobs(300)
    truth = np.arange(300) % 4
    report = sm.Collection([sm.RandIndex(), sm.Silhouette()], ignore_index=3)
    result = report.update(X=X, y_pred=y, y_true=truth).compute()
    assert result["silhouette"] == pytest.approx(oracle.silhouette(X[truth < 3], y[truth < 3]))
    with pytest.raises(ValueError, match="mask="):
        sm.Silhouette(ignore_index=-1).update(X, y)


@pytest.mark.parametrize("ids", [[-(2**62), 0, 2**62], [2**70, 1, 2], [0.0, 1.0, 5.0]])
def test_cluster_ids_are_any_labels(ids):
    X, y = blobs(200)
    report = sm.Collection([kind() for kind in ORACLES]).update(X, [ids[i] for i in y])
    expected = {kind.name: function(X, y) for kind, function in ORACLES.items()}
    assert report.compute() == pytest.approx(expected, 1e-10)


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("points", lambda points: points * np.nan),
        ("homes", lambda parents: parents + 7),
        ("masses", lambda masses: masses[1:]),
        ("cutoffs", lambda cutoffs: cutoffs[1:]),
        ("owners", lambda owners: owners - 1),
        ("heads", lambda heads: heads + 10**6),
        ("balls", lambda balls: balls[:, 1:]),
        ("steps", lambda steps: steps * np.nan),
        ("clusters", lambda keys: keys + 1),
    ],
)
def test_inconsistent_saved_points_are_refused(name, spoil):
    tree = saving.decode(sm.DunnIndex(max_points=100).update(*blobs(1000, apart=0)).to_bytes())
    arrays = tree["state"]["ledgers"][0]["statistics"]["Points(budget=100)"]
    arrays[name] = spoil(arrays[name])
    with pytest.raises(ValueError, match="inconsistent"):
        sm.from_bytes(saving.encode(tree))


@pytest.mark.parametrize("statistic", ["ClusterMoments()", "Points(budget=100)"])
@pytest.mark.parametrize("moved", [[1, 2], [0, 2]], ids=["another group", "another label"])
def test_saved_points_and_moments_must_have_the_same_clusters(statistic, moved):
    grouped = sm.Grouped(sm.DaviesBouldin(max_points=100))
    grouped.update(np.arange(8.0), [0, 0, 1, 1, 0, 0, 1, 1], group=[0, 0, 0, 0, 1, 1, 1, 1])
    grouped.update([8.0], [2], group=[2])
    tree = saving.decode(grouped.to_bytes())
    (keyed,) = tree["state"]["sheets"]
    arrays = keyed["ledgers"][0]["statistics"][statistic]
    arrays["clusters"] = np.vstack([moved, arrays["clusters"][1:]])
    with pytest.raises(ValueError, match="do not match its moments"):
        sm.from_bytes(saving.encode(tree))
