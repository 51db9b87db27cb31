"""The docs' examples run, their links lead somewhere, and the public names are the listed ones."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read(page):
    return page.read_text(encoding="utf-8")


EXAMPLES = {
    f"{page.stem}-{number}": source
    for page in PAGES
    for number, source in enumerate(re.findall(r"^```python\n(.*?)^```", read(page), re.S | re.M))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, tmp_path):
    if re.search(r"^import torch", EXAMPLES[name], re.M):
        pytest.importorskip("torch", reason="the example is about real PyTorch")
    (tmp_path / "example.py").write_text(EXAMPLES[name], encoding="utf-8")
    result = subprocess.run(
        [sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", read(page), flags=re.S)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


@pytest.mark.parametrize("module", ["vizgrad", "vizgrad.core", "vizgrad.kaldi"])
def test_every_public_name_exists_and_is_listed(module):
    page, imported = read(ROOT / "docs" / "python-api.md"), importlib.import_module(module)
    for name in imported.__all__:
        assert hasattr(imported, name)
        assert re.search(rf"`({module}\.)?{name}\b", page), name
