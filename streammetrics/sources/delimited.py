"""CSV, TSV and their kin."""

import csv
import io
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from streammetrics.kernels.compile import Array
from streammetrics.sources.cells import CODE, THOUSANDS, Spelling, decimal_mark_of, shows_grouping
from streammetrics.sources.chunk import MOST_EXAMPLES, Block, Chunk
from streammetrics.sources.columns import is_exact, kept, matches, read_column, view, whole
from streammetrics.sources.records import (
    STRAY_QUOTE,
    as_array,
    count_lines,
    has_lone_return,
    records,
)
from streammetrics.sources.request import MOST_COLUMNS, Request, check_width, find_columns, folded

_SEPARATORS = ",\t;| "
_TOTALS = re.compile(rb'"?((grand )?totals?|sum|average|mean):?"?', re.IGNORECASE)
_QUOTED_COMMA = re.compile(rb'"[^",\r\n]++,')
_NUMBER, _INTEGER = re.compile(r"[-+.,\de ]+", re.IGNORECASE), re.compile(r"[-\d ]+")
_TITLE_LINES = 50
_SAMPLE_ROWS, _TYPED_ROWS = 1000, 20
_OTHER_ENDING = STRAY_QUOTE - 1
_TEXT = pa.string()
_LABELS = pa.dictionary(pa.int32(), _TEXT)


def _rows(lines: Iterable[bytes], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Rows, each with the number of lines up to its end."""
    text = (line.decode("utf-8-sig", "replace") for line in lines)
    reader = csv.reader(text, delimiter=separator, skipinitialspace=separator != " ")
    with suppress(csv.Error):
        for row in reader:
            yield reader.line_num, row


def _lines(text: bytes, newline: int) -> Iterator[bytes]:
    return io.BytesIO(text.replace(bytes([newline]), b"\n"))


def _find_header(lines: list[bytes], names: list[str]) -> tuple[str, int, list[str]]:
    """The separator, the number of lines up to the header's end, and the header.

    It is the line that has the most of the names, and then the most fields.
    """
    wanted, candidates, last = set(map(folded, names)), [], _TITLE_LINES
    for separator in _SEPARATORS:
        for end, row in itertools.islice(_rows(lines, separator), last):
            if separator != " ":
                check_width(len(row))
            found = len(wanted.intersection(map(folded, row[:MOST_COLUMNS])))
            rank = (found, separator != " ", -end if found else 0, len(row))
            candidates.append((rank, separator, end, row))
            if found == len(wanted):
                last = min(last, end)
                break
    if not candidates:
        raise ValueError("its first line is no header of a table")
    return max(candidates, key=lambda candidate: candidate[0])[1:]


class Delimited:
    """The layout of a table, from its first lines. `header_size` bytes come before its rows."""

    def __init__(self, head: bytes, request: Request) -> None:
        self.holds = request.holds
        self.newline = ord("\r" if b"\n" not in head and b"\r" in head else "\n")
        lines = list(itertools.islice(_lines(head, self.newline), _SAMPLE_ROWS))
        self.separator, length, self.header = _find_header(lines, request.names)
        check_width(len(self.header))
        if self.separator == " " and self.header[:1] == ["#"]:  # As numpy.savetxt writes it.
            del self.header[0]
        self.header_size = sum(map(len, lines[:length]))
        try:
            self.columns = dict(
                zip(request.names, find_columns(request.names, self.header), strict=True)
            )
        except ValueError:
            b"".join(lines[:length]).decode()  # The likelier cause is the encoding, if this fails.
            raise
        self._folded = list(map(folded, self.header))
        rows = (row for _, row in _rows(lines[length:], self.separator) if any(row))
        sample = list(itertools.islice(rows, _TYPED_ROWS))
        self.width = len(self.header)
        if sample and len(sample[0]) == self.width + 1 and not any(row[-1] for row in sample):
            self.width += 1  # Each row ends with a separator.
        elif sample and len(sample[0]) == self.width - 1 and not self.header[-1]:
            self.width -= 1
        self.spelling = Spelling(request.missing)
        if self._may_have_commas(b"".join(lines[length:])):
            self.spelling = Spelling(request.missing, *self._marks([*sample, *rows]))
        self._types = {
            str(i): self._likely_type([row[i] for row in sample if len(row) > i], name)
            for name, i in self.columns.items()
        }
        self._read_ahead: dict[tuple[int, int], Any] = {}  # By first line and number of bytes.

    def _may_have_commas(self, text: bytes) -> bool:
        """Whether the numbers in these lines may have commas, or be of a kind that can."""
        if self.separator == ",":
            return b'"' in text and bool(_QUOTED_COMMA.search(text))
        return self.separator == ";" or b"," in text

    def _marks(self, rows: list[list[str]]) -> tuple[str, bool]:
        """They settle only what 1,234 and 1.234 are; any other fraction may have either mark."""
        holds = {i: self.holds[name] for name, i in self.columns.items()}
        places = [i for i in holds if holds[i] in ("numbers", "labels")]
        columns = []
        for i in places:
            cells = dict.fromkeys(row[i].strip() for row in rows if len(row) > i)
            columns.append([x for x in cells if holds[i] == "numbers" or not CODE.fullmatch(x)])
        if mark := next(filter(None, map(decimal_mark_of, itertools.chain(*columns))), None):
            return mark, shows_grouping(itertools.chain(*columns), mark)
        dotted = [cells for cells in columns if any("." in cell for cell in cells)]
        if self.separator != ";" or not dotted:
            return "," if self.separator == ";" else ".", False
        # Semicolons suggest decimal commas. So does 950 beside 1.300, or 2,5 in any other column.
        grouped = (cells for cells in dotted if any(map(THOUSANDS.fullmatch, cells)))
        others = (x for row in rows for i, x in enumerate(row) if i not in self.columns.values())
        suggested = any(map(str.isdigit, itertools.chain(*grouped)))
        marks = map(decimal_mark_of, itertools.filterfalse(CODE.fullmatch, others))
        return "," if suggested or "," in marks else ".", False

    def _likely_type(self, cells: list[str], name: str) -> Any:
        """What Arrow should try first. A wrong guess costs time, and changes no value."""
        if self.holds[name] == "keys":
            return _LABELS
        cells = [cell for cell in cells if cell not in self.spelling.missing]
        if 2 * len(list(filter(_NUMBER.fullmatch, cells))) < len(cells):
            return _TEXT if self.holds[name] == "numbers" else _LABELS
        integers = self.holds[name] != "numbers" and all(map(_INTEGER.fullmatch, cells))
        return pa.int64() if integers else pa.float64()

    def cut(self, data: bytes, final: bool) -> tuple[int, bool]:
        """Where the last whole record ends, and whether a stray quote was seen on the way."""
        end = data.rfind(self.newline) + 1
        quote = data.rfind(b'"', 0, end)
        # A lone quote within a field leaves none open, whatever came before it.
        closed = quote > 0 and data[quote - 1] not in b'"\n' + self.separator.encode()
        if quote < 0 or (closed and not has_lone_return(data)):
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
        chunk.lost += 1
        return chunk

    def _totals_start(self, block: Block) -> int | None:
        """Where the last line starts, if a spreadsheet's word for a summary is on it alone."""
        text = bytes(block.data).rstrip()
        start = text.rfind(self.newline) + 1
        first, _, _ = text[start:].partition(self.separator.encode())
        holds = {self.holds[name] for name, i in self.columns.items() if i == 0}
        free = not holds or (holds == {"keys"} and b"total" in first.lower())  # "mean" is a key.
        named = free and _TOTALS.fullmatch(first)
        return start if named and text.find(first, 0, start) < 0 else None

    def _parse(self, block: Block) -> Chunk:
        floats = {i: pa.float64() if x == pa.int64() else x for i, x in self._types.items()}
        for types in () if block.ragged else (self._types, floats):
            with suppress(pa.ArrowInvalid):
                ahead = self._read_ahead.pop((block.lines, len(block.data)), None)
                table = ahead or self._read(block.data, types)
                columns = self._by_name(table)
                if self._is_plain(columns) and not self._swallowed_lines(block, len(table)):
                    return self._chunk(columns, block, None)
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

    def _by_name(self, table: Any) -> dict[str, Any]:
        arrays = dict(zip(self._types, map(whole, table.columns), strict=True))
        return {name: arrays[str(i)] for name, i in self.columns.items()}

    def _swallowed_lines(self, block: Block, rows: int) -> bool:
        """Whether a stray quote is why there are fewer rows than lines."""
        return rows != block.length and STRAY_QUOTE in self._records(block)[2]

    def _is_plain(self, columns: dict[str, Any]) -> bool:
        """Whether every row is sure to be data, and to have kept its value."""
        if not all(self.holds[name] == "numbers" or is_exact(x) for name, x in columns.items()):
            return False
        if numbers := [x for x in columns.values() if isinstance(x, pa.NumericArray)]:
            # A header would not have parsed, and an empty row would be null in each.
            return any(not column.null_count for column in numbers)
        names = {"", *self._folded}
        return not all(
            any(
                not word[:1].isdigit() and folded(word) in names
                for word in column.dictionary_encode().dictionary.to_pylist()
            )
            for column in columns.values()
        )

    def _parse_with_care(self, block: Block) -> Chunk:
        """Set apart the records that are not rows, and read the cells of the rest as text."""
        starts, ends, fields, lines = self._records(block)
        buffers = [None, pa.py_buffer(np.append(0, ends)), pa.py_buffer(block.data)]
        texts = pa.Array.from_buffers(pa.large_binary(), len(ends), buffers)
        fields[matches(texts, r'^[\r\n]*[^"\r\n]+[\r\n]+[^\r\n]')] = _OTHER_ENDING
        fits = fields == self.width
        is_row = ~self._passed_over(texts, fits, lines)
        good, lost = is_row & fits, np.flatnonzero(is_row & ~fits)
        chunk = Chunk()
        if good.any():
            data = as_array(block.data)[np.repeat(good, ends - starts)]
            try:
                table = self._read(data, dict.fromkeys(self._types, _TEXT))
            except pa.ArrowInvalid:
                data.tobytes().decode()  # The likeliest cause is the encoding.
                table = ()
            if len(table) != good.sum():
                raise ValueError(f"its kind of line ending changes after line {block.lines:,}")
            chunk = self._chunk(self._by_name(table), block, np.flatnonzero(good))
        chunk.lost = len(lost)
        chunk.broken = [(int(lines[i]), self._why_broken(fields[i])) for i in lost[:MOST_EXAMPLES]]
        return chunk

    def _why_broken(self, fields: int) -> str:
        if fields == STRAY_QUOTE:
            return "a quote is never closed"
        if fields == _OTHER_ENDING:
            return "it holds a line ending of another kind than the file's"
        return f"the header has {self.width} fields, and this line {fields}"

    def _passed_over(self, texts: Any, fits: Array, lines: Array) -> Array:
        """Flags for the records that are blank, are comments, or repeat the header."""
        bom, separator = r"^(\xef\xbb\xbf)?", rf"\x{ord(self.separator):02x}"
        blank = rf'[ \t\x1a\r\n{separator}]|"[ \t]*"'
        flags = matches(texts, rf"{bom}({blank})*$")
        flags |= ~fits & matches(texts, rf'{bom} *"?#(\D|$)')
        # Only a record with a word of each name can be a header.
        alike = ~flags
        for i in itertools.islice(self.columns.values(), 3):
            for word in re.findall(r"\b[a-z0-9]{1,99}\b", self._folded[i], re.ASCII)[:1]:
                alike &= matches(texts, rf"(?i)(^|[^a-z0-9]){word}([^a-z0-9]|$)")
        distinct = kept(texts, alike).dictionary_encode()
        codes, repeats = view(distinct.indices), np.zeros(len(distinct.dictionary), np.bool_)
        for code, text in enumerate(distinct.dictionary.to_pylist()):
            found = list(map(folded, self._split(text)[: MOST_COLUMNS + 1]))
            repeats[code] = found == self._folded
            if not repeats[code] and self._is_other_header(found):
                line = lines[alike][codes == code][0]
                raise ValueError(f"line {line} starts a table with other columns; split it there")
        flags[alike] = repeats[codes]
        return flags

    def _is_other_header(self, found: list[str]) -> bool:
        """Whether some cells name all wanted columns, and are not a row with those words."""
        wanted = self.columns.values()
        named = len(found) != self.width or {found[i] for i in wanted} <= {"", *self._folded}
        return named and {self._folded[i] for i in wanted} <= set(found)

    def _records(self, block: Block) -> tuple[Array, Array, Array, Array]:
        """The start, end, number of fields and first line of each record."""
        ends, fields = records(block.data, ord(self.separator), self.newline, final=True)
        starts, lines = np.append(0, ends[:-1]), np.arange(len(ends))
        if len(ends) <= count_lines(block.data[:-1], self.newline):
            lines = np.searchsorted(np.flatnonzero(as_array(block.data) == self.newline), starts)
        return starts, ends, fields, block.lines + 1 + lines

    def _split(self, record: bytes) -> list[str]:
        return next(_rows([record], self.separator), (0, []))[1]

    def _chunk(self, columns: dict[str, Any], block: Block, chosen: Array | None) -> Chunk:
        def locate(row: int) -> tuple[int, dict[str, str]]:
            starts, ends, _, lines = self._records(block)
            filled = ~np.isin(as_array(block.data)[starts], list(b"\r\n"))
            rows = np.flatnonzero(filled) if chosen is None else chosen
            i = rows[min(row, len(rows) - 1)]
            cells = self._split(bytes(block.data[starts[i] : ends[i]]))
            return int(lines[i]), {x: cells[j] for x, j in self.columns.items() if j < len(cells)}

        cells = {x: read_column(columns[x], self.spelling, self.holds[x], x) for x in columns}
        return Chunk(len(next(iter(columns.values()))), cells, locate)


def read_together(blocks: Iterable[tuple[Delimited, Block]]) -> None:
    """Read small blocks ahead in one call of Arrow's, which takes longer to start than to read one.

    Unless each of their lines is a row, each block is left to read itself.
    """
    alike = defaultdict(list)
    for layout, block in blocks:
        if not block.ragged and block.data[-1] == ord("\n"):
            key = (layout.separator, layout.width, layout.spelling, *layout._types.items())
            alike[key].append((layout, block))
    for group in (group for group in alike.values() if len(group) > 1):
        first, data = group[0][0], b"".join(block.data for _, block in group)
        # One dictionary for all would give each block the others' labels.
        types = {i: _TEXT if kind == _LABELS else kind for i, kind in first._types.items()}
        starts = [0, *itertools.accumulate(block.length for _, block in group)]
        with suppress(pa.ArrowInvalid):
            table = first._read(data, types)
            if len(table) == starts[-1] and not has_lone_return(data):
                for (layout, block), start in zip(group, starts, strict=False):
                    rows = table.slice(start, block.length)
                    layout._read_ahead[block.lines, len(block.data)] = rows
