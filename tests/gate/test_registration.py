"""Plugins that add finding codes and engines."""

import re
import sys
from pathlib import Path

import pytest
from starlette.responses import JSONResponse

from preflight.evidence.codes import catalogue
from preflight.gate.plugins import load_plugins
from preflight.wire.engines import ENGINES
from tests.conftest import ROOT, write_config
from tests.proxies import intercepting, rewriting

PAGE = (ROOT / "docs/reference/plugins.md").read_text()
IMPORTS = "from preflight import Code, Engine\n"
[EXAMPLE] = re.findall(r"(?s)```python\n(.*?)```", PAGE)
CONFIG = re.findall(r"(?s)```toml\n(.*?)```", PAGE)[0]
CODE = 'MINE = Code("mine", "It is mine.", "Mend it.")\n'
ENGINE = 'class Mine(Engine):\n    name = "mine"\n'
LISTED = 'plugins = ["acme.py"]'

AS_ACME = rewriting("preflight-sim", "acme-inc")


def with_footer(under=lambda app: app):
    return rewriting(r'("message": \{.*?"content": "[^"]*)', r"\1 (c) Acme", under)


@pytest.fixture
def plugin(gate):
    def run(serve, source=EXAMPLE, checks="footer", tier=""):
        Path("acme.py").write_text(source)
        return gate(serve, checks, tier=tier, top=LISTED)

    return run


def test_the_documented_example_passes_and_names_its_engine(sim, cli):
    Path("acme.py").write_text(EXAMPLE)
    url = sim(through=AS_ACME).url
    Path("preflight.toml").write_text(CONFIG.replace("http://127.0.0.1:8000/v1", url))
    outcome = cli("--tier", "fast", "--json")
    assert (outcome.exit, outcome.json["serve"]["engine"]) == (0, "acme")
    assert outcome.result("footer")["passed"]


@pytest.mark.parametrize(
    ("through", "fix"),
    [(with_footer(AS_ACME), "Start acme-serve with"), (with_footer(), "Turn off whatever")],
)
def test_a_plugins_code_has_its_meaning_and_its_engines_fix(through, fix, sim, plugin, cli):
    outcome = plugin(sim(through=through))
    assert (outcome.exit, outcome.causes) == (1, ["footer-added"])
    assert outcome.findings[0]["fix"].startswith(fix)
    assert "appends its licence notice" in cli("--tier", "fast", "--checks", "footer").out


@pytest.mark.parametrize(("effect", "exit_code"), [("warns", 0), ("inconclusive", 3)])
def test_a_plugins_code_has_its_effect(effect, exit_code, sim, plugin):
    source = EXAMPLE.replace("    meaning=", f"    effect={effect!r},\n    meaning=")
    outcome = plugin(sim(through=with_footer()), source)
    assert (outcome.exit, outcome.codes) == (exit_code, {"footer-added"})


def test_a_plugins_code_can_be_waived(sim, plugin):
    outcome = plugin(sim(through=with_footer()), tier='waive.footer-added = "the licence asks it"')
    assert (outcome.exit, outcome.findings[0]["waived"]) == (0, "the licence asks it")


def test_an_engine_alone_is_a_plugin_and_may_recognise_its_serve(sim, plugin):
    async def about(scope, body):
        return JSONResponse({"name": "mine"}) if scope["path"] == "/about" else None

    source = f"""{IMPORTS}{ENGINE}
    async def recognises(self, client):
        return (await client.fetch("/about")).json.get("name") == "mine"
    """
    for serve, engine in [
        (sim(through=rewriting("preflight-sim", "x", intercepting(about))), "mine"),
        (sim(through=rewriting("preflight-sim", "x")), None),
    ]:
        outcome = plugin(serve, source, "smoke")
        assert (outcome.exit, outcome.json["serve"]["engine"]) == (0, engine)


def test_an_engine_may_extend_ours_or_a_base_of_its_own():
    Path("acme.py").write_text(
        f"{IMPORTS}from preflight.wire.engines.vllm import Vllm\n"
        'class Fork(Vllm):\n    name = "fork"\n'
        'class Base(Engine): ...\nclass Mine(Base):\n    name = "mine"\n'
    )
    assert load_plugins([Path("acme.py")]).broken == {}
    assert [engine.name for engine in ENGINES[-2:]] == ["fork", "mine"]


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        (ENGINE + CODE.replace('"mine"', '"timeout"'), "already a code named 'timeout'"),
        (CODE + CODE.replace("MINE", "OTHER"), "already a code named 'mine'"),
        (CODE + ENGINE.replace('"mine"', '"vllm"'), "already an engine named 'vllm'"),
        (CODE + "class Mine(Engine): ...", "the engine Mine has no name"),
        (CODE + ENGINE + "    def __init__(self, needed): ...", "'needed'"),
        (CODE.replace(")", ', "fail")'), "effect is 'fail', and none of fails"),
        (CODE.replace('"mine"', '"My Code"'), "lower-case letters"),
        ("", "it has no @check function, Code or Engine"),
    ],
)
def test_a_broken_plugin_stops_a_pass_and_registers_nothing(source, complaint, sim, plugin):
    outcome = plugin(sim(), IMPORTS + source, "smoke")
    assert (outcome.exit, outcome.causes) == (3, ["plugin-broken"])
    assert complaint in outcome.findings[0]["message"]
    assert "mine" not in [*catalogue(), *(engine.name for engine in ENGINES)]


@pytest.mark.parametrize("source", [CODE, ENGINE])
def test_of_two_plugins_with_one_name_the_later_is_broken(source):
    paths = [Path("first.py"), Path("second.py")]
    for path in paths:
        path.write_text(IMPORTS + source)
    assert list(load_plugins(paths).broken) == ["second.py"]


def test_a_plugin_loads_again_for_each_tier(sim, cli):
    Path("acme.py").write_text(EXAMPLE)
    url = sim(through=AS_ACME).url
    other = f'[tiers.other]\nbase_url = "{url}"'
    write_config(url, rest=other, top='plugins = ["acme.py", "./acme.py"]')
    outcome = cli("--tier", "fast", "--tier", "other", "--checks", "footer", "--json")
    assert outcome.exit == 0
    assert [each["serve"]["engine"] for each in outcome.json["tiers"]] == ["acme", "acme"]
    assert [engine.name for engine in ENGINES].count("acme") == 1


def test_a_config_does_not_get_the_plugins_of_an_earlier_one(sim, plugin, gate):
    assert plugin(serve := sim(through=AS_ACME)).json["serve"]["engine"] == "acme"
    assert gate(serve, "smoke").json["serve"]["engine"] is None
    assert "footer-added" not in catalogue()


@pytest.mark.parametrize("targets", [["acme"], ["acme:footer"], ["acme:footer", "acme:Acme"]])
def test_an_entry_point_brings_its_modules_codes_and_engines(targets, sim, gate, monkeypatch):
    Path("acme.py").write_text(EXAMPLE)
    (info := Path("acme-1.dist-info")).mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1\n")
    entries = "".join(f"acme{index} = {target}\n" for index, target in enumerate(targets))
    (info / "entry_points.txt").write_text(f"[preflight.checks]\n{entries}")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "acme", raising=False)
    outcome = gate(sim(through=with_footer(AS_ACME)), "footer")
    assert outcome.causes == ["footer-added"]
    assert outcome.findings[0]["fix"] == "Start acme-serve with --no-footer."
