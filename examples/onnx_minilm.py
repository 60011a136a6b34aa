"""Load MiniLM from ONNX, put a verified op of your own into it, and differentiate all of it.

    python examples/onnx_minilm.py [FOLDER]

FOLDER holds model.onnx or onnx/model.onnx. Without it, huggingface_hub downloads
Xenova/all-MiniLM-L6-v2. The comparison needs onnxruntime.
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
from scipy import special

import customops as co


@co.register("examples.gelu")
class Gelu(co.UserFunction):
    """x Phi(x), where Phi is the normal distribution function."""

    signature = "()->()"
    keeps = ("inputs",)

    def forward(self, ctx, x):
        return x * special.ndtr(x)

    def backward(self, ctx, g):
        (x,) = ctx.inputs
        return g * (special.ndtr(x) + x * np.exp(-x * x / 2) / (2 * np.pi) ** 0.5)


def model_path():
    if len(sys.argv) > 1:
        folder = Path(sys.argv[1])
        return (
            folder / "model.onnx"
            if (folder / "model.onnx").exists()
            else folder / "onnx/model.onnx"
        )
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def tokens(length, rng):
    ids = rng.integers(1000, 30000, (2, length))
    mask = np.ones_like(ids)
    mask[1, length // 2 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def activations(graph):
    """Each `x * (erf(x / sqrt(2)) + 1) * 0.5` in the graph, as the pair of its result and x."""
    readers = {arg.node: node for node in graph.nodes for arg in node.args}
    for node in graph.nodes:
        if node.op_name == "special.erf":
            x = node.inputs[0].node.inputs[0]
            yield readers[readers[readers[node]]].outputs[0], x


path, rng = str(model_path()), np.random.default_rng(0)
graph = co.from_onnx(path)
print(repr(graph))

session = onnxruntime.InferenceSession(path)
for length in (9, 40):
    batch = tokens(length, rng)
    (expected,) = session.run(None, batch)
    error = np.abs(graph(**batch) - expected).max()
    print(f"length {length}: within {error:.1e} of ONNX Runtime")
    assert error < 1e-4

co.verify(Gelu())
edited = graph.replace({y: Gelu()(x) for y, x in activations(graph)})
names = [node.op_name for node in edited.nodes]
assert names.count("examples.gelu") == 6
assert "special.erf" not in names
assert np.abs(edited(**batch) - expected).max() < 1e-4
print("six activations replaced by a verified op")

batch = tokens(9, rng)
probe = rng.normal(size=(2, 9, 384)).astype(np.float32)


def loss(weights):
    return np.sum(edited(**batch, weights=weights) * probe)


gradient = co.grad(loss)(edited.weights)

# The slope along the gradient is its norm, which a central difference confirms.
norm = sum(float(np.sum(g * g)) for g in gradient.values()) ** 0.5
step = 2e-3
ahead, behind = (
    loss({name: w + sign * step / norm * gradient[name] for name, w in edited.weights.items()})
    for sign in (1, -1)
)
slope = (ahead - behind) / (2 * step)
print(f"gradient by {len(gradient)} weights: norm {norm:.1f}, by differences {slope:.1f}")
assert abs(slope - norm) < 0.01 * norm
