"""Saved states and checkpoints. `streammetrics.load` reads both, and ignores what they add."""

import hashlib
import os
import secrets
import stat
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from streammetrics.cli.messages import UsageError
from streammetrics.cli.planning import Plan
from streammetrics.compose.access import members_of, narrowed
from streammetrics.core import saving, stores
from streammetrics.core.access import empty_like, to_bytes_with
from streammetrics.core.accumulator import decoded
from streammetrics.errors import InputError
from streammetrics.report.origin import Origin
from streammetrics.sources.files import identity
from streammetrics.sources.folders import Folders, real
from streammetrics.sources.replay import Replay


class Record(NamedTuple):
    """What a saved state says of its rows. `runs` has an id for each replay that it holds."""

    origin: Origin
    runs: Sequence[str]

    @classmethod
    def new(cls) -> "Record":
        return cls(Origin(), [secrets.token_hex(8)])

    def of(self, replay: Replay) -> "Record":
        """With all that a replay has read so far."""
        passed_over = Counter(replay.passed_over)
        if replay.follow and replay.marks:
            passed_over["unfinished line"] += sum(bool(x.tail) for x in replay.marks.values())
        origin = Origin(
            columns=replay.request.roles,
            where=[replay.request.filters] * bool(replay.request.where),
            files=len(replay.names_read) if replay.query is None else None,
            passed_over=passed_over,
            gaps=replay.gaps,
        )
        return self._replace(origin=origin.passing_over(replay.files_passed_over))

    def settled(self, plan: Plan) -> Origin:
        return replace(self.origin, task=plan.task, positive=plan.positive)


def averaged(plan: Plan, average: str) -> Any:
    """The plan's metric with its open averages set, which changes no statistic."""
    if not plan.open_averages:
        return plan.metric
    members = {}
    for name, member in members_of(plan.metric).items():
        changed: dict[str, Any] = {"average": average} if name in plan.open_averages else {}
        members[name] = empty_like(member, **changed)
    return narrowed(plan.metric, members)


def settled(plan: Plan) -> Any:
    """The plan's metric, with the averages that suit the labels it has seen."""
    labels = set(plan.metric.labels) if plan.open_averages else set()
    return averaged(plan, "binary" if labels <= {0, 1} or labels <= {-1, 1} else "macro")


def save(path: str, plan: Plan, record: Record, **more: Any) -> None:
    tree: dict[str, Any] = {
        "open_averages": list(plan.open_averages),
        "label_form": plan.label_form,
    }
    tree |= {"origin": record.origin.tree(), "runs": record.runs}
    saving.write(path, to_bytes_with(settled(plan), tree | more))


@contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError.at(path, error) from error
    except (LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise UsageError(f"{path}: the saved state is inconsistent: {error!r}") from error


def load(path: str) -> tuple[Plan, Record, Mapping[str, Any]]:
    """The plan, with its averages open again, its record, and all that the file holds."""
    path = stores.checked(path) if stores.is_url(path) else path  # An error repeats it.
    with reading(path):
        metric, tree = decoded(data := saving.read(path))
        plan = Plan(metric, list(tree.get("open_averages", ())), tree.get("label_form"))
        runs = [*map(str, tree.get("runs", ()))] or [_id_of(path, data)]
        record = Record(Origin.of(tree.get("origin", {})), runs)
        return plan._replace(metric=averaged(plan, "macro")), record, tree


def _id_of(path: str, data: bytes) -> str:
    """For a state from Python or from 0.3.0. Two shards may give the same bytes."""
    status = Folders().stat(path)
    file = repr((identity(path, status), status.st_mtime_ns)).encode(errors="replace")
    return hashlib.sha256(file + data[-32:]).hexdigest()[:16]


def check_target(flag: str, path: str, others: Iterable[str] = (), *, state: bool = True) -> None:
    """Refuse at once a path that could not be written in the end, or whose file is needed."""
    target = real(path)
    if any(os.path.normcase(target) == os.path.normcase(real(x)) for x in others):
        raise UsageError(f"{flag} {path} would overwrite a file that this command uses")
    if stores.is_url(path):
        stores.check_writable(path)
    elif not (folder := Path(target).parent).is_dir() or not os.access(folder, os.W_OK):
        raise UsageError(f"{flag} {path}: its folder does not exist, or cannot be written to")
    if not (status := Folders().find(target)):
        return
    if not stat.S_ISREG(status.st_mode):
        raise UsageError(f"{flag} {path} is not a regular file")
    if not state and Path(target).suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{flag} {path} exists and is no HTML page; delete it first")
    if state and status.st_size:
        try:
            saving.check_file(target)
        except ValueError:
            raise UsageError(
                f"{flag} {path} exists and is no saved state; delete it first"
            ) from None
