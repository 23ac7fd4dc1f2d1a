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
_LONG, _SAMPLE = 1 << 16, 1 << 15
_AT_ONCE = 1 << 20  # Rows that are looked up before their new keys are learnt.
_PROBES = np.uint64(8)  # Keys that crowd more than this are left to the index.
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Keys(NamedTuple):
    """Each row's position in `codes`, which has a column for each key and may have unused rows."""

    positions: Array
    codes: Array

    @classmethod
    def of(cls, values: Array) -> "Keys":
        """Keys whose codes are these integers."""
        return Numbering().of(values)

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
def _cell(key: int | np.int64, bits: int) -> np.uint64:
    return np.uint64(np.int64(key)) * _ODD >> np.uint64(64 - bits)


@kernel
def _fill(table: Array, bits: int, keys: Array, first: int) -> None:
    for position in range(first, len(keys)):
        home = _cell(keys[position], bits)
        for cell in range(home, home + _PROBES):
            if table[cell] < 0:
                table[cell] = position
                break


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
    """Give each row the position of its key if the table has that, and else -1."""
    source, target = values[start:stop], positions[start:stop]
    for i in range(len(source)):
        prefetch(source.ctypes.data + source.itemsize * i + 4096)
        key = np.int64(source[i])
        cell = home = _cell(key, bits)
        position = table[cell]
        while position >= 0 and keys[np.uint64(position)] != key:
            cell += np.uint64(1)
            position = table[cell] if cell < home + _PROBES else -1
        target[i] = position
        if position < 0:
            missed[chunk] = True


class _Scattered:
    """An index of keys, with a sparser table in front that finds them three times as fast."""

    def __init__(self, index: Index) -> None:
        self.index, self._bits = index, 0

    def positions(self, values: Array) -> Array:
        """`index.ids`, for a long column most of whose keys it has."""
        positions: Array = np.empty(len(values), self._dtype)
        for start in range(0, len(values), _AT_ONCE):
            some, found = values[start : start + _AT_ONCE], positions[start : start + _AT_ONCE]
            missed = np.zeros(chunks_for(len(some)), np.bool_)
            _recall(len(some), len(missed), some, *self._tables(), found, missed)
            if missed.any():
                rest = np.flatnonzero(found < 0)
                ids = self.index.ids(some[rest])
                positions = positions.astype(self._dtype, copy=False)
                positions[start + rest] = ids
        return positions

    @property
    def _dtype(self) -> type:
        return np.int16 if self.index.size <= 2**15 else np.int32

    def _tables(self) -> tuple[Array, int, Array]:
        keys, least = self.index.keys[:, 0], self.index.size.bit_length()
        if self._bits != (bits := max(min(least + 6, 18), least + 3)):
            self._table = np.full((1 << bits) + int(_PROBES), -1, np.int32)
            self._bits, self._filled = bits, 0
        _fill(self._table, bits, keys, self._filled)
        self._filled = len(keys)
        return self._table, bits, keys


def _few_and_far_apart(values: Array) -> _Scattered | None:
    """A sample's keys, if it shows that a long column repeats a few scattered ones."""
    step = max(32, len(values) // _SAMPLE) | 1
    glance = frozen(values[:: 65 * step])
    if (span := window(glance)[1]) <= max(len(values) // 64, _ROOM):
        return None
    if span <= len(values) // 8 and len(np.unique(glance)) > 0.97 * len(glance):
        return None  # Many keys fill their range.
    sample, index = values[::step], Index(1, _ROOM)
    once = np.count_nonzero(np.bincount(index.ids(sample)) == 1)
    # That share of all rows has keys that the sample lacks.
    return None if 4 * once > len(sample) else _Scattered(index)


class Numbering:
    """Numbers one column of keys. It keeps scattered ones, which the next batch mostly repeats."""

    _known: _Scattered | None = None

    def of(self, values: Array) -> Keys:
        values, long = frozen(values), len(values) >= _LONG
        known, self._known = self._known, None  # Ctrl-C may leave it half changed.
        if long and (known := known or _few_and_far_apart(values)):
            positions = known.positions(values)
        else:
            low, span = window(values)
            if 0 <= low <= span // 4:
                low, span = 0, low + span  # Then the values are their own positions.
            if span <= len(values) + 1024:
                positions = values if not low else np.subtract(values, low, dtype=np.int64)
                return Keys(positions, low + np.arange(span)[:, None])
            known = _Scattered(Index(1, min(len(values), _ROOM)))
            positions = known.index.ids(values)
        if long and 4 * known.index.size <= len(values):  # Each key costs a slot, used or not.
            self._known = known
        return Keys(positions, known.index.keys)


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


def encode(batch: Batch, role: str, column: Column, numbering: Numbering | None = None) -> Encoded:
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
        unsigned = data.dtype == np.uint64
        keys = (numbering or Numbering()).of(data.view(np.int64) if unsigned else data)
        if keys.codes.min() < (0 if unsigned else MISSING + 1):
            codes = keys.codes[:, 0].view(np.uint64 if unsigned else np.int64)
            data, names = keys.positions, codes.tolist()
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
