"""Real Triton kernels, TF32 and a lost CUDA context. All of it needs a GPU."""

import json

import pytest

import customops as co

if not pytest.importorskip("torch").cuda.is_available():
    pytest.skip("there is no GPU", allow_module_level=True)

import jax.numpy as jnp
import torch

from customops.checks.subjects.frameworks.nests import map_leaves
from tests.checks.frameworks import triton_kernels as t
from tests.checks.frameworks.awkward import AWKWARD, only, seeded
from tests.checks.frameworks.faulty import FAULTY, norm_inputs
from tests.checks.frameworks.kernels import BF16, F16, F32, normal, randn
from tests.checks.frameworks.test_wrapping import python

ON_THE_HOST = ("output buffer reused", "dropout mask drawn again", "NumPy inside, not declared")
KERNELS = """
import torch
import customops as co
from tests.checks.frameworks import triton_kernels as t

stray = co.from_torch(t.out_of_bounds, examples=[torch.randn(8)], device="cuda")
right = co.from_torch(t.silu(), examples=[torch.randn(8)], device="cuda")
"""


def cause(f, *args, **options):
    """Of the first finding on the GPU, or else the status."""

    def moved(_, x):
        if isinstance(x, torch.Tensor):
            return x.detach().cuda().requires_grad_(x.requires_grad)
        return x.cuda() if isinstance(x, torch.nn.Module) else x

    report = co.check(*map_leaves(moved, (f, *args)), **options)
    print(report)
    return report.findings[0].cause if report.findings else report.status


@pytest.mark.parametrize("name", [n for n in (*FAULTY, *AWKWARD) if n not in ON_THE_HOST])
def test_the_verdicts_are_those_on_the_cpu(name):
    expected, make = FAULTY.get(name) or ("passed", AWKWARD[name])
    assert cause(*make()) == expected


@pytest.mark.parametrize("dtype", [F32, BF16, F16])
@pytest.mark.parametrize(
    ("slip", "expected"),
    [
        ({}, "passed"),
        ({"by": 1.03}, "scale"),
        ({"strides": False}, "memory_layout"),
        ({"tail": False}, "zero"),
        ({"in_place": True}, "mutation"),
    ],
)
def test_an_elementwise_kernel(slip, expected, dtype):
    assert cause(t.silu(**slip), randn(7, 100, dtype=dtype)) == expected


def test_a_thousandth_in_float32():
    assert cause(t.silu(1.001), randn(7, 100)) == "scale"


@pytest.mark.parametrize("dtype", [F32, BF16, F16])
def test_a_norm_with_atomic_additions(dtype):
    inputs = norm_inputs(dtype, 512, 96)
    assert cause(t.rms_norm(), *inputs) == "passed"
    assert cause(t.rms_norm(padded=True), *inputs) == "mismatch"


def test_atomic_additions_in_half_precision():
    assert cause(t.rms_norm(F16), *norm_inputs(F16, 4096, 32)) == "dtype"


@pytest.mark.parametrize(("padded", "status"), [(False, "passed"), (True, "failed")])
def test_generated_shapes(padded, status):
    checks = co.Checks(dtypes=("float32", "bfloat16"))
    norm = t.rms_norm(padded=padded)
    report = co.check(co.from_torch(norm, signature="(n),(n)->(n)", checks=checks, device="cuda"))
    assert report.status == status, report


@pytest.mark.parametrize("reference", [None, torch.matmul])
def test_tf32_in_a_kernel(reference):
    a, b = randn(32, 32), randn(32, 32, seed=1)
    assert cause(t.product(), a, b, reference=reference) == "passed"
    assert cause(t.product(1.03), a, b, reference=reference) == "scale"


@pytest.mark.parametrize("seed", range(3))
def test_tf32_in_pytorch(seed, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    layer = seeded(lambda: torch.nn.TransformerEncoderLayer(64, 4, 128))
    for call in [
        (torch.matmul, randn(64, 128), randn(128, 64)),
        (only(F32, torch.matmul), randn(64, 128), randn(128, 64)),
        (seeded(lambda: torch.nn.Conv2d(32, 32, 3)), randn(4, 32, 12, 12)),
        (layer, randn(16, 4, 64)),
    ]:
        assert cause(*call, seed=seed) == "passed"
    assert torch.backends.cuda.matmul.allow_tf32


def test_tf32_in_jax():
    co.verify(lambda a, b: jnp.tanh(a @ b / 8), normal(64, 128), normal(128, 64, seed=1))


@pytest.mark.parametrize("mode", ["compile", "autocast"])
def test_modes(mode):
    assert cause(t.rms_norm(), *norm_inputs(BF16), under=[mode]) == "passed"


def test_a_lost_context_fails_alone(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    run = python(tmp_path, "customops", "verify", "kernels.py", "--json")
    stray, right = json.loads(run.stdout)["reports"]
    assert "CUDA context is lost" in stray["findings"][0]["message"] and right["status"] == "passed"


def test_a_lost_context_fails_alone_under_pytest(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    run = python(tmp_path, "pytest", "--customops=kernels.py")
    assert "1 failed, 1 passed" in run.stdout and "CUDA context is lost" in run.stdout, run.stdout
