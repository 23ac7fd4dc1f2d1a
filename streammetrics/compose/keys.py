"""Keys of rows, such as groups and panes, as small consecutive numbers."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streammetrics.batch.arrays import Column, frozen
from streammetrics.batch.batch import Batch
from streammetrics.batch.keys import Dates
from streammetrics.batch.labels import NEGATIVE, Label, as_label, code_of
from streammetrics.batch.shapes import over_rows
from streammetrics.errors import InputError
from streammetrics.kernels.compile import Array, kernel, scalar
from streammetrics.kernels.index import Index
from streammetrics.kernels.tally import window
from streammetrics.kernels.threads import chunks_for, threaded
from streammetrics.kernels.vectors import prefetch

MISSING = NEGATIVE  # No label has this code.
_ROOM = 1 << 12  # For distinct keys, before a batch's index has to grow.
_LONG, _SAMPLE = 1 << 16, 1 << 15  # A sample's positions fit in 16 bits.
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Keys(NamedTuple):
    """Each row's position in `codes`, which has a column for each key and may have unused rows."""

    positions: Array
    codes: Array

    @classmethod
    def of(cls, values: Array) -> "Keys":
        """Keys whose codes are these integers."""
        values = frozen(values)
        if len(values) >= _LONG and (few := _few_and_far_apart(values)):
            return few
        low, span = window(values)
        if 0 <= low <= span // 4:
            low, span = 0, low + span  # Then the values are their own positions.
        if span > len(values) + 1024:
            index = Index(1, min(len(values), _ROOM))
            return cls(index.ids(values), index.keys)
        positions = values if not low else np.subtract(values, low, dtype=np.int64)
        return cls(positions, low + np.arange(span)[:, None])

    def cross(self, other: "Keys") -> "Keys":
        """The pairs of both keys."""
        ours, theirs = self.codes, other.codes
        if len(ours) == 1 or len(theirs) == 1:
            positions = other.positions if len(ours) == 1 else self.positions
        else:
            numbers = np.multiply(self.positions, len(theirs), dtype=np.int64)
            positions, pairs = Keys.of(np.add(numbers, other.positions, out=numbers))
            left, right = np.divmod(pairs[:, 0], len(theirs))
            ours, theirs = ours.take(left, axis=0), theirs.take(right, axis=0)
        width = ours.shape[1]
        codes = np.empty((max(len(ours), len(theirs)), width + theirs.shape[1]), np.int64)
        codes[:, :width], codes[:, width:] = ours, theirs
        return Keys(positions, codes)


@scalar
def _cell(key: int, bits: int) -> np.uint64:
    return np.uint64(np.int64(key)) * _ODD >> np.uint64(64 - bits)


@kernel
def _fill(table: Array, bits: int, keys: Array) -> None:
    for position in range(len(keys) - 1, -1, -1):  # Early keys win, as the likeliest to be common.
        table[_cell(keys[position], bits)] = position


@threaded
def _recall(
    chunk: int,
    start: int,
    stop: int,
    values: Array,
    table: Array,
    bits: int,
    keys: Array,
    positions: Array,
    missed: Array,
) -> None:
    """Look for each row's key in one cell of a table, and flag the rows that have another."""
    source, target, flags = values[start:stop], positions[start:stop], missed[start:stop]
    for i in range(len(source)):
        prefetch(source.ctypes.data + source.itemsize * i + 4096)
        target[i] = position = table[_cell(source[i], bits)]
        flags[i] = keys[position] != np.int64(source[i])


def _few_and_far_apart(values: Array) -> Keys | None:
    """The keys of a long column, if a sample of it shows that it repeats a few scattered ones."""
    step = max(32, len(values) // _SAMPLE) | 1
    if window(frozen(values[:: 65 * step]))[1] <= max(len(values) // 64, _ROOM):
        return None
    sample, index = values[::step], Index(1, _ROOM)
    once = np.count_nonzero(np.bincount(index.ids(sample)) == 1)
    if 4 * once > len(sample):  # That share of all rows has keys that the sample lacks.
        return None
    bits, keys = min(index.size.bit_length() + 6, 18), index.keys[:, 0]
    table, missed = np.zeros(1 << bits, np.uint16), np.empty(len(values), np.bool_)
    positions = np.empty(len(values), np.int32)
    _fill(table, bits, keys)
    _recall(len(values), chunks_for(len(values)), values, table, bits, keys, positions, missed)
    rest = np.flatnonzero(missed)
    positions[rest] = index.ids(values[rest])
    return Keys(positions, index.keys)


def counted(batch: Batch, role: str, data: Array) -> Array:
    """The keys of the rows that count. A single key stands for the whole batch."""
    if not data.ndim:
        return np.full(batch.size, data)
    if (keys := over_rows(data, batch.shape)) is None:
        raise InputError.about(
            role,
            f"has shape {data.shape}, which does not fit rows of shape {batch.shape}",
            "give one key a row, one for each sample, or a single one for the batch",
        )
    return batch.take(keys)


def split_matrix(batch: Batch, columns: Sequence[Column]) -> Sequence[Column]:
    """A lone matrix with a row of keys for each row, as its columns."""
    data, names, missing = columns[0]
    if len(columns) > 1 or data.shape[:-1] != batch.shape:
        return columns
    return [
        Column(data[..., j], names, None if missing is None else missing[..., j])
        for j in range(data.shape[-1])
    ]


class Encoded(NamedTuple):
    """A column's keys, whether they are "text" or "numbers", and the label of each row of codes.

    `labels` is empty if each code is its own label.
    """

    keys: Keys
    kinds: set[str]
    labels: Sequence[Label] = ()


def encode(batch: Batch, role: str, column: Column) -> Encoded:
    data, names, missing = column
    whole_numbers = names is None and missing is None and data.dtype.kind == "i"
    if (
        whole_numbers
        and data.ndim
        and 0 < data.size < math.prod(batch.shape)
        and data.min() > MISSING
    ):
        # The keys of samples are numbered before they are repeated for each row.
        positions, codes = Keys.of(data.reshape(-1))
        positions = positions.astype(np.uint8 if len(codes) <= 256 else np.int64)
        return Encoded(
            Keys(counted(batch, role, positions.reshape(data.shape)), codes), {"numbers"}
        )
    data = counted(batch, role, data)
    missing = None if column.missing is None else counted(batch, role, column.missing)
    if names is None and data.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            whole = data.astype(np.int64)
        if (odd := whole != data).any():
            missing = np.isnan(data) if missing is None else missing | np.isnan(data)
            whole[missing], odd = 0, odd & ~missing
        if odd.any() or whole.max() == 2**63 - 1:  # Some processors saturate.
            values, whole = np.unique(np.where(odd | (whole != 0), data, 0), return_inverse=True)
            names = values.tolist()
        data = whole
    if names is None:
        keys = Keys.of(data.view(np.int64) if data.dtype == np.uint64 else data)
        if keys.codes.min() < (0 if data.dtype == np.uint64 else MISSING + 1):
            data, names = keys.positions, keys.codes[:, 0].view(data.dtype).tolist()
    labels, kinds = (
        ([], {"numbers"}) if names is None else _labels(batch, role, data, names, missing)
    )
    if names is not None:
        keys = Keys(data, np.fromiter(map(code_of, labels), np.int64, len(labels))[:, None])
    if missing is not None and missing.any():
        positions = np.where(missing, np.int64(len(keys.codes)), keys.positions)
        keys = Keys(positions, np.append(keys.codes, [[MISSING]], axis=0))
        kinds = set() if missing.all() else kinds
    return Encoded(keys, kinds, Dates(labels) if isinstance(names, Dates) else labels)


def _labels(
    batch: Batch, role: str, positions: Array, names: list[Any], missing: Array | None
) -> tuple[list[Any], set[str]]:
    """The label of each name, and the kinds of those that rows use."""
    types = set(map(type, names))
    if types not in ({str}, {int}):
        given, names = names, list(map(as_label, names))
        wrong = np.array([x is None for x in names])[positions]
        if (wrong := wrong if missing is None else wrong & ~missing).any():
            problem = "keys are integers, booleans or text"
            batch.refuse(role, wrong, given[positions[wrong.argmax()]], problem)
        used = np.flatnonzero(np.bincount(positions if missing is None else positions[~missing]))
        types = {type(names[position]) for position in used.tolist()}
        names = [0 if name is None else name for name in names]
    return names, {"text" if kind is str else "numbers" for kind in types}
