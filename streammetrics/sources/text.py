"""Cut a text file into blocks of whole records, as it is or as it grows."""

import re
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from streammetrics.errors import InputError, worded
from streammetrics.sources.chunk import Block, Chunk, Mark, Task
from streammetrics.sources.compaction import sampled
from streammetrics.sources.delimited import Delimited
from streammetrics.sources.documents import JSON_START, Document, json_layout
from streammetrics.sources.files import BLOCK, ChangedError, Stream
from streammetrics.sources.jsonlines import JsonLines
from streammetrics.sources.objects import load
from streammetrics.sources.records import LONGEST_LINE, count_lines
from streammetrics.sources.request import Request

Layout = Delimited | JsonLines | Document

CHECKED_WHOLE = 256 << 20
_EDGE = 1 << 16
_WHOLE_LINE, _WORD = re.compile(rb"\n|\r."), re.compile(rb"\w+")
_BINARY = re.compile(rb"[\0-\6\x0e-\x19]")


@dataclass
class Parse:
    """The task of parsing a block. One without a `mark` may yet grow."""

    layout: Layout
    block: Block
    mark: Mark | None
    progress: int

    def __call__(self) -> Chunk:
        chunk = self.layout.parse(self.block)
        chunk.mark, chunk.unfinished, chunk.progress = self.mark, not self.mark, self.progress
        chunk.weight = len(self.block.data)
        return chunk


def layout_of(head: bytes, request: Request, path: str = "") -> Layout:
    start = head[:256].partition(b"\n")[0].replace((request.dialect.separator or ",").encode(), b"")
    if _BINARY.search(start) or b"\0" in head[:16]:
        raise InputError(
            "it is binary, and not Parquet or Arrow",
            worded('for text, set {encoding="utf-16"} or the like'),
        )
    return json_layout(head, request, path) or Delimited(head, request)


def _check_length(data: bytes, lines: int) -> None:
    """Only the first line can be too long, since the others came in one read."""
    if len(data) > LONGEST_LINE and not re.search(rb"[\r\n]", data[: LONGEST_LINE + 1]):
        raise InputError(f"line {lines + 1} is longer than the limit of {LONGEST_LINE >> 20} MiB")


def header_of(head: bytes, request: Request) -> bytes | None:
    """What comes before the rows of a text that starts so; None if it has no header."""
    try:
        return head[: layout_of(head, request).header_size]
    except ValueError:
        return None


def _is_other_header(head: bytes, header: bytes) -> bool:
    """Whether a first line is a header of other columns, rather than a row."""
    ours, theirs = (set(_WORD.findall(x)) for x in (header, head.lstrip().partition(b"\n")[0]))
    return bool(ours & theirs) and not any(word[:1].isdigit() for word in theirs)


def _is_whole_json(text: bytes) -> bool:
    """Whether a line needs no line end to show that it is finished."""
    try:
        return bool(JSON_START.match(text)) and load(text) is not None
    except (ValueError, RecursionError):
        return False


def _skip_to(stream: Stream, mark: Mark, data: bytes) -> bytes:
    """Read on from `data` to the mark, and return what has been read beyond it."""
    checksum, left = 0, mark.offset
    while len(data) < left:
        checksum, left = zlib.crc32(data, checksum), left - len(data)
        if not (data := stream.read() or b""):
            raise ChangedError
    if zlib.crc32(data[:left], checksum) != mark.checksum:
        raise ChangedError
    return data[left:]


def holds_text(stream: Stream, mark: Mark, *, quick: bool = False) -> bool:
    """Whether a file, whose first bytes are right, has all the text that `mark` stands for.

    If it is to be `quick`, or is large and has grown, only the end of that text is read.
    """
    if not stream.plain:
        with suppress(ChangedError):
            if stream.compressed or not quick or stream.stat[1] < mark.stat[1]:
                _skip_to(stream, mark, b"")
            return True
        return False
    if mark.offset > stream.stat[1]:
        return False
    if quick or (mark.offset > CHECKED_WHOLE and stream.stat[1] > max(mark.stat[1], mark.offset)):
        size, checksum = mark.last
        return zlib.crc32(stream.read_at(mark.offset - size, size)) == checksum
    checksum = 0
    for start in range(0, mark.offset, BLOCK):
        checksum = zlib.crc32(stream.read_at(start, min(BLOCK, mark.offset - start)), checksum)
    return checksum == mark.checksum


def past(mark: Mark, text: bytes | memoryview) -> Mark:
    last = (min(len(text), _EDGE), zlib.crc32(text[-_EDGE:])) if len(text) else mark.last
    checksum = zlib.crc32(text, mark.checksum)
    return mark._replace(checksum=checksum, last=last, sample=sampled(mark, text))


def _last_line(layout: Layout, mark: Mark, progress: int, *, counts: bool) -> Parse:
    """The task for a mark's `tail`. One that `counts` for good moves the mark past it."""
    block = Block(memoryview(mark.tail), mark.lines, 1, b'"' in mark.tail, last=True)
    offset, lines = mark.offset + len(mark.tail), mark.lines + 1
    after = past(mark, mark.tail)._replace(offset=offset, lines=lines, tail=b"")
    return Parse(layout, block, after if counts else None, progress)


def kept_last_line(mark: Mark, request: Request) -> Parse:
    """The task for the `tail` of a file that is gone."""
    request = replace(request, dialect=replace(request.dialect, json_layout="lines"))
    layout = layout_of((mark.header or b"") + mark.tail + b"\n", request)
    return _last_line(layout, mark, 0, counts=True)


class TextReader:
    """Turns a stream's text into tasks that parse it, from a `mark` that is kept up to date.

    `earlier_header` gives that of the log before it was rotated, for a file that has none.
    """

    def __init__(
        self,
        stream: Stream,
        request: Request,
        mark: Mark | None,
        earlier_header: Callable[[], bytes | None],
    ) -> None:
        self.stream, self.request, self._earlier_header = stream, request, earlier_header
        self.mark, self._checksums = mark or Mark(stream.stat), mark is not None
        self.layout: Layout | None = None
        self._rest = b""

    def tasks(self, *, growing: bool = False, closed: bool = True) -> Iterator[Task | None]:
        """For the text that is there now; call it again for more. None means waiting for a pipe.

        Unless the file is `closed`, a last line without its end stays in the mark. Its chunk is
        then `unfinished`, and of a `growing` file there is none.
        """
        self.mark = self.mark._replace(stat=self.stream.stat, finished=False, tail=b"")
        waits, pieces = growing and not closed, iter(self.stream.read, b"")
        if self.layout is None:
            data = self._rest = yield from self._read_head(pieces)
            if waits and not _WHOLE_LINE.search(data.lstrip()) and _is_whole_json(data):
                waits, closed = False, True
            if data and not data.isspace() and (not waits or _WHOLE_LINE.search(data.lstrip())):
                self._start(data)
        if self.layout is not None:
            self._rest = yield from self._cut(self._rest, final=False)
            for piece in pieces:
                if piece is None:
                    yield None
                else:
                    self._rest = yield from self._cut(self._rest + piece, final=False)
            if not waits:
                self._rest = yield from self._cut(self._rest, final=True)
        tail = self._rest if self.layout and not isinstance(self.layout, Document) else b""
        self.mark = self.mark._replace(finished=bool(tail) or not self._rest.strip(), tail=tail)
        if self._checksums:
            yield partial(Chunk, mark=self.mark, progress=self.stream.position)
        if self.layout and tail and not waits:
            yield (task := _last_line(self.layout, self.mark, self.stream.position, counts=closed))
            if task.mark:
                self.mark, self._rest = task.mark, b""

    def _start(self, data: bytes) -> None:
        """Find the layout, and move past the header or to the mark."""
        self.layout, size = self._find_layout(data)
        if not self.mark.offset:
            self._advance(memoryview(data)[:size])
            self._rest = data[size:]
        elif self.stream.plain:
            if not holds_text(self.stream, self.mark, quick=True):
                raise ChangedError
            self.stream.seek(self.mark.offset)
            self._rest = b""
        else:
            self._rest = _skip_to(self.stream, self.mark, data)

    def _find_layout(self, head: bytes) -> tuple[Layout, int]:
        """With the size of the header in this file."""
        try:
            layout = layout_of(head, self.request, str(self.stream.file.name))
            header, size = head[: layout.header_size], layout.header_size
        except ValueError:
            header, size = self.mark.header or self._earlier_header() or b"", 0
            if not header or _is_other_header(head, header):
                raise
            layout = layout_of(header + head, self.request)
        self.mark = self.mark._replace(header=header)
        return layout, size

    def _read_head(self, pieces: Iterator[bytes | None]) -> Generator[None, None, bytes]:
        """Text up to a whole line that is not blank, or up to the end."""
        data = self._rest
        for piece in pieces:
            if piece is None:
                yield None
                continue
            data += piece
            if len(data) > LONGEST_LINE and JSON_START.match(data):
                break  # A document may be one long line.
            _check_length(data, 0)
            if b"\0" in data[:16] or _WHOLE_LINE.search(data.lstrip()):
                break
            if len(data) > 2 * LONGEST_LINE:
                raise InputError(f"it starts with over {LONGEST_LINE >> 20} MiB of blank lines")
        return data

    def _cut(self, data: bytes, *, final: bool) -> Generator[Task, None, bytes]:
        """Hand out the whole records, and return the rest."""
        assert self.layout is not None
        if lined := not isinstance(self.layout, Document):
            _check_length(data, self.mark.lines)
        end, ragged = self.layout.cut(data, final)
        if end:
            text, before = memoryview(data)[:end], self.mark.lines
            self._advance(text)
            ended = self.stream.position == self.stream.stat[1] or not self.stream.regular
            last = ended and not data[end:].strip(b',;|" \t\r')
            block = Block(text, before, self.mark.lines - before, ragged, last)
            yield Parse(self.layout, block, self.mark, self.stream.position)
        elif lined and len(data) > 2 * LONGEST_LINE:
            raise InputError(f"its kind of line ending changes after line {self.mark.lines}")
        return data[end:]

    def _advance(self, text: memoryview) -> None:
        assert self.layout is not None
        mark = past(self.mark, text) if self._checksums else self.mark
        lines = mark.lines + count_lines(text, self.layout.newline)
        self.mark = mark._replace(offset=mark.offset + len(text), lines=lines)
