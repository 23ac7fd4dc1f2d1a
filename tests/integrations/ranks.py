"""A real process group on loopback, whose ranks check their results against scikit-learn."""

import importlib
import math
import os
import sys
from contextlib import suppress
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist
from sklearn import metrics as sk
from torch.utils.data import DataLoader, TensorDataset

import streammetrics as sm
from streammetrics.integrations.torch import EvaluationSampler, all_reduce
from tests.docs.blocks import blocks, run_python


def check_all_reduce(rank, ranks):
    random = np.random.default_rng(0)
    y, p = np.sort(random.choice(["a", "b", "c", "d"], 101)), random.choice(["a", "b", "c"], 101)
    own = np.split(np.arange(101), 13 * np.arange(ranks - 1))[
        rank
    ]  # The first of several is empty.
    report = sm.Grouped(sm.Collection([sm.F1(average="macro"), sm.MutualInfo()]))
    report.update(y[own], p[own], group=own % 2)
    for _ in range(2):
        merged = all_reduce(report)
        expected = sk.f1_score(y, p, average="macro"), sk.mutual_info_score(y, p)
        np.testing.assert_allclose([*merged.overall().values()], expected, 1e-10)
        assert (merged.rows, report.rows) == (101, len(own))

    accuracy = sm.Accuracy()
    all_reduce(accuracy.update(1, 1))
    merged = all_reduce(accuracy.update(1, 0))
    assert (merged.compute(), merged.rows) == (0.5, 2 * ranks)

    accuracy.reset()
    for row in EvaluationSampler(range(5)):
        accuracy.update(1, int(row >= 3))
    assert (all_reduce(accuracy).compute(), all_reduce(accuracy).rows) == (0.4, 5)


def check_groups_of_each_size(rank, ranks):
    """Sums of floats depend on their order, so equal bytes show one order for all ranks."""
    y, p = np.random.default_rng(1).normal(size=(2, ranks, 50))
    report = sm.Collection([sm.R2(), sm.MAE()]).update(y[rank], p[rank])
    for size in range(1, ranks + 1):
        group = dist.new_group(members := [*range(ranks - size, ranks)])
        if rank not in members:
            with pytest.raises(ValueError, match="not in the group"):
                all_reduce(report, group)
            continue
        with mock.patch.object(dist, "recv", wraps=dist.recv) as received:
            merged = all_reduce(report, group)
        assert received.call_count <= 2 * math.ceil(math.log2(size))  # A size, then a state.
        rows = y[members].ravel(), p[members].ravel()
        expected = sk.r2_score(*rows), sk.mean_absolute_error(*rows)
        np.testing.assert_allclose([*merged.compute().values()], expected, 1e-10)
        dist.all_gather_object(states := [None] * size, merged.to_bytes(), group)
        assert len(set(states)) == 1


def check_a_failure_reaches_all(rank, ranks):
    for odd in range(ranks) if ranks > 1 else ():
        with pytest.raises(ValueError, match="on rank.*threshold is"):
            all_reduce(sm.F1(threshold=0.3 if rank == odd else 0.5))
    assert all_reduce(sm.Mean().update(1)).rows == ranks


def check_torch_metric(rank, ranks):
    """Each way to synchronise, beside torchmetrics."""
    from torchmetrics import MeanSquaredError
    from torchmetrics.utilities.distributed import gather_all_tensors

    from streammetrics.integrations.torchmetrics import TorchMetric

    halves = [dist.new_group(range(first, ranks, 2)) for first in (0, 1)]
    for options in (
        {},
        {"sync_on_compute": False},
        {"dist_sync_on_step": True},
        {"process_group": halves[rank % 2]},
        {"dist_sync_fn": lambda x, group: gather_all_tensors(x, group)},
    ):
        ours, theirs = TorchMetric(sm.MSE(), **options), MeanSquaredError(**options)
        for batch in torch.randn(3, 2, 5 + rank, generator=torch.manual_seed(rank)):
            torch.testing.assert_close(
                float(ours(*batch)), float(theirs(*batch)), rtol=1e-5, atol=0
            )
            torch.testing.assert_close(ours.compute(), theirs.compute())
    with ours.sync_context():
        assert ours.accumulator.rows == 3 * sum(range(5, 5 + ranks))
    assert ours.accumulator.rows == 3 * (5 + rank)


def check_the_manuals_accelerate(ranks):
    from accelerate import Accelerator

    torch.manual_seed(0)
    x, y, model = torch.randn(19, 4), torch.randint(0, 3, (19,)), torch.nn.Linear(4, 3)
    names = {"model": model, "loader": DataLoader(TensorDataset(x, y), 3), "torch": torch}
    names |= {"accelerator": Accelerator(cpu=True), "report": sm.LogLoss(), "print": id}
    run_python(next(block for block in blocks("python") if "accelerator" in block.text), names)
    assert ranks * sum(len(y) for _, y in names["loader"]) > 19 == names["report"].rows
    expected = sk.log_loss(y, model(x).detach().double().softmax(dim=1))
    np.testing.assert_allclose(names["report"].compute(), expected, 1e-6)


def check_the_manuals_loop(ranks):
    """One rank has a batch more, and of a single row."""
    torch.manual_seed(0)
    x, y = torch.randn(64 * ranks + 1, 4), torch.randint(0, 3, (64 * ranks + 1,))
    network = torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 3))
    model, printed = torch.nn.parallel.DistributedDataParallel(network), []
    model(x + dist.get_rank()).sum().backward()  # Each rank now has buffers of its own.
    names = {"model": model, "report": sm.LogLoss(), "print": printed.append}
    names |= {"DataLoader": DataLoader, "dataset": TensorDataset(x, y)}
    run_python(next(block for block in blocks("python") if "all_reduce" in block.text), names)
    expected = sk.log_loss(y, network(x).detach().double().softmax(dim=1))
    np.testing.assert_allclose(printed, [expected], 1e-6)


def run(rank, ranks, meeting, backend):
    os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(ranks)}
    if backend == "nccl":
        torch.cuda.set_device(rank)
    torch.set_num_threads(1)
    early = EvaluationSampler(range(61))
    dist.init_process_group(backend, f"file://{meeting}", rank=rank, world_size=ranks)
    check_all_reduce(rank, ranks)
    check_groups_of_each_size(rank, ranks)
    check_a_failure_reaches_all(rank, ranks)
    assert (list(early), len(early)) == ([*range(rank, 61, ranks)], len(range(rank, 61, ranks)))
    if backend == "gloo":
        check_the_manuals_loop(ranks)
        if "torchmetrics" in sys.modules:
            check_torch_metric(rank, ranks)
        if "accelerate" in sys.modules:
            check_the_manuals_accelerate(ranks)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    ranks, (meeting, backend) = int(sys.argv[1]), sys.argv[2:]
    os.environ |= {
        "MASTER_ADDR": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_IB_DISABLE": "1",
        "NCCL_NET_PLUGIN": "none",
    }
    for module in ("torch._dynamo", "torchmetrics", "accelerate"):  # Forks share these imports.
        with suppress(ModuleNotFoundError):
            importlib.import_module(module)
    method = "fork" if backend == "gloo" else "spawn"
    torch.multiprocessing.start_processes(
        run, (ranks, meeting, backend), ranks, start_method=method
    )
    print("agreed")
