"""preflight demo"""

import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..config.file import DEFAULT_PATH, Config, Sections
from ..config.tier import Tier
from ..evidence.store import Store
from ..gate.plan import make_plan
from ..report.run import show_run
from ..report.terminal import Terminal, status
from ..sim.server import simulate
from ..sim.settings import SimSettings
from .run import gate_with_progress

_SERVES = [
    ("healthy", "A healthy serve", (), "pass"),
    (
        "broken",
        "A serve that cuts long prompts and has the wrong tool parser",
        ("ctx-silent-truncation", "tool-markup-leak"),
        "fail",
    ),
]


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--evidence-dir", type=Path, metavar="DIR", help="default: a temporary one")


def main(args: Namespace) -> int:
    store = Store(args.evidence_dir or Path(tempfile.mkdtemp(prefix="preflight-demo-")))
    terminal, as_expected = Terminal(), True
    for name, story, faults, expected in _SERVES:
        terminal.line((f"== {story} (simulated)", "bold"))
        with simulate(SimSettings(faults=faults)) as url:
            plan = make_plan(Config(DEFAULT_PATH, Sections()), Tier(name=name, base_url=url))
            run, signalled = gate_with_progress(plan, store)
        if signalled:
            return signalled
        show_run(terminal, run)
        terminal.line(status(run.verdict), f"  {store.path(run)}", wrap=False)
        terminal.line()
        as_expected &= run.verdict == expected
    terminal.line("Both serves were simulated. Try yours: preflight --base-url localhost:8000")
    return 0 if as_expected else 1
