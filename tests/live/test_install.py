"""An installed copy works from outside the checkout."""

import gzip
import re
import subprocess
import sys
from contextlib import chdir
from functools import partial
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.test_tutorial import follow_the_tutorial

from .servers import free_port, running

pytestmark = pytest.mark.live

IN_THE_TUTORIAL = {"sim", "run", "demo", "explain", "init", "verify", "promote", "rollback"}
# Each command's flags and exit code. The recorded canary is the slower arm, and a watcher that
# stops at once has no verdict.
THE_OTHERS = {
    "checks": ("", 0),
    "ledger": ("--used-mib main=100", 0),
    "eval": ("--suites drift,tools --samples 12 --output before.json", 0),
    "compare": ("before.json fast --suites drift --expect same", 0),
    "audit": ("log.jsonl", 0),
    "bench": ("--requests 8", 0),
    "canary": ("--control control.jsonl --canary canary.jsonl", 1),
    "pool": ("--pool-tokens 100000 --context 32k", 0),
    "capacity": ("--depths 1k --concurrency 2", 0),
    "soak": ("--duration 50ms", 3),
    "nightly": ("", 0),
    "watch": ("--listen 0 --duration 0", 3),
    "baseline": ("", 0),
    "report": ("--html report.html", 0),
    "waivers": ("failed.json", 0),
    "replay": ("failed.json", 0),
}


def run(*command, exit_code=0):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == exit_code, done.stdout + done.stderr
    return done.stdout


def try_every_command(program, broken):
    preflight, port = partial(run, program), free_port()
    url = f"http://127.0.0.1:{port}/v1"
    assert set(re.findall(r"(?m)^  (\w+)  ", preflight("--help"))) == {
        *IN_THE_TUTORIAL,
        *THE_OTHERS,
    }
    for arm in (ROOT / "tests/latency").glob("*.jsonl.gz"):
        Path(arm.stem).write_bytes(gzip.decompress(arm.read_bytes()))
    recorded = (ROOT / "tests/recordings/vllm/tools_auto.json").read_text()
    Path("log.jsonl").write_text(recorded)
    with running([program, "sim", "--port", str(port)], f"{url}/models"):
        follow_the_tutorial(url, preflight)
        with Path("preflight.toml").open("a") as config:
            config.write("[gpus.main]\ncapacity_mib = 1000\nreserve_mib = 200\n")
        broken.settings.faults = ("tool-markup-leak",)
        preflight("--base-url", broken.url, "--output", "failed.json", exit_code=1)
        broken.settings.faults = ()
        for name, (flags, exit_code) in THE_OTHERS.items():
            preflight(name, *flags.split(), exit_code=exit_code)


def test_a_wheel_and_a_git_install_each_run_every_command(sim):
    run("git", "clone", "-q", ROOT, "clone")
    run(sys.executable, "-m", "build", "--wheel", "--outdir", "dist", "clone")
    run(sys.executable, "-m", "venv", "env")
    [wheel], program = Path("dist").glob("*.whl"), Path("env/bin/preflight").absolute()
    install = partial(run, "env/bin/pip", "install", "-q", "-c", ROOT / "constraints.txt")
    sdk = [program, "--base-url", sim().url, "--api", "messages", "--checks", "sdk"]
    for name, source in {"wheel": wheel, "git": f"git+{ROOT.resolve().as_uri()}"}.items():
        install(source)
        Path(name).mkdir()
        with chdir(name):
            try_every_command(program, sim())
        assert "serve-preflight[anthropic]" in run(*sdk, exit_code=3)
        run("env/bin/pip", "uninstall", "-qy", "serve-preflight")
    install(f"{wheel}[anthropic]")
    assert "the anthropic client accepted" in run(*sdk)
