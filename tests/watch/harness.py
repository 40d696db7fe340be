"""A watcher in a thread, serves that can be killed and restarted, and a webhook's receiver."""

import json
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import httpx
from anyio.from_thread import start_blocking_portal
from prometheus_client.parser import text_string_to_metric_families
from starlette.requests import Request
from starlette.responses import Response

from preflight import Observer, run_watch
from preflight.sim.app import make_app
from preflight.sim.engine import SimEngine
from preflight.sim.server import listening
from preflight.sim.settings import SimSettings

SMALL = "needle_ctx = 1200\nneedles = 1\ntool_batch = 4\nshared_prefix_tokens = 100\n"
SMOKE = 'checks = ["smoke"]\n'


def until(holds, seconds=120, pause=0.02):
    """Wait for a condition, and return its value. Only a test that fails reaches the limit."""
    give_up = time.monotonic() + seconds
    while not (value := holds()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(pause)
    return value


class Replica:
    """A simulator that keeps its port across restarts."""

    def __init__(self, *faults, **options):
        self._running, self.port = ExitStack(), 0
        self.restart(*faults, **options)

    def restart(self, *faults, through=lambda app: app, **options):
        self.kill()
        engine = SimEngine(SimSettings(faults=faults, **options))
        self.settings = engine.settings
        self.url = self._running.enter_context(listening(through(make_app(engine)), self.port))
        self.port = httpx.URL(self.url).port

    def kill(self):
        self._running.close()


class Receiver:
    """It answers with each of `statuses` in turn, and then accepts."""

    def __init__(self, *statuses):
        self.statuses, self.messages = list(statuses), []

    async def __call__(self, scope, receive, send):
        body = await Request(scope, receive).json()
        if not self.statuses:
            self.messages.append(body)
        status = self.statuses.pop(0) if self.statuses else 200
        await Response(status_code=status)(scope, receive, send)

    @property
    def verdicts(self):
        return [message["verdict"] for message in self.messages]


class Routes:
    """A client of a watcher of the tier `fast`."""

    def __init__(self, url):
        self.url, self.http = (
            url,
            httpx.Client(base_url=url, trust_env=False, verify=False, timeout=60),
        )

    def verdict(self, **query):
        return self.http.get("/verdict/fast", params=query).json()

    def reaches(self, verdict, code=None, seconds=120, pause=0.02, **query):
        """Wait for a verdict, and return its causes by code."""
        last = {}

        def is_there():
            last.update(self.verdict(**query))
            return last["verdict"] == verdict and code in [None, *causes_in(last)]

        with suppress(AssertionError):
            until(is_there, seconds, pause)
            return causes_in(last)
        raise AssertionError(f"expected {verdict} {code}, got {last}")

    def ready(self, replica=None):
        query = {"replica": replica.url} if replica else {}
        return self.http.get("/ready/fast", params=query).status_code

    def hooks(self, revision):
        """Return the statuses of the confirm and the rollback hook."""
        post = partial(self.http.post, json={"name": "fast", "checksum": revision})
        return tuple(
            post(f"/hooks/flagger/fast/{hook}").status_code for hook in ("confirm", "rollback")
        )

    def metric(self, name):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(sample.value for sample in samples if sample.name == f"preflight_watch_{name}")

    def sends_more_probes(self, count):
        wanted = self.metric("probes_total") + count
        until(lambda: self.metric("probes_total") >= wanted, pause=0.1)


def causes_in(verdict):
    return {cause["finding"]["code"]: cause for cause in verdict["causes"]}


class Log(Observer):
    def __init__(self):
        self.lines, self.result = [], None

    def began(self, result, evidence_dir):
        self.result = result

    def tell(self, message):
        self.lines.append(message)

    warn = tell

    def count(self, words):
        return sum(words in line for line in self.lines)


def write_tier(replicas, keys=SMALL):
    first, *others = (getattr(replica, "url", replica) for replica in replicas)
    tier = f'[tiers.fast]\nbase_url = "{first}"\nreplicas = {json.dumps(others)}\n{keys}'
    Path("preflight.toml").write_text(tier)


@contextmanager
def watching(**options):
    log = Log()
    with start_blocking_portal() as portal:
        running = portal.start_task_soon(partial(run_watch, listen="0", observer=log, **options))
        try:
            until(lambda: log.result is not None or (running.done() and running.result()))
            routes = Routes(log.result.url)
            routes.log = log
            with routes.http:
                yield routes
        finally:
            running.cancel()
