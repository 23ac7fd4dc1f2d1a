"""Print results, and those of saved states."""

from collections.abc import Sequence

from streammetrics.cli import states
from streammetrics.cli.checks import Check
from streammetrics.cli.messages import FAILED_CHECK, UsageError, in_flags, say
from streammetrics.cli.terminal import print_rich, print_text
from streammetrics.report.formats import to_csv, to_json
from streammetrics.report.summary import Summary, summarise


def print_summary(summary: Summary, style: str) -> None:
    if style == "table":
        from streammetrics.report.table import to_table

        print_rich(lambda width: to_table(summary, width))
    else:
        print_text(to_json(summary) if style == "json" else to_csv(summary))


def conclude(summary: Summary, style: str, checks: Sequence[Check]) -> int:
    """Print the final result, and return the exit status."""
    failures = [failure for check in checks if (failure := check.failure(summary))]
    print_summary(summary, style)
    for message in (*map(in_flags, summary.notes if summary.rows else ()), *failures):
        say(message)
    return FAILED_CHECK if failures else 0


def merge_states(paths: Sequence[str], save: str | None, style: str, checks: Sequence[str]) -> int:
    tests = [Check.parse(text) for text in checks]
    if save:
        states.check_target("--save", save)
    total = states.load(paths[0])[0]
    for path in paths[1:]:
        plan = states.load(path)[0]
        try:
            if plan.open_averages != total.open_averages:
                total, plan = (type(x)(states.settled(x)) for x in (total, plan))
            total.metric.merge(plan.metric)
        except ValueError as error:
            raise UsageError(f"{paths[0]} and {path}: {error}") from error
    if save:
        states.save(save, total)
    return conclude(summarise(states.settled(total)), style, tests)
