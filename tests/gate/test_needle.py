import base64
import random
import re
from itertools import count
from pathlib import Path

import pytest

from preflight.prompts.plant import Filler
from tests.proxies import NO_COUNTS, NO_TOKENIZE, intercepting, rewriting


def longest_prompt(serve):
    return max((r["messages"][-1]["content"] for r in serve.requests), key=len)


@pytest.mark.parametrize("window", [1024, 2048, 32768, 200_000])
@pytest.mark.parametrize(
    ("through", "method"), [(lambda app: app, "tokenize"), (NO_TOKENIZE, "usage")]
)
def test_the_prompt_fills_the_window_and_never_passes_it(window, through, method, sim, gate):
    outcome = gate(sim(context=window, through=through), "needle", "--needle-ctx", window)
    metrics = outcome.result("needle")["metrics"]
    assert (outcome.exit, metrics["counted_by"]) == (0, method)
    assert 0.98 * (window - 256) <= metrics["proven_tokens"] <= window - 256
    assert outcome.observations("needle")[-1]["usage"]["prompt_tokens"] == metrics["proven_tokens"]


def test_needles_lie_at_the_start_the_middle_and_the_end(sim, gate):
    gate(serve := sim(), "needle")
    prompt = longest_prompt(serve)
    depths = [index / len(prompt) for index, char in enumerate(prompt) if char.isdigit()][::6]
    assert depths == pytest.approx([0.02, 0.5, 0.98], abs=0.01)


@pytest.mark.slow
def test_each_run_opens_afresh_unless_its_seed_is_pinned(sim, cli):
    openings = []
    for seed in ([], [], ["--seed", 7], ["--seed", 7]):
        cli("--base-url", (serve := sim()).url, "--checks", "needle", *seed)
        openings.append(longest_prompt(serve)[:20])
    assert openings[0] != openings[1]
    assert openings[2] == openings[3]


def test_filler_never_repeats_a_sentence():
    sentences = Filler(random.Random(1)).take(1_000_000).split(".")
    assert len(set(sentences)) == len(sentences) > 10_000


def test_with_no_count_at_all_depth_is_unproven(sim, gate):
    outcome = gate(sim(through=NO_COUNTS, context=99_000), "needle")
    assert (outcome.exit, outcome.causes) == (3, ["depth-unproven"])
    assert outcome.result("needle")["metrics"]["proven_tokens"] == 0


def test_a_local_tiktoken_file_counts_where_the_serve_does_not(sim, gate):
    rows = [f"{base64.b64encode(bytes([byte])).decode()} {byte}" for byte in range(256)]
    Path("bytes.tiktoken").write_text("\n".join(rows))
    serve = sim(through=NO_COUNTS)
    outcome = gate(serve, "needle", "--needle-ctx", "8k", tier='tokenizer = "bytes.tiktoken"')
    assert (outcome.exit, outcome.result("needle")["metrics"]["counted_by"]) == (0, "tiktoken")
    assert len(longest_prompt(serve)) == pytest.approx(8192 - 256, rel=0.025)


def test_a_tier_whose_serve_holds_less_fails(sim, gate):
    outcome = gate(sim(context=8192), "needle")
    assert (outcome.exit, outcome.causes) == (1, ["context-too-small"])


def test_a_window_just_short_fails_even_though_the_prompt_fits(sim, gate):
    outcome = gate(sim(context=32700), "needle")
    assert (outcome.exit, outcome.causes) == (1, ["context-too-small"])


@pytest.mark.slow
def test_only_a_bare_run_lowers_the_default_window(sim, cli):
    url = sim(context=4096).url
    bare = cli("--base-url", url, "--json")
    assert (bare.exit, bare.codes) == (0, {"window-lowered"})
    assert bare.result("needle")["metrics"]["window"] == 4096
    assert "context-too-small" in cli("--base-url", url, "--needle-ctx", "32k", "--json").causes


@pytest.mark.parametrize("through", [lambda app: app, NO_TOKENIZE])
def test_truncation_fails_even_when_the_answer_is_right(through, sim, gate):
    serve = sim("ctx-silent-truncation", through=through)
    outcome = gate(serve, "needle", "--needle-ctx", "5k", tier="needles = 1")
    assert outcome.observations("needle")[0]["reply_excerpt"] in longest_prompt(serve)
    assert (outcome.exit, outcome.causes) == (1, ["context-truncated"])


@pytest.mark.slow
def test_a_miss_is_followed_by_a_search_for_where_it_breaks(sim, gate):
    metrics = gate(sim("ctx-sliding-window"), "needle").result("needle")["metrics"]
    assert 7000 < metrics["proven_tokens"] <= 8192 < metrics["breaks_by_tokens"] < 9500


def blind(misses):
    """A model that misreads the needles, in the prompts that `misses(length)` picks."""

    async def blur(scope, body):
        message = body.get("messages", [{}])[-1]
        if "chat" in scope["path"] and misses(len(message["content"])):
            message["content"] = re.sub(
                r"(for the \w+ is )\d{6}", r"\g<1>000000", message["content"]
            )

    return intercepting(blur)


@pytest.mark.parametrize("checks", ["needle", "cache"])
def test_a_miss_in_a_short_prompt_too_is_the_models_limit(checks, sim, gate):
    outcome = gate(sim(through=blind(lambda _: True)), checks, "--needle-ctx", "2k")
    assert (outcome.exit, outcome.codes) == (3, {"model-limit"})
    assert "needles" in outcome.findings[0]["fix"]
    assert "depth is not the cause" in outcome.result(checks)["detail"]


def test_a_serve_that_can_answer_nothing_is_not_the_models_limit(sim, gate):
    outcome = gate(sim(through=rewriting(r'"content": "[^"]*', '"content": "zur ing')), "needle")
    assert (outcome.exit, outcome.causes) == (1, ["wrong-answer"])


def test_a_waived_model_limit_proves_no_window(sim, gate):
    tier = 'needle_ctx = "2k"\nwaive.model-limit = "it can not copy"'
    outcome = gate(sim(through=blind(lambda _: True)), "needle", tier=tier)
    assert (outcome.exit, outcome.causes) == (3, ["depth-unproven"])


def test_a_miss_that_does_not_repeat_has_no_breaking_point(sim, gate):
    deep = count()
    serve = sim(through=blind(lambda length: length > 6000 and next(deep) % 2 == 0))
    outcome = gate(serve, "needle", "--needle-ctx", "2k")
    assert (outcome.exit, outcome.causes) == (1, ["needle-missed"])
    assert "breaks_by_tokens" not in outcome.result("needle")["metrics"]


def test_a_breaking_point_is_no_narrower_than_its_repeats(sim, gate):
    between = count()
    serve = sim(through=blind(lambda n: n > 6000 or (n > 2000 and next(between) % 2 == 0)))
    outcome = gate(serve, "needle", "--needle-ctx", "2k")
    metrics = outcome.result("needle")["metrics"]
    assert outcome.causes == ["context-degrades"]
    assert metrics["proven_tokens"] <= 256 < 1750 < metrics["breaks_by_tokens"]


@pytest.mark.slow
def test_a_call_that_goes_wrong_once_is_not_laid_at_the_depth(sim, gate):
    deep = count()

    async def drop_one(scope, body):
        if "chat" in scope["path"] and "tools" in body and next(deep) == 0:
            body["tool_choice"] = "none"

    once = gate(sim(through=intercepting(drop_one)), "long-tools", "--needle-ctx", "2k")
    assert once.causes == ["tool-not-called"]
    always = gate(sim("ctx-sliding-window"), "long-tools", "--needle-ctx", "9k")
    assert always.causes == ["context-degrades"]
