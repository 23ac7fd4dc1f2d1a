"""Use the feature of one extra, importing nothing else: `python -m tests.install.features NAME`."""

import importlib
import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import streammetrics as sm
from tests.stores import mocks, servers

Y, P, AREA = [0, 1, 0, 1], [0.1, 0.2, 0.7, 0.8], 0.75
REPLAY = ["replay", "examples/predictions.csv", "--true", "diagnosis", "--score", "p_malignant"]


def command(*arguments):
    program = Path(sys.executable).with_name("streammetrics")
    return subprocess.run([program, *arguments], capture_output=True, text=True)


def without_extras():
    def error(action, *arguments):
        try:
            action(*arguments)
        except ModuleNotFoundError as missing:
            return str(missing)
        return ""

    area = sm.ROCAUC().update(Y, P)
    assert "[plot]" in error(sm.plot, area)
    assert "[plot]" in error(sm.write_report, area, "report.html")
    for extra in ("torch", "torchmetrics", "lightning"):
        assert f"[{extra}]" in error(importlib.import_module, f"streammetrics.integrations.{extra}")
    for extra, option in (("plot", "--report=report.html"), ("dask", "--scheduler=scheduler.json")):
        done = command(*REPLAY, option)
        assert done.returncode and f"[{extra}]" in done.stderr, done.stderr
        assert "Traceback" not in done.stderr, done.stderr
    for extra, scheme in (("s3", "s3"), ("gcs", "gs"), ("azure", "abfs")):
        assert f"[{extra}]" in error(sm.load, f"{scheme}://box/state.sm")


def with_plot():
    sm.plot(sm.ROCAUC().update(Y, P))
    assert not command(*REPLAY, "--report", "report.html").returncode
    assert "<svg" in Path("report.html").read_text()


def with_delta():
    from deltalake import write_deltalake

    for scores in (P[::-1], P):
        write_deltalake("table", pa.table({"y": Y, "p": scores}), mode="overwrite")
    assert sm.accumulate(sm.ROCAUC(), "table", y_true="y", y_score="p").compute() == AREA


def with_sql():
    done = command("replay", "--sql", f"from '{REPLAY[1]}'", *REPLAY[2:])
    assert "roc_auc" in done.stdout, done.stderr


def stay_local(variables):
    """Leave the clients of stores no credentials and no endpoint but these."""
    for name in [x for x in os.environ if x.startswith(("AWS_", "AZURE_", "GOOGLE_", "FSSPEC_"))]:
        del os.environ[name]
    os.environ.update(variables, no_proxy="127.0.0.1")


def replay_in_store(url, put):
    parquet = pa.BufferOutputStream()
    pq.write_table(pa.table({"y": Y[2:], "p": P[2:]}), parquet)
    put("logs/a.csv", f"y,p\n{Y[0]},{P[0]}\n{Y[1]},{P[1]}\n".encode())
    put("logs/b.parquet", parquet.getvalue().to_pybytes())
    flags = f"--true y --score p --metrics roc_auc --format json --checkpoint {url}/kept.sm"
    done = command("replay", f"{url}/logs", *flags.split())
    assert not done.returncode, done.stderr
    assert json.loads(done.stdout)["metrics"] == {"roc_auc": AREA}
    assert sm.load(f"{url}/kept.sm").rows == len(Y)


def with_s3():
    stay_local({"AWS_EC2_METADATA_DISABLED": "true"})
    with tempfile.TemporaryDirectory() as folder, servers.Store(folder) as store:
        stay_local(store.environment)
        url = store.bucket()
        replay_in_store(url, lambda key, data: store.put(url, {key: data}))


def on_mock(scheme, handler, **variables):
    with mocks.serving(handler) as (server, environment):
        stay_local(environment | variables)
        server.bucket = mocks.Bucket()
        replay_in_store(f"{scheme}://box", server.bucket.put)


def with_gcs():
    on_mock("gs", mocks.Google, FSSPEC_GCS_TOKEN="anon")


def with_azure():
    on_mock("abfs", mocks.Azure)


def with_torch():
    for example in ("training_loop", "distributed_evaluation"):
        subprocess.run([sys.executable, f"examples/{example}.py"], check=True)


def with_torchmetrics():
    import torch

    from streammetrics.integrations.torchmetrics import TorchMetric

    assert TorchMetric(sm.ROCAUC())(torch.tensor(P), torch.tensor(Y)) == AREA


def with_lightning():
    import lightning
    import torch

    from streammetrics.integrations.lightning import EpochMetrics

    area = sm.Collection([sm.ROCAUC()])

    class Model(lightning.LightningModule):
        def validation_step(self, batch):
            area.update(*batch)

    loader = torch.utils.data.DataLoader(list(zip(Y, P, strict=True)), batch_size=2)
    trainer = lightning.Trainer(accelerator="cpu", callbacks=[EpochMetrics(val=area)])
    assert trainer.validate(Model(), loader) == [{"val_roc_auc": AREA}]


def with_transformers():
    import torch
    import transformers

    from streammetrics.integrations.transformers import compute_metrics

    config = transformers.GPT2Config(vocab_size=11, n_embd=8, n_layer=1, n_head=1)
    model, tokens = transformers.GPT2LMHeadModel(config), torch.randint(1, 11, (8, 9))
    arguments = transformers.TrainingArguments(
        "out", batch_eval_metrics=True, use_cpu=True, report_to=[]
    )
    compute = compute_metrics(sm.LogLoss(), shift=True)
    trainer = transformers.Trainer(model, arguments, compute_metrics=compute)
    result = trainer.evaluate([{"input_ids": x, "labels": x} for x in tokens])
    loss = model.eval()(tokens, labels=tokens).loss.item()
    assert math.isclose(result["eval_log_loss"], loss, rel_tol=1e-5)


def accumulate_parquet(engine):
    table = pa.table({"y_true": Y, "y_score": P})
    frame = engine.parquet(engine.write([table[:2], table[2:]]))
    assert sm.accumulate(sm.ROCAUC(), frame).compute() == AREA
    if hasattr(engine, "address"):
        log = str(Path(__file__).parents[2] / REPLAY[1])
        done = command(REPLAY[0], log, *REPLAY[2:], "--scheduler", engine.address)
        assert "roc_auc" in done.stdout, done.stderr


def on_engine(name):
    from tests.engines.host import hosted
    from tests.install.features import accumulate_parquet  # The host cannot import `__main__`.

    with tempfile.TemporaryDirectory() as folder, hosted(name, folder) as call:
        call(accumulate_parquet)


def with_dask():
    on_engine("dask")


def with_spark():
    on_engine("spark")


def with_ray():
    on_engine("ray")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
