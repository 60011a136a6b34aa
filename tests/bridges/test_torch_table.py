"""Every op of the table under every PyTorch transform, against the same function in PyTorch."""

import pytest
import torch
from torch.autograd import forward_ad, functional
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap
from torch.utils.checkpoint import checkpoint

import customops as co
from tests.bridges import zoo
from tests.bridges.zoo import CASES

X, BATCH = torch.tensor(zoo.X), torch.tensor(zoo.BATCH)


def total(f):
    return lambda x: f(x).sin().sum()


def backward(f, x=X, order=1):
    x = x.clone().requires_grad_()
    y = value = f(x)
    for remaining in reversed(range(order)):
        (y,) = torch.autograd.grad(y.sin().sum(), x, create_graph=remaining > 0)
    return value, y


def dual(f):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(f(forward_ad.make_dual(X, BATCH[1]))))


def dual_over_backward(f):
    x = X.clone().requires_grad_()
    with forward_ad.dual_level():
        (g,) = torch.autograd.grad(total(f)(forward_ad.make_dual(x, BATCH[1])), x)
        return forward_ad.unpack_dual(g).tangent


TRANSFORMS = {
    "value": lambda f: f(X),
    "backward": backward,
    "double backward": lambda f: backward(f, order=2),
    "triple backward": lambda f: backward(f, order=3),
    "retained graph": lambda f: functional.jacobian(f, X),
    "batched cotangents": lambda f: functional.jacobian(f, X, vectorize=True),
    "batched tangents": lambda f: functional.jacobian(
        f, X, vectorize=True, strategy="forward-mode"
    ),
    "functional hessian": lambda f: functional.hessian(total(f), X, vectorize=True),
    "functional jvp": lambda f: functional.jvp(f, X, BATCH[1]),
    "checkpoint": lambda f: backward(lambda x: checkpoint(f, x, use_reentrant=False)),
    "dual": dual,
    "dual over backward": dual_over_backward,
    "grad": lambda f: grad(total(f))(X),
    "jvp": lambda f: jvp(f, (X,), (BATCH[1],)),
    "vmap": lambda f: vmap(f, in_dims=1, out_dims=1)(BATCH.T),
    "jacrev": lambda f: jacrev(f)(X),
    "jacfwd": lambda f: jacfwd(f)(X),
    "vmap(grad)": lambda f: vmap(grad(total(f)))(BATCH),
    "grad(vmap)": lambda f: grad(total(vmap(f)))(BATCH),
    "jacfwd(vmap)": lambda f: jacfwd(vmap(f))(BATCH),
    "backward(vmap)": lambda f: backward(vmap(f), BATCH),
    "vmap(vmap(jacrev))": lambda f: vmap(vmap(jacrev(f)))(torch.stack([BATCH, -BATCH])),
    "hessian": lambda f: hessian(total(f))(X),
    "jacfwd(jacfwd)": lambda f: jacfwd(jacfwd(f))(X),
    "jacrev(jacfwd)": lambda f: jacrev(jacfwd(f))(X),
    "grad(vmap(grad))": lambda f: grad(total(vmap(grad(total(f)))))(BATCH),
    "jacfwd(hessian)": lambda f: jacfwd(hessian(total(f)))(X),
}


@pytest.fixture(params=[False, True], ids=["host", "native"])
def functions(request):
    return lambda case: CASES[case].functions(
        co.to_torch(CASES[case].op, native=request.param), torch
    )


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("case", CASES)
def test_eager(functions, case, transform):
    ours, twin = map(TRANSFORMS[transform], functions(case))
    torch.testing.assert_close(ours, twin, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("case", CASES)
def test_compiled(functions, case, dynamic):
    torch.compiler.reset()
    ours, twin = functions(case)
    compiled = torch.compile(ours, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    torch.testing.assert_close(backward(compiled), backward(twin))
    if dynamic:
        with torch.compiler.set_stance("fail_on_recompile"):
            longer = BATCH.flatten()
            torch.testing.assert_close(backward(compiled, longer), backward(twin, longer))


@pytest.mark.parametrize("case", ["softplus", "matvec"])
def test_a_transform_inside_compiled_code(functions, case):
    torch.compiler.reset()
    ours, twin = (vmap(grad(total(f))) for f in functions(case))
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(BATCH), twin(BATCH))
