"""The tutorial works as it is written."""

import re
import shlex
from pathlib import Path

from tests.conftest import ROOT


def test_every_step(sim, cli):
    address = sim().url.removeprefix("http://").removesuffix("/v1")
    page = (ROOT / "docs/tutorial.md").read_text().replace("localhost:8000", address)
    routers, said = iter(["router.yaml", "router.new.yaml"]), []
    for kind, block in re.findall(r"(?s)```(\w+)\n(.*?)```", page):
        if kind == "sh":
            for line in (each for each in block.splitlines() if "preflight sim" not in each):
                outcome = cli(*shlex.split(line)[1:])
                assert outcome.exit == 0, (line, outcome.out, outcome.err)
                said.append(outcome.out)
        else:
            with Path(next(routers) if kind == "yaml" else "preflight.toml").open("a") as file:
                file.write(block)
    assert "The new config is live." in said[-2]
    assert Path("router.yaml").read_text() == "model_list: []\n"
