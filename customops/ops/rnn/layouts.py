"""Where each framework puts each weight in a flat vector. `LAYOUTS` is the only description."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from typing import Any, NamedTuple

import customops as co
from customops import Array

from ..common.arguments import checked_int

__all__ = ["LAYOUTS", "Block", "Layout", "Network"]

W, R, BW, BR = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
DIRECTIONS = ("forward", "backward")


class Layout(NamedTuple):
    """One framework's flat vector."""

    sections: tuple[tuple[str, ...], ...]
    """The vector's sections in order. Each runs over layers, then directions, then its parts."""
    gates: dict[str, str]
    """For each cell, the order of the gates within a part."""
    layer_by_layer: bool = False
    """Whether each layer has its own run of the sections."""
    transposed: bool = False
    """Whether a matrix is stored as (inputs, gates * hidden)."""
    summed_bias: bool = False
    """Whether `bias_ih` holds the sum of the two biases, wherever only their sum matters."""
    separate_directions: bool = False
    """Whether a stacked layer reads only its own direction, and all layers are of one width."""
    resets_first: bool = False
    """Whether the framework also has the GRU that applies the reset before the product."""


LAYOUTS = {
    "mxnet": Layout(((W, R), (BW, BR)), {"lstm": "ifgo", "gru": "rzn"}),
    "torch": Layout(((W, R, BW, BR),), {"lstm": "ifgo", "gru": "rzn"}),
    "onednn": Layout(
        ((W,), (R,), (BW, BR)),
        {"lstm": "ifgo", "gru": "zrn"},
        transposed=True,
        summed_bias=True,
        separate_directions=True,
        resets_first=True,
    ),
    "onnx": Layout(
        ((W,), (R,), (BW, BR)),
        {"lstm": "iofg", "gru": "zrn"},
        layer_by_layer=True,
        resets_first=True,
    ),
}


class Block(NamedTuple):
    """One part of one layer and direction: a matrix or a bias, for all of its gates."""

    layer: int
    direction: int
    part: str
    gates: str
    shape: co.dims.Shape
    """`(gates * hidden, inputs)` or `(gates * hidden,)`, however it is stored."""
    start: int
    stop: int
    transposed: bool

    def view(self, params: Array) -> Array:
        """The block within `(..., length)`, as `(..., *shape)`."""
        stored = self.shape[::-1] if self.transposed else self.shape
        block = params[..., self.start : self.stop].reshape(*params.shape[:-1], *stored)
        return block.mT if self.transposed else block


@dataclasses.dataclass(frozen=True)
class Network:
    """The sizes of a recurrent network, and the layout of its parameters."""

    layout_name: str
    cell: str
    input_size: Any
    hidden_size: int
    num_layers: int = 1
    bidirectional: bool = False
    linear_before_reset: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.layout_name, str) or self.layout_name not in LAYOUTS:
            raise co.InputError(f"layout {self.layout_name!r} is not one of {list(LAYOUTS)}.")
        if self.cell not in ("lstm", "gru"):
            raise co.InputError(f"cell is {self.cell!r}, expected 'lstm' or 'gru'.")
        for name in ("input_size", "hidden_size", "num_layers"):
            object.__setattr__(self, name, checked_int(getattr(self, name), name, 1))
        stacked = self.layout.separate_directions and self.num_layers > 1
        if stacked and not co.dims.compatible(self.input_size, self.hidden_size):
            raise co.ShapeError(
                f"the {self.layout_name!r} layout stacks layers only if input_size equals "
                f"hidden_size, got {self.input_size} and {self.hidden_size}. Go layer by layer: "
                "split_layers gives a vector for each."
            )

    @property
    def layout(self) -> Layout:
        return LAYOUTS[self.layout_name]

    @property
    def gates(self) -> str:
        return self.layout.gates[self.cell]

    @property
    def directions(self) -> int:
        return 2 if self.bidirectional else 1

    @property
    def has_reset_bias(self) -> bool:
        """Whether the reset gate multiplies gate n's recurrent bias, which then stands alone."""
        return self.cell == "gru" and self.linear_before_reset

    def width(self, layer: int) -> co.dims.Size:
        """How many inputs a layer has."""
        if layer == 0:
            return self.input_size
        return self.hidden_size * (1 if self.layout.separate_directions else self.directions)

    @functools.cached_property
    def blocks(self) -> tuple[Block, ...]:
        """The whole vector, in order."""
        layout, layers = self.layout, range(self.num_layers)
        runs = [[layer] for layer in layers] if layout.layer_by_layer else [list(layers)]
        blocks, start = [], 0
        for run, section in itertools.product(runs, layout.sections):
            for layer, direction, part in itertools.product(run, range(self.directions), section):
                gates = self.gates
                if part == BR and layout.summed_bias:
                    gates = "n" if self.has_reset_bias else ""
                rows = len(gates) * self.hidden_size
                columns = {W: (self.width(layer),), R: (self.hidden_size,)}.get(part, ())
                shape, stop = (rows, *columns), start + rows * math.prod(columns)
                transposed = layout.transposed and part in (W, R)
                if gates:
                    blocks.append(
                        Block(layer, direction, part, gates, shape, start, stop, transposed)
                    )
                start = stop
        return tuple(blocks)

    @property
    def length(self) -> co.dims.Size:
        return self.blocks[-1].stop

    def parts(self, params: Array) -> dict[tuple[int, int], dict[str, Array]]:
        """Views of `(..., length)` by layer and direction, then by part."""
        found: dict[tuple[int, int], dict[str, Array]] = {}
        for block in self.blocks:
            found.setdefault((block.layer, block.direction), {})[block.part] = block.view(params)
        return found

    def check_params(self, shape: co.dims.Shape) -> None:
        if co.dims.compatible(shape, (self.length,)):
            return
        layers = []
        for layer in range(self.num_layers):
            own = [b for b in self.blocks if (b.layer, b.direction) == (layer, 0)]
            listed = " + ".join(f"{b.part} {'x'.join(map(str, b.shape))}" for b in own)
            layers.append(f"layer {layer}: {listed}")
        raise co.ShapeError(
            f"params has shape {shape}, expected ({self.length},) for the {self.layout_name!r} "
            f"layout of this {self.cell.upper()} with input_size={self.input_size} and hidden_size="
            f"{self.hidden_size}. That is{' twice, once for each direction,' * self.bidirectional} "
            f"{'; '.join(layers)}. Check the layout, the sizes, num_layers and bidirectional."
        )
