"""Run the reproducers in docs/findings.md, none of which uses customops.

python examples/published/confirm.py
"""

import contextlib
import re
import sys
from pathlib import Path

import torch

PAGE = Path(__file__).parents[2] / "docs" / "findings.md"

if __name__ == "__main__":
    with contextlib.suppress(ImportError):
        import interpreter  # noqa: F401

    status = 0
    for section in PAGE.read_text(encoding="utf-8").split("\n## ")[1:]:
        title = section.partition("\n")[0]
        torch.set_default_device(
            "cuda" if "Liger" in title and torch.cuda.is_available() else "cpu"
        )
        for number, code in enumerate(re.findall(r"^```py\n(.*?)^```", section, re.M | re.S), 1):
            torch.manual_seed(0)
            try:
                exec(code, {})
                outcome = "confirmed"
            except ModuleNotFoundError as error:
                outcome = f"skipped, since {error.name} is not installed"
            except AssertionError:
                outcome, status = "no longer holds", 1
            print(f"{title}, reproducer {number}: {outcome}", flush=True)
    sys.exit(status)
