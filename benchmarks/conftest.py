from collections import defaultdict

from benchmarks.harness import OURS


def duration(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def pytest_terminal_summary(terminalreporter):
    table, notes = defaultdict(dict), []
    for report in terminalreporter.stats.get("passed", []):
        for kind, value in report.user_properties:
            if kind == "contest":
                name, target, who, seconds, peak = value
                table[name, target][who] = seconds, peak / 2**20
            else:
                notes.append(value)
    write = terminalreporter.write_line
    write("\n| Work | Ours | Fastest peer | Its time | Ratio | Target | Our peak | Its peak |")
    write("|---|--:|---|--:|--:|--:|--:|--:|")
    for (name, target), times in table.items():
        if OURS in times and len(times) > 1:
            ours, our_peak = times.pop(OURS)
            peer = min(times, key=times.get)
            theirs, their_peak = times[peer]
            missed = "" if theirs / ours >= target else ", **missed**"
            write(
                f"| {name} | {duration(ours)} | {peer} | {duration(theirs)} | {theirs / ours:.3g}x "
                f"| {target:g}x{missed} | {our_peak:.0f} MiB | {their_peak:.0f} MiB |"
            )
    for note in notes:
        write(f"\n{note}")
