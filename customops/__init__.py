"""Check any op's gradient, write an op once, and differentiate NumPy and SciPy code unedited."""

import importlib as _importlib
import os as _os
import typing as _typing

from .core import dims, errors
from .core import plugins as _plugins
from .core.arrays import Array, freeze, overwritable
from .core.calling.context import Context
from .core.calling.rules import Patch
from .core.catalog.lowerings import lowering
from .core.catalog.registry import create, get, list_ops, register
from .core.catalog.registry import unpickle_op as unpickle_op
from .core.catalog.serialization import from_dict, to_dict
from .core.dispatch import function_name, implements, supported_functions
from .core.errors import (
    CustomOpsError,
    DefinitionError,
    HookError,
    ImmutableError,
    IndependenceWarning,
    IndexingError,
    InputError,
    LinAlgError,
    MissingExtraError,
    NonFiniteError,
    NonFiniteWarning,
    NotDifferentiableError,
    PluginError,
    SerializationError,
    ShapeError,
    TracingError,
    UnknownOpError,
    UnsupportedError,
    VerificationError,
)
from .core.op import domains
from .core.op.checks import Checks
from .core.op.function import UserFunction
from .core.op.traits import traits
from .core.reusing import reuse
from .core.spec import Spec
from .core.tracing.tensor import At as at
from .core.tracing.tensor import Tensor, as_value, broadcast_to
from .core.tracing.traces import with_plain_arrays
from .core.trees import register_container

if _typing.TYPE_CHECKING:
    from . import ops, rules
    from .bridges import from_onnx, onnx_converter, to_jax, to_onnx, to_torch
    from .bridges.jitting import jit
    from .checks import Finding, Report, check, check_function, from_jax, from_torch, verify
    from .grad import (
        debug,
        grad,  # at run time this is the callable subpackage
        hessian,
        hvp,
        jacobian,
        jvp,
        linearize,
        stop_gradient,
        value_and_grad,
        vjp,
        vmap,
    )
    from .grad.primitives import sum_to
    from .graph import (
        Graph,
        assign,
        checkpoint,
        closure,
        cond,
        constant,
        explain,
        load,
        named,
        parameter,
        read_value,
        save,
        scan,
        trace,
        while_loop,
    )
    from .unedited import traceable

__version__ = "0.1.0"

# Loaded on first use, so that `import customops` costs little more than `import numpy`.
_LAZY: dict[str, tuple[str, ...]] = {
    ".grad": (
        *("debug", "grad", "hessian", "hvp", "jacobian", "jvp", "linearize", "stop_gradient"),
        *("value_and_grad", "vjp", "vmap"),
    ),
    ".grad.primitives": ("sum_to",),
    ".ops": ("ops",),
    ".rules": ("rules",),
    ".checks": ("Finding", "Report", "check", "check_function", "from_jax", "from_torch", "verify"),
    ".graph": (
        *("Graph", "assign", "closure", "cond", "constant", "explain", "load", "named"),
        *("parameter", "read_value", "save", "scan", "trace", "checkpoint", "while_loop"),
    ),
    ".unedited": ("traceable",),
    ".bridges.jitting": ("jit",),
    ".numpy": ("numpy",),
    ".bridges": ("from_onnx", "onnx_converter", "to_jax", "to_onnx", "to_torch"),
}
_plugins.builtin_modules += [f"customops.{name}" for name in ("grad", "ops", "graph", "numpy")]
for _folder in ("bridges", "core", "grad", "graph", "numpy", "ops", "scipy"):
    dims.written_for_names(_os.path.join(__path__[0], _folder))

__all__ = [
    "Array",
    "Checks",
    "Context",
    "CustomOpsError",
    "DefinitionError",
    "Finding",
    "Graph",
    "HookError",
    "ImmutableError",
    "IndependenceWarning",
    "IndexingError",
    "InputError",
    "LinAlgError",
    "MissingExtraError",
    "NonFiniteError",
    "NonFiniteWarning",
    "NotDifferentiableError",
    "Patch",
    "PluginError",
    "Report",
    "SerializationError",
    "ShapeError",
    "Spec",
    "Tensor",
    "TracingError",
    "UnknownOpError",
    "UnsupportedError",
    "UserFunction",
    "VerificationError",
    "as_value",
    "assign",
    "at",
    "broadcast_to",
    "check",
    "check_function",
    "checkpoint",
    "closure",
    "cond",
    "constant",
    "create",
    "debug",
    "dims",
    "domains",
    "errors",
    "explain",
    "freeze",
    "from_dict",
    "from_jax",
    "from_onnx",
    "from_torch",
    "function_name",
    "get",
    "grad",
    "hessian",
    "hvp",
    "implements",
    "jacobian",
    "jit",
    "jvp",
    "linearize",
    "list_ops",
    "load",
    "lowering",
    "named",
    "onnx_converter",
    "ops",
    "overwritable",
    "parameter",
    "read_value",
    "register",
    "register_container",
    "reuse",
    "rules",
    "save",
    "scan",
    "stop_gradient",
    "sum_to",
    "supported_functions",
    "to_dict",
    "to_jax",
    "to_onnx",
    "to_torch",
    "trace",
    "traceable",
    "traits",
    "value_and_grad",
    "verify",
    "vjp",
    "vmap",
    "while_loop",
    "with_plain_arrays",
]

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for path, names in _LAZY.items():
            if name in names:
                module = _importlib.import_module(path, __name__)
                globals()[name] = module if path == f".{name}" else getattr(module, name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *globals()})
