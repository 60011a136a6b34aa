"""A capsule layer's batched product: one parameter against a whole batch of data.

The parameter is broadcast over the batch and the data over the output capsules. Formed naively,
the parameter's gradient would first take 32 times its own memory; `user_matmul` never forms it.
"""

import numpy as np

import customops as co


def predictions(weights: co.Array, capsules: co.Array) -> co.Array:
    """(1152, 10, 16, 8) @ (N, 1152, 1, 8, 1). The declared shape is checked on every call."""
    return co.ops.user_matmul(weights, capsules, shape=(1152, 10, 16, 1), name="routing")


def main() -> None:
    rng = np.random.default_rng(0)
    weights = rng.normal(scale=0.1, size=(1152, 10, 16, 8)).astype(np.float32)
    capsules = rng.normal(size=(32, 1152, 1, 8, 1)).astype(np.float32)

    loss, gradient = co.value_and_grad(lambda w: np.sum(predictions(w, capsules) ** 2) / 2)(weights)
    print(f"loss {loss:.1f}, gradient of shape {gradient.shape}")

    # The gradient is the sum over the batch, not its mean.
    outputs = (weights @ capsules)[..., 0]
    expected = np.einsum("nabm,nak->abmk", outputs, capsules[:, :, 0, :, 0], optimize=True)
    np.testing.assert_allclose(gradient, expected, rtol=1e-3, atol=1e-4)

    op = co.create("user_matmul", shape=(1152, 10, 16, 1))
    batch = co.Spec(("batch", 1152, 1, 8, 1), "float32")
    print("for any batch:", op.infer_outputs(co.Spec.of(weights), batch))
    print("stored as:", co.to_dict(op))
    assert co.from_dict(co.to_dict(op)) == op


if __name__ == "__main__":
    main()
