"""Large arrays that pass between NumPy and XLA without a copy, wherever in memory they lie."""

import ctypes
import mmap
import sys
import tracemalloc

import jax
import numpy as np
import pytest

import customops as co
from customops.bridges.jax.memory import Window, windowed

SHAPE = (1031, 512)  # large enough for a window in any dtype
VALUES = np.random.default_rng(0).integers(-5, 6, SHAPE)


def placed(values, offset):
    """A copy at this many bytes from a multiple of 64, among bytes that read as NaN."""
    room = np.full(values.nbytes + 4 * mmap.PAGESIZE, 255, np.uint8)
    start = -room.ctypes.data % mmap.PAGESIZE + 128 + offset
    x = room[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    x[...] = values
    return x


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float32", "float64", "complex128"])
def test_every_offset_gives_numpys_result(dtype):
    def f(x, y):
        return x * x + y

    run, values = co.jit(f), VALUES.astype(dtype)
    assert windowed(co.trace(f, values, values)) == {0, 1}
    for offset in (0, 1, 2, 4, 8, 16, 24, 32, 48, 56, 63):
        x, y = placed(values, offset), placed(values[::-1], 63 - offset)
        np.testing.assert_array_equal(run(x, y), f(values, values[::-1]), strict=True)
        np.testing.assert_array_equal(x, values)


@pytest.mark.parametrize("offset", [0, 8, 16, 48, 56])
def test_xla_takes_a_window_without_a_copy(offset):
    x = placed(VALUES.astype("float32"), offset)
    elements, start = Window.around(x)
    on_device = jax.device_put(elements, jax.devices("cpu")[0])
    assert on_device.unsafe_buffer_pointer() + 4 * int(start) == x.ctypes.data


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda x: x[::-1],
        lambda x: np.repeat(x, 2, 1)[:, ::2],
        lambda x: np.broadcast_to(x[0], x.shape),
        lambda x: x.astype(x.dtype.newbyteorder()),
        co.freeze,
    ],
)
def test_any_layout_gives_the_same_gradient(arrange):
    x = arrange(VALUES / 4)
    got = co.jit(co.grad(lambda x: np.sum(np.sin(x))))(x)
    np.testing.assert_allclose(got, np.cos(x), rtol=1e-14)


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
def test_a_window_stays_on_the_pages_of_its_array():
    size = 1 << 20
    pages = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    x = pages[mmap.PAGESIZE : -mmap.PAGESIZE].view(np.float64)
    x[:] = np.arange(x.size)
    for guard in (pages, pages[-mmap.PAGESIZE :]):
        address = ctypes.c_void_p(guard.ctypes.data)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    for part in (x, x[1:], x[:-1], x[3:-2], x[:-8]):
        elements, start = Window.around(part)
        first = elements.ctypes.data - x.ctypes.data
        assert not np.may_share_memory(elements, pages) or 0 <= first <= size - elements.nbytes
        np.testing.assert_array_equal(elements.copy()[start : start + part.size], part)
    np.testing.assert_array_equal(co.jit(np.negative)(x), -x)


def test_a_later_write_changes_the_next_result_and_no_earlier_one():
    x, run = placed(VALUES / 1, 16), co.jit(lambda x: (x, x + 0, np.sum(2 * x)))
    first = run(x)
    x += 1
    for results, expected in ((first, VALUES), (run(x), VALUES + 1)):
        np.testing.assert_array_equal(results[:2], [expected, expected])
        assert results[2] == 2 * expected.sum()
        assert not any(np.shares_memory(y, x) for y in results)


def test_only_large_inputs_that_are_read_elementwise_get_windows():
    def f(elementwise, multiplied, small, unread):
        return (np.exp(elementwise) + multiplied + small) @ multiplied.T

    x = VALUES / 8
    graph = co.trace(f, x, x, x[0], x)
    assert windowed(graph) == {0}
    got = graph.compile(backend="jax")(x, -x, x[0], x)
    np.testing.assert_allclose(got, f(x, -x, x[0], x), rtol=1e-10, atol=1e-10)


def test_an_op_that_is_called_back_gets_the_array_alone():
    class Cube(co.UserFunction):
        signature = "()->()"

        def forward(self, ctx, x):
            return np.frombuffer(x.tobytes()).reshape(x.shape) ** 3

        def backward(self, ctx, g):
            return 3 * g * ctx.inputs[0] ** 2

    run, x = co.jit(co.value_and_grad(lambda x: Cube()(x).sum())), placed(VALUES / 1, 16)
    assert "called back" in run.explain(x)
    value, gradient = run(x)
    assert value == (VALUES**3).sum()
    np.testing.assert_array_equal(gradient, 3 * VALUES**2)


@pytest.mark.parametrize("rows", [1, len(VALUES)])
@pytest.mark.parametrize("offset", [0, 16])
def test_a_compiled_graphs_results_are_the_callers_own(rows, offset):
    values = VALUES[:rows] / 1
    weight, x = co.freeze(3 * values), placed(values, offset)
    graph = co.trace(lambda x: (x, x, weight, x.T.T, -x, -x), x)
    run = graph.compile(backend="jax")
    for _ in range(2):
        for y, factor in zip(run(x), (1, 1, 3, 1, -1, -1), strict=True):
            np.testing.assert_array_equal(y, factor * values, strict=True)
            y[...] = np.nan
    np.testing.assert_array_equal(x, values)


def test_a_compiled_graphs_large_result_is_not_copied():
    x = placed(VALUES / 1, 16)
    run = co.trace(np.negative, x).compile(backend="jax")
    run(x)
    tracemalloc.start()
    try:
        y, peak = run(x), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(y, -x)
    assert peak < x.nbytes / 10
