"""Read neighbouring small files as one chunk. Each on its own would cost more than its rows do.

This is only a shortcut: files with anything unusual in them are left to be read one by one.
"""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

import pyarrow as pa

from streammetrics.sources.cells import Spelling
from streammetrics.sources.chunk import Chunk, Mark
from streammetrics.sources.columnar import MAGIC, ParquetFiles
from streammetrics.sources.columns import repeated
from streammetrics.sources.delimited import Delimited, DelimitedFiles
from streammetrics.sources.documents import Document, JsonLinesFiles
from streammetrics.sources.files import HEAD, LogFile, contents
from streammetrics.sources.matching import fingerprint
from streammetrics.sources.names import is_compressed
from streammetrics.sources.partitions import values_of, within
from streammetrics.sources.records import count_lines
from streammetrics.sources.request import Request
from streammetrics.sources.text import layout_of, past

_LARGEST = 1 << 19  # The bytes of a small file.
_MOST_BYTES, _MOST_FILES = 1 << 21, 256  # Of a run.
_GZIP, _MOST_RATIO = b"\x1f\x8b", 32
_ERRORS = (ValueError, OSError, RecursionError, pa.ArrowException, zlib.error)


class Alike(Protocol):
    """Files that are laid out as the first of them is."""

    spelling: Spelling
    lacking: dict[str, str]
    counts: list[int]  # The rows of each.

    @property
    def header(self) -> bytes | None:
        """What comes before the rows of each, if they are text."""

    def add(self, data: bytes) -> bool:
        """Take a file, unless it differs."""

    def columns(self) -> Mapping[str, Any] | None:
        """The Arrow arrays of all rows, unless a file needs a closer look."""


def runs(files: Iterable[LogFile]) -> Iterator[list[LogFile]]:
    """The files in order, with the small ones together."""
    run, held = list[LogFile](), 0
    for file in files:
        small = file.size is not None and file.size <= _LARGEST
        if run and (not small or held >= _MOST_BYTES or len(run) == _MOST_FILES):
            yield run
            run, held = [], 0
        if small:
            run.append(file)
            held += (file.size or 0) * (8 if is_compressed(file.path) else 1)
        else:
            yield [file]
    if run:
        yield run


def joined(
    files: Sequence[LogFile], request: Request, marks: Mapping[str, Mark] | None = None
) -> Iterator[tuple[list[LogFile], Chunk | None]]:
    """The files in order, in groups, each with its rows if those could be read together.

    With the `marks` of the files, which are unread, a chunk also has those at their `ends`.
    """

    def takes(alike: Alike, file: LogFile, data: bytes) -> bool:
        if marks is None:
            return alike.add(data)
        # A last line without its end may yet grow.
        if not ((alike.header is None or data.endswith(b"\n")) and alike.add(data)):
            return False
        ends[file.key] = _at_end(marks[file.key], data, alike)
        return True

    ends: dict[str, Mark] = {}
    groups: list[tuple[list[LogFile], Alike | None]] = []
    alike, names = None, None
    for file in files:
        added = False
        with suppress(*_ERRORS):
            data, named = _unpacked(contents(file)), [name for name, _ in file.partition]
            if alike and named == names and takes(alike, file, data):
                groups[-1][0].append(file)
                continue
            alike, names = _starting_with(data, within(request, file.partition)), named
            added = bool(alike and takes(alike, file, data))
        alike = alike if added else None
        groups.append(([file], alike))
    left: list[LogFile] = []
    for some, alike in groups:
        if chunk := alike and _chunk(some, alike, request):
            chunk.ends = {file.key: ends[file.key] for file in some if ends}
            yield from [(left, None)] * bool(left)
            yield some, chunk
        left = [] if chunk else left + some
    yield from [(left, None)] * bool(left)


def _at_end(mark: Mark, data: bytes, alike: Alike) -> Mark:
    """The mark of the file that was added last."""
    mark = mark._replace(first=fingerprint(data[:HEAD]), finished=True)
    if alike.header is None:
        return mark._replace(offset=alike.counts[-1])
    mark = past(mark._replace(header=alike.header), data)
    return mark._replace(offset=len(data), lines=count_lines(data, ord("\n")))


def _unpacked(data: bytes) -> bytes:
    if not data.startswith(_GZIP):
        return data
    stream = zlib.decompressobj(wbits=31)
    text = stream.decompress(data, _MOST_RATIO * len(data))
    if stream.unused_data or not stream.eof:
        raise ValueError("it is large, or in several parts")
    return text


def _starting_with(data: bytes, request: Request) -> Alike | None:
    if data.startswith(MAGIC):
        return ParquetFiles(data, request)
    if request.encoding != "utf-8" or isinstance(layout := layout_of(data, request), Document):
        return None
    return DelimitedFiles(layout, data) if isinstance(layout, Delimited) else JsonLinesFiles(layout)


def _chunk(files: Sequence[LogFile], alike: Alike, request: Request) -> Chunk | None:
    with suppress(*_ERRORS):
        if (columns := alike.columns()) is None:
            return None
        values = [values_of(file.partition, request.names) for file in files]
        partition = {name: repeated([x[name] for x in values], alike.counts) for name in values[0]}
        chunk = Chunk(sum(alike.counts), lacking=alike.lacking, unit="row", key=files[0].key)
        chunk.file = files[0].name + f" and {len(files) - 1} more" * bool(files[1:])
        chunk.filtered = bool(request.where)  # Files may have been ruled out unread.
        chunk.progress = sum(file.size or 0 for file in files)
        chunk.weight = chunk.progress + sum(x.get_total_buffer_size() for x in columns.values())
        return None if chunk.read(columns, request, alike.spelling, partition).lost else chunk
    return None
