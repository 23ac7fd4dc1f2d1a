"""Files that are one JSON document, which is read whole."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from streammetrics.errors import InputError, worded
from streammetrics.roles import folded
from streammetrics.sources.cells import Spelling
from streammetrics.sources.chunk import Block, Chunk
from streammetrics.sources.jsonlines import FILLED_LINE, JsonLines
from streammetrics.sources.objects import BOM, column_of, find_paths, load, load_object
from streammetrics.sources.records import count_lines
from streammetrics.sources.request import FieldPath, Request, field_of, find_present

LARGEST = 64 << 20
JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*(\]\s*)?$|(\[\s*)?\{\s*("|\}|$))')
_CUT_LINES = re.compile(rb'.{0,4096}?\n\{"[^\n]*\}\r?\n\{"', re.DOTALL)
_BELOW_TEXT = re.compile(rb'((//|#|```).*\n\s*){1,50}+(\[\s*)?\{\s*\n\s*"')
_DEEPEST_TABLE = 4
_MOST_KEYS = 1 << 14  # An object with more has rows for keys, and not columns or tables.
_TO_LINES = "write one object on each line (jq -c '.[]')"


def json_layout(head: bytes, request: Request, path: str) -> "JsonLines | Document | None":
    """The layout of a file that starts with `head`, if it is JSON."""
    stated = request.dialect.json_layout
    if _BELOW_TEXT.match(head):
        raise InputError("it has a comment or a code fence above its JSON", "remove that")
    if not (JSON_START.match(head) and (b"{" in head or b"]" in head)):
        return JsonLines(head, request) if b"{" in head and _CUT_LINES.match(head) else None
    whole = stated == "document" if stated else _is_document(head, request, path)
    return Document(request) if whole else JsonLines(head, request)


def _is_document(head: bytes, request: Request, path: str) -> bool:
    lines = [x[0] for x in itertools.islice(FILLED_LINE.finditer(head.removeprefix(BOM)), 3)]
    suffixes = set(PurePath(path.lower()).suffixes)
    if lines[0].startswith(b"["):
        return True
    if suffixes & {".jsonl", ".ndjson"} or b"}\r{" in lines[0]:
        return False
    if (record := load_object(lines[0])) is None:  # It goes on, or else it is a damaged line.
        return not (lines[1:] and load_object(lines[1])) or any(x[:1] in b"]}," for x in lines[2:])
    if lines[1:]:
        return False
    as_row = len(find_paths(request.names, [record])[0])
    if not (tables := _best_tables(record, request.names)):
        return not as_row and ".json" in suffixes  # It is better at suggesting names.
    as_table = len(tables[0].paths)
    if as_row == as_table and ".json" not in suffixes:
        raise InputError(
            "its one object may be a row or a table",
            worded('say which with {json_layout="lines"} or {json_layout="document"}'),
        )
    return as_table >= as_row


class _Table(NamedTuple):
    """Records within a document, the keys that lead to them, and their wanted fields."""

    place: FieldPath
    records: list[Any]
    paths: dict[str, FieldPath]
    even: bool


def _readings(node: Any, names: Sequence[str]) -> Iterator[tuple[list[Any], bool]]:
    """The records that a part of a document may stand for, and whether its columns are even."""
    if isinstance(node, list):
        yield node, True
        return
    header, rows = node.get("columns"), node.get("data")
    if isinstance(header, list) and isinstance(rows, list):  # pandas' orient="split".
        rows = [row if isinstance(row, list) else [] for row in rows]
        records = [dict(zip(map(str, header), row, strict=False)) for row in rows]
        yield records, all(len(row) == len(header) for row in rows)
    if all(isinstance(x, dict) and len(x) <= _MOST_KEYS for x in node.values()):
        yield list(node.values()), True  # Records by their ids.
    if len(node) > _MOST_KEYS:
        return
    tops = {folded(x) for name in map(str, names) for x in (name, name.partition(".")[0])}
    wanted = {key: column for key, column in node.items() if folded(key) in tops}
    if lists := {key: x for key, x in wanted.items() if isinstance(x, list)}:
        rows = list(itertools.zip_longest(*lists.values()))
        even = all(len(column) == len(rows) for column in lists.values())
        yield [dict(zip(lists, row, strict=True)) for row in rows], even
    if maps := {key: x for key, x in wanted.items() if isinstance(x, dict)}:  # pandas' default.
        index = dict.fromkeys(itertools.chain(*maps.values()))
        yield [{key: column.get(row) for key, column in maps.items()} for row in index], True


def _tables(node: Any, names: Sequence[str], place: FieldPath = ()) -> Iterator[_Table]:
    """A name may start with the keys that lead to its table."""
    prefix = "".join(f"{key}." for key in place)
    inner = {name: str(name).removeprefix(prefix) for name in names}
    for records, even in _readings(node, list(inner.values())):
        paths, _ = find_paths(list(inner.values()), records)
        found = {name: paths[x] for name, x in inner.items() if x in paths}
        yield _Table(place, records, found, even)
    if isinstance(node, dict) and len(place) < _DEEPEST_TABLE and len(node) <= _MOST_KEYS:
        for key, value in node.items():
            if value and isinstance(value, list | dict):
                yield from _tables(value, names, (*place, key))


def _best_tables(document: Any, names: Sequence[str]) -> list[_Table]:
    """Those with the most of the names, the innermost first."""
    tables = [table for table in _tables(document, names) if table.paths]
    most = max((len(table.paths) for table in tables), default=0)
    return sorted((x for x in tables if len(x.paths) == most), key=lambda x: -len(x.place))


def _table_of(document: Any, names: Sequence[str]) -> _Table:
    tables = _best_tables(document, names)
    # What holds a table by name can also be read as records by their ids, or as a column of them.
    inner = {x.place: x for x in tables if not any(_holds(x, other) for other in tables)}
    if len(inner) > 1:
        one, other = (".".join(place) for place in list(inner)[:2])
        raise InputError(
            f"both {one!r} and {other!r} hold these columns",
            f"name them with their table, as in {f'{one}.{names[0]}'!r}",
        )
    records = document if isinstance(document, list) else [document]
    row = _Table((), records, find_paths(names, records)[0], True)
    table = next(iter(inner.values()), None)
    if table is None and not row.paths:  # The longest list has the names worth suggesting.
        return max([row, *_tables(document, names)], key=lambda x: len(x.records))
    if table is None or len(row.paths) > len(table.paths):
        return row
    if not table.even:
        raise InputError(
            "its columns differ in length", worded('if it is one row, set {json_layout="lines"}')
        )
    return table


def _lacking(document: Any, table: _Table, names: Sequence[str]) -> dict[str, str]:
    """The errors for the names that a table does not have, which suggest keys that there are."""
    absent = [name for name in names if name not in table.paths]
    objects = (x for x in (*table.records[:1], document) if isinstance(x, dict))
    keys = (key for x in objects for key in itertools.islice(x, _MOST_KEYS))
    known = [key for key in keys if folded(key) not in map(folded, absent)] if absent else []
    return find_present(absent, known)[1]


def _holds(outer: _Table, inner: _Table) -> bool:
    return len(outer.place) < len(inner.place) and inner.place[: len(outer.place)] == outer.place


class Document:
    """A layout with one block, which is the whole file."""

    header_size, newline = 0, ord("\n")

    def __init__(self, request: Request) -> None:
        self.request = request
        self._loaded: list[Any] = []

    def cut(self, data: bytes, final: bool) -> tuple[int, bool]:
        """A file that is followed has no end, so the document's own end counts too."""
        if len(data) > LARGEST:
            raise InputError(f"a JSON document may have at most {LARGEST >> 20} MiB; {_TO_LINES}")
        if data.isspace() or not data:
            return len(data), False
        if final or data[-99:].rstrip().endswith((b"]", b"}")):
            try:
                self._loaded.append(load(data))
                return len(data), False
            except (ValueError, RecursionError) as error:
                if final:
                    raise InputError(
                        f"it is not one whole JSON document ({error})",
                        worded('if it has an object on each line, set {json_layout="lines"}'),
                    ) from error
        return 0, False

    def parse(self, block: Block) -> Chunk:
        if not FILLED_LINE.search(block.data):
            return Chunk()
        table = _table_of(document := self._loaded.pop(0), self.request.names)
        values = {
            x: [field_of(row, path) for row in table.records] for x, path in table.paths.items()
        }

        def locate(row: int) -> tuple[int, dict[str, Any]]:
            return row + 1, {name: column[row] for name, column in values.items()}

        lacking = _lacking(document, table, self.request.names)
        columns = {name: column_of(x, name, self.request) for name, x in values.items()}
        chunk = Chunk(len(table.records), locate=locate, lacking=lacking, unit="row")
        return chunk.read(columns, self.request, Spelling.of(self.request))


class JsonLinesFiles:
    """Small files with the fields of a first one, none of which is a document."""

    def __init__(self, layout: JsonLines) -> None:
        self._layout, self.spelling = layout, Spelling.of(layout.request)
        self.lacking = layout.request.unmet(layout.lacking)
        self.header = b""
        self.counts: list[int] = []
        self._texts: list[bytes] = []

    def add(self, data: bytes) -> bool:
        if self.lacking or not data.startswith(b'{"'):
            return False
        data += b"\n" * (not data.endswith(b"\n"))
        count = count_lines(data, ord("\n"))
        if count == 1 and _is_document(data, self._layout.request, ""):
            return False
        self._texts.append(data)
        self.counts.append(count)
        return True

    def columns(self) -> dict[str, Any] | None:
        return self._layout.parse_files(b"".join(self._texts), self.counts)
