"""A graph as an SVG picture, drawn in layers from the inputs down to the outputs."""

from __future__ import annotations

import dataclasses
import itertools
import statistics
from html import escape

from ...core.op.settings import settings_of
from ..ir.dataflow import Dataflow
from ..ir.nodes import Node
from . import text

_MOST_NODES = 300
_LONGEST_LINE = 36
_CHARACTER, _LINE, _PADDING, _GAP, _ROW_GAP = 7.3, 15, 7, 16, 30  # pixels
_FILLS = {
    "parameter": "#dbeafe",
    "result": "#dcfce7",
    "constant": "#f3f4f6",
    "size": "#f3f4f6",
    "read_value": "#f3e8ff",
    "assign": "#f3e8ff",
}
_USER_FILL, _BUILTIN_FILL, _INK, _FAINT = "#fef3c7", "#ffffff", "#111827", "#596273"


@dataclasses.dataclass(eq=False)
class _Box:
    """A node, or without one a point at which an edge crosses a row."""

    row: int
    node: Node | None = None
    lines: tuple[str, ...] = ()
    above: list[_Box] = dataclasses.field(default_factory=list)
    below: list[_Box] = dataclasses.field(default_factory=list)
    x: float = 0
    top: float = 0
    bottom: float = 0

    @property
    def width(self) -> float:
        return max(map(len, self.lines)) * _CHARACTER + 2 * _PADDING if self.lines else 0

    @property
    def height(self) -> float:
        return len(self.lines) * _LINE + _PADDING


def svg(graph: Dataflow) -> str:
    nodes = [*graph.nodes, *graph.result_nodes]
    caption = f"{text.quoted(graph.name) if graph.name else 'graph'}"
    if len(nodes) > _MOST_NODES:
        caption += f": the first {_MOST_NODES} of {len(nodes)} nodes. print(graph) lists all."
    rows = _rows(nodes[:_MOST_NODES])
    _arrange(rows)
    boxes = [box for row in rows for box in row]
    left = min(box.x - box.width / 2 for box in boxes) - _GAP
    right = max(box.x + box.width / 2 for box in boxes) + _GAP
    width = max(right - left, len(caption) * _CHARACTER + 2 * _GAP)
    height = rows[-1][0].bottom + _GAP
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
        f'viewBox="{left:.0f} 0 {width:.0f} {height:.0f}" font-family="monospace" font-size="12" '
        f'role="img"><title>{escape(text.headline(graph))}</title>',
        f'<rect x="{left:.0f}" width="{width:.0f}" height="{height:.0f}" fill="#ffffff"/>',
        f'<text x="{left + _GAP:.0f}" y="20" fill="{_FAINT}">{escape(caption)}</text>',
        *(_edge(source, box) for box in boxes for source in box.above),
        *(_drawn(box, box.node) for box in boxes if box.node is not None),
    ]
    return "\n".join([*parts, "</svg>"])


def _rows(nodes: list[Node]) -> list[list[_Box]]:
    depth: dict[Node, int] = {}
    for node in nodes:
        depth[node] = 1 + max((depth[arg.node] for arg in node.args), default=-1)
    first_use: dict[Node, int] = {}
    for node in reversed(nodes):  # a constant goes just above its first use, not to the top
        if node.kind != "parameter" and node in first_use:
            depth[node] = first_use[node] - 1
        for source in (arg.node for arg in node.args):
            first_use[source] = min(first_use.get(source, depth[node]), depth[node])

    rows: list[list[_Box]] = [[] for _ in range(max(depth.values()) + 1)]
    trails: dict[Node, list[_Box]] = {}  # a node's box, and the points of its edge below it
    for node in nodes:
        box = _Box(depth[node], node, _lines(node))
        trails[node] = [box]
        rows[box.row].append(box)
        for source in dict.fromkeys(arg.node for arg in node.args):
            trail = trails[source]
            while trail[-1].row < box.row - 1:
                trail.append(_linked(trail[-1], _Box(trail[-1].row + 1)))
                rows[trail[-1].row].append(trail[-1])
            _linked(trail[box.row - 1 - trail[0].row], box)
    return [row for row in rows if row]


def _linked(upper: _Box, lower: _Box) -> _Box:
    upper.below.append(lower)
    lower.above.append(upper)
    return lower


def _lines(node: Node) -> tuple[str, ...]:
    if node.kind == "constant" and not node.name and not node.specs[0].shape:
        lines = text.details(node)
    else:
        title = text.quoted(node.op_name)
        if node.kind in ("read_value", "assign", "size"):
            title += f" {text.details(node)[0]}"
        name = node.args[0].name if node.kind == "result" else node.name
        shapes = [text.shaped(spec) for spec in node.specs[:3]] + ["..."] * (len(node.specs) > 3)
        lines = [f"{text.quoted(name)}: {title}" if name else title, *shapes]
    return tuple(s if len(s) <= _LONGEST_LINE else f"{s[: _LONGEST_LINE - 3]}..." for s in lines)


def _arrange(rows: list[list[_Box]]) -> None:
    """Move each box toward its neighbours, in sweeps down and up, and set the rows' heights."""
    for sweep in range(7):
        for row in reversed(rows) if sweep % 2 else rows:
            wishes = {}
            for box in row:
                near = [other.x for other in (box.below if sweep % 2 else box.above)]
                wishes[box] = statistics.median(near) if near else box.x
            row.sort(key=wishes.__getitem__)
            _place(row, [wishes[box] for box in row])
    top = 34.0
    for row in rows:
        height = max(box.height for box in row)
        for box in row:
            box.top, box.bottom = top, top + height
        top += height + _ROW_GAP


def _place(row: list[_Box], wishes: list[float]) -> None:
    """The positions nearest to the wishes at which no boxes overlap (pool adjacent violators)."""
    steps = ((a.width + b.width) / 2 + _GAP for a, b in itertools.pairwise(row))
    offsets = list(itertools.accumulate(steps, initial=0.0))
    pools: list[list[float]] = []
    for wish, offset in zip(wishes, offsets, strict=True):
        pools.append([wish - offset])
        while len(pools) > 1 and statistics.fmean(pools[-2]) > statistics.fmean(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    starts = (statistics.fmean(pool) for pool in pools for _ in pool)
    for box, start, offset in zip(row, starts, offsets, strict=True):
        box.x = start + offset


def _edge(upper: _Box, lower: _Box) -> str:
    spread = sorted(lower.above, key=lambda box: box.x)
    x = lower.x + lower.width * 0.6 * ((spread.index(upper) + 0.5) / len(spread) - 0.5)
    start = upper.top + upper.height if upper.node else upper.top
    middle = (upper.bottom + lower.top) / 2 - 2
    end = lower.top - 6 * bool(lower.node)
    path = (
        f'<path d="M{upper.x:.0f} {start:.0f}V{upper.bottom:.0f}C{upper.x:.0f} {middle:.0f} '
        f'{x:.0f} {middle:.0f} {x:.0f} {end:.0f}" fill="none" stroke="{_FAINT}"/>'
    )
    arrow = f'<path d="M{x:.0f} {lower.top:.0f}l-3.5 -7h7z" fill="{_FAINT}"/>'
    return path + arrow if lower.node else path


def _drawn(box: _Box, node: Node) -> str:
    users = node.op is not None and not settings_of(node.op).traits.primitive
    fill = _FILLS.get(node.kind, _USER_FILL if users else _BUILTIN_FILL)
    tooltip = f"{text.quoted(node.op_name)}({', '.join(text.details(node))})"
    lines = (
        f'<text x="{box.x:.0f}" y="{box.top + _LINE * (i + 1):.0f}" text-anchor="middle" '
        f'fill="{_FAINT if i else _INK}">{escape(line)}</text>'
        for i, line in enumerate(box.lines)
    )
    return (
        f'<g><title>{escape(tooltip)}</title><rect x="{box.x - box.width / 2:.0f}" '
        f'y="{box.top:.0f}" width="{box.width:.0f}" height="{box.height:.0f}" rx="5" '
        f'fill="{fill}" stroke="{_FAINT}"/>{"".join(lines)}</g>'
    )
