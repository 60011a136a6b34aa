"""Importing this selects a device for Triton's kernels: a GPU, or else the interpreter."""

import os

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"
    import triton.language as tl
    from triton.language.extra import libdevice

    # The interpreter has no libdevice.
    libdevice.rsqrt = lambda x: 1 / tl.sqrt(x)
    libdevice.tanh = lambda x: 2 / (1 + tl.exp(-2 * x)) - 1
