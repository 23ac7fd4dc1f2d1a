import pytest

import streammetrics as sm
from tests.oracles import SUBJECTS


def title(subject):
    shapes = (f"{role}{list(x.shape[1:]) or ''}" for role, x in subject.columns.items())
    return f"{repr(subject.metric)[1:].partition(' of ')[0]}:{','.join(shapes)}"


@pytest.mark.parametrize(
    ("subject", "law"),
    [
        pytest.param(subject, law, id=f"{title(subject)}-{law.__name__}")
        for subject in SUBJECTS
        for law in subject.laws()
    ],
)
def test_law(subject, law):
    law(subject)


def test_every_exported_metric_has_an_oracle():
    exported = {getattr(sm, name) for name in sm.__all__}
    metrics = {
        kind
        for kind in exported
        if isinstance(kind, type) and issubclass(kind, sm.Metric) and hasattr(kind, "formula")
    }
    assert len(metrics) > 25
    assert metrics - {type(subject.metric) for subject in SUBJECTS} == set()
