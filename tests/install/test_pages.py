"""The manual's links, and its tables of figures."""

import re
import sys

import pytest
from markdown_it import MarkdownIt

from snippets import PAGES, ROOT


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors_of(page):
    """As GitHub makes them from the headings."""
    tokens = tokens_of(page)
    titles = (tokens[i + 1].content for i, each in enumerate(tokens) if each.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def is_found(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: str(page.relative_to(ROOT))
)
def test_every_link_leads_somewhere(page):
    inline = (child for token in tokens_of(page) for child in token.children or ())
    links = filter(None, (each.attrs.get("href") or each.attrs.get("src") for each in inline))
    assert [link for link in links if "://" not in link and not is_found(page, link)] == []


def test_the_tables_are_those_of_the_recorded_results(run):
    run(sys.executable, ROOT / "bench" / "figures.py", "--check")
