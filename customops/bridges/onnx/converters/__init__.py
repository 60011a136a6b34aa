"""A function for each node type, from Tensors and attributes to Tensors. A family to a file."""

import importlib as _importlib
import pkgutil as _pkgutil

from ._table import Converter, find, onnx_converter

__all__ = ["Converter", "find", "onnx_converter"]

for _family in _pkgutil.iter_modules(__path__):
    _importlib.import_module(f"{__name__}.{_family.name}")
