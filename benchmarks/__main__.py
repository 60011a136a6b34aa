"""Run every benchmark, or those whose name contains a word, and print a Markdown table."""

from __future__ import annotations

import argparse
import importlib
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from .harness import Benchmark, Measurement, Unavailable

_SCALES = {
    "s": [(1, "s"), (1e-3, "ms"), (1e-6, "µs")],
    "B": [(1e6, "MB"), (1e3, "kB")],
    "calls": [(1, "calls")],
}


def discover() -> dict[str, Benchmark]:
    found = {}
    for path in sorted(Path(__file__).parent.glob("bench_*.py")):
        for name, value in vars(importlib.import_module(f"{__package__}.{path.stem}")).items():
            if isinstance(value, Benchmark):
                found[f"{path.stem.removeprefix('bench_')}.{name}"] = value
    return found


def quantity(value: float, unit: str) -> str:
    scale, name = next((pair for pair in _SCALES[unit] if value >= pair[0]), _SCALES[unit][-1])
    return f"{float(f'{value / scale:.3g}'):g} {name}"


def table_row(row: dict[str, Any]) -> str:
    missed = row["must"] is not None and row["ratio"] > row["must"]
    cells = [
        row["work"],
        quantity(row["ours"], row["unit"]),
        f"{row['peer_name']}: {quantity(row['peer'], row['unit'])}",
        f"{row['ratio']:.2f}{' (missed)' if missed else ''}",
        *("" if row[bound] is None else f"{row[bound]:g}" for bound in ("must", "goal")),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the rows whose name has one of these")
    parser.add_argument("--json", type=Path, help="also write the rows to this file")
    parser.add_argument("--chart", type=Path, help="also draw the ratios into this image file")
    parser.add_argument("--one", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    benchmarks = discover()
    if arguments.one:
        try:
            print(json.dumps(benchmarks[arguments.one].measure()))
        except Unavailable as reason:
            print(json.dumps(str(reason)))
        return 0
    names = [n for n in benchmarks if any(word in n for word in arguments.words or [""])]
    if not names:
        parser.error(f"no such benchmark; there are: {', '.join(benchmarks)}")

    print("| Work | customops | Peer | Ratio | Bound | Goal |\n|---|---|---|---|---|---|")
    rows, status = [], 0
    for name in names:
        work, must, goal, _ = benchmarks[name]
        command = [sys.executable, "-m", __package__, "--one", name]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
        if done.returncode:
            print(f"| {work} | failed to run | | | | |", flush=True)
            status = 1
            continue
        if isinstance(found := json.loads(done.stdout.splitlines()[-1]), str):
            print(f"| {work} | not measured: {found} | | | | |", flush=True)
            continue
        measured = Measurement(*found)
        ratio = measured.ours / measured.peer
        rows.append({"name": name, "work": work, "must": must, "goal": goal, "ratio": ratio})
        rows[-1] |= measured._asdict()
        print(table_row(rows[-1]), flush=True)
        status |= must is not None and ratio > must
    if arguments.json:
        arguments.json.write_text(json.dumps(rows, indent=1) + "\n")
    if arguments.chart:
        from .chart import draw

        draw(rows, arguments.chart)
    return status


if __name__ == "__main__":
    sys.exit(main())
