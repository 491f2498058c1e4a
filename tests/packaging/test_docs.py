"""The manual's snippets run, its links lead somewhere, and its diagram is the table's."""

import re
import runpy

import pytest

from tests.support.streams import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)


@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=lambda page: page.name)
def test_snippets_run(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    namespace = {}
    for snippet in snippets(page):
        exec(compile(snippet, str(page), "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_diagram_is_drawn_from_the_table():
    assert runpy.run_path(str(ROOT / "docs/generate.py"))["page"]() == (ROOT / "docs/tables.md").read_text()
