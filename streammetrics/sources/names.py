"""What a file's name says: whether it is a log, a backup, a copy or a rotation."""

import os
import re
from collections.abc import Collection, Container, Mapping
from functools import lru_cache

COLUMNAR_SUFFIXES = frozenset({"parquet", "pq", "arrow", "arrows", "feather", "ipc"})
LOG_SUFFIXES = COLUMNAR_SUFFIXES | {"csv", "tsv", "tab", "txt", "log", "json", "jsonl", "ndjson"}
HIDDEN = "hidden"
_MOST_NAMED = 3
_MOST_DIGITS = 5  # More make a date.
_COMPRESSED = (".gz", ".zst", ".bz2", ".xz")
# Each has the stem, the number or date, and any suffix that follows.
_ROTATED = (
    re.compile(r"(.+)\.(\d{1,5})()"),
    re.compile(r"(.+?)[._-]((?:19|20)\d\d[-_]?\d\d[\d._:TZ-]*?|\d{10,})(\.[a-zA-Z]+|)"),
    re.compile(r"(.+)[._-]([1-9]\d?|0)(\.[a-zA-Z]+)"),
)
_BACKUP = re.compile(
    r"~$|^~\$|^#.*#$|\.(bak|tmp)\.|\.(bak|backup|old|orig|tmp|temp|part|partial|swp)$", re.I
)
_COPY = re.compile(
    r"^(copy (\(\d+\) )?of )+|"
    r"([ ._-]{1,3}(copy|backup|bak|old|orig|tmp|temp)( \d+)?| ?\((\d+|copy)\))+(?=(\.\w+)?$)",
    re.I,
)


def is_hidden(name: str) -> bool:
    """As for Spark and Hive, a name such as _date=2026-12-08 is that of a partition."""
    return name[0] == "." or (name[0] == "_" and "=" not in name)


def is_compressed(name: str) -> bool:
    return name.lower().endswith(_COMPRESSED)


def unpacked(name: str) -> str:
    """The name without the suffix of a compression."""
    return name.rpartition(".")[0] if is_compressed(name) else name


@lru_cache(1 << 12)
def rotation(name: str) -> tuple[str, str]:
    """The log's own name, and the number or date that a rotation has added to it, if any.

    >>> rotation("app.csv.2.gz"), rotation("app-20240131.csv"), rotation("app.csv")
    (('app.csv', '2'), ('app.csv', '20240131'), ('app.csv', ''))
    """
    bare = unpacked(name)
    for pattern in _ROTATED:
        if found := pattern.fullmatch(bare):
            return found[1] + found[3], found[2]
    return name, ""


def rotation_number(name: str) -> int | None:
    stamp = rotation(name)[1]
    return int(stamp) if stamp.isdecimal() and len(stamp) <= _MOST_DIGITS else None


def may_be_own_log(name: str) -> bool:
    """Unlike `app.csv.2`, `app-2.csv` may be another writer's log, and no rotation."""
    return not unpacked(name).endswith(rotation(name)[1] or "/")


def oldest_first(names: Collection[str]) -> list[str]:
    """The names in order, but with a log's rotations before it, as their rows were written."""

    def place(name: str) -> tuple[str, bool, int, str]:
        log, stamp = rotation(name)
        if stamp and log in present:
            return log, False, -(rotation_number(name) or 0), name
        return name, True, 0, name

    present = set(names)
    return sorted(names, key=place)


def log_of(path: str, known: Container[str] = ()) -> str:
    """The path of the log that a file is a rotation of, or else its own.

    A name in doubt is that of a rotation if the log is there, or is `known` to have been.
    """
    name = os.path.basename(path)
    log = path.removesuffix(name) + rotation(name)[0]
    doubtful = log != path and may_be_own_log(name)
    return path if doubtful and not (log in known or os.path.exists(log)) else log


def suffix(name: str) -> str:
    """In lower case, and without those of rotation and compression."""
    stem, _, ending = rotation(unpacked(name))[0].rpartition(".")
    return ending.lower() if stem else ""


def is_backup(name: str) -> bool:
    """Whether editors, downloads or people name backups and temporary files so."""
    return bool(_BACKUP.search(name))


def original(name: str) -> str:
    """The name that it would be a copy of: `b.csv` for `b.csv.gz` and for `b (1).csv`."""
    return _COPY.sub("", unpacked(name))


def rotations_like(log: str, name: str) -> re.Pattern[str]:
    """The names that differ only in their numbers from `name`, to which `log` was rotated."""
    stem, name = os.path.splitext(log)[0], unpacked(name)
    kept = stem if name.startswith(stem) else ""
    rest = r"\d+".join(map(re.escape, re.split(r"\d+", name[len(kept) :])))
    return re.compile(re.escape(kept) + rest)


def is_marker(path: str, reason: str) -> bool:
    """Whether a file that was passed over is hidden, and not named like a log."""
    return reason == HIDDEN and suffix(os.path.basename(path)) not in LOG_SUFFIXES


def markers_last(passed_over: Mapping[str, str]) -> list[tuple[str, str]]:
    return sorted(passed_over.items(), key=lambda entry: is_marker(*entry))


def some_of(passed_over: Mapping[str, str], count: int | None = None) -> str:
    """The first of `count` files, each with its reason."""
    first = markers_last(passed_over)[:_MOST_NAMED]
    more = (count or len(passed_over)) - len(first)
    shown = ", ".join(f"{path} ({reason})" for path, reason in first)
    return shown + f" and {more:,} more" * bool(more)
