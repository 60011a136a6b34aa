"""Every built-in op as PyTorch operations, and some as JAX's, against what NumPy gives."""

import itertools

import numpy as np
import pytest
import torch

import customops as co
from customops.checks.inputs.generation import cases_of
from customops.core.calling.hooks import as_tuple
from customops.core.calling.rules import only, select
from customops.core.op.settings import settings_of

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
SOLVERS = ("implicit.", "sparse.solve")
BUILTINS = [
    name
    for name in co.list_ops()
    if co.get(name).__module__.startswith("customops.") and not name.startswith(SOLVERS)
]
LINEAR_ALGEBRA_ON_THE_HOST = {"logm", "sqrtm", "solve_riccati", "solve_sylvester"}
SPECIAL_IN_PYTORCH = {
    *("beta", "betaln", "chdtr", "chdtrc", "cosm1", "digamma", "entr", "erf", "erfc", "erfcinv"),
    *("erfcx", "erfinv", "exp10", "expit", "gamma", "gammainc", "gammaincc", "gammaln", "gammasgn"),
    *("huber", "hurwitz_zeta", "i0", "i0e", "i1", "i1e", "legacy_i0", "bessel_derivative", "k0"),
    *("k0e", "k1", "k1e", "kl_div", "log_expit", "log_ndtr", "logit", "logsumexp", "mills_ratio"),
    *("ndtr", "ndtri", "polygamma", "rel_entr", "xlog1py", "xlogy"),
    *("boxcox", "boxcox1p", "inv_boxcox", "inv_boxcox1p", "exprel", "loggamma", "rgamma", "powm1"),
    *("pseudo_huber", "sindg", "cosdg", "tandg", "cotdg"),
    *(name.removeprefix("special.") for name in BUILTINS if name.startswith("special.eval_")),
}
VECTORS = "eig", "eigvals", "eigh", "svd", "qr"


def samples(name):
    """A few of the verifier's cases of each variant: the first of each dtype, and some shapes."""
    cls = co.get(name)
    for op in list(cls.variants()) or [cls()]:
        cases = [case.inputs for case in cases_of(op, 0) if case.kind in ("ordinary", "example")]
        kinds = {tuple((x.dtype, x.ndim) for x in inputs): inputs for inputs in cases}
        yield from ((op, inputs) for inputs in itertools.islice(kinds.values(), 6))


def close(got, expected, precision):
    scale = np.max(np.abs(expected[np.isfinite(expected)]), initial=0)
    tolerance = 1e-10 if precision == np.float64 else 1e-4
    got = got.numpy(force=True) if isinstance(got, torch.Tensor) else np.asarray(got)
    np.testing.assert_allclose(got, expected, tolerance, tolerance * scale, strict=True)


def unique(op):
    """The op, without the signs and the order that two LAPACKs may choose differently."""
    if not isinstance(op, tuple(co.get(f"linalg.{name}") for name in VECTORS)):
        return op

    def sizes(a):
        return tuple(np.sum(np.abs(y) ** 4) for y in as_tuple(op(a)))

    return sizes


def value_and_gradient(op, inputs, f):
    needs = settings_of(op).differentiable(inputs)
    outputs, pullback = co.vjp(
        lambda *xs: as_tuple(
            f(*(x if x is not None else y for x, y in zip(xs, inputs, strict=True)))
        ),
        *only(inputs, needs),
    )
    rng = np.random.default_rng(0)
    seeds = [
        np.asarray(rng.normal(size=y.shape), y.dtype) if y.dtype.kind in "fc" else None
        for y in outputs
    ]
    try:
        return needs, outputs, seeds, select(pullback(tuple(seeds)), needs)
    except co.NotDifferentiableError:
        return needs, outputs, seeds, []


def precision_of(inputs):
    return np.float32 if any(x.dtype.char in "efF" for x in inputs) else np.float64


def compare(op, inputs, device):
    f = unique(op)
    needs, outputs, seeds, gradients = value_and_gradient(op, inputs, f)
    tensors = [
        torch.tensor(x, device=device, requires_grad=n) for x, n in zip(inputs, needs, strict=True)
    ]
    results = as_tuple(co.to_torch(f, native=True)(*tensors))
    for got, expected in zip(results, outputs, strict=True):
        assert got.device.type == device
        close(got, expected, precision_of([*inputs, expected]))
    pairs = [
        (y, torch.tensor(g, device=device))
        for y, g in zip(results, seeds, strict=True)
        if g is not None
    ]
    if gradients and pairs:
        ys, gs = zip(*pairs, strict=True)
        for got, expected in zip(
            torch.autograd.grad(ys, select(tensors, needs), gs), gradients, strict=True
        ):
            close(got, expected, precision_of(inputs))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", BUILTINS)
def test_values_and_gradients_are_numpys(name, device):
    family, _, short = name.partition(".")
    compared = 0
    for op, inputs in samples(name):
        is_complex = any(x.dtype.kind == "c" for x in inputs) and short != "logsumexp"
        if (family == "linalg" and short in LINEAR_ALGEBRA_ON_THE_HOST) or (
            family == "special" and (short not in SPECIAL_IN_PYTORCH or is_complex)
        ):
            with pytest.raises(co.UnsupportedError, match="PyTorch has no counterpart"):
                co.to_torch(op, native=True)(*map(torch.tensor, inputs))
        else:
            compare(op, inputs, device)
        compared += 1
    assert compared


@pytest.mark.parametrize("name", ["implicit.root", "implicit.flow", "sparse.solve"])
def test_a_solver_runs_on_the_host_alone(name):
    op, inputs = next(samples(name))
    with pytest.raises(co.TracingError, match="cannot run on PyTorch tensors"):
        co.to_torch(op, native=True)(*map(torch.tensor, inputs))


@pytest.mark.parametrize(
    "name",
    [
        "sparse.matmul",
        *(f"linalg.{name}" for name in ("pinv", "lstsq", "polar", "det", "expm")),
        *(f"special.{name}" for name in ("i0", "i0e", "i1", "i1e")),
    ],
)
def test_jax_needs_no_callback(jax64, name):
    op, inputs = next(samples(name))
    _, outputs, seeds, gradients = value_and_gradient(op, inputs, op)

    def both(*xs):
        ys, pullback = jax64.vjp(lambda *xs: as_tuple(co.to_jax(op, native=True)(*xs)), *xs)
        zeros = [np.zeros(y.shape, jax64.dtypes.float0) for y in ys]
        return *ys, *pullback(
            tuple(z if g is None else g for g, z in zip(seeds, zeros, strict=True))
        )

    lowered = jax64.jit(both).lower(*inputs)
    assert "callback" not in lowered.as_text()
    for got, expected in zip(lowered.compile()(*inputs), [*outputs, *gradients], strict=True):
        close(got, expected, np.float64)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize("rows, n", [(1, 4), (3, 2), (4, 7)])
def test_a_stack_of_banded_systems(dtype, rows, n):
    rng = np.random.default_rng(0)
    band, b = (rng.normal(size=(*shape, 2)) @ [1, 1j] for shape in [(2, rows, n), (n, 3)])
    band, b = (x if dtype is np.complex128 else x.real for x in (band, b))
    band[:, 0] = 20
    compare(co.get("linalg.cholesky_banded")(), (band,), "cpu")
    compare(co.get("linalg.solveh_banded")(), (band, b), "cpu")
    for above, adjoint in itertools.product(range(rows), [False, True]):
        op = co.get("linalg.solve_banded")(above, adjoint)
        compare(op, (np.roll(band, above, 1), b), "cpu")
