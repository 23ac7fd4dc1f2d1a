"""Settings that describe the data, and the rules that they set for labels."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

from streammetrics.batch.labels import Label, as_label
from streammetrics.errors import InputError, Message, advised, keyword, worded

_IGNORE = Message("set ignore_index", "use --set ignore_index=LABEL")
_UNDECLARED = advised(worded("it is not in {labels=}"), "add it there, or " + _IGNORE)


def _label(name: str, value: Any) -> Label:
    label = as_label(value)
    if label is None:
        raise InputError(f"{name} takes integers, booleans or text, not {value!r}")
    return label


def label_list(name: str, given: Any) -> tuple[Label, ...]:
    """The value of an option that lists classes."""
    if isinstance(given, str | set | Mapping) or not isinstance(given, Iterable):
        raise InputError(f"{name} must be a list of labels, not {given!r}")
    labels = tuple(_label(name, x) for x in (given.tolist() if hasattr(given, "tolist") else given))
    if len(set(labels)) < len(labels) or len(set(map(type, labels))) != 1:
        raise InputError(f"{name} must be distinct, and all numbers or all text")
    return labels


@dataclass(frozen=True)
class Settings:
    """How to read a batch. Metrics with equal settings share one reading of it."""

    labels: tuple[Label, ...] | None = None
    pos_label: Label | None = None
    ignore_index: Label | None = None
    class_axis: int = -1
    nan_policy: Literal["raise", "omit"] = "raise"
    multilabel: bool = False
    elementwise: bool = False
    class_names: tuple[str, ...] | None = None
    of_sequences: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for name in ("pos_label", "ignore_index"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, _label(name, value))
        if self.pos_label is not None and self.pos_label == self.ignore_index:
            raise InputError(f"pos_label and ignore_index are both {self.pos_label!r}")
        if self.nan_policy not in ("raise", "omit"):
            raise InputError(f'nan_policy must be "raise" or "omit", not {self.nan_policy!r}')
        if not isinstance(self.class_axis, int):
            raise InputError(f"class_axis must be an integer, not {self.class_axis!r}")
        for name in ("multilabel", "elementwise"):
            if (value := getattr(self, name)) not in (False, True):
                raise InputError(f"{name} must be True or False, not {value!r}")
        if self.multilabel and self.elementwise:
            raise InputError("multilabel=True and elementwise=True exclude each other")
        if self.multilabel:
            self._check_multilabel()
        if self.class_names is not None:
            self._name_classes(self.class_names)
        if self.labels is None:
            return
        labels = label_list("labels", self.labels)
        if self.pos_label is not None and self.pos_label not in labels:
            raise InputError(
                worded(
                    "{} is not one of {}",
                    keyword(f"pos_label={self.pos_label!r}"),
                    keyword(f"labels={list(labels)}"),
                )
            )
        object.__setattr__(self, "labels", labels)

    def _check_multilabel(self) -> None:
        if self.pos_label is not None or self.class_axis == 0:
            raise InputError(
                "multilabel=True takes rows of 0 and 1, with no pos_label and no class_axis=0"
            )
        if isinstance(self.ignore_index, str) or self.ignore_index in (0, 1):
            raise InputError(
                "with multilabel=True, ignore_index marks cells that are neither 0 nor 1",
                "use a number such as -1, and choose labels with classes=",
            )

    def _name_classes(self, given: Any) -> None:
        """Names declare the classes too: 0, 1, 2 and so on, unless `labels` are others."""
        labels = None if self.labels is None else label_list("labels", self.labels)
        if isinstance(given, Mapping):
            labels = labels or tuple(sorted(label_list("the keys of class_names", list(given))))
            given = [given[label] for label in labels if label in given]
        names = label_list("class_names", given)
        labels = labels or tuple(range(len(names)))
        if not isinstance(names[0], str):
            raise InputError("class_names must be text", worded("list numbers in {labels=}"))
        if len(names) != len(labels):
            raise InputError(
                worded("{class_names=} names {} of the {} in {labels=}", len(names), len(labels))
            )
        vars(self).update(labels=labels, class_names=names)

    def named(self, labels: Iterable[Label]) -> list[Label]:
        """Classes as results show them."""
        names = self._names
        return [names.get(label, label) for label in labels] if names else list(labels)

    @cached_property
    def _names(self) -> dict[Label, str]:
        return dict(zip(self.labels or (), self.class_names or (), strict=False))

    @cached_property
    def is_positional(self) -> bool:
        """Whether each score column's class is its position."""
        return self.labels is None or self.labels == tuple(range(len(self.labels)))

    @property
    def undeclared(self) -> Message:
        """The words for refusing a label that is not among `labels`."""
        if not (self.class_names and self.is_positional):
            return _UNDECLARED
        return advised(
            worded("{class_names=} names the classes 0 to {}", len(self.class_names) - 1),
            worded("list other classes in {labels=}, or ") + _IGNORE,
        )

    @property
    def positive(self) -> Label:
        """The class that a binary metric reports on, and that a single score column is about."""
        if self.pos_label is not None:
            return self.pos_label
        if self.labels and len(self.labels) == 2 and 1 not in self.labels:
            return self.labels[1]
        return 1

    @cached_property
    def _declared(self) -> frozenset[Label]:
        return frozenset(self.labels or ())

    def objection(
        self, labels: list[Label], *, binary: bool, scored: bool
    ) -> tuple[Label, str] | None:
        """The first of these labels that cannot join those before it, and why.

        `binary` allows two classes, and `scored` says that one score column stands for both.
        """
        declared = self._declared
        if (
            not binary
            and len(set(map(type, labels))) < 2
            and (not declared or declared >= {*labels})
        ):
            return None
        for count, label in enumerate(labels, 1):
            if declared and label not in declared:
                return label, self.undeclared
            if isinstance(label, str) != isinstance(labels[0], str):
                return label, f"labels must be all numbers or all text, and {labels[0]!r} is one"
            if not binary:
                continue
            if count > 2:
                return label, (
                    advised(
                        f"it is a third label after {labels[0]!r} and {labels[1]!r}, and the "
                        "metric or its scores are binary",
                        worded('set {average="macro"}, or pass a score for each class'),
                    )
                )
            unnamed = scored and self.pos_label is None and self.positive == 1
            if unnamed and not (declared or {label}) - {self.ignore_index} <= {-1, 0, 1}:
                return label, advised(
                    "it is unclear which class the scores are about", worded("set {pos_label=}")
                )
            other_kind = isinstance(label, str) != isinstance(self.positive, str)
            if other_kind or (count == 2 and self.positive not in labels[:2]):
                return label, (
                    advised(
                        f"the positive label {self.positive!r} is not one of the two classes, "
                        f"which begin with {labels[0]!r}",
                        worded('set {pos_label=}, or {average="macro"}'),
                    )
                )
        return None


class SequenceSettings(Settings):
    """Those of metrics whose rows are whole sequences. They equal no plain `Settings`."""

    of_sequences = True
