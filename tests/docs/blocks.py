"""The code blocks of the README and the manual, and ways to run them."""

import ast
import doctest
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parent.parent.parent
SCHEDULER = "tcp://scheduler:8786"


class Block(NamedTuple):
    page: str
    heading: str
    line: int
    language: str
    text: str

    @property
    def runner(self):
        """What runs it: "tutorial", "doctest", an engine, or the test of its language."""
        if self.page == "tutorial.md":
            return "tutorial"
        if self.language == "python" and self.text.startswith(">>>"):
            return "doctest"
        if self.language == "python" and self.heading in ("Dask", "Spark", "Ray"):
            return self.heading.lower()
        if "s3://" in self.text and self.language == "sh":
            return "s3"
        if "writeStream" in self.text:
            return "spark"
        return "dask" if SCHEDULER in self.text else self.language

    def __str__(self):
        return f"{self.page}:{self.line}"


def read(path):
    heading, tokens = "", MarkdownIt().parse(path.read_text())
    for position, token in enumerate(tokens):
        if token.type == "heading_open":
            heading = tokens[position + 1].content
        if token.type in ("fence", "code_block"):
            yield Block(path.name, heading, token.map[0] + 1, token.info, token.content)


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = [block for path in PAGES for block in read(path)]


def blocks(runner):
    return [block for block in BLOCKS if block.runner == runner]


def run_python(block, names):
    """Run a block among these names, and return the value of each statement that has one."""
    values = []
    for node in ast.increment_lineno(ast.parse(block.text), block.line).body:
        if isinstance(node, ast.Expr):
            values.append(eval(compile(ast.Expression(node.value), block.page, "eval"), names))
        else:
            exec(compile(ast.Module([node], []), block.page, "exec"), names)
    return values


def run_shell(script, folder):
    """Run commands in a folder whose `.venv` stands for this environment, and return the output."""
    python, programs = shlex.quote(sys.executable), folder / ".venv" / "bin"
    programs.mkdir(parents=True, exist_ok=True)
    for name, command in {
        "python": f'exec {python} "$@"',
        "streammetrics": f'exec {python} -m streammetrics "$@"',
        "pip": "echo 'installs belong in tests/install' >&2; exit 1",
    }.items():
        (programs / name).write_text(f"#!/bin/sh\n{command}\n")
        (programs / name).chmod(0o755)
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", script],
        cwd=folder,
        env=os.environ | {"PATH": f"{programs}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
    return done.stdout


def shop_module():
    """The text of the manual's shop.py."""
    manual = doctest.DocTestParser().get_examples((ROOT / "docs/custom-metrics.md").read_text())
    wanted = ("import ", "class Shortfall", "class LostRevenue")
    return "".join(x.source for x in manual if x.source.startswith(wanted))
