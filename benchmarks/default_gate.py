"""How many of the simulator's failing chat faults the default gate fails.

python -m benchmarks.default_gate
"""

import tempfile
import tomllib
from functools import partial

import anyio

from preflight import Tier, run_gate
from preflight.sim.app import make_app
from preflight.sim.engine import SimEngine
from preflight.sim.server import listening
from preflight.sim.settings import SimSettings
from tests.gate.test_faults import FAILS

missed = []
for fault, row in FAILS.items():
    # Some faults need a setting of the simulator, or of the tier, before they can show.
    _, _, settings, keys = (*row, *({}, "")[len(row) - 2 :])
    app = make_app(SimEngine(SimSettings(faults=(fault,), **settings)))
    with listening(app) as url, tempfile.TemporaryDirectory() as folder:
        tier = Tier(name="fast", base_url=url, seed=1, **tomllib.loads(keys))
        if anyio.run(partial(run_gate, tier, evidence_dir=folder)).verdict != "fail":
            missed.append(fault)
print(f"{len(FAILS) - len(missed)} of {len(FAILS)} fail it. The others: {', '.join(missed)}")
