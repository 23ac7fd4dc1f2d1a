"""Replay log files on a Dask cluster, a task for each share of them."""

import math
import pickle
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from importlib import import_module
from pathlib import PurePath
from types import ModuleType
from typing import Any, NamedTuple

from streammetrics.core.access import A, empty_like, from_bytes_like
from streammetrics.core.extras import needs_extra
from streammetrics.errors import InputError
from streammetrics.roles import LABEL_ROLES
from streammetrics.sources import names
from streammetrics.sources.chunk import MOST_EXAMPLES
from streammetrics.sources.engines.job import Job, one_thread, tree
from streammetrics.sources.files import LogFile
from streammetrics.sources.mixing import (
    AS_WRITTEN,
    have_mixed_labels,
    merge_logs,
    takes_any_labels,
)
from streammetrics.sources.replay import Replay
from streammetrics.sources.request import lacking_in_both, refuse_lacking

_TASKS_A_THREAD = 4  # So that one slow task leaves no worker idle for long.
_LEAST_BYTES, _MOST_BYTES, _MOST_FILES = 1 << 20, 128 << 20, 256  # Of a task.


class _Part(NamedTuple):
    """What some files gave, and how they were read. Without a state, they do not fit together."""

    state: bytes | None
    text: frozenset[str]
    widths: Mapping[str, int] = {}
    examples: Sequence[str] = ()
    passed_over: Mapping[str, int] = {}
    lacking: dict[str, str] | None = None


@dataclass(frozen=True)
class _Round:
    """One reading of all files, in which the labels of the roles in `text` are text."""

    job: Job
    text: frozenset[str]
    widths: dict[str, int]
    label_form: str | None
    adapt: Any

    def read(self, files: Sequence[LogFile]) -> _Part:
        replay = Replay(files, self.job.request, skip_bad_rows=self.job.skip_bad_rows)
        replay.text.update(self.text)
        replay.widths.update(self.widths)
        replay.label_form, replay.adapt = self.label_form, self.adapt
        with one_thread:
            state = replay.fill(self.job.template).to_bytes()
        return _Part(
            state,
            frozenset(replay.text),
            replay.widths,
            replay.examples,
            replay.passed_over,
            replay.lacking,
        )

    def merge(self, parts: list[_Part]) -> _Part:
        text = self.text.union(*(part.text for part in parts))
        widths = {name: width for part in parts for name, width in part.widths.items()}
        examples = [example for part in parts for example in part.examples][:MOST_EXAMPLES]
        states = [
            part.state
            for part in parts
            if part.state and part.text == text and part.widths.items() <= widths.items()
        ]
        if len(states) < len(parts):
            return _Part(None, text)
        decoded = (from_bytes_like(self.job.template, state) for state in states)
        total = next(decoded)
        with one_thread:
            for other in decoded:
                try:
                    merge_logs(total, other)
                except ValueError:
                    roles = self.job.request.roles
                    mixed = have_mixed_labels(total, other) and takes_any_labels(total, roles)
                    return _Part(None, text.union((*LABEL_ROLES, AS_WRITTEN) if mixed else ()))
        passed_over = sum((Counter(part.passed_over) for part in parts), Counter[str]())
        lacking = reduce(lacking_in_both, (part.lacking for part in parts))
        return _Part(total.to_bytes(), text, widths, examples, passed_over, lacking)

    def run(self, client: Any, shares: Sequence[Sequence[LogFile]]) -> _Part:
        delayed = import_module("dask").delayed
        # Dask tries plain pickle first, which would send only the names of users' classes.
        pickled = map(import_module("cloudpickle").dumps, (self.read, self.merge))
        # Files may have changed since an earlier run, so no task has the key of an earlier one.
        read, merge = (delayed(partial(_call, task), pure=False) for task in pickled)
        part: _Part = client.compute(tree(map(read, shares), merge), sync=True)
        return part


def _call(pickled: bytes, argument: Any) -> Any:
    return pickle.loads(pickled)(argument)


def shares_of(files: Sequence[LogFile], threads: int) -> Iterator[list[LogFile]]:
    """What each task reads, in order: some small files, a large one, or part of a Parquet file."""
    tasks = _TASKS_A_THREAD * max(threads, 1)
    most_bytes = min(max(sum(x.size or 0 for x in files) // tasks, _LEAST_BYTES), _MOST_BYTES)
    most_files = min(math.ceil(len(files) / tasks), _MOST_FILES)
    share, held = list[LogFile](), 0
    for file in files:
        size, name = file.size or 0, PurePath(file.path).name
        if share and (len(share) == most_files or held + size > most_bytes):
            yield share
            share, held = [], 0
        if size > most_bytes and names.suffix(name) in ("parquet", "pq", ""):
            parts = math.ceil(size / most_bytes)
            yield from ([file._replace(part=(i, parts))] for i in range(parts))
        else:
            share, held = [*share, file], held + size
    if share or not files:
        yield share


def spread(replay: Replay, template: A, address: str, modules: Sequence[ModuleType] = ()) -> A:
    """What `replay.fill(template)` gives, from the workers of the Dask scheduler at `address`.

    They must see each file at the absolute path that it has here, and have their own credentials
    for a store. They need not have the `modules`, whose code goes with the tasks.
    """
    with needs_extra("dask"):
        distributed = import_module("distributed")
        for module in modules:
            import_module("cloudpickle").register_pickle_by_value(module)
    if once := next((file for file in replay.files if file.size is None), None):
        raise InputError(f"a cluster needs files that its workers can open, not {once.name}")
    if replay.follow or replay.marks is not None:
        raise InputError("a cluster cannot follow logs or keep a checkpoint")
    replay.close()
    files = [file.anchored() for file in replay.files]
    job = Job(empty_like(template), replace(replay.request, several=True), replay.skip_bad_rows)
    turn = _Round(job, frozenset(replay.text), replay.widths, replay.label_form, replay.adapt)
    try:
        with distributed.Client(address, set_as_default=False) as client:
            shares = list(shares_of(files, sum(client.nthreads().values())))
            while (part := turn.run(client, shares)).state is None:
                # Labels that have turned out to be text are read again as text. Any other clash
                # is a bad row, and which row that is depends on all before it.
                shares = shares if part.text > turn.text else [files]
                turn = replace(turn, text=part.text)
    except distributed.KilledWorker as error:
        raise OSError(f"the cluster's workers keep dying: {error}") from error
    refuse_lacking(part.lacking or {})
    replay.text.update(part.text)
    replay.examples, replay.passed_over = list(part.examples), Counter(part.passed_over)
    replay.metric = filled = template.copy().merge(from_bytes_like(template, part.state))
    replay.finish()
    return filled
