"""Print results, and those of saved states."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

from streammetrics.cli import states
from streammetrics.cli.checks import ROWS, Check
from streammetrics.cli.importing import import_metrics
from streammetrics.cli.messages import FAILED_CHECK, UsageError, say
from streammetrics.cli.planning import Plan
from streammetrics.cli.terminal import print_rich, print_text
from streammetrics.compose.access import axes_of, members_of
from streammetrics.compose.drift import Baseline
from streammetrics.core.accumulator import Accumulator, name_columns
from streammetrics.core.results import LEVEL
from streammetrics.errors import InputError, Message
from streammetrics.metrics.distances import OF_CLASSES, OF_NUMBERS
from streammetrics.report.companions import sharing_companions
from streammetrics.report.exports import sliced_csv, sliced_json
from streammetrics.report.origin import Origin
from streammetrics.report.page import write_page
from streammetrics.report.readings import COMPANION
from streammetrics.report.slices import Order, Sliced
from streammetrics.sources.finding import find_files
from streammetrics.sources.mixing import merge_logs, migrate_keys


@dataclass
class Output:
    """The options that say what is shown and checked, which may change under a checkpoint."""

    style: str
    checks: Sequence[Check]
    order: Order
    lead: str | None
    baseline: Baseline | None
    report: str | None
    title: str | None
    level: float | None

    @classmethod
    def take(cls, options: dict[str, Any]) -> "Output":
        """From a command's options. It removes its own, but for `interval`."""
        checks, baseline = [*map(Check.parse, options.pop("checks"))], None
        if path := options.pop("baseline"):
            plan, record, _ = states.load(path)
            if not record.origin.columns:  # It is from 0.3.0.
                migrate_keys(plan.metric)
            with states.reading(path):
                baseline = Baseline(plan.metric)
        order = Order(*map(options.pop, ("sort", "worst", "min_rows")))
        style, lead, report, title = map(options.pop, ("style", "lead", "report", "title"))
        if title is not None and not report:
            raise UsageError("--title needs --report")
        return cls(style, checks, order, lead, baseline, report, title, options["interval"])

    @property
    def names(self) -> list[str]:
        """Those that may be of metrics, which then need not be asked for as well."""
        names = [*(check.name for check in self.checks), self.lead, self.order.name]
        drifts = (*OF_NUMBERS, *OF_CLASSES) if self.baseline else ()
        return [name for name in names if name and name not in drifts]

    def require(self, metric: Accumulator, columns: Mapping[str, Sequence[str]]) -> None:
        """Refuse at once what this accumulator could not give, whatever rows may follow."""
        name_columns(metric, columns)
        drifts = self.baseline.measures(metric) if self.baseline else ()
        if self.baseline:
            self.baseline.measure(metric)  # Once there are rows, their columns must pair up.
        for check in self.checks:
            check.require(metric, drifts, intervals=bool(self.level))
        members = [name for name in members_of(metric) if not name.startswith(COMPANION)]
        for flag, name, known in (
            ("--lead", self.lead, members),
            ("--sort", self.order.name, [*members, *drifts, ROWS]),
        ):
            if name and name not in known:
                raise UsageError(f"{flag} {name}: it takes one of {', '.join(known)}")
        if (self.order.name or self.order.most) and not axes_of(metric):
            raise UsageError("--sort and --worst need slices, from --by or --time")

    def result(self, metric: Accumulator, origin: Origin, *, partial: bool = False) -> Sliced:
        """The results, with the outcomes of the checks."""
        result = Sliced(
            metric, self.level, origin, lead=self.lead, baseline=self.baseline, partial=partial
        )
        if self.order.name and self.order.name not in (ROWS, *result.drift):
            result.require_number("--sort", self.order.name)
        result.outcomes = [check.outcome(result, self.order.min_rows) for check in self.checks]
        return result

    def table(self, result: Sliced, width: int) -> Any:
        from streammetrics.report.slice_tables import sliced_table

        return sliced_table(result, self.order, width)

    def print(self, result: Sliced) -> None:
        if self.style == "table":
            print_rich(partial(self.table, result))
        else:
            for text in (sliced_json if self.style == "json" else sliced_csv)(result, self.order):
                print_text(text)

    def conclude(self, result: Sliced, read: Sequence[str] | None) -> int:
        """Print the final result, and return the exit status. Without `read` there is no page."""
        try:  # Printing comes first, as it is the first reading of a slice that gives its notes.
            self.print(result)
        finally:
            notes = [*result.overall.notes, *result.notes] if result.overall.rows else []
            if self.report and read is not None:
                level = self.level or LEVEL
                write_page(result, self.report, title=self.title, read=read, level=level)
        if self.style == "csv" and (left_out := result.origin.left_out()):
            say(left_out)
        failures = [line for x in result.outcomes if not x.passed for line in x.lines()]
        for message in (*(Message(note).flags for note in notes), *failures):
            say(message)
        return FAILED_CHECK if failures else 0


def check_report(path: str | None, others: Iterable[str]) -> None:
    """Refuse at once a page that could not be written in the end."""
    if path:
        states.check_target("--report", path, others, state=False)
        if missing := [name for name in ("matplotlib", "jinja2") if not find_spec(name)]:
            raise UsageError(
                f"--report needs {missing[0]}; install streammetrics with its [plot] extra"
            )


def merge_states(
    sources: Sequence[str],
    save: str | None,
    modules: Sequence[str],
    any_columns: bool = False,
    **options: Any,
) -> int:
    import_metrics(modules)
    output = Output.take(options)
    if save:
        states.check_target("--save", save)
    # Each is searched alone, so that a state that is given twice is refused and not passed over.
    listings = [find_files([source], suffixes=["sm"]).check() for source in sources]
    paths = [file.path for listing in listings for file in listing.files]
    if not paths:
        raise UsageError(f"there are no states in {sources[0]}")
    check_report(output.report, [*paths, *filter(None, [save])])
    total, record = _merged(paths, any_columns=any_columns)
    output.require(total.metric, record.origin.columns)
    if save:
        states.save(save, total, record)
    metric, origin = states.settled(total), record.settled(total)
    for listing in listings:
        origin = origin.passing_over(listing.passed_over)
    return output.conclude(output.result(metric, origin), paths)


def _merged(paths: Sequence[str], *, any_columns: bool) -> tuple[Plan, states.Record]:
    total, (origin, runs), _ = states.load(paths[0])
    holders, named = dict.fromkeys(runs, paths[0]), paths[0]
    for path in paths[1:]:
        plan, record, _ = states.load(path)
        if twice := next((holders[run] for run in record.runs if run in holders), None):
            raise UsageError(
                f"{twice} and {path} hold the same rows, which would count twice; leave one out"
            )
        if bool(origin.columns) != bool(record.origin.columns):  # One of them is from 0.3.0.
            old, new = (plan, total) if origin.columns else (total, plan)
            migrate_keys(old.metric, new.metric)
        try:
            if plan.open_averages != total.open_averages:
                total, plan = (type(x)(states.settled(x)) for x in (total, plan))
            both = sharing_companions(total.metric, plan.metric)
            total = total._replace(metric=merge_logs(*both, any_columns=any_columns))
        except ValueError as error:
            raise InputError.at(f"{named} and {path}", error) from error
        holders |= dict.fromkeys(record.runs, path)
        origin, named = origin + record.origin, named if origin.columns else path
    return total, states.Record(origin, list(holders))
