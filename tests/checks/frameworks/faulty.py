"""PyTorch and JAX ops with one fault each: the cause, and what gives the op and its arguments."""

import jax
import jax.numpy as jnp
import torch

from tests.checks.frameworks import kernels as k
from tests.checks.frameworks.kernels import BF16, F16, F32, F64, normal, randn


def norm_inputs(dtype, rows=16, n=64):
    return randn(rows, n, dtype=dtype), randn(n, dtype=dtype, scale=0.3, shift=1.0)


def affine_inputs(dtype, rows=16, n=64):
    return *norm_inputs(dtype, rows, n), torch.zeros(n, dtype=dtype, requires_grad=True)


def qkv(dtype):
    return [randn(2, 12, 16, dtype=dtype, seed=seed) for seed in range(3)]


def causal(dtype):
    future = torch.ones(6, 6, dtype=torch.bool).triu(1)
    return randn(6, 6, dtype=dtype, grad=False).masked_fill(future, -torch.inf)


def without_tail(dx, x):
    dx = dx.clone(memory_format=torch.contiguous_format)
    dx.view(-1)[dx.numel() // 128 * 128 :] = 0
    return dx


def on_the_class():
    kept = {}

    def forward(ctx, x):
        kept["x"] = x.clone()
        return x * x

    return k.function(forward, lambda ctx, g: 2 * g * kept["x"])


def reused_buffer():
    buffer = torch.empty(4, 8)
    return k.saving(lambda x: torch.sin(x, out=buffer).detach(), lambda g, x: g * x.cos())


def using_up_what_it_saved():
    def forward(ctx, x):
        ctx.slope = x.cos()
        return x.sin()

    return k.function(forward, lambda ctx, g: ctx.slope.mul_(g).clone())


def redrawn_dropout():
    def mask(x):
        return (torch.rand(x.shape) > 0.25).to(x.dtype) / 0.75

    return k.saving(lambda x: x * mask(x), lambda g, x: g * mask(x))


def weight_needs_input():
    def forward(ctx, x, w):
        ctx.save_for_backward(x, w)
        return x * w

    def backward(ctx, g):
        x, w = ctx.saved_tensors
        return (g * w, (g * x).sum(0)) if ctx.needs_input_grad[0] else (None, None)

    return k.function(forward, backward)


def constant_to_autograd():
    def forward(ctx, x):
        ctx.save_for_backward(x.cos())
        return x.sin()

    return k.function(forward, lambda ctx, g: g * ctx.saved_tensors[0], once=False)


class HalvedBias(torch.nn.Linear):
    def forward(self, x):
        bias = k.saving(torch.clone, lambda g, b: g / 2)(self.bias)
        return torch.nn.functional.linear(x, self.weight, bias)


@torch.library.custom_op("customops_tests::wrong_cube", mutates_args=())
def wrong_cube(x: torch.Tensor) -> torch.Tensor:
    return x**3


wrong_cube.register_autograd(
    lambda ctx, g: 2 * g * ctx.saved_tensors[0] ** 2,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def sine(backward, **options):
    return k.saving(torch.sin, backward, **options)


def jax_norm(only, by=1.0):
    def unit(x):
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)

    def vjp(g, x, w):
        return jax.vjp(unit, x)[1](g * w)[0], by * (g * unit(x)).sum(0)

    return k.custom_vjp(lambda x, w: unit(x) * w, vjp, only)


FAULTY = {
    "3% in bfloat16": (
        "scale",
        lambda: (k.silu(BF16, lambda d, x: 1.03 * d), randn(8, 32, dtype=BF16)),
    ),
    "3% of a weight's gradient in bfloat16": (
        "scale",
        lambda: (k.rms_norm(BF16, dw_by=0.97), *norm_inputs(BF16)),
    ),
    "3% of a softmax in bfloat16": (
        "scale",
        lambda: (k.softmax(BF16, 1.03), randn(8, 32, dtype=BF16)),
    ),
    "3% of a loss in bfloat16": (
        "scale",
        lambda: (k.cross_entropy(BF16, 0.97), randn(16, 10, dtype=BF16), k.labels(16, 10)),
    ),
    "3% of a loss over many classes": (
        "scale",
        lambda: (k.cross_entropy(BF16, 1.03), randn(8, 4096, dtype=BF16), k.labels(8, 4096)),
    ),
    "3% under a causal mask": ("scale", lambda: (k.softmax(BF16, 1.03), causal(BF16))),
    "3% of the keys in float16": ("scale", lambda: (k.attention(F16, 1.03), *qkv(F16))),
    "3% in bfloat16, any dtype taken": (
        "scale",
        lambda: (k.rms_norm(None, dx_by=1.03), *norm_inputs(BF16)),
    ),
    "3% on the bfloat16 path alone": (
        "scale",
        lambda: (
            sine(lambda g, x: g * x.cos() * (1.03 if x.dtype == BF16 else 1)),
            randn(8, 32, dtype=BF16),
        ),
    ),
    "0.1% in float32": ("scale", lambda: (k.silu(F32, lambda d, x: 1.001 * d), randn(8, 32))),
    "0.1% of a norm in float32": (
        "scale",
        lambda: (k.rms_norm(F32, dx_by=0.999), *norm_inputs(F32)),
    ),
    "0.1% of a loss in float32": (
        "scale",
        lambda: (k.cross_entropy(F32, 1.001), randn(16, 10), k.labels(16, 10)),
    ),
    "0.1% on the float32 path alone": (
        "scale",
        lambda: (sine(lambda g, x: g * x.cos() * (1.001 if x.dtype == F32 else 1)), randn(8, 32)),
    ),
    "0.1% with float32 inside float64": (
        "scale",
        lambda: (k.silu(F64, lambda d, x: 1.001 * d), randn(8, 32, dtype=F64)),
    ),
    "3% under TF32": (
        "scale",
        lambda: (k.matmul(F32, k.tf32, lambda g, a: 1.03 * a.mT @ g), randn(16, 32), randn(32, 8)),
    ),
    "sign in bfloat16": ("sign", lambda: (k.silu(BF16, lambda d, x: -d), randn(8, 32, dtype=BF16))),
    "transposed in bfloat16": (
        "transpose",
        lambda: (
            k.matmul(BF16, db=lambda g, a: g.mT @ a),
            randn(6, 6, dtype=BF16),
            randn(6, 6, dtype=BF16, seed=1),
        ),
    ),
    "swapped in float16": (
        "swapped",
        lambda: (
            k.kernel(torch.mul, lambda g, a, b: (g * a, g * b), F16),
            randn(4, 8, dtype=F16),
            randn(4, 8, dtype=F16, seed=1),
        ),
    ),
    "no projection in a long norm": (
        "mismatch",
        lambda: (k.rms_norm(BF16, projection=0), *norm_inputs(BF16, 4, 2048)),
    ),
    "no mean in a long norm": (
        "mismatch",
        lambda: (k.layer_norm(BF16, mean=0), *affine_inputs(BF16, 4, 2048)),
    ),
    "tail block dropped": (
        "zero",
        lambda: (k.silu(BF16, without_tail), randn(5, 1025, dtype=BF16)),
    ),
    "wrong for negative inputs": (
        "mismatch",
        lambda: (
            k.silu(BF16, lambda d, x: torch.where(x < -1, 2 * d, d)),
            randn(8, 32, dtype=BF16),
        ),
    ),
    "clamp's mask forgotten": (
        "mismatch",
        lambda: (
            k.kernel(lambda x: x.clamp(-2, 2), lambda g, x: g, BF16),
            randn(8, 32, dtype=BF16),
        ),
    ),
    "NaN at zero": (
        "non_finite",
        lambda: (
            k.kernel(lambda x: x * x, lambda g, x: 2 * g * x * x / x, BF16),
            torch.tensor([0, 1, -2, 0.5], dtype=BF16),
        ),
    ),
    "second output ignored": (
        "ignores_cotangent",
        lambda: (k.attention(F16, uses_lse=False), *qkv(F16)),
    ),
    "grad_output ignored": (
        "ignores_cotangent",
        lambda: (
            k.cross_entropy(BF16, uses_cotangent=False),
            randn(16, 10, dtype=BF16),
            k.labels(16, 10),
        ),
    ),
    "grad_output clipped": (
        "not_linear",
        lambda: (
            k.kernel(torch.sin, lambda g, x: g.clamp(-5, 5) * x.cos(), BF16),
            randn(8, 32, dtype=BF16),
        ),
    ),
    "gradient missing": (
        "zero",
        lambda: (
            k.kernel(torch.mul, lambda g, a, b: (g * b, None), BF16),
            randn(4, 8, dtype=BF16),
            randn(4, 8, dtype=BF16, seed=1),
        ),
    ),
    "result detached": ("zero", lambda: (lambda x: x.detach().sin(), randn(4, 8))),
    "weight's gradient needs the input's": (
        "zero",
        lambda: (weight_needs_input(), *norm_inputs(F32)),
    ),
    "strides of grad_output ignored": (
        "memory_layout",
        lambda: (sine(lambda g, x: k.raw(g) * x.cos()), randn(4, 8, dtype=BF16)),
    ),
    "strides of the input ignored": (
        "memory_layout",
        lambda: (
            k.saving(lambda x: k.raw(x).sin(), lambda g, x: g * k.raw(x).cos()),
            randn(4, 8, dtype=BF16),
        ),
    ),
    "stride 0 ignored": (
        "memory_layout",
        lambda: (sine(lambda g, x: (g if all(g.stride()) else k.raw(g)) * x.cos()), randn(32)),
    ),
    "row stride ignored": (
        "memory_layout",
        lambda: (
            k.saving(lambda x: (k.raw(x) if x.stride(-1) == 1 else x) * 2, lambda g, x: 2 * g),
            randn(4, 8),
        ),
    ),
    "grad_output overwritten": (
        "mutation",
        lambda: (sine(lambda g, x: k.stored(g, g * x.cos())), randn(4, 8)),
    ),
    "input overwritten by forward": (
        "mutation",
        lambda: (k.saving(lambda x: k.stored(x, 2 * x).clone(), lambda g, x: 2 * g), randn(4, 8)),
    ),
    "input overwritten by backward": (
        "mutation",
        lambda: (sine(lambda g, x: k.stored(x, g * x.cos()).clone()), randn(4, 8)),
    ),
    "labels overwritten": (
        "mutation",
        lambda: (
            k.saving(lambda x, t: x * t.clamp_(max=2), lambda g, x, t: (g * t, None)),
            randn(8),
            torch.arange(8),
        ),
    ),
    "second backward differs": (
        "mutation",
        lambda: (using_up_what_it_saved(), randn(4, 8, dtype=BF16)),
    ),
    "state kept between calls": ("shared_state", lambda: (on_the_class(), randn(4, 8, dtype=BF16))),
    "output buffer reused": ("shared_state", lambda: (reused_buffer(), randn(4, 8))),
    "dropout mask drawn again": ("mismatch", lambda: (redrawn_dropout(), randn(8, 32, dtype=BF16))),
    "summed in bfloat16": (
        "dtype",
        lambda: (k.rms_norm(BF16, total=k.one_by_one(BF16)), *norm_inputs(BF16, 512, 16)),
    ),
    "summed in float16": (
        "dtype",
        lambda: (k.rms_norm(F16, total=k.one_by_one(F16)), *norm_inputs(F16, 1024, 8)),
    ),
    "a bias summed in bfloat16": (
        "dtype",
        lambda: (
            k.kernel(torch.add, lambda g, x, b: (g, k.one_by_one(BF16)(g)), BF16),
            randn(512, 4, dtype=BF16),
            randn(4, dtype=BF16),
        ),
    ),
    "forward summed in bfloat16": (
        "dtype",
        lambda: (
            k.saving(lambda x: k.one_by_one(x.dtype)(x), lambda g, x: g.expand_as(x)),
            randn(1024, 2, dtype=BF16, shift=1.0),
        ),
    ),
    "forward mode": (
        "scale",
        lambda: (
            sine(lambda g, x: g * x.cos(), jvp=lambda ctx, t: 2 * t * ctx.saved_tensors[0].cos()),
            randn(4, 8),
        ),
    ),
    "double backward": ("zero", lambda: (constant_to_autograd(), randn(4, 8))),
    "a module's bias": ("scale", lambda: (HalvedBias(8, 4), randn(3, 8))),
    "torch.library": ("scale", lambda: (wrong_cube, randn(4, 8))),
    "JAX, 3% in bfloat16": (
        "scale",
        lambda: (
            jax_norm("bfloat16", 1.03),
            normal(8, 32, dtype="bfloat16"),
            normal(32, dtype="bfloat16", seed=1),
        ),
    ),
    "JAX, 0.1% in float32": (
        "scale",
        lambda: (jax_norm("float32", 1.001), normal(8, 32), normal(32, seed=1)),
    ),
    "JAX, custom_jvp": ("sign", lambda: (k.custom_jvp(jnp.cos, jnp.sin), normal(8, 32))),
    "JAX, the forward rule differs": (
        "value",
        lambda: (
            k.custom_vjp(jnp.sin, lambda g, x: (g * jnp.cos(x),), fwd=lambda x: jnp.sin(x) + 0.1),
            normal(8, 32),
        ),
    ),
    "JAX, second derivative stopped": (
        "zero",
        lambda: (k.custom_jvp(jnp.sin, lambda x: jax.lax.stop_gradient(jnp.cos(x))), normal(8, 32)),
    ),
    "JAX, NaN through where": (
        "non_finite",
        lambda: (lambda x: jnp.where(x > 0, jnp.sqrt(x), 0), normal(8, 32)),
    ),
}
