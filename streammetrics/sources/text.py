"""Cut a text file into blocks of whole records, as it is or as it grows."""

import re
import zlib
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import partial

from streammetrics.sources.chunk import Block, Chunk, Mark, Task
from streammetrics.sources.delimited import Delimited
from streammetrics.sources.files import BLOCK, Stream
from streammetrics.sources.jsonlines import JsonLines
from streammetrics.sources.records import LONGEST_LINE, count_lines
from streammetrics.sources.request import Request

Layout = Delimited | JsonLines

CHECKED_WHOLE = 256 << 20
_EDGE = 1 << 16
_JSON = re.compile(
    rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*["}]|.{0,4096}?\n\{"[^\n]*\}\r?\n\{"', re.DOTALL
)
_BINARY = re.compile(rb"[\0-\6\x0e-\x19]")


class ChangedError(ValueError):
    """A file no longer holds what was read from it."""

    def __init__(self) -> None:
        super().__init__("it has changed since the checkpoint; delete that to start again")


@dataclass
class Parse:
    """The task of parsing a block. One without a `mark` lacks its line end."""

    layout: Layout
    block: Block
    mark: Mark | None
    progress: int

    def __call__(self) -> Chunk:
        chunk = self.layout.parse(self.block)
        chunk.mark, chunk.unfinished, chunk.progress = self.mark, not self.mark, self.progress
        chunk.weight = len(self.block.data)
        return chunk


def _layout(head: bytes, request: Request) -> Layout:
    if _BINARY.search(head[:256].partition(b"\n")[0]) or b"\0" in head[:16]:
        raise ValueError(
            'it is binary, and not Parquet or Arrow; for text, set encoding="utf-16" or the like'
        )
    if (found := b"{" in head and _JSON.match(head)) and found[2]:
        raise ValueError("it holds one JSON array; write one object on each line (jq -c '.[]')")
    return JsonLines(head, request) if found else Delimited(head, request)


def _check_length(data: bytes, lines: int) -> None:
    """Only the first line can be too long, since the others came in one read."""
    if len(data) > LONGEST_LINE and not re.search(rb"[\r\n]", data[: LONGEST_LINE + 1]):
        raise ValueError(f"line {lines + 1} is longer than the limit of {LONGEST_LINE >> 20} MiB")


def is_intact(stream: Stream, mark: Mark) -> bool:
    """Whether a plain file still starts with the text that `mark` stands for.

    Of a large file that has grown, it reads only the two ends of that text.
    """
    if tuple(mark.stat) == stream.stat:
        return True
    if mark.offset > stream.stat[1]:
        return False
    if mark.offset > CHECKED_WHOLE and stream.stat[1] > max(mark.stat[1], mark.offset):
        ends = ((0, *mark.first), (mark.offset - mark.last[0], *mark.last))
        return all(zlib.crc32(stream.read_at(at, size)) == crc for at, size, crc in ends)
    checksum = 0
    for start in range(0, mark.offset, BLOCK):
        checksum = zlib.crc32(stream.read_at(start, min(BLOCK, mark.offset - start)), checksum)
    return checksum == mark.checksum


class TextReader:
    """Turns `pieces` of text into tasks that parse them. None, in and out, means waiting.

    `layout` is that of the log before it was rotated, which serves if it now has no header.
    """

    def __init__(
        self, stream: Stream, request: Request, *, checksums: bool, layout: Layout | None = None
    ) -> None:
        self.stream, self.request, self.layout = stream, request, layout
        self.mark, self._checksums = Mark(stream.stat), checksums

    def tasks(self, pieces: Iterator[bytes | None], resume: Mark | None) -> Iterator[Task | None]:
        data = yield from self._read_head(pieces)
        if not data or data.isspace():
            if resume:
                raise ChangedError
            return
        try:
            self.layout = _layout(data, self.request)
            header = self.layout.header_size
        except ValueError:
            if self.layout is None:
                raise
            header = 0
        if resume and resume.offset:
            data = yield from self._skip_to(resume, data, pieces)
        else:
            self._advance(memoryview(data)[:header])
            data = data[header:]
        data = yield from self._cut(data, final=False)
        for piece in pieces:
            if piece is None:
                yield None
            else:
                data = yield from self._cut(data + piece, final=False)
        if data := (yield from self._cut(data, final=True)):
            block = Block(memoryview(data), self.mark.lines, 1, b'"' in data, last=True)
            yield Parse(self.layout, block, None, self.stream.position)
        elif self.mark.lines and self._checksums:
            mark = self.mark._replace(finished=True)
            yield partial(Chunk, mark=mark, progress=self.stream.position)

    def _read_head(self, pieces: Iterator[bytes | None]) -> Generator[None, None, bytes]:
        """Text up to a whole line that is not blank, or up to the end."""
        data = b""
        for piece in pieces:
            if piece is None:
                yield None
                continue
            data += piece
            _check_length(data, 0)
            if b"\0" in data[:16] or re.search(rb"\n|\r.", data.lstrip()):
                break
            if len(data) > 2 * LONGEST_LINE:
                raise ValueError(f"it starts with over {LONGEST_LINE >> 20} MiB of blank lines")
        return data

    def _skip_to(
        self, mark: Mark, data: bytes, pieces: Iterator[bytes | None]
    ) -> Generator[None, None, bytes]:
        """Move to a checkpoint's mark, and return what has been read beyond it."""
        self.mark = mark._replace(stat=self.stream.stat, finished=False)
        if self.stream.plain:
            if not is_intact(self.stream, mark):
                raise ChangedError
            self.stream.seek(mark.offset)
            return b""
        checksum, left = 0, mark.offset
        while len(data) < left:
            checksum, left = zlib.crc32(data, checksum), left - len(data)
            if (piece := next(pieces, b"")) == b"":
                raise ChangedError
            if not (data := piece or b""):
                yield None
        if zlib.crc32(data[:left], checksum) != mark.checksum:
            raise ChangedError
        return data[left:]

    def _cut(self, data: bytes, *, final: bool) -> Generator[Task, None, bytes]:
        """Hand out the whole records, and return the rest."""
        assert self.layout is not None
        _check_length(data, self.mark.lines)
        end, ragged = self.layout.cut(data, final)
        if end:
            text, before = memoryview(data)[:end], self.mark.lines
            self._advance(text)
            last = end == len(data) and self.stream.position == self.stream.stat[1]
            block = Block(text, before, self.mark.lines - before, ragged, last)
            yield Parse(self.layout, block, self.mark, self.stream.position)
        elif len(data) > 2 * LONGEST_LINE:
            raise ValueError(f"its kind of line ending changes after line {self.mark.lines}")
        return data[end:]

    def _advance(self, text: memoryview) -> None:
        assert self.layout is not None
        mark = self.mark
        if self._checksums:
            last = (min(len(text), _EDGE), zlib.crc32(text[-_EDGE:]))
            if (known := mark.first[0]) == mark.offset:
                more = text[: _EDGE - known]
                first = (known + len(more), zlib.crc32(more, mark.first[1]))
                mark = mark._replace(first=first)
            mark = mark._replace(checksum=zlib.crc32(text, mark.checksum), last=last)
        lines = mark.lines + count_lines(text, self.layout.newline)
        self.mark = mark._replace(offset=mark.offset + len(text), lines=lines)
