"""Stable sorts by slot and by int64 key, with no Python call for each slot."""

import numpy as np

from streammetrics.kernels.compile import Array, helper, kernel
from streammetrics.kernels.intrinsics import bit_length
from streammetrics.kernels.threads import chunks_for, threaded

_FEW = 24
_MOST_BITS = 11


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
def _spread(keys: Array, order: Array, spare: Array, ends: Array) -> int:
    """Bucket rows by the leading bits of their range. Returns the buckets left to sort."""
    low = high = keys[0]
    for i in range(len(keys)):
        low, high = min(low, keys[i]), max(high, keys[i])
    if low == high:
        return 0
    bits = min(bit_length(len(keys)), _MOST_BITS)
    shift = np.uint64(max(0, bit_length(high - low) - bits))
    for bucket in range(1 << bits):
        ends[bucket] = 0
    for i in range(len(keys)):
        spare[i, 0], spare[i, 1] = keys[i], order[i]
        ends[np.uint64(keys[i] - low) >> shift] += 1
    start = 0
    for bucket in range(1 << bits):
        ends[bucket], start = start, start + ends[bucket]
    for i in range(len(keys)):
        chosen = np.uint64(spare[i, 0] - low) >> shift
        place = np.uint64(ends[chosen])
        keys[place], order[place] = spare[i, 0], spare[i, 1]
        ends[chosen] += 1
    return int(1 << bits)


@helper
def _finish(keys: Array, order: Array) -> None:
    for i in range(1, len(keys)):
        key, row, place = keys[i], order[i], i
        while place and keys[place - 1] > key:
            keys[place], order[place] = keys[place - 1], order[place - 1]
            place -= 1
        keys[place], order[place] = key, row


@threaded
def _sort(chunk: int, first: int, last: int, starts: Array, keys: Array, order: Array) -> None:
    """Radix sort from the leading bits down to small buckets, then one insertion sort."""
    longest = 0
    for slot in range(first, last):
        longest = max(longest, starts[slot + 1] - starts[slot])
    spare, ends = np.empty((longest, 2), np.int64), np.empty(1 << _MOST_BITS, np.int64)
    stack = np.empty((longest // _FEW + 1, 2), np.int64)
    for slot in range(first, last):
        begin, end = starts[slot], starts[slot + 1]
        stack[0, 0], stack[0, 1] = begin, end
        waiting = int(end - begin > _FEW)
        while waiting:
            waiting -= 1
            base, stop = stack[waiting, 0], stack[waiting, 1]
            start = base
            for bucket in range(_spread(keys[base:stop], order[base:stop], spare, ends)):
                if base + ends[bucket] - start > _FEW:
                    stack[waiting, 0], stack[waiting, 1] = start, base + ends[bucket]
                    waiting += 1
                start = base + ends[bucket]
        _finish(keys[begin:end], order[begin:end])


def sort(keys: Array, slots: Array | None = None, count: int = 1) -> tuple[Array, Array, Array]:
    """Sort by slot, then key. Returns the keys, their row numbers and where each slot starts."""
    if slots is None:
        keys, order, starts = keys.copy(), np.arange(len(keys)), np.array((0, len(keys)))
    else:
        order, starts = partition(slots, count)
        keys = keys[order]
    segments = len(starts) - 1
    _sort(segments, min(segments, chunks_for(8 * len(keys))), starts, keys, order)
    return keys, order, starts
