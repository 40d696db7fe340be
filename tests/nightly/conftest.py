import itertools

import numpy as np
import pytest

from preflight.evidence.latency import Record
from preflight.nightly import night
from preflight.nightly.latency import Measured
from tests.conftest import write_config


class Nights:
    """Real gates on a simulator. Latency is seeded, since a test may not depend on a clock."""

    def __init__(self, serve, cli):
        self.serve, self.cli = serve, cli
        self.measurements = 0
        self._rng = np.random.default_rng(7)
        self.configure()

    def configure(self, tier="", **sections):
        write_config(self.serve.url, f'checks = ["smoke", "json"]\n{tier}', **sections)

    def __call__(self, *faults, slower=1.0, noise=0.05):
        """`slower` may list one factor for each measurement of the night."""
        self.serve.settings.faults = faults
        self._tonight = self._rng.lognormal(0, noise)
        self._factors = itertools.cycle(np.atleast_1d(slower))
        outcome = self.cli("nightly", "--json")
        self.last, self.exit = outcome.json["tiers"][-1], outcome.exit
        return self.last

    async def measure(self, tier):
        self.measurements += 1
        times = (
            self._rng.lognormal(0, 0.15, (80, 2)) * [200, 20] * self._tonight * next(self._factors)
        )
        return Measured(
            [
                Record(start=i, status="ok", ttft_ms=t, itl_ms=gap)
                for i, (t, gap) in enumerate(times)
            ],
            80,
        )

    @property
    def codes(self):
        return {each["code"] for each in self.last["findings"]}

    @property
    def changes(self):
        return {
            (c["kind"], c["subject"].split()[0]): c["since_run_id"] for c in self.last["changes"]
        }


@pytest.fixture
def nights(sim, cli, monkeypatch):
    async def idle(tier):
        return None

    runner = Nights(sim(), cli)
    monkeypatch.setattr(night, "measure", runner.measure)
    # Watching for users takes real time, and has a test of its own.
    monkeypatch.setattr(night, "_traffic_on", idle)
    return runner
