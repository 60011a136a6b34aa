"""Taking a flat parameter vector apart, and putting it together in any layout."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

import customops as co
from customops import Array

from ..common.arguments import check_shape
from .layouts import BR, BW, DIRECTIONS, LAYOUTS, Block, Network

__all__ = ["Key", "convert", "pack", "param_count", "split_layers", "unpack"]


class Key(NamedTuple):
    """Names one gate's share of one part. A plain tuple of the same values finds it too."""

    layer: int
    direction: str
    """Either "forward" or "backward"."""
    part: str
    """One of "weight_ih", "weight_hh", "bias_ih" or "bias_hh"."""
    gate: str
    """One of "ifgo" for an LSTM, or of "rzn" for a GRU."""


def param_count(
    layout: str = "mxnet",
    *,
    cell: str,
    input_size: int,
    hidden_size: int,
    num_layers: int = 1,
    bidirectional: bool = False,
    linear_before_reset: bool = True,
) -> int:
    """The length of the flat vector."""
    sizes = cell, input_size, hidden_size, num_layers, bidirectional, linear_before_reset
    return Network(layout, *sizes).length


def unpack(params: Array, layout: str = "mxnet", **network: Any) -> dict[Key, Array]:
    """Views of a flat vector by `(layer, direction, part, gate)`, in the order they are stored.

    A matrix is `(hidden, inputs)` in every layout, and a bias `(hidden,)`. Writing to a view
    changes the vector. The keywords are those of `param_count`.
    """
    return _unpacked(params, _network(layout, network))


def pack(parts: Mapping[Any, Array], layout: str = "mxnet", **network: Any) -> Array:
    """The inverse of `unpack`: a new flat vector. The keywords are those of `param_count`."""
    return _packed(parts, _network(layout, network))


def split_layers(params: Array, layout: str = "mxnet", **network: Any) -> list[Array]:
    """The vector of each layer as a network of its own. The keywords are those of `param_count`.

    The layers after the first have `hidden_size` inputs for each direction.
    """
    whole = _network(layout, network)
    if whole.layout.separate_directions and whole.bidirectional and whole.num_layers > 1:
        raise co.InputError(
            f"split_layers: in a bidirectional {layout!r} stack each direction reads only itself, "
            "so a layer is not a network of its own. unpack gives its parts."
        )
    parts = _unpacked(params, whole)
    return [
        _packed(
            {key._replace(layer=0): part for key, part in parts.items() if key.layer == layer},
            dataclasses.replace(whole, input_size=whole.width(layer), num_layers=1),
        )
        for layer in range(whole.num_layers)
    ]


def convert(
    params: Array,
    source: str,
    target: str,
    *,
    cell: str,
    input_size: int,
    hidden_size: int,
    num_layers: int = 1,
    bidirectional: bool = False,
    linear_before_reset: bool = True,
) -> Array:
    """A new flat vector in the layout `target` that computes what `params` does in `source`.

    Two biases are added where the target has one; the other way, `bias_hh` is zero. If the target
    cannot express the function, it raises.
    """
    sizes = cell, input_size, hidden_size, num_layers, bidirectional, linear_before_reset
    for name in (source, target):
        Network(name, cell, input_size, hidden_size)
        if cell == "gru" and not linear_before_reset and not LAYOUTS[name].resets_first:
            raise co.InputError(
                f"convert: with linear_before_reset=False the GRU computes R(r*h), but {name!r} "
                "has only the GRU that computes r*(Rh + b). No weights make the two the same "
                "function. Stay within 'onnx' and 'onednn', or train the other variant."
            )
    separate = [name for name in (source, target) if LAYOUTS[name].separate_directions]
    if len(separate) == 1 and bidirectional and num_layers != 1:
        raise co.InputError(
            f"convert: in a bidirectional {separate[0]!r} stack the directions never mix, while in "
            "the other layouts each layer reads both, so the function would change. Convert layer "
            "by layer: split_layers gives a vector for each."
        )
    old, new = Network(source, *sizes), Network(target, *sizes)
    parts, wanted = _unpacked(params, old), _shapes(new)
    for key in [key for key in parts if key not in wanted]:
        parts[key._replace(part=BW)] = parts[key._replace(part=BW)] + parts.pop(key)
    for key in wanted:
        if key.part == BR and key not in parts:
            parts[key] = np.zeros(hidden_size, parts[key._replace(part=BW)].dtype)
    return _packed(parts, new)


def _network(layout: str, keywords: dict[str, Any]) -> Network:
    param_count(layout, **keywords)  # whose signature reports a missing or unknown keyword
    return Network(layout, **keywords)


def _keys(block: Block) -> list[Key]:
    return [Key(block.layer, DIRECTIONS[block.direction], block.part, g) for g in block.gates]


def _shapes(network: Network) -> dict[Key, co.dims.Shape]:
    return {k: (network.hidden_size, *b.shape[1:]) for b in network.blocks for k in _keys(b)}


def _unpacked(params: Array, network: Network) -> dict[Key, Array]:
    params = co.as_value(params, "params")
    network.check_params(params.shape)
    parts: dict[Key, Array] = {}
    for block in network.blocks:
        parts.update(zip(_keys(block), np.split(block.view(params), len(block.gates)), strict=True))
    return parts


def _packed(parts: Mapping[Any, Array], network: Network) -> Array:
    shapes, values = _shapes(network), {}
    for key in parts:
        if key not in shapes:
            raise co.InputError(f"pack: the {network.layout_name!r} layout has no place for {key}.")
    for key, shape in shapes.items():
        if key not in parts:
            raise co.InputError(f"pack: {key} is missing.")
        values[key] = co.as_value(parts[key], f"pack: {key}")
        check_shape(f"pack: {key}", values[key].shape, shape, "the share of one gate")
    pieces = []
    for block in network.blocks:
        joined = np.concatenate([values[key] for key in _keys(block)])
        pieces.append((joined.T if block.transposed else joined).reshape(-1))
    return np.concatenate(pieces)
