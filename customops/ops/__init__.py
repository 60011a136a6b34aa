"""The built-in ops. Importing a family registers its ops and routes its NumPy functions."""

import importlib as _importlib
import pkgutil as _pkgutil

from ..core.moved import keep_paths as _keep_paths
from . import linalg, nn, rnn, special
from .contract.matmul import user_matmul
from .shape.reshaping import reshape

__all__ = ["linalg", "nn", "reshape", "rnn", "special", "user_matmul"]

# Every module below is loaded, so that a new op touches one file.
for _module in _pkgutil.walk_packages(__path__, f"{__name__}."):
    _importlib.import_module(_module.name)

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
