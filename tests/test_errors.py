"""Refusals have fields, and a wording for Python and for the command line."""

import pickle

import pytest

import streammetrics as sm
from streammetrics.errors import worded
from streammetrics.sources.engines.job import Job, refusals_unwrapped
from streammetrics.sources.request import Request

LOGITS = "pass logits as y_logit="


def fields(call, *args, **kwargs):
    with pytest.raises(sm.InputError) as caught:
        call(*args, **kwargs)
    error, twin = caught.value, pickle.loads(pickle.dumps(caught.value))
    assert (type(twin), str(twin)) == (type(error), str(error))
    assert twin.message.flags == error.message.flags
    assert (twin.column, twin.row, twin.remedy) == (error.column, error.row, error.remedy)
    return error.column, error.row, error.remedy


def test_a_batch_names_its_role():
    assert fields(sm.LogLoss().update, [0, 1], [0.2, 3.5]) == ("y_score", 1, LOGITS)
    omit = 'remove such rows, or set nan_policy="omit"'
    assert fields(sm.MSE().update, [None, 1], [0, 1]) == ("y_true", 0, omit)
    assert fields(sm.MSE().update, [0, 1], [0, 1, 2])[:2] == ("y_pred", None)


def test_tables_and_files_name_their_column(tmp_path):
    table, roles = {"y": [0, 1], "p": [0.2, 3.5]}, {"y_true": "y", "y_score": "p"}
    assert fields(sm.accumulate, sm.LogLoss(), table, **roles) == ("p", 1, LOGITS)
    (path := tmp_path / "log.csv").write_text("y,p\n0,0.2\n1,3.5\n")
    assert fields(sm.accumulate, sm.LogLoss(), path, **roles) == ("p", 3, LOGITS)
    assert fields(sm.accumulate, sm.LogLoss(), path, y_true="y", y_score="q") == ("q", None, None)

    def on_a_worker():
        with refusals_unwrapped():
            Job(sm.LogLoss(), Request.of(roles), False).fill([table], "partition 0")

    assert fields(on_a_worker) == ("p", 1, LOGITS)


@pytest.mark.parametrize("data", ["y_true", "{y_true}", "{", "{}", "it's labels=", 'tz="UTC"'])
def test_data_is_never_rewritten(data):
    message = data + worded(" {y_pred} has {}; set {labels=}", data)
    assert message == f"{data} y_pred has {data}; set labels="
    assert message.flags == f"{data} --pred has {data}; set --labels"
