"""Ops by name, plugins, and the routing of NumPy functions."""

import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.special

import customops as co


def define(name):
    @co.register(name)
    class Named(co.UserFunction):
        name: str = ""

        def forward(self, ctx, x):
            return x

    return Named


def test_an_op_is_found_by_its_name():
    cls = define("tests.named")
    assert co.get("tests.named") is cls
    assert co.create("tests.named", name="x") == cls("x")
    assert "tests.named" in co.list_ops() and co.list_ops() == sorted(co.list_ops())


def test_a_taken_name_raises_unless_the_class_is_defined_again():
    first, second = define("tests.again"), define("tests.again")
    assert co.get("tests.again") is second is not first
    for taken in ("tests.again", "user_matmul"):
        with pytest.raises(co.DefinitionError, match="is taken by"):
            co.register(taken)(type("Other", (co.UserFunction,), {}))


def test_an_unknown_name_suggests_near_ones():
    with pytest.raises(co.UnknownOpError, match="Did you mean 'user_matmul'"):
        co.get("user_matmull")


def test_register_needs_a_name_and_an_op():
    with pytest.raises(co.DefinitionError, match=r"Write @co\.register"):
        co.register(co.UserFunction)
    with pytest.raises(co.DefinitionError, match="subclass"):
        co.register("tests.function")(len)


def run(code, path=None):
    paths = [str(path)] if path else []
    env = os.environ | {"PYTHONPATH": os.pathsep.join([*paths, os.environ.get("PYTHONPATH", "")])}
    done = subprocess.run(
        [sys.executable, "-c", code], env=env, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return done


def test_plugins_load_on_demand_and_a_broken_one_hides_no_other(tmp_path):
    info = tmp_path / "sample-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: sample\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[customops.ops]\nbad = bad_ops\ngood = good_ops\nsample.bare = good_ops:Bare\n"
    )
    (tmp_path / "bad_ops.py").write_text("raise OSError('libfoo is missing')")
    (tmp_path / "good_ops.py").write_text(
        "import customops as co\n"
        "class Bare(co.UserFunction):\n"
        "    def forward(self, ctx, x): return 2 * x\n"
        "@co.register('sample.double')\n"
        "class Double(Bare): pass\n"
    )
    done = run(
        "import sys, customops as co\n"
        "co.get('user_matmul')\n"
        "assert 'good_ops' not in sys.modules\n"
        "assert co.create('sample.double')(2.0) == co.create('sample.bare')(2.0) == 4\n"
        "assert 'sample.double' in co.list_ops()\n"
        "try: co.get('bad.op')\n"
        "except co.PluginError as error: print(error)\n",
        tmp_path,
    )
    for text in (done.stdout, done.stderr):
        assert "'bad' (bad_ops) failed to load: OSError: libfoo is missing" in text


def test_importing_loads_no_heavy_library():
    run(
        "import sys, customops as co\n"
        "co.get('user_matmul'); co.grad(lambda x: x * x)(1.0)\n"
        "heavy = {'jax', 'torch', 'onnx', 'scipy', 'rich'} & sys.modules.keys()\n"
        "assert not heavy, heavy\n"
    )


class Kelvin(co.UserFunction):
    signature = "()->()"

    def forward(self, ctx, x):
        return scipy.special.ber(x)

    def backward(self, ctx, g):
        return g * scipy.special.berp(ctx.inputs[0])


def test_implements_routes_a_scipy_ufunc():
    with pytest.raises(co.UnsupportedError, match=r"scipy\.special\.ber.*co\.implements"):
        co.grad(scipy.special.ber)(0.0)
    co.implements(scipy.special.ber)(Kelvin())
    assert co.grad(scipy.special.ber)(2.0) == scipy.special.berp(2.0)
    assert {scipy.special.ber, np.sum} <= set(co.supported_functions())


def test_a_users_route_wins_over_a_built_in_one_that_is_not_loaded_yet():
    run(
        "import numpy as np, customops as co\n"
        "co.implements(np.sin)(lambda x: 3 * x)\n"
        "assert co.grad(np.sin)(1.0) == 3\n"
    )


def test_an_argument_that_a_route_lacks_is_refused():
    with pytest.raises(co.UnsupportedError, match=r"numpy\.sin.*casting"):
        co.grad(lambda x: np.sin(x, casting="no"))(1.0)
