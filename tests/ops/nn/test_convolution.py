import numpy as np
import pytest
import torch
import torch.nn.functional as F

import customops as co
from customops.ops import nn
from customops.ops.common import threads
from customops.ops.nn import _patches
from tests.ops.nn.against_torch import close, every_transform, first_order, like


def torch_conv(x, w, bias=None, stride=1, padding=0, dilation=1, groups=1):
    rank = x.ndim - 2
    pairs = [(padding, padding)] * rank if isinstance(padding, int) else padding
    x = F.pad(x, [side for pair in reversed(pairs) for side in pair])
    return getattr(F, f"conv{rank}d")(x, w, bias, stride, 0, dilation, groups)


def torch_conv_transpose(x, w, bias, stride, padding, dilation, groups, output_padding):
    function = getattr(F, f"conv_transpose{x.ndim - 2}d")
    y = function(x, w, bias, stride, 0, output_padding, groups, dilation)
    return y[..., *[slice(before, -after or None) for before, after in padding]]


def random_layer(seed):
    rng = np.random.default_rng(seed)
    rank, groups = seed % 3 + 1, int(rng.integers(1, 4))
    kernel, stride, dilation = (tuple(rng.integers(1, 4, rank).tolist()) for _ in range(3))
    if seed % 2:
        stride = (1,) * rank
    if seed % 4 > 1:
        dilation = (1,) * rank
    options = {"stride": stride, "dilation": dilation, "groups": groups}
    options["padding"] = rng.integers(0, 4, (rank, 2)).tolist()
    sizes = [(k - 1) * d + rng.integers(1, 6) for k, d in zip(kernel, dilation, strict=True)]
    channels, outputs = rng.integers(1, 4, 2)
    x = rng.normal(size=(rng.choice([1, 2, 9]), groups * channels, *sizes))
    return rng, x, rng.normal(size=(groups * outputs, channels, *kernel)), options


@pytest.fixture(
    params=["default", "rows", "outermost", "outermost rows", "one matrix", "threaded rows"]
)
def strategy(request, monkeypatch):
    """Makes small inputs take the paths, and the many blocks, of large ones."""
    if request.param != "default":
        monkeypatch.setattr(_patches, "_BLOCK_BYTES", 3000)
        monkeypatch.setattr(_patches, "_WIDE", 1 if "rows" in request.param else 10**9)
        innermost = "outermost" not in request.param
        monkeypatch.setattr(_patches, "_batch_goes_innermost", lambda *_: innermost)
    if "threaded" in request.param:
        for name, value in {"_SMALL": 400, "_WORTH_A_THREAD": 1, "_NARROWEST_STRIP": 1}.items():
            monkeypatch.setattr(threads, name, value)
        monkeypatch.setattr(threads, "_count", lambda: 3)


def test_conv_matches_torch(strategy):
    for seed in range(48):
        rng, x, w, options = random_layer(seed)
        first_order(
            lambda *xs, options=options: nn.conv(*xs, **options),
            lambda *xs, options=options: torch_conv(*xs, **options),
            *(x, w, rng.normal(size=len(w))),
        )


def test_conv_transpose_matches_torch(strategy):
    for seed in range(48):
        rng, x, w, options = random_layer(seed)
        limits = np.maximum(options["stride"], options["dilation"])
        y = like(rng, nn.conv(x, w, **options))
        options["output_padding"] = rng.integers(0, limits).tolist()
        if min(x.shape[2:]) < 3:  # the padding could leave nothing
            options["padding"] = [(0, 0)] * len(limits)
        first_order(
            lambda *xs, options=options: nn.conv_transpose(*xs, **options),
            lambda *xs, options=options: torch_conv_transpose(*xs, **options),
            *(y, w, rng.normal(size=x.shape[1])),
        )


@pytest.mark.parametrize("kernel", [(3, 3), (2, 3, 2)])
@pytest.mark.parametrize("groups", [1, 2])
def test_many_channels_into_few(rng, strategy, kernel, groups):
    later = len(kernel) - 1
    x = rng.normal(size=(3, 12 * groups, 7, *[6] * later))
    w = rng.normal(size=(2 * groups, 12, *kernel))
    for options in (
        {"padding": [(1, 0), *[(2, 1)] * later], "dilation": (1, *[2] * later), "groups": groups},
        {"stride": (kernel[0] - 1, *[1] * later), "groups": groups},
    ):
        first_order(
            lambda *xs, options=options: nn.conv(*xs, **options),
            lambda *xs, options=options: torch_conv(*xs, **options),
            *(x, w, rng.normal(size=len(w))),
        )


@pytest.mark.parametrize("seed", [0, 1, 4, 7])
def test_conv_under_every_transform(seed):
    rng, x, w, options = random_layer(seed)
    every_transform(
        lambda *xs: nn.conv(*xs, **options),
        lambda *xs: torch_conv(*xs, **options),
        *(x, w, rng.normal(size=len(w))),
    )


@pytest.mark.parametrize("output_padding", [(0, 0), (1, 2)])
def test_conv_transpose_under_every_transform(rng, output_padding):
    options = (2, 1), ((1, 0), (0, 2)), (1, 3), 2, output_padding
    every_transform(
        lambda *xs: nn.conv_transpose(*xs, *options),
        lambda *xs: torch_conv_transpose(*xs, *options),
        *(rng.normal(size=shape) for shape in [(2, 4, 3, 4), (4, 3, 3, 2), 6]),
    )


def test_complex(rng):
    x, w, b = (like(rng, np.empty(shape, complex)) for shape in [(2, 3, 6), (3, 3, 2), 3])
    first_order(nn.conv, F.conv1d, x, w, b)
    first_order(nn.conv_transpose, F.conv_transpose1d, x, w, b)


def test_four_spatial_axes(rng):
    x, w = rng.normal(size=(2, 2, 3, 4, 3, 4)), rng.normal(size=(3, 2, 2, 2, 3, 1))
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3, 4, 5))
    close(nn.conv(x, w), np.einsum("ncpqrsijkl,ocijkl->nopqrs", windows, w))


def test_input_that_a_stride_never_reaches():
    gradient = co.grad(lambda x: np.sum(nn.conv(x, [[[1.0, 2, 3]]], stride=2)))(np.ones((1, 1, 6)))
    assert gradient.ravel().tolist() == [1, 2, 4, 2, 3, 0]


def test_windows_that_hold_only_padding(rng):
    options = {"stride": 5, "padding": 3}
    first_order(
        lambda x, w: nn.conv(x, w, **options),
        lambda x, w: F.conv1d(x, w, **options),
        *(rng.normal(size=(2, 1, 1)), rng.normal(size=(1, 1, 2))),
    )


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("padding", ["same", "valid", (1, 2)])
def test_forms_of_padding(rng, padding):
    x, w = rng.normal(size=(1, 2, 6, 7)), rng.normal(size=(3, 2, 4, 3))
    expected = F.conv2d(torch.tensor(x), torch.tensor(w), padding=padding, dilation=(1, 2))
    close(nn.conv(x, w, padding=padding, dilation=(1, 2)), expected)


def test_any_strides(rng, strategy):
    x, w = rng.normal(size=(3, 2, 5, 6)), rng.normal(size=(2, 2, 1, 2))
    for view in (np.asfortranarray(x), x[::-1, ::-1, :, ::-1], np.broadcast_to(x[:1, :1], x.shape)):
        first_order(nn.conv, F.conv2d, view, w)
        first_order(nn.conv_transpose, F.conv_transpose2d, view, w)


@pytest.mark.parametrize("function", [nn.conv, nn.conv_transpose])
def test_empty_batch(function):
    x, w = np.ones((0, 2, 5)), np.ones((2, 2, 3))
    dx, dw, db = co.grad(lambda *xs: np.sum(function(*xs)), (0, 1, 2))(x, w, np.ones(2))
    assert dx.shape == x.shape
    close(dw, np.zeros_like(w))
    close(db, np.zeros(2))


def test_vmap_over_no_examples():
    gradient = co.grad(lambda w: np.sum(nn.conv(np.ones((2, 1, 5)), w) ** 2))
    assert co.vmap(gradient)(np.ones((0, 2, 1, 3))).shape == (0, 2, 1, 3)


@pytest.mark.parametrize(
    ("x", "w", "result"),
    [("f2", "f2", "f2"), ("f4", "f8", "f8"), ("u1", "f4", "f4"), ("i8", "i8", "f8")],
)
def test_dtypes(x, w, result):
    y = nn.conv(np.full((1, 2, 3), 200, x), np.ones((1, 2, 3), w))
    assert (y.dtype, y.item()) == (result, 1200)


@pytest.mark.parametrize(
    ("function", "x", "w", "options", "message"),
    [
        (nn.conv, (1, 3, 5), (4, 2, 3), {}, "has 3 channels, but w .* expects 2"),
        (nn.conv, (1, 4, 5), (3, 2, 3), {"groups": 2}, "groups=2 does not divide the 3 output"),
        (nn.conv, (1, 1, 4), (1, 1, 3), {"dilation": 3, "padding": 1}, r"spans \(7,\).*\(6,\)"),
        (nn.conv, (3, 5, 5), (1, 3, 2, 2), {}, r"pass x\[None\]"),
        (nn.conv, (1, 1, 5), (2, 1, 3), {"bias": np.ones(1)}, r"bias has shape \(1,\), expected"),
        (nn.conv, (1, 1, 5), (1, 1, 0), {}, "empty"),
        (nn.conv, (1, 1, 5), (1, 1, 3), {"stride": 0}, "stride must be at least 1"),
        (nn.conv, (1, 1, 5), (1, 1, 3), {"stride": 1.5}, "stride must be an int"),
        (nn.conv, (1, 1, 5), (1, 1, 3), {"stride": (1, 1)}, "1 spatial axes"),
        (nn.conv, (1, 1, 5), (1, 1, 3), {"padding": -1}, "padding must be at least 0"),
        (nn.conv, (1, 1, 5), (1, 1, 3), {"padding": [(1, 1, 1)]}, "before, after"),
        (nn.conv, (1, 1, 5), (1, 1, 3), {"padding": "full"}, "'same', 'valid'"),
        (nn.conv, (1, 1, 5), (1, 1, 3), {"padding": "same", "stride": 2}, "needs stride 1"),
        (nn.conv_transpose, (1, 3, 5), (2, 3, 3), {}, "has 3 channels, but w .* expects 2"),
        (nn.conv_transpose, (1, 3, 5), (3, 1, 3), {"groups": 2}, "does not divide"),
        (nn.conv_transpose, (1, 1, 5), (1, 1, 3), {"output_padding": 1}, "smaller than the stride"),
        (nn.conv_transpose, (1, 1, 2), (1, 1, 3), {"padding": 2}, "leaves no output"),
    ],
)
def test_bad_input_raises_at_the_call(function, x, w, options, message):
    with pytest.raises(co.InputError, match=message):
        function(np.ones(x), np.ones(w), **options)
