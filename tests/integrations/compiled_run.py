"""Use accumulators inside `torch.compile`, in a process that has not met the compiler before."""

import numpy as np
import pytest
import torch
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.execute import devices

STEPS = 1000
X = torch.randn(STEPS, 8, 3, dtype=torch.float64, generator=torch.manual_seed(0))
Y, GROUPS = torch.randint(0, 3, (STEPS, 8)), torch.randint(0, 2, (STEPS, 8))
TRUTH, SCORES = Y.ravel().numpy(), X.softmax(-1).reshape(-1, 3).numpy()


def check_updates():
    ones, loss, accuracy = sm.Mean(), sm.LogLoss(), sm.Accuracy()
    report = sm.Collection([sm.F1(average="macro"), sm.LogLoss()])
    grouped, resampled = sm.Grouped(sm.Accuracy()), sm.Bootstrap(sm.Accuracy(), 20)

    @torch.compile(backend="aot_eager")
    def step(x, y, groups):
        ones.update(1.0)  # The compiler treats a call without tensors in another way.
        scores = x.softmax(-1)
        loss.update(y, scores)
        report.update({"y_true": y, "y_score": scores})
        grouped.update(y, y_logit=x, group=groups)
        resampled.update(y, scores.argmax(-1))
        return accuracy(y, scores)

    own = [step(*batch) for batch in zip(X, Y, GROUPS, strict=True)]
    hits = SCORES.argmax(1) == TRUTH
    assert own == hits.reshape(STEPS, -1).mean(1).tolist()
    assert ones.rows == STEPS
    assert accuracy.compute() == resampled.compute() == hits.mean()
    assert grouped.compute() == {key: hits[GROUPS.ravel().numpy() == key].mean() for key in (0, 1)}
    expected = [sk.f1_score(TRUTH, SCORES.argmax(1), average="macro"), sk.log_loss(TRUTH, SCORES)]
    assert [*report.compute().values()] == pytest.approx(expected, 1e-10)
    assert loss.compute() == pytest.approx(expected[1], 1e-10)


def check_other_methods():
    total, part = sm.Grouped(sm.Mean()), sm.Grouped(sm.Mean())

    @torch.compile(backend="aot_eager")
    def step(x, groups):
        part.reset()(x.sum(-1), group=groups)
        total.merge(part.copy())
        return total.overall()

    means = [step(x, groups) for x, groups in zip(X[:20], GROUPS, strict=False)]
    assert means == pytest.approx(X[:20].sum(-1).mean(1).cumsum(0).numpy() / np.arange(1, 21))


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch._dynamo.config.error_on_recompile = True
    check_updates()
    check_other_methods()
    torch.compiler.reset()
    devices.CPU_IS_HOST = False
    check_updates()
    print("agreed")
