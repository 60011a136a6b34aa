"""What a rebuilt dataclass holds in the place of an attribute that its fields no longer explain."""

from __future__ import annotations

from typing import Any, NoReturn

from .errors import TracingError


class Stale:
    """Stands for an attribute that was computed from fields which a transform has replaced."""

    def __init__(self, name: str) -> None:
        self.__name = name

    def __repr__(self) -> str:
        return "<stale>"

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TracingError(
            f"{self.__name} was computed outside the transform, as in __post_init__, so it does "
            "not follow the fields and their derivative would miss it. Make it a property or a "
            "functools.cached_property, or make it a field of its own."
        )

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()


_OPERATORS = "add sub mul truediv floordiv mod pow matmul"
_OTHERS = "neg pos abs lt le gt ge eq ne bool float int index complex len iter getitem call array"
for _name in (
    *(side + name for name in _OPERATORS.split() for side in ("", "r")),
    *_OTHERS.split(),
    *("array_ufunc", "array_function"),
):
    setattr(Stale, f"__{_name}__", Stale._refuse)
