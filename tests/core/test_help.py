"""What `help()`, an editor and a type checker show."""

import inspect
import pydoc
import re
import subprocess
import sys

import pytest

import streammetrics as sm
from streammetrics.metrics.custom import MeanLoss
from streammetrics.roles import ROLES, Columns
from tests.conftest import ROOT

EXPORTED = [getattr(sm, name) for name in sm.__all__]
KINDS = [x for x in EXPORTED if isinstance(x, type) and issubclass(x, sm.Accumulator)]

PROGRAM = """
from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import streammetrics as sm
from streammetrics.compose.view import Comparison
from streammetrics.metrics.custom import MeanLoss, SquaredError, Sums

class Shortage(MeanLoss):
    cost: float = 3.0

    def loss(self, y_true: Any, y_pred: Any) -> Any:
        return self.cost * (y_true - y_pred)

class Untyped(sm.Metric):
    def statistics(self) -> tuple[sm.Statistic, ...]:
        return (SquaredError(),)

class Typed(sm.Metric[int]):
    def statistics(self) -> tuple[sm.Statistic, ...]:
        return (SquaredError(),)

    def formula(self, sums: Sums) -> int:
        return 1

y = [0, 1]
assert_type(sm.MSE().update(y, y, sample_weight=y).compute(), float)
assert_type(sm.F1(average="macro")(y, y_logit=y), float)
assert_type(sm.ROCAUC().bounds(), tuple[float, float])
assert_type(sm.ConfusionMatrix().compute(), NDArray[Any])
assert_type(sm.BestF1Threshold().compute().threshold, float)
assert_type(sm.Collection([sm.MSE(), sm.ROCCurve()]).compute(), dict[str, Any])
assert_type(sm.Grouped(sm.MSE()).update(y, y, group=y).compute(), dict[Any, float])
assert_type(sm.Windowed(sm.Bootstrap(sm.MSE()), 10).compute(), dict[Any, float])
assert_type(sm.Compare(sm.MSE()).compute(), Comparison)
assert_type(sm.Compare(sm.Grouped(sm.MSE())).compute(), Any)
assert_type(sm.F1(labels=np.arange(2)).labels, list[int | str])
assert_type(Shortage(cost=2, labels=["a"]).compute(), float)
assert_type(Untyped().compute(), Any)
assert_type(Typed().update(y, y, **{"price": y}).compute(), int)

sm.F1().update(y, y_logits=y)  # refused: did you mean "y_logit"
sm.F1()(y, y_logits=y)  # refused: did you mean "y_logit"
sm.Grouped(sm.F1()).update(y, y, groups=y)  # refused: did you mean "group"
sm.F1(averge="macro")  # refused: did you mean "average"
sm.F1(labels=3)  # refused: expected "Sequence[int | str] | ndarray
"""

# Reading the frameworks that the adapters import would take a minute.
CONFIG = """
[mypy]
strict = true
mypy_path = {root}
follow_imports = skip
[mypy-streammetrics.*]
follow_imports = silent
"""


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_help_explains_every_option_once(kind):
    explained = re.findall(r"^(\w+): \S", inspect.getdoc(kind), re.MULTILINE)
    assert sorted(explained) == sorted(inspect.signature(kind).parameters)


def test_help_shows_inherited_options_and_roles():
    text = pydoc.render_doc(sm.F1, renderer=pydoc.plaintext)
    assert "2 TP / (2 TP + FP + FN)" in text
    assert 'average: "binary" reports' in text
    assert "y_logit=None" in text
    assert "_Labels" not in text


def test_a_subclass_keeps_its_words_and_gains_inherited_ones():
    class Costly(MeanLoss):
        """A cost.

        note: this is no option.
        cost: of a unit.
        """

        cost: float = 1.0

    assert Costly.__doc__.startswith("A cost.\n\nnote: this is no option.\n\nmultioutput: ")
    assert "\ncost: of a unit.\n" in Costly.__doc__


def test_signatures_name_every_role():
    assert Columns.__annotations__.keys() == ROLES.keys()
    for method in (sm.MSE().update, sm.MSE(), sm.Grouped(sm.MSE()).update):
        assert list(inspect.signature(method).parameters) == ["batch", *ROLES, "columns"]
    assert set(ROLES) <= set(re.findall(r"(\w+)[,:]", sm.MSE.update.__doc__))


def test_a_type_checker_knows_roles_and_results(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "mypy.ini").write_text(CONFIG.format(root=ROOT))
    command = [sys.executable, "-m", "mypy", "program.py"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    errors = dict(re.findall(r"program.py:(\d+): error: (.*)", printed))
    lines = enumerate(PROGRAM.splitlines(), 1)
    expected = {str(n): line.split("# refused: ")[1] for n, line in lines if "# refused" in line}
    assert errors.keys() == expected.keys(), printed
    assert all(words in errors[number] for number, words in expected.items()), printed
