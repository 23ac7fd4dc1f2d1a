import copy
import hashlib
import math
import pickle

import pytest

import streammetrics as sm


@pytest.fixture
def report():
    metrics = [sm.F1(zero_division=math.nan), sm.ROCAUC(), sm.LogLoss(), sm.ConfusionMatrix()]
    return sm.Collection(metrics, pos_label="ja").update(["ja", "nö", "ja"], [0.9, 0.6, 0.4])


def resealed(body):
    return body + hashlib.sha256(body).digest()


def test_a_file_round_trip(report, tmp_path):
    report.save(tmp_path / "report.sm")
    for twin in (sm.load(tmp_path / "report.sm"), copy.deepcopy(report)):
        assert (twin["f1"].compute(), twin.labels) == (0.5, ["ja", "nö"])
        assert twin.merge(report).rows == 6
    assert [path.name for path in tmp_path.iterdir()] == ["report.sm"]


def test_a_member_saves_alone(report):
    auc = pickle.loads(pickle.dumps(report["roc_auc"]))
    assert auc.update("ja", 0.95).compute() == pytest.approx(2 / 3)


def test_every_cut_and_flipped_byte_is_refused(report):
    data = report.to_bytes()
    for position in range(len(data)):
        flipped = data[:position] + bytes([data[position] ^ 4]) + data[position + 1 :]
        for damaged in (data[:position], flipped):
            with pytest.raises(ValueError, match="damaged|not saved"):
                sm.from_bytes(damaged)


def test_a_newer_version_is_named(report):
    body = report.to_bytes()[:-32]
    with pytest.raises(ValueError, match="version 9.*newer"):
        sm.from_bytes(resealed(body[:8] + b"\x09" + body[9:]))


def test_loading_runs_no_code(report, tmp_path):
    (tmp_path / "pickled").write_bytes(pickle.dumps(report))
    with pytest.raises(ValueError, match="pickled: this is not saved"):
        sm.load(tmp_path / "pickled")
    with pytest.raises(ValueError, match="unknown kind, 'os.system'"):
        sm.from_bytes(resealed(report.to_bytes()[:-32].replace(b'"Collection"', b'"os.system" ')))


def test_a_failed_save_keeps_the_old_file(python, tmp_path):
    script = f"""
import resource, signal, numpy as np, streammetrics as sm
path = {str(tmp_path / "auc.sm")!r}
auc = sm.ROCAUC().update([0, 1], [0.1, 0.2])
auc.save(path)
auc.update(np.arange(5000) % 2, np.arange(5000.0)).rows
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
try:
    auc.save(path)
except OSError as error:
    print(error.filename == path, sm.load(path).rows)
"""
    assert python("-c", script) == "True 2\n"
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (sm.MSE(), sm.RMSE(), "'MSE' in one and 'RMSE'"),
        (sm.F1(), sm.F1(threshold=0.3), "threshold is None in one and 0.3"),
        (sm.Collection([sm.F1()]), sm.Collection([sm.F1(average="macro")]), "average"),
        (sm.Collection([sm.F1()]), sm.Collection([sm.F1(), sm.Recall()]), "recall"),
    ],
)
def test_unlike_accumulators_name_their_difference(a, b, message):
    with pytest.raises(ValueError, match=message):
        a.merge(b)
