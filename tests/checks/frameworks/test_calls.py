"""What `co.check` promises for a PyTorch or JAX function, beside finding its faults."""

import random

import numpy as np
import pytest

import customops as co

pytest.importorskip("torch")

import jax
import jax.numpy as jnp
import torch

from tests.checks.frameworks import awkward, faulty
from tests.checks.frameworks import kernels as k
from tests.checks.frameworks.kernels import BF16, F32, normal, randn


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.save_for_backward(x)
        return scale * x * x

    @staticmethod
    def backward(ctx, g):
        return 2 * g * ctx.saved_tensors[0], None  # right for a scale of 1


def causes(report):
    return [finding.cause for finding in report.findings]


def test_the_class_stands_for_its_apply():
    co.verify(Square, randn(3), 1.0)
    with pytest.raises(co.VerificationError, match=r"Square.*'x' is 0\.5 times"):
        co.verify(Square.apply, randn(3), 2.0)


def test_the_snippet_reproduces_the_finding():
    snippet = co.check(Square, randn(3, 2, dtype=BF16), 2.0).findings[0].snippet
    with pytest.raises(co.VerificationError, match="scale"):
        exec(snippet, {})


def test_the_callers_state_is_as_before():
    network, x = awkward.seeded(awkward.network), randn(12, 8)
    x.grad = torch.ones_like(x)

    def state():
        tensors = [x, x.grad, *network.state_dict().values(), torch.get_rng_state()]
        others = random.getstate(), np.random.get_state()[1].tolist(), torch.is_grad_enabled()
        return [t.tolist() for t in tensors], x._version, others

    with torch.no_grad():
        before = state()
        co.verify(network, x)
        assert state() == before
    assert all(p.grad is None for p in network.parameters())


def test_tensors_that_it_closes_over_are_as_before():
    mean, variance = torch.zeros(4), torch.ones(4)
    co.verify(
        lambda x: torch.nn.functional.batch_norm(x, mean, variance, training=True), randn(6, 4)
    )
    assert not mean.any() and variance.eq(1).all()


def test_only_tensors_that_require_a_gradient_are_judged():
    product = k.saving(torch.mul, lambda g, a, b: (g * b, None))
    co.verify(product, randn(4), randn(4, seed=1, grad=False))
    assert causes(co.check(product, randn(4, grad=False), randn(4, seed=1, grad=False))) == ["zero"]


def numpy_norm(x, w):
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-6) * w


def untraceable_norm(x, w):
    return numpy_norm(np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape), w)


@pytest.mark.parametrize("reference", [k.plain_rms_norm, numpy_norm, untraceable_norm])
def test_a_reference_judges_values_and_gradients(reference):
    inputs = faulty.norm_inputs(BF16)
    assert "reference" in co.verify(k.rms_norm(BF16), *inputs, reference=reference).checked
    assert causes(co.check(k.rms_norm(BF16, 1.03), *inputs, reference=reference)) == ["scale"]
    other = co.check(lambda x, w: 1.05 * k.rms_norm(BF16)(x, w), *inputs, reference=reference)
    assert causes(other) == ["value"]


def test_a_modules_reference_may_close_over_its_parameters():
    module = awkward.seeded(lambda: faulty.HalvedBias(8, 4))
    report = co.check(module, randn(3, 8), reference=lambda x: x @ module.weight.T + module.bias)
    assert "'bias' is 0.5 times" in report.summary


def test_what_rounding_hides_is_inconclusive():
    hidden = k.kernel(lambda x: 1000 + x.sin() / 100, lambda g, x: g * x.cos() / 97, BF16)
    report = co.check(hidden, randn(8, dtype=BF16))
    assert report.status == "inconclusive" and "reference" in report.summary


@pytest.mark.parametrize(("x", "decimals"), [(randn(20, scale=5.0), 3), (torch.tensor(8.5), 0)])
def test_a_staircase_is_no_missing_gradient(x, decimals):
    assert not co.check(lambda x: x.round(decimals=decimals), x.to(BF16)).findings
    lost = k.saving(lambda x: x.float().sin().to(x.dtype), lambda g, x: 0 * g)
    assert causes(co.check(lost, x.to(BF16))) == ["zero"]


def test_an_allowed_write_leaves_the_other_checks_running():
    def in_place(by):
        return faulty.sine(lambda g, x: k.stored(g, by * g * x.cos()))

    report = co.verify(in_place(1), randn(4, 8), allow=["mutation"])
    assert any("overwrites its grad_output" in note for note in report.notes)
    assert causes(co.check(in_place(2), randn(4, 8), allow=["mutation"])) == ["scale"]


def test_modes_are_tried_on_request():
    def slips_under_autocast(x):
        return x.sin() * (2 if torch.is_autocast_enabled("cpu") else 1)

    co.verify(slips_under_autocast, randn(4), under=["vmap"])
    assert causes(co.check(slips_under_autocast, randn(4), under=["autocast"])) == ["dtype"]

    def slips_under_jit(x):
        return jnp.sin(x) + isinstance(jnp.ones(()) + 1, jax.core.Tracer)

    assert "jax.jit" in co.verify(jnp.sin, normal(8, 32), under=["jit", "vmap"]).checked
    assert "under jax.jit" in co.check(slips_under_jit, normal(8, 32), under=["jit"]).summary


@pytest.mark.parametrize(("dtype", "by"), [(BF16, 1), (BF16, 1.03), (F32, 1), (None, 1)])
def test_a_million_elements_take_at_most_300_calls(dtype, by):
    calls = []
    op = k.silu(dtype, lambda d, x: by * d)
    report = co.check(lambda x: calls.append(0) or op(x), randn(1000, 1000, dtype=dtype or F32))
    assert report.status == ("passed" if by == 1 else "failed") and len(calls) <= 300


@pytest.mark.parametrize(("by", "status"), [(1, "passed"), (1.001, "failed")])
def test_our_own_float32_ops_are_judged_as_sharply(by, status):
    class Single(co.UserFunction):
        signature = "(n)->(n)"
        checks = co.Checks(dtypes=("float32",))

        def forward(self, ctx, x):
            return np.tanh(np.frombuffer(x.tobytes(), "float32").reshape(x.shape))

        def backward(self, ctx, g):
            return np.float32(by) * g * (1 - ctx.outputs[0] ** 2)

    assert co.check(Single).status == status


def test_wrong_calls_are_refused():
    with pytest.raises(co.InputError, match="nothing has a gradient"):
        co.check(torch.neg, torch.arange(3))
    with pytest.raises(co.InputError, match="under lists 'export'"):
        co.check(torch.neg, randn(3), under=["export"])
    with pytest.raises(co.InputError, match="reference must be"):
        co.check(torch.neg, randn(3), reference=3)
    with pytest.raises(co.InputError, match="'weight' has no values yet"):
        co.check(torch.nn.LazyLinear(2), randn(3))


def test_a_function_that_returns_no_tensor_is_inconclusive():
    report = co.check(lambda x: x.sum().item(), randn(3))
    assert report.status == "inconclusive" and "returns no array" in str(report)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="PyTorch has dropped TorchScript")
def test_a_scripted_module_is_verified():
    co.verify(torch.jit.script(awkward.seeded(lambda: torch.nn.Linear(4, 3))), randn(2, 4))


def test_a_factor_is_named_for_all_the_elements():
    def biased(g, x):
        return g[:, None] * 2 * (x - x.mean(-1, keepdim=True)) / x.shape[-1]

    variance = k.saving(lambda x: x.float().var(-1).to(x.dtype), biased)
    summary = co.check(variance, randn(4, 32, dtype=BF16)).summary
    assert summary.endswith("times the true one, as if divided by 32 in place of 31.")


@pytest.mark.parametrize("by", [1.001, 0.998, 1.005, 1.01])
def test_a_small_factor_in_float32_is_named(by):
    (finding,) = co.check(k.silu(F32, lambda d, x: by * d), randn(7, 100)).findings
    assert finding.cause == "scale"
    assert float(finding.message.split(" is ")[1].split()[0]) == pytest.approx(by, abs=2e-4)


def test_an_operators_inputs_are_named_as_in_its_schema():
    assert "for 'x' is" in co.check(torch.ops.customops_tests.wrong_cube, randn(4)).summary


@pytest.mark.parametrize("seed", [0, 10, 12])
def test_a_bias_that_a_normalization_cancels_raises_no_alarm(seed):
    nn = torch.nn
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        layers = nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 4)
        co.verify(nn.Sequential(*layers), torch.randn(12, 8), seed=seed)


def test_a_missing_gradient_does_not_hide_behind_far_larger_outputs():
    def f(a, b):
        if a.dtype != F32:
            raise TypeError("float32 only")
        return torch.cat([1e7 * a, b.detach() + 0 * b])

    assert causes(co.check(f, randn(50), randn(3))) == ["zero"]
