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

from streammetrics.kernels.compile import Array

Label: TypeAlias = int | str

# What a score below the threshold predicts. The negative label may not have been seen yet.
NEGATIVE = -(2**63)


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


@dataclass(frozen=True)
class Vocabulary:
    """A set of labels, all numbers or all text."""

    codes: frozenset[int] = frozenset()
    names: Mapping[int, Label] = field(default_factory=dict)

    def union(self, codes: Iterable[int], names: Mapping[int, Label]) -> "Vocabulary":
        codes = set(codes)
        named = {code: names[code] for code in codes & names.keys()}
        if any(self.names.get(code, name) != name for code, name in named.items()):
            raise ValueError("two labels have the same 64-bit hash; rename one of them")
        if codes <= self.codes:
            return self
        return Vocabulary(self.codes | codes, {**self.names, **named})

    def labels(self) -> list[Label]:
        """The labels, in no stated order."""
        codes = list(self.codes - {NEGATIVE})
        return list(map(self.names.get, codes, codes))

    @functools.cached_property
    def run(self) -> range:
        """The labels as a range, if they are consecutive integers; else an empty one."""
        run = range(min(self.codes, default=0), max(self.codes, default=-1) + 1)
        return run if run.stop - run.start == len(self.codes) else range(0)
