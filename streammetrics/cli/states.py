"""Saved states and checkpoints. `streammetrics.load` reads both, and ignores what they add."""

import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from streammetrics.cli.messages import UsageError
from streammetrics.cli.planning import Plan
from streammetrics.compose import Collection
from streammetrics.compose.wrapper import Wrapper
from streammetrics.core import storage
from streammetrics.core.accumulator import from_bytes
from streammetrics.sources.chunk import UNREAD, Mark
from streammetrics.sources.replay import Replay

_LEAST_SECONDS = 0.25


def averaged(plan: Plan, average: str) -> Any:
    """The plan's metric with its open averages set, which changes no statistic."""
    if not plan.open_averages:
        return plan.metric
    members, wrapped = {}, isinstance(plan.metric, Wrapper)
    for name, member in (plan.metric._base if wrapped else plan.metric).items():
        changed = {"average": average} if name in plan.open_averages else {}
        members[name] = type(member)(**member._options() | changed)
    twin = plan.metric._around(Collection(members)) if wrapped else Collection(members)
    twin._state.merge(plan.metric._state)
    return twin


def settled(plan: Plan) -> Any:
    """The plan's metric, with the averages that suit the labels it has seen."""
    labels = set(plan.metric.labels) if plan.open_averages else set()
    return averaged(plan, "binary" if labels <= {0, 1} or labels <= {-1, 1} else "macro")


def save(path: str, plan: Plan, **more: Any) -> None:
    tree = storage.decode(settled(plan).to_bytes())
    storage.write(path, storage.encode(tree | more | {"open_averages": list(plan.open_averages)}))


def load(path: str) -> tuple[Plan, Mapping[str, Any]]:
    """The plan, with its averages open again, and all that the file holds."""
    try:
        data = storage.read(path)
        tree = storage.decode(data)
        plan = Plan(from_bytes(data), tree.get("open_averages", ()))
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from error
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


class Checkpoint:
    """One file with a state and the positions that it has reached, so that the two always agree.

    `options` are those of the command that decide the result.
    """

    def __init__(self, path: str, options: Mapping[str, str]) -> None:
        self.path, self.options = path, options
        self.plan: Plan | None = None
        self.marks: dict[str, Mark] = {}
        self._written: dict[str, Mark] = {}
        self._kept: Mapping[str, Any] = {"text": [], "widths": {}, "examples": []}
        self._due = time.monotonic() + _LEAST_SECONDS
        if Path(path).exists() and Path(path).stat().st_size:
            self.plan, tree = load(path)
            if "replay" not in tree:
                raise UsageError(f"{path} is a saved state, and no checkpoint; give another path")
            self._kept = tree["replay"]
            self._check_options(self._kept["options"])
            self.marks = {key: Mark(*mark) for key, mark in self._kept["marks"]}

    def _check_options(self, before: Mapping[str, str]) -> None:
        for flag in before.keys() | self.options.keys():
            was, now = (x.get(flag, "not given") for x in (before, self.options))
            if was != now:
                raise UsageError(
                    f"the options have changed since the checkpoint: {flag} was {was} and is now "
                    f"{now}; delete {self.path} to start again"
                )

    def restore(self, replay: Replay) -> None:
        """Give a replay what it knew before, if it is still about the same files."""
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
        replay.text.update(self._kept["text"])
        replay.widths.update(self._kept["widths"])
        replay.examples += self._kept["examples"]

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
