"""Inline SVG heat maps of a wrong array, the right one, and where the two differ."""

from __future__ import annotations

import math

import numpy as np

from ...core.arrays import Array
from ..findings import Comparison
from ..measures import largest

_MOST_ROWS, _MOST_COLUMNS = 24, 40
_WIDTH = 270
_UNKNOWN, _RIGHT, _WRONG, _BROKEN = "#8884", "#a5d6a7", "#c62828", "#7b1fa2"


def picture(comparison: Comparison) -> str:
    """In an array too large to draw, a cell stands for a block and shows its worst element."""
    excess = comparison.excess
    places = _places(np.nan_to_num(excess, nan=-1.0))
    got, expected = (np.real(x).ravel()[places] for x in (comparison.got, comparison.expected))
    scale = max(largest(got), largest(expected)) or 1.0
    verdicts = excess.ravel()[places]
    part = " (real part)" if np.iscomplexobj(comparison.got) else ""
    wrong = np.sum(excess > 1)
    panels = [
        (f"Got{part}", np.vectorize(lambda v: _colour(v / scale, _BROKEN))(got), got),
        (
            f"Expected{part}",
            np.vectorize(lambda v: _colour(v / scale, _UNKNOWN))(expected),
            expected,
        ),
        (
            f"Wrong (red): {wrong} of {np.sum(~np.isnan(excess))} compared",
            np.where(np.isnan(verdicts), _UNKNOWN, np.where(verdicts > 1, _WRONG, _RIGHT)),
            got - expected,
        ),
    ]
    figures = "".join(_figure(*panel, places, excess.shape) for panel in panels)
    legend = f"Shape {list(excess.shape)}. From blue at {-scale:.3g} to orange at {scale:.3g}."
    legend += " Grey was not compared, and purple is not finite."
    return f'<div class="pictures">{figures}</div><p class="quiet">{legend}</p>'


def _places(excess: Array) -> Array:
    """The flat index that each cell of the grid shows, or -1 for a cell past the end."""
    size = excess.size
    columns = excess.shape[-1] if excess.ndim else 1
    block = 1
    if columns > _MOST_COLUMNS or size // columns > _MOST_ROWS:
        columns, block = _MOST_COLUMNS, math.ceil(size / (_MOST_ROWS * _MOST_COLUMNS))
    rows = math.ceil(size / (columns * block))
    padded = np.pad(excess.ravel(), (0, rows * columns * block - size), constant_values=-2.0)
    places = np.argmax(padded.reshape(-1, block), axis=1) + block * np.arange(rows * columns)
    return np.where(places < size, places, -1).reshape(rows, columns)


def _colour(value: float, otherwise: str) -> str:
    if not math.isfinite(value):
        return otherwise
    end = (230, 97, 1) if value > 0 else (33, 102, 172)
    weight = math.sqrt(abs(value))
    return "#" + "".join(f"{round(240 + weight * (c - 240)):02x}" for c in end)


def _figure(
    caption: str, colours: Array, values: Array, places: Array, shape: tuple[int, ...]
) -> str:
    rows, columns = places.shape
    side = min(28, _WIDTH // columns, _WIDTH // rows)
    cells = "".join(
        f'<rect x="{c * side}" y="{r * side}" width="{side - 1}" height="{side - 1}" '
        f'fill="{colours[r, c]}"><title>{list(map(int, np.unravel_index(place, shape)))}: '
        f"{values[r, c]:.6g}</title></rect>"
        for (r, c), place in np.ndenumerate(places)
        if place >= 0
    )
    width, height = columns * side, rows * side
    return (
        f'<figure><figcaption>{caption}</figcaption><svg role="img" aria-label="{caption}" '
        f'width="{width}" height="{height}" viewBox="0 0 {width} {height}">{cells}</svg></figure>'
    )
