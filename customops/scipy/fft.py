"""`scipy.fft` for Tensors: the transforms that NumPy has too."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.fft as _original

from .replacing import Function, array, falling_back_on, replaces

_KINDS = ("fft", "fft2", "fftn", "rfft", "rfft2", "rfftn", "hfft", "fftshift")
__all__ = sorted(prefix + kind for kind in _KINDS for prefix in ("", "i"))
__getattr__ = falling_back_on(_original)


def _by_numpy(name: str) -> Function:
    def transform(
        x: Any, *args: Any, overwrite_x: bool = False, workers: Any = None, **options: Any
    ) -> Any:
        return getattr(np.fft, name)(array(x), *args[:3], **options)

    transform.__name__ = transform.__qualname__ = name
    return replaces(_original)(transform)


globals().update({name: _by_numpy(name) for name in __all__})
