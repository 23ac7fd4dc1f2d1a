"""Print a table for each test function, with the worst contest first, and write it to results/."""

import gc
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import OURS

# Peers of these names are a few lines, not a metric.
BY_HAND = ("Counter", "NumPy", "Polars", "torch")
RESULTS = Path(__file__).with_name("results")
_incomplete = set()


class Outcome(NamedTuple):
    """Our seconds and peak bytes, and those of each peer."""

    target: float
    ours: tuple[float, int]
    peers: dict[str, tuple[float, int]]

    @property
    def fastest(self):
        return min(self.peers, key=self.peers.get)

    @property
    def library(self):
        """The fastest library, if a few lines were faster still."""
        names = [name for name in self.peers if name.split(" `")[0].rstrip("†") not in BY_HAND]
        name = min(names, key=self.peers.get, default=self.fastest)
        return "" if name == self.fastest else f"{times(self.ratio(name))} {name}"

    def ratio(self, peer=None):
        return self.peers[peer or self.fastest][0] / self.ours[0]

    @property
    def marked(self):
        text = times(self.ratio())
        return text if self.ratio() >= self.target else f"**{text}**"


def _function_of(report):
    return report.nodeid.partition("[")[0]


def pytest_collection_finish():
    gc.freeze()  # Spares each later collection a walk through the peers' modules.


def pytest_deselected(items):
    _incomplete.update(map(_function_of, items))


def times(ratio):
    return f"{ratio:.3g}x" if ratio < 999 else f"{ratio:,.0f}x"


def duration(seconds):
    unit, scale = (
        ("s", 1) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 9.995e-4 else ("us", 1e6)
    )
    return f"{seconds * scale:.3g} {unit}"


def size(peak):
    return "" if peak is None else f"{peak / 2**20:.0f} MiB"


def one_each(works):
    yield "Work", "Ours", "Fastest peer", "Ratio", "Target", "Library", "Our peak", "Its peak"
    yield "---", "--:", "---", "--:", "--:", "---", "--:", "--:"
    for name, columns in works:
        x = columns[""]
        peaks = (size(side[1]) for side in (x.ours, x.peers[x.fastest]))
        yield name, duration(x.ours[0]), x.fastest, x.marked, f"{x.target:g}x", x.library, *peaks


def side_by_side(works):
    headings = list(works[0][1])
    yield "Work", *headings, "Fastest peers", "Library, last column"
    yield "---", *["--:"] * len(headings), "---", "---"
    for name, columns in works:
        cells = {key: f"{duration(x.ours[0])}, {x.marked}" for key, x in columns.items()}
        peers = ", ".join(dict.fromkeys(x.fastest for x in columns.values()))
        yield name, *(cells.get(x, "") for x in headings), peers, [*columns.values()][-1].library


def _lines(raced):
    table = defaultdict(dict)
    for (name, column, target), found in raced.items():
        if (ours := found.pop(OURS, None)) and found:
            table[name][column] = Outcome(target, ours, found)
    works = sorted(table.items(), key=lambda w: min(x.ratio() / x.target for x in w[1].values()))
    for cells in (one_each if "" in works[0][1] else side_by_side)(works) if works else ():
        yield f"| {' | '.join(cells)} |"


def pytest_terminal_summary(terminalreporter):
    """A file is replaced only if all the contests of its function ran and passed."""
    raced, notes = defaultdict(lambda: defaultdict(dict)), defaultdict(list)
    _incomplete.update(map(_function_of, terminalreporter.stats.get("failed", [])))
    for report in terminalreporter.stats.get("passed", []):
        for kind, value in report.user_properties:
            if kind == "contest":
                raced[_function_of(report)][value[:3]][value[3]] = value[4:]
            else:
                notes[_function_of(report)].append(value if value[0] == "|" else f"- {value}")
    for function in dict.fromkeys([*raced, *notes]):
        blocks = [f"`pytest {function}`"], [*_lines(raced[function])], notes[function]
        text = "\n\n".join("\n".join(lines) for lines in blocks if lines) + "\n"
        terminalreporter.write_line(f"\n{text}")
        if function not in _incomplete:
            path, _, test = function.partition("::")
            parts = dict.fromkeys(x.removeprefix("test_") for x in (Path(path).stem, test))
            RESULTS.mkdir(exist_ok=True)
            (RESULTS / f"{'-'.join(parts)}.md").write_text(text, encoding="utf-8")
