"""Where the records of delimited text end, which quotes can put beyond the end of a line."""

import numpy as np

from streammetrics.kernels.compile import Array, kernel, scalar

LONGEST_LINE = 16 << 20
STRAY_QUOTE = -1
_QUOTE, _RETURN, _BACKSLASH = b'"\r\\'
_DROPPED = 1


@scalar
def _last_quote(data: Array, start: int, newline: int, backslashes: bool) -> tuple[int, bool]:
    """The next quote that is not escaped, or the end; and whether a line ends on the way."""
    size, spans_lines, i = len(data), False, start + 1
    while i < size:
        byte = data[np.uint64(i)]
        spans_lines |= byte == newline
        if byte == _QUOTE and (backslashes or i + 1 == size or data[i + 1] != _QUOTE):
            break
        i += 2 if byte == _QUOTE or (backslashes and byte == _BACKSLASH) else 1
    return min(i, size), spans_lines


@scalar
def _ends_field(data: Array, quote: int, separator: int, newline: int, final: bool) -> bool:
    if quote + 1 >= len(data):
        return final and quote < len(data)
    after = data[quote + 1]
    return bool(after == separator or after == newline or after == _RETURN)  # noqa: SIM109


@scalar
def _closing(
    data: Array, start: int, separator: int, newline: int, final: bool, backslashes: bool
) -> tuple[int, bool]:
    """The quote that closes a field, and whether those within it are escaped by backslashes.

    It is the end of the data if that quote may yet come, and -1 if none does. Unless `backslashes`
    are stated, they escape only in a field that doubled quotes do not explain.
    """
    size = len(data)
    may_come = not final and size - start <= LONGEST_LINE
    doubled, spans_lines = _last_quote(data, start, newline, False)
    closes = _ends_field(data, doubled, separator, newline, final)
    if backslashes or spans_lines or not closes:
        escaped, _ = _last_quote(data, start, newline, True)
        if backslashes or escaped < doubled or not closes:
            if _ends_field(data, escaped, separator, newline, final):
                return escaped, True
            if escaped + 1 >= size and may_come:
                return size, False
    if closes or (doubled + 1 < size and not spans_lines):
        return doubled, False
    return size if doubled + 1 >= size and may_come else -1, False


@kernel
def _scan(
    data: Array,
    separator: int,
    newline: int,
    final: bool,
    backslashes: bool,
    ends: Array,
    fields: Array,
    edits: Array,
) -> int:
    """`edits`, unless it is empty, gets what must replace each backslash that escapes."""
    size, found, count, field_start, stray, i = len(data), 0, 1, 0, False, 0
    while i < size:
        byte = data[np.uint64(i)]
        if byte == separator:
            count, field_start = count + 1, i + 1
        elif byte == newline:
            ends[found], fields[found] = i + 1, STRAY_QUOTE if stray else count
            found, count, field_start, stray = found + 1, 1, i + 1, False
        elif byte == _QUOTE and i == field_start and not stray:
            closing, escaped = _closing(data, i, separator, newline, final, backslashes)
            while escaped and len(edits) and i < closing:
                if data[i] == _BACKSLASH and data[i + 1] in (_QUOTE, _BACKSLASH):
                    edits[i] = _QUOTE if data[i + 1] == _QUOTE else _DROPPED
                    i += 1
                i += 1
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
    data: bytes | memoryview,
    separator: int,
    newline: int,
    *,
    final: bool = True,
    backslashes: bool = False,
    edits: Array | None = None,
) -> tuple[Array, Array]:
    """The end of each whole record, and its number of fields.

    A line with a quote that is never closed is a record of its own, of `STRAY_QUOTE` fields, and so
    cannot swallow the rows after it.
    """
    ends, fields = np.empty((2, count_lines(data, newline) + 1), np.int64)
    edits = np.empty(0, np.uint8) if edits is None else edits
    found = _scan(as_array(data), separator, newline, final, backslashes, ends, fields, edits)
    return ends[:found], fields[:found]


def with_doubled_quotes(
    data: bytes | memoryview, separator: int, newline: int, *, backslashes: bool
) -> bytes | memoryview:
    """Whole records as standard CSV, where they escape with a backslash as Spark's do."""
    whole = memoryview(data).obj  # Only bytes can be searched at the speed of memory.
    if isinstance(whole, bytes) and _BACKSLASH not in whole:
        return data
    edits = np.zeros(len(data), np.uint8)
    records(data, separator, newline, backslashes=backslashes, edits=edits)
    if not edits.any():
        return data
    return bytes(np.where(edits == _QUOTE, edits, as_array(data))[edits != _DROPPED])
