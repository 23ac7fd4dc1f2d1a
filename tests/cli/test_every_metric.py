"""Every exported metric gives its oracle's value through the command line, in every format."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest

import streammetrics as sm
from streammetrics.cli.catalogue import kinds, options_of
from streammetrics.roles import ROLE_FLAGS
from tests.oracles import SUBJECTS


def numbers(value):
    """All numbers of a result in order, with NaN for what JSON cannot hold."""
    if isinstance(value, dict | list | tuple | np.ndarray):
        items = value.values() if isinstance(value, dict) else value
        return [number for item in items for number in numbers(item)]
    return [value if value is not None and np.isfinite(value) else np.nan]


def written(value):
    if not isinstance(value, sm.Metric):
        return json.dumps(value)
    options = ",".join(f"{name}={written(x)}" for name, x in value._options().items())
    return f"{type(value).name}({options})"


def subjects():
    """The first of each metric, and the first for each shape of columns."""
    seen = set()
    for subject in SUBJECTS:
        shapes = tuple((role, x.ndim) for role, x in subject.columns.items())
        keys = {type(subject.metric), (shapes, subject.metric._settings.multilabel)}
        if not keys <= seen and all(ndim <= 2 for _, ndim in shapes):
            seen |= keys
            yield pytest.param(subject, id=subject.metric.name)


@pytest.mark.parametrize("subject", list(subjects()))
def test_metric(cli, subject):
    table, flags, metric = {}, "", subject.metric
    for role, data in subject.columns.items():
        columns = {f"{role}{j}": x for j, x in enumerate(data.reshape(len(data), -1).T)}
        table, flags = table | columns, f"{flags} {ROLE_FLAGS[role]} {','.join(columns)}"
    pd.DataFrame(table).to_parquet("log")
    found = cli(f"replay log {flags} --metrics '{written(metric)}' --format json --save s")
    expected = numbers(subject.oracle(**subject.columns))
    values = numbers(found.json["metrics"][type(metric).name])
    np.testing.assert_allclose(values, expected, rtol=subject.rtol, atol=1e-12)
    assert len(list(csv.reader(io.StringIO(cli("show s --format csv").out)))) == 3 + len(expected)
    shown = cli("show s").out
    assert type(metric).name in shown or "true \\ predicted" in shown


def test_all_are_tried_and_listed(cli):
    assert {type(x.values[0].metric).name for x in subjects()} == set(kinds())
    listed = cli("metrics").out
    for name, kind in kinds().items():
        assert f"\n{name} " in listed
        described = cli(f"metrics {name}").out
        assert all(option in listed + described for option in options_of(kind))
