"""Between PyTorch's tensors and NumPy's arrays, and between their shapes and dtypes."""

# mypy: allow-untyped-calls

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from ...core import dims
from ...core.arrays import Array
from ...core.calling import hooks
from ...core.errors import CustomOpsError
from ...core.op.function import UserFunction
from ...core.spec import Spec
from .. import calls

_NAMES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)
NUMPY_DTYPES: dict[torch.dtype, np.dtype[Any]] = {getattr(torch, n): np.dtype(n) for n in _NAMES}
TORCH_DTYPES = {dtype: ours for ours, dtype in NUMPY_DTYPES.items()}


class _Loan:
    """Offers NumPy a tensor's memory. `Tensor.numpy()` would forbid resizing it, as FSDP does."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    def __dlpack__(self, **_: Any) -> Any:
        return to_dlpack(self._tensor)


def to_array(tensor: torch.Tensor) -> Array:
    """A read-only array: the tensor's own memory if it is on the CPU, else a copy."""
    array: Array
    if tensor.is_cpu and not (tensor.is_conj() or tensor.is_neg()) and tensor.data_ptr():
        array = np.from_dlpack(_Loan(tensor))
    else:
        array = tensor.numpy(force=True)
    array.setflags(False)
    return array


def to_tensors(arrays: Sequence[Array], shared: bool = False) -> list[Any]:
    """CPU tensors that are C-ordered and PyTorch's alone to overwrite. None stays None.

    A hook's arguments are read-only, so a writable result is its own and is taken over, unless
    it may be `shared` with a state.
    """
    taken, tensors = [], []
    for array in arrays:
        if array is not None:
            memory = array if array.base is None else array.base
            if shared or not array.flags.carray or id(memory) in taken or _is_part(array, memory):
                array = np.array(array, order="C")
            taken.append(id(memory))
            array = torch.from_numpy(array)
        tensors.append(array)
    return tensors


def _is_part(array: Array, memory: Any) -> bool:
    if memory is array:
        return False
    return getattr(memory, "nbytes", None) != array.nbytes or min(array.strides, default=0) < 0


def device_of(tensors: Sequence[torch.Tensor]) -> torch.device:
    """Where a call's results go. As in PyTorch, a CPU tensor follows any other."""
    return next((x.device for x in tensors if not x.is_cpu), torch.device("cpu"))


def infer(op: UserFunction, tensors: Sequence[torch.Tensor]) -> tuple[Any, dict[str, Any]]:
    """What `infer_outputs` gives, and the symbolic size for which each name in it stands."""
    sizes: dict[str, Any] = {}
    try:
        return calls.infer(op, tuple([spec_of(x, sizes) for x in tensors])), sizes
    except (CustomOpsError, TypeError, ValueError):
        if not sizes:
            raise
    # The hook needs numbers. Reading them makes PyTorch compile for these sizes alone.
    return calls.infer(op, fixed_specs(tensors)), {}


def fixed_specs(tensors: Sequence[torch.Tensor]) -> tuple[Spec, ...]:
    return tuple([Spec(map(int, x.shape), NUMPY_DTYPES[x.dtype]) for x in tensors])


def output_types(op: UserFunction, tensors: Sequence[Any]) -> list[tuple[list[Any], torch.dtype]]:
    """Each output's shape and dtype. Sizes may be symbolic; one that depends on data is None."""
    inferred, sizes = infer(op, tensors)
    return [
        ([evaluate(size, sizes) for size in spec.shape], TORCH_DTYPES[spec.dtype])
        for spec in hooks.as_tuple(inferred)
    ]


def spec_of(tensor: torch.Tensor, sizes: dict[str, Any]) -> Spec:
    """A tensor's Spec. Each of PyTorch's symbolic sizes gets a name, which `sizes` records."""
    shape = [n if type(n) is int else _named(n, sizes) for n in tensor.shape]
    return Spec(shape, NUMPY_DTYPES[tensor.dtype])


def _named(size: Any, sizes: dict[str, Any]) -> dims.Size:
    text = str(size)
    if text.isdecimal():
        return int(text)
    sizes[text] = size
    return dims.named(text)


def evaluate(size: dims.Size, sizes: dict[str, Any]) -> Any:
    """A size in PyTorch's terms, or None if it has a name that `sizes` lacks."""
    if not isinstance(size, dims.Dim):
        return size
    if not size.names <= sizes.keys():
        return None
    total = 0
    for monomial, product in size.terms.items():
        for atom in monomial:
            if isinstance(atom, str):
                product *= sizes[atom]
            else:
                product *= functools.reduce(
                    _FUNCTIONS[atom[0]], [evaluate(n, sizes) for n in atom[1:]]
                )
        total += product
    return total


_FUNCTIONS: dict[str, Any] = {
    "//": operator.floordiv,
    "min": torch.sym_min,
    "max": torch.sym_max,
    "broadcast": lambda a, b: torch.broadcast_shapes((a,), (b,))[0],
}
