"""CSV, TSV and their kin."""

import csv
import itertools
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from streammetrics.kernels.compile import Array
from streammetrics.sources.cells import (
    THOUSANDS,
    Spelling,
    is_exact,
    read_cells,
    read_column,
    value_of,
    whole,
)
from streammetrics.sources.chunk import Block, Chunk
from streammetrics.sources.records import STRAY_QUOTE, as_array, count_lines, records
from streammetrics.sources.request import Request, find_columns, folded

_SEPARATORS = ",\t;| "
_TOTALS = re.compile(rb'"?((grand )?totals?|sum|average|mean):?"?', re.IGNORECASE)
_TITLE_LINES = 50
_SAMPLE_LINES = 1000
_TEXT = pa.string()
_LABELS = pa.dictionary(pa.int32(), _TEXT)


def _rows(lines: list[bytes], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Rows, each with the number of lines up to its end."""
    text = (line.decode("utf-8-sig", "replace") for line in lines)
    reader = csv.reader(text, delimiter=separator, skipinitialspace=separator != " ")
    with suppress(csv.Error):
        for row in reader:
            yield reader.line_num, row


def _find_header(lines: list[bytes], names: list[str]) -> tuple[str, int, list[str]]:
    """The separator, the number of lines up to the header's end, and the header.

    It is the line that has the most of the names, and then the most fields.
    """
    wanted, candidates = set(map(folded, names)), []
    for separator in _SEPARATORS:
        for end, row in itertools.islice(_rows(lines, separator), _TITLE_LINES):
            found = len(wanted.intersection(map(folded, row)))
            rank = (found, separator != " ", -end if found else 0, len(row))
            candidates.append((rank, separator, end, row))
            if found == len(wanted):
                break
    if not candidates:
        raise ValueError("its first line is no header of a table")
    return max(candidates, key=lambda candidate: candidate[0])[1:]


class Delimited:
    """The layout of a table, from its first lines. `header_size` bytes come before its rows."""

    def __init__(self, head: bytes, request: Request) -> None:
        self.request = request
        self.newline = ord("\r" if b"\n" not in head and b"\r" in head else "\n")
        end = bytes([self.newline])
        lines = [line + end for line in head.split(end, _SAMPLE_LINES)[:_SAMPLE_LINES]]
        self.separator, length, self.header = _find_header(lines, request.names)
        if self.separator == " " and self.header[:1] == ["#"]:  # As numpy.savetxt writes it.
            del self.header[0]
        self.header_size = min(len(head), sum(map(len, lines[:length])))
        try:
            self.columns = dict(
                zip(request.names, find_columns(request.names, self.header), strict=True)
            )
        except ValueError:
            b"".join(lines[:length]).decode()  # The likelier cause is the encoding, if this fails.
            raise
        sample = [row for _, row in _rows(lines[length:], self.separator) if any(row)]
        self.width = len(self.header)
        if sample and len(sample[0]) == self.width + 1 and not any(r[-1] for r in sample[:20]):
            self.width += 1  # Each row ends with a separator.
        elif sample and len(sample[0]) == self.width - 1 and not self.header[-1]:
            self.width -= 1
        cells = {i: [row[i] for row in sample if len(row) > i] for i in self.columns.values()}
        self.spelling = Spelling(request.missing, self._decimal_mark(cells))
        self._types = {
            str(i): self._likely_type(cells[i], name) for name, i in self.columns.items()
        }

    def _decimal_mark(self, cells: Mapping[int, list[str]]) -> str:
        """It settles only what 1,234 and 1.234 are; any other fraction may have either mark."""
        for cell in itertools.chain(*cells.values()):
            found = re.fullmatch(r"\s*-?\d+([.,])\d+([eE][-+]?\d+)?\s*", cell)
            if found and not THOUSANDS.fullmatch(cell.strip()):
                return found[1]
        dotted = any("." in cell for cell in itertools.chain(*cells.values()))
        return "," if self.separator == ";" and not dotted else "."

    def _likely_type(self, cells: list[str], name: str) -> Any:
        """What Arrow should try first. A wrong guess costs time, and changes no value."""
        kinds = [type(value_of(cell, self.spelling)) for cell in cells[:100]]
        if self.request.is_key(name):
            return _LABELS
        if self.request.is_numeric(name):
            return (
                _TEXT if 2 * (kinds.count(str) + kinds.count(bool)) > len(kinds) else pa.float64()
            )
        if 2 * (kinds.count(str) + kinds.count(bool)) > len(kinds):
            return _LABELS
        return pa.int64() if all(re.fullmatch(r"\s*-?\d*\s*", x) for x in cells) else pa.float64()

    def cut(self, data: bytes, final: bool) -> tuple[int, bool]:
        """Where the last whole record ends, and whether one up to there has a stray quote."""
        end = data.rfind(self.newline) + 1
        if b'"' not in data:
            return end, False
        ends, fields = records(
            memoryview(data)[:end], ord(self.separator), self.newline, final=final
        )
        return int(ends[-1]) if len(ends) else 0, bool((fields == STRAY_QUOTE).any())

    def parse(self, block: Block) -> Chunk:
        totals = self._totals_start(block) if block.last else None
        if totals is None:
            return self._parse(block)
        rows = block._replace(data=block.data[:totals])
        chunk, line = self._parse(rows) if totals else Chunk(), count_lines(rows.data, self.newline)
        chunk.broken = [*chunk.broken, (block.lines + line + 1, "it looks like a row of totals")]
        return chunk

    def _totals_start(self, block: Block) -> int | None:
        """Where the last line starts, if a spreadsheet's word for a summary is on it alone."""
        text = bytes(block.data).rstrip()
        start = text.rfind(self.newline) + 1
        first, _, _ = text[start:].partition(self.separator.encode())
        named = _TOTALS.fullmatch(first) and 0 not in self.columns.values()
        return start if named and text.find(first, 0, start) < 0 else None

    def _parse(self, block: Block) -> Chunk:
        floats = {i: pa.float64() if x == pa.int64() else x for i, x in self._types.items()}
        for types in () if block.ragged else (self._types, floats):
            with suppress(pa.ArrowInvalid):
                if self._is_plain(table := self._read(block.data, types)):
                    return self._chunk(table, block, None, [])
                break
        return self._parse_with_care(block)

    def _read(self, data: Any, types: Mapping[str, Any]) -> Any:
        return arrow_csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)),
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=len(data) + 1,
                column_names=list(map(str, range(self.width))),
            ),
            arrow_csv.ParseOptions(delimiter=self.separator, newlines_in_values=True),
            arrow_csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=list(self.spelling.missing),
                decimal_point=self.spelling.decimal,
            ),
        )

    def _is_plain(self, table: Any) -> bool:
        """Whether every row is sure to be data, and to have kept its value."""
        if not all(
            self.request.is_numeric(name) or is_exact(whole(table[str(i)]))
            for name, i in self.columns.items()
        ):
            return False
        numbers = [column for column in table.columns if column.type not in (_TEXT, _LABELS)]
        if numbers:  # A header would not have parsed, and an empty row would be null in each.
            return any(not column.null_count for column in numbers)
        return not self._suspects(table).any()

    def _suspects(self, table: Any) -> Array:
        """The rows that may be empty or repeat the header."""
        names = {"", *map(folded, self.header)}
        flags = np.ones(len(table), np.bool_)
        for column in table.columns:
            encoded = whole(column).dictionary_encode()
            words = encoded.dictionary.to_pylist()
            named = [not word[:1].isdigit() and folded(word) in names for word in words]
            if not any(named):
                return np.zeros(len(table), np.bool_)
            flags &= np.array(named)[read_cells(encoded.indices, self.spelling, True).data]
        return flags

    def _parse_with_care(self, block: Block) -> Chunk:
        """Set apart the records that are not rows, and read the cells of the rest as text."""
        starts, ends, fields, lines = self._records(block)
        good, broken = fields == self.width, []
        if self.width == 1:
            good &= ~np.isin(as_array(block.data)[starts], list(b"\r\n"))
        for i in np.flatnonzero(~good):
            if self._is_row(block.data[starts[i] : ends[i]], lines[i], comments=True):
                problem = f"the header has {self.width} fields, and this line {fields[i]}"
                stray = fields[i] == STRAY_QUOTE
                broken.append((int(lines[i]), "a quote is never closed" if stray else problem))
        kept = np.flatnonzero(good)
        if not len(kept):
            return Chunk(broken=broken)
        data = as_array(block.data)[np.repeat(good, ends - starts)]
        try:
            table = self._read(data, dict.fromkeys(self._types, _TEXT))
        except pa.ArrowInvalid:
            data.tobytes().decode()  # The likeliest cause is the encoding.
            raise
        if len(table) != len(kept):
            raise ValueError(f"its kind of line ending changes after line {block.lines:,}")
        is_row = ~self._suspects(table)
        for row in np.flatnonzero(~is_row):
            i = kept[row]
            is_row[row] = self._is_row(block.data[starts[i] : ends[i]], lines[i])
        table = table if is_row.all() else table.filter(is_row)
        return self._chunk(table, block, kept[is_row], broken)

    def _records(self, block: Block) -> tuple[Array, Array, Array, Array]:
        """The start, end, number of fields and first line of each record."""
        ends, fields = records(block.data, ord(self.separator), self.newline, final=True)
        starts, lines = np.append(0, ends[:-1]), np.arange(len(ends))
        if len(ends) <= count_lines(block.data[:-1], self.newline):
            lines = np.searchsorted(np.flatnonzero(as_array(block.data) == self.newline), starts)
        return starts, ends, fields, block.lines + 1 + lines

    def _split(self, record: memoryview) -> list[str]:
        text = bytes(record)
        return next(_rows([text], self.separator), (0, [text.decode(errors="replace")]))[1]

    def _is_row(self, record: memoryview, line: int, *, comments: bool = False) -> bool:
        cells = self._split(record)
        if comments and cells and re.match(r"#(\D|$)", cells[0]):
            return False
        found, header = [*map(folded, cells)], [*map(folded, self.header)]
        if found != header and {header[i] for i in self.columns.values()} <= set(found):
            raise ValueError(f"line {line} starts a table with other columns; split the file there")
        return found != header and any(cell.strip(" \t\x1a") for cell in cells)

    def _chunk(
        self, table: Any, block: Block, kept: Array | None, broken: list[tuple[int, str]]
    ) -> Chunk:
        def locate(row: int) -> tuple[int, dict[str, str]]:
            starts, ends, _, lines = self._records(block)
            filled = ~np.isin(as_array(block.data)[starts], list(b"\r\n"))
            rows = np.flatnonzero(filled) if kept is None else kept
            i = rows[min(row, len(rows) - 1)]
            cells = self._split(block.data[starts[i] : ends[i]])
            return int(lines[i]), {x: cells[j] for x, j in self.columns.items() if j < len(cells)}

        cells = {
            name: read_column(table[str(i)], self.spelling, self.request, name)
            for name, i in self.columns.items()
        }
        return Chunk(len(table), cells, locate, broken)
