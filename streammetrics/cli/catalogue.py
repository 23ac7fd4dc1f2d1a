"""The metrics that can be asked for, which are those of the package and of --import."""

import dataclasses
import difflib
import inspect
import re
from collections.abc import Collection, Iterable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

from streammetrics import api
from streammetrics.cli.messages import UsageError
from streammetrics.cli.terminal import print_rich, print_text
from streammetrics.core.help import SETTINGS
from streammetrics.core.metric import BoundedMetric, Metric
from streammetrics.metrics import (
    density,
    descriptive,
    entities,
    forecasts,
    geometry,
    labels,
    partitions,
    predictions,
    quantiles,
    regression,
    retrieval,
    vectors,
)
from streammetrics.roles import ROLE_FLAGS, ROLES, Y_PRED
from streammetrics.sources.cells import literal_of

_SPEC = re.compile(r"(?:([\w-]+)\s*=\s*)?([\w-]+)\s*(?:\((.*)\))?", re.DOTALL)
_WORDS = {"none": None, "null": None, "nan": float("nan")}
_TASKS: dict[str, tuple[type[Metric], ...]] = {
    "regression": (
        regression.OutputsMetric,
        density.DensityMetric,
        forecasts.CRPS,
        vectors.VectorMetric,
    ),
    "clustering": (geometry.GeometryMetric, partitions.PairMetric, partitions.TableMetric),
    "ranking": (retrieval.QueryMetric,),
    "tagging": (entities.EntityMetric,),
    "description": (
        descriptive.Mean,
        descriptive.Extreme,
        descriptive.Variance,
        quantiles.Quantile,
        predictions.ClassShares,
    ),
}
OWN_TASK = "custom metric"
_own: dict[str, type[Metric]] = {}


class Spec(NamedTuple):
    """A metric as it was asked for, and the key of its result."""

    key: str
    kind: type[Metric]
    options: dict[str, Any]


def kinds() -> dict[str, type[Metric]]:
    return dict(sorted(({x.name: x for x in _metrics_of(api)} | _own).items()))


def add_own(modules: Iterable[ModuleType]) -> None:
    """Offer the metrics of these modules, in place of any that were added before."""
    _own.clear()
    for kind in (x for module in modules for x in _metrics_of(module) if is_own(x)):
        if kinds().get(kind.name, kind) is not kind:
            raise UsageError(
                f"two metrics are named {kind.name}; rename {kind.__module__}.{kind.__name__}"
            )
        _own[kind.name] = kind


def _metrics_of(module: ModuleType) -> list[type[Metric]]:
    classes = (x for x in vars(module).values() if isinstance(x, type))
    return [x for x in classes if issubclass(x, Metric) and not inspect.isabstract(x)]


def is_own(kind: type) -> bool:
    return not kind.__module__.startswith("streammetrics.")


def options_of(kind: type[Metric]) -> dict[str, Any]:
    """Each option with its default, which is `dataclasses.MISSING` if it is required."""
    return {field.name: field.default for field in dataclasses.fields(kind)}


def task_of(kind: type[Metric]) -> str:
    if all(is_own(base) or base in BoundedMetric.__mro__ for base in kind.__mro__):
        return OWN_TASK
    return next(
        (task for task, bases in _TASKS.items() if issubclass(kind, bases)), "classification"
    )


def find(name: str) -> type[Metric]:
    known = {re.sub("[-_]", "", key.lower()): kind for key, kind in kinds().items()}
    wanted = re.sub("[-_]", "", name.lower())
    if wanted in known:
        return known[wanted]
    near = [key for key, kind in known.items() if name in kind.sklearn]
    near = near or difflib.get_close_matches(wanted, known) + [x for x in known if wanted in x]
    hint = f"did you mean {' or '.join(dict.fromkeys(known[x].name for x in near[:4]))}? "
    raise UsageError(
        f"there is no metric {name!r}; {hint * bool(near)}`streammetrics metrics` lists all"
    )


def split(text: str) -> list[str]:
    """The items between commas, apart from commas in brackets or quotes."""
    items, depth = [""], 0
    for token in re.findall(r""""[^"]*"|(?<!\w)'[^']*'|.""", text, re.DOTALL):
        depth += (token in ("(", "[")) - (token in (")", "]"))
        if token == "," and not depth:
            items.append("")
        else:
            items[-1] += token
    return [item.strip() for item in items if item.strip()]


def parse_value(text: str) -> Any:
    """A list in brackets, quoted text, none, or whatever the text means in a cell."""
    text = text.strip()
    if text[:1] + text[-1:] in ("[]", "()"):
        return [parse_value(item) for item in split(text[1:-1])]
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return text[1:-1]
    return _WORDS.get(text.lower(), literal_of(text))


def parse_options(items: Iterable[str]) -> dict[str, Any]:
    options = {}
    for item in items:
        name, equals, value = item.partition("=")
        if not equals:
            raise UsageError(f"write an option as name=value, not {item!r}")
        if (name := name.strip().replace("-", "_")) in options:
            raise UsageError(f"the option {name} is given twice")
        options[name] = parse_value(value)
    return options


def parse_specs(texts: Iterable[str]) -> list[Spec]:
    """Metrics written as `name`, `name(option=value, ...)` or `key=name(...)`."""
    parsed = []
    for text in dict.fromkeys(item for listed in texts for item in split(listed)):
        if not (found := _SPEC.fullmatch(text)):
            raise UsageError(f"write a metric as name or name(option=value, ...), not {text!r}")
        kind, options = find(found[2]), parse_options(split(found[3] or ""))
        if unknown := options.keys() - options_of(kind).keys():
            raise UsageError(
                f"{kind.name} has no option {min(unknown)}; it has {', '.join(options_of(kind))}"
            )
        parsed.append((found[1], found[3], Spec(found[1] or kind.name, kind, options)))
    keys = [spec.key for *_, spec in parsed]
    specs = [
        spec._replace(key=f"{spec.key}({written.replace(' ', '')})")
        if written and not key and keys.count(spec.key) > 1
        else spec
        for key, written, spec in parsed
    ]
    if len({spec.key for spec in specs}) < len(specs):
        raise UsageError("two metrics have the same name; give one its own, as in mine=f1")
    return specs


def build(spec: Spec) -> Metric:
    defaults = options_of(spec.kind)
    for name, default in defaults.items():
        if default is dataclasses.MISSING and name not in spec.options:
            raise UsageError(f"{spec.key} needs {name}; ask for '{spec.kind.name}({name}=...)'")
    for name, value in spec.options.items():
        if isinstance(defaults[name], bool) and value not in (True, False):
            raise UsageError(f"{spec.key}: {name} must be true or false, not {value!r}")
    options = dict(spec.options)
    for field in dataclasses.fields(spec.kind):
        takes_metric = isinstance(field.type, type) and issubclass(field.type, Metric)
        if takes_metric and (inner := parse_specs([str(options.get(field.name) or "")])):
            options[field.name] = build(inner[0])
    try:
        return spec.kind(**options)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{spec.key}: {error}") from error


def lacking(metric: Metric, roles: Iterable[str]) -> str | None:
    """The flags that a metric needs and was not given."""
    given = set(roles)
    for statistic in metric.statistics():
        roles = [role for role in statistic.inputs if role in ROLES]
        for choices in (roles[:1], roles[1:]):
            if choices and given.isdisjoint(choices):
                return " or ".join(ROLE_FLAGS.get(role, role) for role in choices)
    return None


def reads_scores(kind: type[Metric], threshold: float | None, roles: Collection[str]) -> bool:
    """Whether a metric takes its predictions from the scores, given columns in these roles."""
    if issubclass(kind, labels.LabelMetric):
        return Y_PRED not in roles or threshold is not None
    return task_of(kind) in ("classification", "ranking", OWN_TASK)


def _written(kind: type[Metric], settings: bool) -> list[str]:
    def value(default: Any) -> str:
        return "REQUIRED" if default is dataclasses.MISSING else str(default).lower()

    options = options_of(kind).items()
    return [f"{name}={value(x)}" for name, x in options if (name in SETTINGS) == settings]


def describe(names: Sequence[str]) -> None:
    """Print all metrics in brief, or the named ones in full."""
    from rich.table import Table
    from rich.text import Text

    if names:
        print_text("\n".join(_in_full(find(name)) for name in names))
        return
    table = Table(box=None, pad_edge=False)
    table.add_column("metric", style="bold", no_wrap=True)
    table.add_column("what it is, and its options with their defaults")
    for name, kind in kinds().items():
        text = Text(" ".join((kind.__doc__ or "").split("\n\n")[0].split()))
        if options := _written(kind, settings=False):
            text.append("\n" + "  ".join(options), "cyan")
        table.add_row(name, text)
    shared = "  ".join(_written(Metric, settings=True))  # type: ignore[type-abstract]
    print_rich(lambda width: table)
    print_text(
        f"\nAll take: {shared}\n"
        "Set options as in --metrics 'f1(average=macro)', or for all with --set OPTION=VALUE.\n"
        "`streammetrics metrics NAME` explains a metric's options.\n"
    )


def _in_full(kind: type[Metric]) -> str:
    """Its help, without the examples in Python."""
    text = (kind.__doc__ or "").split(">>>")[0].strip()
    options = ", ".join(_written(kind, settings=False))
    return f"{kind.name}({options})\n\n{text}\n"
