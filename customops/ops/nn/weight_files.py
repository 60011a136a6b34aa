"""Reading a file that holds nothing but arrays, end to end."""

from __future__ import annotations

import os
from collections.abc import Mapping

import numpy as np

import customops as co
from customops import Array

__all__ = ["read_weights"]


def read_weights(path: str | os.PathLike[str], contents: Mapping[str, co.Spec]) -> dict[str, Array]:
    """The arrays of a flat file: little-endian, in C order, with no header and no gaps.

    `contents` gives each array's name and Spec, in the order of the file. A file of any other
    length raises.
    """
    for name, spec in contents.items():
        if not (isinstance(spec, co.Spec) and co.dims.is_static(spec.shape)):
            raise co.InputError(
                f"read_weights: {name!r} is {spec!r}, expected a co.Spec whose sizes are ints."
            )
    sizes = {name: spec.size * spec.dtype.itemsize for name, spec in contents.items()}
    with open(path, "rb") as file:
        actual, expected = os.fstat(file.fileno()).st_size, sum(sizes.values())
        if actual != expected:
            parts = " + ".join(
                f"{name} {spec.dtype}{list(spec.shape)} ({sizes[name]})"
                for name, spec in contents.items()
            )
            raise co.ShapeError(
                f"read_weights: {os.fspath(path)!r} holds {actual} bytes, expected {expected} = "
                f"{parts}. Is the file cut short, or for another network or dtype?"
            )
        return {
            name: np.fromfile(file, spec.dtype.newbyteorder("<"), spec.size)
            .astype(spec.dtype, copy=False)
            .reshape(spec.shape)
            for name, spec in contents.items()
        }
