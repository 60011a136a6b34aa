"""The verifier: an op's hooks against finite differences, JAX and each other.

Names load on first use, because every pytest run imports this package for its plugin.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .functions import check_function
    from .report import Finding, Report
    from .verification import check, verify

__all__ = ["Finding", "Report", "check", "check_function", "verify"]

_MODULES = {
    "Finding": ".report",
    "Report": ".report",
    "check": ".verification",
    "check_function": ".functions",
    "verify": ".verification",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES[name], __name__), name)
