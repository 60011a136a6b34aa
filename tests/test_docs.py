"""The Python blocks of each page run, in order, as one script."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(BLOCK.findall(page.read_text(encoding="utf-8"))), encoding="utf-8")
    done = subprocess.run(
        [sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_lists_in_the_repository_are_current(tmp_path):
    """If they are not, run `python docs/hooks.py`."""
    subprocess.run([sys.executable, ROOT / "docs/hooks.py", tmp_path], check=True, timeout=600)

    def both(page):
        return [(folder / page).read_text(encoding="utf-8") for folder in (ROOT / "docs", tmp_path)]

    kept, made = both("ops.md")
    assert kept == made
    kept, made = map(functions_in, both("numpy-functions.md"))
    for module, name in kept ^ made:  # only what one release of NumPy or SciPy has may differ
        original = importlib.import_module(module.removeprefix("customops."))
        assert (module, name) in kept and not hasattr(original, name), f"{module}.{name}"


def functions_in(page):
    sections = re.findall(r"^#+ ([a-z.]+)\n\n(.*?)(?=^#|\Z)", page, re.MULTILINE | re.DOTALL)
    return {(module, name) for module, text in sections for name in re.findall("`(.*?)`", text)}
