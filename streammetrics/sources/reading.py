"""Read log files as chunks, in order, while threads parse those ahead."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from streammetrics.errors import InputError, advised, worded
from streammetrics.kernels.threads import get_num_threads
from streammetrics.sources import names
from streammetrics.sources.chunk import Chunk, Mark, Task
from streammetrics.sources.columnar import MAGIC, is_divisible, read_columnar
from streammetrics.sources.delimited import Delimited
from streammetrics.sources.files import (
    SMALL,
    WHOLE,
    ChangedError,
    LogFile,
    Stream,
    head_of,
    identity,
    read_ahead,
    stamp,
)
from streammetrics.sources.folders import Folders, join
from streammetrics.sources.joining import joined, runs
from streammetrics.sources.partitions import within
from streammetrics.sources.request import Request
from streammetrics.sources.text import Parse, TextReader, header_of, kept_last_line

NO_MEMORY = "a row or batch of it needs more memory than there is"
_MOST_THREADS = 8  # Each holds a block and its columns, so this bounds the memory.

Run = Callable[[], list[Iterable[Chunk | None]]]
"""The task of reading some small files. What it gives may still have to read them."""
Step = Chunk | Task | Run | None


class PlacedError(InputError):
    """Its message already says where the trouble is."""


def read_chunks(steps: Generator[Step, None, None]) -> Generator[Chunk | None, None, None]:
    """What the steps give. None means waiting for more, and comes after all that went before."""
    threads = min(get_num_threads(), _MOST_THREADS)
    pool, ahead = ThreadPoolExecutor(threads), deque[Future[Any]]()
    try:
        for task in _with_errors_in_turn(steps):
            if isinstance(task, Chunk):
                ahead.append(Future())
                ahead[-1].set_result(task)
            elif task:
                ahead.append(pool.submit(task))
            while ahead and (not task or len(ahead) > threads + 1 or ahead[0].done()):
                yield from _chunks_of(ahead.popleft().result())
            if not task:
                yield None
        while ahead:
            yield from _chunks_of(ahead.popleft().result())
    finally:
        pool.shutdown(cancel_futures=True)
        steps.close()


def _chunks_of(result: Chunk | list[Iterable[Chunk | None]]) -> Iterator[Chunk | None]:
    for part in [[result]] if isinstance(result, Chunk) else result:
        yield from part


def read_once(files: Sequence[LogFile], request: Request) -> Generator[Step, None, None]:
    """The steps that read each file whole."""
    found = {identity(file.path, file.status): file for file in files if file.status}
    headers = Headers(request)
    for run in runs(read_ahead(files)):
        if len(run) == 1:
            yield from _read_each(run, found, headers)
        else:
            headers.known.clear()
            yield partial(_read_run, run, found, request)


def _read_run(
    files: Sequence[LogFile], found: Mapping[Hashable, LogFile], request: Request
) -> list[Iterable[Chunk | None]]:
    def apart(some: Sequence[LogFile]) -> Generator[Chunk | None, None, None]:
        return read_chunks(_read_each(some, found, Headers(request)))

    parts: list[Iterable[Chunk | None]] = []
    for some, chunk in joined(files, request):
        if chunk and chunk.size:
            chunk.apart = partial(apart, some)
        parts.append([chunk] if chunk else apart(some))
    return parts


def _read_each(
    files: Sequence[LogFile], found: Mapping[Hashable, LogFile], headers: "Headers"
) -> Generator[Step, None, None]:
    for file in files:
        with closing(FileReader(file, headers.request, headers)) as reader:
            with reader.naming_errors():
                if found.get(reader.open().identity, file).key != file.key and file.status:
                    raise ChangedError  # It would count twice.
            yield from reader.steps()


def _with_errors_in_turn(tasks: Iterator[Step]) -> Iterator[Step]:
    """Hold back an error of reading until the rows before it have been taken in."""
    try:
        yield from tasks
    except (ValueError, OSError) as error:
        yield partial(_raise, error)


def _raise(error: Exception) -> Chunk:
    raise error


class Headers:
    """The last header of each log, which serves for a later file of it that has none."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.known: dict[str, bytes] = {}

    def before(self, path: str, log: str) -> bytes | None:
        if log in self.known:
            return self.known[log]
        folder, own = os.path.split(log)
        with suppress(OSError):
            found = {name for name in Folders().listdir(folder) if names.rotation(name)[0] == own}
            order = names.oldest_first(found | {own})
            for name in reversed(list(itertools.takewhile(os.path.basename(path).__ne__, order))):
                head = head_of(join(folder, name), self.request.encoding)
                if head.strip() and (header := header_of(head, self.request)):
                    return header
        return None


class FileReader:
    """Reads one file from its `mark`, if marks are kept. A `growing` one can be read again."""

    def __init__(
        self,
        file: LogFile,
        request: Request,
        headers: Headers,
        mark: Mark | None = None,
        *,
        growing: bool = False,
    ) -> None:
        self.file, self.mark, self.growing = file, mark, growing
        self.request = within(request, file.partition)
        self.stream: Stream | None = None
        self._headers = headers
        self._text: TextReader | None = None

    def open(self) -> Stream:
        if not self.stream:
            path, encoding, columns = self.file.path, self.request.encoding, len(self.request.names)
            self.stream = Stream(
                path, encoding, columns, growing=self.growing, remote=self.file.remote
            )
        return self.stream

    def close(self) -> None:
        if self.stream:
            self.stream.close()
        self._text = None

    @property
    def can_grow(self) -> bool:
        return bool(self._text and not (self._text.stream.compressed or self._text.stream.remote))

    @property
    def has_layout(self) -> bool:
        return bool(self._text and self._text.layout)

    def steps(self, *, closed: bool = True) -> Iterator[Step]:
        """See `TextReader.tasks` for `closed`."""
        with self.naming_errors():
            stream = self.open()
            for task in self._tasks(stream, closed or (self.growing and stream.compressed)):
                yield task and self._step(task, stream)

    def kept_last_line(self) -> Task:
        assert self.mark
        with self.naming_errors():
            return partial(self._run, kept_last_line(self.mark, self.request))

    def _tasks(self, stream: Stream, closed: bool) -> Iterator[Task | None]:
        if self.file.part != WHOLE:
            if self.file.status and stream.stat[1:] != stamp(self.file.status)[1:]:
                raise ChangedError  # Its other parts may be of another file.
            if self.file.part[0] and not is_divisible(stream):
                return
        if stream.start.startswith(MAGIC):
            mark = (self.mark or Mark(stream.stat))._replace(stat=stream.stat)
            yield from read_columnar(stream, self.file.path, self.request, mark, self.file.part)
            if self.mark:
                yield partial(Chunk, finishes=True, progress=stream.stat[1])
            return
        log = self.mark.log if self.mark else names.log_of(self.file.key)
        earlier = partial(self._headers.before, self.file.path, log)
        self._text = self._text or TextReader(stream, self.request, self.mark, earlier)
        if self.mark:  # It may have moved since it was last read.
            self._text.mark = self.mark
        yield from self._text.tasks(growing=self.growing, closed=closed)
        if header := self._text.mark.header:
            self._headers.known[log] = header
        if not (self.has_layout or self.growing or self.file.matched):
            raise InputError("it is empty")

    def _step(self, task: Task, stream: Stream) -> Step:
        run = partial(self._run, task)
        if not isinstance(task, Parse):
            return run() if stream.plain and stream.stat[1] < SMALL else run
        slowness = 1 if isinstance(task.layout, Delimited) else 8  # Of a byte of JSON.
        return run if len(task.block.data) * slowness >= SMALL else run()

    def _run(self, task: Task) -> Chunk:
        with self.naming_errors():
            chunk = task()
        chunk.file, chunk.key = self.file.name, self.file.key
        return chunk

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        try:
            yield
        except PlacedError:
            raise
        except MemoryError as error:
            raise PlacedError(f"{self.file.name}: {NO_MEMORY}") from error
        except UnicodeEncodeError as error:
            raise PlacedError(f"{self.file.name}: a value has half of a surrogate pair") from error
        except UnicodeError as error:
            problem = advised(
                f"it is not {self.request.encoding} text",
                worded('set {encoding="cp1252"} or the like'),
            )
            raise PlacedError(f"{self.file.name}: " + problem) from error
        except (ValueError, RecursionError) as error:
            raise PlacedError.at(self.file.name, error) from error
        except OSError as error:
            if error.errno is not None:
                raise OSError(error.errno, error.strerror, self.file.name) from error
            raise PlacedError(f"{self.file.name}: it is cut off or damaged ({error})") from error
