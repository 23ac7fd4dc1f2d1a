"""One rank of a real process group on loopback. It checks its results against scikit-learn."""

import os
import sys

import numpy as np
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
    own = np.split(np.arange(101), [0, 17][3 - ranks :])[rank]  # With three ranks, one is empty.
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

    first = [0, 1][:ranks]
    group = dist.new_group(first)
    if rank in first:
        assert all_reduce(sm.Mean().update(rank), group).compute() == np.mean(first)


def check_the_manuals_loop():
    """With 129 rows, one rank has a batch more, and of a single row."""
    torch.manual_seed(0)
    x, y = torch.randn(129, 4), torch.randint(0, 3, (129,))
    network = torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 3))
    model, printed = torch.nn.parallel.DistributedDataParallel(network), []
    model(x + dist.get_rank()).sum().backward()  # Each rank now has buffers of its own.
    names = {"model": model, "report": sm.LogLoss(), "print": printed.append}
    names |= {"DataLoader": DataLoader, "dataset": TensorDataset(x, y)}
    run_python(next(block for block in blocks("python") if "all_reduce" in block.text), names)
    expected = sk.log_loss(y, network(x).detach().double().softmax(dim=1))
    np.testing.assert_allclose(printed, [expected], 1e-6)


if __name__ == "__main__":
    rank, ranks, (meeting, backend) = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
    os.environ |= {
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_IB_DISABLE": "1",
        "NCCL_NET_PLUGIN": "none",
    }
    if backend == "nccl":
        torch.cuda.set_device(rank)
    torch.set_num_threads(1)
    early = EvaluationSampler(range(61))
    dist.init_process_group(backend, f"file://{meeting}", rank=rank, world_size=ranks)
    check_all_reduce(rank, ranks)
    assert (list(early), len(early)) == ([*range(rank, 61, ranks)], len(range(rank, 61, ranks)))
    if backend == "gloo":
        check_the_manuals_loop()
    dist.barrier()
    dist.destroy_process_group()
    print("agreed")
