"""Restart a LiteLLM proxy, as a service manager would: python -m tests.live.router CONFIG PORT"""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from . import install

_BUNDLED = "MODEL_COST_MAP ANTHROPIC_BETA_HEADERS AUTOROUTER_PRESETS BLOG_POSTS POLICY_TEMPLATES"
OFFLINE = {f"LITELLM_LOCAL_{name}": "True" for name in _BUNDLED.split()}


def stop(config):
    with suppress(FileNotFoundError, ProcessLookupError):
        os.killpg(int(config.with_suffix(".pid").read_text()), signal.SIGKILL)


def restart(config, port, program=None):
    stop(config)
    with suppress(OSError):
        while True:
            socket.create_connection(("127.0.0.1", port)).close()
            time.sleep(0.1)
    command = [
        program or install.litellm(),
        "--config",
        config,
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    with config.with_suffix(".log").open("a") as log:
        process = subprocess.Popen(
            command, stdout=log, stderr=log, env=os.environ | OFFLINE, start_new_session=True
        )
    config.with_suffix(".pid").write_text(str(process.pid))


if __name__ == "__main__":
    restart(Path(sys.argv[1]), int(sys.argv[2]))
