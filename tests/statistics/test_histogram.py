from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.core import saving
from streammetrics.statistics.histogram import Ranking, budget, settling
from streammetrics.testing import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:.*bounds wider than 1%")

SMOOTH = {
    "balanced": lambda z, random: expit(z),
    "rare": lambda z, random: 1e-4 * np.exp(z / 2),
    "uncommon": lambda z, random: 1e-2 * np.exp(z / 2),
    "saturated": lambda z, random: 1 - 1e-6 * expit(-z),
    "narrow": lambda z, random: 0.7 + 1e-6 * np.tanh(z / 3),
    "offset": lambda z, random: 1e6 + z,
    "logit": lambda z, random: 4 * z - 3,
    "heavy-tailed": lambda z, random: z + random.standard_cauchy(len(z)),
    "ascending": lambda z, random: expit(z),
    "descending": lambda z, random: expit(z),
}
LUMPY = ["tie", "cluster", "tie from halfway", "cluster from halfway"]


def stream(kind, rows):
    random = np.random.default_rng(rows)
    y = random.random(rows) < {"rare": 1e-3, "uncommon": 1e-2}.get(kind, 0.5)
    z = random.normal(size=rows) + 1.5 * y
    if kind in LUMPY:
        lump = random.random(rows) < np.where(y, 0.15, 0.45)
        lump[: rows // 2] &= "halfway" not in kind
        return y, np.where(lump, 0.3141 + 1e-9 * z * ("cluster" in kind), expit(z))
    scores = SMOOTH[kind](z, random)
    if kind.endswith("scending"):
        order = np.argsort(scores if kind == "ascending" else -scores)
        return y[order], scores[order]
    return y, scores


def exact(y, scores, weights=None):
    """Both areas from one scikit-learn sort, which takes no infinite score."""
    if np.isinf(scores).any():
        scores = np.unique(scores, return_inverse=True)[1]
    _, false, _, true, _ = sk.confusion_matrix_at_thresholds(y, scores, sample_weight=weights)
    recall = np.append(0, true) / true[-1]
    auc = np.trapezoid(recall, np.append(0, false) / false[-1])
    return auc, np.sum(np.diff(recall) * true / (true + false))


def areas():
    return sm.Collection([sm.ROCAUC(), sm.AveragePrecision()])


def merged(y, scores, batch, workers, weights=None):
    parts = [areas() for _ in range(workers)]
    for i, start in enumerate(range(0, len(y), batch)):
        rows = slice(start, start + batch)
        parts[i % workers].update(y[rows], scores[rows], None if weights is None else weights[rows])
    while len(parts) > 1:
        parts.append(parts.pop(0).merge(parts.pop(0)))
    return parts[0]


def assert_bounded(report, truth):
    for (_, metric), value in zip(report.items(), truth, strict=True):
        low, high = metric.bounds()
        assert low <= metric.compute() <= high
        assert low <= value <= high or (low == high == pytest.approx(value, rel=1e-10))


def test_the_oracle_is_scikit_learns():
    y, scores = stream("tie", 5000)
    expected = sk.roc_auc_score(y, scores), sk.average_precision_score(y, scores)
    assert_close(exact(y, scores), expected)


@pytest.mark.parametrize(("batch", "workers"), [(10**6, 1), (1000, 1), (30_000, 5)])
def test_exact_up_to_65536_scores(batch, workers):
    random = np.random.default_rng(0)
    scores = random.standard_cauchy(65_536)[random.permutation(10**6) % 65_536]
    y = random.random(len(scores)) < expit(scores)
    report = merged(y, scores, batch, workers)
    assert_close(tuple(report.compute().values()), exact(y, scores))
    assert all(metric.bounds() == (metric.compute(),) * 2 for _, metric in report.items())


@pytest.mark.parametrize("rows", [10**6, 10**7])
@pytest.mark.parametrize("kind", [*SMOOTH, *LUMPY])
def test_accuracy_past_the_exact_range(kind, rows):
    y, scores = stream(kind, rows)
    truth, slack = exact(y, scores), 10 if kind in LUMPY else 1
    for batch, workers in ((rows, 1), (4096, 1), (15_000, 3), (100_000, 1), (50_000, 7)):
        report = merged(y, scores, batch, workers)
        assert abs(report["roc_auc"].compute() - truth[0]) < 1e-6 * slack
        assert abs(report["average_precision"].compute() - truth[1]) < 1e-5 * slack
        assert np.ptp(report["roc_auc"].bounds()) < (5e-4 if kind in LUMPY else 2e-4)
        assert len(report.to_bytes()) <= 4 << 20
        assert_bounded(report, truth)


def test_curves_stay_close_past_the_exact_range():
    y, scores = stream("logit", 500_000)
    fpr, tpr, thresholds = sm.ROCCurve().update(y, scores).compute()
    assert (np.diff(thresholds) < 0).all()
    for rate, members in ((fpr, np.sort(scores[~y])), (tpr, np.sort(scores[y]))):
        assert np.abs(1 - np.searchsorted(members, thresholds) / len(members) - rate).max() < 1e-4


# A piece of a stream: where its scores lie, how their bits spread, and its share of positives.
pieces = st.lists(
    st.tuples(
        st.floats(allow_nan=False) | st.sampled_from([0.0, 0.3141, 1.0]),
        st.sampled_from(["tie", "uniform", "nested", "ladders"]),
        st.integers(1, 62),
        st.sampled_from([0.0, 0.001, 0.5, 1.0]),
        st.sampled_from([0.02, 0.3, 1.0]),
    ),
    min_size=1,
    max_size=5,
)


def hostile(pieces, rows, order, weighted):
    random = np.random.default_rng(len(pieces))
    y, scores = [[False, True]], [[0.25, 0.75]]
    for centre, shape, bits, rate, size in pieces:
        count = int(rows * size)
        noise = random.integers(0, 1 << bits, count) * (shape != "tie")
        if shape == "nested":  # As much weight at every scale about the centre.
            noise >>= random.integers(0, bits, count)
        if shape == "ladders":  # Many centres, each with neighbours at every scale.
            noise = noise >> max(bits - 11, 0) << max(bits - 11, 0) ^ 1 << random.integers(
                0, bits, count
            )
        values = (np.float64(centre).view(np.int64) ^ noise).view(np.float64)
        scores.append(np.where(np.isnan(values), centre, values))
        y.append(random.random(count) < rate)
    y, scores = np.concatenate(y), np.concatenate(scores)
    chosen = {
        "as made": np.arange(len(y)),
        "shuffled": random.permutation(len(y)),
        "by score": np.argsort(scores),
        "by class": np.argsort(y, kind="stable"),
    }[order]
    return y[chosen], scores[chosen], random.lognormal(0, 4, len(y)) if weighted else None


orders = st.sampled_from(["as made", "shuffled", "by score", "by class"])


@settings(max_examples=40)
@given(pieces, orders, st.booleans(), st.sampled_from([3000, 40_000, 10**6]), st.integers(1, 6))
def test_bounds_hold_and_stay_narrow(pieces, order, weighted, batch, workers):
    y, scores, weights = hostile(pieces, 250_000, order, weighted)
    report = merged(y, scores, batch, workers, weights)
    assert_bounded(report, exact(y, scores, weights))
    assert np.ptp(report["roc_auc"].bounds()) < 5e-3


@settings(max_examples=200)
@given(pieces, orders, st.booleans(), st.integers(20, 500), st.integers(1, 9), st.integers(4, 70))
def test_bounds_hold_with_very_few_bins(pieces, order, weighted, batch, workers, bins):
    y, scores, weights = hostile(pieces, 600, order, weighted)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(budget, "MAX_BINS", bins)
        assert_bounded(merged(y, scores, batch, workers, weights), exact(y, scores, weights))


def filled(kind):
    random = np.random.default_rng(0)
    y, scores = np.arange(30) % 3, random.dirichlet([1, 1, 1], 30)
    return {
        "binary": lambda: sm.ROCAUC().update(y > 0, scores[:, 0]),
        "classes": lambda: sm.AveragePrecision(average=None).update(y, scores),
        "pairs": lambda: sm.ROCAUC(multi_class="ovo").update(y, scores),
        "labels": lambda: sm.ROCAUC(multilabel=True).update(np.eye(3)[y], scores),
        "values": lambda: sm.Quantile().update(scores[:, 0]),
        "outputs": lambda: sm.MedianAbsoluteError().update(scores, scores[::-1]),
    }[kind]()


def without_last_column(saved):
    starts = saved["starts"].copy()
    starts[-round(saved["width"][0] ** 0.5) - 1 :] = end = starts[
        -round(saved["width"][0] ** 0.5) - 1
    ]
    return {"keys": saved["keys"][:end], "mass": saved["mass"][:end], "starts": starts}


ALTERATIONS = {
    "no bins": lambda x: {"keys": x["keys"][:0], "mass": x["mass"][:0], "starts": x["starts"][:1]},
    "an empty column": without_last_column,
    "another width": lambda x: {"width": x["width"] + 1, "starts": np.append(0, x["starts"])},
    "infinite weights": lambda x: {"mass": x["mass"] + np.inf},
    "weights whose sum overflows": lambda x: {"mass": x["mass"] * 1e307},
    "no weights": lambda x: {"mass": x["mass"] * 0},
    "keys of no number": lambda x: {"keys": x["keys"] | (2**63 - 1)},
}


@pytest.mark.parametrize("alteration", ALTERATIONS)
@pytest.mark.parametrize("kind", ["binary", "classes", "pairs", "labels", "values", "outputs"])
def test_altered_states_are_refused(kind, alteration):
    tree = saving.decode(filled(kind).to_bytes())
    assert sm.from_bytes(saving.encode(tree)).rows == 30
    (saved,) = tree["state"]["ledgers"][0]["statistics"].values()
    saved.update(ALTERATIONS[alteration](saved))
    with pytest.raises(ValueError, match="inconsistent"):
        sm.from_bytes(saving.encode(tree))


@pytest.mark.parametrize("distinct", [300, 20_000, 10**6])
def test_rows_of_mixed_forms_wait_together(distinct):
    random = np.random.default_rng(distinct)
    scores = random.integers(0, distinct, 400_000)
    y, weights = random.random(len(scores)) * distinct < scores, random.integers(1, 4, len(scores))
    report = areas()
    for i, rows in enumerate(np.split(np.arange(len(y)), np.sort(random.integers(0, len(y), 20)))):
        weights[rows] = weights[rows] if i % 2 else 1
        batch = scores[rows].astype([np.float32, np.int32, np.float64][i % 3])
        report.update(y[rows], batch, weights[rows] if i % 2 else None)
        batch[:] = 0  # The store must have its own copy.
    assert_bounded(report, exact(y, scores, weights))
    assert (np.ptp(report["roc_auc"].bounds()) == 0) == (distinct < 65_536)


@pytest.mark.parametrize("digits", [2, 15], ids=["ties", "grid"])
@pytest.mark.parametrize("later", [100_000, 300_000])
def test_a_second_group_may_come_after_the_first_has_fixed_bins(digits, later):
    random, grouped, exact = np.random.default_rng(0), sm.Grouped(sm.ROCAUC()), {}
    for key, rows in enumerate([300_000, later]):
        scores = random.random(rows).round(digits)
        truth = random.random(rows) < scores
        grouped.update(truth, scores, group=key)
        exact[key] = sk.roc_auc_score(truth, scores)
    assert grouped.compute() == pytest.approx(exact, abs=1e-6)


def test_subnormal_weights():
    random = np.random.default_rng(0)
    truth, scores = random.integers(0, 2, 60), random.random(60)
    auc = sm.ROCAUC().update(truth, scores, np.full(60, 1e-320))
    assert_close(auc.compute(), sk.roc_auc_score(truth, scores))


@pytest.mark.parametrize(("rows", "groups", "classes"), [(60_000, 1, 2), (9000, 7, 2), (900, 3, 4)])
@pytest.mark.parametrize("most", [budget.MAX_BINS, 64])
def test_numpy_and_the_kernels_sort_to_the_same_bytes(monkeypatch, rows, groups, classes, most):
    random, saved = np.random.default_rng(0), []
    y, group = random.integers(0, classes, rows), random.integers(0, groups, rows)
    scores = random.dirichlet(np.ones(classes), rows)
    if classes == 2:
        scores = np.append([0.0, -0.0, np.inf, -np.inf], random.normal(size=rows - 4).round(4))
    monkeypatch.setattr(budget, "MAX_BINS", most)
    monkeypatch.setattr(settling, "_PIECE", most * 64)
    for choice in (True, False):
        monkeypatch.setattr(settling, "leaves_to_numpy", lambda _, choice=choice: choice)
        auc = sm.Grouped(sm.ROCAUC(multi_class="ovo") if classes > 2 else sm.ROCAUC())
        for own in (slice(800), slice(None), slice(600)):
            saved.append(auc.update(y[own], y_score=scores[own], group=group[own]).to_bytes())
    assert saved[:3] == saved[3:]


def test_threads_do_not_share_their_scratch_memory():
    y, scores = stream("balanced", 400_000)

    def saved(shift):
        return sm.ROCAUC().update(y, scores + shift).to_bytes()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(saved, range(6))) == list(map(saved, range(6)))


def test_saved_bins_may_come_in_any_order():
    tree = saving.decode(filled("binary").to_bytes())
    (saved,) = tree["state"]["ledgers"][0]["statistics"].values()
    saved.update(keys=saved["keys"][::-1], mass=saved["mass"][::-1])
    assert sm.from_bytes(saving.encode(tree)).to_bytes() == filled("binary").to_bytes()


@settings(max_examples=25)
@given(pieces, orders, st.floats(0, 1), st.sampled_from([64, 2000]))
def test_far_bins_do_not_matter_to_a_quantile(pieces, order, q, bins):
    values = hostile(pieces, 6000, order, False)[1].clip(-1e300, 1e300)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(budget, "MAX_BINS", bins)
        metric = sum(sm.Quantile(q).update(part) for part in np.array_split(values, 5))
        found = metric.compute(), *metric.bounds()
        patch.setattr(Ranking, "around", lambda ranking, *shares: ranking)
        assert_close(found, (metric.compute(), *metric.bounds()))
