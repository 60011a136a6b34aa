"""Train a convolutional network with a user op on scikit-learn's digits, save it, and reload it.

`python digits.py` does all of that. `python digits.py MODEL IMAGES RESULT` only predicts, which is
how the first form runs the saved graph in a new process.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from rich.progress import Progress

import customops as co
from customops.ops import nn

EPOCHS, BATCH = 8, 50


@co.register("examples.swish")
class Swish(co.UserFunction):
    """x * s, with s = logistic(beta * x). Its slope is s + beta * x * s * (1 - s)."""

    beta: float = 1.0
    signature = "()->()"
    keeps = ("inputs",)

    def gate(self, x):
        return 0.5 * np.tanh(0.5 * self.beta * x) + 0.5

    def forward(self, ctx, x):
        return x * self.gate(x)

    def backward(self, ctx, g):
        (x,) = ctx.inputs
        s = self.gate(x)
        return g * s * (1 + self.beta * x * (1 - s))


def logits(params, x):
    x = Swish(beta=1.5)(nn.conv(x, params["w1"], params["b1"], padding=1))
    x = nn.max_pool(nn.relu(nn.conv(x, params["w2"], params["b2"], padding=1)), 2)
    return co.ops.reshape(x, (0, -1), special_zero=True) @ params["w3"] + params["b3"]


def loss(params, images, labels):
    return nn.cross_entropy(logits(params, images), labels)


def train(rng, images, labels):
    """Gradient descent with momentum and a falling rate, from He's initialization."""
    layers = [((12, 1, 3, 3), 9, 12), ((24, 12, 3, 3), 108, 24), ((384, 10), 384, 10)]
    params = {}
    for i, (shape, fan_in, width) in enumerate(layers, 1):
        params[f"w{i}"] = rng.normal(0, np.sqrt(2 / fan_in), shape).astype("float32")
        params[f"b{i}"] = np.zeros(width, "float32")
    velocity = {name: np.zeros_like(p) for name, p in params.items()}
    batches = np.concatenate([rng.permutation(len(images)) for _ in range(EPOCHS)]).reshape(
        -1, BATCH
    )

    with Progress() as progress:
        task = progress.add_task("training", total=len(batches))
        for step, batch in enumerate(batches):
            value, grads = co.value_and_grad(loss)(params, images[batch], labels[batch])
            for name in params:
                velocity[name] = 0.9 * velocity[name] + grads[name]
                params[name] -= 0.06 * (1 - step / len(batches)) * velocity[name]
            progress.update(task, advance=1, description=f"loss {value:.3f}")
    return params


def main():
    from sklearn.datasets import load_digits

    rng, digits = np.random.default_rng(0), load_digits()
    images, labels = (digits.images[:, None] / 16).astype("float32"), digits.target
    seen, held_out = np.split(rng.permutation(len(images)), [1400])
    params = train(rng, images[seen], labels[seen])

    graph = co.trace(lambda x: nn.softmax(logits(params, x)), co.Spec(("n", 1, 8, 8), "float32"))
    probabilities = graph.compile()(images[held_out])
    accuracy = np.mean(probabilities.argmax(axis=1) == labels[held_out])
    print(f"accuracy on {len(held_out)} held-out images: {accuracy:.1%}")
    assert accuracy > 0.95

    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("digits.cops", "images.npy", "result.npy")]
        co.save(graph, files[0])
        np.save(files[1], images[held_out])
        subprocess.run([sys.executable, __file__, *files], check=True)
        assert np.array_equal(np.load(files[2]), probabilities)
    print("a new process loaded the graph and predicted the same")


def predict(model, images, result):
    # The file names "examples.swish". It loads because this module has registered that op.
    np.save(result, co.load(model).compile()(np.load(images)))


if __name__ == "__main__":
    if sys.argv[1:]:
        predict(*sys.argv[1:])
    else:
        main()
