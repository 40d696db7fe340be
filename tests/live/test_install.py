"""An installed copy works from outside the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.live


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_wheel_and_a_git_install_each_gate_a_serve(sim):
    run("git", "clone", "-q", ROOT, "clone")
    run(sys.executable, "-m", "build", "--wheel", "--outdir", "dist", "clone")
    run(sys.executable, "-m", "venv", "env")
    pip, preflight, url = "env/bin/pip", "env/bin/preflight", sim().url
    for source in (*Path("dist").glob("*.whl"), f"git+{ROOT.resolve().as_uri()}"):
        run(pip, "install", "-q", "-c", ROOT / "constraints.txt", source)
        assert "Both serves were simulated" in run(preflight, "demo")
        assert "20/20 calls right" in run(preflight, "--base-url", url, "--html", "report.html")
        messages = [preflight, "--base-url", url, "--api", "messages", "--checks"]
        assert "20/20 calls right" in run(*messages, "default")
        missing = subprocess.run([*messages, "sdk"], capture_output=True, text=True)
        assert (missing.returncode, "serve-preflight[anthropic]" in missing.stdout) == (3, True)
        run(pip, "uninstall", "-qy", "serve-preflight")
    [wheel] = Path("dist").glob("*.whl")
    run(pip, "install", "-q", "-c", ROOT / "constraints.txt", f"{wheel}[anthropic]")
    assert "the anthropic client accepted" in run(*messages, "sdk")
