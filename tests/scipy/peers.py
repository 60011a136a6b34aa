"""Problems that SciPy solves here, and Diffrax and Optimistix in `peers.json`.

To write that file again, install those two and run `python -m tests.scipy.peers`.
"""

import json
from pathlib import Path

import numpy as np

FILE = Path(__file__).with_suffix(".json")
TIMES = np.linspace(0, 3, 4)


def predation(xp, t, y, p):
    return xp.stack([p[0] * y[0] - p[1] * y[0] * y[1], p[3] * y[0] * y[1] - p[2] * y[1]])


def robertson(xp, t, y, p):
    slow, fast = 0.04 * p[0] * y[0] - 1e4 * p[2] * y[1] * y[2], 3e7 * p[1] * y[1] ** 2
    return xp.stack([-slow, slow - fast, fast])


def network(xp, t, y, p):
    return xp.tanh(p.reshape(7, 7) @ y) - y + xp.sin(t)


def bratu(xp, u, p):
    return xp.diff(xp.pad(u, 1), 2) * 25 + p[0] * xp.exp(p[1] * u)


def misfit(xp, c, p):
    return c[0] * xp.exp(-c[1] * TIMES) - p[0] / (1 + p[1] * TIMES)


FLOWS = {
    "predation": (predation, [1.0, 1.0], [1.5, 1.0, 3.0, 1.0], "DOP853"),
    "robertson": (robertson, [1.0, 0.0, 0.0], [1.0, 1.0, 1.0], "LSODA"),
    "network": (network, np.linspace(-1, 1, 7), np.cos(np.arange(49.0) ** 2), "RK45"),
}
SOLUTIONS = {
    "root": (bratu, np.zeros(4), [1.0, 2.0]),
    "least_squares": (misfit, np.ones(2), [1.0, 0.5]),
}


def main():
    import diffrax
    import jax
    import optimistix

    jax.config.update("jax_enable_x64", True)
    xp, found = jax.numpy, {"by": [f"{m.__name__} {m.__version__}" for m in (diffrax, optimistix)]}
    for name, (f, y0, p, method) in FLOWS.items():

        def flow(p, f=f, y0=y0, method=method):
            return diffrax.diffeqsolve(
                diffrax.ODETerm(lambda t, y, p: f(xp, t, y, p)),
                diffrax.Kvaerno5() if method == "LSODA" else diffrax.Tsit5(),
                *(0, TIMES[-1], None, xp.array(y0), p),
                saveat=diffrax.SaveAt(ts=TIMES),
                stepsize_controller=diffrax.PIDController(rtol=1e-11, atol=1e-13),
            ).ys

        found[name] = jax.grad(lambda p: xp.sin(flow(p)).sum())(xp.array(p)).tolist()
    for name, solve, solver in (
        ("root", optimistix.root_find, optimistix.Newton(1e-13, 1e-13)),
        ("least_squares", optimistix.least_squares, optimistix.GaussNewton(1e-13, 1e-13)),
    ):
        f, x0, p = SOLUTIONS[name]

        def loss(p, f=f, x0=x0, solve=solve, solver=solver):
            return xp.sin(solve(lambda x, p: f(xp, x, p), solver, xp.array(x0), p).value).sum()

        found[name] = jax.grad(loss)(xp.array(p)).tolist()
    FILE.write_text("{\n" + json.dumps(found)[1:-1].replace('], "', '],\n"') + "\n}\n")


if __name__ == "__main__":
    main()
