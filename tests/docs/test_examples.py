"""Run the examples that are not doctests. Those that need an engine are in `on_engines.py`."""

import doctest
import json
import math
import re
import shutil
import sys
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk

import streammetrics as sm
from tests.docs.blocks import BLOCKS, PAGES, ROOT, blocks, run_python, run_shell, shop_module

ROWS = 200


def test_no_block_escapes(pytestconfig):
    runners = {"doctest", "python", "sh", "json", "dask", "spark", "ray", "s3", "text", "tutorial"}
    assert [str(block) for block in BLOCKS if block.runner not in runners] == []
    assert [str(block) for block in blocks("text") if ">>>" in block.text] == []
    assert {"README.md", "docs"} <= set(pytestconfig.getini("testpaths"))
    assert "--doctest-glob=*.md" in pytestconfig.getini("addopts")
    assert set((ROOT / "docs").rglob("*.md")) <= set(PAGES)


@pytest.fixture
def folder(tmp_path):
    """The files that the commands name."""
    random = np.random.default_rng(0)
    y, noise = random.integers(0, 2, ROWS), random.random((3, ROWS))
    log = pd.DataFrame(dict(zip(("p", "new", "old"), 0.3 * y + 0.7 * noise, strict=True)))
    log = log.assign(
        y=y,
        country=random.choice(["de", "fr"], ROWS),
        device=random.choice(["phone", "desk"], ROWS),
        at=pd.date_range("2024-03-01", periods=ROWS, freq="h"),
        user=np.arange(ROWS) // 4,
    )
    log.to_csv(tmp_path / "log.csv", index=False)
    log.assign(
        dt=[f"2026-12-{7 + i % 2:02}" for i in range(ROWS)], country=log.country.str.upper()
    ).to_parquet(tmp_path / "lake", partition_cols=["dt", "country"])
    (tmp_path / "scores").mkdir()
    log[["p", "country"]].assign(id=log.index).to_parquet(tmp_path / "scores" / "0.parquet")
    log[["y"]][::2].to_csv(tmp_path / "labels.csv", index_label="id")
    (tmp_path / "logs").mkdir()
    nested = pd.DataFrame({"y": noise[0], "output": [{"value": x + 0.01} for x in noise[0]]})
    nested.to_json(tmp_path / "logs" / "monday.jsonl.gz", orient="records", lines=True)
    (tmp_path / "shop.py").write_text(shop_module())
    (tmp_path / "sales.csv").write_text("demand,stock,unit_price,store\n5,4,10,a\n9,6,2,b\n")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def runnable(line):
    """A line of the manual as a whole command."""
    if line.startswith("--set 'multioutput"):
        return f"streammetrics replay log.csv --true y,old --pred p,new --metrics mae {line}"
    if line.startswith("--"):
        return f"streammetrics replay log.csv --true y --score p {line}"
    if line.startswith("make demo"):
        return line.replace("make", "make VENV=.venv --assume-old .venv/.with-demo", 1)
    # The other targets install packages, or run these very tests.
    line = re.sub("^make", "make --dry-run", line)
    return f"{line}; {line.replace('monday', 'tuesday')}" if "--save monday.sm" in line else line


@pytest.mark.skipif(sys.platform == "win32", reason="the commands are for a POSIX shell")
@pytest.mark.parametrize("block", blocks("sh"), ids=str)
def test_commands(block, folder):
    lines = block.text.replace("\\\n", " ").splitlines()
    output = run_shell("\n".join(map(runnable, lines)), folder)
    assert output
    if "make demo" in block.text:
        assert "All results agree" in output and (folder / "report.html").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="the commands are for a POSIX shell")
def test_tutorial(tmp_path):
    """Save its files and run its commands, in order, and compare what they print."""
    for block in blocks("tutorial"):
        if block.language == "python":
            (tmp_path / re.match(r"# (\S+)", block.text)[1]).write_text(block.text)
        elif block.language == "sh":
            printed = run_shell(f"exec 2>&1\n{block.text}", tmp_path)
        else:
            assert printed == block.text
    assert "BR" in (tmp_path / "report.html").read_text().partition("<svg")[0]


@pytest.mark.parametrize("block", blocks("json"), ids=str)
def test_printed_json(block, tmp_path):
    (tmp_path / "log.csv").write_text("y,p\n0,1\n0,2\n0,4\n0,6\n1,4\n1,5\n1,7\n1,8\n")
    command = "streammetrics replay log.csv --true y --score p --metrics roc_auc --format json"
    assert json.loads(run_shell(command, tmp_path)) == json.loads(block.text)


# A scene gives a block the names that it takes for granted, yields to it, and checks what it did.
def bare(names, block):
    yield


def a_report(names, block):
    names["metric"] = sm.ROCAUC().update([0, 1, 1], [0.2, 0.1, 0.9])
    yield
    assert "Churn model" in (names["folder"] / "out.html").read_text()


def the_laws(names, block):
    first = next(x for x in blocks("doctest") if x.page == block.page)
    for example in doctest.DocTestParser().get_examples(first.text):
        exec(example.source, names)
    yield
    names["test_shortage"]()


def labelled_inputs():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    x, y, model = torch.randn(ROWS, 4), torch.randint(0, 3, (ROWS,)), torch.nn.Linear(4, 3)
    loss = sk.log_loss(y, model(x).detach().double().softmax(dim=1))
    return torch.utils.data.DataLoader, torch.utils.data.TensorDataset(x, y), model, loss


def a_loop(names, block):
    loader, dataset, model, loss = labelled_inputs()
    printed = []
    names.update(loader=loader(dataset, 64), model=model, print=printed.append)
    if "accelerator" in block.text:  # tests/integrations/ranks.py runs this on several ranks.
        names["accelerator"] = pytest.importorskip("accelerate").Accelerator(cpu=True)
        names.update(torch=pytest.importorskip("torch"), report=sm.Collection([sm.LogLoss()]))
    yield
    assert [*printed[0].values()][-1] == pytest.approx(loss, 1e-6)


def several_ranks(names, block):
    loader, dataset, model, loss = labelled_inputs()
    printed = []
    names.update(DataLoader=loader, dataset=dataset, model=model, print=printed.append)
    names["report"] = sm.Collection([sm.LogLoss()])
    yield
    assert printed == [{"log_loss": pytest.approx(loss, 1e-6)}]


def lightning(names, block):
    names["lightning"] = library = pytest.importorskip("lightning")
    loader, dataset, network, loss = labelled_inputs()
    yield
    model = names["Model"]()
    model.forward = network.forward
    trainer = library.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    (logged,) = trainer.validate(model, loader(dataset, 64), verbose=False)
    x, y = dataset.tensors
    guesses = network(x).argmax(dim=1)
    expected = {"val_accuracy": sk.accuracy_score(y, guesses), "val_log_loss": loss}
    if "TorchMetric" in block.text:
        expected = {"val_f1": sk.f1_score(y, guesses, average="macro")}
    assert logged == pytest.approx(expected, 1e-6)


def transformers(names, block):
    torch, library = pytest.importorskip("torch"), pytest.importorskip("transformers")
    config = library.GPT2Config(vocab_size=11, n_embd=8, n_layer=1, n_head=1)
    names["model"] = library.GPT2LMHeadModel(config)
    names.update(Trainer=library.Trainer, TrainingArguments=library.TrainingArguments)
    yield
    tokens = torch.randint(1, 11, (8, 9))
    result = names["trainer"].evaluate([{"input_ids": x, "labels": x} for x in tokens])
    loss = names["model"].eval()(tokens, labels=tokens).loss.item()
    assert result["eval_perplexity"] == pytest.approx(math.exp(loss), 1e-5)


def two_samples(names):
    random = np.random.default_rng(0)
    x = random.normal(size=(2, ROWS, 3)).astype(np.float32)
    y = (x[..., 0] + random.normal(size=(2, ROWS)) > 0).astype(np.float32)
    names.update(x_train=x[0], y_train=y[0], x_val=x[1], y_val=y[1])
    return x[1], y[1]


def xgboost(names, block):
    names["xgboost"], (x, y) = pytest.importorskip("xgboost"), two_samples(names)
    yield
    model = names["model"]
    assert model.best_score == max(model.evals_result()["validation_0"]["f1"])
    assert model.best_score == pytest.approx(sk.f1_score(y, model.predict(x)), abs=1e-6)


def keras(names, block):
    pytest.importorskip("torch")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERAS_BACKEND", "torch")
        patch.setenv("KERAS_HOME", str(names["folder"]))
        names["keras"] = library = pytest.importorskip("keras")
    x, y = two_samples(names)

    def compiled(**options):
        model = library.Sequential([library.Input((3,)), library.layers.Dense(1, "sigmoid")])
        model.compile("sgd", "binary_crossentropy", **options)
        return model

    for metric in (sm.ROCAUC(), sm.Collection([sm.MSE()])):
        with pytest.raises((TypeError, RuntimeError), match="Keras would average.*callback"):
            compiled(metrics=[metric]).evaluate(x, y, verbose=0)
    model = compiled()
    names.update(model=model, validation_batches=[(x[:64], y[:64]), (x[64:], y[64:])])
    yield
    expected = sk.roc_auc_score(y, model.predict(x, verbose=0))
    assert names["history"].history["val_roc_auc"][-1] == pytest.approx(expected, 1e-10)


SCENES = {  # By a word in the block.
    "write_report(metric": a_report,
    "test_shortage": the_laws,
    "all_reduce": several_ranks,
    "EpochMetrics": lightning,
    "TorchMetric": lightning,
    "compute_metrics": transformers,
    "in loader": a_loop,
    "xgboost": xgboost,
    "keras": keras,
}


@pytest.mark.parametrize("block", blocks("python"), ids=str)
def test_python(block, folder, monkeypatch):
    module = ModuleType("manual")  # Pickling finds classes through their module.
    monkeypatch.setitem(sys.modules, "manual", module)
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.chdir(folder)
    names = vars(module)
    names.update(sm=sm, folder=folder)
    scene = next((x for word, x in SCENES.items() if word in block.text), bare)(names, block)
    next(scene)
    run_python(block, names)
    next(scene, None)
