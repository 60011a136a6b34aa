"""Three layers of a language model: as NumPy ops, and as PyTorch and JAX users write them."""

from __future__ import annotations

import numpy as np

import customops as co

EPS = 1e-6


class RmsNorm(co.UserFunction):
    signature = "(n),(n)->(n)"
    vectorized = True
    keeps = ("inputs",)

    def forward(self, ctx, x, weight):
        ctx.state = 1 / np.sqrt(np.mean(x * x, -1, keepdims=True) + EPS)
        return x * ctx.state * weight

    def backward(self, ctx, g):
        (x, weight), scale = ctx.inputs, ctx.state
        z, h = x * scale, g * weight
        return scale * (h - z * np.mean(h * z, -1, keepdims=True)), g * z


class SwiGlu(co.UserFunction):
    signature = "(),()->()"
    keeps = ("inputs",)

    def forward(self, ctx, gate, up):
        return gate / (1 + np.exp(-gate)) * up

    def backward(self, ctx, g):
        gate, up = ctx.inputs
        s = 1 / (1 + np.exp(-gate))
        silu = gate * s
        return g * up * (s + silu * (1 - s)), g * silu


class CrossEntropy(co.UserFunction):
    signature = "(c),()->()"
    vectorized = True
    keeps = ("inputs",)
    checks = co.Checks(domain={"label": co.domains.integers(0, 1)})

    def forward(self, ctx, logits, label):
        top = logits.max(-1, keepdims=True)
        ctx.state = top + np.log(np.exp(logits - top).sum(-1, keepdims=True))
        return (ctx.state - np.take_along_axis(logits, label[..., None], -1))[..., 0]

    def backward(self, ctx, g):
        logits, label = ctx.inputs
        hot = label[..., None] == np.arange(logits.shape[-1])
        return g[..., None] * (np.exp(logits - ctx.state) - hot), None


OPS = {"RMSNorm": RmsNorm(), "SwiGLU": SwiGlu(), "cross entropy": CrossEntropy()}


def arguments(name: str, rows: int, width: int) -> tuple[list[np.ndarray], np.ndarray]:
    """A layer's inputs, and a cotangent."""
    rng = np.random.default_rng(0)
    x, other, g = rng.standard_normal((3, rows, width), np.float32)
    if name == "cross entropy":
        return [x, rng.integers(width, size=rows)], g[:, 0].copy()
    return [x, other[0].copy() if name == "RMSNorm" else other], g


def in_pytorch(name: str):
    """The layer from PyTorch's own functions. Like ours, it computes in float32."""
    import torch
    from torch.nn import functional

    def rms_norm(x, weight):
        z = x.float()
        return (z * torch.rsqrt((z * z).mean(-1, keepdim=True) + EPS) * weight).to(x.dtype)

    def swiglu(gate, up):
        return functional.silu(gate) * up

    def cross_entropy(logits, label):
        return functional.cross_entropy(logits, label, reduction="none")

    return {"RMSNorm": rms_norm, "SwiGLU": swiglu, "cross entropy": cross_entropy}[name]


def in_jax(name: str):
    import jax
    import jax.numpy as jnp

    def rms_norm(x, weight):
        z = x.astype(np.float32)
        return (z * jax.lax.rsqrt((z * z).mean(-1, keepdims=True) + EPS) * weight).astype(x.dtype)

    def swiglu(gate, up):
        return (jax.nn.silu(gate.astype(np.float32)) * up).astype(gate.dtype)

    def cross_entropy(logits, label):
        z = logits.astype(np.float32)
        chosen = jnp.take_along_axis(z, label[:, None], -1)[:, 0]
        return (jax.nn.logsumexp(z, -1) - chosen).astype(logits.dtype)

    return {"RMSNorm": rms_norm, "SwiGLU": swiglu, "cross entropy": cross_entropy}[name]


def in_liger(name: str):
    """Liger-Kernel's Triton kernel. It may write its gradient over its inputs."""
    from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction
    from liger_kernel.ops.rms_norm import LigerRMSNormFunction
    from liger_kernel.ops.swiglu import LigerSiLUMulFunction

    def cross_entropy(logits, label):
        return LigerCrossEntropyFunction.apply(logits, label, None, -100, 0.0, 0.0, "none")[0]

    return {
        "RMSNorm": lambda x, weight: LigerRMSNormFunction.apply(x, weight, EPS),
        "SwiGLU": LigerSiLUMulFunction.apply,
        "cross entropy": cross_entropy,
    }[name]


def by_hand(name: str):
    """An `autograd.Function` with the op's own formulas."""
    import torch

    class RmsNormFunction(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            scale = 1 / torch.sqrt((x * x).mean(-1, keepdim=True) + EPS)
            ctx.save_for_backward(x, weight, scale)
            return x * scale * weight

        @staticmethod
        def backward(ctx, g):
            x, weight, scale = ctx.saved_tensors
            z, h = x * scale, g * weight
            return scale * (h - z * (h * z).mean(-1, keepdim=True)), (g * z).sum(0)

    class SwiGluFunction(torch.autograd.Function):
        @staticmethod
        def forward(ctx, gate, up):
            ctx.save_for_backward(gate, up)
            return gate / (1 + torch.exp(-gate)) * up

        @staticmethod
        def backward(ctx, g):
            gate, up = ctx.saved_tensors
            s = 1 / (1 + torch.exp(-gate))
            silu = gate * s
            return g * up * (s + silu * (1 - s)), g * silu

    class CrossEntropyFunction(torch.autograd.Function):
        @staticmethod
        def forward(ctx, logits, label):
            top = logits.amax(-1, keepdim=True)
            total = top + torch.log(torch.exp(logits - top).sum(-1, keepdim=True))
            ctx.save_for_backward(logits, label, total)
            return (total - logits.gather(-1, label[..., None]))[..., 0]

        @staticmethod
        def backward(ctx, g):
            logits, label, total = ctx.saved_tensors
            hot = label[..., None] == torch.arange(logits.shape[-1])
            return g[..., None] * (torch.exp(logits - total) - hot.to(g.dtype)), None

    functions = RmsNormFunction, SwiGluFunction, CrossEntropyFunction
    return dict(zip(OPS, functions, strict=True))[name].apply
