"""Parquet and Arrow files."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import pyarrow as pa

from streammetrics.sources.cells import Spelling, nested_column, read_column
from streammetrics.sources.chunk import Chunk, Mark
from streammetrics.sources.files import Stream
from streammetrics.sources.request import Request, find_columns

_PARQUET, _ARROW_FILE, _ARROW_STREAM = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
MAGIC = (_PARQUET, _ARROW_FILE, _ARROW_STREAM)
_CELLS = 1 << 20

Path = tuple[str, ...]


def field_paths(fields: Iterable[Any], parents: Path = ()) -> Iterator[Path]:
    """The columns of an Arrow schema, with each struct as its fields."""
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from field_paths(field.type, (*parents, field.name))
        else:
            yield (*parents, field.name)


def _find(schema: Any, request: Request) -> dict[str, Path]:
    paths = list(field_paths(schema))
    positions = find_columns(request.names, [".".join(path) for path in paths])
    return {name: paths[i] for name, i in zip(request.names, positions, strict=True)}


def read_columnar(stream: Stream, path: str, request: Request, mark: Mark) -> Iterator[Chunk]:
    """The rows after `mark`."""
    with ExitStack() as stack:
        if stream.compressed or not stream.regular or path == "-":
            spool = stack.enter_context(tempfile.NamedTemporaryFile())  # The index comes last.
            while (data := stream.read_bytes()) != b"":
                spool.write(data or b"")
            spool.flush()
            path = spool.name
        file = stack.enter_context(pa.OSFile(path))
        read = _parquet if stream.start.startswith(_PARQUET) else _arrow
        try:
            for start, share, batch, paths in read(file, request, mark.offset):
                done = max(0, mark.offset - start)
                if done < len(batch):
                    chunk = _chunk(batch.slice(done), paths, request, start + done)
                    chunk.mark = mark._replace(offset=start + len(batch))
                    chunk.progress = int(share * stream.stat[1])
                    yield chunk
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"it is cut off or damaged ({error})") from error


def _chunk(batch: Any, paths: dict[str, Path], request: Request, before: int) -> Chunk:
    columns = {name: nested_column(batch, path) for name, path in paths.items()}
    cells = {
        name: read_column(column, Spelling(request.missing), request, name)
        for name, column in columns.items()
    }
    return Chunk(len(batch), cells, partial(_locate, columns, before), unit="row")


def _locate(columns: dict[str, Any], before: int, row: int) -> tuple[int, dict[str, Any]]:
    return before + row + 1, {name: column[row].as_py() for name, column in columns.items()}


Batches = Iterator[tuple[int, float, Any, dict[str, Path]]]
"""For each batch: the rows before it, the share of the file read, itself, and its columns."""


def _parquet(file: Any, request: Request, skipped: int) -> Batches:
    import pyarrow.parquet as pq

    reader = pq.ParquetFile(
        file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
    )
    paths, metadata = _find(reader.schema_arrow, request), reader.metadata
    names = list(dict.fromkeys(".".join(path) for path in paths.values()))
    first = start = 0
    while first < metadata.num_row_groups and start + metadata.row_group(first).num_rows <= skipped:
        first, start = first + 1, start + metadata.row_group(first).num_rows
    if first == metadata.num_row_groups:
        return
    group, prefixes = metadata.row_group(first), tuple(f"{name}." for name in names)
    leaves = map(group.column, range(group.num_columns))
    cells = sum(x.num_values for x in leaves if f"{x.path_in_schema}.".startswith(prefixes))
    rows = max(1, _CELLS * group.num_rows // max(1, cells))
    for batch in reader.iter_batches(rows, range(first, metadata.num_row_groups), names):
        yield start, (start + len(batch)) / metadata.num_rows, batch, paths
        start += len(batch)


def _arrow(file: Any, request: Request, skipped: int) -> Batches:
    indexed = file.read(len(_ARROW_FILE)) == _ARROW_FILE
    file.seek(0)
    open_file = pa.ipc.open_file if indexed else pa.ipc.open_stream
    schema = open_file(file).schema
    paths = _find(schema, request)
    fields = sorted({schema.get_field_index(path[0]) for path in paths.values()})
    file.seek(0)
    reader = open_file(file, options=pa.ipc.IpcReadOptions(included_fields=fields))
    start, count = 0, reader.num_record_batches if indexed else 0
    for i, batch in enumerate(map(reader.get_batch, range(count)) if indexed else reader):
        batch.validate(full=True)
        for first in range(0, len(batch), _CELLS):
            share = (i + 1) / count if indexed else file.tell() / file.size()
            yield start + first, share, batch.slice(first, _CELLS), paths
        start += len(batch)
