"""The table of what each back end runs in the place of an op. `co.lowering` fills it."""

from __future__ import annotations

from typing import Any

TABLES: dict[str, dict[type, Any]] = {
    backend: {} for backend in ("numpy", "jax", "torch", "onnx", "formula")
}


def lowering_of(backend: str, op: object) -> Any:
    """The op's lowering, or None."""
    return TABLES[backend].get(type(op))
