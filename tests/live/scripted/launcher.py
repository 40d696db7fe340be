"""Start scripted vLLM servers from tests. All are forks of one process, so each boots quickly."""

import json
import os
import signal
import subprocess
import sysconfig
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from .. import install
from ..servers import HERE, TORCH_ON_LOOPBACK, free_port, wait_until_up
from .families import FAMILIES
from .folder import write_model

OWN = "the family's own"


class _Fork:
    def __init__(self, pid):
        self.pid = pid

    def poll(self):
        return None if Path(f"/proc/{self.pid}").exists() else 1


class Launcher:
    def __init__(self, parent, pids, folder):
        self._parent, self._pids, self._folder = parent, pids, folder

    @contextmanager
    def serve(self, name, *flags, tools=OWN, reasoning=OWN, step=1, stock=False):
        """Yield a base URL. `tools` and `reasoning` name other parsers, or None for no parser.

        `stock` leaves out the family's workaround, if it has one.
        """
        family, port = FAMILIES[name], free_port()
        flags = ["--model", str(self._model(name, stock)), "--served-model-name", name, *flags]
        flags += ["--host", "127.0.0.1", "--port", str(port), "--disable-uvicorn-access-log"]
        if tools := family.tool_parser if tools == OWN else tools:
            flags += ["--enable-auto-tool-choice", "--tool-call-parser", tools]
        if reasoning := family.reasoning_parser if reasoning == OWN else reasoning:
            flags += ["--reasoning-parser", reasoning]
        log = self._folder / f"{port}.log"
        order = {"family": name, "step": step, "flags": flags, "log": str(log)}
        print(json.dumps(order), file=self._parent.stdin, flush=True)
        fork = _Fork(int(self._pids.readline()))
        try:
            if not wait_until_up(f"http://127.0.0.1:{port}/health", fork):
                raise RuntimeError(f"{name} did not start:\n{log.read_text()[-3000:]}")
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            with suppress(ProcessLookupError):
                os.kill(fork.pid, signal.SIGKILL)

    def _model(self, name, stock):
        family, folder = FAMILIES[name], self._folder / f"{name}-{stock}"
        if not folder.exists():
            base = install.o200k() if family.is_harmony else install.granite()
            template = family.template and install.chat_template(family.template)
            folder.mkdir()
            write_model(family, base / "tokenizer.json", template, folder, stock=stock)
        return folder


@contextmanager
def launcher():
    env = os.environ | TORCH_ON_LOOPBACK | {"HF_HUB_OFFLINE": "1", "VLLM_LOGGING_LEVEL": "WARNING"}
    env |= {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    # Without this folder, the harmony library downloads gpt-oss's vocabulary.
    env |= {"TIKTOKEN_ENCODINGS_BASE": str(install.CACHE / "o200k")}
    python = install.vllm()
    reader, writer = os.pipe()
    with (
        tempfile.TemporaryDirectory() as folder,
        open(reader) as pids,
        subprocess.Popen(
            [python, "-m", __package__, str(writer), sysconfig.get_path("purelib")],
            cwd=HERE.parent.parent,
            env=env,
            stdin=subprocess.PIPE,
            pass_fds=[writer],
            text=True,
            start_new_session=True,
        ) as parent,
    ):
        os.close(writer)
        yield Launcher(parent, pids, Path(folder))
