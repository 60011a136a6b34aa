"""Real Triton kernels, each right unless it is told to slip."""

import torch
import triton
import triton.language as tl

from tests.checks.frameworks.kernels import saving

BLOCK = 128


@triton.jit
def _silu(x_ptr, g_ptr, out_ptr, n, by, BACKWARD: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, at < n).to(tl.float32)
    s = tl.sigmoid(x)
    if BACKWARD:
        tl.store(out_ptr + at, by * tl.load(g_ptr + at, at < n) * s * (1 + x * (1 - s)), at < n)
    else:
        tl.store(out_ptr + at, x * s, at < n)


def silu(by=1.0, strides=True, tail=True, in_place=False):
    def launch(x, g, backward):
        x, g = x.contiguous(), g.contiguous() if strides else g
        out = g if in_place and backward else torch.zeros_like(x)
        blocks = triton.cdiv(x.numel(), BLOCK) if tail or not backward else x.numel() // BLOCK
        _silu[(blocks,)](x, g, out, x.numel(), by, backward, BLOCK)
        return out

    return saving(lambda x: launch(x, x, False), lambda g, x: launch(x, g, True))


@triton.jit
def _norm(x_ptr, w_ptr, y_ptr, n, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * n + columns, columns < n
    x = tl.load(x_ptr + at, inside, 0).to(tl.float32)
    w = tl.load(w_ptr + columns, inside, 0)
    tl.store(y_ptr + at, x * tl.rsqrt(tl.sum(x * x) / n + 1e-6) * w, inside)


@triton.jit
def _norm_backward(g_ptr, x_ptr, w_ptr, dx_ptr, dw_ptr, n, count, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * n + columns, columns < n
    x = tl.load(x_ptr + at, inside, 0).to(tl.float32)
    g = tl.load(g_ptr + at, inside, 0).to(tl.float32)
    r = tl.rsqrt(tl.sum(x * x) / n + 1e-6)
    h, gw = x * r, g * tl.load(w_ptr + columns, inside, 0)
    tl.store(dx_ptr + at, r * (gw - h * tl.sum(gw * h) / count), inside)
    tl.atomic_add(dw_ptr + columns, (g * h).to(dw_ptr.dtype.element_ty), inside)


def rms_norm(total=torch.float32, padded=False):
    """The weight's gradient is summed by atomic additions, in the dtype `total`."""

    def forward(x, w):
        x, w, n = x.contiguous(), w.contiguous(), x.shape[-1]
        assert w.shape == (n,)
        y = torch.empty_like(x)
        _norm[(x.numel() // n,)](x, w, y, n, triton.next_power_of_2(n))
        return y

    def backward(g, x, w):
        g, x, w, n = g.contiguous(), x.contiguous(), w.contiguous(), x.shape[-1]
        dx, dw = torch.empty_like(x), torch.zeros_like(w, dtype=total)
        block = triton.next_power_of_2(n)
        _norm_backward[(x.numel() // n,)](g, x, w, dx, dw, n, block if padded else n, block)
        return dx, dw.to(w.dtype)

    return saving(forward, backward)


@triton.jit
def _dot(a_ptr, b_ptr, c_ptr, N: tl.constexpr):
    at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    tl.store(c_ptr + at, tl.dot(tl.load(a_ptr + at), tl.load(b_ptr + at)))


def product(by=1.0):
    """Of square matrices. In float32, tl.dot rounds its operands to TF32."""

    def dot(a, b):
        c = a.new_empty(a.shape)
        _dot[(1,)](a.contiguous(), b.contiguous(), c, len(a))
        return c

    return saving(dot, lambda g, a, b: (dot(g, b.T), by * dot(a.T, g)))


@triton.jit
def _stray(x_ptr):
    tl.store(x_ptr + 2**40, 1.0)


def out_of_bounds(x):
    """It stores far outside its tensor, which ends the CUDA context."""
    _stray[(1,)](x)
    return x.sin()
