"""Entities, against seqeval, in every form that tags come in."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streammetrics as sm
from streammetrics.testing import assert_close
from tests.oracles.entities import IDS, NAMES, PADDED, entry

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")

TRUE = [["B-PER", "I-PER", "O", "B-LOC"], ["I-LOC"], [], ["O", "B-PER"]]
GUESS = [["B-PER", "O", "O", "B-LOC"], ["B-LOC"], [], ["B-LOC", "B-PER"]]
F1 = 2 * 3 / (4 + 5)


@pytest.mark.parametrize(
    ("scheme", "prefixes"), [(None, "BIES"), ("IOB2", "BI"), ("IOBES", "BIES"), ("BILOU", "BILU")]
)
@settings(max_examples=40)
@given(data=st.data())
def test_any_tags_give_seqevals_report(scheme, prefixes, data):
    seqeval, schemes = (pytest.importorskip(f"seqeval.{x}") for x in ("metrics", "scheme"))
    tag = st.sampled_from(["O", *(f"{x}-{kind}" for x in prefixes for kind in ("A", "B-2"))])
    rows = data.draw(st.lists(st.lists(st.tuples(tag, tag, st.booleans())), min_size=1, max_size=6))
    true = [[a for a, _, _ in row] for row in rows]
    guess = [[a if same else b for a, b, same in row] for row in rows]
    whole = ["B-A", f"{prefixes[2]}-A" if len(prefixes) > 2 else "O"]  # An entity in any scheme.
    true, guess = [*true, whole], [*guess, whole]
    strict = {"mode": "strict", "scheme": getattr(schemes, scheme)} if scheme else {}
    expected = seqeval.classification_report(true, guess, output_dict=True, **strict)
    assert_close(sm.EntityReport(scheme=scheme).update(true, guess).compute(), expected)
    macro = sm.EntityF1(scheme=scheme, average="macro").update(true, guess).compute()
    assert macro == pytest.approx(seqeval.f1_score(true, guess, average="macro", **strict))


@pytest.mark.parametrize(
    "form", [list, pa.array, pl.Series, pd.Series, lambda x: [*map(np.array, x)]]
)
def test_ragged_lists(form):
    metric = sm.EntityF1().update(form(TRUE), form(GUESS))
    assert (metric.compute(), metric.rows) == (F1, 4)
    by_row = sm.Grouped(sm.EntityRecall()).update(form(TRUE), form(GUESS), group=[0, 1, 2, 0])
    assert by_row.compute() == {0: 2 / 3, 1: 1, 2: 0}


def test_an_entity_ends_with_its_sequence():
    assert sm.EntityRecall().update([["B-A"], ["I-A"]], [["B-A"], ["O"]]).compute() == 0.5


def test_logits_and_masks_beside_metrics_of_tokens():
    (y, p), expected = PADDED.values(), entry("micro avg", "f1-score", **PADDED)
    logits, accuracy = np.eye(5)[p], np.mean((y == p)[y >= 0])
    both = sm.Collection([sm.EntityF1(), sm.Accuracy()], **IDS)
    assert_close(
        both.copy().update(y, y_logit=logits).compute(),
        {"entity_f1": expected, "accuracy": accuracy},
    )
    masked = sm.EntityF1(class_names=NAMES, class_axis=1)
    assert masked.update(y, y_logit=logits.swapaxes(1, 2), mask=y >= 0).compute() == expected
    ragged = [[row[keep >= 0] for row, keep in zip(x, y, strict=True)] for x in (y, p)]
    assert sm.EntityF1(class_names=NAMES).update(*ragged).compute() == expected


def test_a_missing_tag_omits_its_sequence_and_only_its_token():
    both = sm.Collection(
        [sm.EntityRecall(), sm.Accuracy()], class_names=NAMES, nan_policy="omit", elementwise=True
    )
    both.update([[1, 2], [3, 0], [1, 0]], [[1, 2], [3, None], [0, 0]])
    assert both.compute() == {"entity_recall": 0.5, "accuracy": 0.8}


@pytest.mark.parametrize("logits", [True, False])
def test_in_a_trainer(logits):
    torch, transformers = map(pytest.importorskip, ("torch", "transformers.trainer_utils"))
    from streammetrics.integrations.transformers import compute_metrics

    y, p = map(torch.from_numpy, PADDED.values())
    batch = transformers.EvalPrediction(3 * torch.eye(5)[p] if logits else p, y)
    found = compute_metrics(sm.EntityF1(class_names=dict(enumerate(NAMES))))(batch, True)
    assert found == {"entity_f1": pytest.approx(entry("micro avg", "f1-score", **PADDED))}


@pytest.mark.parametrize(
    ("true", "guess", "message"),
    [
        (["O", "B-A"], ["O", "B-A"], "a list of tags for each row"),
        ([[0, 1]], [[0, 1]], "class_names"),
        ([["O"], ["O", "PER"]], [["O"], ["O", "O"]], "'PER' in row 1: a tag is O"),
        ([["O"], ["O", "O"]], [["O", "O"], ["O"]], "y_pred has .* in row 0: its length"),
        ([["O"], None, []], [["O"], ["O"], []], "y_true has a missing value in row 1"),
    ],
)
def test_refusals(true, guess, message):
    with pytest.raises(sm.InputError, match=message):
        sm.EntityF1().update(true, guess)


@pytest.mark.parametrize("kind", ["jsonl", "csv", "parquet", "frame"])
def test_logs(kind, tmp_path):
    frame = pd.DataFrame({"y": [*TRUE, ["O"]], "p": [*GUESS, ["O", "O"]]})
    source = frame if kind == "frame" else tmp_path / f"log.{kind}"
    if kind == "jsonl":
        frame.to_json(source, orient="records", lines=True)
    elif kind != "frame":
        getattr(frame, f"to_{kind}")(source, index=False)
    metric = sm.accumulate(sm.EntityF1(), source, y_true="y", y_pred="p", skip_bad_rows=True)
    assert (metric.compute(), metric.rows, metric.skipped) == (F1, 4, 1)


def test_a_log_of_single_tags(tmp_path):
    (log := tmp_path / "log.csv").write_text("y,p\n['B-A'],['B-A']\n['B-A'],['O']\n")
    assert sm.accumulate(sm.EntityRecall(), log, y_true="y", y_pred="p").compute() == 0.5


def test_on_the_command_line(python, tmp_path):
    pd.DataFrame({"y": TRUE, "p": GUESS}).to_csv(log := tmp_path / "log.csv", index=False)
    flags = ["--true", "y", "--pred", "p", "--metrics", "entity_f1", "--format", "json"]
    found = json.loads(python("-m", "streammetrics", "replay", str(log), *flags))
    assert found["metrics"] == {"entity_f1": F1}


def test_intervals_resample_whole_sequences():
    """Twenty copies of an entity in a sequence say no more than one does."""
    right = np.arange(200) % 4 > 0
    y, p = np.ones((200, 20), int), right[:, None].repeat(20, axis=1).astype(int)
    low, high = sm.Bootstrap(sm.EntityRecall(class_names=NAMES)).update(y, p).interval()
    assert high - low == pytest.approx(2 * 1.96 * np.sqrt(0.75 * 0.25 / 200), rel=0.2)


def test_the_ignored_id_needs_no_tag_for_a_name():
    f1 = sm.EntityF1(class_names=["[PAD]", "O", "B-PER", "I-PER"], ignore_index=0)
    assert f1.update([[2, 3, 2, 0]], [[2, 3, 0, 2]]).compute() == pytest.approx(2 / 3)
