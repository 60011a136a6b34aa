"""Both PyTorch bridges beside the compiler's caches, FSDP2 and sparse gradients."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import customops as co
from tests.bridges import zoo

X = torch.tensor([1.0, 2.0])


@pytest.fixture(params=[False, True], ids=["host", "native"])
def native(request):
    return request.param


class Power(co.UserFunction):
    n: int
    signature = "()->()"

    def forward(self, ctx, x):
        return x**self.n

    def backward(self, ctx, g):
        return self.n * g * ctx.inputs[0] ** (self.n - 1)


def test_forward_mode_inside_compiled_code(native):
    torch.compiler.reset()
    cube = co.to_torch(Power(3), native=native)

    def slope(t):
        return torch.func.jvp(cube, (t,), (torch.ones(2),))[1]

    assert torch.compile(slope, backend="aot_eager")(X).tolist() == slope(X).tolist() == [3, 12]


def test_many_ops_are_compiled_each_on_its_own(native):
    torch.compiler.reset()
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    for n in range(1, 11):
        module = co.to_torch(Power(n), native=native)
        assert torch.compile(module, fullgraph=True, backend=backend)(X).tolist() == [1, 2**n]
    module = co.to_torch(Power(11), native=native)
    module.compile(fullgraph=True, backend=backend)
    assert module(X).tolist() == [1, 2**11] and len(graphs) == 11


def test_a_sparse_cotangent(native):
    weight = torch.ones(3, 2, requires_grad=True)
    table = co.to_torch(Power(2), native=native)(weight)
    torch.nn.functional.embedding(torch.tensor([2, 2]), table, sparse=True).sum().backward()
    assert weight.grad.tolist() == [[0, 0], [0, 0], [4, 4]]


@pytest.mark.skipif(torch.__version__ < "2.7", reason="its FSDP2 does not run on a CPU")
@pytest.mark.parametrize("op", [Power(2), zoo.STATEFUL_SQUARE], ids=["plain", "stateful"])
def test_a_sharded_parameter_trains(native, op, tmp_path, monkeypatch):
    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.full((100, 100), 3.0))
            self.square = co.to_torch(op, native=native)

        def forward(self, x):
            return x + self.square(self.weight).sum() + self.square(self.weight.T).sum()

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    dist.init_process_group("gloo", (tmp_path / "store").as_uri(), world_size=1, rank=0)
    try:
        model, mesh = torch.nn.Sequential(Layer(), Layer()), init_device_mesh("cpu", (1,))
        for part in (*model, model):
            fully_shard(part, mesh=mesh)
        for _ in range(2):
            model(torch.zeros(())).backward()
        assert all(np.all(p.grad.to_local().numpy() == 24) for p in model.parameters())
    finally:
        dist.destroy_process_group()


PROGRAM = """
import sys, torch, customops as co
from torch._dynamo.utils import counters

for factor in sys.argv[1:]:
    source = f"lambda self, ctx, x: x * {factor}"
    op = type("Scale", (co.UserFunction,), {"signature": "()->()", "forward": eval(source)})()
    y = torch.compile(co.to_torch(op))(torch.ones(()))
    print(y.item(), counters["inductor"]["fxgraph_cache_hit"])
"""


def test_inductors_cache_serves_a_second_process_but_not_a_changed_op(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))

    def run(*factors):
        command = [sys.executable, "-c", PROGRAM, *factors]
        return subprocess.check_output(command, text=True, timeout=600).splitlines()

    assert run("2") == ["2.0 0"]
    assert run("3", "2") == ["3.0 0", "2.0 1"]
