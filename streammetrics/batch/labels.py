"""Labels as int64 codes that every worker derives alike, so that merging needs no translation.

An integer that fits is its own code. Text and larger integers get a 64-bit hash, and a
`Vocabulary` remembers what each hash stands for and refuses a collision.
"""

import functools
import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from streammetrics.errors import InputError
from streammetrics.kernels.compile import Array
from streammetrics.kernels.index import Index
from streammetrics.kernels.tally import Window, spanning, window

Label: TypeAlias = int | str

# What a score below the threshold predicts. The negative label may not have been seen yet.
NEGATIVE = -(2**63)
_MANY = 1024


def as_label(value: Any) -> Label | None:
    """The label that a value stands for, or None if it cannot be one."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    return None


@functools.lru_cache(maxsize=1 << 17)
def code_of(label: Label) -> int:
    if isinstance(label, int) and NEGATIVE < label < 2**63:
        return label
    text = f"t{label}" if isinstance(label, str) else f"i{label:x}"
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


class Coded(NamedTuple):
    """A column of labels. `values` are their codes, or positions in `codes` if there is one."""

    values: Array
    codes: Array | None = None
    names: Mapping[int, Label] = {}

    @classmethod
    def of(cls, positions: Array, labels: Iterable[Label]) -> "Coded":
        labels = list(labels)
        codes = list(map(code_of, labels))
        names = {code: label for code, label in zip(codes, labels, strict=True) if code != label}
        return cls(positions, np.array(codes, np.int64), names)

    def decode(self, values: Array) -> Array:
        """The codes behind some of this column's values."""
        return values if self.codes is None else self.codes[values]


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """A set of labels, all numbers or all text. A union that adds nothing is the same object."""

    index: Index = field(default_factory=lambda: Index(1))
    names: Mapping[int, Label] = field(default_factory=dict)

    @property
    def codes(self) -> Array:
        return self.index.keys[:, 0]

    @property
    def size(self) -> int:
        return self.index.size

    def union(self, codes: Array, names: Mapping[int, Label]) -> "Vocabulary":
        """With these codes too. `names` may speak of others as well."""
        if not names.items() <= self.names.items() and any(
            self.names.get(code, name) != name for code, name in names.items()
        ):
            raise InputError("two labels have the same 64-bit hash", "rename one of them")
        if len(codes) >= _MANY and not (names or self.names):
            low, span = spanning(window(codes), self.window) if self.size else window(codes)
            if span <= 32 * len(codes):  # Flags are quicker than a hash table.
                flags = self.flags(low, span)
                flags[np.subtract(codes, low, dtype=np.int64)] = 1
                return self.grown_to(low, flags)
        new = codes[self.index.find(codes) < 0] if self.index.size else codes
        if not len(new):
            return self
        index = self.index.copy()
        index.ids(new)
        added = names.keys() & index.keys[self.index.size :, 0].tolist() if names else ()
        return Vocabulary(index, {**self.names, **{code: names[code] for code in added}})

    def __or__(self, other: "Vocabulary") -> "Vocabulary":
        if not other.size or (not (self.names or other.names) and self.is_run_over(*other.window)):
            return self
        return self.union(other.codes, other.names) if self.size else other

    def labels(self) -> list[Label]:
        """The labels, in no stated order."""
        codes = self.codes[self.codes != NEGATIVE].tolist()
        return list(map(self.names.get, codes, codes)) if self.names else codes

    @functools.cached_property
    def window(self) -> Window:
        """The least code, and how many integers reach from it to the greatest."""
        if not self.size:
            return 0, 0
        low = int(self.codes.min())
        return low, int(self.codes.max()) - low + 1

    @functools.cached_property
    def texts(self) -> frozenset[str]:
        return frozenset(name for name in self.names.values() if isinstance(name, str))

    @property
    def has_negative(self) -> bool:
        return self.window[0] == NEGATIVE

    def is_run_over(self, low: int, span: int) -> bool:
        """Whether the codes are consecutive, and include a window."""
        start, size = self.window
        return size == self.size and start <= low and low + span <= start + size

    def flags(self, low: int, span: int) -> Array:
        """A new array with 1 for each code, over a window that holds them all."""
        flags = np.zeros(span, np.uint8)
        if self.size:
            start = self.window[0] - low
            flags[start : start + len(self._flags)] = self._flags
        return flags

    @functools.cached_property
    def _flags(self) -> Array:
        return np.bincount(self.codes - self.window[0]).astype(np.uint8)

    def grown_to(self, low: int, flags: Array) -> "Vocabulary":
        """The integers that are flagged, which include all of these."""
        size = int(np.count_nonzero(flags))
        return self if size == self.size else _Flagged(low, flags.tobytes(), size)


class _Flagged(Vocabulary):
    """Integers that lie close together, as a flag for each. It is indexed only once it is read."""

    _size: int

    def __init__(self, low: int, flags: bytes, size: int) -> None:
        first, last = flags.find(1), flags.rfind(1)
        kept = np.frombuffer(flags, np.uint8)[first : last + 1]
        vars(self).update(names={}, window=(low + first, len(kept)), _flags=kept, _size=size)

    @functools.cached_property
    def index(self) -> Index:
        index = Index(1, self.size)
        index.ids(self.codes)
        return index

    @functools.cached_property
    def codes(self) -> Array:
        return self.window[0] + np.flatnonzero(self._flags.view(np.bool_))

    @property
    def size(self) -> int:
        return self._size
