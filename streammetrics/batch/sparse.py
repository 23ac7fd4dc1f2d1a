"""Sparse matrices of SciPy and torch, in one form that needs neither."""

import dataclasses
import math
import sys
from typing import Any

import numpy as np

from streammetrics.batch.tensors import is_tensor
from streammetrics.kernels.compile import Array, kernel


@dataclasses.dataclass(frozen=True)
class Sparse:
    """Row i has `values` in the ascending `columns` from `starts[i]` to `starts[i + 1]`."""

    starts: Array
    columns: Array
    values: Array
    shape: tuple[int, int]
    ndim = 2

    @classmethod
    def of(cls, matrix: Any) -> "Sparse":
        """From a matrix for which `is_sparse` holds. It is left as it is."""
        if is_tensor(matrix):
            matrix = matrix.detach().cpu().to_sparse_coo().coalesce()
            (rows, columns), values = matrix.indices().numpy(), matrix.values()
            starts = np.searchsorted(rows, np.arange(matrix.shape[0] + 1))
            values = (values.double() if values.is_floating_point() else values).numpy()
            return cls(starts, columns, values, tuple(matrix.shape))
        matrix = matrix.tocsr()
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        starts, columns = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)
        return cls(starts, columns[: starts[-1]], matrix.data[: starts[-1]], matrix.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    def holding(self, values: Array) -> "Sparse":
        return dataclasses.replace(self, values=values)

    def count(self, flags: Array) -> Array:
        """For each row, how many of its values are flagged."""
        return np.diff(np.searchsorted(np.flatnonzero(flags), self.starts))

    def take(self, rows: Array | None) -> "Sparse":
        """These ascending rows, or all."""
        if rows is None:
            return self
        lengths, kept = np.diff(self.starts), np.zeros(self.shape[0], np.bool_)
        kept[rows] = True
        starts, cells = np.append(0, lengths[rows].cumsum()), kept.repeat(lengths)
        return Sparse(starts, self.columns[cells], self.values[cells], (len(rows), self.shape[1]))

    def dense(self) -> Array:
        matrix = np.zeros(self.shape, self.dtype)
        matrix[np.arange(self.shape[0]).repeat(np.diff(self.starts)), self.columns] = self.values
        return matrix


def is_sparse(value: Any) -> bool:
    """Whether this is a sparse matrix of SciPy, or one of torch with no dense axis."""
    if is_tensor(value):
        return "sparse" in str(value.layout) and value.ndim == 2 and not value.dense_dim()
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(value))


@kernel
def _join(one: tuple[Array, ...], other: tuple[Array, ...], out: Array) -> int:
    (starts, columns, values), (other_starts, other_columns, other_values) = one, other
    size, past = 0, np.iinfo(np.int64).max
    for row in range(len(starts) - 1):
        i, j = starts[row], other_starts[row]
        while i < starts[row + 1] or j < other_starts[row + 1]:
            ours = columns[i] if i < starts[row + 1] else past
            theirs = other_columns[j] if j < other_starts[row + 1] else past
            out[0, size], out[1, size] = row, min(ours, theirs)
            out[2, size] = values[i] if ours <= theirs else 0
            out[3, size] = other_values[j] if theirs <= ours else 0
            i, j, size = i + (ours <= theirs), j + (theirs <= ours), size + 1
    return size


def joined(one: Sparse, other: Sparse) -> Array:
    """The row, the column and both whole values of each cell that either matrix stores."""
    out: Array = np.empty((4, len(one.values) + len(other.values)), np.int64)
    ours, theirs = (
        tuple(np.ascontiguousarray(x, np.int64) for x in (y.starts, y.columns, y.values))
        for y in (one, other)
    )
    size = _join(ours, theirs, out)
    return out[:, :size]
