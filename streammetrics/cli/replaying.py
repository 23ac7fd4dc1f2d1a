"""The replay command."""

import csv
from collections.abc import Mapping, Sequence, Set
from dataclasses import fields, replace
from types import ModuleType
from typing import Any

from streammetrics.batch.labels import as_label
from streammetrics.cli import states
from streammetrics.cli.catalogue import (
    Spec,
    build,
    is_own,
    kinds,
    options_of,
    parse_options,
    parse_specs,
    parse_value,
)
from streammetrics.cli.checkpoints import Checkpoint
from streammetrics.cli.display import Display
from streammetrics.cli.importing import import_metrics
from streammetrics.cli.messages import BAD_INPUT, INTERRUPTED, UsageError, explain, say
from streammetrics.cli.planning import Plan, plan
from streammetrics.cli.ranking import Fallback, NoProbabilityError
from streammetrics.cli.results import Output, check_report
from streammetrics.cli.wrapping import Parts, check_wrapping, wrapped
from streammetrics.compose.drift import Baseline
from streammetrics.compose.times import TimeFormat
from streammetrics.compose.zones import zone_named
from streammetrics.core.access import count_skipped, empty_like, settings_of
from streammetrics.errors import Message, count_of
from streammetrics.metrics.distances import OF_CLASSES
from streammetrics.report.slices import Sliced
from streammetrics.roles import (
    AGAINST,
    FORECASTS,
    GROUP,
    LEADS,
    PREDICTIONS,
    ROLE_FLAGS,
    ROLES,
    SCORES,
    Y_SCORE,
    Y_TRUE,
    X,
    flag_of,
    own_roles,
)
from streammetrics.sources.badrows import BadRowError
from streammetrics.sources.cells import literal_of
from streammetrics.sources.dialect import Dialect
from streammetrics.sources.filters import filtered
from streammetrics.sources.following import GapError
from streammetrics.sources.replay import Replay
from streammetrics.sources.request import Request, refuse_lacking
from streammetrics.sources.sample import Sample

_NO_TRUTH = "name the true column with --true (or use --features or --values)"


def run(
    *,
    save: str | None,
    follow: bool,
    checkpoint: str | None,
    scheduler: str | None,
    allow_gaps: bool,
    modules: Sequence[str],
    sql: str | None,
    **options: Any,
) -> int:
    """`options` are those of `Output`, and those that decide the result."""
    _check_source(options["files"], sql, follow=follow, checkpoint=checkpoint, scheduler=scheduler)
    local, shared = import_metrics(modules), _shared(options)
    specs, output = parse_specs(options["metrics"]), Output.take(options)
    checked, report = parse_specs(name for name in output.names if name in kinds()), output.report
    by, against = ([*map(_split, options[role])] for role in (GROUP, AGAINST))
    parts = Parts.of(by, options["cut"], against)
    own = [spec for spec in specs + checked if is_own(spec.kind)]
    roles = _roles(options, parts, _own_columns(own, shared, options["column"]))
    if not (own and specs):  # Those say themselves what they need.
        _check_roles(roles.keys())
    check_wrapping(options)
    dialect = Dialect(**{field.name: options[field.name] for field in fields(Dialect)})
    request = Request.of(roles, options["encoding"], dialect=dialect)
    declared = [shared.get("pos_label"), shared.get("ignore_index"), *shared.get("labels", ())]
    request = replace(request, missing=request.missing - set(map(str, declared)))
    request = replace(request, cut=frozenset(parts.edges))
    zone = None if options["tz"] is None else zone_named(options["tz"])
    times = TimeFormat(options["day_first"], options["time_format"], zone)
    request = filtered(request, options["where"], times)
    keeper = Checkpoint(checkpoint, _described(options)) if checkpoint else None
    replay = Replay(
        options["files"],
        request,
        skip_bad_rows=options["skip_bad_rows"],
        text_labels=options["text_labels"],
        follow=follow,
        marks=keeper.marks if keeper else None,
        allow_gaps=allow_gaps,
        outputs=list(filter(None, [save, checkpoint, report])),
        query=sql,
    )
    for error in replay.listing.missing:
        say(explain(error) + "; waiting" * follow)
    _check_paths(replay, save, checkpoint)
    check_report(report, [*(file.path for file in replay.files), *filter(None, [save, checkpoint])])
    record = keeper.record if keeper else states.Record.new()
    if keeper:
        keeper.restore(replay, drawn=bool(report))
    old_gaps = len(replay.gaps)
    fallback = Fallback(request.roles, replay.widths, [x.key for x in checked], bool(scheduler))
    replay.adapt = fallback if not specs and {Y_TRUE, Y_SCORE} <= roles.keys() else None
    if keeper and keeper.plan and keeper.plan.metric.rows:
        chosen = keeper.plan
    else:
        skipped = replay.skip_bad_rows or shared.get("nan_policy") == "omit"
        sample = Sample(
            request.roles,
            replay.preview,
            shared.get("ignore_index"),
            skipped=skipped,
            text_labels=options["text_labels"],
        )
        if not sample.size and replay.lacking:
            refuse_lacking({x: y for x, y in replay.lacking.items() if request.holds[x] != "keys"})
        replay.widths.update(sample.widths)
        task = options["task"] or (None if roles.keys() & LEADS else _task_of(output.baseline))
        chosen = plan(sample, specs, task, shared, checked)
        base = fallback.before(chosen.metric, sample) if replay.adapt else chosen.metric
        # Lists to rank may differ in length, which a histogram for each place would refuse.
        lists = settings_of(base).multilabel and "ranking" in chosen.task
        drifting = bool(output.baseline or ((save or checkpoint) and not specs and not lists))
        metric = wrapped(base, sample, parts, options, drawn=bool(report), drifting=drifting)
        chosen = chosen._replace(metric=metric)
        if keeper and keeper.plan:  # It has no good row, and so has settled nothing.
            count_skipped(chosen.metric, keeper.plan.metric.skipped)
    replay.label_form = chosen.label_form
    output.require(chosen.metric, request.roles)

    try:
        if scheduler:
            _spread(replay, chosen, scheduler, fallback, local)
        complete = bool(scheduler) or _replay(replay, chosen, keeper, output)
    except BadRowError as error:
        raise UsageError(f"{explain(error)} (--skip-bad-rows skips such rows)") from error
    except GapError as error:
        raise UsageError(
            f"{error}; put the file back, go on with --allow-gaps, or delete "
            f"{checkpoint} to start again"
        ) from error
    chosen, record = chosen._replace(metric=replay.metric), record.of(replay)
    if complete and replay.examples and not replay.metric.rows:
        first = Message(replay.examples[0]).flags
        raise UsageError(f"every row is bad; the first is {first}")
    if complete and not replay.metric.rows:
        first, *others = replay.names_read or options["files"]
        which = f" where {request.filters}" * bool(request.where)
        raise UsageError(
            f"there are no rows in {first}{' or the other files' * bool(others)}{which}"
        )
    if save and (complete or follow):
        states.save(save, chosen, record)
    _report_skipped(replay)
    metric, origin = states.settled(chosen), record.settled(chosen)
    if metric is not chosen.metric:  # It is a copy, and the state of many groups is large.
        chosen.metric.reset()
    result = output.result(metric, origin, partial=not complete)
    status = output.conclude(result, replay.names_read if complete or follow else None)
    if len(replay.gaps) > old_gaps and not allow_gaps:
        return BAD_INPUT
    if complete or follow:
        return status
    say("interrupted" + f"; {save} was not written" * bool(save))
    return INTERRUPTED


def _check_source(files: Sequence[str], sql: str | None, **for_files: object) -> None:
    if bool(files) == (sql is not None):
        raise UsageError("give either files to replay, or a query with --sql")
    if sql is not None and (flag := next((x for x in for_files if for_files[x]), None)):
        raise UsageError(f"--{flag} needs files, and cannot be used with --sql")


def _spread(
    replay: Replay, chosen: Plan, address: str, fallback: Fallback, local: Sequence[ModuleType]
) -> None:
    from streammetrics.sources.engines.logs import spread

    try:
        spread(replay, chosen.metric, address, local)
    except NoProbabilityError as error:
        spread(replay, fallback.after(chosen.metric, *error.args), address, local)


def _replay(replay: Replay, chosen: Plan, keeper: Checkpoint | None, output: Output) -> bool:
    """Run until the end or until Ctrl-C, and say whether it was the end."""

    def so_far() -> Sliced:
        now = chosen._replace(metric=replay.metric)
        origin = states.Record.new().of(replay).settled(now)
        return output.result(states.settled(now), origin, partial=True)

    replay.metric, complete, told = chosen.metric, True, len(replay.gaps)
    unchecked = bool(output.baseline)
    try:
        with Display(replay, output, so_far) as display:
            for _ in replay.steps(empty_like(chosen.metric), chosen.metric):
                for gap in replay.gaps[told:]:
                    say(f"{gap}, so rows may be gone")
                told = len(replay.gaps)
                if unchecked and replay.metric.rows:
                    output.require(replay.metric, replay.request.roles)
                    unchecked = False
                if keeper:
                    keeper.write(replay, chosen)
                display.refresh()
    except KeyboardInterrupt:
        complete = False
    if keeper:
        keeper.write(replay, chosen, now=True)
    if complete:
        replay.finish()
    return complete


def _split(text: str) -> list[str]:
    """The items between commas. One that has a comma goes in double quotes."""
    return [
        item.strip()
        for item in next(csv.reader([text.replace("\n", " ")], skipinitialspace=True), [])
    ]


def _own_columns(
    specs: Sequence[Spec], shared: Mapping[str, Any], given: Sequence[str]
) -> dict[str, str]:
    """The columns for the roles that these metrics add: as `given`, or else of the same name."""
    inputs: list[str] = []
    for spec in specs:
        options = {name: x for name, x in shared.items() if name in options_of(spec.kind)}
        metric = build(spec._replace(options=options | spec.options))
        inputs += [role for statistic in metric.statistics() for role in statistic.inputs]
    own, columns = own_roles(inputs), {}
    for role, _, names in (text.partition("=") for text in given):
        if role not in own:
            known = f"theirs are {', '.join(own)}" if own else "they have none"
            remedy = f"use {ROLE_FLAGS[role]}" if role in ROLE_FLAGS else known
            raise UsageError(f"--column {role}: that is no role of the metrics' own; {remedy}")
        if role in columns:
            raise UsageError(f"--column {role} is given twice; give it once")
        columns[role] = names
    return {role: columns.get(role, role) for role in own}


def _roles(
    options: Mapping[str, Any], parts: Parts, own: Mapping[str, str]
) -> dict[str, list[str]]:
    given = {role: options[role] for role in ROLE_FLAGS if isinstance(options[role], str)}
    roles = {role: _split(text) for role, text in {**given, **own}.items()} | parts.roles
    for role, names in roles.items():
        if not names or (len(names) > 1 and role in ROLES and not ROLES[role].several):
            raise UsageError(f"{flag_of(role)} takes the name of one column")
        if len(set(names)) < len(names):
            raise UsageError(f"{flag_of(role)} names a column twice")
    if roles.keys() >= {*SCORES}:
        raise UsageError("give --score or --logit, not both")
    if not roles:
        raise UsageError(_NO_TRUTH)
    return roles


def _check_roles(roles: Set[str]) -> None:
    if roles.isdisjoint((*LEADS, *PREDICTIONS)):
        raise UsageError(_NO_TRUTH)
    if roles & {Y_TRUE, X} and roles.isdisjoint((*PREDICTIONS, *FORECASTS)):
        raise UsageError("name the predictions with --pred, --score or --logit")


def _shared(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options for every metric that has them."""
    shared = parse_options(options["settings"])
    labels = _split(options["labels"]) if options["labels"] is not None else []
    positive = [options["pos_label"]] if options["pos_label"] is not None else []
    parsed = [as_label(literal_of(text)) for text in labels + positive]
    if options["text_labels"] or not all(isinstance(label, int) for label in parsed):
        parsed = labels + positive
    for name in ("labels", "class_names", "pos_label", "average", "threshold"):
        if name in shared and options[name] is not None:
            raise UsageError(f"{name} is given twice, by its own flag and by --set")
    if labels:
        shared["labels"] = parsed[: len(labels)]
    if options["class_names"] is not None:
        shared["class_names"] = _split(options["class_names"])
    if positive:
        shared["pos_label"] = parsed[-1]
    if options["average"] is not None:
        shared["average"] = parse_value(options["average"])
    if options["threshold"] is not None:
        shared["threshold"] = options["threshold"]
    if not isinstance(shared.get("labels", []), list):
        raise UsageError("give the labels as --labels A,B,C")
    return shared


def _task_of(baseline: Baseline | None) -> str | None:
    """What a baseline tells of predictions that come without a truth."""
    if not baseline:
        return None
    if settings_of(baseline.reference).multilabel:
        return "multilabel"
    return "classification" if OF_CLASSES in baseline.held else "regression"


def _described(options: Mapping[str, Any]) -> dict[str, str]:
    """The options that were given, by flag."""
    flags = ROLE_FLAGS | {"settings": "--set"}
    described = {}
    for name, value in options.items():
        given = value not in (None, ()) and (value is not False or name == "day_first")
        # A shell expands a glob anew each time, and the marks tell which files have been read.
        if given and name != "files":
            flag = flags.get(name, f"--{name.replace('_', '-')}")
            comma = f" {flag} " if name in (GROUP, AGAINST) else ","
            text = comma.join(value) if isinstance(value, tuple) else str(value)
            described[flag] = "given" if value is True else text
    return described


def _check_paths(replay: Replay, save: str | None, checkpoint: str | None) -> None:
    logs = [file.path for file in replay.files]
    if save:
        states.check_target("--save", save, [*logs, *filter(None, [checkpoint])])
    if checkpoint:
        states.check_target("--checkpoint", checkpoint, logs)
        if once := next((file for file in replay.files if file.size is None), None):
            raise UsageError(f"--checkpoint needs files that can be read again, not {once.name}")


def _report_skipped(replay: Replay) -> None:
    for example in replay.examples:
        say(f"skipped {Message(example).flags}")
    if replay.examples:
        say(f"skipped {count_of(replay.metric.skipped, 'bad row')} in all")
