"""A replay repeats, grades and shrinks a request of the user's own."""

import json
from itertools import count
from pathlib import Path

import pytest
from starlette.responses import Response

from preflight.sim.app import make_app
from preflight.sim.engine import SimEngine
from preflight.sim.settings import SimSettings
from tests.audit.logs import TOOL, asking, calling, litellm, write_log
from tests.conftest import write_config

SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}}
OTHER = {"type": "function", "function": {"name": "cancel_order", "parameters": SCHEMA}}
BODY = asking("Find the parcel with id 4100.", tools=[OTHER, TOOL], stream=True, top_k=5)


def write_body(body):
    Path("request.json").write_text(json.dumps(body, indent=2))
    return "request.json"


def router(*faults):
    """Return an app that routes to its simulators in turn, and names the one that answered."""
    apps = [make_app(SimEngine(SimSettings(faults=(f,) if f else ()))) for f in faults]
    turns = count()

    async def app(scope, receive, send):
        index = next(turns) % len(apps) if scope.get("method") == "POST" else 0

        async def naming(message):
            if message["type"] == "http.response.start":
                named = (b"x-litellm-model-api-base", f"http://gpu-{index}:8000/v1".encode())
                message["headers"] = [*message["headers"], named]
            await send(message)

        await apps[index](scope, receive, naming)

    return app


def test_a_body_is_repeated_shrunk_and_reported(sim, cli):
    file, healthy = write_body(BODY | {"user": "zelda", "api_key": "sk-1234"}), sim()
    passed = cli("replay", file, "--base-url", healthy.url, "--repeats", 4)
    assert (passed.exit, "No fault in 4 tries" in passed.out) == (0, True)
    assert healthy.requests[-1] == BODY | {"model": "sim"}
    assert "not sent: user, api_key" in passed.err

    broken = sim("tool-leak-stream-only")
    outcome = cli("replay", file, "--base-url", broken.url, "--bug-report", "bug.md", "--json")
    [failure] = outcome.json["failures"]
    assert (outcome.exit, failure["finding"]["code"]) == (1, "tool-markup-leak")
    assert "when streamed" in failure["shrunk"]["conditions"]
    report = Path("bug.md").read_text()
    assert ("find_parcel" in report, "cancel_order" in report) == (True, False)
    assert "4100" not in cli("report", "evidence/adhoc/replay.json").out


@pytest.mark.slow
def test_a_row_is_replayed_through_a_router_which_names_the_backend(host, cli):
    log = write_log([litellm(0), litellm(1, calling("{"), BODY)])
    row = cli("audit", log, "--json").json["faults"][0]["row"]
    outcome = cli("replay", row, "--base-url", host(router(None, "tool-markup-leak")), "--json")
    [failure] = outcome.json["failures"]
    assert (outcome.exit, failure["tries"]) == (1, 20)
    assert failure["backends"] == {"http://gpu-1:8000/v1": 10}
    # The backend that had the fault gets none of these.
    elsewhere = cli("replay", row, "--base-url", host(router(None)), "--repeats", 5, "--json")
    assert (elsewhere.exit, elsewhere.codes) == (3, {"replay-undecided"})


@pytest.mark.slow
def test_a_request_goes_to_the_replicas_of_its_tier(sim, cli):
    healthy, broken = sim(), sim("tool-markup-leak")
    write_config(healthy.url, f'replicas = ["{broken.url}"]')
    row = write_log([litellm(0, calling("{"), BODY, api_base=broken.url)]) + ":1"
    outcome = cli("replay", row, "--tier", "fast", "--json")
    assert (outcome.exit, outcome.json["base_url"], healthy.requests) == (1, broken.url, [])
    named = cli("replay", row, "--tier", "fast", "--base-url", healthy.url, "--repeats", 1)
    assert (named.exit, f"came from another address, {broken.url}" in named.out) == (0, True)

    flags = write_body(BODY), "--tier", "fast", "--repeats", 6, "--json"
    outcome = cli("replay", *flags)
    assert (outcome.exit, outcome.json["backends"]) == (1, {healthy.url: 3, broken.url: 3})
    assert outcome.json["failures"][0]["tried_on"]["base_url"] == broken.url
    write_config(healthy.url, f'replicas = ["{sim().url}"]')
    outcome = cli("replay", *flags)
    assert (outcome.exit, outcome.json["tries"]) == (0, 6)
    write_config(
        healthy.url, f'replicas = ["{sim(through=lambda _: Response(status_code=401)).url}"]'
    )
    assert cli("replay", *flags, "--bug-report", "bug.md").exit == 3
    assert Path("bug.md").read_text() == "Nothing was proven: auth-rejected.\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "flags"),
    [
        (asking(system="Be brief.", max_tokens=50), []),
        (asking(max_tokens=50), ["--api", "messages"]),
        ({"input": "Hello."}, ["--api", "responses"]),
    ],
)
def test_a_body_goes_to_its_own_api(body, flags, sim, cli):
    def replay(*faults):
        serve = sim(*faults).url
        return cli(
            "replay", write_body(body), "--base-url", serve, "--repeats", 2, "--json", *flags
        )

    assert replay().exit == 0
    [failure] = replay("special-token-leak").json["failures"]
    assert failure["finding"]["code"] == "control-token-leak"
    assert failure["example"]["path"] == ("/responses" if "input" in body else "/messages")


@pytest.mark.parametrize(
    ("rows", "name", "error"),
    [
        ([BODY, BODY], "log.jsonl", "name one, as in log.jsonl:2"),
        ([BODY], "log.jsonl:7", "no row"),
        ([], "log.jsonl", "not valid JSON"),
        ([{"level": "info"}], "log.jsonl", "not a request of any API"),
        ([{"input": "a"}], "log.jsonl", "--api"),
        ([litellm(0, None, asking("redacted-by-litellm"))], "log.jsonl:1", "redacted"),
    ],
)
def test_what_is_no_whole_request_is_refused(rows, name, error, cli):
    write_log(rows)
    outcome = cli(
        "replay", name, "--base-url", "http://127.0.0.1:1/v1", "--dry-run", "--repeats", 1
    )
    assert (outcome.exit, error in outcome.err) == (2, True)
