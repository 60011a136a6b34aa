"""The verifier: an op's hooks against finite differences, JAX and each other.

Names load on first use, because every pytest run imports this package for its plugin.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .running.functions import check_function
    from .running.verification import Finding, Report, check, verify
    from .subjects.frameworks.wrapping import from_jax, from_torch
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = _HOMES.get(name, ".running.verification")
        return getattr(importlib.import_module(home, __name__), name)


__all__ = ["Finding", "Report", "check", "check_function", "from_jax", "from_torch", "verify"]

_HOMES = {
    "check_function": ".running.functions",
    "from_jax": ".subjects.frameworks.wrapping",
    "from_torch": ".subjects.frameworks.wrapping",
}
