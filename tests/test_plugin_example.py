"""The example plugin installs, is found through its entry point, and verifies."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

PLUGIN = Path(__file__).parents[1] / "examples" / "plugin"


def test_the_installed_plugin_is_verified_by_the_command_and_by_pytest(tmp_path):
    source, site = shutil.copytree(PLUGIN, tmp_path / "source"), tmp_path / "site"
    paths = [str(site), *filter(None, [os.environ.get("PYTHONPATH")])]

    def run(*arguments, cwd=tmp_path):
        env = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
        command = [sys.executable, "-m", *arguments]
        done = subprocess.run(
            command, cwd=cwd, env=env, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "-t", site, source)
    assert "waveops.bessel_j" in run("customops", "verify")
    assert "2 passed" in run("pytest", cwd=source)
