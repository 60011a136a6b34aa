"""The code that only a GPU reaches, with the CPU standing in. test_gpu.py has the real thing."""

import pytest

import customops as co

pytest.importorskip("torch")

import jax
import jax.numpy as jnp
import torch

from customops.checks.subjects.frameworks import jax_subject, torch_subject
from tests.checks.frameworks import kernels as k
from tests.checks.frameworks.kernels import F32, normal, randn


@pytest.mark.parametrize(("by", "status"), [(1, "passed"), (1.03, "failed")])
def test_large_steps_in_jaxs_own_arrays(by, status, monkeypatch):
    device = jax_subject._JaxDevice(jax.devices()[0])
    monkeypatch.setattr(jax_subject.JaxSubject, "device", lambda self, index: device)
    sine = k.custom_vjp(jnp.sin, lambda g, x: (by * g * jnp.cos(x),), "bfloat16")
    assert co.check(sine, normal(8, 32, dtype="bfloat16")).status == status


@pytest.mark.parametrize("only", [F32, None])
@pytest.mark.parametrize(("by", "status"), [(1, "passed"), (1.03, "failed")])
def test_tf32_in_backward_alone(by, status, only, monkeypatch):
    def with_tf32(self, index):
        device = torch_subject.TorchDevice(torch.device("cpu"))
        device.has_tf32 = True
        return device

    def vjp(*tensors):
        g, a, b = (k.tf32(x) if x.dtype == F32 else x for x in tensors)
        return g @ b.T, by * a.T @ g

    monkeypatch.setattr(torch_subject.TorchSubject, "device", with_tf32)
    report = co.check(k.kernel(torch.matmul, vjp, only), randn(16, 32), randn(32, 8))
    assert report.status == status, report


def test_a_lost_context_ends_the_check_at_once(monkeypatch):
    calls = []

    def stray(x):
        calls.append(x)
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    monkeypatch.setattr(torch_subject, "has_lost_cuda", lambda: True)
    assert "CUDA context is lost" in str(co.check(stray, randn(3))) and len(calls) == 1
