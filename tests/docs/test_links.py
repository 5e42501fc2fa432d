"""Every relative link of the manual leads somewhere."""

import re

import pytest
from manual import PAGES, prose
from programs import ROOT


def targets(page):
    text = re.sub(r"`[^`]*`", "code", prose(page))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", text) if "://" not in link]


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, target):
    name, _, anchor = target.partition("#")
    file = page.parent / name if name else page
    return file.exists() and (not anchor or anchor in anchors(file))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    assert [target for target in targets(page) if not resolves(page, target)] == []


def test_the_readme_lists_every_page():
    readme, *others = PAGES
    assert set(others) - {ROOT / target for target in targets(readme)} == set()
