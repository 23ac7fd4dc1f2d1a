"""JSON Lines. Arrow parses them, and Python's parser only those that Arrow turns down."""

import io
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.json as arrow_json

from streammetrics.batch.decoding import is_exact, nulls, whole
from streammetrics.roles import folded
from streammetrics.sources.cells import Spelling
from streammetrics.sources.chunk import MOST_EXAMPLES, Block, Chunk
from streammetrics.sources.columns import nested_column
from streammetrics.sources.objects import BOM, column_of, find_paths, load_object
from streammetrics.sources.records import count_lines
from streammetrics.sources.request import FieldPath, Request, field_of

FILLED_LINE = re.compile(rb"\S[^\n]*")
_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
_OBJECT = re.compile(rb"[ \t]*\{")
_NEWLINE = re.compile(rb"\n(?!\Z)")
_STEP = 1 << 18  # Arrow is quickest on text that stays in the cache.
_SMALL = 1 << 15
_FIRST_LINES = 20

Paths = Mapping[str, FieldPath]


class _Piece(NamedTuple):
    """The columns of some records, and the line of each."""

    columns: dict[str, Any]
    lines: Sequence[int]


def _records(data: bytes | memoryview, most: int) -> Iterator[dict[str, Any]]:
    lines = itertools.islice(FILLED_LINE.finditer(data), most)
    return filter(None, (load_object(line[0]) for line in lines))


def _records_naming(data: bytes, name: str) -> Iterator[dict[str, Any]]:
    """The records that may have this field, since a key in them ends as its name does."""
    ending = "".join(re.findall(r"[a-z0-9]+$", folded(name))).encode()
    pattern, end = re.compile(ending + rb'[ _-]*"\s*:', re.IGNORECASE), 0
    while found := pattern.search(data, end):
        end = data.find(b"\n", found.end()) + 1 or len(data)
        yield load_object(data[data.rfind(b"\n", 0, found.start()) + 1 : end]) or {}


def _why_broken(line: bytes) -> str:
    if b"}\r{" in line:
        return "its records end with a carriage return alone; end each with a line feed"
    shown = line.strip()[:60].decode(errors="replace")
    deep = line.count(b"[") + line.count(b"{") > 500
    return f"{shown!r} is not one whole JSON object" + ", or is nested too deeply" * deep


def _type_of(value: Any, floats: bool) -> Any:
    item = value[0] if isinstance(value, list) else value
    kind = pa.float64() if floats and type(item) is int else _TYPES.get(type(item), pa.float64())
    return pa.list_(kind) if isinstance(value, list) else kind


def _fields(types: Mapping[FieldPath, Any]) -> list[tuple[str, Any]]:
    fields = []
    for key in dict.fromkeys(path[0] for path in types):
        inner = {path[1:]: kind for path, kind in types.items() if path[0] == key}
        fields.append((key, inner[()] if () in inner else pa.struct(_fields(inner))))
    return fields


class JsonLines:
    """Where the fields are in each record, from the first ones that have them."""

    newline = ord("\n")

    def __init__(self, head: bytes, request: Request) -> None:
        self.request, self.holds = request, request.holds
        self.header_size = len(BOM) if head.startswith(BOM) else 0
        self.paths, self.lacking = find_paths(
            request.names, _records(head, _FIRST_LINES), suggest=True
        )

    def cut(self, data: bytes, final: bool) -> tuple[int, bool]:
        return data.rfind(b"\n") + 1, False

    def parse(self, block: Block) -> Chunk:
        paths = dict(self.paths)
        for name in self.request.unmet(self.lacking):
            paths |= find_paths([name], _records_naming(bytes(block.data), name))[0]
        chunk = Chunk(lacking={x: error for x, error in self.lacking.items() if x not in paths})
        pieces = list(self._read(block.data, block.lines, block.length, paths, chunk))
        columns = {}
        for name in paths:
            arrays = [piece.columns[name] for piece in pieces]
            columns[name] = whole(pa.chunked_array(self._of_one_type(arrays, name)))

        def locate(row: int) -> tuple[int, dict[str, Any]]:
            numbers = itertools.chain.from_iterable(piece.lines for piece in pieces)
            number = next(itertools.islice(numbers, row, None))
            lines = itertools.islice(io.BytesIO(block.data), number - block.lines - 1, None)
            record = load_object(next(lines))
            return number, {name: field_of(record, path) for name, path in paths.items()}

        chunk.size, chunk.locate = sum(len(piece.lines) for piece in pieces), locate
        return chunk.read(columns, self.request, Spelling.of(self.request))

    def parse_files(self, data: bytes, counts: Sequence[int]) -> dict[str, Any] | None:
        """The columns of files with so many lines each, if each file has all the fields."""
        columns = self._by_arrow(memoryview(data), sum(counts), self.paths)
        starts = np.cumsum([0, *counts[:-1]])
        for absent in map(nulls, (columns or {}).values()):
            if absent is not None and np.logical_and.reduceat(absent, starts).any():
                return None  # It may spell the name in another way.
        return columns

    def _of_one_type(self, arrays: list[Any], name: str) -> list[Any]:
        kinds = {array.type for array in arrays}
        if kinds == {pa.int64(), pa.float64()}:
            with suppress(pa.ArrowInvalid):
                return [array.cast(pa.float64()) for array in arrays]
        if len(kinds) == 1:
            return arrays
        return [
            x if x.type == pa.string() else column_of(x.to_pylist(), name, self.request)
            for x in arrays
        ]

    def _read(
        self, data: memoryview, before: int, count: int, paths: Paths, chunk: Chunk
    ) -> Iterator[_Piece]:
        """Columns from Arrow, halving the text until only the lines it turns down are left."""
        middle = _NEWLINE.search(data, len(data) // 2)
        if (columns := self._by_arrow(data, count, paths)) is not None:
            yield _Piece(columns, range(before + 1, before + count + 1))
        elif len(data) < _SMALL or not middle:
            yield self._read_each(data, before, paths, chunk)
        else:
            cut = middle.end()
            first = count_lines(data[:cut], self.newline)
            yield from self._read(data[:cut], before, first, paths, chunk)
            yield from self._read(data[cut:], before + first, count - first, paths, chunk)

    def _by_arrow(self, data: memoryview, count: int, paths: Paths) -> dict[str, Any] | None:
        """The columns, if each line has one record, with the types of the first."""
        if not _OBJECT.match(data):
            return None
        step = max(_STEP, min(len(data) + 1, 16 * len(data) // max(count, 1)))
        examples: dict[str, Any] = {}
        for record in _records(data, _FIRST_LINES):
            values = ((name, field_of(record, path)) for name, path in paths.items())
            examples = {name: x for name, x in values if x not in (None, [])} | examples
            if len(examples) == len(paths):
                break
        for floats in (False, True):
            types = {
                path: _type_of(examples.get(name), floats or self.holds[name] == "numbers")
                for name, path in paths.items()
            }
            with suppress(pa.ArrowInvalid):
                table = arrow_json.read_json(
                    pa.BufferReader(pa.py_buffer(data)),
                    arrow_json.ReadOptions(use_threads=False, block_size=step),
                    arrow_json.ParseOptions(
                        pa.schema(_fields(types)), unexpected_field_behavior="ignore"
                    ),
                )
                table.validate(full=True)
                columns = {name: nested_column(table, path) for name, path in paths.items()}
                exact = all(self.holds[x] == "numbers" or is_exact(columns[x]) for x in columns)
                return columns if exact and len(table) == count else None
        return None

    def _read_each(self, data: memoryview, before: int, paths: Paths, chunk: Chunk) -> _Piece:
        found = {}
        for number, line in enumerate(io.BytesIO(data), before + 1):
            if line.isspace():
                continue
            if (record := load_object(line)) is not None:
                found[number] = record
                continue
            chunk.lost += 1
            if chunk.lost <= MOST_EXAMPLES:
                chunk.broken = [*chunk.broken, (number, _why_broken(line))]
        columns = {
            name: column_of((field_of(x, path) for x in found.values()), name, self.request)
            for name, path in paths.items()
        }
        return _Piece(columns, list(found))
