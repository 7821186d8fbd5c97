"""The relative links in the Markdown documentation are valid."""

import re
from itertools import pairwise

import pytest
from markdown_it import MarkdownIt

from tests.conftest import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def parse_markdown(page):
    return MarkdownIt("gfm-like", {"linkify": False}).parse(page.read_text("utf-8"))


def list_anchors(page):
    """Return the URL fragments that GitHub generates for the headings of `page`."""
    headings = [
        next_token.content
        for token, next_token in pairwise(parse_markdown(page))
        if token.type == "heading_open"
    ]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def list_relative_links(page):
    inline_tokens = (child for token in parse_markdown(page) for child in token.children or ())
    links = (token.attrs.get("href") or token.attrs.get("src") for token in inline_tokens)
    return [link for link in links if link and "://" not in link]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_and_anchors_exist(page):
    broken_links = []
    for link in list_relative_links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    assert broken_links == []


def test_readme_links_to_every_page():
    readme = ROOT / "README.md"
    linked_pages = {ROOT / link.partition("#")[0] for link in list_relative_links(readme)}
    assert set(PAGES) - linked_pages == {readme}
