"""The manual's links lead somewhere."""

import re

import pytest
from conftest import ROOT
from manual_pages import PAGES, name_of, prose_of


def links_of(page):
    """Pairs of a path and an anchor, which may be empty."""
    without_code = re.sub(r"`[^`]*`", "", prose_of(page))
    targets = [target.partition("#") for target in re.findall(r"\]\(([^)]*)\)", without_code) if "://" not in target]
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in targets]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-").lower() for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_each_link_resolves(page):
    for path, anchor in links_of(page):
        assert path.exists(), f"there is no {path}"
        assert not anchor or anchor in anchors_of(path), f"{name_of(path)} has no heading for #{anchor}"


def test_the_readme_leads_to_every_page():
    readme = ROOT / "README.md"
    assert set(PAGES) - {path for path, _ in links_of(readme)} - {readme} == set()
