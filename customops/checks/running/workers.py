"""Verifying ops in other processes, so that one that hangs or crashes fails alone."""

from __future__ import annotations

import concurrent.futures
import contextlib
import dataclasses
import faulthandler
import importlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import IO, Any

from ...core.catalog import registry
from ...core.errors import CustomOpsError, InputError
from .. import targets
from ..findings import Finding
from ..report import Report
from ..subjects.frameworks.wrapping import Wrapped
from ..targets import Entry
from . import progress
from .verification import check

_SURVIVED = "customops: imported"
_GRACE_SECONDS = 5
"""How long after its own timeout a worker is killed from outside."""


def verify_all(
    entries: Sequence[Entry],
    options: dict[str, Any],
    jobs: int,
    timeout: float,
    status: Callable[[str], None] = lambda text: None,
) -> Generator[Report]:
    """One Report for each entry, in order. `options` go to `check`. `status` hears what runs."""
    with tempfile.TemporaryDirectory() as folder:
        workers = [
            _Worker(Path(folder, f"{k}.txt"), status)
            for k in range(max(min(jobs, len(entries)), 1))
        ]
        idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        for worker in workers:
            idle.put(worker)

        def run(entry: Entry) -> Report | None:
            worker = idle.get()
            try:
                return worker.verify(entry, options, timeout)
            finally:
                idle.put(worker)

        pool = concurrent.futures.ThreadPoolExecutor(len(workers))
        try:
            for entry, report in zip(entries, pool.map(run, entries), strict=True):
                # An op that this program made as it ran exists in no other process.
                yield _checked(entry, options) if report is None else report
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for worker in workers:
                worker.close()
            pool.shutdown()


def try_imports(names: Sequence[str], timeout: float) -> None:
    """Raise for a target that would end or stall this process when it is imported."""
    code = (
        f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as m; m.try_import(sys.argv[1])"
    )
    for name in (name for name in names if name not in registry.registered()):
        command = [sys.executable, "-c", code, name, *map(str, sys.path)]
        try:
            run = subprocess.run(
                command, input=b"", capture_output=True, timeout=timeout + _GRACE_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise InputError(f"importing {name!r} takes more than {timeout:g} s.") from None
        if _SURVIVED.encode() not in run.stdout:
            raise InputError(f"importing {name!r} ends the process ({_ending(run.returncode)}).")


def try_import(name: str) -> None:
    with contextlib.suppress(CustomOpsError):  # the command's own import reports it
        targets.resolve([name])
    os.write(1, _SURVIVED.encode())
    os._exit(0)


class _Worker:
    """A process that verifies one op after another, and is replaced when it dies."""

    def __init__(self, log: Path, status: Callable[[str], None]) -> None:
        self._log, self._status = log, status
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False

    def verify(self, entry: Entry, options: dict[str, Any], timeout: float) -> Report | None:
        used = self._process is not None
        process = self._process = self._process or self._start()
        assert process.stdin is not None and process.stdout is not None
        watchdog = threading.Timer(timeout + _GRACE_SECONDS, process.kill)
        start = time.perf_counter()
        report = Report(entry.name, "failed", seed=options["seed"])
        try:
            _send(process.stdin, (entry.target, entry.name, entry.cls.__module__, options, timeout))
            if not pickle.load(process.stdout):
                return None
            start = time.perf_counter()
            watchdog.start()
            while True:
                kind, content = pickle.load(process.stdout)
                if kind == "final":
                    return content
                if kind == "status":
                    self._status(content)
                else:
                    report = content
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            seconds = time.perf_counter() - start
        finally:
            watchdog.cancel()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
        self._stop()
        if used and seconds < timeout and not self._closed:
            return self.verify(entry, options, timeout)  # an earlier op may have done the damage
        if seconds >= timeout:
            message = (
                f"timed out after {timeout:g} s. If it is slow and not stuck, set --budget or "
                "raise --timeout."
            )
        else:
            message = f"crashed the interpreter ({_ending(process.returncode)})."
        finding = Finding("raised", message + self._last_place(), op=entry.cls.__name__)
        findings = [*report.findings, finding]
        return dataclasses.replace(
            report, name=entry.name, status="failed", findings=findings, seconds=seconds
        )

    def close(self) -> None:
        self._closed = True
        self._stop()

    def _start(self) -> subprocess.Popen[bytes]:
        code = f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as m; m.serve()"
        command = [sys.executable, "-c", code, str(self._log), *map(str, sys.path)]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with contextlib.suppress(OSError), process:
                process.kill()

    def _last_place(self) -> str:
        """The user's frames in what `faulthandler` wrote as the process ended."""
        lines = self._log.read_text(errors="replace").splitlines() if self._log.exists() else []
        frames: list[str] = []
        for line in (line.strip() for line in lines):
            if line.startswith(f'File "{Path(__file__).parents[2]}'):
                return "".join(f"\n{frame}" for frame in frames[-3:])
            frames = [*frames, line] if line.startswith("File") else []
        return ""


class _Reporter(progress.Listener):
    """Sends each result at once, since the next call of a hook may never return."""

    keeps_results = True

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe

    def status(self, text: str, seconds: float) -> None:
        _send(self._pipe, ("status", text))

    def result(self, so_far: Callable[[], Report]) -> None:
        _send(self._pipe, ("so far", so_far()))


def serve() -> None:
    """A worker's loop. What hooks print goes to stderr, since stdout carries the reports."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with open(sys.argv[1], "w") as log, contextlib.suppress(EOFError):
        faulthandler.enable(log)
        while True:
            target, name, module, options, timeout = pickle.load(requests)
            entry = _found(target, name, module)
            importlib.import_module(
                "..properties.hooks.jax_oracle", __package__
            )  # loading JAX is not the op's time
            _send(replies, entry is not None)
            if entry is not None:
                faulthandler.dump_traceback_later(timeout, file=log, exit=True)
                with progress.heard_by(_Reporter(replies)):
                    report = _checked(entry, options)
                faulthandler.cancel_dump_traceback_later()
                sys.stdout.flush()
                _send(replies, ("final", report))
                if issubclass(entry.cls, Wrapped) and not report.passed:
                    return  # a faulty kernel may have damaged memory, or lost the CUDA context


def _found(target: str, name: str, module: str) -> Entry | None:
    for source in (target, module):
        with contextlib.suppress(CustomOpsError):
            for entry in targets.resolve([source]):
                if entry.name == name:
                    return entry
    return None


def _checked(entry: Entry, options: dict[str, Any]) -> Report:
    try:
        report = check(entry.cls, **options)
    except CustomOpsError as error:  # the op is malformed, which must not stop the others
        finding = Finding("raised", str(error), op=entry.cls.__name__)
        report = Report(entry.name, "failed", [finding], seed=options["seed"])
    report.name = entry.name
    return report


def _send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def _ending(code: int) -> str:
    with contextlib.suppress(ValueError):
        return signal.Signals(-code).name
    return f"exit code {code}"
