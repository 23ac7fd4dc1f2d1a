"""Print a table for each test function, with the worst contest first."""

import gc
from collections import defaultdict
from typing import NamedTuple

from benchmarks.harness import OURS


class Outcome(NamedTuple):
    """Our seconds and peak bytes, and those of the fastest peer."""

    target: float
    ours: tuple[float, int]
    peer: str
    theirs: tuple[float, int]

    @property
    def ratio(self):
        return self.theirs[0] / self.ours[0]

    @property
    def marked(self):
        text = f"{self.ratio:.3g}x" if self.ratio < 999 else f"{self.ratio:,.0f}x"
        return text if self.ratio >= self.target else f"**{text}**"


def pytest_collection_finish():
    gc.freeze()  # Spares each later collection a walk through the peers' modules.


def duration(seconds):
    unit, scale = (
        ("s", 1) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 9.995e-4 else ("us", 1e6)
    )
    return f"{seconds * scale:.3g} {unit}"


def one_each(works):
    yield "Work", "Ours", "Fastest peer", "Its time", "Ratio", "Target", "Our peak", "Its peak"
    yield "---", "--:", "---", *["--:"] * 5
    for name, columns in works:
        x = columns[""]
        peaks = (f"{side[1] / 2**20:.0f} MiB" for side in (x.ours, x.theirs))
        times = duration(x.ours[0]), x.peer, duration(x.theirs[0])
        yield name, *times, x.marked, f"{x.target:g}x", *peaks


def side_by_side(works):
    headings = list(works[0][1])
    yield "Work", *headings, "Fastest peers"
    yield "---", *["--:"] * len(headings), "---"
    for name, columns in works:
        cells = {
            heading: f"{duration(x.ours[0])}, {x.marked}{'†' * x.peer.endswith('†')}"
            for heading, x in columns.items()
        }
        peers = dict.fromkeys(x.peer.rstrip("†") for x in columns.values())
        yield name, *(cells.get(heading, "") for heading in headings), ", ".join(peers)


def pytest_terminal_summary(terminalreporter):
    raced, notes = defaultdict(dict), []
    for report in terminalreporter.stats.get("passed", []):
        for kind, value in report.user_properties:
            if kind == "contest":
                raced[report.nodeid.partition("[")[0], *value[:3]][value[3]] = value[4:]
            else:
                notes.append(value)
    tables = defaultdict(lambda: defaultdict(dict))
    for (title, name, column, target), times in raced.items():
        if (ours := times.pop(OURS, None)) and times:
            peer = min(times, key=times.get)
            tables[title][name][column] = Outcome(target, ours, peer, times[peer])
    for title, table in tables.items():
        works = sorted(table.items(), key=lambda w: min(x.ratio / x.target for x in w[1].values()))
        terminalreporter.write_line(f"\n{title}\n")
        for cells in (one_each if "" in works[0][1] else side_by_side)(works):
            terminalreporter.write_line(f"| {' | '.join(cells)} |")
    for note in notes:
        terminalreporter.write_line(f"\n{note}")
