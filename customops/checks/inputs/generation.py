"""The inputs on which an op is verified: from its signature or its examples."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...core import dims
from ...core.arrays import Array
from ...core.calling import call, hooks
from ...core.dims import Shape
from ...core.errors import DefinitionError, ShapeError
from ...core.op import domains
from ...core.op.function import UserFunction
from ...core.op.settings import settings_of
from ...core.op.signature import Signature
from ...core.spec import Spec
from ..measures import is_floating, is_hermitian, same_bits
from ..subjects.failures import calling
from ..tolerances import is_bfloat16, precision_of
from . import sampling
from .cases import Case, Kind, given_case

_EXAMPLE_DRAWS = 3
_MOST_EXAMPLES = 200


class Regime(NamedTuple):
    """A kind of values, and the checks that it is for."""

    name: str
    """How `sampling` knows it."""
    label: str
    kind: Kind
    narrow: bool = False
    """Whether it is also tried in a dtype that is verified in a wider form."""
    second_order: bool = False


_ORDINARY = Regime("ordinary", "ordinary values", "ordinary", narrow=True)
_OF_ALL_INPUTS = (
    _ORDINARY,
    Regime("wide", "values up to 12", "extreme", narrow=True, second_order=True),
    Regime("positive", "positive values", "extreme"),
    Regime("negative", "negative values", "extreme"),
    Regime("sorted", "sorted values", "extreme"),
    Regime("zeros", "inputs with zeros", "special", narrow=True, second_order=True),
    Regime("one zero", "inputs with one zero", "special"),
    Regime("all zero", "inputs of zeros alone", "special"),
    Regime("tied", "inputs with ties", "special", second_order=True),
    Regime("all equal", "inputs whose elements are all equal", "special"),
    Regime("whole", "round numbers", "special"),
    *(
        Regime(name, f"magnitudes near {size:g}", "extreme", narrow=not 0.01 < size < 10)
        for name, size in sampling.MAGNITUDES.items()
    ),
    Regime("spread", "magnitudes from 0.001 to 1000", "extreme"),
)
_OF_ONE_INPUT = (
    Regime("zeros", "zeros", "special", narrow=True),
    Regime("tiny", "tiny values", "extreme", narrow=True),
    Regime("huge", "huge values", "extreme", narrow=True),
)


def cases_of(op: UserFunction, seed: int) -> list[Case]:
    """The op's examples, or else what its signature allows. Raises a Failure."""
    with calling("examples"):
        found = example_cases(op, seed)
    with calling("generating inputs"):
        return found or (
            [] if settings_of(op).signature is None else list(generated_cases(op, seed))
        )


def example_cases(op: UserFunction, seed: int) -> list[Case]:
    """Several draws of the op's examples, in each of its dtypes."""
    rng = sampling.generator(seed, "examples")
    drawn: list[Case] = []
    for _ in range(_EXAMPLE_DRAWS):
        earlier = list(drawn)
        for number, inputs in enumerate(itertools.islice(op.examples(rng), _MOST_EXAMPLES)):
            inputs = inputs if isinstance(inputs, tuple | list) else (inputs,)
            case = given_case(op, inputs, f"example {number}")
            if not any(_same_inputs(case, other) for other in earlier):
                drawn.append(case)
    cases = []
    for dtype in _dtypes(op):
        for case in drawn:
            cases.append(case._replace(inputs=_cast(op, case.inputs, dtype)))
            if dtype.kind == "c" and not any(x.dtype.kind == "c" for x in case.inputs):
                turned = tuple(_turned(rng, x) for x in cases[-1].inputs)
                cases.append(Case(turned, f"{case.label} with complex phases", "edge"))
    return cases


def generated_cases(op: UserFunction, seed: int) -> Iterator[Case]:
    """Ordinary values in many shapes, then many kinds of values in one shape, in each dtype."""
    signature = settings_of(op).signature
    assert signature is not None
    count = len(signature.inputs)
    shapes = _Shapes(op, signature)
    plans: list[tuple[list[Shape], Regime, Sequence[int]]] = [
        (
            s,
            _ORDINARY._replace(label=label, kind=kind, second_order=kind == "edge" and not any(s)),
            (),
        )
        for s, label, kind in shapes.all()
    ]
    plans += [(s, regime, range(count)) for regime in _OF_ALL_INPUTS for s in shapes.for_values()]
    for i, regime in itertools.product(range(min(count, 4) if count > 1 else 0), _OF_ONE_INPUT):
        alone = regime._replace(label=f"{regime.label} in input {i}")
        plans += [(s, alone, [i]) for s in shapes.for_values()]
    floating = any(not settings_of(op).domain(i).is_integer for i in range(count))
    for dtype in _dtypes(op)[: None if floating else 1]:
        rng = sampling.generator(seed, f"inputs {'c' if dtype.kind == 'c' else 'f'}")
        is_widest = dtype == next(
            other for other in _dtypes(op) if (other.kind == "c") == (dtype.kind == "c")
        )
        for sizes, regime, places in (plan for plan in plans if is_widest or plan[1].narrow):
            pool = np.array([1.0, -1.0]) * rng.uniform(0.3, 1.5, 2)
            names = [regime.name if i in places else _ORDINARY.name for i in range(count)]
            inputs = [
                sampling.sample(rng, _domain(op, i, sizes), shape, dtype, name, pool)
                for i, (shape, name) in enumerate(zip(sizes, names, strict=True))
            ]
            uses = {"sets_scale": regime is _ORDINARY, "second_order": regime.second_order}
            prepared = tuple(inputs) if is_bfloat16(dtype) else call.prepare(op, inputs)
            yield Case(prepared, regime.label, regime.kind, generated=True, **uses)


class _Shapes:
    """The input shapes that a signature allows, chosen to tell every axis from every other."""

    def __init__(self, op: UserFunction, signature: Signature) -> None:
        self._op, self._signature = op, signature
        cores = itertools.chain(*signature.inputs)
        self._names = list(dict.fromkeys(name for name in cores if isinstance(name, str)))
        self._unequal = dict(zip(self._names, itertools.cycle((4, 3, 5, 2, 6))))
        self._loops = settings_of(op).loops
        specs = [
            Spec(
                shape,
                np.int64
                if settings_of(op).domain(i).is_integer
                else _dtypes(op)[0].name.replace("bf", "f"),
            )
            for i, shape in enumerate(self._shapes(self._unequal, ()))
        ]
        self._batches = rows_have_one_size(op, specs)

    def for_values(self) -> list[list[Shape]]:
        """Shapes with enough elements for a rare value to turn up."""
        if self._loops or not self._batches:
            return [self._shapes(self._unequal, ())] * 2
        return [self._shapes(self._unequal, (6, 7) if self._signature.elementwise else (3,))]

    def all(self) -> Iterator[tuple[list[Shape], str, Kind]]:
        seen = []
        for shapes, label, kind in itertools.chain(self._cores(), self._leading_axes()):
            if shapes not in seen and self._fit(shapes):
                seen.append(shapes)
                yield shapes, label, kind

    def _cores(self) -> Iterator[tuple[list[Shape], str, Kind]]:
        names, unequal = self._names, self._unequal
        if self._signature.elementwise:
            if self._batches:
                yield self._shapes({}, (5,)), "1-D inputs", "ordinary"
            yield self._shapes({}, ()), "0-d inputs", "edge" if self._batches else "ordinary"
            return
        # A run that a budget cuts short sees only the first, and a power of two hides a tail block.
        odd = dict(zip(names, itertools.cycle((3, 5, 4, 6, 2))))
        label = ", ".join(f"{name} = {size}" for name, size in odd.items())
        yield self._shapes(odd, ()), label or "inputs without a batch", "ordinary"
        yield self._shapes(unequal, ()), "inputs without a batch", "ordinary"
        yield self._shapes(dict.fromkeys(names, 4), ()), "axes of equal size", "ordinary"
        for size in (1, 2, 8):
            if size ** max(map(len, self._signature.inputs), default=0) <= 512:
                yield self._shapes(dict.fromkeys(names, size), ()), f"axes of size {size}", "edge"
        operands = (*self._signature.inputs, *self._signature.outputs)
        for name in names:
            yield self._shapes(unequal | {name: 1}, ()), f"{name} = 1", "edge"
            long = {1: 261, 2: 35}.get(max(core.count(name) for core in operands), 9)
            yield self._shapes(unequal | {name: long}, ()), f"a long axis, {name} = {long}", "edge"
        optional = sorted(self._signature.optional)[:3]
        for count in range(1, len(optional) + 1):
            for missing in itertools.combinations(optional, count):
                sizes = {name: size for name, size in unequal.items() if name not in missing}
                label = f"inputs without {' and '.join(missing)}"
                yield self._shapes(sizes, ()), label, "ordinary"
                batches = [() if set(c) & set(missing) else (2,) for c in self._signature.inputs]
                if self._batches:
                    yield self._shapes(sizes, *batches), f"a batch of {label}", "ordinary"

    def _leading_axes(self) -> Iterator[tuple[list[Shape], str, Kind]]:
        if not self._batches:
            return
        unequal, count = self._unequal, len(self._signature.inputs)
        yield self._shapes(unequal, (2, 3)), "two leading axes", "ordinary"
        yield self._shapes(unequal, (0,)), "an empty batch", "edge"
        if not self._loops:  # otherwise the hooks never see a leading axis
            equal = dict.fromkeys(self._names, 3)
            elementwise = self._signature.elementwise
            square = (3, 3) if elementwise else (3,)
            yield self._shapes(equal, square), "a batch as long as the other axes", "ordinary"
            yield self._shapes(unequal, (1,)), "a batch of one", "edge"
            yield self._shapes(unequal, (2, 1, 3)), "three leading axes", "ordinary"
            yield self._shapes(unequal, (2, 0)), "an empty inner axis of a batch", "edge"
            yield self._shapes(unequal, (4099 if elementwise else 131,)), "a long batch", "edge"
        if count < 2:
            return
        for i in range(min(count, 4)):
            for own, rest in [((), (2,)), ((2,), ()), ((2, 1), (3,)), ((1, 3), (3, 3))]:
                leading = [own if j == i else rest for j in range(count)]
                if not self._loops or own == ():
                    yield self._shapes(unequal, *leading), "inputs that broadcast", "ordinary"

    def _shapes(self, sizes: dict[str, int], *leading: Shape) -> list[Shape]:
        """Core dimensions that `sizes` lacks are left out. One `leading` serves all inputs."""
        return [
            (*axes, *(sizes.get(d, d) for d in core if d in sizes or isinstance(d, int)))  # type: ignore[arg-type]
            for core, axes in zip(self._signature.inputs, itertools.cycle(leading))
        ]

    def _fit(self, shapes: list[Shape]) -> bool:
        try:
            settings_of(self._op).layout(self._op, tuple(shapes))
        except ShapeError:
            return False
        return True


def rows_have_one_size(op: UserFunction, specs: Sequence[Spec]) -> bool:
    """Outputs whose size depends on the data cannot be stacked into a batch."""
    signature = settings_of(op).signature
    assert signature is not None
    named = {d for core in signature.outputs for d in core if isinstance(d, str)}
    if named <= set(itertools.chain(*signature.inputs)):
        return True
    try:
        outputs = hooks.as_tuple(hooks.infer(op, specs))
    except Exception:  # the check of infer_outputs reports it
        return False
    return all(dims.is_static(spec.shape) for spec in outputs)


def _domain(op: UserFunction, index: int, shapes: Sequence[Shape]) -> domains.Domain:
    domain = settings_of(op).domain(index)
    if domain.dimension is None:
        return domain
    sizes = settings_of(op).layout(op, tuple(shapes)).sizes
    if domain.dimension not in sizes and domain.dimension not in settings_of(op).signature.optional:  # type: ignore[union-attr]
        raise DefinitionError(
            f"the domain of {settings_of(op).describe(index)} is {domain}, but the inputs of "
            f"signature {op.signature} have only the dimensions {list(sizes)}."
        )
    return domains.integers(0, sizes.get(domain.dimension, 1))


def _dtypes(op: UserFunction) -> list[np.dtype[Any]]:
    """The op's dtypes with the most precise first, since the others are judged against them."""
    dtypes = map(np.dtype, dict.fromkeys(settings_of(op).checks.dtypes))
    return sorted(
        dtypes, key=lambda dtype: (precision_of([np.empty(0, dtype)]).unit, dtype.kind == "c")
    )


def _cast(op: UserFunction, inputs: Sequence[Array], dtype: np.dtype[Any]) -> tuple[Array, ...]:
    """An example in a dtype. One that mixes real and complex inputs keeps that mixture."""
    real = np.empty(0, dtype).real.dtype
    has_complex = any(x.dtype.kind == "c" for x in inputs)
    verifies_complex = any(np.dtype(name).kind == "c" for name in settings_of(op).checks.dtypes)

    def cast(x: Array) -> Array:
        if not is_floating(x):
            return x
        if x.dtype.kind == "f":
            return x.astype(real if has_complex else dtype)
        if dtype.kind == "f" and verifies_complex:
            return np.real(x).astype(dtype)
        return x.astype(np.result_type(real, np.complex64))

    return tuple(map(cast, inputs))


def _turned(rng: sampling.Rng, x: Array) -> Array:
    """Real values hide a missing conjugate. Small phases keep zeros, and Hermitian matrices."""
    if x.dtype.kind != "c":
        return x
    phases = 0.2 * sampling.signed(rng, x.shape)
    if is_hermitian(x):
        phases = phases[..., :1] - phases[..., :1].mT  # a unitary similarity keeps the spectrum
    return np.asarray(x * np.exp(1j * phases), x.dtype)


def _same_inputs(a: Case, b: Case) -> bool:
    return len(a.inputs) == len(b.inputs) and all(map(same_bits, a.inputs, b.inputs))
