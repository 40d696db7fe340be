import json
import math
import random
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from preflight.cli import main
from preflight.evidence.codes import set_plugin_codes
from preflight.evidence.document import Document
from preflight.sim.app import make_app
from preflight.sim.engine import SimEngine
from preflight.sim.server import listening
from preflight.sim.settings import SimSettings
from preflight.wire.engines import set_plugin_engines

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
PREFLIGHT = [sys.executable, "-m", "preflight"]
# The simulator's settings for a model that thinks at length, and has no switch.
THINKER = {"always_thinks": True, "thought_tokens": 200}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def drawn_seeds_repeat(monkeypatch):
    monkeypatch.setattr("secrets.randbelow", random.Random(0).randrange)


@pytest.fixture(autouse=True)
def looks_briefly_for_users(monkeypatch):
    monkeypatch.setattr("preflight.send.pacing._LOOK_S", 0.01)


@pytest.fixture(autouse=True)
def our_code_never_tests_a_results_truth(monkeypatch):
    """`if run:` would mistake a failed result for a missing one."""
    is_true = Document.__bool__

    def guarded(document):
        assert not sys._getframe(1).f_globals.get("__name__", "").startswith("preflight")
        return is_true(document)

    monkeypatch.setattr(Document, "__bool__", guarded)


@pytest.fixture(autouse=True)
def plugins_are_forgotten():
    yield
    set_plugin_codes([])
    set_plugin_engines([])


@pytest.fixture
def tolerates_lag(monkeypatch):
    """A simulator in a thread holds up the client, by however much the machine is busy."""
    monkeypatch.setattr("preflight.latency.summary._TOLERABLE_LAG_MS", math.inf)


@pytest.fixture
def host():
    """Serve an ASGI app on loopback until the test ends, and return its base URL."""
    with ExitStack() as servers:
        yield lambda app, **where: servers.enter_context(listening(app, **where))


@dataclass
class Sim:
    url: str
    engine: SimEngine
    # The body of every chat request that it was sent.
    requests: list

    @property
    def settings(self):
        return self.engine.settings


@pytest.fixture
def sim(host):
    """Start a simulator. `through` wraps its app, as a proxy would."""

    def start(*faults, through=lambda app: app, **options):
        engine, requests = SimEngine(SimSettings(faults=faults, **options)), []
        answer = engine.answer
        engine.answer = lambda exchange: (requests.append(exchange.body), answer(exchange))
        return Sim(host(through(make_app(engine))), engine, requests)

    return start


@dataclass
class Outcome:
    exit: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def findings(self):
        document = self.json
        holders = [document, *document.get("results", ())]
        return [finding for holder in holders for finding in holder.get("findings", ())]

    @property
    def codes(self):
        return {finding["code"] for finding in self.findings}

    @property
    def causes(self):
        return [cause["finding"]["code"] for cause in self.json["causes"]]

    def result(self, name):
        return next(result for result in self.json["results"] if result["name"] == name)

    def observations(self, check):
        seen = [each for each in self.json["observations"] if each["check"] == check]
        return sorted(seen, key=lambda each: each["id"])


@pytest.fixture
def cli(capsys):
    def run(*words):
        capsys.readouterr()
        code = main([str(word) for word in words])
        return Outcome(code, *capsys.readouterr())

    return run


def write_config(url, tier="", rest="", top=""):
    text = f'{top}\n[tiers.fast]\nbase_url = "{url}"\n{tier}\n{rest}\n'
    Path("preflight.toml").write_text(text)


@pytest.fixture
def gate(cli):
    """Gate a serve as the tier `fast`, whose other keys are given as TOML."""

    def run(serve, checks=None, *flags, tier="", top=""):
        write_config(getattr(serve, "url", serve), tier, top=top)
        chosen = ["--checks", checks] if checks else []
        return cli("--tier", "fast", "--seed", "1", "--json", *chosen, *flags)

    return run
