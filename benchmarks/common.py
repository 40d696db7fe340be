"""Whole commands, timed from outside."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

PREFLIGHT = [sys.executable, "-m", "preflight"]

# pip compiles what it installs; a checkout under PYTHONDONTWRITEBYTECODE would do so on every run.
for package in ("preflight", "checks", "corpora"):
    compileall.compile_dir(Path(__file__).parent.parent / package, quiet=1)


class Cost(NamedTuple):
    exit: int
    seconds: float
    cpu_seconds: float
    megabytes: float
    out: bytes

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.cpu_seconds:.2f} s of CPU, {self.megabytes:.0f} MB"


def cost_of(*words, folder=None):
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as out:
        began = time.perf_counter()
        command = [*PREFLIGHT, *map(str, words)]
        process = subprocess.Popen(
            command, cwd=folder or scratch, stdout=out, stderr=subprocess.DEVNULL
        )
        _, status, used = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        cpu = used.ru_utime + used.ru_stime
        return Cost(process.returncode, seconds, cpu, used.ru_maxrss / 1024, out.read())


def median_cost(*words, runs=5, folder=None):
    costs = sorted((cost_of(*words, folder=folder) for _ in range(runs)), key=lambda c: c.seconds)
    assert {cost.exit for cost in costs} == {0}, costs[0].out
    return costs[runs // 2]


@contextmanager
def serving(*command):
    """A server in a process of its own, which prints its URL first."""
    with subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.kill()


def simulator(*flags):
    return serving(*PREFLIGHT, "sim", "--port", 0, *flags)
