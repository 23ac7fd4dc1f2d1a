"""What every statistic and its store provide.

Grouping is one mechanism throughout: each row has a *slot*, and a store keeps every slot apart.
A batch numbers its slots from 0, and `Routes` says where those go in the store, for updates and
merges alike. An ungrouped accumulator has the one slot 0.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from streammetrics.batch.batch import Seen
from streammetrics.batch.labels import Label, code_of
from streammetrics.batch.multilabel import LABEL_COLUMNS
from streammetrics.batch.settings import Settings
from streammetrics.kernels.compile import Array


class Routes(NamedTuple):
    """The target of each source slot (several may share one, and -1 drops), among `size` slots.

    `pools` lists the ways in which those slots are read together. Each gives the pool of every
    slot, numbered in order of appearance; see `core.pools`.
    """

    targets: Array = np.zeros(1, np.int64)
    size: int = 1
    pools: Callable[[], list[Array]] | None = None


class Store(Protocol):
    """The state of a statistic in all slots. `add` and `merge` never refuse."""

    def add(self, part: Any, routes: Routes) -> None:
        """Take in what `Statistic.summarise` made of a batch, keeping no reference to it."""

    def merge(self, other: Self, routes: Routes) -> None:
        """Take in another store, sharing nothing with it that can change."""

    def dump(self) -> dict[str, Array]:
        """The state as int64 and float64 arrays."""

    def restore(self, arrays: Mapping[str, Array], slots: int) -> None:
        """Fill an empty store from `dump`, raising ValueError for what `dump` cannot have made."""


@dataclass(frozen=True)
class Context:
    """What reading a store needs to know of the rows behind it."""

    settings: Settings
    seen: Seen
    rows: Array  # For each slot.

    @cached_property
    def labels(self) -> list[Label]:
        """The classes, in the order of per-class results."""
        if self.settings.labels is not None:
            ignored = None if self.settings.multilabel else self.settings.ignore_index
            return [label for label in self.settings.labels if label != ignored]
        if self.settings.multilabel:
            return list(range(int(self.seen.form.get(LABEL_COLUMNS, 0))))
        classes = self.seen.classes
        if classes.has_negative:
            return sorted({*classes.labels(), *{self.negative} - {self.settings.ignore_index}})
        return sorted(classes.labels()) if classes.names else np.sort(classes.codes).tolist()

    @cached_property
    def names(self) -> list[Label]:
        """The `labels` as results show them."""
        return self.settings.named(self.labels)

    @cached_property
    def negative(self) -> Label:
        """The binary class that is not positive, or a stand-in until a row names it."""
        positive = self.settings.positive
        stand_in = f"not {positive}" if isinstance(positive, str) else int(not positive)
        known = (*self.seen.classes.labels(), *(self.settings.labels or ()))
        return next((x for x in known if x not in (positive, self.settings.ignore_index)), stand_in)

    @property
    def _is_sorted(self) -> bool:
        """Whether `labels` are just the codes that were seen, in their order."""
        classes = self.seen.classes
        return not (classes.names or self.settings.labels or classes.has_negative)

    @cached_property
    def run(self) -> range | None:
        """The `labels` without a list of them, if they are consecutive integers."""
        (low, span), classes = self.seen.classes.window, self.seen.classes
        return range(low, low + span) if span == classes.size and self._is_sorted else None

    @cached_property
    def _places(self) -> Array:
        """The position in `labels` of each code that was seen, and last that of any other."""
        labels, classes = self.labels, self.seen.classes
        places = np.full(classes.size + 1, len(labels))
        if self._is_sorted:
            places[np.argsort(classes.codes, kind="stable")] = np.arange(len(labels))
            return places
        codes = np.array([*map(code_of, labels)], np.int64)
        places[classes.index.find(codes)] = np.arange(len(labels))
        if classes.has_negative and self.negative in labels:
            places[classes.codes.argmin()] = labels.index(self.negative)
        places[-1] = len(labels)
        return places

    def of_clusters(self) -> "Context":
        """The context whose labels are the predicted clusters."""
        return Context(Settings(), Seen(self.seen.clusters), self.rows)

    def positions(self, codes: Array) -> Array:
        """Where these codes stand in `labels`; one past the end for the ignored label."""
        if (run := self.run) is not None:
            return np.minimum((codes - run.start).view(np.uint64), len(run)).view(np.int64)
        return self._places[self.seen.classes.index.find(codes)]


def plain(value: Any) -> Any:
    """A single number as Python's, and an array as it is."""
    array = np.asarray(value)
    return array if array.ndim else array.item()


def require(condition: Any, what: str) -> None:
    """Refuse saved state that breaks an invariant."""
    if not condition:
        raise ValueError(f"the saved state is inconsistent: {what}")
