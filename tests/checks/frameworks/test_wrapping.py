"""`co.from_torch` and `co.from_jax`: as ops, on the command line and under pytest."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import customops as co
from customops.cli import main

pytest.importorskip("torch")

import jax.numpy as jnp
import torch

from tests.checks.frameworks import kernels as k
from tests.checks.frameworks.kernels import BF16, F32, randn

IN_BFLOAT16 = co.Checks(dtypes=("bfloat16",))
KERNELS = """
import ctypes, torch
import customops as co

checks = co.Checks(dtypes=("float64",), order=1)
crashing = co.from_torch(lambda x: ctypes.string_at(0), signature="()->()", checks=checks)
wrong = co.from_torch(lambda x: x * x.detach(), examples=[torch.randn(3, 4)], name="<wrong>")
right = co.from_torch(torch.sin, examples=[torch.randn(3, 4)])
"""


def python(folder, *arguments):
    environment = os.environ | {"PYTHONPATH": str(Path(co.__file__).parent.parent)}
    command = [sys.executable, "-m", *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(("by", "status"), [(1, "passed"), (1.03, "failed")])
def test_inputs_are_generated_from_a_signature(by, status):
    norm = co.from_torch(k.rms_norm(BF16, dw_by=by), signature="(n),(n)->(n)", checks=IN_BFLOAT16)
    report = co.check(norm)
    assert report.status == status and report.cases > 10, report


def test_generated_shapes_find_what_one_example_does_not():
    def backward(g, x):
        return g * x.cos() * (torch.arange(x.shape[-1]) < 256)

    op = k.kernel(torch.sin, backward, F32)
    co.verify(op, randn(4, 64))
    wrapped = co.from_torch(op, signature="(n)->(n)", checks=co.Checks(dtypes=("float32",)))
    assert co.check(wrapped).findings[0].cause == "zero"


WRONG = co.from_torch(lambda x: x * x.detach(), signature="(n)->(n)")


def test_the_snippet_imports_the_op_and_holds_shrunk_inputs():
    finding = co.check(WRONG).findings[0]
    assert finding.inputs[0].size == 1 and "import WRONG" in finding.snippet
    with pytest.raises(co.VerificationError, match="scale"):
        exec(finding.snippet, {})


def test_examples_may_be_drawn_and_hold_other_values():
    def examples(rng):
        yield rng.normal(size=(3, 4)), 2
        yield torch.randn(5), 3

    assert co.verify(co.from_torch(torch.pow, examples=examples)).cases == 2


@pytest.mark.parametrize("op", [co.from_torch(torch.sin), co.from_jax(jnp.sin)])
def test_it_is_an_op(op):
    x = np.linspace(-1, 2, 6).reshape(2, 3)
    np.testing.assert_allclose(co.grad(lambda x: np.sum(op(x) ** 2))(x), np.sin(2 * x), atol=1e-14)
    np.testing.assert_allclose(co.vmap(op)(x), np.sin(x))
    with pytest.raises(co.NotDifferentiableError):
        co.grad(co.grad(op))(1.0)
    assert co.check(op).status == "inconclusive"


@pytest.mark.parametrize("options", [{"examples": 3}, {"name": ""}, {"reference": "sin"}])
def test_wrong_options_are_refused(options):
    with pytest.raises(co.InputError, match=next(iter(options))):
        co.from_torch(torch.sin, **options)


@pytest.mark.parametrize("wrap", [co.from_torch, co.from_jax])
def test_a_missing_device_is_named(wrap):
    with pytest.raises(co.InputError, match="the device 'abacus' cannot be used"):
        co.check(wrap(abs, signature="()->()", device="abacus"))


def test_a_domain_goes_by_name_or_by_position():
    def within(key):
        return co.Checks(domain={key: co.domains.positive}, dtypes=("float64",), order=1)

    for f, key in ((torch.log, 0), (lambda x: x.log(), "x")):
        report = co.verify(co.from_torch(f, signature="()->()", checks=within(key)))
        assert "Declare its domain" not in str(report)
    with pytest.raises(co.InputError, match="A position, such as 0"):
        co.from_torch(torch.log, checks=within("x"))


def test_a_refusal_of_every_generated_input_names_the_remedy():
    assert "co.Checks(dtypes=" in str(
        co.check(co.from_torch(k.softmax(BF16), signature="(n)->(n)"))
    )


def test_outputs_must_fit_the_signature():
    report = co.check(co.from_torch(lambda x: x.sum(-1), signature="(n)->(n)"))
    assert report.findings[0].cause == "shape"


def test_a_crash_fails_alone_on_the_command_line(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    run = python(tmp_path, "customops", "verify", "kernels.py", "--json", "--html=page.html")
    crashing, wrong, right = json.loads(run.stdout)["reports"]
    assert run.returncode == 1 and right["status"] == "passed"
    assert "SIGSEGV" in crashing["findings"][0]["message"]
    assert wrong["findings"][0]["cause"] == "scale"
    page = (tmp_path / "page.html").read_text()
    assert "&lt;wrong&gt;" in page and "<wrong>" not in page and "torch.tensor(" in page


def test_a_crash_fails_alone_under_pytest(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    run = python(tmp_path, "pytest", "--customops=kernels.py", "-k", "crashing or right")
    assert "1 failed, 1 passed" in run.stdout and "SIGSEGV" in run.stdout, run.stdout


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_a_new_project_passes_its_tests(framework, tmp_path):
    assert main(["new", str(tmp_path / "my-kernels"), "--framework", framework]) == 0
    run = python(tmp_path / "my-kernels", "pytest")
    assert "2 passed" in run.stdout, run.stdout + run.stderr
