"""PyTorch and JAX ops that are right in ways that mislead a checker, with their arguments."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from tests.checks.frameworks import kernels as k
from tests.checks.frameworks.faulty import affine_inputs, causal, jax_norm, norm_inputs, qkv, sine
from tests.checks.frameworks.kernels import BF16, F16, F32, F64, normal, randn


def only(dtype, f):
    """PyTorch's own steps, each rounded to the one dtype that is taken."""

    def restricted(*args):
        assert args[0].dtype == dtype
        return f(*args)

    return restricted


def in_place():
    def forward(ctx, x):
        ctx.mark_dirty(x)
        ctx.save_for_backward(x.exp_())
        return x

    return k.function(forward, lambda ctx, g: g * ctx.saved_tensors[0], once=False)


def with_statistics():
    def forward(ctx, x):
        top = x.amax(-1)
        ctx.mark_non_differentiable(top)
        return 2 * x, top, x.argmax(-1)

    return k.function(forward, lambda ctx, g, *_: 2 * g)


def single_use():
    def forward(ctx, x):
        ctx.slope = x.cos()
        return x.sin()

    def backward(ctx, g):
        if not hasattr(ctx, "slope"):
            raise RuntimeError("backward can run only once")
        return vars(ctx).pop("slope").mul_(g)

    return k.function(forward, backward)


def contiguous(x):
    if not x.is_contiguous():
        raise ValueError("expected a contiguous tensor")
    return x


def atomically(terms):
    """Rows are added in another order each time."""
    return terms[np.random.default_rng().permutation(len(terms))].cumsum(0)[-1]


@dataclasses.dataclass
class Batch:
    x: torch.Tensor
    scale: float


def nested(batch, params, mode):
    y = batch.scale * torch.tanh(batch.x @ params["w"][0] + params["b"])
    return {"y": y, "more": (y.sum(), mode, None)}


@torch.library.custom_op("customops_tests::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return x**3


cube.register_autograd(
    lambda ctx, g: 3 * g * ctx.saved_tensors[0] ** 2,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def seeded(make):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return make()


def network():
    layers = [nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 4)]
    return nn.Sequential(*layers)


def by_numpy(f):
    return lambda *xs: torch.from_numpy(f(*(x.detach().numpy() for x in xs)))


def jax_dropout(params, key):
    y = jnp.tanh(params["x"] @ params["w"])
    return y * jax.random.bernoulli(key, 0.8, y.shape) / 0.8


def by_callback(f):
    return lambda x: jax.pure_callback(f, x, x)


AWKWARD = {
    **{
        f"silu in {d}": lambda d=d: (k.silu(d), randn(8, 32, dtype=d))
        for d in (BF16, F16, F32, F64)
    },
    **{f"norm in {d}": lambda d=d: (k.layer_norm(d), *affine_inputs(d)) for d in (BF16, F16, F32)},
    **{f"attention in {d}": lambda d=d: (k.attention(d), *qkv(d)) for d in (BF16, F16)},
    **{
        f"loss in {d}": lambda d=d: (k.cross_entropy(d), randn(16, 10, dtype=d), k.labels(16, 10))
        for d in (BF16, F32)
    },
    "softmax in bfloat16": lambda: (k.softmax(BF16), randn(8, 32, dtype=BF16, scale=3.0)),
    "a loss over many classes": lambda: (
        k.cross_entropy(BF16),
        randn(4, 1000, dtype=BF16),
        k.labels(4, 1000),
    ),
    "a causal mask": lambda: (k.softmax(BF16), causal(BF16)),
    "a long norm": lambda: (k.rms_norm(BF16), *norm_inputs(BF16, 4, 2048)),
    "many rows": lambda: (k.rms_norm(BF16), *norm_inputs(BF16, 1024, 16)),
    "every step in bfloat16": lambda: (only(BF16, k.plain_rms_norm), *norm_inputs(BF16)),
    "every step in bfloat16, any dtype taken": lambda: (k.rms_norm(None), *norm_inputs(BF16)),
    "relu after a product": lambda: (
        only(BF16, lambda x, w: (x @ w).relu()),
        randn(16, 32, dtype=BF16),
        randn(32, 8, dtype=BF16),
    ),
    "clamp": lambda: (only(BF16, lambda x: x.clamp(-1, 1)), randn(8, 32, dtype=BF16)),
    "maximum with ties": lambda: (only(BF16, lambda x: x.amax(-1)), randn(16, 256, dtype=BF16)),
    "jumps": lambda: (only(BF16, lambda x: x - x.floor()), randn(16, 256, dtype=BF16, scale=2.0)),
    "gating by the top two": lambda: (
        only(BF16, lambda x: x.topk(2).values.softmax(-1)),
        randn(64, 8, dtype=BF16),
    ),
    "logarithm": lambda: (
        only(BF16, lambda x: x.log().sum(-1)),
        randn(8, 16, dtype=BF16).detach().abs(),
    ),
    "saturated tanh": lambda: (only(BF16, torch.tanh), randn(8, 32, dtype=BF16, scale=4.0)),
    "an offset": lambda: (only(F32, torch.sin), randn(8, 32, shift=300.0)),
    "a gradient that cancels to zero": lambda: (
        only(BF16, lambda x, b: (x + b).softmax(-1)),
        randn(8, 32, dtype=BF16),
        randn(8, 1, dtype=BF16),
    ),
    "an unused input": lambda: (
        only(BF16, lambda x, y: x.sin()),
        randn(8, dtype=BF16),
        randn(4, dtype=BF16),
    ),
    "TF32": lambda: (k.matmul(F32, k.tf32), randn(16, 32), randn(32, 8)),
    "bfloat16 inside float32": lambda: (
        lambda a, b: (a.bfloat16() @ b.bfloat16()).float(),
        randn(16, 32),
        randn(32, 8),
    ),
    "a constant of seven digits": lambda: (
        k.saving(torch.erf, lambda g, x: 1.128379 * g * (-x * x).exp()),
        randn(8, 32),
    ),
    "backward in float32": lambda: (
        sine(lambda g, x: (g.float() * x.float().cos()).double()),
        randn(8, 32, dtype=F64),
    ),
    "float64 read as float32": lambda: (
        k.saving(
            lambda x: x.contiguous().view(F32)[:, :32].sin().to(x.dtype), lambda g, x: g * x.cos()
        ),
        randn(8, 32),
    ),
    "atomic additions": lambda: (k.rms_norm(F32, total=atomically), *norm_inputs(F32, 256, 16)),
    "mark_dirty": lambda: (in_place(), randn(4, 8)),
    "PyTorch's own writes": lambda: (
        lambda x, count: x.relu_() * count.add_(1),
        randn(4, 8),
        torch.ones((), dtype=torch.long),
    ),
    "outputs without a gradient": lambda: (with_statistics(), randn(4, 8)),
    "second backward refused": lambda: (single_use(), randn(4, 8)),
    "layouts refused": lambda: (
        k.saving(lambda x: contiguous(x).sin(), lambda g, x: contiguous(g) * x.cos()),
        randn(4, 8),
    ),
    "only the given layout taken": lambda: (lambda x: contiguous(x.T).sin(), randn(4, 8).T),
    "as_strided": lambda: (lambda x: x.as_strided((3, 4), (2, 1)), randn(8)),
    "NumPy inside, not declared": lambda: (
        k.saving(by_numpy(np.sin), by_numpy(lambda g, x: g * np.cos(x)), once=False),
        randn(4, 8),
    ),
    "dropout": lambda: (lambda x: functional.dropout(x, 0.3), randn(8, 32, dtype=BF16)),
    "a mask from rand_like": lambda: (lambda x: x * (torch.rand_like(x) > 0.5), randn(8, 32)),
    "nested": lambda: (
        nested,
        Batch(randn(3, 4), 0.5),
        {"w": [randn(4, 2)], "b": randn(2)},
        "train",
    ),
    "torch.library": lambda: (cube, randn(4, 8)),
    "a network": lambda: (seeded(network), randn(12, 8)),
    "a network in bfloat16": lambda: (seeded(network).to(BF16), randn(12, 8, dtype=BF16)),
    "an LSTM": lambda: (seeded(lambda: nn.LSTM(3, 4)), randn(5, 2, 3)),
    "a reentrant checkpoint": lambda: (
        lambda x: checkpoint(torch.sin, x, use_reentrant=True),
        randn(4, 8),
    ),
    "cholesky": lambda: (torch.linalg.cholesky, torch.eye(4) + 0.2),
    "complex": lambda: (lambda z: z * z.abs(), torch.complex(randn(8), randn(8, seed=1)).detach()),
    **{
        f"JAX, norm in {d}": lambda d=d: (
            jax_norm(d),
            normal(8, 32, dtype=d),
            normal(32, dtype=d, seed=1),
        )
        for d in ("bfloat16", "float32")
    },
    "JAX, custom_jvp": lambda: (k.custom_jvp(jnp.sin, jnp.cos), normal(8, 32, dtype="float16")),
    "JAX, dropout": lambda: (
        jax_dropout,
        {"x": normal(8, 32), "w": normal(32, 4) / 6},
        jax.random.key(0),
    ),
    "JAX, a callback": lambda: (
        k.custom_vjp(by_callback(np.sin), lambda g, x: (g * by_callback(np.cos)(x),)),
        normal(8, 32),
    ),
    "JAX, statistics beside the result": lambda: (
        lambda x: (jnp.sin(x), jax.lax.stop_gradient(x.max())),
        normal(8, 32),
    ),
    "JAX, complex": lambda: (lambda z: z * abs(z), normal(8) + 1j * normal(8, seed=1)),
}
