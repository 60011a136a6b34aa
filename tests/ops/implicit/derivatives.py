"""One check for solvers: values and two derivatives, in both modes, against an exact function."""

import numpy as np

import customops as co


def follows(solved, exact, x, rtol=1e-7, second=True):
    """`exact` is a closed form that can be traced."""
    x = np.asarray(x, float)
    v = np.cos(np.arange(x.size)).reshape(x.shape)

    def close(transform):
        got, wanted = transform(solved), transform(exact)
        np.testing.assert_allclose(got, wanted, rtol=rtol, atol=rtol * np.abs(wanted).max())

    def gradient(f):
        return co.grad(lambda x: np.sum(np.sin(np.real((1 - 0.5j) * f(x)))))

    close(lambda f: co.vjp(f, x)[0])
    close(lambda f: gradient(f)(x))
    close(lambda f: co.jvp(f, (x,), (v,))[1])
    if second:
        close(lambda f: co.jvp(gradient(f), (x,), (v,))[1])
        close(lambda f: co.jacobian(gradient(f))(x))


def differences(f, x, step=1e-5):
    """The gradient of a scalar function of a vector."""
    return np.array([(f(x + e) - f(x - e)) / (2 * step) for e in step * np.eye(len(x))])
