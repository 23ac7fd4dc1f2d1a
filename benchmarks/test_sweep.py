"""Every metric, on inputs that nothing was tuned to: one change at a time from a plain batch."""

import functools
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import scors
import torch
import torcheval.metrics as te
import torchmetrics as tm
import torchmetrics.classification as tc
from sklearn import metrics as sk

import streammetrics as sm
from benchmarks import streams
from benchmarks.entrants import ENTRANTS, VARIANTS, of_classes
from benchmarks.harness import Contest, contests, then, with_peak
from benchmarks.streams import peer, torch_peer, whole

BATCHES = {32: 2000, 4096: 200, 10**6: 6}
NAMED = {entrant.name: entrant for entrant in ENTRANTS}


def test_no_metric_is_left_out():
    kinds = {name for name in sm.__all__ if hasattr(getattr(sm, name), "formula")}
    assert kinds == NAMED.keys()


def ours(make, kind="arrays", roles=()):
    def run(data):
        metric = make()
        if roles:
            for batch in getattr(data, kind):
                metric.update(**dict(zip(roles, batch, strict=True)))
        else:
            for batch in getattr(data, kind):
                metric.update(*batch)
        return metric.compute()

    return run


def sized(entrant, rows):
    """Batches and rows. Slow peers get a shorter stream, and past that smaller batches."""
    batches, most = BATCHES[rows], 6 * 10**6 // entrant.shrink
    return min(batches, max(2, most // rows)), min(rows, most // 2)


def race(entrant, rows, form="", *, change=None, run=None, peers=None):
    size = sized(entrant, rows)
    data = entrant.source(*size)
    return Contest(
        f"{entrant.name}{form and ', '}{form}",
        2,
        changed(data, change) if change else data,
        then(run or ours(entrant.make, roles=entrant.roles), lambda x, _: entrant.part(x)),
        peers or entrant.peers,
        per=size[0],
        rtol=entrant.rtol,
        seconds=0.1,
        column=f"{rows:,} rows" if rows < 10**6 else "Large",
    )


test_every_metric = contests(*(race(entrant, rows) for rows in BATCHES for entrant in ENTRANTS))
test_variants = contests(*(race(x, rows, form) for rows in BATCHES for form, x in VARIANTS.items()))


@functools.cache
def changed(source, change):
    """The same stream in another form. Peers keep their own array type, but get the values."""

    def data():
        made = source()
        made.arrays = [change(*batch) for batch in made.arrays]
        if type(made.arrays[0][0]) is np.ndarray:
            made.whole = [np.concatenate(column) for column in zip(*made.arrays, strict=True)]
            if made.whole[-1].dtype.kind != "U":  # torch cannot index with small integers.
                kind = made.tensors[0][-1].dtype if made.whole[-1].itemsize == 1 else None
                made.tensors = [
                    tuple(torch.from_numpy(x).to(kind) for x in batch) for batch in made.arrays
                ]
        return made

    return data


def each(convert):
    return lambda *columns: tuple(map(convert, columns))


def floats(convert):
    return each(lambda x: convert(x) if x.dtype.kind == "f" else x)


def in_order(y, p):
    order = np.argsort(p)
    return y[order], p[order]


LAYOUTS = {
    "strided": each(lambda x: x.repeat(2, axis=0)[::2]),
    "pandas": each(pd.Series),
    "Polars": each(pl.Series),
    "Arrow": each(pa.array),
}
FLOAT64 = floats(lambda x: x.astype(np.float64))
NARROW = each(lambda x: (10 * x if x.dtype.kind == "f" else x).astype(np.int8))
RANKINGS = {
    "sorted": in_order,
    "tied": lambda y, p: (y, p.round(2)),
    "skewed": lambda y, p: (y, p**20),
}
WORDS = np.array(["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hedgehog", "ibis", "jay"])
TEXTS = {
    "NumPy text": each(WORDS.take),
    "Polars text": each(lambda x: pl.Series(WORDS.take(x))),
    "pandas text": each(lambda x: pd.Series(WORDS.take(x))),
    "pandas categories": each(lambda x: pd.Series(pd.Categorical.from_codes(x, WORDS))),
    "lists of text": each(lambda x: WORDS.take(x).tolist()),
}


def polars_counts(data):
    frame = getattr(data, "frame", None)
    if frame is None:
        columns = (
            np.concatenate([np.asarray(x, str) for x in c]) for c in zip(*data.arrays, strict=True)
        )
        frame = data.frame = pl.DataFrame(dict(zip("yp", columns, strict=True)))
    return frame.group_by("y", "p").len()


def f1_of(counts, _=None):
    y, p, weights = counts.select("y", "p", "len")
    return sk.f1_score(y, p, sample_weight=weights, average="macro")


def counter(data):
    """Lists would first have to become a frame, which takes longer than this."""
    counts = Counter()
    for y, p in data.arrays:
        counts.update(zip(y, p, strict=True))
    return counts


def f1_of_counter(counts, _):
    return f1_of(
        pl.DataFrame([(*x, n) for x, n in counts.items()], ["y", "p", "len"], orient="row")
    )


counter.convert = f1_of_counter
polars_counts.takes_batches, polars_counts.convert = False, f1_of


@functools.cache
def ramp(rows, dtype=np.float32):
    return np.linspace(0.5, 2, rows, dtype=dtype)


def all_weights(data, dtype=np.float32):
    return np.tile(ramp(len(data.arrays[0][0]), dtype), len(data.arrays))


def with_weights(function, keyword="sample_weight", **options):
    """A peer that gets all rows at once, and their weights at no cost."""

    def run(data):
        if not hasattr(data, "weights"):
            data.weights = all_weights(data)
        return function(*data.whole, **{keyword: data.weights}, **options)

    run.takes_batches, run.label = False, function.__name__
    return run


def weighted_log_loss(data):
    weights = torch.from_numpy(ramp(len(data.arrays[0][0])))
    losses = [-(p + y - 1).abs_().log_().dot(weights) for y, p in data.tensors]
    return sum(losses) / len(losses) / weights.sum()


def weighted(make):
    def run(data):
        metric, weights = make(), ramp(len(data.arrays[0][0]))
        for batch in data.arrays:
            metric.update(*batch, sample_weight=weights)
        return metric.compute()

    return run


def weighted_torcheval(kind, keyword):
    def run(data):
        metric, weights = kind(), torch.linspace(0.5, 2, len(data.arrays[0][0]))
        for y, p in data.tensors:
            metric.update(p, y, **{keyword: weights})
        return metric.compute()

    return {"torcheval": run}


WEIGHTED = {
    "MSE": weighted_torcheval(te.MeanSquaredError, "sample_weight"),
    "R2": {"sklearn": with_weights(sk.r2_score)},
    "F1": {"sklearn": with_weights(sk.f1_score, average="macro")},
    "LogLoss": {"torch": weighted_log_loss},
    "ROCAUC": {"scors": with_weights(scors.roc_auc, "weights")},
}


def with_classes(name, classes):
    peers = {
        "Accuracy": NAMED["Accuracy"].peers,
        "F1": {"torcheval": torch_peer(of_classes(te.MulticlassF1Score, classes))},
        "AdjustedRandIndex": {"sklearn": whole(sk.adjusted_rand_score)},
    }[name]
    if name == "F1" and classes <= 100:  # Its table is quadratic in the classes.
        peers["torchmetrics"] = peer(tc.MulticlassF1Score, classes)
    source = partial(lambda batches, rows: streams.labels(batches, rows, classes))
    return NAMED[name]._replace(source=source, peers=peers)


def libraries(entrant):
    """Its peers but for lines of NumPy, which would get the columns in our form."""
    return {name: run for name, run in entrant.peers.items() if name != "NumPy"}


def forms(rows):
    """One metric stands for each kernel: sums, moments, counts, tables and the histogram."""
    for name, peers in WEIGHTED.items():
        entrant = NAMED[name]
        yield race(entrant, rows, "weighted", run=weighted(entrant.make), peers=peers)
        yield race(entrant, rows, "tensors", run=ours(entrant.make, "tensors"))
        for form, change in LAYOUTS.items():
            yield race(entrant, rows, form, change=change, peers=libraries(entrant))
        if name != "F1":
            yield race(entrant, rows, "float64", change=FLOAT64)
    for name in ("MAE", "F1"):
        yield race(NAMED[name], rows, "int8", change=NARROW, peers=libraries(NAMED[name]))
    for name in ("Accuracy", "F1", "AdjustedRandIndex"):
        for classes in (2, 100, 50_000):
            yield race(with_classes(name, classes), rows, f"{classes:,} classes")
    for form, change in TEXTS.items():
        yield race(
            NAMED["F1"]._replace(shrink=3),
            rows,
            form,
            change=change,
            peers={"Counter": counter} if "lists" in form else {"Polars": polars_counts},
        )
    for form, change in RANKINGS.items():
        yield race(NAMED["ROCAUC"], rows, form, change=change)


test_forms = contests(*(contest for rows in BATCHES for contest in forms(rows)))

TEAMS = {
    "regression": {sm.MSE: tm.MeanSquaredError, sm.MAE: tm.MeanAbsoluteError, sm.R2: tm.R2Score},
    "labels": {
        NAMED["F1"].make: partial(tc.MulticlassF1Score, 10, validate_args=False),
        sm.Accuracy: partial(tc.MulticlassAccuracy, 10, average="micro", validate_args=False),
        sm.MCC: partial(tc.MulticlassMatthewsCorrCoef, 10, validate_args=False),
    },
}


def collected(name, team, rows):
    run = ours(lambda: sm.Collection([make() for make in team]))
    theirs = torch_peer(lambda: tm.MetricCollection([make() for make in team.values()]))
    return race(NAMED[name], rows, "with two others", run=run, peers={"torchmetrics": theirs})


@functools.cache
def with_keys(source):
    def data():
        made = source()
        keys = np.random.default_rng(1).integers(0, 100, len(made.whole[0]))
        made.frame = pl.DataFrame({"y": made.whole[0], "p": made.whole[1], "key": keys})
        made.keys = np.split(keys, len(made.arrays))
        return made

    return data


def grouped(name, query, rows):
    def run(data):
        metric = sm.Grouped(NAMED[name].make())
        for batch, keys in zip(data.arrays, data.keys, strict=True):
            metric.update(*batch, group=keys)
        return metric.compute()

    def theirs(data):
        return query(data.frame)

    def in_order(found, _):
        parts = found.sort("key").partition_by("key") if name == "F1" else ()
        return [*map(f1_of, parts)] or found.sort("key")[:, 1].to_numpy()

    theirs.takes_batches, theirs.convert = False, in_order
    contest = race(NAMED[name], rows, "100 groups", run=run, peers={"Polars": theirs})
    contest.data = with_keys(contest.data)
    return contest


Y, P = pl.col("y"), pl.col("p")
QUERIES = {
    "MSE": lambda frame: frame.group_by("key").agg(((Y - P) ** 2).mean()),
    "Pearson": lambda frame: frame.group_by("key").agg(pl.corr(Y, P)),
    "F1": lambda frame: frame.group_by("key", "y", "p").len(),
    "LogLoss": lambda frame: frame.group_by("key").agg(-(Y * P + (1 - Y) * (1 - P)).log().mean()),
}

test_composed = contests(
    *(
        collected(name, team, rows)
        for rows in BATCHES
        for name, team in zip(("MSE", "F1"), TEAMS.values(), strict=True)
    ),
    *(grouped(name, query, rows) for rows in BATCHES for name, query in QUERIES.items()),
)

STATES = {
    "MSE": (NAMED["MSE"], te.MeanSquaredError),
    "R2": (NAMED["R2"], te.R2Score),
    "F1": (NAMED["F1"], of_classes(te.MulticlassF1Score)),
    "F1 of 50,000 classes": (with_classes("F1", 50_000), of_classes(te.MulticlassF1Score, 50_000)),
    "ROC AUC": (NAMED["ROCAUC"]._replace(source=streams.scores), te.BinaryAUROC),
}
FOLDER = tempfile.TemporaryDirectory()
OUR_FILE, THEIR_FILE = Path(FOLDER.name, "ours"), Path(FOLDER.name, "theirs")


def state_contests(name, entrant, kind):
    """What follows 10^6 rows, against torcheval, which is the leanest peer that merges."""

    def data():
        stream, metric, theirs = entrant.source(1, 10**6)(), entrant.make(), kind()
        metric.update(*stream.arrays[0]).save(OUR_FILE)
        theirs.update(*stream.tensors[0][::-1])
        torch.save(theirs.state_dict(), THEIR_FILE)
        return metric, theirs

    for action, mine, other in [
        (
            "merge",
            lambda a: entrant.make().merge(a).merge(a).compute(),
            lambda a: kind().merge_state([a, a]).compute(),
        ),
        ("compute", lambda a: a.compute(), lambda a: a.compute()),
        ("save", lambda a: a.save(OUR_FILE), lambda a: torch.save(a.state_dict(), THEIR_FILE)),
        (
            "load",
            lambda _: sm.load(OUR_FILE),
            lambda _: kind().load_state_dict(torch.load(THEIR_FILE)),
        ),
    ]:
        yield Contest(
            name,
            2,
            data,
            lambda pair, mine=mine: mine(pair[0]),
            {"torcheval": lambda pair, other=other: other(pair[1])},
            rtol=None if action in ("save", "load") else 1e-3,
            seconds=0.15,
            column=action,
        )


test_states = contests(*(c for name, pair in STATES.items() for c in state_contests(name, *pair)))


def growth(entrant):
    """The time, peak memory and size of state at ten times the rows, over those at 500,000."""
    batches = entrant.source(100, 50_000)().arrays

    def run(count):
        metric = entrant.make()
        for batch in batches[:count]:
            metric.update(dict(zip(entrant.roles, batch, strict=False)) or batch)
        return len(metric.to_bytes())

    run(10)
    short, long = (np.min([with_peak(run, count) for _ in range(2)], axis=0) for count in (10, 100))
    return long[1] / short[1], (long[2] - short[2]) / 2**20, long[0] / short[0]


def test_time_is_linear_and_memory_flat(record_property):
    found = {name: growth(entrant) for name, entrant in NAMED.items()}
    for position, text in enumerate(
        ["{:.1f} times the time", "{:.0f} MiB more at the peak", "{:.2f} times the saved state"]
    ):
        worst = sorted(found, key=lambda name: -found[name][position])[:3]
        cases = ", ".join(f"{text.format(found[name][position])} ({name})" for name in worst)
        record_property("note", f"The most that ten times the rows cost any metric: {cases}.")
    assert max(seconds for seconds, _, _ in found.values()) < 20
    assert max(peak for _, peak, _ in found.values()) < 64
