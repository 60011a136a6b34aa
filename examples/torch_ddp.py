"""A SciPy op under DistributedDataParallel, in two processes, gives the one-process gradient.

The processes meet through a file and talk over the loopback interface. Each gets the model by
pickling, and half of the batch.
"""

import datetime
import os
import socket
import tempfile
from pathlib import Path

import numpy as np
import scipy.special
import torch
import torch.distributed as dist

import customops as co

PROCESSES = 2


class Erf(co.UserFunction):
    signature = "()->()"

    def forward(self, ctx, x):
        return scipy.special.erf(x)

    def backward(self, ctx, g):
        (x,) = ctx.inputs
        return g * np.exp(-x * x) * (2 / np.pi**0.5)


def gradients(model, batch):
    model(batch).square().mean().backward()
    return [parameter.grad for parameter in model.parameters()]


def work(rank, model, batch, expected, meeting_point):
    dist.init_process_group(
        "gloo", meeting_point, datetime.timedelta(minutes=5), world_size=PROCESSES, rank=rank
    )
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    torch.testing.assert_close(gradients(parallel, batch.chunk(PROCESSES)[rank]), expected)
    dist.barrier()
    dist.destroy_process_group()
    os._exit(0)  # freeing `parallel` on return, and the gloo group with it, can deadlock


def main():
    torch.manual_seed(0)
    first, last = torch.nn.Linear(4, 8), torch.nn.Linear(8, 1)
    model = torch.nn.Sequential(first, co.to_torch(Erf()), last)
    batch = torch.randn(16, 4)
    expected = gradients(model, batch)
    in_torch = last(torch.erf(first(batch))).square().mean()
    torch.testing.assert_close(expected, torch.autograd.grad(in_torch, list(model.parameters())))
    model.zero_grad()

    names = [name for _, name in socket.if_nameindex()]
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if "lo0" in names else "lo"
    with tempfile.TemporaryDirectory() as folder:
        meeting_point = Path(folder, "store").as_uri()
        torch.multiprocessing.spawn(work, (model, batch, expected, meeting_point), PROCESSES)
    print(f"The gradient in {PROCESSES} processes equals the one in a single process.")


if __name__ == "__main__":
    main()
