"""The saved format: a tree of JSON values and numeric arrays, versioned and checksummed."""

import hashlib
import json
import math
import os
import struct
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from streammetrics.core import stores

VERSION = 1
_MAGIC = b"\x89SMETRIC"
_PREFIX = struct.Struct("<8sIQ")  # The magic, the version and the length of the JSON text.
_MOST_UNSEEN = 4 << 20  # Bytes that are fetched before their start is checked.
_CHECKSUM = hashlib.sha256().digest_size
_DTYPES = {"i": np.dtype("<i8"), "f": np.dtype("<f8")}


def encode(tree: Any) -> bytes:
    arrays: list[Any] = []

    def describe(array: Any) -> dict[str, Any]:
        arrays.append(np.ascontiguousarray(array, _DTYPES[array.dtype.kind]).reshape(-1))
        return {"$array": [array.dtype.kind, *array.shape]}

    text = json.dumps(tree, default=describe, separators=(",", ":")).encode()
    pieces = [_PREFIX.pack(_MAGIC, VERSION, len(text)), text, *arrays]
    checksum = hashlib.sha256()
    for piece in pieces:
        checksum.update(piece)
    return b"".join([*pieces, checksum.digest()])


def check_start(start: bytes | memoryview) -> None:
    """Refuse what does not begin as saved state of a known version."""
    if len(start) < _PREFIX.size or start[: len(_MAGIC)] != _MAGIC:
        raise ValueError("this is not saved streammetrics state, or it is cut off at its start")
    version = _PREFIX.unpack_from(start)[1]
    if version != VERSION:
        raise ValueError(
            f"the state has format version {version}, and this release reads version {VERSION}; "
            "it is damaged, or needs a newer streammetrics"
        )


def decode(data: bytes | memoryview) -> Any:
    """The tree in `data`. Its arrays are read-only views."""
    view = memoryview(data)
    check_start(view)
    body = view[:-_CHECKSUM]
    if len(body) < _PREFIX.size or hashlib.sha256(body).digest() != view[-_CHECKSUM:]:
        raise ValueError("the saved state is cut off or damaged: its checksum does not match")
    position = _PREFIX.size + _PREFIX.unpack_from(body)[2]

    def rebuild(node: dict[str, Any]) -> Any:
        nonlocal position
        if list(node) != ["$array"]:
            return node
        kind, *shape = node["$array"]
        start, position = position, position + 8 * math.prod(shape)
        return np.frombuffer(body[start:position], _DTYPES[kind]).reshape(shape)

    tree = json.loads(bytes(body[_PREFIX.size : position]), object_hook=rebuild)
    if position != len(body):
        raise ValueError("the saved state is inconsistent: its length")
    return tree


def check_file(path: str) -> None:
    """Like `check_start`, reading no more than that needs."""
    if stores.is_url(path):
        check_start(stores.read_start(path, _PREFIX.size))
    else:
        with Path(path).open("rb") as file:
            check_start(file.read(_PREFIX.size))


def read(path: str | os.PathLike[str]) -> bytes:
    """A file's bytes, without reading far into one that holds something else."""
    if stores.is_url(path):
        start = stores.read_start(path, _MOST_UNSEEN)
        check_start(start)
        return start if len(start) < _MOST_UNSEEN else stores.read_start(path)
    with Path(path).open("rb") as file:
        start = file.read(_PREFIX.size)
        check_start(start)
        return start + file.read()


def write(path: str | os.PathLike[str], data: bytes) -> None:
    """Replace a file in one step, so that a crash or a full disk leaves the old one whole."""
    if stores.is_url(path):
        stores.write(path, data)
        return
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is not a regular file; give the path of a file to save to")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        draft.unlink(missing_ok=True)
