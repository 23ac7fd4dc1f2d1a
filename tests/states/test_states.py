import json
import sys
from pathlib import Path

import numpy as np
import pytest

import streammetrics as sm
from streammetrics.core import saving
from streammetrics.core.saving import VERSION
from tests.states.make import ROWS, examples, flat, kinds_of

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    "path", sorted(HERE.glob("version-*/*.sm")), ids=lambda x: f"{x.parent.name}/{x.stem}"
)
def test_released_states_open_whole(path):
    expected = json.loads(path.with_name("values.json").read_text())[path.stem]
    loaded = sm.load(path)
    assert (loaded.rows, (loaded + loaded).rows) == (ROWS, 2 * ROWS)
    np.testing.assert_allclose(flat(loaded.compute())[: len(expected)], expected, 1e-9, 1e-14)


def test_every_statistic_has_a_fixture():
    saved = map(sm.load, HERE.glob(f"version-{VERSION}/*.sm"))
    assert kinds_of(accumulator for _, accumulator, _ in examples()) <= kinds_of(saved)


@pytest.mark.skipif(sys.platform != "linux", reason="it caps memory as Linux does")
def test_altered_states_are_refused_or_work(python):
    assert int(python(str(HERE / "fuzz.py"), "40", NUMBA_BOUNDSCHECK="1")) > 100


@pytest.mark.parametrize("sheet", [0, 1, 2])
def test_a_comparison_with_a_model_that_lacks_the_rows_is_refused(sheet):
    tree = saving.decode((HERE / "version-1" / "Compare.sm").read_bytes())
    ledger = tree["state"]["sheets"][sheet]["ledgers"][0]
    ledger["rows"] = 0 * ledger["rows"]
    with pytest.raises(ValueError, match="inconsistent"):
        sm.from_bytes(saving.encode(tree))


@pytest.mark.parametrize("weight", [np.nan, np.inf, -1])
@pytest.mark.parametrize(("key", "array"), [("SelfPairs()", "table"), ("Contingency()", "weights")])
def test_an_impossible_weight_of_pairs_is_refused(key, array, weight):
    tree = saving.decode(sm.RandIndex().update([0, 1], [0, 1]).to_bytes())
    arrays = tree["state"]["ledgers"][0]["statistics"][key]
    arrays[array] = arrays[array].copy()
    arrays[array].flat[-1] = weight
    with pytest.raises(ValueError, match="inconsistent"):
        sm.from_bytes(saving.encode(tree))


def test_a_state_from_before_an_option_merges_with_a_new_one():
    old = sm.load(HERE / "version-1" / "ClassCounts.sm")
    assert b"class_names" not in (HERE / "version-1" / "ClassCounts.sm").read_bytes()
    assert sm.Precision().update([1], [1]).merge(old).rows == ROWS + 1


def test_cells_that_were_saved_as_a_block_open_whole():
    """It has a row for each pair of 66 classes, whose weight is 1 + (y + 2 p) % 7."""
    path, (y, p) = HERE / "cells-0.4.0" / "block.sm", np.indices((66, 66))
    assert b'"block"' in path.read_bytes()
    assert np.array_equal(sm.load(path).compute(), 1 + (y + 2 * p) % 7)
