"""mypy and pyright understand a user's subclass: they report the wrong lines and no others."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

SAMPLE = Path(__file__).with_name("user_op.py")


@pytest.mark.parametrize(
    "checker",
    [("mypy", "--strict"), ("pyright", "--pythonpath", sys.executable)],
    ids=lambda c: c[0],
)
def test_exactly_the_wrong_lines_are_reported(checker):
    command = [sys.executable, "-m", *checker, SAMPLE]
    done = subprocess.run(
        command, cwd=SAMPLE.parents[2], capture_output=True, text=True, timeout=600
    )
    reported = {int(n) for n in re.findall(r"user_op\.py:(\d+)[:\d -]+error", done.stdout)}
    lines = enumerate(SAMPLE.read_text().splitlines(), start=1)
    assert reported == {n for n, line in lines if line.endswith("# wrong")}, (
        done.stdout + done.stderr
    )
