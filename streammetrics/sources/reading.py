"""Read log files as chunks, in order, while threads parse those ahead."""

import itertools
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from streammetrics.kernels.threads import get_num_threads
from streammetrics.sources.chunk import UNREAD, Block, Chunk, Mark, Task
from streammetrics.sources.columnar import MAGIC, read_columnar
from streammetrics.sources.delimited import Delimited, read_together
from streammetrics.sources.files import SMALL, STDIN, LogFile, Stream
from streammetrics.sources.request import Request
from streammetrics.sources.text import ChangedError, Layout, Parse, TextReader, is_intact

NO_MEMORY = "a row or batch of it needs more memory than there is"
_MOST_THREADS = 8  # Each holds a block and its columns, so this bounds the memory.
_POLL_SECONDS = 0.1
_MOST_TOGETHER = 64


class _Small(NamedTuple):
    """A small block of a table, and the task that parses it."""

    layout: Delimited
    block: Block
    run: Task


Step = Chunk | Task | _Small | None
S = TypeVar("S")


class PlacedError(ValueError):
    """Its message already says where the trouble is."""


def read_chunks(
    files: Iterable[LogFile],
    request: Request,
    marks: Mapping[str, Mark] | None = None,
    *,
    follow: bool = False,
) -> Generator[Chunk | None, None, None]:
    """The rows of the files, after their `marks` if any are kept. None means waiting for more."""
    logs = [_Log(file, request, marks, follow).tasks() for file in files]
    threads = min(get_num_threads(), _MOST_THREADS)
    pool, ahead = ThreadPoolExecutor(threads), deque[Future[Chunk]]()
    try:
        steps = _with_errors_in_turn(_in_turns(logs) if follow else itertools.chain(*logs))
        for task in _with_errors_in_turn(_small_ones_together(steps)):
            if isinstance(task, Chunk):
                ahead.append(Future())
                ahead[-1].set_result(task)
            elif task:
                ahead.append(pool.submit(task))
            while ahead and (not task or len(ahead) > threads + 1 or ahead[0].done()):
                yield ahead.popleft().result()
            if not task:
                yield None
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        for log in logs:
            log.close()


def _in_turns(logs: Iterable[Iterator[Step]]) -> Iterator[Step]:
    """Read each log until it has to wait, round after round."""
    live = list(logs)
    while live:
        for log in list(live):
            for task in log:
                if task is None:
                    break
                yield task
            else:
                live.remove(log)
        if live:
            yield None
            time.sleep(_POLL_SECONDS)


def _small_ones_together(steps: Iterator[Step]) -> Iterator[Chunk | Task | None]:
    def can_wait(step: Step) -> bool:
        return isinstance(step, _Small) or (isinstance(step, Chunk) and not step.size)

    for waits, run in itertools.groupby(steps, can_wait):
        while some := list(itertools.islice(run, _MOST_TOGETHER if waits else 1)):
            read_together((x.layout, x.block) for x in some if isinstance(x, _Small))
            yield from (x.run() if isinstance(x, _Small) else x for x in some)


def _with_errors_in_turn(tasks: Iterator[S]) -> Iterator[S | Task]:
    """Hold back an error of reading until the rows before it have been taken in."""
    try:
        yield from tasks
    except (ValueError, OSError) as error:
        yield partial(_raise, error)


def _raise(error: Exception) -> Chunk:
    raise error


class _Log:
    """One path, and each file that it leads to in turn if it is followed."""

    def __init__(
        self, file: LogFile, request: Request, marks: Mapping[str, Mark] | None, follow: bool
    ) -> None:
        self.file, self.request, self.follow = file, request, follow
        self.checksums, self.resume = marks is not None, (marks or {}).get(file.key)
        self.layout: Layout | None = None

    def tasks(self) -> Generator[Step, None, None]:
        with self._naming_errors():
            path, again = self._path_to_resume(), True
            while again:
                stream = Stream(path, self.request.encoding, len(self.request.names))
                with closing(stream):
                    again = self.follow and stream.regular and path != STDIN
                    again &= not stream.compressed and not stream.start.startswith(MAGIC)
                    for task in self._read(stream, path, growing=again):
                        yield task and self._step(task, stream)
                path, self.resume = self.file.path, None
                if again:  # From here on, a checkpoint is about the next file.
                    yield partial(self._run, partial(Chunk, mark=UNREAD))

    def _step(self, task: Task, stream: Stream) -> Step:
        run = partial(self._run, task)
        if not isinstance(task, Parse):
            return run() if stream.plain and stream.stat[1] < SMALL else run
        if len(task.block.data) >= SMALL:
            return run
        if stream.regular and isinstance(task.layout, Delimited):  # A pipe could keep it waiting.
            return _Small(task.layout, task.block, run)
        return run()

    def _path_to_resume(self) -> str:
        """The log's path, or the one it was rotated to since the checkpoint."""
        if self.follow and self.resume and self.resume.offset:
            for path in Path(self.file.path).parent.iterdir():
                with suppress(OSError):
                    if path.stat().st_ino == self.resume.stat[0]:
                        with closing(Stream(str(path), self.request.encoding)) as stream:
                            if stream.plain and is_intact(stream, self.resume):
                                return str(path)
        return self.file.path

    def _read(self, stream: Stream, path: str, *, growing: bool) -> Iterator[Task | None]:
        resume = self.resume if self.resume and self.resume.offset else None
        unchanged = resume is not None and tuple(resume.stat[1:]) == stream.stat[1:]
        if stream.start.startswith(MAGIC):
            if resume and not unchanged:
                raise ChangedError
            yield from read_columnar(stream, path, self.request, resume or Mark(stream.stat))
        elif resume and resume.finished and unchanged and not growing:
            yield partial(Chunk, progress=stream.stat[1])
        else:
            reader = TextReader(stream, self.request, checksums=self.checksums, layout=self.layout)
            pieces = self._growing(stream) if growing else iter(stream.read, b"")
            yield from reader.tasks(pieces, resume)
            self.layout = reader.layout
            if not (self.layout or growing or self.file.matched):
                raise ValueError("it is empty")

    def _growing(self, stream: Stream) -> Iterator[bytes | None]:
        """A file's text as it is written, until it is truncated or another takes its place."""
        while not stream.was_truncated():
            replaced = stream.was_replaced(self.file.path)
            piece = stream.read(growing=True)
            if replaced and piece == b"":
                return
            yield piece or None

    def _run(self, task: Task) -> Chunk:
        with self._naming_errors():
            chunk = task()
        chunk.file, chunk.key = self.file.name, self.file.key
        return chunk

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except PlacedError:
            raise
        except MemoryError as error:
            raise PlacedError(f"{self.file.name}: {NO_MEMORY}") from error
        except UnicodeEncodeError as error:
            raise PlacedError(f"{self.file.name}: a value has half of a surrogate pair") from error
        except UnicodeError as error:
            problem = f'it is not {self.request.encoding} text; set encoding="cp1252" or the like'
            raise PlacedError(f"{self.file.name}: {problem}") from error
        except (ValueError, RecursionError) as error:
            raise PlacedError(f"{self.file.name}: {error}") from error
        except OSError as error:
            if error.errno is not None:
                raise OSError(error.errno, error.strerror, self.file.name) from error
            raise PlacedError(f"{self.file.name}: it is cut off or damaged ({error})") from error
