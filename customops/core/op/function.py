"""The class that every op derives from."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from ..arrays import Array
from ..calling import call
from ..calling.context import Context
from ..errors import (
    CustomOpsError,
    DefinitionError,
    NotDifferentiableError,
    locate,
    op_error,
    registered_name,
)
from ..spec import FLOATING, Spec
from .checks import Checks
from .immutable import Immutable, attributes_of
from .settings import HOOKS, SETTINGS, LazySettings, kept
from .signature import Signature
from .traits import traits_of

__all__ = ["UserFunction"]

F = TypeVar("F", bound=Callable[..., Any])

_SPELLINGS = {name.replace("_", ""): name for name in (*SETTINGS, *HOOKS)}


def _default(hook: F) -> F:
    """Mark a hook as the one that an op gets when it writes none."""
    hook._is_default = True  # type: ignore[attr-defined]
    return hook


def _setting(default: object) -> Any:
    """Declare a setting so that type checkers let a value or a property override it."""
    return default


class UserFunction(Immutable):
    """An op: a function of arrays with a hand-written derivative.

    Annotated class fields are its attributes, as in a frozen dataclass. `__post_init__` may
    validate and assign them, and `functools.cached_property` holds derived data. Each setting
    below may be a property of the attributes.
    """

    signature = _setting(None)
    """A gufunc signature such as "(m,k),(k,n)->(m,n)". `m?` is an optional dimension."""
    vectorized = _setting(None)
    """Whether the hooks handle leading axes; if not, the engine loops over them. Default: true
    only for a signature without core dimensions."""
    copy_arguments = _setting(False)
    """Whether hooks get private, writable, C-ordered copies in place of read-only views."""
    nondifferentiable = _setting(())
    """Names of floating inputs that have no derivative. Asking for one raises."""
    keeps = _setting(("inputs", "outputs"))
    """Which of `ctx.inputs` and `ctx.outputs` the derivative reads. The tape frees the rest."""
    version = _setting(1)
    """Stored with the op and handed to `deserialize`."""
    checks = _setting(Checks())
    """How to verify the op."""

    __unpickle__: ClassVar[Any]
    __transpose__: ClassVar[Any]
    __rows__: ClassVar[Any] = None
    """For an op that loops by its own rule: a method from the inputs' shapes to its Rows."""
    __settings__ = LazySettings()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.__settings__ = LazySettings()
        try:
            for name in cls._fields:
                if name in SETTINGS or name in HOOKS:
                    raise DefinitionError(
                        f"attribute {name!r} is named like a "
                        f"{'class setting' if name in SETTINGS else 'hook'}. To set that, drop "
                        f"the annotation ({name} = ...); otherwise rename the attribute."
                    )
            for name in cls.__dict__.keys() - cls._fields.keys():
                meant = _SPELLINGS.get(name.replace("_", "").replace("is", "iz"), name)
                if meant != name and not name.startswith("_"):
                    raise DefinitionError(f"{name!r} would be ignored. Did you mean {meant!r}?")
            if isinstance(cls.signature, str):
                Signature.parse(cls.signature)
            if not hasattr(cls.keeps, "__get__"):
                kept(cls.keeps)
        except CustomOpsError as error:
            locate(error, cls, "")
            raise

    __call__ = call.call

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A primitive op is pickled by its registered name, so that its class is free to move."""
        if registered_name(self) and traits_of(type(self)).primitive:
            return *self.__unpickle__, self.__getstate__()
        return super().__reduce_ex__(protocol)

    # Hooks take `*args: Any, **kwargs: Any` so that an override may name its own parameters.

    @_default
    def forward(self, ctx: Context, /, *inputs: Any, **_: Any) -> Any:
        """Compute one array or a tuple of arrays from NumPy arrays.

        It must be pure: it may be rerun, skipped or called from several threads. It may return
        an input, but never a buffer that it reuses.
        """
        raise NotImplementedError

    @_default
    def backward(self, ctx: Context, /, *grad_outputs: Any, **_: Any) -> Any:
        """Map one cotangent per output to a tuple of one gradient per input.

        An unused output's cotangent is zeros, and an integer or boolean output's is None. A bare
        array serves for one input, and None in the tuple means zero. For a real loss a complex
        gradient is dL/dRe + i dL/dIm. Default: `jvp`, transposed, if the op has one.
        """
        if "jvp" in self.__settings__.hooks:
            return self.__transpose__(ctx, grad_outputs)
        raise op_error(
            NotDifferentiableError,
            self,
            "backward",
            "the hook is missing, so the op has no gradient. Write backward(self, ctx, "
            "*grad_outputs), or treat the inputs as constants with co.stop_gradient.",
        )

    @_default
    def infer_outputs(self, /, *specs: Any, **_: Any) -> Any:
        """Map the inputs' Specs to one Spec or a tuple of them, without any arithmetic on data.

        The default follows `signature`, with the promoted dtype of the floating inputs.
        """
        signature = self.__settings__.signature
        if signature is None:
            raise op_error(
                DefinitionError,
                self,
                "infer_outputs",
                "the hook is missing and the op has no signature, so its output shapes are not "
                "known. Set signature, or write infer_outputs(self, *specs).",
            )
        layout = self.__settings__.layout(self, tuple(spec.shape for spec in specs))
        floating = [spec.dtype for spec in specs if spec.dtype.kind in FLOATING]
        dtype = np.result_type(*floating or [np.float64])
        outputs = tuple(Spec(shape, dtype) for shape in signature.output_shapes(layout))
        return outputs[0] if len(outputs) == 1 else outputs

    @_default
    def serialize(self) -> dict[str, Any]:
        """The values from which `deserialize` rebuilds the op. Default: the attributes."""
        return attributes_of(self)

    @classmethod
    @_default
    def deserialize(cls, state: dict[str, Any], version: int, /) -> Self:
        """Rebuild an op from what `serialize` gave when the class had this `version`."""
        return cls(**state)

    @_default
    def jvp(self, ctx: Context, /, *tangents: Any, **_: Any) -> Any:
        """Map one tangent per input to one per output. Default: `backward`, transposed.

        A constant input's tangent is zeros, and an integer or boolean input's is None.
        """
        raise NotImplementedError

    @_default
    def batch(self, in_axes: tuple[int | None, ...], /, *inputs: Any, **_: Any) -> Any:
        """The `vmap` rule: return `(outputs, out_axes)`, or NotImplemented for the default.

        Each of `in_axes` is 0 for an input with a leading batch axis and None for one without.
        The inputs may be Tensors. The default goes by `signature`, or else loops.
        """
        return NotImplemented

    @_default
    def reference(self, /, *inputs: Any, **_: Any) -> Any:
        """The same function in JAX, as the verifier's oracle. Default: `forward`, run on JAX."""
        raise NotImplementedError

    @_default
    def examples(self, rng: np.random.Generator, /) -> Iterable[tuple[Array, ...]]:
        """Yield tuples of inputs for the verifier to use in place of generated shapes."""
        return ()

    @classmethod
    @_default
    def variants(cls) -> Iterable[UserFunction]:
        """Yield the instances to verify when the class or its name is the target."""
        yield cls()
