"""Some parsed rows of a file, and where they came from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from streammetrics.kernels.compile import Array
from streammetrics.sources.columns import Cells

MOST_EXAMPLES = 5


class Mark(NamedTuple):
    """How far a file has been read, and what tells whether it has changed since.

    `offset` counts the bytes of the decoded text, or the rows of a columnar file. The checksums
    are those of all that text, and of its first and last bytes as (length, checksum).
    """

    stat: Sequence[int]  # The inode, size and time of modification when the file was opened.
    offset: int = 0
    lines: int = 0
    checksum: int = 0
    first: Sequence[int] = (0, 0)
    last: Sequence[int] = (0, 0)
    finished: bool = False


UNREAD = Mark((0, 0, 0))


@dataclass
class Chunk:
    """`locate` gives a row's line and its cells as they were written.

    `lost` counts the lines that gave no row, and `broken` lists the first of them, with the reason.
    `unfinished` is for a last line without its line end, to which a writer may yet add.
    `passed_over` counts what was no data, by a singular noun such as "repeated header".
    """

    size: int = 0
    cells: Mapping[str, Cells] = field(default_factory=dict)
    locate: Callable[[int], tuple[int, Mapping[str, Any]]] = lambda row: (row + 1, {})
    broken: Sequence[tuple[int, str]] = ()
    lost: int = 0
    passed_over: Mapping[str, int] = field(default_factory=dict)
    unit: str = "line"
    file: str = ""
    key: str = ""
    mark: Mark | None = None
    unfinished: bool = False
    progress: int = 0  # How many bytes of the file on disk have been read.
    weight: int = 0  # About how many bytes it keeps in memory.

    def take(self, rows: Array) -> "Chunk":
        """With only these of its rows."""
        return replace(
            self,
            size=len(rows),
            cells={name: cells.take(rows) for name, cells in self.cells.items()},
            locate=lambda row: self.locate(int(rows[row])),
        )


Task = Callable[[], Chunk]


class Block(NamedTuple):
    """`length` whole lines, which follow `lines` others. `ragged` ones may have a stray quote.

    The `last` one ends where the file did when it was opened.
    """

    data: memoryview
    lines: int
    length: int
    ragged: bool = False
    last: bool = False
