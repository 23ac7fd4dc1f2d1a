"""CSV, TSV and their kin."""

import io
import itertools
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from streammetrics.batch.decoding import view, whole
from streammetrics.errors import InputError, advised, worded
from streammetrics.kernels.compile import Array
from streammetrics.roles import folded
from streammetrics.sources.cells import CODE, Spelling, decimal_mark_of, marks_of
from streammetrics.sources.chunk import MOST_EXAMPLES, Block, Chunk
from streammetrics.sources.columns import matches
from streammetrics.sources.header import FIRST_ROWS, find_header, find_places, rows_of
from streammetrics.sources.nonrows import SAMPLE_LINES, TOTALS, NonRows
from streammetrics.sources.records import (
    STRAY_QUOTE,
    as_array,
    count_lines,
    has_lone_return,
    records,
    with_doubled_quotes,
)
from streammetrics.sources.request import Request

_QUOTED_COMMA = re.compile(rb'"[^",\r\n]++,')
_NUMBER, _INTEGER = re.compile(r"[-+.,\de ]+", re.IGNORECASE), re.compile(r"[-\d ]+")
_OTHER_ENDING, _TOTALS = STRAY_QUOTE - 1, STRAY_QUOTE - 2
_TEXT = pa.string()
_LABELS = pa.dictionary(pa.int32(), _TEXT)


def _first_lines(text: bytes, newline: int, most: int = SAMPLE_LINES) -> list[bytes]:
    text = text.replace(b"\r", b"\n") if newline == ord("\r") else text
    return list(itertools.islice(io.BytesIO(text), most))


class Delimited:
    """The layout of a table, from its first lines. `header_size` bytes come before its rows."""

    def __init__(self, head: bytes, request: Request) -> None:
        self.request, self.holds = request, request.holds
        self.newline = ord("\r" if b"\n" not in head and b"\r" in head else "\n")
        lines = _first_lines(head, self.newline, SAMPLE_LINES + (request.dialect.header_line or 0))
        self.header = header = find_header(lines, request)
        self.separator = header.separator
        above, below = lines[: header.lines], lines[header.lines :]
        self.header_size, text = sum(map(len, above)), b"".join(below)
        if b"\\" in text:
            below = _first_lines(bytes(self._standard(text, ord("\n"))), ord("\n"))
        first = rows_of(below, self.separator, FIRST_ROWS)
        places = find_places(header, above, below, first, request)
        self.width, self.columns, self.lacking, _ = places
        self.spelling = self._spelling(text, below, first)
        body = memoryview(head)[self.header_size :]
        self._non_rows = NonRows(header, places, below, body, request, self.spelling)
        self._floats = pa.float64() if self.spelling.decimal else _TEXT
        self.types = {
            str(i): self._likely_type([row[i] for row in first if len(row) > i], name)
            for name, i in self.columns.items()
        }
        self._has_cut = False

    def _standard(self, data: bytes | memoryview, newline: int) -> bytes | memoryview:
        stated = self.request.dialect.backslash_escapes
        return with_doubled_quotes(data, ord(self.separator), newline, backslashes=stated)

    def _spelling(self, text: bytes, lines: list[bytes], first: list[list[str]]) -> Spelling:
        """The marks that the wanted numbers show, unless the decimal one is stated."""
        spelling = Spelling.of(self.request)
        quoted = self.separator == ","
        commas = b'"' in text and _QUOTED_COMMA.search(text) if quoted else b"," in text
        if spelling.grouped or (quoted and not commas):
            return spelling
        columns = self._numbers(first)
        if commas or (b"." in text and not any(map(decimal_mark_of, itertools.chain(*columns)))):
            columns = self._numbers(rows_of(lines, self.separator))
        return Spelling(spelling.missing, *marks_of(columns, self.separator))

    def _numbers(self, rows: list[list[str]]) -> list[list[str]]:
        """The distinct cells of each column that may hold numbers."""
        columns = []
        for name, i in self.columns.items():
            if (holds := self.holds[name]) in ("numbers", "labels"):
                cells = {row[i].strip() for row in rows if len(row) == self.width}
                columns.append([x for x in cells if holds == "numbers" or not CODE.fullmatch(x)])
        return columns

    def _likely_type(self, cells: list[str], name: str) -> Any:
        """What Arrow should try first. A wrong guess costs time, and changes no value."""
        as_written = any(test.words for test in self.request.where if test.name == name)
        if as_written or self.holds[name] not in ("numbers", "labels", "times"):
            return _LABELS
        cells = [cell for cell in cells if cell not in self.spelling.missing]
        if 2 * len(list(filter(_NUMBER.fullmatch, cells))) < len(cells):
            return _TEXT if self.holds[name] == "numbers" else _LABELS
        integers = self.holds[name] != "numbers" or not self.spelling.decimal
        return pa.int64() if integers and all(map(_INTEGER.fullmatch, cells)) else self._floats

    def cut(self, data: bytes, final: bool) -> tuple[int, bool]:
        """Where the last whole record ends, and whether a stray quote was seen on the way."""
        end = data.rfind(self.newline) + 1
        if len(sample := self._non_rows.sample) < FIRST_ROWS and self._has_cut:  # It is live.
            sample += _first_lines(data[:end], self.newline)
        self._has_cut = True
        quote = data.rfind(b'"', 0, end)
        # A lone quote within a field leaves none open, whatever came before it.
        closed = quote > 0 and data[quote - 1] not in b'"\n\\' + self.separator.encode()
        if quote < 0 or (closed and not has_lone_return(data)):
            return end, False
        ends, fields = records(
            memoryview(data)[: None if final else end],  # An unended line may close a quote.
            ord(self.separator),
            self.newline,
            final=final,
            backslashes=self.request.dialect.backslash_escapes,
        )
        ends, fields = ends[ends <= end], fields[ends <= end]
        return int(ends[-1]) if len(ends) else 0, bool((fields == STRAY_QUOTE).any())

    def parse(self, block: Block) -> Chunk:
        block = block._replace(data=memoryview(self._standard(block.data, self.newline)))
        chunk = self._parse_plainly(block) or self._parse_with_care(block)
        if self._non_rows.ends_in_sums(block, chunk):
            chunk = self._parse_with_care(block, sums=True)
        if self.header.titles and block.lines == self.header.lines:
            chunk.passed_over = {"title line": self.header.titles, **chunk.passed_over}
        return chunk

    def _parse_plainly(self, block: Block) -> Chunk | None:
        """The rows, if each record is one or is an empty line, and Arrow can convert them."""
        if block.ragged or self._non_rows.may_be_among(block.data, self.newline):
            return None
        if not (columns := self._plain_columns(block.data)):
            return None
        size = len(next(iter(columns.values())))
        fields = self._records(block)[2] if size != block.length else None
        if fields is not None and STRAY_QUOTE in fields:
            return None
        chunk = self._chunk(columns, block, None)
        if fields is not None and len(fields) > size:
            chunk.passed_over = {"blank row": len(fields) - size}
        return chunk

    def _plain_columns(self, data: bytes | memoryview) -> dict[str, Any] | None:
        floats = {i: self._floats if x == pa.int64() else x for i, x in self.types.items()}
        for types in (self.types, floats):
            with suppress(pa.ArrowInvalid):
                columns = self._by_name(self.to_table(data, types))
                return columns if self._is_plain(columns) else None
        return None

    def is_layout_of(self, body: bytes) -> bool:
        """Whether another file with this header is read as this one is, and has only rows."""
        if b"\\" in body or self._non_rows.may_be_among(body, self.newline):
            return False
        if self.separator == "," and b'"' not in body:
            return self.spelling == Spelling.of(self.request)
        lines = _first_lines(body, self.newline)
        return self.spelling == self._spelling(
            body, lines, rows_of(lines, self.separator, FIRST_ROWS)
        )

    def parse_files(self, data: bytes, counts: Sequence[int]) -> dict[str, Any] | None:
        """The columns of files with so many lines each, if each line is sure to be a row."""
        if has_lone_return(data) or self.cut(data, final=True) != (len(data), False):
            return None
        columns = self._plain_columns(data)
        if not columns or len(next(iter(columns.values()))) != sum(counts):
            return None
        return None if self._non_rows.may_end_in_sums(columns, counts) else columns

    def to_table(self, data: Any, types: Mapping[str, Any]) -> Any:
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
                decimal_point=self.spelling.decimal or ".",
            ),
        )

    def _by_name(self, table: Any) -> dict[str, Any]:
        arrays = dict(zip(self.types, map(whole, table.columns), strict=True))
        return {name: arrays[str(i)] for name, i in self.columns.items()}

    def _is_plain(self, columns: dict[str, Any]) -> bool:
        """Whether every row is sure to be data, and to have kept its value."""
        for name, column in columns.items():
            # As floats, large integers are joined, and so are the words that Arrow takes for NaN.
            labels = self.holds[name] != "numbers" and column.type == pa.float64()
            if labels and not (np.abs(view(column)) < 2.0**53).all():
                return False
        if numbers := [x for x in columns.values() if isinstance(x, pa.NumericArray)]:
            # A header would not have parsed, and an empty row would be null in each.
            return any(not column.null_count for column in numbers)
        names = {"", *self._non_rows.names}
        return not all(
            any(
                (not word[:1].isdigit() or word in names) and folded(word) in names
                for word in column.dictionary_encode().dictionary.to_pylist()
            )
            for column in columns.values()
        )

    def _parse_with_care(self, block: Block, *, sums: bool = False) -> Chunk:
        """Set apart the records that are not rows, and read the cells of the rest as text."""
        starts, ends, fields, lines = self._records(block)
        buffers = [None, pa.py_buffer(np.append(0, ends)), pa.py_buffer(block.data)]
        texts = pa.Array.from_buffers(pa.large_binary(), len(ends), buffers)
        fields[matches(texts, r'^[\r\n]*[^"\r\n]+[\r\n]+[^\r\n]')] = _OTHER_ENDING
        fits = fields == self.width
        passed = self._non_rows.find(texts, fits, lines, block.last, sums)
        if not self.request.dialect.totals:
            fields[passed.pop(TOTALS)] = _TOTALS
        is_row, fits = ~np.any(list(passed.values()), axis=0), fields == self.width
        good, lost = is_row & fits, np.flatnonzero(is_row & ~fits)
        chunk = Chunk()
        if good.any():
            data = as_array(block.data)[np.repeat(good, ends - starts)]
            try:
                table = self.to_table(data, dict.fromkeys(self.types, _TEXT))
            except pa.ArrowInvalid:
                data.tobytes().decode()  # The likeliest cause is the encoding.
                table = ()
            if len(table) != good.sum():
                raise InputError(f"its kind of line ending changes after line {block.lines:,}")
            chunk = self._chunk(self._by_name(table), block, np.flatnonzero(good))
        chunk.lost += len(lost)
        chunk.passed_over = {
            kind: int(flags.sum()) for kind, flags in passed.items() if flags.any()
        }
        broken = [
            (int(lines[i]), self._why_broken(fields[i], texts[i].as_py()))
            for i in lost[:MOST_EXAMPLES]
        ]
        chunk.broken = [*chunk.broken, *broken]
        return chunk

    def _why_broken(self, fields: int, record: bytes) -> str:
        if fields == STRAY_QUOTE:
            return "a quote is never closed"
        if fields == _OTHER_ENDING:
            return "it holds a line ending of another kind than the file's"
        if fields == _TOTALS:
            return advised(
                "it looks like a row of totals", worded('set {totals="skip"} or {totals="keep"}')
            )
        others = "other lines have" if self.request.dialect.no_header else "the header has"
        why = f"{others} {self.width} fields, and this line {fields}"
        if fields > self.width and b'\\"' in record:
            return advised(
                why, worded("if backslashes escape its quotes, set {backslash_escapes=True}")
            )
        first = rows_of(self._non_rows.sample, self.separator, FIRST_ROWS)
        if self.width == 1 and self.separator == "," and fields == 2:
            return advised(why, worded('if that is a decimal comma, set {decimal=","}'))
        if all(len(row) == fields == self.width + 1 for row in first):
            return advised(why, worded("if each row starts with its name, set {row_names=True}"))
        return why

    def _records(self, block: Block) -> tuple[Array, Array, Array, Array]:
        """The start, end, number of fields and first line of each record."""
        ends, fields = records(block.data, ord(self.separator), self.newline)
        starts, lines = np.append(0, ends[:-1]), np.arange(len(ends))
        if len(ends) <= count_lines(block.data[:-1], self.newline):
            lines = np.searchsorted(np.flatnonzero(as_array(block.data) == self.newline), starts)
            if self.separator == "\t" and self.width > 1:  # Its writers often quote nothing.
                tabs = np.flatnonzero(as_array(block.data) == ord("\t"))
                spans = np.diff(lines, append=count_lines(block.data[:-1], self.newline) + 1)
                cells = np.diff(np.searchsorted(tabs, ends), prepend=0) + spans
                for line in lines[(spans > 1) & (cells == spans * self.width)][:1]:
                    raise InputError(
                        f"quotes join line {block.lines + 1 + line:,} and the next, which may "
                        "be rows of their own",
                        "remove those quotes, or write the log as CSV or JSON Lines",
                    )
        return starts, ends, fields, block.lines + 1 + lines

    def _chunk(self, columns: dict[str, Any], block: Block, chosen: Array | None) -> Chunk:
        def locate(row: int) -> tuple[int, dict[str, str]]:
            starts, ends, _, lines = self._records(block)
            filled = ~np.isin(as_array(block.data)[starts], list(b"\r\n"))
            rows = np.flatnonzero(filled) if chosen is None else chosen
            i = rows[min(row, len(rows) - 1)]
            record = bytes(block.data[starts[i] : ends[i]])
            cells = next(iter(rows_of([record], self.separator)), [])
            return int(lines[i]), {x: cells[j] for x, j in self.columns.items() if j < len(cells)}

        chunk = Chunk(len(next(iter(columns.values()))), locate=locate, lacking=self.lacking)
        return chunk.read(columns, self.request, self.spelling)


class DelimitedFiles:
    """Small files with the header of a `first` one."""

    def __init__(self, layout: Delimited, first: bytes) -> None:
        self._layout, self.header = layout, first[: layout.header_size]
        self.spelling, self.lacking = layout.spelling, layout.lacking
        self.counts: list[int] = []
        self._bodies: list[bytes] = []
        header = layout.header
        usual = header.lines == 1 and layout.width == len(header.names) and not layout.lacking
        self._usual = usual and self.header.endswith(b"\n")

    def add(self, data: bytes) -> bool:
        if not (self._usual and data.startswith(self.header)):
            return False
        body = data[len(self.header) :] + b"\n" * (not data.endswith(b"\n"))
        if not self._layout.is_layout_of(body):
            return False
        self._bodies.append(body)
        self.counts.append(count_lines(body, ord("\n")))
        return True

    def columns(self) -> dict[str, Any] | None:
        return self._layout.parse_files(b"".join(self._bodies), self.counts)
