"""Reading a model and its tensors, and saying why a file is not one."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import external_data_helper, numpy_helper

from ...core.arrays import Array, freeze
from ...core.errors import InputError, SerializationError
from .conventions import dtype_of

_LFS_POINTER = b"version https://git-lfs"
_LFS_ADVICE = "is a Git LFS pointer, not the data itself. Fetch that with `git lfs pull`."


class Folder(NamedTuple):
    """Where a model's external data lies."""

    path: Path
    follows_links: bool


def read_model(source: Any, follow_links: bool = False) -> tuple[onnx.ModelProto, Folder | None]:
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
        return _parsed(data, repr(str(path))), Folder(path.parent, follow_links)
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


def read_tensor(tensor: onnx.TensorProto | onnx.SparseTensorProto, folder: Folder | None) -> Array:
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


def _with_external_data(tensor: onnx.TensorProto, folder: Folder | None) -> onnx.TensorProto:
    """A copy that holds its data, so that the model does not hold on to it as well."""
    location = _location(tensor)
    what = f"the external data file {location!r}"
    if folder is None:
        raise SerializationError(f"{what} is not loaded; pass the model's path, so it can be found")
    path = folder.path / location
    if not Path(os.path.abspath(path)).is_relative_to(os.path.abspath(folder.path)):
        raise SerializationError(f"{what} lies outside the model's folder")
    if not path.is_file():
        raise SerializationError(f"{what} is missing; it belongs in {str(folder.path)!r}")
    is_linked = path.resolve() != Path(os.path.abspath(folder.path.resolve() / location))
    is_linked |= path.stat().st_nlink > 1
    if is_linked and not folder.follows_links:
        raise SerializationError(
            f"{what} is behind a link, which could lead to any file. If you trust the folder, as "
            "that of the Hugging Face cache, pass follow_symlinks=True, or --follow-symlinks on "
            "the command line"
        )
    loaded = onnx.TensorProto()
    loaded.CopyFrom(tensor)
    try:
        if is_linked:
            loaded.raw_data = _linked_data(loaded, path)
        else:
            external_data_helper.load_external_data_for_tensor(loaded, str(folder.path))
    except (ValueError, OSError, onnx.checker.ValidationError) as error:
        if _starts_with(path, _LFS_POINTER):
            raise SerializationError(f"{what} {_LFS_ADVICE}") from None
        cause = "is truncated" if isinstance(error, ValueError) else "cannot be read"
        raise SerializationError(f"{what} {cause}: {error}") from None
    loaded.data_location = onnx.TensorProto.DEFAULT
    return loaded


def _linked_data(tensor: onnx.TensorProto, path: Path) -> bytes:
    """ONNX's own reader refuses every link."""
    place, size = external_data_helper.ExternalDataInfo(tensor), path.stat().st_size
    start = place.offset or 0
    length = size - start if place.length is None else place.length
    if not 0 <= start <= start + length <= size:
        raise ValueError(f"it has {size:,} bytes, and the tensor ends at {start + length:,}")
    with path.open("rb") as stream:
        stream.seek(start)
        return stream.read(length)


def external_files(path: str) -> set[Path]:
    """The files that hold the tensors of the model at a path, wherever in it they are."""
    return {Path(path).parent / _location(tensor) for tensor in _tensors(read_model(path)[0])}


def _tensors(message: Any) -> Iterator[onnx.TensorProto]:
    if isinstance(message, onnx.TensorProto):
        yield from [message] * external_data_helper.uses_external_data(message)
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for item in [value] if hasattr(value, "ListFields") else value:
                yield from _tensors(item)


def _location(tensor: onnx.TensorProto) -> str:
    """Of several entries, ONNX's reader takes the last."""
    return {item.key: item.value for item in tensor.external_data}.get("location", "")


def _starts_with(path: Path, prefix: bytes) -> bool:
    with path.open("rb") as stream:
        return stream.read(len(prefix)) == prefix
