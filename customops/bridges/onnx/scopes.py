"""Converting a list of nodes: the model's own, a branch's, or the body of a function."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, NodeProto

from ...core.arrays import Array
from ...core.errors import SerializationError, UnsupportedError
from ...core.tracing.tensor import Tensor, as_value, symbolic
from ...grad import stop_gradient
from ...graph import constant, named
from ...graph.tracing.symbolic import Symbolic
from . import converters, files, folding, schemas
from .conventions import STOPS_GRADIENT
from .problems import AlreadyReportedError, Problems

Attributes = dict[str, AttributeProto]
_DEEPEST = 48  # functions and subgraphs within each other


class Model:
    """What all scopes of one model share."""

    def __init__(
        self, proto: onnx.ModelProto, folder: files.Folder | None, problems: Problems
    ) -> None:
        self.folder, self.problems = folder, problems
        self.functions = {(f.domain, f.name, f.overload): f for f in proto.functions}


class Scope:
    """Values by name. None stands for one that a reported problem left without a Tensor."""

    def __init__(
        self,
        model: Model,
        opsets: Iterable[onnx.OperatorSetIdProto],
        *,
        naming: bool = False,
        caller: Scope | None = None,
        within: str = "",
    ) -> None:
        self.model, self.imports, self.naming, self.within = model, list(opsets), naming, within
        self.opsets = {schemas.domain(item.domain): item.version for item in self.imports}
        self.values: collections.ChainMap[str, Array] = collections.ChainMap()
        self.attributes: Attributes = {}
        """Those of the function's call, to which the nodes in its body may refer."""
        self.depth: int = caller.depth + 1 if caller else 0
        if self.depth > _DEEPEST:
            raise SerializationError("functions or subgraphs are recursive, or nested too deeply")

    def __getitem__(self, name: str) -> Array:
        if name not in self.values:
            raise SerializationError(f"nothing before it gives the value {name!r}")
        if self.values[name] is None:
            raise AlreadyReportedError
        return self.values[name]

    def add_initializers(self, graph: onnx.GraphProto) -> None:
        sparse = [(tensor.values.name, tensor) for tensor in graph.sparse_initializer]
        for name, tensor in [*((tensor.name, tensor) for tensor in graph.initializer), *sparse]:
            self.values[name] = None
            with self.model.problems.at(f"initializer {name!r}"):
                weight = constant(files.read_tensor(tensor, self.model.folder), name=name)
                weight.node.soft_names = not self.naming  # two branches may use one name
                self.values[name] = weight

    def run(self, nodes: Sequence[NodeProto]) -> None:
        for index, node in enumerate(nodes):
            place = f"{node.op_type} node {_label(node, index)}{self.within}"
            results: Sequence[Array] = ()
            with self.model.problems.at(place):
                results = self._converted(node, place)
            for i, name in enumerate(node.output):
                y = results[i] if results else None
                if name and isinstance(y, Symbolic) and self.naming and y.node.op and not y.name:
                    y = named(y, name)
                self.values[name] = y

    def _converted(self, node: NodeProto, place: str) -> list[Array]:
        domain = schemas.domain(node.domain)
        attributes = self._attributes(node)
        subgraphs = {
            name: Subgraph(self, item.g, place)
            for name, item in attributes.items()
            if item.type == AttributeProto.GRAPH
        }
        try:
            converter = converters.find(domain, node.op_type)
            local = self.model.functions.get((node.domain, node.op_type, node.overload))
            own = converter is not None and not converter.standard
            schema = None if own or local else schemas.find(domain, node.op_type, self.opsets)
            if not (converter or local or schemas.has_function(schema)):
                full = f"{domain}::{node.op_type}" if domain else node.op_type
                raise UnsupportedError(f"op type {full} is not supported")
            converter = converter if own or not local else None
            values = self._checked(node, place, attributes, converter, schema, local, subgraphs)
            inputs = [self[name] if name else None for name in node.input]
        except Exception:
            for subgraph in subgraphs.values():
                subgraph.survey()
            raise

        def convert() -> list[Array]:
            results: Any = NotImplemented
            if converter is not None:
                outputs = schemas.output_count(schema, node)
                extras = {"opset": self.opsets.get(domain), "outputs": outputs}
                results = converter(inputs, values, extras)
            if results is NotImplemented:
                function = local or schemas.function(schema, node, attributes, inputs, self.opsets)
                given = schemas.defaults(schema, function) | attributes
                results = self._expanded(function, given, inputs, node, place)
            if node.op_type == "Identity" and node.doc_string == STOPS_GRADIENT:
                results = stop_gradient(results)
            return _as_outputs(results, node)

        if schema is None:
            return folding.pinned(convert, inputs)
        dtypes = schemas.output_dtypes(schema, inputs, len(node.output))
        return [
            y if y is None or dtype is None else y.astype(dtype, copy=False)
            for y, dtype in zip(folding.pinned(convert, inputs), dtypes, strict=True)
        ]

    def _attributes(self, node: NodeProto) -> Attributes:
        found = {}
        for item in node.attribute:
            if not item.ref_attr_name:
                found[item.name] = item
            elif item.ref_attr_name in self.attributes:
                found[item.name] = self.attributes[item.ref_attr_name]
        return found

    def _checked(
        self,
        node: NodeProto,
        place: str,
        attributes: Attributes,
        converter: converters.Converter | None,
        schema: onnx.defs.OpSchema | None,
        local: onnx.FunctionProto | None,
        subgraphs: Mapping[str, Subgraph],
    ) -> dict[str, Any]:
        """The attributes' values, after reporting each attribute that would not be obeyed."""
        values = {}
        for name, item in attributes.items():
            with self.model.problems.at(place):
                if schema is not None:
                    schemas.check_attribute(schema, name, item)
                elif local and not converter and name not in schemas.attribute_names(local):
                    raise UnsupportedError(f"attribute {name!r} is not supported")
                value = subgraphs.get(name) or self._value(item)
                if converter is not None:
                    converter.check(name, value)
                values[name] = value
        if len(values) < len(attributes):
            raise AlreadyReportedError
        if schema is not None:
            schemas.check_node(schema, node, attributes)
        return values

    def _value(self, item: AttributeProto) -> Any:
        def plain(value: Any) -> Any:
            if isinstance(value, list):
                return tuple(map(plain, value))
            if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
                return files.read_tensor(value, self.model.folder)
            return value.decode(errors="replace") if isinstance(value, bytes) else value

        return plain(onnx.helper.get_attribute_value(item))

    def _expanded(
        self,
        function: onnx.FunctionProto,
        attributes: Attributes,
        inputs: Sequence[Array],
        node: NodeProto,
        place: str,
    ) -> list[Array]:
        opsets = [*self.imports, *function.opset_import]
        scope = Scope(self.model, opsets, caller=self, within=f" in {place}")
        scope.attributes = attributes
        given = dict(zip(function.input, inputs, strict=False))
        absent = {name for name in function.input if given.get(name) is None}
        scope.values.update(given)
        scope.run([_without(inner, absent) for inner in function.node])
        pairs = zip(function.output, node.output, strict=False)
        return [scope[inner] if outer else None for inner, outer in pairs]


class Subgraph:
    """A graph attribute, as a function of Tensors. It sees the values around it."""

    def __init__(self, outer: Scope, proto: onnx.GraphProto, place: str) -> None:
        self._outer, self._proto, self._place = outer, proto, place

    @functools.cached_property
    def _constants(self) -> Scope:
        """Read once, however often the body is traced."""
        scope = self._scope(self._outer)
        scope.add_initializers(self._proto)
        return scope

    def _scope(self, outer: Scope) -> Scope:
        scope = Scope(outer.model, outer.imports, caller=outer, within=f" in {self._place}")
        scope.values, scope.attributes = outer.values.new_child(), outer.attributes
        return scope

    def __call__(self, *inputs: Array) -> list[Array]:
        if len(inputs) != len(self._proto.input):
            raise SerializationError(
                f"its subgraph takes {len(self._proto.input)} inputs, but gets {len(inputs)}"
            )
        scope = self._scope(self._constants)
        scope.values.update(zip((info.name for info in self._proto.input), inputs, strict=True))
        scope.run(self._proto.node)
        return [scope[info.name] for info in self._proto.output]

    def survey(self) -> None:
        """Report the problems that show without any Tensors."""
        scope = self._scope(self._constants)
        scope.values.update(dict.fromkeys([*scope.values, *(i.name for i in self._proto.input)]))
        scope.run(self._proto.node)


def _label(node: NodeProto, index: int) -> str:
    if node.name:
        return repr(node.name)
    return f"{index} (giving {node.output[0]!r})" if node.output else str(index)


def _without(node: NodeProto, absent: set[str]) -> NodeProto:
    """A node of a function, without the optional inputs that the call left out."""
    has_subgraphs = any(item.type == AttributeProto.GRAPH for item in node.attribute)
    if not absent or (absent.isdisjoint(node.input) and not has_subgraphs):
        return node
    copy = NodeProto()
    copy.CopyFrom(node)
    _blank(copy, absent)
    return copy


def _blank(node: NodeProto, absent: set[str]) -> None:
    node.input[:] = ["" if name in absent else name for name in node.input]
    for graph in (item.g for item in node.attribute if item.type == AttributeProto.GRAPH):
        outer = absent - {value.name for value in (*graph.input, *graph.initializer)}
        for inner in graph.node:
            _blank(inner, outer)
            outer -= set(inner.output)


def _as_outputs(results: Any, node: NodeProto) -> list[Array]:
    given = list(results) if isinstance(results, tuple | list) else [results]
    given += [None] * (len(node.output) - len(given))
    outputs: list[Array] = []
    for name, y in zip(node.output, given, strict=False):
        if name and y is None:
            raise UnsupportedError(f"its output {len(outputs)} is not supported")
        if name and not isinstance(y, Tensor | folding.TensorList):
            array = np.asarray(as_value(y, "a converter's result"))
            y = symbolic(array, array.dtype)
        outputs.append(y if name else None)
    return outputs
