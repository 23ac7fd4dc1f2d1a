"""Stream seeded rows through a grouped metric, in a process whose memory is its own.

`python -m benchmarks.many_groups WORK ROWS GROUPS` prints the results as JSON.
"""

import json
import sys
import time
import warnings

import numpy as np

import streammetrics as sm

BATCH = 10**6
PERCENTILES = [0.01, 0.99]
POSITIVES = {"balanced": 0.5, "rare": 0.02, "rare, unlike groups": 0.02}


def batches(work, rows, groups):
    """Columns by role. Scores and values are positive float32, which the oracle relies on."""
    random = np.random.default_rng(0)
    for _ in range(rows // BATCH):
        group, z = random.integers(0, groups, BATCH), random.standard_normal(BATCH, np.float32)
        if "unlike" in work:  # Each group has a level and a spread of its own.
            z = (z * (0.5 + group % 7 / 6) + group % 11 / 2 - 2.5).astype(np.float32)
        if work in POSITIVES:
            y = random.random(BATCH, np.float32) < POSITIVES[work]
            yield {"y_true": y, "y_score": 1 / (1 + np.exp(3 - z - y)), "group": group}
        else:
            yield {"values": np.exp(1.5 * z), "group": group}


def main(work, rows, groups):
    areas = sm.Collection([sm.ROCAUC(), sm.AveragePrecision()])
    metric = areas if work in POSITIVES else sm.Collection([sm.Quantile(PERCENTILES)])
    grouped, seconds = sm.Grouped(metric), 0.0
    for batch in batches(work, rows, groups):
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
    main(sys.argv[1], *map(int, sys.argv[2:]))
