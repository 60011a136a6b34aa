"""For each built-in op, the same function in standard nodes and simpler ops. A family to a file."""

import importlib as _importlib
import pkgutil as _pkgutil

from .table import STANDARD, node, rewritten

__all__ = ["STANDARD", "node", "rewritten"]

for _family in _pkgutil.iter_modules(__path__):
    _importlib.import_module(f"{__name__}.{_family.name}")
