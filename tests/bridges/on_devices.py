"""Ops on several CPU devices. A script, since the device count is fixed when JAX starts."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import customops as co
from customops.bridges.jax import callback
from tests.bridges import zoo

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_enable_x64", True)

A, XS = zoo.K / 4, np.concatenate([zoo.BATCH, -zoo.BATCH])
mesh = jax.make_mesh((2,), ("i",), axis_types=(AxisType.Auto,))
explicit = jax.make_mesh((2,), ("i",), axis_types=(AxisType.Explicit,))


def loss_of(f):
    return lambda a, xs: jnp.sum(jax.vmap(f, (None, 0))(a, xs) ** 2)


def sharded(f, **options):
    def summed(a, xs):
        return jax.lax.psum(f(a, xs), "i")

    return jax.shard_map(summed, mesh=mesh, in_specs=(P(), P("i")), out_specs=P(), **options)


def check(transform, loss, xs=XS):
    got = transform(loss)(A, xs)
    expected = jax.jit(transform(loss_of(lambda a, x: jnp.exp(a @ x))))(A, XS)
    np.testing.assert_allclose(got, expected, rtol=1e-10)


def jit_grad(f):
    return jax.jit(jax.grad(f))


host = loss_of(co.to_jax(zoo.MatVec()))
check(jit_grad, sharded(host))
check(jit_grad, sharded(host, check_vma=False))
check(jit_grad, sharded(loss_of(co.to_jax(zoo.MatVec(), native=True))))
check(lambda f: jax.jit(jax.hessian(f)), sharded(host))
check(lambda f: f, sharded(host))
for on in (mesh, explicit):
    spread = jax.device_put(XS, NamedSharding(on, P("i")))
    with jax.set_mesh(on):
        for transform in (jit_grad, jax.grad):
            got = transform(lambda a, xs: jnp.sum(co.to_jax(zoo.MatVec())(a, xs) ** 2))(A, spread)
            np.testing.assert_allclose(got, 2 * np.exp(2 * XS @ A.T).T @ XS)
products = [lambda x, w: (x[..., None] * w).sum(1)]
if jax.__version_info__ >= (0, 10):  # JAX 0.8 cannot transpose its own sharded matmul
    products.append(jnp.matmul)
with jax.set_mesh(explicit):
    for target in zoo.Softplus(), lambda y: np.where(y > 0, np.sqrt(y), zoo.Softplus()(y)):
        for native in False, True:
            f = co.to_jax(target, native=native)
            assert jax.typeof(f(spread)).sharding.spec[0] == "i"
            expected = co.grad(lambda w, target=target: np.sum(target(XS @ w)))(A)
            for transform in (jit_grad, jax.grad):
                for times in products:
                    got = transform(lambda w, x, f=f, g=times: f(g(x, w)).sum())(A, spread)
                    np.testing.assert_allclose(got, expected)
callback.buffer_callback = None
check(jit_grad, sharded(host))
