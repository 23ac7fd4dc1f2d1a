"""Read what is new in some logs: once from a checkpoint, or round after round."""

import itertools
import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from streammetrics.sources.chunk import Chunk, Mark, note_marks
from streammetrics.sources.columnar import MAGIC
from streammetrics.sources.disk import File
from streammetrics.sources.files import ChangedError, LogFile, head_of, is_object, read_ahead
from streammetrics.sources.finding import Listing
from streammetrics.sources.joining import joined, runs
from streammetrics.sources.matching import fingerprint, starts_as_marked
from streammetrics.sources.names import is_compressed, may_be_own_log
from streammetrics.sources.reading import (
    FileReader,
    Headers,
    PlacedError,
    Step,
    read_chunks,
    read_once,
)
from streammetrics.sources.request import Request
from streammetrics.sources.tracking import Survey

_POLL_SECONDS, _STORE_POLL_SECONDS = 0.1, 2.0
_MOST_TRIES = 10
# An open file can be finished wherever it is moved to, but Windows would not let it be moved.
_MOST_HELD = 0 if os.name == "nt" else 64
_HELD_SECONDS = 5.0  # How long one that has left its folder stays open, if nothing is added.


class GapError(PlacedError):
    """Rows may be gone."""


class Follower:
    """Surveys the files that `search` finds, and reads each from its mark.

    Rows that may have gone since the `marks` were made are an error, unless `allow_gaps`. Those
    that go while it is following are only reported, since to stop would lose more.
    """

    def __init__(
        self,
        listing: Listing,
        search: Callable[[], Listing],
        request: Request,
        marks: Mapping[str, Mark],
        *,
        follow: bool,
        allow_gaps: bool,
    ) -> None:
        self.listing, self._search, self.request = listing, search, request
        self.marks, self.follow, self._allow_gaps = dict(marks), follow, allow_gaps
        self.passed_over = dict(listing.passed_over)
        self._headers = Headers(request)
        self._note_headers(sorted(marks.values(), key=lambda x: (not x.rotated, x.stat[2])))
        self._held: dict[str, tuple[FileReader, float]] = {}
        self._checked: set[str] = set()
        # The size and time at which a file could not be read.
        self._changed: dict[str, object] = {}
        self._cut_off: dict[str, Sequence[int]] = {}
        self._failed_surveys = 0
        self._more_may_come = self._searched = self._watching = False
        self._surveyed, self._pause = time.monotonic(), _POLL_SECONDS

    def chunks(self) -> Generator[Chunk | None, None, None]:
        with closing(read_chunks(self._follow() if self.follow else self._catch_up())) as chunks:
            for chunk in chunks:
                if chunk:
                    note_marks(self.marks, chunk)
                yield chunk

    def _catch_up(self) -> Generator[Step, None, None]:
        tries = 0
        while moved := (yield from self._round()):
            if (tries := tries + 1) == _MOST_TRIES:
                raise moved
            time.sleep(_POLL_SECONDS)

    def _follow(self) -> Generator[Step, None, None]:
        pipes = [read_once([x], self.request) for x in self.listing.files if not x.status]
        self._more_may_come = not self.listing.is_fixed
        try:
            moved = yield from self._round()
            while pipes or moved or self._more_may_come:
                for pipe in list(pipes):
                    if not (yield from _until_waiting(pipe)):
                        pipes.remove(pipe)
                yield None
                time.sleep(0 if pipes else self._pause)
                moved = yield from self._round()
        finally:
            for pipe in pipes:
                pipe.close()
            for key in list(self._held):
                self._release(key)

    def _round(self) -> Generator[Step, None, Exception | None]:
        """Returns the error of a file that has changed since the survey, if one has."""
        try:
            survey = self._survey()
        except (ChangedError, FileNotFoundError) as error:
            self._failed_surveys += 1
            if self._failed_surveys > _MOST_TRIES**2:
                raise
            return error
        watching, self._watching, self._failed_surveys = self._watching, self.follow, 0
        if survey.gaps and not (watching or self._allow_gaps):
            raise GapError(f"{survey.gaps[0]}, so rows may be gone")
        if survey.doubts and not self._allow_gaps:
            if not watching:
                raise GapError(survey.doubts[0])
            survey.gaps += survey.doubts
        if survey.marks != self.marks:
            yield Chunk(marks=survey.marks, gaps=survey.gaps)
        moved = None
        for file in self._joined(read_ahead(self._in_order(survey)), survey):
            if isinstance(file, Chunk):
                yield file
                continue
            key = file.key
            try:
                yield from self._read(key, file, survey)
            except (PlacedError, FileNotFoundError) as error:
                self._release(key)
                self._checked.discard(key)
                cause = error.__cause__
                if isinstance(cause, ChangedError) or isinstance(error, FileNotFoundError):
                    if self._changed.get(key) == (seen := (file.path, *survey.marks[key].stat)):
                        raise  # It has changed, and kept its size and time.
                    moved, self._changed[key] = error, seen
                elif self.follow and isinstance(cause, OSError) and not self.listing.is_fixed:
                    self._cut_off[key] = tuple(survey.marks[key].stat)
                else:
                    raise
        self.passed_over = self.listing.passed_over | survey.passed_over
        for key in self._cut_off.keys() & survey.files.keys():
            self.passed_over[survey.files[key].path] = "its end is damaged or not yet written"
        yield None  # So that `marks` are up to date for the next survey.
        return moved

    def _survey(self) -> Survey:
        start, held = time.monotonic(), self._still_held()
        since = "since it was read" if self._watching else "since the checkpoint"
        if self._searched:
            self.listing = self._search()
        self._searched = True
        survey = Survey(self.listing, self.marks, self.request.encoding, self._checked, held, since)
        self._pause = max(_POLL_SECONDS, min(5 * (time.monotonic() - start), _HELD_SECONDS / 2))
        if self.listing.folders.has_asked_a_store:  # Each request is paid for.
            self._pause = max(_STORE_POLL_SECONDS, 5 * (time.monotonic() - start))
            self._more_may_come = True
        if survey.gaps:  # A rotation in progress leaves one for a moment.
            time.sleep(2 * _POLL_SECONDS)
        if not survey.is_current():
            raise ChangedError
        for key in held - survey.files.keys() if start > self._surveyed + _HELD_SECONDS else ():
            if (path := self.marks[key].path) and survey.disk.at(self.marks[key].log):
                survey.gaps.append(f"{path} was rotated out of its folder, perhaps more than once")
        self._surveyed = time.monotonic()
        return survey

    def _still_held(self) -> set[str]:
        """The open files that are worth keeping so: none that is truncated, or gone and idle."""
        for key, (reader, read) in list(self._held.items()):
            stream, mark = reader.open(), self.marks[key]
            stream.refresh()
            idle = stream.stat == tuple(mark.stat) and time.monotonic() > read + _HELD_SECONDS
            if not stream.still_holds(stream.position):
                self._checked.discard(key)
                self._release(key)
            elif idle and mark.rotated:
                self._release(key)
        return set(self._held)

    def _in_order(self, survey: Survey) -> Iterator[LogFile]:
        """The files with something to read. What has been rotated away comes first."""
        regular = (file for file in self.listing.files if file.status)
        listed = dict(zip(survey.disk.listed, regular, strict=True))
        keys = {file: key for key, file in survey.files.items()}
        for key, mark in survey.marks.items():
            held = self._held[key][0].open() if key in self._held else None
            grown = held and (held.stat != tuple(mark.stat) or not mark.finished)
            if key not in survey.files and (mark.tail or grown):
                yield LogFile("", key, True, mark.path or mark.log)
        for file in (*(x for x in keys if not x.listed), *listed):
            if file in keys and self._has_more(keys[file], file, survey):
                known = listed.get(file) or LogFile(file.path, "", True, status=file.status)
                rotated = survey.marks[keys[file]].rotated
                # A log is empty for a while after its rotation.
                may_be_empty = known.matched or rotated or len(survey.marks) > len(listed)
                yield known._replace(key=keys[file], matched=may_be_empty)

    def _joined(self, files: Iterator[LogFile], survey: Survey) -> Iterator[LogFile | Chunk]:
        """The same files, but with the rows of new small ones in their place, where those join."""

        def is_new(file: LogFile) -> bool:
            mark = survey.marks[file.key]
            return not (self.follow or mark.offset or mark.tail or mark.gone)

        for new, neighbours in itertools.groupby(files, is_new):
            for run in runs(neighbours) if new else ([file] for file in neighbours):
                groups = joined(run, self.request, survey.marks) if run[1:] else [(run, None)]
                for some, chunk in groups:
                    if chunk:
                        chunk.apart = partial(self._apart, some, chunk.ends) if chunk.size else None
                        self._note_headers(chunk.ends.values())
                    yield from [chunk] if chunk else some

    def _apart(
        self, files: Sequence[LogFile], ends: Mapping[str, Mark]
    ) -> Generator[Chunk | None, None, None]:
        """The chunks of files that were joined. `marks` are at their `ends`, so none may differ."""

        def steps() -> Generator[Step, None, None]:
            for file in files:
                mark = ends[file.key].unread()
                with closing(FileReader(file, self.request, Headers(self.request), mark)) as reader:
                    with reader.naming_errors():
                        if reader.open().stat != tuple(mark.stat):
                            raise ChangedError
                    yield from reader.steps()

        return read_chunks(steps())

    def _note_headers(self, marks: Iterable[Mark]) -> None:
        self._headers.known |= {mark.log: mark.header for mark in marks if mark.header}

    def _has_more(self, key: str, file: File, survey: Survey) -> bool:
        mark = survey.marks[key]
        if mark.ignored or self._cut_off.get(key) == file.stat:
            return False
        self._cut_off.pop(key, None)
        is_text = (mark.lines or not mark.offset) and not is_compressed(mark.path)
        can_grow = self.follow and is_text and not is_object(file.status)
        if can_grow and not (key in self._checked or mark.rotated):
            return True  # So that it is open when it is rotated.
        return not mark.finished or bool(mark.tail and (not self.follow or _is_left(mark, survey)))

    def _read(self, key: str, file: LogFile, survey: Survey) -> Iterator[Step]:
        mark, found = survey.marks[key], survey.files.get(key)
        if mark.gone:
            yield FileReader(file, self.request, self._headers, mark).kept_last_line()
            return
        if key in self._held and found and self._held[key][0].open().identity != found.identity:
            self._release(key)
        if key not in self._held:
            reader = FileReader(file, self.request, self._headers, mark, growing=self.follow)
            self._held[key] = reader, 0.0
            self._check_opened(reader, mark)
        if file.remote:
            mark = mark._replace(
                first=fingerprint(head_of(file.path, self.request.encoding, file.remote))
            )
        reader, read = self._held.pop(key)
        reader.file, reader.mark, stream = file, mark, reader.open()
        if found:  # What was added since the survey may belong to a later rotation.
            stream.stat = found.stat
        idle = read and mark.finished and stream.stat == tuple(mark.stat)
        self._held[key] = reader, read if idle else time.monotonic()
        yield from reader.steps(closed=_is_left(mark, survey))
        self._checked.add(key)
        self._changed.pop(key, None)
        self._more_may_come |= reader.can_grow
        if not (self.follow and reader.can_grow and reader.has_layout):
            self._release(key)
        elif len(self._held) > _MOST_HELD:
            self._release(next(iter(self._held)))

    def _check_opened(self, reader: FileReader, mark: Mark) -> None:
        """The file may have been rotated or truncated since the survey."""
        with reader.naming_errors():
            stream = reader.open()
            number, size, modified = stream.stat
            if (size, modified) != tuple(mark.stat[1:]):
                head = head_of(reader.file.path, self.request.encoding)
                grown = number == mark.stat[0] and starts_as_marked(head, mark)
                if not grown or stream.compressed or stream.start.startswith(MAGIC):
                    raise ChangedError

    def _release(self, key: str) -> None:
        if key in self._held:
            self._held.pop(key)[0].close()


def _is_left(mark: Mark, survey: Survey) -> bool:
    """Whether the writer has moved on to a later file of the log."""
    live = survey.disk.at(mark.log)
    sure = mark.live or not may_be_own_log(Path(mark.path).name)
    return mark.rotated and sure and bool(live and live.stat[1])


def _until_waiting(steps: Iterator[Step]) -> Generator[Step, None, bool]:
    """Returns whether there may be more."""
    for step in steps:
        if step is None:
            return True
        yield step
    return False
