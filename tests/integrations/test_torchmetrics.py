"""`TorchMetric` beside torchmetrics. `ranks.py` and `port.py` try it on several ranks."""

import copy
import gc
import io
import math
import pickle
import weakref
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

import streammetrics as sm

pytest.importorskip("torchmetrics")

import torch
import torchmetrics as tm
from torch.testing import assert_close
from torchmetrics import classification as tc
from torchmetrics.clustering import CalinskiHarabaszScore
from torchmetrics.retrieval import RetrievalMRR

from streammetrics.execute import devices
from streammetrics.integrations.torchmetrics import TorchMetric

pytestmark = pytest.mark.filterwarnings("ignore::streammetrics.UndefinedMetricWarning")

torch.manual_seed(0)
LOGITS, CLASSES = torch.randn(4, 40, 3), torch.randint(0, 3, (4, 40))
CHANCES, FLAGS = torch.rand(4, 40, 3), torch.randint(0, 2, (4, 40, 3))
MULTICLASS, MULTILABEL = (LOGITS, CLASSES), (CHANCES, FLAGS)
BINARY, VALUES = (CHANCES[..., 0], FLAGS[..., 0]), (LOGITS[..., 0], LOGITS[..., 1])
TIED = (BINARY[0] * 4).round() / 4, BINARY[1]
DENSE = LOGITS.view(4, 2, 20, 3).movedim(-1, 2), CLASSES.view(4, 2, 20)
TOKENS = LOGITS.view(4, 2, 20, 3), CLASSES.view(4, 2, 20)


def of_logits(metric, **options):
    return TorchMetric(metric, preds="y_logit", **options)


def of_scores(metric):
    return TorchMetric(metric, preds="y_score")


PORTS = [  # With a row for each remedy in the manual's table of defaults.
    (tc.MultilabelAccuracy(3), 1 - of_scores(sm.HammingLoss(multilabel=True)), MULTILABEL),
    (tc.MultilabelExactMatch(3), of_scores(sm.Accuracy(multilabel=True)), MULTILABEL),
    (tc.BinaryF1Score(), of_scores(sm.F1(threshold=math.nextafter(0.5, 1))), TIED),
    (tc.BinaryCalibrationError(), of_scores(sm.ExpectedCalibrationError(n_bins=15)), BINARY),
    (tc.MulticlassAccuracy(3), of_logits(sm.Recall(average="macro")), MULTICLASS),
    (tc.MulticlassF1Score(3), of_logits(sm.F1(average="macro")), MULTICLASS),
    (tm.F1Score("multiclass", num_classes=3), of_logits(sm.F1(average="micro")), MULTICLASS),
    (tc.MulticlassAUROC(3), of_logits(sm.ROCAUC(multi_class="ovr")), MULTICLASS),
    (
        tc.MulticlassConfusionMatrix(4),
        TorchMetric(sm.ConfusionMatrix(labels=range(4))),
        (LOGITS.argmax(-1), CLASSES),
    ),
    (tc.MulticlassJaccardIndex(3), of_logits(sm.Jaccard(average="macro", class_axis=1)), DENSE),
    (tc.MulticlassRecall(3, average=None), of_logits(sm.Recall(average=None)), MULTICLASS),
    (tm.text.Perplexity(), of_logits(sm.Perplexity()), TOKENS),
    (tc.BinaryAUROC(), TorchMetric(sm.ROCAUC()), BINARY),
    (RetrievalMRR(), TorchMetric(sm.MRR()), (*BINARY, CLASSES)),
    (tm.wrappers.Running(tm.MeanSquaredError(), 2), TorchMetric(sm.Running(sm.MSE(), 2)), VALUES),
    (tm.R2Score(), TorchMetric(sm.R2()), VALUES),
    (tm.MeanMetric(), TorchMetric(sm.Mean()), (LOGITS, CHANCES[:, 0])),
    (
        tm.MeanMetric(),
        TorchMetric(sm.Mean(nan_policy="omit")),
        (LOGITS.where(FLAGS > 0, math.nan),),
    ),
    (
        CalinskiHarabaszScore(),
        TorchMetric(sm.CalinskiHarabasz()),
        (LOGITS, CLASSES),
    ),
]


@pytest.mark.filterwarnings("ignore:Encountered `nan`")
@pytest.mark.parametrize("on_host", [True, False])
@pytest.mark.parametrize(
    ("theirs", "ours", "data"), PORTS, ids=[type(x[0]).__name__ for x in PORTS]
)
def test_a_port_gives_the_same_tensors(theirs, ours, data, on_host, monkeypatch):
    monkeypatch.setattr(devices, "CPU_IS_HOST", on_host)
    for _ in range(2):
        steps = [(ours(*batch), theirs(*batch)) for batch in zip(*data, strict=True)]
        for metric in (ours, theirs):
            metric.update(*(column[0] for column in data))
        for own, expected in (*steps, (ours.compute(), theirs.compute())):
            assert_close(own.clone(), expected, rtol=1e-4, atol=1e-6)
        ours.reset(), theirs.reset()


@pytest.mark.filterwarnings("ignore:No positive samples")
def test_defaults_that_no_option_changes():
    p, y = torch.tensor([0.5, 0.75]), torch.tensor([1, 0])
    assert tc.BinaryCalibrationError(2)(p, y) == 0.125
    assert TorchMetric(sm.ExpectedCalibrationError(2))(p, y) == 0.625
    assert tc.BinaryAUROC()(p, 0 * y) == 0 and TorchMetric(sm.ROCAUC())(p, 0 * y).isnan()


@given(st.lists(st.sampled_from(["update", "call", "read", "reset", "clone", "pickle", "move"])))
def test_any_history(actions):
    ours, theirs, unread = TorchMetric(sm.MAE()), tm.MeanAbsoluteError(), []
    batch, random = torch.empty(2, 5), torch.manual_seed(0)
    for action in (*actions, "call", "read"):
        batch.normal_(generator=random)  # In place, as a loader with one buffer does.
        if action == "update":
            ours.update(*batch), theirs.update(*batch)
        elif action == "call":
            unread.append((ours(*batch), theirs(*batch)))
        elif action == "reset":
            ours.reset(), theirs.reset()
        elif action == "read" and theirs.update_called:
            assert_close(ours.compute(), theirs.compute())
        elif action == "clone":
            ours = ours.clone()
        elif action == "pickle":
            ours = pickle.loads(pickle.dumps(ours))
        elif action == "move":
            ours.to("cpu", torch.bfloat16)
        assert ours.update_count == theirs.update_count
    for own, expected in unread:
        assert_close(own.float(), expected, rtol=1e-2 if "move" in actions else 1e-6, atol=0)


def saved_and_loaded(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize(
    "use",
    [
        float,
        copy.deepcopy,
        saved_and_loaded,
        torch.as_tensor,
        lambda x: x.to(torch.float64),
        lambda x: torch.zeros(()).to(x) + x,
        lambda x: f"{x:.2f}",
        lambda x: x.tolist(),
        lambda x: np.array([x, x]).mean(),
        lambda x: torch.tensor([x, x]).mean(),
        lambda x: torch.stack([x, x.detach()]).mean(),
        lambda x: torch.add(torch.zeros(()), other=x),
        lambda x: sm.Mean()(x),
        lambda x: TorchMetric(sm.Mean())(x),
    ],
)
def test_a_steps_value_is_computed_when_it_is_used(use):
    metric, zeros = TorchMetric(sm.MSE()), torch.zeros(3)
    metric(zeros, zeros)
    with mock.patch.object(sm.MSE, "formula", autospec=True, side_effect=sm.MSE.formula) as formula:
        value = metric(zeros + 1.5, zeros)
        metric.to("cpu")
        assert isinstance(value.detach(), torch.Tensor) and not formula.called
        assert float(use(value)) == value == 2.25 and formula.call_count == 1


def test_values_that_are_kept_keep_no_batches():
    metric, preds = TorchMetric(sm.MSE()), torch.ones(3, requires_grad=True) * 2
    values = [metric(preds, torch.zeros(3)) for _ in range(20)]
    assert sum(callable(getattr(x, "_source", None)) for x in values) == 4
    alive = weakref.ref(preds)
    del preds
    gc.collect()
    assert alive() is None


def test_a_collection_from_a_list():
    members = [of_logits(sm.Accuracy()), of_logits(sm.Grouped(sm.Accuracy()), name="by")]
    collection = tm.MetricCollection([*members, tc.MulticlassF1Score(3)], prefix="val_")
    for logits, y in zip(*MULTICLASS, strict=True):
        collection.update(preds=logits, target=y, group=y % 2)
    hits, y = (LOGITS.argmax(-1) == CLASSES).float(), CLASSES
    results = collection.compute()
    del results["val_MulticlassF1Score"]
    expected = {f"val_accuracy/{x}": hits[y % 2 == x].mean() for x in (0, 1)}
    assert_close(results, expected | {"val_Accuracy": hits.mean()})


def test_nested_results_are_named_as_scalars_are():
    metric = TorchMetric(sm.Grouped(sm.Collection([sm.MSE(), sm.MAE()])))
    own = metric(VALUES[0][0], VALUES[1][0], group=CLASSES[0])
    assert own == metric.compute() == pytest.approx(metric.accumulator.scalars())


def test_what_needs_shared_state_is_refused():
    members = {"a": TorchMetric(sm.MSE()), "b": TorchMetric(sm.MAE())}
    collection = tm.MetricCollection(members, compute_groups=[["a", "b"]])
    collection.update(*VALUES)
    with pytest.raises(ValueError, match="remove compute_groups"):
        collection.compute()
    with pytest.raises(ValueError, match="full_state_update"):
        tm.wrappers.Running(TorchMetric(sm.MSE()), 2)


def test_wrappers_of_torchmetrics():
    tracker = tm.MetricTracker(TorchMetric(sm.MSE()))
    for error in (2.0, 1.0, 3.0):
        tracker.increment()
        tracker.update(torch.tensor([error]), torch.zeros(1))
    assert tracker.best_metric(return_step=True) == (1, 1)
    by_class = tm.ClasswiseWrapper(of_logits(sm.Recall(average=None)))
    expected = sk.recall_score(CLASSES[0], LOGITS[0].argmax(-1), average=None)
    assert [*by_class(LOGITS[0], CLASSES[0]).values()] == pytest.approx(expected)


def test_state_is_saved_only_if_persistent():
    model, again = (torch.nn.Sequential(TorchMetric(sm.MSE())) for _ in range(2))
    model[0].update(torch.ones(3), torch.zeros(3))
    assert not model.state_dict()
    model[0].persistent(True)
    again.load_state_dict(saved_and_loaded(model.state_dict()))
    model[0].update(torch.zeros(3), torch.zeros(3))
    assert again[0].compute() == 1
    again[0].merge_state(model[0])
    assert_close(again[0].set_dtype(torch.float64).compute().item(), 2 / 3, rtol=1e-15, atol=0)


def test_results_follow_the_device():
    metric = TorchMetric(sm.PrecisionRecallFScore()).to("meta")
    assert metric(CLASSES[0], CLASSES[1]).recall.is_meta


def test_refusals():
    metric = TorchMetric(sm.F1())
    with pytest.raises(sm.InputError, match='preds="y_score" or preds="y_logit"'):
        metric(BINARY[0][0], BINARY[1][0])
    assert not metric.update_called
    with pytest.raises(sm.InputError, match=r"a TorchMetric takes \(preds, target\)"):
        metric(BINARY[1][0], BINARY[0][0])
    with pytest.raises(sm.InputError, match="class_axis=1 or class_axis=2"):
        of_logits(sm.Accuracy())(torch.randn(2, 3, 3), CLASSES[:2, :3])
    with pytest.raises(ValueError, match="preds must be 'y_pred' or None"):
        of_logits(sm.MSE())
    with pytest.raises(ValueError, match="already holds rows"):
        TorchMetric(sm.Mean().update(1))
    with pytest.raises(TypeError, match="takes a metric"):
        TorchMetric(sm.MSE)


def test_ranks_without_a_group_are_refused(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    metric = TorchMetric(sm.Mean())
    metric.update(1.0)
    with pytest.raises(ValueError, match="2 ranks, but no process group"):
        metric.compute()


def test_dense_labels_need_their_axis():
    preds, target = CHANCES.movedim(-1, 1), FLAGS.movedim(-1, 1)
    with pytest.raises(sm.InputError, match="class_axis=1 or class_axis=2"):
        of_scores(sm.F1(multilabel=True, average="macro"))(preds, target)
    ours = of_scores(sm.F1(multilabel=True, average="macro", class_axis=1))
    assert_close(ours(preds, target), tc.MultilabelF1Score(3)(preds, target))


@pytest.mark.parametrize("shape", [(3, 3), (3, 3, 3), (3, 1, 2, 3)])
def test_values_keep_their_samples(shape):
    values, weights = torch.rand(shape), torch.tensor([1.0, 0.0, 0.0])
    mean, rows = TorchMetric(sm.Mean()), values.flatten(1)
    assert_close(mean(values, weights), tm.MeanMetric()(values, weights))
    assert_close(mean(values, weight=weights), values[..., 0].mean())
    assert_close(mean(values, sample_weight=weights), values[0].mean())
    assert_close(mean(values, sample_weight=None), values.mean())
    assert_close(mean(values, mask=values > 0.2), values[values > 0.2].mean())
    assert_close(TorchMetric(sm.PerSample(sm.Sum()))(values), rows.sum(1).mean())
    grouped = TorchMetric(sm.Grouped(sm.Mean()))(values, group=torch.arange(3))
    assert_close(torch.stack([*grouped.values()]), rows.mean(1))


def test_a_last_batch_with_one_candidate_has_no_loss():
    loss = of_logits(sm.LogLoss())
    loss(torch.randn(4, 4), torch.arange(4))
    assert loss(torch.tensor([[3.0]]), torch.arange(1)) == 0


def test_a_bad_step_on_a_device_is_reported_only_by_reads(monkeypatch):
    monkeypatch.setattr(devices, "CPU_IS_HOST", False)
    mean = TorchMetric(sm.Mean())
    values = [mean(torch.tensor(x)) for x in (1.0, math.nan, *[1.0] * 8)]
    for read in (values[1].item, mean.compute):
        with pytest.raises(sm.InputError, match="finite"):
            read()
    assert (mean.compute(), mean.accumulator.rows) == (1, 9)


def test_a_value_outlives_the_mode_of_its_first_reader():
    mean = TorchMetric(sm.Mean())
    value = [mean(torch.ones(2)) for _ in range(2)][-1]
    with torch.inference_mode():
        assert value == 1
    assert value.mul_(100) == 100


def test_results_of_one_name_are_refused():
    keys = [["a/b", "a"], ["c", "b/c"]]
    grouped = sm.Grouped(sm.Mean())
    with pytest.raises(ValueError, match="two results would be named 'mean/a/b/c'"):
        TorchMetric(grouped)([1.0, 2.0], group=keys)
