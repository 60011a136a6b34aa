"""LeNet from one flat weight file: read it, run it, compile it, and train it further."""

import tempfile
from pathlib import Path

import numpy as np

import customops as co
from customops.ops import nn

CONTENTS = {
    "kernel1": co.Spec((20, 1, 5, 5), "float32"),
    "bias1": co.Spec((1, 20, 1, 1), "float32"),
    "kernel2": co.Spec((50, 20, 5, 5), "float32"),
    "bias2": co.Spec((1, 50, 1, 1), "float32"),
    "flat_shape": co.Spec((2,), "int64"),
    "matrix3": co.Spec((500, 800), "float32"),
    "bias3": co.Spec((1, 500), "float32"),
    "matrix4": co.Spec((10, 500), "float32"),
    "bias4": co.Spec((1, 10), "float32"),
}


def logits(weights, x, flat_shape=(0, -1)):
    x = nn.max_pool(nn.conv(x, weights["kernel1"]) + weights["bias1"], 2, ceil_mode=True)
    x = nn.max_pool(nn.conv(x, weights["kernel2"]) + weights["bias2"], 2, ceil_mode=True)
    x = co.ops.reshape(x, flat_shape, special_zero=True)
    x = nn.relu(x @ weights["matrix3"].T + weights["bias3"])
    return x @ weights["matrix4"].T + weights["bias4"]


def loss(weights, x, labels):
    return nn.cross_entropy(logits(weights, x), labels)


def random_weights(rng):
    return {
        name: rng.normal(0, 0.05, spec.shape).astype(spec.dtype)
        for name, spec in CONTENTS.items()
        if name != "flat_shape"
    }


def write(path, weights):
    arrays = weights | {"flat_shape": np.array([0, -1], np.int64)}
    path.write_bytes(b"".join(arrays[name].tobytes() for name in CONTENTS))


def main():
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "lenet.bin")
        write(path, random_weights(rng))
        weights = nn.read_weights(path, CONTENTS)
    flat_shape = weights.pop("flat_shape")
    images, labels = rng.random((64, 1, 28, 28), np.float32), rng.integers(0, 10, 64)

    def classify(x):
        return nn.softmax(logits(weights, x, flat_shape))

    run = co.trace(classify, co.Spec(("batch", 1, 28, 28), "float32")).compile()
    np.testing.assert_allclose(run(images), classify(images), atol=1e-6)
    print("most likely classes:", run(images[:8]).argmax(axis=1))

    losses = []
    for step in range(5):
        value, grads = co.value_and_grad(loss)(weights, images, labels)
        weights = {name: w - 0.02 * grads[name] for name, w in weights.items()}
        losses.append(value)
        print(f"step {step}: loss {value:.3f}")
    assert losses[-1] < losses[0]


if __name__ == "__main__":
    main()
