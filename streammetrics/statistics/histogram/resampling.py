"""Resample a histogram without sorting it again, on bins no finer than its sampling error."""

import numpy as np

from streammetrics.kernels.compile import Array, kernel
from streammetrics.kernels.sort import sort
from streammetrics.statistics.histogram.bins import Bins, middles_of

_STEPS = 8  # For each square root of a class's rows: a step is 0.4 of a rank's standard error.
_MOST_STEPS = 8192


@kernel
def _join(
    keys: Array,
    mass: Array,
    middles: Array,
    order: Array,
    starts: Array,
    rows: Array,
    out: Array,
    joined: Array,
) -> None:
    """Number runs of sorted bins, ending one where either class passes a step of its share.

    Steps are even in the arcsine of the share's root, and so finer in the tails.
    """
    size, totals, below, steps, limits = 0, np.empty(2), np.empty(2), np.empty(2), np.empty(2)
    for slot in range(len(starts) - 1):
        first, stop, starts[slot] = starts[slot], starts[slot + 1], size
        totals[0] = totals[1] = below[0] = below[1] = limits[0] = limits[1] = 0
        for k in range(first, stop):
            totals[0], totals[1] = totals[0] + mass[order[k], 0], totals[1] + mass[order[k], 1]
        for side in range(2):
            members = rows[slot] * totals[side] / (totals[0] + totals[1])
            steps[side] = np.pi / 2 / min(_STEPS * np.sqrt(members + 1), _MOST_STEPS)
        while first < stop:
            last, negative, positive = first, 0.0, 0.0
            while last < stop and middles[last] == middles[first]:
                negative, positive = (
                    negative + mass[order[last], 0],
                    positive + mass[order[last], 1],
                )
                last += 1
            if below[0] + negative > limits[0] or below[1] + positive > limits[1]:
                out[size, 0], out[size, 1] = keys[order[first], 0], keys[order[first], 1]
                size += 1
                for side in range(2):
                    angle = np.arcsin(np.sqrt(min(below[side] / max(totals[side], 1e-300), 1.0)))
                    limits[side] = totals[side] * np.sin(min(angle + steps[side], np.pi / 2)) ** 2
            for k in range(first, last):
                joined[order[k]] = size - 1
                out[size - 1, 0] = min(out[size - 1, 0], keys[order[k], 0])
                out[size - 1, 1] = max(out[size - 1, 1], keys[order[k], 1])
            below[0], below[1], first = below[0] + negative, below[1] + positive, last
    starts[-1] = size


@kernel
def _repeat(mass: Array, joined: Array, sources: Array, repeats: Array, out: Array) -> None:
    for i in range(len(mass)):
        times = repeats[sources[i]]
        for side in range(2):
            weight, target = mass[i, side], out[joined[i], side]
            for copy in range(len(times) if weight else 0):
                target[copy] += weight * times[copy]


class Thinned:
    """Bins from many source slots, joined within their `parents`, which have `rows`."""

    def __init__(self, bins: Bins, parents: Array, rows: Array) -> None:
        self.mass, self.sources = np.ascontiguousarray(bins.mass), bins.slots()
        keys = np.ascontiguousarray(bins.keys)
        middles, order, self.starts = sort(middles_of(keys), parents[self.sources], len(rows))
        out, self.joined = np.empty_like(keys), np.empty(len(keys), np.int64)
        _join(keys, self.mass, middles, order, self.starts, rows, out, self.joined)
        self.keys = out[: self.starts[-1]]

    def repeated(self, repeats: Array) -> Bins:
        """For each row of `repeats`, all parents again, with each source slot so many times."""
        copies, size = len(repeats), len(self.keys)
        mass: Array = np.zeros((size, 2, copies))
        _repeat(
            self.mass, self.joined, self.sources, np.ascontiguousarray(repeats.T, np.float32), mass
        )
        return self.filled(np.ascontiguousarray(mass.transpose(2, 0, 1)))

    def filled(self, weights: Array) -> Bins:
        """All parents again for each table of `weights`, which has a row for each joined bin."""
        copies, size, mass = len(weights), len(self.keys), weights.reshape(-1, 2)
        kept = np.flatnonzero(mass[:, 0] + mass[:, 1] > 0)
        starts = np.append(self.starts[:-1] + size * np.arange(copies)[:, None], size * copies)
        return Bins(
            self.keys.take(kept % size, axis=0),
            mass.take(kept, axis=0),
            np.searchsorted(kept, starts),
        )
