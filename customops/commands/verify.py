"""`customops verify`."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..core import plugins
from ..core.catalog import registry
from ..core.errors import InputError
from ._common import add_command, check_output, write_output

__all__ = ["add_commands"]


def add_commands(subparsers: Any) -> None:
    summary = "check ops against finite differences and JAX"
    parser = add_command(subparsers, "verify", _verify, summary)
    parser.epilog = "Exits with 0 if every op passed, 1 if not, and 2 for a wrong call."
    add = parser.add_argument
    add(
        "targets",
        nargs="*",
        metavar="TARGET",
        help="a registered name, a module, a .py file or FILE::OP (default: installed plugins)",
    )
    add("--builtins", action="store_true", help="also verify the built-in ops")
    add("--bridges", action="store_true", help="also run each op through JAX and PyTorch")
    add("--seed", type=_number(int, -1, None), default=0, help="seed of the inputs (default: 0)")
    add(
        "--rtol",
        type=_number(float, 0, 1),
        help="relative tolerance (default: the op's or the dtype's)",
    )
    add(
        "-j",
        "--jobs",
        type=_jobs,
        default=1,
        metavar="N",
        help="ops to verify at once, or 'auto' for one per core (default: 1)",
    )
    add(
        "--timeout",
        type=_number(float, 0, 1e6),
        default=600.0,
        metavar="SECONDS",
        help="fail an op that takes longer (default: 600)",
    )
    add(
        "--budget",
        type=_number(float, 0, 1e6),
        metavar="SECONDS",
        help="run the most telling checks of each op for this long, and say which were left out",
    )
    add(
        "--strict",
        action="store_true",
        help="also fail lost accuracy in far tails, and second derivatives at special points",
    )
    add(
        "--allow",
        action="append",
        default=[],
        metavar="CAUSE",
        help="turn findings of this cause into notes; may be repeated",
    )
    add(
        "--under",
        action="append",
        default=[],
        metavar="MODE",
        help="also run PyTorch and JAX ops under compile, vmap or autocast; may be repeated",
    )
    add("-v", "--verbose", action="store_true", help="show the notes of ops that passed")
    add("--json", nargs="?", const="-", metavar="FILE", help="write JSON (without FILE: to stdout)")
    add("--junit", metavar="FILE", help="write JUnit XML")
    add("--html", metavar="FILE", help="write one self-contained page")


def _verify(arguments: argparse.Namespace) -> int:
    from ..checks import targets
    from ..checks.formats import data, html, terminal
    from ..checks.report import Finding, Report
    from ..checks.running import workers
    from ..checks.running.verification import checked_options

    chosen = ("seed", "rtol", "bridges", "budget", "strict", "allow", "under")
    options = checked_options(**{name: getattr(arguments, name) for name in chosen})._asdict()
    if arguments.json is not None and arguments.json.endswith(".py"):
        arguments.targets.append(arguments.json)  # as in `--json ops.py`
        arguments.json = "-"
    formats = [
        (arguments.json, data.as_json),
        (arguments.junit, data.as_junit),
        (arguments.html, html.page),
    ]
    outputs = [(path, render) for path, render in formats if path is not None]
    _prepare([path for path, _ in outputs if path != "-"])

    workers.try_imports(arguments.targets, arguments.timeout)
    broken: list[Report] = []
    with contextlib.redirect_stdout(sys.stderr):  # what a target prints is no part of a report
        entries = targets.resolve(arguments.targets)
        if not arguments.targets:
            entries = targets.installed(builtin=False)
            broken = [
                Report(
                    plugin.name,
                    "failed",
                    [Finding("raised", f"the {plugin}", op=plugin.value)],
                    seed=arguments.seed,
                )
                for plugin in plugins.load_plugins()
                if plugin.error is not None
            ]
        if arguments.builtins:
            named = {entry.cls for entry in entries}
            entries += [
                entry for entry in targets.installed(builtin=True) if entry.cls not in named
            ]
    if not entries and not broken:
        raise InputError("no installed plugin registers an op. Name a target, or pass --builtins.")

    activity = terminal.Activity()
    names = [report.name for report in broken] + [entry.name for entry in entries]
    stream = sys.stderr if any(path == "-" for path, _ in outputs) else sys.stdout
    with (
        _exiting_on_sigterm(),
        contextlib.closing(
            workers.verify_all(entries, options, arguments.jobs, arguments.timeout, activity.hear)
        ) as verified,
    ):
        reports = terminal.show(
            itertools.chain(broken, verified), names, stream, arguments.verbose, activity
        )
    for path, render in outputs:
        if path == "-":
            sys.stdout.write(render(reports))
        else:
            write_output(path, render(reports).encode())
    return 0 if all(reports) else 1


@contextlib.contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """Python's default would skip the code that ends the workers."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _prepare(paths: list[str]) -> None:
    """Refuse the reports' paths before the work is done, not after."""
    taken = set()
    for path in paths:
        check_output(path)
        if _is_target(path):
            raise InputError(
                f"{path!r} was given as the file of a report, but is an op or a module. Put the "
                "targets before the options, or give the report a name such as report.json."
            )
        file = Path(os.path.realpath(path))
        if file in taken:
            raise InputError(f"two reports would go to {path!r}. Give each a file of its own.")
        taken.add(file)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        if not os.access(path if Path(path).exists() else file.parent, os.W_OK):
            raise InputError(f"cannot write the report {path!r}: permission denied.")


def _is_target(word: str) -> bool:
    if "::" in word or word in registry.registered():
        return True
    parts = word.split(".")
    return all(map(str.isidentifier, parts)) and Path(*parts).with_suffix(".py").is_file()


def _number(kind: type, above: float, below: float | None) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        with contextlib.suppress(ValueError):
            if kind(text) > above and (below is None or kind(text) < below):
                return kind(text)
        expected = (
            f"an int of at least {above + 1}"
            if kind is int
            else f"a number between {above} and {below:g}"
        )
        raise argparse.ArgumentTypeError(f"expected {expected}, got {text!r}")

    return parse


def _jobs(text: str) -> int:
    return (os.cpu_count() or 1) if text == "auto" else _number(int, 0, None)(text)
