import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.testing import assert_close
from tests.engines.common import *  # noqa: F403
from tests.engines.common import LABEL, ROLES, TABLE, P, expected, report, split

ENGINE = "ray"


def test_tensor_columns_from_a_model_that_runs_once(engine, tmp_path):
    def model(batch):
        with (tmp_path / "calls").open("a") as calls:
            calls.write("+")
        return {"label": batch["label"], "p": np.stack([1 - batch["p"], batch["p"]], axis=1)}

    scored = engine.frame([TABLE[:1000], TABLE[1000:]]).map_batches(model, batch_size=None)
    assert_close(sm.accumulate(report(), scored, **ROLES).compute(), expected())
    assert (tmp_path / "calls").read_text() == "++"
    assert not scored.context.execution_options.preserve_order
    with pytest.raises(ValueError, match="there is no column 'lable'; did you mean 'label'"):
        sm.accumulate(report(), scored, y_true="lable", y_score="p")


def test_tensors_of_two_axes(engine):
    def images(batch):
        p = batch["p"].reshape(-1, 5, 2)
        return {"y_true": batch["label"].reshape(-1, 5, 2), "y_score": np.stack([1 - p, p], -1)}

    scored = engine.frame([TABLE]).map_batches(images, batch_size=None)
    assert_close(sm.accumulate(sm.LogLoss(), scored).compute(), sk.log_loss(LABEL, P))


def test_blocks_of_pandas_and_blocks_that_a_filter_empties(engine):
    import ray.data

    frames = [part.to_pandas() for part in split(TABLE, 3)]
    frames.append(pd.DataFrame({**frames[-1], "p": 2.0}))
    kept = ray.data.from_pandas(frames).filter(lambda row: row["p"] <= 1)
    assert_close(sm.accumulate(report(), kept, **ROLES).compute(), expected())
