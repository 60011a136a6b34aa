"""A sample of the frameworks' own functions raises no false alarm. sweeps.py runs them all."""

import pytest

pytest.importorskip("torch")

from tests.checks.frameworks import sweeps

TORCH = [
    *("addmm", "prod", "logsumexp", "sort", "index_add", "erfinv", "linalg.cholesky"),
    *("nn.functional.conv2d", "nn.functional.group_norm", "nn.functional.max_pool2d"),
    *("nn.functional.grid_sample", "as_strided.partial_views"),
]


@pytest.mark.parametrize("name", TORCH)
def test_pytorchs_own_ops_pass(name):
    found = [pair for d in sweeps.SLIPS for pair in sweeps.checked(sweeps.torch_calls, name, d, 1)]
    assert found and all(report.passed for _, report in found), found


@pytest.mark.parametrize("dtype", sweeps.SLIPS)
def test_the_sweep_sees_a_planted_factor(dtype):
    ((_, report),) = sweeps.checked(sweeps.torch_calls, "addmm", dtype, 1, narrow=True, wrong=True)
    assert report.findings[0].cause == "scale"


@pytest.mark.parametrize(
    ("name", "dtype"), [("jax.nn.gelu", "bfloat16"), ("jax.scipy.special.logit", "float32")]
)
def test_jaxs_own_functions_pass(name, dtype):
    ((_, report),) = sweeps.checked(sweeps.jax_calls, name, dtype, 1)
    assert report.passed, report
