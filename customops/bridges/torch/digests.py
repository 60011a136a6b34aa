"""A name for an op that is the same in every process, and changes with its data and its code."""

from __future__ import annotations

import hashlib
import io
import pickle
import secrets
import types
from typing import Any

from ...core.origins import is_users


class _Describer(pickle.Pickler):
    """Writes the user's own classes and functions as their code, and not only as their names."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):
            return tuple, ((value.co_code, value.co_consts, value.co_names),)
        if isinstance(value, frozenset):  # its order differs between processes
            return tuple, (sorted(map(repr, value)),)
        if isinstance(value, types.FunctionType) and is_users(value):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return list, (), None, iter([value.__code__, value.__defaults__, *cells])
        if isinstance(value, type) and is_users(value):
            members = [
                (name, getattr(member, "fget", member))
                for name, member in vars(value).items()
                if isinstance(member, types.FunctionType | property | str | tuple | int | float)
            ]
            return list, (), None, iter([value.__qualname__, value.__bases__, *members])
        if hasattr(type(value), "__settings__") and is_users(type(value)):
            return list, (), None, iter([type(value), value.__getstate__()])
        return NotImplemented


def digest(op: object) -> str:
    """Sixteen hexadecimal digits. They are random for an op that holds what cannot be pickled."""
    file = io.BytesIO()
    try:
        _Describer(file).dump(op)
    except Exception:
        return secrets.token_hex(8)
    return hashlib.sha256(file.getbuffer()).hexdigest()[:16]
