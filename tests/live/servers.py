"""Real servers on loopback, for the live tests and for `make live`."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import jinja2

from . import install

HERE = Path(__file__).parent
# Two threads are faster on an idle machine, and collapse as soon as anything else runs.
THREADS = os.environ.get("PREFLIGHT_LIVE_THREADS", "1")
VLLM_TOOLS = ("--enable-auto-tool-choice", "--tool-call-parser", "hermes")
SGLANG_TOOLS = ("--tool-call-parser", "hermes")
TORCH_ON_LOOPBACK = {
    **dict.fromkeys(("VLLM_HOST_IP", "SGLANG_HOST_IP", "HOST_IP"), "127.0.0.1"),
    **dict.fromkeys(("VLLM_NO_USAGE_STATS", "DO_NOT_TRACK", "TORCHDYNAMO_DISABLE"), "1"),
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": THREADS,
    "VLLM_CPU_KVCACHE_SPACE": "2",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "PYTHONDONTWRITEBYTECODE": "",  # Or each of its processes compiles every import again.
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until_up(url, process=None, seconds=600):
    give_up = time.monotonic() + seconds
    while time.monotonic() < give_up and (process is None or process.poll() is None):
        with suppress(httpx.HTTPError):
            if httpx.get(url, trust_env=False, timeout=30).status_code == 200:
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
def llama_server(*flags, port=None):
    """Later flags override earlier ones, so `flags` can misconfigure it."""
    port = port or free_port()
    command = [install.program("llama-server"), "--offline", "-m", install.gguf(), "--jinja"]
    command += ["--host", "127.0.0.1", "--port", str(port), "-a", "granite", "-t", THREADS]
    command += ["-c", "8192", "-np", "1", "-fa", "on", "-ctk", "q8_0", "-ctv", "q8_0", "--metrics"]
    with running([*command, *flags], f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}/v1"


@contextmanager
def llama_router():
    """Router mode, with the models `granite` and `spare`, which load when they are asked for."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        for name in ("granite", "spare"):
            Path(folder, f"{name}.gguf").symlink_to(install.gguf())
        command = [install.program("llama-server"), "--offline", "--models-dir", folder]
        command += ["--host", "127.0.0.1", "--port", str(port), "-t", THREADS, "-c", "2048"]
        with running([*command, "-np", "1"], f"http://127.0.0.1:{port}/health"):
            yield f"http://127.0.0.1:{port}/v1"


@contextmanager
def ollama(*, context=None, gguf=None):
    """With no `context`, Ollama keeps its default window of 4,096 tokens."""
    host, program = f"127.0.0.1:{free_port()}", install.program("ollama")
    with tempfile.TemporaryDirectory() as home:
        env = {"HOME": home, "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
        env |= {"OLLAMA_FLASH_ATTENTION": "0", "OLLAMA_CONTEXT_LENGTH": str(context or "")}
        modelfile = Path(home, "Modelfile")
        head = f"FROM {gguf or install.gguf()}\nPARAMETER num_thread {THREADS}\n"
        modelfile.write_text(f'{head}TEMPLATE """{_granite_in_go()}"""\n')
        with running([program, "serve"], f"http://{host}/api/version", env):
            create = [program, "create", "granite", "-f", modelfile]
            subprocess.run(create, env=os.environ | env, check=True, capture_output=True)
            yield f"http://{host}/v1"


def _granite_in_go():
    """Ollama reads no Jinja. This lays out turns as Granite's template does, in its own words."""
    environment = jinja2.Environment()
    environment.filters["tojson"] = json.dumps  # Jinja's own would escape the marks for HTML.
    own = environment.from_string((install.granite() / "chat_template.jinja").read_text())
    marks = r"(?s)system<\|end_of_role\|>(.*?)<\|end_of_text"
    plain, with_tools = (
        re.search(marks, own.render(messages=[{"role": "user", "content": ""}], tools=tools))[1]
        for tools in (None, ["TOOL"])
    )
    before, after = with_tools.split('\n"TOOL"')
    words = {"DEFAULT_SYSTEM": plain, "BEFORE_TOOLS": before, "AFTER_TOOLS": after}
    layout = (HERE / "granite.tmpl").read_text().removesuffix("\n")
    return re.sub("|".join(words), lambda name: words[name[0]], layout)


@contextmanager
def vllm(*flags, tools=VLLM_TOOLS, under=(), model=None):
    command = [*under, install.vllm().with_name("vllm"), "serve", model or install.granite()]
    with _torch_server([*command, "--enforce-eager", *tools, *flags]) as url:
        yield url


@contextmanager
def vllm_with(folder, *flags):
    """Another model than Granite."""
    command = [install.vllm().with_name("vllm"), "serve", folder, "--enforce-eager", *flags]
    with _torch_server(command, folder.name) as url:
        yield url


@contextmanager
def sglang(*flags, tools=SGLANG_TOOLS, under=(), model=None):
    command = [*under, install.sglang(), "-m", "sglang.launch_server", "--device", "cpu"]
    command += ["--model-path", model or install.granite(), "--max-total-tokens", "16384"]
    command += ["--attention-backend", "torch_native", "--sampling-backend", "pytorch"]
    # It ends itself when one batch takes over 300 s, as one does on half a core.
    command += ["--watchdog-timeout", "3600"]
    with _torch_server([*command, "--disable-overlap-schedule", *tools, *flags]) as url:
        yield url


@contextmanager
def _torch_server(command, name="granite"):
    root = f"http://127.0.0.1:{(port := free_port())}"
    # Without AVX-512's bf16 instructions, float32 prefills six times faster.
    flags = ["--dtype", "float32", "--served-model-name", name]
    flags += ["--host", "127.0.0.1", "--port", str(port)]
    with running([*command, *flags], f"{root}/health", TORCH_ON_LOOPBACK):
        yield f"{root}/v1"


@contextmanager
def infinity(*folders):
    """Infinity's routes have no /v1. Each model is served under its folder's name."""
    root = f"http://127.0.0.1:{(port := free_port())}"
    command = [install.infinity(), "v2", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--engine", "torch", "--device", "cpu", "--no-bettertransformer"]
    command += ["--no-model-warmup"]
    for folder in folders:
        command += ["--model-id", folder, "--served-model-name", folder.name]
    quiet = {"INFINITY_ANONYMOUS_USAGE_STATS": "0", "HF_HUB_OFFLINE": "1"}
    with running(command, f"{root}/health", TORCH_ON_LOOPBACK | quiet):
        yield root


@contextmanager
def prometheus(jobs, rules=()):
    """Scrapes every second. Debian's would keep its data in the system's own store."""
    address = f"127.0.0.1:{free_port()}"
    config = {"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}}
    config |= {"scrape_configs": jobs, "rule_files": [*map(str, rules)]}
    Path("p.yml").write_text(json.dumps(config))
    command = ["prometheus", "--config.file=p.yml", "--storage.tsdb.path=data"]
    with running([*command, f"--web.listen-address={address}"], f"http://{address}/-/ready"):
        yield address


@contextmanager
def shared_core():
    """Yields the start of a command that runs on one core, beside a busy loop."""
    pinned = ["taskset", "-c", str(max(os.sched_getaffinity(0)))]
    with subprocess.Popen([*pinned, sys.executable, "-c", "while True: pass"]) as loop:
        try:
            yield ["env", "OMP_NUM_THREADS=1", *pinned]
        finally:
            loop.kill()
