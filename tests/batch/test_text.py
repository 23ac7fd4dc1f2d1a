"""Text labels give scikit-learn's answer from every container, in large and in staged batches."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.batch.arrays import to_column

CONTAINERS = {
    "list": list,
    "objects": lambda texts: np.array(texts, object),
    "pandas": pd.Series,
    "categories": lambda texts: pd.Series(texts, dtype="category"),
    "polars": pl.Series,
    "polars slice": lambda texts: pl.concat(
        [pl.Series(["x" * 40, *texts[:9]]), pl.Series(texts[9:])]
    )[1:],
    "arrow": pa.array,
    "arrow slice": lambda texts: pa.array(["x", *texts, "y"], pa.large_string())[1:-1],
    "arrow views": lambda texts: pa.array(texts, pa.string_view()),
}
# Around each length at which a string is stored or hashed in another way.
NEAR_TWINS = sorted({"a" * n + end for n in range(34) for end in ("", "b", "\0", "é")})


def rows_of(column):
    data, names, missing = column
    absent = np.zeros(len(data), bool) if missing is None else missing
    return [None if gone else names[code] for code, gone in zip(data, absent, strict=True)]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("rows", [50, 140_000])
def test_a_column_keeps_each_string_and_null_apart(container, rows):
    pool = np.array([*NEAR_TWINS, None], object)
    texts = ["a", *np.random.default_rng(0).choice(pool, rows)]
    if container == "categories":  # pandas itself takes a string to end at a NUL.
        texts = [text and text.replace("\0", "0") for text in texts]
    assert rows_of(to_column("y_true", CONTAINERS[container](texts))) == texts


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.text(max_size=40), min_size=1, max_size=30))
def test_any_strings_come_back(pool):
    texts = pool * (300 // len(pool) + 1)
    for make in (pl.Series, pa.array):
        assert rows_of(to_column("y_true", make(texts))) == texts
    for array in (np.array(texts), np.array(texts * 2)[::2]):
        assert rows_of(to_column("y_true", array)) == array.tolist()


@pytest.mark.parametrize("dtype", ["<U5", ">U5", "<U40"])
@pytest.mark.parametrize("last", ["café", "caf\u01e9", "caf\U000100e9"])
def test_letters_that_share_their_low_byte_stay_apart(dtype, last):
    texts = ["café", "cafe", "cafés", ""] * 20_000 + [last]
    assert rows_of(to_column("y_true", np.array(texts, dtype))) == texts


@pytest.mark.parametrize("container", [*CONTAINERS, "numpy"])
@pytest.mark.parametrize("shape", [(60, 16), (12, 300)])
def test_small_batches_of_text(container, shape):
    make, random = CONTAINERS.get(container, np.array), np.random.default_rng(1)
    y, p = np.array(NEAR_TWINS[::8])[random.zipf(1.5, (2, *shape)) % 17].astype(str)
    report = sm.Collection([sm.F1(average="macro"), sm.AdjustedRandIndex()])
    for truth, guess in zip(y.tolist(), p.tolist(), strict=True):
        report.update(make(truth), make(guess))
    y, p = y.ravel(), p.ravel()
    assert report.compute() == pytest.approx(
        {
            "f1": sk.f1_score(y, p, average="macro"),
            "adjusted_rand_index": sk.adjusted_rand_score(y, p),
        }
    )


@pytest.mark.parametrize("stray", ["bird", None, 1])
def test_a_stray_label_among_staged_text_is_refused_at_once(stray):
    auc = sm.ROCAUC(pos_label="dog")
    for _ in range(5):
        auc.update(["cat", "dog"], [0.2, 0.8])
    with pytest.raises(ValueError, match="y_true has .* in row 1"):
        auc.update(["cat", stray], [0.9, 0.1])
    assert (auc.rows, auc.compute()) == (10, 1.0)


def test_rows_of_single_strings():
    accuracy = sm.Accuracy()
    for truth, guess in [("cat", "cat"), ("cat", "dog"), ("dog", "dog"), ("c", "cat")] * 5:
        accuracy.update(truth, guess)
    assert (accuracy.compute(), accuracy.labels) == (0.5, ["c", "cat", "dog"])


@pytest.mark.parametrize("make", [np.array, pl.Series, pa.array, CONTAINERS["categories"]])
@pytest.mark.parametrize("late", [1, 30_000])
def test_strings_that_first_appear_late(make, late):
    texts = ["a", "b"] * 70_000 + [f"a longer name, {number}" for number in range(late)] + ["a"]
    assert rows_of(to_column("y_true", make(texts))) == texts


@pytest.mark.parametrize("rows", [4, 400])
@pytest.mark.parametrize("unused", [1, 1000])
def test_unused_categories_are_no_labels(rows, unused):
    kind = pd.CategoricalDtype([*map(str, range(unused)), "dog", "cat"])
    y, recall = pd.Series(["cat", "dog"] * (rows // 2), dtype=kind), sm.Recall(pos_label="dog")
    for _ in range(5):
        recall.update(y, y)
    for stray in ("0", None):
        with pytest.raises(ValueError, match="y_pred has .* in row 0"):
            recall.update(y, pd.Series([stray, *y[1:]], dtype=kind))
    assert (recall.labels, recall.rows) == (["cat", "dog"], 5 * rows)


@pytest.mark.parametrize("odd", ["", "é" * 40, "a\0", "\0", "\ud800", None, np.str_("cat")])
def test_a_long_list_of_text_keeps_each_key_apart(odd):
    keys = ["a", "cat", odd, "fourteen bytes", "just over fifteen bytes", "a"] * 500 + [odd]
    counts = sm.Grouped(sm.Sum()).update(np.ones(len(keys)), group=keys).compute()
    assert counts == {key: keys.count(key) for key in set(keys)}
