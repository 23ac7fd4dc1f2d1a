"""Print results, and those of saved states."""

from collections.abc import Iterable, Sequence
from functools import partial
from importlib.util import find_spec

from streammetrics.cli import states
from streammetrics.cli.checks import Check
from streammetrics.cli.messages import FAILED_CHECK, UsageError, in_flags, say
from streammetrics.cli.terminal import print_rich, print_text
from streammetrics.report.companions import sharing_companions
from streammetrics.report.origin import Origin
from streammetrics.report.page import write_report
from streammetrics.report.slices import (
    Sliced,
    sliced_csv,
    sliced_json,
    sliced_table,
    summarise_slices,
)
from streammetrics.sources.mixing import merge_logs


def print_summary(result: Sliced, style: str) -> None:
    if style == "table":
        print_rich(partial(sliced_table, result))
    else:
        print_text(sliced_json(result) if style == "json" else sliced_csv(result))


def conclude(result: Sliced, style: str, checks: Sequence[Check]) -> int:
    """Print the final result, and return the exit status."""
    summary = result.overall
    failures = [failure for check in checks if (failure := check.failure(result))]
    print_summary(result, style)
    for message in (*map(in_flags, summary.notes if summary.rows else ()), *failures):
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
    paths: Sequence[str],
    save: str | None,
    style: str,
    checks: Sequence[str],
    interval: float | None,
    report: str | None,
) -> int:
    tests = [Check.parse(text) for text in checks]
    if save:
        states.check_target("--save", save)
    check_report(report, [*paths, *filter(None, [save])])
    total = states.load(paths[0])[0]
    for path in paths[1:]:
        plan = states.load(path)[0]
        try:
            if plan.open_averages != total.open_averages:
                total, plan = (type(x)(states.settled(x)) for x in (total, plan))
            total = total._replace(
                metric=merge_logs(*sharing_companions(total.metric, plan.metric))
            )
        except ValueError as error:
            raise UsageError(f"{paths[0]} and {path}: {error}") from error
    if save:
        states.save(save, total)
    metric = states.settled(total)
    if report:
        write_report(metric, report, read=paths, level=interval or 0.95)
    return conclude(summarise_slices(metric, interval, Origin()), style, tests)
