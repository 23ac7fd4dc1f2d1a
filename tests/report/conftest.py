import os
import shutil
from typing import NamedTuple

import matplotlib as mpl
import pytest
from matplotlib import pyplot as plt

mpl.use("agg")

FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def browser():
    if not (program := os.environ.get("CHROMIUM") or shutil.which("chromium")):
        pytest.skip("chromium is not on PATH, and CHROMIUM does not name it")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS.split())


class Visit(NamedTuple):
    page: object

    def texts(self, selector):
        return self.page.locator(selector).all_text_contents()

    def numbers(self, selector):
        """For each element: its metric, and the full value of each of its numbers."""
        script = """found => found.map(x => [x.dataset.metric,
            [...x.querySelectorAll('data')].map(d => [d.className, d.value, d.textContent])])"""
        found = []
        for name, parts in self.page.locator(selector).evaluate_all(script):
            for _, value, text in parts:
                shown = float(text.replace(",", "").replace("undefined", "nan"))
                assert shown == pytest.approx(float(value), rel=6e-4, nan_ok=True)
            found.append((name, {part: float(value) for part, value, _ in parts}))
        return found

    @property
    def plots(self):
        script = "found => found.map(x => x.dataset.plot)"
        return self.page.locator("figure:has(svg)").evaluate_all(script)


@pytest.fixture
def visit(browser, tmp_path):
    """Open a page on a phone's screen, and check what must hold for every page."""
    context = browser.new_context(viewport={"width": 360, "height": 740}, offline=True)

    def visit(name):
        page, requests, messages = context.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.on("pageerror", messages.append)
        page.goto((tmp_path / name).as_uri())
        assert messages == []
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        assert (tmp_path / name).stat().st_size < 2_000_000
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        return Visit(page)

    yield visit
    context.close()
