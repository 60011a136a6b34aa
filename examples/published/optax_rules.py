"""Verify the functions of Optax that have derivative rules or guards of their own.

pip install --no-deps optax absl-py
python examples/published/optax_rules.py [PATTERN] [--dtype bfloat16]
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from survey import survey


def calls(dtype):
    rng = np.random.default_rng(0)
    x, other = (jnp.asarray(rng.normal(size=(4, 6)), dtype) for _ in range(2))
    labels = jax.nn.softmax(other)
    return {
        "safe_softmax_cross_entropy": (optax.losses.safe_softmax_cross_entropy, x, labels),
        "projection_simplex": (optax.projections.projection_simplex, x[0]),
        "projection_l1_ball": (optax.projections.projection_l1_ball, x[0]),
        "sparsemax_loss": (optax.losses.multiclass_sparsemax_loss, x, jnp.array([3, 1, 5, 0])),
        "safe_norm": (optax.safe_norm, x, 0.1),
    }


if __name__ == "__main__":
    survey(__doc__, calls)
