"""The ids of queries as int64 codes, which every worker derives alike."""

from typing import Any

import numpy as np

from streammetrics.batch.arrays import Column, frozen
from streammetrics.batch.keys import key_columns
from streammetrics.errors import InputError
from streammetrics.kernels.compile import Array, kernel
from streammetrics.kernels.index import scramble
from streammetrics.roles import QUERY

_MOST_DIGITS = 20
_TEN, _ZERO, _MINUS = np.uint64(10), np.uint64(ord("0")), ord("-")


class Ids(Column):
    """Codes, and the columns that they stand for."""

    written: list[Column]

    def shown(self, row: int) -> Any:
        """A row's id as it was given."""
        cells = ((x.data.flat[row % x.data.size].item(), x.names) for x in self.written)
        values = tuple(cell if names is None else names[cell] for cell, names in cells)
        return values if len(values) > 1 else values[0]


def read_ids(value: Any, shape: tuple[int, ...]) -> Ids:
    """One column of ids or several, for rows of this shape. A single id stands for all rows."""
    columns = key_columns(QUERY, value)
    if len(columns) == 1 and columns[0].data.ndim == 2:
        data, names, missing = columns[0]
        holes = [None] * data.shape[1] if missing is None else missing.T
        columns = [Column(x, names, y) for x, y in zip(data.T, holes, strict=True)]
    joined: Any = None
    missing = None
    for column in columns:
        if column.data.shape not in ((), shape):
            raise InputError.about(
                QUERY,
                f"has shape {column.data.shape}, which does not fit rows of shape {shape}",
                "give one id a row, or a single one for the batch",
            )
        codes, absent = _codes(column)
        codes = frozen(np.broadcast_to(codes, shape))
        if joined is not None:
            _combine(joined, codes, codes := np.empty(shape, np.int64))
        joined = frozen(codes)
        if absent is not None:
            missing = np.broadcast_to(absent if missing is None else absent | missing, shape)
    ids = Ids(joined, None, missing)
    ids.written = columns
    return ids


def shares_of(value: Any, count: int) -> Array:
    """For each id, a number below `count`. All are equally likely, whatever the ids are like."""
    codes = read_ids(value, key_columns(QUERY, value)[0].data.shape[:1]).data
    _combine(codes, codes, mixed := np.empty(len(codes), np.int64))
    return mixed % count


def _codes(column: Column) -> tuple[Array, Array | None]:
    """A whole number is its own code, however it is written. Anything else gets a 64-bit hash."""
    data, names, missing = column
    if names is not None:
        return _of_texts(list(map(str, names)))[data], missing
    if data.dtype.kind != "f":
        return data.astype(np.int64, copy=False), missing
    rounded = np.abs(data) > 2.0 ** (np.finfo(data.dtype).nmant + 1)
    if (rounded if missing is None else rounded & ~missing).any():
        raise InputError.about(
            QUERY,
            f"has ids too large for {data.dtype}, which has rounded them",
            "pass them as integers or text",
        )
    with np.errstate(invalid="ignore"):
        codes = np.array(data, np.int64)
    if (odd := np.asarray(codes != data)).any():
        values, places = np.unique(data[odd], return_inverse=True)
        codes[odd] = _of_texts(list(map(str, values.tolist())))[places]
        missing = np.isnan(data) if missing is None else missing | np.isnan(data)
    return codes, missing


def _of_texts(texts: list[str]) -> Array:
    letters = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), "<u4")
    lengths, codes = np.fromiter(map(len, texts), np.int64), np.empty(len(texts), np.int64)
    _hash(letters, lengths, codes)
    return codes


@kernel
def _hash(letters: Array, lengths: Array, codes: Array) -> None:
    start = 0
    for i in range(len(lengths)):
        text, start = letters[start : start + lengths[i]], start + lengths[i]
        negative = len(text) > 1 and text[0] == _MINUS
        digits, number = text[int(negative) :], np.uint64(0)
        whole = 0 < len(digits) <= _MOST_DIGITS and (digits[0] != _ZERO or len(text) == 1)
        for letter in digits[:_MOST_DIGITS]:
            whole &= letter - _ZERO < _TEN
            number = number * _TEN + (letter - _ZERO)
        if not whole:
            number = scramble(np.uint64(1), len(text))
            for letter in text:
                number = scramble(number, letter)
        codes[i] = -np.int64(number) if whole and negative else np.int64(number)


@kernel
def _combine(first: Array, second: Array, codes: Array) -> None:
    for i in range(len(codes)):
        codes[i] = np.int64(scramble(scramble(np.uint64(1), first[i]), second[i]))
