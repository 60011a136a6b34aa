"""`np.einsum`, as a sequence of matrix products, so that it reaches BLAS in every mode."""

from __future__ import annotations

import collections
import functools
import math
import operator
import string
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import ignoring
from ..common.values import cast

Label = str | int
"""A letter, or for an axis under the ellipsis its negative position."""

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_TYPICAL_SIZE = 64  # stands for a symbolic size when the order of the products is chosen


class Term(NamedTuple):
    """An array with a label for each axis."""

    value: Array
    labels: Sequence[Label]

    def arranged(self, *groups: Sequence[Label]) -> Array:
        """The value with one axis for each group of labels."""
        order = [self.labels.index(label) for group in groups for label in group]
        value = self.value if order == sorted(order) else self.value.transpose(order)
        return _shaped(value, [math.prod(self.sizes(group)) for group in groups])

    def sizes(self, labels: Sequence[Label]) -> list[co.dims.Size]:
        return [self.value.shape[self.labels.index(label)] for label in labels]

    def widened(self, sizes: dict[Label, co.dims.Size]) -> Term:
        shape = tuple(map(sizes.get, self.labels, self.value.shape))
        return Term(co.broadcast_to(self.value, shape), self.labels)

    def summed_to(self, needed: set[Label]) -> Term:
        axes = tuple(i for i, label in enumerate(self.labels) if label not in needed)
        value = np.sum(self.value, axes, self.value.dtype) if axes else self.value
        return Term(value, [label for label in self.labels if label in needed])


def _shaped(x: Array, shape: Sequence[co.dims.Size]) -> Array:
    return x if x.shape == tuple(shape) else x.reshape(shape)


def contract(a: Term, b: Term, needed: set[Label]) -> Term:
    """The product of two terms, summed over the labels that are not `needed`."""
    a, b = a.summed_to(needed | {*b.labels}), b.summed_to(needed | {*a.labels})
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    if a.sizes(inner) != b.sizes(inner):  # named sizes, of which one may turn out to be 1
        common = co.dims.broadcast_shapes(a.sizes(inner), b.sizes(inner))
        a, b = (term.widened(dict(zip(inner, common, strict=True))) for term in (a, b))
    leading = [[label] for label in batch]
    left, right = a.arranged(*leading, rows, inner), b.arranged(*leading, inner, columns)
    product = left @ right if inner else left * right
    sizes = [*product.shape[:-2], *a.sizes(rows), *b.sizes(columns)]
    return Term(_shaped(product, sizes), batch + rows + columns)


def _has_one_operand(*args: Any, **_: Any) -> bool:
    return len(args) == 2 or (len(args) == 3 and not isinstance(args[0], str))


@co.implements(np.einsum, views=_has_one_operand)
@ignoring("order")
def _einsum(
    *operands: Any, optimize: Any = False, dtype: Any = None, casting: Any = "safe"
) -> Array:
    subscripts, arrays = _as_text(operands)
    values = [co.as_value(array, "einsum: an operand") for array in arrays]
    common = np.result_type(*(value.dtype for value in values))
    if dtype is not None and not np.can_cast(common, dtype, casting):
        raise co.InputError(f"einsum: {common} cannot be cast safely to {np.dtype(dtype)}.")
    inputs, output = _parsed(subscripts, tuple(value.ndim for value in values))
    terms = _without_broadcasting(
        [
            _diagonals(cast(x, dtype or common), labels)
            for x, labels in zip(values, inputs, strict=True)
        ]
    )
    for positions in _path(terms, output, optimize):
        chosen = [terms.pop(i) for i in sorted(positions, reverse=True)]
        while len(chosen) > 1:
            a, b = chosen.pop(), chosen.pop()
            needed = {*output, *(label for term in terms + chosen for label in term.labels)}
            chosen.append(contract(a, b, needed))
        terms += chosen
    return terms[0].summed_to({*output}).arranged(*([label] for label in output))


@co.implements(np.einsum_path)
def _einsum_path(*operands: Any, **options: Any) -> Any:
    plain = [np.broadcast_to(0.0, x.shape) if isinstance(x, co.Tensor) else x for x in operands]
    return np.einsum_path(*plain, **options)


def _as_text(operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and the arrays, from either of einsum's two call forms."""
    if isinstance(operands[0], str):
        return operands[0], operands[1:]

    def text(sublist: Any) -> str:
        if not all(i is Ellipsis or 0 <= operator.index(i) < len(_LETTERS) for i in sublist):
            raise co.InputError(f"einsum: subscripts lie in range({len(_LETTERS)}), got {sublist}.")
        return "".join("..." if i is Ellipsis else _LETTERS[i] for i in sublist)

    inputs = ",".join(map(text, operands[1::2]))
    if len(operands) % 2:
        return f"{inputs}->{text(operands[-1])}", operands[:-1:2]
    return inputs, operands[::2]


@functools.lru_cache(maxsize=256)
def _parsed(subscripts: str, ranks: tuple[int, ...]) -> tuple[list[list[Label]], list[Label]]:
    """The labels of each operand and of the result."""

    def fail(problem: str) -> co.InputError:
        return co.InputError(f"einsum: {subscripts!r} {problem}.")

    def labels(text: str, rank: int) -> list[Label]:
        before, ellipsis, after = text.partition("...")
        if not set(before + after) <= set(_LETTERS):
            raise fail(f"has {text!r}, expected letters and at most one '...'")
        spare = rank - len(before + after)
        if spare < 0 or (spare and not ellipsis):
            raise fail(f"has {text!r} for {rank} axes")
        return [*before, *range(-spare, 0), *after]

    left, arrow, right = subscripts.replace(" ", "").partition("->")
    if left.count(",") + 1 != len(ranks):
        raise fail(f"does not describe {len(ranks)} operands")
    inputs = list(map(labels, left.split(","), ranks))
    counts = collections.Counter(label for term in inputs for label in term)
    if not arrow:
        right = "..." + "".join(c for c in _LETTERS if counts[c] == 1)
    hidden = sum(isinstance(label, int) for label in counts)
    output = labels(right, len(right.replace("...", "")) + hidden)
    if len(set(output)) < len(output) or not all(counts[label] for label in output):
        raise fail("has an output label that is repeated or that no operand has")
    return inputs, output


def _diagonals(value: Array, given: Sequence[Label]) -> Term:
    """A term in which no label is repeated."""
    labels = list(given)
    for label in given:
        while labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            co.dims.unify(
                value.shape[first], value.shape[second], f"einsum: the sizes of {label!r}"
            )
            value = np.diagonal(value, 0, first, second)
            labels = [*(x for i, x in enumerate(labels) if i not in (first, second)), label]
    return Term(value, labels)


def _without_broadcasting(terms: list[Term]) -> list[Term]:
    """The terms without their axes of size 1 whose label is longer elsewhere."""
    sizes: dict[Label, co.dims.Size] = {}
    for value, labels in terms:
        for label, size in zip(labels, value.shape, strict=True):
            if size != 1:
                what = f"einsum: the sizes of {label if isinstance(label, str) else '...'!r}"
                sizes[label] = co.dims.unify(sizes.get(label, size), size, what)
    result = []
    for value, labels in terms:
        pairs = zip(labels, value.shape, strict=True)
        kept = [label for label, size in pairs if size != 1 or label not in sizes]
        result.append(Term(_shaped(value, Term(value, labels).sizes(kept)), kept))
    return result


def _path(terms: list[Term], output: Sequence[Label], optimize: Any) -> Sequence[Sequence[int]]:
    """Which terms to multiply at each step, in the form of `np.einsum_path`."""
    if len(terms) < 3:
        return [range(len(terms))]
    if isinstance(optimize, list | tuple) and optimize[0] == "einsum_path":
        if sum(len(step) - 1 for step in optimize[1:]) != len(terms) - 1:
            raise co.InputError(f"einsum: {optimize} does not multiply {len(terms)} operands.")
        return optimize[1:]
    distinct = dict.fromkeys(label for term in terms for label in term.labels)
    letters = dict(zip(distinct, _LETTERS, strict=False))
    *inputs, result = (
        "".join(map(letters.__getitem__, x)) for x in (*(t.labels for t in terms), output)
    )
    shapes = tuple(
        tuple(size if isinstance(size, int) else _TYPICAL_SIZE for size in term.value.shape)
        for term in terms
    )
    search = (optimize, sys.maxsize) if isinstance(optimize, str) else optimize
    search = ("greedy", sys.maxsize) if isinstance(search, bool | None) else tuple(search)
    return _searched(f"{','.join(inputs)}->{result}", shapes, search)


@functools.lru_cache(maxsize=256)
def _searched(subscripts: str, shapes: tuple[tuple[int, ...], ...], search: Any) -> Any:
    # A label may be symbolic in one term and known in another, so each takes its largest size.
    texts = subscripts.partition("->")[0].split(",")
    sizes = dict(sorted(zip("".join(texts), sum(shapes, ()), strict=True)))
    stand_ins = [np.broadcast_to(0.0, [sizes[letter] for letter in text]) for text in texts]
    return np.einsum_path(subscripts, *stand_ins, optimize=search)[0][1:]
