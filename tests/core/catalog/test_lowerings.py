"""What built-in ops get, a plugin gets by declaring it. Its module's name gets it nothing."""

import gc
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import customops as co


def cube(**more):
    def forward(self, ctx, x):
        return np.asarray(x) ** 3

    def backward(self, ctx, g):
        return 3 * g * ctx.inputs[0] ** 2

    body = {"signature": "()->()", "forward": forward, "backward": backward, **more}
    return type("Cube", (co.UserFunction,), body)


def calls_back(op):
    program = jax.jit(jax.value_and_grad(co.to_jax(lambda x: op(x))))
    assert program(2.0) == (8, 12)
    return "callback" in program.lower(2.0).as_text()


def test_a_jax_lowering_takes_the_place_of_the_callback_for_its_class_alone():
    cls = cube()
    assert calls_back(cls())
    lowered = cube()
    co.lowering("jax", lowered)(lambda op, x: jax.lax.stop_gradient(jnp.power(x, 3)))
    assert not calls_back(lowered())
    assert calls_back(type("Child", (lowered,), {})())


def test_a_jax_lowering_may_leave_some_inputs_to_forward():
    cls = cube(forward=lambda self, ctx, x: x**3)
    co.lowering("jax", cls)(lambda op, x: -x if x.ndim else NotImplemented)
    native = co.to_jax(cls(), native=True)
    assert native(2.0) == 8
    assert native(np.array([2.0])) == -2


def test_a_reference_is_no_lowering():
    assert calls_back(cube(__module__="customops.contrib", reference=lambda self, x: -x)())


def test_an_onnx_lowering_is_written_in_standard_nodes():
    from customops.bridges.onnx.writers import node

    cls = cube()
    co.lowering("onnx", cls)(lambda op, out, x: node("Pow", out, x, np.array(3.0)))
    model = co.to_onnx(co.trace(cls(), co.Spec(2)))
    assert "Pow" in [entry.op_type for entry in model.graph.node]
    np.testing.assert_allclose(co.from_onnx(model)(np.array([2.0, 3.0])), [8, 27])


@pytest.mark.parametrize("module", ["mine", "customops.contrib"])
def test_a_hook_that_branches_on_a_size_is_right_in_any_module(module):
    space = {"__name__": module}
    exec("def backward(self, ctx, g): return g * (2 if g.shape[0] == 1 else 3)", space)
    op = cube(__module__=module, backward=space["backward"])()
    gradient = co.trace(co.grad(lambda x: np.sum(op(x))), co.Spec(("n",)))
    assert gradient(np.ones(1)) == 2


def test_integer_inputs_are_declared_apart_from_the_verifier():
    def make(**settings):
        body = {"signature": "(),()->()", "forward": lambda self, ctx, x, n: x * n.itemsize}
        return type("Width", (co.UserFunction,), body | settings)

    x, checks = np.float32(1), co.Checks({"n": co.domains.integers(0, 3)})
    assert make()()(x, 2) == 4
    assert make(checks=checks)()(x, 2) == co.traits(integer_inputs=["n"])(make())()(x, 2) == 8
    assert co.traits(integer_inputs=[])(make(checks=checks))()(x, 2) == 4


def test_bad_declarations_raise():
    with pytest.raises(co.DefinitionError, match="primitiv"):
        co.traits(primitiv=True)
    with pytest.raises(co.DefinitionError, match="'jax'"):
        co.lowering("xla", cube())


def test_importing_allocates_no_large_block():
    code = "import numpy, tracemalloc as t; t.start(); import customops; "
    code += "assert t.get_traced_memory()[1] < 2e7"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


def test_compiling_leaves_the_collector_on():
    seen = []
    op = cube(infer_outputs=lambda self, x: seen.append(gc.isenabled()) or x)()
    co.trace(op, co.Spec(("n",))).compile()(np.ones(2))
    assert len(seen) > 1 and all(seen)
