"""Replay log files into an accumulator, keeping track of how far each has been read."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from streammetrics.batch.domains import BadRows
from streammetrics.batch.truth import CLASSES
from streammetrics.core.accumulator import Accumulator
from streammetrics.core.guards import Uninterrupted
from streammetrics.sources.arguments import Arguments
from streammetrics.sources.cells import THOUSANDS, value_of
from streammetrics.sources.chunk import UNREAD, Chunk, Mark
from streammetrics.sources.feeding import count_skipped, first_bad_row, skipping_bad_rows
from streammetrics.sources.files import LogFile, find_files
from streammetrics.sources.reading import read_chunks
from streammetrics.sources.request import KEY_ROLES, Request, text_labels_of

A = TypeVar("A", bound=Accumulator)

MOST_EXAMPLES = 5
_MIXED_KEYS = re.compile(r"group column \d+ was (numbers|text)")
_MIXED_LABELS = "all numbers or all text"
_LABEL_ROLES = ("y_true", "y_pred", "against")


class _PlacedError(ValueError):
    """Its message already says where the trouble is."""


class BadRowError(_PlacedError):
    """A row of a file cannot be used, and could be skipped."""


class _MixedLabelsError(Exception):
    """Labels that looked like numbers have turned out to be text, in the roles given."""


class Replay:
    """One pass over some files. `examples` describes the first rows that were skipped.

    With `marks`, it starts from them and keeps them up to date, for a checkpoint. They agree with
    `metric` while `in_step`, which they are not after a chunk has been given up halfway.
    """

    metric: Accumulator

    def __init__(
        self,
        paths: Sequence[str | LogFile],
        request: Request,
        *,
        skip_bad_rows: bool = False,
        text_labels: bool = False,
        follow: bool = False,
        marks: dict[str, Mark] | None = None,
    ) -> None:
        self.files, self.request, self.marks = find_files(paths), request, marks
        self.skip_bad_rows, self.follow = skip_bad_rows, follow
        self._rereadable = not follow and all(file.size is not None for file in self.files)
        self.text = {*_LABEL_ROLES, *KEY_ROLES} if text_labels else set()
        self.in_step = True
        self.widths: dict[str, int] = {}
        self.examples: list[str] = []
        self.progress: dict[str, int] = {}
        self._unfinished: list[Chunk] = []
        self._peeked: list[Chunk] = []
        self._chunks = self._read()

    def _read(self) -> Any:
        marks = None if self.marks is None else dict(self.marks)
        return read_chunks(self.files, self.request, marks, follow=self.follow)

    def peek(self, rows: int) -> list[Chunk]:
        """Chunks with the first rows, or with all that a live log has so far. They still count."""
        seen = 0
        for chunk in self._chunks:
            if chunk:
                self._peeked.append(chunk)
                seen += chunk.size
            if seen >= rows or len(self._peeked) > rows or (seen and not chunk and self.follow):
                break
        return [chunk for chunk in self._peeked if chunk.size]

    def close(self) -> None:
        """Stop reading, if the rest of the rows are not wanted from here."""
        self._chunks.close()

    def fill(self, template: A) -> A:
        """A copy of `template` with all the rows."""
        for _ in self.steps(template):
            pass
        self.finish()
        return self.metric  # type: ignore[return-value]

    def steps(self, template: Accumulator, resumed: Accumulator | None = None) -> Iterator[None]:
        """Fill `metric`, pausing wherever it agrees with `marks`."""
        self.metric = template.copy() if resumed is None else resumed
        declared = text_labels_of(need.settings for need in template._needs())
        self.text.update(_LABEL_ROLES if declared else ())
        while True:
            self._arguments = Arguments(declared, self.text, self.widths)
            peeked, self._peeked = self._peeked, []
            try:
                with closing(self._chunks):
                    for chunk in itertools.chain(_emptying(peeked), self._chunks):
                        if chunk:
                            self._step(chunk)
                        yield
                return
            except _MixedLabelsError as mixed:
                self.text.update(mixed.args)
                self.metric, self.examples, self._unfinished = template.copy(), [], []
                self.marks = self.marks and dict.fromkeys(self.marks, UNREAD)
                self._chunks = self._read()

    def finish(self) -> None:
        """Take in the last lines that a checkpoint leaves out, since they may yet grow."""
        for chunk in _emptying(self._unfinished):
            self._take(chunk, may_restart=False)

    def _step(self, chunk: Chunk) -> None:
        with Uninterrupted():
            self.in_step = False
            if chunk.unfinished and self.marks is not None and not self.follow:
                self._unfinished.append(chunk)
            else:
                self._take(chunk, may_restart=self._rereadable)
            if chunk.mark and self.marks is not None:
                self.marks[chunk.key] = chunk.mark
            self.progress[chunk.key], self.in_step = chunk.progress, True

    def _take(self, chunk: Chunk, *, may_restart: bool) -> None:
        found = [(line, f"{chunk.file}, line {line}: {why}") for line, why in chunk.broken[:9]]
        if chunk.size:
            columns, misfits = self._arguments.of(self.request.roles, chunk.cells)
            report = partial(self._report, chunk, found, may_restart)
            try:
                if self.skip_bad_rows:
                    skipping_bad_rows(self.metric, columns, chunk.size, report, misfits)
                elif bad := first_bad_row(self.metric, columns, chunk.size, misfits):
                    report(bad)
            except _PlacedError:
                raise
            except ValueError as error:
                if may_restart and "group" not in self.text and _MIXED_KEYS.match(str(error)):
                    raise _MixedLabelsError("group") from error
                raise ValueError(f"{chunk.file}: {error}") from error
        if found and not self.skip_bad_rows:
            raise BadRowError(min(found)[1])
        count_skipped(self.metric, len(chunk.broken))
        self.examples += [text for _, text in sorted(found)][: MOST_EXAMPLES - len(self.examples)]

    def _report(
        self, chunk: Chunk, found: list[tuple[int, str]], may_restart: bool, bad: BadRows
    ) -> None:
        if self._mixes_labels(bad):
            if may_restart:
                raise _MixedLabelsError(*([bad.role] if bad.role in KEY_ROLES else _LABEL_ROLES))
            bad.problem += "; set text_labels=True to read them all as text"
            raise _PlacedError(self._describe(chunk, bad, bad.rows[0])[1])
        wanted = MOST_EXAMPLES - len(self.examples) if self.skip_bad_rows else 1
        if len(found) < len(chunk.broken[:9]) + 2 * wanted:
            found += [self._describe(chunk, bad, row) for row in bad.rows[:wanted]]

    def _mixes_labels(self, bad: BadRows) -> bool:
        """Whether a row is bad only in that its label is text and others are numbers, or so."""
        if _MIXED_LABELS not in bad.problem or bad.role in self.text:
            return False
        return bad.role in KEY_ROLES or _takes_any_labels(self.metric, self.request)

    def _describe(self, chunk: Chunk, bad: BadRows, row: int) -> tuple[int, str]:
        line, written = chunk.locate(int(row))
        names = self.request.roles.get(bad.role, ())
        names = _culprits(names, written, bad) or names
        cells = [written.get(name) for name in names]
        cell = cells[0] if len(cells) == 1 else cells
        problem = bad.problem
        if isinstance(cell, str) and (bad.missing or isinstance(bad.value, str)):
            if THOUSANDS.fullmatch(cell.strip()):
                problem = "it may be a fraction or thousands; write it without a thousands mark"
            elif bad.missing and value_of(cell) is None:
                problem = "values must be present"
            elif bad.missing and isinstance(value_of(cell), str):
                problem = "it must hold numbers"
        shown = "no value" if cell is None else repr(cell)
        shown = shown if len(shown) <= 80 else f"{shown[:77]}..."
        column = f"column{'s' * (len(names) > 1)} {', '.join(map(repr, names[:8]))}"
        return line, f"{chunk.file}, {chunk.unit} {line}, {column} has {shown}: {problem}"


def roles_in_text(refusal: ValueError, metric: Accumulator, request: Request) -> Sequence[str]:
    """The roles to read as text, if a merge was refused only for mixing numbers with text."""
    if _MIXED_KEYS.match(str(refusal)):
        return ["group"]
    mixed = _MIXED_LABELS in str(refusal) and _takes_any_labels(metric, request)
    return _LABEL_ROLES if mixed else ()


def _takes_any_labels(metric: Accumulator, request: Request) -> bool:
    ledgers = metric._state.ledgers.values()
    fixed = any(x.binary or x.settings.labels or CLASSES in x.seen.form for x in ledgers)
    return not fixed and request.roles.keys().isdisjoint(("y_score", "y_logit"))


def _culprits(names: tuple[str, ...], written: Mapping[str, Any], bad: BadRows) -> tuple[str, ...]:
    """The one of a role's columns that holds the bad value, if that can be told."""
    for name in names:
        cell = written.get(name)
        value = value_of(cell) if isinstance(cell, str) else cell
        absent = isinstance(value, str | None) or (isinstance(value, float) and math.isnan(value))
        if value == bad.value or (bad.missing and absent):
            return (name,)
    return ()


def _emptying(chunks: list[Chunk]) -> Iterator[Chunk]:
    while chunks:
        yield chunks.pop(0)
