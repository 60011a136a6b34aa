"""`from_onnx`: a model's inputs, outputs and names."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx

from ...core.errors import InputError, SerializationError, UnsupportedError
from ...core.spec import Spec
from ...graph import Graph, named, parameter
from ...graph.tracing.symbolic import GRAPHS, recording
from . import files, folding
from .conventions import dtype_of
from .problems import Problems
from .scopes import Model, Scope

__all__ = ["from_onnx"]


def from_onnx(
    path_or_model: Any, *, shapes: Mapping[str, Any] | None = None, follow_symlinks: bool = False
) -> Graph:
    """The graph of an ONNX model: a path, an `onnx.ModelProto`, bytes or a binary file.

    Floating initializers become `graph.weights`, named dimensions stay symbolic, and values keep
    their names. `shapes` gives some inputs other shapes than the model declares, in ints, names
    and None. One error lists everything in the model that is not supported.

    External data behind a link, as in the Hugging Face cache, is read only with `follow_symlinks`.
    """
    proto, folder = files.read_model(path_or_model, follow_symlinks)
    body = proto.graph
    constants = {tensor.name for tensor in body.initializer}
    constants |= {tensor.values.name for tensor in body.sparse_initializer}
    declared = [info for info in body.input if info.name not in constants]
    overrides = _checked_shapes(shapes, [info.name for info in declared])

    problems = Problems("from_onnx cannot load this model")
    scope = Scope(Model(proto, folder, problems), proto.opset_import, naming=True)
    inputs, outputs = [], []
    with folding.folding(), recording(GRAPHS):
        for info in declared:
            scope.values[info.name] = None
            with problems.at(f"input {info.name!r}"):
                spec = _spec(info, overrides)
                inputs.append(parameter(spec.shape, spec.dtype, info.name))
                scope.values[info.name] = inputs[-1]
        scope.add_initializers(body)
        scope.run(body.node)
        for info in body.output:
            with problems.at(f"output {info.name!r}"):
                dtype = _dtype(info) if info.type.ByteSize() else None
                y = scope[info.name]
                if dtype is not None and y.dtype != dtype:
                    raise SerializationError(f"it is declared as {dtype}, but is {y.dtype}")
                outputs.append(named(y, info.name))
    problems.check("co.onnx_converter maps a node type to an op of your own.")
    if not outputs:
        raise SerializationError("from_onnx: the model has no outputs.")
    return Graph(outputs, inputs, name=body.name)


def _checked_shapes(shapes: Any, names: list[str]) -> dict[str, Any]:
    if not isinstance(shapes, Mapping | None):
        raise InputError(f"from_onnx: shapes must be a dict by input name, got {shapes!r}.")
    for name in shapes or ():
        if name not in names:
            raise InputError(f"from_onnx: shapes names {name!r}, but the inputs are {names}.")
    return {name: Spec(shape).shape for name, shape in (shapes or {}).items()}


def _dtype(info: onnx.ValueInfoProto) -> Any:
    kind = info.type.WhichOneof("value") or "missing_type"
    if kind != "tensor_type":
        raise UnsupportedError(f"a {kind.replace('_', ' ')} is not supported, only tensors")
    code = info.type.tensor_type.elem_type
    return dtype_of(code) if code else None


def _spec(info: onnx.ValueInfoProto, overrides: dict[str, Any]) -> Spec:
    dtype, tensor = _dtype(info), info.type.tensor_type
    if dtype is None:
        raise SerializationError("the model does not declare its dtype")
    if info.name in overrides:
        return Spec(overrides[info.name], dtype)
    if not tensor.HasField("shape"):
        raise UnsupportedError("the model does not declare its rank; give it with shapes=")
    shape = [
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else size.dim_param
        for size in tensor.shape.dim
    ]
    return Spec([None if size == "" else size for size in shape], dtype)
