"""Ways to cover the same points with fewer balls.

A ball is a centre, a radius, and the distance from its centre within which a point is known to lie.
Two steps make room. A cluster's interior becomes one *core* ball, as far as that stays clear of the
closest and the farthest pairs. If that is not enough, the core grows further or the balls in one
cell of a grid become one, whichever blurs less. Any choice of balls gives true bounds; these
choices only make them tight.
"""

import numpy as np

from streammetrics.kernels.compile import Array, helper, kernel, scalar, summing
from streammetrics.kernels.index import scramble
from streammetrics.kernels.intrinsics import bit_length, reinterpret
from streammetrics.kernels.sort import partition
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.statistics.clusters import ClusterIndex
from streammetrics.statistics.points.distances import distance
from streammetrics.statistics.points.sample import fair_share

RADIUS, NEAREST = -2, -1
OUTWARDS = 1 + 1e-12  # Radii round up.
_CAUTION = 0.85  # The share of its room that a core takes, since its neighbours' cores grow too.
_FEWEST_FOR_CORE, _PROBES, _SHELLS = 32, 4, 512
_FAR = 1e300


@scalar
def _reach(centre: Array, ball: Array) -> float:
    """The radius about a centre that holds a ball."""
    apart = distance(centre, ball, len(ball) - 2)
    radius: float = ball[RADIUS]
    return (apart + radius) * OUTWARDS if apart else radius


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


def _find_strangers(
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
    found: Array,
) -> None:
    """The nearest foreign ball's distance from each centre, and from the cluster's own balls."""
    for cluster in crowded[first:last]:
        core, inside = cores[cluster], extents[cluster, 0] / 4
        least, stranger = np.inf, -1
        for other in peers[spans[cluster, 0] : spans[cluster, 1]]:
            apart = distance(core, cores[other], len(core) - 2) - extents[other, 0]
            if other != cluster and apart < least and least > inside:
                gap, which = _nearest(core, balls[starts[other] : starts[other + 1]])
                if gap < least:
                    least, stranger = gap, starts[other] + which
        if least <= inside:
            found[cluster, 0] = 0.0
        elif stranger >= 0:
            gap = _nearest(balls[stranger], balls[starts[cluster] : starts[cluster + 1]])[0]
            found[cluster, 0], found[cluster, 1] = least, max(gap - balls[stranger, RADIUS], 0.0)


def _stretch(
    chunk: int,
    first: int,
    last: int,
    crowded: Array,
    balls: Array,
    starts: Array,
    cores: Array,
    extents: Array,
    cap: int,
    rooms: Array,
    radii: Array,
) -> None:
    """The radius that leaves `cap` balls, where it exceeds the room by less than a grid blurs."""
    for cluster in crowded[first:last]:
        own, blur = balls[starts[cluster] : starts[cluster + 1]], 0.0
        for probe in range(_PROBES):
            blur += 2 * max(_nearest(own[-1 - probe], own[1 : cap // 2])[0], 0.0) / _PROBES
        shells, thickness = np.zeros(_SHELLS + 1, np.int64), extents[cluster, 0] / _SHELLS
        if not thickness > 0 or rooms[cluster] + blur < extents[cluster, 0] / 4:
            continue
        for ball in own:
            shells[int(min(_reach(cores[cluster], ball) / thickness, _SHELLS))] += 1
        shell, outside = _SHELLS, 1
        while shell and outside + shells[shell] < cap:
            shell, outside = shell - 1, outside + shells[shell]
        if (shell + 1) * thickness <= rooms[cluster] + blur:
            radii[cluster] = (shell + 1) * thickness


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
                nearest = min(nearest, (reach - balls[i, RADIUS] + balls[i, NEAREST]) * OUTWARDS)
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


@kernel
def _gather(balls: Array, rows: Array, out: Array) -> None:
    for i in range(len(rows)):
        source, target = balls[rows[i]], out[i]
        for j in range(len(source)):
            target[j] = source[j]


_run_survey, _run_find_strangers, _run_stretch, _run_snap = (
    threaded(body) for body in (_survey, _find_strangers, _stretch, _snap)
)
_run_fill_cores = kernel(_fill_cores)


def _keep(source: Array, starts: Array, kept: Array, balls: Array) -> Array:
    """Move the flagged balls to the front. Returns where each cluster now starts."""
    rows = np.flatnonzero(kept)
    _gather(source, rows, balls)
    return np.searchsorted(rows, starts)


def _rooms(
    balls: Array, starts: Array, size: int, cluster_index: ClusterIndex
) -> tuple[Array, Array, Array]:
    """Each cluster's core, extents, and the radius up to which the core decides no bound."""
    counts, slots, (peers, bounds) = (
        np.diff(starts),
        cluster_index.keys[:, 0],
        cluster_index.by_slot(),
    )
    count, chunks = len(counts), chunks_for(balls.size)
    cores, extents = np.empty((count, balls.shape[1])), np.empty((count, 2))
    _run_survey(count, chunks, balls, starts, cores, extents)
    crowded = counts > max(fair_share(counts, size), _FEWEST_FOR_CORE)
    spans, found = np.column_stack([bounds[slots], bounds[slots + 1]]), np.full((count, 2), _FAR)
    survey = np.flatnonzero(crowded), balls, starts, cores, extents, peers, spans
    _run_find_strangers(len(survey[0]), chunks, *survey, found)
    (strangers, gaps), (reaches, chords) = found.T, extents.T
    least = np.minimum.reduceat(gaps[peers], np.minimum(bounds[:-1], count - 1))[slots]
    longest = np.maximum.reduceat(chords[peers], np.minimum(bounds[:-1], count - 1))[slots]
    # Of a gap wider than the least, each side may take half.
    apart = np.where(gaps < _FAR, strangers - (gaps + least) / 2, strangers)
    return cores, extents, crowded * np.minimum(apart, longest - reaches)


def shrink(
    balls: Array, clusters: Array, size: int, cluster_index: ClusterIndex, steps: Array
) -> Array:
    """Leave at most `size` balls at the front, by cluster. Returns where each cluster starts."""
    order, starts = partition(clusters, len(cluster_index.keys))
    ordered, chunks = np.empty_like(balls), chunks_for(balls.size)
    _gather(balls, order, ordered)
    cores, extents, rooms = _rooms(ordered, starts, size, cluster_index)
    kept = np.ones(len(balls), np.bool_)
    _run_fill_cores(ordered, starts, cores, _CAUTION * rooms, kept)
    starts = _keep(ordered, starts, kept, balls)
    for by_grid in (False, True):
        if starts[-1] <= size:
            break
        cap, kept = fair_share(np.diff(starts), size), np.ones(starts[-1], np.bool_)
        crowded = np.flatnonzero(np.diff(starts) > cap)
        work = len(crowded), chunks, crowded, balls, starts
        if by_grid:
            _run_snap(*work, cap, np.exp(np.sin(np.arange(1.0, balls.shape[1] - 1))), steps, kept)
        else:
            radii = np.zeros(len(cores))
            _run_stretch(*work, cores, extents, cap, rooms, radii)
            _run_fill_cores(balls, starts, cores, radii, kept)
        starts = starts if kept.all() else _keep(balls, starts, kept, balls)
    return starts
