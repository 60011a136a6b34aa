"""Which transform is running in this thread."""

from __future__ import annotations

import contextvars
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .tracing.traces import Trace

scope: contextvars.ContextVar[Trace | None] = contextvars.ContextVar("scope", default=None)
"""The innermost trace whose function is running in this thread."""
