"""Whatever earlier processes left in the kernel cache, the next one gets the right values."""

import pytest

from tests.kernels.histories import run_history

SETUP = "import streammetrics as sm; y, p = [0, 1, 0, 1], [0.1, 0.35, 0.4, 0.8]\n"


def test_kernels_that_are_loaded_meet_kernels_that_are_compiled(python, tmp_path):
    steps = {
        "print(sm.ROCAUC().update(y, p).compute())": "0.75",
        "x = sm.Grouped(sm.ROCAUC()).update(y, p, group=[0, 0, 1, 1])\n"
        "print(x.compute(), x.overall())": "{0: 1.0, 1: 1.0} 0.75",
        "x = sm.ROCAUC(multi_class='ovr')\n"
        "print(x([0, 1, 2], y_logit=[[1, 0, 0], [0, 1, 0], [0, 0, 1]]))": "1.0",
    }
    for step, expected in steps.items():
        assert python("-c", SETUP + step, NUMBA_CACHE_DIR=str(tmp_path)).strip() == expected


@pytest.mark.parametrize("history", [0, 2])
def test_a_random_history(history, tmp_path):
    run_history(history, 3, tmp_path)


def test_damaged_files_are_compiled_again(python, tmp_path):
    script = SETUP + "print(sm.MAE().update(y, y[::-1]).compute())"
    python("-c", script, NUMBA_CACHE_DIR=str(tmp_path))
    for damage in (lambda x: b"", lambda x: x[:-999], lambda x: x[:5000] + bytes(99) + x[5099:]):
        damaged = {path: damage(path.read_bytes()) for path in tmp_path.rglob("*.nbc")}
        for path, data in damaged.items():
            path.write_bytes(data)
        assert python("-c", script, NUMBA_CACHE_DIR=str(tmp_path)).strip() == "1.0"
        assert damaged and all(path.read_bytes() != data for path, data in damaged.items())


def test_numba_disable_jit_concerns_only_the_users_functions(python, tmp_path):
    script = "import numba; print(sm.MAE()(y, y[::-1]), numba.njit(lambda: 0).__class__.__name__)"
    output = python("-c", SETUP + script, NUMBA_CACHE_DIR=str(tmp_path), NUMBA_DISABLE_JIT="1")
    assert output.split() == ["1.0", "function"]


def test_closures_of_one_function_do_not_run_in_each_others_place(python, tmp_path):
    """Compiled first in processes of their own, the two get the same serial numbers."""
    (tmp_path / "scaling.py").write_text("""
import sys
from streammetrics.kernels.compile import helper, kernel

def scaler(factor):
    inner = helper(lambda x: x * factor)
    return kernel(lambda x: inner(x))

print(*(scaler(int(factor))(1) for factor in sys.argv[1:]))
""")
    for factors in (["2"], ["3"], ["2", "3", "4"], ["4", "3", "2"]):
        assert python(str(tmp_path / "scaling.py"), *factors).split() == factors


def test_an_edit_to_a_helper_in_another_file_is_noticed(python, tmp_path):
    (tmp_path / "caller.py").write_text("""
from streammetrics.kernels.compile import kernel
from callee import inner
print(kernel(lambda: inner())())
""")
    for value in ("1", "22"):
        source = (
            f"from streammetrics.kernels.compile import helper\ninner = helper(lambda: {value})"
        )
        (tmp_path / "callee.py").write_text(source)
        assert python(str(tmp_path / "caller.py")).strip() == value
