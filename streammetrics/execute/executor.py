"""The way of a batch into a state: at once, through the stage, or through a device."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from streammetrics.batch.domains import BadRows, Domain
from streammetrics.batch.queries import read_columns
from streammetrics.batch.sequences import read_ragged
from streammetrics.core.state import State, joined_filters
from streammetrics.errors import InputError, count_of
from streammetrics.execute import host
from streammetrics.execute.arguments import Signature
from streammetrics.execute.devices import DeviceExecutor, on_device
from streammetrics.execute.mistakes import with_cause
from streammetrics.execute.stage import Stage
from streammetrics.execute.stage_columns import MOST_CELLS
from streammetrics.execute.stage_domains import row_axes, safe_domains
from streammetrics.execute.steps import Steps
from streammetrics.kernels.interpreter import repays_compiling
from streammetrics.roles import MASK, QUERY
from streammetrics.statistics.guards import new_lock

_CLOSED = Stage()


class Executor:
    """Holds the rows that wait for a state. Callers hold `lock`, and `flush` before they read."""

    _device_executor = DeviceExecutor

    def __init__(self, state: State) -> None:
        self.state, self.lock = state, new_lock()
        self.signature = Signature.of(x for need in state.needs for x in need.statistics)
        self._of_sequences = all(settings.of_sequences for settings in state.storages)
        self._forget()

    def reset(self) -> None:
        self.state.reset()
        self._forget()

    def _forget(self) -> None:
        self.stage, self._updated = _CLOSED, False
        self.device: DeviceExecutor | None = None
        self._alone: State | None = None
        self._steps: Steps | None = None
        self._full_steps = 0  # Those in a row that have taken the full path.

    def update(self, values: tuple[Any, ...], named: Mapping[str, Any]) -> None:
        """Take in a batch that the stage has turned down."""
        given = self.signature.bind(values, named)
        if "torch" in sys.modules and on_device(given):
            self._on_device().update(given)
            return
        passed = [id(x) for x in (*values, *named.values()) if x is not None]
        if passed != list(map(id, given.values())):  # As from a tuple, a mapping or a frame.
            values, named = (), given
            if self.stage.take(values, named):
                return
        if self.flush_stage() and self.stage.take(values, named):
            return
        summary = self.add(given)
        # A stage has a kernel to compile, which a few updates would not repay.
        if self._updated and repays_compiling() and (domains := self._safe_domains(summary)):
            self.stage = Stage.after(given, values, named, domains, self._row_axes(summary))
        self._updated = True

    def add(self, given: Mapping[str, Any], *, staged: bool = False) -> Any:
        if self.device and self.device.shards:
            self.device.merge_shards()
        if QUERY in self.signature.roles:
            given = read_columns(given, lists=self.state.takes_lists)
        elif self._of_sequences:
            given = read_ragged(given)
        try:
            summary = self._summarise(given)
        except InputError as error:
            raise with_cause(error, given, self.state) from error.__cause__
        with self.state.changes:
            # What is safe to stage may change with the labels, and nothing is if the commit fails.
            stage, self.stage = self.stage, _CLOSED
            self.state.commit(summary)
            if staged and self._may_stage():
                stage.clear()
                self.stage = stage
        return summary

    def _summarise(self, given: Mapping[str, Any]) -> Any:
        """Check a batch and reduce it for `State.commit`, which cannot refuse it."""
        return host.summarise_all(self.state.storages.values(), given)

    def _safe_domains(self, summary: Any) -> dict[str, Domain]:
        """The values under which batches like the one just committed are sure to pass, if any."""
        small = summary[0].batch.size <= MOST_CELLS
        return safe_domains(self.state.storages.values(), summary) if small else {}

    def _row_axes(self, summary: Any) -> int:
        return row_axes(self.state.storages.values(), summary)

    def _may_stage(self) -> bool:
        """Whether a full stage could be taken in without passing a limit."""
        return True

    def step(self, values: tuple[Any, ...], named: Mapping[str, Any]) -> State:
        """Take in a batch, and return a state that holds it alone until the next step."""
        steps, alone = self._steps, self._alone
        if steps and alone and steps.stage is self.stage and steps.take(values, named):
            self._full_steps = 1
            return alone
        self._steps, self._full_steps = None, self._full_steps + 1
        self.flush_stage()
        given = self.signature.bind(values, named)
        entries = self._on_device().step(given) if on_device(given) else self.add(given)
        self._alone = alone = alone or State(self.state.needs)
        for storage in alone.storages.values():
            storage.clear()
        alone.commit(entries)
        # A few calls would not repay a stage. Where none serves, it is tried ever more seldom.
        due = self._full_steps > 1 and repays_compiling()
        due = due and self._full_steps.bit_count() == 1 and not self.device
        as_passed = due and [*map(id, (*values, *named.values()))] == [*map(id, given.values())]
        if as_passed and Steps.suit(self.state, given):
            if domains := self._safe_domains(entries):
                self.stage = Stage.after(given, values, named, domains)
            self._steps = None if self.stage.coders else Steps(self.stage, alone)
        return alone

    def merge(self, other: "Executor") -> None:
        """Take in a state that meets our needs, and perhaps more. This takes both locks."""
        first, second = sorted((self.lock, other.lock), key=id)
        with first, second:
            self.flush()
            other.flush()
            commit = self.state.prepare_merge(other.state)
            where = joined_filters(self.state.filters, other.state.filters)
            with self.state.changes:
                self.stage = _CLOSED
                commit()
                self.state.where = where
                self.state.columns = self.state.columns or other.state.columns

    def flush(self) -> None:
        """Take in all rows that wait. A bad batch from a device is dropped alone, and reported."""
        self.state.require_whole()
        if self.device:
            self.device.flush()
        self.flush_stage()

    def flush_stage(self) -> bool:
        """Take in the staged rows, and say whether there were any."""
        self.state.changes.require_whole()
        if not (staged := self.stage.waiting()):
            return False
        try:
            self.add(staged, staged=True)
        except BadRows as error:
            raise InputError(
                f"dropped {count_of(self._add_good_rows(staged), 'row')} of earlier batches, as a "
                f"statistic is not stageable as it says: {error.problem}",
                "remove stageable = True, or narrow its inputs",
            ) from error
        return True

    def _add_good_rows(self, staged: Mapping[str, Any]) -> int:
        """Take in the staged rows but for those that are refused, and count those."""
        mask = np.array(staged.get(MASK, np.ones(self.stage.rows)), np.bool_)
        offered = mask.sum()
        while True:
            try:
                self.add({**staged, MASK: mask})
                return int(offered - mask.sum())
            except BadRows as error:
                mask[error.rows] = False

    def _on_device(self) -> DeviceExecutor:
        self.device = self.device or self._device_executor(self)
        return self.device
