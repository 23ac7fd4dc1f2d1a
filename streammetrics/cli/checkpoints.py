"""Checkpoints: a saved state, with the position that it has reached in each file."""

import operator
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from streammetrics.cli import states
from streammetrics.cli.messages import UsageError
from streammetrics.cli.planning import Plan
from streammetrics.core.stores import is_url
from streammetrics.errors import Message
from streammetrics.report.companions import lacks_companions
from streammetrics.roles import SCORES
from streammetrics.sources import names
from streammetrics.sources.chunk import Mark
from streammetrics.sources.folders import Folders
from streammetrics.sources.mixing import migrate_keys
from streammetrics.sources.replay import Replay
from streammetrics.sources.sample import width_of
from streammetrics.statistics.base import require

_LEAST_SECONDS = 0.25
_STORE_SECONDS = 2.0  # Google's takes at most one write a second to an object.
_BYTES = "latin-1"  # Any bytes, as text for JSON.


def _count(value: Any) -> int:
    require(operator.index(value) >= 0, "a count is negative")
    return int(value)


def _position(
    stat: Any, offset: Any, lines: Any, crc: Any, first: Any, last: Any, end: Any
) -> Mark:
    inode, size, modified = map(operator.index, stat)
    first, last = ((_count(length), _count(checksum)) for length, checksum in (first, last))
    counts = _count(offset), _count(lines), _count(crc)
    return Mark((inode, size, modified), *counts, first, last, bool(end))


def _dump_marks(marks: Mapping[str, Mark]) -> dict[str, Any]:
    """Files mostly share their header, which is kept once."""
    headers = {x: i for i, x in enumerate(dict.fromkeys(mark.header for mark in marks.values()))}
    rows = [
        (key, mark._asdict() | {"header": headers[mark.header], "tail": mark.tail.decode(_BYTES)})
        for key, mark in marks.items()
    ]
    return {
        "headers": [x if x is None else x.decode(_BYTES) for x in headers],
        "files": [(key, list(fields.values())) for key, fields in rows],
    }


def _load_marks(kept: Mapping[str, Any]) -> Iterator[tuple[str, Mark]]:
    headers = [x if x is None else x.encode(_BYTES) for x in kept["headers"]]
    for key, fields in kept["files"]:
        *position, path, log, header, tail, live, rotated, gone, ignored, replaced, sample = fields
        mark = _position(*position)._replace(path=str(path), log=str(log), ignored=str(ignored))
        mark = mark._replace(
            header=headers[header], tail=tail.encode(_BYTES), replaced=bool(replaced)
        )
        mark = mark._replace(sample=tuple(map(_count, sample)))
        yield str(key), mark._replace(live=bool(live), rotated=bool(rotated), gone=bool(gone))


def _migrate_marks(kept: Sequence[Any], written: int) -> Iterator[tuple[str, Mark]]:
    """Those of 0.3.0, from a checkpoint that was `written` then.

    It kept a mark for each path, with a "+" for each time that the path was named again. It did
    not say that a followed or columnar file was finished. It read in order, so of columnar files
    only the last or the newest may not be.
    """
    marks = {str(key): _position(*fields) for key, fields in kept}
    begun = [key for key, mark in marks.items() if mark.offset]
    latest = {max(begun, default=""), max(begun, key=lambda x: marks[x].stat[2], default="")}
    for key, mark in marks.items():
        path = key.rstrip("+") if key.rstrip("+") in marks else key
        plain = mark.offset == mark.stat[1] and not names.is_compressed(path)
        finished = mark.finished or (plain if mark.lines else key in begun and key not in latest)
        mark = mark._replace(path=path, log=names.log_of(path), header=None, finished=finished)
        mark = mark._replace(live=mark.log == path, rotated=mark.log != path)
        yield key, mark if mark.offset else mark._replace(stat=(0, 0, written))


class Checkpoint:
    """One file with a state and the positions that it has reached, so that the two always agree.

    `options` are those of the command that decide the result.
    """

    def __init__(self, path: str, options: Mapping[str, str]) -> None:
        self.path, self.options = path, options
        self.plan: Plan | None = None
        self.record = states.Record.new()
        self.marks: dict[str, Mark] = {}
        self._written: dict[str, Mark] = {}
        self._text: list[str] = []
        self._widths: dict[str, int] = {}
        self._examples: list[str] = []
        self._lacking: dict[str, str] = {}
        self._pause = _STORE_SECONDS if is_url(path) else _LEAST_SECONDS
        self._due = time.monotonic() + self._pause
        if (status := Folders().find(path)) and status.st_size:
            self.plan, self.record, tree = states.load(path)
            if "replay" not in tree:
                raise UsageError(f"{path} is a saved state, and no checkpoint; give another path")
            with states.reading(path):
                kept = tree["replay"]
                before = {str(flag): str(value) for flag, value in kept["options"].items()}
                if "marks" in kept:
                    self.marks = dict(_migrate_marks(kept["marks"], status.st_mtime_ns))
                    if "--text-labels" not in before:
                        migrate_keys(self.plan.metric)
                else:
                    self.marks = dict(_load_marks(kept))
                self._widths = {name: _count(width) for name, width in kept["widths"]}
                self._text, self._examples = ([*map(str, kept[x])] for x in ("text", "examples"))
                self._lacking = {name: str(error) for name, error in kept.get("lacking", ())}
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
        """Give a replay what it knew before, if it can be `drawn`."""
        roles = replay.request.roles
        scores = width_of(roles, self._widths, *SCORES)
        if drawn and self.plan and lacks_companions(self.plan.metric, roles, scores):
            raise UsageError(
                f"{self.path} was begun without --report, and lacks what some plots need; delete "
                f"it to start again, or leave out --report and then run `show {self.path} --report`"
            )
        self._written = dict(self.marks)
        replay.text.update(self._text)
        replay.widths.update(self._widths)
        replay.examples += self._examples
        replay.lacking = self._lacking or None
        replay.passed_over.update(self.record.origin.passed_over)
        del replay.passed_over["file"], replay.passed_over["unfinished line"]  # Found anew.
        replay.gaps += self.record.origin.gaps

    def write(self, replay: Replay, plan: Plan, *, now: bool = False) -> None:
        """Save if it is time to. Saving gets at most a twentieth of the time."""
        start = time.monotonic()
        due = now or start >= self._due
        if due and replay.in_step and replay.marks and replay.marks != self._written:
            kept = {
                "options": self.options,
                **_dump_marks(replay.marks),
                "text": sorted(replay.text),
                "widths": list(replay.widths.items()),
                "lacking": [(x, Message(y).flags) for x, y in (replay.lacking or {}).items()],
                "examples": [Message(example).flags for example in replay.examples],
            }
            plan = plan._replace(metric=replay.metric)
            states.save(self.path, plan, self.record.of(replay), replay=kept)
            self._written, end = dict(replay.marks), time.monotonic()
            self._due = end + max(self._pause, 20 * (end - start))
