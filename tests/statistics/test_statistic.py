"""Statistics that a third party declares."""

from collections import Counter

import numpy as np
import pytest

import streammetrics as sm
from streammetrics.metrics.custom import SquaredError
from streammetrics.testing import check_metric

RANDOM = np.random.default_rng(0)
Y, PRICE = RANDOM.normal(size=200), RANDOM.lognormal(size=200)
P = Y + RANDOM.random(200)


class Shortfall(sm.Statistic):
    power: float = 1.0
    key = "shortfall({power})"
    inputs = {"y_true": sm.Domain(), "y_pred": sm.Domain(), "price": sm.Domain(low=0)}

    def term(self, y_true, y_pred, price):
        return price * np.abs(y_true - y_pred) ** self.power


class Grades(sm.Statistic):
    key = "grades"
    inputs = {"grade": sm.Domain(1, 5, whole=True)}
    stageable = True

    def keys(self, grade):
        return grade


class SignPairs(sm.Statistic):
    key = "sign_pairs"
    inputs = {"y_true": sm.Domain(), "y_pred": sm.Domain()}

    def keys(self, y_true, y_pred):
        return y_true > 0, y_pred > 0


class Overshoot(SquaredError):  # noqa: N818
    def check(self, y_true, y_pred):
        yield "y_pred", y_pred >= y_true, "it must not be below y_true"


class HiddenCheck(SquaredError):  # noqa: N818
    def summarise(self, batch):
        y, p = batch.pair()
        if (p < y).any():
            batch.refuse("y_pred", p < y, p[(p < y).argmax()].item(), "it is below y_true")
        return super().summarise(batch)


class FalsePromise(HiddenCheck):
    stageable = True


STATISTICS = {x.__name__: x() for x in (Shortfall, Overshoot, HiddenCheck, FalsePromise)}


class MeanOf(sm.Metric):
    kind: str

    def statistics(self):
        return (STATISTICS[self.kind],)

    def formula(self, sums):
        return float(sums.mean[0])


class MeanGrade(sm.Metric):
    def statistics(self):
        return (Grades(),)

    def formula(self, counts):
        return sum(grade * weight for grade, weight in counts.items()) / sum(counts.values())


def squares(y_true, y_pred, sample_weight=None):
    return np.average((y_true - y_pred) ** 2, weights=sample_weight)


def test_a_term_with_a_column_of_its_own_keeps_the_laws():
    def oracle(y_true, y_pred, price, sample_weight=None):
        return np.average(price * abs(y_true - y_pred), weights=sample_weight)

    columns = {"y_true": Y, "y_pred": P, "price": PRICE}
    check_metric(MeanOf(kind="Shortfall"), columns, oracle, weighted=True)


def test_keys_keep_the_laws():
    def oracle(grade, sample_weight=None):
        return np.average(grade, weights=sample_weight)

    check_metric(MeanGrade(), {"grade": RANDOM.integers(1, 6, 200)}, oracle, weighted=True)


def test_pairs_of_keys():
    class Signs(sm.Metric):
        def statistics(self):
            return (SignPairs(),)

        def formula(self, counts):
            return counts

    assert Signs()(Y, P) == Counter(zip((Y > 0).tolist(), (P > 0).tolist(), strict=True))


@pytest.mark.parametrize(
    ("metric", "batch", "message"),
    [
        (MeanGrade(), {"grade": [1, 2.5]}, "grade has 2.5 in row 1: it must hold whole numbers"),
        (MeanGrade(), {"grade": [6]}, "of at least 1 and of at most 5"),
        (MeanOf(kind="Shortfall"), {"y_true": [1], "y_pred": [1]}, "price is missing"),
        (MeanOf(kind="Shortfall"), {"y_true": [1], "y_pred": [1], "price": [-1]}, "at least 0"),
        (MeanOf(kind="Shortfall"), {"y_true": [9], "y_pred": [1], "price": [1e308]}, "not finite"),
    ],
)
def test_refusals_name_the_rule(metric, batch, message):
    with pytest.raises(ValueError, match=message):
        metric.update(**batch)


@pytest.mark.parametrize("kind", ["Overshoot", "HiddenCheck"])
def test_a_check_of_its_own_refuses_the_batch_that_breaks_it(kind):
    metric, good = MeanOf(kind=kind), (np.zeros(2), np.ones(2))
    for _ in range(5):
        metric.update(*good)
    with pytest.raises(ValueError, match="y_pred has 0.0 in row 0: .* below y_true"):
        metric.update(*good[::-1])
    assert (sm.from_bytes(metric.to_bytes()).compute(), metric.rows) == (1, 10)
    check_metric(metric.reset(), {"y_true": Y, "y_pred": P}, squares)


def test_the_laws_find_a_check_that_is_not_declared():
    with pytest.raises(AssertionError, match="below y_true"):
        check_metric(MeanOf(kind="FalsePromise"), {"y_true": Y, "y_pred": P}, squares)


def test_a_new_option_leaves_old_files_open(monkeypatch):
    class Extended(Shortfall):
        margin: float = 0.0

    saved = MeanOf(kind="Shortfall").update([1], [3], price=[2]).to_bytes()
    monkeypatch.setitem(STATISTICS, "Shortfall", Extended())
    assert sm.from_bytes(saved).compute() == 4


def test_unlike_statistics_cannot_share_a_key():
    with pytest.raises(ValueError, match="unlike statistics have the key 'SquaredError"):
        sm.Collection([sm.MSE(), MeanOf(kind="Overshoot")])


def metric_of(**declared):
    """The sums of a statistic that is declared so; None leaves an attribute out."""
    usual = {"key": "k", "inputs": SignPairs.inputs, "term": lambda self, y_true, y_pred: y_true}
    kind = type("Mine", (sm.Statistic,), {k: x for k, x in (usual | declared).items() if x})

    class Totals(sm.Metric):
        def statistics(self):
            return (kind(),)

        def formula(self, sums):
            return sums.total.tolist()

    return Totals()


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"key": None}, "Mine needs a key"),
        ({"key": "k({q})", "q": 1}, "only annotated options in braces.*'q'"),
        ({"inputs": None}, "Mine needs inputs"),
        ({"inputs": ["y_true"]}, "Mine needs inputs such as"),
        ({"inputs": {"y_true": sm.Domain}}, "Mine needs inputs such as"),
        ({"inputs": {"time": sm.Domain()}}, "Mine cannot read time"),
        ({"inputs": {"y_pred": sm.Domain(), "y_true": sm.Domain()}}, "y_true first"),
        ({"term": None}, "Mine needs a term"),
        ({"check": lambda self, y_true, y_pred: y_true > 0}, "check must yield"),
    ],
)
def test_a_mistake_in_the_declaration_is_named_at_once(declared, message):
    with pytest.raises(TypeError, match=message):
        metric_of(**declared)


def test_a_tuple_of_terms_is_columns_even_for_as_many_rows():
    metric = metric_of(term=lambda self, y_true, y_pred: (y_true, y_pred))
    assert metric([1, 2], [10, 20]) == [3, 30]


def test_keys_of_text_are_refused():
    with pytest.raises(ValueError, match="whole numbers"):
        metric_of(keys=lambda self, y_true, y_pred: ["a"]).update([1], [1])


@pytest.mark.parametrize("cuts", [[1, 2], (1, 2), [np.int64(1), np.int64(2)]])
def test_an_option_may_be_a_list(cuts):
    class Above(sm.Statistic):
        cuts: list
        key = "above({cuts})"
        inputs = {"values": sm.Domain()}

        def term(self, values):
            return values[:, None] > self.cuts

    class RowsAbove(sm.Metric):
        cuts: list

        def statistics(self):
            return (Above(self.cuts),)

        def formula(self, sums):
            return sums.total.tolist()

    assert sm.from_bytes(RowsAbove(cuts=cuts).update([1, 2, 3]).to_bytes()).compute() == [2, 1]


def test_columns_of_its_own_leave_the_order_of_arguments_and_cannot_be_compared():
    inputs = {"a": sm.Domain(), "b": sm.Domain()}
    metric = metric_of(inputs=inputs, term=lambda self, a, b: b - a)
    assert sm.Collection([metric, sm.MAPE()])([1], [3], a=[0], b=[5]) == {"totals": [5], "mape": 2}
    with pytest.raises(ValueError, match="against stands for predictions"):
        sm.Compare(metric.reset()).update(a=[0], b=[5], against=[1])


@pytest.mark.parametrize("more", [{}, {"mask": np.ones(2, bool)}, {"group": np.zeros(2, int)}])
def test_a_false_promise_costs_only_the_bad_rows(more):
    metric = metric_of(stageable=True, term=lambda self, y_true, y_pred: y_true / y_pred)
    metric = sm.Grouped(metric) if "group" in more else metric
    for divisor in (1.0, 1.0, 1.0, 0.0, 1.0):
        metric.update(np.ones(2), np.array([1, divisor]), **more)
    with pytest.raises(ValueError, match="dropped 1 row .* not finite.* remove stageable"):
        metric.compute()
    assert sm.from_bytes(metric.to_bytes()).compute() in ([9], {0: [9]})


def test_dicts_with_unlike_keys_are_lined_up_by_key():
    class Guesses(SignPairs):
        def keys(self, y_true, y_pred):
            return y_pred

    class Counted(sm.Metric):
        def statistics(self):
            return (Guesses(),)

        def formula(self, counts):
            return counts

    ours, theirs = np.repeat([0, 1], [50, 150]), np.repeat([1, 2], [50, 150])
    with pytest.warns(sm.UndefinedMetricWarning):
        found = sm.Compare(Counted()).update(ours, ours, against=theirs).compute()
    assert np.isnan(found.difference[0])
    assert 50 < found.low[1] < found.difference[1] == 100 < found.high[1] < 150
