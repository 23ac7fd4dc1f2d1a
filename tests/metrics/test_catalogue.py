"""The catalogue is complete, and its reference is current."""

import inspect
import re

import pytest
from sklearn import metrics as sk

import streammetrics as sm
from tests.conftest import ROOT

NO_EVALUATION = {"auc", "check_scoring", "get_scorer", "get_scorer_names", "make_scorer"}
BICLUSTERING, A_VALUE_FOR_EACH_ROW = "consensus_score", "silhouette_samples"
KINDS = [getattr(sm, name) for name in sm.__all__ if hasattr(getattr(sm, name), "formula")]


def test_every_function_of_scikit_learn_has_a_counterpart():
    functions = {
        name
        for module in (sk, sk.cluster)
        for name in module.__all__
        if inspect.isfunction(function := getattr(module, name))
        and "pairwise" not in function.__module__
    }
    others = {*NO_EVALUATION, BICLUSTERING, A_VALUE_FOR_EACH_ROW}
    others |= {"entropy", "expected_mutual_information"}  # Parts of the mutual informations.
    assert functions - others == {name for kind in KINDS for name in kind.sklearn}


def test_the_named_classes_of_torchmetrics_exist():
    parts = (
        "",
        ".classification",
        ".clustering",
        ".regression",
        ".retrieval",
        ".segmentation",
        ".text",
    )
    names = {name for part in parts for name in dir(pytest.importorskip(f"torchmetrics{part}"))}
    assert {kind.torchmetrics for kind in KINDS} - names == {None}


@pytest.mark.parametrize(
    "package",
    ["classification", "regression", "retrieval", "clustering", "nominal", "segmentation"],
)
def test_every_class_of_torchmetrics_has_a_counterpart_or_a_reason(package):
    page = (ROOT / "docs" / "metrics.md").read_text(encoding="utf-8")
    table = page.partition("| Class of torchmetrics |")[2].partition("\n\n")[0]
    explained = re.findall(r"^\| `(\w+)` \| \S.{10,} \|$", table, re.MULTILINE)
    covered = {kind.torchmetrics for kind in KINDS}
    assert covered.isdisjoint(explained)
    lacking = [
        name
        for name in pytest.importorskip(f"torchmetrics.{package}").__all__
        if {name, re.sub("^(Binary|Multiclass|Multilabel)", "", name)}.isdisjoint(
            {*covered, *explained}
        )
    ]
    assert lacking == []


def test_the_reference_table_is_current(python):
    python(str(ROOT / "docs" / "reference.py"), "--check")
    page = (ROOT / "docs" / "metrics.md").read_text(encoding="utf-8")
    assert all(f"| `{kind.__name__}` | `{kind.name}` |" in page for kind in KINDS)
