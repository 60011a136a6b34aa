"""Networks from both of PyTorch's exporters, at other sizes than they were exported with."""

import io

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional

import customops as co
from tests.bridges.onnx.models import assert_same, custom_nodes, exported, runtime

pytestmark = pytest.mark.filterwarnings("ignore")


class Convolutional(nn.Module):
    shapes, axes = [(2, 3, 16, 20), (3, 3, 21, 18)], {0: "batch", 2: "height", 3: "width"}

    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"),
            nn.BatchNorm2d(8),
            nn.ReLU6(),
            nn.MaxPool2d(3, 2, 1, ceil_mode=True),
            nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=4),
            nn.GroupNorm(2, 8),
            nn.Hardswish(),
            nn.AvgPool2d(2, ceil_mode=True),
            nn.ConvTranspose2d(8, 8, 3, 2, 1, output_padding=1),
            nn.InstanceNorm2d(8, affine=True),
            nn.PReLU(8),
            nn.PixelShuffle(2),
            nn.Upsample(scale_factor=1.5),
            nn.ELU(),
        )
        self.head = nn.Linear(5, 4)

    def forward(self, x):
        y = functional.interpolate(self.down(x), x.shape[2:], mode="bilinear")
        y = torch.cat([y, functional.silu(x)], 1)
        pooled = functional.adaptive_avg_pool2d(y, 1).view(x.size(0), -1)
        return y, self.head(pooled).log_softmax(-1)


class Recurrent(nn.Module):
    shapes, axes = [(2, 5, 4), (3, 5, 4)], {0: "batch"}

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 6, 2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(12, 5, batch_first=True)

    def forward(self, x):
        y, (_, c) = self.lstm(x)
        z, h = self.gru(y)
        return z[:, -1] + h[0], c


class LongerRecurrent(Recurrent):
    shapes, axes = [(2, 5, 4), (3, 8, 4)], {0: "batch", 1: "steps"}

    def __init__(self):
        super().__init__()
        self.rnn = nn.RNN(4, 4, batch_first=True, nonlinearity="relu")

    def forward(self, x):
        return super().forward(self.rnn(x)[0])


class Attention(nn.Module):
    shapes, axes = [(2, 5, 8), (3, 7, 8)], {0: "batch", 1: "steps"}

    def __init__(self):
        super().__init__()
        self.positions = nn.Embedding(32, 8)
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True)
        self.qkv = nn.Linear(8, 24)

    def forward(self, x):
        batch, steps, width = x.shape
        x = self.encoder(x + self.positions(torch.arange(steps)))
        q, k, v = (t.view(batch, steps, 2, 4).transpose(1, 2) for t in self.qkv(x).chunk(3, -1))
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        mask = torch.ones(steps, steps).triu(1).bool()
        weights = (q @ k.transpose(2, 3)).masked_fill(mask, -torch.inf).softmax(-1)
        y = (y + weights @ v).transpose(1, 2).reshape(batch, steps, width)
        return y, functional.normalize(y.mean(1), dim=-1)


class FixedLengthAttention(Attention):
    """The older exporter writes the length into the nodes of `nn.MultiheadAttention`."""

    shapes, axes = [(2, 5, 8), (3, 5, 8)], {0: "batch"}


class MaskedAttention(nn.Module):
    """The first step may attend to nothing, as under left padding.

    Only the older exporter keeps that meaning. The newer one masks with a finite number.
    """

    shapes, axes = [(2, 2, 5, 4), (3, 2, 7, 4)], {0: "batch", 2: "steps"}

    def forward(self, x):
        steps = torch.arange(x.shape[2])
        y = functional.scaled_dot_product_attention(x, x.sin(), x, steps[:, None] > steps)
        return y, y.sum(2)


NEWER = pytest.mark.skipif(torch.__version__ < "2.7", reason="its exporters fail on this network")


def export(net, dynamo):
    x, names = torch.randn(net.shapes[0]), {"input_names": ["x"], "output_names": ["a", "b"]}
    if dynamo:
        shapes = {"x": net.axes}
        return torch.onnx.export(
            net, (x,), dynamo=True, dynamic_shapes=shapes, verbose=False, **names
        ).model_proto
    stream, axes = io.BytesIO(), {"x": net.axes}
    torch.onnx.export(net, (x,), stream, dynamo=False, dynamic_axes=axes, **names)
    return onnx.load_from_string(stream.getvalue())


def outputs_and_gradient(graph, x, cotangents):
    outputs, pullback = co.vjp(graph, x)
    return [*outputs, *pullback(cotangents)]


@pytest.mark.parametrize(
    ("cls", "dynamo"),
    [pytest.param(cls, True, marks=NEWER) for cls in (Convolutional, Recurrent, Attention)]
    + [(cls, False) for cls in (Convolutional, LongerRecurrent, FixedLengthAttention)]
    + [pytest.param(MaskedAttention, False, marks=NEWER)],
)
def test_outputs_gradients_and_the_round_trip(cls, dynamo, rng, tmp_path):
    torch.manual_seed(0)
    net = cls().eval()
    graph = co.from_onnx(export(net, dynamo))
    assert [graph.inputs[0].shape[axis] for axis in net.axes] == list(net.axes.values())
    assert graph["a"].shape[0] == "batch"
    model = exported(graph)
    assert not custom_nodes(model)
    co.save(graph, tmp_path / "net.cops")
    copies, in_runtime = [co.from_onnx(model), co.load(tmp_path / "net.cops")], runtime(model)
    assert copies[0].weights.keys() == graph.weights.keys()

    for shape in net.shapes:
        x = rng.normal(size=shape).astype(np.float32)
        leaf = torch.tensor(x, requires_grad=True)
        ys = net(leaf)
        cotangents = tuple(rng.normal(size=y.shape).astype(np.float32) for y in ys)
        (gradient,) = torch.autograd.grad(ys, leaf, list(map(torch.tensor, cotangents)))
        expected = [value.detach().numpy() for value in (*ys, gradient)]
        for version in (graph, *copies):
            assert_same(outputs_and_gradient(version, x, cotangents), expected, 1e-4)
        assert_same(in_runtime(x), expected[:2], 1e-4)
        assert_same(graph.reshape({"x": shape})(x), expected[:2], 1e-4)
    assert_same(graph.compile("jax")(x), expected[:2], 1e-4)
