"""Run a watcher, and print its alarms, probes, CPU and memory over time.

python -m benchmarks.watch URL 1h [KEY=VALUE ...]   a real serve, at the watcher's default settings
python -m benchmarks.watch saturated URL 1h [...]   the same under 12 streams, after its first gate
python -m benchmarks.watch fleet                    200 simulators, at the default settings
python -m benchmarks.watch healthy [PROBES]         100,000 probes of healthy simulators

Each KEY=VALUE is a line of the tier, such as needle_ctx=1200. The exit code is 1 after an alarm,
or if `saturated` ever found the queue empty.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx

from preflight.config.units import duration

from .common import PREFLIGHT, serving

ALARM = re.compile(r"(?m)^\S+ \S+ fast (?:\S+ )?(?:FAIL|INCONCLUSIVE) .*")
QUEUED = re.compile(r"(?m)^\w+:(?:requests_deferred|num_requests_waiting|num_queue_reqs)\S* (\S+)$")
FLEET = [sys.executable, "-m", "benchmarks.watch", "simulate"]


class Watcher:
    def __init__(self, process, log):
        self.process, self.log, self.began = process, log, time.monotonic()
        while not (url := re.search(r"watching fast at (\S+)", log.read_text())):
            assert process.poll() is None, log.read_text()
            time.sleep(0.1)
        self.http = httpx.Client(base_url=url[1], trust_env=False, timeout=60)
        self.alarms = []

    def metrics(self):
        totals = Counter()
        page = self.http.get("/metrics").text
        for name, value in re.findall(r"(?m)^preflight_watch_(\w+)\S* (\S+)$", page):
            totals[name] += float(value)
        return totals

    def verdict(self):
        return self.http.get("/verdict/fast").json()

    def usage(self):
        """Return its seconds of CPU, and its megabytes now and at most."""
        stat, status = (
            Path(f"/proc/{self.process.pid}/{n}").read_text() for n in ("stat", "status")
        )
        cpu = sum(map(int, stat.split()[13:15])) / os.sysconf("SC_CLK_TCK")
        sizes = (re.search(rf"{key}:\s+(\d+)", status)[1] for key in ("VmRSS", "VmHWM"))
        return cpu, *(int(size) / 1024 for size in sizes)

    def show(self):
        alarms = ALARM.findall(self.log.read_text())
        for alarm in alarms[len(self.alarms) :]:
            print("ALARM", alarm)
        self.alarms, totals, verdict = alarms, self.metrics(), self.verdict()
        cpu, megabytes, _ = self.usage()
        codes = "".join(f" {cause['finding']['code']}" for cause in verdict["causes"])
        print(
            f"{time.monotonic() - self.began:5.0f} s: {verdict['verdict']}{codes}; "
            f"{len(alarms)} alarms; {totals['probes_total']:,.0f} probes, "
            f"{totals['failed_probes_total']:,.0f} failed; "
            f"{totals['uncached_tokens_total']:,.0f} uncached tokens; "
            f"{cpu:.1f} s of CPU; {megabytes:.1f} MB",
            flush=True,
        )
        return totals


@contextmanager
def watching(urls, keys=(), flags=()):
    with tempfile.TemporaryDirectory() as folder:
        tier = ["[tiers.fast]", f'base_url = "{urls[0]}"', f"replicas = {json.dumps(urls[1:])}"]
        Path(folder, "preflight.toml").write_text("\n".join([*tier, *keys]))
        log, command = Path(folder, "log"), [*PREFLIGHT, "watch", "--listen", "0", *flags]
        with log.open("w") as out, subprocess.Popen(command, cwd=folder, stderr=out) as process:
            try:
                yield Watcher(process, log)
            finally:
                process.kill()
                print("The end of its log:", *log.read_text().splitlines()[-10:], sep="\n  ")


def real_serve(url, how_long, *keys):
    with watching([url], keys) as watcher:
        while (left := watcher.began + duration(how_long) - time.monotonic()) > 0:
            time.sleep(min(left, 60))
            watcher.show()
        return bool(watcher.alarms)


def saturated(url, how_long, *keys, streams=12):
    done, queues = threading.Event(), []
    model = httpx.get(f"{url}/models", trust_env=False).json()["data"][0]["id"]

    def load():
        while not done.is_set():
            turn = {"role": "user", "content": f"Tell a long story about day {time.time_ns()}."}
            body = {"model": model, "messages": [turn], "max_tokens": 48, "stream": True}
            reply = httpx.post(f"{url}/chat/completions", json=body, trust_env=False, timeout=None)
            reply.raise_for_status()

    def sample():
        while not done.wait(5):
            page = httpx.get(url.removesuffix("/v1") + "/metrics", trust_env=False, timeout=None)
            queues.append(sum(map(float, QUEUED.findall(page.text))))

    with watching([url], keys) as watcher, ThreadPoolExecutor(streams + 1) as pool:
        while watcher.verdict()["verdict"] != "pass":
            time.sleep(2)
        work = [pool.submit(job) for job in [*[load] * streams, sample]]
        end = time.monotonic() + duration(how_long)
        try:
            while (left := end - time.monotonic()) > 0:
                time.sleep(min(left, 60))
                watcher.show()
        finally:
            done.set()
        print(f"Requests were queued in {sum(map(bool, queues))} of {len(queues)} samples.")
        for job in work:
            job.result()
        return bool(watcher.alarms) or not (queues and all(queues))


def healthy(probes=100_000):
    keys = ['api = ["chat", "messages", "responses", "completions"]', "needle_ctx = 2000"]
    with (
        serving(*FLEET, 10) as urls,
        watching(urls.split(","), keys, ["--every", "0.2"]) as watcher,
    ):
        while watcher.show()["probes_total"] < int(probes):
            time.sleep(30)
        return bool(watcher.alarms)


def fleet(size=200, seconds=240):
    with serving(*FLEET, size) as urls, watching(urls.split(",")) as watcher:
        while watcher.verdict()["verdict"] != "pass":
            time.sleep(2)
        before, began, cpu = watcher.show(), time.monotonic(), watcher.usage()[0]
        paths = ["/healthz", f"/ready/fast?replica={urls.split(',')[-1]}", "/verdict/fast"]
        times = {path: [] for path in [*paths, "/metrics", "/"]}
        for second in range(int(seconds)):
            # Prometheus and an open browser ask less often than Kubernetes.
            for path in paths if second % 15 else times:
                times[path].append(watcher.http.get(path).elapsed.total_seconds() * 1000)
            time.sleep(max(0, began + second + 1 - time.monotonic()))
        used, took = watcher.show() - before, time.monotonic() - began
        now, _, peak = watcher.usage()
        tokens = used["uncached_tokens_total"] / int(size) / took * 60
        print(f"{(now - cpu) / took:.3f} of a core, {peak:.0f} MB at most")
        print(f"{tokens:.0f} uncached tokens a minute for each replica")
        for path, taken in times.items():
            taken.sort()
            median, high = taken[len(taken) // 2], taken[len(taken) * 99 // 100]
            print(f"{path}: median {median:.1f} ms, p99 {high:.1f} ms, longest {taken[-1]:.1f} ms")
        return bool(watcher.alarms)


def simulate(count):
    from .replicas import simulate_fleet

    simulate_fleet([{}] * int(count))


if __name__ == "__main__":
    first, *rest = sys.argv[1:] or sys.exit(__doc__)
    modes = {mode.__name__: mode for mode in (saturated, fleet, healthy, simulate)}
    sys.exit(modes[first](*rest) if first in modes else real_serve(first, *rest))
