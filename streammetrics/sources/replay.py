"""Replay log files into an accumulator, keeping track of how far each has been read."""

import itertools
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streammetrics.batch.domains import BadRows
from streammetrics.compose.access import rankers_of
from streammetrics.core.access import A, count_skipped, settings_of, storages_of, takes_lists
from streammetrics.core.accumulator import Accumulator
from streammetrics.errors import InputError, worded
from streammetrics.roles import GROUP, KEY_ROLES, LABEL_ROLES
from streammetrics.sources.arguments import Arguments
from streammetrics.sources.badrows import BadRowError, describe
from streammetrics.sources.chunk import MOST_EXAMPLES, Chunk, Mark, note_marks
from streammetrics.sources.feeding import first_bad_row, skipping_bad_rows
from streammetrics.sources.files import LogFile
from streammetrics.sources.finding import find_files
from streammetrics.sources.following import Follower
from streammetrics.sources.mixing import (
    AS_WRITTEN,
    check_spellings,
    mixed_keys,
    spell_keys,
    takes_any_labels,
)
from streammetrics.sources.reading import NO_MEMORY, PlacedError, read_chunks, read_once
from streammetrics.sources.request import (
    Request,
    lacking_in_both,
    refuse_lacking,
    text_labels_of,
)
from streammetrics.sources.sample import TooFarError
from streammetrics.sources.sql import RESULT, read_query
from streammetrics.statistics.guards import Uninterrupted
from streammetrics.statistics.retrieval.order import Order

_MOST_PEEKED = 64 << 20  # Bytes.
_LEAST_WEIGHT = 1 << 12  # Of a chunk, however few rows it has.


class _MixedLabelsError(Exception):
    """Labels that looked like numbers have turned out to be text, in the roles given."""


class Replay:
    """One pass over some files. `examples` describes the first rows that were skipped.

    With `marks`, it starts from them and keeps them up to date, for a checkpoint. They agree with
    `metric` while `in_step`, which they are not after a chunk has been given up halfway.

    `gaps` says where rows may be gone; see `Follower`. The caller's `outputs` are not read.
    `label_form` is that of `Arguments`. `adapt` sees each batch first, and may replace `metric`.
    The result of an SQL `query` takes the place of the files.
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
        allow_gaps: bool = False,
        outputs: Sequence[str] = (),
        query: str | None = None,
    ) -> None:
        self.query, paths = query, paths if query is None else [RESULT]
        self._search = partial(find_files, paths, outputs=outputs, where=request.where)
        known = {path for mark in (marks or {}).values() for path in (mark.log, mark.path)}
        self.listing = self._search().check(known, follow=follow)
        self.files, self.request = self.listing.files, request
        self.marks = {} if follow and marks is None else marks
        self.skip_bad_rows, self.follow, self.allow_gaps = skip_bad_rows, follow, allow_gaps
        self._rereadable = not follow and all(file.size is not None for file in self.files)
        self._rereadable &= not any(mark.gone and mark.offset for mark in (marks or {}).values())
        self.gaps: list[str] = []
        self.text = {*LABEL_ROLES, *KEY_ROLES, AS_WRITTEN} if text_labels else set()
        self.lacking: dict[str, str] | None = None  # The columns that no row has had so far.
        self.in_step = True
        self.widths: dict[str, int] = {}
        self.label_form: str | None = None
        self.adapt: Callable[[Accumulator, Mapping[str, Any]], Accumulator] | None = None
        self.examples: list[str] = []
        self.passed_over = Counter[str]()
        self.progress: dict[str, int] = {}
        self._unfinished: dict[str, Chunk] = {}
        self._follower: Follower | None = None
        self._peeked: list[Chunk] = []
        self._last_key: str | None = None
        self._any_labels: bool | None = None
        self._chunks = self._read()

    def _reading(self) -> Request:
        """The request, with what has turned out about the files."""
        text = self.request.text.union(self.text if AS_WRITTEN in self.text else ())
        several = len(self.files) > 1 or not self.listing.is_fixed
        return replace(self.request, text=text, several=several or self.request.several)

    def _read(self) -> Generator[Chunk | None, None, None]:
        """The chunks. A column may be lacking in some of them, but not in all."""
        if self.lacking is None and any(mark.offset for mark in (self.marks or {}).values()):
            self.lacking = {}  # Earlier rows have had them all.
        named = ", ".join(repr(name) for file in self.files[:1] for name, _ in file.partition)
        hint = f" (its partitions are by {named})" * bool(named)
        with closing(self._open()) as chunks:
            for chunk in chunks:
                if chunk and (chunk.size or chunk.filtered) and self.lacking != {}:
                    errors = {x: f"{chunk.file}: " + y + hint for x, y in chunk.lacking.items()}
                    self.lacking = lacking_in_both(self.lacking, errors)
                elif chunk is None and self.follow:
                    refuse_lacking(self.lacking or {})
                yield chunk
        if not self.request.several:  # Or else there are more files than these.
            refuse_lacking(self.lacking or {})

    def _open(self) -> Any:
        if self.query is not None:
            return read_chunks(read_query(self.query, self._reading()))
        if self.marks is None:
            return read_chunks(read_once(self.files, self._reading()))
        self._follower = Follower(
            self.listing,
            self._search,
            self._reading(),
            self.marks,
            follow=self.follow,
            allow_gaps=self.allow_gaps,
        )
        return self._follower.chunks()

    @property
    def names_read(self) -> list[str]:
        """The files that count, with any that a checkpoint holds and that have since gone."""
        if self.marks is None:
            return [file.name for file in self.files]
        pipes = [file.name for file in self.files if file.size is None]
        return pipes + [mark.path or mark.log for mark in self.marks.values() if not mark.ignored]

    @property
    def files_passed_over(self) -> Mapping[str, str]:
        return (self._follower or self.listing).passed_over

    def preview(self) -> Generator[Chunk | None, None, None]:
        """The chunks from the start, which still count later. None: a live log has no more yet."""
        yield from self._peeked
        weight = sum(map(_weight, self._peeked))
        for chunk in self._chunks if weight < _MOST_PEEKED else ():
            if chunk:
                self._peeked.append(chunk)
                weight += _weight(chunk)
            if chunk or self.follow:
                yield chunk
            if weight >= _MOST_PEEKED:
                break
        if weight >= _MOST_PEEKED and not self._rereadable:
            raise TooFarError
        if weight >= _MOST_PEEKED:
            shown = sum(chunk.size for chunk in self._peeked)
            with closing(read_chunks(read_once(self.files, self._reading()))) as again:
                for chunk in filter(None, again):
                    if (shown := shown - chunk.size) < 0:
                        yield chunk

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
        declared = text_labels_of(storage.settings for storage in storages_of(template))
        settings = settings_of(template)  # The labels of multilabel flags name columns.
        self.text.update(LABEL_ROLES if declared and not settings.multilabel else ())
        labels = settings.labels or ()
        while True:
            self._arguments = Arguments(
                self.request.roles,
                declared,
                self.text,
                self.widths,
                self.label_form,
                labels,
                lists=takes_lists(template),
                sequences=settings.of_sequences,
            )
            peeked, self._peeked = self._peeked, []
            try:
                with closing(self._chunks):
                    for chunk in itertools.chain(_emptying(peeked), self._chunks):
                        if chunk and chunk.apart:
                            self._step_through(chunk, chunk.apart)
                        elif chunk:
                            self._step(chunk)
                        yield
                return
            except _MixedLabelsError as mixed:
                self.text.update(mixed.args)
                self.metric, self.examples, self._unfinished = template.copy(), [], {}
                self.passed_over.clear()
                self.marks = self.marks and {key: x.unread() for key, x in self.marks.items()}
                self._chunks = self._read()

    def finish(self) -> None:
        """Take in the last lines that a checkpoint leaves out, since they may yet grow."""
        for key in list(self._unfinished):
            self._take(self._unfinished.pop(key), may_restart=False)
        if AS_WRITTEN in self.text and not self.text >= KEY_ROLES:  # No option asked for that.
            check_spellings(self.metric)

    def _step_through(
        self, chunk: Chunk, apart: Callable[[], Generator[Chunk | None, None, None]]
    ) -> None:
        """Take the rows of several files at once, unless a bad one among them has to be located."""
        joinable = not self._orders  # The query at either end of each file has to stay open.
        if joinable and self.skip_bad_rows and len(self.examples) >= MOST_EXAMPLES:
            self._step(chunk)
            return
        with suppress(ValueError), Uninterrupted():  # An update is all or nothing.
            fit = all(self._arguments.misfits(name, x) is None for name, x in chunk.cells.items())
            if joinable and fit and chunk.size <= (self._arguments.most_rows or chunk.size):
                columns = self._arguments.of(chunk)
                self._adapted(columns).update(**columns)
                note_marks({} if self.marks is None else self.marks, chunk)
                self.progress[chunk.key] = chunk.progress
                return
        with closing(apart()) as chunks:
            for part in filter(None, chunks):
                self._step(part)

    @property
    def _orders(self) -> list[Order]:
        return [ranker.order for ranker in rankers_of(self.metric) if ranker.order]

    def _adapted(self, columns: Mapping[str, Any]) -> Accumulator:
        if self.adapt:
            self.metric = self.adapt(self.metric, columns)
        return self.metric

    def _step(self, chunk: Chunk) -> None:
        with Uninterrupted():
            self.in_step = False
            if chunk.unfinished:
                self._unfinished[chunk.key] = chunk
            else:
                self._unfinished.pop(chunk.key, None)
                self._take(chunk, may_restart=self._rereadable)
            if self.marks is not None:
                note_marks(self.marks, chunk)
            if chunk.marks and any(mark.gone and mark.offset for mark in chunk.marks.values()):
                self._rereadable = False
            self.gaps += chunk.gaps
            self.progress[chunk.key], self.in_step = chunk.progress, True

    def _take(self, chunk: Chunk, *, may_restart: bool) -> None:
        found = [
            BadRowError(f"{chunk.file}, {chunk.unit} {line}: " + why, row=line)
            for line, why in chunk.broken
        ]
        if chunk.key != self._last_key:  # A query may go on in any other file.
            self._last_key = chunk.key
            for order in self._orders:
                order.end_stretch()
        whole, rows = chunk, None if may_restart else self.metric.rows
        try:
            chunk = self._without_misfits(chunk, found)
            for part in _parts(chunk, self._arguments.most_rows):
                self._update(part, found, may_restart)
        except PlacedError:
            raise
        except MemoryError as error:
            raise InputError(f"{chunk.file}: {NO_MEMORY}") from error
        except ValueError as error:
            keys = (chunk.cells[name] for name in self.request.roles.get(GROUP, ()))
            if (mixed := mixed_keys(self.metric, keys) - self.text) and may_restart:
                raise _MixedLabelsError(*mixed) from error
            if mixed and self.metric.rows == rows:
                spell_keys(self.metric, mixed)
                self.text.update(mixed)
                self._take(whole, may_restart=False)
                return
            raise InputError.at(chunk.file, error) from error
        found.sort(key=lambda error: (error.row, error.message))
        if found and not self.skip_bad_rows:
            raise found[0]
        count_skipped(self.metric, chunk.lost)
        if chunk.passed_over:
            self.passed_over += Counter(chunk.passed_over)
        self.examples += [error.message for error in found][: MOST_EXAMPLES - len(self.examples)]

    def _without_misfits(self, chunk: Chunk, found: list[BadRowError]) -> Chunk:
        """Lists of another length cannot stand in their column's matrix, even under a mask."""
        keep = np.ones(chunk.size, np.bool_)
        for name, cells in chunk.cells.items() if chunk.size else ():
            if (misfits := self._arguments.misfits(name, cells)) is not None:
                width = self.widths.get(name, 1)
                problem = f"other rows have {width} value{'s' * (width > 1)} here"
                bad = BadRows(name, np.flatnonzero(misfits & keep), None, problem)
                self._note(chunk, found, (name,), bad)
                keep &= ~misfits
        if keep.all():
            return chunk
        rows = np.flatnonzero(keep)
        return replace(chunk.take(rows), lost=chunk.lost + chunk.size - len(rows))

    def _update(self, chunk: Chunk, found: list[BadRowError], may_restart: bool) -> None:
        report = partial(self._report, chunk, found, may_restart)
        try:
            columns = self._arguments.of(chunk)
        except BadRows as refused:
            report(refused)
            count_skipped(self.metric, len(refused.rows))
            if len(rest := np.delete(np.arange(chunk.size), refused.rows)):
                self._update(chunk.take(rest), found, may_restart)
            return
        self._adapted(columns)
        if self.skip_bad_rows:
            skipping_bad_rows(self.metric, columns, (chunk.size,), report)
        elif bad := first_bad_row(self.metric, columns, (chunk.size,)):
            report(bad)

    def _report(
        self, chunk: Chunk, found: list[BadRowError], may_restart: bool, bad: BadRows
    ) -> None:
        names, mixed = self.request.roles.get(bad.role, ()), self._mixes_labels(bad)
        if mixed and may_restart:
            raise _MixedLabelsError(*LABEL_ROLES, AS_WRITTEN)
        if mixed or not bad.skippable:
            error = describe(chunk, names, bad, bad.row)
            remedy = worded("set {text_labels=True} to read them all as text") * mixed
            raise PlacedError(error.message, remedy, error.column, error.row)
        self._note(chunk, found, names, bad)

    def _note(
        self, chunk: Chunk, found: list[BadRowError], names: tuple[str, ...], bad: BadRows
    ) -> None:
        """Describe as many of the rows as may be shown."""
        wanted = MOST_EXAMPLES - len(self.examples) if self.skip_bad_rows else 1
        if len(found) < len(chunk.broken) + 2 * wanted or not self.skip_bad_rows:
            found += [describe(chunk, names, bad, row) for row in bad.rows[:wanted]]

    def _mixes_labels(self, bad: BadRows) -> bool:
        """Whether a row is bad only in that its label is text and others are numbers, or so."""
        if bad.role not in LABEL_ROLES or bad.role in self.text or bad.missing:
            return False
        if self._any_labels is None and isinstance(bad.value, str | int):
            self._any_labels = takes_any_labels(self.metric, self.request.roles)
        return isinstance(bad.value, str | int) and bool(self._any_labels)


def _weight(chunk: Chunk) -> int:
    """One whose rows a filter has all taken away has let go of what it read."""
    return max(chunk.weight if chunk.size else 0, _LEAST_WEIGHT)


def _parts(chunk: Chunk, most: int | None) -> Iterator[Chunk]:
    """The rows of a chunk, at `most` so many at a time."""
    for start in range(0, chunk.size, step := most or max(chunk.size, 1)):
        stop = min(start + step, chunk.size)
        yield chunk if stop - start == chunk.size else chunk.take(np.arange(start, stop))


def _emptying(chunks: list[Chunk]) -> Iterator[Chunk]:
    while chunks:
        yield chunks.pop(0)
