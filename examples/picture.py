"""Draw docs/plots.png, the README's picture, from ten million simulated rows."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import streammetrics as sm

random = np.random.default_rng(0)
new, old = sm.ROCAUC(), sm.ROCAUC()
classes, prices = sm.ConfusionMatrix(), sm.PredictionDensity()
confusions = random.dirichlet(np.full(6, 0.6), 6) / 3 + np.eye(6) * 2 / 3

for _ in range(100):
    signal, noise = random.normal(size=(2, 100_000))
    clicked = signal + random.logistic(0, 0.45, len(signal)) > 1
    new.update(clicked, signal)
    old.update(clicked, signal + noise)
    truth = random.integers(0, 6, len(signal))
    chances = random.random((len(truth), 1))
    classes.update(truth, (chances > confusions.cumsum(axis=1)[truth, :-1]).sum(axis=1))
    prices.update(np.exp(3 + 0.35 * signal + 0.12 * noise), np.exp(3 + 0.35 * signal))

figure = Figure((12, 3.5), layout="constrained")
for metric, ax in zip(
    ({"new": new, "old": old}, classes, prices), figure.subplots(1, 3), strict=True
):
    sm.plot(metric, ax)
figure.savefig(Path(__file__).parents[1] / "docs" / "plots.png", dpi=120)
