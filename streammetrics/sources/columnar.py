"""Parquet and Arrow files."""

import itertools
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streammetrics.errors import InputError
from streammetrics.sources.cells import Spelling
from streammetrics.sources.chunk import Chunk, Mark, Task
from streammetrics.sources.columns import nested_column
from streammetrics.sources.files import SMALL, WHOLE, Stream
from streammetrics.sources.filters import Filter
from streammetrics.sources.remote import PIECE, ObjectFile
from streammetrics.sources.request import FieldPath, Request, find_fields, refuse_lacking

_PARQUET, _ARROW_FILE, _ARROW_STREAM = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
MAGIC = (_PARQUET, _ARROW_FILE, _ARROW_STREAM)
MOST_VALUES = 1 << 24  # In a row.
MOST_UNPACKED, MOST_RATIO = 1 << 30, 200  # Compressed files are refused past both.
_CELLS, _BYTES = 1 << 20, 1 << 25  # Of a batch.
_FEW_CELLS = 1 << 14
_OPTIONS = {
    "pre_buffer": False,
    "page_checksum_verification": True,
    "coerce_int96_timestamp_unit": "us",  # Nanoseconds reach only to the year 2262.
}
_FRAME = 12  # Parquet's two marks, and the length of its index.
_SEAM = re.compile(rb"PAR1(?=PAR1)")
_JOINED = "it is several files joined into one; pass them one by one"


def _fields(fields: Iterable[Any], parents: FieldPath = ()) -> Iterator[FieldPath]:
    """The columns of an Arrow schema, with each struct as its fields."""
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _fields(field.type, (*parents, field.name))
        else:
            yield (*parents, field.name)


def is_divisible(stream: Stream) -> bool:
    """Whether it has row groups that can be read alone."""
    return stream.start.startswith(_PARQUET) and not stream.compressed


def read_columnar(
    stream: Stream, path: str, request: Request, mark: Mark, part: tuple[int, int] = WHOLE
) -> Iterator[Task]:
    """The rows after `mark`. See `LogFile` for `part`."""
    with ExitStack() as stack:
        is_parquet = stream.start.startswith(_PARQUET)
        remote = stream.remote if is_divisible(stream) else None
        if stream.compressed or not stream.regular or path == "-" or (stream.remote and not remote):
            folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            path = _spool(stream, Path(folder, "unpacked"))
        file = pa.PythonFile(remote, "r") if remote else stack.enter_context(pa.OSFile(path))
        read = (
            partial(_parquet, remote=remote, part=part if is_divisible(stream) else WHOLE)
            if is_parquet
            else _arrow
        )
        try:
            for start, size, share, columns, lacking in read(file, path, request, mark.offset):
                if columns is None:
                    yield partial(Chunk, filtered=True, lacking=lacking)
                elif (done := max(0, mark.offset - start)) < size:
                    rest = {name: column.slice(done) for name, column in columns.items()}
                    end, progress = mark._replace(offset=start + size), int(share * stream.stat[1])
                    yield partial(_chunk, size - done, rest, lacking, request, end, progress)
        except MemoryError:
            raise
        except (pa.ArrowException, UnicodeError) as error:
            raise OSError(error) from error


def read_batches(reader: Any, request: Request) -> Iterator[Task]:
    """The rows of a reader of Arrow's batches."""
    (paths, lacking), end = _find(request, reader.schema), Mark(())
    for batch in reader:
        end = end._replace(offset=end.offset + len(batch))
        yield partial(_chunk, len(batch), _columns(batch, paths), lacking, request, end, 0)


def _spool(stream: Stream, path: Path) -> str:
    """A path to the unpacked bytes, which are needed whole since their index comes last."""
    most = max(MOST_UNPACKED, MOST_RATIO * stream.stat[1])
    with path.open("wb") as spool:  # Windows lets no one else open it until it is closed.
        while (data := stream.read_bytes()) != b"":
            spool.write(data or b"")
            if stream.compressed and spool.tell() > most:
                raise InputError(f"it unpacks to over {most >> 20:,} MiB; unpack it first")
    return str(path)


def _find(request: Request, schema: Any) -> tuple[dict[str, FieldPath], dict[str, str]]:
    paths, lacking = find_fields(request.names, _fields(schema))
    lacking = request.unmet(lacking)
    if not request.several:
        refuse_lacking(lacking)
    return paths, lacking


def _columns(batch: Any, paths: dict[str, FieldPath]) -> dict[str, Any]:
    return {name: nested_column(batch, path) for name, path in paths.items()}


def _chunk(
    size: int,
    columns: dict[str, Any],
    lacking: dict[str, str],
    request: Request,
    end: Mark,
    progress: int,
) -> Chunk:
    def locate(row: int) -> tuple[int, dict[str, Any]]:
        return end.offset - size + row + 1, {x: _shown(columns[x][row]) for x in columns}

    chunk = Chunk(size, locate=locate, lacking=lacking, unit="row", mark=end, progress=progress)
    chunk.weight = sum(column.get_total_buffer_size() for column in columns.values())
    return chunk.read(columns, request, Spelling.of(request))


def _shown(cell: Any) -> Any:
    try:
        return cell.as_py()
    except (OverflowError, ValueError):  # A time that Python's types cannot hold.
        return cell.type


def _refuse_joined(data: Any) -> None:
    """The last file's index may fit the first one's data well enough to be read without an error.

    Any files before the last lie in `data`, as many first bytes as that index leaves over.
    """
    import pyarrow.parquet as pq

    for seam in _SEAM.finditer(data):
        with suppress(pa.ArrowException, OSError):  # These bytes may be in a cell.
            pq.read_metadata(pa.BufferReader(data[: seam.end()]))
            raise InputError(_JOINED)


def _offsets(groups: Iterable[Any], leaves: list[int]) -> Iterator[int]:
    """One in each piece of these columns, which are read side by side in each row group."""
    for group in groups:
        found = []
        for column in map(group.column, leaves):
            start = column.dictionary_page_offset or column.data_page_offset
            size = max(1, column.total_compressed_size)
            found += [(i / size, start + i) for i in (*range(0, size, PIECE), size - 1)]
        yield from (offset for _, offset in sorted(found))


def _may_pass(test: Filter, group: Any, leaf: int | None) -> bool:
    """Whether any row of a row group may pass, by the statistics of a column, if it has that."""
    if leaf is None:
        return test.may_pass(None, True)
    column = group.column(leaf)
    if not (known := column.statistics) or column.physical_type == "INT96":
        return True
    if known.has_null_count and known.null_count == group.num_rows:
        return test.may_pass(None, True)
    try:
        low, high = known.min, known.max
    except (ValueError, OverflowError):  # Python's types cannot hold them.
        return True
    kind: Any = np.float32 if column.physical_type == "FLOAT" else None
    kind = np.uint64 if isinstance(high, int) and high >> 63 > 0 else kind  # Or they become floats.
    bounds = np.array([low, high], kind if isinstance(low, int | float) else object)
    return low is None or test.may_pass(bounds, known.null_count != 0)


def _schema_of(metadata: Any) -> Any:
    """`metadata.schema` makes a cycle, which keeps each file's index until garbage is collected."""
    import pyarrow.parquet as pq

    return pq.ParquetSchema(metadata)


class _Wanted(NamedTuple):
    """Where the wanted columns are in a Parquet file. `tests` has each filter with its leaf."""

    paths: dict[str, FieldPath]
    lacking: dict[str, str]
    leaves: list[int]
    moments: list[str]  # Those of type INT96, which Spark writes in UTC.
    tests: list[tuple[Filter, int | None]]

    @classmethod
    def of(cls, reader: Any, request: Request) -> "_Wanted":
        paths, lacking = _find(request, reader.schema_arrow)
        fields, wanted = list(map(tuple, reader.column_paths)), set(paths.values())
        leaves = [
            i
            for i, leaf in enumerate(fields)
            if any(leaf[:depth] in wanted for depth in range(1, len(leaf) + 1))
        ]
        schema = _schema_of(reader.metadata)
        int96 = {fields[i] for i in leaves if schema.column(i).physical_type == "INT96"}
        places: dict[FieldPath | None, int | None] = {fields[i]: i for i in leaves}
        places[None] = None
        tests = [
            (test, places[paths.get(test.name)])
            for test in request.where
            if test.name not in request.partition and paths.get(test.name) in places
        ]
        return cls(paths, lacking, leaves, [x for x in paths if paths[x] in int96], tests)

    def may_pass(self, group: Any) -> bool:
        return all(_may_pass(test, group, leaf) for test, leaf in self.tests)

    def columns(self, rows: Any) -> dict[str, Any]:
        rows.validate(full=True)
        columns = _columns(rows, self.paths)
        return columns | {x: columns[x].cast(pa.timestamp("us", "UTC")) for x in self.moments}


class ParquetFiles:
    """Small files with the schema of a `first` one."""

    def __init__(self, first: bytes, request: Request) -> None:
        import pyarrow.parquet as pq

        self._reader, self._coded = pq.ParquetReader, list[int]()
        reader = self._open(first)
        self._wanted, self._schema = _Wanted.of(reader, request), _schema_of(reader.metadata)
        kinds = {i: self._schema.column(i).physical_type for i in self._wanted.leaves}
        self._coded = [i for i, kind in kinds.items() if kind == "BYTE_ARRAY"]
        self.spelling, self.lacking = Spelling.of(request), self._wanted.lacking
        self.header = None
        self.counts: list[int] = []
        self._tables: list[Any] = []

    def _open(self, data: bytes) -> Any:
        reader = self._reader()
        reader.open(pa.BufferReader(data), read_dictionary=self._coded or None, **_OPTIONS)
        return reader

    def add(self, data: bytes) -> bool:
        if not (data.startswith(_PARQUET) and self._wanted.leaves) or 2 * _PARQUET in data:
            return False
        reader, leaves = self._open(data), self._wanted.leaves
        if not _schema_of(metadata := reader.metadata).equals(self._schema):
            return False
        groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
        cells = sum(group.column(i).num_values for group in groups for i in leaves)
        # A few bytes can stand for very many rows.
        most = max(2 * len(data), _FEW_CELLS)
        if cells > most or sum(group.total_byte_size for group in groups) > 16 * most:
            return False
        if self._wanted.tests and not any(map(self._wanted.may_pass, groups)):
            self.counts.append(0)
            return True
        table = reader.read_all(leaves, use_threads=False)
        if len(table) != metadata.num_rows or len(table) != sum(x.num_rows for x in groups):
            return False
        self._tables.append(table)
        self.counts.append(len(table))
        return True

    def columns(self) -> dict[str, Any] | None:
        return self._wanted.columns(pa.concat_tables(self._tables)) if self._tables else {}


Batches = Iterator[tuple[int, int, float, dict[str, Any] | None, dict[str, str]]]
"""For each batch: the rows before it and in it, the share of the file read, its columns, and those
lacking. Rows that a filter has ruled out unread have no columns."""


def _parquet(
    file: Any,
    path: str,
    request: Request,
    skipped: int,
    remote: ObjectFile | None,
    part: tuple[int, int],
) -> Batches:
    import pyarrow.parquet as pq

    if remote:
        remote.expect(())
    open_file = partial(pq.ParquetFile, file, buffer_size=1 << 20, **_OPTIONS)
    plain = open_file()
    metadata, wanted = plain.metadata, _Wanted.of(plain.reader, request)
    leaves, lacking = wanted.leaves, wanted.lacking
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    starts = [0, *itertools.accumulate(group.num_rows for group in groups)]
    if starts[-1] != metadata.num_rows or starts != sorted(starts):
        raise OSError("its counts of rows disagree")
    spare = file.size() - metadata.serialized_size - _FRAME
    for group in groups[-1:]:
        last = group.column(group.num_columns - 1)
        start = last.dictionary_page_offset or last.data_page_offset
        spare -= start - len(_PARQUET) + last.total_compressed_size
    if spare > 0:
        with nullcontext(file) if remote else pa.memory_map(path) as mapped:
            mapped.seek(0)
            _refuse_joined(mapped.read_buffer(spare + len(_PARQUET)))
    threads = file.size() >= SMALL
    left = [i for i, group in enumerate(groups) if group.num_rows and starts[i + 1] > skipped]
    left = [i for i in left if starts[i] * part[1] // starts[-1] == part[0]]
    unpruned = [i for i in left if wanted.may_pass(groups[i])]
    if len(unpruned) < len(left):
        yield 0, 0, 0, None, lacking
    left = unpruned
    if remote:
        remote.expect(_offsets((groups[i] for i in left), leaves))
    # A run is of neighbours, so that its rows can be numbered.
    runs = itertools.groupby(
        enumerate(left), lambda x: (x[1] - x[0], *_batching(groups[x[1]], leaves))
    )
    for (_, rows, coded), run in runs:
        run_groups = [i for _, i in run]
        start = starts[run_groups[0]]
        reader = open_file(metadata=metadata, read_dictionary=coded) if coded else plain
        for batch in reader.reader.iter_batches(rows, run_groups, leaves, use_threads=threads):
            columns = wanted.columns(batch)
            yield start, len(batch), (start + len(batch)) / metadata.num_rows, columns, lacking
            start += len(batch)
        if start != starts[run_groups[-1] + 1]:
            raise OSError("it holds other rows than its index counts")


def _batching(group: Any, leaves: list[int]) -> tuple[int, list[int]]:
    """The rows of a batch, and the columns of text that can stay as codes into a dictionary."""
    columns = list(map(group.column, leaves))
    cells = sum(column.num_values for column in columns)
    if cells > MOST_VALUES * group.num_rows:
        raise InputError(f"it has over {MOST_VALUES:,} values in a row")
    size = sum(column.total_uncompressed_size for column in columns)
    rows = int(group.num_rows / max(cells / _CELLS, size / _BYTES, group.num_rows / _CELLS))
    coded = [
        i
        for i, column in zip(leaves, columns, strict=True)
        if column.physical_type == "BYTE_ARRAY"
        and column.has_dictionary_page
        and column.total_uncompressed_size < _BYTES
    ]
    return 1 << max(1, rows).bit_length() - 1, coded


def _arrow(file: Any, path: str, request: Request, skipped: int) -> Batches:
    indexed = file.read(len(_ARROW_FILE)) == _ARROW_FILE
    file.seek(0)
    open_file = pa.ipc.open_file if indexed else pa.ipc.open_stream
    schema = open_file(file).schema
    paths, lacking = _find(request, schema)
    tops = {path[0] for path in paths.values()}
    fields = [i for i, name in enumerate(schema.names) if name in tops]
    if len(fields) > len(tops):
        raise InputError("two of its columns have the same name", "rename one")
    file.seek(0)
    reader = open_file(file, options=pa.ipc.IpcReadOptions(included_fields=fields))
    start, count = 0, reader.num_record_batches if indexed else 0
    if indexed:
        _check_index(path, count)
    for i, batch in enumerate(map(reader.get_batch, range(count)) if indexed else reader):
        batch.validate(full=True)
        items = sum(len(x.values) for x in batch.columns if hasattr(x.type, "value_field"))
        size = max(1, items, batch.get_total_buffer_size())  # A flag takes a byte once it is read.
        rows = max(1, min(_CELLS, _BYTES * len(batch) // size))
        for first in range(0, len(batch), rows):
            share = (i + 1) / count if indexed else file.tell() / file.size()
            part = batch.slice(first, rows)
            yield start + first, len(part), share, _columns(part, paths), lacking
        start += len(batch)
    if not indexed and file.tell() < file.size():
        raise InputError(_JOINED)
    if not indexed and file.read_at(8, file.size() - 8) != _ARROW_STREAM + bytes(4):
        raise OSError("the mark that ends a stream is missing")


def _check_index(path: str, listed: int) -> None:
    """Walk the stream within an Arrow file, where it has one, for batches that are not listed."""
    with pa.memory_map(path) as file, suppress(pa.ArrowException, OSError):
        file.seek(max(0, file.read(1 << 20).find(_ARROW_STREAM)))
        messages = pa.ipc.MessageReader.open_stream(file)
        held = sum(message.type == "record batch" for message in messages)
        if re.search(2 * _ARROW_FILE, file.read_buffer()):
            raise InputError(_JOINED)
        if held > listed:
            raise InputError(f"it is damaged: it holds {held} batches, and lists {listed}")
