"""The commands and their options."""

import gc
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import click

from streammetrics import __version__
from streammetrics.cli.messages import BAD_INPUT, INTERRUPTED, explain, say
from streammetrics.core import stores
from streammetrics.roles import AGAINST, GROUP, PREDICTIONS, ROLE_FLAGS, ROLES


class _Command(click.Command):
    """Refuses a flag that is given twice, where click would keep the last."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for option in given:
            if isinstance(option, click.Option) and not option.multiple and given.count(option) > 1:
                flag = "/".join(option.opts + option.secondary_opts)
                listed = "," in (option.metavar or "")
                remedy = (
                    f"list all its values at once, as in {flag} a,b" if listed else "give it once"
                )
                if option.name in PREDICTIONS:
                    remedy += ", or give a second model with --against"
                raise click.UsageError(f"{flag} is given twice; {remedy}")
        return super().parse_args(ctx, args)


def _output(flag: str, metavar: str, text: str) -> Any:
    """An option for a path to write to. An address is checked before a message can repeat it."""

    def check(context: click.Context, option: click.Parameter, path: str | None) -> str | None:
        return stores.checked_target(path) if stores.is_url(path) else path

    return click.option(flag, metavar=metavar, help=text, callback=check)


def _together(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """One decorator for several options, which the help lists in this order."""

    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _column(name: str) -> Any:
    role = ROLES[name]
    metavar = "COL[,COL...]" if role.several else "COL"
    repeated = name in (GROUP, AGAINST)
    return click.option(ROLE_FLAGS[name], name, multiple=repeated, metavar=metavar, help=role.help)


_FORMATS, _SKIP_OR_KEEP = click.Choice(["table", "json", "csv"]), click.Choice(["skip", "keep"])
_SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)
_columns = _together(*map(_column, ROLE_FLAGS))
_output_options = _together(
    click.option("--format", "style", type=_FORMATS, default="table", help="Of the output."),
    click.option(
        "--check",
        "checks",
        multiple=True,
        metavar="TEST",
        help="Exit with 1 unless this holds, as in 'roc_auc>=0.9', 'each:roc_auc>=0.7' or "
        "'latest:psi<0.2'. Repeatable.",
    ),
    click.option(
        "--min-rows",
        type=click.IntRange(0),
        default=0,
        metavar="N",
        help="Spare smaller slices in checks, and sort them last.",
    ),
    click.option("--baseline", metavar="STATE", help="Give the drift from this saved state."),
    click.option("--lead", metavar="METRIC", help="The metric that comes first and ranks slices."),
    click.option("--sort", metavar="METRIC", help="List slices by this, the worst first."),
    click.option("--worst", type=click.IntRange(1), metavar="N", help="List only so many slices."),
    click.option(
        "--interval", type=_SHARE, metavar="LEVEL", help="Add confidence intervals, as in 0.95."
    ),
    _output("--report", "PAGE", "Write an HTML page with findings and plots."),
    click.option("--title", metavar="TEXT", help="The heading of that page."),
)
_dialect_options = _together(
    click.option("--text-keys", is_flag=True, help="Keep the keys 1 and 1.0 apart."),
    click.option("--separator", metavar="CHAR", help="Between cells, as in ';' or tab."),
    click.option("--header-line", type=int, metavar="N", help="The line that names the columns."),
    click.option("--no-header", is_flag=True, help="Name the columns by number, from 1."),
    click.option("--row-names", is_flag=True, help="Rows start with a name, as R writes them."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The other is for thousands."),
    click.option("--backslash-escapes", is_flag=True, help="Quotes are escaped as by Spark."),
    click.option("--totals", type=_SKIP_OR_KEEP, help="Rows that look like totals."),
    click.option("--repeated-headers", type=_SKIP_OR_KEEP, help="Rows that look like the header."),
    click.option(
        "--json-layout",
        type=click.Choice(["lines", "document"]),
        help="An object on each line, or one table.",
    ),
)
_import = click.option(
    "--import",
    "modules",
    multiple=True,
    metavar="MODULE",
    help="A Python module with metrics of your own. Repeatable.",
)
_save = _output("--save", "STATE", "Write the state, for merge and show.")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="streammetrics")
def cli() -> None:
    """Evaluate a model from prediction logs of any size.

    Exits with 0, with 1 for a failed --check, and with 2 for bad usage or input.
    """


cli.command_class = _Command


@cli.command()
@click.argument("files", nargs=-1, metavar="[FILE]...")
@click.option(
    "--sql", metavar="QUERY", help="Read the result of a DuckDB query, in place of files."
)
@_columns
@click.option(
    "--column", multiple=True, metavar="ROLE=COL", help="For a metric's own role. Repeatable."
)
@click.option(
    "--where",
    multiple=True,
    metavar="FILTER",
    help="Count only such rows, as in 'dt>=2026-12-08' or 'country in US,DE'. Repeatable.",
)
@click.option(
    "--metrics",
    multiple=True,
    metavar="NAME,...",
    help="As in 'roc_auc,f1(average=macro)'. The default is a set for the task.",
)
@click.option(
    "--task",
    type=click.Choice(
        ["regression", "classification", "multiclass", "multilabel", "clustering", "ranking"]
    ),
    help="Needed only where the columns leave it open.",
)
@click.option("--pos-label", metavar="L", help="The positive class, which a single score is about.")
@click.option("--labels", metavar="A,B,C", help="The classes, in the order of the score columns.")
@click.option("--class-names", metavar="A,B,C", help="What to call the classes 0, 1, 2 and so on.")
@click.option("--average", metavar="HOW", help="binary, micro, macro, weighted or none.")
@click.option("--threshold", type=float, help="A score from here up predicts the positive class.")
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="OPTION=VALUE",
    help="Set an option of every metric that has it. Repeatable.",
)
@click.option(
    "--cut",
    multiple=True,
    metavar="COL=EDGE,...",
    help="Slice by ranges of a column, as in age=18,30,65. Repeatable.",
)
@click.option("--window", metavar="SIZE", help="As in 1h, 1d, 1w, 1mo, or a number of steps.")
@click.option("--step", metavar="SIZE", help="How far apart windows start, if they slide.")
@click.option("--keep", type=int, metavar="N", help="Keep only the newest windows.")
@click.option("--tz", metavar="ZONE", help="Of windows, and of timestamps that name none.")
@click.option("--day-first/--month-first", default=None, help="How to read 01/02/2024.")
@click.option("--time-format", metavar="FORMAT", help="As in %Y%m%d, or a unit: s, ms, us, ns.")
@click.option("--resamples", type=int, metavar="N", help="For --interval and --against.")
@click.option("--seed", type=int, metavar="N", help="Of the resampling.")
@_import
@_output_options
@_save
@click.option("--skip-bad-rows", is_flag=True, help="Count and report bad rows, and go on.")
@click.option("--text-labels", is_flag=True, help="Keep labels as written, even numbers.")
@_dialect_options
@click.option("--encoding", default="utf-8", metavar="NAME", help="Of text files, if not UTF-8.")
@click.option("--follow", is_flag=True, help="Keep reading as the logs grow, until Ctrl-C.")
@_output("--checkpoint", "PATH", "Keep the state and position here, to resume.")
@click.option("--allow-gaps", is_flag=True, help="Go on where rotated or deleted rows may be gone.")
@click.option("--scheduler", metavar="ADDRESS", help="Spread the files over this Dask cluster.")
def replay(**options: Any) -> int:
    """Compute metrics from prediction logs.

    FILE is a CSV, TSV, JSON, JSON Lines, Parquet or Arrow file, perhaps under gzip or zstd; a
    folder; a glob; or - for standard input. It may be in s3://, gs:// or abfs://, as may states and
    reports. Name nested fields with dots.

    \b
      streammetrics replay log.csv --true label --score p
      streammetrics replay 'logs/*.jsonl.gz' --true y --pred output.value --metrics rmse,r2
    """
    from streammetrics.cli.replaying import run

    return run(**options)


@cli.command()
@click.argument("states", nargs=-1, required=True, metavar="STATE...")
@_import
@_output_options
@_save
@click.option("--any-columns", is_flag=True, help="Merge states of columns with other names.")
def merge(states: Sequence[str], **options: Any) -> int:
    """Combine saved states and print the result. STATE is a file, a folder or a glob."""
    from streammetrics.cli.results import merge_states

    return merge_states(states, **options)


@cli.command()
@click.argument("state")
@_import
@_output_options
def show(state: str, **options: Any) -> int:
    """Print the result of a saved state or checkpoint."""
    from streammetrics.cli.results import merge_states

    return merge_states([state], save=None, **options)


@cli.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@_import
def metrics(names: Sequence[str], modules: Sequence[str]) -> int:
    """List the metrics and their options, or describe some."""
    from streammetrics.cli.catalogue import describe
    from streammetrics.cli.importing import import_metrics

    import_metrics(modules)
    describe(names)
    return 0


@cli.command()
@click.argument(
    "tasks",
    nargs=-1,
    metavar="[TASK]...",
    type=click.Choice(["binary", "multiclass", "regression", "ranking"]),
)
@click.option(
    "--dtype",
    "dtypes",
    multiple=True,
    type=click.Choice(["float32", "float64"]),
    help="Of scores and values. The default is both.",
)
def warm(tasks: Sequence[str], dtypes: Sequence[str]) -> int:
    """Compile the usual kernels now, as when building an image.

    TASK is binary, multiclass, regression or ranking. The default is all four. To compile just what
    a job of your own needs, run it once on a sample with STREAMMETRICS_COMPILE=always.
    """
    from streammetrics.cli.warming import fill_cache

    fill_cache(tasks, dtypes, lambda arguments: cli.main(arguments, standalone_mode=False))
    return 0


def run(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    try:
        status = cli.main(
            arguments, "streammetrics", standalone_mode=False, windows_expand_args=False
        )
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return BAD_INPUT
    except (click.Abort, KeyboardInterrupt):
        return INTERRUPTED
    except click.ClickException as error:
        say(f"error: {error.format_message()}")
        return BAD_INPUT
    except (ValueError, OSError, MemoryError, ModuleNotFoundError) as error:
        say(f"error: {explain(error)}")
        return BAD_INPUT
    return int(status or 0)


def main() -> NoReturn:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Shells ignore it for `command &`.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    # Loading numba makes many objects and no garbage. Collecting among them, and freeing them at
    # the end, would take as long as parsing millions of rows.
    gc.set_threshold(200_000)
    status = run()
    sys.stderr.flush()
    os._exit(status)
