"""Each example runs as a script, and checks its own result."""

import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = sorted(Path(__file__).parents[1].glob("examples/*.py"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example(path, tmp_path):
    done = subprocess.run(
        [sys.executable, path], cwd=tmp_path, capture_output=True, text=True, timeout=600
    )
    if "LocalEntryNotFoundError" in done.stderr:
        pytest.skip("its model is not in the cache, and there is no network")
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.strip()
