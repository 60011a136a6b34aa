"""XLA's compiler options, which come and go between its releases."""

from __future__ import annotations

import contextlib
from typing import Any

import jax


def first_known(*choices: dict[str, Any]) -> dict[str, Any]:
    """The first set of options that this release accepts, or none. Asking takes a compilation."""
    for options in choices:
        with contextlib.suppress(Exception):
            jax.jit(lambda x: -x, compiler_options=options).lower(1.0).compile()
            return options
    return {}
