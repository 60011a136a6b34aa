"""The saved form of a graph: a zip of one JSON document and its `.npy` arrays."""

from __future__ import annotations

import contextlib
import functools
import io
import json
import math
import os
import re
import secrets
import shutil
import zipfile
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from ...core.arrays import Array, freeze
from ...core.catalog.serialization import Decoder, Encoder
from ...core.errors import CustomOpsError, SerializationError, UnknownOpError
from ..ir.dataflow import Dataflow, G
from . import description

FORMAT = "customops.graph"
VERSION = 1
DOCUMENT = "graph.json"

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_NPY_HEADERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
}


class Limits(NamedTuple):
    max_bytes: int
    max_json_bytes: int
    max_depth: int


@contextlib.contextmanager
def replacing(path: Any) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path`, in one step, if the block ends well."""
    target = os.path.realpath(path)
    if os.path.exists(target) and not os.path.isfile(target):  # a device or a pipe stays one
        with open(path, "wb") as stream:
            yield stream
        return
    temporary = os.path.join(os.path.dirname(target), f".{secrets.token_hex(8)}.tmp")
    try:
        with open(temporary, "xb") as stream:
            if os.path.exists(target):
                shutil.copymode(target, temporary)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(temporary, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        if isinstance(error, OSError) and error.filename == temporary:
            error.filename = os.fspath(path)
        raise


class _Writer(Encoder):
    def __init__(self) -> None:
        self.arrays: dict[int, tuple[str, Array]] = {}

    def array(self, value: Array) -> Any:
        name, _ = self.arrays.setdefault(id(value), (f"arrays/{len(self.arrays)}.npy", value))
        return {"file": name, "dtype": value.dtype.str, "shape": list(value.shape)}


def write(graph: Dataflow, stream: IO[bytes]) -> None:
    writer = _Writer()

    def text_of(value: Any) -> str:
        return json.dumps(writer.encode(value))

    data = description.describe(graph, text_of)
    data["ops"] = map(text_of, data["ops"])
    fields = []
    for key, value in data.items():
        if key in ("ops", "nodes"):  # one to a line, so that the text can be read and compared
            lines = ",\n".join(f"  {line}" for line in value)
            fields.append(f' "{key}": [\n{lines}\n ]')
        else:
            fields.append(f' "{key}": {text_of(value)}')
    body = ",\n".join(fields)
    text = f'{{"format": "{FORMAT}", "version": {VERSION}, "graph": {{\n{body}\n}}}}\n'

    def member(name: str) -> zipfile.ZipInfo:
        info = zipfile.ZipInfo(name)  # with a fixed date, equal graphs give equal files
        info.external_attr = 0o644 << 16
        return info

    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(member(DOCUMENT), text, zipfile.ZIP_DEFLATED)
        for name, array in writer.arrays.values():
            with archive.open(member(name), "w", force_zip64=array.nbytes > 1 << 30) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)


def read(stream: IO[bytes], label: str, limits: Limits, kind: type[G]) -> G:
    try:
        if not stream.seekable():
            stream = io.BytesIO(stream.read())
        with _opened(stream) as archive:
            reader = _Reader(archive, limits)
            return description.rebuild(reader.graph(), kind, reader.decode)
    except UnknownOpError as error:
        error.args = (f"Cannot load {label}: {error}",)
        raise
    except CustomOpsError as error:
        raise SerializationError(f"Cannot load {label}: {error}") from error
    except RecursionError:
        message = "it is nested too deeply for Python's recursion limit."
        raise SerializationError(f"Cannot load {label}: {message}") from None
    except Exception as error:  # zipfile, zlib, NumPy and hooks each have their own exceptions
        detail = " ".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())])
        raise SerializationError(f"Cannot load {label}: it is damaged ({detail}).") from error


def _sharing_outputs(seen: dict[str, Any], entry: dict[str, Any]) -> dict[str, Any]:
    """Most nodes have the outputs of another. One copy of them halves what a long file takes."""
    if "outputs" in entry:
        entry["outputs"] = seen.setdefault(repr(entry["outputs"]), entry["outputs"])
    return entry


def _opened(stream: IO[bytes]) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(stream)
    except zipfile.BadZipFile as error:
        stream.seek(0)
        if stream.read(2) == b"PK":
            raise SerializationError(
                f"the zip archive is truncated or damaged ({error})."
            ) from None
        raise SerializationError(
            "it is not a zip archive, so not a file that co.save wrote. For an ONNX model, use "
            "co.from_onnx."
        ) from None


class _Reader(Decoder):
    def __init__(self, archive: zipfile.ZipFile, limits: Limits) -> None:
        self._archive, self._limits = archive, limits
        self._arrays: dict[str, Array] = {}
        members = {info.filename.replace("\\", "/"): info for info in archive.infolist()}
        _check_limit(
            sum(i.file_size for i in members.values()), limits, "max_bytes", "it unpacks to"
        )
        # Zipping an unpacked folder again puts the folder's name in front of everything.
        found = [name for name in members if name.rpartition("/")[2] == DOCUMENT]
        if len(found) != 1:
            problem = f"has {len(found)} files named" if found else "is a zip archive without a"
            raise SerializationError(f"it {problem} {DOCUMENT}, so not a file that co.save wrote.")
        folder = found[0].removesuffix(DOCUMENT)
        self._members = {
            name.removeprefix(folder): info
            for name, info in members.items()
            if name.startswith(folder)
        }

    def _open(self, name: str) -> IO[bytes]:
        if name not in self._members:
            raise SerializationError(f"the array {name!r} is missing from the archive.")
        info = self._members[name]
        # The other methods unpack without regard to the size that the archive declares.
        if (
            info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            or info.flag_bits & 1
        ):
            raise SerializationError(
                f"{name!r} is encrypted or compressed by an unusual method. Zip it with deflate."
            )
        return self._archive.open(info)

    def graph(self) -> Any:
        """The graph's data, decoded but for its nodes."""
        data = self.document()
        if not isinstance(data, dict) or "nodes" not in data:
            return self.decode(data)
        return self.decode(data | {"nodes": None}) | {"nodes": data["nodes"]}

    def document(self) -> Any:
        size = self._members[DOCUMENT].file_size
        _check_limit(size, self._limits, "max_json_bytes", f"{DOCUMENT} unpacks to")
        with self._open(DOCUMENT) as file:
            raw = file.read(size)
        try:
            text = raw.decode(json.detect_encoding(raw))
            _check_limit(_depth(text), self._limits, "max_depth", f"{DOCUMENT} is nested to")
            document = json.loads(text, object_hook=functools.partial(_sharing_outputs, {}))
        except (json.JSONDecodeError, UnicodeError) as error:
            raise SerializationError(f"{DOCUMENT} is not valid JSON: {error}.") from None
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise SerializationError(f'{DOCUMENT} does not have "format": "{FORMAT}".')
        version = document.get("version")
        if type(version) is not int or version < 1:
            raise SerializationError(f"the format version must be an integer, got {version!r}.")
        if version > VERSION:
            raise SerializationError(
                f"it has format version {version}, which is newer than the version {VERSION} that "
                "this customops reads. Upgrade customops."
            )
        return document.get("graph")

    def array(self, content: Any) -> Array:
        name, dtype, shape = content["file"], np.dtype(content["dtype"]), tuple(content["shape"])
        if name not in self._arrays:
            self._arrays[name] = self._read_array(name, dtype, shape)
        array = self._arrays[name]
        _check_array(name, (array.shape, array.dtype), (shape, dtype))
        return array

    def _read_array(self, name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
        with self._open(name) as file:
            try:
                found, fortran, found_dtype = _NPY_HEADERS[np.lib.format.read_magic(file)](file)
            except (ValueError, KeyError):
                raise SerializationError(f"{name!r} is not a .npy file.") from None
            if found_dtype.kind in "OV":
                raise SerializationError(f"{name!r} holds Python objects, which are never loaded.")
            _check_array(name, (found, found_dtype), (shape, dtype))
            size = math.prod(found) * dtype.itemsize
            if size != self._members[name].file_size - file.tell():
                raise SerializationError(f"{name!r} is truncated or has data left over.")
            flat = np.frombuffer(file.read(size), dtype)
        return freeze(flat.reshape(found, order="F" if fortran else "C"))


def _check_array(name: str, found: tuple[Any, Any], declared: tuple[Any, Any]) -> None:
    if found != declared:
        raise SerializationError(
            f"{name!r} has shape {found[0]} and dtype {found[1]}, but {DOCUMENT} says "
            f"{declared[0]} and {declared[1]}."
        )


def _check_limit(amount: int, limits: Limits, name: str, what: str) -> None:
    if amount > (limit := getattr(limits, name)):
        unit = "levels" if name == "max_depth" else "bytes"
        raise SerializationError(
            f"{what} {amount} {unit}, over the limit of {limit}. If you trust the file, raise it "
            f"with co.load(file, {name}=...)."
        )


def _depth(text: str) -> int:
    """How deeply the JSON nests, found without parsing it."""
    brackets = _STRING.sub(b"", text.encode(errors="replace")).translate(None, _NOT_BRACKETS)
    steps = (np.frombuffer(brackets, np.int8) & 2) - np.int8(1)  # "[" and "{" have that bit set
    return int(np.cumsum(steps, dtype=np.int32).max(initial=0))
