"""Choose the metrics, and the options that the flags leave open."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from streammetrics.batch.batch import CLASSES, ONE_COLUMN
from streammetrics.batch.labels import Label
from streammetrics.cli import classes, tasks
from streammetrics.cli.catalogue import (
    OWN_TASK,
    Spec,
    build,
    lacking,
    options_of,
    parse_specs,
    reads_scores,
    task_of,
)
from streammetrics.cli.messages import UsageError
from streammetrics.compose import Collection
from streammetrics.compose.access import members_of
from streammetrics.core.access import settings_of, storages_of
from streammetrics.core.metric import Metric
from streammetrics.metrics.predictions import PredictionQuantile
from streammetrics.metrics.queries import LabelOrderMetric
from streammetrics.report.readings import COMPANION
from streammetrics.roles import LEADS, QUERY, SCORES, Y_LOWER, Y_NAIVE, Y_PRED, Y_TRUE, Y_UPPER
from streammetrics.sources.indicators import ONE_HOT, TAGS
from streammetrics.sources.sample import Sample

_LABELS = "accuracy,balanced_accuracy,precision,recall,f1,mcc"
_DEFAULTS = {
    "regression": "rmse,mae,mse,r2,pearson",
    "classification": f"roc_auc,average_precision,log_loss,brier_score,{_LABELS},confusion_matrix",
    "multilabel": "roc_auc,average_precision,accuracy,hamming_loss,precision,recall,f1",
    "clustering": "adjusted_rand_index,normalized_mutual_info,v_measure,rand_index,"
    "calinski_harabasz,davies_bouldin,silhouette",
    "ranking": "ndcg,mrr,map,precision_at_k,recall_at_k,hit_rate",
    "description": "mean,std",
}
_CUTOFF = 10  # Of the default metrics of ranking.
_OF_ROLES = {Y_NAIVE: "mase", Y_LOWER: "interval_coverage", Y_UPPER: "interval_coverage"}
_QUANTILES = (
    "median=prediction_quantile,p10=prediction_quantile(q=0.1),p90=prediction_quantile(q=0.9)"
)


class Plan(NamedTuple):
    """`open_averages` names members that are macro averages unless the labels are just 0 and 1.

    `label_form` says how the logs have the labels, if not as `update` takes them.
    """

    metric: Any
    open_averages: Sequence[str] = ()
    label_form: str | None = None

    @property
    def task(self) -> str:
        """In plain words. It is read from the metric, and so holds for all rows so far."""
        names: dict[str, None] = {}
        for member in (
            x for k, x in members_of(self.metric).items() if not k.startswith(COMPANION)
        ):
            if (task := task_of(type(member))) == "classification":
                many = len(self.metric.labels) > 2 or self._form.get(CLASSES, 2) > 2
                kind = "multilabel" if member.multilabel else "multiclass" if many else "binary"
                task = f"{kind} {task}"
            names[task] = None
        return " and ".join(names)

    @property
    def positive(self) -> Label | None:
        """The class that a single score is about, or the one of two scores that is ranked."""
        settings = settings_of(self.metric)
        named = settings.positive in (settings.labels or (0, 1))
        scored = ONE_COLUMN in self._form or (self._form.get(CLASSES) == 2 and named)
        return settings.positive if scored else None

    @property
    def _form(self) -> dict[str, Any]:
        return dict(storages_of(self.metric)[0].seen.form)


def plan(
    sample: Sample, specs: list[Spec], task: str | None, shared: dict[str, Any], extra: list[Spec]
) -> Plan:
    """`specs`, or else the task's, and `extra`. `shared` options go to all that have them."""
    scores = sample.width(*SCORES)
    kinds = {task_of(spec.kind) for spec in specs}
    given = shared | _common_options(specs)
    if given.get("multilabel") or any(map(_is_multilabel, specs)):
        task = "multilabel"
    if not specs:
        task = task or tasks.task_from(sample, shared)
        kinds = {"classification" if task in ("multiclass", "multilabel") else task}
    tasks.check_pairing(sample)
    inferred: dict[str, Any] = {}
    form = None
    if "ranking" in kinds:
        inferred = {"multilabel": sample.width(Y_TRUE) > 1 or bool(sample.lists(Y_TRUE))}
    elif task == "multilabel" and scores and Y_TRUE not in sample.roles:
        inferred = {"multilabel": True}
    elif (
        "tagging" not in kinds
        and Y_TRUE in sample.roles
        and (scores or kinds - {OWN_TASK} == {"classification"})
    ):
        inferred, form = _classification(sample, task, given, specs + extra if specs else [])
    if not specs and sample.roles.keys().isdisjoint((*LEADS, QUERY)):
        of_numbers = scores or task == "regression" or sample.width(Y_PRED) > 1
        specs = parse_specs([_QUANTILES if of_numbers else "class_shares"])
    elif not specs:
        tagged = "multilabel" in inferred and "ranking" not in kinds
        specs = _default_specs(sample, "multilabel" if tagged else kinds.pop(), shared)
    specs = specs + [spec for spec in extra if spec.key not in {x.key for x in specs}]
    if QUERY in sample.roles and all(task_of(spec.kind) != "ranking" for spec in specs):
        raise UsageError("--query needs a metric of ranking, such as ndcg; --by gives slices")
    for name in shared:
        if not any(name in options_of(spec.kind) for spec in specs):
            raise UsageError(f"none of {', '.join(x.key for x in specs)} has the option {name}")
    if "threshold" in shared and not scores:
        raise UsageError("--threshold needs --score or --logit")

    labels = (inferred | shared).get("labels") or shared.get("class_names") or ()
    flags = sample.width(Y_TRUE) if form != TAGS else 0
    many = inferred.get("multilabel") or (task == "multiclass" and not scores)
    average: str | None = "binary"
    if many or max(scores, len(labels), flags) > 2:
        average = "macro"
    elif not (scores or labels or form or "pos_label" in shared):
        average = None
    members, open_averages = _members(sample, specs, inferred, shared, average)
    if scores and not inferred.get("multilabel"):
        _check_agreement(members, sample, single=scores == 1)
    return Plan(Collection(members), open_averages, form)


def _members(
    sample: Sample,
    specs: list[Spec],
    inferred: dict[str, Any],
    given: dict[str, Any],
    average: str | None,
) -> tuple[dict[str, Metric], list[str]]:
    """The metrics, and the names of those whose `average` is left open for want of one."""
    members, open_averages = {}, []
    for spec in specs:
        defaults = options_of(spec.kind)
        options = {name: x for name, x in (inferred | given).items() if name in defaults}
        if options.get("average") == "binary" != defaults.get("average"):
            del options["average"]
        if issubclass(spec.kind, PredictionQuantile):
            options.setdefault("of", next((x for x in SCORES if x in sample.roles), Y_PRED))
        options |= spec.options
        if options.get("class_names") and "labels" in options.keys() - given - spec.options.keys():
            options["class_names"] = _by_class(options["class_names"], options["labels"])
        if defaults.get("average") == "binary" and "average" not in options:
            if average is None and options.keys().isdisjoint(("pos_label", "classes")):
                open_averages.append(spec.key)
            if average == "macro" or spec.key in open_averages or "classes" in options:
                options["average"] = "macro"
        if sample.width(*SCORES) > 2 and defaults.get("multi_class") == "raise":
            options.setdefault("multi_class", "ovr")
        members[spec.key] = build(spec._replace(options=options))
        if needed := lacking(members[spec.key], sample.roles):
            raise UsageError(f"{spec.key} needs {needed}")
    return members, open_averages


def _by_class(names: Sequence[str], inferred: Sequence[Label]) -> dict[int, str]:
    """Names are those of 0, 1, 2 and so on, in whatever order the log has those classes."""
    if set(inferred) != set(range(len(names))):
        raise UsageError(
            f"--class-names names the classes 0 to {len(names) - 1}, and the log has "
            f"{', '.join(map(str, inferred[:10]))}; give --labels in the order of the names"
        )
    return dict(enumerate(names))


def _common_options(specs: list[Spec]) -> dict[str, Any]:
    """The options that all these metrics set, with the values of the first."""
    first = specs[0].options if specs else {}
    return {k: x for k, x in first.items() if all(s.options.get(k) is not None for s in specs)}


def _is_multilabel(spec: Spec) -> bool:
    return bool(spec.options.get("multilabel")) or issubclass(spec.kind, LabelOrderMetric)


def _check_agreement(members: Mapping[str, Metric], sample: Sample, *, single: bool) -> None:
    """A metric's own pos_label or labels would change what the scores are about."""
    positions = tuple(range(sample.width(*SCORES)))
    readings = {
        settings_of(x).positive if single else settings_of(x).labels or positions: key
        for key, x in members.items()
        if reads_scores(type(x), getattr(x, "threshold", None), sample.roles)
    }
    if len(readings) > 1:
        raise UsageError(
            f"{' and '.join(list(readings.values())[:2])} take the scores to be about different "
            f"classes; set {'--pos-label' if single else '--labels'} once for all, and get each "
            "class's result with average=none"
        )


def _classification(
    sample: Sample, task: str | None, given: Mapping[str, Any], asked: list[Spec]
) -> tuple[dict[str, Any], str | None]:
    """The settings that describe the classes, and the form in which the logs have them."""
    truths, scores = sample.roles[Y_TRUE], sample.width(*SCORES)
    if task != "multiclass" and tasks.has_tags(sample, multilabel=task == "multilabel"):
        return {"multilabel": True, "labels": given.get("labels") or tasks.all_tags(sample)}, TAGS
    options: dict[str, Any] = {}
    form = None
    if sample.width(Y_TRUE) > 1:
        if task == "multilabel" or (task != "multiclass" and not tasks.has_one_class_a_row(sample)):
            return {"multilabel": True}, None
        form = ONE_HOT
        if scores == 1:
            raise UsageError("with one score, give --true only the column that it is about")
        if len(truths) == sample.width(Y_TRUE) and not given.get("labels"):
            options = {"labels": list(truths)}
    elif task == "multilabel" and sample.size:
        raise UsageError("multilabel needs --true to be several columns, or lists such as [a, b]")
    elif sample.width(Y_PRED) > 1:
        raise UsageError(
            "--pred has several values a row, and --true has one; give a second model with "
            "--against, scores with --score, or lists of tags with --task multilabel"
        )
    elif scores == 1:
        return _of_one_score(sample, given, asked), None
    elif scores:
        options = classes.of_class_scores(sample, given, ranked=not asked)
    if "pos_label" not in given:
        options |= classes.usual_positive(options.get("labels") or given.get("labels") or ())
    return options, form


def _of_one_score(sample: Sample, given: Mapping[str, Any], asked: list[Spec]) -> dict[str, Any]:
    """A score that none of the metrics reads need not be settled."""
    try:
        return classes.of_one_score(sample, given)
    except UsageError:
        thresholds = [(x.kind, x.options.get("threshold", given.get("threshold"))) for x in asked]
        if asked and not any(reads_scores(*x, sample.roles) for x in thresholds):
            return {}
        raise


def _default_specs(sample: Sample, task: str, shared: Mapping[str, Any]) -> list[Spec]:
    specs = parse_specs(
        [_DEFAULTS[task], *(x for role, x in _OF_ROLES.items() if role in sample.roles)]
    )
    if task == "ranking" and (k := shared.get("k", _CUTOFF)) is not None:
        specs = [Spec(f"{x.key.removesuffix('_at_k')}_at_{k}", x.kind, {"k": k}) for x in specs]
    possible = [spec for spec in specs if not lacking(build(spec), sample.roles)]
    if not possible:
        raise UsageError(f"--task {task} needs {lacking(build(specs[0]), sample.roles)}")
    return possible
