"""Stable sorts by slot and by int64 key, with no Python call for each slot."""

from types import SimpleNamespace

import numpy as np

from streammetrics.kernels.compile import Array, helper, kernel
from streammetrics.kernels.interpreter import always_compiles
from streammetrics.kernels.intrinsics import bit_length
from streammetrics.kernels.threads import chunks_for, threaded

_FEW = 24
_COUNTED = 48  # Up to this many rows, comparing all pairs is quickest, since it has no branch.
_MOST_BITS = 11
_ONE, _ROW_BITS = np.uint64(1), np.uint64(64 - 3 * _MOST_BITS)
_ROW = (_ONE << _ROW_BITS) - _ONE
_process = SimpleNamespace(rows=1 << 21)  # Left for NumPy, which sorts so many in some 0.1 s.


def leaves_to_numpy(rows: int) -> bool:
    """Whether a process has sorted too few rows, with these, to repay seconds of compiling."""
    _process.rows -= rows
    return bool(_process.rows >= 0 and not always_compiles())


@kernel
def _partition(slots: Array, starts: Array, order: Array) -> None:
    for slot in slots:
        starts[slot + 2] += 1
    for i in range(2, len(starts)):
        starts[i] += starts[i - 1]
    for row in range(len(slots)):
        order[starts[slots[row] + 1]] = row
        starts[slots[row] + 1] += 1


def partition(slots: Array, count: int) -> tuple[Array, Array]:
    """Row numbers ordered by slot, which must be below `count`, and where each slot starts."""
    starts, order = np.zeros(count + 2, np.int64), np.empty(len(slots), np.int64)
    _partition(np.ascontiguousarray(slots, np.int64), starts, order)
    return order, starts[:-1]


@helper
def _by_prefix(keys: Array, words: Array, spare: Array, counts: Array) -> bool:
    """Order rows by three digits from the top of their keys' range. Says if that may not do."""
    low = high = last = keys[words[0] & _ROW]
    varying, ascending = 0, True
    for i in range(len(words)):
        key = keys[words[i] & _ROW]
        low, high, varying = min(low, key), max(high, key), varying | (key ^ last)
        ascending, last = ascending & (last <= key), key
    if ascending:
        return False
    bits = np.uint64(min(bit_length(len(words)) // 3 + 5, _MOST_BITS))
    shift = np.uint64(max(0, bit_length(high - low) - 3 * np.int64(bits)))
    mask = (_ONE << bits) - _ONE
    first, second, third = counts[0], counts[1], counts[2]
    for digit in range(1 << np.int64(bits)):
        first[digit] = second[digit] = third[digit] = 0
    for i in range(len(words)):
        row = words[i] & _ROW
        prefix = np.uint64(keys[row] - low) >> shift
        spare[i] = prefix << _ROW_BITS | row
        first[prefix & mask] += 1
        second[prefix >> bits & mask] += 1
        third[prefix >> bits >> bits] += 1
    source, target = spare[: len(words)], words
    for level in range(3):
        places, below, start = counts[level], _ROW_BITS + np.uint64(level) * bits, 0
        for digit in range(1 << np.int64(bits)):
            places[digit], start = start, start + places[digit]
        for i in range(len(source)):
            word = source[i]
            place = places[word >> below & mask]
            target[place], places[word >> below & mask] = word, place + 1
        source, target = target, source
    return bool(np.uint64(varying) & ((_ONE << shift) - _ONE))


@helper
def argsort(keys: Array, order: Array, spare: Array) -> None:
    """Fill `order` with the rows of ascending keys. It and `spare` are uint64, and as long.

    Each row's number travels in one word with the leading bits of its key. The few rows that share
    those are sorted again.
    """
    if len(keys) <= _COUNTED:
        for i in range(len(keys)):
            key, rank = keys[i], 0
            for j in range(len(keys)):
                rank += (keys[j] < key) | ((keys[j] == key) & (j < i))
            order[rank] = i
        return
    for i in range(len(keys)):
        order[i] = i
    counts = np.empty((3, 1 << _MOST_BITS), np.uint32)
    stack, waiting = np.empty((len(keys) // _FEW + 1, 2), np.int64), 1
    stack[0, 0], stack[0, 1] = 0, len(keys)
    while waiting:
        waiting -= 1
        base = stack[waiting, 0]
        words, start = order[base : stack[waiting, 1]], 0
        if not _by_prefix(keys, words, spare, counts):
            continue
        for stop in range(1, len(words) + 1):
            if stop < len(words) and (words[stop] ^ words[stop - 1]) <= _ROW:
                continue
            if stop - start > _FEW:
                stack[waiting, 0], stack[waiting, 1] = base + start, base + stop
                waiting += 1
            else:
                for i in range(start + 1, stop):
                    word, place = words[i], i
                    while place > start and keys[words[place - 1] & _ROW] > keys[word & _ROW]:
                        words[place] = words[place - 1]
                        place -= 1
                    words[place] = word
            start = stop
    for i in range(len(keys)):
        order[i] &= _ROW


@threaded
def _sort(chunk: int, first: int, last: int, starts: Array, keys: Array, order: Array) -> None:
    longest = 0
    for slot in range(first, last):
        longest = max(longest, starts[slot + 1] - starts[slot])
    places, spare = np.empty(longest, np.uint64), np.empty(longest, np.uint64)
    for slot in range(first, last):
        own = slice(starts[slot], starts[slot + 1])
        argsort(keys[own], places, spare)
        for column in (keys[own], order[own]):
            for i in range(len(column)):
                spare[i] = column[places[i]]
            for i in range(len(column)):
                column[i] = np.int64(spare[i])


def sort(keys: Array, slots: Array | None = None, count: int = 1) -> tuple[Array, Array, Array]:
    """Sort by slot, then key. Returns the keys, their row numbers and where each slot starts."""
    if leaves_to_numpy(4 * len(keys)):  # Its stable sort is slower than its others.
        order = np.lexsort((keys,) if slots is None else (keys, slots))
        sizes = [len(keys)] if slots is None else np.bincount(slots, minlength=count)
        return keys[order], order, np.cumsum(np.append(0, sizes))
    if slots is None:
        keys, order, starts = keys.copy(), np.arange(len(keys)), np.array((0, len(keys)))
    else:
        order, starts = partition(slots, count)
        keys = keys[order]
    segments = len(starts) - 1
    _sort(segments, min(segments, chunks_for(8 * len(keys))), starts, keys, order)
    return keys, order, starts
