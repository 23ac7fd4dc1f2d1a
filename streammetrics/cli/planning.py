"""Choose the metrics, and what the options leave open, from the columns and their first rows."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from streammetrics.batch.labels import Label
from streammetrics.batch.truth import CLASSES, ONE_COLUMN
from streammetrics.cli.catalogue import (
    Spec,
    build,
    kinds,
    lacking,
    options_of,
    parse_specs,
    task_of,
)
from streammetrics.cli.messages import UsageError
from streammetrics.compose import Collection
from streammetrics.report.readings import members_of
from streammetrics.sources.cells import Value, value_of
from streammetrics.sources.chunk import Chunk

SAMPLE_ROWS = 10_000

_LABELS = "accuracy,balanced_accuracy,precision,recall,f1,mcc"
_DEFAULTS = {
    "regression": "rmse,mae,mse,r2,pearson",
    "classification": f"{_LABELS},roc_auc,average_precision,log_loss,brier_score,confusion_matrix",
    "multilabel": "accuracy,hamming_loss,precision,recall,f1,roc_auc,average_precision",
    "ranking": "roc_auc,average_precision",
    "clustering": "adjusted_rand_index,normalized_mutual_info,v_measure,rand_index,"
    "calinski_harabasz,davies_bouldin,silhouette",
    "description": "mean,std",
}
_AFFIRMATIVE = frozenset({"yes", "y", "t", "positive", "pos"})
_NEGATIVE = frozenset({"no", "n", "f", "negative", "neg"})


class Plan(NamedTuple):
    """`open_averages` names members that are macro averages unless the labels are just 0 and 1."""

    metric: Any
    open_averages: Sequence[str] = ()

    @property
    def task(self) -> str:
        """In plain words. It is read from the metric, and so holds for all rows so far."""
        names = {}
        for member in members_of(self.metric).values():
            if (task := task_of(type(member))) == "classification":
                many = len(self.metric.labels) > 2 or self._form.get(CLASSES, 2) > 2
                kind = "multilabel" if member.multilabel else "multiclass" if many else "binary"
                task = f"{kind} {task}"
            names[task] = None
        return " and ".join(names)

    @property
    def positive(self) -> Label | None:
        """The class that a single score is about, or the one of two scores that is ranked."""
        settings = self.metric._needs()[0].settings
        named = settings.positive in (settings.labels or (0, 1))
        scored = ONE_COLUMN in self._form or (self._form.get(CLASSES) == 2 and named)
        return settings.positive if scored else None

    @property
    def _form(self) -> dict[str, Any]:
        return dict(self.metric._inspect(lambda ledger: ledger.seen.form))


@dataclass
class Sample:
    """The first rows, however the files are cut into chunks."""

    roles: Mapping[str, tuple[str, ...]]
    chunks: Sequence[Chunk]

    def values(self, *roles: str) -> list[Any]:
        """Of many columns, fewer rows are enough."""
        names = [name for role in roles for name in self.roles.get(role, ())]
        found: list[Value] = []
        for name in names:
            left = min(SAMPLE_ROWS, 1 + 10 * SAMPLE_ROWS // len(names))
            for chunk in self.chunks:
                if left > 0:
                    found += chunk.cells[name].values(left)
                left -= chunk.size
        return [value for value in found if value is not None and value == value]

    def width(self, *roles: str) -> int:
        """How many values a row has in the first of these roles that is given."""
        names = next((self.roles[role] for role in roles if role in self.roles), ())
        lengths = (self.chunks[0].cells[name].lengths if self.chunks else None for name in names)
        return sum(1 if x is None else int(sorted(x[:99])[len(x[:99]) // 2]) for x in lengths)


def plan(
    sample: Sample, specs: list[Spec], task: str | None, shared: dict[str, Any], extra: list[Spec]
) -> Plan:
    """`specs`, or else the task's, and `extra`. `shared` options go to all that have them."""
    roles, outputs = sample.roles, sample.width("y_true")
    scores = sample.width("y_score", "y_logit")
    if not specs:
        task = task or _task(sample, shared)
        specs = _default_specs(sample, task, shared)
    specs = specs + [spec for spec in extra if spec.key not in {x.key for x in specs}]
    for name in shared:
        if not any(name in options_of(spec.kind) for spec in specs):
            raise UsageError(f"none of {', '.join(x.key for x in specs)} has the option {name}")
    given = [shared, *(spec.options for spec in specs)]
    inferred: dict[str, Any] = {}
    if outputs > 1 and (scores or task == "classification" or _all_classify(specs)):
        inferred["multilabel"] = True
    elif scores and not any("labels" in options for options in given):
        named = any("pos_label" in options for options in given)
        inferred = _classes(sample, scores, named, shared.get("ignore_index"))
    _check_against(sample)
    labels = shared.get("labels") or ()
    many = outputs > 1 or scores > 2 or len(labels) > 2
    open_ended = not (many or scores or labels or "pos_label" in shared)

    members, open_averages = {}, []
    for spec in specs:
        defaults = options_of(spec.kind)
        options = {name: x for name, x in (inferred | shared).items() if name in defaults}
        if options.get("average") == "binary" != defaults.get("average"):
            del options["average"]
        options |= spec.options
        if defaults.get("average") == "binary" and "average" not in options:
            if open_ended and "pos_label" not in options:
                open_averages.append(spec.key)
            if many or spec.key in open_averages:
                options["average"] = "macro"
        if scores > 2 and defaults.get("multi_class") == "raise":
            options.setdefault("multi_class", "ovr")
        members[spec.key] = build(spec._replace(options=options))
        if flags := lacking(members[spec.key], roles):
            raise UsageError(f"{spec.key} needs {flags}")
    return Plan(Collection(members), open_averages)


def _check_against(sample: Sample) -> None:
    """Refuse columns of a second model whose names say that they are about other classes."""
    if "against" not in sample.roles:
        return
    ours = sample.roles.get("y_score") or sample.roles.get("y_logit") or ()
    classes = {x.casefold() for x in sample.values("y_true") if isinstance(x, str)}
    classes |= set(map(str, range(len(ours)))) if len(ours) > 1 and not classes else set()
    for names in zip(ours, sample.roles["against"], strict=False):
        one, other = (classes & {x.casefold(), re.split(r"[_. ]", x.casefold())[-1]} for x in names)
        if one and other and not one & other:
            raise UsageError(
                f"{names[0]!r} and {names[1]!r} are about different classes; "
                "give --against the same ones in the same order"
            )


def _all_classify(specs: list[Spec]) -> bool:
    return all("threshold" in options_of(spec.kind) for spec in specs)


def _task(sample: Sample, shared: Mapping[str, Any]) -> str:
    roles = sample.roles.keys()
    if "X" in roles:
        return "clustering"
    if "y_true" not in roles:
        return "description"
    if roles & {"y_score", "y_logit"} or shared.keys() & {"labels", "pos_label", "average"}:
        return "classification"
    values = sample.values("y_true", "y_pred")
    text = sum(isinstance(x, str) for x in values)
    fractions = sum(isinstance(x, float) and not x.is_integer() for x in values)
    if fractions > text:
        unit = all(0 <= x <= 1 for x in sample.values("y_pred") if not isinstance(x, str))
        if unit and set(sample.values("y_true")) == {0, 1}:
            raise UsageError("--pred looks like probabilities; use --score, or --task regression")
        return "regression"
    numbers = {x for x in values if not isinstance(x, str)}
    if 10 * text > len(values) or numbers <= {0, 1} or numbers <= {-1, 1}:
        return "classification"
    raise UsageError(
        "whole numbers may be classes, amounts or clusters; "
        "set --task classification, regression or clustering"
    )


def _default_specs(sample: Sample, task: str, shared: Mapping[str, Any]) -> list[Spec]:
    multilabel = task == "classification" and sample.width("y_true") > 1
    names = _DEFAULTS["multilabel" if multilabel else task].split(",")
    scores = [x for x in sample.values("y_score") if not isinstance(x, str)]
    if task == "classification" and 10 * sum(not 0 <= x <= 1 for x in scores) > len(scores):
        decided = "y_pred" in sample.roles or "threshold" in shared or sample.width("y_score") > 1
        names = [x for x in names if x not in ("log_loss", "brier_score")]
        names = names if decided else _DEFAULTS["ranking"].split(",")
    specs = parse_specs(name for name in names if name in kinds())
    possible = [spec for spec in specs if not lacking(build(spec), sample.roles)]
    if not possible:
        raise UsageError(f"--task {task} needs {lacking(build(specs[0]), sample.roles)}")
    return possible


def _classes(sample: Sample, scores: int, named: bool, ignored: Any) -> dict[str, Any]:
    """What the names of the score columns, or the labels themselves, say the scores are about."""
    columns = sample.roles.get("y_score") or sample.roles["y_logit"]
    values = [x for x in sample.values("y_true") if x != ignored]
    truths = set(values)
    if len(columns) > 1:
        prefix, suffix = (os.path.commonprefix([x[::s] for x in columns]) for s in (1, -1))  # noqa: RUF071
        cuts = ((i, j) for i in range(len(prefix) + 1) for j in range(len(suffix) + 1))
        for start, end in cuts:
            labels = [value_of(name[start : len(name) - end]) for name in columns]
            alike = len({isinstance(x, str) for x in labels}) == 1 and None not in labels
            if alike and 10 * sum(map(set(labels).__contains__, values)) > 9 * len(values):
                return {} if labels == list(range(scores)) else {"labels": labels}
    usual = 10 * sum(x in (-1, 0, 1) for x in values) >= 9 * len(values)
    if scores > 1 or named or usual or any(isinstance(x, float) and x % 1 for x in truths):
        if scores > 1 and values and all(isinstance(x, str) for x in values):
            raise UsageError("name the class of each score, in their order, with --labels A,B,...")
        return {}
    words = {str(x).casefold(): x for x in truths}
    if len(truths) <= 2 and words.keys() <= _AFFIRMATIVE | _NEGATIVE:
        positive = [words[word] for word in words.keys() & _AFFIRMATIVE]
    else:
        ends = (columns[0].casefold(), columns[0].casefold().replace(".", "_").split("_")[-1])
        negated = bool({"not", "non", "no"} & set(columns[0].casefold().split("_")[:-1]))
        positive = [x for word, x in words.items() if word in ends and not negated]
    if len(positive) == 1:
        return {"pos_label": positive[0]}
    if len(truths) > 2:
        return {}  # The first row with a third label says more than could be said here.
    shown = " or ".join(sorted(map(repr, truths)))
    raise UsageError(f"set --pos-label to the class that {columns[0]!r} is about, such as {shown}")
