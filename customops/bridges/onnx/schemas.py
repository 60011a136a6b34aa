"""What the standard says about a node: its attributes, its dtypes and its definition."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx.defs import OpSchema

from ...core.arrays import Array
from ...core.errors import SerializationError, UnsupportedError
from ...core.tracing.tensor import Tensor
from .conventions import CODES, dtype_of

_OLDEST, _NEWEST = 7, 29
"""The converters are written for the definitions that hold in these opsets."""


def domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def find(domain: str, op_type: str, opsets: Mapping[str, int]) -> OpSchema | None:
    """The definition in the model's opset, if the op is a standard one."""
    if not onnx.defs.has(op_type, domain):
        return None
    version = opsets.get(domain, 0)
    if not domain and version > onnx.defs.onnx_opset_version():
        raise UnsupportedError(f"opset {version} is newer than the onnx package; upgrade that")
    if not onnx.defs.has(op_type, version, domain):
        raise UnsupportedError(f"op type {op_type} does not exist in opset {version}")
    schema = onnx.defs.get_schema(op_type, version, domain)
    oldest = onnx.defs.get_schema(op_type, max(version, _OLDEST), domain).since_version
    if not domain and not oldest <= schema.since_version <= _NEWEST:
        raise UnsupportedError(
            f"op type {op_type} is not supported in opset {version}; convert the model with "
            "onnx.version_converter"
        )
    return schema


def check_attribute(schema: OpSchema, name: str, item: onnx.AttributeProto) -> None:
    if name not in schema.attributes:
        raise UnsupportedError(f"attribute {name!r} is not supported")
    expected: Any = schema.attributes[name].type
    if item.type != int(expected):
        raise SerializationError(f"attribute {name!r} must be of type {expected.name}")
    if name in ("to", "dtype", "output_dtype", "output_datatype") and item.i:
        dtype_of(item.i)


def check_node(schema: OpSchema, node: onnx.NodeProto, attributes: Mapping[str, Any]) -> None:
    for name, attribute in schema.attributes.items():
        if attribute.required and name not in attributes:
            raise SerializationError(f"attribute {name!r} is missing")
    if not schema.min_input <= len(node.input) <= schema.max_input:
        raise SerializationError(f"{node.op_type} cannot have {len(node.input)} inputs")
    for name, formal in zip(node.input, schema.inputs, strict=False):
        if not name and formal.option == OpSchema.FormalParameterOption.Single:
            raise SerializationError(f"input {formal.name} is missing")


def output_count(schema: OpSchema | None, node: onnx.NodeProto) -> int:
    """Up to the last output that has a name, or all if their number has a meaning, as for Split."""
    if schema and schema.outputs[-1].option == OpSchema.FormalParameterOption.Variadic:
        return len(node.output)
    return max((i + 1 for i, name in enumerate(node.output) if name), default=0)


def output_dtypes(schema: OpSchema, inputs: Sequence[Array], count: int) -> list[Any]:
    """The dtype of each output that the inputs decide, and None for the others."""
    bound: dict[str, Any] = {}
    allowed = {item.type_param_str: item.allowed_type_strs for item in schema.type_constraints}
    for i, x in enumerate(inputs):
        formal = schema.inputs[min(i, len(schema.inputs) - 1)]
        if not isinstance(x, Tensor) or not formal.is_homogeneous:
            continue
        name = onnx.TensorProto.DataType.Name(CODES[x.dtype]).lower()
        if f"tensor({name})" not in allowed.get(formal.type_str, [formal.type_str]):
            raise SerializationError(f"input {formal.name} cannot be {x.dtype}")
        if bound.setdefault(formal.type_str, x.dtype) != x.dtype:
            raise SerializationError(f"its inputs mix {bound[formal.type_str]} and {x.dtype}")
    formals = [schema.outputs[min(i, len(schema.outputs) - 1)] for i in range(count)]
    return [bound.get(formal.type_str) for formal in formals]


def has_function(schema: Any) -> bool:
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def function(
    schema: Any,
    node: onnx.NodeProto,
    attributes: Mapping[str, onnx.AttributeProto],
    inputs: Sequence[Array],
    opsets: Mapping[str, int],
) -> onnx.FunctionProto:
    """The op as a function of others, for these attributes and inputs."""

    def nearest(versions: Sequence[int]) -> int:
        return max((v for v in versions if v <= opsets[schema.domain]), default=min(versions))

    if schema.has_function:
        data = schema.get_function_with_opset_version(nearest(schema.function_opset_versions))
    else:
        call = onnx.helper.make_node(node.op_type, node.input, node.output, domain=schema.domain)
        for name, item in attributes.items():
            call.attribute.add().CopyFrom(item)
            call.attribute[-1].name = name
        data = schema.get_context_dependent_function_with_opset_version(
            nearest(schema.context_dependent_function_opset_versions),
            call.SerializeToString(),
            [_type(x).SerializeToString() for x in inputs],
        )
    if not data:
        raise UnsupportedError("the standard defines no function for these attributes and inputs")
    return onnx.FunctionProto.FromString(data)


def attribute_names(function: onnx.FunctionProto) -> list[str]:
    return [*function.attribute, *(item.name for item in function.attribute_proto)]


def defaults(
    schema: OpSchema | None, function: onnx.FunctionProto
) -> dict[str, onnx.AttributeProto]:
    """The attributes that a function's body gets if its call has none."""
    found = {item.name: item for item in function.attribute_proto}
    for name, attribute in schema.attributes.items() if schema else ():
        if attribute.default_value.type:
            found[name] = attribute.default_value
    return found


def _type(x: Array) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    shape = [size if isinstance(size, int) else str(size) for size in x.shape]
    return onnx.helper.make_tensor_type_proto(CODES[x.dtype], shape)
