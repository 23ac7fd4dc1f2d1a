"""Which values a column may hold, and the error for rows that hold others."""

import functools
import math
import sys
from typing import Any, NamedTuple

import numpy as np

from streammetrics.errors import InputError, Message, advised, role_name, worded
from streammetrics.kernels.compile import Array, scalar
from streammetrics.kernels.rows import BLOCK
from streammetrics.kernels.threads import chunks_for, threaded

AMBIGUOUS = "it is ambiguous"  # How a problem begins that an option settles.
_LARGEST = sys.float_info.max


class BadRows(InputError):  # noqa: N818
    """Some rows of a batch were refused for one reason. The message describes the first.

    `rows` are their positions in the batch, and `missing` says whether `nan_policy="omit"`
    drops them. Each sample of the batch has `inner` rows, as a sentence has tokens.
    """

    def __init__(
        self,
        role: str,
        rows: Array,
        value: Any,
        problem: str,
        missing: bool = False,
        inner: int = 1,
    ) -> None:
        self.args, self.column = (role, rows, value, problem, missing, inner), role
        self.role, self.rows, self.value = role, rows, value
        self.problem, self.missing, self.inner = problem, missing, inner

    @property
    def skippable(self) -> bool:
        """Whether the rows are at fault. Otherwise an option is, and good rows would be lost."""
        return not self.problem.startswith(AMBIGUOUS)

    @property
    def row(self) -> int:  # type: ignore[override]
        return int(self.rows[0])

    @property
    def message(self) -> Message:
        shown = "a missing value" if self.value is None else repr(self.value)[:80]
        text = role_name(self.role) + f" has {shown} in row {self.row}: " + self.problem
        return advised(text, 'remove such rows, or set nan_policy="omit"') if self.missing else text


class Domain(NamedTuple):
    """The values that a column may hold: by default, all finite numbers.

    They lie from `low` to `high`, and are whole if `whole`; `problem` says so in the refusal of
    others. The remaining fields serve the built-in statistics:

    also: a value that belongs too.
    summed: a row of up to so many class columns sums to 1.
    slack: each row of a matrix sums to within this of 1.
    any_matrix: class columns may hold any numbers.
    labels: the values are "classes" or "clusters".
    texts: text must be among these.
    """

    low: float = -_LARGEST
    high: float = _LARGEST
    problem: str = ""
    whole: bool = False
    also: float = math.nan
    summed: float = 0
    slack: float = math.inf
    any_matrix: bool = False
    labels: str = ""
    texts: frozenset[str] | None = None

    @property
    def rule(self) -> str:
        """The words for a refusal."""
        low = f" of at least {self.low:g}" * (self.low > -_LARGEST)
        high = f"{' and' * bool(low)} of at most {self.high:g}" * (self.high < _LARGEST)
        return self.problem or f"it must hold {'whole ' * self.whole}numbers{low}{high}"

    def __and__(self, other: "Domain") -> "Domain":
        """Values that lie in both."""
        extras = [x for x in (self.also, other.also) if self.holds(x) and other.holds(x)]
        texts = [x for x in {self.texts, other.texts} if x is not None]
        return Domain(
            max(self.low, other.low),
            min(self.high, other.high),
            whole=self.whole or other.whole,
            also=extras[0] if extras else math.nan,
            slack=min(self.slack, other.slack),
            texts=functools.reduce(frozenset.intersection, texts) if texts else None,
        )

    def holds(self, values: Any) -> Any:
        return admits.py_func(values, self.low, self.high, self.whole, self.also)  # type: ignore[attr-defined]


NUMBERS = Domain(-math.inf, math.inf)
FINITE = Domain()
WHOLE = Domain(1 - 2.0**53, 2.0**53 - 1, whole=True)
LOGITS = Domain(-math.inf, _LARGEST)
FLAGS = Domain(0.0, 1.0, "it must hold booleans, or 0 and 1", whole=True)
WEIGHTS = Domain(0.0, 1e100, "weights must not be negative, nor above 1e100")
AS_LOGITS = worded("pass logits as {y_logit=}")
PROBABILITIES = Domain(0.0, 1.0, advised("probabilities lie in [0, 1]", AS_LOGITS), summed=math.inf)
RANKS = NUMBERS._replace(summed=2)
LABELS, CLUSTERS = (
    WHOLE._replace(labels=kind, any_matrix=True) for kind in ("classes", "clusters")
)


@scalar
def admits(value: Any, low: float, high: float, whole: bool, also: float) -> Any:
    """Whether a value lies in the domain with these fields. NaN never does."""
    return (low <= value) & (value <= high) & ((not whole) | (np.floor(value) == value)) | (
        value == also
    )


@threaded
def _extremes(chunk: int, start: int, stop: int, data: Array, low: float, high: float, out: Array):  # type: ignore[no-untyped-def]
    for first in range(start, stop, BLOCK):
        block = data[first : min(first + BLOCK, stop)]
        outside = zero = False
        for i in range(len(block)):
            outside |= not admits(np.float64(block[i]), low, high, False, math.nan)
            zero |= block[i] == 0
        out[chunk, 0] |= outside
        out[chunk, 1] |= zero


def scan(data: Array, domain: Domain) -> tuple[bool, bool]:
    """Whether a contiguous array has a value outside a domain's range, and whether it has a 0."""
    found = np.zeros((chunks_for(data.size), 64), np.bool_)
    _extremes(data.size, len(found), data.reshape(-1), domain.low, domain.high, found)
    outside, zero = np.logical_or.reduce(found[:, :2]).tolist()
    return outside, zero


@threaded
def _compare(
    chunk: int,
    start: int,
    stop: int,
    data: Array,
    cut: float,
    limits: tuple[float, float, bool],
    out: Array,
    fine: Array,
) -> None:
    source, target, inside = data[start:stop], out[start:stop], True
    for i in range(len(source)):
        value = np.float64(source[i])
        target[i] = value >= cut
        inside &= admits(value, limits[0], limits[1], limits[2], np.nan)
    fine[chunk] = inside


def at_least(data: Array, cut: float, domain: Domain) -> Array | None:
    """1 where a contiguous array reaches `cut`, else 0; None if it leaves the domain."""
    out, fine = np.empty(data.size, np.uint8), np.empty(chunks_for(data.size), np.bool_)
    limits = domain.low, domain.high, domain.whole
    _compare(data.size, len(fine), data.reshape(-1), float(cut), limits, out, fine)
    return out.reshape(data.shape) if fine.all() else None
