"""JSON Lines."""

import itertools
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.json as arrow_json

from streammetrics.sources.cells import Spelling, is_exact, nested_column, read_column
from streammetrics.sources.chunk import Block, Chunk
from streammetrics.sources.request import Request, find_columns
from streammetrics.sources.stencil import Stencil

Path = tuple[str, ...]

_BOM = b"\xef\xbb\xbf"
_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
_LINE = re.compile(rb"[^\n]*\n?")
_SMALL = 1 << 15
_MOST_STENCILLED = 16


def _load(line: bytes) -> dict[str, Any] | None:
    try:
        record = json.loads(line.removeprefix(_BOM).decode(errors="surrogateescape"))
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def _leaves(record: Mapping[str, Any], parents: Path = ()) -> Iterator[Path]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*parents, key))
        else:
            yield (*parents, key)


def _get(record: Any, path: Path) -> Any:
    for key in path:
        record = record.get(key) if isinstance(record, dict) else None
    return record


def _text(value: Any) -> str | None:
    """A value as a cell of text, under which it keeps its meaning."""
    if value is None or isinstance(value, str):
        return value and value.encode(errors="surrogateescape").decode()
    return None if isinstance(value, dict) else json.dumps(value)


def _type_of(value: Any, floats: bool) -> Any:
    if isinstance(value, list):
        return pa.list_(_type_of(value[0] if value else None, floats))
    return pa.float64() if floats and type(value) is int else _TYPES.get(type(value), pa.float64())


def _fields(types: Mapping[Path, Any]) -> list[tuple[str, Any]]:
    fields = []
    for key in dict.fromkeys(path[0] for path in types):
        inner = {path[1:]: kind for path, kind in types.items() if path[0] == key}
        fields.append((key, inner[()] if () in inner else pa.struct(_fields(inner))))
    return fields


class JsonLines:
    """Where the fields are in each record, from the first ones."""

    newline = ord("\n")

    def __init__(self, head: bytes, request: Request) -> None:
        self.request, self.spelling = request, Spelling(request.missing)
        self.header_size = len(_BOM) if head.startswith(_BOM) else 0
        found: dict[str, Path] = {}
        for record in filter(None, map(_load, head.split(b"\n"))):
            found = {".".join(path): path for path in _leaves(record)} | found
            if found.keys() >= set(request.names):
                break
        if not found:
            raise ValueError("no line holds a whole JSON object; write one object on each line")
        paths, positions = list(found.values()), find_columns(request.names, list(found))
        self.paths = {name: paths[i] for name, i in zip(request.names, positions, strict=True)}

    def cut(self, data: bytes, final: bool) -> tuple[int, bool]:
        return data.rfind(b"\n") + 1, False

    def parse(self, block: Block) -> Chunk:
        broken: list[tuple[int, str]] = []
        pieces = self._read(block.data, block.lines, block.length, broken)
        cells = {}
        for name in self.paths:
            arrays = [piece[name] for piece in pieces]
            if len({array.type for array in arrays}) > 1:
                arrays = [_as_text(array) for array in arrays]
            column = pa.chunked_array(arrays)
            cells[name] = read_column(column, self.spelling, self.request, name)

        def locate(row: int) -> tuple[int, dict[str, Any]]:
            lost = {line for line, _ in broken}
            lines = enumerate(bytes(block.data).split(b"\n"), block.lines + 1)
            rows = ((number, line) for number, line in lines if line.strip() and number not in lost)
            number, line = next(itertools.islice(rows, row, None))
            return number, {name: _get(_load(line), path) for name, path in self.paths.items()}

        return Chunk(len(column), cells, locate, broken)

    def _read(
        self, data: memoryview, before: int, count: int, broken: list[tuple[int, str]]
    ) -> list[dict[str, Any]]:
        """Columns from Arrow, halving the text until only the lines it turns down are left."""
        if columns := self._read_alike(data, count):
            return [columns]
        text = bytes(data)
        middle = text.find(b"\n", len(text) // 2, -1) + 1
        if len(text) < _SMALL or not middle:
            return [self._read_each(text, before, broken)]
        first = text.count(b"\n", 0, middle)
        return self._read(data[:middle], before, first, broken) + self._read(
            data[middle:], before + first, count - first, broken
        )

    def _read_alike(self, data: memoryview, count: int) -> dict[str, Any] | None:
        """The columns, if each line has one record, with the types of the first."""
        found = _LINE.match(data)
        if not found or not (first := _load(found[0])) or found[0].startswith(_BOM):
            return None
        return self._by_stencil(data, count, found[0]) or self._by_arrow(data, count, first)

    def _by_stencil(self, data: memoryview, count: int, line: bytes) -> dict[str, Any] | None:
        if len(data) < _SMALL or len(self.paths) > _MOST_STENCILLED or data[-1] != self.newline:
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
        if self.request.is_key(name):
            return texts
        numeric = self.request.is_numeric(name)
        for kind in (pa.float64(),) if numeric else (pa.int64(), pa.float64()):
            with suppress(pa.ArrowInvalid):
                texts[:64].cast(kind)  # Failing on many rows is slow.
                numbers = texts.cast(kind)
                if numeric or is_exact(numbers):
                    return numbers
        return texts

    def _by_arrow(self, data: memoryview, count: int, first: Any) -> dict[str, Any] | None:
        for floats in (False, True):
            types = {
                path: _type_of(_get(first, path), floats or self.request.is_numeric(name))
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
                exact = all(self.request.is_numeric(x) or is_exact(columns[x]) for x in columns)
                return columns if exact and len(table) == count else None
        return None

    def _read_each(self, text: bytes, before: int, broken: list[tuple[int, str]]) -> dict[str, Any]:
        found = []
        for number, line in enumerate(text.split(b"\n"), before + 1):
            if (record := _load(line)) is not None:
                found.append(record)
            elif line.strip():
                shown = line.strip()[:60].decode(errors="replace")
                broken.append((number, f"{shown!r} is not one whole JSON object"))
        return {
            name: pa.array([_text(_get(record, path)) for record in found], pa.string())
            for name, path in self.paths.items()
        }


def _as_text(array: Any) -> Any:
    if pa.types.is_list(array.type):
        return pa.array(map(_text, array.to_pylist()), pa.string())
    return array.cast(pa.string())
