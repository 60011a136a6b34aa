"""Verify the autograd.Functions of entmax.

pip install --no-deps entmax
python examples/published/entmax_ops.py [PATTERN] [--dtype bfloat16]
"""

import entmax
import torch
from survey import survey


def calls(dtype):
    torch.manual_seed(0)
    x = torch.randn(4, 8).to(getattr(torch, dtype)).requires_grad_()
    alpha = torch.full((4, 1), 1.4, dtype=x.dtype, requires_grad=True)
    labels = torch.tensor([3, 1, 7, 0])
    return {
        "sparsemax": (entmax.sparsemax, x),
        "entmax15": (entmax.entmax15, x),
        "entmax15, first axis": (entmax.entmax15, x, 0),
        "sparsemax_bisect": (entmax.sparsemax_bisect, x),
        "entmax_bisect": (entmax.entmax_bisect, x, alpha),
        "normmax_bisect": (entmax.normmax_bisect, x, 3.0),
        "budget_bisect": (entmax.budget_bisect, x, 2),
        "sparsemax_loss": (entmax.sparsemax_loss, x, labels),
        "entmax15_loss": (entmax.entmax15_loss, x, labels),
        "entmax_bisect_loss": (entmax.entmax_bisect_loss, x, labels),
        "normmax_bisect_loss": (entmax.normmax_bisect_loss, x, labels),
    }


if __name__ == "__main__":
    survey(__doc__, calls)
