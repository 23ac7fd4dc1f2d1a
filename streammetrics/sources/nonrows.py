"""The records of a table that are no rows: blanks, comments, repeated headers and totals."""

import itertools
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from streammetrics.batch.decoding import view
from streammetrics.errors import InputError, worded
from streammetrics.kernels.compile import Array
from streammetrics.roles import folded
from streammetrics.sources.cells import Spelling, is_number, value_of
from streammetrics.sources.chunk import Block, Chunk
from streammetrics.sources.columns import kept, matches, read_column
from streammetrics.sources.header import Header, Places, rows_of
from streammetrics.sources.request import MOST_COLUMNS, Request
from streammetrics.sources.totals import ROUNDING, as_numbers, can_be_added, ends_in_sums, sum_up

SAMPLE_LINES = 1000
TOTALS = "totals row"
_TOTAL = (
    "(grand |sub-?)?totals?|total[et]|totaal|total général|total general|gesamt(summe|ergebnis)?"
    "|summe|итого|Итого|合计|总计|合計"
)
_SUMMARY = f"{_TOTAL}|sum|average|avg|mean|overall|all"  # These may well be values.
_BLANK = b',;|" \t\r\n'
_EDGE = 1 << 16
_SHEET = 1 << 20  # The bytes of a table that are added up, in search of totals.
_COMPARED = 20  # Cells of a header.


def _in_bytes(pattern: str) -> str:
    """A pattern for text in UTF-8 that is matched byte by byte."""
    return pattern.encode().decode("ascii", "backslashreplace")


def _literal(text: str) -> str:
    return "".join(rf"\x{byte:02x}" for byte in text.encode())


class NonRows:
    """`sample` holds the first lines below the header, which show what the table's values are.

    `text` is all that was read with them.
    """

    def __init__(
        self,
        header: Header,
        places: Places,
        sample: list[bytes],
        text: memoryview,
        request: Request,
        spelling: Spelling,
    ) -> None:
        self._text, self._spelling, self._start = bytes(text[:_SHEET]), spelling, header.lines
        # A filter has no say in which lines are rows.
        columns = {name: i for name, i in places.columns.items() if name in request.with_roles}
        self._numeric = {
            name: i for name, i in columns.items() if request.holds[name] in ("numbers", "labels")
        }
        self._first_sums: dict[str, float] = {}
        self.sample, self._dialect, self._width = sample, request.dialect, places.width
        self._separator, self._mark = header.separator, _literal(header.separator)
        self._holds = {i: request.holds[name] for name, i in columns.items()}
        self.names = [] if self._dialect.no_header else list(map(folded, header.names))
        self._wanted = [self.names[i - places.row_names] for i in self._holds if self.names]
        numeric = self._wanted and all(map(is_number, self._wanted))
        self._numeric_header = header.separator.join(header.names).encode() if numeric else None
        cell = f"[^{self._mark}]*{self._mark}"
        self._summary = _in_bytes(f'(?i)({cell})? *"?({_SUMMARY}):?"? *{self._mark}').encode()

    def may_be_among(self, data: bytes | memoryview, newline: int) -> bool:
        """Whether a block that parses as rows may hold records that are none."""
        if self._numeric_header and self._numeric_header in bytes(data).replace(b'"', b""):
            return True
        if self._dialect.totals:
            return self._dialect.totals == "skip"
        first = bytes(data[:_EDGE])
        last = bytes(data[-_EDGE:]) if len(data) > _EDGE else b""
        lines = (last or first).rstrip().rsplit(bytes([newline]), 3)[-3:]
        for text in (first, last):  # To search all of a large block would slow every replay.
            if any(word[-1] in text and word in text for word in (b"otal", b"OTAL")):
                lines += [line for line in text.splitlines() if b"otal" in line.lower()]
        return any(re.match(self._summary, line) for line in lines)

    def ends_in_sums(self, block: Block, chunk: Chunk) -> bool:
        """Whether these rows end a small table with its sums. One column rules out most tables."""
        if len(self._text) == _SHEET or self._dialect.totals == "keep" or not chunk.size:
            return False
        first, likely = block.lines == self._start, chunk.filtered and block.last
        for name in () if chunk.filtered else self._numeric:
            if (numbers := as_numbers(chunk.cells[name])) is None:
                continue
            with np.errstate(all="ignore"):
                total, last = float(np.add.reduce(numbers)), float(numbers[-1])
            if first:
                self._first_sums[name] = total
            else:  # A last line without its end comes on its own. What is not known may match.
                total += self._first_sums.get(name, 2 * last - total)
            if not (block.last and abs(total - 2 * last) <= ROUNDING * abs(last)):
                return False
            likely |= abs(last) not in (0, 1)
        if not (likely and self._text.rstrip(_BLANK).endswith(bytes(block.data).rstrip(_BLANK))):
            return False
        return self._has_sums

    def may_end_in_sums(self, columns: Mapping[str, Any], counts: Sequence[int]) -> bool:
        """Whether any of some tables may, which have so many of these rows each."""
        ends = np.cumsum(sizes := np.array([count for count in counts if count], np.int64))
        likely, possible = np.zeros(len(ends), np.bool_), sizes > 2
        for name in self._numeric if self._dialect.totals != "keep" else ():
            cells = read_column(
                columns[name], self._spelling, self._holds[self._numeric[name]], name
            )
            if (numbers := as_numbers(cells)) is not None:
                with np.errstate(all="ignore"):
                    last = np.abs(numbers[ends - 1])
                    total = np.add.reduceat(numbers, ends - sizes, dtype=np.float64)
                    possible &= np.abs(total - 2.0 * numbers[ends - 1]) <= ROUNDING * last
                likely |= (last != 0) & (last != 1)
        return bool((likely & possible).any())

    @cached_property
    def _table(self) -> tuple[list[list[str]], Array]:
        """The rows of `text`, and the wanted columns that have numbers, with NaN for the rest."""
        lines = self._text.splitlines(keepends=True)[: -1 if len(self._text) == _SHEET else None]
        rows = [[x.strip() for x in row] for row in rows_of(lines, self._separator)]
        rows = [row for row in rows if len(row) == self._width and any(row)]
        values = (value_of(row[i], self._spelling) for row in rows for i in self._numeric.values())
        numbers = np.array([x if can_be_added(x) else np.nan for x in values], float).reshape(
            len(rows), len(self._numeric)
        )
        return rows, numbers[:, ~np.isnan(numbers).all(axis=0)]

    @cached_property
    def _has_sums(self) -> bool:
        rows, numbers = self._table
        if len(rows) < 3:
            return False
        hinted = any(
            (not cell or re.search(rf"(?i)\b({_SUMMARY})\b", cell))
            and all(row[i] != cell for row in rows[:-1])
            for i, cell in enumerate(rows[-1])
        )
        plain = [not self._word(row) for row in rows[:-1]]
        return any(ends_in_sums(x, hinted=hinted) for x in (numbers, numbers[[*plain, True]]))

    @staticmethod
    def _word(cells: list[str]) -> str:
        return next((x for x in cells[:2] if re.fullmatch(f"(?i)({_SUMMARY}):?", x)), "")

    @cached_property
    def _values(self) -> set[str]:
        """The words for totals whose rows, by their numbers, are none."""
        rows, numbers = self._table
        words = np.array(list(map(self._word, rows)), str)
        plain = words == ""
        found = set(words[~plain].tolist()) if numbers.size and plain.any() else set()
        return {x for x in found if not sum_up(numbers, np.flatnonzero(words == x).tolist(), plain)}

    def find(
        self, texts: Any, fits: Array, lines: Array, last: bool, sums: bool
    ) -> dict[str, Array]:
        """Flags for the records of each kind. `fits` flags those with a row's number of fields.

        With `sums`, the last row is known to hold those of the others.
        """
        start = r"^(\xef\xbb\xbf)?"
        blank = matches(texts, rf'{start}([ \t\x1a\r\n{self._mark}]|"[ \t]*")*$')
        comment = ~fits & matches(texts, rf'{start} *"?#(\D|$)')
        repeated = self._headers(texts, ~(blank | comment), lines)
        rows = fits & ~(blank | repeated)
        totals = self._totals(texts, rows, last)
        if totals.any() and not self._dialect.totals:
            for word in self._values:
                totals &= ~matches(texts, self._cell(word))
        totals[np.flatnonzero(rows)[-1:]] |= sums
        return {"blank row": blank, "comment": comment, "repeated header": repeated, TOTALS: totals}

    def _split(self, record: bytes) -> list[str]:
        return [x.strip() for row in rows_of([record], self._separator, 1) for x in row]

    def _cell(self, text: str) -> str:
        """A pattern for records with this cell."""
        return rf'(^|{self._mark}) *"?{_literal(text)}"? *({self._mark}|\r|\n|$)'

    def _headers(self, texts: Any, among: Array, lines: Array) -> Array:
        alike = among & bool(self._wanted)
        for name in self._wanted[:3]:  # Only a record with a word of each name can be a header.
            for word in re.findall(r"\b[a-z0-9]{1,99}\b", name, re.ASCII)[:1]:
                alike &= matches(texts, rf"(?i)(^|[^a-z0-9]){word}([^a-z0-9]|$)")
        distinct = kept(texts, alike).dictionary_encode()
        codes, records = view(distinct.indices), distinct.dictionary.to_pylist()
        like = np.array([self._is_like_header(self._split(x)) for x in records], np.bool_)
        if not like.any():
            return np.zeros_like(alike)
        others, repeats = among.copy(), np.zeros(len(records), np.bool_)
        others[alike] = ~like[codes]
        for code in np.flatnonzero(like):
            cells, line = self._split(records[code]), lines[alike][codes == code][0]
            repeats[code] = not self._is_row(cells, texts, others, line)
            if repeats[code] and list(map(folded, cells)) != self.names:
                raise InputError(f"line {line} starts a table with other columns", "split it there")
        alike[alike] = repeats[codes]
        return alike

    def _is_like_header(self, cells: list[str]) -> bool:
        """Whether some cells name all wanted columns. A single name must be among known ones."""
        found = list(map(folded, cells[: MOST_COLUMNS + 1]))
        words = {"", *self.names}
        if any(is_number(cell) for cell, x in zip(cells, found, strict=False) if x not in words):
            return False
        named = len(found) != self._width or {found[i] for i in self._holds} <= words
        return (named or len({*self._wanted}) > 1) and set(self._wanted) <= set(found)

    def _is_row(self, cells: list[str], texts: Any, others: Array, line: int) -> bool:
        """Whether a record like the header is a row, as it is if its cells are values in others."""
        if len(cells) != self._width:
            return False
        if self._dialect.repeated_headers:
            return self._dialect.repeated_headers == "keep"
        rows = [[x.strip() for x in row] for row in rows_of(self.sample, self._separator)]
        rows = [row for row in rows if len(row) == self._width and not self._is_like_header(row)]
        values = set(itertools.chain(*rows))
        places = list(dict.fromkeys([*self._holds, *range(self._width)]))[:_COMPARED]
        numbers = [
            i
            for i in places
            if not is_number(cells[i])
            and (
                self._holds.get(i) == "numbers"
                or 2 * sum(is_number(x[i]) for x in rows) > len(rows)
            )
        ]
        seen = {
            i: cells[i] in values or bool((matches(texts, self._cell(cells[i])) & others).any())
            for i in places
        }
        wanted = any(seen.get(i) for i in self._holds)
        if all(seen.values()) or (wanted and not {*map(folded, cells)} <= {*self.names}):
            return True
        if numbers or (rows and not wanted):
            return False
        raise InputError(
            f"line {line} may be a row or repeat the header",
            worded('say which with {repeated_headers="keep"} or {repeated_headers="skip"}'),
        )

    def _totals(self, texts: Any, among: Array, last: bool) -> Array:
        """Rows that start with a word for a total, and a `last` one that alone has such a word.

        No word counts in a column of labels or numbers, and only one for a total among keys.
        """
        flags = np.zeros_like(among)
        if self._dialect.totals == "keep" or self._width < 2:
            return flags
        if self._holds.get(0, "keys").endswith("keys"):
            flags = among & matches(texts, _in_bytes(f'(?i)^ *"?({_TOTAL}):?"? *{self._mark}'))
        for row in np.flatnonzero(among & ~flags)[-1:] if last else ():
            for i, cell in enumerate(self._split(texts[row].as_py())[:2]):
                words = _TOTAL if i in self._holds else _SUMMARY
                free = self._holds.get(i, "keys").endswith("keys")
                if free and re.fullmatch(f"(?i)({words}):?", cell):
                    flags[row] |= self._is_alone(cell, texts, row)
        return flags

    def _is_alone(self, cell: str, texts: Any, row: int) -> bool:
        """Whether there are other rows, and none that is known has this cell."""
        pattern = self._cell(cell)
        found = [line for line in self.sample if re.search(pattern.encode(), line)]
        only = not found or (len(found) == 1 and found[0].strip() == texts[row].as_py().strip())
        return only and len(self.sample) > len(found) and matches(texts, pattern).sum() == 1
