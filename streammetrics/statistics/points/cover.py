"""Balls that between them hold every point of each cluster, in bounded number.

A ball is a centre, a radius, and the distance from its centre within which a point is known to lie.
Two steps make room. A cluster's interior becomes one *core* ball, as far as that stays clear of the
closest and the farthest pairs. If that is not enough, balls in one cell of a grid become one. Any
choice of balls gives true bounds; these choices only make them tight.
"""

import inspect
from collections.abc import Mapping

import numpy as np

from streammetrics.batch.arrays import frozen
from streammetrics.kernels.compile import Array, helper, kernel, scalar, summing
from streammetrics.kernels.index import scramble
from streammetrics.kernels.intrinsics import bit_length, reinterpret
from streammetrics.kernels.sort import partition
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.statistics.base import require
from streammetrics.statistics.clusters import Roster
from streammetrics.statistics.points.distances import distance
from streammetrics.statistics.points.sample import extended, fair_share, routed

RADIUS, NEAREST = -2, -1
_OUTWARDS = 1 + 1e-12  # Radii round up.
_CAUTION = 0.85  # The share of its room that a core takes, since its neighbours' cores grow too.
_FEWEST_FOR_CORE = 32
_SOURCE = inspect.unwrap(distance)


@scalar
def _reach(centre: Array, ball: Array) -> float:
    """The radius about a centre that holds a ball."""
    apart = distance(centre, ball, len(ball) - 2)
    radius: float = ball[RADIUS]
    return (apart + radius) * _OUTWARDS if apart else radius


@helper
def _nearest(centre: Array, balls: Array) -> tuple[float, int]:
    least, which = np.inf, 0
    for i in range(len(balls)):
        gap = distance(centre, balls[i], len(centre) - 2) - balls[i, RADIUS]
        if gap < least:
            least, which = gap, i
    return least, which


@helper
def _farthest(centre: Array, balls: Array) -> tuple[float, int]:
    most, which = 0.0, 0
    for i in range(len(balls)):
        reach = _reach(centre, balls[i])
        if reach > most:
            most, which = reach, i
    return most, which


def _survey(
    chunk: int, first: int, last: int, balls: Array, starts: Array, cores: Array, extents: Array
) -> None:
    """Each cluster's centre, its reach from there, and a chord that is nearly its diameter."""
    for cluster in range(first, last):
        own, core = balls[starts[cluster] : starts[cluster + 1]], cores[cluster]
        for j in range(len(core)):
            core[j] = own[0, j]
        if not core[NEAREST]:
            for ball in own:
                for j in range(len(core) - 2):
                    core[j] += (ball[j] - own[0, j]) / len(own)
        extents[cluster, 0], outermost = _farthest(core, own)
        extents[cluster, 1] = _farthest(own[outermost], own)[0] - 2 * own[outermost, RADIUS]


def _find_room(
    chunk: int,
    first: int,
    last: int,
    crowded: Array,
    balls: Array,
    starts: Array,
    cores: Array,
    extents: Array,
    peers: Array,
    spans: Array,
    rooms: Array,
) -> None:
    """The radius up to which a core is in no pair that decides the index."""
    for cluster in crowded[first:last]:
        core, room = cores[cluster], extents[cluster, 1] - extents[cluster, 0]
        least, stranger = np.inf, -1
        for other in peers[spans[cluster, 0] : spans[cluster, 1]]:
            apart = distance(core, cores[other], len(core) - 2) - extents[other, 0]
            if other != cluster and apart < least and least > room / 2:
                gap, which = _nearest(core, balls[starts[other] : starts[other + 1]])
                if gap < least:
                    least, stranger = gap, starts[other] + which
        if least <= room / 2:
            room = 0.0
        elif stranger >= 0:
            gap = _nearest(balls[stranger], balls[starts[cluster] : starts[cluster + 1]])[0]
            room = min(room, least - max(gap - balls[stranger, RADIUS], 0.0))
        rooms[cluster] = _CAUTION * room


def _fill_cores(balls: Array, starts: Array, cores: Array, rooms: Array, kept: Array) -> None:
    """Replace the balls within each core's room by the core, which goes first in its cluster."""
    for cluster in range(len(cores)):
        if rooms[cluster] <= 0:
            continue
        core, head, place = cores[cluster], starts[cluster], -1
        radius, nearest = 0.0, np.inf
        room = max(rooms[cluster], core[RADIUS] if core[NEAREST] else 0.0)
        for i in range(head, starts[cluster + 1]):
            reach = _reach(core, balls[i])
            if reach <= room:
                radius = max(radius, reach)
                nearest = min(nearest, (reach - balls[i, RADIUS] + balls[i, NEAREST]) * _OUTWARDS)
                kept[i], place = False, i if place < 0 else place
        if place >= 0:
            core[RADIUS], core[NEAREST], kept[place] = radius, nearest, True
            for j in range(len(core)):
                balls[place, j], balls[head, j] = balls[head, j], core[j]


@summing
def _grid_cell(ball: Array, anchor: Array, scale: float, factors: Array) -> float:
    """A number that almost surely differs between cells. Equal ones only loosen the bounds."""
    total = 0.0
    for j in range(len(factors)):
        total += np.rint((ball[j] - anchor[j]) * scale) * factors[j]
    return total


@helper
def _assign(own: Array, step: float, cap: int, factors: Array, table: Array, hosts: Array) -> bool:
    """Give each ball the first one in its grid cell as a host, unless that takes over `cap`."""
    cells, mask, count = np.empty(len(table)), np.uint64(len(table) - 1), 0
    table[:] = -1
    for i in range(len(own)):
        cell = _grid_cell(own[i], own[0], 1 / step, factors)
        place = scramble(np.uint64(0), reinterpret(cell)) & mask
        while table[place] >= 0 and cells[place] != cell:
            place = (place + np.uint64(1)) & mask
        if table[place] < 0:
            table[place], cells[place], count = i, cell, count + 1
            if count > cap:
                return False
        hosts[i] = table[place]
    return True


def _snap(
    chunk: int,
    first: int,
    last: int,
    crowded: Array,
    balls: Array,
    starts: Array,
    cap: int,
    factors: Array,
    steps: Array,
    kept: Array,
) -> None:
    """Coarsen the grid of each crowded cluster until `cap` balls cover it."""
    table = np.empty(4 << bit_length(cap), np.int32)
    for cluster in crowded[first:last]:
        own = balls[starts[cluster] : starts[cluster + 1]]
        hosts, step = np.empty(len(own), np.int64), steps[cluster]
        if not step:
            step = max(_farthest(own[0], own)[0] / cap**2, 1e-150)
        while not _assign(own, step, cap, factors, table, hosts):
            step *= 1.25
        for i in range(len(own)):
            if hosts[i] != i:
                host = own[hosts[i]]
                host[RADIUS] = max(host[RADIUS], _reach(host, own[i]))
                kept[starts[cluster] + i] = False
        steps[cluster] = step


def _append(balls: Array, owners: Array, size: int, heads: Array, ids: Array, new: Array) -> int:
    """Add points as balls, but not those that lie in the first ball of their cluster."""
    width = new.shape[1]
    for i in range(len(new)):
        ball, head = balls[size], heads[ids[i]] - 1
        for j in range(width):
            ball[j] = new[i, j]
        ball[RADIUS], ball[NEAREST], owners[size] = 0, 0, ids[i]
        size += head < 0 or _reach(balls[head], ball) > balls[head, RADIUS]
    return size


@kernel
def _gather(balls: Array, rows: Array, out: Array) -> None:
    for i in range(len(rows)):
        source, target = balls[rows[i]], out[i]
        for j in range(len(source)):
            target[j] = source[j]


_run_survey, _run_find_room, _run_snap = (
    threaded(body, _SOURCE) for body in (_survey, _find_room, _snap)
)
_run_fill_cores = kernel(_fill_cores, sources=(_SOURCE,))
_run_append = kernel(_append, sources=(_SOURCE,))


class Cover:
    """Balls and their clusters. Every cluster has at least one."""

    def __init__(self, width: int) -> None:
        self._balls, self._clusters = np.zeros((0, width + 2)), np.zeros(0, np.int64)
        self._size = 0
        self._heads = np.zeros(0, np.int64)  # One past each cluster's first ball, or 0.
        self._steps = np.zeros(0)  # Of each cluster's grid. A steady grid keeps radii from growing.

    def __len__(self) -> int:
        return self._size

    @property
    def balls(self) -> Array:
        return self._balls[: self._size]

    @property
    def clusters(self) -> Array:
        return self._clusters[: self._size]

    def _reserve(self, more: int) -> None:
        self._balls = extended(self._balls, self._size + more)
        self._clusters = extended(self._clusters, self._size + more)

    def add_points(self, clusters: Array, points: Array) -> None:
        self._reserve(len(points))
        self._heads = extended(self._heads, clusters.max(initial=0) + 1)
        held = self._balls, self._clusters, self._size, self._heads
        self._size = _run_append(*held, np.array(clusters), frozen(points))

    def merge(self, other: "Cover", targets: Array) -> None:
        self._add_balls(*routed(targets[other.clusters], other.balls))
        self._steps = extended(self._steps, targets.max() + 1)
        steps = extended(other._steps, len(targets))[: len(targets)]
        np.maximum.at(self._steps, *routed(targets, steps))

    def _add_balls(self, clusters: Array, balls: Array) -> None:
        self._reserve(len(balls))
        start, self._size = self._size, self._size + len(balls)
        self.balls[start:], self.clusters[start:] = balls, clusters

    def shrink(self, size: int, roster: Roster) -> None:
        """Cover the same points with at most `size` balls."""
        count = len(roster.keys)
        order, starts = partition(self.clusters, count)
        balls, kept = np.empty_like(self.balls), np.ones(len(order), np.bool_)
        _gather(self._balls, order, balls)
        counts, chunks = np.diff(starts), chunks_for(balls.size)

        crowded = np.flatnonzero(counts > max(fair_share(counts, size), _FEWEST_FOR_CORE))
        cores, extents = np.empty((count, balls.shape[1])), np.empty((count, 2))
        _run_survey(count, min(count, chunks), balls, starts, cores, extents)
        (peers, bounds), slots, rooms = roster.by_slot(), roster.keys[:, 0], np.zeros(count)
        survey = cores, extents, peers, np.column_stack([bounds[slots], bounds[slots + 1]])
        _run_find_room(len(crowded), chunks, crowded, balls, starts, *survey, rooms)
        _run_fill_cores(balls, starts, cores, rooms, kept)
        starts = self._keep(balls, starts, kept)

        counts = np.diff(starts)
        cap, self._steps = fair_share(counts, size), extended(self._steps, count)
        if len(crowded := np.flatnonzero(counts > cap)):
            factors = np.exp(np.sin(np.arange(1.0, balls.shape[1] - 1)))
            kept = np.ones(self._size, np.bool_)
            grid = cap, factors, self._steps
            _run_snap(len(crowded), chunks, crowded, self._balls, starts, *grid, kept)
            self._keep(self._balls, starts, kept)

    def _keep(self, balls: Array, starts: Array, kept: Array) -> Array:
        """Hold just these balls, which are in order of cluster. Returns where each now starts."""
        rows = np.flatnonzero(kept)
        _gather(balls, rows, self._balls)
        starts, self._size = np.searchsorted(rows, starts), len(rows)
        self.clusters[:] = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        self._heads = starts[:-1] + 1
        return starts

    def dump(self) -> dict[str, Array]:
        saved = self.balls, self.clusters, self._heads, self._steps
        return dict(zip(("balls", "owners", "heads", "steps"), saved, strict=True))

    @classmethod
    def restored(cls, arrays: Mapping[str, Array], clusters: int, width: int) -> "Cover":
        cover = cls(width)
        balls, cover._steps = (np.array(arrays[name], np.float64) for name in ("balls", "steps"))
        owners, cover._heads = (np.array(arrays[name], np.int64) for name in ("owners", "heads"))
        require(owners.ndim == 1 and balls.shape == (len(owners), width + 2), "its balls' shape")
        require((np.abs(balls) < 1e150).all() and (balls[:, RADIUS:] >= 0).all(), "a ball")
        require(np.array_equal(np.unique(owners), np.arange(clusters)), "a ball's cluster")
        heads, steps = cover._heads, cover._steps
        require(heads.ndim == 1 and ((heads >= 0) & (heads <= len(balls))).all(), "its first balls")
        require(steps.ndim == 1 and ((steps == 0) | (steps >= 1e-150)).all(), "its grids")
        cover._add_balls(owners, balls)
        return cover
