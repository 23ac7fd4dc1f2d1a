"""Print results, and those of saved states."""

from collections.abc import Iterable, Sequence
from functools import partial
from importlib.util import find_spec

from streammetrics.cli import states
from streammetrics.cli.checks import Check
from streammetrics.cli.importing import import_metrics
from streammetrics.cli.messages import FAILED_CHECK, UsageError, say
from streammetrics.cli.planning import Plan
from streammetrics.cli.terminal import print_rich, print_text
from streammetrics.core.results import LEVEL
from streammetrics.errors import InputError, Message
from streammetrics.report.companions import sharing_companions
from streammetrics.report.page import write_report
from streammetrics.report.slices import (
    Sliced,
    sliced_csv,
    sliced_json,
    sliced_table,
    summarise_slices,
)
from streammetrics.sources.finding import find_files
from streammetrics.sources.mixing import merge_logs, migrate_keys


def print_summary(result: Sliced, style: str) -> None:
    if style == "table":
        print_rich(partial(sliced_table, result))
    else:
        for text in sliced_json(result) if style == "json" else sliced_csv(result):
            print_text(text)


def conclude(result: Sliced, style: str, checks: Sequence[Check]) -> int:
    """Print the final result, and return the exit status."""
    summary = result.overall
    failures = [failure for check in checks if (failure := check.failure(result))]
    print_summary(result, style)
    if style == "csv" and (left_out := result.origin.left_out()):
        say(left_out)
    notes = [Message(note).flags for note in summary.notes if summary.rows]
    for message in (*notes, *failures):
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
    style: str,
    checks: Sequence[str],
    interval: float | None,
    report: str | None,
    modules: Sequence[str],
    any_columns: bool = False,
) -> int:
    import_metrics(modules)
    tests = [Check.parse(text) for text in checks]
    if save:
        states.check_target("--save", save)
    # Each is searched alone, so that a state that is given twice is refused and not passed over.
    listings = [find_files([source], suffixes=["sm"]).check() for source in sources]
    paths = [file.path for listing in listings for file in listing.files]
    if not paths:
        raise UsageError(f"there are no states in {sources[0]}")
    check_report(report, [*paths, *filter(None, [save])])
    total, record = _merged(paths, any_columns=any_columns)
    if save:
        states.save(save, total, record)
    metric, origin = states.settled(total), record.settled(total)
    for listing in listings:
        origin = origin.passing_over(listing.passed_over)
    if report:
        write_report(metric, report, read=paths, level=interval or LEVEL, origin=origin)
    return conclude(summarise_slices(metric, interval, origin), style, tests)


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
