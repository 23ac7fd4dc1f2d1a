"""What a metric adds to a step on a GPU, beside torchmetrics. It needs only torch and that peer."""

import random
import statistics
import time
from functools import partial
from typing import Any, NamedTuple

import pytest
import torch
import torchmetrics as tm
import torchmetrics.classification as tc
import torchmetrics.text

import streammetrics as sm
from benchmarks.harness import OURS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def values(*shape):
    y = torch.randn(shape)
    return y, y + torch.randn_like(y) / 2


def scores(rows):
    p = torch.rand(rows)
    return (torch.rand_like(p) < p).long(), p


def logits(*shape, axis=-1, dtype=torch.float32):
    z = torch.randn(shape, dtype=dtype)
    y = torch.randint_like(z.select(axis, 0), shape[axis], dtype=torch.int64)
    return y, z.scatter_(axis, y.unsqueeze(axis), 3)


def masks(*shape):
    z = 3 * torch.randn(shape)
    return (torch.rand_like(z) < z.sigmoid()).long(), z


def varying():
    return logits(8, random.randrange(64, 128), 9, axis=-1)


class Case(NamedTuple):
    name: str
    batch: Any
    ours: Any
    theirs: Any
    role: str = "y_logit"
    steps: int = 600
    method: str = "update"
    arrange: Any = lambda z: z

    def batches(self, device):
        """The truth, the predictions, and those as torchmetrics takes them."""
        random.seed(0), torch.manual_seed(0)
        with torch.device(device):
            return [(y, p, self.arrange(p)) for y, p in (self.batch() for _ in range(5))]


def fast(kind, *args, **options):
    return partial(kind, *args, validate_args=False, **options)


def five(ours):
    if ours:
        rates = (kind(average="macro") for kind in (sm.F1, sm.Precision, sm.Recall))
        return sm.Collection([*rates, sm.Accuracy(), sm.TopKAccuracy(5)])
    kinds = tc.MulticlassF1Score, tc.MulticlassPrecision, tc.MulticlassRecall
    members = {kind.__name__: fast(kind, 1000)() for kind in kinds}
    tops = {f"top{k}": accuracy(1000, top_k=k)() for k in (1, 5)}
    return tm.MetricCollection(members | tops, compute_groups=[[*members], *([x] for x in tops)])


f1 = partial(sm.F1, average="macro")
their_f1 = partial(fast, tc.MulticlassF1Score)
accuracy = partial(fast, tc.MulticlassAccuracy, average="micro")
few, many = partial(logits, 256, 10), partial(logits, 4096, 1000)
CASES = [
    Case("MSE, 256 rows", partial(values, 256), sm.MSE, tm.MeanSquaredError, "y_pred"),
    Case("MSE, 10^6 rows", partial(values, 10**6), sm.MSE, tm.MeanSquaredError, "y_pred", 200),
    Case("ROC AUC, 4,096 rows", partial(scores, 4096), sm.ROCAUC, fast(tc.BinaryAUROC), "y_score"),
    Case("Accuracy, 256 x 10", few, sm.Accuracy, accuracy(10)),
    Case("Macro F1, 256 x 10", few, f1, their_f1(10)),
    Case("Macro F1, 4096 x 1000", many, f1, their_f1(1000)),
    Case("Top-5, 4096 x 1000", many, partial(sm.TopKAccuracy, 5), accuracy(1000, top_k=5)),
    Case(
        "Five metrics, 256 x 1000",
        partial(logits, 256, 1000),
        partial(five, True),
        partial(five, False),
    ),
    Case("Macro F1, (8, varying, 9)", varying, f1, their_f1(9), arrange=lambda z: z.mT),
    Case(
        "Macro F1, (8, 21, 512, 512)",
        partial(logits, 8, 21, 512, 512, axis=1),
        partial(f1, class_axis=1),
        their_f1(21),
        steps=200,
    ),
    Case(
        "Perplexity, (4, 512, 128000) bfloat16",
        partial(logits, 4, 512, 128_000, dtype=torch.bfloat16),
        sm.Perplexity,
        torchmetrics.text.Perplexity,
        steps=200,
    ),
    Case(
        "Dice, (8, 1, 512, 512)",
        partial(masks, 8, 1, 512, 512),
        sm.Dice,
        fast(tc.BinaryF1Score),
        steps=200,
    ),
    Case("R2, 10^6 rows", partial(values, 10**6), sm.R2, tm.R2Score, "y_pred", 200),
    Case("A step's own macro F1, 256 x 10", few, f1, their_f1(10), method="__call__"),
]


def model(size):
    """Stands for the rest of a step: eight products of square matrices, or nothing."""
    weights = torch.randn(size, size, device="cuda", dtype=torch.bfloat16)
    return lambda: [weights @ weights for _ in range(8 if size else 0)]


def loop(case, who, batches, step):
    """The result, the seconds for each step with `compute()` included, and the device's peak."""
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    before, start = torch.cuda.memory_allocated(), time.perf_counter()
    metric = who and (case.ours() if who == OURS else case.theirs().cuda())
    update = getattr(metric, case.method, None)
    for number in range(case.steps):
        y, p, arranged = batches[number % len(batches)]
        step()
        if who:
            update(y, **{case.role: p}) if who == OURS else update(arranged, y)
    result = who and metric.compute()
    torch.cuda.synchronize()
    seconds = (time.perf_counter() - start) / case.steps
    return result, seconds, torch.cuda.max_memory_allocated() - before


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
@pytest.mark.parametrize(("column", "size"), [("Alone", 0), ("Added to a step", 3072)])
def test_on_a_gpu(case, column, size, record_property):
    batches = case.batches("cuda")
    step, runs = model(size), {None: [], OURS: [], "torchmetrics": []}
    for _ in range(4):
        for who, timed in runs.items():
            timed.append(loop(case, who, batches, step))
    seconds = {who: statistics.median(x[1] for x in timed[1:]) for who, timed in runs.items()}
    for who in (OURS, "torchmetrics"):
        added = max(seconds[who] - seconds[None], 1e-6)  # Less is lost in the noise.
        record_property("contest", (case.name, column, 2, who, added, runs[who][-1][2]))
    ours, theirs = runs[OURS][-1][0], runs["torchmetrics"][-1][0]
    if isinstance(ours, dict):
        ours, theirs = ours["f1"], theirs["MulticlassF1Score"]
    assert ours == pytest.approx(float(theirs), rel=0.05 if "bfloat16" in case.name else 1e-4)
