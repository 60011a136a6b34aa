import numpy as np
import pytest
import torch
import torch.nn.functional as F

import customops as co
from customops.ops import nn
from tests.ops.nn.against_torch import close, every_transform, first_order


def random_pool(seed):
    rng = np.random.default_rng(seed)
    rank = seed % 3 + 1
    kernel = rng.integers(1, 8 if seed % 5 == 0 else 4, rank)
    stride = kernel if seed % 4 == 0 else rng.integers(1, 4, rank)
    options = {
        "stride": stride.tolist(),
        "padding": rng.integers(0, kernel // 2 + 1).tolist(),
        "ceil_mode": bool(rng.integers(2)),
    }
    return rng, kernel, options


def total_gradient(function, x, *args, **options):
    x = np.array(x, float)[None, None]
    return co.grad(lambda x: np.sum(function(x, *args, **options)))(x)[0, 0]


def test_max_pool_matches_torch_with_ties():
    for seed in range(120):
        rng, kernel, options = random_pool(seed)
        dilation = rng.integers(1, 3, len(kernel))
        sizes = (kernel - 1) * dilation + rng.integers(1, 6, len(kernel))
        options["dilation"], k = dilation.tolist(), kernel.tolist()
        theirs = getattr(F, f"max_pool{len(k)}d")
        first_order(
            lambda x, k=k, options=options: nn.max_pool(x, k, **options),
            lambda x, k=k, options=options, theirs=theirs: theirs(x, k, **options),
            rng.integers(-5, 1, (2, 3, *sizes)).astype(float),
        )


def test_avg_pool_matches_torch():
    for seed in range(120):
        rng, kernel, options = random_pool(seed)
        options["count_include_pad"], k = bool(rng.integers(2)), kernel.tolist()
        if len(k) > 1 and seed % 7 == 0:
            options["divisor_override"] = 5
        theirs = getattr(F, f"avg_pool{len(k)}d")
        first_order(
            lambda x, k=k, options=options: nn.avg_pool(x, k, **options),
            lambda x, k=k, options=options, theirs=theirs: theirs(x, k, **options),
            rng.normal(size=(2, 3, *kernel + rng.integers(0, 5, len(k)))),
        )


@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
@pytest.mark.parametrize("arguments", [(2,), (3, 2, 1), ((5, 6),)])
def test_every_transform(rng, name, arguments):
    every_transform(
        lambda x: getattr(nn, name)(x, *arguments, ceil_mode=True),
        lambda x: getattr(F, f"{name}2d")(x, *arguments, ceil_mode=True),
        rng.normal(size=(2, 2, 5, 6)),
    )


def test_uneven_padding(rng):
    x, pairs, sides = rng.normal(size=(2, 2, 5, 6)), ((2, 0), (0, 1)), (0, 1, 2, 0)
    first_order(
        lambda x: nn.max_pool(x, 3, 2, pairs),
        lambda x: F.max_pool2d(F.pad(x, sides, value=-np.inf), 3, 2),
        x,
    )

    def mean(x):
        return F.avg_pool2d(F.pad(x, sides), 3, 2)

    first_order(lambda x: nn.avg_pool(x, 3, 2, pairs), mean, x)
    first_order(
        lambda x: nn.avg_pool(x, 3, 2, pairs, count_include_pad=False),
        lambda x: mean(x) / mean(torch.ones_like(x)),
        x,
    )


def test_dilated_average(rng):
    first_order(
        lambda x: nn.avg_pool(x, 3, 2, 1, dilation=2),
        lambda x: F.conv1d(x, torch.ones(1, 1, 3).double() / 3, None, 2, 1, 2),
        rng.normal(size=(2, 1, 9)),
    )


def test_a_last_partial_window():
    close(total_gradient(nn.avg_pool, range(4), 3, 2, ceil_mode=True), [1 / 3, 1 / 3, 5 / 6, 1 / 2])


def test_ceil_mode_drops_a_window_that_starts_after_the_data():
    y = nn.max_pool(np.arange(5.0)[None, None], 2, 2, 1, ceil_mode=True)
    assert y.ravel().tolist() == [0, 2, 4]


@pytest.mark.parametrize("size", [2, 12])
def test_the_first_tie_wins_and_padding_never_does(size):
    first = np.eye(size)[0]
    close(total_gradient(nn.max_pool, [5] * size, size), first)
    close(total_gradient(nn.max_pool, [-np.inf] * size, size + 1, padding=[(1, 0)]), first)


@pytest.mark.parametrize("size", [3, 12])
def test_nan_wins(size):
    x = np.arange(float(size))
    x[1] = np.nan
    assert np.isnan(nn.max_pool(x[None, None], size)).all()
    close(total_gradient(nn.max_pool, x, size), np.eye(size)[1])


def test_an_infinite_cotangent_reaches_only_the_winner():
    pullback = co.vjp(lambda x: nn.max_pool(x, 2), np.array([[[1.0, 2.0]]]))[1]
    assert pullback(np.array([[[np.inf]]]))[0].ravel().tolist() == [0, np.inf]


def test_integers():
    x = np.array([[[-100, -120, 100, 120]]], np.int8)
    y = nn.max_pool(x, 2, padding=1)
    assert (y.dtype, y.ravel().tolist()) == (np.int8, [-100, 100, 120])
    assert nn.avg_pool(x, 2).ravel().tolist() == [-110, 110]


@pytest.mark.parametrize("function", [nn.max_pool, nn.avg_pool])
@pytest.mark.parametrize("kernel", [2, 4])
def test_empty_batch(function, kernel):
    x = np.ones((0, 2, 4, 4))
    assert co.grad(lambda x: np.sum(function(x, kernel)))(x).shape == x.shape


@pytest.mark.parametrize("function", [nn.max_pool, nn.avg_pool])
@pytest.mark.parametrize(
    ("shape", "arguments", "message"),
    [
        ((1, 1, 3), (4,), "larger than the padded input"),
        ((4, 4), (2,), r"expected \(batch, channels"),
        ((1, 4, 4), ((2, 2),), "1 spatial axes"),
        ((1, 1, 4), (0,), "kernel must be at least 1"),
        ((1, 1, 4), (2, 1, 2), "nothing but padding"),
        ((1, 1, 0), (2, 1, 1), "empty spatial axis"),
    ],
)
def test_bad_input_raises_at_the_call(function, shape, arguments, message):
    with pytest.raises(co.InputError, match=message):
        function(np.ones(shape), *arguments)


def test_avg_pool_does_not_take_a_dilation_for_ceil_mode():
    with pytest.raises(co.InputError, match="dilation by keyword"):
        nn.avg_pool(np.ones((1, 1, 8)), 2, 1, 0, 2)
