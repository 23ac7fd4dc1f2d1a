"""What a replay shows while it runs."""

import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, Self

from streammetrics.cli.messages import say
from streammetrics.cli.results import Output
from streammetrics.cli.terminal import print_text
from streammetrics.report.outcomes import Outcome
from streammetrics.report.slices import Sliced
from streammetrics.sources.replay import Replay

_FIRST_SECONDS, _BAR_SECONDS, _RESULT_SECONDS = 0.3, 0.1, 1.0


class Display:
    """A progress bar on standard error if that is a terminal, and a live log's running results.

    Those are redrawn in place on a terminal, and otherwise printed whenever they have changed.
    So is the outcome of each check.
    """

    def __init__(self, replay: Replay, output: Output, summarise: Callable[[], Sliced]) -> None:
        self.replay, self.output, self.summarise = replay, output, summarise
        sizes = [file.size for file in replay.files]
        self._total = None if replay.follow or None in sizes else sum(filter(None, sizes))
        self._terminal = sys.stderr.isatty()
        self._in_place = self._terminal and sys.stdout.isatty()
        self._live: Any = None
        self._table: Any = None
        self._shown = (0, 0, 0)
        self._outcomes: dict[str, Any] = {}
        self._results_due = time.monotonic()
        self._bar_due = self._results_due + _FIRST_SECONDS

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._live:
            self._live.stop()

    def refresh(self) -> None:
        now = time.monotonic()
        if self.replay.follow and now >= self._results_due:
            self._show_results(now)
        if self._terminal and now >= self._bar_due:
            self._draw()
            self._bar_due = now + _BAR_SECONDS

    def _show_results(self, start: float) -> None:
        metric = self.replay.metric
        counts = (metric.rows, metric.skipped, getattr(metric, "late", 0))
        if counts == self._shown:
            return
        summary, self._shown = self.summarise(), counts
        self._tell_changes(summary.outcomes)
        if self._in_place:
            self._table = self.output.table(summary, self._start().console.width)
        else:
            self.output.print(summary)
            print_text("" if self.output.style == "json" else "\n")
        self._results_due = start + max(_RESULT_SECONDS, 10 * (time.monotonic() - start))

    def _tell_changes(self, outcomes: Sequence[Outcome]) -> None:
        """A check has changed if it fails in other places, whatever the values there."""
        for outcome in outcomes:
            now = outcome.problem, {failure.place for failure in outcome.failures}
            for line in outcome.lines() if now != self._outcomes.get(outcome.check) else ():
                say(line)
            self._outcomes[outcome.check] = now

    def _start(self) -> Any:
        if not self._live:
            from rich import progress
            from rich.console import Console
            from rich.live import Live

            console = Console(stderr=True)
            rows = progress.TextColumn("{task.fields[rows]:,} rows")
            columns: list[Any] = [progress.SpinnerColumn(), rows]
            if self.replay.follow:
                columns = [columns[0], "Following; Ctrl-C ends with the result"]
            elif self._total:
                columns = [progress.BarColumn(), progress.TaskProgressColumn(), rows]
                columns += [progress.TransferSpeedColumn(), progress.TimeRemainingColumn(), "left"]
            else:
                columns += [progress.TransferSpeedColumn(), progress.TimeElapsedColumn()]
            self._bar = progress.Progress(*columns, console=console)
            self._task = self._bar.add_task("", total=self._total, completed=self._done(), rows=0)
            self._live = Live(
                console=console, auto_refresh=False, transient=True, redirect_stdout=False
            )
            self._live.start()
        return self._live

    def _done(self) -> int:
        return sum(self.replay.progress.values())

    def _draw(self) -> None:
        from rich.console import Group

        live = self._start()
        self._bar.update(self._task, completed=self._done(), rows=self.replay.metric.rows)
        parts = (self._table, "", self._bar) if self._table else (self._bar,)
        live.update(Group(*parts), refresh=True)
