"""Stream seeded rows through a grouped metric, in a process whose memory is its own.

`python -m benchmarks.many_groups DATA LAYOUT ROWS GROUPS` prints the results as JSON.
"""

import json
import sys
import time
import warnings

import numpy as np

import streammetrics as sm

BATCH = 10**6
PERCENTILES = [0.01, 0.99]
POSITIVES = {"balanced": 0.5, "rare": 0.02}


def batches(data, layout, rows, groups):
    """Columns by role. Scores and values are positive float32, which the oracle relies on."""
    random = np.random.default_rng(0)
    for start in range(0, rows, BATCH):
        group, z = random.integers(0, groups, BATCH), random.standard_normal(BATCH, np.float32)
        if layout == "Zipf":
            group = (10 * (1 + groups / 10) ** random.random(BATCH)).astype(int) - 10
        elif layout == "adjacent":
            group = (start + np.arange(BATCH)) * groups // rows
        elif layout == "unlike":  # Each group has a level and a spread of its own.
            z = (z * (0.5 + group % 7 / 6) + group % 11 / 2 - 2.5).astype(np.float32)
        if data in POSITIVES:
            y = random.random(BATCH, np.float32) < POSITIVES[data]
            yield {"y_true": y, "y_score": 1 / (1 + np.exp(3 - z - y)), "group": group}
        else:
            yield {"values": np.exp(1.5 * z), "group": group}


def main(data, layout, rows, groups):
    areas = sm.Collection([sm.ROCAUC(), sm.AveragePrecision()])
    metric = areas if data in POSITIVES else sm.Collection([sm.Quantile(PERCENTILES)])
    grouped, seconds = sm.Grouped(metric), 0.0
    for batch in batches(data, layout, rows, groups):
        start = time.perf_counter()
        grouped.update(**batch)
        seconds += time.perf_counter() - start
    with warnings.catch_warnings(record=True, action="always") as caught:
        start = time.perf_counter()
        values = grouped.compute()
        seconds += time.perf_counter() - start
        bounds, whole = grouped.bounds(), grouped.unwrapped()
        found = {
            name: {
                "values": [values[key][name] for key in range(groups)],
                "bounds": [bounds[key][name] for key in range(groups)],
                "overall": [member.compute(), *member.bounds()],
                "warned": any(f"{name} is an estimate" in str(x.message) for x in caught),
            }
            for name, member in whole.items()
        }
    print(json.dumps({"seconds": seconds, "found": found}, default=np.ndarray.tolist))


if __name__ == "__main__":
    main(*sys.argv[1:3], *map(int, sys.argv[3:]))
