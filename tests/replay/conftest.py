from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.conftest import Sim

SMALL = "tool_batch = 4\nshared_prefix_tokens = 600\n"


@dataclass
class Failed:
    serve: Sim
    run: Path

    def mend(self, *faults):
        self.serve.settings.faults = faults


@pytest.fixture
def failed(sim, gate):
    """A serve with these faults, and the folder of a run that it did not pass."""

    def run(checks, *faults, tier=SMALL, top="", **options):
        serve = sim(*faults, **options)
        outcome = gate(serve, checks, tier=tier, top=top)
        assert outcome.exit in (1, 3)
        serve.requests.clear()
        return Failed(serve, Path("evidence/fast", outcome.json["run_id"]))

    return run


@pytest.fixture
def replay(cli):
    def run(*words):
        outcome = cli("replay", *words, "--json")
        outcome.failures = outcome.json["failures"]
        outcome.outcomes = {each["outcome"] for each in outcome.failures}
        return outcome

    return run
