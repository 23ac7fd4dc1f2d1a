"""Write a page about a simulated month of predictions: `python examples/report.py [out.html]`.

The model is weak in one region, and gets worse in the last week.
"""

import sys

import numpy as np

import streammetrics as sm

REGIONS = np.array(["north", "south", "east", "west", "islands"])

random = np.random.default_rng(0)
metrics = [sm.ROCAUC(), sm.F1(), sm.LogLoss(), sm.ExpectedCalibrationError()]
report = sm.Grouped(sm.Windowed(sm.Collection(metrics), size="1d"))

for day in range(30):
    region = random.choice(REGIONS, 5000, p=[0.3, 0.3, 0.2, 0.18, 0.02])
    logit, noise = random.normal(-1, 2, (2, len(region)))
    churned = random.logistic(size=len(region)) < logit
    logit += (noise + 1) * (0.7 * (region == "islands") + 0.08 * max(0, day - 22))
    date = np.full(len(region), np.datetime64("2026-06-01") + day)
    report.update(churned, y_score=1 / (1 + np.exp(-logit)), group=region, time=date)

path = sys.argv[1] if len(sys.argv) > 1 else "report.html"
sm.write_report(report, path, title="Churn model, June (simulated)")
print(f"Wrote {path}")
