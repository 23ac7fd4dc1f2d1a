import numpy as np
import pytest

import streammetrics as sm
from streammetrics.statistics.cells import Cells
from streammetrics.statistics.histogram import store


def fail(*args):
    raise MemoryError


@pytest.mark.parametrize("wrap", [lambda x: x, sm.Bootstrap])
@pytest.mark.parametrize("change", ["update", "staged", "merge"])
def test_half_a_batch_is_never_read_or_saved(wrap, change, monkeypatch):
    y = np.array([0, 1, 1])
    report = wrap(sm.Collection([sm.MAE(), sm.F1()])).update(y, y)
    other, saved = report.copy(), report.state_dict()
    for _ in range(4 * (change == "staged")):
        report.update(y, y)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(Cells, "add", fail)  # The sums have been changed by then.
        patch.setattr(Cells, "merge", fail)
        report.merge(other) if change == "merge" else report.update(y, 1 - y).compute()
    for use in (
        report.compute,
        report.to_bytes,
        lambda: report.update(y, y),
        lambda: other + report,
    ):
        with pytest.raises(RuntimeError, match="MemoryError stopped an earlier change"):
            use()
    assert report.load_state_dict(saved).compute() == {"mae": 0, "f1": 1}


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("read", ["compute", "to_bytes"])
@pytest.mark.parametrize(
    ("kind", "step"), [(sm.ROCAUC, (store, "settled")), (sm.PredictionDensity, (Cells, "add"))]
)
def test_rows_lost_while_a_read_tidies_them_never_look_whole(
    kind, step, read, grouped, monkeypatch
):
    batch, keys = ([0, 1, 1], [0.5, 0.25, 0.75]), {"group": [0, 0, 1]} if grouped else {}
    metric, other = ((sm.Grouped(kind()) if grouped else kind()) for _ in range(2))
    metric.update(*batch, **keys)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(*step, fail)
        getattr(metric, read)()
    for use in (metric.compute, metric.to_bytes, lambda: other.merge(metric)):
        with pytest.raises(RuntimeError, match="MemoryError stopped an earlier change"):
            use()
    assert other.update(*batch, **keys).rows == 3
    metric.reset()
    assert metric.update(*batch, **keys).to_bytes() == other.to_bytes()
