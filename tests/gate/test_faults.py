"""Every simulated fault gives its own finding, and no harmless difference fails."""

from dataclasses import replace

import pytest

from preflight.sim import model
from preflight.sim.faults import FAULTS, agents, churn, images, retrieval
from tests.conftest import THINKER

OFF = 'thinking_mode = "disabled"'

# fault: the checks to run, the root cause, and optionally simulator and tier settings
FAILS = {
    "no-tool-parser": ("tools", "tool-parser-missing"),
    "tools-dropped": ("tools", "tools-not-in-prompt"),
    "tool-markup-leak": ("tools", "tool-markup-leak"),
    "tool-leak-stream-only": ("tools", "tool-markup-leak"),
    "tool-args-cut": ("streaming-tools", "tool-arguments-invalid"),
    "tool-call-vanishes": ("streaming-tools", "tool-call-lost"),
    "tool-args-duplicated": ("streaming-tools", "tool-call-incomplete"),
    "tool-args-double-encoded": ("tool-values", "tool-value-retyped"),
    "tool-value-coerced": ("tool-values", "tool-value-changed"),
    "tool-args-not-string": ("tools", "tool-arguments-not-string"),
    "tool-zero-args": ("tool-values", "empty-reply"),
    "tool-delta-fields-missing": ("tool-choice", "tool-call-incomplete"),
    "tool-index-from-one": ("tools", "tool-call-incomplete"),
    "tool-parallel-merged": ("streaming-tools", "tool-calls-merged"),
    "tool-finish-stop": ("tools", "tool-finish-wrong"),
    "tool-choice-ignored": ("tool-choice", "tool-choice-ignored"),
    "tool-name-polluted": ("tool-result", "tool-name-unknown"),
    "tool-own-id-rejected": ("tool-result", "tool-replay-rejected"),
    "tool-result-dropped": ("tool-result", "tool-result-dropped"),
    "think-in-content": ("smoke", "think-tag-leak"),
    "think-untagged": ("reasoning", "reasoning-in-content"),
    "think-leak-stream-only": ("smoke", "think-tag-leak"),
    "answer-in-reasoning": ("reasoning", "answer-in-reasoning"),
    "thinking-switch-ignored": ("smoke", "thinking-not-disabled", {}, OFF),
    "tool-call-lost-in-reasoning": ("tools", "tool-call-in-reasoning"),
    "schema-ignored": ("json", "schema-ignored"),
    "schema-endless-whitespace": ("json", "endless-whitespace"),
    "schema-vs-thinking": ("reasoning", "schema-violated"),
    "ctx-silent-truncation": ("needle", "context-truncated"),
    "ctx-split-across-slots": ("needle", "context-too-small"),
    "ctx-sliding-window": ("needle", "context-degrades"),
    "ctx-rope-missing": ("needle", "context-degrades"),
    "ctx-multi-pass-prefill": ("needle", "context-degrades"),
    "cache-hit-garbage": ("cache", "cache-corrupts"),
    "cross-request-leak": ("tools", "cross-request-leak"),
    "batch-only-garbage": ("isolation", "batch-corrupts", {"ttft_ms": 150}),
    "streams-crossed": ("isolation", "streams-crossed"),
    "system-dropped-with-tools": ("roles", "system-dropped"),
    "history-dropped": ("roles", "history-dropped"),
    "template-missing": ("smoke,json,needle,tools", "template-broken"),
    "error-inside-200": ("overflow", "error-inside-200"),
    "nan-exclamations": ("smoke", "repetition"),
    "word-salad": ("smoke", "gibberish"),
    "spec-token-stutter": ("copy", "token-stutter"),
    "stray-foreign-tokens": ("copy", "copy-corrupted"),
    "eos-not-stopping": ("smoke", "no-stop"),
    "special-token-leak": ("smoke", "control-token-leak"),
    "utf8-split": ("copy", "replacement-character"),
    "bpe-markers-leak": ("smoke", "tokenizer-marks"),
    "usage-wrong": ("limits", "usage-wrong"),
    "max-tokens-ignored": ("limits", "max-tokens-ignored"),
    "length-reported-as-stop": ("limits", "finish-reason-wrong"),
    "spec-stop-missed": ("limits", "stop-ignored"),
    "stop-prefix-leak": ("limits", "stop-prefix-leak"),
    "echoes-the-key": ("smoke", "wrong-answer"),
    "role-missing": ("smoke", "role-missing"),
    "done-missing": ("smoke", "done-missing"),
    "stream-cut": ("smoke", "stream-cut"),
    "proxy-buffering": ("stream", "stream-buffered", {"itl_ms": 2}),
    "abort-holds-slot": ("stream", "abandoned-work-blocks", {"itl_ms": 0.8, "slots": 1}),
    "engine-dead-health-ok": ("tools", "serve-died", {}, "timeout = 6\nshared_prefix_tokens = 0"),
    "hangs": ("smoke", "timeout", {}, "timeout = 0.5"),
    "trickles": ("smoke", "timeout", {}, "timeout = 0.5"),
    "resets": ("smoke", "connection-lost"),
    "sends-html": ("smoke", "reply-malformed"),
    "never-ends": ("smoke", "reply-endless"),
    "text-after-call-lost": ("forms", "output-lost"),
    "history-calls-dropped": ("forms", "history-dropped"),
    "hyphen-name-leaks": ("forms", "tool-markup-leak"),
    "json-object-ignored": ("forms", "schema-ignored"),
    "logprobs-dropped": ("forms", "logprobs-missing"),
    "always-greedy": ("sampling", "sampling-ignored"),
    "sampled-answers-garbled": ("sampling", "sampling-garbles"),
    "stuck-after-prompt": ("copy,sdk", "serve-stuck"),
    "combining-marks-lost": ("forms", "schema-violated"),
    "second-call-dropped": ("forms", "tool-call-lost"),
    "call-leaks-without-thinking": ("forms", "tool-markup-leak"),
    "schema-loops-with-thinking": ("json", "repetition"),
    "cached-prompt-empty": ("cache", "stream-malformed"),
    "forced-call-tag-residue": ("tools", "tool-call-wrong"),
    "tool-result-mojibake": ("forms", "form-changes-answer"),
}
# Stock engines do these, or nothing that the tier declares is broken by them.
WARNS = {
    "tool-cut-looks-complete": ("limits", "tool-cut-hidden"),
    "schema-suppresses-tools": ("tool-choice", "schema-suppresses-tools"),
    "stop-fires-in-reasoning": ("reasoning,limits", "stop-in-reasoning"),
    "penalty-ignored": ("sampling", "setting-ignored"),
    "top-k-ignored": ("sampling", "setting-ignored"),
    "cache-silently-off": ("cache", "cache-cold"),
    "reasoning-content-dropped": ("forms", "reasoning-dropped"),
    "second-system-dropped": ("forms", "dropped-by-design"),
    "value-cut-at-delimiter": ("forms", "delimiter-breaks-call"),
}
# A much quicker second reply counts as a cache hit, so jitter must be small beside this.
TTFT_MS = {"cache-silently-off": 200}
# The others have tests of their own, by API or by module.
ELSEWHERE = [module.__name__ for module in (agents, churn, images, retrieval)]
OURS = {
    name: fault
    for name, fault in FAULTS.items()
    if not fault.api and fault.tamper.__module__ not in ELSEWHERE
}
HARMLESS = [name for name, fault in OURS.items() if fault.harmless]


def test_every_fault_has_a_row_here():
    assert {*FAILS, *WARNS, *HARMLESS} == set(OURS)


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAILS)
def test_a_fault_fails_with_its_own_cause_first(fault, sim, gate):
    checks, code, settings, tier = (*FAILS[fault], *({}, "")[len(FAILS[fault]) - 2 :])
    outcome = gate(sim(fault, **settings), checks, tier=tier)
    assert outcome.causes[:1] == [code]
    assert outcome.exit == 1


@pytest.mark.slow
@pytest.mark.parametrize("fault", WARNS)
def test_stock_behaviour_warns_and_passes(fault, sim, gate):
    checks, code = WARNS[fault]
    outcome = gate(sim(fault, ttft_ms=TTFT_MS.get(fault, 0)), checks)
    assert (outcome.exit, outcome.codes) == (0, {code})


# These strike only while thinking is off.
NEED_A_SWITCH = {"answer-in-reasoning", "schema-vs-thinking", "call-leaks-without-thinking"}
# On the wire, a reply whose only call was dropped is a thought with nothing after it.
AFTER_A_THOUGHT = {"tool-zero-args": "answer-in-reasoning"}


@pytest.mark.slow
@pytest.mark.parametrize("fault", [name for name in FAILS if name not in NEED_A_SWITCH])
def test_a_long_thought_hides_no_fault(fault, sim, gate):
    checks, code, settings, tier = (*FAILS[fault], *({}, "")[len(FAILS[fault]) - 2 :])
    outcome = gate(sim(fault, **THINKER, **settings), checks, tier=tier)
    assert (outcome.exit, outcome.causes[:1]) == (1, [AFTER_A_THOUGHT.get(fault, code)])


@pytest.mark.slow
@pytest.mark.parametrize("fault", WARNS)
def test_a_long_thought_hides_no_warning(fault, sim, gate):
    checks, code = WARNS[fault]
    outcome = gate(sim(fault, ttft_ms=TTFT_MS.get(fault, 0), **THINKER), checks)
    assert (outcome.exit, outcome.codes - {"thinking-not-disabled"}) == (0, {code})


@pytest.mark.slow
@pytest.mark.parametrize("difference", HARMLESS)
def test_a_harmless_difference_passes_every_check(difference, sim, gate):
    outcome = gate(sim(difference, context=9000), "all", "--needle-ctx", "8k")
    assert (outcome.exit, outcome.codes) == (0, set())


@pytest.mark.slow
@pytest.mark.parametrize("thinks", [False, True])
def test_a_healthy_serve_passes_every_check(thinks, sim, gate):
    outcome = gate(sim(thinks=thinks, context=40_000), "all")
    assert (outcome.exit, outcome.codes) == (0, set())
    skipped = {each["name"] for each in outcome.json["results"] if each["status"] == "skipped"}
    assert skipped - {"reasoning"} == {"cases", "drift", "latency", "route", "template"}
    assert ("reasoning" in skipped) != thinks
    assert len(outcome.json["observations"]) <= 600


@pytest.mark.slow
def test_a_cold_prefill_under_way_is_not_taken_for_abandoned_work(sim, gate, monkeypatch):
    """Slots of llama.cpp that lack the prompt finish their batch before they let go."""
    monkeypatch.setattr("preflight_checks.stream._GRACE_S", 0.1)
    serve = sim(itl_ms=4)
    answer, ttfts_ms = serve.engine.answer, iter([0, 0, 0, 1000])  # The last follows the abandoned.

    def paced(exchange):
        if exchange.cap == 1:
            serve.engine.settings = replace(serve.settings, ttft_ms=next(ttfts_ms))
        answer(exchange)

    serve.engine.answer = paced
    outcome = gate(serve, "stream")
    assert outcome.result("stream")["metrics"]["after_abandoning_ms"] >= 1000
    assert outcome.codes == set()


@pytest.mark.slow
def test_a_slow_first_token_is_not_taken_for_buffering(sim, gate):
    assert gate(sim(ttft_ms=300), "stream").codes == set()


@pytest.mark.slow
def test_one_cause_is_reported_once_however_many_checks_it_breaks(sim, gate):
    outcome = gate(sim("tool-markup-leak"), "tools,streaming-tools,tool-values,tool-result,smoke")
    [cause] = outcome.json["causes"]
    assert cause["finding"]["code"] == "tool-markup-leak"
    assert set(cause["checks"]) == {"tools", "streaming-tools", "tool-values", "tool-result"}
    assert cause["symptoms"] == ["tool-not-called"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("check", "untold"), [("long-tools", "depth-unproven"), ("forms", "parts-uncounted")]
)
def test_a_count_without_the_cached_tokens_is_not_blamed_on_the_prompt(check, untold, sim, gate):
    outcome = gate(sim("usage-wrong"), check)
    assert (outcome.exit, outcome.causes) == (1, ["usage-wrong", untold])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "checks"),
    [
        ("system-dropped-with-tools", "tools"),
        ("tools-dropped", "forms"),
        ("eos-not-stopping", "copy"),
    ],
)
def test_another_check_names_the_same_cause_first(fault, checks, sim, gate):
    assert gate(sim(fault), checks).causes[0] == FAILS[fault][1]


def test_a_key_that_the_model_adds_is_not_laid_at_the_parser(sim, gate, monkeypatch):
    dictated = model._arguments

    def with_more(tool, said):
        return [each and each | {"book": 1} for each in dictated(tool, said)]

    monkeypatch.setattr(model, "_arguments", with_more)
    outcome = gate(sim(), "tool-values")
    assert (outcome.exit, outcome.causes) == (3, ["model-limit"])


def test_each_tool_choice_that_is_ignored_is_named(sim, gate):
    result = gate(sim("tool-choice-ignored"), "tool-choice").result("tool-choice")
    assert result["detail"] == "not held: required, named, none"
    assert [each["code"] for each in result["findings"]] == ["tool-choice-ignored"] * 3
