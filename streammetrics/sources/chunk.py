"""Some parsed rows of a file, and where they came from."""

import re
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streammetrics.batch.decoding import plain
from streammetrics.errors import InputError, worded
from streammetrics.kernels.compile import Array
from streammetrics.sources.cells import Spelling
from streammetrics.sources.columns import (
    DoubtfulNumberError,
    ParsedColumn,
    kept,
    matches,
    read_column,
    repeated,
)
from streammetrics.sources.filters import together
from streammetrics.sources.request import Request

MOST_EXAMPLES = 5

Locate = Callable[[int], tuple[int, Mapping[str, Any]]]


class Mark(NamedTuple):
    """How far a file has been read, and what tells whether it has changed since.

    `offset` counts the bytes of the decoded text, or the rows of a columnar file. The checksums
    are those of all that text, and of its first and last bytes as (length, checksum).
    """

    stat: Sequence[int]  # The inode, size and time of modification when it was last seen.
    offset: int = 0
    lines: int = 0
    checksum: int = 0
    first: Sequence[int] = (0, 0)
    last: Sequence[int] = (0, 0)
    finished: bool = False  # Whether it was read as far as `stat` says.
    path: str = ""  # Where the file was last seen.
    log: str = ""  # The path of the log that it is, or is a rotation of.
    header: bytes | None = b""  # That of its table. 0.3.0 did not keep it.
    tail: bytes = b""  # A last line without its end, which has not counted yet.
    live: bool = False  # Whether it was ever at the log's path.
    rotated: bool = False  # Whether it is elsewhere now.
    gone: bool = False
    ignored: str = ""  # Why it does not count, if it does not.
    replaced: bool = False  # Whether it is gone, and a file that may hold its rows was let in.
    sample: tuple[int, ...] = ()  # Checksums of its first rows, to know those in another file.

    def unread(self) -> "Mark":
        return self._replace(
            offset=0, lines=0, checksum=0, last=(0, 0), finished=False, tail=b"", sample=()
        )


@dataclass
class Chunk:
    """`locate` gives a row's line and its cells as they were written.

    `lost` counts the lines that gave no row, and `broken` lists the first of them, with the reason.
    `unfinished` is for a last line without its line end, to which a writer may yet add.
    `passed_over` counts what was no data, by a singular noun such as "repeated header".
    `lacking` has the error for each column that these rows do without, in case all others do too.
    """

    size: int = 0
    cells: Mapping[str, ParsedColumn] = field(default_factory=dict)
    locate: Locate = lambda row: (row + 1, {})
    broken: Sequence[tuple[int, str]] = ()
    lost: int = 0
    filtered: bool = False  # Whether a filter has taken rows away.
    passed_over: Mapping[str, int] = field(default_factory=dict)
    lacking: Mapping[str, str] = field(default_factory=dict)
    unit: str = "line"
    file: str = ""
    key: str = ""
    mark: Mark | None = None
    marks: Mapping[str, Mark] | None = None  # Those of all files, if files have come or moved.
    ends: Mapping[str, Mark] = field(default_factory=dict)  # Those of files that it holds whole.
    finishes: bool = False  # Whether the file's last mark was at its end.
    gaps: Sequence[str] = ()  # Where rows may be gone.
    unfinished: bool = False
    progress: int = 0  # How many bytes of the file on disk have been read.
    weight: int = 0  # About how many bytes it keeps in memory.
    # The rows of several files cannot be located. This reads those files again, one by one.
    apart: Callable[[], Generator["Chunk | None", None, None]] | None = None

    def take(self, rows: Array) -> "Chunk":
        """With only these of its rows."""
        return replace(
            self,
            size=len(rows),
            cells={name: cells.take(rows) for name, cells in self.cells.items()},
            locate=lambda row: self.locate(int(rows[row])),
        )

    def read(
        self,
        columns: Mapping[str, Any],
        request: Request,
        spelling: Spelling,
        partition: Mapping[str, Any] | None = None,
    ) -> "Chunk":
        """Take the cells from Arrow arrays. This is the one way in, for every format.

        `partition` has arrays in place of the request's values, for the rows of several files.
        """
        if partition is None:
            partition = {
                x: repeated([value], [self.size]) for x, value in request.partition.items()
            }
        if partition:
            self.lacking = {x: error for x, error in self.lacking.items() if x not in partition}
            self.locate = partial(_with_partition, self.locate, partition)
        arrays = {name: (array, Spelling(request.missing)) for name, array in partition.items()}
        arrays |= {name: (array, spelling) for name, array in columns.items()}
        arrays |= {x: (pa.nulls(self.size), spelling) for x in request.names if x not in arrays}
        passes = self._filter(request, arrays, partition) if request.where and self.size else None
        self.cells = cells = {}
        for name in request.with_roles:
            (column, written), holds = arrays[name], request.holds[name]
            column = column if passes is None else kept(plain(column), passes)
            with self._placing_doubts(name, column, holds):
                cells[name] = read_column(column, written, holds, name)
        return self

    def _filter(
        self,
        request: Request,
        arrays: Mapping[str, tuple[Any, Spelling]],
        partition: Mapping[str, Any],
    ) -> Array | None:
        """Leave out the rows that fail a filter. Returns flags for the rest, unless all pass."""
        tests, verdicts, locate = [], [], self.locate
        for test in request.where:
            array, spelling = arrays[test.name]
            named, own = test.name in partition, array is not partition.get(test.name)
            with self._placing_doubts(test.name, array, "numbers"):
                if not own and test.judge(array.dictionary, spelling, keys=True).passes.all():
                    continue  # As is usual, since other partitions have been pruned.
                verdict = test.judge(array, spelling, keys=named)
            if named and own and not verdict.passes.all():
                line, cells = locate(int(verdict.passes.argmin()))
                raise InputError(
                    f"{self.unit} {line} has {cells.get(test.name)!r} in column {test.name!r} and "
                    f"fails {test.text!r}, which a folder with that column's name passes",
                    "rename the folder or the column",
                )
            tests.append(test)
            verdicts.append(verdict)
        if all(verdict.passes.all() for verdict in verdicts):
            return None
        passes, unknown = together(verdicts)
        broken = list(self.broken)
        for row in np.flatnonzero(unknown)[:MOST_EXAMPLES].tolist():
            (line, cells), i = locate(row), [x.unknown[row] for x in verdicts].index(True)
            broken.append((line, tests[i].refusal(cells.get(tests[i].name), verdicts[i])))
        rows = np.flatnonzero(passes)
        self.broken, self.lost = broken, self.lost + int(unknown.sum())
        self.size, self.filtered = len(rows), True
        self.locate = (lambda row: locate(int(rows[row]))) if len(rows) else Chunk().locate
        return passes

    @contextmanager
    def _placing_doubts(self, name: str, column: Any, holds: str) -> Iterator[None]:
        try:
            yield
        except DoubtfulNumberError as error:
            cell = error.args[0]
            found = matches(column.cast(pa.string()), rf"^\W*{re.escape(cell)}\W*$")
            row = self.locate(int(found.argmax()))[0]
            raise InputError(
                f"{self.unit} {row}, column {name!r} has {cell!r}: "
                "it may be a fraction or thousands",
                worded('set {decimal="."} if fractions have a point, or {decimal=","} if a comma')
                + worded("; for codes, set {text_labels=True}") * (holds == "labels"),
                name,
                row,
            ) from None


def _with_partition(
    locate: Locate, partition: Mapping[str, Any], row: int
) -> tuple[int, Mapping[str, Any]]:
    line, cells = locate(row)
    return line, {name: array[row].as_py() for name, array in partition.items()} | dict(cells)


def note_marks(marks: dict[str, Mark], chunk: Chunk) -> None:
    """Bring `marks` to where they stand after a chunk."""
    if chunk.marks is not None:
        marks.clear()
        marks.update(chunk.marks)
    marks.update(chunk.ends)
    if chunk.mark and chunk.key in marks:
        marks[chunk.key] = chunk.mark
    if chunk.finishes:
        marks[chunk.key] = marks[chunk.key]._replace(finished=True)


Task = Callable[[], Chunk]


class Block(NamedTuple):
    """`length` whole lines, which follow `lines` others. `ragged` ones may have a stray quote.

    No rows are known to follow the `last` one.
    """

    data: memoryview
    lines: int
    length: int
    ragged: bool = False
    last: bool = False
