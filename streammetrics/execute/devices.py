"""Accumulate where the batches live, without waiting for their device.

A load of batches is added to a `Shard` on the device, whole or not at all, and one flag that says
which goes to the host. The load is kept until that flag has come. If the device had a doubt, the
host takes the load batch by batch: so it alone words refusals, and admits new labels and groups.
The host also takes the first batch of each form, which settles all that does not depend on values,
and the batches of statistics that cannot run on a device.
"""

import math
import weakref
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

from streammetrics.batch.tensors import is_tensor
from streammetrics.batch.truth import objection
from streammetrics.core.state import Entry, Storage
from streammetrics.errors import InputError
from streammetrics.execute.device_queue import DeviceQueue, bytes_of
from streammetrics.execute.transfers import Run, Transfer
from streammetrics.kernels.compile import Array
from streammetrics.statistics.guards import Uninterrupted

if TYPE_CHECKING:
    from streammetrics.execute.executor import Executor
    from streammetrics.execute.shards import KeysOfRows, Rows, Shard

CPU_IS_HOST = True  # Tests clear this, to send CPU tensors down this path.
MOST_LOADS = 8  # A host that is further ahead of the device waits for it, which bounds memory.
FEW_BYTES = 1 << 15  # So small a step is sooner sent than summed.


def on_device(given: Mapping[str, Any]) -> bool:
    return any(is_tensor(x) and not (x.is_cpu and CPU_IS_HOST) for x in given.values())


class Load(NamedTuple):
    """Batches of one form, and a transfer: of their rows, or else of what their `shard` reports."""

    form: Any
    transfer: Transfer
    shard: "Shard | None" = None
    runs: Sequence[Run] = ()
    rows: int = 0


class DeviceExecutor:
    """The part of an executor that takes batches on a device."""

    keys_of_rows: "KeysOfRows | None" = None

    def __init__(self, host: "Executor") -> None:
        self.host: Executor = weakref.proxy(host)  # A cycle would hold the device's memory.
        self.state = host.state
        self.queue = DeviceQueue(self._storages)
        statistics = [x for storage in self._storages for x in storage.stores]
        self.able = all(x.runs_on_device for x in statistics)
        # Where each load brings slots of its own, it gets a shard, which leaves with its flag.
        self.keeps_shards = not any(x.whole_samples for x in statistics)
        self.forms: dict[Any, bool] = {}  # Those that the host has taken, and if a shard can too.
        self.shards: dict[Any, Shard] = {}
        self.loads: deque[Load] = deque()
        self.refusals: list[str] = []
        self.dropped = 0

    @property
    def _storages(self) -> Collection[Storage]:
        return self.state.storages.values()

    def update(self, given: Mapping[str, Any]) -> None:
        self.queue.put(given)
        if self.queue.is_full or (self.able and self.queue.count == 1):
            with Uninterrupted():
                self._settle(MOST_LOADS - 1)
                self._dispatch()

    def flush(self) -> None:
        """Take in all batches, and report the bad ones."""
        if self.loads or self.queue or self.shards:
            with Uninterrupted():
                self._settle(0)
                self._dispatch()
                self._settle(0)
                self.merge_shards()
        if self.dropped:
            refusals, more = self.refusals, self.dropped - len(self.refusals)
            self.refusals, self.dropped = [], 0
            raise InputError("; ".join(refusals) + f"; so were {more} more" * bool(more))

    def step(self, given: Mapping[str, Any]) -> Any:
        """Take in a batch now, and return its entries."""
        run = self.queue.single(given)
        rows = self._rows(run) if bytes_of(run.columns) > FEW_BYTES else None
        self.merge_shards()
        load = rows and self._summarised([run], [rows], keep=False)
        entries = load and self._commit(load)
        return entries or self._add(Transfer([run]).arrive()[0], rows and rows.form)

    def merge_shards(self) -> None:
        """This comes before any other change of the state, as shards rely on its labels."""
        while self.shards:
            with self.state.changes:
                shard = self.shards.popitem()[1]
                (run,) = Transfer([Run(0, {"totals": shard.tensors()})]).arrive()
                entries = shard.entries(self._storages, run.whole()["totals"])
                self.state.commit(self._summary(entries, shard))

    def _rows(self, run: Run) -> "Rows | None":
        from streammetrics.execute.shards import Rows

        try:
            return Rows.of(self._storages, run.columns, self.keys_of_rows) if self.able else None
        except Exception:  # The host takes the batch, or names its fault.
            return None

    def _dispatch(self) -> None:
        """Add the batches that wait to shards, or send them on their way to the host."""
        read = [(run, self._rows(run)) for run in self.queue.drain()]
        for form, alike in groupby(read, lambda pair: pair[1] and pair[1].form):
            runs, rows = map(list, zip(*alike, strict=True))
            load = form and self._summarised(runs, rows, keep=self.keeps_shards)
            self.loads.append(load or Load(form, Transfer(runs)))

    def _summarised(self, runs: list[Run], rows: list["Rows"], *, keep: bool) -> Load | None:
        """Add rows to a shard if their form allows it: to one that we `keep`, or to a new one."""
        from streammetrics.execute.shards import Shard

        if not self.forms.get(form := rows[0].form):
            return None
        try:
            shard = self.shards.get(form) or Shard(self._groups())
            report = {"doubt": shard.add(self._storages, rows)}
        except Exception:  # Such as an operation that the device or `DeviceArray` lacks.
            self.forms[form] = False
            return None
        if keep:
            self.shards[form] = shard
        else:
            report["totals"] = shard.tensors()
            if bytes_of(report) > sum(bytes_of(run.columns) + FEW_BYTES for run in runs):
                self.forms[form] = self.keeps_shards  # The rows are smaller than their table.
                return None
        size = sum(math.prod(x.shapes[0]) for x in rows)
        return Load(form, Transfer([Run(0, report)]), shard, runs, size)

    def _settle(self, leave: int) -> None:
        """Finish with the loads in their order, but for up to `leave` whose flags are still due."""
        while self.loads:
            load = self.loads[0]
            if load.shard and len(self.loads) <= leave and not load.transfer.is_done:
                return
            if load.shard and not self.keeps_shards:
                self.host.flush_stage()  # Those rows came first, and must not be taken for late.
            self.loads.popleft()
            if not load.shard or self._commit(load) is None:
                for run in (Transfer([*load.runs]) if load.shard else load.transfer).arrive():
                    self._take(run, load.form)

    def _commit(self, load: Load) -> list[Entry] | None:
        """Take in the entries that came with a load's flag, if any; None if there is a doubt."""
        try:
            report = load.transfer.arrive()[0].whole()
            if report["doubt"] or not load.shard:
                return None
            totals = report.get("totals")
            entries = load.shard.entries(self._storages, totals) if totals else []
            summary = entries and self._summary(entries, load.shard)
        except Exception:  # As from a formula on one sample. The host finds the batch at fault.
            return None
        if entries:
            for storage, (batch, *_) in zip(self._storages, entries, strict=True):
                # The host may have admitted other labels meanwhile.
                if objection(batch.seen.classes, batch.seen, storage.settings, storage.binary):
                    return None
            with self.state.changes:
                self.state.commit(summary)
        self._count(load.rows)
        return entries

    def _take(self, run: Run, form: Any) -> None:
        """Have the host take the good batches of a run, and note why it refused the others."""
        try:
            if form and self.forms.get(form, True):  # Shards must know its labels at once.
                self._add(run, form)
            elif not self.host.stage.take((), given := run.whole()):
                self.host.update((), given)
        except Exception as error:  # Whatever it is, the rest of the transfer must not be lost.
            for batch in run.apart():
                self._take(batch, form)
            if not run.lengths:
                refusal = f"batch {run.first} from the device was dropped: {error}"
                self.refusals, self.dropped = [*self.refusals, refusal][:3], self.dropped + 1

    def _add(self, run: Run, form: Any) -> Any:
        """Have the host take a run at once. If every statistic has read it, its form is sound."""
        self.host.flush_stage()
        summary = self.host.add(run.whole())
        if form and all(entry.parts for entry in self._entries(summary)):
            self.forms.setdefault(form, True)
        return summary

    # What differs for a state whose slots have keys

    def _groups(self) -> Array | None:
        return None

    def _summary(self, entries: list[Entry], shard: "Shard") -> Any:
        """What `State.commit` takes. A load for which this raises goes to the host."""
        return entries

    def _entries(self, summary: Any) -> Iterable[Entry]:
        return list(summary)

    def _count(self, rows: int) -> None:
        """Note how many rows were offered, counted or not."""
