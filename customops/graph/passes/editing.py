"""Edits: other input shapes, and other nodes in the place of some."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ...core.calling.hooks import as_tuple
from ...core.errors import InputError, ShapeError, count
from ...core.op.function import UserFunction
from ...core.spec import Spec
from ...core.tracing.tensor import Tensor, as_value
from ...grad.rule_ops import Rule
from ..ir import nodes, structure
from ..ir.dataflow import Dataflow, G
from ..ir.nodes import Node, Value
from ..ir.rewriting import Rewriter
from ..ir.sizes import Measured, Sizes, learn, substituted, with_new_unknowns
from ..tracing.symbolic import GRAPHS, value_of


def reshaped(graph: G, shapes: Mapping[Any, Any]) -> G:
    _check_mapping("reshape", shapes, "{'x': (64, 784)}")
    inputs = graph.input_values
    given: dict[Value, Spec] = {}
    for key, shape in shapes.items():
        old = _input(graph, key)
        spec = shape if isinstance(shape, Spec) else Spec(shape, old.dtype)
        if spec.ndim != len(old.shape):
            raise ShapeError(
                f"reshape: input {old.name or inputs.index(old)!r} has shape {old.shape}, so it "
                f"takes {count(len(old.shape), 'size')}, got {spec.shape}."
            )
        given[old] = with_new_unknowns(spec)
    sizes = learn(given, given.values(), {})  # another input with the same name follows
    if any(node.sizes or node.derived for node in graph.nodes):
        _check_names_stay_whole(given, sizes)
    return retyped(graph, [given.get(v) or substituted(v.spec, sizes) for v in inputs], "reshape")


def _check_names_stay_whole(given: dict[Value, Spec], sizes: Sizes) -> None:
    for old, spec in given.items():
        for size, new in zip(old.shape, spec.shape, strict=True):
            if (first := sizes.get(getattr(size, "name", ""), new)) != new:
                raise ShapeError(
                    f"reshape: the size {size!r} becomes both {first!r} and {new!r}, but the graph "
                    "relies on its being one size."
                )


def retyped(graph: G, specs: Sequence[Spec], what: str) -> G:
    """The graph on inputs of other shapes or dtypes."""
    rewriter, olds = Rewriter(), graph.input_values
    news = [nodes.parameter(spec, old.name) for old, spec in zip(olds, specs, strict=True)]
    rewriter.map(olds, news)
    for node in graph.nodes[len(olds) :]:
        rewriter.copy(node)
    rewriter.check_derivatives(what)
    return graph.edited(rewriter[graph.output_values], news, rewriter[graph.sink_values])


def _input(graph: Dataflow, key: Any) -> Value:
    inputs = graph.input_values
    if type(key) is int and 0 <= key < len(inputs):
        return inputs[key]
    if isinstance(key, Tensor) or (isinstance(key, str) and key in graph.named_values):
        (value,) = _own_values(graph, key, "reshape")
        if value in inputs:
            return value
    names = [value.name or i for i, value in enumerate(inputs)]
    raise InputError(f"reshape: {key!r} is not an input of the graph. Its inputs are {names}.")


def replaced(graph: G, replacements: Mapping[Any, Any]) -> G:
    _check_mapping("replace", replacements, "{graph['h']: op(graph['z'])}")
    own = set(graph.nodes)
    table: dict[Value, Value] = {}
    for key, new in replacements.items():
        olds = _own_values(graph, key, "replace")
        if olds[0].node not in own:
            raise InputError(f"replace: {key!r} is not part of this graph.")
        table.update(pair for pair in _pairs(olds, new) if pair[0] != pair[1])
    _check_not_differentiated(graph, table)
    return _Replacement(graph, own, table).result()


def _check_not_differentiated(graph: Dataflow, olds: Iterable[Value]) -> None:
    """A traced derivative is nodes of its own, which would go on describing the old op."""
    later: set[Node] = set()
    for node in graph.nodes:
        if node.derived or isinstance(node.op, Rule) or any(a.node in later for a in node.args):
            later.add(node)
    for old in olds if later else ():
        if old.node.args and old.node not in later:
            raise InputError(
                f"replace: the graph holds a traced derivative, which would not follow a change "
                f"of {old.node!r}. Edit first, and then trace the derivative."
            )


def _pairs(olds: list[Value], new: Any) -> Iterator[tuple[Value, Value]]:
    node = olds[0].node
    if isinstance(new, UserFunction):
        if node.op is None:
            raise InputError(f"replace: {node!r} is not the call of an op. Give a Tensor for it.")
        olds, new = node.values, new(*node.inputs)
    news = as_tuple(new) if len(olds) > 1 or type(new) is tuple else (new,)
    if len(news) != len(olds):
        raise InputError(
            f"replace: {node!r} needs {count(len(olds), 'value')} in its place, got {len(news)}."
        )
    for old, x in zip(olds, news, strict=True):
        what = f"replace: the value for {node!r}"
        if isinstance(x, Tensor):
            yield old, value_of(x, what)
        else:
            array = as_value(x, what)
            weak = type(x) in (int, float) and old.dtype.kind in "fc"
            yield old, GRAPHS.value_of(array.astype(old.dtype) if weak else array)


class _Replacement:
    """One run of `replace`.

    The new nodes are built on the graph's own, so they too are copied onto the replaced values.
    The exception is a replacement that is built on what it replaces: it reads the original.
    """

    def __init__(self, graph: Dataflow, own: set[Node], table: dict[Value, Value]) -> None:
        self.graph, self.own, self.table = graph, own, table
        self.rewriter = Rewriter()
        self.open: set[Value | Node] = set()
        self.copied: set[Node] = set()
        self.finals: dict[Value, Value] = {}

    def result(self) -> Any:
        graph = self.graph
        kept = [value for value in graph.input_values if value not in self.table]
        self.rewriter.map(kept, kept)
        roots = [*graph.output_values, *graph.sink_values]
        for root in (*graph.input_values, *roots):  # the inputs first, since they give the sizes
            self._resolve(self._source(root, None))
        self.rewriter.check_derivatives("replace")
        ends = [self._image(root, None) for root in roots]

        # A new parameter stands where the input that it replaces stood, or else at the end.
        def parameters(values: list[Value]) -> list[Value]:
            body, _ = structure.upstream(values, ())
            return [Value(node) for node in body if node.kind == "parameter"]

        inputs: list[Value] = []
        for old in graph.input_values:
            if old not in self.table:
                inputs.append(old)
            else:
                found = parameters([self.finals[old]])
                inputs += [v for v in found if v == old or v.node not in self.own]
        inputs = list(dict.fromkeys(inputs + parameters(ends)))
        count = len(graph.output_values)
        return graph.edited(ends[:count], inputs, ends[count:])

    def _source(self, value: Value, user: Node | Value | None) -> Node | Value:
        """What has to be resolved for `user` to read `value`: its replacement, or its node."""
        reads_original = value in self.open and not (user is None or user in self.own)
        return value if value in self.table and not reads_original else value.node

    def _image(self, value: Value, user: Node | Value | None) -> Value:
        replaced = self._source(value, user) is value
        return self.finals[value] if replaced else self.rewriter.values[value]

    def _needs(self, item: Node | Value) -> Iterator[Node | Value]:
        if isinstance(item, Value):
            yield self._source(self.table[item], item)
            return
        for arg in item.args:
            yield self._source(arg, item)
        for name in (name for size in item.sizes for name in size.names):
            if isinstance(name, Measured) and name.origin in self.own:
                yield from (self._source(value, item) for value in name.origin.values)

    def _resolve(self, root: Node | Value) -> None:
        stack = [(root, self._needs(root))]
        self.open.add(root)
        while stack:
            item, needs = stack[-1]
            need = next((n for n in needs if n not in self.copied and n not in self.finals), None)
            if need is None:
                if item not in self.copied and item not in self.finals:
                    self._finish(item)
                self.open.remove(stack.pop()[0])
            elif need in self.open:
                first = next(entry for entry, _ in stack if isinstance(entry, Value))
                raise InputError(
                    f"replace: the value for {first.node!r} is computed from something "
                    "downstream of it, which would make a cycle."
                )
            else:
                self.open.add(need)
                stack.append((need, self._needs(need)))

    def _finish(self, item: Node | Value) -> None:
        rewriter = self.rewriter
        if isinstance(item, Node):
            # A name follows the replacement, except that inputs and weights in use keep theirs.
            names = tuple("" if item.args and v in self.table else v.name for v in item.values)
            args = [self._image(arg, item) for arg in item.args]
            news = rewriter.rebuilt(item, args, None if names == item.names else names)
            rewriter.map(item.values, news)
            self.copied.add(item)
            return
        new = self._image(self.table[item], item)
        passes_name = item.node.args or item.node not in self.copied
        if item.name and passes_name and (not new.name or item in self.graph.output_values):
            new = nodes.passing("named", new, name=item.name)
        original = rewriter.values.get(item)
        rewriter.map([item], [new])
        self.finals[item], rewriter.values[item] = new, original or new


def _own_values(graph: Dataflow, key: Any, what: str) -> list[Value]:
    if isinstance(key, Node):
        values = key.values
    else:
        values = [value_of(graph.find(key) if isinstance(key, str) else key, f"{what}: a key")]
    return [graph.copies.get(value, value) for value in values]


def _check_mapping(what: str, given: Any, example: str) -> None:
    if not isinstance(given, Mapping):
        raise InputError(f"{what}: expected a dict such as {example}, got {type(given).__name__}.")
