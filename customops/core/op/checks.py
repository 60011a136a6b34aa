"""The record in which an op says how to verify it."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import DefinitionError
from ..spec import FLOATING
from .domains import Domain

__all__ = ["Checks"]


@dataclasses.dataclass(frozen=True)
class Checks:
    """How to verify an op. A call is not held to it, but see the trait `integer_inputs`."""

    domain: Mapping[str, Domain] = dataclasses.field(default_factory=dict, hash=False)
    """The domain of each input, keyed by `forward`'s parameter names. Default: `real`."""
    dtypes: Sequence[Any] = ("float32", "float64")
    """The floating and complex dtypes to verify. "bfloat16" is for a framework's function."""
    order: int | None = None
    """1: first derivatives only. 2: second derivatives must work and be right. None: they must
    be right if `backward` can be traced."""
    rtol: float | None = None
    """The op's own accuracy, as for a solver with a tolerance. Default: the dtype's."""
    surrogate: bool = False
    """`backward` is deliberately not the derivative, and only `reference` judges it."""

    def __post_init__(self) -> None:
        if not isinstance(self.domain, Mapping) or not all(
            isinstance(domain, Domain) for domain in self.domain.values()
        ):
            raise DefinitionError(
                "Checks: domain must map forward's parameter names to co.domains values, such as "
                f"{{'x': co.domains.positive}}; got {self.domain!r}."
            )
        given = self.dtypes if isinstance(self.dtypes, tuple | list) else (self.dtypes,)
        try:
            dtypes = [_as_dtype(dtype) for dtype in given]
        except TypeError:
            dtypes = []
        if not dtypes or any(d.kind not in FLOATING and d.name != "bfloat16" for d in dtypes):
            raise DefinitionError(
                f"Checks: dtypes must list floating or complex dtypes, got {self.dtypes!r}."
            )
        if self.order not in (None, 1, 2):
            raise DefinitionError(f"Checks: order must be 1, 2 or None, got {self.order!r}.")
        if self.rtol is not None and not (
            isinstance(self.rtol, numbers.Real) and 0 < self.rtol < 1
        ):
            raise DefinitionError(f"Checks: rtol must lie between 0 and 1, got {self.rtol!r}.")
        object.__setattr__(self, "domain", dict(self.domain))
        object.__setattr__(self, "dtypes", tuple(dtype.name for dtype in dtypes))


def _as_dtype(dtype: Any) -> np.dtype[Any]:
    """PyTorch's dtypes go by their names. NumPy knows bfloat16 once ml_dtypes is imported."""
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    if isinstance(dtype, str) and dtype == "bfloat16":
        import ml_dtypes

        dtype = ml_dtypes.bfloat16
    return np.dtype(dtype)
