import socket
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import streammetrics as sm

pytest.importorskip("torch")

import torch

from streammetrics.integrations.torch import EvaluationSampler, all_reduce

HERE = Path(__file__).parent
EXAMPLES = HERE.parent.parent / "examples"


@pytest.mark.parametrize(
    ("backend", "ranks"), [("gloo", 8), ("nccl", min(torch.cuda.device_count(), 3))]
)
def test_process_groups(python, tmp_path, backend, ranks):
    if not ranks:
        pytest.skip("there is no CUDA device")
    assert "agreed" in python(*map(str, (HERE / "ranks.py", ranks, tmp_path / "meeting", backend)))


def test_the_sampler_does_not_pad():
    samplers = [EvaluationSampler(range(5), 4, rank) for rank in range(4)]
    assert [(list(sampler), len(sampler)) for sampler in samplers] == [
        ([0, 4], 2),
        ([1], 1),
        ([2], 1),
        ([3], 1),
    ]


def test_one_process_needs_no_group():
    mean = sm.Mean().update(list(EvaluationSampler(range(5))))
    assert (all_reduce(mean).update(8).compute(), mean.compute()) == (3, 2)


def test_ranks_without_a_group_are_refused(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="2 ranks, but no process group.*init_process_group"):
        all_reduce(sm.Mean())
    monkeypatch.setitem(sys.modules, "torch_xla.runtime", SimpleNamespace(world_size=lambda: 8))
    with pytest.raises(ValueError, match="8 ranks, but no process group"):
        all_reduce(sm.Mean())


@pytest.mark.parametrize(("rank", "message"), [(None, "pass rank="), (2, "does not fit")])
def test_the_sampler_needs_a_rank_among_its_replicas(rank, message):
    with pytest.raises(ValueError, match=message):
        list(EvaluationSampler(range(5), 2, rank))


def test_the_examples_agree_on_any_number_of_ranks(python):
    assert "epoch 3" in python(str(EXAMPLES / "training_loop.py"))
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    script = str(EXAMPLES / "distributed_evaluation.py")
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    two = python(*launch, f"--master-port={port}", script, GLOO_SOCKET_IFNAME="lo")
    assert "1001 rows" in two
    assert two.splitlines()[-1] == python(script).splitlines()[-1]
