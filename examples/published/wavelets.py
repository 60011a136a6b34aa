"""Verify the transforms of pytorch_wavelets, which are modules around autograd.Functions.

pip install --no-deps pytorch-wavelets PyWavelets "setuptools<81"
python examples/published/wavelets.py [PATTERN]
"""

import pytorch_wavelets as pw
import torch
from survey import survey


def calls(dtype):
    dtype = getattr(torch, dtype)

    def randn(*shape):
        return torch.randn(shape).to(dtype).requires_grad_()

    torch.manual_seed(0)
    found = {}
    for mode in ("zero", "periodization", "symmetric", "reflect"):
        found |= {
            f"DWT1DForward, {mode}": (pw.DWT1DForward(1, "db2", mode), randn(1, 2, 12)),
            f"DWTForward, {mode}": (pw.DWTForward(1, "db2", mode), randn(1, 2, 8, 8)),
            f"DWTInverse, {mode}": (
                pw.DWTInverse("db2", mode),
                (randn(1, 2, 5, 5), [randn(1, 2, 3, 5, 5)]),
            ),
        }
    found["DTCWTForward"] = pw.DTCWTForward(J=2), randn(1, 1, 16, 16)
    found["ScatLayer"] = pw.ScatLayer(), randn(1, 1, 8, 8)
    return {name: (module.to(dtype), x) for name, (module, x) in found.items()}


if __name__ == "__main__":
    survey(__doc__, calls)
