"""The files that `customops new` writes."""

_OP = '''\
"""The ops of $project. Importing this module registers them."""

import numpy as np

import customops as co


@co.register("$package.softplus")
class Softplus(co.UserFunction):
    """A smooth maximum of x and 0.

    Forward:  y = log(1 + exp(beta x)) / beta
    Backward: dx = dy (1 - exp(-beta y))
    """

    beta: float = 1.0
    signature = "()->()"
    checks = co.Checks(order=2)

    def forward(self, ctx, x):
        return np.logaddexp(0, self.beta * x) / self.beta

    def backward(self, ctx, g):
        (y,) = ctx.outputs
        return -g * np.expm1(-self.beta * y)

    @classmethod
    def variants(cls):
        yield cls()
        yield cls(beta=2.5)
'''

_TEST = '''\
"""Facts about the ops. The `customops` option in pyproject.toml adds their verification."""

import numpy as np

import customops as co
from $package import Softplus


def test_softplus_at_zero():
    value, slope = co.value_and_grad(Softplus(beta=2.0))(0.0)
    assert np.isclose(value, np.log(2) / 2)
    assert np.isclose(slope, 0.5)
'''

_PYPROJECT = """\
[build-system]
requires = ["setuptools>=68"]
build-backend = "setuptools.build_meta"

[project]
name = "$project"
version = "0.1.0"
description = "Ops for customops."
requires-python = ">=3.11"
# customops is not on PyPI, so it is not listed here: install it first, by path or git URL.
dependencies = ["$dependency"]

$entry_point[tool.setuptools]
packages = ["$package"]

[tool.pytest.ini_options]
pythonpath = ["."]
customops = ["$package"]
"""

_WORKFLOW = """\
# Set the repository variable CUSTOMOPS_SOURCE to where pip finds customops, such as
# git+https://<host>/<owner>/customops.git@<commit>.
name: Verify

on: [push, pull_request]

jobs:
  verify:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        env:
          CUSTOMOPS_SOURCE: ${{ vars.CUSTOMOPS_SOURCE }}
        run: pip install "$${CUSTOMOPS_SOURCE:?set this repository variable}" pytest .
      - name: Verify the ops and run the tests
        run: pytest
"""

_README = """\
# $project

Ops for customops. Install customops first, by path or git URL. Then:

```sh
customops verify $package  # check every op against finite differences and JAX
pytest  # the same, and the tests in tests/
pip install -e .  # now co.create("$package.softplus") works in any program
```
"""

_TORCH_OP = '''\
"""The PyTorch ops of $project."""

import torch
from torch.autograd.function import once_differentiable

import customops as co


class Silu(torch.autograd.Function):
    """y = x sigmoid(x). Put the launches of your kernels in these two methods."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * torch.sigmoid(x)

    @staticmethod
    @once_differentiable
    def backward(ctx, grad_output):
        x = ctx.saved_tensors[0].float()
        s = torch.sigmoid(x)
        return (grad_output * s * (1 + x * (1 - s))).to(grad_output.dtype)


silu = Silu.apply

# `customops verify` and pytest find this variable, and generate inputs from its signature.
silu_op = co.from_torch(
    silu,
    signature="()->()",
    checks=co.Checks(dtypes=("float32", "bfloat16")),
    device="cuda" if torch.cuda.is_available() else "cpu",
)
'''

_TORCH_TEST = '''\
"""Facts about the ops. The `customops` option in pyproject.toml adds their verification."""

import torch

import customops as co
from $package import silu


def test_silu_against_pytorch():
    x = torch.linspace(-6, 6, 100, dtype=torch.bfloat16, requires_grad=True)
    co.verify(silu, x, reference=torch.nn.functional.silu)
'''

_JAX_OP = '''\
"""The JAX ops of $project."""

import jax

import customops as co


@jax.custom_vjp
def silu(x):
    """y = x sigmoid(x). Put the calls of your kernels here and in the backward rule."""
    return x * jax.nn.sigmoid(x)


def _forward(x):
    return silu(x), x


def _backward(x, g):
    x = x.astype(jax.numpy.promote_types(x.dtype, "float32"))
    s = jax.nn.sigmoid(x)
    return ((g * s * (1 + x * (1 - s))).astype(g.dtype),)


silu.defvjp(_forward, _backward)

# `customops verify` and pytest find this variable, and generate inputs from its signature.
silu_op = co.from_jax(silu, signature="()->()", checks=co.Checks(dtypes=("float32",)))
'''

_JAX_TEST = '''\
"""Facts about the ops. The `customops` option in pyproject.toml adds their verification."""

import jax
import jax.numpy as jnp

import customops as co
from $package import silu


def test_silu_against_jax():
    co.verify(silu, jnp.linspace(-6, 6, 100, dtype="bfloat16"), reference=jax.nn.silu)
'''

_FRAMEWORK_README = """\
# $project

Custom ops with verified gradients. Install customops first, by path or git URL. Then:

```sh
customops verify $package  # check every op on generated shapes and values
customops verify $package --under compile --html report.html
pytest  # the first of these, and the tests in tests/
```
"""

_ENTRY_POINT = """\
[project.entry-points."customops.ops"]
$package = "$package"

"""

FRAMEWORKS = {
    "numpy": (_OP, _TEST, _README),
    "torch": (_TORCH_OP, _TORCH_TEST, _FRAMEWORK_README),
    "jax": (_JAX_OP, _JAX_TEST, _FRAMEWORK_README),
}


def files_of(framework: str) -> dict[str, str]:
    """The text of each path, both with `$project` and `$package` still to be filled in."""
    op, test, readme = FRAMEWORKS[framework]
    pyproject = _PYPROJECT.replace("$entry_point", _ENTRY_POINT * (framework == "numpy"))
    return {
        "$package/__init__.py": op,
        "tests/test_$package.py": test,
        "pyproject.toml": pyproject.replace("$dependency", framework),
        ".github/workflows/verify.yml": _WORKFLOW,
        "README.md": readme,
    }
