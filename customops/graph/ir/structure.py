"""From a graph's outputs and inputs to its nodes: in order, uniquely named and complete."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from ...core import dims
from ...core.dims.solving import unbound
from ...core.errors import InputError, ShapeError
from . import nodes
from .nodes import Node, Value, type_text
from .rewriting import Rewriter
from .sizes import Measured, learn


def assemble(
    outputs: Sequence[Value], inputs: Sequence[Value], sinks: Sequence[Value]
) -> dict[str, Any]:
    """The fields of a Dataflow."""
    cuts = [_target(value) for value in inputs]
    for i, cut in enumerate(cuts) if len(set(cuts)) < len(cuts) else ():
        if cut in cuts[:i]:
            raise InputError(f"Graph: inputs {cuts.index(cut)} and {i} are the same Tensor.")
    body, missing = upstream([*outputs, *sinks], cuts)
    for node in body:
        if node.kind == "parameter":
            what = f"the parameter {node.name!r}" if node.name else "an unnamed parameter"
            raise InputError(
                f"Graph: the outputs depend on {what} ({type_text(node.specs[0])}), which is not "
                "among the inputs. List it there."
            )
    if missing:
        raise ShapeError(
            f"Graph: the size {dims.named(min(missing))!r} is used, but does not follow from the "
            "shapes of the inputs. Add an input that has it."
        )
    _check_variables(body)

    renames = _renames(inputs, cuts, body)
    copies: dict[Value, Value] = {}
    if renames or any(cut.node.kind != "parameter" for cut in cuts):
        copies = _copied(cuts, body, renames)
        cuts, outputs, sinks = ([copies[v] for v in part] for part in (cuts, outputs, sinks))
        body, _ = upstream([*outputs, *sinks], cuts)
    ordered = (*(cut.node for cut in cuts), *body)
    for node in ordered:
        node.sealed = True
    ends = {"input_values": cuts, "output_values": outputs, "sink_values": sinks}
    return {"nodes": ordered, "copies": copies} | {key: tuple(v) for key, v in ends.items()}


def upstream(
    roots: Iterable[Value], inputs: Sequence[Value], since: int = 0
) -> tuple[list[Node], set[str]]:
    """The nodes that `roots` need beyond `inputs`, in order, and the sizes that none of them gives.

    A node that measures a size counts as needed, unless it is older than the serial `since`.
    """
    stop, found = set(inputs), set()
    stack = [value.node for value in roots if value not in stop]
    while True:
        while stack:
            node = stack.pop()
            if node not in found:
                found.add(node)
                stack += [arg.node for arg in node.args if arg not in stop]
        body = sorted(found, key=lambda node: node.serial)
        missing = _missing_sizes(body, inputs)
        origins = (name.origin for name in missing if isinstance(name, Measured))
        stack = [node for node in origins if node.serial >= since and node not in found]
        if not stack:
            return body, missing


def _missing_sizes(body: list[Node], inputs: Sequence[Value]) -> set[str]:
    missing: set[str] = set()
    if any(node.sizes for node in body):
        known = learn(inputs, inputs, {})
        for node in body:
            for size in node.sizes:
                missing |= unbound(size, known)
            if not node.static:
                learn(node.specs, node.specs, known)
    return missing


def _target(value: Value) -> Value:
    """The value that `value` only names."""
    while value.node.kind == "named":
        value = value.node.args[0]
    return value


def _check_variables(body: list[Node]) -> None:
    found: dict[str, dict[str, Node]] = {"read_value": {}, "assign": {}}
    for node in body:
        if node.kind in found and found[node.kind].setdefault(node.data, node) is not node:
            raise InputError(f"Graph: there are two {node.kind} nodes for the id {node.data!r}.")
    for key, node in found["assign"].items():
        if key not in found["read_value"]:
            raise InputError(
                f"Graph: {key!r} is assigned, but no output or sink depends on a read_value with "
                f"that id. The ids that are read are {list(found['read_value'])}."
            )
        (read,), (written,) = found["read_value"][key].specs, node.specs
        if read.dtype != written.dtype or not dims.compatible(read.shape, written.shape):
            raise (ShapeError if read.dtype == written.dtype else InputError)(
                f"Graph: {key!r} is read as {type_text(read)}, but assigned {type_text(written)}."
            )


def _renames(inputs: Sequence[Value], cuts: list[Value], body: list[Node]) -> dict[Value, str]:
    """The values whose name in this graph is not the one that their node has.

    A "named" node hands its name to a value that has none, and maps to "" itself.
    """
    renames = {cut: v.name for v, cut in zip(inputs, cuts, strict=True) if v.name != cut.name}
    for node in body:
        if node.kind == "named":
            target = _target(node.args[0])
            current = renames.get(target, "" if target.node.soft_names else target.name)
            if current in ("", node.name):
                renames[target], renames[Value(node)] = node.name, ""

    named = [v for node in body if node.name for v in node.values]
    taken: dict[str, Value] = {}
    values = dict.fromkeys([*cuts, *named, *renames])
    for value in sorted(values, key=lambda v: v.node.soft_names and v not in renames):
        name = renames.get(value, value.name)
        if name in taken and value.node.soft_names and value not in renames:
            candidates = (f"{name}_{n}" for n in itertools.count(2))
            name = renames[value] = next(c for c in candidates if c not in taken)
        if name in taken:
            raise InputError(
                f"Graph: the name {name!r} is used twice, by {taken[name].node!r} and "
                f"{value.node!r}. Give one of them another."
            )
        if name:
            taken[name] = value
    return renames


def _copied(cuts: list[Value], body: list[Node], renames: dict[Value, str]) -> dict[Value, Value]:
    rewriter = Rewriter()
    parameters = [
        cut
        if cut.node.kind == "parameter" and cut not in renames
        else nodes.parameter(cut.spec, renames.get(cut, cut.name))
        for cut in cuts
    ]
    rewriter.map(cuts, parameters)
    cut_nodes = {cut.node for cut in cuts}
    for node in body:
        olds, args = node.values, rewriter[node.args]
        if node.kind == "named" and renames.get(olds[0]) == "":
            rewriter.map(olds, args)
            continue
        # Another output of a node may be needed although this one is cut off.
        kept = [node not in cut_nodes or old not in cuts for old in olds]
        names = tuple(renames.get(v, v.name) if k else "" for v, k in zip(olds, kept, strict=True))
        news = rewriter.rebuilt(node, args, None if names == node.names else names)
        rewriter.map(*(list(itertools.compress(part, kept)) for part in (olds, news)))
    return rewriter.values
