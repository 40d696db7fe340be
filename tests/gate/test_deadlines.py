"""A slow serve is waited for, and a dead one is not. Every wait is scaled down to a moment."""

import asyncio
from functools import partial
from itertools import count
from pathlib import Path

import pytest

from preflight.send import watchdog
from preflight.send.speed import Speed, Work
from preflight.wire.exchange import ABANDONED
from preflight.wire.metrics import Activity
from preflight.wire.reply import Reply
from tests.proxies import intercepting, rewriting, without_routes

SILENCE_S = 1.5
SMALL = 'needle_ctx = "2k"\ntool_batch = 2\nshared_prefix_tokens = 0'


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(watchdog, "LEAST_SILENCE_S", SILENCE_S)
    monkeypatch.setattr(watchdog, "FIRST_REPLY_S", 2 * SILENCE_S)
    monkeypatch.setattr(watchdog, "PROBE_S", SILENCE_S / 2)
    monkeypatch.setattr(watchdog, "POLL_S", 0.1)


@pytest.fixture
def quick(impatient, monkeypatch):
    """However busy this machine is, the serve has shown that it is quick."""
    monkeypatch.setattr(Speed, "slack", 0)


def stalling(seconds):
    """An engine in which a long prefill holds up every stream that has begun, and all else."""
    first_token, prefilling, prefilled = asyncio.Event(), asyncio.Event(), asyncio.Event()

    def wrap(app):
        async def proxy(scope, receive, send):
            is_chat = "chat" in scope["path"]
            if is_chat and int(dict(scope["headers"])[b"content-length"]) > 6000:
                await first_token.wait()
                prefilling.set()
                await asyncio.sleep(seconds)
                prefilled.set()

            async def held(message):
                if is_chat and prefilling.is_set():
                    await prefilled.wait()
                await send(message)
                if b'"content": "{"' in message.get("body", b""):
                    first_token.set()
                    await prefilling.wait()

            await app(scope, receive, held)

        return proxy

    return wrap


def stepping(under):
    steps = count()
    line = r"(?m)^vllm:num_requests_waiting .*"
    return rewriting(line, lambda _: f"vllm:kv_cache_usage_perc {next(steps) / 1e4}", under=under)


@pytest.mark.slow
def test_a_stream_stalled_behind_a_long_prefill_passes(quick, sim, gate):
    outcome = gate(sim(through=stepping(stalling(2 * SILENCE_S))), "json,needle", tier=SMALL)
    [stream] = [each for each in outcome.observations("json") if each["streamed"]]
    waited = stream["timings"]["end_s"] - stream["timings"]["start_s"]
    assert waited - stream["timings"]["ttft_ms"] / 1000 > SILENCE_S
    assert (outcome.exit, outcome.codes) == (0, set())


@pytest.mark.slow
def test_the_same_stall_with_no_sign_of_life_is_a_death(quick, sim, gate):
    outcome = gate(sim(through=stalling(60)), "json,needle", tier=SMALL)
    assert (outcome.exit, outcome.causes) == (1, ["serve-died"])


@pytest.mark.slow
def test_a_timeout_behind_our_own_prefill_is_not_called_a_hang(impatient, sim, gate):
    outcome = gate(sim(through=stepping(stalling(60))), "json,needle", "--timeout", 2, tier=SMALL)
    assert (outcome.exit, outcome.causes) == (3, ["queue-timeout"])


@pytest.mark.slow
def test_a_serve_that_tells_nothing_gets_the_time_that_its_speed_calls_for(impatient, sim, gate):
    serve = sim(prefill_ms=700, slots=1, through=without_routes("/metrics"))
    outcome = gate(serve, "needle", "--needle-ctx", "4k")
    assert outcome.result("needle")["seconds"] > SILENCE_S
    assert (outcome.exit, outcome.codes) == (0, set())


@pytest.mark.slow
def test_a_dead_engine_fails_long_before_the_deadline(quick, sim, cli):
    url = sim("engine-dead-health-ok").url
    outcome = cli("--base-url", url, "--deadline", 60, "--json")
    assert (outcome.exit, outcome.causes) == (1, ["serve-died"])


@pytest.mark.slow
def test_a_serve_that_never_answers_fails_too(quick, sim, gate):
    outcome = gate(sim("hangs"), None, "--deadline", 60)
    assert (outcome.exit, outcome.causes) == (1, ["timeout"])


@pytest.mark.slow
@pytest.mark.usefixtures("tolerates_lag")
def test_a_dead_engine_ends_a_bench_once_and_not_for_each_request(quick, sim, cli):
    url = sim("engine-dead-health-ok").url
    outcome = cli("bench", "--base-url", url, "--prompt-tokens", 64, "--deadline", 20, "--json")
    assert (outcome.exit, outcome.codes) == (1, {"serve-died"})


@pytest.mark.slow
def test_a_request_that_a_live_serve_passes_over_fails(quick, sim, gate):
    async def hang_on_schemas(scope, body):
        await asyncio.sleep(60 * ("response_format" in body and body["stream"]))

    outcome = gate(sim(through=intercepting(hang_on_schemas)), "json,smoke")
    assert (outcome.exit, outcome.causes) == (1, ["timeout"])
    assert "shorter requests were answered" in outcome.findings[0]["message"]


@pytest.mark.parametrize(("seconds", "least", "most"), [(0.3, 0, 150), (20, 4200, 30_000)])
def test_the_silence_that_the_default_gate_may_cause(seconds, least, most):
    """At 50 tokens a second, the default needle takes a small model 35 minutes."""
    speed = Speed()
    speed.note_prefill(
        Reply(
            {},
            usage={"prompt_tokens": 1024},
        ),
        seconds,
    )
    works = [Work(32_500), *(Work(6000, prefix="one prefix") for _ in range(20))]
    assert least <= speed.longest_silence(works, counts_steps=False) <= most


def test_a_slow_serve_has_the_time_to_compute_a_shared_prefix_for_each_prompt():
    """SGLang on half a core showed this speed, and then worked on these prompts for 590 s."""
    speed = Speed()
    speed.note_prefill(Reply({}, usage={"prompt_tokens": 506}), 7.6)
    works = [Work(4000), *(Work(3700, prefix="one prefix") for _ in range(20))]
    assert speed.longest_silence(works, counts_steps=False) == pytest.approx(78_000 * 7.6 / 506)


def test_a_shared_prefix_does_not_put_off_the_verdict_on_a_quick_serve():
    speed = Speed()
    speed.note_prefill(Reply({}, usage={"prompt_tokens": 1024}), 0.3)
    works = [Work(6000, prefix="one prefix") for _ in range(100)]
    assert speed.longest_silence(works, counts_steps=False) < 90


def test_a_cold_start_does_not_make_a_quick_serve_slow():
    speed = Speed()
    speed.note_prefill(Reply({}, usage={"prompt_tokens": 1024}), 8)
    speed.note_prefill(Reply({}, usage={"prompt_tokens": 5200}), 0.6)
    assert speed.longest_silence([Work(30_000) for _ in range(16)], counts_steps=False) < 90


@pytest.mark.slow
def test_a_serve_that_dies_before_it_is_timed_is_not_waited_for(impatient, sim, gate):
    async def hang(scope, body):
        await asyncio.sleep(60 * ("chat" in scope["path"] and body["max_tokens"] != 16))

    outcome = gate(sim(ttft_ms=20, through=intercepting(hang)), "needle", "--deadline", 45)
    assert (outcome.exit, outcome.causes) == (1, ["serve-died"])


@pytest.mark.slow
def test_a_dead_serve_is_not_waited_for_to_count_tokens(quick, sim, gate):
    async def hang(scope, body):
        is_a_check = "chat" in scope["path"] and body["max_tokens"] != 16
        await asyncio.sleep(60 * (is_a_check or "tokenize" in scope["path"]))

    outcome = gate(sim(ttft_ms=20, through=intercepting(hang)), "needle,smoke", "--deadline", 45)
    assert (outcome.exit, outcome.causes) == (1, ["serve-died"])


@pytest.mark.slow
def test_a_serve_that_works_off_abandoned_requests_is_not_dead(quick, sim, gate):
    serve = sim("abort-holds-slot", slots=1, itl_ms=0.5, through=without_routes("/metrics"))
    outcome = gate(serve, "stream")
    assert outcome.result("stream")["metrics"]["after_abandoning_ms"] > 1000 * SILENCE_S
    assert outcome.codes <= {"abandoned-work-blocks"}


@pytest.mark.slow
@pytest.mark.parametrize(("busy_s", "code"), [(4.5, None), (60, "serve-died")])
def test_abandoned_work_may_be_slower_than_the_quickest_reply(busy_s, code, quick):
    """At the speed that the serve has shown, that work takes 2 s."""
    dog = watchdog.Watchdog(None, partial(asyncio.sleep, 0, Activity()), partial(asyncio.sleep, 60))
    usage = {"prompt_tokens": 10, "completion_tokens": 100}
    dog.speed.note(Reply({}, status=200, usage=usage, ended_at=0.2))
    after = Reply({"max_tokens": 1})

    async def leave_and_ask_again():
        await dog.run(Reply({"max_tokens": 1000}, failure=ABANDONED), partial(asyncio.sleep, 0))
        await dog.run(after, partial(asyncio.sleep, busy_s))

    asyncio.run(leave_and_ask_again())
    assert (after.failure and after.failure.code) == code


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [["bench", "--prompt-tokens", "8k"], ["capacity", "--depths", "8k", "--concurrency", 4]],
)
def test_a_load_that_cannot_fit_its_deadline_is_foreseen(words, sim, cli):
    outcome = cli(*words, "--base-url", sim(prefill_ms=500, slots=1).url, "--deadline", 3)
    assert (outcome.exit, "the deadline will not do" in outcome.err) == (3, True)


@pytest.mark.slow
def test_a_deadline_that_will_not_do_is_foreseen(sim, gate):
    outcome = gate(sim(prefill_ms=500), "needle", "--deadline", 3)
    assert "the deadline will not do: at the " in outcome.err
    assert (outcome.exit, outcome.causes) == (3, ["out-of-time"])
    assert "an estimated" in outcome.findings[0]["message"]


@pytest.mark.slow
def test_a_pipe_gets_lines_of_progress(sim, gate, monkeypatch):
    monkeypatch.setattr("preflight.report.progress.LINE_EVERY_S", 0.1)
    assert ", json: 1 of 3 requests done" in gate(sim(ttft_ms=500), "json").err


def test_each_request_is_on_disk_before_the_run_ends(sim, gate):
    seen = []

    async def look(scope, body):
        seen[:] = sorted(path.name for path in folder.glob("*/*/requests/*"))

    folder = Path("evidence").resolve()
    gate(sim(through=intercepting(look)), "smoke")
    assert seen[-3:] == ["007-smoke.json", "007-smoke.reply.txt", "008-survival.json"]
