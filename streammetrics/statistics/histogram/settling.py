"""Add rows or bins to the bins of all slots, within a budget.

One slot at a time is sorted, merged and coarsened, so that its bins stay in the cache.
"""

import itertools

import numpy as np

from streammetrics.kernels.compile import Array
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.statistics.histogram.bins import Bins, coarsen, flip, interleave
from streammetrics.statistics.histogram.rows import Rows, gather, tally

_PIECE = 1 << 16  # Rows that are sorted at once.
_FEW = 512  # Up to this many rows, NumPy is as quick.
_sorts = itertools.count()


def _settle_slots(
    chunk: int,
    first: int,
    last: int,
    a_keys: Array,
    a_mass: Array,
    a_starts: Array,
    b_keys: Array,
    b_mass: Array,
    b_starts: Array,
    narrow: Array,
    wide: Array,
    positive: Array,
    weights: Array,
    order: Array,
    spans: Array,
    limits: tuple[int, int, int],
    places: Array,
    out_keys: Array,
    out_mass: Array,
    sizes: Array,
) -> None:
    """Add to `a` each slot's rows, or if it has none its bins in `b`, from the chunk's place on."""
    (limit, allowed, piece), place = limits, places[chunk]
    source, signed = np.empty(piece, np.int64), np.empty(piece)
    ranks, spare = np.empty(piece, np.uint64), np.empty(piece, np.uint64)
    for slot in range(first, last):
        ours = slice(a_starts[slot], a_starts[slot + 1])
        theirs = slice(b_starts[slot], b_starts[slot + 1])
        old_keys, old_mass, keys, mass = (
            a_keys[ours],
            a_mass[ours],
            out_keys[place:],
            out_mass[place:],
        )
        start, stop, column = spans[slot, 0], spans[slot, 1], spans[slot, 2]
        size = len(old_keys)
        if start == stop:
            size = interleave(old_keys, old_mass, b_keys[theirs], b_mass[theirs], keys, mass)
            size = coarsen(keys[:size], mass[:size], limit, allowed)
        for low in range(start, stop, max(piece, 1)):
            if low > start:  # The bins so far lie where the next will go.
                old_keys, old_mass = np.empty((size, 2), np.int64), np.empty((size, 2))
                interleave(keys[:size], mass[:size], keys[:0], mass[:0], old_keys, old_mass)
            read, new_keys, new_mass = source[: stop - low], keys[size:], mass[size:]
            gather((narrow, wide, positive, weights, order), low, column, read, signed)
            size = tally(read, signed, ranks, spare, new_keys, new_mass)
            if len(old_keys):
                size = interleave(old_keys, old_mass, new_keys[:size], new_mass[:size], keys, mass)
            size = coarsen(keys[:size], mass[:size], limit, allowed)
        sizes[slot] = size
        place += size


_settle = threaded(_settle_slots)


def _suits_numpy(rows: Rows) -> bool:
    """Whether to sort without the kernel, which takes seconds to compile.

    A process's first few sorts would not repay that. Both ways give the same counts.
    """
    size = len(rows.scores)
    return size <= _FEW or (rows.weights is None and size <= _PIECE and next(_sorts) < 4)


def _by_numpy(bins: Bins, rows: Rows) -> Bins:
    scores, places = np.unique(rows.scores[:, 0].astype(np.float64) + 0.0, return_inverse=True)
    counts = np.bincount(2 * places + rows.positive[:, 0], rows.weights, 2 * len(scores))
    keys = flip(scores.view(np.int64)).repeat(2).reshape(-1, 2)
    mass, size = counts.astype(np.float64).reshape(-1, 2), len(bins.keys) + len(keys)
    if len(bins.keys):
        new, keys, mass = (keys, mass), np.empty((size, 2), np.int64), np.empty((size, 2))
        size = interleave(bins.keys, bins.mass, *new, keys, mass)
    return Bins(keys[:size], mass[:size], np.array([0, size]))


def settled(bins: Bins, new: Bins | Rows, slots: int, limit: int) -> Bins:
    """Some bins with more bins or rows, and with about `limit` at most in each slot."""
    if slots == 1 and isinstance(new, Rows):
        fits = len(bins.keys) + len(new.scores) <= limit * 3 // 2
        if fits and _suits_numpy(new):
            return _by_numpy(bins, new)
    other, listed = (
        (new, Rows().listed(slots)) if isinstance(new, Bins) else (Bins(), new.listed(slots))
    )
    bins, other = bins.padded(slots), other.padded(slots)
    ends, rows = bins.starts + other.starts, listed[-1][:, 1] - listed[-1][:, 0]
    held, allowed = ends[1:] - ends[:-1], limit * 31 // 16
    piece = min(int(rows.max(initial=0)), max(_PIECE, 2 * limit))
    # Each chunk of slots has room for its results, and for any one slot before it is coarsened.
    room = np.minimum(held + rows, allowed)
    slack = int((np.minimum(held + rows, np.maximum(held, allowed) + piece) - room).max(initial=0))
    chunks = max(1, min(slots, chunks_for(8 * (int(ends[-1]) + listed[2].size)), 10))
    firsts = [slots * chunk // chunks for chunk in range(chunks + 1)]
    places = np.concatenate([[0], room.cumsum()])[firsts] + slack * np.arange(chunks + 1)
    keys, mass = np.empty((places[-1], 2), np.int64), np.empty((places[-1], 2))
    starts, limits = np.zeros(slots + 1, np.int64), (limit, allowed, piece)
    _settle(slots, chunks, *bins, *other, *listed, limits, places, keys, mass, starts[1:])
    starts = starts.cumsum()
    for chunk in range(1, chunks):
        start, stop, place = (
            2 * starts[firsts[chunk]],
            2 * starts[firsts[chunk + 1]],
            2 * places[chunk],
        )
        for flat in (keys.reshape(-1), mass.reshape(-1)) if place > start else ():
            flat[start:stop] = flat[place : place + stop - start]
    return Bins(keys, mass, starts).trimmed()
