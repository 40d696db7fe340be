"""A watcher at its default settings, while a real engine is broken and repaired.

Run it with `-s` to see how long each step took.
"""

import os
import shutil
import signal
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import pytest

from tests.watch.harness import watching, write_tier

from . import install, servers
from .variants import quantised

pytestmark = [pytest.mark.live, pytest.mark.deep]

LAUNCHES = {
    "llama.cpp": {
        "healthy": lambda: servers.llama_server("-m", Path("granite.gguf").absolute()),
        "wrong parser": partial(servers.llama_server, "--skip-chat-parsing"),
        "other weights": partial(quantised, "Q4_0"),
    },
    "vllm": {
        "healthy": servers.vllm,
        "wrong parser": partial(servers.vllm, tools=(*servers.VLLM_TOOLS[:2], "granite")),
        "other weights": lambda: servers.vllm(model=install.rounded_granite()),
    },
}
CODES = {"wrong parser": "tool-markup-leak", "other weights": "model-swapped"}
PATIENCE_S = 400
# This small gate keeps the test short on a CPU, and still brings every probe with it.
GATE = 'checks = ["json", "tool-result"]\n'


class Engine:
    """A real engine that keeps its port across restarts, and a watcher's routes."""

    def __init__(self, name, running):
        self.name, self.running, self.routes, self.process = name, running, None, None

    def start(self, how):
        self.running.close()
        return self.running.enter_context(LAUNCHES[self.name][how]())

    def takes(self, what, verdict, code=None):
        began = time.monotonic()
        causes = self.routes.reaches(verdict, code, PATIENCE_S, pause=0.5)
        took = time.monotonic() - began
        print(f"{self.name}, {what}: {verdict} {[*causes]} after {took:.0f} s", flush=True)
        return causes


@contextmanager
def watched(name, monkeypatch, sizes):
    port, wait_until_up = servers.free_port(), servers.wait_until_up
    if name == "llama.cpp":
        shutil.copy(install.gguf(), "granite.gguf")
    with ExitStack() as running:
        engine = Engine(name, running)

        def note_process(url, process):
            engine.process = process
            return wait_until_up(url, process)

        monkeypatch.setattr(servers, "free_port", lambda: port)
        monkeypatch.setattr(servers, "wait_until_up", note_process)
        write_tier([engine.start("healthy")], GATE + sizes)
        with watching() as engine.routes:
            try:
                engine.takes("first gate", "pass")
                yield engine
            finally:
                print(*engine.routes.log.lines, sep="\n")


def freeze(engine):
    os.killpg(engine.process.pid, signal.SIGSTOP)
    engine.takes("frozen", "fail", "serve-died")
    os.killpg(engine.process.pid, signal.SIGCONT)
    engine.takes("thawed", "pass")


def restart_with(how, engine):
    engine.running.close()
    engine.takes("killed", "fail", "unreachable")
    engine.start(how)
    engine.takes(how, "fail", CODES[how])
    engine.start("healthy")
    engine.takes("restarted as it was", "pass")


def corrupt(engine, place):
    """Overwrite weights under the running process, which has mapped their file."""
    restarts = engine.routes.log.count("it has restarted")
    with open("granite.gguf", "r+b") as weights:
        weights.seek(start := int(os.path.getsize("granite.gguf") * place))
        intact = weights.read(40_000_000)
        # Random bytes would make NaNs, on which llama.cpp aborts.
        os.pwrite(weights.fileno(), intact.translate(bytes(n ^ 0x80 for n in range(256))), start)
        assert "unreachable" not in engine.takes(f"corrupted at {place:.0%}", "fail")
        os.pwrite(weights.fileno(), intact, start)
    assert engine.routes.log.count("it has restarted") == restarts
    engine.start("healthy")  # Its cache may still hold what the bad weights computed.
    engine.takes("repaired", "pass")


@pytest.mark.parametrize("name", LAUNCHES)
def test_each_fault_and_each_recovery_is_seen(name, monkeypatch):
    with watched(name, monkeypatch, "needle_ctx = 640\nanswer_tokens = 96") as engine:
        freeze(engine)
        restart_with("wrong parser", engine)
        restart_with("other weights", engine)


@pytest.mark.parametrize("place", [0.5, 0.8])
def test_corrupted_weights_and_their_repair_are_seen(place, monkeypatch):
    with watched("llama.cpp", monkeypatch, "needle_ctx = 800") as engine:
        corrupt(engine, place)
