"""A capture becomes a profile that has its shape, and none of its text."""

import json
from pathlib import Path

import pytest

from preflight.agents.derive import derive_profile
from preflight.agents.profiles import as_stored
from preflight.wire.protocols import PROTOCOLS
from preflight.wire.request import Request, ToolCall, Turn
from tests.conftest import write_config

SCHEMA = {
    "type": "object",
    "title": "Zebra",
    "properties": {
        "zebra_id": {"type": "string", "pattern": r"^zebra-\d+$", "maxLength": 77},
        "type": {"enum": ["zebra"], "default": "zebra", "description": "A zebra."},
        "herd": {"$ref": "#/$defs/Zebras"},
    },
    "required": ["zebra_id"],
    "$defs": {"Zebras": {"type": "array", "examples": [[{"zebra": "zebra"}]]}},
}
CALL = ToolCall("zebra1", "function", "feed_zebra", '{"zebra_id": "zebra-1"}')
TURNS = [
    Turn("system", "Mind the zebra."),
    Turn("user", "Feed the zebra."),
    Turn("assistant", "A zebra!", [CALL], reasoning="The zebra is hungry."),
    Turn("tool", "The zebra ate.", call_id=CALL.id),
]
FUNCTION = {"name": CALL.name, "description": "Feed a zebra.", "parameters": SCHEMA}
FIELDS = {
    "model": "zebra",
    "tools": [{"type": "function", "function": FUNCTION}],
    "user": "zebra",
    "metadata": {"team": "zebra"},
    "stop": ["zebra"],
    "api_key": "zebra",
    "vendor_switch": "eager",
}
HEADERS = {"Authorization": "Bearer zebra", "Cookie": "zebra", "X-Team": "zebra", "Host": "zebra"}


def capture(api, path=Path("app.jsonl")):
    body = PROTOCOLS[api].body(Request(FIELDS).with_turns(TURNS))
    url = f"http://zebra/v1{PROTOCOLS[api].path}?key=zebra&beta=true"
    path.write_text(json.dumps({"url": url, "headers": HEADERS, "body": body}))
    return path


@pytest.mark.parametrize("api", ["chat", "messages", "responses"])
def test_a_profile_keeps_shapes_and_no_text(api):
    profile = derive_profile(capture(api), "app")
    text = as_stored(profile)
    assert "zebra" not in text.lower()
    assert (profile.api, profile.query, list(profile.headers)) == (api, "beta=true", ["x-team"])
    assert profile.fields["vendor_switch"] == "eager"
    [tool] = profile.tools
    schema = tool.get("input_schema") or tool.get("function", tool)["parameters"]
    first, keyword, herd = schema["properties"]
    assert (schema["required"], keyword) == ([first], "type")
    assert schema["properties"][first]["maxLength"] == 77
    assert schema["properties"][herd]["$ref"] == f"#/$defs/{next(iter(schema['$defs']))}"
    assert "thought" in json.dumps(profile.turns["calls_with_words"])


@pytest.mark.parametrize(
    "api",
    ["chat", *(pytest.param(api, marks=pytest.mark.slow) for api in ("messages", "responses"))],
)
def test_a_capture_beside_the_config_adds_the_check(api, sim, cli):
    Path("site").mkdir()
    capture(api, Path("site/app.jsonl"))
    serve = sim(thinks=True)
    write_config(serve.url, 'checks = ["smoke"]\nneedle_ctx = 1024\nclients = ["app.jsonl"]')
    Path("preflight.toml").rename("site/preflight.toml")
    outcome = cli("--config=site/preflight.toml", "--seed=1", "--json")
    assert (outcome.exit, outcome.codes) == (0, set())
    assert outcome.result("agent")["detail"].startswith("app.jsonl: works")
    assert any(body.get("vendor_switch") == "eager" for body in serve.requests)
    assert "zebra" not in json.dumps(serve.requests) + outcome.out


@pytest.mark.parametrize(
    ("client", "text", "error"),
    [
        ("codx", None, "did you mean"),
        ("absent.jsonl", None, "is not a file"),
        ("app.jsonl", "", "it is empty"),
        ("app.jsonl", '{"input": "a"}\n', "has no request to make a profile of: line 1"),
        ("app.jsonl", '{"messages": [', "expected one whole JSON object"),
    ],
)
def test_a_bad_client_is_refused_before_anything_is_sent(client, text, error, sim, cli):
    if text is not None:
        Path(client).write_text(text)
    outcome = cli("--base-url", (serve := sim()).url, "--client", client)
    assert (outcome.exit, serve.requests) == (2, [])
    assert error in outcome.err
