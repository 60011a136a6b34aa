"""What the `reference` hooks need, so that JAX's functions follow NumPy's conventions."""

from __future__ import annotations

from customops import Array


def mirrored(a: Array, upper: bool) -> Array:
    """The Hermitian matrix that one triangle of `a` stands for, with the symmetric derivative."""
    import jax.numpy as jnp
    from jax.lax import stop_gradient

    triangle = jnp.triu(a, 1) if upper else jnp.tril(a, -1)
    value = jnp.where(jnp.eye(a.shape[-1], dtype=bool), a.real, triangle + triangle.conj().mT)
    change = a - stop_gradient(a)
    return stop_gradient(value) + (change + change.conj().mT) / 2


def keeping_real(pivots: Array) -> Array:
    """Factors of 1 whose derivative turns each complex vector so that its pivot stays real."""
    import jax.numpy as jnp
    from jax.lax import stop_gradient

    if not jnp.iscomplexobj(pivots):
        return 1
    angle = jnp.angle(jnp.where(pivots == 0, 1, pivots))
    return jnp.exp(1j * (stop_gradient(angle) - angle))


def completed(u: Array, a: Array) -> Array:
    """The left singular vectors `u` of `a` and the extra ones, which move as those of its QR do."""
    import jax.numpy as jnp
    from jax.lax import stop_gradient

    m, k = u.shape[-2:]
    if m == k:
        return u
    extra = jnp.linalg.svd(stop_gradient(a))[0][..., k:]
    q2 = jnp.linalg.qr(a, "complete")[0][..., k:]
    change = (q2 - stop_gradient(q2)) @ (stop_gradient(q2).conj().mT @ extra)
    return jnp.concatenate([u, extra + change], axis=-1)
