import math
import os
import runpy
import sys
from pathlib import Path

import pytest
from sklearn import metrics as sk

import streammetrics as sm
from streammetrics.integrations.transformers import compute_metrics

torch = pytest.importorskip("torch")


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "HF_HUB_DISABLE_TELEMETRY", "1")
    transformers = pytest.importorskip("transformers")

    def run(model, rows, compute, preprocess=None, **options):
        options = {"batch_eval_metrics": True, "report_to": []} | options
        arguments = transformers.TrainingArguments(
            tmp_path, per_device_eval_batch_size=8, **options
        )
        trainer = transformers.Trainer(
            model, arguments, compute_metrics=compute, preprocess_logits_for_metrics=preprocess
        )
        trainer.evaluate(rows[:3])  # Nothing may be left over from this.
        return trainer.evaluate(rows)

    torch.manual_seed(0)
    run.config = transformers.GPT2Config(
        vocab_size=11, n_embd=8, n_layer=1, n_head=1, num_labels=3, pad_token_id=0
    )
    run.transformers = transformers
    return run


def test_classification(evaluate):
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


def test_language_model(evaluate):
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


def rows_of(**columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


class Echo(torch.nn.Module):
    """Its logits are its inputs, among whatever else `outputs` makes of them."""

    def __init__(self, outputs=lambda x: {"logits": x}):
        super().__init__()
        self.outputs, self.weight = outputs, torch.nn.Parameter(torch.ones(1))

    def forward(self, x, labels):
        return {"loss": self.weight.sum(), **self.outputs(x)}


def test_probabilities_need_their_role(evaluate):
    logits, labels = torch.randn(37) - 1, torch.randint(0, 2, (37,))
    rows, squash = rows_of(x=logits, labels=labels), lambda logits, labels: logits.sigmoid()
    recall = sk.recall_score(labels, logits >= 0)
    stated = compute_metrics(sm.Recall(), role="y_score")
    assert evaluate(Echo(), rows, stated, squash)["eval_recall"] == recall
    with pytest.raises(ValueError, match='lie in .0, 1.*role="y_score"'):
        evaluate(Echo(), rows, compute_metrics(sm.Recall()), squash)
    logits[8:] = logits[8:].sigmoid()  # Logits, of which only some batches look otherwise.
    rows = rows_of(x=logits, labels=labels)
    recall = sk.recall_score(labels, logits >= 0)
    assert evaluate(Echo(), rows, compute_metrics(sm.Recall()))["eval_recall"] == recall
    with pytest.raises(ValueError, match="role must be one of y_pred for this metric"):
        compute_metrics(sm.MSE(), role="y_score")


def test_shift_must_be_stated(evaluate):
    with pytest.raises(ValueError, match="Perplexity needs shift.*shift=True"):
        compute_metrics(sm.Bootstrap(sm.Collection({"a": sm.Accuracy(), "b": sm.Perplexity()})))
    model = evaluate.transformers.GPT2LMHeadModel(evaluate.config).eval()
    tokens = torch.randint(1, 11, (21, 9))
    rows = rows_of(input_ids=tokens, labels=tokens)
    with pytest.raises(ValueError, match="GPT2LMHeadModel needs shift"):
        evaluate(model, rows, compute_metrics(sm.Accuracy()))
    result = evaluate(model, rows, compute_metrics(sm.Accuracy(), shift=True), most_likely)
    hits = model.cpu()(tokens).logits.argmax(-1)[:, :-1] == tokens[:, 1:]
    assert result["eval_accuracy"] == hits.double().mean().item()


def most_likely(logits, labels):
    return logits.argmax(-1)


@pytest.mark.parametrize("preprocess", [None, most_likely])
def test_tokens_are_classified_without_shift(evaluate, preprocess):
    model = evaluate.transformers.GPT2ForTokenClassification(evaluate.config).eval()
    tokens, labels = torch.randint(1, 11, (21, 9)), torch.randint(0, 3, (21, 9))
    labels[:, 0] = -100
    rows = rows_of(input_ids=tokens, labels=labels)
    result = evaluate(model, rows, compute_metrics(sm.Accuracy()), preprocess)
    hits = model.cpu()(tokens).logits.argmax(-1) == labels
    assert result["eval_accuracy"] == hits[:, 1:].double().mean().item()


def test_an_encoder_and_a_decoder(evaluate, tmp_path):
    library = evaluate.transformers
    sizes = {"d_model": 8, "d_kv": 8, "d_ff": 8, "num_layers": 1, "num_heads": 1}
    config = library.T5Config(vocab_size=11, decoder_start_token_id=0, **sizes)
    model = library.T5ForConditionalGeneration(config).eval()
    tokens = torch.randint(1, 11, (9, 4))  # The encoder's states have the rows of the logits.
    rows = rows_of(input_ids=tokens, labels=tokens)
    result = evaluate(model, rows, compute_metrics(sm.Perplexity(), shift=False))
    loss = model.cpu()(tokens, labels=tokens).loss.item()
    assert result["eval_perplexity"] == pytest.approx(math.exp(loss), 1e-5)
    with pytest.raises(ValueError, match="pass shift=False"):
        evaluate(model, rows, compute_metrics(sm.Perplexity(), shift=True))
    arguments = library.Seq2SeqTrainingArguments(
        tmp_path, batch_eval_metrics=True, predict_with_generate=True, report_to=[]
    )
    trainer = library.Seq2SeqTrainer(
        model, arguments, compute_metrics=compute_metrics(sm.Accuracy())
    )
    with pytest.raises(ValueError, match="predict_with_generate=False"):
        trainer.evaluate(rows, max_length=4)


def test_several_labels_are_refused(evaluate):
    model = evaluate.transformers.GPT2ForQuestionAnswering(evaluate.config).eval()
    tokens, places = torch.randint(1, 11, (9, 4)), torch.randint(0, 4, (9,))
    rows = rows_of(input_ids=tokens, start_positions=places, end_positions=places)
    with pytest.raises(ValueError, match="labels are a tuple.*label_names"):
        evaluate(model, rows, compute_metrics(sm.Accuracy()))
    only = {"label_names": ["end_positions"]}
    with pytest.raises(ValueError, match="2 of the outputs.*preprocess_logits_for_metrics"):
        evaluate(model, rows, compute_metrics(sm.Accuracy()), **only)
    result = evaluate(model, rows, compute_metrics(sm.Accuracy()), lambda x, _: x[1], **only)
    ends = model.cpu()(tokens).end_logits.argmax(-1)
    assert result["eval_accuracy"] == sk.accuracy_score(places, ends)


def test_an_auxiliary_loss_comes_first(evaluate):
    library = evaluate.transformers
    sizes = dict.fromkeys(["num_hidden_layers", "num_attention_heads", "num_key_value_heads"], 1)
    config = library.MixtralConfig(
        vocab_size=11, hidden_size=8, intermediate_size=8, output_router_logits=True, **sizes
    )
    model, tokens = library.MixtralForCausalLM(config).eval(), torch.randint(1, 11, (9, 4))
    rows = rows_of(input_ids=tokens, labels=tokens)
    result = evaluate(model, rows, compute_metrics(sm.LogLoss(), shift=True))
    logits = model.cpu()(tokens).logits[:, :-1].transpose(1, 2)
    loss = torch.nn.functional.cross_entropy(logits, tokens[:, 1:]).item()
    assert result["eval_log_loss"] == pytest.approx(loss, 1e-5)


def test_a_loss_for_each_row_is_not_taken_for_logits(evaluate):
    model = Echo(lambda x: {"penalty": x.sum(-1), "logits": x})
    rows = rows_of(x=torch.randn(9, 2), labels=torch.randint(0, 2, (9,)))
    with pytest.raises(ValueError, match="2 of the outputs"):
        evaluate(model, rows, compute_metrics(sm.Accuracy()))


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_an_interrupted_evaluation_leaves_nothing(evaluate, tmp_path, error):
    def outputs(x):
        if x[0] == 16:
            raise error
        return {"logits": x}

    library, mae = evaluate.transformers, compute_metrics(sm.MAE())
    arguments = library.TrainingArguments(tmp_path, batch_eval_metrics=True, report_to=[])
    trainer = library.Trainer(
        Echo(outputs),
        arguments,
        compute_metrics=lambda batch, compute_result: mae(batch, compute_result),
    )
    rows = rows_of(x=torch.arange(40.0), labels=torch.zeros(40))
    for run in (trainer.evaluate, lambda rows: trainer.predict(rows, metric_key_prefix="eval")[2]):
        with pytest.raises(error):
            run(rows)
        assert run(rows[20:])["eval_mae"] == 29.5


def test_the_example_of_a_real_language_model(monkeypatch):
    hub = pytest.importorskip("huggingface_hub")
    monkeypatch.setattr(hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
    try:
        wanted = ["*.safetensors", "config.json", "tokenizer*.json", "vocab.json", "merges.txt"]
        folder = hub.snapshot_download(
            "distilbert/distilgpt2", allow_patterns=wanted, etag_timeout=5
        )
    except Exception as error:  # Its client raises those of several libraries.
        pytest.skip(f"distilgpt2 cannot be had: {error!r:.200}")
    monkeypatch.setattr(sys, "argv", ["", folder])
    names = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "language_model.py"))
    model, texts = names["model"].cpu(), names["tokenizer"](names["TEXTS"])["input_ids"]
    with torch.no_grad():  # Each text alone, so with no padding.
        logits = torch.cat([model(torch.tensor([x])).logits[0, :-1] for x in texts]).double()
    truth = torch.tensor([token for text in texts for token in text[1:]])
    hits = (logits.topk(5).indices == truth[:, None]).double().mean(dim=0)
    loss = torch.nn.functional.cross_entropy(logits, truth)
    results = [names["results"][f"eval_{name}"] for name in ("perplexity", "top_1", "top_5")]
    assert results == pytest.approx([loss.exp().item(), hits[0].item(), hits.sum().item()], 1e-4)
