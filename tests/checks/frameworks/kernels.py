"""Small PyTorch and JAX ops with hand-written rules, each right unless it is told to slip.

A `kernel` takes one dtype alone, computes in float32 and rounds once, as GPU kernels do.
"""

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch.autograd.function import once_differentiable

F16, BF16, F32, F64 = torch.float16, torch.bfloat16, torch.float32, torch.float64


def randn(*shape, dtype=F32, seed=0, scale=1.0, shift=0.0, grad=True):
    generator = torch.Generator().manual_seed(seed + len(shape) + sum(shape))
    return (torch.randn(shape, generator=generator) * scale + shift).to(dtype).requires_grad_(grad)


def labels(count, classes):
    return torch.arange(count) * 7 % classes


def function(forward, backward, once=True, **others):
    """An autograd.Function from `forward(ctx, *args)` and `backward(ctx, *grad_outputs)`."""
    hooks = {"forward": forward, "backward": once_differentiable(backward) if once else backward}
    body = {name: staticmethod(hook) for name, hook in (hooks | others).items()}
    return type("Kernel", (torch.autograd.Function,), body).apply


def kernel(f, vjp, only=None):
    """From `f(*inputs)` and `vjp(*grad_outputs, *inputs)`. With `only`, it refuses other dtypes."""

    def inside(xs):
        return [
            x.float() if only and torch.is_tensor(x) and x.is_floating_point() else x for x in xs
        ]

    def rounded(ys, dtype):
        ys = ys if isinstance(ys, tuple) else (ys,)
        return tuple(y if y is None else y.to(dtype) for y in ys)

    def forward(ctx, *args):
        if only and args[0].dtype != only:
            raise TypeError(f"expected {only}")
        ctx.save_for_backward(*args)
        ys = rounded(f(*inside(args)), args[0].dtype)
        return ys[0] if len(ys) == 1 else ys

    def backward(ctx, *gs):
        return rounded(vjp(*inside(gs), *inside(ctx.saved_tensors)), gs[0].dtype)

    return function(forward, backward)


def silu_slope(x):
    s = torch.sigmoid(x)
    return s * (1 + x * (1 - s))


def silu(only, slip=lambda dx, x: dx):
    return kernel(lambda x: x * torch.sigmoid(x), lambda g, x: slip(g * silu_slope(x), x), only)


def rms_norm(only, dx_by=1.0, dw_by=1.0, projection=1.0, total=lambda terms: terms.sum(0)):
    def vjp(g, x, w):
        r = torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6)
        h, gw = x * r, g * w
        dx = r * (gw - projection * h * (gw * h).mean(-1, keepdim=True))
        return dx_by * dx, dw_by * total((g * h).reshape(-1, x.shape[-1]))

    return kernel(plain_rms_norm, vjp, only)


def plain_rms_norm(x, w):
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6) * w


def layer_norm(only, mean=1.0):
    def normal(x):
        r = torch.rsqrt(x.var(-1, unbiased=False, keepdim=True) + 1e-5)
        return (x - x.mean(-1, keepdim=True)) * r, r

    def vjp(g, x, w, b):
        (h, r), gw = normal(x), g * w
        dx = gw - mean * gw.mean(-1, keepdim=True) - h * (gw * h).mean(-1, keepdim=True)
        return r * dx, (g * h).sum(0), g.sum(0)

    return kernel(lambda x, w, b: normal(x)[0] * w + b, vjp, only)


def softmax(only, by=1.0):
    def vjp(g, x):
        y = x.softmax(-1)
        return by * y * (g - (g * y).sum(-1, keepdim=True))

    return kernel(lambda x: x.softmax(-1), vjp, only)


def cross_entropy(only, by=1.0, uses_cotangent=True):
    def vjp(g, x, t):
        dx = (x.softmax(-1) - torch.nn.functional.one_hot(t, x.shape[-1])) / len(x)
        return by * dx * (g if uses_cotangent else 1), None

    return kernel(torch.nn.functional.cross_entropy, vjp, only)


def attention(only, dk_by=1.0, uses_lse=True):
    """With the log of the softmax's denominator as a second output."""

    def scores(q, k):
        return q @ k.mT / q.shape[-1] ** 0.5

    def vjp(g, g_lse, q, k, v):
        p, dp = scores(q, k).softmax(-1), g @ v.mT
        ds = p * (dp - (dp * p).sum(-1, keepdim=True) + uses_lse * g_lse[..., None])
        ds = ds / q.shape[-1] ** 0.5
        return ds @ k, dk_by * ds.mT @ q, p.mT @ g

    return kernel(
        lambda q, k, v: (scores(q, k).softmax(-1) @ v, scores(q, k).logsumexp(-1)), vjp, only
    )


def tf32(x):
    """Truncated to ten bits, as a tensor core reads it."""
    return (x.contiguous().view(torch.int32) & -8192).view(F32)


def matmul(only, inside=lambda x: x, db=lambda g, a: a.mT @ g):
    def vjp(g, a, b):
        return inside(g) @ inside(b).mT, db(inside(g), inside(a))

    return kernel(lambda a, b: inside(a) @ inside(b), vjp, only)


def one_by_one(dtype):
    """A sum over rows that is rounded after each."""

    def total(terms):
        result = torch.zeros_like(terms[0], dtype=dtype)
        for row in terms.to(dtype):
            result += row
        return result

    return total


def raw(x):
    """What a kernel reads if it takes the pointer and assumes that the tensor is contiguous."""
    return x.as_strided(x.shape, torch.empty(x.shape).stride())


def stored(target, values):
    """A store that leaves the version counter alone, as a kernel's does."""
    target.data.copy_(values)
    return target


def saving(f, backward, once=True, **others):
    """`backward(g, *inputs)` gets the very tensors that forward got."""

    def forward(ctx, *args):
        ctx.save_for_backward(*args)
        ctx.save_for_forward(*args)
        return f(*args)

    return function(forward, lambda ctx, g: backward(g, *ctx.saved_tensors), once, **others)


def normal(*shape, dtype="float32", seed=0):
    return jnp.asarray(np.random.default_rng(seed).normal(size=shape), dtype)


def custom_vjp(f, vjp, only=None, fwd=None):
    def inside(xs):
        if only and xs[0].dtype != only:
            raise TypeError(f"expected {only}")
        return [x.astype("float32") if only else x for x in xs]

    def value(*xs):
        return f(*inside(xs)).astype(xs[0].dtype)

    op = jax.custom_vjp(value)
    op.defvjp(
        lambda *xs: ((fwd or value)(*xs), xs),
        lambda xs, g: tuple(d.astype(g.dtype) for d in vjp(*inside([g, *xs]))),
    )
    return op


def custom_jvp(f, slope):
    op = jax.custom_jvp(f)
    op.defjvp(lambda xs, ts: (op(*xs), slope(*xs) * ts[0]))
    return op
