"""Reports for people and for machines. In each format, what an op or a user wrote stays text."""

from __future__ import annotations

import collections
import re
from collections.abc import Sequence

from ..report import Report

__all__: list[str] = []

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """`text` with escapes in place of control characters, which terminals obey and XML forbids."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def tally(reports: Sequence[Report]) -> str:
    """`3 passed, 1 failed`."""
    counts = collections.Counter(report.status for report in reports)
    return ", ".join(f"{counts[s]} {s}" for s in ("passed", "failed", "inconclusive") if counts[s])
