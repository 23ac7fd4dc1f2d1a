"""The same results on any number of ranks.

torchrun --nproc-per-node=2 examples/distributed_evaluation.py
"""

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, TensorDataset

import streammetrics as sm
from streammetrics.integrations.torch import EvaluationSampler, all_reduce

if dist.is_torchelastic_launched():
    dist.init_process_group("gloo")  # Or "nccl", with the model and the batches on GPUs.

torch.manual_seed(0)
model, inputs = torch.nn.Linear(20, 1), torch.randn(1001, 20)
dataset = TensorDataset(inputs, torch.bernoulli(torch.sigmoid(4 * model(inputs)[:, 0].detach())))

report = sm.Collection([sm.Accuracy(), sm.ROCAUC(), sm.LogLoss()])
with torch.no_grad():
    for x, y in DataLoader(dataset, batch_size=64, sampler=EvaluationSampler(dataset)):
        report.update(y, y_logit=model(x))

total = all_reduce(report)
if not dist.is_initialized() or dist.get_rank() == 0:
    print(total.rows, "rows:", {name: round(x, 5) for name, x in total.compute().items()})
if dist.is_initialized():
    dist.destroy_process_group()
