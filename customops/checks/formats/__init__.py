"""Reports for people and for machines. In each format, what an op or a user wrote stays text."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from ..report import Report


def tally(reports: Sequence[Report]) -> str:
    """`3 passed, 1 failed`."""
    counts = collections.Counter(report.status for report in reports)
    return ", ".join(f"{counts[s]} {s}" for s in ("passed", "failed", "inconclusive") if counts[s])
