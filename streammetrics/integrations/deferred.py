"""A tensor whose one value is computed when it is first used.

A training loop asks for each step's own value, and then logs perhaps one in fifty. Such a value
costs over ten times what an update does, and on an accelerator it must wait for the device.
"""

from collections.abc import Callable
from typing import Any, Self

import torch

# Lightning moves each step's value to the device that it is on already. That needs no value.
_UNREAD = {
    torch.Tensor.to,
    torch.Tensor.is_floating_point,
    torch.Tensor.is_complex,
    torch.Tensor.dim,
}


class Deferred(torch.Tensor):
    """Stands for what `compute` gives. Operations work on that, and give plain tensors."""

    _source: Callable[[], torch.Tensor] | torch.Tensor

    @classmethod
    def of(
        cls, compute: Callable[[], torch.Tensor], dtype: torch.dtype, device: torch.device
    ) -> Self:
        # Such a tensor has no memory, so nothing can read a value that is not there yet.
        tensor = cls._make_wrapper_subclass(cls, (), dtype=dtype, device=device)
        tensor._source = compute  # noqa: SLF001
        return tensor

    @torch.compiler.disable
    def wait(self) -> torch.Tensor:
        """The plain tensor. torch's own pending tensors have this method too."""
        if not isinstance(source := self._source, torch.Tensor):
            with torch.inference_mode(False):  # It outlives the mode of whatever reads it first.
                self._source = source = source()
        return source

    def detach(self) -> Self:
        """Lightning does this to each step's value, whether or not it is logged."""
        return self

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _UNREAD:
            with torch._C.DisableTorchFunctionSubclass():  # noqa: SLF001
                return func(*args, **kwargs or {})
        return cls.__torch_dispatch__(func, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        return func(*_plain(args), **{name: _plain(x) for name, x in (kwargs or {}).items()})

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.wait().__reduce_ex__(protocol)


def _plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return value.wait() if isinstance(value, Deferred) else value
