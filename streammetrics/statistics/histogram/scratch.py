"""Working memory that outlives a call.

Some allocators hand each large block back to the system, as glibc's does in a Dask worker. Faulting
it in again then costs more than the work done in it.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from streammetrics.kernels.compile import Array

_BYTES = 1 << 22  # Of a block. The system backs only the part that has been used.
_idle: deque[Array] = deque(maxlen=4)


@contextmanager
def scratch(shape: int | tuple[int, ...], dtype: Any) -> Iterator[Array]:
    """An array with any contents, which nothing may refer to after the `with` block."""
    try:
        block = _idle.pop()
    except IndexError:
        block = np.empty(_BYTES, np.uint8)
    fits = np.prod(shape) * np.dtype(dtype).itemsize <= _BYTES
    yield np.ndarray(shape, dtype, block if fits else None)
    _idle.append(block)
