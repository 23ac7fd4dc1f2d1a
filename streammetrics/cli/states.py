"""Saved states and checkpoints. `streammetrics.load` reads both, and ignores what they add."""

import operator
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from streammetrics.cli.messages import UsageError
from streammetrics.cli.planning import Plan
from streammetrics.core import storage
from streammetrics.core.accumulator import from_bytes
from streammetrics.report.companions import lacks_companions
from streammetrics.report.readings import members_of, narrowed
from streammetrics.sources.chunk import UNREAD, Mark
from streammetrics.sources.replay import Replay

_LEAST_SECONDS = 0.25


def averaged(plan: Plan, average: str) -> Any:
    """The plan's metric with its open averages set, which changes no statistic."""
    if not plan.open_averages:
        return plan.metric
    members = {}
    for name, member in members_of(plan.metric).items():
        changed: dict[str, Any] = {"average": average} if name in plan.open_averages else {}
        members[name] = type(member)(**member._options() | changed)
    return narrowed(plan.metric, members)


def settled(plan: Plan) -> Any:
    """The plan's metric, with the averages that suit the labels it has seen."""
    labels = set(plan.metric.labels) if plan.open_averages else set()
    return averaged(plan, "binary" if labels <= {0, 1} or labels <= {-1, 1} else "macro")


def save(path: str, plan: Plan, **more: Any) -> None:
    tree = storage.decode(settled(plan).to_bytes())
    tree |= {"open_averages": list(plan.open_averages), "label_form": plan.label_form}
    storage.write(path, storage.encode(tree | more))


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from error
    except (LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise UsageError(f"{path}: the saved state is inconsistent: {error!r}") from error


def load(path: str) -> tuple[Plan, Mapping[str, Any]]:
    """The plan, with its averages open again, and all that the file holds."""
    with _reading(path):
        data = storage.read(path)
        tree = storage.decode(data)
        plan = Plan(from_bytes(data), list(tree.get("open_averages", ())), tree.get("label_form"))
        return plan._replace(metric=averaged(plan, "macro")), tree


def check_target(flag: str, path: str, others: Iterable[str] = (), *, state: bool = True) -> None:
    """Refuse at once a path that could not be written in the end, or whose file is needed."""
    target = Path(os.path.realpath(path))
    if any(target == Path(os.path.realpath(other)) for other in others):
        raise UsageError(f"{flag} {path} would overwrite a file that this command uses")
    if not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
        raise UsageError(f"{flag} {path}: its folder does not exist, or cannot be written to")
    if target.exists() and not target.is_file():
        raise UsageError(f"{flag} {path} is not a regular file")
    if not state and target.exists() and target.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{flag} {path} exists and is no HTML page; delete it first")
    if state and target.exists() and target.stat().st_size:
        try:
            storage.read(target)
        except ValueError:
            raise UsageError(
                f"{flag} {path} exists and is no saved state; delete it first"
            ) from None


def _count(value: Any) -> int:
    if operator.index(value) < 0:
        raise ValueError("the saved state is inconsistent: a count is negative")
    return int(value)


def _mark(stat: Any, offset: Any, lines: Any, crc: Any, first: Any, last: Any, end: Any) -> Mark:
    inode, size, modified = map(operator.index, stat)
    first, last = ((_count(length), _count(checksum)) for length, checksum in (first, last))
    return Mark(
        (inode, size, modified), _count(offset), _count(lines), _count(crc), first, last, end
    )


class Checkpoint:
    """One file with a state and the positions that it has reached, so that the two always agree.

    `options` are those of the command that decide the result.
    """

    def __init__(self, path: str, options: Mapping[str, str]) -> None:
        self.path, self.options = path, options
        self.plan: Plan | None = None
        self.marks: dict[str, Mark] = {}
        self._written: dict[str, Mark] = {}
        self._text: list[str] = []
        self._widths: dict[str, int] = {}
        self._examples: list[str] = []
        self._due = time.monotonic() + _LEAST_SECONDS
        if Path(path).exists() and Path(path).stat().st_size:
            self.plan, tree = load(path)
            if "replay" not in tree:
                raise UsageError(f"{path} is a saved state, and no checkpoint; give another path")
            with _reading(path):
                kept = tree["replay"]
                before = {str(flag): str(value) for flag, value in kept["options"].items()}
                self.marks = {str(key): _mark(*fields) for key, fields in kept["marks"]}
                self._widths = {name: _count(width) for name, width in kept["widths"]}
                self._text, self._examples = ([*map(str, kept[x])] for x in ("text", "examples"))
            self._check_options(before)

    def _check_options(self, before: Mapping[str, str]) -> None:
        for flag in before.keys() | self.options.keys():
            was, now = (x.get(flag, "not given") for x in (before, self.options))
            if was != now:
                raise UsageError(
                    f"the options have changed since the checkpoint: {flag} was {was} and is now "
                    f"{now}; delete {self.path} to start again"
                )

    def restore(self, replay: Replay, *, drawn: bool) -> None:
        """Give a replay what it knew before, if it is about the same files and can be `drawn`."""
        roles = replay.request.roles
        scores = sum(self._widths.get(x, 1) for x in roles.get("y_score", roles.get("y_logit", ())))
        if drawn and self.plan and lacks_companions(self.plan.metric, roles, scores):
            raise UsageError(
                f"{self.path} was begun without --report, and lacks what some plots need; delete "
                f"it to start again, or leave out --report and then run `show {self.path} --report`"
            )
        keys = {file.key for file in replay.files}
        if gone := self.marks.keys() - keys:
            raise UsageError(
                f"the checkpoint is of {min(gone)}, which is no longer among the files; "
                f"delete {self.path} to start again"
            )
        for key in keys - self.marks.keys() if replay.follow else ():
            if key.startswith(tuple(self.marks)):
                raise UsageError(f"{key} looks like a rotated log that was counted; leave it out")
        self.marks.update(dict.fromkeys(keys - self.marks.keys(), UNREAD))
        self._written = dict(self.marks)
        replay.text.update(self._text)
        replay.widths.update(self._widths)
        replay.examples += self._examples

    def write(self, replay: Replay, plan: Plan, *, now: bool = False) -> None:
        """Save if it is time to. Saving gets at most a twentieth of the time."""
        start = time.monotonic()
        due = now or start >= self._due
        if due and replay.in_step and replay.marks and replay.marks != self._written:
            kept = {
                "options": self.options,
                "marks": list(replay.marks.items()),
                "text": sorted(replay.text),
                "widths": list(replay.widths.items()),
                "examples": replay.examples,
            }
            save(self.path, plan._replace(metric=replay.metric), replay=kept)
            self._written, end = dict(replay.marks), time.monotonic()
            self._due = end + max(_LEAST_SECONDS, 20 * (end - start))
