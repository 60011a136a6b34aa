"""`customops verify` with ops and files that hang or crash, and with the options of `co.check`."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import customops as co
from customops.checks.running import workers

HEAD = """
import os, pathlib, time
import numpy as np
import customops as co

class Op(co.UserFunction):
    signature = "()->()"
    checks = co.Checks(dtypes=("float64",), order=1)
    def forward(self, ctx, x):
        {forward}
        return np.sin(np.asarray(x))
    def backward(self, ctx, g):
        return {factor} * g * np.cos(ctx.inputs[0])
"""


def start(folder, source, *arguments):
    (folder / "some.py").write_text(source)
    environment = os.environ | {"PYTHONPATH": str(Path(co.__file__).parent.parent)}
    command = [sys.executable, "-m", *arguments]
    return subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)


def test_a_timeout_keeps_what_was_found(tmp_path):
    source = HEAD.format(forward="time.sleep(1000 * (x.size == 0))", factor=2)
    run = start(tmp_path, source, "customops", "verify", "--timeout=2", "some.py::Op", "--json")
    (report,) = json.loads(run.communicate()[0])["reports"]
    found, timeout = report["findings"]
    assert found["cause"] == "scale" and "timed out" in timeout["message"]
    assert "finite differences" in report["left_out"]


def test_options_reach_the_worker_and_pytest(tmp_path):
    source = HEAD.format(forward="pass", factor=2)
    options = ["--allow=scale", "--budget=30", "--strict"]
    assert (
        start(tmp_path, source, "customops", "verify", "some.py", *options)
        .communicate()[0]
        .count("1 passed")
    )
    plugin = ["-p", "no:customops", "-p", "customops.checks.pytest_plugin", "--customops=some.py"]
    options = [option.replace("--", "--customops-") for option in options]
    assert "1 passed" in start(tmp_path, source, "pytest", *plugin, *options).communicate()[0]


def test_sigterm_ends_the_workers(tmp_path):
    hang = "pathlib.Path('pid').write_text(str(os.getpid())); time.sleep(1000)"
    with start(
        tmp_path, HEAD.format(forward=hang, factor=1), "customops", "verify", "some.py"
    ) as run:
        while not ((tmp_path / "pid").exists() and (pid := (tmp_path / "pid").read_text())):
            assert run.poll() is None
            time.sleep(0.05)
        run.terminate()
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


@pytest.mark.parametrize(
    ("source", "words", "timeout"),
    [
        ("import os; os.abort()", "SIGABRT", 60),
        ("import time; time.sleep(1000)", "more than 1 s", 1),
    ],
)
def test_a_fatal_import_is_named(source, words, timeout, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "_GRACE_SECONDS", 0)
    (tmp_path / "fatal.py").write_text(source)
    with pytest.raises(co.InputError, match=rf"fatal\.py.*{words}"):
        workers.try_imports([str(tmp_path / "fatal.py")], timeout)
