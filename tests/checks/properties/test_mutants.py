"""The built-in ops' own rules, each broken in the usual ways."""

import numpy as np
import pytest

import customops as co
from customops.checks.diagnosis import shrinking


def drop_first_term(g):
    g = np.array(g)
    g.flat[:1] = 0
    return g


MUTATIONS = {
    "sign": lambda g: -g,
    "scale": lambda g: g * (1 + 1e-4),
    "transpose": lambda g: g.mT if g.ndim > 1 and g.shape[-1] == g.shape[-2] else g,
    "zero": drop_first_term,
}


def mutant(name, mutate):
    cls = co.get(name)

    def backward(self, ctx, *cotangents):
        result = cls.backward(self, ctx, *cotangents)
        first, *rest = result if isinstance(result, tuple) else (result,)
        return (first if first is None else mutate(first), *rest)

    checks = co.Checks(next(iter(cls.variants())).checks.domain, ("float64",), order=1)
    broken = type("Mutant", (cls,), {"backward": backward, "checks": checks})
    return next(iter(broken.variants()))


@pytest.mark.parametrize("cause", MUTATIONS)
@pytest.mark.parametrize("name", ["tanh", "divide", "user_matmul", "linalg.inv"])
def test_mutant_is_caught(name, cause, monkeypatch):
    monkeypatch.setattr(shrinking, "_ATTEMPTS", 1)
    report = co.check(mutant(name, MUTATIONS[cause]))
    assert cause in [finding.cause for finding in report.findings], report
