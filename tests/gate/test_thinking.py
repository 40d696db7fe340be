import pytest

from preflight.grade.rules import scan
from preflight.wire.engines import ENGINES
from preflight.wire.reply import Reply
from tests.conftest import THINKER, write_config
from tests.evals.conftest import asking, rewriting_replies
from tests.proxies import intercepting


def test_by_default_no_switch_is_sent_and_all_answers_but_one_are_greedy(sim, gate):
    gate(serve := sim(), "smoke")
    assert not any("chat_template_kwargs" in request for request in serve.requests)
    assert [r["temperature"] for r in serve.requests[1:] if r["temperature"] != 0] == [0.8]


def test_a_thinking_model_is_never_sampled_greedily(sim, gate):
    assert gate(serve := sim(thinks=True), "smoke,tools").exit == 0
    assert {request["temperature"] for request in serve.requests} == {0.6}


def test_a_tier_sets_sampling_and_extra_fields(sim, gate):
    tier = """
    temperature = 0.3
    thinking_mode = "disabled"
    answer_tokens = 64
    extra_body = { top_k = 5, chat_template_kwargs = { style = "terse" } }
    """
    serve = sim(thinks=True)
    assert gate(serve, "smoke", tier=tier).exit == 0
    request = serve.requests[1]
    assert (request["temperature"], request["top_k"], request["max_tokens"]) == (0.3, 5, 64)
    switch = {"style": "terse", "enable_thinking": False, "thinking": False}
    assert request["chat_template_kwargs"] == switch


@pytest.mark.parametrize(
    ("engine", "enabled", "effort", "expected"),
    [
        ("vllm", None, "low", {"reasoning_effort": "low"}),
        ("llama.cpp", None, "low", {"chat_template_kwargs": {"reasoning_effort": "low"}}),
        (
            "sglang",
            True,
            None,
            {"chat_template_kwargs": {"enable_thinking": True, "thinking": True}},
        ),
        ("ollama", False, None, {"reasoning_effort": "none"}),
        ("ollama", True, None, {"reasoning_effort": "medium"}),
        ("ollama", None, None, {}),
    ],
)
def test_each_engine_gets_its_own_switch(engine, enabled, effort, expected):
    [chosen] = [each for each in ENGINES if each.name == engine]
    assert chosen.thinking_fields(enabled, effort) == expected


@pytest.mark.slow
def test_a_budget_spent_on_reasoning_is_asked_again_with_headroom(sim, gate):
    outcome = gate(sim(thinks=True), "smoke", tier="answer_tokens = 16\nreasoning_tokens = 24")
    endings = sorted(each["finish_reason"] for each in outcome.observations("smoke"))
    assert (outcome.exit, endings) == (0, ["length"] * 3 + ["stop"] * 5)


def test_reasoning_that_outruns_the_headroom_is_not_a_wrong_answer(sim, gate):
    outcome = gate(sim(thinks=True), "smoke", tier="answer_tokens = 16\nreasoning_tokens = 2")
    assert (outcome.exit, outcome.codes) == (3, {"budget-exhausted"})


def test_headroom_goes_on_top_of_the_window_as_far_as_the_limit_allows(sim, gate):
    outcome = gate(serve := sim(thinks=True, context=9000), "needle", "--needle-ctx", "8k")
    depth = outcome.result("needle")["metrics"]["proven_tokens"]
    assert depth >= 0.98 * (8192 - 256)
    assert 8900 < depth + serve.requests[-2]["max_tokens"] <= 9000


def test_thinking_that_was_turned_on_must_show(sim, gate):
    assert gate(sim(), "reasoning", "--thinking-mode", "enabled").causes == ["thinking-not-enabled"]


def test_json_that_the_budget_cut_is_asked_for_again_and_not_blamed_on_the_schema(sim, gate):
    outcome = gate(sim(), "json", tier="answer_tokens = 20")
    assert (outcome.exit, outcome.codes) == (0, set())
    assert [each["finish_reason"] for each in outcome.observations("json")].count("length") == 2


@pytest.mark.slow
@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_a_model_that_always_thinks_at_length_passes_every_check(api, sim, gate):
    outcome = gate(sim(**THINKER), "all", tier=f'api = "{api}"\nneedle_ctx = "4k"')
    assert (outcome.exit, outcome.codes) == (0, {"thinking-not-disabled"})


def test_a_cap_that_falls_inside_a_header_fails_no_healthy_serve(sim, gate):
    outcome = gate(sim("header-when-cut", always_thinks=True), "smoke")
    assert (outcome.exit, outcome.codes) == (0, set())
    assert any("<|start|>" in seen["reply_excerpt"] for seen in outcome.json["observations"])


@pytest.mark.parametrize(
    ("content", "finish_reason", "leaks"),
    [
        ("<|start|>assistant", "length", False),
        ("<|channel|>final", "length", False),
        ("<|channel|>commentary to=functions.f <|constrain|>json", "length", False),
        ("<|start|>assistant<|channel|>final", "stop", True),
        ("<|channel|>final<|message|>Hello", "length", True),
        ("Hello there<|im_end|>", "length", True),
        ("<|im_end|><|im_end|>", "length", True),
    ],
)
def test_only_a_header_that_the_cap_cut_is_excused(content, finish_reason, leaks):
    reply = Reply(asking("Hello."), content=content, reasoning="A greeting.")
    reply.finish_reason = finish_reason
    codes = {problem.code for problem in scan(reply, lambda _: False)}
    assert ("control-token-leak" in codes) == leaks


def test_a_refusal_to_stop_thinking_fails_only_a_tier_that_relies_on_the_switch(sim, gate):
    serve, tier = sim("messages-refuses-thinking-off"), 'api = "messages"'
    outcome = gate(serve, "reasoning,sampling", tier=tier)
    assert (outcome.exit, outcome.codes) == (0, set())
    assert outcome.json["supports"]["thinking=off"] == "refused"
    outcome = gate(serve, "reasoning", tier=f'{tier}\nthinking_mode = "disabled"')
    assert (outcome.exit, outcome.causes) == (1, ["http-error"])


def switch_turns_parser_off(request, reply):
    if request.get("chat_template_kwargs", {}).get("thinking") is False:
        for message in (choice["message"] for choice in reply["choices"]):
            message["content"] = message.pop("reasoning") + (message["content"] or "")


@pytest.mark.slow
def test_sampling_takes_no_thought_in_the_content_for_an_answer(sim, gate):
    through = rewriting_replies(switch_turns_parser_off)
    outcome = gate(sim(through=through, **THINKER), "sampling")
    assert (outcome.exit, outcome.codes) == (0, set())
    outcome = gate(sim("sampled-answers-garbled", through=through, **THINKER), "sampling")
    assert (outcome.exit, outcome.causes) == (1, ["sampling-garbles"])


def test_sampling_does_not_pass_on_thoughts_alone(sim, gate):
    outcome = gate(sim(**THINKER), "sampling", tier="answer_tokens = 16\nreasoning_tokens = 64")
    assert (outcome.exit, outcome.codes) == (3, {"budget-exhausted"})
    assert "frequency_penalty" not in outcome.json["supports"]


@pytest.mark.slow
def test_a_bench_grades_the_answer_after_a_long_thought(sim, cli, tolerates_lag):
    def codes(*faults, tier=""):
        write_config(sim(*faults, always_thinks=True, thought_tokens=1200).url, tier)
        return cli("bench", "--requests", 4, "--output-tokens", 8, "--json").codes

    healthy = codes()
    assert codes("special-token-leak") - healthy == {"control-token-leak"}
    assert codes(tier="reasoning_tokens = 100") - healthy == {"budget-exhausted"}


@pytest.mark.parametrize(
    ("lower", "checks", "code", "words"),
    [
        (lambda cap: cap or 70, "sampling", "default-cap-low", "with no cap set"),
        (lambda cap: min(cap or 150, 150), "json", "budget-exhausted", "cut after 150 of"),
    ],
)
def test_a_cap_of_the_serves_own_that_falls_in_the_thought(lower, checks, code, words, sim, gate):
    async def set_cap(scope, body):
        body["max_tokens"] = lower(body.get("max_tokens"))

    outcome = gate(sim(through=intercepting(set_cap), **THINKER), checks)
    assert outcome.codes == {code}
    assert words in outcome.findings[0]["message"]
