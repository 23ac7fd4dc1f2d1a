import json
import math
import os

import pytest
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.integrations.transformers import compute_metrics

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("ranks", [1, 2])
def test_lightning(python, tmp_path, ranks):
    pytest.importorskip("lightning")
    from tests.integrations import lightning_run as run

    loopback = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    output = python(run.__file__, str(tmp_path), str(ranks), **loopback)
    runs = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    y, p = run.LABELS.numpy(), run.SCORES.double().numpy()
    values = {"roc_auc": sk.roc_auc_score(y, p), "f1": sk.f1_score(y, p >= 0.5)}
    expected = {f"{stage}_{name}": values[name] for stage in ("val", "test") for name in values}
    expected |= {"train_log_loss": sk.log_loss(y[:48], p[:48], normalize=False), "val_rows": 61}
    assert [set(logged.pop("rows")) for logged in runs] == [{48}] * 3
    assert runs == [pytest.approx(expected, 1e-6)] * 3


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "HF_HUB_DISABLE_TELEMETRY", "1")
    transformers = pytest.importorskip("transformers")

    def run(model, rows, compute, **options):
        options = {"batch_eval_metrics": True, "report_to": []} | options
        arguments = transformers.TrainingArguments(
            tmp_path, per_device_eval_batch_size=8, **options
        )
        trainer = transformers.Trainer(model, arguments, compute_metrics=compute)
        trainer.evaluate(rows[:3])  # Nothing may be left over from this.
        return trainer.evaluate(rows)

    torch.manual_seed(0)
    run.config = transformers.GPT2Config(
        vocab_size=11, n_embd=8, n_layer=1, n_head=1, num_labels=3, pad_token_id=0
    )
    run.transformers = transformers
    return run


def test_transformers_classification(evaluate):
    model = evaluate.transformers.GPT2ForSequenceClassification(evaluate.config).eval()
    tokens, labels = torch.randint(1, 11, (37, 6)), torch.randint(0, 3, (37,))
    rows = [{"input_ids": x, "labels": y} for x, y in zip(tokens, labels, strict=True)]
    result = evaluate(
        model, rows, compute_metrics(sm.Collection([sm.F1(average="macro"), sm.LogLoss()]))
    )
    p = model.cpu()(tokens).logits.detach().double().softmax(dim=1).numpy()
    assert result["eval_f1"] == pytest.approx(
        sk.f1_score(labels, p.argmax(axis=1), average="macro")
    )
    assert result["eval_log_loss"] == pytest.approx(sk.log_loss(labels, p), 1e-6)


def test_transformers_language_model(evaluate):
    model = evaluate.transformers.GPT2LMHeadModel(evaluate.config).eval()
    tokens = torch.randint(1, 11, (21, 9))
    labels = tokens.masked_fill(torch.rand(tokens.shape) < 0.3, -100)
    rows = [{"input_ids": x, "labels": y} for x, y in zip(tokens, labels, strict=True)]
    result = evaluate(model, rows, compute_metrics(sm.LogLoss(), shift=True))
    assert math.isclose(
        result["eval_log_loss"], model.cpu()(tokens, labels=labels).loss.item(), rel_tol=1e-6
    )
    with pytest.raises(ValueError, match="batch_eval_metrics"):
        evaluate(model, rows, compute_metrics(sm.LogLoss()), batch_eval_metrics=False)
