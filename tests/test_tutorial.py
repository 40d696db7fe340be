"""The tutorial works as it is written."""

import re
import shlex
from pathlib import Path

import pytest

from tests.conftest import ROOT


def follow_the_tutorial(url, run):
    """`run` takes a command's words, and returns what it printed."""
    address = url.removeprefix("http://").removesuffix("/v1")
    page = (ROOT / "docs/tutorial.md").read_text().replace("localhost:8000", address)
    routers, said = iter(["router.yaml", "router.new.yaml"]), []
    for kind, block in re.findall(r"(?s)```(\w+)\n(.*?)```", page):
        if kind == "sh":
            lines = (each for each in block.splitlines() if "preflight sim" not in each)
            said += [run(*shlex.split(line)[1:]) for line in lines]
        else:
            with Path(next(routers) if kind == "yaml" else "preflight.toml").open("a") as file:
                file.write(block)
    assert "The new config is live." in said[-2]
    assert Path("router.yaml").read_text() == "model_list: []\n"


@pytest.mark.slow
def test_every_step(sim, cli):
    def run(*words):
        outcome = cli(*words)
        assert outcome.exit == 0, (words, outcome.out, outcome.err)
        return outcome.out

    follow_the_tutorial(sim().url, run)
