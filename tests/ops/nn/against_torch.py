"""Compare a function with its PyTorch twin: values, and derivatives under every transform."""

import numpy as np
import torch

import customops as co


def close(actual, expected, tolerance=1e-10):
    expected = expected.detach().resolve_conj().numpy() if torch.is_tensor(expected) else expected
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def like(rng, x):
    values = rng.normal(size=np.shape(x))
    return values + 1j * rng.normal(size=x.shape) if np.iscomplexobj(x) else values


def first_order(ours, theirs, *inputs):
    """The value, and the gradient for a random cotangent."""
    tensors = [torch.tensor(np.array(x), requires_grad=True) for x in inputs]
    expected = theirs(*tensors)
    y, pullback = co.vjp(ours, *inputs)
    close(y, expected)
    close(ours(*inputs), expected)
    g = like(np.random.default_rng(1), y)
    gradients = torch.autograd.grad(expected, tensors, torch.tensor(g))
    for actual, wanted in zip(pullback(g), gradients, strict=True):
        close(actual, wanted)


def every_transform(ours, theirs, *inputs):
    """Forward mode, both kinds of second derivative, and vmap over each input and over all."""
    first_order(ours, theirs, *inputs)
    rng = np.random.default_rng(2)
    every = tuple(range(len(inputs)))
    tangents = tuple(like(rng, x) for x in inputs)
    tensors, directions = tuple(map(torch.tensor, inputs)), tuple(map(torch.tensor, tangents))
    slope = torch.autograd.functional.jvp(theirs, tensors, directions)[1]
    close(co.jvp(ours, inputs, tangents)[1], slope)

    gradient = co.grad(lambda *xs: np.sum(np.sin(ours(*xs))), every)
    curvature = torch.autograd.functional.vhp(
        lambda *xs: theirs(*xs).sin().sum(), tensors, directions
    )[1]
    for product in (co.jvp(gradient, inputs, tangents)[1], co.vjp(gradient, *inputs)[1](tangents)):
        for actual, wanted in zip(product, curvature, strict=True):
            close(actual, wanted, 1e-9)

    for mapped in {*((i,) for i in every), every}:
        axes = tuple(0 if i in mapped else None for i in every)
        examples = [
            [x * scale if i in mapped else x for i, x in enumerate(inputs)]
            for scale in (1.0, 0.5, 1.25)
        ]
        stacked = [np.stack([e[i] for e in examples]) if i in mapped else inputs[i] for i in every]
        close(co.vmap(ours, axes)(*stacked), np.stack([ours(*e) for e in examples]))
        looped = zip(*(gradient(*e) for e in examples), strict=True)
        for actual, rows in zip(co.vmap(gradient, axes)(*stacked), looped, strict=True):
            close(actual, np.stack(rows))
