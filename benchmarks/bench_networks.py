"""Convolutional and recurrent networks in float32, against PyTorch on the same threads."""

import io
import warnings

import numpy as np

import customops as co

from .harness import Measurement, benchmark, peak_bytes, race


def _agree(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        b = np.asarray(b.detach() if hasattr(b, "detach") else b)
        np.testing.assert_allclose(a, b, rtol=0, atol=1e-3 * np.abs(b).max())


def _race_gradients(loss, torch_loss, params, *data, seconds=6.0):
    import torch

    from tests.workloads.torch_networks import tensors

    leaves, constants = tensors(params), [torch.tensor(array) for array in data]

    def ours():
        value, grads = co.value_and_grad(loss)(params, *data)
        return value, *(grads[name] for name in params)

    def theirs():
        value = torch_loss(leaves, *constants)
        return value, *torch.autograd.grad(value, list(leaves.values()))

    _agree(ours(), theirs())
    return race(ours, {"PyTorch": theirs}, seconds)


def _lenet():
    from examples import lenet

    rng = np.random.default_rng(0)
    images = rng.random((64, 1, 28, 28), np.float32)
    return lenet, lenet.random_weights(rng), images, rng.integers(0, 10, 64)


@benchmark("LeNet, batch 64: loss and gradient", must=1.3, goal=0.9)
def lenet_step():
    from torch.nn.functional import cross_entropy

    from tests.workloads.torch_networks import lenet_logits

    lenet, *arguments = _lenet()
    return _race_gradients(
        lenet.loss, lambda w, x, y: cross_entropy(lenet_logits(w, x), y), *arguments
    )


def _lenet_forward():
    import torch

    from tests.workloads.torch_networks import lenet_logits

    lenet, weights, images, _ = _lenet()
    graph = co.trace(lambda x: co.ops.nn.softmax(lenet.logits(weights, x)), co.Spec.of(images))
    run, constants = graph.compile(), {name: torch.tensor(w) for name, w in weights.items()}

    class Twin(torch.nn.Module):
        def forward(self, x):
            return lenet_logits(constants, x).softmax(1)

    return (lambda: run(images)), Twin().eval(), torch.tensor(images)


@benchmark("LeNet, batch 64: compiled forward pass", must=0.8)
def lenet_forward():
    import torch

    ours, twin, images = _lenet_forward()
    with torch.inference_mode():
        _agree([ours()], [twin(images)])
        return race(ours, {"PyTorch": lambda: twin(images)})


@benchmark("LeNet, batch 64: compiled forward pass", goal=1.0)
def lenet_forward_onnxruntime():
    import onnxruntime
    import torch

    ours, twin, images = _lenet_forward()
    model = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(twin, (images,), model, input_names=["x"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session, feed = onnxruntime.InferenceSession(model.getvalue(), options), {"x": images.numpy()}
    _agree([ours()], session.run(None, feed))
    return race(ours, {"ONNX Runtime": lambda: session.run(None, feed)})


def _recurrent_step(cell):
    import torch

    torch.manual_seed(0)
    module, run = getattr(torch.nn, cell.upper())(256, 256), getattr(co.ops.rnn, cell)
    params = torch.nn.utils.parameters_to_vector(module.parameters()).detach().numpy()
    x = np.random.default_rng(0).standard_normal((100, 32, 256), np.float32)
    leaves = [torch.tensor(x, requires_grad=True), *module.parameters()]

    def loss(x, params):
        return np.sum(np.square(run(x, params, hidden_size=256, layout="torch")[0]))

    def ours():
        return co.grad(loss, (0, 1))(x, params)

    def theirs():
        return torch.autograd.grad(module(leaves[0])[0].square().sum(), leaves)

    dx, *dparams = theirs()
    _agree(ours(), [dx, torch.nn.utils.parameters_to_vector(dparams)])
    return race(ours, {"PyTorch": theirs}, 6.0)


@benchmark("LSTM, T=100, N=32, I=H=256: gradient", must=1.2, goal=0.9)
def lstm_step():
    return _recurrent_step("lstm")


@benchmark("GRU, T=100, N=32, I=H=256: gradient", must=1.2, goal=0.9)
def gru_step():
    return _recurrent_step("gru")


@benchmark("Tiled embedding: loss and gradient", must=1.5, goal=1.0)
def tiled_embedding_step():
    from examples import tiled_embedding
    from tests.workloads.torch_networks import tiled_embedding_loss

    problem = tiled_embedding.random_problem(np.random.default_rng(0))
    return _race_gradients(tiled_embedding.loss, tiled_embedding_loss, *problem)


def _large_convolution():
    rng = np.random.default_rng(0)
    x = rng.random((32, 64, 112, 112), np.float32)
    return (lambda x, w: co.ops.nn.conv(x, w, padding=1)), x, rng.random((64, 64, 3, 3), np.float32)


@benchmark("3x3 convolution on (32, 64, 112, 112): memory beyond inputs and results", must=2.0)
def conv_memory():
    conv, x, w = _large_convolution()
    return Measurement(peak_bytes(lambda: conv(x, w)) - x.nbytes, x.nbytes, "the input", "B")


@benchmark("The same with both gradients: memory beyond inputs and results", must=2.0)
def conv_gradient_memory():
    conv, x, w = _large_convolution()
    g = np.ones_like(x)

    def run():
        y, pullback = co.vjp(conv, x, w)
        return y, pullback(g)

    results = 2 * x.nbytes + w.nbytes
    return Measurement(peak_bytes(run) - results, x.nbytes, "the input", "B")
