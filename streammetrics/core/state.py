"""Everything that an accumulator has taken in, and the one path by which it changes."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

from streammetrics.batch.arrays import to_column
from streammetrics.batch.batch import OUTPUTS, Seen
from streammetrics.batch.domains import Domain
from streammetrics.batch.settings import Settings
from streammetrics.batch.truth import safe_labels
from streammetrics.core.arguments import Signature
from streammetrics.core.devices import DeviceQueue, on_device
from streammetrics.core.ledger import Check, Entry, Ledger, omitted_unevenly
from streammetrics.core.loads import Run
from streammetrics.core.stage import Stage
from streammetrics.core.stage_columns import MOST_CELLS
from streammetrics.statistics.base import Routes, Statistic, require
from streammetrics.statistics.guards import Changes, Uninterrupted, new_lock

_UNGROUPED = Routes()
_CLOSED = Stage()


class Need(NamedTuple):
    """What one metric needs accumulated. `binary` allows only two classes; `outputs` is the number
    of outputs, where an option fixes it; `checks` refuse batches that its statistics would take.
    """

    settings: Settings
    statistics: tuple[Statistic, ...]
    binary: bool
    outputs: int | None
    checks: tuple[Check, ...] = ()


class State:
    """A ledger for each distinct `Settings` among some needs, behind a stage and a lock.

    Callers hold `lock`, and call `flush` before they read a ledger.
    """

    def __init__(self, needs: Iterable[Need], signature: Signature | None = None) -> None:
        self.needs = list(needs)
        self.signature = signature or Signature.of(
            s for need in self.needs for s in need.statistics
        )
        self.lock = new_lock()
        self.reset()

    def reset(self) -> None:
        ledgers = {}
        for settings in dict.fromkeys(need.settings for need in self.needs):
            alike = [need for need in self.needs if need.settings == settings]
            statistics = (statistic for need in alike for statistic in need.statistics)
            checks = (check for need in alike for check in need.checks)
            binary = any(need.binary for need in alike)
            ledgers[settings] = Ledger(settings, statistics, binary, checks)
            for outputs in filter(None, (need.outputs for need in alike)):
                ledgers[settings].seen = ledgers[settings].seen.with_form(OUTPUTS, outputs)
        self._waiting: DeviceQueue | None = None
        self._alone: State | None = None
        self._changes = Changes()
        self.ledgers, self.stage, self._updated = ledgers, _CLOSED, False

    def update(self, values: tuple[Any, ...], named: dict[str, Any]) -> None:
        """Take in a batch that the stage has turned down."""
        given = self.signature.bind(values, named)
        if on_device(given):
            queue = self._queue()
            queue.put(given)
            if queue.is_full:
                self._unload(queue, leave=1)
            return
        passed = [id(x) for x in (*values, *named.values()) if x is not None]
        if passed != list(map(id, given.values())):  # As from a tuple, a mapping or a frame.
            values, named = (), given
            if self.stage.take(values, named):
                return
        if self._flush_stage() and self.stage.take(values, named):
            return
        entries = self._add(given)
        # A stage has a kernel to compile, which a single update would not repay.
        if self._updated and self._may_stage() and (domains := self._safe_domains(entries)):
            self.stage = Stage.after(given, values, named, domains)
        self._updated = True

    def step(self, values: tuple[Any, ...], named: dict[str, Any]) -> "State":
        """Take in a batch, and return a state that holds it alone until the next step."""
        self._flush_stage()
        given = self.signature.bind(values, named)
        entries = self._add(self._queue().move(given) if on_device(given) else given)
        self._alone = alone = self._alone or State(self.needs)
        for ledger, entry in zip(alone.ledgers.values(), entries, strict=True):
            ledger.clear()
            ledger.commit(entry, _UNGROUPED)
        return alone

    def flush(self) -> None:
        """Take in all rows that wait. A bad batch from a device is dropped alone, and reported."""
        if self._waiting:
            self._unload(self._waiting, leave=0)
        self._flush_stage()

    def _queue(self) -> DeviceQueue:
        if self._waiting is None:
            self._waiting = DeviceQueue(self.ledgers.values())
        return self._waiting

    def _unload(self, queue: DeviceQueue, leave: int) -> None:
        with Uninterrupted():
            queue.send()
            refusals = [refusal for run in queue.receive(leave) for refusal in self._take(run)]
        if refusals:
            more = f"; so were {len(refusals) - 3} more" * (len(refusals) > 3)
            raise ValueError("; ".join(refusals[:3]) + more)

    def _take(self, run: Run) -> list[str]:
        """Take in the good batches of a run, and say why the others were refused."""
        try:
            if not self.stage.take((), given := run.whole()):
                self.update((), given)
        except Exception as error:  # Whatever it is, the rest of the load must not be lost.
            if not run.lengths:
                return [f"batch {run.first} from the device was dropped: {error}"]
            return [refusal for batch in run.apart() for refusal in self._take(batch)]
        return []

    def _flush_stage(self) -> bool:
        """Take in the staged rows, and say whether there were any."""
        self._changes.require_whole()
        if staged := self.stage.waiting():
            self._add(staged, staged=True)
        return bool(staged)

    def _add(self, given: Mapping[str, Any], *, staged: bool = False) -> list[Entry]:
        entries, commit = self._prepare(given)
        with self._changes:
            # What is safe to stage may change with the labels, and nothing is if the commit fails.
            stage, self.stage = self.stage, _CLOSED
            commit()
            if staged and self._may_stage():
                stage.clear()
                self.stage = stage
        return entries

    def _prepare(self, given: Mapping[str, Any]) -> tuple[list[Entry], Callable[[], None]]:
        """Check a batch. Returns an entry for each ledger, and a step that cannot be refused."""
        columns = {role: to_column(role, value) for role, value in given.items()}
        entries = [ledger.prepare(columns) for ledger in self.ledgers.values()]
        if (skipped := omitted_unevenly(entries)) is not None:
            entries = [ledger.prepare(columns, skipped=skipped) for ledger in self.ledgers.values()]

        def commit() -> None:
            for ledger, entry in zip(self.ledgers.values(), entries, strict=True):
                ledger.commit(entry, _UNGROUPED)

        return entries, commit

    def _may_stage(self) -> bool:
        """Whether a full stage could be taken in without passing a limit."""
        return True

    def _safe_domains(self, entries: list[Entry]) -> dict[str, Domain]:
        """The values under which batches like this one are sure to pass in every ledger."""
        domains: dict[str, Domain] = {}
        for ledger, entry in zip(self.ledgers.values(), entries, strict=True):
            cells = sum(column.data.size for column in entry.batch.columns.values())
            if not entry.parts or not entry.batch.stageable or cells > MOST_CELLS:
                return {}
            safe = [*entry.batch.domains.items()] + [
                (role, safe_labels(ledger.seen, ledger.settings, ledger.binary, clusters))
                for role, clusters in entry.batch.labelled
                if entry.batch.domains[role].whole  # Else its labels come from scores.
            ]
            for role, domain in safe:
                domains[role] = domains[role] & domain if role in domains else domain
        return domains

    def merge(self, other: Self) -> None:
        """Take in a state that meets these needs, and perhaps more. This takes both locks."""
        first, second = sorted((self.lock, other.lock), key=id)
        with first, second:
            self.flush()
            other.flush()
            commit = self._prepare_merge(other)
            with self._changes:
                self.stage = _CLOSED
                commit()

    def _prepare_merge(self, other: Self) -> Callable[[], None]:
        agreed = self.reconcile(other)
        return lambda: self.absorb(other, _UNGROUPED, agreed)

    def reconcile(self, other: "State") -> list[Seen]:
        """What each ledger will have seen after a merge, if they can merge."""
        return [ours.reconcile(other.ledgers[ours.settings]) for ours in self.ledgers.values()]

    def absorb(self, other: "State", routes: Routes, agreed: list[Seen] | None = None) -> None:
        """Take in another state's slots. Without `agreed`, it has seen all that this one has."""
        for position, ours in enumerate(self.ledgers.values()):
            theirs = other.ledgers[ours.settings]
            ours.merge(theirs, agreed[position] if agreed else theirs.seen, routes)

    def dump(self) -> dict[str, Any]:
        """The state as a tree of JSON values and arrays, which later changes may alter."""
        self.flush()
        return {"ledgers": [ledger.dump() for ledger in self.ledgers.values()]}

    def restore(self, tree: Mapping[str, Any]) -> None:
        require(len(tree["ledgers"]) == len(self.ledgers), "its number of ledgers")
        for ledger, saved in zip(self.ledgers.values(), tree["ledgers"], strict=True):
            ledger.restore(saved)
