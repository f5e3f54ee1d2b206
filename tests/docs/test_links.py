"""Whatever the manual points at exists."""

import re
from itertools import pairwise

import pytest

from tests.support.manual import PAGES, ROOT, code_spans, examples, tokens

FOLDERS = "billing|docs|inference|infra|platform|requirements|scripts|tests|training|web"


def links(page):
    """Each link within the repository, as a path and an anchor."""
    for token in tokens(page):
        target = token.attrs.get("href") or token.attrs.get("src")
        if target and not target.startswith("https://"):
            path, _, anchor = target.partition("#")
            yield ((ROOT / page).parent / path).resolve() if path else ROOT / page, anchor


def anchors(page):
    """As GitHub makes them."""
    headings = [text.content for opening, text in pairwise(tokens(page)) if opening.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_and_anchors_resolve(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path), path


def test_the_index_links_to_every_page():
    listed = {str(path.relative_to(ROOT)) for path, _ in links("docs/README.md")}
    assert set(PAGES) - listed == {"README.md", "docs/README.md"}


@pytest.mark.parametrize("page", PAGES)
def test_source_paths_modules_and_make_targets_exist(page):
    code = "\n".join([*code_spans(page), *examples(page, "sh")])
    for path in re.findall(rf"(?<![\w/.-])(?:{FOLDERS})/[\w./-]*", code):
        assert (ROOT / path.removesuffix(".env")).exists()  # the reader writes that file
    for module in re.findall(r"-m (tests[\w.]*)", code):
        path = ROOT / module.replace(".", "/")
        assert path.is_dir() or path.with_suffix(".py").exists()
    targets = " ".join(re.findall(r"^\.PHONY: (.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)).split()
    assert set(re.findall(r"^make ([\w-]+)", code, re.MULTILINE)) <= set(targets)


def test_the_benchmarks_behind_the_figures_exist():
    text = " ".join((ROOT / "docs/how-it-works/performance.md").read_text().split())
    names = re.findall(r"`(engine\.\w+)", text) + re.findall(r"\(`(\w+)[` ]", text)
    assert len(names) > 10
    for name in names:
        assert (ROOT / "tests/benchmarks" / f"{name.replace('.', '/')}.py").exists()


def test_the_pages_that_source_files_name_exist():
    folders = [ROOT / folder for folder in FOLDERS.split("|")]
    files = [path for folder in folders for kind in ("py", "yaml") for path in folder.rglob(f"*.{kind}")]
    files = [path for path in files if "node_modules" not in path.parts]
    named = {page for path in files for page in re.findall(r"\bdocs/[\w/-]+\.md", path.read_text())}
    assert named
    assert named <= set(PAGES)
