"""Reads the manual's pages. docs/contributing.md says what their blocks and marks mean."""

import re
from dataclasses import dataclass

from conftest import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "schema/README.md"]

_BLOCK = re.compile(r"^((?:<!-- .* -->\n)*)```(.*)\n((?s:.*?))^```$", re.MULTILINE)


@dataclass
class Block:
    place: str
    language: str
    text: str
    marks: dict[str, str]  # From comments such as <!-- not run: REASON --> on the lines above it

    @property
    def file_name(self):
        """A first line that is a comment with a file's name makes the block that file."""
        named = re.match(r"(?:#|//) ([\w-]+\.\w+)\n", self.text)
        return named and named[1]


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks_of(page):
    text = page.read_text()
    blocks = []
    for found in _BLOCK.finditer(text):
        line = text.count("\n", 0, found.start(2)) + 1
        marks = dict(re.findall(r"<!-- ([a-z ]+)(?:: (.*))? -->", found[1]))
        blocks.append(Block(f"{name_of(page)}:{line}", found[2], found[3], marks))
    return blocks


def prose_of(page):
    return _BLOCK.sub("", page.read_text())
