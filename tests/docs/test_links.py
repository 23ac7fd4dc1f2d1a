"""Every link in the manual leads to a file, and to a heading in it."""

import re

import pytest
from markdown_it import MarkdownIt

from tests.docs.blocks import PAGES, ROOT


def tokens(page):
    return MarkdownIt().parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """Those that GitHub makes of the headings."""
    found = tokens(page)
    headings = (found[i + 1].content for i, x in enumerate(found) if x.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(link, page):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links(page):
    inline = (x for token in tokens(page) for x in token.children or ())
    links = {x.attrGet("href") or x.attrGet("src") or "" for x in inline}
    assert {x for x in links if "://" not in x and not leads_somewhere(x, page)} == set()
