"""Print the table of coverage in docs/coverage.md.

    python -m benchmarks.coverage [REPLICATIONS [PATTERN]]

PATTERN is a regular expression that picks cases by their method and title.
"""

import re
import sys

import numpy as np

from tests.compose.simulation import CASES, simulate

_SLOW = (
    "adjusted_rand_index",
    "normalized_mutual_info",
    "quantile",
    "ks_statistic",
    "r2",
    "average_precision",
)


def replications_of(case, most):
    """A quarter as many where samples are large, or each resample is evaluated on its own."""
    slow = np.sum(case.size) >= 5000 or case.metric.name in _SLOW or "00 Zipf classes" in case.title
    return most // 4 if slow else most


def main(most="2000", pattern=""):
    print("| Method | Case | Covers | NaN | Median width | Samples |\n|---|---|---|---|---|---|")
    for method, cases in CASES.items():
        for case in (x for x in cases if re.search(pattern, f"{method} {x.title}")):
            covered, undefined, width, count = simulate(case, replications_of(case, int(most)))
            found = ("", "") if undefined == 1 else (f"{covered:.1%}", f"{width:.2g}")
            cells = case.title + " *" * case.ample, found[0], f"{undefined:.0%}", found[1]
            print(f"| {method} | {' | '.join(cells)} | {count:,} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
