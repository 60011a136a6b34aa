"""Every op of the table under every JAX transform, against the same function written in JAX."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import grad, jacfwd, jacrev, jit, lax, vmap

import customops as co
from tests.bridges.zoo import BATCH, CASES, X

pytestmark = pytest.mark.usefixtures("jax64")


def total(f):
    return lambda x: jnp.sum(jnp.sin(f(x)))


def scanned(f):
    return lambda x: lax.scan(lambda c, row: (jnp.tanh(f(c)) * row,) * 2, x, BATCH)[1]


def branched(f):
    return lambda x: lax.cond(x[1] < 0, f, jnp.cos, x)


def by_custom_jvp(f):
    """A rule that takes a batched jvp of `f`, which reverse mode then has to transpose."""
    g = jax.custom_jvp(vmap(f))
    g.defjvp(lambda x, t: vmap(lambda x, t: jax.jvp(f, (x,), (t,)))(*x, *t))
    return g


FIRST_ORDER = {
    "value": lambda f: f(X),
    "grad": lambda f: grad(total(f))(X),
    "jvp": lambda f: jax.jvp(f, (X,), (BATCH[1],)),
    "vmap": lambda f: vmap(f, in_axes=1, out_axes=1)(BATCH.T),
    "jacfwd": lambda f: jacfwd(f)(X),
    "jacrev": lambda f: jacrev(f)(X),
    "vmap(grad)": lambda f: vmap(grad(total(f)))(BATCH),
    "grad(vmap)": lambda f: grad(total(vmap(f)))(BATCH),
    "vmap(vmap(jacrev))": lambda f: vmap(vmap(jacrev(f)))(np.stack([BATCH, -BATCH])),
    "grad(jit)": lambda f: grad(total(jit(f)))(X),
    "grad(remat)": lambda f: grad(total(jax.checkpoint(f)))(X),
    "grad(scan)": lambda f: grad(total(scanned(f)))(X),
    "vmap(grad(cond))": lambda f: vmap(grad(total(branched(f))))(BATCH),
    "grad(custom_jvp)": lambda f: grad(total(by_custom_jvp(f)))(BATCH),
    "transpose(vjp)": lambda f: jax.linear_transpose(jax.vjp(f, X)[1], X)((X,)),
    "jvp(pullback)": lambda f: jax.jvp(jax.vjp(f, X)[1], (X,), (BATCH[1],)),
}
HIGHER_ORDER = {
    "hessian": lambda f: jax.hessian(total(f))(X),
    "grad(vmap(grad))": lambda f: grad(total(vmap(grad(total(f)))))(BATCH),
    "jacfwd(jacfwd)": lambda f: jacfwd(jacfwd(f))(X),
    "grad(grad(scan))": lambda f: grad(total(grad(total(scanned(f)))))(X),
    "grad(jvp(grad))": lambda f: grad(total(lambda x: jax.jvp(grad(total(f)), (x,), (x,))[1]))(X),
}
TRANSFORMS = {**FIRST_ORDER, **HIGHER_ORDER}


@functools.cache
def expected(case, transform):
    _, twin = CASES[case].functions(None, jnp)
    return quickly(lambda: TRANSFORMS[transform](twin))


def quickly(function):
    """Compile as one program, and spend no time on making it fast."""
    return jit(function, compiler_options={"xla_backend_optimization_level": 0})()


def check(case, transform, got):
    for ours, theirs in zip(*map(jax.tree.leaves, (got, expected(case, transform))), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-11, strict=True)


# Both modes share the primitive's rules, so one op takes the native mode through every nesting.
NATIVE = ["value", "jvp", "jacrev", "vmap(grad)", "grad(vmap)", "hessian"]
CELLS = [
    pytest.param(case, native, name, id=f"{case}-{'native' if native else 'host'}-{name}")
    for case in CASES
    for native in (False, True)
    for name in (NATIVE if native and case != "matvec" else TRANSFORMS)
]


@pytest.mark.parametrize(("case", "native", "transform"), CELLS)
def test_compiled(case, native, transform):
    f, _ = CASES[case].functions(co.to_jax(CASES[case].op, native=native), jnp)
    check(case, transform, quickly(lambda: TRANSFORMS[transform](f)))


@pytest.mark.parametrize("transform", ["value", "grad", "jvp", "vmap(grad)", "hessian"])
@pytest.mark.parametrize("case", CASES)
def test_eager(case, transform):
    f, _ = CASES[case].functions(co.to_jax(CASES[case].op), jnp)
    check(case, transform, TRANSFORMS[transform](f))
