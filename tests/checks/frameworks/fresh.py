"""A fresh set of faulty and of right-but-awkward PyTorch and JAX ops, model-written without
sight of the verifier. Each value takes no arguments and returns ``(callable, args)``."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F
from torch.autograd import Function
from torch.autograd.function import once_differentiable

f32, bf16, f16 = torch.float32, torch.bfloat16, torch.float16
FAULTY, RIGHT = {}, {}


def faulty(make):
    FAULTY[make.__name__] = make
    return make


def right(make):
    RIGHT[make.__name__] = make
    return make


def t(*shape, dtype=f32, seed=0, scale=1.0, shift=0.0):
    values = np.random.default_rng([seed, *shape]).normal(size=shape) * scale + shift
    return torch.tensor(values).to(dtype).requires_grad_()


def j(*shape, dtype="float32", seed=0, scale=1.0, shift=0.0):
    return jnp.asarray(
        np.random.default_rng([seed, *shape]).normal(size=shape) * scale + shift, dtype
    )


def only(dtype, x):
    if x.dtype != dtype:
        raise TypeError(f"this kernel is compiled for {dtype}")


def rms(weight_factor=1.0, drop_projection=False):
    class Rms(Function):
        @staticmethod
        def forward(ctx, x, w, eps):
            only(bf16, x)
            r = torch.rsqrt(x.float().square().mean(-1, keepdim=True) + eps)
            ctx.save_for_backward(x, w, r)
            return (x.float() * r * w.float()).to(x.dtype)

        @staticmethod
        @once_differentiable
        def backward(ctx, g):
            x, w, r = ctx.saved_tensors
            h, gw = x.float() * r, g.float() * w.float()
            dx = r * (gw if drop_projection else gw - h * (gw * h).mean(-1, keepdim=True))
            return dx.to(x.dtype), (weight_factor * (g.float() * h).sum(0)).to(w.dtype), None

    return Rms.apply, (t(12, 32, dtype=bf16), t(32, dtype=bf16, scale=0.2, shift=1), 1e-6)


@faulty
def rms_weight_gradient_4_percent_off_bf16():
    return rms(weight_factor=1.04)


@faulty
def rms_treats_norm_as_constant_bf16():
    return rms(drop_projection=True)


@right
def rms_bf16_only():
    return rms()


def gelu(slope):
    class Gelu(Function):
        @staticmethod
        def forward(ctx, x):
            only(f32, x)
            ctx.save_for_backward(x)
            return F.gelu(x)

        @staticmethod
        def backward(ctx, g):
            (x,) = ctx.saved_tensors
            return g * (0.5 * (1 + torch.erf(x / math.sqrt(2))) + slope * x * torch.exp(-x * x / 2))

    return Gelu.apply, (t(6, 20),)


@faulty
def gelu_with_rounded_constant_f32():
    return gelu(0.402)


@right
def gelu_f32_only():
    return gelu(1 / math.sqrt(2 * math.pi))


def pair(fault):
    class MeanAndLse(Function):
        @staticmethod
        def forward(ctx, x):
            lse = x.float().logsumexp(-1)
            ctx.save_for_backward(x, lse)
            ctx.set_materialize_grads(False)
            return x.mean(-1), lse.to(x.dtype), x.argmax(-1)

        @staticmethod
        def backward(ctx, gm, gl, _):
            x, lse = ctx.saved_tensors
            dx = torch.zeros_like(x, dtype=f32)
            if gm is None and fault:
                return dx.to(x.dtype)
            if gm is not None:
                dx = dx + gm[:, None].float() / x.shape[-1]
            if gl is not None:
                dx = dx + gl[:, None].float() * (x.float() - lse[:, None]).exp()
            return dx.to(x.dtype)

    return MeanAndLse.apply, (t(5, 9),)


@faulty
def second_output_alone_gives_zero():
    return pair(True)


@right
def unmaterialized_cotangents_and_integer_output():
    return pair(False)


@faulty
def wrong_needs_input_grad_index():
    class Linear(Function):
        @staticmethod
        def forward(ctx, x, w, b):
            ctx.save_for_backward(x, w)
            return x @ w.T + b

        @staticmethod
        def backward(ctx, g):
            x, w = ctx.saved_tensors
            need = ctx.needs_input_grad
            return (
                g @ w if need[0] else None,
                g.T @ x if need[1] else None,
                g.sum(0) if need[1] else None,
            )

    return Linear.apply, (t(7, 5), t(3, 5), t(3))


def raw(x):
    """What a kernel that takes a pointer and ignores strides would read."""
    count = x.untyped_storage().nbytes() // x.element_size() - x.storage_offset()
    flat = x.detach().as_strided((count,), (1,))
    return flat[torch.arange(x.numel()) % count].reshape(x.shape)


def silu(read_x, read_g, dtype):
    class Silu(Function):
        @staticmethod
        def forward(ctx, x):
            x = read_x(x)
            ctx.save_for_backward(x)
            return F.silu(x.float()).to(x.dtype)

        @staticmethod
        @once_differentiable
        def backward(ctx, g):
            x = ctx.saved_tensors[0].float()
            s = x.sigmoid()
            return (read_g(g).float() * s * (1 + x * (1 - s))).to(g.dtype)

    return Silu.apply, (t(8, 12, dtype=dtype),)


def packed(x):
    return raw(x.contiguous())


def insisting(x):
    if not x.is_contiguous():
        raise RuntimeError("x must be contiguous")
    return raw(x)


@faulty
def cotangent_strides_ignored_f16():
    return silu(packed, raw, f16)


@faulty
def input_strides_ignored_bf16():
    return silu(raw, packed, bf16)


@right
def refuses_strided_input_f16():
    return silu(insisting, packed, f16)


@faulty
def overwrites_cotangent():
    class Tanh(Function):
        @staticmethod
        def forward(ctx, x):
            y = x.tanh()
            ctx.save_for_backward(y)
            return y

        @staticmethod
        def backward(ctx, g):
            (y,) = ctx.saved_tensors
            g = g.contiguous()
            g.data.mul_(1 - y.detach() ** 2)
            return g

    return Tanh.apply, (t(4, 6),)


@faulty
def second_backward_sees_spoilt_buffer():
    class Loss(Function):
        @staticmethod
        def forward(ctx, logits, labels):
            ctx.grad = logits.softmax(-1) - F.one_hot(labels, logits.shape[-1])
            return F.cross_entropy(logits, labels, reduction="sum")

        @staticmethod
        @once_differentiable
        def backward(ctx, g):
            ctx.grad *= g
            return ctx.grad.clone(), None

    return Loss.apply, (t(6, 11), torch.tensor([0, 3, 10, 2, 2, 7]))


@faulty
def state_kept_on_the_class():
    class Normalize(Function):
        @staticmethod
        def forward(ctx, x):
            Normalize.norm = x.norm(dim=-1, keepdim=True)
            y = x / Normalize.norm
            ctx.save_for_backward(y)
            return y

        @staticmethod
        @once_differentiable
        def backward(ctx, g):
            (y,) = ctx.saved_tensors
            return (g - y * (g * y).sum(-1, keepdim=True)) / Normalize.norm

    return Normalize.apply, (t(5, 7),)


@faulty
def module_parameter_gets_no_gradient():
    class Swish(Function):
        @staticmethod
        def forward(ctx, x, beta):
            ctx.save_for_backward(x, beta)
            return x * (beta * x).sigmoid()

        @staticmethod
        def backward(ctx, g):
            x, beta = ctx.saved_tensors
            s = (beta * x).sigmoid()
            return g * (s + beta * x * s * (1 - s)), None

    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.beta = torch.nn.Parameter(torch.full((8,), 1.3))

        def forward(self, x):
            return Swish.apply(x, self.beta)

    return Layer(), (t(5, 8),)


@faulty
def double_backward_silently_loses_a_term():
    class ExpSquare(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.e = torch.exp(-x * x)
            ctx.save_for_backward(x)
            return ctx.e.clone()

        @staticmethod
        def backward(ctx, g):
            return -2 * ctx.saved_tensors[0] * ctx.e * g

    return ExpSquare.apply, (t(10),)


def product(fault):
    class Product(Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(a, b):
            return a * b.sin()

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)
            ctx.save_for_forward(*inputs)

        @staticmethod
        def backward(ctx, g):
            a, b = ctx.saved_tensors
            return g * b.sin(), (g * a * b.cos()).sum(0)

        @staticmethod
        def jvp(ctx, da, db):
            a, b = ctx.saved_tensors
            return da * b.sin() + (-1 if fault else 1) * a * b.cos() * db

    return Product.apply, (t(4, 5), t(5))


@faulty
def forward_mode_has_wrong_sign():
    return product(True)


@right
def setup_context_with_forward_mode():
    return product(False)


def bias(accumulator):
    class Bias(Function):
        @staticmethod
        def forward(ctx, x, b):
            return x + b

        @staticmethod
        def backward(ctx, g):
            total = torch.zeros(g.shape[1], dtype=accumulator or g.dtype)
            for row in g:
                total = total + row
            return g, total.to(g.dtype)

    return Bias.apply, (t(2048, 4, dtype=bf16), t(4, dtype=bf16))


@faulty
def bias_gradient_accumulated_in_bf16():
    return bias(None)


@right
def bias_gradient_accumulated_in_f32():
    return bias(torch.float64)


_defined = {}


def softcap(name, fault):
    if name not in _defined:

        @torch.library.custom_op(f"fresh::{name}", mutates_args=())
        def op(x: torch.Tensor, cap: float) -> torch.Tensor:
            return (cap * torch.tanh(x.float() / cap)).to(x.dtype)

        def setup(ctx, inputs, output):
            ctx.save_for_backward(inputs[0])
            ctx.cap = inputs[1]

        def backward(ctx, g):
            z = ctx.saved_tensors[0].float() / ctx.cap
            return (g.float() * (1 - (z if fault else z.tanh()) ** 2)).to(g.dtype), None

        op.register_autograd(backward, setup_context=setup)
        op.register_fake(lambda x, cap: torch.empty_like(x))
        _defined[name] = op
    return getattr(torch.ops.fresh, name), (t(6, 16, dtype=f16, scale=2), 8.0)


@faulty
def library_softcap_forgets_tanh_f16():
    return softcap("bad_cap", True)


@right
def library_softcap_f16():
    return softcap("cap", False)


def dropout(fault):
    class Dropout(Function):
        @staticmethod
        def forward(ctx, x, p):
            ctx.mask, ctx.p = torch.rand(x.shape) > p, p
            return x * ctx.mask / (1 - p)

        @staticmethod
        def backward(ctx, g):
            return g * ctx.mask / (1 if fault else 1 - ctx.p), None

    return Dropout.apply, (t(9, 10, dtype=bf16), 0.05)


@faulty
def dropout_backward_not_rescaled_bf16():
    return dropout(True)


@right
def dropout_bf16():
    return dropout(False)


@faulty
def last_partial_block_skipped():
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, g):
            (x,) = ctx.saved_tensors
            dx = 2 * x * g
            return torch.where(torch.arange(len(x)) < len(x) // 256 * 256, dx, 0)

    return Square.apply, (t(4099, dtype=f16),)


@right
def marks_dirty():
    class Exp(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x.exp_())
            ctx.save_for_backward(x)
            return x

        @staticmethod
        def backward(ctx, g):
            return g * ctx.saved_tensors[0]

    return Exp.apply, (t(3, 7),)


@right
def sums_in_a_different_order_each_time():
    order = np.random.default_rng(0)

    class Gather(Function):
        @staticmethod
        def forward(ctx, table, index):
            ctx.index, ctx.shape = index, table.shape
            return table[index]

        @staticmethod
        def backward(ctx, g):
            p = torch.as_tensor(order.permutation(len(g)))
            return g.new_zeros(ctx.shape).index_add(0, ctx.index[p], g[p]), None

    return Gather.apply, (t(5, 6), torch.arange(200) % 4)


@right
def batch_norm_relu_pool_in_training():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        nn = torch.nn
        net = nn.Sequential(
            nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.ReLU(inplace=True), nn.MaxPool1d(2)
        )
    return net, (t(4, 2, 12),)


@right
def small_signal_on_large_offset_f32():
    class Shifted(Function):
        @staticmethod
        def forward(ctx, x):
            only(f32, x)
            ctx.save_for_backward(x)
            return 1000 + torch.sin(20 * x) / 20

        @staticmethod
        def backward(ctx, g):
            return g * torch.cos(20 * ctx.saved_tensors[0])

    return Shifted.apply, (t(15),)


@right
def masked_attention_with_nested_arguments_bf16():
    def attend(inputs, mask):
        scores = (inputs["q"] @ inputs["kv"][0].T / 4 + mask).softmax(-1)
        return {"out": scores @ inputs["kv"][1], "count": 6}

    q, k, v = (t(6, 16, dtype=bf16, seed=s) for s in range(3))
    return attend, ({"q": q, "kv": (k, v)}, torch.full((6, 6), -math.inf, dtype=bf16).triu(1))


def layer_norm(fault, dtype):
    @jax.custom_vjp
    def norm(x):
        return forward(x)[0]

    def forward(x):
        c = x.astype("float32") - x.astype("float32").mean(-1, keepdims=True)
        r = jax.lax.rsqrt((c * c).mean(-1, keepdims=True) + 1e-5)
        return (c * r).astype(x.dtype), (c * r, r)

    def backward(saved, g):
        (h, r), wide = saved, g.astype("float32")
        n = h.shape[-1]
        dot = (wide * h).sum(-1, keepdims=True) / (n - 1 if fault else n)
        return ((r * (wide - wide.mean(-1, keepdims=True) - h * dot)).astype(g.dtype),)

    norm.defvjp(forward, backward)
    return norm, (j(4, 16, dtype=dtype),)


@faulty
def jax_layer_norm_divides_by_n_minus_one():
    return layer_norm(True, "float32")


@right
def jax_layer_norm_bf16():
    return layer_norm(False, "bfloat16")


def softplus(factor, dtype):
    @jax.custom_jvp
    def f(x):
        return jnp.logaddexp(x.astype("float32"), 0).astype(x.dtype)

    f.defjvp(
        lambda p, d: (
            f(p[0]),
            (factor * jax.nn.sigmoid(p[0].astype("float32")) * d[0]).astype(p[0].dtype),
        )
    )
    return f, (j(40, dtype=dtype, scale=2),)


@faulty
def jax_softplus_jvp_3_percent_off_bf16():
    return softplus(0.968, "bfloat16")


@faulty
def jax_softplus_jvp_slightly_off_f32():
    return softplus(1.0012, "float32")


@right
def jax_softplus_jvp_f16():
    return softplus(1.0, "float16")


def solve(fault):
    @jax.custom_vjp
    def f(params):
        return jnp.linalg.solve(params["a"], params["b"])

    def backward(saved, g):
        a, x = saved
        u = jnp.linalg.solve(a if fault else a.T, g)
        return ({"a": -jnp.outer(u, x), "b": u},)

    f.defvjp(lambda p: (f(p), (p["a"], f(p))), backward)
    return f, ({"a": j(4, 4, scale=0.3) + 3 * jnp.eye(4, dtype="float32"), "b": j(4)},)


@faulty
def jax_solve_forgets_transpose():
    return solve(True)


@right
def jax_solve_with_dict():
    return solve(False)


def noisy(fault):
    @jax.custom_vjp
    def f(x, key):
        return x * (1 + 0.2 * jax.random.normal(key, x.shape, "float32")).astype(x.dtype)

    def backward(key, g):
        return f(g, jax.random.split(key)[0] if fault else key), None

    f.defvjp(lambda x, key: (f(x, key), key), backward)
    return f, (j(5, 6, dtype="float16"), jax.random.key(3))


@faulty
def jax_backward_uses_another_key_f16():
    return noisy(True)


@right
def jax_noise_with_key_f16():
    return noisy(False)


@right
def jax_host_callback_f32_only():
    def host(function, x):
        return jax.pure_callback(
            function, jax.ShapeDtypeStruct(x.shape, "float32"), x, vmap_method="sequential"
        )

    @jax.custom_vjp
    def f(x):
        return host(lambda v: np.arctan(np.asarray(v, "float32")), x)

    f.defvjp(
        lambda x: (f(x), x),
        lambda x, g: (g * host(lambda v: 1 / (1 + np.asarray(v, "float32") ** 2), x),),
    )
    return f, (j(3, 5),)


@right
def jax_newton_square_root_by_while_loop():
    @jax.custom_jvp
    def root(a):
        return jax.lax.while_loop(
            lambda x: jnp.max(jnp.abs(x * x - a) / a) > 1e-6, lambda x: (x + a / x) / 2, a + 1
        )

    root.defjvp(lambda p, d: (root(p[0]), d[0] / (2 * root(p[0]))))
    return root, (jnp.exp(j(8, scale=2)),)
