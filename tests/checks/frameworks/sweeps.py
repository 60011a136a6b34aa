"""The verifier on the frameworks' own functions, which are nearly all right.

    python -m tests.checks.frameworks.sweeps torch --samples 3 --jobs 2 --device cpu
    python -m tests.checks.frameworks.sweeps jax

Each prints what did not pass, and a tally for each dtype.
"""

import argparse
import collections
import concurrent.futures
import functools
import inspect
import multiprocessing
import re
import warnings

import numpy as np

import customops as co

SLIPS = {"float32": 1.001, "bfloat16": 1.03}


@functools.cache
def opinfos():
    """PyTorch's own records of its differentiable ops, by name."""
    from torch.testing._internal.common_methods_invocations import op_db

    return {op.full_name: op for op in op_db if op.supports_autograd}


def torch_calls(name, dtype, samples, device="cpu"):
    """Some of an op's sample inputs, far apart in their list, called as PyTorch's tests do."""
    import torch
    from torch.utils._pytree import tree_leaves

    op, dtype = opinfos()[name], getattr(torch, dtype)
    if dtype not in op.supported_backward_dtypes(torch.device(device).type):
        return

    def has_gradient(sample):
        leaves = tree_leaves((sample.input, sample.args, sample.kwargs))
        tensors = [x for x in leaves if torch.is_tensor(x)]
        dense = all(x.layout == torch.strided for x in tensors)
        return dense and any(x.requires_grad and x.numel() for x in tensors)

    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_tf32 = device != "cpu"  # as training scripts set it
    usable = list(filter(has_gradient, op.sample_inputs(device, dtype, requires_grad=True)))
    for number in np.unique(np.linspace(len(usable) - 1, 0, min(samples, len(usable))).astype(int)):
        sample = usable[number]

        def call(x, args, kwargs, sample=sample):
            return sample.output_process_fn_grad(op.gradcheck_wrapper(op.op, x, *args, **kwargs))

        yield f"{name}[{number}]", call, (sample.input, sample.args, sample.kwargs)


def _jax_arguments():
    """For each function that needs more than one array of any values: how to draw its arguments."""
    real, positive, unit = (-3, 3), (0.3, 4), (0.05, 0.95)
    return {
        **dict.fromkeys(["gammaln", "gamma", "digamma", "entr", "exp1", "spence"], (positive,)),
        **dict.fromkeys(["expi", "factorial", "sici"], (positive,)),
        **dict.fromkeys(["logit", "ndtri", "erfinv"], (unit,)),
        **dict.fromkeys(["beta", "betaln", "gammainc", "gammaincc", "poch"], (positive,) * 2),
        **dict.fromkeys(["kl_div", "rel_entr", "xlogy", "xlog1py", "comb"], (positive,) * 2),
        **dict.fromkeys(["boxcox", "boxcox1p"], (positive, real)),
        "owens_t": (real, real),
        "betainc": (2.0, 3.0, unit),
        "zeta": (2.5, positive),
        "polygamma": (2, positive),
        "expn": (2, positive),
        "multigammaln": ((2, 5), 3),
        "hyp1f1": (positive, (1, 4), (-2, 2)),
        "hyp2f1": (positive, positive, (1, 4), (0.05, 0.6)),
        "dot_product_attention": (real,) * 3,
    }


def jax_functions():
    """By name. Left out are those that have no floating argument or return no array."""
    import jax

    unfit = r"one_hot|bernoulli|scaled_|get_|lpmn|sph_harm|bessel_jn"
    return {
        f"{module.__name__}.{name}": f
        for module in (jax.nn, jax.scipy.special)
        for name, f in vars(module).items()
        if callable(f) and not inspect.isclass(f) and not re.match(f"_|{unfit}", name)
    }


def jax_calls(name, dtype, samples, device=None):
    import jax.numpy as jnp

    short, rng = name.rpartition(".")[2], np.random.default_rng(0)
    shape = (2, 5, 2, 4) if short == "dot_product_attention" else (4, 6)
    ranges = _jax_arguments().get(short, ((0.1, 3),) if short == "log1mexp" else ((-3, 3),))
    args = [jnp.asarray(rng.uniform(*r, shape), dtype) if type(r) is tuple else r for r in ranges]
    try:
        jax_functions()[name](*args)
    except (TypeError, ValueError, NotImplementedError):
        return  # it does not take this dtype
    yield name, jax_functions()[name], args


def altered(f, dtype, narrow, factor):
    """A PyTorch function that refuses wider dtypes, or whose gradient is off by a factor."""
    import torch
    from torch.utils._pytree import tree_leaves, tree_map

    from tests.checks.frameworks.kernels import function

    scaled = function(lambda ctx, y: y.clone(), lambda ctx, g: factor * g)

    def call(*args):
        dtypes = {x.dtype for x in tree_leaves(args) if torch.is_tensor(x)}
        if narrow and getattr(torch, dtype) not in dtypes:
            raise TypeError(f"expected {dtype}")
        result = f(*args)
        if factor == 1:
            return result
        return tree_map(lambda y: scaled(y) if getattr(y, "requires_grad", 0) else y, result)

    return call


def checked(calls, name, dtype, samples, device="cpu", narrow=False, wrong=False):
    """The label and the report of each sample."""
    factor = SLIPS[dtype] if wrong else 1
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [
            (label, co.check(altered(f, dtype, narrow, factor) if narrow or wrong else f, *args))
            for label, f, args in calls(name, dtype, samples, device)
        ]


def _briefly(*job):
    return [
        (job[2], label, report.status, report.seconds, str(report).partition("\n\nTo reproduce")[0])
        for label, report in checked(*job)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=["torch", "jax"])
    parser.add_argument("--samples", type=int, default=3, help="for each op and dtype")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--only", default="", help="a regular expression for the names")
    parser.add_argument("--narrow", action="store_true", help="refuse other dtypes (PyTorch)")
    parser.add_argument("--wrong", action="store_true", help="scale each gradient (PyTorch)")
    parser.add_argument("--verbose", action="store_true", help="list every sample")
    options = parser.parse_args()
    is_torch = options.framework == "torch"
    calls, names = (torch_calls, opinfos()) if is_torch else (jax_calls, jax_functions())
    tallies, seconds = collections.defaultdict(collections.Counter), []
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(options.jobs, context) as pool:
        jobs = {
            pool.submit(
                _briefly,
                calls,
                name,
                dtype,
                options.samples,
                options.device,
                options.narrow,
                options.wrong,
            ): name
            for name in names
            for dtype in SLIPS
            if re.search(options.only, name)
        }
        for job in concurrent.futures.as_completed(jobs):
            name = jobs[job]
            if job.exception():
                tallies["any"]["raised"] += 1
                print(
                    f"## {name} raised {job.exception()!r}{job.exception().__cause__}", flush=True
                )
                continue
            for dtype, label, status, time, text in job.result():
                tallies[dtype][status] += 1
                seconds.append(time)
                if status != ("failed" if options.wrong else "passed") or time > 10:
                    print(f"## {label} {dtype} {time:.1f} s {text}", flush=True)
                elif options.verbose:
                    print(f"{label} {dtype} {time:.1f} s {status}", flush=True)
    for dtype, tally in tallies.items():
        print(dtype, dict(tally))
    print(f"median {np.median(seconds):.2f} s, longest {max(seconds):.0f} s")


if __name__ == "__main__":
    main()
