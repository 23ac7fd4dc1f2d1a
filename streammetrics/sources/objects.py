"""The fields of JSON objects, as the columns that Arrow's own parser would give."""

import json
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from streammetrics.roles import folded
from streammetrics.sources.cells import spelt
from streammetrics.sources.request import MOST_COLUMNS, FieldPath, Request, find_fields

BOM = b"\xef\xbb\xbf"
MOST_DEPTH = 32  # Of a field that can be named.


def load(text: bytes) -> Any:
    """Bytes that are not UTF-8 are an error only in a value that is read."""
    return json.loads(text.removeprefix(BOM).decode(errors="surrogateescape"))


def load_object(line: bytes) -> dict[str, Any] | None:
    if b"{" not in line:
        return None
    try:
        record = load(line)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) else None


def _leaves(
    record: Mapping[str, Any], within: Container[str] | None, parents: FieldPath = ()
) -> Iterator[FieldPath]:
    for key, value in record.items():
        path = (*parents, key)
        if within is not None and folded(".".join(path)) not in within:
            continue
        if not isinstance(value, dict) or len(path) == MOST_DEPTH:
            yield path
        elif within is None or folded(".".join(path)) + "." in within:
            yield from _leaves(value, within, path)


def find_paths(
    names: Sequence[str], records: Iterable[Any], *, suggest: bool = False
) -> tuple[dict[str, FieldPath], dict[str, str]]:
    """Like `find_fields`, from as many of the records as it takes to meet every name.

    Other fields are looked at only to `suggest` them, since an object may have very many.
    """
    found: dict[FieldPath, None] = {}
    unmet = set(map(folded, names))
    parents = {name[:i] for name in unmet for i, x in enumerate(name) if x == "."}
    within = None if suggest else unmet | parents | {f"{parent}." for parent in parents}
    for record in records:
        for path in _leaves(record, within) if isinstance(record, dict) else ():
            if path not in found:
                found[path] = None
                unmet.discard(folded(".".join(path)))
        if not unmet or len(found) > MOST_COLUMNS:
            break
    return find_fields(names, found)


def column_of(values: Iterable[Any], name: str, request: Request) -> Any:
    """Values of any types as an Arrow column of text, in which each keeps its meaning."""
    written = request.holds[name] in ("keys", "text", "text keys")
    mark = "." if written else request.dialect.decimal or "."
    return pa.array([_text(value, mark, written) for value in values], pa.string())


def _text(value: Any, mark: str, written: bool) -> str | None:
    if isinstance(value, list):
        if written:
            value = [x if isinstance(x, list | dict) else spelt(x) or "" for x in value]
        value = json.dumps(value, ensure_ascii=False)
    if isinstance(value, str):
        return value.encode(errors="surrogateescape").decode()
    text = None if isinstance(value, dict) else spelt(value)
    return text and text.replace(".", mark)
