"""Large results are handed over without a copy where that is safe, and only there."""

import subprocess
import sys

import numpy as np
import pytest

import customops as co

X = np.linspace(0.1, 1, 64 * 128).reshape(64, 128)


class Noted(co.UserFunction):
    """Doubles, and tells where its results lie. With `held`, it keeps them too."""

    held: bool = False
    signature = "()->()"
    keeps = ()

    def __post_init__(self):
        self.log = type("Log", (), {"addresses": [], "arrays": []})

    def noted(self, y):
        self.log.addresses.append(y.ctypes.data)
        self.log.arrays.extend([y] * self.held)
        return y

    def forward(self, ctx, x):
        return self.noted(2 * x)

    def backward(self, ctx, g):
        return self.noted(2 * g)


WAYS = {
    "vjp": lambda f: co.vjp(f, X)[0],
    "vmap": lambda f: co.vmap(f)(X),
    "vmap along 1": lambda f: co.vmap(f, 1, 1)(X),
    "gradient": lambda f: co.grad(lambda x: np.sum(f(x.T) * X.T))(X),
}


@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_a_result_is_copied_if_and_only_if_another_holds_it(way, held):
    op = Noted(held)
    result = WAYS[way](op)
    assert (result.ctypes.data in op.log.addresses[-1:]) != held
    np.testing.assert_array_equal(result, 2 * X)
    result[...] = 0
    assert all(y.all() for y in op.log.arrays)


def test_a_result_that_the_pullback_reads_is_copied():
    y, pullback = co.vjp(np.exp, X)
    y[...] = 0
    np.testing.assert_array_equal(pullback(np.ones_like(X))[0], np.exp(X))


@pytest.mark.parametrize("transform", [co.vmap, lambda f: lambda x: co.vjp(f, x)[0]])
def test_results_share_memory_with_nothing(transform):
    def f(x):
        y = x + 1
        return x, y, y, y[::-1], np.broadcast_to(y[:1], y.shape)

    x = X.copy()
    arrays = [x, *transform(f)(x)]
    for i, a in enumerate(arrays):
        assert a.flags.writeable and 0 not in a.strides
        assert not any(np.shares_memory(a, b) for b in arrays[:i])


def test_a_gradient_that_is_not_finite_is_seen_in_its_last_element():
    x = np.ones((300, 700)).T
    x[-1, -1] = 0
    with pytest.warns(co.NonFiniteWarning):
        assert co.grad(lambda x: np.sqrt(x).sum())(x)[-1, -1] == np.inf


@pytest.mark.skipif(sys.platform != "linux", reason="it is about glibc's heap")
def test_a_repeated_gradient_finds_its_memory_in_the_heap():
    code = """if True:
        import resource, numpy as np, customops as co
        x, f = np.ones(100_000), co.grad(lambda x: np.sin(np.sin(np.sin(np.sin(x)))).sum())
        faults = []
        for _ in range(6):
            f(x)
            faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
        assert faults[-1] - faults[-2] < x.nbytes / resource.getpagesize(), faults
    """
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


@pytest.mark.filterwarnings("error")
def test_a_gradient_whose_sum_overflows_is_finite():
    _, pullback = co.vjp(np.negative, np.ones(100_000))
    np.testing.assert_array_equal(pullback(np.full(100_000, 1e308))[0], -1e308)
