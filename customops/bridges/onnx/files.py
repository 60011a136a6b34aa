"""Reading a model and its tensors, and saying why a file is not one."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import external_data_helper, numpy_helper

from ...core.arrays import Array, freeze
from ...core.errors import InputError, SerializationError
from .conventions import dtype_of

_LFS_POINTER = b"version https://git-lfs"
_LFS_ADVICE = "is a Git LFS pointer, not the data itself. Fetch that with `git lfs pull`."


def read_model(source: Any) -> tuple[onnx.ModelProto, Path | None]:
    """The model, without its external data, and the folder in which that lies."""
    if isinstance(source, onnx.ModelProto):
        return _complete(source, "the model"), None
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        try:
            data = path.read_bytes()
        except OSError as error:
            kind = _MissingFileError if isinstance(error, FileNotFoundError) else InputError
            raise kind(f"from_onnx: cannot read {str(path)!r}: {error.strerror}.") from None
        return _parsed(data, repr(str(path))), path.parent
    data = source.read() if hasattr(source, "read") and not hasattr(source, "encoding") else source
    if not isinstance(data, bytes | bytearray):
        raise InputError(
            "from_onnx: expected a path, an onnx.ModelProto, bytes or a file in binary mode, got "
            f"{type(source).__name__}."
        )
    return _parsed(bytes(data), "the data"), None


class _MissingFileError(InputError, FileNotFoundError):
    """There is no file at a path."""


def _parsed(data: bytes, what: str) -> onnx.ModelProto:
    if not data:
        raise SerializationError(f"from_onnx: {what} is empty.")
    if data.startswith(_LFS_POINTER):
        raise SerializationError(f"from_onnx: {what} {_LFS_ADVICE}")
    if data.startswith(b"PK\x03\x04"):
        raise SerializationError(
            f"from_onnx: {what} is a zip archive, not an ONNX model. co.load reads a saved graph, "
            "and torch.onnx.export converts a PyTorch model."
        )
    model = onnx.ModelProto()
    try:
        model.ParseFromString(data)
    except DecodeError:
        # A model starts with its IR version, which is field 1.
        cause = "is truncated or corrupt" if data[0] == 0x08 else "is not an ONNX model"
        raise SerializationError(
            f"from_onnx: {what} {cause}: its {len(data):,} bytes cannot be parsed. If it was "
            "downloaded, download it again."
        ) from None
    return _complete(model, what)


def _complete(model: onnx.ModelProto, what: str) -> onnx.ModelProto:
    for part, present in (("graph", model.HasField("graph")), ("opset", model.opset_import)):
        if not present:
            raise SerializationError(
                f"from_onnx: {what} has no {part}, so it is truncated or not an ONNX model."
            )
    return model


def read_tensor(tensor: onnx.TensorProto | onnx.SparseTensorProto, folder: Path | None) -> Array:
    """A tensor's values, as a frozen array."""
    if isinstance(tensor, onnx.SparseTensorProto):
        values, indices = (read_tensor(part, folder) for part in (tensor.values, tensor.indices))
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        target = dense.reshape(-1) if indices.ndim == 1 else dense
        target[tuple(np.atleast_2d(indices.T))] = values
        return freeze(dense)
    dtype_of(tensor.data_type)
    if external_data_helper.uses_external_data(tensor):
        tensor = _with_external_data(tensor, folder)
    try:
        return freeze(numpy_helper.to_array(tensor))
    except ValueError as error:
        raise SerializationError(f"the data does not fill shape {tensor.dims}: {error}") from None


def _with_external_data(tensor: onnx.TensorProto, folder: Path | None) -> onnx.TensorProto:
    """A copy that holds its data, so that the model does not hold on to it as well."""
    location = next((item.value for item in tensor.external_data if item.key == "location"), "")
    what = f"the external data file {location!r}"
    if folder is None:
        raise SerializationError(f"{what} is not loaded; pass the model's path, so it can be found")
    path = folder / location
    if not Path(os.path.abspath(path)).is_relative_to(os.path.abspath(folder)):
        raise SerializationError(f"{what} lies outside the model's folder")
    if not path.is_file():
        raise SerializationError(f"{what} is missing; it belongs in {str(folder)!r}")
    loaded = onnx.TensorProto()
    loaded.CopyFrom(tensor)
    try:
        external_data_helper.load_external_data_for_tensor(loaded, str(folder))
    except (ValueError, OSError, onnx.checker.ValidationError) as error:
        if not path.is_symlink() and _starts_with(path, _LFS_POINTER):
            raise SerializationError(f"{what} {_LFS_ADVICE}") from None
        cause = "is truncated" if isinstance(error, ValueError) else "cannot be read"
        raise SerializationError(f"{what} {cause}: {error}") from None
    loaded.data_location = onnx.TensorProto.DEFAULT
    return loaded


def _starts_with(path: Path, prefix: bytes) -> bool:
    with path.open("rb") as stream:
        return stream.read(len(prefix)) == prefix
