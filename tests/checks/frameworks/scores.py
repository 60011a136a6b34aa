"""How many faulty and right ops the verifier flags, beside `gradcheck` and `check_grads`.

    python -m tests.checks.frameworks.scores [--seed N]

The peers run twice: on float64 copies with their defaults, as their manuals ask, and in the given
dtype with tolerances that are wide enough for it. An exception counts as a flag.
"""

import argparse
import collections
import copy
import warnings

import jax
import jax.test_util
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

import customops as co
from tests.checks.frameworks import awkward, faulty, fresh

SETS = {
    "own, faulty": {name: make for name, (_, make) in faulty.FAULTY.items()},
    "own, right": awkward.AWKWARD,
    "fresh, faulty": fresh.FAULTY,
    "fresh, right": fresh.RIGHT,
}
_LOOSE = {4: {"eps": 1e-3, "atol": 1e-2, "rtol": 1e-2}, 2: {"eps": 0.1, "atol": 0.1, "rtol": 0.1}}


def call_of(make):
    f, *args = make()
    return (f, args[0]) if make.__module__ == fresh.__name__ else (f, args)


def _gradcheck(f, args, widen):
    f = getattr(f, "apply", f) if isinstance(f, type) else f
    f = copy.deepcopy(f).double() if widen and isinstance(f, torch.nn.Module) else f
    leaves, structure = tree_flatten(tuple(args))
    places = [k for k, x in enumerate(leaves) if torch.is_tensor(x) and x.is_floating_point()]
    xs = [leaves[k].detach().to(torch.float64 if widen else leaves[k].dtype) for k in places]
    chosen = [leaves[k].requires_grad for k in places]
    xs = [x.requires_grad_(c or not any(chosen)) for x, c in zip(xs, chosen, strict=True)]

    def flat(*xs):
        torch.manual_seed(0)
        given = dict(enumerate(leaves)) | {k: x.clone() for k, x in zip(places, xs, strict=True)}
        ys = tree_flatten(f(*tree_unflatten(list(given.values()), structure)))[0]
        return tuple(filter(torch.is_tensor, ys))

    options = {} if widen else _LOOSE.get(xs[0].element_size(), {})
    torch.autograd.gradcheck(flat, xs, fast_mode=sum(x.numel() for x in xs) > 2000, **options)


def _check_grads(f, args, widen):
    leaves, structure = jax.tree.flatten(tuple(args))
    floating = [
        isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, "inexact") for x in leaves
    ]
    places = [k for k, is_floating in enumerate(floating) if is_floating]

    def flat(*xs):
        given = dict(enumerate(leaves)) | dict(zip(places, map(jax.numpy.asarray, xs), strict=True))
        return f(*jax.tree.unflatten(structure, list(given.values())))

    with jax.enable_x64(widen):
        xs = [leaves[k] for k in places]
        xs = [x.astype(jax.numpy.promote_types(x.dtype, float)) for x in xs] if widen else xs
        options = {} if widen else _LOOSE.get(xs[0].dtype.itemsize, {})
        jax.test_util.check_grads(flat, xs, 1, ["rev"], **options)


def peer_flags(make, widen):
    f, args = call_of(make)
    is_jax = any(isinstance(x, jax.Array) for x in jax.tree.leaves(args))
    try:
        (_check_grads if is_jax else _gradcheck)(f, args, widen)
    except Exception:
        return True
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="the start of the sets' names")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for title, ops in SETS.items():
        tally = collections.Counter()
        for name, make in ops.items() if title.startswith(options.only) else ():
            f, args = call_of(make)
            report = co.check(f, *args, seed=options.seed)
            tally[report.status] += 1
            tally["flagged by the peer in float64"] += peer_flags(make, True)
            tally["flagged by the peer, loosened"] += peer_flags(make, False)
            if report.status != ("failed" if title.endswith("faulty") else "passed"):
                print(f"  {name}: {report.status}: {report.summary}", flush=True)
        print(f"{title}, {len(ops)} ops: {dict(tally)}", flush=True)


if __name__ == "__main__":
    main()
