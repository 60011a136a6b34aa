"""A SciPy op under `jax.shard_map` on four CPU devices gives the one-device gradient.

Each device runs the op on its own rows. The stiffness is shared, so JAX sums its gradient over
the devices.
"""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

import customops as co

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_enable_x64", True)


class Solve(co.UserFunction):
    """x = solve(a, b), with the LU factorization kept for the gradient."""

    signature = "(n,n),(n)->(n)"

    def forward(self, ctx, a, b):
        ctx.state = scipy.linalg.lu_factor(a)
        return scipy.linalg.lu_solve(ctx.state, b)

    def backward(self, ctx, g):
        adjoint = scipy.linalg.lu_solve(ctx.state, g, trans=1)
        return -np.outer(adjoint, ctx.outputs[0]), adjoint


solve = co.to_jax(Solve())
mesh = jax.make_mesh((4,), ("rows",), axis_types=(jax.sharding.AxisType.Auto,))


def loss(stiffness, loads):
    return jnp.sum(solve(stiffness, loads) ** 2)


@jax.shard_map(mesh=mesh, in_specs=(P(), P("rows")), out_specs=P())
def sharded_loss(stiffness, loads):
    return jax.lax.psum(loss(stiffness, loads), "rows")


def loss_in_jax(stiffness, loads):
    return jnp.sum(jnp.linalg.solve(stiffness, loads.T) ** 2)


rng = np.random.default_rng(0)
stiffness, loads = 4 * np.eye(5) + rng.normal(size=(5, 5)), rng.normal(size=(8, 5))
spread = jax.device_put(loads, NamedSharding(mesh, P("rows")))

sharded = jax.jit(jax.grad(sharded_loss, (0, 1)))(stiffness, spread)
for single in (loss, loss_in_jax):
    expected = jax.jit(jax.grad(single, (0, 1)))(stiffness, loads)
    for got, want in zip(sharded, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-10)
print(f"The gradient on {len(sharded[1].devices())} devices equals the one on a single device.")
