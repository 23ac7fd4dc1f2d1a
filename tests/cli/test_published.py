"""Public prediction files give their published values, and one log its own however it is saved."""

import pytest
from pytest import approx

OPTIONS = "--true label --format json --score"
LOGS = (
    "clean concatenated list-in-cell pandas-index r-logical spreadsheet-semicolons title-and-case"
)


@pytest.mark.parametrize(
    ("name", "options", "skipped"),
    [
        *((f"{name}.csv", "score", 0) for name in LOGS.split()),
        ("tabs.txt", "score", 0),
        ("nested.jsonl", "output.score", 0),
        ("missing-value.csv", "score --skip-bad-rows", 1),
        ("cut-off.jsonl", "score --skip-bad-rows", 1),
    ],
)
def test_one_log(cli, shared, name, options, skipped):
    found = cli(f"replay {shared}/logs/{name} {OPTIONS} {options}").json
    assert (found["rows"], found["skipped"]) == (8, skipped)
    values = [found["metrics"][name] for name in ("roc_auc", "accuracy", "log_loss")]
    assert values == approx([0.84375, 0.625, 0.481551450328], abs=1e-12)


def test_damaged_logs_stop(cli, shared):
    error = cli(f"replay {shared}/logs/missing-value.csv {OPTIONS} score").error
    assert "line 5, column 'score' has 'NA'" in error
    assert "line 9" in cli(f"replay {shared}/logs/cut-off.jsonl {OPTIONS} score").error


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (
            "yardstick_two_class_example.csv --true truth --score Class1",
            {"accuracy": 0.838, "f1": 0.8485981308411216, "roc_auc": 0.9393138573899673},
        ),
        (
            "yardstick_two_class_example.csv --true truth --score Class1,Class2 --pred predicted "
            "--pos-label Class1 --weight weight",
            {"precision": 0.8213564699175796, "log_loss": 0.34861892245670795},
        ),
        (
            "yardstick_hpc_cv.csv --true obs --pred pred",
            {"accuracy": 0.7086818575137006, "f1": 0.5704512090730992},
        ),
        (
            "yardstick_hpc_cv.csv --true obs --score VF,F,M,L",
            {
                "f1": 0.5704512090730992,
                "log_loss": 0.8021367509155384,
                "roc_auc": 0.8692636277122696,
            },
        ),
        (
            "yardstick_solubility_test.csv --true solubility --pred prediction --weight weight",
            {"rmse": 0.7538961785445598, "r2": 0.87379334808769},
        ),
        (
            "nannyml_california_reference.csv --true clf_target --score y_pred_proba",
            {"roc_auc": 0.9079415179034716},
        ),
        (
            "cifar100_resnet110.csv --true true_label --pred pred_label --task classification",
            {"accuracy": 0.7148},
        ),
        (
            "delaney_esol.csv --true 'measured log(solubility:mol/L)' "
            "--pred 'ESOL predicted log(solubility:mol/L)'",
            {"rmse": 0.9065054072214233, "r2": 0.8128757557709796},
        ),
        (
            "cartography_epoch_0.jsonl --true gold --logit logits_epoch_0",
            {"accuracy": 0.3},
        ),
    ],
)
def test_published_values(cli, shared, command, expected):
    found = cli(f"replay {shared}/data/{command} --format json").json["metrics"]
    assert {name: found[name] for name in expected} == approx(expected, rel=1e-10)
