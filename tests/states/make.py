"""Write fixtures of the current format version: `python -m tests.states.make`.

Later releases must open them, so this adds those that are missing, and never replaces any.
"""

import json
from pathlib import Path

import numpy as np

import streammetrics as sm
from streammetrics.core.saving import VERSION
from tests.oracles import SUBJECTS

ROWS = 60


def flat(result):
    """All the numbers of a result, in order."""
    if isinstance(result, dict):
        result = tuple(result.values())
    if isinstance(result, tuple):
        return [number for part in result for number in flat(part)]
    return np.ravel(result).astype(float).tolist()


def kinds_of(accumulators):
    return {type(s) for x in accumulators for need in x._needs() for s in need.statistics}


def examples(held=()):
    """An accumulator for each statistic and wrapper not `held`, with its oracle's numbers."""
    covered = {kind.__name__ for kind in held}
    for subject in SUBJECTS:
        kinds = {type(statistic).__name__ for statistic in subject.metric.statistics()}
        exported = getattr(sm, type(subject.metric).__name__, None) is type(subject.metric)
        if exported and not kinds <= covered:
            name, covered = min(kinds - covered), covered | kinds
            yield (
                name,
                subject.filled(slice(ROWS)),
                flat(subject.oracle(**subject.rows(slice(ROWS)))),
            )

    random = np.random.default_rng(0)
    y, p, other = random.normal(size=(3, ROWS))
    group, hour = np.array(["de", "fr"])[np.arange(ROWS) % 2], np.arange(ROWS) // 30
    nest = sm.Grouped(sm.Windowed(sm.Bootstrap(sm.Collection([sm.MAE()])), "1h", keep=5, tz="UTC"))
    nest.update(
        y,
        p,
        group=group,
        time=hour * 3600 + 1_710_000_000 // 3600 * 3600,
        unit=np.arange(ROWS) // 3,
    )
    cells = [(group == key) & (hour == h) for key in ("de", "fr") for h in (0, 1)]
    yield "wrappers", nest, [np.abs(y - p)[cell].mean() for cell in cells]
    a, b = np.abs(y - p).mean(), np.abs(y - other).mean()
    running = sm.Running(sm.MAE(), batches=2).update(p, other)
    running.update(y[:20], p[:20]).update(y[20:], p[20:])
    yield "Running", running, [a]
    yield "Compare", sm.Compare(sm.MAE()).update(y, p, other), [a - b]
    named = sm.Grouped(sm.Compare(sm.MAE(), against=["b", "c"]), by=["y", "g"], edges={"y": [0]})
    named.update(y, p, against={"b": other, "c": p}, group={"y": y, "g": group})
    yield "breakdowns", named, [(np.abs(y - p) - np.abs(y - other))[y < 0].mean()]


if __name__ == "__main__":
    folder = Path(__file__).with_name(f"version-{VERSION}")
    folder.mkdir(exist_ok=True)
    listed = folder / "values.json"
    values = json.loads(listed.read_text()) if listed.exists() else {}
    held = kinds_of(map(sm.load, folder.glob("*.sm")))
    for name, accumulator, expected in examples(held):
        if name not in values:
            accumulator.save(folder / f"{name}.sm")
            values[name] = expected
    listed.write_text(json.dumps(values, indent=0) + "\n")
