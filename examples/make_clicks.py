"""Write a simulated day of click predictions: `python examples/make_clicks.py [clicks.csv]`.

About 2% of the rows are clicks. The model knows nothing in Brazil, and for one hour its scores
are the wrong way round. Its overall result hides both.
"""

import csv
import sys
from pathlib import Path

import numpy as np

ROWS = 200_000
COUNTRIES = {"US": 0.3, "DE": 0.2, "IN": 0.15, "FR": 0.12, "JP": 0.1, "BR": 0.05, "MX": 0.08}

random = np.random.default_rng(0)
country = random.choice(list(COUNTRIES), ROWS, p=list(COUNTRIES.values()))
device = random.choice(["phone", "desktop", "tablet"], ROWS, p=[0.6, 0.3, 0.1])
seconds = np.sort(random.integers(0, 24 * 3600, ROWS))

signal, noise = random.normal(0, 1.5, (2, ROWS))
clicked = random.logistic(size=ROWS) < signal - 4.9
signal = np.where(country == "BR", noise, np.where(seconds // 3600 == 14, -signal, signal))
p_click = 1 / (1 + np.exp(4.9 - signal))

path = Path(sys.argv[1] if len(sys.argv) > 1 else "clicks.csv")
with path.open("w", newline="") as file:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["at", "country", "device", "clicked", "p_click"])
    at = np.datetime64("2026-06-01T00:00:00") + seconds
    writer.writerows(zip(at, country, device, clicked.astype(int), p_click.round(6), strict=True))
print(f"Wrote {ROWS:,} simulated predictions to {path}")
