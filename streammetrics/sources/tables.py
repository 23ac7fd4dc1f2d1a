"""Tables and Spark's streams, whose folders also hold files that are no part of them."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any
from urllib.parse import unquote, urlsplit

import pyarrow as pa

from streammetrics.core.extras import needs_extra
from streammetrics.core.stores import is_url
from streammetrics.errors import InputError
from streammetrics.sources.columns import nested_column
from streammetrics.sources.files import LogFile, contents, read_ahead
from streammetrics.sources.folders import Folders, absolute, join, real
from streammetrics.sources.partitions import Partition

DELTA = "a Delta table"
_EXPORT = "export its rows as Parquet, or give sm.accumulate a frame of Spark or Polars"
_STREAMED = re.compile(r"part-\d+-[0-9a-f-]{36}")
_BATCH = re.compile(r"[0-9]+(\.compact)?")
# These leave each file's rows as they are. The last two do so until they are used.
_FEATURES = frozenset(
    {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "typeWidening", "typeWidening-preview"}
    | {"variantType", "variantType-preview", "deletionVectors", "columnMapping"}
)


def table_kind(folder: str, folders: Folders) -> str | None:
    """What kind of table the folder is the root of, if any."""
    delta, hudi, iceberg = (join(folder, x) for x in ("_delta_log", ".hoodie", "metadata"))
    folders.stat_ahead([delta, hudi, iceberg])
    with suppress(PermissionError):  # A store may deny the folders above a source.
        if folders.isdir(delta):
            return DELTA
        if folders.isdir(hudi):
            return "a Hudi table"
        if folders.isdir(iceberg) and any(".metadata.json" in x for x in folders.listdir(iceberg)):
            return "an Iceberg table"
    return None


def reaching_into(pattern: str, root: str, kind: str) -> ValueError:
    remedy = "name the table's own folder" if kind == DELTA else _EXPORT
    return ValueError(
        f"{pattern} reaches into {root}, {kind}, whose files may hold deleted rows; {remedy}"
    )


def current_files(folder: str, kind: str) -> dict[str, Partition]:
    """The real paths of the files that hold a table's rows now, each with its partition."""
    if kind != DELTA:
        raise InputError(f"{folder}: it is {kind}, whose files may hold deleted rows; {_EXPORT}")
    table, actions = _open(folder)
    used = sorted(set(table.protocol().reader_features or ()) - _FEATURES)
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        used.append("column mapping")
    if "deletion_vector" in actions.schema.names and len(actions["deletion_vector"].drop_null()):
        used.append("deletion vectors")
    if used:
        raise InputError(
            f"{folder}: this Delta table uses {' and '.join(used)}, so its files alone do not "
            f"give its rows; {_EXPORT}"
        )
    root, names = real(folder), table.metadata().partition_columns if len(actions) else []
    values = [nested_column(actions, ("partition", x)).cast(pa.string()).to_pylist() for x in names]
    files = {
        _located(path, root): tuple(zip(names, partition, strict=True))
        for path, *partition in zip(actions["path"].to_pylist(), *values, strict=True)
    }
    return dict(sorted(files.items()))


def _open(folder: str) -> tuple[Any, Any]:
    """A Delta table, and its files. deltalake reaches a store with a client of its own."""
    with needs_extra("delta"):
        deltalake = import_module("deltalake")
    plain = os.environ.get("AWS_ENDPOINT_URL", "").startswith("http:") and folder.startswith("s3")
    options = {"allow_http": "true"} if plain and is_url(folder) else None
    try:
        table = deltalake.DeltaTable(real(folder), storage_options=options)
        return table, pa.table(table.get_add_actions())
    except (deltalake.exceptions.DeltaError, OSError) as error:
        why = str(error)
        if is_url(folder):  # Its message may hold keys and signed addresses.
            status = re.search(r"\b[45]\d\d [A-Z][A-Za-z ]+", why)
            why = f"{status[0] if status else type(error).__name__}, from deltalake"
        raise InputError(f"{folder}: its Delta log cannot be read ({why})") from None


def _located(uri: str, root: str) -> str:
    """The path that a table's log means. That of a shallow clone may lie outside its `root`."""
    if uri.startswith("file:"):
        from urllib.request import url2pathname

        return url2pathname(urlsplit(uri).path)
    path = unquote(uri) if is_url(uri) else join(root, unquote(uri))
    return path if is_url(path) else os.path.normpath(path)


class Commits:
    """What Spark's structured streaming has committed, by the log in its `_spark_metadata`.

    A task that failed leaves its files behind, and the next try writes the same rows again.
    """

    def __init__(self, folders: Folders) -> None:
        self._folders, self._known = folders, dict[str, set[str] | None]()

    def lack(self, path: str) -> bool:
        """Whether a stream has written this file, and not committed it."""
        name = os.path.basename(path)
        committed = self._in(os.path.dirname(path)) if _STREAMED.match(name) else None
        return committed is not None and name not in committed

    def _in(self, folder: str) -> set[str] | None:
        if folder not in self._known:
            above, name = os.path.split(absolute(folder))
            log = join(absolute(folder), "_spark_metadata")
            has_log = False
            with suppress(PermissionError):  # A store may deny the folders above a source.
                has_log = self._folders.isdir(log)
            if has_log:
                self._known[folder] = set(self._names(log))
            else:
                self._known[folder] = self._in(above) if "=" in name else None
        return self._known[folder]

    def _names(self, log: str) -> Iterator[str]:
        """Those of the files, which are unique, and which hold wherever the folder is moved to."""
        batches = sorted(filter(_BATCH.fullmatch, self._folders.listdir(log)), key=_number)
        start = max((_number(x) for x in batches if x.endswith(".compact")), default=0)
        batches = [x for x in batches if _number(x) >= start]
        if list(map(_number, batches)) != list(range(start, start + len(batches))):
            raise InputError(f"{log}: some of its batches are missing, so rows may be too")
        paths = (join(log, name) for name in batches)
        for file in read_ahead(LogFile(x, x, status=self._folders.stat(x)) for x in paths):
            try:
                version, *lines = contents(file).splitlines()
                if version != b"v1":
                    raise ValueError(f"its version is {version[:20]!r}")
                entries = (x for x in map(json.loads, lines) if x["action"] == "add")
                yield from (unquote(x["path"].rpartition("/")[2]) for x in entries)
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise InputError(f"{file.path}: Spark's log cannot be read ({error})") from error


def _number(batch: str) -> int:
    return int(batch.removesuffix(".compact"))
