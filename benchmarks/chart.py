"""Draws each row's ratio."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure


def draw(rows: list[dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(11, 1 + 0.27 * len(rows)), layout="constrained")
    axes = figure.subplots()
    places = range(len(rows))
    axes.scatter([row["ratio"] for row in rows], places, color="#1f4e8c", s=24, zorder=3)
    axes.axvline(1, color="0.6", linewidth=0.8)
    axes.set(xscale="log", xlabel="customops / peer (lower is better)", ylim=(len(rows), -1))
    labels = [f"{row['work']} / {row['peer_name']}".replace("`", "") for row in rows]
    axes.set_yticks(places, labels, fontsize=8)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(axis="y", color="0.93")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "customops"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
