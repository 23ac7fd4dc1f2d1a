"""The law suite, with every batch of numbers as tensors that a shard adds up."""

from dataclasses import replace

import numpy as np
import pytest

import streammetrics as sm
from streammetrics import testing
from streammetrics.execute import devices
from streammetrics.execute.executor import Executor
from tests.oracles import SUBJECTS
from tests.test_laws import title

torch = pytest.importorskip("torch")
arrays = pytest.importorskip("streammetrics.device.arrays")

ON_DEVICE = [
    subject
    for subject in SUBJECTS
    if all(statistic.runs_on_device for statistic in subject.metric.statistics())
    and all(column.dtype.kind in "biuf" for column in subject.columns.values())
]
# Metrics that differ only in their formula are alike to a device.
DISTINCT = {
    (
        subject.metric._need,
        *((x, c.shape[1:], c.dtype) for x, c in subject.columns.items()),
    ): subject
    for subject in ON_DEVICE
}.values()
# The others are about what only the host has: its threads, its stage, and resampling.
LAWS = [
    law
    for law in testing.LAWS
    if not any(word in law.__name__ for word in ("threads", "small_batches", "interval"))
]


@pytest.fixture(params=[True, False])
def float64(request, subject, monkeypatch):
    if not request.param and isinstance(subject.metric, sm.MinkowskiDistance):
        pytest.skip("high powers need float64, so these rows go to the host")
    monkeypatch.setattr(arrays, "WITHOUT_FLOAT64", set() if request.param else {"cpu", "cuda"})


@pytest.fixture(params=["cpu", *["cuda"] * torch.cuda.is_available()])
def sent(request, monkeypatch):
    """Has even first batches go to a shard, and reads after each. Lists those that the host got."""
    update, take, busy, sent = Executor.update, devices.DeviceExecutor._take, set(), []

    def as_tensors(executor, values, named):
        given = executor.signature.bind(values, named)
        plain = all(type(x) is np.ndarray and x.dtype.kind in "biuf" for x in given.values())
        if executor in busy or not plain or type(executor) is not Executor:
            return update(executor, values, named)
        tensors = {role: torch.tensor(x, device=request.param) for role, x in given.items()}
        device = executor._on_device()
        if rehearsed(executor, given) and (rows := device._rows(device.queue.single(tensors))):
            device.forms.setdefault(rows.form, True)
        busy.add(executor)
        try:
            device.update(tensors)
            return executor.flush()
        finally:
            busy.remove(executor)

    monkeypatch.setattr(Executor, "update", as_tensors)
    monkeypatch.setattr("streammetrics.execute.executor.safe_domains", lambda *_: {})
    monkeypatch.setattr(devices.DeviceExecutor, "_take", lambda *x: sent.append(x[1]) or take(*x))
    return sent


def rehearsed(executor, given):
    """Settle what a first batch would, such as the number of outputs, but take none of its rows."""
    storages = executor.state.storages.values()
    if all(storage.slot_rows.any() for storage in storages):
        return True
    try:
        entries = executor._summarise(given)
    except ValueError:
        return False
    for storage, entry in zip(storages, entries, strict=True):
        storage.seen = storage.seen._replace(form=entry.batch.seen.form)
    return all(entry.parts for entry in entries)


@pytest.mark.parametrize("subject", DISTINCT, ids=title)
def test_laws(subject, sent):
    for law in (law for law in subject.laws() if law in LAWS):
        # Each batch is read on its own, so the law that sends rows one by one gets few.
        few = law is testing.ignores_batching_order_and_merge_tree
        law(replace(subject, columns=subject.rows(slice(60))) if few else subject)


@pytest.mark.parametrize("subject", DISTINCT, ids=title)
def test_good_rows_stay_on_the_device(subject, float64, sent):
    metric = subject.filled()  # It has seen the labels.
    for law in (testing.weighs_rows_as_repeats, testing.skips_masked_rows):
        if law in subject.laws():
            law(subject)
    sent.clear()
    subject.agrees(metric.update(**subject.columns), np.tile(np.arange(subject.size), 2))
    assert not sent


@pytest.mark.parametrize("subject", DISTINCT, ids=title)
def test_groups_equal_their_oracle(subject, float64, monkeypatch):
    monkeypatch.setattr(devices, "CPU_IS_HOST", False)
    groups, keys = sm.Grouped(subject.metric), np.arange(subject.size) % 2 * 7 - 3
    everything = np.arange(subject.size)
    for chosen in (everything, *np.array_split(everything, 3)):
        columns = subject.rows(chosen) | {"group": keys[chosen]}
        groups.update(**{role: torch.tensor(x) for role, x in columns.items()})
        device = groups._executor.device
        device._settle(0), device._dispatch()
        monkeypatch.setattr(device, "_take", None if device.forms else device._take)
    assert [*device.forms.values()] == [True]
    subject.agrees(groups.pooled(), np.tile(everything, 2))
    alone = sm.Grouped(subject.metric).update(**subject.columns, group=keys)
    alone.update(**subject.columns, group=keys)
    testing.assert_close(groups.compute(), alone.compute(), subject.rtol)
