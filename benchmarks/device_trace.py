"""What an update asks of a GPU, beside torchmetrics. It runs on meta tensors, so it needs none.

    python -m benchmarks.device_trace

An operation is a call of one of torch's operators that is no view, and reads each of its inputs
once. A wait is a read of a result that has only just been asked for. All values read as 0, and a
boolean mask selects every row.
"""

from collections import Counter
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks.test_accelerator import CASES
from streammetrics.execute.transfers import Transfer

aten = torch.ops.aten
FIRST = 5  # Batches that are not counted.
COLUMNS = ("Operations", "Bytes read", "Bytes sent", "Waits")
FREE = {aten.empty, aten.empty_like, aten.new_empty, aten.empty_strided, aten._unsafe_view}
FILLS = {aten.new_zeros, aten.new_full, aten.zeros_like, aten.ones_like, aten.full_like}
SCATTERS = {aten.scatter_, aten.scatter_add_}  # These touch little of their first input.
PICKS = {aten.gather, aten.index}  # These read only what they return.


def size(tensor):
    """The bytes of its distinct entries."""
    lengths = (n for n, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride)
    return tensor.element_size() * torch.Size(lengths).numel()


def on_device(values):
    return [x for x in tree_leaves(values) if isinstance(x, torch.Tensor) and x.is_meta]


class Trace(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts, self.has_just_sent = Counter(), False

    def __torch_dispatch__(self, operator, types, values=(), named=None):
        named, kind, inputs = named or {}, operator.overloadpacket, on_device(values)
        if inputs and kind is aten._to_copy and named.get("device") == torch.device("cpu"):
            self.counts["Bytes sent"] += inputs[0].nbytes
            self.counts["Waits"] += not named.get("non_blocking")
            self.has_just_sent = bool(named.get("non_blocking"))
            return torch.zeros(inputs[0].shape, dtype=named.get("dtype") or inputs[0].dtype)
        if inputs and kind in (aten._local_scalar_dense, aten.is_nonzero):
            self.counts.update({"Bytes sent": inputs[0].nbytes, "Waits": 1})
            return (
                False if kind is aten.is_nonzero else torch.zeros((), dtype=inputs[0].dtype).item()
            )
        result = self._sized_by_values(kind, values, named) if inputs else None
        self.counts["Waits"] += result is not None
        result = operator(*values, **named) if result is None else result
        if on_device(result) and not operator.is_view and kind not in FREE:
            inputs = inputs[1:] if kind in SCATTERS else inputs
            read = [] if kind in FILLS else [result, *inputs[1:]] if kind in PICKS else inputs
            self.counts.update({"Operations": 1, "Bytes read": sum(map(size, read))})
            self.has_just_sent = False
        return result

    def _sized_by_values(self, kind, values, named):
        """The result of an operator that has to wait to learn its shape."""
        if kind is aten.bincount:
            length = named.get("minlength", values[2] if len(values) > 2 else 1)
            return values[0].new_empty(length, dtype=torch.int64)
        if kind is aten.index and any(x.dtype == torch.bool for x in on_device(values[1])):
            return values[0].flatten(0, on_device(values[1])[0].ndim - 1)
        return None


def traced(update, batches, steps):
    """The counts for each update after the first few."""
    trace, arrive = Trace(), Transfer.arrive

    def arriving(transfer):
        trace.counts["Waits"] += trace.has_just_sent
        return arrive(transfer)

    with trace, mock.patch.object(Transfer, "arrive", arriving):
        for number in range(FIRST + steps):
            if number == FIRST:
                trace.counts.clear()
            update(*batches[number % len(batches)])
    return [trace.counts[column] / steps for column in COLUMNS]


def both(case):
    batches = case.batches("meta")
    ours, theirs = (getattr(x, case.method) for x in (case.ours(), case.theirs().to("meta")))
    steps = 256 if case.method == "update" else 5  # Whole loads, whose cost their batches share.
    return (
        traced(lambda y, p, _: ours(y, **{case.role: p}), batches, steps),
        traced(lambda y, _, p: theirs(p, y), batches, 5),
    )


def shown(number, column):
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)) if "Bytes" in column else ():
        if number >= scale:
            return f"{number / scale:.3g} {unit}"
    return f"{round(number, 2):.3g}"


if __name__ == "__main__":
    print("| Work |", " | ".join(COLUMNS), "|\n| --- |" + " --: |" * len(COLUMNS))
    for case in CASES:
        cells = zip(*both(case), COLUMNS, strict=True)
        print(f"| {case.name} |", *(f"{shown(a, x)} / {shown(b, x)} |" for a, b, x in cells))
