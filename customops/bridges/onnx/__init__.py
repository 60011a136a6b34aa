"""ONNX models in and out."""

from .converters import onnx_converter
from .exporting import to_onnx
from .importing import from_onnx

__all__ = ["from_onnx", "onnx_converter", "to_onnx"]
