"""Summarize a set of context images, tile the summary beside each query image, and train.

The gradient of the tile sums over a broadcast of six axes. There is no rank limit below NumPy's.
"""

import numpy as np

import customops as co
from customops.ops import nn

SHAPES = {
    "encode": (6, 6, 5, 5),
    "encode_bias": (6,),
    "compare": (6, 12, 5, 5),
    "compare_bias": (6,),
    "dense": (6 * 12 * 12, 1),
    "dense_bias": (1,),
}


def predict(params, context, queries):
    features = nn.relu(nn.conv(context, params["encode"], params["encode_bias"], padding=2))
    summary = np.sum(nn.avg_pool(features, 2), axis=0)  # (6, 14, 14)
    tiled = np.tile(summary, (queries.shape[0], 1, 2, 2))  # (n, 6, 28, 28)
    joined = np.concatenate([queries, tiled], axis=1)
    hidden = nn.avg_pool(nn.relu(nn.conv(joined, params["compare"], params["compare_bias"])), 2)
    return hidden.reshape(queries.shape[0], -1) @ params["dense"] + params["dense_bias"]


def loss(params, context, queries, targets):
    return np.sum(np.square(predict(params, context, queries) - targets))


def random_problem(rng, dtype="float32"):
    params = {name: rng.normal(0, 0.02, shape).astype(dtype) for name, shape in SHAPES.items()}
    context, queries = rng.normal(size=(2, 100, 6, 28, 28)).astype(dtype)
    return params, context, queries, rng.normal(size=(100, 1)).astype(dtype)


def main():
    params, *data = random_problem(np.random.default_rng(0))
    losses = []
    for step in range(4):
        value, grads = co.value_and_grad(loss)(params, *data)
        length = np.sqrt(sum(np.sum(g**2) for g in grads.values()))
        params = {name: p - 1e-3 * grads[name] / length for name, p in params.items()}
        losses.append(value)
        print(f"step {step}: loss {value:.2f}, |d encode| {np.linalg.norm(grads['encode']):.2f}")
    assert losses[-1] < losses[0]


if __name__ == "__main__":
    main()
