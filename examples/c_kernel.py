"""A C kernel, called through ctypes. It needs a C compiler: `cc`, or the one that CC names."""

import ctypes
import functools
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import customops as co

SOURCE = """
#include <stddef.h>

/* y[i] = x[i] + decay * y[i-1], in place. */
void smooth(double *x, size_t n, double decay) {
    for (size_t i = 1; i < n; i++) x[i] += decay * x[i - 1];
}

/* Turns the cotangent g into the gradient for x, and returns the gradient for decay. */
double smooth_backward(double *g, const double *y, size_t n, double decay) {
    double total = 0;
    for (size_t i = n; i > 1; i--) {
        total += g[i - 1] * y[i - 2];
        g[i - 2] += decay * g[i - 1];
    }
    return total;
}
"""


@functools.cache
def library() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        source, binary = Path(folder, "smooth.c"), Path(folder, "smooth.so")
        source.write_text(SOURCE)
        compiler = shlex.split(os.environ.get("CC", "cc"))
        subprocess.run([*compiler, "-O2", "-shared", "-fPIC", source, "-o", binary], check=True)
        loaded = ctypes.CDLL(str(binary))
    vector = np.ctypeslib.ndpointer(np.float64, ndim=1, flags="C_CONTIGUOUS")
    loaded.smooth.argtypes = [vector, ctypes.c_size_t, ctypes.c_double]
    loaded.smooth.restype = None
    loaded.smooth_backward.argtypes = [vector, vector, ctypes.c_size_t, ctypes.c_double]
    loaded.smooth_backward.restype = ctypes.c_double
    return loaded


@co.register("examples.smooth")
class Smooth(co.UserFunction):
    """Exponential smoothing of a float64 series."""

    signature = "(n),()->(n)"  # the kernel sees one series; the engine loops over batches
    copy_arguments = True  # private, writable, contiguous arrays, which C may overwrite
    checks = co.Checks(domain={"decay": co.domains.interval(0, 1)}, dtypes=("float64",), order=1)

    def forward(self, ctx: co.Context, x: co.Array, decay: co.Array) -> co.Array:
        library().smooth(x, x.size, float(decay))
        return x

    def backward(self, ctx: co.Context, g: co.Array) -> tuple[co.Array, float]:
        (_, decay), (y,) = ctx.inputs, ctx.outputs
        by_decay = library().smooth_backward(g, y, g.size, float(decay))
        return g, by_decay

    def jvp(self, ctx: co.Context, dx: co.Array, ddecay: co.Array) -> co.Array:
        """Tracing cannot see into C, so forward mode needs its own rule: the same recurrence."""
        (_, decay), (y,) = ctx.inputs, ctx.outputs
        return self(dx + ddecay * np.concatenate([np.zeros(1), y[:-1]]), decay)


def main() -> None:
    smooth = Smooth()
    print(co.verify(smooth))

    series = np.random.default_rng(0).normal(size=(4, 100))
    by_decay = co.vmap(co.grad(lambda decay, x: smooth(x, decay)[-1]), (None, 0))(0.5, series)
    print("each series' gradient by the decay:", by_decay)
    lags = np.arange(100)[::-1]
    np.testing.assert_allclose(by_decay, series @ (lags * 0.5 ** (lags - 1.0)))


if __name__ == "__main__":
    main()
