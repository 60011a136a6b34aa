"""Write an op, use its gradient, watch it be checked, and watch a broken one be caught."""

import numpy as np
from rich.console import Console

import customops as co


@co.register("demo.softplus")
class Softplus(co.UserFunction):
    """log(1 + exp(beta x)) / beta, whose slope is 1 - exp(-beta y)."""

    beta: float = 1.0
    signature = "()->()"

    def forward(self, ctx: co.Context, x: co.Array) -> co.Array:
        return np.logaddexp(0, self.beta * x) / self.beta

    def backward(self, ctx: co.Context, g: co.Array) -> co.Array:
        (y,) = ctx.outputs
        return -g * np.expm1(-self.beta * y)


@co.register("demo.broken_softplus")
class BrokenSoftplus(Softplus):
    """The same op with a slip in the chain rule: beta is divided out once too often."""

    beta: float = 2.0

    def backward(self, ctx: co.Context, g: co.Array) -> co.Array:
        return super().backward(ctx, g) / self.beta


def main() -> None:
    console = Console(highlight=False, markup=False, soft_wrap=True)
    op = co.create("demo.softplus", beta=2.0)
    x = np.array([-1.0, 0.0, 1.0])

    console.rule("1. An op with a hand-written gradient, in plain NumPy")
    console.print("op(x)    =", op(x))
    console.print("gradient =", co.grad(lambda x: np.sum(op(x)))(x))

    console.rule("2. Checked against JAX and finite differences")
    console.print(co.verify(op))

    console.rule("3. A broken gradient is caught, and its fault is named")
    report = co.check("demo.broken_softplus")
    console.print(report)
    assert report.status == "failed" and report.findings[0].cause == "scale"


if __name__ == "__main__":
    main()
