"""A program that was written against a release keeps working.

interface.json lists what a release's user docs, `--help` and JSON Schemas showed. Only that is
promised.
"""

import inspect
import json
from functools import partial, reduce
from pathlib import Path

import anyio
import pytest

import preflight
from preflight.config.cases import Expectation
from preflight.config.deployment import Gpu, Router, Rule, Tenant
from preflight.config.file import Sections
from preflight.config.latency import Latency
from preflight.evidence.codes import catalogue
from preflight.evidence.kinds import KINDS
from tests.conftest import ROOT, write_config

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "interface.json").read_text())
REQUIRED = {
    "init": ["--base-url", "1"],
    "promote": ["--candidate", "1"],
    "canary": ["--control", "1", "--canary", "1"],
    "capacity": ["--depths", "1", "--concurrency", "1"],
}


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_flags(command, cli):
    for flag in set(RELEASED["flags"][command].split()) - {"-h", "--help"}:
        words = [flag.removesuffix("="), "1"] if flag.endswith("=") else [flag]
        outcome = cli(command, *REQUIRED.get(command, ()), *words, "--made-up")
        assert "unknown flag --made-up" in outcome.err, flag


def test_a_flag_may_take_several_tiers(cli):
    write_config("127.0.0.1:1", rest='[tiers.other]\nbase_url = "127.0.0.1:2"')
    plan = cli("nightly", "--tier", "other", "fast", "--dry-run", "--json").json["plan"]
    assert [line.partition(":")[0] for line in plan] == ["other", "fast"]


def test_config_keys():
    models = (Sections, Latency, Router, Tenant, Gpu, Rule, Expectation)
    for model in (*models, preflight.Tier, preflight.Case):
        assert set(RELEASED["config"][model.__name__].split()) <= model.model_fields.keys()


def test_finding_codes_and_their_effects():
    """A warning may become stricter, if the changelog says so."""
    changelog = (ROOT / "CHANGELOG.md").read_text()
    for effect, names in RELEASED["codes"].items():
        changed = [name for name in names.split() if catalogue()[name].effect != effect]
        assert [name for name in changed if effect != "warns" or f"`{name}`" not in changelog] == []


@pytest.mark.parametrize(
    ("names", "command"), [("checks", ["checks"]), ("faults", ["sim", "--list-faults"])]
)
def test_the_names_of_checks_and_faults(names, command, cli):
    listed = {line.split()[0] for line in cli(*command).out.splitlines()}
    assert set(RELEASED[names].split()) <= listed


def test_result_keys():
    parts = {}
    for kind in KINDS.values():
        schema = kind.model_json_schema(mode="serialization")
        parts |= {schema["title"]: schema, **schema.get("$defs", {})}
    for name, keys in RELEASED["results"].items():
        assert set(keys.split()) <= set(parts[name].get("properties", ())), name


@pytest.mark.parametrize("name", RELEASED["api"])
def test_the_public_api(name):
    member = reduce(getattr, name.split("."), preflight)
    if parameters := (RELEASED["api"][name] or "").split():
        now = [each for each in inspect.signature(member).parameters if each != "self"]
        positional = [each for each in parameters if not each.startswith("*")]
        assert now[: len(positional)] == positional
        assert {each.removeprefix("*") for each in parameters} <= set(now)


def test_a_plugin_and_a_script(sim):
    serve = sim()
    tier = """route = "sim"
        options.everything.days = 14
        latency = { requests = 8, prompt_tokens = 64, output_tokens = 2, ttft_p50_ms = 60000 }"""
    router = f'[router]\nbase_url = "{serve.url}"'
    write_config(serve.url, tier, router, top=f'plugins = ["{HERE / "plugin.py"}"]')
    checks = ["everything", "not-here", "timed", "routed"]
    gate = partial(preflight.run_gate, config="preflight.toml", evidence_dir="kept", checks=checks)
    run = anyio.run(gate, "fast")
    found = [each.code for each in run.findings() if each.code != "client-bottleneck"]
    assert found == ["just-saying", "not-applicable"], run.findings()
    assert [result.status for result in run.results] == ["pass", "inconclusive", "pass", "pass"]
    assert (run.results[0].detail, run.results[0].metrics) == ("all there", {"days": 14})
    assert Path("kept/fast/preflight.json").exists()
