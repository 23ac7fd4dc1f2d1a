"""Delta, Iceberg and Hudi tables, whose folders also hold files that are no longer part of them."""

import os
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

import pyarrow as pa

from streammetrics.core.extras import needs_extra
from streammetrics.errors import InputError
from streammetrics.sources.folders import Folders, join

DELTA = "a Delta table"
_EXPORT = "export its rows as Parquet, or give sm.accumulate a frame of Spark or Polars"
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


def current_files(folder: str, kind: str) -> Sequence[str]:
    """The real paths of the files that hold a table's rows now."""
    if kind != DELTA:
        raise InputError(f"{folder}: it is {kind}, whose files may hold deleted rows; {_EXPORT}")
    with needs_extra("delta"):
        deltalake = import_module("deltalake")
    try:
        table = deltalake.DeltaTable(os.path.realpath(folder))
        actions, paths = pa.table(table.get_add_actions()), table.file_uris()
    except deltalake.exceptions.DeltaError as error:
        raise InputError(f"{folder}: its Delta log cannot be read ({error})") from error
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
    return sorted(map(os.path.normpath, paths))
