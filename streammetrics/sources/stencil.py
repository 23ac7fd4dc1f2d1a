"""A short cut for JSON lines that differ only in their values, as those of one logger do.

The text between the values is compared, not parsed, which takes a third of a parser's time.
Any other line leaves its block to the parser.
"""

import json
import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streammetrics.kernels.compile import Array, kernel, scalar
from streammetrics.sources.records import as_array

_TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*+"(\s*:)?|[-+.\w]+')
_QUOTE, _BACKSLASH, _MINUS, _PLUS, _POINT, _ZERO, _NINE, _E = b'"\\-+.09e'
_TRUE, _FALSE, _NULL, _ESCAPES = map(tuple, (b"true", b"false", b"null", b'"\\/bfnrt'))
_U, _A, _F = b"uaf"


@scalar
def _at(data: Array, i: int) -> Any:
    return data[np.uint64(i)]


@scalar
def _digits(data: Array, start: int) -> int:
    """The end of one or more digits. Like the functions below, it gives 0 if they are not there."""
    i = start
    while _ZERO <= _at(data, i) <= _NINE:
        i += 1
    return i if i > start else 0


@scalar
def _number(data: Array, i: int) -> int:
    i += _at(data, i) == _MINUS
    i = i + 1 if _at(data, i) == _ZERO else _digits(data, i)
    if i and _at(data, i) == _POINT:
        i = _digits(data, i + 1)
    if i and _at(data, i) | 32 == _E:
        sign = _at(data, i + 1)
        i = _digits(data, i + 1 + (sign == _MINUS or sign == _PLUS))  # noqa: SIM109
    return i


@scalar
def _word(data: Array, i: int, word: tuple[int, ...]) -> int:
    for letter in word:
        if _at(data, i) != letter:
            return 0
        i += 1
    return i


@scalar
def _string(data: Array, i: int, may_escape: bool) -> int:
    i += 1
    while _at(data, i) != _QUOTE:
        byte = _at(data, i)
        if byte < 32 or (byte == _BACKSLASH and not may_escape):
            return 0
        if byte == _BACKSLASH:
            i += 1
            if _at(data, i) == _U:
                for j in range(i + 1, i + 5):
                    if not (_ZERO <= _at(data, j) <= _NINE or _A <= _at(data, j) | 32 <= _F):
                        return 0
            elif _at(data, i) not in _ESCAPES:
                return 0
        i += 1
    return i + 1


@kernel
def _extract(
    data: Array, fixed: Array, cuts: Array, outputs: Array, text: Array, ends: Array, valid: Array
) -> bool:
    """Copy out the values that have an output. `data` ends with a newline, which stops any scan."""
    i = 0
    for row in range(valid.shape[1]):
        for part in range(len(cuts) - 1):
            for j in range(cuts[part], cuts[part + 1]):
                if _at(data, i) != _at(fixed, j):
                    return False
                i += 1
            if part == len(outputs):
                break
            output, first = outputs[part], _at(data, i)
            if first == _QUOTE:
                end = _string(data, i, output < 0)
            elif first <= _NINE:
                end = _number(data, i)
            else:
                end = _word(data, i, _TRUE) + _word(data, i, _FALSE) + _word(data, i, _NULL)
            if not end:
                return False
            if output >= 0:
                size, quoted = ends[output, row], int(first == _QUOTE)
                for j in range(i + quoted, end - quoted):
                    text[output, np.uint64(size)] = _at(data, j)
                    size += 1
                ends[output, row + 1], valid[output, row] = size, first != _NULL[0]
            i = end
    return i == len(data)


class Stencil(NamedTuple):
    """The text around a line's values, and its record with each value replaced by its number."""

    pieces: list[bytes]
    record: Any

    @classmethod
    def of(cls, line: bytes) -> "Stencil":
        """`line` is valid JSON, with its newline."""
        values = [token.span() for token in _TOKEN.finditer(line) if token[1] is None]
        edges = [0, *(edge for span in values for edge in span), len(line)]
        pieces = [line[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
        numbered = b"".join(b"%b%d" % (piece, i) for i, piece in enumerate(pieces[:-1]))
        return cls(pieces, json.loads((numbered + pieces[-1]).decode(errors="replace")))

    def extract(self, data: memoryview, lines: int, wanted: list[int]) -> list[Any] | None:
        """The wanted values as Arrow columns of text, if all lines fit."""
        outputs = np.full(len(self.pieces) - 1, -1)
        outputs[wanted] = range(len(wanted))
        cuts = np.cumsum([0, *map(len, self.pieces)])
        text = np.empty((len(wanted), len(data)), np.uint8)
        ends = np.zeros((len(wanted), lines + 1), np.int32)
        valid = np.empty((len(wanted), lines), np.bool_)
        fixed = as_array(b"".join(self.pieces))
        if not _extract(as_array(data), fixed, cuts, outputs, text, ends, valid):
            return None
        buffers = zip(np.packbits(valid, axis=1, bitorder="little"), ends, text, strict=True)
        return [pa.Array.from_buffers(pa.string(), lines, [*map(pa.py_buffer, x)]) for x in buffers]
