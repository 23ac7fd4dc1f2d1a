"""Print a table for each test function, with the worst contest first."""

import gc
from collections import defaultdict

from benchmarks.harness import OURS


def pytest_collection_finish():
    gc.freeze()  # Spares each later collection a walk through the peers' modules.


def duration(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def row(name, target, times):
    """How much of its target a contest has reached, and its line."""
    ours, our_peak = times.pop(OURS)
    peer = min(times, key=times.get)
    theirs, their_peak = times[peer]
    missed = "" if theirs / ours >= target else ", **missed**"
    return theirs / ours / target, (
        f"| {name} | {duration(ours)} | {peer} | {duration(theirs)} | {theirs / ours:.3g}x "
        f"| {target:g}x{missed} | {our_peak:.0f} MiB | {their_peak:.0f} MiB |"
    )


def pytest_terminal_summary(terminalreporter):
    tables, notes = defaultdict(lambda: defaultdict(dict)), []
    for report in terminalreporter.stats.get("passed", []):
        for kind, value in report.user_properties:
            if kind == "contest":
                name, target, who, seconds, peak = value
                tables[report.nodeid.partition("[")[0]][name, target][who] = seconds, peak / 2**20
            else:
                notes.append(value)
    write = terminalreporter.write_line
    for title, table in tables.items():
        write(f"\n{title}\n")
        write("| Work | Ours | Fastest peer | Its time | Ratio | Target | Our peak | Its peak |")
        write("|---|--:|---|--:|--:|--:|--:|--:|")
        raced = (
            row(*key, times)
            for key, times in table.items()
            if OURS in times and times.keys() - {OURS}
        )
        for _, line in sorted(raced):
            write(line)
    for note in notes:
        write(f"\n{note}")
