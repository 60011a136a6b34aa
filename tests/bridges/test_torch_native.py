"""`to_torch(native=True)` on devices, in half precision, exported, sharded and with parameters."""

import copy
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest
import scipy.ndimage
import scipy.special
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import customops as co
from benchmarks import kernels
from tests.bridges import zoo
from tests.bridges.zoo import Lambda

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def layer_inputs(name, device="cpu", dtype=torch.float32, rows=6):
    tensors = [torch.tensor(x, device=device) for x in kernels.arguments(name, rows, 8)[0]]
    return [x.to(dtype).requires_grad_() if x.is_floating_point() else x for x in tensors]


def both(f, inputs):
    y = f(*inputs)
    return y, *torch.autograd.grad(y, [x for x in inputs if x.requires_grad], torch.ones_like(y))


def with_constants(x):
    y = np.zeros(x.shape)
    y[1:] = np.cumsum(x * np.arange(1.0, 4))[[2, 0]]
    y[np.argmax(x)] += 2
    return co.cond(x[0] > 0, np.exp, np.sin, y) @ np.eye(3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", kernels.OPS)
def test_half_precision_is_computed_in_float32_and_rounded_once(name, dtype, device):
    inputs = layer_inputs(name, device, dtype)
    wide = [x.detach().double().requires_grad_() if x.requires_grad else x for x in inputs]
    found = both(co.to_torch(kernels.OPS[name], native=True), inputs)
    for got, expected in zip(found, both(kernels.in_pytorch(name), wide), strict=True):
        assert got.dtype == dtype
        torch.testing.assert_close(
            got.double(), expected, rtol=0.51 * torch.finfo(dtype).eps, atol=1e-6
        )


@pytest.mark.parametrize("device", DEVICES)
def test_inductor_with_a_batch_size_that_varies(device):
    torch.compiler.reset()
    layers = [co.to_torch(op, native=True) for op in kernels.OPS.values()]

    def model(layers, x, weight, label):
        return layers[2](layers[1](layers[0](x, weight), x), label)

    compiled = torch.compile(lambda *xs: model(layers, *xs), fullgraph=True, dynamic=True)
    for rows, stance in (6, "default"), (5, "fail_on_recompile"):
        inputs = *layer_inputs("RMSNorm", device, rows=rows), torch.arange(rows, device=device)
        expected = both(lambda *xs: model(list(map(kernels.in_pytorch, kernels.OPS)), *xs), inputs)
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(both(compiled, inputs), expected)


@pytest.mark.parametrize("target", [co.traceable(with_constants), zoo.Softplus(), zoo.Centered()])
def test_nothing_touches_the_host(target):
    f = co.to_torch(target, native=True)
    x = torch.ones(3, dtype=torch.float64, device="meta", requires_grad=True)
    assert [y.device.type for y in both(f, [x])] == ["meta", "meta"]
    with FakeTensorMode():
        assert f(torch.ones(3, dtype=torch.float64, device="cuda")).device.type == "cuda"
    for device in DEVICES:
        x = torch.tensor(zoo.X, device=device, requires_grad=True)
        gradient = co.grad(lambda x: np.sum(target(x)))(zoo.X)
        np.testing.assert_allclose(both(f, [x])[1].cpu(), gradient, atol=1e-12)


def test_the_host_bridge_warns_once_about_an_accelerator():
    traceable = co.to_torch(Lambda(lambda ctx, x: np.sin(x)))
    opaque = co.to_torch(Lambda(lambda ctx, x: scipy.ndimage.laplace(x)))
    with FakeTensorMode(), warnings.catch_warnings(record=True, action="always") as caught:
        for f in traceable, traceable, opaque:
            f(torch.ones(3, device="cuda"))
    first, second = (str(w.message) for w in caught if "host" in str(w.message))
    assert "native=True" in first and "native=True" not in second and "laplace" in second


def test_the_rule_is_the_derivative_and_what_cannot_be_traced_is_named():
    x = torch.tensor(zoo.X, requires_grad=True)
    assert both(co.to_torch(zoo.STRAIGHT_THROUGH, native=True), [x])[1].tolist() == [1, 1, 1]
    assert both(co.to_torch(zoo.STATEFUL_SQUARE, native=True), [x])[1].tolist() == (2 * x).tolist()
    for op, words in [
        (Lambda(lambda ctx, x: scipy.ndimage.laplace(x)), r"Lambda.forward.*ndimage.laplace"),
        (Lambda(lambda ctx, x: x, lambda ctx, g: g if g[0] else -g), r"backward.*g if g\[0\]"),
        (Lambda(lambda ctx, x: scipy.special.dawsn(x)), r"special.dawsn\(x\).*no counterpart"),
        (zoo.NoBackward(), "backward"),
        (zoo.WRONG_SHAPE, "shape"),
    ]:
        with pytest.raises(co.CustomOpsError, match=words):
            both(co.to_torch(op, native=True), [x])


def test_an_output_without_a_derivative_matters_only_if_it_is_used():
    x = torch.tensor(zoo.X, requires_grad=True)
    known, unknown = co.to_torch(zoo.HalfKnown(), native=True)(x)
    torch.testing.assert_close(torch.autograd.grad(known.sum(), x, retain_graph=True)[0], 2 * x)
    with pytest.raises(co.NotDifferentiableError):
        unknown.sum().backward()


def test_results_share_memory_with_nothing_and_sizes_may_depend_on_data():
    f = co.to_torch(lambda x: (x, x[::-1][::-1], np.ones(3), x[x > 0]), native=True)
    x = torch.tensor(zoo.X, requires_grad=True)
    for _ in range(2):
        ys = f(x)
        assert [y.tolist() for y in ys] == [[*zoo.X], [*zoo.X], [1, 1, 1], [0.3, 0.4]]
        assert torch.autograd.grad(sum(y.mul_(2).sum() for y in ys), x)[0].tolist() == [6, 4, 6]


def test_unused_elements_stay_out_of_a_functions_gradient():
    root = co.to_torch(lambda x: np.where(x > 0, np.sqrt(x), 0), native=True)
    x = torch.tensor([-1.0, 4], requires_grad=True)
    assert both(root, [x])[1].tolist() == [0, 0.25]
    assert torch.func.hessian(lambda x: root(x).sum())(x).diag().tolist() == [0, -1 / 32]


def test_autocast_does_not_reach_inside():
    a = torch.randn(4, 4)
    with torch.autocast("cpu"):
        torch.testing.assert_close(
            co.to_torch(lambda a: a @ a, native=True)(a), (a.double() @ a.double()).float()
        )


@pytest.mark.parametrize("native", [False, True])
def test_a_graphs_weights_train_as_parameters(native):
    data = co.parameter(("batch", 3), "float32", name="data")
    w = co.constant(np.zeros(3, np.float32), name="layer.weight")
    graph = co.Graph([data @ w + co.constant(np.float32(0), name="bias")], [data])
    model = co.to_torch(graph, native=native, parameters=True)
    model = copy.deepcopy(pickle.loads(pickle.dumps(model)))
    assert list(model.state_dict()) == ["layer_weight", "bias"]
    x, optimizer = (
        torch.cat([torch.eye(3), -torch.eye(3)]),
        torch.optim.SGD(model.parameters(), 0.5),
    )
    for _ in range(40):
        optimizer.zero_grad()
        (model(x) - (x @ torch.tensor([1.0, 2, 3]) + 4)).square().mean().backward()
        optimizer.step()
    torch.testing.assert_close(model.layer_weight.data, torch.tensor([1.0, 2, 3]))
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(data=x), model(x))
    assert list(co.to_torch(graph, parameters=["bias"]).state_dict()) == ["bias"]
    with pytest.raises(co.InputError, match="no weight 'b'"):
        co.to_torch(graph, parameters=["b"])


def test_an_exported_program_runs_without_customops(tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), co.to_torch(zoo.Centered(), native=True))
    x, shapes = torch.randn(4, 3), [{0: torch.export.Dim("batch")}]
    torch.export.save(torch.export.export(model, (x,), dynamic_shapes=shapes), tmp_path / "m.pt2")
    torch.save((x[:3], model(x[:3])), tmp_path / "pair.pt")
    code = (
        "import sys, torch; x, y = torch.load('pair.pt'); "
        "torch.testing.assert_close(torch.export.load('m.pt2').module()(x), y); "
        "assert 'customops' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, timeout=300)

    class Rounding(Lambda):
        checks = co.Checks(surrogate=True)

    with pytest.warns(RuntimeWarning, match="do not differentiate"):
        torch.export.export(co.to_torch(Rounding(lambda ctx, x: np.rint(x)), native=True), (x,))


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="PyTorch has dropped TorchScript")
def test_torch_jit_is_refused():
    with pytest.raises(co.UnsupportedError, match=r"torch\.export"):
        torch.jit.trace(co.to_torch(np.sin, native=True), torch.ones(2))


def newton(a):
    return co.while_loop(lambda x: np.max(abs(x * x - a)) > 1e-13, lambda x: (x + a / x) / 2, a)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("backend", "dynamic"), [("inductor", True), ("aot_eager", False)])
def test_a_while_loop_compiles(backend, dynamic, device):
    root = co.to_torch(newton, native=True)
    compiled = torch.compile(root, fullgraph=True, backend=backend, dynamic=dynamic)
    for values in [2.0, 3.0], [50.0, 0.5], [4.0, 9.0, 7.0][: 2 + dynamic]:
        a = torch.tensor(values, dtype=torch.float64, device=device, requires_grad=True)
        torch.testing.assert_close(both(compiled, [a]), both(torch.sqrt, [a]), rtol=1e-9, atol=0)


def test_a_loop_in_the_branch_that_is_not_taken_does_not_run():
    def halved(x):  # never ends for x <= 0
        return co.while_loop(lambda x: (x > 1) | (x <= 0), lambda x: x / 2, x)

    f = co.to_torch(lambda x: co.cond(x > 0, halved, np.negative, x), native=True)
    compiled = torch.compile(f, fullgraph=True, backend="aot_eager")
    for x, expected in (6.0, [0.75, 0.125]), (-6.0, [6, -1]):
        assert [*map(float, both(compiled, [torch.tensor(x, requires_grad=True)]))] == expected


def test_a_while_loop_under_a_counter_and_a_tracer():
    root, a = co.to_torch(newton, native=True), torch.tensor([4.0, 9.0], dtype=torch.float64)
    with FlopCounterMode(display=False):
        torch.testing.assert_close(root(a), a.sqrt())
    torch.testing.assert_close(make_fx(lambda a: root(a))(a)(1e4 * a), 100 * a.sqrt())


def test_a_while_loop_needs_no_data():
    root = co.to_torch(newton, native=True)
    assert all(y.is_meta for y in both(root, [torch.ones(3, device="meta", requires_grad=True)]))
    with FakeTensorMode():
        y = root(torch.ones(3, device="cuda"))
    assert (y.shape, y.device.type) == ((3,), "cuda")


@pytest.mark.parametrize("strict", [False, True])
def test_a_while_loop_is_exported(strict):
    a = torch.tensor([2.0, 3.0], dtype=torch.float64)
    program = torch.export.export(co.to_torch(newton, native=True), (a,), strict=strict)
    torch.testing.assert_close(program.module()(100 * a), (100 * a).sqrt())


@pytest.mark.parametrize("compiled", [False, True])
def test_a_function_of_a_matrix_at_repeated_eigenvalues(compiled):
    exp = co.to_torch(lambda a: co.ops.linalg.eigh_function(a, np.exp, np.exp), native=True)
    weights = torch.arange(9.0, dtype=torch.float64).reshape(3, 3)
    a = torch.diag(torch.tensor([1.0, 1, 2], dtype=torch.float64)).requires_grad_()

    def loss(f):
        return lambda a: (weights * f((a + a.T) / 2)).sum()

    ours, theirs = loss(exp), loss(torch.linalg.matrix_exp)
    if compiled:
        ours = torch.compile(ours, fullgraph=True, backend="aot_eager")
    else:
        hessians = [torch.autograd.functional.hessian(f, a) for f in (ours, theirs)]
        torch.testing.assert_close(*hessians)
    torch.testing.assert_close(both(ours, [a]), both(theirs, [a]))
