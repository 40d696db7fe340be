"""The tutorial works as it is written."""

from pathlib import Path

import pytest

from tests.manual import address, follow


def follow_the_tutorial(url, run):
    """`run` takes a command's words, and returns what it printed."""
    # The caller has started the simulator.
    replacements = {"localhost:8000": address(url), "preflight sim --port 8000": ""}
    printed = follow("tutorial.md", lambda words, _: run(*words[1:]), replacements)
    assert "The new config is live." in printed[-2]
    assert Path("router.yaml").read_text() == "model_list: []\n"


@pytest.mark.slow
def test_every_step(sim, cli):
    def run(*words):
        outcome = cli(*words)
        assert outcome.exit == 0, (words, outcome.out, outcome.err)
        return outcome.out

    follow_the_tutorial(sim().url, run)
