from pathlib import Path

import pytest

PLUGIN = """
import json, pathlib
from preflight import check

@check("features")
async def features(serve):
    serve.supports |= json.loads(pathlib.Path("supports.json").read_text())
    serve.accept(await serve.chat("Say hello."))
"""


@pytest.mark.slow
def test_a_night_reports_when_what_the_serve_supports_changes(nights, cli):
    Path("features.py").write_text(PLUGIN)
    nights.configure('nightly_checks = ["features"]', top='plugins = ["features.py"]')

    def night(supports):
        Path("supports.json").write_text(supports)
        return [(c["subject"], c["before"], c["after"]) for c in nights()["changes"]]

    assert night('{"n": "yes", "seed": "refused"}') == []
    # What only one of the two tried is no change.
    assert night('{"seed": "refused", "logprobs": "yes"}') == []
    assert (night('{"seed": "yes"}'), nights.codes) == ([("seed", "refused", "yes")], set())
    lost = [("logprobs", "yes", "ignored"), ("n", "yes", "refused")]
    assert night('{"n": "refused", "logprobs": "ignored"}') == lost
    assert (nights.exit, nights.codes) == (1, {"support-lost"})
    began = nights.last["run_id"]
    night('{"n": "refused"}')
    assert nights.changes == {("support", "n"): began}

    cli("report", "--html", "r.html", "--markdown", "r.md")
    assert "| n | refused |" in Path("r.md").read_text()
    assert "n from yes to refused" in Path("r.md").read_text()
    assert "What it supports" in Path("r.html").read_text()

    cli("baseline")
    assert (night('{"n": "refused"}'), nights.exit) == ([], 0)
