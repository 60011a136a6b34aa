"""Verify the Triton kernels of Liger-Kernel: on a GPU, or else under Triton's interpreter.

    pip install --no-deps triton liger-kernel
    python examples/published/liger.py [PATTERN] [--dtype bfloat16]

Install the two in an environment of their own, since torch.compile changes once it finds Triton.
docs/findings.md lists what this prints.
"""

import torch
from interpreter import DEVICE  # before any kernel is defined
from liger_kernel import ops
from survey import survey


def calls(dtype):
    """By name, each function and its arguments."""
    dtype = getattr(torch, dtype)

    def randn(*shape, scale=1.0, shift=0.0, grad=True):
        return (torch.randn(shape) * scale + shift).to(DEVICE, dtype).requires_grad_(grad)

    def weight(n):
        return randn(n, scale=0.2, shift=1.0)

    torch.manual_seed(0)
    x, other, w, b = randn(4, 24), randn(4, 24), weight(24), randn(24)
    labels = torch.tensor([3, -100, 23, 0], device=DEVICE)
    log_p, log_q = x.detach().log_softmax(-1).requires_grad_(), other.detach().log_softmax(-1)
    p, q = log_p.detach().exp().requires_grad_(), log_q.exp()
    hidden, head = randn(4, 16), randn(24, 16, scale=0.25)
    teacher = randn(4, 16, grad=False), randn(24, 16, scale=0.25, grad=False)
    angles = randn(1, 3, 4, grad=False).repeat(1, 1, 2)
    heads = randn(1, 2, 3, 8), randn(1, 1, 3, 8)

    def cross_entropy(smoothing=0.0, reduction="mean", cap=None, z=0.0, weight=None):
        options = weight, -100, z, smoothing, reduction, cap, z > 0
        return ops.LigerCrossEntropyFunction, x, labels, *options

    def linear_cross_entropy(reduction):
        options = b, None, -100, 0.0, 0.0, reduction
        return ops.LigerFusedLinearCrossEntropyFunction, hidden, head, labels, *options

    beyond_the_interpreter = {
        "dyt": (ops.LigerDyTFunction, x, weight(1), w, b),
        "linear_jsd": (ops.LigerFusedLinearJSDFunction, hidden, head, *teacher),
        "linear_kl_div": (ops.LigerFusedLinearKLDivFunction, hidden, head, q),
    }
    return {
        **(beyond_the_interpreter if DEVICE == "cuda" else {}),
        "softmax": (ops.LigerSoftmaxFunction, x),
        "sparsemax": (ops.LigerSparsemaxFunction, x, -1),
        "relu_squared": (ops.LigerReLUSquaredFunction, x),
        "swiglu": (ops.LigerSiLUMulFunction, x, other),
        "geglu": (ops.LigerGELUMulFunction, x, other),
        "rms_norm": (ops.LigerRMSNormFunction, x, w, 1e-6),
        "rms_norm, not in place": (ops.LigerRMSNormFunction, x, w, 1e-6, 0.0, "llama", False),
        "add_rms_norm": (ops.LigerFusedAddRMSNormFunction, x, other, w, 1e-6),
        "layer_norm": (ops.LigerLayerNormFunction, x, w, b, 1e-5),
        "group_norm": (ops.LigerGroupNormFunction, randn(2, 4, 6), weight(4), randn(4), 4, 2, 1e-5),
        "poly_norm": (ops.LigerPolyNormFunction, x, weight(3), randn(), 1e-6, False),
        "rope": (ops.LigerRopeFunction, *heads, angles.cos(), angles.sin()),
        "embedding": (ops.LigerEmbeddingFunction, x, labels.clamp(0, 3)),
        "cross_entropy": cross_entropy(),
        "cross_entropy, per token": cross_entropy(reduction="none"),
        "cross_entropy, smoothed and capped": cross_entropy(0.1, cap=3.0),
        "cross_entropy, smoothed and weighted": cross_entropy(0.1, weight=w.detach()),
        "cross_entropy, z loss": cross_entropy(z=0.01),
        "linear_cross_entropy": linear_cross_entropy("mean"),
        "linear_cross_entropy, per token": linear_cross_entropy("none"),
        "kl_div": (ops.LigerKLDivLossFunction, log_p, q),
        "kl_div, per element": (ops.LigerKLDivLossFunction, log_p, q, "none"),
        "kl_div, both learnt": (ops.LigerKLDivLossFunction, log_p, q.clone().requires_grad_()),
        "jsd": (ops.LigerJSDFunction, log_p, log_q),
        "tvd": (ops.LigerTVDLossFunction, p, q),
        "multi_token_attention": (
            ops.LigerMultiTokenAttentionFunction,
            *(randn(1, 2, 4, 4), randn(2, 2, 3, 3), randn(2), 1, 1),
        ),
    }


if __name__ == "__main__":
    # Many of these kernels write in place on purpose, which then gives a note.
    survey(__doc__, calls, allow=["mutation"])
