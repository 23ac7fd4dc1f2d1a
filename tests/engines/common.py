"""The tests that every engine passes."""

import os
import signal
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.metrics.custom import MeanLoss
from streammetrics.testing import assert_close
from tests.docs.on_engines import test_the_manuals_examples  # noqa: F401

ROWS = 3000
_random = np.random.default_rng(6)
LABEL = _random.integers(0, 2, ROWS)
P = 1 / (1 + np.exp(1 - 2 * LABEL + _random.normal(0, 1.5, ROWS)))
WEIGHT = _random.lognormal(0, 1, ROWS)
SHOP = _random.choice(["Oslo", "Köln", "Lima"], ROWS)
TABLE = pa.table({"label": LABEL, "p": P, "weight": WEIGHT, "shop": SHOP})
ROLES = {"y_true": "label", "y_score": "p"}


def split(table, count):
    """Partitions of uneven sizes. Of more than two, the first and some others are empty."""
    cuts = np.sort(np.random.default_rng(count).integers(0, len(table), count - 1))
    cuts[: count > 2] = 0
    parts = np.split(np.arange(len(table)), cuts)
    return [table.take(pa.array(rows)) for rows in parts]


def report():
    return sm.Collection([sm.ROCAUC(), sm.LogLoss(), sm.F1()])


def expected(**weights):
    return {
        "roc_auc": sk.roc_auc_score(LABEL, P, **weights),
        "log_loss": sk.log_loss(LABEL, P, **weights),
        "f1": sk.f1_score(LABEL, P >= 0.5, **weights),
    }


def with_values(name, values):
    column = TABLE[name].to_pylist()
    for row, value in values.items():
        column[row] = value
    return TABLE.drop_columns(name).append_column(name, pa.array(column))


@pytest.mark.parametrize("count", [1, 7, 1000])
def test_any_number_of_partitions_gives_the_oracles_result(engine, count):
    frame = engine.frame(split(TABLE, count))
    filled = sm.accumulate(report(), frame, **ROLES, sample_weight="weight")
    assert_close(filled.compute(), expected(sample_weight=WEIGHT))
    assert filled.rows == ROWS


def test_rows_already_held_count_once_and_runs_give_the_same_bits(engine):
    start = report().update(LABEL[:500], P[:500])
    frame = engine.frame(split(TABLE[500:], 20))
    first, second = (sm.accumulate(start, frame, **ROLES) for _ in range(2))
    assert_close(first.compute(), expected())
    assert (first.rows, start.rows) == (ROWS, 500)
    assert first.to_bytes() == second.to_bytes()


def test_a_frame_without_rows_changes_nothing(engine):
    frame = engine.parquet(engine.write([TABLE[:0], TABLE[:0]]))
    assert sm.accumulate(sm.ROCAUC().update([0, 1], [0.1, 0.2]), frame, **ROLES).rows == 2


def test_labels_that_one_partition_has_in_columns_named_after_roles(engine):
    truth, guess = ["a", "b", "b", "c", "d", "d"], ["a", "a", "b", "e", "d", "c"]
    table = pa.table({"y_true": truth, "y_pred": guess, "other": range(6)})
    filled = sm.accumulate(sm.ConfusionMatrix(), engine.frame([table[:3], table[3:4], table[4:]]))
    assert list(filled.labels) == list("abcde")
    assert_close(filled.compute(), sk.confusion_matrix(truth, guess))


def test_lists_fields_and_odd_names_in_parquet(engine):
    scores = np.random.default_rng(0).dirichlet(np.ones(3), ROWS)
    truth = np.arange(ROWS) % 3
    output = pa.StructArray.from_arrays([pa.array(list(scores)), pa.array(SHOP)], ["p", "shop"])
    table = pa.table({"True `Class.id": truth, "out": output})
    frame = engine.parquet(engine.write([table[:1000], table[1000:]]))
    filled = sm.accumulate(sm.LogLoss(), frame, y_true="true `class.id", y_score="out.p")
    assert_close(filled.compute(), sk.log_loss(truth, scores))


def test_a_nest_of_wrappers(engine):
    times = pd.Timestamp("2024-03-01", tz="UTC") + pd.to_timedelta(np.arange(ROWS), "min")
    more = {"time": times.as_unit("us"), "old": P**2, "user": np.arange(ROWS) // 3}
    table = pa.table({**dict(zip(TABLE.column_names, TABLE.columns, strict=True)), **more})
    nest = sm.Grouped(sm.Windowed(sm.Bootstrap(sm.Compare(sm.BrierScore()), 20), "1d"))
    roles = {**ROLES, "group": "shop", "time": "time", "against": "old", "unit": "user"}
    filled = sm.accumulate(nest, engine.frame(split(table, 7)), **roles).compute()
    alone = nest.update(**{role: table[name] for role, name in roles.items()}).compute()
    assert_close(filled, alone)
    assert [len(days) for days in filled.values()] == [3, 3, 3]
    for shop, days in filled.items():
        for number, result in enumerate(days.values()):
            rows = (shop == SHOP) & (np.arange(ROWS) // 1440 == number)
            assert_close(result.model, sk.brier_score_loss(LABEL[rows], P[rows]))
            assert_close(result.against, sk.brier_score_loss(LABEL[rows], P[rows] ** 2))


def test_a_class_that_only_the_driver_has_runs_on_one_thread(engine):
    class Threads(MeanLoss):
        def loss(self, y_true, y_pred):
            return np.full(len(y_true), float(sm.get_num_threads()))

    frame = engine.through(engine.frame(split(TABLE, 3)), partial(_set_threads, 4))
    assert sm.accumulate(Threads(), frame, y_true="label", y_pred="p").compute() == 1


def _set_threads(threads):
    sm.set_num_threads(threads)


def _fail_once(marker, how):
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return
    if how == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    raise OSError("this task fails once")


@pytest.mark.parametrize("how", ["raised", "killed"])
def test_a_task_that_fails_after_taking_in_rows_counts_them_once(engine, how, tmp_path):
    class Flaky(MeanLoss):
        def loss(self, y_true, y_pred):
            if P[-1] in y_pred:
                _fail_once(tmp_path / "failed", how)
            return abs(y_true - y_pred)

    frame = engine.frame(split(TABLE, 7))
    filled = sm.accumulate(Flaky(), frame, y_true="label", y_pred="p")
    assert (tmp_path / "failed").exists()
    assert_close(filled.compute(), sk.mean_absolute_error(LABEL, P))
    assert filled.rows == ROWS


def test_a_bad_row_is_our_error_or_is_skipped(engine):
    table = with_values("p", {1005: 1.5, 1010: None})
    frame = engine.frame([table[:1000], table[1000:]])
    place = "(partition 1|in one block)"
    with pytest.raises(
        ValueError, match=rf"^{place}: column 'p' \(y_score\) has 1.5 in row 5: .*$"
    ):
        sm.accumulate(sm.LogLoss(), frame, **ROLES)
    filled = sm.accumulate(sm.LogLoss(), frame, **ROLES, skip_bad_rows=True)
    good = ~np.isin(np.arange(ROWS), [1005, 1010])
    assert_close(filled.compute(), sk.log_loss(LABEL[good], P[good]))
    assert (filled.rows, filled.skipped) == (ROWS - 2, 2)


def test_partitions_that_cannot_merge_are_our_error(engine):
    parts = [pa.table({"y_true": [x, "a"], "y_pred": ["a", x]}) for x in ("b", "ü\n")]
    with pytest.raises(ValueError, match=r"^the partitions do not fit together: .*'ü\\n'.*$"):
        sm.accumulate(sm.F1(pos_label="a"), engine.frame(parts))


def test_wrong_columns_are_refused(engine):
    frame = engine.frame([TABLE])
    with pytest.raises(ValueError, match="^there is no column 'lable'; did you mean 'label'"):
        sm.accumulate(report(), frame, y_true="lable", y_score="p")
    with pytest.raises(ValueError, match="^update needs y_true and y_score"):
        sm.accumulate(report(), frame)


@pytest.mark.parametrize("contiguous", [False, True])
def test_a_querys_rows_are_brought_together(engine, contiguous):
    random = np.random.default_rng(9)
    turns = np.arange(ROWS) if contiguous else random.permutation(ROWS)
    table = TABLE.append_column("q", [[f"q{x}" for x in np.arange(ROWS) // 6]]).take(turns)
    metrics = sm.Collection([sm.NDCG(3, contiguous=contiguous), sm.LogLoss()])
    roles = ROLES | {"query": "q"}
    start = sm.accumulate(metrics, table[:3], **roles)
    filled = sm.accumulate(start, engine.frame(split(table[3:], 5)), **roles)
    ndcg = sk.ndcg_score(LABEL.reshape(-1, 6), P.reshape(-1, 6), k=3)
    assert_close(filled.compute(), {"ndcg": ndcg, "log_loss": sk.log_loss(LABEL, P)})
    assert filled.rows == ROWS
    assert len(filled.to_bytes()) < (12_000 if contiguous else 6500)  # 4,000 are the ids.
