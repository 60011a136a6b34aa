"""Nodes, and the values that connect them. A node refers to its arguments and nothing else."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core import dims
from ...core.arrays import Array
from ...core.calling import hooks
from ...core.errors import registered_name
from ...core.op.function import UserFunction
from ...core.op.immutable import fields_of
from ...core.op.settings import settings_of
from ...core.spec import Spec
from ...core.tracing.tensor import symbolic
from .sizes import Measured, sizes_in

__all__ = ["Node", "Value"]

_serials = itertools.count()
_LONGEST_SIZE = 1000  # characters; a longer expression is treated as unknown until it has a value
_CACHED_INFERENCES = 1024
_inferred: dict[Any, tuple[tuple[Spec, ...], bool]] = {}
"""Nodes that share their Specs take half the time to make, and spare the garbage collector."""


class Value(NamedTuple):
    """One output of a node. Unlike a Tensor, it is hashable by what it refers to."""

    node: Node
    port: int = 0

    @property
    def spec(self) -> Spec:
        return self.node.specs[self.port]

    @property
    def shape(self) -> dims.Shape:
        return self.node.specs[self.port].shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.node.specs[self.port].dtype

    @property
    def name(self) -> str:
        return self.node.names[self.port]


HANDLES: weakref.WeakValueDictionary[Value, Any] = weakref.WeakValueDictionary()
"""The Tensor of each value, for as long as anyone holds it."""


class Node:
    """One step of a graph: a call of `op`, or one of the other kinds.

    kind        args      data
    parameter   none
    constant    none      a read-only array
    size        none      a symbolic size, which the node gives as a scalar
    named       value
    read_value  initial   the id of the variable
    assign      value     the id of the variable
    result      value
    """

    __slots__ = (
        "args",
        "data",
        "derived",
        "kind",
        "measures",
        "names",
        "op",
        "sealed",
        "serial",
        "several",
        "sizes",
        "soft_names",
        "specs",
        "static",
    )

    def __init__(
        self,
        kind: str,
        args: tuple[Value, ...],
        specs: tuple[Spec, ...],
        data: Any = None,
        name: str = "",
    ) -> None:
        self.kind, self.args, self.specs, self.data = kind, args, specs, data
        self.op: UserFunction | None = None
        self.several = False
        """Whether the op returns a tuple."""
        self.names: tuple[str, ...] = (name,) * len(specs)
        self.soft_names = False
        """Whether a name that is taken gets a suffix, since nobody asked for exactly this one."""
        self.sizes: tuple[dims.Dim, ...] = (data,) if kind == "size" else ()
        """The symbolic sizes that must have values before the node can run."""
        self.static = all(dims.is_static(spec.shape) for spec in specs)
        self.measures = False
        """Whether an output has a size that depends on the data."""
        self.derived = False
        """Whether it comes from a traced derivative rule, which may have read fixed sizes."""
        self.sealed = False
        """Whether a Graph holds it, after which its names are final."""
        self.serial = next(_serials)
        """Nodes are made after their arguments, so sorting by this is a topological order."""

    @property
    def op_name(self) -> str:
        """The op's registered name (else its class's name), or the kind of the node."""
        return self.kind if self.op is None else registered_name(self.op) or type(self.op).__name__

    @property
    def name(self) -> str:
        """The name of the first output that has one, or ""."""
        return next(filter(None, self.names), "")

    @property
    def values(self) -> list[Value]:
        if len(self.specs) == 1:
            return [Value(self, 0)]
        return [Value(self, port) for port in range(len(self.specs))]

    @property
    def inputs(self) -> tuple[Any, ...]:
        """The arguments, as Tensors to build on."""
        return tuple(symbolic(value, value.dtype) for value in self.args)

    @property
    def outputs(self) -> tuple[Any, ...]:
        """The values, as Tensors to build on."""
        return tuple(symbolic(value, value.dtype) for value in self.values)

    @property
    def handles(self) -> dict[int, weakref.ref[Any]] | None:
        """Those of the `outputs` that are in use, by port."""
        held = {value.port: HANDLES.get(value) for value in self.values}
        return {port: weakref.ref(x) for port, x in held.items() if x is not None} or None

    def __repr__(self) -> str:
        name = f" {self.name!r}" if self.name else ""
        return f"<Node {self.op_name}{name}: {', '.join(map(type_text, self.specs))}>"


def type_text(value: Any) -> str:
    """A dtype and a shape in short: `float32[batch, 3]`."""
    sizes = ("?" if isinstance(s, dims.Dim) and s.is_unknown else str(s) for s in value.shape)
    return f"{value.dtype.name}[{', '.join(sizes)}]"


def parameter(spec: Spec, name: str = "") -> Value:
    return Value(Node("parameter", (), (spec,), name=name))


def constant(array: Array, name: str = "") -> Value:
    """A node for a read-only array that never changes."""
    return Value(Node("constant", (), (Spec.of(array),), array, name))


def size(value: dims.Size, dtype: Any) -> Value:
    if isinstance(value, dims.Dim):
        return Value(Node("size", (), (Spec((), dtype),), value))
    array = np.array(value, dtype)
    array.setflags(write=False)
    return constant(array)


def passing(kind: str, arg: Value, data: Any = None, name: str = "") -> Value:
    """A node whose value has the shape and dtype of its one argument."""
    return Value(Node(kind, (arg,), (arg.spec,), data, name))


def call(op: UserFunction, args: Sequence[Value]) -> Node:
    """A node that applies `op`. Raises if the arguments' shapes or dtypes do not suit it."""
    given = [node.specs[port] for node, port in args]
    key = _inference_key(op, given)
    known = _inferred.get(key)
    specs, several = known or _infer(op, given)
    node = Node("op", tuple(args), specs)
    node.op, node.several = op, several
    if known:
        return node
    if fields_of(op):
        node.sizes = tuple(sizes_in(op))
    if not node.static:
        _adopt_new_sizes(node, given)
    if (
        key
        and not node.measures
        and not any(size.is_unknown for size in sizes_in((given, node.specs)))
    ):
        if len(_inferred) >= _CACHED_INFERENCES:
            _inferred.clear()
        _inferred[key] = specs, several
    return node


def _inference_key(op: UserFunction, given: list[Spec]) -> Any:
    """All that the outputs depend on, or None if the op has attributes or a hook of the user's."""
    settings = settings_of(op)
    if fields_of(op) or hasattr(op, "__post_init__"):
        return None
    if settings.foreign and "infer_outputs" in settings.hooks:
        return None
    return settings, *[(spec.shape, spec.dtype) for spec in given]


def _infer(op: UserFunction, given: list[Spec]) -> tuple[tuple[Spec, ...], bool]:
    settings = settings_of(op)
    settings.check_arity(op, len(given))
    if settings.fits_shapes:
        settings.layout(op, tuple([spec.shape for spec in given]))
    inferred = hooks.infer(op, given)
    return hooks.as_tuple(inferred), type(inferred) is tuple


def _adopt_new_sizes(node: Node, given: list[Spec]) -> None:
    """Give each size that does not follow from the inputs a name that no other call shares."""
    passed = {id(size) for spec in given for size in spec.shape}
    if all(type(s) is int or id(s) in passed for spec in node.specs for s in spec.shape):
        return
    known = {name for size in (*sizes_in(given), *node.sizes) for name in size.names}
    fresh: dict[str, dims.Size] = {}
    for size in sizes_in(node.specs):
        for key in (str(size),) if len(str(size)) > _LONGEST_SIZE else sorted(size.names - known):
            if key not in fresh:
                name = Measured(dims.unknown())
                name.origin = node
                fresh[key] = dims.named(name)
    if fresh:
        node.measures = True
        node.specs = tuple(
            Spec([dims.substitute(size, fresh) for size in spec.shape], spec.dtype)
            for spec in node.specs
        )
