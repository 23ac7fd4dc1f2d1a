"""The closest pair of points across clusters and the farthest pair within one, by pruned search.

Each point has a pad, which moves it that much towards the extreme: so one search gives either bound
for a set of balls. Threads share the best so far only to prune, which cannot change the result.
"""

import numpy as np

from streammetrics.kernels.compile import Array, kernel, scalar, summing
from streammetrics.kernels.sort import sort
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.statistics.points.distances import (
    AT_ONCE,
    RUN,
    by_feature,
    squares_to,
    to_centroids,
)

_LEAF = RUN
_MARGIN = 1 + 1e-9  # Keeps rounding from pruning the best pair.
_MIXED = -1


def _leaves(points: Array) -> tuple[Array, Array, Array]:
    """The leaves of a k-d tree: an order of the points, where each leaf starts, and its box."""
    size, width = points.shape
    order, starts, boxes = np.arange(size), np.zeros(size + 1, np.int64), np.empty((size, 2, width))
    count = _split(points, order, starts, boxes)
    return order, starts[: count + 1], boxes[:count]


@kernel
def _split(points: Array, order: Array, starts: Array, boxes: Array) -> int:
    size, width = points.shape
    ends, count, waiting = np.empty(size, np.int64), 0, 1
    ends[0] = size
    while waiting:
        start, stop = starts[count], ends[waiting - 1]
        low, high, widest = boxes[count, 0], boxes[count, 1], 0
        for j in range(width):
            low[j] = high[j] = points[order[start], j]
        # A split needs only a rough box.
        stride = 1 if stop - start <= _LEAF else (stop - start) // 32
        for i in range(start, stop, stride):
            point = points[order[i]]
            for j in range(width):
                low[j], high[j] = min(low[j], point[j]), max(high[j], point[j])
        if stride == 1:
            count, waiting = count + 1, waiting - 1
            starts[count] = stop
            continue
        for j in range(width):
            widest = j if high[j] - low[j] > high[widest] - low[widest] else widest
        cut, middle = (low[widest] + high[widest]) / 2, start
        for i in range(start, stop):
            row = order[i]
            order[i], order[middle] = order[middle], row
            middle += points[row, widest] < cut
        ends[waiting] = middle if start < middle < stop else (start + stop) // 2
        waiting += 1
    return count


@summing
def _box_gap(low: Array, high: Array, box: Array) -> float:
    total = 0.0
    for j in range(len(low)):
        total += max(box[0, j] - high[j], low[j] - box[1, j], 0.0) ** 2
    return float(np.sqrt(total)) / _MARGIN


@scalar
def _any_foreign(squares: Array, clusters: Array, home: int, limit: float) -> bool:
    found = False
    for j in range(len(clusters)):
        found |= (squares[j] <= limit) & (clusters[j] != home)
    return found


def _closest_from(
    chunk: int,
    first: int,
    last: int,
    points: Array,
    columns: Array,
    clusters: Array,
    pads: Array,
    starts: Array,
    boxes: Array,
    owners: Array,
    widest: Array,
    found: Array,
) -> None:
    squares, gaps = np.empty(AT_ONCE * RUN), np.empty(len(boxes))
    near = np.zeros(_LEAF + AT_ONCE, np.int64)
    for a in range(first, last):
        nearest = a
        for b in range(a + 1):
            gaps[b] = np.inf
            if owners[a] == _MIXED or owners[a] != owners[b]:
                gaps[b] = _box_gap(boxes[a, 0], boxes[a, 1], boxes[b]) - widest[a] - widest[b]
        for b in range(a):
            nearest = b if gaps[b] < gaps[nearest] else nearest
        best = found.min()
        for turn in range(a + 1):
            b = (nearest + turn) % (a + 1)
            if gaps[b] >= best or best <= 0:
                continue
            start, stop, count = starts[b], starts[b + 1], 0
            for i in range(starts[a], starts[a + 1]):
                reach = (best + pads[i] + widest[b]) * _MARGIN
                if clusters[i] != owners[b] and _box_gap(points[i], points[i], boxes[b]) <= reach:
                    near[count], count = i, count + 1
            for k in range(count):
                if k % AT_ONCE == 0:
                    squares_to(columns, near[k:], columns, start, stop, squares)
                i, row = near[k], squares[k % AT_ONCE * RUN :]
                reach = (best + pads[i] + widest[b]) * _MARGIN
                if _any_foreign(row, clusters[start:stop], clusters[i], reach * reach):
                    for j in range(start, stop):
                        if clusters[j] != clusters[i]:
                            best = min(best, np.sqrt(row[j - start]) - (pads[i] + pads[j]))
        found[chunk] = best


_closest = threaded(_closest_from)


def separation(points: Array, clusters: Array, pads: Array) -> float:
    """The least distance between points of different clusters, less their pads; at least 0."""
    order, starts, boxes = _leaves(points)
    points, clusters, pads = points[order], clusters[order], pads[order]
    low, high = (extreme.reduceat(clusters, starts[:-1]) for extreme in (np.minimum, np.maximum))
    owners, widest = np.where(low == high, low, _MIXED), np.maximum.reduceat(pads, starts[:-1])
    found = np.full(min(len(boxes), chunks_for(64 * len(points))), np.inf)
    leaves = starts, boxes, owners, widest
    _closest(len(boxes), len(found), points, by_feature(points), clusters, pads, *leaves, found)
    return max(0.0, float(found.min()))


@scalar
def _any_beyond(squares: Array, pads: Array, limit: float) -> bool:
    found = False
    for j in range(len(pads)):
        found |= squares[j] >= max(limit - pads[j], 0.0) ** 2
    return found


def _farthest_from(
    chunk: int,
    first: int,
    last: int,
    columns: Array,
    pads: Array,
    reaches: Array,
    starts: Array,
    found: Array,
) -> None:
    """Each cluster's points are in falling order of reach, which bounds the distance of a pair."""
    squares = np.empty(AT_ONCE * RUN)
    for cluster in range(len(starts) - 1):
        end, best = starts[cluster + 1], found.max()
        for low in range(starts[cluster] + chunk * 32, end, len(found) * 32):
            for start in range(low, end, RUN):
                if reaches[low] + reaches[start] <= best:
                    break
                stop = min(start + RUN, end)
                for i in range(low, min(low + 32, end)):
                    if (i - low) % AT_ONCE == 0:
                        squares_to(columns, (i, i + 1, i + 2, i + 3), columns, start, stop, squares)
                    row = squares[(i - low) % AT_ONCE * RUN :]
                    if _any_beyond(row, pads[start:stop], best / _MARGIN - pads[i]):
                        for j in range(start, stop):
                            best = max(best, np.sqrt(row[j - start]) + (pads[i] + pads[j]))
        found[chunk] = best


_farthest = threaded(_farthest_from)


def diameter(points: Array, clusters: Array, pads: Array, centres: Array) -> float:
    """The greatest distance between points of one cluster, plus their pads; at least 0.

    Any `centres` give this result, and central ones give it soonest.
    """
    reaches = to_centroids(points, clusters, centres, np.zeros_like(centres)) * _MARGIN
    reaches += np.maximum(pads, 0) * _MARGIN
    _, order, starts = sort(-reaches.view(np.int64), clusters, len(centres))
    found = np.zeros(min(8, chunks_for(8 * len(points))))
    columns = by_feature(points[order])
    _farthest(len(found), len(found), columns, pads[order], reaches[order], starts, found)
    return float(found.max())
