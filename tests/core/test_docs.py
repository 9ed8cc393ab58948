import re
import subprocess
import sys

import pytest

from tests.support import ROOT, observe, script

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_references_are_what_the_declarations_generate(tmp_path):
    subprocess.run([sys.executable, ROOT / "docs/generate.py", tmp_path], check=True)
    for name in ("settings.md", "signals.md"):
        assert (tmp_path / name).read_text() == (ROOT / "docs" / name).read_text(), "make docs"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_section_is_left_unwritten(page):
    assert not re.findall(r"^[A-Z]{4,}$|^## .*\n*\Z", page.read_text(), re.MULTILINE)


@pytest.mark.parametrize(
    ("name", "steps", "findings"), [("python-api", 10, 0), ("graph-failures", 0, 1)]
)
def test_an_example_runs(tmp_path, name, steps, findings):
    [source] = re.findall(r"```python\n(.*?)```", (ROOT / f"docs/{name}.md").read_text(), re.DOTALL)
    _, signals = observe(tmp_path, sys.executable, script(tmp_path, source), cwd=tmp_path)
    assert (signals.report["steps"], len(signals.findings)) == (steps, findings)
