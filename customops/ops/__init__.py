"""The built-in ops. Importing a family registers its ops and routes its NumPy functions."""

import importlib as _importlib
import pkgutil as _pkgutil

from . import linalg, nn, rnn, special
from .matmul import user_matmul
from .shapes import reshape

__all__ = ["linalg", "nn", "reshape", "rnn", "special", "user_matmul"]

# Every module here is a family, so that a new op touches one file.
for _family in _pkgutil.iter_modules(__path__):
    _importlib.import_module(f"{__name__}.{_family.name}")
