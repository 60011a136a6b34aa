"""A model under construction. Its values get their names only when it is complete."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ...core.arrays import Array
from ...core.dims import Dim
from ...core.spec import Spec
from .conventions import CODES


@dataclasses.dataclass(eq=False)
class Name:
    """A value of the model. `text` is the name that it should have, if any."""

    spec: Spec
    text: str = ""


@dataclasses.dataclass
class Call:
    op_type: str
    inputs: Sequence[Name | None]
    outputs: Sequence[Name]
    attributes: dict[str, Any]
    """With a Body for a subgraph, and `domain` and `doc_string` as `make_node` takes them."""


@dataclasses.dataclass
class Body:
    inputs: list[Name]
    calls: list[Call] = dataclasses.field(default_factory=list)
    outputs: list[Name] = dataclasses.field(default_factory=list)
    initializers: dict[Name, Array] = dataclasses.field(default_factory=dict)

    def add(self, op_type: str, inputs: Sequence[Name], spec: Spec, **attributes: Any) -> Name:
        """Append a node with one output."""
        result = Name(spec)
        self.calls.append(Call(op_type, inputs, [result], attributes))
        return result

    def add_output(self, value: Name, spec: Spec, text: str = "") -> None:
        """An output must come from a node of this body, and be listed once."""
        own = any(value in call.outputs for call in reversed(self.calls))
        if not own or value in self.outputs or value.text not in ("", text):
            value = self.add("Identity", [value], spec)
        value.spec, value.text = spec, text
        self.outputs.append(value)

    def walk(self) -> Iterator[Name]:
        yield from (*self.inputs, *self.outputs, *self.initializers)
        for call in self.calls:
            yield from call.outputs
            for value in call.attributes.values():
                yield from value.walk() if isinstance(value, Body) else ()


def fill(proto: onnx.GraphProto, body: Body, title: str) -> set[str]:
    """Write the outermost body into `proto`. Returns the domains of the nodes."""
    _assign_names(body)
    domains: set[str] = set()
    _fill(proto, body, title, domains, outermost=True)
    return domains


def _assign_names(body: Body) -> None:
    names = list(dict.fromkeys(body.walk()))
    # Weights come before outputs, since `graph.weights` is keyed by name.
    taken = {name.text: name for name in reversed([*body.inputs, *body.initializers, *names])}
    stems = {name: f"input_{i}" for i, name in enumerate(body.inputs)}
    stems |= {name: f"output_{i}" for i, name in enumerate(body.outputs)}
    for i, name in enumerate(names):
        if not name.text or taken[name.text] is not name:
            stem = stems.get(name, f"value_{i}")
            candidates = (stem + "_" * n for n in itertools.count())
            name.text = next(text for text in candidates if text not in taken)
            taken[name.text] = name


def _fill(
    proto: onnx.GraphProto, body: Body, title: str, domains: set[str], outermost: bool = False
) -> None:
    proto.name = title
    # A subgraph's size names are its own, while ONNX's hold throughout the model.
    proto.input.extend(_info(name, outermost) for name in body.inputs)
    proto.output.extend(_info(name, outermost) for name in body.outputs)
    for name, array in body.initializers.items():
        proto.initializer.append(numpy_helper.from_array(array, name.text))
    for call in body.calls:
        attributes = dict(call.attributes)
        for key, value in attributes.items():
            if isinstance(value, Body):
                attributes[key] = onnx.GraphProto()
                _fill(attributes[key], value, key, domains)
            elif isinstance(value, np.ndarray):
                attributes[key] = numpy_helper.from_array(value)
        inputs = ["" if name is None else name.text for name in call.inputs]
        outputs = [name.text for name in call.outputs]
        node = helper.make_node(call.op_type, inputs, outputs, f"{call.op_type}_{outputs[0]}")
        node.domain = attributes.pop("domain", "")
        if "doc_string" in attributes:
            node.doc_string = attributes.pop("doc_string")
        node.attribute.extend(itertools.starmap(helper.make_attribute, attributes.items()))
        proto.node.append(node)
        domains.add(node.domain)
        if node.domain:  # so that shape inference can go on after it
            inner = (name for name in call.outputs if name not in body.outputs)
            proto.value_info.extend(_info(name, False) for name in inner)


def _info(name: Name, with_names: bool) -> onnx.ValueInfoProto:
    shape = [
        (str(size) if with_names and not size.is_unknown else None) if type(size) is Dim else size
        for size in name.spec.shape
    ]
    return helper.make_tensor_value_info(name.text, CODES[name.spec.dtype], shape)
