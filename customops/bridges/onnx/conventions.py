"""What loading and writing agree on: the numbers of dtypes, and the marks on our own nodes."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx

from ...core.errors import UnsupportedError

DOMAIN = "customops"
"""The domain of the nodes that hold a registered op."""
STOPS_GRADIENT = "customops: stop_gradient"
"""The doc string of an Identity node through which no derivative passes."""

_NAMES = "bool float16 float32 float64 complex64 complex128".split()  # noqa: SIM905
_NAMES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
CODES = {np.dtype(name): onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name)) for name in _NAMES}
"""ONNX's number for each dtype that both sides have."""
_DTYPES: dict[int, np.dtype[Any]] = {code: dtype for dtype, code in CODES.items()}


def dtype_of(code: int) -> np.dtype[Any]:
    """The dtype that ONNX gives this number."""
    if code not in _DTYPES:
        names = {number: name for name, number in onnx.TensorProto.DataType.items()}
        raise UnsupportedError(f"dtype {names.get(code, str(code)).lower()} is not supported")
    return _DTYPES[code]
