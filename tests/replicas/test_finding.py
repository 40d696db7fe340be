import json
import socket
import sys
from pathlib import Path

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from preflight.config.replicas import Replication
from tests.conftest import write_config
from tests.live.servers import free_port
from tests.promote.conftest import rows

from .conftest import message, verdicts


def printing(text, status=0):
    command = [sys.executable, "-S", "-c", f"print({text!r}); raise SystemExit({status})"]
    return f"replicas_from = {json.dumps(command)}\n"


@pytest.fixture
def from_router(host, gate):
    def run(own, pages, *flags, section=""):
        def page(request):
            shown = pages[request.url.path]
            return JSONResponse({}, shown) if isinstance(shown, int) else JSONResponse(shown)

        url = host(Starlette(routes=[Route(path, page) for path in pages]))
        tier = f'route = "fast"\nreplicas_from = "router"\n[router]\nbase_url = "{url}"\n{section}'
        return gate(own, "smoke", *flags, tier=tier)

    return run


def row(route, url, model="openai/sim"):
    return {"model_name": route, "litellm_params": {"model": model, "api_base": url}}


@pytest.mark.slow
def test_from_litellm_each_is_asked_under_its_own_rows_name(sim, from_router):
    own, renamed, other = sim(), sim(model="sim-b"), sim()
    data = [row("fast", own.url), row("fast", renamed.url, "hosted_vllm/sim-b")]
    data += [row("heavy", other.url), row("fast", None, "anthropic/claude")]
    outcome = from_router(own, {"/model/info": {"data": data}})
    assert (outcome.exit, verdicts(outcome)) == (0, {own.url: "pass", renamed.url: "pass"})
    assert other.requests == []


def test_a_router_cannot_have_our_variables_read(sim, from_router, monkeypatch):
    own, hidden = sim(), sim()
    monkeypatch.setenv("HIDDEN", hidden.url)
    data = [row("fast", own.url), row("fast", "os.environ/HIDDEN")]
    outcome = from_router(own, {"/model/info": {"data": data}})
    assert (outcome.exit, outcome.causes, hidden.requests) == (3, ["replicas-not-found"], [])


def test_from_sglang_router(sim, from_router):
    own, bad, other = sim(), sim("nan-exclamations"), sim()
    root = bad.url.removesuffix("/v1")
    workers = [{"url": f"{root}@{rank}", "model_id": "unknown"} for rank in (0, 1)]
    workers += [{"url": other.url, "worker_type": "prefill"}]
    outcome = from_router(own, {"/workers": {"workers": workers}})
    assert verdicts(outcome) == {own.url: "pass", bad.url: "fail"}


@pytest.mark.parametrize(("routers", "causes"), [(5, []), (1, ["model-not-found"])])
def test_a_worker_of_another_model_is_a_replica_unless_igw_is_on(routers, causes, sim, from_router):
    own, stray = sim(model="fast"), sim(model="big")
    workers = [{"url": own.url, "model_id": "fast"}, {"url": stray.url, "model_id": "big"}]
    pages = {"/workers": {"workers": workers}, "/get_server_info": {"routers_count": routers}}
    outcome = from_router(own, pages)
    assert (outcome.causes, outcome.exit == 0) == (causes, not causes)


def test_from_the_routers_file_where_the_router_lists_none(sim, from_router):
    own, bad = sim(), sim("nan-exclamations")
    Path("r.yaml").write_text(rows(("fast", own.url, "sim"), ("fast", bad.url, "sim")))
    outcome = from_router(own, {}, section='config = "r.yaml"')
    assert verdicts(outcome) == {own.url: "pass", bad.url: "fail"}


@pytest.mark.parametrize("status", [401, 503])
def test_the_file_does_not_stand_in_for_a_list_that_is_withheld(sim, from_router, status):
    Path("r.yaml").write_text(rows(("fast", (own := sim()).url, "sim")))
    outcome = from_router(own, {"/model/info": status}, section='config = "r.yaml"')
    assert (outcome.exit, outcome.causes) == (3, ["replicas-not-found"])


@pytest.mark.parametrize("pages", [{}, {"/workers": {"workers": []}}])
def test_none_found_is_no_pass(sim, from_router, pages):
    outcome = from_router(sim(), pages)
    assert (outcome.exit, outcome.causes) == (3, ["replicas-not-found"])
    dry = from_router(sim(), pages, "--dry-run")
    assert (dry.exit, "replicas-not-found" in dry.err) == (2, True)


def test_siblings_in_the_routers_file_are_named_and_not_asked(sim, gate):
    own, sibling = sim(), sim("nan-exclamations")
    Path("r.yaml").write_text(rows(("fast", own.url, "sim"), ("fast", sibling.url, "sim")))
    router = f'route = "fast"\n[router]\nbase_url = "{own.url}"\nconfig = "r.yaml"'
    outcome = gate(own, "smoke", tier=router)
    assert (outcome.exit, sibling.requests) == (0, [])
    assert sibling.url in message(outcome, "replicas-unchecked")


def test_from_a_command_and_in_a_dry_run(sim, gate):
    own, other = sim(), sim()
    tier = printing(f"# pods\r\n{own.url}/\r\n\r\n{other.url.removeprefix('http://')[:-3]}")
    plan = gate(own, "smoke", "--dry-run", tier=tier).json["plan"]
    assert [line.split()[-1] for line in plan if "replica http" in line] == [own.url, other.url]
    assert own.requests == other.requests == []
    assert verdicts(gate(own, "smoke", tier=tier)) == {own.url: "pass", other.url: "pass"}


@pytest.mark.parametrize(
    ("text", "status", "said"),
    [
        ("", 0, "printed no URL"),
        ("forbidden", 1, "exited with 1: forbidden"),
        ("No resources found", 0, "no host:port"),
        ("http://me:hunter2@127.0.0.1:1", 0, "holds credentials"),
    ],
)
def test_a_command_that_gives_no_list(sim, gate, text, status, said):
    outcome = gate(sim(), "smoke", tier=printing(text, status))
    assert (outcome.exit, "hunter2" in outcome.out) == (3, False)
    assert said in message(outcome, "replicas-not-found")


def test_the_key_goes_only_to_hosts_that_the_tier_allows(sim, host, gate, monkeypatch):
    monkeypatch.setenv("KEY", "sk-of-this-test")
    seen = []

    def elsewhere(app):
        async def noting(scope, receive, send):
            seen.append(scope.get("headers"))
            await app(scope, receive, send)

        urls.append(host(noting, host="127.0.0.2"))
        return app

    urls = []
    sim(api_key="sk-of-this-test", through=elsewhere)
    own, tier = sim(), 'api_key_env = "KEY"\n' + printing(urls[0])
    for hosts in ("", 'replica_hosts = ["127.0.1.0/24"]'):
        outcome = gate(own, "smoke", tier=tier + hosts)
        assert (outcome.exit, outcome.causes, any(seen)) == (3, ["replica-not-allowed"], False)
    outcome = gate(own, "smoke", tier=tier + 'replica_hosts = ["127.0.0.0/24"]')
    assert verdicts(outcome) == {own.url: "pass", urls[0]: "pass"}


@pytest.mark.parametrize(
    ("name", "allowed"),
    [
        ("gpu-2.test", True),
        ("gpu-2.test.invalid", False),
        ("192.0.2.9", True),
        ("192.0.2.invalid", False),
    ],
)
def test_host_patterns(name, allowed):
    keys = Replication(replica_hosts=["GPU-*.test", "192.0.2.*"])
    assert keys.allows_host_of(f"http://{name}:8000/v1") is allowed


def test_from_dns_each_address_is_a_replica(sim, host, cli, monkeypatch):
    port = free_port()
    for address, faults in (("127.0.0.2", ()), ("127.0.0.3", ("nan-exclamations",))):
        sim(*faults, through=lambda app, at=address: (host(app, host=at, port=port), app)[1])
    records = [(socket.AF_INET, 0, 0, "", (f"127.0.0.{n}", port)) for n in (3, 2, 2)]

    async def resolve(name, *_, **__):
        assert name == "pods.test"
        return records

    monkeypatch.setattr("preflight.replicas.sources.anyio.getaddrinfo", resolve)
    write_config(f"http://pods.test:{port}", 'replicas_from = "dns"\nchecks = ["smoke"]')
    assert verdicts(cli("--json")) == {
        f"http://127.0.0.2:{port}/v1": "pass",
        f"http://127.0.0.3:{port}/v1": "fail",
    }
    records.clear()
    assert "has no address" in cli("--dry-run").err


def test_localhost_is_one_replica(sim, gate):
    url = sim().url.replace("127.0.0.1", "localhost")
    assert verdicts(gate(url, "smoke", tier='replicas_from = "dns"')) == {url: "pass"}
