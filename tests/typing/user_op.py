"""A user's module, for type checkers. Exactly the lines marked `wrong` must be reported."""

import functools
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from typing_extensions import override

import customops as co

Floats = NDArray[np.float64]


@co.register("typing.scale")
class Scale(co.UserFunction):
    size: int
    factor: float = 1.0
    keeps = ("inputs",)
    vectorized = True
    checks = co.Checks(domain={"weight": co.domains.positive}, order=2)

    @property
    def signature(self) -> str:
        return f"({self.size}),()->({self.size})"

    @functools.cached_property
    def doubled(self) -> float:
        return 2 * self.factor

    def __post_init__(self) -> None:
        self.factor = abs(self.factor)

    def infer_outputs(self, x: co.Spec, weight: co.Spec) -> co.Spec:
        return x

    def forward(self, ctx: co.Context, x: Floats, weight: Floats) -> Floats:
        return x * weight

    @override
    def backward(self, ctx: co.Context, g: Floats) -> tuple[Floats, None]:
        return g, None

    def jvp(self, ctx: co.Context, dx: Floats, dweight: Floats) -> Floats:
        return dx

    def reference(self, x: Any, weight: Any) -> Any:
        return x * weight

    def examples(self, rng: np.random.Generator) -> Iterator[tuple[Floats, Floats]]:
        yield rng.normal(size=self.size), np.ones(())

    @classmethod
    def deserialize(cls, state: dict[str, Any], version: int) -> Self:
        return cls(**state)

    @classmethod
    def variants(cls) -> Iterator[Self]:
        yield cls(3)


op = Scale(3, factor=2.0)
gradient = co.grad(lambda x: np.sum(op(x, 1.0)), argnums=0)(np.ones(3))
status: str = co.check(op).status
product = co.ops.user_matmul(np.ones(3), np.ones(3))

Scale()  # wrong
Scale(3, factor="large")  # wrong
Scale(3, beta=1.0)  # wrong
print(op.facto)  # wrong
co.grad(np.sin, argnums="first")  # wrong
print(co.gradient)  # wrong


class Misspelt(Scale):
    @override
    def backwards(self) -> None: ...  # wrong


def loss(x: Floats, scale: float = 1.0) -> float:
    return float(scale * x.sum())


co.grad(loss)(np.ones(3), scale=2.0)
value: float = co.checkpoint(loss)(np.ones(3)) + co.jit(loss)(np.ones(3))
co.grad(loss)(np.ones(3), scal=2.0)  # wrong
co.value_and_grad(loss)()  # wrong
co.jacobian(loss)(np.ones(3), "large")  # wrong
co.hessian(loss)(np.ones(3), 1.0, 2.0)  # wrong
text: str = co.checkpoint(loss)(np.ones(3))  # wrong
