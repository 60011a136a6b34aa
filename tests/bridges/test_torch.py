"""What the PyTorch bridge promises besides right values: dtypes, state, errors and no copies."""

import contextlib
import copy
import pickle

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.func import grad, hessian, jacfwd, jacrev, vmap

import customops as co
from customops.bridges import states
from customops.bridges.torch import internals
from tests.bridges import zoo
from tests.bridges.zoo import Factors, Lambda

X = torch.tensor(zoo.X)
B = torch.tensor([1.0, 2.0, 3.0], dtype=torch.float64)
solve = co.to_torch(zoo.Solve())


def compiled(f, **options):
    torch.compiler.reset()
    return torch.compile(f, fullgraph=True, **{"backend": "aot_eager", **options})


eager_or_compiled = pytest.mark.parametrize("wrap", [lambda f: f, compiled], ids=["eager", "aot"])


def solved(theta):
    return solve(theta, B).sum()


def by_backward(f, x=X):
    x = x.clone().requires_grad_()
    f(x).sum().backward()
    return x.grad


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(3, 2), co.to_torch(zoo.Softplus()))

    def forward(self, x):
        return self.layers(x)


# Dtypes and devices.


@eager_or_compiled
def test_scalars_are_weak_and_integers_alone_become_floats(wrap):
    scale = co.to_torch(zoo.Scale())
    torch.testing.assert_close(wrap(lambda x: scale(x, factor=2.0))(X.float()), 2 * X.float())
    integers = torch.arange(3)
    torch.testing.assert_close(wrap(scale)(integers, integers), integers.double() ** 2)


def test_a_python_number_may_change_between_compiled_calls():
    f = compiled(co.to_torch(zoo.Scale()), dynamic=True)
    for factor in (2.0, 3.5, 4):
        torch.testing.assert_close(f(X, factor), X * factor)


@eager_or_compiled
def test_bfloat16_under_autocast_is_computed_in_float32(wrap):
    net, x = Net(), X.float()
    with torch.autocast("cpu", torch.bfloat16):
        y, hidden = wrap(net)(x), net.layers[0](x)
    assert hidden.dtype == torch.bfloat16
    torch.testing.assert_close(y, torch.nn.functional.softplus(hidden.float(), beta=2))
    y.sum().backward()
    expected = torch.sigmoid(2 * hidden.float())
    torch.testing.assert_close(net.layers[0].bias.grad, expected, rtol=2**-8, atol=0)


def test_bfloat16_without_autocast_comes_back_as_it_went_in():
    y = co.to_torch(zoo.Softplus())(X.bfloat16())
    torch.testing.assert_close(y, torch.nn.functional.softplus(X.bfloat16(), beta=2))


def test_lazy_conjugates_and_strided_tensors():
    z, twist = torch.complex(X, B), co.to_torch(zoo.Twist())
    torch.testing.assert_close(twist(z.conj(), z[0].expand(3)), (z * z * z[0]).conj())


def test_the_meta_device_gives_shapes():
    total, index, _ = co.to_torch(zoo.Moments())(torch.empty(5, device="meta"), 2)
    assert (total.device.type, total.shape, index.dtype) == ("meta", (), torch.int64)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_tensor_on_a_gpu_comes_back_to_it():
    gradient = by_backward(lambda x: solve(x, B.cuda()), X.cuda())
    torch.testing.assert_close(gradient, by_backward(solved).cuda())


# Memory.


@eager_or_compiled
def test_a_large_tensor_enters_a_hook_without_a_copy(wrap):
    addresses = []

    def value(ctx, x):
        addresses.append(x.ctypes.data)
        assert not x.flags.writeable
        return -x

    def gradient(ctx, g):
        addresses.append(ctx.inputs[0].ctypes.data)
        return -g

    x = torch.ones(100_000, requires_grad=True)
    wrap(co.to_torch(Lambda(value, gradient)))(x).sum().backward()
    assert addresses == [x.data_ptr()] * 2


@pytest.mark.parametrize("context", [contextlib.nullcontext, forward_ad.dual_level])
def test_results_share_no_memory(context):
    class Aliases(co.UserFunction):
        signature = "(n)->(n),(n),(n),(n)"

        def forward(self, ctx, x):
            y = 2 * x
            return x, y, y, y[::-1]

    x = X.clone()
    with context():
        outputs = co.to_torch(Aliases())(x)
    for y in outputs:
        y.add_(1)
    expected = X + 1, 2 * X + 1, 2 * X + 1, 2 * X.flip(0) + 1, X
    torch.testing.assert_close((*outputs, x), expected)


def test_writing_to_what_backward_reads_raises_and_to_anything_else_does_not():
    with pytest.raises(RuntimeError, match="inplace"):
        by_backward(lambda x: co.to_torch(zoo.Softplus())(x).mul_(2))
    matvec = co.to_torch(zoo.MatVec())  # its state is its output, which it does not keep
    gradient = by_backward(lambda x: matvec(torch.eye(3).double(), x).mul_(2))
    torch.testing.assert_close(gradient, 2 * X.exp())


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_module_can_be_copied(clone):
    net, x = Net(), X.float()
    expected = net(x)
    torch.testing.assert_close(compiled(clone(net))(x), expected)
    assert list(net.state_dict()) == ["layers.0.weight", "layers.0.bias"]


def test_it_is_a_module_with_hooks_that_compiles_by_itself():
    module, seen = co.to_torch(zoo.Softplus()), []
    torch.testing.assert_close(compiled(module)(X), module(X))
    module.register_forward_hook(lambda module, inputs, output: seen.append(output))
    assert module(X) is seen[0]


# State.


@pytest.mark.parametrize(
    ("transform", "calls"),
    [
        (lambda: by_backward(solved), 1),
        (lambda: by_backward(compiled(solved)), 1),
        (lambda: by_backward(compiled(solved, dynamic=True)), 1),
        (lambda: torch.autograd.functional.jacobian(lambda x: solve(x, B), X).sum(0), 1),
        (lambda: grad(solved)(X), 1),
        (lambda: jacrev(solve)(X, B).sum(0), 1),
        (lambda: vmap(grad(solved))(torch.stack([X + 1, X]))[1], 2),
        (lambda: by_backward(vmap(solved), torch.stack([X + 1, X]))[1], 2),
    ],
    ids=["eager", "aot", "dynamic", "retained", "grad", "jacrev", "vmap(grad)", "grad(vmap)"],
)
def test_one_factorization_for_a_value_and_its_gradient(transform, calls):
    made, alive = Factors.made, Factors.alive
    np.testing.assert_allclose(transform(), zoo.solve_gradient(zoo.X, B.numpy()))
    assert (Factors.made - made, Factors.alive) == (calls, alive)


def test_inductor():
    """Only ops are compiled, and no vector width is probed for, so no C++ compiler has to run."""
    options = {"cpp.vec_isa_ok": False, "fx_graph_cache": False}
    f = compiled(lambda x: solve(x, B), backend="inductor", dynamic=True, options=options)
    made = Factors.made
    np.testing.assert_allclose(by_backward(f), zoo.solve_gradient(zoo.X, B.numpy()))
    assert Factors.made - made == 1


@eager_or_compiled
def test_a_state_goes_with_its_backward_or_with_its_graph(wrap):
    f, theta, alive = wrap(solved), X.clone().requires_grad_(), Factors.alive
    used, unused = f(theta), f(theta)
    assert Factors.alive - alive == 2
    used.backward()
    assert Factors.alive - alive == 1
    del unused
    with torch.no_grad():
        kept = f(theta)
    assert Factors.alive == alive and not kept.requires_grad


def test_a_state_that_was_dropped_is_computed_again(monkeypatch):
    monkeypatch.setattr(states, "max_states", 1)
    made = Factors.made
    gradient = by_backward(compiled(lambda x: solved(x) + solved(x + 1)))
    expected = sum(zoo.solve_gradient(theta, B.numpy()) for theta in (zoo.X, zoo.X + 1))
    np.testing.assert_allclose(gradient, expected)
    assert Factors.made - made == 3


# Compiling and exporting.


def test_sizes_that_are_computed_stay_dynamic():
    class Halve(co.UserFunction):
        def infer_outputs(self, x):
            return co.Spec(((x.shape[0] + 1) // 2,), x.dtype)

        def forward(self, ctx, x):
            return x[::2]

    halve = co.to_torch(Halve())
    f = compiled(lambda x: halve(x) + halve(x).shape[0], dynamic=True)
    f(torch.zeros(9))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert f(torch.zeros(12)).tolist() == [6] * 6


def test_infer_outputs_may_need_numbers():
    class Triangle(co.UserFunction):
        def infer_outputs(self, x):
            return co.Spec((sum(range(x.shape[0])) if x.shape[0] > 2 else 1,), x.dtype)

        def forward(self, ctx, x):
            return np.zeros(sum(range(len(x))), x.dtype)

    class Branching(Triangle):
        def infer_outputs(self, x):
            return co.Spec((6 if x.shape[0] == 4 else 10,), x.dtype)

    def run(op):
        bridged = co.to_torch(op)
        f = compiled(lambda x: bridged(x).shape[0] * x.sum() + bridged(x).sum(), dynamic=True)
        return [f(torch.ones(n)).item() for n in (4, 5)]

    assert run(Triangle()) == [24, 50]
    with pytest.raises(co.HookError, match=r"Branching\.infer_outputs.*dynamic=False"):
        run(Branching())


@eager_or_compiled
def test_an_output_size_may_depend_on_the_data(wrap, monkeypatch):
    if torch.__version__ < "2.7":  # where fullgraph=True does not imply it
        monkeypatch.setattr(torch._dynamo.config, "capture_dynamic_output_shape_ops", True)
    positives = co.to_torch(zoo.Positives())
    gradient = by_backward(wrap(lambda x: (positives(x) ** 2).sum()))
    torch.testing.assert_close(gradient, 2 * X.relu())


def test_an_exported_program_has_the_gradient():
    net, x = Net(), X.float()
    exported = torch.export.export(net, (x,)).module()
    torch.testing.assert_close(by_backward(exported, 2 * x), by_backward(net, 2 * x))


# Errors.


def twice(f, x):
    x = x.clone().requires_grad_()
    (g,) = torch.autograd.grad(f(x).sum(), x, create_graph=True)
    g.sum().backward()


@pytest.mark.parametrize(
    ("op", "use", "words"),
    [
        (zoo.STATEFUL_SQUARE, twice, r"Lambda\.backward.*ctx\.state"),
        (zoo.STATEFUL_SQUARE, lambda f, x: hessian(f)(x), r"Lambda\.backward.*ctx\.state"),
        (zoo.NoBackward(), by_backward, r"NoBackward\.backward.*missing"),
        (zoo.NoBackward(), lambda f, x: jacfwd(f)(x), r"NoBackward\.backward.*missing"),
        (zoo.NoBackward(), lambda f, x: by_backward(compiled(f)), r"NoBackward\.backward"),
        (zoo.WRONG_SHAPE, by_backward, r"Lambda\.forward.*shape \(1,\).*infer_outputs"),
        (zoo.WRONG_DTYPE, lambda f, x: compiled(f)(x), r"Lambda\.forward.*dtype float16"),
        (zoo.Scale(), lambda f, x: by_backward(lambda x: f(x, x)), "Scale.*nondifferentiable"),
        (zoo.HalfKnown(), lambda f, x: by_backward(lambda x: f(x)[1]), "HalfKnown.*no derivative"),
        (zoo.Positives(), lambda f, x: vmap(f)(x[None]), "Positives.*depends on the data"),
        (zoo.MatVec(), lambda f, x: f(x, x), "MatVec.*at least 2 axes"),
        (zoo.Scale(), lambda f, x: f(x), "Scale.*expected 2 inputs"),
        (zoo.Scale(), lambda f, x: f(x, "two"), "Scale.*factor.*str"),
        (zoo.Scale(), lambda f, x: f(x, x.to_sparse()), "Scale.*factor.*sparse"),
    ],
)
def test_what_cannot_be_right_raises(op, use, words):
    with pytest.raises(co.CustomOpsError, match=words):
        use(co.to_torch(op), X)


@eager_or_compiled
def test_an_unused_output_needs_no_derivative(wrap):
    half = wrap(co.to_torch(zoo.HalfKnown()))
    torch.testing.assert_close(by_backward(lambda x: half(x)[0]), 2 * X)


def test_a_surrogate_backward_serves_both_modes():
    f = co.to_torch(zoo.STRAIGHT_THROUGH)
    assert by_backward(f).tolist() == jacfwd(f)(X).diag().tolist() == [1, 1, 1]


def test_without_the_private_probes_calls_take_the_general_way(monkeypatch):
    fallback = internals._find("_C.no_such_probe", lambda: True)
    monkeypatch.setattr(internals, "_transforms_active", fallback)
    assert not internals.only_autograd_is_watching()
    np.testing.assert_allclose(by_backward(solved), zoo.solve_gradient(zoo.X, B.numpy()))


def test_a_parameter_cannot_hide_in_a_closure_or_an_attribute():
    class Scale(co.UserFunction):
        w: object

    w = torch.nn.Parameter(torch.ones(3))
    with pytest.raises(co.TracingError, match="Pass it as an input"):
        Scale(w)
    with pytest.raises(co.InputError, match="requires a gradient"):
        co.to_torch(lambda x: np.sum(x * w))(torch.ones(3, requires_grad=True))
    assert co.create("multiply")(np.ones(3), w.detach()).sum() == 3
