"""Every page can be found, and whatever names a page or a heading names one that exists."""

import re

import pytest

from tests.test_docs import PAGES, ROOT

README = ROOT / "README.md"
ALL_PAGES = [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "tests/vectors/README.md"]


def prose_of(page):
    """Without its code blocks, in which a comment looks like a heading."""
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def links_in(text, page):
    """The file and the anchor of each link that stays in the repository."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text)
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_to_one_heading(page):
    broken = [
        f"{target.name}#{anchor}"
        for target, anchor in links_in(prose_of(page), page)
        if not target.exists() or (anchor and anchors_of(target).count(anchor) != 1)
    ]
    assert broken == []


def test_the_readmes_index_has_every_page():
    _, index = prose_of(README).split("\n## Documentation\n")
    listed = {target for target, _ in links_in(index, README)}
    assert {*ROOT.glob("docs/**/*.md"), ROOT / "CONTRIBUTING.md"} == listed


def test_the_page_of_recipes_has_every_recipe():
    page = ROOT / "docs/recipes.md"
    listed = {target for target, _ in links_in(prose_of(page), page)}
    assert set(ROOT.glob("config/recipes/*.yaml")) - listed == set()


def test_the_pages_that_comments_and_messages_name_exist():
    patterns = ["proxy/**/*.py", "scripts/*.py", "config/**/*.y*ml", "config/gateways/*"]
    text = "".join(file.read_text() for pattern in patterns for file in ROOT.glob(pattern))
    named = set(re.findall(r"\b(docs/[\w-]+\.md)(?:#([\w-]+))?", text))
    assert named
    for path, anchor in named:
        assert anchor in ("", *anchors_of(ROOT / path)), path
