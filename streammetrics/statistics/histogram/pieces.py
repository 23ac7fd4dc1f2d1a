"""Cut overlapping bins into disjoint pieces, and sum the areas under the curves through them.

A bin's weight is taken as spread evenly over its keys.
"""

from typing import Any, NamedTuple

import numpy as np

from streammetrics.kernels.compile import Array, kernel
from streammetrics.kernels.intrinsics import reinterpret
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.statistics.histogram.bins import Bins

_ONE = np.uint64(1)


class Areas(NamedTuple):
    """The areas under the ROC and the precision-recall curve, or NaN without a class they need.

    The widths are those of their bounds, or 0 where those were not asked for.
    """

    roc: Any
    precision: Any
    positives: Any
    roc_width: Any = 0.0
    precision_width: Any = 0.0


class Limits(NamedTuple):
    """The least and the greatest value that each area may have."""

    roc: tuple[float, float]
    precision: tuple[float, float]


@kernel
def _number_edges(keys: Array, edges: Array, spans: Array) -> int:
    """List the keys at which bins begin or have ended, with each bin's two places among them.

    Insertion is the quickest sort here: a bin is out of order only with the few that lie over it.
    """
    ends = np.empty(2 * len(keys), np.uint32)
    for number in range(len(ends)):
        end = np.uint64(number)
        edge, place = keys[end >> _ONE, end & _ONE] + np.int64(end & _ONE), end
        while place and edges[place - _ONE] > edge:
            edges[place], ends[place] = edges[place - _ONE], ends[place - _ONE]
            place -= _ONE
        edges[place], ends[place] = edge, end
    size, last = np.uint64(0), edges[0]
    for i in range(len(ends)):
        size += np.uint64(edges[i] != last)
        edges[size] = last = edges[i]
        spans[ends[i] >> _ONE, ends[i] & _ONE] = size
    return int(np.int64(size) + 1)


@kernel
def _cut(
    keys: Array, mass: Array, edges: Array, spans: Array, out_keys: Array, out_mass: Array
) -> int:
    """Write the pieces between the edges that have weight, and count them."""
    count = len(edges) - 1
    for piece in range(count):
        out_mass[piece, 0] = out_mass[piece, 1] = 0
    for i in range(len(keys)):
        width = np.float64(np.uint64(keys[i, 1] - keys[i, 0]) + _ONE)
        for own in range(np.uint64(spans[i, 0]), np.uint64(spans[i, 1])):
            share = np.float64(np.uint64(edges[own + _ONE] - edges[own])) / width
            out_mass[own, 0] += share * mass[i, 0]
            out_mass[own, 1] += share * mass[i, 1]
    size = np.uint64(0)
    for piece in range(count):
        negative, positive = out_mass[piece, 0], out_mass[piece, 1]
        out_keys[size, 0], out_keys[size, 1] = edges[piece], edges[piece + 1] - 1
        out_mass[size, 0], out_mass[size, 1] = negative, positive
        size += np.uint64(negative + positive > 0)
    return int(np.int64(size))


def cuts(keys: Array) -> tuple[Array, Array]:
    """The keys at which bins begin or have ended, and each bin's two places among them."""
    edges, spans = np.empty(keys.size, np.int64), np.empty(keys.shape, np.uint32)
    return edges[: _number_edges(keys, edges, spans)], spans


def pieces(keys: Array, mass: Array) -> tuple[Array, Array]:
    """The keys and weights of disjoint bins that stand for these."""
    edges, spans = cuts(keys)
    out = np.empty((len(edges), 2), np.int64), np.empty((len(edges), 2))
    size = _cut(keys, mass, edges, spans, *out)
    return out[0][:size], out[1][:size]


@kernel
def measure(bins: Array, keys: Array, mass: Array, rows: float) -> tuple[float, float, float]:
    """The first fields of `Areas`, from the weights of some bins and from their pieces."""
    negatives = positives = heaviest = 0.0
    for k in range(len(bins)):
        negatives, positives = negatives + bins[k, 0], positives + bins[k, 1]
        heaviest = max(heaviest, bins[k, 1])
    # Products of tiny weights would underflow. Scaling by a power of two changes no digit.
    scale, row = unit(positives), min((negatives + positives) / rows, heaviest)
    false = true = pairs = precisions = 0.0
    other = unit(negatives)
    for k in range(len(keys)):
        i = np.uint64(len(keys) - 1 - k)
        negative, positive = mass[i, 0], mass[i, 1]
        false, true = false + negative, true + positive
        pairs += other * negative * (scale * true - scale * positive / 2)
        # A row in a mixed piece has half of the piece's other rows above it, on average.
        half = 0.5 * (keys[i, 0] != keys[i, 1])
        hits = true - half * (positive - row)
        precisions += scale * positive * (hits / (hits + (false - half * negative)))
    roc, precision = pairs / (other * false) / (scale * true), precisions / (scale * true)
    return 1.0 if roc > 1 else roc, 1.0 if precision > 1 else precision, positives


@kernel
def enclose(
    mass: Array, edges: Array, spans: Array
) -> tuple[tuple[float, float], tuple[float, float]]:
    """The fields of `Limits`, from some bins' weights and their `cuts`."""
    # At each edge, the weight of the bins that begin there or later, and that end there or later.
    begun, ended = np.zeros((len(edges) + 1, 2)), np.zeros((len(edges) + 1, 2))
    for i in range(len(mass)):
        for side in range(2):
            begun[spans[i, 0], side] += mass[i, side]
            ended[spans[i, 1], side] += mass[i, side]
    negatives = positives = false = true = 0.0
    for k in range(len(edges)):
        edge = np.uint64(len(edges) - 1 - k)
        negatives, positives = negatives + begun[edge, 0], positives + begun[edge, 1]
        false, true = false + ended[edge, 0], true + ended[edge, 1]
        begun[edge, 0], begun[edge, 1], ended[edge, 0], ended[edge, 1] = (
            negatives,
            positives,
            false,
            true,
        )
    other, scale = unit(negatives), unit(positives)
    fewest_pairs = most_pairs = worst = best = 0.0
    for i in range(len(mass)):
        first, stop = np.uint64(spans[i, 0]), np.uint64(spans[i, 1])
        negative, positive = mass[i, 0], mass[i, 1]
        # The weight that must score higher than the bin, and with its own, that may score as high.
        false, true = begun[stop, 0], begun[stop, 1]
        most_false, most_true = ended[first + _ONE, 0], ended[first + _ONE, 1]
        # A positive that at most reaches the bin's least key, or at least its greatest, may tie.
        low_tie = np.uint64(edges[first + _ONE] - edges[first] == 1)
        high_tie = np.uint64(edges[stop] - edges[stop - _ONE] == 1)
        fewest_pairs += other * negative * (scale * (true + begun[stop - high_tie, 1]))
        most_pairs += other * negative * (scale * (most_true + ended[first + _ONE + low_tie, 1]))
        if positive > 0:
            tied = edges[stop] - edges[first] == 1
            # At worst a mixed bin's positives come one by one, after every negative that they may.
            # Precision is concave in them, so its mean is at least that of its two ends.
            last = (true + positive) / (true + positive + most_false)
            start = last if tied or most_false == 0 else true / (true + most_false)
            worst += scale * positive * (start + last) / 2
            best += scale * positive * (most_true / (most_true + false + negative * tied))
    total = scale * positives
    pairs = 2 * (other * negatives) * total
    return (fewest_pairs / pairs, most_pairs / pairs), (worst / total, best / total)


@kernel
def unit(total: float) -> float:
    """A power of two that brings a total to about 1."""
    return float(reinterpret((2045 << 52) - (reinterpret(total) & (2047 << 52))))


@threaded
def _measure_exact(
    chunk: int,
    first: int,
    last: int,
    keys: Array,
    mass: Array,
    starts: Array,
    slots: Array,
    rows: Array,
    out: Array,
) -> None:
    for i in range(first, last):
        slot = slots[i]
        own = slice(starts[slot], starts[slot + 1])
        out[0, slot], out[1, slot], out[2, slot] = measure(
            mass[own], keys[own], mass[own], float(rows[slot])
        )


@threaded
def _measure_mixed(
    chunk: int,
    first: int,
    last: int,
    keys: Array,
    mass: Array,
    starts: Array,
    slots: Array,
    rows: Array,
    out: Array,
    widths: Array | None,
) -> None:
    for i in range(first, last):
        slot = slots[i]
        own, size = slice(starts[slot], starts[slot + 1]), starts[slot + 1] - starts[slot]
        edges, spans = np.empty(2 * size, np.int64), np.empty((size, 2), np.uint32)
        size = _number_edges(keys[own], edges, spans)
        if widths is not None:
            roc, precision = enclose(mass[own], edges[:size], spans)
            widths[0, slot], widths[1, slot] = roc[1] - roc[0], precision[1] - precision[0]
        cut_keys, cut_mass = np.empty((size, 2), np.int64), np.empty((size, 2))
        size = _cut(keys[own], mass[own], edges[:size], spans, cut_keys, cut_mass)
        out[0, slot], out[1, slot], out[2, slot] = measure(
            mass[own], cut_keys[:size], cut_mass[:size], float(rows[slot])
        )


def areas_of(bins: Bins, rows: Array, *, enclosed: bool = False) -> Areas:
    """Arrays for the first slots, which have these many rows; if `enclosed`, widths too."""
    out, chunks = np.zeros((5, len(rows))), chunks_for(8 * len(bins.keys))
    bins = bins.padded(len(rows))
    flags = bins.mixed()[: len(rows)]
    exact, mixed = np.flatnonzero(~flags), np.flatnonzero(flags)
    _measure_exact(len(exact), min(len(exact), chunks), *bins, exact, rows, out)
    if len(mixed):  # Otherwise a kernel of four times the size is never compiled.
        widths = out[3:] if enclosed else None
        _measure_mixed(len(mixed), min(len(mixed), chunks), *bins, mixed, rows, out, widths)
    return Areas(*out)
