"""Tell text files that hold the rows of deleted ones from files of new rows.

A compaction may sort the rows and write them in another dialect, so a row is known by its digits.
"""

import math
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing
from typing import NamedTuple

from streammetrics.sources.chunk import Mark
from streammetrics.sources.columnar import MAGIC
from streammetrics.sources.documents import JSON_START
from streammetrics.sources.files import LogFile, Stream, read_ahead

_SAMPLED_ROWS, _SAMPLED_BYTES = 16, 1 << 14
_FEWEST_ROWS = 4  # Fewer could well be in any file.
_UNTOLD = 0  # In a sample, a row that any file may have in that place.
_ROW_ENDS = bytes.maketrans(b"\r}", b"\n\n")
_DROPPED = bytes(set(range(256)) - set(b"0123456789\n\r}"))


def _digits(text: bytes, most: int = -1) -> list[bytes]:
    """Those of each row. The last entry is the rest, which may be part of a row."""
    return text.translate(_ROW_ENDS, _DROPPED).split(b"\n", most)


def _checksum(place: int, row: bytes) -> int:
    """Files that number their own rows, as pandas does, differ only in the digits after that."""
    numbered = len(row) <= 6 and row.startswith((b"%d" % place, b"%d" % (place + 1)))
    return _UNTOLD if numbered else zlib.crc32(row)


def sampled(mark: Mark, text: bytes | memoryview) -> tuple[int, ...]:
    """A mark's `sample`, with the rows that follow it in `text` if there is room for them."""
    if len(mark.sample) == _SAMPLED_ROWS:
        return mark.sample
    head = bytes(text[:_SAMPLED_BYTES]).removeprefix(mark.header or b"")
    rows = filter(None, _digits(head, 4 * _SAMPLED_ROWS)[:-1])
    return (*mark.sample, *map(_checksum, range(len(mark.sample), _SAMPLED_ROWS), rows))


def rows_of(mark: Mark) -> int:
    """About how many have been read. Checkpoints of 0.3.0 do not say what is a header."""
    header = 1 if mark.header is None else mark.header.count(b"\n")
    return mark.lines - header + bool(mark.tail) if mark.lines else mark.offset


class _Scan(NamedTuple):
    """About how many `rows` a file has, and how often each sampled row was `found` in it."""

    path: str
    rows: int
    found: Counter[int]

    def holds(self, mark: Mark) -> bool:
        return all(self.found[row] for row in mark.sample if row != _UNTOLD)


def _scan(file: LogFile, encoding: str, wanted: set[int]) -> _Scan:
    rows, found, rest = 0, Counter[int](), b""
    try:
        with closing(Stream(file.path, encoding, growing=True, remote=file.remote)) as stream:
            text = b"" if stream.start.startswith(MAGIC) else stream.read()
            rows -= bool(text and not JSON_START.match(text))  # Its header.
            while text:
                *whole, rest = _digits(rest[-_SAMPLED_BYTES:] + text)
                found.update(filter(wanted.__contains__, map(zlib.crc32, whole)))
                last, text = text, stream.read()
                rows += last.count(b"\n") + (not text and not last.endswith(b"\n"))
    except (OSError, UnicodeError) as error:  # What is wrong with it is said when it is read.
        if getattr(error, "errno", None):
            raise
    found[zlib.crc32(rest)] += bool(rest)
    return _Scan(file.path, rows, found)


def compacted(
    gone: Mapping[str, Mark],
    lost: Collection[str],
    files: Iterable[LogFile],
    others: Collection[Mark],
    encoding: str,
) -> Iterator[tuple[str, str]]:
    """The keys of files that are `gone`, each with the path of one that may hold its rows.

    The `lost` ones have gone since the last look. The `others` show what is usual for these logs.
    """
    wanted = {row for mark in gone.values() for row in mark.sample} - {_UNTOLD}
    scans = [_scan(file, encoding, wanted) for file in read_ahead(files)]
    if scans:
        yield from _by_rows(gone, others, scans)
        yield from _by_counts(gone, lost, others, scans)


def _by_rows(
    gone: Mapping[str, Mark], others: Iterable[Mark], scans: list[_Scan]
) -> Iterator[tuple[str, str]]:
    """Rows tell nothing if other files start with them too, or if a good share of them repeat."""
    found, wanted = Counter[int](), Counter(row for mark in gone.values() for row in mark.sample)
    for scan in scans:
        found.update(scan.found)
    repeats = [found[row] > count for row, count in wanted.items() if found[row]]
    if 20 * sum(repeats) >= len(repeats):
        return
    holders = Counter(row for mark in (*gone.values(), *others) for row in set(mark.sample))
    for key, mark in gone.items():
        rows = set(mark.sample)
        same = [row for row in rows if found[row] == wanted[row] and holders[row] == 1]
        if len(same) >= max(_FEWEST_ROWS, 2 / 3 * len(rows)):
            yield key, max(scans, key=lambda scan: scan.found[same[0]]).path


def _by_counts(
    gone: Mapping[str, Mark], lost: Collection[str], others: Iterable[Mark], scans: list[_Scan]
) -> Iterator[tuple[str, str]]:
    """Rows that repeat, or whose digits have changed, leave only their number to go by.

    Traffic grows and has peaks, and round numbers add up by chance. So the less that number says,
    the more must a file stand out from those that are gone and from the later ones.
    """
    sizes = {key: rows_of(mark) for key, mark in gone.items()}
    longest, last = max(sizes.values()), max(mark.stat[2] for mark in gone.values())
    later = [rows_of(x) for x in others if x.offset and not x.gone and x.stat[2] >= last]
    later = sorted([*later, *(scan.rows for scan in scans)])[:-1]
    usual = max(longest, later[len(later) // 2] if later else 0)
    for keys in (lost, gone):
        total = sum(sizes[key] for key in keys)
        uneven = total >= 50 * math.gcd(*(sizes[key] for key in keys))
        for scan in (scan for scan in scans if scan.rows > longest):
            held = [key for key in keys if scan.holds(gone[key])]
            long, huge = scan.rows > 1.5 * usual, scan.rows > 4 * usual
            if scan.rows == total and (uneven or huge or (long and len(held) == len(keys))):
                yield from ((key, scan.path) for key in keys)
            elif huge and 0.8 * scan.rows <= sum(sizes[key] for key in held) <= scan.rows:
                yield from ((key, scan.path) for key in held)
