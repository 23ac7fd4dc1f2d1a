"""torch's tensors, recognised without importing torch."""

import sys
from typing import Any

from streammetrics.errors import InputError
from streammetrics.kernels.compile import Array


def is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_plain_tensor(value: object) -> bool:
    """Whether it is of torch's own class, and no subclass."""
    return is_tensor(value) and type(value) is sys.modules["torch"].Tensor


def plain_tensor(role: str, tensor: Any) -> Any:
    """A tensor as a dense one of torch's own class, which can be joined with any other."""
    torch = sys.modules["torch"]
    if tensor.is_nested:
        raise InputError.about(
            role,
            "is a nested tensor",
            f"join its rows with torch.cat({role}.unbind()), or pad it and pass mask=",
        )
    if type(tensor) is not torch.Tensor:
        if hasattr(tensor, "to_local"):
            raise InputError.about(
                role,
                "is a DTensor",
                "pass to_local() for this rank's own rows, and all_reduce the metric, or pass "
                "full_tensor() for the rows of all ranks",
            )
        tensor = tensor.wait() if hasattr(tensor, "wait") else tensor  # A collective's result.
        if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise InputError.about(role, f"is a {type(tensor).__name__}", "pass a plain tensor")
        tensor = tensor.as_subclass(torch.Tensor)
    if tensor.layout is not torch.strided:
        return tensor.to_dense()
    return tensor.dequantize() if tensor.is_quantized else tensor


def sent_to(tensor: Any, device: Any) -> Any:
    """Only CUDA keeps the source of a copy alive, and its later work in order, without waiting."""
    return tensor.to(device, non_blocking=tensor.is_cpu and device.type == "cuda")


def from_tensor(role: str, tensor: Any) -> Array:
    """Any tensor's values on the host, or a refusal that names its role."""
    try:
        return to_numpy(plain_tensor(role, tensor))
    except (RuntimeError, TypeError) as error:
        raise InputError.about(role, f"is a tensor that cannot be read: {error}") from error


def to_numpy(tensor: Any) -> Array:
    """A tensor's values on the host, shared with it where NumPy has its dtype."""
    try:
        data: Array = (tensor.detach() if tensor.requires_grad else tensor).numpy()
    except (RuntimeError, TypeError):  # It is on a device, or NumPy lacks its dtype.
        tensor = tensor.detach().cpu()
        narrow = tensor.is_floating_point() and tensor.element_size() < 4
        data = (tensor.float() if narrow else tensor).numpy(force=True)
    return data
