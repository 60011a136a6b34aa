"""The built-in ops. Importing a family registers its ops and routes its NumPy functions."""

import importlib as _importlib
import pkgutil as _pkgutil
import typing as _typing

import customops as _co

from ..core.moved import keep_paths as _keep_paths
from . import implicit, linalg, nn, rnn, special
from .contract.matmul import user_matmul
from .shape.reshaping import reshape

__all__ = ["implicit", "linalg", "nn", "reshape", "rnn", "special", "user_matmul"]


def _declare(cls: _typing.Any) -> None:
    """Make an op primitive. A form of it that was written in JAX serves as its lowering too."""
    _co.traits(primitive=True)(cls)
    if cls.reference is not _co.UserFunction.reference:
        _co.lowering("jax", cls)(cls.reference)


_HOLD_SOLVERS = (f"{__name__}.implicit", f"{__name__}.sparse")
"""Their ops call SciPy, so a back end calls them back."""

# Every module below is loaded and its ops are declared, so that a new op touches one file.
_names = [found.name for found in _pkgutil.walk_packages(__path__, f"{__name__}.")]
for _module in list(map(_importlib.import_module, _names)):
    for _value in list(vars(_module).values()):
        is_op = isinstance(_value, type) and issubclass(_value, _co.UserFunction)
        if is_op and not _value.__module__.startswith(_HOLD_SOLVERS):
            _declare(_value)

_keep_paths(
    __name__,
    {
        "common": "sizes",
        "contract": "matmul",
        "elementwise": "arithmetic logic piecewise powers selection slopes trigonometry",
        "index": "gathering searching slicing sorting",
        "reduce": "cumulative reductions",
        "shape": "joining matrices=diagonals padding pinning rearranging shapes=reshaping",
        "signal": "convolution fft",
    },
)
_keep_paths(linalg.__name__, {"common": "_guards=guards _matrices=matrices _spectra=spectra"})
