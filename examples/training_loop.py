"""Metrics for each step and each epoch of a plain PyTorch loop."""

import torch

import streammetrics as sm

torch.manual_seed(0)
inputs = torch.randn(4096, 20)
labels = (inputs @ torch.randn(20, 5) + torch.randn(4096, 5)).argmax(dim=1)
model = torch.nn.Linear(20, 5)
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)

report = sm.Collection([sm.Accuracy(), sm.F1(average="macro"), sm.LogLoss()])
for epoch in range(1, 4):
    for x, y in zip(inputs.split(256), labels.split(256), strict=True):
        logits = model(x)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits, y).backward()
        optimizer.step()
        step = report(y, y_logit=logits)  # Adds the batch, and returns its own values.
    print(f"epoch {epoch}: {report.compute()}; last step's accuracy {step['accuracy']:.3f}")
    report.reset()
