"""The separator and the header of a table, from its first lines."""

import csv
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from streammetrics.errors import InputError, advised, keyword, worded
from streammetrics.roles import folded
from streammetrics.sources.cells import is_number
from streammetrics.sources.request import (
    MOST_COLUMNS,
    Request,
    check_width,
    find_present,
    refuse_lacking,
)

FIRST_ROWS = 10
_SEPARATORS = ",\t;| "
_TITLE_LINES = 50
_NO_HEADER = worded("if it has no header, set {no_header=True} to name columns by number")


def _numbered_rows(lines: Iterable[bytes], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Rows, each with the number of lines up to its end."""
    text = (line.decode(errors="replace").removeprefix("\ufeff") for line in lines)
    reader = csv.reader(text, delimiter=separator, skipinitialspace=separator != " ")
    with suppress(csv.Error):
        for row in reader:
            yield reader.line_num, row


def rows_of(lines: Iterable[bytes], separator: str, most: int | None = None) -> list[list[str]]:
    """The first rows that are not blank."""
    rows = (row for _, row in _numbered_rows(lines, separator) if any(row))
    return list(itertools.islice(rows, most))


class Header(NamedTuple):
    """`lines` end with the header's own, and `titles` of them are text above it."""

    separator: str
    names: list[str]
    lines: int = 0
    titles: int = 0


class Places(NamedTuple):
    """The fields of a row, the place among them of each wanted column, and errors for the rest."""

    width: int
    columns: dict[str, int]
    lacking: dict[str, str]
    row_names: bool = False  # A first field, which the header does not name.


def find_header(lines: Sequence[bytes], request: Request) -> Header:
    """It is the first line with the most of the wanted names. Without one, numbers are names."""
    dialect = request.dialect
    separators = dialect.separator or _SEPARATORS
    if not dialect.separator and dialect.decimal == "," and dialect.no_header:
        separators = separators.replace(",", "")
    if dialect.no_header:
        return _numbered(lines, separators, request)
    skipped = (dialect.header_line or 1) - 1
    wanted, candidates = set(map(folded, request.names)), []
    last = 1 if dialect.header_line else _TITLE_LINES
    needed = wanted - set(map(folded, request.partition))
    for separator in separators:
        start = skipped
        for end, row in itertools.islice(_numbered_rows(lines[skipped:], separator), last):
            if separator != " ":
                check_width(len(row))
            met = wanted.intersection(map(folded, row[:MOST_COLUMNS]))
            found = len(met)
            # A title may be the name of a column, or have it among its words.
            rank = (found, separator != " ", len(row) > 1, -end if found else 0, len(row))
            candidates.append((rank, separator, row, start, skipped + end))
            start = skipped + end
            if found and needed <= met and len(row) > 1:
                last = min(last, end - 1)  # Only an earlier line can be better.
                break
    if not candidates:
        raise InputError(f"its line {skipped + 1} is no header of a table")
    _, separator, names, start, end = max(candidates, key=lambda candidate: candidate[0])
    check_width(len(names))
    if separator == " " and names[:1] == ["#"]:  # As numpy.savetxt writes it.
        del names[0]
    if len(names) == 1 and dialect.decimal == "," and not dialect.separator:
        separator = ";"
    titles = sum(bool(line.strip(b"\xef\xbb\xbf\r\n \t,;")) for line in lines[:start])
    return Header(separator, names, end, titles)


def _numbered(lines: Sequence[bytes], separators: str, request: Request) -> Header:
    """The separator is the one that splits most of the first rows alike."""
    widths = {}
    for separator in separators:
        rows = rows_of((x for x in lines if not x.startswith(b"#")), separator, FIRST_ROWS)
        for width, count in Counter(map(len, rows)).most_common(1):
            if width > 1 and 2 * count > len(rows):
                widths[separator] = width
    if len(separators) > 1 and (len(widths) > 1 or list(map(str, request.names)) == ["1"]):
        widths.pop(" ", None)  # Dates and names have spaces.
    if len(widths) > 1:
        shown = " or ".join(map(repr, widths))
        raise InputError(f"its separator may be {shown}", worded("say which with {separator=}"))
    separator, width = next(iter(widths.items()), (separators[0], 1))
    check_width(width)
    return Header(separator, [str(i + 1) for i in range(width)])


def find_places(
    header: Header,
    above: Sequence[bytes],
    below: Sequence[bytes],
    first: list[list[str]],
    request: Request,
) -> Places:
    """`above` are the lines up to the header's end, and `below` has the `first` rows."""
    names, dialect = header.names, request.dialect
    columns, lacking = find_present(request.names, names)
    unstated = not (dialect.no_header or dialect.header_line)
    own = [str(name) for name in request.names if name not in request.partition]
    numbers = [int(x) for x in own if x.isdecimal() and len(x) < 9]
    by_number = len(numbers) == len(own) and min(numbers, default=0) >= 1
    if lacking := request.unmet(lacking) if columns else lacking:
        b"".join(above).decode()  # The likelier cause is the encoding, if this fails.
        hint = unstated and (by_number or any(map(is_number, names)))
        if hint or not (columns and request.several):
            refuse_lacking({x: advised(y, _NO_HEADER) if hint else y for x, y in lacking.items()})
    rows = [row for row in first if row != names]
    if unstated and by_number and max(numbers) <= len(names):
        raise InputError(
            f"line {header.lines} may be a header or a row",
            worded("set {}, or, {}", keyword(f"header_line={header.lines}"), _NO_HEADER),
        )
    if unstated and header.titles:
        _check_titles(header, above, rows_of(below, header.separator), columns.values())
    width = len(names)
    if dialect.row_names or (rows and len(rows[0]) == width + 1):
        if dialect.row_names or _has_row_names(header, above[-1:], below, rows):
            return Places(width + 1, {name: i + 1 for name, i in columns.items()}, lacking, True)
        width += not any(row[-1] for row in rows)  # Each row ends with a separator.
    elif rows and len(rows[0]) == width - 1 and not names[-1]:
        width -= 1
    return Places(width, columns, lacking)


def _check_titles(
    header: Header, above: Sequence[bytes], rows: list[list[str]], places: Iterable[int]
) -> None:
    """Refuse to take for a title a line whose wanted cells are numbers, or values from below."""
    values = {i: {row[i] for row in rows if len(row) > i} - {""} for i in places}
    for line, row in _numbered_rows(above, header.separator):
        fits = line < header.lines and len(row) == len(header.names) and row != header.names
        if fits and all(is_number(row[i]) or row[i] in values[i] for i in values):
            raise InputError(
                f"line {line} looks like a row, but the header is on line {header.lines}",
                worded(
                    "move it, or set {} to pass over all above it",
                    keyword(f"header_line={header.lines}"),
                ),
            )


def _has_row_names(
    header: Header, written: Sequence[bytes], below: Sequence[bytes], rows: list[list[str]]
) -> bool:
    """Whether this is R's way: quoted names, and each row led by its own number, in quotes."""
    numbers = {row[0] for row in rows if row[0].isdecimal()}
    quoted = bool(written) and all(line.startswith(b'"') for line in (*written, below[0]))
    bare = header.separator == " " or below[0].count(b'"') < 2 * len(rows[0])
    return quoted and bare and len(numbers) == len(rows)
