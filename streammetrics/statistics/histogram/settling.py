"""Add rows or bins to the bins of all slots, within a budget.

One slot at a time is sorted, merged and coarsened, so that its bins stay in the cache.
"""

from collections.abc import Callable

import numpy as np

from streammetrics.kernels.compile import Array
from streammetrics.kernels.sort import leaves_to_numpy
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.statistics.histogram.bins import Bins, coarsen, flip, interleave
from streammetrics.statistics.histogram.rows import Rows, gather, tally

_PIECE = 1 << 16  # Rows that are sorted at once.
_FEW = 512  # Up to this many rows, NumPy is as quick.


@threaded
def _add_bins(
    chunk: int,
    first: int,
    last: int,
    old_keys: Array,
    old_mass: Array,
    old_starts: Array,
    new_keys: Array,
    new_mass: Array,
    new_starts: Array,
    limits: tuple[int, int, int],
    places: Array,
    out_keys: Array,
    out_mass: Array,
    sizes: Array,
) -> None:
    """Write each slot's old and new bins as one run, from the chunk's place on."""
    (limit, allowed, _), place = limits, places[chunk]
    for slot in range(first, last):
        old = slice(old_starts[slot], old_starts[slot + 1])
        new = slice(new_starts[slot], new_starts[slot + 1])
        keys, mass = out_keys[place:], out_mass[place:]
        size = interleave(old_keys[old], old_mass[old], new_keys[new], new_mass[new], keys, mass)
        sizes[slot] = coarsen(keys[:size], mass[:size], limit, allowed)
        place += sizes[slot]


@threaded
def _add_rows(
    chunk: int,
    first: int,
    last: int,
    old_keys: Array,
    old_mass: Array,
    old_starts: Array,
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
    """The same for old bins and new rows, of which a piece at a time becomes bins."""
    (limit, allowed, piece), place = limits, places[chunk]
    source, signed = np.empty(piece, np.int64), np.empty(piece)
    ranks, spare = np.empty(piece, np.uint64), np.empty(piece, np.uint64)
    for slot in range(first, last):
        old = slice(old_starts[slot], old_starts[slot + 1])
        held_keys, held_mass = old_keys[old], old_mass[old]
        keys, mass = out_keys[place:], out_mass[place:]
        start, stop, column = spans[slot, 0], spans[slot, 1], spans[slot, 2]
        while True:
            read, held = source[: stop - start], len(held_keys)
            new_keys, new_mass = keys[held:], mass[held:]
            gather((narrow, wide, positive, weights, order), start, column, read, signed)
            size = tally(read, signed, ranks, spare, new_keys, new_mass) if len(read) else 0
            if held:
                size = interleave(
                    held_keys, held_mass, new_keys[:size], new_mass[:size], keys, mass
                )
            size, start = coarsen(keys[:size], mass[:size], limit, allowed), start + len(read)
            if start == stop:
                break
            # The bins so far lie where the next will go.
            held_keys, held_mass = np.empty((size, 2), np.int64), np.empty((size, 2))
            interleave(keys[:size], mass[:size], keys[:0], mass[:0], held_keys, held_mass)
        sizes[slot] = size
        place += size


def _suits_numpy(rows: Rows, slots: int) -> bool:
    """Whether to sort without `_add_rows`. Both ways give the same counts."""
    few = slots == 1 and len(rows.scores) <= _FEW
    return few or (rows.weights is None and leaves_to_numpy(rows.scores.size))


def _by_numpy(rows: Rows, slots: int) -> Bins:
    """A bin for each distinct score of each slot."""
    scores, places = np.unique(rows.scores.astype(np.float64).ravel() + 0.0, return_inverse=True)
    starts = np.array([0, len(scores)])
    if slots > 1:
        firsts, step = rows.layout()
        owners = np.ravel(firsts[:, None] + step * np.arange(rows.scores.shape[1]))
        pairs, places = np.unique(owners * len(scores) + places, return_inverse=True)
        starts = pairs.searchsorted(np.arange(slots + 1) * len(scores))
        scores = scores[pairs % len(scores)]
    counts = np.bincount(2 * places + rows.positive.ravel(), rows.weights, 2 * len(scores))
    keys = flip(scores.view(np.int64)).repeat(2).reshape(-1, 2)
    return Bins(keys, counts.astype(np.float64).reshape(-1, 2), starts)


def settled(bins: Bins, new: Bins | Rows, slots: int, limit: int) -> Bins:
    """Some bins with more bins or rows, and with about `limit` at most in each slot."""
    bins, piece = bins.padded(slots), max(_PIECE, 2 * limit)
    if isinstance(new, Rows) and _suits_numpy(new, slots):
        exact = _by_numpy(new, slots)
        fits = np.diff(bins.starts + exact.starts).max() <= limit * 3 // 2
        if fits and not len(bins.keys):
            return exact
        if fits and slots == 1:
            size = len(bins.keys) + len(exact.keys)
            keys, mass = np.empty((size, 2), np.int64), np.empty((size, 2))
            size = interleave(bins.keys, bins.mass, exact.keys, exact.mass, keys, mass)
            return Bins(keys[:size], mass[:size], np.array([0, size]))
        if fits or len(new.scores) <= piece:  # Otherwise bins must join after each piece.
            new = exact
    if isinstance(new, Rows):
        listed = new.listed(slots)
        return _filled(_add_rows, bins, listed, listed[-1][:, 1] - listed[-1][:, 0], piece, limit)
    new = new.padded(slots)
    return _filled(_add_bins, bins, new, np.diff(new.starts), len(new.keys), limit)


def _filled(
    add: Callable[..., None],
    bins: Bins,
    new: tuple[Array, ...],
    counts: Array,
    piece: int,
    limit: int,
) -> Bins:
    """Run a kernel that adds to each slot `counts` new entries, up to a `piece` at a time."""
    slots, held, allowed = len(counts), np.diff(bins.starts), limit * 31 // 16
    piece = min(piece, int(counts.max(initial=0)))
    # Each chunk of slots has room for its results, and for any one slot before it is coarsened.
    room = np.minimum(held + counts, allowed)
    most = np.minimum(held + counts, np.maximum(held, allowed) + piece)
    slack = int((most - room).max(initial=0))
    chunks = max(1, min(slots, chunks_for(8 * int(held.sum() + counts.sum())), 10))
    firsts = [slots * chunk // chunks for chunk in range(chunks + 1)]
    places = np.concatenate([[0], room.cumsum()])[firsts] + slack * np.arange(chunks + 1)
    keys, mass = np.empty((places[-1], 2), np.int64), np.empty((places[-1], 2))
    starts, limits = np.zeros(slots + 1, np.int64), (limit, allowed, piece)
    add(slots, chunks, *bins, *new, limits, places, keys, mass, starts[1:])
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
