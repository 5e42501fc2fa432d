"""The manual's pages, taken apart into fenced blocks and prose."""

import re
from dataclasses import dataclass

from programs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^ *```(.*?)\n(.*?)^ *```$", re.S | re.M)


@dataclass(frozen=True)
class Block:
    page: str
    language: str
    text: str


BLOCKS = [Block(page.name, *found) for page in PAGES for found in FENCE.findall(page.read_text())]


def samples(language):
    """For each page, its blocks in one language joined in order: later ones build on earlier."""
    joined = {}
    for block in BLOCKS:
        if block.language == language:
            joined[block.page] = joined.get(block.page, "") + block.text
    return joined


def prose(page):
    return FENCE.sub("", page.read_text())
