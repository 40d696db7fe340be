"""Real servers on loopback, for the live tests and for `make live`."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from . import install

HERE = Path(__file__).parent
# Two worked examples in the template teach these small models to make tool calls.
TOOL_TEMPLATE = ("--jinja", "--chat-template-file", HERE / "fewshot.jinja")
# Two threads are faster on an idle machine, and collapse as soon as anything else runs.
THREADS = os.environ.get("PREFLIGHT_LIVE_THREADS", "1")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until_up(url, process=None, seconds=180):
    give_up = time.monotonic() + seconds
    while time.monotonic() < give_up and (process is None or process.poll() is None):
        with suppress(httpx.HTTPError):
            if httpx.get(url, trust_env=False).status_code == 200:
                return True
        time.sleep(0.2)
    return False


@contextmanager
def running(command, ready_url, env=None):
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command, stdout=log, stderr=log, env=os.environ | (env or {}), start_new_session=True
        )
        try:
            if not wait_until_up(ready_url, process):
                log.seek(0)
                raise RuntimeError(f"{command[0]} did not start:\n{log.read().decode()[-3000:]}")
            yield
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@contextmanager
def llama_server(*flags, size="360M", template=TOOL_TEMPLATE, port=None):
    """Later flags override earlier ones, so `flags` can misconfigure it."""
    port = port or free_port()
    command = [install.program("llama-server"), "--offline", "-m", install.model(size)]
    command += ["--host", "127.0.0.1", "--port", str(port), "-a", "smol", "-t", THREADS]
    command += ["-c", "8192", "-np", "1", "-fa", "on", "-ctk", "q8_0", "-ctv", "q8_0", "--metrics"]
    with running([*command, *template, *flags], f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}/v1"


@contextmanager
def ollama(*, size="360M", context=None):
    """With no `context`, Ollama keeps its default window of 4,096 tokens."""
    host, program = f"127.0.0.1:{free_port()}", install.program("ollama")
    with tempfile.TemporaryDirectory() as home:
        env = {"HOME": home, "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
        env |= {"OLLAMA_FLASH_ATTENTION": "0", "OLLAMA_CONTEXT_LENGTH": str(context or "")}
        template = (HERE / "ollama-fewshot.tmpl").read_text()
        modelfile = Path(home, "Modelfile")
        head = f"FROM {install.model(size)}\nPARAMETER num_thread {THREADS}\n"
        modelfile.write_text(f'{head}TEMPLATE """{template}"""\n')
        with running([program, "serve"], f"http://{host}/api/version", env):
            create = [program, "create", "smol", "-f", modelfile]
            subprocess.run(create, env=os.environ | env, check=True, capture_output=True)
            yield f"http://{host}/v1"
