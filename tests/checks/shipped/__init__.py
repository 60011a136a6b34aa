"""Gradient bugs from public trackers, each re-created as a wrong op and a mended one."""

from tests.checks.shipped import arrays, elementwise

PAIRS = elementwise.PAIRS | arrays.PAIRS
