"""What a training loop calls, from tensors."""

from functools import partial

import torch
import torcheval.metrics as te
import torchmetrics as tm
import torchmetrics.classification as tc

import streammetrics as sm
from benchmarks.harness import Contest, contests
from benchmarks.streams import labels, logits, ours, torch_peer, values


def each_step(make, *, truth_first):
    def run(data):
        metric = make()
        for y, p in data.tensors:
            metric(y, p) if truth_first else metric(p, y)
        return float(metric.compute())

    return run


def stepping(name, data, make, peer):
    rivals = {"torchmetrics": each_step(peer, truth_first=False)}
    return Contest(name, 5, data, each_step(make, truth_first=True), rivals, per=500)


def tokens(dtype):
    def data():
        made = logits(2, 256, 128_000)()
        made.tensors = [(y.view(4, 64), z.view(4, 64, -1).to(dtype)) for y, z in made.tensors]
        for y, _ in made.tensors:
            y[:, -8:] = -100
        return made

    return data


def sequences(batches, size, length, classes):
    made = logits(batches, size * length, classes)()
    made.tensors = [(y.view(size, length), z.view(size, length, -1)) for y, z in made.tensors]
    return made


def cross_entropy(data, flatten=True):
    loss = torch.nn.functional.cross_entropy
    pairs = [(z.flatten(0, 1), y.flatten()) if flatten else (z, y) for y, z in data.tensors]
    return float(sum(loss(*pair).float() for pair in pairs) / len(pairs))


def pixels():
    made = logits(4, 4 * 256 * 256, 21)()
    made.tensors = [
        (y.view(4, 256, 256), z.view(4, 256, 256, 21).movedim(-1, 1).contiguous())
        for y, z in made.tensors
    ]
    return made


def with_voids():
    """A tenth of the pixels have no label, in runs as at the borders of objects."""
    made = pixels()
    for y, _ in made.tensors:
        y[..., 100:125] = -100
    return made


f1 = partial(sm.F1, average="macro")
their_f1 = partial(tc.MulticlassF1Score, validate_args=False)

test_training = contests(
    stepping("A step's own MSE, 256 rows", values(500, 256), sm.MSE, tm.MeanSquaredError),
    stepping("A step's own macro F1", labels(500, 256, 10), f1, partial(their_f1, 10)),
    Contest(
        "Accuracy from 256 x 10 logits",
        2,
        logits(2000, 256, 10),
        ours(sm.Accuracy, kind="tensors"),
        {"torcheval": torch_peer(te.MulticlassAccuracy)},
        per=2000,
    ),
    *(
        Contest(
            f"Log loss from (4, 64, 128000) logits, {dtype}",
            2,
            tokens(dtype),
            ours(partial(sm.LogLoss, ignore_index=-100), "y_logit", "tensors"),
            {"torch": cross_entropy},
            per=2,
            rtol=1e-2,
        )
        for dtype in (torch.float32, torch.bfloat16)
    ),
    *(
        Contest(
            f"Log loss from {shape} logits",
            2,
            partial(sequences, batches, *shape),
            ours(sm.LogLoss, "y_logit", "tensors"),
            {"torch": cross_entropy},
            per=batches,
        )
        for batches, shape in ((1000, (8, 32, 20)), (20, (32, 128, 100)))
    ),
    Contest(
        "Log loss from (4, 21, 256, 256) logits",
        2,
        pixels,
        ours(partial(sm.LogLoss, class_axis=1), "y_logit", "tensors"),
        {"torch": partial(cross_entropy, flatten=False)},
        per=4,
    ),
    Contest(
        "Macro F1 from (4, 21, 256, 256) logits",
        2,
        pixels,
        ours(partial(f1, class_axis=1), "y_logit", "tensors"),
        {"torchmetrics": torch_peer(partial(their_f1, 21))},
        per=4,
    ),
    Contest(
        "Log loss from (4, 21, 256, 256) logits, a tenth ignored",
        2,
        with_voids,
        ours(partial(sm.LogLoss, class_axis=1, ignore_index=-100), "y_logit", "tensors"),
        {"torch": partial(cross_entropy, flatten=False)},
        per=4,
    ),
)
