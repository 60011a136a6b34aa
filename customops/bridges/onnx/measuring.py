"""Symbolic sizes as ONNX nodes: arithmetic on the shapes of the values that have them."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core import dims
from ...core.dims import Dim, Size
from ...core.dims.solving import unbound
from ...core.errors import ShapeError
from ...core.spec import Spec
from ...graph.ir.nodes import Value
from ...graph.ir.sizes import learn
from .conventions import CODES
from .protos import Body, Name

_SCALAR, _FLAG = Spec((), np.int64), Spec((), bool)


class Measurer:
    """Knows, for each name of one graph, how it follows from the axes of the model's values."""

    def __init__(self, body: Body) -> None:
        self._body = body
        self.formulas: dict[str, Size] = {}
        """In terms of the keys of `_axes`."""
        self._axes: dict[str, tuple[Name, int]] = {}
        self.emitted: dict[Any, Name] = {}

    def copy(self) -> Measurer:
        other = copy.copy(self)
        other.formulas, other.emitted = dict(self.formulas), dict(self.emitted)
        return other

    def learn(self, values: Sequence[Value], names: Sequence[Name]) -> None:
        def axis_of(name: Name, axis: int) -> Dim:
            key = f"axis {len(self._axes)}"
            self._axes[key] = name, axis
            return dims.named(key)

        if any(unbound(size, self.formulas) for value in values for size in value.shape):
            actual = [
                Spec([axis_of(name, axis) for axis in range(len(value.shape))])
                for value, name in zip(values, names, strict=True)
            ]
            learn(values, actual, self.formulas)

    def scalar(self, size: Size, dtype: Any) -> Name:
        if unbound(size, self.formulas):
            raise ShapeError(f"the size {size} does not follow from the shapes of the inputs")
        result = self._size(dims.substitute(size, self.formulas))
        if dtype == np.int64:
            return result
        return self._body.add("Cast", [result], Spec((), dtype), to=CODES[dtype])

    def _size(self, size: Size) -> Name:
        if size not in self.emitted:
            if isinstance(size, Dim):
                terms = [self._term(*item) for item in size.terms.items()]
                self.emitted[size] = self._combined("Add", terms)
            else:
                self.emitted[size] = self._apply("Constant", value=np.array(size, np.int64))
        return self.emitted[size]

    def _term(self, atoms: tuple[Any, ...], coefficient: int) -> Name:
        factors = [self._atom(atom) for atom in atoms]
        if coefficient != 1 or not factors:
            factors.append(self._size(coefficient))
        return self._combined("Mul", factors)

    def _atom(self, atom: Any) -> Name:
        if isinstance(atom, str):
            name, axis = self._axes[atom]
            shape = self._body.add("Shape", [name], Spec(name.spec.ndim, np.int64))
            return self._apply("Gather", shape, self._size(axis))
        function, args = atom[0], [self._size(size) for size in atom[1:]]
        if function == "//":  # Div rounds toward zero
            return self._apply(
                "Div", self._apply("Sub", args[0], self._apply("Mod", *args)), args[1]
            )
        if function == "broadcast":
            return functools.reduce(self._broadcast, args)
        return self._apply(function.title(), *args)

    def _broadcast(self, a: Name, b: Name) -> Name:
        return self._apply("Where", self._body.add("Equal", [a, self._size(1)], _FLAG), b, a)

    def _combined(self, op_type: str, operands: list[Name]) -> Name:
        return functools.reduce(functools.partial(self._apply, op_type), operands)

    def _apply(self, op_type: str, *inputs: Name, **attributes: Any) -> Name:
        return self._body.add(op_type, inputs, _SCALAR, **attributes)
