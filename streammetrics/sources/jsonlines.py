"""JSON Lines."""

import io
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.json as arrow_json

from streammetrics.sources.cells import Spelling
from streammetrics.sources.chunk import MOST_EXAMPLES, Block, Chunk
from streammetrics.sources.columns import as_numbers, is_exact, nested_column, read_column
from streammetrics.sources.request import MOST_COLUMNS, FieldPath, Request, find_fields
from streammetrics.sources.stencil import Stencil

MOST_DEPTH = 32  # Of a field that can be named.
_BOM = b"\xef\xbb\xbf"
_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
_LINE = re.compile(rb"[^\n]*\n?")
_FILLED_LINE = re.compile(rb"\S[^\n]*")
_SMALL = 1 << 15
_LONGEST_STENCIL = 1 << 16
_MOST_STENCILLED = 16


class _Piece(NamedTuple):
    """The columns of some records, and the line of each."""

    columns: dict[str, Any]
    lines: Sequence[int]


def _load(line: bytes) -> dict[str, Any] | None:
    if b"{" not in line:
        return None
    try:
        record = json.loads(line.removeprefix(_BOM).decode(errors="surrogateescape"))
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def _why_broken(line: bytes) -> str:
    shown = line.strip()[:60].decode(errors="replace")
    deep = line.count(b"[") + line.count(b"{") > 500
    return f"{shown!r} is not one whole JSON object" + ", or is nested too deeply" * deep


def _leaves(record: Mapping[str, Any], parents: FieldPath = ()) -> Iterator[FieldPath]:
    for key, value in record.items():
        if isinstance(value, dict) and len(parents) < MOST_DEPTH - 1:
            yield from _leaves(value, (*parents, key))
        else:
            yield (*parents, key)


def _get(record: Any, path: FieldPath) -> Any:
    for key in path:
        record = record.get(key) if isinstance(record, dict) else None
    return record


def _text(value: Any) -> str | None:
    """A value as a cell of text, under which it keeps its meaning."""
    if value is None or isinstance(value, str):
        return value and value.encode(errors="surrogateescape").decode()
    return None if isinstance(value, dict) else json.dumps(value)


def _type_of(value: Any, floats: bool) -> Any:
    item = next(iter(value), None) if isinstance(value, list) else value
    kind = pa.float64() if floats and type(item) is int else _TYPES.get(type(item), pa.float64())
    return pa.list_(kind) if isinstance(value, list) else kind


def _fields(types: Mapping[FieldPath, Any]) -> list[tuple[str, Any]]:
    fields = []
    for key in dict.fromkeys(path[0] for path in types):
        inner = {path[1:]: kind for path, kind in types.items() if path[0] == key}
        fields.append((key, inner[()] if () in inner else pa.struct(_fields(inner))))
    return fields


class JsonLines:
    """Where the fields are in each record, from the first ones."""

    newline = ord("\n")

    def __init__(self, head: bytes, request: Request) -> None:
        self.holds, self.spelling = request.holds, Spelling(request.missing)
        self.header_size = len(_BOM) if head.startswith(_BOM) else 0
        found: dict[str, FieldPath] = {}
        lines = (line[0] for line in _FILLED_LINE.finditer(head))
        for record in filter(None, map(_load, lines)):
            for path in _leaves(record):
                found.setdefault(".".join(path), path)
            if found.keys() >= set(request.names) or len(found) > MOST_COLUMNS:
                break
        if not found:
            first = _FILLED_LINE.search(head)
            raise ValueError(f"{_why_broken(first[0] if first else head)}; write one on each line")
        self.paths = find_fields(request.names, found.values())

    def cut(self, data: bytes, final: bool) -> tuple[int, bool]:
        return data.rfind(b"\n") + 1, False

    def parse(self, block: Block) -> Chunk:
        broken = Chunk()
        pieces = list(self._read(block.data, block.lines, block.length, broken))
        cells = {}
        for name in self.paths:
            arrays = [piece.columns[name] for piece in pieces]
            if len({array.type for array in arrays}) > 1:
                arrays = [_as_text(array) for array in arrays]
            column = pa.chunked_array(arrays)
            cells[name] = read_column(column, self.spelling, self.holds[name], name)

        def locate(row: int) -> tuple[int, dict[str, Any]]:
            numbers = itertools.chain.from_iterable(piece.lines for piece in pieces)
            number = next(itertools.islice(numbers, row, None))
            lines = itertools.islice(io.BytesIO(block.data), number - block.lines - 1, None)
            record = _load(next(lines))
            return number, {name: _get(record, path) for name, path in self.paths.items()}

        return Chunk(len(column), cells, locate, broken.broken, broken.lost)

    def _read(self, data: memoryview, before: int, count: int, broken: Chunk) -> Iterator[_Piece]:
        """Columns from Arrow, halving the text until only the lines it turns down are left."""
        if columns := self._read_alike(data, count):
            yield _Piece(columns, range(before + 1, before + count + 1))
            return
        text = bytes(data)
        middle = text.find(b"\n", len(text) // 2, -1) + 1
        if len(text) < _SMALL or not middle:
            yield self._read_each(text, before, broken)
            return
        first = text.count(b"\n", 0, middle)
        yield from self._read(data[:middle], before, first, broken)
        yield from self._read(data[middle:], before + first, count - first, broken)

    def _read_alike(self, data: memoryview, count: int) -> dict[str, Any] | None:
        """The columns, if each line has one record, with the types of the first."""
        found = _LINE.match(data)
        if not found or not (first := _load(found[0])) or found[0].startswith(_BOM):
            return None
        return self._by_stencil(data, count, found[0]) or self._by_arrow(data, count, first)

    def _by_stencil(self, data: memoryview, count: int, line: bytes) -> dict[str, Any] | None:
        simple = len(line) <= _LONGEST_STENCIL and len(self.paths) <= _MOST_STENCILLED
        if len(data) < _SMALL or not simple or data[-1] != self.newline:
            return None
        stencil = Stencil.of(line)
        wanted = [_get(stencil.record, path) for path in self.paths.values()]
        if not all(isinstance(x, int) for x in wanted) or len(set(wanted)) < len(wanted):
            return None
        if not (texts := stencil.extract(data, count, wanted)):
            return None
        return {name: self._typed(name, x) for name, x in zip(self.paths, texts, strict=True)}

    def _typed(self, name: str, texts: Any) -> Any:
        """Numbers if all these cells are, which is quicker to read and means the same."""
        if self.holds[name] == "keys":
            return texts
        numeric = self.holds[name] == "numbers"
        for kind in (pa.float64(),) if numeric else (pa.int64(), pa.float64()):
            if (numbers := as_numbers(texts, kind)) and (numeric or is_exact(numbers)):
                return numbers
        return texts

    def _by_arrow(self, data: memoryview, count: int, first: Any) -> dict[str, Any] | None:
        for floats in (False, True):
            types = {
                path: _type_of(_get(first, path), floats or self.holds[name] == "numbers")
                for name, path in self.paths.items()
            }
            with suppress(pa.ArrowInvalid):
                table = arrow_json.read_json(
                    pa.BufferReader(pa.py_buffer(data)),
                    arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                    arrow_json.ParseOptions(
                        pa.schema(_fields(types)), unexpected_field_behavior="ignore"
                    ),
                )
                table.validate(full=True)
                columns = {name: nested_column(table, path) for name, path in self.paths.items()}
                exact = all(self.holds[x] == "numbers" or is_exact(columns[x]) for x in columns)
                return columns if exact and len(table) == count else None
        return None

    def _read_each(self, text: bytes, before: int, broken: Chunk) -> _Piece:
        found = {}
        for number, line in enumerate(io.BytesIO(text), before + 1):
            if line.isspace():
                continue
            if (record := _load(line)) is not None:
                found[number] = record
                continue
            broken.lost += 1
            if broken.lost <= MOST_EXAMPLES:
                broken.broken = [*broken.broken, (number, _why_broken(line))]
        columns = {
            name: pa.array([_text(_get(record, path)) for record in found.values()], pa.string())
            for name, path in self.paths.items()
        }
        return _Piece(columns, list(found))


def _as_text(array: Any) -> Any:
    if pa.types.is_list(array.type):
        return pa.array(map(_text, array.to_pylist()), pa.string())
    return array.cast(pa.string())
