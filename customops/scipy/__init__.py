"""SciPy under its own names, for arguments that hold Tensors.

Each module's `__all__` lists what it replaces, and any other name is SciPy's. Given no Tensor, a
replacement calls SciPy's function.
"""

import importlib as _importlib
from importlib.util import find_spec as _find_spec
from typing import Any as _Any

import scipy as _scipy

__all__: list[str] = []


def __getattr__(name: str) -> _Any:
    if name.isidentifier() and _find_spec(f"{__name__}.{name}"):
        return _importlib.import_module(f"{__name__}.{name}")
    return getattr(_scipy, name)
