"""What a candidate says of the tier's route, read as the router would read it."""

from pathlib import Path

import pytest
import yaml

from tests.conftest import ROOT
from tests.pooling_engines import as_infinity, as_tei
from tests.promote.conftest import CANDIDATE, LIVE, rows

INPUTS = ROOT / "tests" / "inputs"


@pytest.fixture
def judged(site):
    def run(text):
        CANDIDATE.write_text(
            text.replace("http://127.0.0.1:25001", site.fast.url.removesuffix("/v1"))
        )
        return site.promote("--dry-run", "--remove-route", "heavy").codes - {"routes-removed"}

    return run


def config(top=None, **params):
    row = {"model_name": "fast", "litellm_params": {"model": "hosted_vllm/sim"} | params}
    return yaml.safe_dump({"model_list": [row]} | (top or {}))


ROOT_URL = "http://127.0.0.1:25001"
URL = f"{ROOT_URL}/v1"
CREDENTIAL = {"credential_name": "box", "credential_values": {"api_base": URL}}
CANDIDATES = {
    "empty": ("", "candidate-invalid"),
    "comments": ("---\n# to do\n", "candidate-invalid"),
    "no routes": ("modle_list: []", "candidate-lacks-route"),
    "a missing include": (config({"include": ["gone.yaml"]}, api_base=URL), "candidate-invalid"),
    "an include that is no list": (config({"include": "a"}, api_base=URL), "candidate-invalid"),
    "no /v1": (config(api_base=ROOT_URL), "candidate-wrong-serve"),
    "a whole route": (config(api_base=f"{URL}/chat/completions"), "candidate-wrong-serve"),
    "no provider": (config(model="sim", api_base=URL), "candidate-no-provider"),
    "an owner for a provider": (config(model="acme/sim", api_base=URL), "candidate-no-provider"),
    "a provider apart": (config(model="sim", custom_llm_provider="openai", api_base=URL), None),
    "a fallback to nowhere": (
        config({"router_settings": {"fallbacks": [{"fast": ["gone"]}]}}, api_base=URL),
        "candidate-dangling",
    ),
    "an alias of nothing": (
        config({"router_settings": {"model_group_alias": {"quick": "fats"}}}, api_base=URL),
        "candidate-dangling",
    ),
    "an alias": (
        config({"router_settings": {"model_group_alias": {"quick": "fast"}}}, api_base=URL),
        None,
    ),
    "a last slash": (config(api_base=f"{URL}/"), None),
    "ollama's own API": (config(model="ollama_chat/sim", api_base=ROOT_URL), None),
    "a variable": (config({"environment_variables": {"HOSTED_VLLM_API_BASE": URL}}), None),
    "a variable that is not here": (config(), "candidate-unread"),
    "a hosted model": (config(model="openai/gpt-4o"), "candidate-wrong-serve"),
    "a credential": (
        config({"credential_list": [CREDENTIAL]}, litellm_credential_name="box"),
        None,
    ),
    "the provider twice": ((INPUTS / "router-provider-twice.yaml").read_text(), None),
    "a database": ((INPUTS / "router-models-in-db.yaml").read_text(), "candidate-unread"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CANDIDATES)
def test_a_candidate(name, judged):
    text, code = CANDIDATES[name]
    assert judged(text) == {code} - {None}


def test_a_route_may_be_an_alias_in_toml(site, judged):
    text = Path("preflight.toml").read_text().replace(f'config = "{LIVE}"', 'config = "r.toml"')
    Path("preflight.toml").write_text(text.replace('route = "fast"', 'route = "llm.fast"'))
    Path("r.toml").touch()
    assert judged((INPUTS / "router-aliases.toml").read_text()) == set()


@pytest.mark.parametrize(("api", "codes"), [("rerank", set()), ("chat", {"candidate-wrong-serve"})])
def test_only_a_rerank_row_may_lack_v1(api, codes, site, judged):
    site.run_with()
    site.configure(f'api = "{api}"')
    text = Path("preflight.toml").read_text().replace('route = "fast"', 'route = "rerank"')
    Path("preflight.toml").write_text(text.replace('checks = ["smoke"]', ""))
    assert judged((INPUTS / "litellm-rerank-row.yaml").read_text()) == codes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("through", "codes_with_v1"),
    [(as_infinity, {"candidate-wrong-serve"}), (as_tei("embedding", 512), set())],
)
def test_a_row_follows_the_routes_of_its_engine(through, codes_with_v1, site, sim, judged):
    site.fast = sim(context=512, through=through)
    site.run_with()
    site.configure('api = "embeddings"\nneedle_ctx = 256')
    text = Path("preflight.toml").read_text()
    Path("preflight.toml").write_text(text.replace('checks = ["smoke"]', ""))
    assert judged(config(api_base=ROOT_URL)) == set()
    assert judged(config(api_base=URL)) == codes_with_v1


@pytest.fixture
def included(site):
    CANDIDATE.write_text(rows(("heavy", site.heavy.url, "big"), include=["fast.yaml"]))
    (path := LIVE.with_name("fast.yaml")).write_text(rows(("fast", site.fast.url, "sim")))
    return path


def test_an_included_file_is_judged_shown_and_in_the_digest(site, included):
    right = site.promote("--dry-run")
    assert (right.exit, right.codes) == (0, set())
    assert f"+    api_base: {site.fast.url}" in right.json["diff"]
    included.write_text(rows(("fast", site.fast.url, "old")))
    stale = site.promote("--dry-run")
    assert stale.codes == {"candidate-stale-model"}
    assert stale.json["new_digest"] != right.json["new_digest"]


@pytest.mark.slow
def test_a_rollback_says_which_included_file_it_did_not_restore(site, included):
    assert site.promote().exit == 0
    CANDIDATE.write_text(CANDIDATE.read_text() + "# the second\n")
    assert site.promote().codes == {"include-not-restored"}
    before = included.read_text()
    included.write_text(before + "timeout: 5\n")
    assert site.promote("--dry-run").json["diff"].endswith("\n+timeout: 5")
    [found] = site.rollback().findings
    assert (found["code"], included.name in found["message"]) == ("include-not-restored", True)
    assert Path(found["fix"].split()[4]).read_text() == before


@pytest.mark.slow
def test_a_rollback_to_a_config_whose_include_is_gone_is_refused(site, included):
    site.promote()
    site.propose()
    site.promote()
    included.unlink()
    outcome = site.rollback()
    assert (outcome.exit, outcome.codes) == (1, {"include-not-restored"})
    assert LIVE.read_text() == CANDIDATE.read_text()
