"""Install the project into fresh environments, and use it there: `make installs`.

These tests download packages and take minutes, so pytest runs them only if it is given this file.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = ["plot", "torch", "torchmetrics", "lightning", "transformers"]
EXTRAS += ["dask", "delta", "spark", "ray", "sql", "s3", "gcs", "azure"]
# What numba, NumPy, Arrow, click, rich and Matplotlib each have the most say in.
FAIR_SUBSET = [
    "tests/batch",
    "tests/kernels",
    "tests/statistics",
    "tests/compose",
    "tests/sources",
    "tests/cli/test_replay.py",
    "tests/cli/test_slices.py",
    "tests/cli/test_every_metric.py",
    "tests/core/test_saving.py",
    "tests/core/test_small_batches.py",
    "tests/metrics/test_pitfalls.py",
    "tests/report/test_plots.py",
    "tests/states/test_states.py::test_released_states_open_whole",
]


def oldest(requirements):
    return [re.sub(">=([^,]+).*", r"==\1", requirement) for requirement in requirements]


class Environment:
    """A virtual environment, beside a copy of the project that lacks the package itself."""

    def __init__(self, folder):
        self.folder, self.bin = folder / "project", folder / "venv" / "bin"
        subprocess.run([sys.executable, "-m", "venv", self.bin.parent], check=True)
        for name in ("examples", "tests"):
            shutil.copytree(ROOT / name, self.folder / name)
        for name in ("README.md", "pyproject.toml"):
            shutil.copy(ROOT / name, self.folder)

    def run(self, program, *arguments):
        variables = {k: x for k, x in os.environ.items() if k != "PYTHONPATH"}
        done = subprocess.run(
            [self.bin / program, *arguments],
            cwd=self.folder,
            env=variables,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def install(self, *requirements):
        """`PINS` limits the versions of packages, and installs none that is not needed."""
        pins = self.folder / "pins.txt"
        pins.write_text("\n".join(os.environ.get("PINS", "").split()))
        self.run("pip", "install", "-q", "--no-compile", "--constraint", pins, *requirements)
        self.run("pip", "check")

    def follow_readme(self):
        where = self.run("python", "-c", "import streammetrics; print(streammetrics.__file__)")
        assert Path(where).is_relative_to(self.bin.parent)
        flags = "-o", "ELLIPSIS", "-o", "NORMALIZE_WHITESPACE"
        assert "Test passed" in self.run("python", "-m", "doctest", "-v", *flags, "README.md")
        (command,) = re.findall("^streammetrics replay .*", (ROOT / "README.md").read_text(), re.M)
        assert "roc_auc" in self.run(*shlex.split(command))
        replayed = json.loads(self.run(*shlex.split(command), "--format", "json"))
        assert replayed["rows"] == 569
        assert replayed["metrics"]["roc_auc"] == pytest.approx(area_of_example(), rel=1e-10)


def area_of_example():
    import pandas as pd
    from sklearn.metrics import roc_auc_score

    log = pd.read_csv(ROOT / "examples" / "predictions.csv")
    return roc_auc_score(log["diagnosis"], log["p_malignant"])


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ROOT], check=True
    )
    return str(next(folder.glob("*.whl")))


@pytest.fixture
def fresh(tmp_path):
    yield Environment(tmp_path)
    shutil.rmtree(tmp_path)


def test_the_wheel_with_the_oldest_dependencies(fresh, wheel):
    fresh.install(wheel, *oldest(PROJECT["dependencies"]))
    fresh.follow_readme()


def test_the_wheel_names_the_extra_that_is_missing(fresh, wheel):
    fresh.install(wheel)
    fresh.follow_readme()
    fresh.run("python", "-m", "tests.install.features", "without_extras")


def test_a_git_url(fresh):
    """This installs the last commit."""
    fresh.install(f"git+{ROOT.as_uri()}")
    fresh.follow_readme()


def test_the_oldest_dependencies_pass_the_tests(fresh, wheel):
    plot = PROJECT["optional-dependencies"]["plot"]
    fresh.install(f"{wheel}[test]", *oldest(PROJECT["dependencies"] + plot))
    fresh.run("pytest", "-q", *FAIR_SUBSET)


@pytest.mark.parametrize("extra", EXTRAS)
def test_an_extra_alone_runs_its_feature(fresh, wheel, extra):
    if extra == "s3" and not shutil.which("minio"):
        pytest.skip("there is no minio here; conda-forge has it as minio-server")
    # The set-up of the engines imports pytest.
    fresh.install(f"{wheel}[{extra}]", *["pytest"] * (extra in ("dask", "spark", "ray")))
    fresh.run("python", "-m", "tests.install.features", f"with_{extra}")
