"""The command line and the pytest plugin, as users run them."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest

import customops as co
from customops.cli import main

OPS = """
import ctypes, time
import numpy as np
import customops as co
from helpers import slope

print("importing")

class _Base(co.UserFunction):
    signature = "()->()"
    checks = co.Checks(dtypes=("float64",), order=1)
    def forward(self, ctx, x):
        return np.sin(np.asarray(x))
    def backward(self, ctx, g):
        return g * slope(ctx.inputs[0])
"""
GOOD = """
@co.register("cli.good")
class Good(_Base):
    flag: bool = False
    @classmethod
    def variants(cls):
        return cls(), cls(True)
"""
WRONG = """
class Wrong(_Base):
    def backward(self, ctx, g):
        print("in backward")
        return -super().backward(ctx, g)
"""
FATAL = """
class Crashes(_Base):
    def forward(self, ctx, x):
        ctypes.string_at(0)

class Hangs(_Base):
    def forward(self, ctx, x):
        time.sleep(1000)
"""


def python(*arguments, cwd):
    environment = os.environ | {"PYTHONPATH": str(Path(co.__file__).parent.parent)}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600
    )


def target(folder, *parts):
    folder = folder / "my ops"
    folder.mkdir(exist_ok=True)
    (folder / "helpers.py").write_text("from numpy import cos as slope")
    (folder / "some ops.py").write_text(OPS + "".join(parts))
    return folder / "some ops.py"


def test_verify_a_file_with_every_report(tmp_path):
    file = target(tmp_path, GOOD, WRONG)
    reports = ["--json", "--junit", "out/junit.xml", "--html", "page.html"]
    run = python("-m", "customops", "verify", file, "--seed", 5, *reports, cwd=tmp_path)
    assert run.returncode == 1, run.stderr
    good, wrong = json.loads(run.stdout)["reports"]
    assert (good["name"], good["status"], good["seed"]) == ("cli.good", "passed", 5)
    assert wrong["findings"][0]["cause"] == "sign"
    assert "1 passed, 1 failed" in run.stderr
    assert ElementTree.parse(tmp_path / "out/junit.xml").getroot()[0].get("failures") == "1"
    assert "has the wrong sign" in (tmp_path / "page.html").read_text()

    pasted = python("-c", wrong["findings"][0]["snippet"], cwd=tmp_path)
    assert "VerificationError: Wrong: failed (seed 5)" in pasted.stderr


def test_one_op_of_a_file_can_be_picked(tmp_path):
    file = target(tmp_path, GOOD, WRONG)
    run = python("-m", "customops", "verify", f"{file}::cli.good", "--json", cwd=tmp_path)
    assert [report["name"] for report in json.loads(run.stdout)["reports"]] == ["cli.good"]
    run = python("-m", "customops", "verify", f"{file}::Missing", cwd=tmp_path)
    assert run.returncode == 2 and "only ['cli.good', 'Wrong']" in run.stderr


def test_crash_and_hang_fail_alone(tmp_path):
    file = target(tmp_path, FATAL)
    run = python("-m", "customops", "verify", file, "--timeout=4", "-j2", "--json", cwd=tmp_path)
    crash, hang = (r["findings"][0]["message"] for r in json.loads(run.stdout)["reports"])
    assert "crashed the interpreter (SIGSEGV)" in crash
    assert "timed out after 4 s" in hang
    assert "some ops.py" in crash and "some ops.py" in hang
    assert run.returncode == 1


def test_plugins_are_the_default_and_a_broken_one_fails(tmp_path):
    (tmp_path / "helpers.py").write_text("from numpy import cos as slope")
    (tmp_path / "fine.py").write_text(OPS + GOOD)
    (tmp_path / "broken.py").write_text("raise RuntimeError('no licence')")
    info = tmp_path / "plugins-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: plugins\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[customops.ops]\nbroken = broken\nfine = fine\n")
    run = python("-m", "customops", "verify", "--json", cwd=tmp_path)
    reports = {report["name"]: report for report in json.loads(run.stdout)["reports"]}
    assert reports["cli.good"]["status"] == "passed"
    assert "no licence" in reports["broken"]["findings"][0]["message"]
    assert run.returncode == 1


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["verify", "user_matmull"], "Did you mean 'user_matmul'"),
        (["verify", "missing.py"], "no file 'missing.py'"),
        (["verify", "cli_empty.py"], "defines no op"),
        (["verify", "cli_raises.py"], "cli_raises.py:1: 1 / 0"),
        (["verify", "json"], "defines no op"),
        (["verify", "sin", "--html", "cli_empty.py"], "would overwrite"),
        (["verify", "sin", "--html", "report", "--junit", "./report"], "two reports"),
        (["show", "nothing.here"], "No op is registered"),
        (["new", "1st"], "cannot name a package"),
        (["new", "json"], "would hide"),
    ],
)
def test_wrong_call(arguments, words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "cli_empty.py").write_text("")
    (tmp_path / "cli_raises.py").write_text("1 / 0")
    assert main(arguments) == 2
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments", [[], ["verify", "--seed", "-1"], ["verify", "--rtol", "nan"], ["verify", "-j0"]]
)
def test_wrong_option(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)


def test_list_show_and_version(capsys):
    assert main(["list", "matmul"]) == main(["show", "user_matmul"]) == 0
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    out = " ".join(capsys.readouterr().out.split())
    for words in ("user_matmul `left @ right`", "(m?,k),(k,n?)", "shape=None", co.__version__):
        assert words in out


def test_new_package_verifies_and_overwrites_nothing(tmp_path, capsys):
    root = tmp_path / "my-ops"
    assert main(["new", str(root)]) == 0
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
    assert project["entry-points"]["customops.ops"] == {"my_ops": "my_ops"}
    assert "${{ vars.CUSTOMOPS_SOURCE }}" in (root / ".github/workflows/verify.yml").read_text()
    run = python("-m", "pytest", cwd=root)
    assert "3 passed" in run.stdout, run.stdout + run.stderr

    (root / "pyproject.toml").unlink()
    (root / "my_ops/__init__.py").write_text("mine")
    assert main(["new", str(root)]) == 2
    assert "nothing was written" in capsys.readouterr().err
    assert (root / "my_ops/__init__.py").read_text() == "mine"
    assert not (root / "pyproject.toml").exists()


def test_pytest_plugin_under_xdist(tmp_path):
    file = target(tmp_path, GOOD, WRONG)
    run = python("-m", "pytest", "-n1", "-rA", "--customops", file, cwd=tmp_path)
    assert "1 failed, 2 passed" in run.stdout, run.stdout + run.stderr
    assert "PASSED customops::cli.good[1]" in run.stdout
    assert "has the wrong sign" in run.stdout


def test_pytest_plugin_refuses_an_unknown_target(tmp_path):
    run = python("-m", "pytest", "--customops", "sinn", cwd=tmp_path)
    assert run.returncode == pytest.ExitCode.USAGE_ERROR
    assert "Did you mean" in run.stderr


def test_pytest_reruns_and_selects_verifications(tmp_path):
    variants = "    @classmethod\n    def variants(cls):\n        return cls(), cls()\n"
    (tmp_path / "pytest.ini").write_text(
        f"[pytest]\ncustomops = '{target(tmp_path, WRONG + variants)}'"
    )
    (tmp_path / "test_own.py").write_text("def test_own():\n    assert False")

    def summary(*arguments):
        return python("-m", "pytest", "-q", *arguments, cwd=tmp_path).stdout.splitlines()[-1]

    assert summary("test_own.py::test_own").startswith("1 failed in")
    assert summary("customops::Wrong[1]").startswith("1 failed in")
    (tmp_path / "test_own.py").write_text("def test_own():\n    pass")
    assert summary("--lf").startswith("1 failed, 1 passed")


@pytest.mark.parametrize("option", ["--json", "--junit", "--html"])
@pytest.mark.parametrize("word", ["bad.py::A", "bad::A", "bad", "cos"])
def test_a_target_is_never_taken_for_a_report(option, word, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.py").touch()
    assert main(["verify", "sin", option, word]) == 2
    assert "is an op or a module" in capsys.readouterr().err


def test_a_report_that_fails_midway_leaves_the_old_one(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    report = tmp_path / "report.json"
    report.write_text("earlier")
    monkeypatch.setattr("customops.checks.running.workers.verify_all", lambda *_: (r for r in ()))
    monkeypatch.setattr(os, "fsync", full_disk)
    assert main(["verify", "sin", "--json", str(report)]) == 2
    assert report.read_text() == "earlier" and list(tmp_path.iterdir()) == [report]
