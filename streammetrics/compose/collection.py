"""Several metrics from one pass over each batch."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from streammetrics.batch.labels import Label
from streammetrics.batch.settings import Settings
from streammetrics.core.access import with_settings
from streammetrics.core.accumulator import Accumulator, kinds_of
from streammetrics.core.help import SETTINGS, explain_options
from streammetrics.core.metric import Metric
from streammetrics.core.state import Need, State
from streammetrics.execute.executor import Executor

__all__ = ["Collection"]


class Collection(Accumulator[dict[str, Any]]):
    """Metrics that check each batch once, and fill each statistic that they share once.

    Its result is a dict by name. The options that describe the data apply to all members.

    metrics: empty metrics, in a list or by name. They are templates: read a member through the
        collection.

    >>> from streammetrics import ROCAUC, Accuracy
    >>> report = Collection([Accuracy(), ROCAUC()]).update([0, 1, 1], [0.2, 0.4, 0.9])
    >>> report.compute()
    {'accuracy': 0.6666666666666666, 'roc_auc': 1.0}
    >>> report["roc_auc"].bounds()
    (1.0, 1.0)
    """

    def __init__(
        self,
        metrics: "Iterable[Metric] | Mapping[str, Metric | Collection]",
        *,
        labels: Sequence[Label] | np.ndarray | None = None,
        pos_label: Label | None = None,
        ignore_index: Label | None = None,
        class_axis: int = -1,
        nan_policy: Literal["raise", "omit"] = "raise",
        multilabel: bool = False,
        elementwise: bool = False,
        class_names: Sequence[str] | Mapping[int, str] | None = None,
    ) -> None:
        given = locals()
        shared = Settings(**{name: given[name] for name in SETTINGS})
        named = metrics.items() if isinstance(metrics, Mapping) else ((None, m) for m in metrics)
        self._members: dict[str, Any] = {}
        for key, metric in named:
            if not isinstance(metric, Metric | Collection):
                raise TypeError(f"a collection takes metrics, such as MSE(), not {metric!r}")
            name = getattr(metric, "name", None) if key is None else key
            if not isinstance(name, str) or name in self._members:
                raise ValueError(
                    f"each member needs a name of its own, and {name!r} is not one; "
                    "pass a dict of name -> metric"
                )
            if metric.rows and not metric._is_member:
                raise ValueError(f"{name} already holds rows; a collection takes empty metrics")
            self._members[name] = with_settings(name, metric, shared)
        if not self._members:
            raise ValueError("a collection needs at least one metric")
        kinds_of(self)  # Saved state tells classes apart by their names.
        self._share(Executor(State(self._needs())))

    def _share(self, executor: Executor) -> None:
        self._executor = executor
        for member in self._members.values():
            member._is_member, member._executor = True, executor
            if isinstance(member, Collection):
                member._share(executor)

    def _options(self) -> dict[str, Any]:
        return {"metrics": self._members}

    def _needs(self) -> list[Need]:
        return [need for member in self._members.values() for need in member._needs()]

    def _evaluate(self, state: State, slot: int) -> dict[str, Any]:
        return {name: member._evaluate(state, slot) for name, member in self._members.items()}

    def _interval(self, state: State, slot: int, level: float) -> dict[str, Any]:
        return {name: x._interval(state, slot, level) for name, x in self._members.items()}

    @property
    def labels(self) -> list[Label]:
        """The classes, in the order of per-class results."""
        return self._seen_labels()

    def __getitem__(self, name: str) -> Any:
        """A member, which follows the collection and cannot be changed on its own."""
        if name not in self._members:
            raise KeyError(f"{name!r} is not one of {', '.join(self._members)}")
        return self._members[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def items(self) -> Iterable[tuple[str, Any]]:
        """The members with their names."""
        return self._members.items()

    def __repr__(self) -> str:
        return f"<Collection({', '.join(self._members)}) of {self.rows:,} rows>"


explain_options(Collection, Metric)
