import numpy as np
import pytest
from pytest import approx
from scipy import special, stats
from scipy.spatial.distance import jensenshannon

import streammetrics as sm


def psi(was, now):
    was, now = (np.maximum(x / x.sum(), 1e-4) for x in (was, now))
    return ((now - was) * np.log(now / was)).sum()


def of_numbers(was, now, tolerance=1e-9):
    edges = np.unique(np.quantile(was, np.arange(1, 10) / 10))
    bins = (np.bincount(edges.searchsorted(x), minlength=len(edges) + 1) for x in (was, now))
    ks, distance = stats.ks_2samp(was, now, method="asymp"), stats.wasserstein_distance(was, now)
    return approx({"psi": psi(*bins), "ks": ks.statistic, "wasserstein": distance}, abs=tolerance)


def of_classes(was, now):
    classes = sorted({*was, *now})
    counts = [np.array([list(x).count(label) for label in classes]) for x in (was, now)]
    return approx({"psi": psi(*counts), "jensen_shannon": jensenshannon(*counts)}, abs=1e-12)


def in_shards(template, *columns, weights=None):
    parts = np.array_split(np.arange(len(columns[0])), 3)
    return sum(
        template.copy().update(
            *(x[rows] for x in columns), sample_weight=None if weights is None else weights[rows]
        )
        for rows in parts
    )


@pytest.mark.parametrize("seed", range(20))
def test_few_values_are_exact(seed):
    random = np.random.default_rng(seed)
    was, now = (
        (random.normal(random.normal(), 2, random.integers(2, 200)) + 1e3 * (seed % 2)).round(
            seed % 3
        )
        for _ in range(2)
    )
    found = sm.drift(sm.Quantile().update(was), sm.PredictionQuantile().update(now))
    assert found == of_numbers(was, now)


SHAPES = {
    "rare events": lambda random, size, shift: special.expit(random.normal(shift - 7, 2, size)),
    "long tail": lambda random, size, shift: random.lognormal(shift, 2, size),
    "long lower tail": lambda random, size, shift: -random.lognormal(shift, 2, size),
    "sorted": lambda random, size, shift: np.sort(random.normal(shift, 10, size)),
    "ties": lambda random, size, shift: np.where(
        random.random(size) < 0.4 + shift, random.integers(0, 3, size) / 4, random.random(size)
    ),
}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_past_the_exact_range(shape, weighted):
    random = np.random.default_rng(0)
    was, now = SHAPES[shape](random, 300_000, 0), SHAPES[shape](random, 250_000, 0.1)
    weights = [random.integers(0, 4, len(x)) if weighted else None for x in (was, now)]
    truth = random.random(len(was)) < 0.02
    reference = in_shards(sm.ROCAUC(), truth, was, weights=weights[0])
    current = in_shards(sm.PredictionQuantile(), now, weights=weights[1])
    assert reference.bounds()[0] < reference.bounds()[1]
    if weighted:
        was, now = was.repeat(weights[0]), now.repeat(weights[1])
    assert sm.drift(reference, current) == of_numbers(was, now, 1e-3)


@pytest.mark.filterwarnings("error")
def test_groups_that_share_a_budget():
    random = np.random.default_rng(0)
    groups = np.arange(4_000_000) % 250
    was, now = (special.expit(random.normal(x, 1.5, len(groups))) for x in (-4, -3.8))
    both = [sm.Grouped(sm.Quantile()).update(x, group=groups) for x in (was, now)]
    found = sm.drift(*both)
    assert any(low < high for low, high in both[0].bounds().values())
    for key in range(0, 250, 10):
        assert found[key] == of_numbers(was[key::250], now[key::250], 1e-3)
    crowded = sm.Grouped(sm.Quantile()).update(now, group=np.arange(len(now)) % 1000)
    with pytest.warns(sm.UndefinedMetricWarning, match="min_bins"):
        sm.drift(both[0].pooled(), crowded)


@pytest.mark.parametrize("kind", [sm.F1(average="macro"), sm.ConfusionMatrix(), sm.RandIndex()])
def test_classes(kind):
    was, now = [*"aabbbcd"], [*"abbbbbee"]
    found = sm.drift(kind.copy().update([*"abcabca"], was), sm.ClassShares().update(now))
    assert found == of_classes(was, now)


@pytest.mark.parametrize(("classes", "how"), [(2, "ovr"), (3, "ovr"), (3, "ovo")])
def test_tied_logits_of_several_classes_count_as_probabilities(classes, how):
    random = np.random.default_rng(0)
    logits = random.normal(size=(6, classes))
    was, now = (logits[random.integers(0, 6, 300)] for _ in range(2))
    reference = sm.ROCAUC(multi_class=how).update(np.arange(300) % classes, y_logit=was)
    found = sm.drift(reference, sm.PredictionQuantile(of="y_logit").update(now))
    columns = zip(special.softmax(was, 1).T, special.softmax(now, 1).T, strict=True)
    assert found["ks"] == approx(max(stats.ks_2samp(*x).statistic for x in columns))


def test_slices_are_nested_as_results_are():
    random = np.random.default_rng(0)
    (was, now), shop, step = random.random((2, 400)), np.arange(400) % 2, np.arange(400)
    template = sm.Grouped(sm.Windowed(sm.Quantile(), 200))
    reference, current = (template.copy().update(x, group=shop, time=step) for x in (was, now))
    assert sm.drift(reference, current)[1][200] == of_numbers(was[1::2], now[201::2])
    assert sm.drift(reference, current.pooled("group"))[0] == of_numbers(was, now[:200])
    assert sm.drift(reference, current.pooled()) == of_numbers(was, now)
    assert sm.drift(reference.pooled(), current)[0][0] == of_numbers(was, now[:200:2])
    with pytest.warns(sm.UndefinedMetricWarning, match="no rows in the baseline"):
        assert np.isnan(sm.drift(reference, current.update(1.0, group=7, time=0))[7][0]["psi"])


def test_what_cannot_be_compared_is_refused():
    scores = sm.ROCAUC().update([0, 1], [0.1, 0.9])
    for other, words in [
        (sm.MSE().update([1], [2]), "does not keep"),
        (sm.Quantile(), "no rows"),
        (sm.ClassShares().update([1]), "keeps predicted classes"),
        (sm.ROCAUC().update([0, 1], y_logit=[-1, 2]), "one scale"),
    ]:
        with pytest.raises(ValueError, match=words):
            sm.drift(other, scores)
    with pytest.warns(sm.UndefinedMetricWarning, match="infinite"):
        assert sm.drift(scores, sm.ROCAUC().update([0, 1], [0.1, np.inf]))["ks"] == 0.5


def test_scores_about_unlike_classes_are_refused():
    was = sm.ROCAUC(pos_label=0).update([0, 1], [0.9, 0.2])
    with pytest.raises(ValueError, match="about class 0 in the baseline and 1 now"):
        sm.drift(was, sm.ROCAUC().update([0, 1], [[0.9, 0.1], [0.2, 0.8]]))
