"""Run Python in a network namespace that has nothing but loopback."""

import socket
import subprocess
import sys

from tests.conftest import ROOT

from .. import install


def is_isolated():
    """A machine may have only loopback and still reach a proxy there, so a mark is needed too."""
    only_loopback = [name for _, name in socket.if_nameindex()] == ["lo"]
    return only_loopback and "isolated" in sys._xoptions


def install_clients():
    install.agent_libraries()
    for name in install.AGENTS:
        install.coding_agent(name)


def run_isolated(*arguments):
    script = 'ip link set lo up && exec "$@"'
    command = ["unshare", "--map-root-user", "--net", "sh", "-c", script, "sh"]
    python = [sys.executable, "-X", "isolated"]
    return subprocess.run([*command, *python, *arguments], cwd=ROOT, check=False).returncode
