"""One bad replica of three: simulated ones behind real routers, and real llama.cpp ones."""

import json
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import kubernetes_validate
import pytest
import yaml

from tests.cli.parsing import command_of
from tests.conftest import ROOT, write_config

from . import install, litellm
from .litellm import CANDIDATE, LIVE, row
from .servers import free_port, llama_server, running
from .variants import quantised

pytestmark = [pytest.mark.live, pytest.mark.deep]

RUNS = 20
FROM_ROUTER = 'route = "sim"\nreplicas_from = "router"\n'


@pytest.fixture
def three(sim):
    return sim(), sim("tool-markup-leak"), sim()


@contextmanager
def sglang_router(serves):
    root = f"http://127.0.0.1:{(port := free_port())}"
    command = [install.sglang_router(), "-m", "sglang_router.launch_router"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--policy", "round_robin"]
    command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", str(free_port())]
    command += ["--worker-urls", *(each.url.removesuffix("/v1") for each in serves)]
    with running(command, f"{root}/readiness"):
        # It is ready with its first worker.
        give_up = time.monotonic() + 60
        while httpx.get(f"{root}/workers", trust_env=False).json()["total"] < len(serves):
            assert time.monotonic() < give_up
            time.sleep(0.2)
        yield f"{root}/v1"


def assert_always_caught(cli, bad):
    before = LIVE.stat()
    for checks in ["smoke,json,needle,tools"] * RUNS + ["route"] * RUNS:
        outcome = cli("--json", "--checks", checks)
        assert (outcome.exit, outcome.causes) == (1, ["tool-markup-leak"])
        assert outcome.json["causes"][0]["replicas"] == [bad.url]
        assert len(outcome.json["replicas"]) == 3
    for _ in range(RUNS):
        outcome = cli("promote", "--candidate", CANDIDATE, "--yes", "--allow-simulated", "--json")
        assert (outcome.exit, outcome.json["outcome"]) == (1, "refused")
        [refusal] = [each for each in outcome.findings if each["code"] == "gate-not-passed"]
        assert bad.url in refusal["message"]
        assert "install" not in [step["name"] for step in outcome.json["steps"]]
    assert (LIVE.stat().st_ino, LIVE.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)

    bad.settings.faults = ()
    assert cli("--checks", "route").exit == 0


def test_behind_litellm(three, cli, monkeypatch):
    text = litellm.config(*(row("sim", each.url, "sim") for each in three))
    CANDIDATE.write_text(f"{text}# changed\n")
    with litellm.proxy(text, monkeypatch) as (_, section):
        # With no file to read, the list is the running router's.
        write_config(three[0].url, FROM_ROUTER, section.replace(f'config = "{LIVE}"', ""))
        assert all(each.url in cli("--dry-run").out for each in three)
        write_config(three[0].url, FROM_ROUTER, section)
        assert_always_caught(cli, three[1])
        promoted = cli("promote", "--candidate", CANDIDATE, "--yes", "--allow-simulated", "--json")
        assert promoted.json["outcome"] == "promoted"


def test_behind_sglang_router(three, cli):
    # It has no config file; a deployment keeps its flags in one.
    LIVE.write_text("policy: round_robin\n")
    CANDIDATE.write_text("policy: cache_aware\n")
    reload = json.dumps([sys.executable, "-c", "open('reloaded', 'w')"])
    with sglang_router(three) as url:
        section = f'[router]\nbase_url = "{url}"\nconfig = "{LIVE}"\nreload = {reload}'
        write_config(three[0].url, FROM_ROUTER, section)
        assert_always_caught(cli, three[1])
    assert not Path("reloaded").exists()


def test_other_weights_under_the_same_name(cli):
    with ExitStack() as servers:
        starts = llama_server(), quantised("Q4_0"), llama_server()
        own, odd, other = map(servers.enter_context, starts)
        write_config(own, f'replicas = ["{odd}", "{other}"]\nchecks = ["smoke"]\nseed = 1')
        outcome = cli("--json")
    assert {each["model"] for each in outcome.json["replicas"]} == {"granite"}
    found = {each["trait"]: each["odd"] for each in outcome.json["differences"]}
    assert found["fingerprint"] == found["drift"] == [odd]
    assert (outcome.exit, "replicas-differ" in outcome.causes) == (1, True)


def test_the_jobs_of_a_fleet():
    for file, name in {"fleet.yaml": "run", "fleet-report.yaml": "report"}.items():
        # kubectl starts all Jobs of a file at once, and these must run in turn.
        [job] = yaml.safe_load_all((ROOT / "examples/kubernetes" / file).read_text())
        kubernetes_validate.validate(job, "1.33", strict=True)
        [container] = job["spec"]["template"]["spec"]["containers"]
        assert command_of(container["command"][1:] + container["args"]) == name
