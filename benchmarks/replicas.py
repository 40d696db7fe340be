"""What a tier's replicas cost, on simulators with a TTFT of 1.5 s: python -m benchmarks.replicas"""

import json
import socket
import sys
import tempfile
from pathlib import Path

import uvicorn

from preflight.sim.app import make_app
from preflight.sim.engine import SimEngine
from preflight.sim.settings import SimSettings

from .common import cost_of, serving

MOST = 200


def simulate_fleet(settings):
    """Run a simulator with each of these settings, on a port of its own."""
    listeners = [socket.create_server(("127.0.0.1", 0), backlog=1024) for _ in settings]
    apps = {}
    for listener, own in zip(listeners, settings, strict=True):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        engine = SimEngine(SimSettings(**own))
        apps[listener.getsockname()[1]] = make_app(engine)

    async def by_port(scope, receive, send):
        await apps[scope["server"][1]](scope, receive, send)

    print(",".join(f"http://127.0.0.1:{port}/v1" for port in apps), flush=True)
    uvicorn.Server(uvicorn.Config(by_port, log_level="critical", lifespan="off")).run(listeners)


def gate(urls, *flags):
    with tempfile.TemporaryDirectory() as folder:
        tier = f'[tiers.fast]\nbase_url = "{urls[0]}"\nreplicas = {json.dumps(urls[1:])}\n'
        Path(folder, "preflight.toml").write_text(tier)
        cost = cost_of("--json", *flags, folder=folder)
    return cost, json.loads(cost.out)


def measure(urls, hanging):
    alone = None
    for size, runs in ((1, 3), (8, 3), (20, 1), (MOST, 1)):
        tries = sorted((gate(urls[:size]) for _ in range(runs)), key=lambda each: each[0].seconds)
        assert {cost.exit for cost, _ in tries} == {0}, [run["causes"] for _, run in tries]
        cost, run = tries[runs // 2]
        alone = alone or cost.seconds
        print(
            f"{size} replicas: {cost}; {cost.seconds / alone:.2f} times one's time, "
            f"{cost.cpu_seconds / size:.3f} s of CPU each, "
            f"{len(run['observations']) / size:.0f} requests each, "
            f"{len(run['differences'])} differences",
            flush=True,
        )
        if size == 8:
            print(f"  the slowest took {max(each['seconds'] for each in run['replicas']):.2f} s")
    _, run = gate([hanging, *urls[:7]], "--timeout", 20)
    stuck, *others = run["replicas"]
    assert [each["verdict"] == "pass" for each in run["replicas"]] == [False] + [True] * 7
    slowest = max(each["seconds"] for each in others)
    print(f"1 of 8 hangs for {stuck['seconds']:.1f} s; the slowest other took {slowest:.2f} s")


if __name__ == "__main__":
    if sys.argv[1:] == ["fleet"]:
        simulate_fleet([*[{"ttft_ms": 1500}] * MOST, {"ttft_ms": 1500, "faults": ("hangs",)}])
    else:
        with serving(sys.executable, "-m", "benchmarks.replicas", "fleet") as listed:
            *healthy, last = listed.split(",")
            measure(healthy, last)
