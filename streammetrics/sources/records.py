"""Where the records of delimited text end, which quotes can put beyond the end of a line."""

import numpy as np

from streammetrics.kernels.compile import Array, kernel

LONGEST_LINE = 16 << 20
STRAY_QUOTE = -1
_QUOTE, _RETURN = b'"\r'


@kernel
def _closing(data: Array, start: int, separator: int, newline: int, final: bool) -> int:
    """The quote that closes a field; the end of the data if it may yet come; -1 if none does."""
    size, spans_lines, i = len(data), False, start + 1
    while i < size:
        byte = data[np.uint64(i)]
        spans_lines |= byte == newline
        if byte == _QUOTE:
            if i + 1 == size:
                return i if final else size
            after = data[i + 1]
            if after != _QUOTE:
                closes = after in (separator, newline, _RETURN)
                return i if closes or not spans_lines else -1
            i += 1
        i += 1
    return -1 if final or size - start > LONGEST_LINE else size


@kernel
def _scan(
    data: Array, separator: int, newline: int, final: bool, ends: Array, fields: Array
) -> int:
    size, found, count, field_start, stray, i = len(data), 0, 1, 0, False, 0
    while i < size:
        byte = data[np.uint64(i)]
        if byte == separator:
            count, field_start = count + 1, i + 1
        elif byte == newline:
            ends[found], fields[found] = i + 1, STRAY_QUOTE if stray else count
            found, count, field_start, stray = found + 1, 1, i + 1, False
        elif byte == _QUOTE and i == field_start and not stray:
            closing = _closing(data, i, separator, newline, final)
            stray = closing < 0
            i = max(i, closing)
        i += 1
    if final and size > (ends[found - 1] if found else 0):
        ends[found], fields[found] = size, STRAY_QUOTE if stray else count
        found += 1
    return found


def as_array(data: bytes | memoryview) -> Array:
    return np.frombuffer(data, np.uint8)


def count_lines(data: bytes | memoryview, newline: int) -> int:
    array, step = as_array(data), 1 << 17  # Pieces whose flags stay in the cache.
    return sum(
        int(np.count_nonzero(array[i : i + step] == newline)) for i in range(0, len(array), step)
    )


def has_lone_return(data: bytes) -> bool:
    """Whether Arrow, for which that ends a line too, could find more rows than there are lines."""
    array = as_array(data)
    return _RETURN in data and bool(((array[:-1] == _RETURN) & (array[1:] != ord("\n"))).any())


def records(
    data: bytes | memoryview, separator: int, newline: int, *, final: bool
) -> tuple[Array, Array]:
    """The end of each whole record, and its number of fields.

    A line with a quote that is never closed is a record of its own, of `STRAY_QUOTE` fields, and so
    cannot swallow the rows after it.
    """
    ends, fields = np.empty((2, count_lines(data, newline) + 1), np.int64)
    found = _scan(as_array(data), separator, newline, final, ends, fields)
    return ends[:found], fields[:found]
