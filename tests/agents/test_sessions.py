"""The check `agent` finds each kind of fault by its general means, and spares a weak model."""

import itertools
import json
import shlex
import zlib
from pathlib import Path

import pytest
from starlette.responses import JSONResponse

from preflight.agents.profiles import TITLES
from preflight.sim import model
from preflight.sim.app import make_app
from preflight.sim.engine import SimEngine
from preflight.sim.faults import FAULTS, agents
from preflight.sim.settings import SimSettings
from tests.conftest import ROOT, write_config
from tests.proxies import intercepting, rewriting, without_routes

# fault: the client to name, the cause, and words of its message
FAILS = {
    "long-history-loops": ("opencode", "long-history-breaks", "replies go wrong from tool round"),
    "agent-prompt-exclamations": (
        "opencode",
        "client-shape-breaks",
        "a long system prompt, several tools and thinking",
    ),
    "messages-system-turn-refused": ("claude-code", "client-refused", "a `system` turn after"),
    "messages-thinking-replay-refused": ("claude-code", "thinking-replay-rejected", "turn 2"),
    "messages-first-line-changes": ("claude-code", "cache-broken-by-translation", "over chat"),
    "result-image-dropped": ("codex", "result-image-lost", "does not reach the model"),
    "responses-other-tools-refused": ("codex", "client-refused", "a tool of type"),
}
SHORT = "needle_ctx = 1024"


@pytest.fixture
def agent(gate):
    def run(serve, *clients, tier=SHORT, top=""):
        return gate(serve, "agent", *(f"--client={name}" for name in clients), tier=tier, top=top)

    return run


def cause_of(outcome):
    found = outcome.json["causes"][0]["finding"]
    return outcome.exit, found["code"], found["message"]


def editing(edit):
    """`edit(body, headers)` changes a model's request, or returns a status to refuse it with."""

    async def handle(scope, body):
        if scope["path"].startswith("/v1/") and scope["method"] == "POST":
            headers = {name.decode(): value.decode() for name, value in scope["headers"]}
            if isinstance(status := edit(body, headers | {"?": scope["query_string"]}), int):
                return JSONResponse({"error": {"message": "That is not valid."}}, status)
        return None

    return intercepting(handle)


def turns(body):
    return body.get("messages") or body["input"]


def test_every_fault_has_a_row_here():
    assert set(FAILS) == {n for n, f in FAULTS.items() if f.tamper.__module__ == agents.__name__}


def test_a_library_works_on_a_healthy_serve(sim, agent):
    outcome = agent(serve := sim(), "langchain")
    assert (outcome.exit, outcome.codes) == (0, set())
    result = outcome.result("agent")
    assert result["detail"].startswith("LangChain: works (16 tool rounds")
    assert result["metrics"]["LangChain"]["reuse"] == 1
    history = max((body.get("messages", []) for body in serve.requests), key=len)
    assert max(len(message.get("tool_calls", ())) for message in history) == 4
    assert all(part in json.dumps(history) for part in ("image_url", "Error: "))


def test_a_refusal_fails_a_named_client_and_is_only_listed_for_another(sim, agent):
    serve = sim("messages-system-turn-refused")
    exit, code, message = cause_of(agent(serve, "claude-code"))
    assert (exit, code) == (1, "client-refused")
    assert message.startswith("Claude Code: fails at turn 1, because the serve refuses a request")
    listed = agent(serve, tier='api = "messages"\nneedle_ctx = 6000')
    assert (listed.exit, listed.codes) == (0, set())
    assert listed.json["supports"]["client Claude Code"] == "refused"
    assert "A plain client: works" in listed.result("agent")["detail"]


@pytest.mark.slow
def test_the_guides_command_passes_every_client_of_a_model_that_thinks(sim, cli):
    guide = (ROOT / "docs" / "guides" / "coding-agents.md").read_text()
    line = next(line for line in guide.splitlines() if line.startswith("preflight --base-url"))
    words = shlex.split(line.replace("http://localhost:8000/v1", sim(always_thinks=True).url))[1:]
    more = [f"--client={name}" for name in TITLES]
    outcome = cli(*words, *more, "--checks=agent", "--needle-ctx=1k", "--seed=1", "--json")
    assert (outcome.exit, outcome.codes) == (0, set())
    assert outcome.result("agent")["detail"].count(": works (") == len(TITLES)


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAILS)
def test_a_fault_has_its_own_cause(fault, sim, agent):
    client, wanted, words = FAILS[fault]
    exit, code, message = cause_of(agent(sim(fault), client))
    assert (exit, code) == (1, wanted)
    assert words in message


def test_a_prompt_that_does_not_fit_is_blamed_on_the_window(sim, gate):
    outcome = gate(sim(context=4096), "agent", "--client", "opencode", tier=SHORT)
    assert outcome.causes == ["context-too-small"]
    assert "because its prompt does not fit" in outcome.result("agent")["detail"]


def test_a_refused_thought_is_named_by_the_default_gate_too(sim, gate):
    tier = f'{SHORT}\napi = "messages"\ntool_batch = 2\nshared_prefix_tokens = 0'
    outcome = gate(sim("messages-thinking-replay-refused"), "tools", tier=tier)
    assert outcome.causes == ["thinking-replay-rejected"]


REFUSED = {
    "the field `context_management`": ("claude-code", lambda b, _: "context_management" in b),
    "the field `thinking.display`": (
        "claude-code",
        lambda b, _: "display" in b.get("thinking", ""),
    ),
    "the header anthropic-beta": ("claude-code", lambda _, h: "anthropic-beta" in h),
    "?beta=true in the URL": ("claude-code", lambda _, h: h["?"]),
    "`is_error` in a message": ("claude-code", lambda b, _: "is_error" in json.dumps(b)),
    "`exclusiveMinimum` in a tool's schema": ("opencode", lambda b, _: "eMinim" in json.dumps(b)),
    "`max_tokens` of 32,000": ("opencode", lambda b, _: b["max_tokens"] > 16000),
    "the role `developer`": ("codex", lambda b, _: '"developer"' in json.dumps(b)),
    "a long history": ("langchain", lambda b, _: len(turns(b)) > 24),
    "an image": ("langchain", lambda b, _: "tools" in b and "image_url" in json.dumps(b)),
}


@pytest.mark.slow
@pytest.mark.parametrize("part", REFUSED)
def test_a_refusal_is_shrunk_to_its_part(part, sim, agent):
    client, is_refused = REFUSED[part]
    serve = sim(through=editing(lambda *request: 400 if is_refused(*request) else None))
    exit, code, message = cause_of(agent(serve, client))
    assert (exit, code) == (1, "client-refused")
    assert f"a request with {part}" in message


@pytest.mark.slow
def test_a_model_without_images_or_parallel_calls_works(sim, agent, monkeypatch):
    def one_call(exchange):
        answer(exchange)
        del exchange.calls[1:]

    def edit(body, _):
        is_parallel = any(len(message.get("tool_calls", ())) > 1 for message in turns(body))
        return 500 if "image_url" in json.dumps(body) else 400 if is_parallel else None

    answer = model.answer
    monkeypatch.setattr(model, "answer", one_call)
    outcome = agent(sim(through=editing(edit)), "langchain")
    assert (outcome.exit, outcome.codes) == (0, set())
    assert "without images; without parallel calls" in outcome.result("agent")["detail"]


def trim(body, _):
    del turns(body)[2:-30]


def blank_a_result(body, _):
    for item in [item for item in turns(body) if "output" in item][9:10]:
        item["output"] = ""


def swap_results(body, _):
    results = [message for message in turns(body) if message["role"] == "tool"][1:3]
    for message, content in zip(results, [m["content"] for m in results][::-1], strict=True):
        message["content"] = content


def drop_late_system(body, _):
    body["messages"] = [message for message in turns(body) if message["role"] != "system"]


def drop_answers(body, _):
    body["messages"] = [m for m in turns(body) if m["role"] != "assistant" or "tool_calls" in m]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "client", "wanted"),
    [
        (trim, "langchain", "history-dropped"),
        (drop_answers, "pydantic-ai", "history-dropped"),
        (blank_a_result, "openai-agents", "tool-result-dropped"),
        (swap_results, "langchain", "history-reordered"),
        (drop_late_system, "claude-code", "prompt-part-lost"),
    ],
)
def test_a_dropped_or_moved_turn_is_proven(edit, client, wanted, sim, agent):
    assert cause_of(agent(sim(through=editing(edit)), client))[:2] == (1, wanted)


@pytest.mark.slow
@pytest.mark.parametrize("route", ["/tokenize", "none"])
def test_a_weak_model_only_warns_and_hides_no_dropped_turn(route, sim, agent, monkeypatch):
    def weak(exchange):
        answer(exchange)
        luck = zlib.crc32(exchange.turns[-1].text.encode()) % 3
        if len(exchange.turns) > 14 or "List every" in exchange.turns[-1].text:
            exchange.content = ["", "and so on " * 99, "I do not know."][luck]
            exchange.calls, exchange.finish = [], "stop"

    answer = model.answer
    monkeypatch.setattr(model, "answer", weak)
    outcome = agent(sim(through=without_routes(route)), "langchain")
    assert (outcome.exit, outcome.codes) == (0, {"answers-unsteady"})
    trimming = sim(through=lambda app: without_routes(route)(editing(trim)(app)))
    assert cause_of(agent(trimming, "langchain"))[:2] == (1, "history-dropped")


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["forgets", "refuses"])
def test_a_chain_of_stored_responses_that_loses_its_start_fails(loss, sim, agent):
    links = []

    def edit(body, _):
        if "previous_response_id" in body:
            links.append(body["previous_response_id"])
            if len(links) == 6:
                body["previous_response_id"] = None if loss == "forgets" else "resp_gone"

    outcome = agent(sim(through=editing(edit)), tier='api = "responses"\nneedle_ctx = 6000')
    assert cause_of(outcome)[:2] == (1, "previous-response-lost")


@pytest.mark.slow
def test_a_template_that_moves_the_system_text_is_quoted(sim, agent):
    serve = sim()
    read = serve.engine.read

    def moving(body, *more):
        return read(
            body | {"messages": [*turns(body)[1:-1], turns(body)[0], turns(body)[-1]]}, *more
        )

    serve.engine.read = lambda body, *more: (moving if body.get("tools") else read)(body, *more)
    outcome = agent(serve, "opencode", tier='needle_ctx = "16k"')
    [found] = outcome.findings
    assert found["code"] == "cache-broken-by-template"
    assert "the prompts first differ at character" in found["message"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "codes", "reuse"),
    [("cache-silently-off", {"cache-not-reused"}, 0), ("cached-tokens-absent", set(), 1)],
)
def test_the_counters_tell_a_cache_that_is_off_from_one_unreported(fault, codes, reuse, sim, agent):
    outcome = agent(sim(fault), "langchain")
    assert (outcome.exit, outcome.codes) == (0, codes)
    assert outcome.result("agent")["metrics"]["LangChain"]["reuse"] == reuse


@pytest.mark.slow
@pytest.mark.parametrize(("replicas", "causes"), [(1, []), (2, ["cache-broken-by-router"])])
def test_a_router_without_affinity_is_named(replicas, causes, sim, host, cli):
    serve = sim()
    others = [SimEngine(SimSettings()) for _ in range(replicas - 1)]
    apps = itertools.cycle(map(make_app, [serve.engine, *others]))

    async def round_robin(scope, receive, send):
        await next(apps)(scope, receive, send)

    tier = f'{SHORT}\nroute = "sim"\nchecks = ["agent"]\nclients = ["langchain"]'
    write_config(serve.url, tier, f'[router]\nbase_url = "{host(round_robin)}"')
    outcome = cli("--json", "--seed=1")
    assert outcome.causes == causes
    shares = outcome.result("agent")["metrics"]["LangChain"]
    assert (shares["reuse"], shares["reuse_through_router"] == 1) == (1, not causes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "causes"),
    [("x-anthropic-billing-header: cch={};", []), ("It is {} now.", ["cache-broken-by-client"])],
)
def test_a_clients_changing_line_fails_unless_the_serve_removes_it(line, causes, sim, agent):
    rows, messages = [], [{"role": "user", "content": "Go."}]
    for turn in range(3):
        system = [{"type": "text", "text": text} for text in (line.format(turn), "Rules. " * 2000)]
        rows.append(json.dumps({"system": system, "messages": messages, "max_tokens": 99}))
        messages += [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": "On."}]
    Path("app.jsonl").write_text("\n".join(rows))
    assert agent(sim(), "app.jsonl").causes == causes


def test_a_silent_cut_below_the_advertised_window_fails(sim, agent):
    outcome = agent(sim("ctx-silent-truncation"), "langchain", tier='needle_ctx = "8k"')
    assert cause_of(outcome)[:2] == (1, "context-truncated")


def drop_results(body, _):
    for message in turns(body):
        message |= {"content": ""} if message["role"] == "tool" else {}


@pytest.mark.slow
def test_results_that_are_always_dropped_are_not_blamed_on_the_window(sim, agent):
    serve = sim(context=8192, through=editing(drop_results))
    outcome = agent(serve, "langchain", tier='needle_ctx = "8k"')
    assert cause_of(outcome)[:2] == (1, "tool-result-dropped")


def test_an_image_that_is_passed_on_as_text_fails_and_an_uncounted_one_does_not(sim, agent):
    def as_text(body, _):
        for message in turns(body):
            if message["role"] == "tool" and isinstance(message["content"], list):
                message["content"] = json.dumps(message["content"])

    assert agent(sim("image-tokens-uncounted"), "langchain").codes == set()
    exit, code, message = cause_of(agent(sim(through=editing(as_text)), "langchain"))
    assert (exit, code) == (1, "result-image-lost")
    assert "reaches the model as text" in message


def drop_tools(body, _):
    body.pop("tools", None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("router", "words"),
    [
        (editing(drop_results), "a tool result of turn 2 no longer reaches the model"),
        (editing(drop_tools), "a call was due"),
        (rewriting('"name": ?"read_page"', '"name": ""'), "a call has no name"),
    ],
)
def test_what_only_the_router_loses_is_blamed_on_it(router, words, sim, host, cli):
    serve = sim()
    tier = f'{SHORT}\nroute = "sim"\nchecks = ["agent"]\nclients = ["langchain"]'
    write_config(serve.url, tier, f'[router]\nbase_url = "{host(router(make_app(serve.engine)))}"')
    exit, code, message = cause_of(cli("--json", "--seed=1"))
    assert (exit, code) == (1, "client-broken-by-router")
    assert words in message


@pytest.mark.slow
def test_a_refused_side_request_warns_and_names_its_part(sim, agent):
    serve = sim(through=editing(lambda body, _: 400 if "_20250305" in json.dumps(body) else None))
    outcome = agent(serve, "claude-code")
    assert (outcome.exit, outcome.codes) == (0, {"client-refused"})
    assert "a tool of type `web_search_20250305`" in outcome.findings[0]["message"]


def capture(**body):
    Path("app.jsonl").write_text(
        json.dumps({"messages": [{"role": "user", "content": "Go."}]} | body)
    )
    return "app.jsonl"


def test_a_captures_response_format_must_be_obeyed(sim, agent):
    client = capture(response_format={"type": "json_object"}, stop=["\n"])
    assert agent(sim(), client).codes == set()
    assert cause_of(agent(sim("json-object-ignored"), client))[:2] == (1, "schema-ignored")


@pytest.mark.slow
def test_a_captures_block_that_adds_a_tool_is_sent(sim, agent):
    block = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "zebra"}}
    client = capture(
        messages=[{"role": "user", "content": "Go."}, {"role": "system", "content": [block]}],
        tools=[{"name": "zebra", "input_schema": {"type": "object"}}],
    )
    assert agent(healthy := sim(), client).codes == set()
    assert "zebra" not in json.dumps(healthy.requests)
    serve = sim(through=editing(lambda body, _: 400 if block["type"] in str(body) else None))
    exit, code, message = cause_of(agent(serve, client))
    assert (exit, code) == (1, "client-refused")
    assert "a request with a block of type `tool_addition`" in message
